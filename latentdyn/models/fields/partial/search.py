"""The search for the terms that complete typed equations, and the choice among what it found."""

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
from latentdyn.models.fields.stated import diffusion_fit
from latentdyn.models.fields.stated.flow import Accuracy, Flow
from latentdyn.models.fields.stated.guess import Guess
from latentdyn.models.fields.stated.innovations import InnovationFit
from latentdyn.models.fields.stated.linearised import Stepper
from latentdyn.solver_settings import Evaluations, Solver

Array = np.ndarray
TERM_FIT_TOLERANCE = 0.05  # in nats; a fit ends when a step promises less
TERM_SOLVER_TOLERANCE = 1e-4  # between two readings
LINEAR_EXPANSIONS = 3  # among the linear terms alone
SEEDS = 3  # of the best trials, from which another search goes on
EARLIER = 0.7  # the share of each series to which a trial is fitted before it foresees the rest
CLEAR_GAIN = 0.5  # in nats per reading, which is errors that are 40% smaller
NATS_TO_BE_NAMED = math.log(10)  # a set of terms that lies so near the best is named beside it
MOST_SEARCH_STEPS = 3000  # of all the fits of one search
TERM_WEIGHT_STD = 300.0  # the standard deviation of a weight in its own unit, which keeps the regression regular
REDUNDANT = 1e-7  # the share of a term's effect that the user's parameters cannot mimic, under which it is ruled out
PROHIBITIVE = 1e6  # in nats; the penalty that rules a term out


@dataclass(frozen=True, eq=False)
class Context:
    """The readings of a `panel`, and how to solve on it.

    `step` is the filter's longest, in model time. `on_step` is called at each step of any fit.
    """

    panel: Panel
    step: float
    solver: Solver | None
    counter: Evaluations
    on_step: Callable[[], object]

    def flow(self, guess: Guess) -> Flow:
        """The solver of some equations."""
        return guess.system.flow(self.panel, self.solver, self.counter)

    def filtering(self, guess: Guess) -> InnovationFit:
        """Their fit with process noise, at its beginning."""
        stepper = Stepper(guess.system, self.panel, self.flow(guess), Accuracy(TERM_SOLVER_TOLERANCE, tries=0))
        return dataclasses.replace(diffusion_fit.starting(guess, stepper, self.step), on_step=self.on_step)


class TermTrial(NamedTuple):
    """The `chosen` terms, the `values` of all unknowns by name, and the `fit` that found those."""

    chosen: Chosen
    values: dict[str, float]
    fit: Any


class Completing(TermSearch[TermTrial]):
    """A search in a `library`. A subclass says how its terms are fitted."""

    def __init__(self, library: Library, context: Context) -> None:
        self.library = library
        self.on_step = context.on_step
        self.steps = 0
        self.context = dataclasses.replace(context, on_step=self._count_step)
        self.readings = int(np.isfinite(context.panel.values).sum())
        self.highest = math.inf  # the rank of the terms that are being tried
        terms = library.terms
        self.naming = forms.complexity_penalties(terms)
        penalties = self.naming + forms.bic_penalties(terms, max(self.readings, 2))
        super().__init__(np.array([term.rank for term in terms]), penalties, len({term.target for term in terms}))

    def _count_step(self) -> None:
        self.steps += 1
        self.on_step()

    def fitted(self, guess: Guess, near: TermTrial | None) -> tuple[Any, Array, float]:
        """The fit from a guess, its coordinates and its cost. Its noise and its paths may begin as those `near` it."""
        raise NotImplementedError

    def form(self, guess: Guess, near: TermTrial) -> tuple[Array, Array]:
        """The gradient and the information at a guess that has the rates of the trial `near` it."""
        raise NotImplementedError

    def forward_cost(self, trial: TermTrial) -> float:
        """The cost of the later readings of each series, once a trial has been fitted again without them."""
        raise NotImplementedError

    def is_spent(self) -> bool:
        return self.steps > MOST_SEARCH_STEPS

    def add(self, chosen: Chosen, values: Mapping[str, float], near: TermTrial | None) -> None:
        """Fit some terms from these `values`. On few readings they pay more, as in the corrected AIC."""
        guess = self.library.guess(chosen, values)
        numbers = len(guess.x)
        trial = TermTrial(chosen, dict(values), None)
        cost = math.inf
        try:
            if numbers < self.readings - 1 or not chosen:
                fit, x, cost = self.fitted(guess, near)
                trial = TermTrial(chosen, values_of(guess, x), fit)
        except (SolverError, np.linalg.LinAlgError):
            pass
        correction = numbers * (numbers + 1) / max(self.readings - numbers - 1, 1)
        self.keep(chosen, Scored(cost + float(self.penalties[list(chosen)].sum()) + correction, trial))

    def begin(self, seeds: Sequence[TermTrial]) -> None:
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

    def penalty_of(self, trial: TermTrial) -> float:
        """What it pays for its terms, which is less the fewer and the simpler they are."""
        return float(self.penalties[list(trial.chosen)].sum())

    def front(self) -> list[Scored[TermTrial]]:
        """The trials that beat all cheaper ones, the cheapest first."""
        front: list[Scored[TermTrial]] = []
        for scored in self.ranked():
            if not front or self.penalty_of(scored.fit) < self.penalty_of(front[0].fit):
                front.insert(0, scored)
        return front

    def seeds(self) -> list[TermTrial]:
        """The trials from which another search should go on: the best few, and the cheaper ones that come nearest."""
        kept = [*self.ranked()[:SEEDS], *self.front()[-SEEDS - 1 :]]
        return list({scored.fit.chosen: scored.fit for scored in kept}.values())

    def choice(self) -> list[TermTrial]:
        """The best trial, and then the others that are about as good; none if nothing could be fitted.

        On a real record, strange terms gain a little by standing in for whatever was not recorded. So a trial that
        gains only a little on a cheaper one must also foresee the later readings better, unless it adds only linear
        terms, which are the first approximation of anything.
        """
        if not (front := self.front()):
            return []
        forward_cost = functools.cache(lambda chosen: self._forward_cost(self.found[chosen].fit))
        best = front[0]
        for rival in front[1:]:
            is_clear = best.score - rival.score > CLEAR_GAIN * self.readings
            is_plain = all(self.ranks[term] == 1 for term in set(rival.fit.chosen) - set(best.fit.chosen))
            if is_clear or is_plain or forward_cost(rival.fit.chosen) < forward_cost(best.fit.chosen):
                best = rival
        others = [
            other.fit
            for other in self.ranked()
            if other is not best and abs(other.score - best.score) < NATS_TO_BE_NAMED
        ]
        return [best.fit, *others]

    def _forward_cost(self, trial: TermTrial) -> float:
        """The terms were chosen with those readings too, so they still pay for their naming."""
        try:
            return self.forward_cost(trial) + float(self.naming[list(trial.chosen)].sum())
        except (SolverError, np.linalg.LinAlgError):
            return math.inf

    def regression(self, fit: TermTrial) -> Regression | None:
        """A term whose work the known parameters can do, as `x` beside `k*x`, is never chosen."""
        count = len(self.ranks)
        whole = self.library.guess(range(count), fit.values, guarded=True)
        try:
            gradient, information = self.form(whole, fit)
        except (SolverError, np.linalg.LinAlgError):
            return None
        alone = np.diag(information)
        prior = np.where(np.arange(len(alone)) < count, TERM_WEIGHT_STD**-2, 0) + 1e-9 * alone
        regression = Regression.about(whole.x[:count], gradient, information + np.diag(prior), self.penalties)
        is_redundant = np.diag(regression.information) - prior[:count] < REDUNDANT * alone[:count]
        is_redundant[list(fit.chosen)] = False
        is_barred = is_redundant | (self.ranks > self.highest)
        return regression._replace(penalties=np.where(is_barred, PROHIBITIVE, self.penalties))

    def proposals(self, present: Chosen, regression: Regression) -> Iterator[Chosen]:
        """A fit that is far off hides what terms would gain, so all the simplest ones are proposed together too."""
        yield from super().proposals(present, regression)
        for rank in (1, 2):
            simple = np.flatnonzero((self.ranks <= rank) & (regression.penalties < PROHIBITIVE))
            if len(simple) <= 2 * self.most:
                yield tuple(simple.tolist())

    def add_from(self, fit: TermTrial, chosen: Chosen, regression: Regression) -> None:
        candidates = self.library.candidates
        weights = regression.solved(list(chosen))[0]
        values = {candidates[place].weight: weight * candidates[place].unit for place, weight in zip(chosen, weights)}
        self.add(chosen, fit.values | values, fit)
