"""Fits from one start after another, until the best optimum repeats."""

import math
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from latentdyn.errors import SolverError
from latentdyn.models.fields.stated.guess import Guess

Array = np.ndarray
Fit = TypeVar("Fit")
ALIKE = 0.5  # in nats; optima that differ by less are one, and the earlier stands for both
FACTOR = 10.0  # the most by which a new start differs from the user's in each parameter
MOST_STARTS, MOST_FAILURES = 30, 8  # the second counts while no start has been solved
MOST_SECONDS = 10.0  # of estimated work, after which no further start is begun


class Confirmation(NamedTuple):
    """From how many of so many `starts` the best optimum was `reached`."""

    reached: int
    starts: int

    def in_words(self) -> str:
        """The line of `summary`."""
        if self.reached > 1:
            return f"the best optimum was reached from {self.reached} of {self.starts} starts"
        tried = "the only start that there was time for" if self.starts == 1 else f"only one of {self.starts} starts"
        return f"the best optimum did not repeat: it was reached from {tried}, so a better one may exist"


class Restarts(Generic[Fit]):
    """A search among the optima of a likelihood. A subclass fits from one start.

    Where the best fit leaves a pattern in its residuals, it may be a poor optimum that many starts fall into. So it
    must then repeat twice.
    """

    def __init__(self, guess: Guess, seed: int) -> None:
        self.guess, self.rng = guess, np.random.default_rng(seed)
        self.best: Fit | None = None
        self.lowest = math.inf
        self.misfits: list[float] = []

    def fitted(self, x: Array, in_stages: bool) -> tuple[Fit, float]:
        """The fit from `x`, and minus its log-likelihood. It may stop early if it would never reach the `lowest`."""
        raise NotImplementedError

    def leaves_pattern(self, fit: Fit) -> bool:
        """Whether successive residuals are much alike."""
        raise NotImplementedError

    def seconds(self) -> float:
        """The work so far, as estimated from counts and never from a clock, so that a fit can be repeated."""
        raise NotImplementedError

    @property
    def confirmation(self) -> Confirmation:
        """How often the best optimum has been reached."""
        return Confirmation(
            max(sum(misfit < self.lowest + ALIKE for misfit in self.misfits), 1), max(len(self.misfits), 1)
        )

    def run(self) -> Fit:
        """The best fit. The user's own start is tried in stages too, however long it took, unless it fitted well."""
        failures: list[SolverError] = []
        is_doubtful = True
        for x, in_stages in self._starts():
            is_own = x is self.guess.x
            if not is_own and (self.seconds() > MOST_SECONDS or (self.best is None and len(failures) >= MOST_FAILURES)):
                break
            if is_own and not is_doubtful:
                continue
            try:
                fit, misfit = self.fitted(x, in_stages and is_doubtful)
            except SolverError as error:
                failures.append(error)
                self.misfits.append(math.inf)
                continue
            self.misfits.append(misfit)
            if self.best is None or misfit < self.lowest - ALIKE / 10:
                self.best, self.lowest, is_doubtful = fit, misfit, self.leaves_pattern(fit)
            if self.confirmation.reached >= (3 if is_doubtful else 2):
                break
        if self.best is None:
            raise SolverError(f"the equations cannot be solved at or near their starting values: {failures[0]}")
        return self.best

    def _starts(self) -> Iterator[tuple[Array, bool]]:
        """Each start, and whether to fit it in stages if the best fit so far is in doubt."""
        yield self.guess.x, False
        yield self.guess.x, True
        for number in range(MOST_STARTS - 2):
            yield self._scattered(), number % 2 == 1

    def _scattered(self) -> Array:
        """The user's start with each parameter and each hidden start times a factor of its own."""
        system, coordinates, x = self.guess
        logs = self.rng.uniform(-1, 1, len(x)) * math.log(FACTOR)
        logs[system.weights] = 0
        values = coordinates.values(x)
        by_factors = coordinates.of(np.where(values == 0, coordinates.size * logs, values * np.exp(logs)))
        return np.where(coordinates.bounded, x + logs, by_factors)
