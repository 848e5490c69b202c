"""The search for the few terms of a library that have the best evidence, for found and partly known equations alike.

Rates are linear in their terms' weights. So one linearisation about the best fit so far says roughly what any other
set of terms would gain. The most promising sets are fitted in earnest, and the best of all is expanded next.
"""

import math
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

Array = np.ndarray
Chosen = tuple[int, ...]  # the places of some terms in the library, in order
Fit = TypeVar("Fit")
EXPANSIONS = 16  # the most in one search
IDLE_EXPANSIONS = 3  # in a row without a better fit, after which a search ends
EXPANSIONS_TO_BAR = 4  # within which a search must come that near, at the pace of the last two
PROPOSALS = 4  # sets that are fitted after each expansion
WITHIN_REACH = 20.0  # in nats; a search that trails its bar by less goes on
LEAST_PROGRESS = 0.5  # in nats; a smaller gain does not count as a better fit
BOLDNESS = 5  # One proposal divides the penalties by this, for gains that the regression cannot see.
MOST_TERMS = 6  # per equation; a law with more is no longer one that a person would write down


class Scored(NamedTuple, Generic[Fit]):
    """A fit, and its `score`: minus its log evidence."""

    score: float
    fit: Fit


class Regression(NamedTuple):
    """The cost of weights w on a library's terms, wᵀ information w / 2 - wᵀ right_side, and each term's penalty."""

    information: Array
    right_side: Array
    penalties: Array

    @classmethod
    def about(cls, weights: Array, gradient: Array, information: Array, penalties: Array) -> "Regression":
        """From the cost's form at some `weights`. Any further unknowns come after those, and are fitted along."""
        count = len(weights)
        following = np.linalg.solve(information[count:, count:], information[count:, :count])
        reduced = information[:count, :count] - information[:count, count:] @ following
        return cls(reduced, reduced @ weights - gradient[:count] + gradient[count:] @ following, penalties)

    def solved(self, chosen: list[int]) -> tuple[Array, float]:
        """The best weights of some terms, and their cost with their penalties."""
        weights = np.linalg.solve(self.information[np.ix_(chosen, chosen)], self.right_side[chosen])
        return weights, float(self.penalties[chosen].sum() - weights @ self.right_side[chosen] / 2)

    def _changes(self, chosen: list[int], allowed: Array, most: int) -> Array:
        """The change in cost (chosen + 1, terms + 1) of dropping the term of a row and adding that of a column.

        The last row drops nothing, and the last column adds nothing. These are the rank-one updates of stepwise
        regression: a term with the weight w and the variance s costs w² / (2 s) to drop, and a term whose unexplained
        part has the correlation c with the residual and the squared norm u gains c² / (2 u).
        """
        inverse = np.linalg.inv(self.information[np.ix_(chosen, chosen)])
        weights = inverse @ self.right_side[chosen]
        variances = np.diag(inverse)
        loadings = inverse @ self.information[chosen]  # (chosen, terms): each term regressed on the chosen ones
        correlations = self.right_side - weights @ self.information[chosen]
        unexplained = np.diag(self.information) - (loadings * self.information[chosen]).sum(0)

        correlations = np.vstack([correlations + (weights / variances)[:, None] * loadings, correlations])
        unexplained = np.vstack([unexplained + loadings**2 / variances[:, None], unexplained])
        adding = self.penalties - correlations**2 / (2 * unexplained.clip(min=1e-12))
        adding[:, ~allowed] = np.inf
        adding[:, chosen] = np.inf
        if len(chosen) >= most:
            adding[-1] = np.inf
        dropping = np.append(weights**2 / (2 * variances) - self.penalties[chosen], 0)
        return dropping[:, None] + np.column_stack([adding, np.zeros(len(adding))])

    def improved(self, chosen: list[int], allowed: Array, most: int) -> Chosen:
        """The set from which no term can be added, dropped or swapped for the better, starting from `chosen`."""
        for _ in range(4 * most):  # Rounding could otherwise make it go round in circles.
            change = self._changes(chosen, allowed, most)
            dropped, added = np.unravel_index(change.argmin(), change.shape)
            if change[dropped, added] > -1e-6:
                break
            chosen = [term for place, term in enumerate(chosen) if place != dropped]
            if added < len(allowed):
                chosen.append(int(added))
        return tuple(sorted(chosen))


class TermSearch(Generic[Fit]):
    """The sets of terms that have been `found` so far. A subclass fits them.

    Each term of the library has a rank in `ranks` (terms,), which is low if it is simple, and a penalty in nats.
    """

    def __init__(self, ranks: Array, penalties: Array, equations: int) -> None:
        self.ranks = ranks
        self.penalties = penalties
        self.most = MOST_TERMS * equations
        self.found: dict[Chosen, Scored[Fit]] = {}
        self.expanded: set[Chosen] = set()

    def regression(self, fit: Fit) -> Regression | None:
        """The cost of all terms of the library about a fit; None if that cannot be computed."""
        raise NotImplementedError

    def add_from(self, fit: Fit, chosen: Chosen, regression: Regression) -> None:
        """Fit some terms, starting from the weights that the `regression` about a `fit` gives them."""
        raise NotImplementedError

    def is_spent(self) -> bool:
        """Whether it has done as much work as it may."""
        raise NotImplementedError

    def keep(self, chosen: Chosen, scored: Scored[Fit]) -> None:
        """Note a fit of some terms, unless they have a better one."""
        if chosen not in self.found or scored.score < self.found[chosen].score:
            self.found[chosen] = scored

    def ranked(self) -> list[Scored[Fit]]:
        """The fits, the best first."""
        return sorted((law for law in self.found.values() if math.isfinite(law.score)), key=lambda law: law.score)

    def proposals(self, present: Chosen, regression: Regression) -> Iterator[Chosen]:
        """Good sets in libraries of rising rank, and those that do without one of the `present` terms."""
        most = self.most
        for rank in np.unique(self.ranks)[1:]:
            allowed = self.ranks <= rank
            yield regression.improved([], allowed, most)
            yield regression.improved([term for term in present if allowed[term]], allowed, most)
            yield regression.improved(list(np.flatnonzero(self.ranks <= min(rank, 2))), allowed, most)
        for term in present:
            yield (others := tuple(other for other in present if other != term))
            yield regression.improved(list(others), np.arange(len(self.ranks)) != term, most)
        # Terms also lower the process noise, which the regression does not see. So bolder sets are tried too.
        yield regression._replace(penalties=self.penalties / BOLDNESS).improved(list(present), self.ranks <= 3, most)

    def expand(self, present: Chosen) -> None:
        """Fit the most promising new sets, as seen from the fit of the `present` one."""
        self.expanded.add(present)
        fit = self.found[present].fit
        if (regression := self.regression(fit)) is None:
            return
        new = set(self.proposals(present, regression)) - set(self.found)
        for chosen in sorted(sorted(new), key=lambda chosen: regression.solved(list(chosen))[1])[:PROPOSALS]:
            self.add_from(fit, chosen, regression)

    def best_score(self) -> float:
        """The lowest of those found so far."""
        return min(law.score for law in self.found.values())

    def explore(self, bar: float = math.inf, expansions: int = EXPANSIONS) -> None:
        """Expand the best fits while that finds better ones, unless that pace would not reach the `bar`."""
        scores = [self.best_score()]
        while len(scores) <= expansions:
            waiting = [
                chosen for chosen, law in self.found.items() if chosen not in self.expanded and math.isfinite(law.score)
            ]
            if not waiting or _has_stalled(scores) or _is_hopeless(scores, bar) or self.is_spent():
                break
            self.expand(min(waiting, key=lambda chosen: self.found[chosen].score))
            scores.append(self.best_score())


def _has_stalled(scores: list[float]) -> bool:
    """Whether the last expansions have hardly lowered the best score."""
    return len(scores) > IDLE_EXPANSIONS and scores[-1] > scores[-1 - IDLE_EXPANSIONS] - LEAST_PROGRESS


def _is_hopeless(scores: list[float], bar: float) -> bool:
    """Whether the pace of the last two expansions would leave the best score far above the `bar`."""
    if len(scores) < 2:
        return False
    pace = -np.diff(scores[-3:]).mean()
    return bool(scores[-1] - bar > WITHIN_REACH + EXPANSIONS_TO_BAR * pace)
