"""The search for a sparse law. It starts from the law without terms, whose filter follows the readings by noise."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from latentdyn.models.fields.discovered import forms
from latentdyn.models.fields.discovered.familiar import familiar_laws
from latentdyn.models.fields.discovered.fitting import Fit, Problem
from latentdyn.models.fields.discovered.forms import Form
from latentdyn.models.fields.selection import EXPANSIONS, NEAR, PROPOSALS, Chosen, Regression, Scored, TermSearch

Array = np.ndarray
ITERATIONS = 12  # of each fit
MOST_WORK = 1e7  # as a problem tallies it; that takes a few seconds
TOLERANCE = 0.05  # in nats; a fit ends when a step promises less
STEPS_TO_BAR = 40  # or when so many such steps would not reach the bar
FEW_READINGS = 60  # with so few, every familiar law is fitted, and not only those that look promising
UNFAMILIAR = 2.0  # in nats; a familiar law is about seven times as likely beforehand as another with as simple terms


def bic_penalty(form: Form, problem: Problem) -> float:
    """The BIC penalty for the weights and the unread states of a form, with a correction for few readings.

    That is k (k + 1) / (n - k) for each channel's k numbers and n readings, much as in the corrected AIC.
    """
    owners = np.array([*(term.target for term in form.terms), *range(form.channels, form.moving)], int) % form.channels
    numbers = np.bincount(owners, minlength=form.channels) + len(form.parametric) / form.channels
    readings = np.bincount(problem.cells[1][problem.scored], minlength=form.channels)
    if (numbers >= np.maximum(readings, 1)).any():
        return math.inf
    correction = (numbers * (numbers + 1) / (np.maximum(readings, 1) - numbers)).sum()
    return (len(form.free) + form.size - form.channels) * math.log(max(readings.sum(), 2)) / 2 + float(correction)


class Search(TermSearch[Fit]):
    """The laws with the states and the effects of a `base` form that have been fitted so far.

    Those of the `seeds` that are of this kind are fitted first.
    """

    def __init__(self, problem: Problem, base: Form, seeds: Sequence[Fit] = ()) -> None:
        self.problem = problem
        self.base = dataclasses.replace(base, terms=())
        self.library = library = forms.library(base, problem.units)
        self.readings = int(problem.scored.sum())
        self.naming = forms.naming_prices(library)
        prices = self.naming + forms.bic_prices(library, max(self.readings, 2))
        super().__init__(np.array([term.rank for term in library]), prices, len({term.target for term in library}))
        self.familiar = {
            tuple(sorted(map(library.index, law))): law for law in familiar_laws(base) if set(law) <= set(library)
        }
        self.seeds = [seed for seed in seeds if self._is_of_kind(seed.form)]
        self.bar = math.inf

    def _is_of_kind(self, form: Form) -> bool:
        return dataclasses.replace(form, terms=()) == self.base and set(form.terms) <= set(self.library)

    def _places(self, form: Form) -> Chosen:
        return tuple(sorted(map(self.library.index, form.terms)))

    def is_spent(self) -> bool:
        return bool(self.problem.tally[0] > MOST_WORK)

    def scored(self, fit: Fit) -> Scored:
        """A fit of terms from the library, beside its score. A familiar law need not name its terms."""
        naming = self.naming[list(self._places(fit.form))].sum()
        if self._is_familiar(fit):
            naming = 0.0
        elif self.familiar and fit.form.terms:
            naming += UNFAMILIAR
        return Scored(float(fit.cost + bic_penalty(fit.form, self.problem) + naming), fit)

    def _is_familiar(self, fit: Fit) -> bool:
        signs = self.familiar.get(self._places(fit.form))
        return signs is not None and all(signs[term] * weight >= 0 for term, weight in zip(fit.form.terms, fit.weights))

    def add(self, start: Fit, iterations: int = ITERATIONS) -> None:
        """Fit the terms of a `start`. While the search trails its bar by far, small gains are not pursued."""
        trails = min((law.score for law in self.found.values()), default=-math.inf) - self.bar
        tolerance = max(TOLERANCE, trails / STEPS_TO_BAR if math.isfinite(trails) else 0.0)
        self.keep(self._places(start.form), self.scored(self.problem.fitted(start, iterations, tolerance)))

    def _form(self, chosen: Chosen) -> Form:
        return dataclasses.replace(self.base, terms=tuple(self.library[place] for place in chosen))

    def regression(self, fit: Fit) -> Regression:
        whole = self.problem.moved(fit, self._form(tuple(range(len(self.library)))))
        count = len(self.library)
        _, gradient, information = self.problem.quadratic(whole, whole.form.free, spreads=False)
        information = information + np.diag(self.problem.prior(whole.form)[1] + 1e-9 * np.diag(information))
        return Regression.about(whole.weights[:count], gradient, information, self.prices)

    def proposals(self, present: Chosen, regression: Regression) -> Iterator[Chosen]:
        yield from self.familiar
        yield from super().proposals(present, regression)

    def add_from(self, fit: Fit, chosen: Chosen, regression: Regression) -> None:
        start = self.problem.moved(fit, self._form(chosen))
        moving = self.base.moving
        start.weights[: len(chosen)] = regression.solved(list(chosen))[0]
        start.spreads[:moving] = np.maximum(start.spreads, self.found[()].fit.spreads - 4)[:moving]
        self.add(start)

    def begin(self) -> None:
        """Fit the law without terms, the one with all linear terms, and on few readings the familiar ones."""
        self.add(self.problem.blank(self.base))
        blank = self.found[()].fit
        self.add(self.problem.moved(blank, self._form(tuple(np.flatnonzero(self.ranks <= 1).tolist()))))
        if self.readings <= FEW_READINGS and math.isfinite(blank.cost):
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
        return min(law.score for law in self.found.values())

    def _finish(self, bar: float) -> None:
        """Fit to the end the laws than which no better one is cheaper. Their first fits may have stopped short."""
        ranked = self.ranked()
        if not ranked or ranked[0].score > bar + NEAR or self.is_spent():
            return
        prices = np.array([law.score - law.fit.cost for law in ranked])
        for place in np.flatnonzero(prices <= np.minimum.accumulate(prices))[:PROPOSALS]:
            self.add(self.problem.tightened(ranked[place].fit), 3 * ITERATIONS)
