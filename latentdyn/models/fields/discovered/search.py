"""The search for the few terms with the best evidence.

A field is linear in its terms' weights. So one pass of the filter about the best law so far says roughly what any
other set of terms would gain. The most promising sets are fitted in earnest, and the best of all is expanded next.
The search starts from the law without terms, whose filter follows the readings by process noise alone.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from latentdyn.models.fields.discovered import forms
from latentdyn.models.fields.discovered.familiar import familiar_laws
from latentdyn.models.fields.discovered.fitting import Fit, Problem
from latentdyn.models.fields.discovered.forms import Form

Array = np.ndarray
EXPANSIONS, PATIENCE = 16, 3  # the most, and the most in a row without a better law
REACH = 4  # expansions, within which a search must come near its bar at the pace of the last two
PROPOSALS, ITERATIONS = 4, 12  # sets that are fitted after each expansion, and the steps of each fit
MOST_WORK = 1e7  # as a problem tallies it; that takes a few seconds
TOLERANCE = 0.05  # in nats; a fit ends when a step promises less
STEPS_TO_BAR = 40  # or when so many such steps would not reach the bar
NEAR = 20.0  # in nats; a search that trails by less goes on
MOST_TERMS = 6  # per equation
FEW_READINGS = 60  # with so few, every familiar law is fitted, and not only those that look promising
UNFAMILIAR = 2.0  # in nats; a familiar law is about seven times as likely beforehand as another with as simple terms


class Scored(NamedTuple):
    """A fit, and its `score`: minus its log evidence."""

    score: float
    fit: Fit

    @property
    def price(self) -> float:
        """What the law pays for its terms."""
        return self.score - self.fit.cost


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


class _Regression(NamedTuple):
    """The cost of weights w on a library's terms, w · (information w / 2 - pull), and each term's price."""

    information: Array
    pull: Array
    prices: Array

    def solved(self, chosen: list[int]) -> tuple[Array, float]:
        """The best weights of some terms, and their cost with their prices."""
        weights = np.linalg.solve(self.information[np.ix_(chosen, chosen)], self.pull[chosen])
        return weights, float(self.prices[chosen].sum() - weights @ self.pull[chosen] / 2)

    def improved(self, chosen: list[int], allowed: Array, most: int) -> tuple[int, ...]:
        """The set from which no term can be added, dropped or swapped for the better, starting from `chosen`."""
        for _ in range(4 * most):
            inverse = np.linalg.inv(self.information[np.ix_(chosen, chosen)])
            weights, loading, own = inverse @ self.pull[chosen], inverse @ self.information[chosen], np.diag(inverse)
            left = self.pull - weights @ self.information[chosen]
            unexplained = np.diag(self.information) - (loading * self.information[chosen]).sum(0)
            # Row k is for the set without its k-th term, and the last row for the whole set. So are the columns.
            left = np.vstack([left + (weights / own)[:, None] * loading, left])
            unexplained = np.vstack([unexplained + loading**2 / own[:, None], unexplained])
            adding = self.prices - left**2 / (2 * unexplained.clip(min=1e-12))
            adding[:, ~allowed], adding[:, chosen] = np.inf, np.inf
            adding[-1] = np.inf if len(chosen) >= most else adding[-1]
            dropping = np.append(weights**2 / (2 * own) - self.prices[chosen], 0)
            change = dropping[:, None] + np.column_stack([adding, np.zeros(len(adding))])
            dropped, added = np.unravel_index(change.argmin(), change.shape)
            if change[dropped, added] > -1e-6:
                break
            chosen = [term for place, term in enumerate(chosen) if place != dropped]
            chosen += [int(added)] if added < len(allowed) else []
        return tuple(sorted(chosen))


class Search:
    """The laws with the states and the effects of a `base` form that have been fitted so far.

    Those of the `seeds` that are of this kind are fitted first.
    """

    def __init__(self, problem: Problem, base: Form, seeds: Sequence[Fit] = ()) -> None:
        self.problem, self.base = problem, dataclasses.replace(base, terms=())
        self.library = library = forms.library(base, problem.units)
        self.readings = int(problem.scored.sum())
        self.naming = forms.naming_prices(library)
        self.prices = self.naming + forms.bic_prices(library, max(self.readings, 2))
        self.ranks = np.array([term.rank for term in library])
        self.familiar = {
            tuple(sorted(map(library.index, law))): law for law in familiar_laws(base) if set(law) <= set(library)
        }
        self.seeds = [seed for seed in seeds if self._is_of_kind(seed.form)]
        self.found: dict[tuple[int, ...], Scored] = {}
        self.bar = math.inf
        self.expanded: set[tuple[int, ...]] = set()

    def _is_of_kind(self, form: Form) -> bool:
        return dataclasses.replace(form, terms=()) == self.base and set(form.terms) <= set(self.library)

    def _places(self, form: Form) -> tuple[int, ...]:
        return tuple(sorted(map(self.library.index, form.terms)))

    def ranked(self) -> list[Scored]:
        """The fits, the best first."""
        return sorted((law for law in self.found.values() if math.isfinite(law.score)), key=lambda law: law.score)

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
        chosen, law = self._places(start.form), self.scored(self.problem.fitted(start, iterations, tolerance))
        if chosen not in self.found or law.score < self.found[chosen].score:
            self.found[chosen] = law

    def _form(self, chosen: tuple[int, ...]) -> Form:
        return dataclasses.replace(self.base, terms=tuple(self.library[place] for place in chosen))

    def _regression(self, fit: Fit) -> _Regression:
        whole, count = self.problem.moved(fit, self._form(tuple(range(len(self.library))))), len(self.library)
        _, gradient, information = self.problem.quadratic(whole, whole.form.free, spreads=False)
        information = information + np.diag(self.problem.prior(whole.form)[1] + 1e-9 * np.diag(information))
        following = np.linalg.solve(information[count:, count:], information[count:, :count])  # the factors' parameters
        reduced = information[:count, :count] - information[:count, count:] @ following
        return _Regression(
            reduced, reduced @ whole.weights[:count] - gradient[:count] + gradient[count:] @ following, self.prices
        )

    def _proposals(self, present: tuple[int, ...], regression: _Regression) -> Iterator[tuple[int, ...]]:
        """Good sets in libraries of rising rank, and those that do without one of the `present` terms."""
        yield from self.familiar
        most = MOST_TERMS * len({term.target for term in self.library})
        for rank in np.unique(self.ranks)[1:]:
            allowed = self.ranks <= rank
            yield regression.improved([], allowed, most)
            yield regression.improved([term for term in present if allowed[term]], allowed, most)
            yield regression.improved(list(np.flatnonzero(self.ranks <= min(rank, 2))), allowed, most)
        for term in present:
            yield (others := tuple(other for other in present if other != term))
            yield regression.improved(list(others), np.arange(len(self.library)) != term, most)
        # Terms also lower the process noise, which the regression does not see. So bolder sets are tried too.
        yield regression._replace(prices=self.prices / 5).improved(list(present), self.ranks <= 3, most)

    def expand(self, present: tuple[int, ...]) -> None:
        """Fit the most promising new sets, as seen from the fit of the `present` one."""
        self.expanded.add(present)
        fit = self.found[present].fit
        regression = self._regression(fit)
        new = set(self._proposals(present, regression)) - set(self.found)
        for chosen in sorted(sorted(new), key=lambda chosen: regression.solved(list(chosen))[1])[:PROPOSALS]:
            self._add_from(fit, chosen, regression)

    def _add_from(self, fit: Fit, chosen: tuple[int, ...], regression: _Regression) -> None:
        """Fit some terms, starting from the weights that the `regression` about a `fit` gives them."""
        start, moving = self.problem.moved(fit, self._form(chosen)), self.base.moving
        start.weights[: len(chosen)] = regression.solved(list(chosen))[0]
        start.spreads[:moving] = np.maximum(start.spreads, self.found[()].fit.spreads - 4)[:moving]
        self.add(start)

    def begin(self) -> None:
        """Fit the law without terms, the one with all linear terms, and on few readings the familiar ones."""
        self.add(self.problem.blank(self.base))
        blank = self.found[()].fit
        self.add(self.problem.moved(blank, self._form(tuple(np.flatnonzero(self.ranks <= 1).tolist()))))
        if self.readings <= FEW_READINGS and math.isfinite(blank.cost):
            regression = self._regression(blank)
            for chosen in self.familiar:
                self._add_from(blank, chosen, regression)

    def run(self, bar: float = math.inf, expansions: int = EXPANSIONS) -> float:
        """Expand the best laws while that finds better ones, and give the best score.

        A search whose pace would not bring it under the `bar` is given up.
        """
        self.bar = bar
        if () not in self.found:
            self.begin()
        while self.seeds:
            self.add(self.seeds.pop())
        scores = [min(law.score for law in self.found.values())]
        while len(scores) <= expansions:
            waiting = [
                chosen for chosen, law in self.found.items() if chosen not in self.expanded and math.isfinite(law.score)
            ]
            stalled = len(scores) > PATIENCE and scores[-1] > scores[-1 - PATIENCE] - 0.5
            hopeless = len(scores) > 1 and scores[-1] - bar > NEAR - REACH * np.diff(scores[-3:]).mean()
            if stalled or hopeless or not waiting or self.problem.tally[0] > MOST_WORK:
                break
            self.expand(min(waiting, key=lambda chosen: self.found[chosen].score))
            scores.append(min(law.score for law in self.found.values()))
        self._finish(bar)
        return min(law.score for law in self.found.values())

    def _finish(self, bar: float) -> None:
        """Fit to the end the laws than which no better one is cheaper. Their first fits may have stopped short."""
        ranked = self.ranked()
        if not ranked or ranked[0].score > bar + NEAR or self.problem.tally[0] > MOST_WORK:
            return
        cheapest = np.minimum.accumulate([law.price for law in ranked])
        for law in [law for law, price in zip(ranked, cheapest) if law.price <= price][:PROPOSALS]:
            self.add(self.problem.tightened(law.fit), 3 * ITERATIONS)
