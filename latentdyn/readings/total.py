"""Running totals, such as a meter's, which never fall except at a reset."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from latentdyn.data import ragged
from latentdyn.data.panel import Encoded
from latentdyn.readings.base import Asked, Column, Contradiction, Declared
from latentdyn.readings.continuous import Continuous, beyond_bounds, closed
from latentdyn.readings.mixture import KINKED, Mixture

Array = np.ndarray
FEWEST_RISES = 30  # Fewer in a row could be chance.
MOST_RESET_SHARE = 0.005  # a total that resets more often, as at each midnight, is a cycle to be forecast


class _Neighbours(NamedTuple):
    """Per query: what resets have taken off so far, and the unbroken totals read just before and just after."""

    lost: Array
    floor: Array
    ceiling: Array


@dataclass(frozen=True, kw_only=True)
class Total(Continuous):
    """The total as if it had never been reset, held between the readings on either side of each time.

    A fall to under half is a reset, which is taken to happen at the reading that shows it. None is forecast. If
    the meter jumps back to its old count, it had only dropped out, and the low readings are gaps. `low` and `high` are
    the declared bounds, if any.
    """

    kind: ClassVar[str] = "total"
    may_repeat: ClassVar[bool] = True

    low: float | None = None
    high: float | None = None

    @classmethod
    def recognises(cls, column: Column) -> bool:
        column = _sound(column)
        changes = column.changes()
        resets = _resets(column).sum()
        steady = (changes < 0).sum() == resets <= MOST_RESET_SHARE * len(changes)
        return bool(steady and column.values.min() >= 0 and (changes > 0).sum() >= FEWEST_RISES)

    @classmethod
    def fit(cls, column: Column, choice: Declared) -> "Total":
        """A record that was only guessed to be a total may be a growth that compounds, and so may get a log scale."""
        low, high = choice.bounds or (None, None)
        column = _sound(column)
        channel = cls(name=column.name, family=choice.family or cls.families[0], low=low, high=high)
        link = None if choice.kind is None else "identity"
        return channel.fitted(dataclasses.replace(column, values=column.values + _lost(column)), link)

    def describe(self) -> str:
        return "running total, log scale" if self.link == "log" else "running total"

    def contradictions(self, column: Column) -> Iterator[Contradiction]:
        yield Contradiction(_falls(column), "a running total that never falls", self.unconstrained())
        yield from super().contradictions(column)

    def doubts(self, column: Column) -> Iterator[str]:
        yield from beyond_bounds(column, self.low, self.high)
        if count := int(_dropouts(column).sum()):
            yield f"drops out and comes back; {count} low readings of it are taken as gaps"
        if not self.guessed and _falls(column).any():
            yield "is declared a running total, but falls without a reset; its results there are not to be trusted"
        if (_resets(column) & np.append(np.diff(column.series) != 0, True)[: len(column.values)]).any():
            yield "ends on a fall, which is taken as a reset; if the meter only dropped out, leave that reading out"

    def encode(self, column: Column) -> Encoded:
        read = np.flatnonzero(~np.isnan(column.values))
        values = np.full(len(column.values), np.nan)
        sound = read[~_dropouts(column.take(read))]
        values[sound] = column.values[sound] + _lost(column.take(sound))
        return super().encode(dataclasses.replace(column, values=values))

    def summary(self, predicted: Sequence[Mixture], asked: Asked, levels: Array) -> Array:
        near = _neighbours(asked, *closed(self.low, self.high))
        expected = self.expected(asked)
        mean, std = self._of_reading(predicted[0], expected).moments(
            lambda values: self.decode(values).clip(near.floor, near.ceiling), KINKED
        )
        quantiles = self.quantiles(predicted[0], expected, levels[:, None]).clip(near.floor, near.ceiling)
        return np.vstack([mean - near.lost, std, quantiles - near.lost])

    def paths(
        self, predicted: Sequence[Mixture], asked: Asked, levels: Sequence[Array], rng: np.random.Generator
    ) -> Array:
        """Each path's values are put in rising order, which leaves them as high on average as they were."""
        near = _neighbours(asked, *closed(self.low, self.high))
        order = np.lexsort((asked.time, asked.series))
        paths = super().paths(predicted, asked, levels, rng).clip(near.floor, near.ceiling)
        for queries_of_series in np.split(order, np.flatnonzero(np.diff(asked.series[order])) + 1):
            paths[:, queries_of_series] = np.sort(paths[:, queries_of_series], 1)
        return paths - near.lost


def _resets(column: Column) -> Array:
    """Whether each reading of a column without gaps follows a reset."""
    fallen = (column.values[1:] < column.values[:-1] / 2) & (np.diff(column.series) == 0)
    return np.append(False, fallen)[: len(column.values)]


def _dropouts(column: Column) -> Array:
    """Whether each reading of a column without gaps lies between a fall to under half and a jump back."""
    values = column.values
    dropped = np.zeros(len(column.values), bool)
    jumps = np.flatnonzero(values[1:] > 2 * values[:-1]) + 1
    for fall in np.flatnonzero(_resets(column)):
        later = jumps[np.searchsorted(jumps, fall, "right") :]
        later = later[(values[later] >= values[fall - 1]) & (column.series[later] == column.series[fall])]
        if len(later) and values[fall : later[0]].max() < values[fall - 1] / 2:
            dropped[fall : later[0]] = True
    return dropped


def _sound(column: Column) -> Column:
    """A column without gaps, less its dropouts."""
    return column.take(~_dropouts(column))


def _falls(column: Column) -> Array:
    """Whether each reading of a column without gaps is lower than the one before, but for resets and dropouts."""
    sound = ~_dropouts(column)
    falls = np.zeros(len(column.values), bool)
    kept = column.take(sound)
    lower = (np.diff(kept.values, prepend=0) < 0) & (np.diff(kept.series, prepend=-1) == 0)
    falls[sound] = lower & ~_resets(kept)
    return falls


def _lost(column: Column) -> Array:
    """Per reading of a column without gaps, what the resets of its series have taken off up to then."""
    return pd.Series(_resets(column) * np.roll(column.values, 1)).groupby(column.series).cumsum().to_numpy()


def _neighbours(asked: Asked, low: float, high: float) -> _Neighbours:
    known = _sound(asked.known.without_gaps())
    starts, stops = (np.searchsorted(known.series, asked.series, side) for side in ("left", "right"))
    after = ragged.first_after(known.time, starts, stops, asked.time)
    lost = np.append(_lost(known), 0)
    totals = np.append(known.values, 0) + lost
    floor = np.where(after > starts, totals[after - 1], 0)
    ceiling = np.where(after < stops, np.maximum(totals[after], floor), np.inf)
    so_far = np.where(after > starts, lost[after - 1], 0)
    return _Neighbours(so_far, floor.clip(low + so_far, high + so_far), ceiling.clip(low + so_far, high + so_far))
