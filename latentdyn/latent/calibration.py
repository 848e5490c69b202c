"""Widening or narrowing the intervals, by lead time, until they cover held-out readings as they claim."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentdyn.data.channels import Channel
from latentdyn.latent.validation import Predicted

Array = np.ndarray
LOG_FACTORS = np.linspace(math.log(0.6), math.log(6), 13)
TAIL, MOST_CELLS = 0.05, 12_000


@dataclass(frozen=True)
class Calibration:
    """Pairs of (distance from a reading, log factor), for forecasts and for gaps.

    `checked` is the longest lead at which held-out forecasts were compared with readings.
    """

    ahead: list[list[float]]
    gaps: list[list[float]]
    checked: float

    def factor(self, distance: Array, in_gap: Array) -> Array:
        """Both curves start from one value, so that intervals do not jump at the last reading."""
        start = (self.ahead[0][1] + self.gaps[0][1]) / 2
        ahead, gaps = (np.interp(distance, *np.array([[0, start], *curve]).T) for curve in (self.ahead, self.gaps))
        return np.exp(np.where(in_gap, gaps, ahead))

    @classmethod
    def none(cls, checked: float) -> "Calibration":
        return cls([[1.0, 0.0]], [[1.0, 0.0]], checked)

    @classmethod
    def fit(cls, held_out: Predicted, channels: Sequence[Channel], degrees: Array) -> "Calibration":
        ahead, gaps = (held_out.where(held_out.in_gap == gap) for gap in (False, True))
        checked = float(ahead.distance.max(initial=0))
        return cls(_curve(ahead, channels, degrees), _curve(gaps, channels, degrees), checked)


def _curve(cells: Predicted, channels: Sequence[Channel], degrees: Array) -> list[list[float]]:
    """Few held-out rows say little, so they move the factor less and widen it for their own doubt."""
    cells = cells.where(np.arange(0, len(cells.value), 1 + len(cells.value) // MOST_CELLS))
    rows = len(np.unique(cells.row))
    doubt = 0.5 * math.log1p(8 / (rows + 4))
    if rows < 3:
        return [[1.0, doubt]]
    covered = np.empty((len(LOG_FACTORS), len(cells.value)))
    for own, spread in cells.by_channel(channels, degrees):
        wider = dataclasses.replace(spread, scale=np.exp(LOG_FACTORS)[:, None] * spread.scale)
        below, above = wider.tails(cells.value[own])
        mass = np.maximum(1 - below - above, 1e-9)  # a count covers a range of levels, and scores its share inside
        covered[:, own] = ((np.minimum(below + mass, 1 - TAIL) - np.maximum(below, TAIL)) / mass).clip(0, 1)
    curve = []
    for part in np.array_split(np.argsort(cells.distance, kind="stable"), int(np.clip(rows // 60, 1, 5))):
        coverage = np.maximum.accumulate(covered[:, part].mean(1)) + 0.004 * LOG_FACTORS
        best = float(np.interp(1 - 2 * TAIL, coverage, LOG_FACTORS))
        curve.append(
            [float(cells.distance[part].mean()) + 1e-9, best * rows / (rows + (10 if best > 0 else 100)) + doubt]
        )
    return curve
