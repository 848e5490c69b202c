"""Readings that cannot pass a bound, and may rest on it: humidity at 100%, or a sensor that saturates."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from latentdyn.data.panel import Encoded
from latentdyn.errors import DataError
from latentdyn.readings.base import Column, Contradiction, Declared
from latentdyn.readings.continuous import Continuous, beyond_bounds, closed
from latentdyn.readings.mixture import KINKED, Quadrature

Array = np.ndarray
FEWEST_AT_BOUND = 5  # readings that make a pile at an extreme
LEAST_SHARE_AT_BOUND = 0.005  # of all readings, likewise
FEWEST_BOUNDED_LEVELS = 8  # with fewer, the ends of a scale are common without being bounds


@dataclass(frozen=True, kw_only=True)
class Bounded(Continuous):
    """The Tobit model: a continuous value that is read as the bound whenever it lies beyond it.

    `low` and `high` are in the user's units, or None on an open side.
    """

    kind: ClassVar[str] = "bounded"
    quadrature: ClassVar[Quadrature] = KINKED
    low: float | None = None
    high: float | None = None

    @classmethod
    def recognises(cls, column: Column) -> bool:
        return _resting_places(column) != (None, None)

    @classmethod
    def fit(cls, column: Column, choice: Declared) -> "Bounded":
        low, high = choice.bounds or _resting_places(column)
        if low is None and high is None:
            raise DataError(f"{column.name!r} rests on no bound in the data; give its bounds with bounds=")
        family = choice.family or cls.families[0]
        channel = cls(name=column.name, family=family, low=low, high=high, guessed=not choice.bounds)
        return channel.fitted(dataclasses.replace(column, values=channel.clipped(column.values)), choice.link)

    def describe(self) -> str:
        sides = (("at least", self.low), ("at most", self.high))
        return ", ".join(
            ["log scale"] * (self.link == "log") + [f"{words} {at:g}" for words, at in sides if at is not None]
        )

    def contradictions(self, column: Column) -> Iterator[Contradiction]:
        if self.low is not None:
            yield Contradiction(column.values < self.low, f"at least {self.low:g}", dataclasses.replace(self, low=None))
        if self.high is not None:
            relaxed = dataclasses.replace(self, high=None)
            yield Contradiction(column.values > self.high, f"at most {self.high:g}", relaxed)
        yield from super().contradictions(column)

    def doubts(self, column: Column) -> Iterator[str]:
        return iter(()) if self.guessed else beyond_bounds(column, self.low, self.high)

    def clipped(self, readings: Array) -> Array:
        """The readings, with any that lie beyond a bound put on it."""
        return np.clip(readings, *closed(self.low, self.high))

    def decode(self, values: Array) -> Array:
        return self.clipped(super().decode(values))

    def encode(self, column: Column) -> Encoded:
        values = self.clipped(column.values)
        side = 1 * (values == self.high) - 1 * (values == self.low)
        censoring = side if column.censoring is None else np.where(side, side, column.censoring)
        return super().encode(dataclasses.replace(column, values=values, censoring=censoring))


def _resting_places(column: Column) -> tuple[float | None, float | None]:
    """The lowest and the highest reading, each only if readings pile up there.

    A quantity that merely touched its extreme has it less often than the values next to it. Zero is a natural
    bound, so it need only be as common as its neighbour.
    """
    exact = column.values if column.censoring is None else column.values[column.censoring == 0]
    levels, counts = np.unique(exact, return_counts=True)

    def piled(levels: Array, counts: Array) -> float | None:
        if len(levels) < (2 if len(levels) and levels[0] == 0 else FEWEST_BOUNDED_LEVELS):
            return None
        crowd = counts[1] if levels[0] == 0 else max(2 * counts[1:4].max(), LEAST_SHARE_AT_BOUND * len(exact))
        return float(levels[0]) if counts[0] >= max(FEWEST_AT_BOUND, crowd) else None

    return piled(levels, counts), piled(levels[::-1], counts[::-1])
