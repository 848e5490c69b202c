"""The search for a sparse law. It starts from the law without terms, whose filter follows the readings by noise.

A law's score is minus its log evidence, in nats:

    score = -log-likelihood + BIC penalty + complexity penalty

The complexity penalty is minus the log prior of its terms. Complex terms pay more, because there are more of them to
fit by chance. `selection` has the strategy of the search, and this module says how a set of terms is fitted and scored.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from latentdyn.models.fields.discovered import forms
from latentdyn.models.fields.discovered.familiar import familiar_laws
from latentdyn.models.fields.discovered.fitting import Fit, LawProblem
from latentdyn.models.fields.discovered.forms import Form
from latentdyn.models.fields.selection import (
    EXPANSIONS,
    PROPOSALS,
    WITHIN_REACH,
    Chosen,
    Regression,
    Scored,
    TermSearch,
)

Array = np.ndarray
SEARCH_ITERATIONS = 12  # of Fisher scoring, in each fit
MOST_SEARCH_WORK = 1e7  # as `LawProblem.tally` counts it, which takes a few seconds
SEARCH_TOLERANCE = 0.05  # in nats; a fit ends when a step promises less
STEPS_TO_BAR = 40  # or when so many such steps would not reach the bar
FEW_FOR_FAMILIAR = 60  # with so few, every familiar law is fitted, and not only those that look promising
FINAL_ITERATIONS = 3 * SEARCH_ITERATIONS  # of the few fits that may win
REGULARISER = 1e-9  # relative to the diagonal of the information, so that terms that are alike leave it invertible
# A new fit starts with a log process noise no more than this below that of the law without terms. With less, one wrong
# weight would make the filter lose the readings.
MOST_NOISE_DROP = 4
UNFAMILIAR = 2.0  # in nats; a familiar law is about seven times as likely beforehand as another with as simple terms


def bic_penalty(form: Form, problem: LawProblem) -> float:
    """The BIC penalty of a form, with a correction for few readings much like that of the corrected AIC:

        (weights + unread states) log(readings) / 2 + Σ k (k + 1) / (n - k)

    The sum is over the channels, each of which has k numbers and n readings. A hidden state, and the terms of its rate,
    count for the channel that it drives.
    """
    states = [*(term.target for term in form.terms), *range(form.channels, form.moving)]
    owners = np.array(states, int) % form.channels
    numbers = np.bincount(owners, minlength=form.channels) + len(form.parametric) / form.channels
    readings = np.bincount(problem.cells[1][problem.scored], minlength=form.channels)
    freedom = np.maximum(readings, 1) - numbers
    if (freedom <= 0).any():
        return math.inf
    unknowns = len(form.free) + form.size - form.channels
    correction = (numbers * (numbers + 1) / freedom).sum()
    return unknowns * math.log(max(readings.sum(), 2)) / 2 + float(correction)


class Search(TermSearch[Fit]):
    """The laws with the states and the effects of a `base` form that have been fitted so far.

    Those of the `seeds` that are of this kind are fitted first.
    """

    def __init__(self, problem: LawProblem, base: Form, seeds: Sequence[Fit] = ()) -> None:
        self.problem = problem
        self.base = dataclasses.replace(base, terms=())
        self.library = forms.library(base, problem.units)
        self.readings = int(problem.scored.sum())
        self.complexity = forms.complexity_penalties(self.library)
        super().__init__(
            ranks=np.array([term.rank for term in self.library]),
            penalties=self.complexity + forms.bic_penalties(self.library, max(self.readings, 2)),
            equations=len({term.target for term in self.library}),
        )
        # By the places of a familiar law's terms in the library, the usual sign of each term.
        self.familiar = {
            tuple(sorted(map(self.library.index, signs))): signs
            for signs in familiar_laws(base)
            if set(signs) <= set(self.library)
        }
        self.seeds = [seed for seed in seeds if self._is_of_kind(seed.form)]
        self.bar = math.inf  # the score that a law must beat to matter

    def _is_of_kind(self, form: Form) -> bool:
        return dataclasses.replace(form, terms=()) == self.base and set(form.terms) <= set(self.library)

    def _places(self, form: Form) -> Chosen:
        return tuple(sorted(map(self.library.index, form.terms)))

    def is_spent(self) -> bool:
        return bool(self.problem.tally[0] > MOST_SEARCH_WORK)

    def scored(self, fit: Fit) -> Scored:
        """A fit of terms from the library, beside its score."""
        return Scored(float(fit.cost + bic_penalty(fit.form, self.problem) + self._complexity_penalty(fit)), fit)

    def _complexity_penalty(self, fit: Fit) -> float:
        """A familiar law pays none, and where there are familiar laws, any other pays extra."""
        if self._is_familiar(fit):
            return 0.0
        penalty = self.complexity[list(self._places(fit.form))].sum()
        return penalty + UNFAMILIAR if self.familiar and fit.form.terms else penalty

    def _is_familiar(self, fit: Fit) -> bool:
        signs = self.familiar.get(self._places(fit.form))
        return signs is not None and all(signs[term] * weight >= 0 for term, weight in zip(fit.form.terms, fit.weights))

    def add(self, start: Fit, iterations: int = SEARCH_ITERATIONS) -> None:
        """Fit the terms of a `start`. While the search trails its bar by far, small gains are not pursued."""
        tolerance = SEARCH_TOLERANCE
        if self.found and math.isfinite(shortfall := self.best_score() - self.bar):
            tolerance = max(tolerance, shortfall / STEPS_TO_BAR)
        fit = self.problem.fitted(start, iterations, tolerance)
        self.keep(self._places(start.form), self.scored(fit))

    def _form(self, chosen: Chosen) -> Form:
        return dataclasses.replace(self.base, terms=tuple(self.library[place] for place in chosen))

    def regression(self, fit: Fit) -> Regression:
        count = len(self.library)
        whole = self.problem.moved(fit, self._form(tuple(range(count))))
        _, gradient, information = self.problem.quadratic(whole, whole.form.free, with_noise=False)
        _, prior_precision = self.problem.prior(whole.form)
        information = information + np.diag(prior_precision + REGULARISER * np.diag(information))
        return Regression.about(whole.weights[:count], gradient, information, self.penalties)

    def proposals(self, present: Chosen, regression: Regression) -> Iterator[Chosen]:
        yield from self.familiar
        yield from super().proposals(present, regression)

    def add_from(self, fit: Fit, chosen: Chosen, regression: Regression) -> None:
        start = self.problem.moved(fit, self._form(chosen))
        start.weights[: len(chosen)] = regression.solved(list(chosen))[0]
        diffusion = start.noise().diffusion[: self.base.moving]
        without_terms = self.found[()].fit.noise().diffusion[: self.base.moving]
        diffusion[:] = np.maximum(diffusion, without_terms - MOST_NOISE_DROP)
        self.add(start)

    def begin(self) -> None:
        """Fit the law without terms, the one with all linear terms, and on few readings the familiar ones."""
        self.add(self.problem.blank(self.base))
        blank = self.found[()].fit
        linear_terms = tuple(np.flatnonzero(self.ranks <= 1).tolist())
        self.add(self.problem.moved(blank, self._form(linear_terms)))
        if self.readings <= FEW_FOR_FAMILIAR and math.isfinite(blank.cost):
            regression = self.regression(blank)
            for chosen in self.familiar:
                self.add_from(blank, chosen, regression)

    def run(self, bar: float = math.inf, expansions: int = EXPANSIONS) -> float:
        """Expand the best laws while that finds better ones, and give the best score.

        A search whose pace would not bring it under the `bar` is given up.
        """
        self.bar = bar
        if () not in self.found:
            self.begin()
        while self.seeds:
            self.add(self.seeds.pop())
        self.explore(bar, expansions)
        self._finish(bar)
        return self.best_score()

    def _finish(self, bar: float) -> None:
        """Fit the simplest good laws to the end, because their first fits may have stopped short.

        Those are the laws whose penalty is no higher than that of any law with a better score.
        """
        ranked = self.ranked()
        if not ranked or ranked[0].score > bar + WITHIN_REACH or self.is_spent():
            return
        penalties = np.array([law.score - law.fit.cost for law in ranked])
        simplest = np.flatnonzero(penalties <= np.minimum.accumulate(penalties))
        for place in simplest[:PROPOSALS]:
            self.add(self.problem.tightened(ranked[place].fit), FINAL_ITERATIONS)
