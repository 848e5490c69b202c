"""Fits from one start after another, until the best optimum repeats."""

import itertools
import math
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from latentdyn.errors import SolverError
from latentdyn.models.fields.stated.guess import Guess

Array = np.ndarray
Fit = TypeVar("Fit")
SAME_OPTIMUM = 0.5  # in nats; optima that differ by less are one, and the earlier stands for both
WIDE_FACTOR = 10.0  # the most by which a parameter starts away from the user's value
NARROW_FACTOR = 3.0  # the most by which it starts away from the best fit so far
MOST_STARTS = 40  # of one fit
MOST_FAILURES = 12  # starts that are tried while none has been solved
MOST_SECONDS = 15.0  # of estimated work, after which no further start is begun
FEW_STARTS = 12  # the limit on the starts, once the best optimum has repeated
FEW_SECONDS = 2.0  # the limit on the counted work, once it has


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

    If the best fit leaves only noise, no other could gain much, and one repeat is enough. If it leaves a pattern, it
    may be a poor optimum that many starts fall into. It must then repeat twice, among more starts the stronger the
    pattern is.
    """

    has_stages = False  # whether a fit can begin with the early part of each series

    def __init__(self, guess: Guess, seed: int) -> None:
        self.guess = guess
        self.rng = np.random.default_rng(seed)
        self.best: Fit | None = None
        self.lowest = math.inf
        self.best_x = guess.x
        self.pattern = math.inf
        self.misfits: list[float] = []

    def fitted(self, x: Array, in_stages: bool) -> tuple[Fit, Array, float]:
        """The fit from `x`, where it ends, and its misfit. It may stop early if it would never reach the `lowest`."""
        raise NotImplementedError

    def pattern_of(self, fit: Fit) -> float:
        """How many of a fit's residuals say as much as one would by itself; 1 if they are independent."""
        raise NotImplementedError

    def seconds(self) -> float:
        """The work so far, as estimated from counts and never from a clock, so that a fit can be repeated."""
        raise NotImplementedError

    @property
    def confirmation(self) -> Confirmation:
        """How often the best optimum has been reached."""
        reached = sum(misfit < self.lowest + SAME_OPTIMUM for misfit in self.misfits)
        return Confirmation(max(reached, 1), max(len(self.misfits), 1))

    def run(self) -> Fit:
        """The best fit. The user's own start is tried in stages too, however long it took, unless it fitted well."""
        failures = [*self._try(self.guess.x, in_stages=False)]
        if self.pattern > 1 and self.has_stages:
            failures += self._try(self.guess.x, in_stages=True)
            if self.misfits[1] > self.misfits[0] - SAME_OPTIMUM:  # It is the same start, and so no repeat.
                self.misfits.pop()
        for number in itertools.count():
            if self._is_done() or (self.best is None and len(failures) >= MOST_FAILURES):
                break
            if self.best is None:  # Nothing near could be solved, so the starts lie ever further away.
                x = self._scattered(self.guess.x, WIDE_FACTOR ** (1 + len(failures) / 4))
            else:
                x = (
                    self._scattered(self.best_x, NARROW_FACTOR)
                    if number % 3 == 2
                    else self._scattered(self.guess.x, WIDE_FACTOR)
                )
            failures += self._try(x, in_stages=number % 3 > 0 and self.has_stages and len(self.misfits) > 1)
        if self.best is None:
            raise SolverError(f"the equations cannot be solved at or near their starting values: {failures[0]}")
        return self.best

    def _try(self, x: Array, in_stages: bool) -> list[Exception]:
        """Fit from one more start. Gives the error, if it could not be solved."""
        try:
            fit, end, misfit = self.fitted(x, in_stages)
        except (SolverError, np.linalg.LinAlgError) as error:
            self.misfits.append(math.inf)
            return [error]
        self.misfits.append(misfit)
        if self.best is None or misfit < self.lowest - SAME_OPTIMUM / 2:
            self.best, self.best_x, self.lowest, self.pattern = fit, end, misfit, self.pattern_of(fit)
        return []

    def _is_done(self) -> bool:
        reached, starts = self.confirmation
        if reached >= (3 if self.pattern > 1 else 2) and starts >= min(self.pattern, FEW_STARTS):
            return True
        return starts >= MOST_STARTS or self.seconds() > (FEW_SECONDS if reached > 1 else MOST_SECONDS)

    def _scattered(self, x: Array, factor: float) -> Array:
        """A point with each parameter and each open start times a factor of its own, up to the given one."""
        system, coordinates, _ = self.guess
        logs = self.rng.uniform(-1, 1, len(x)) * math.log(factor)
        values = coordinates.values(x)
        by_factors = coordinates.of(np.where(values == 0, coordinates.size * logs, values * np.exp(logs)))
        scattered = np.where(coordinates.bounded, x + logs, by_factors)
        scattered[system.weights] = 0
        return scattered
