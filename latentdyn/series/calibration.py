"""Widening or narrowing the intervals, by lead time, until they cover held-out readings as they claim."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentdyn.readings import Channel
from latentdyn.series.cuts.cut import Kind
from latentdyn.series.validation import HeldOut

Array = np.ndarray
LOG_FACTORS = np.linspace(math.log(0.6), math.log(6), 13)
TAIL, MOST_CELLS = 0.05, 12_000
ROWS_PER_KNOT, MOST_KNOTS = 60, 5
ROWS_TO_WIDEN, ROWS_TO_NARROW = 10, 100  # with so many held-out rows, half of the measured change is made


@dataclass(frozen=True)
class Calibration:
    """Pairs of (distance from a reading, log factor), for forecasts both ways in time and for gaps."""

    ahead: list[list[float]]
    gaps: list[list[float]]

    def factor(self, distance: Array, in_gap: Array) -> Array:
        """The factor for each point. Both curves start from one value, so intervals do not jump at the last reading."""
        start = (self.ahead[0][1] + self.gaps[0][1]) / 2
        ahead, gaps = (np.interp(distance, *np.array([[0, start], *curve]).T) for curve in (self.ahead, self.gaps))
        return np.exp(np.where(in_gap, gaps, ahead))

    @classmethod
    def constant(cls, log_factor: float = 0.0) -> "Calibration":
        """The same factor everywhere; by default 1."""
        return cls([[1.0, log_factor]], [[1.0, log_factor]])

    @classmethod
    def fit(cls, held_out: HeldOut | None, channels: Sequence[Channel], degrees: Array) -> "Calibration":
        """From the members' held-out cells, if there are any."""
        if held_out is None:
            return cls.constant(_allowance(0))
        cells = held_out.where(np.array([channel.calibrated for channel in channels])[held_out.channel])
        return cls(
            *(_curve(cells.where((cells.kind == Kind.BETWEEN) == gap), channels, degrees) for gap in (False, True))
        )


def _allowance(rows: int) -> float:
    """The log factor that allows for having estimated a spread from so few rows, as a Student-t's variance does."""
    return 0.5 * math.log1p(8 / (rows + 4))


def _curve(cells: HeldOut, channels: Sequence[Channel], degrees: Array) -> list[list[float]]:
    """Few held-out rows say little, so they move the factor less."""
    cells = cells.where(np.arange(0, len(cells.row), 1 + len(cells.row) // MOST_CELLS))
    rows = len(np.unique(cells.row))
    if rows < 3:
        return [[1.0, _allowance(rows)]]
    covered = np.empty((len(LOG_FACTORS), len(cells.row)))
    for own, channel, predicted, observed in cells.by_channel(channels, degrees):
        for row, log_factor in zip(covered, LOG_FACTORS):
            below, at, _ = channel.tails(predicted.widened(math.exp(log_factor)), observed)
            at = np.maximum(at, 1e-9)  # A count covers a range of levels, and scores its share inside.
            row[own] = ((np.minimum(below + at, 1 - TAIL) - np.maximum(below, TAIL)) / at).clip(0, 1)
    curve, knots = [], int(np.clip(rows // ROWS_PER_KNOT, 1, MOST_KNOTS))
    for part in np.array_split(np.argsort(cells.distance, kind="stable"), knots):
        coverage = np.maximum.accumulate(covered[:, part].mean(1)) + 0.004 * LOG_FACTORS  # This makes it rise strictly.
        best = float(np.interp(1 - 2 * TAIL, coverage, LOG_FACTORS))
        shrunk = best * rows / (rows + (ROWS_TO_WIDEN if best > 0 else ROWS_TO_NARROW))
        curve.append([float(cells.distance[part].mean()) + 1e-9, shrunk + _allowance(rows)])
    return curve
