"""Running totals, such as a meter's, which never fall except at a reset."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from latentdyn.data import ragged
from latentdyn.data.panel import Encoded
from latentdyn.readings.base import Asked, Choice, Column
from latentdyn.readings.continuous import Continuous
from latentdyn.readings.mixture import KINKED, Mixture

Array = np.ndarray
FEWEST_RISES = 30
MOST_RESET_SHARE = 0.005  # a total that resets more often, as at each midnight, is a cycle to be forecast


class _Neighbours(NamedTuple):
    """Per query: what resets have taken off so far, and the unbroken totals read just before and just after."""

    lost: Array
    floor: Array
    ceiling: Array


@dataclass(frozen=True, kw_only=True)
class Total(Continuous):
    """The total as if it had never been reset, held between the readings on either side of each time.

    A fall to under half is a reset, which is taken to happen at the reading that shows it. None is forecast.
    """

    kind: ClassVar[str] = "total"
    may_repeat: ClassVar[bool] = True

    @classmethod
    def recognises(cls, column: Column) -> bool:
        changes, resets = column.changes(), _resets(column).sum()
        steady = (changes < 0).sum() == resets <= MOST_RESET_SHARE * len(changes)
        return bool(steady and column.values.min() >= 0 and (changes > 0).sum() >= FEWEST_RISES)

    @classmethod
    def fit(cls, column: Column, choice: Choice) -> "Total":
        channel = cls(name=column.name, family=choice.family or cls.families[0])
        return channel.fitted(dataclasses.replace(column, values=column.values + _lost(column)), "identity")

    def describe(self) -> str:
        return "running total"

    def encode(self, column: Column) -> Encoded:
        read, values = ~np.isnan(column.values), column.values.copy()
        values[read] += _lost(column.take(read))
        return super().encode(dataclasses.replace(column, values=values))

    def summary(self, predicted: Sequence[Mixture], asked: Asked, levels: Array) -> Array:
        near, expected = _neighbours(asked), self.expected(asked)
        mean, std = self._of_reading(predicted[0], expected).moments(
            lambda values: self.decode(values).clip(near.floor, near.ceiling), KINKED
        )
        quantiles = self.quantiles(predicted[0], expected, levels[:, None]).clip(near.floor, near.ceiling)
        return np.vstack([mean - near.lost, std, quantiles - near.lost])

    def paths(
        self, predicted: Sequence[Mixture], asked: Asked, levels: Sequence[Array], rng: np.random.Generator
    ) -> Array:
        """Each path's values are put in rising order, which leaves them as high on average as they were."""
        near, order = _neighbours(asked), np.lexsort((asked.time, asked.series))
        paths = super().paths(predicted, asked, levels, rng).clip(near.floor, near.ceiling)
        for own in np.split(order, np.flatnonzero(np.diff(asked.series[order])) + 1):
            paths[:, own] = np.sort(paths[:, own], 1)
        return paths - near.lost


def _resets(column: Column) -> Array:
    """Whether each reading of a column without gaps follows a reset."""
    fallen = (column.values[1:] < column.values[:-1] / 2) & (np.diff(column.series) == 0)
    return np.append(False, fallen)[: len(column.values)]


def _lost(column: Column) -> Array:
    """Per reading of a column without gaps, what the resets of its series have taken off up to then."""
    return pd.Series(_resets(column) * np.roll(column.values, 1)).groupby(column.series).cumsum().to_numpy()


def _neighbours(asked: Asked) -> _Neighbours:
    known = asked.known.take(~np.isnan(asked.known.values))
    starts, stops = (np.searchsorted(known.series, asked.series, side) for side in ("left", "right"))
    after = ragged.first_after(known.time, starts, stops, asked.time)
    lost = np.append(_lost(known), 0)
    totals = np.append(known.values, 0) + lost
    floor = np.where(after > starts, totals[after - 1], 0)
    ceiling = np.where(after < stops, np.maximum(totals[after], floor), np.inf)
    return _Neighbours(np.where(after > starts, lost[after - 1], 0), floor, ceiling)
