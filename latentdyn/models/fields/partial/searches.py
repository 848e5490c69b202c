"""Two searches for the terms that complete typed equations: through the filter, and on solved paths."""

import dataclasses
import functools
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
from latentdyn.models.fields.stated.linearised import Smoother, Stepper
from latentdyn.solver_settings import Evaluations, Solver

Array = np.ndarray
DONE, ITERATIONS = 0.05, 30  # the promised fall in cost at which a fit ends, and its most steps
TOLERANCE = 1e-4  # of the solver between two readings
LINEAR_EXPANSIONS, SEEDS = 3, 3
EARLIER = 0.7  # the share of each series to which a trial is fitted before it foresees the rest
CLEAR_GAIN = 0.5  # in nats per reading, which is errors that are 40% smaller
AS_GOOD = math.log(10)  # in nats; a trial that lies so near the best is named beside it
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
        self.highest = math.inf  # the rank of the terms that are being tried
        terms = library.terms
        self.naming = forms.naming_prices(terms)
        prices = self.naming + forms.bic_prices(terms, max(self.readings, 2))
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

    def forward_cost(self, trial: Trial) -> float:
        """The cost of the later readings of each series, once a trial has been fitted again without them."""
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

    def run(self) -> None:
        """Search among the linear terms first. A regression about a poor fit would go straight to stranger ones."""
        self.highest = 1
        self.explore(expansions=LINEAR_EXPANSIONS)
        self.highest = math.inf
        self.expanded.clear()
        self.explore()

    def price_of(self, trial: Trial) -> float:
        """What it pays for its terms, which is less the fewer and the simpler they are."""
        return float(self.prices[list(trial.chosen)].sum())

    def front(self) -> list[Scored[Trial]]:
        """The trials that beat all cheaper ones, the cheapest first."""
        front: list[Scored[Trial]] = []
        for scored in self.ranked():
            if not front or self.price_of(scored.fit) < self.price_of(front[0].fit):
                front.insert(0, scored)
        return front

    def seeds(self) -> list[Trial]:
        """The trials from which another search should go on: the best few, and the cheaper ones that come nearest."""
        kept = [*self.ranked()[:SEEDS], *self.front()[-SEEDS - 1 :]]
        return list({scored.fit.chosen: scored.fit for scored in kept}.values())

    def choice(self) -> list[Trial]:
        """The best trial, and then the others that are about as good; none if nothing could be fitted.

        On a real record, strange terms gain a little by standing in for whatever was not recorded. So a trial that
        gains only a little on a cheaper one must also foresee the later readings better.
        """
        if not (front := self.front()):
            return []
        forward_cost, best = functools.cache(lambda chosen: self._forward_cost(self.found[chosen].fit)), front[0]
        for rival in front[1:]:
            is_clear = best.score - rival.score > CLEAR_GAIN * self.readings
            if is_clear or forward_cost(rival.fit.chosen) < forward_cost(best.fit.chosen):
                best = rival
        others = [other.fit for other in self.ranked() if other is not best and abs(other.score - best.score) < AS_GOOD]
        return [best.fit, *others]

    def _forward_cost(self, trial: Trial) -> float:
        """The terms were chosen with those readings too, so they still pay for their naming."""
        try:
            return self.forward_cost(trial) + float(self.naming[list(trial.chosen)].sum())
        except (SolverError, np.linalg.LinAlgError):
            return math.inf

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
        return regression._replace(
            prices=np.where(is_redundant | (self.ranks > self.highest), PROHIBITIVE, self.prices)
        )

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

    def forward_cost(self, trial: Trial) -> float:
        whole, panel = trial.fit, self.context.panel
        is_later = (
            np.arange(len(panel.time)) - panel.offsets[panel.series] >= EARLIER * np.diff(panel.offsets)[panel.series]
        )
        readings = panel.readings._replace(values=np.where(is_later[:, None], np.nan, panel.values))
        stepper = dataclasses.replace(whole.smoother.stepper, panel=dataclasses.replace(panel, readings=readings))
        earlier = dataclasses.replace(whole, smoother=Smoother(stepper, whole.smoother.nodes)).optimised(done=DONE)
        judged = dataclasses.replace(whole, point=earlier.point).with_smoothed_path()
        return float(judged.curvature(judged.point).cost - earlier.history[-1])


class OnPaths(Completing):
    """Without process noise, the readings say far more of each term; but only about a fit that follows them.

    Residuals that are alike count as those of an autoregression, so terms are not spent on coloured noise.
    """

    def _starting(self, guess: Guess, near: Trial | None) -> Estimation:
        problem = Problem.of(guess.system, guess.coordinates, self.context.panel, self.context.flow(guess))
        fit = dataclasses.replace(Estimation.starting(problem, guess.x, near is not None), on_step=self.context.on_step)
        if near is not None:  # Terms that make the equations far harder to solve are not worth their time.
            fit.tries = 1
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
        fit.point = fit.problem.at(fit.point.x, fit.point.effects, self._accuracy(fit))
        gradient, information, _, _ = fit.normal().without_effects()
        inflation = diagnostics.inflations(near.fit).max()
        return gradient / inflation, information / inflation

    def forward_cost(self, trial: Trial) -> float:
        whole = trial.fit.problem
        earlier = dataclasses.replace(trial.fit, problem=whole.early(EARLIER), history=[])
        earlier.run(ITERATIONS, DONE)
        point = whole.at(earlier.point.x, earlier.point.effects, self._accuracy(earlier), slice(0))
        return whole.cost(point, earlier.spreads, earlier.centre) - earlier.problem.cost(
            earlier.point, earlier.spreads, earlier.centre
        )

    def _accuracy(self, fit: Estimation) -> Accuracy:
        return Accuracy(tolerance(fit.problem.system, fit.spreads.noise), fit.point.rung, tries=1)
