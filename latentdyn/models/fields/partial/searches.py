"""Two searches for the terms that complete typed equations: through the filter, and on solved paths."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from latentdyn.data.panel import Panel
from latentdyn.errors import SolverError
from latentdyn.models.fields.discovered import forms
from latentdyn.models.fields.partial.library import Library, values_of
from latentdyn.models.fields.selection import Chosen, Regression, Scored, TermSearch
from latentdyn.models.fields.stated import diagnostics, diffusion_fit
from latentdyn.models.fields.stated.estimation import Estimation, tolerance
from latentdyn.models.fields.stated.flow import Accuracy, Flow
from latentdyn.models.fields.stated.guess import Guess
from latentdyn.models.fields.stated.inference import Problem
from latentdyn.models.fields.stated.innovations import InnovationFit
from latentdyn.models.fields.stated.linearised import Stepper
from latentdyn.solver_settings import Evaluations, Solver

Array = np.ndarray
DONE, ITERATIONS = 0.05, 30  # the promised fall in cost at which a fit ends, and its most steps
TOLERANCE = 1e-4  # of the solver between two readings
MOST_STEPS = 3000  # of all the fits of one search
WEIGHT_PRIOR = 300.0  # the standard deviation of a weight in its own unit, which keeps the regression regular
REDUNDANT, PROHIBITIVE = 1e-7, 1e6  # the share of a term that is new, under which it gets that price
MOST_CALMING = 4.0  # the log of the factor by which a new fit's process noise may start below that without terms


@dataclass(frozen=True, eq=False)
class Context:
    """The readings of a `panel`, and how to solve on it. `on_step` is called at each step of any fit."""

    panel: Panel
    solver: Solver | None
    counter: Evaluations
    on_step: Callable[[], object]

    def flow(self, guess: Guess) -> Flow:
        """The solver of some equations."""
        return guess.system.flow(self.panel, self.solver, self.counter)

    def filtering(self, guess: Guess) -> InnovationFit:
        """Their fit with process noise, at its beginning."""
        stepper = Stepper(guess.system, self.panel, self.flow(guess), Accuracy(TOLERANCE, tries=0))
        return dataclasses.replace(diffusion_fit.starting(guess, self.panel, stepper), on_step=self.on_step)


class Trial(NamedTuple):
    """The `chosen` terms, the `values` of all unknowns by name, and the `fit` that found those."""

    chosen: Chosen
    values: dict[str, float]
    fit: Any


class Completing(TermSearch[Trial]):
    """A search in a `library`. A subclass says how its terms are fitted."""

    def __init__(self, library: Library, context: Context) -> None:
        self.library, self.context, self.steps = library, dataclasses.replace(context, on_step=self._count_step), 0
        self.on_step, self.readings = context.on_step, int(np.isfinite(context.panel.values).sum())
        terms = library.terms
        prices = forms.naming_prices(terms) + forms.bic_prices(terms, max(self.readings, 2))
        super().__init__(np.array([term.rank for term in terms]), prices, len({term.target for term in terms}))

    def _count_step(self) -> None:
        self.steps += 1
        self.on_step()

    def fitted(self, guess: Guess, near: Trial | None) -> tuple[Any, Array, float]:
        """The fit from a guess, its coordinates and its cost. Its noise and its paths may begin as those `near` it."""
        raise NotImplementedError

    def form(self, guess: Guess, near: Trial) -> tuple[Array, Array]:
        """The gradient and the information at a guess that has the rates of the trial `near` it."""
        raise NotImplementedError

    def is_spent(self) -> bool:
        return self.steps > MOST_STEPS

    def add(self, chosen: Chosen, values: Mapping[str, float], near: Trial | None) -> None:
        """Fit some terms from these `values`. On few readings they pay more, as in the corrected AIC."""
        guess = self.library.guess(chosen, values)
        numbers, trial, cost = len(guess.x), Trial(chosen, dict(values), None), math.inf
        try:
            if numbers < self.readings - 1 or not chosen:
                fit, x, cost = self.fitted(guess, near)
                trial = Trial(chosen, values_of(guess, x), fit)
        except (SolverError, np.linalg.LinAlgError):
            pass
        correction = numbers * (numbers + 1) / max(self.readings - numbers - 1, 1)
        self.keep(chosen, Scored(cost + float(self.prices[list(chosen)].sum()) + correction, trial))

    def begin(self, seeds: Sequence[Trial]) -> None:
        """Fit the known part alone, and the terms of some `seeds`."""
        self.add((), values_of(self.library.base, self.library.base.x), None)
        for seed in seeds:
            self.add(seed.chosen, seed.values, seed)

    def trials(self) -> list[Trial]:
        """Those that could be fitted, the best first."""
        return [scored.fit for scored in self.ranked()]

    def regression(self, fit: Trial) -> Regression | None:
        """A term whose work the known parameters can do, as `x` beside `k*x`, is never chosen."""
        count = len(self.ranks)
        whole = self.library.guess(range(count), fit.values, guarded=True)
        try:
            gradient, information = self.form(whole, fit)
        except (SolverError, np.linalg.LinAlgError):
            return None
        alone = np.diag(information)
        prior = np.where(np.arange(len(alone)) < count, WEIGHT_PRIOR**-2, 0) + 1e-9 * alone
        regression = Regression.about(whole.x[:count], gradient, information + np.diag(prior), self.prices)
        is_redundant = np.diag(regression.information) - prior[:count] < REDUNDANT * alone[:count]
        is_redundant[list(fit.chosen)] = False
        return regression._replace(prices=np.where(is_redundant, PROHIBITIVE, self.prices))

    def proposals(self, present: Chosen, regression: Regression) -> Iterator[Chosen]:
        """A fit that is far off hides what terms would gain, so all the simplest ones are proposed together too."""
        yield from super().proposals(present, regression)
        for rank in (1, 2):
            simple = np.flatnonzero((self.ranks <= rank) & (regression.prices < PROHIBITIVE))
            if len(simple) <= 2 * self.most:
                yield tuple(simple.tolist())

    def add_from(self, fit: Trial, chosen: Chosen, regression: Regression) -> None:
        candidates, weights = self.library.candidates, regression.solved(list(chosen))[0]
        values = {candidates[place].weight: weight * candidates[place].unit for place, weight in zip(chosen, weights)}
        self.add(chosen, fit.values | values, fit)


class ThroughFilter(Completing):
    """With process noise the states follow the readings whatever the terms, so the search can start from none."""

    def _like(self, guess: Guess, near: Trial) -> InnovationFit:
        start = self.context.filtering(guess)
        point = np.append(start.point[: start.parameters], near.fit.point[near.fit.parameters :])
        return dataclasses.replace(start, point=point, path=near.fit.path)

    def fitted(self, guess: Guess, near: Trial | None) -> tuple[InnovationFit, Array, float]:
        start = self.context.filtering(guess) if near is None else self._like(guess, near)
        if near is not None:  # A noise that has vanished would come back only slowly.
            blank = self.found[()].fit.fit
            spreads = start.point[start.parameters :]
            np.maximum(spreads, blank.point[blank.parameters :] - MOST_CALMING, out=spreads)
        fit = start.optimised(done=DONE)
        x, system = fit.parts(fit.point)[0], guess.system
        starts = np.median(fit.path[fit.smoother.nodes.offsets[:-1]], 0) * system.sizes
        values = np.append(guess.coordinates.values(x)[: fit.parameters], starts[system.open_starts])
        return fit, guess.coordinates.of(values), fit.history[-1]

    def form(self, guess: Guess, near: Trial) -> tuple[Array, Array]:
        start = self._like(guess, near)
        return start.curvature(start.point)[1:]


class OnPaths(Completing):
    """Without process noise, the readings say far more of each term; but only about a fit that follows them.

    Residuals that are alike count as those of an autoregression, so terms are not spent on coloured noise.
    """

    def _starting(self, guess: Guess, near: Trial | None) -> Estimation:
        problem = Problem.of(guess.system, guess.coordinates, self.context.panel, self.context.flow(guess))
        fit = dataclasses.replace(Estimation.starting(problem, guess.x, near is not None), on_step=self.context.on_step)
        if near is not None and isinstance(near.fit, Estimation):
            fit.point = fit.point._replace(effects=near.fit.point.effects, rung=near.fit.point.rung)
            fit.spreads = near.fit.spreads._replace(prior=fit.spreads.prior)
        return fit

    def fitted(self, guess: Guess, near: Trial | None) -> tuple[Estimation, Array, float]:
        fit = self._starting(guess, near)
        if near is None or not isinstance(near.fit, Estimation):
            fit.run_early_stages()
        fit.run(ITERATIONS, DONE)
        readings = np.bincount(fit.problem.channel, minlength=len(fit.spreads.noise))
        return fit, fit.point.x, fit.misfit() + float(readings @ np.log1p(-(diagnostics.correlations(fit) ** 2))) / 2

    def form(self, guess: Guess, near: Trial) -> tuple[Array, Array]:
        fit = self._starting(guess, near)
        accuracy = Accuracy(tolerance(guess.system, fit.spreads.noise), fit.point.rung, tries=1)
        fit.point = fit.problem.at(fit.point.x, fit.point.effects, accuracy)
        gradient, information, _, _ = fit.normal().without_effects()
        inflation = diagnostics.inflations(near.fit).max()
        return gradient / inflation, information / inflation
