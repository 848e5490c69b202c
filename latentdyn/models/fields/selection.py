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
EXPANSIONS = 16  # the most, and the most in a row without a better fit
PATIENCE = 3
REACH = 4  # expansions, within which a search must come near its bar at the pace of the last two
PROPOSALS = 4  # sets that are fitted after each expansion
NEAR = 20.0  # in nats; a search that trails by less goes on
MOST_TERMS = 6  # per equation


class Scored(NamedTuple, Generic[Fit]):
    """A fit, and its `score`: minus its log evidence."""

    score: float
    fit: Fit


class Regression(NamedTuple):
    """The cost of weights w on a library's terms, w · (information w / 2 - pull), and each term's price."""

    information: Array
    pull: Array
    prices: Array

    @classmethod
    def about(cls, weights: Array, gradient: Array, information: Array, prices: Array) -> "Regression":
        """From the cost's form at some `weights`. Any further unknowns come after those, and are fitted along."""
        count = len(weights)
        following = np.linalg.solve(information[count:, count:], information[count:, :count])
        reduced = information[:count, :count] - information[:count, count:] @ following
        return cls(reduced, reduced @ weights - gradient[:count] + gradient[count:] @ following, prices)

    def solved(self, chosen: list[int]) -> tuple[Array, float]:
        """The best weights of some terms, and their cost with their prices."""
        weights = np.linalg.solve(self.information[np.ix_(chosen, chosen)], self.pull[chosen])
        return weights, float(self.prices[chosen].sum() - weights @ self.pull[chosen] / 2)

    def improved(self, chosen: list[int], allowed: Array, most: int) -> Chosen:
        """The set from which no term can be added, dropped or swapped for the better, starting from `chosen`."""
        for _ in range(4 * most):
            inverse = np.linalg.inv(self.information[np.ix_(chosen, chosen)])
            weights = inverse @ self.pull[chosen]
            loading = inverse @ self.information[chosen]
            own = np.diag(inverse)
            left = self.pull - weights @ self.information[chosen]
            unexplained = np.diag(self.information) - (loading * self.information[chosen]).sum(0)
            # Row k is for the set without its k-th term, and the last row for the whole set. So are the columns.
            left = np.vstack([left + (weights / own)[:, None] * loading, left])
            unexplained = np.vstack([unexplained + loading**2 / own[:, None], unexplained])
            adding = self.prices - left**2 / (2 * unexplained.clip(min=1e-12))
            adding[:, ~allowed] = np.inf
            adding[:, chosen] = np.inf
            adding[-1] = np.inf if len(chosen) >= most else adding[-1]
            dropping = np.append(weights**2 / (2 * own) - self.prices[chosen], 0)
            change = dropping[:, None] + np.column_stack([adding, np.zeros(len(adding))])
            dropped, added = np.unravel_index(change.argmin(), change.shape)
            if change[dropped, added] > -1e-6:
                break
            chosen = [term for place, term in enumerate(chosen) if place != dropped]
            chosen += [int(added)] if added < len(allowed) else []
        return tuple(sorted(chosen))


class TermSearch(Generic[Fit]):
    """The sets of terms that have been `found` so far. A subclass fits them.

    Each term of the library has a rank in `ranks` (terms,), which is low if it is simple, and a price in nats.
    """

    def __init__(self, ranks: Array, prices: Array, equations: int) -> None:
        self.ranks = ranks
        self.prices = prices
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
        yield regression._replace(prices=self.prices / 5).improved(list(present), self.ranks <= 3, most)

    def expand(self, present: Chosen) -> None:
        """Fit the most promising new sets, as seen from the fit of the `present` one."""
        self.expanded.add(present)
        fit = self.found[present].fit
        if (regression := self.regression(fit)) is None:
            return
        new = set(self.proposals(present, regression)) - set(self.found)
        for chosen in sorted(sorted(new), key=lambda chosen: regression.solved(list(chosen))[1])[:PROPOSALS]:
            self.add_from(fit, chosen, regression)

    def explore(self, bar: float = math.inf, expansions: int = EXPANSIONS) -> None:
        """Expand the best fits while that finds better ones, unless that pace would not reach the `bar`."""
        scores = [min(law.score for law in self.found.values())]
        while len(scores) <= expansions:
            waiting = [
                chosen for chosen, law in self.found.items() if chosen not in self.expanded and math.isfinite(law.score)
            ]
            stalled = len(scores) > PATIENCE and scores[-1] > scores[-1 - PATIENCE] - 0.5
            hopeless = len(scores) > 1 and scores[-1] - bar > NEAR - REACH * np.diff(scores[-3:]).mean()
            if stalled or hopeless or not waiting or self.is_spent():
                break
            self.expand(min(waiting, key=lambda chosen: self.found[chosen].score))
            scores.append(min(law.score for law in self.found.values()))
