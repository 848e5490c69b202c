"""`Calibration`: the factor, by distance from a reading, with which intervals cover what they claim."""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from latentdyn.errors import warn
from latentdyn.models.base import Model
from latentdyn.models.training import Training
from latentdyn.splits.held_out import HeldOut
from latentdyn.training import distributed

Array = np.ndarray
Curve = list[list[float]]
LOG_FACTORS = np.linspace(math.log(0.6), math.log(6), 13)  # by which an interval may be scaled
INTERVAL_TAIL = 0.05  # the share of the readings that should lie beyond each end of an interval
CALIBRATED_CELLS = 12_000  # the most that are read; more would hardly move a factor
ROWS_PER_KNOT = 60  # held-out rows for which the factor gets one more knot over the leads
MOST_LEAD_KNOTS = 5  # of the factor over the leads
CALM = 0.75  # new data whose errors are under this share of what an earlier fit expects are unusually calm


class Trust(NamedTuple):
    """How far a model's own spreads are trusted: with so many held-out rows, half of a measured change is made.

    The errors along one forecast run together. So beyond that half, its rows count as at most `per_forecast`.
    """

    to_widen: float
    to_narrow: float
    per_forecast: float = math.inf

    def share(self, change: float, rows: int, rows_ahead: float) -> float:
        """The share that is made of a `change` of the log factor, measured on `rows` that lay so many `rows_ahead`."""
        half = self.to_widen if change > 0 else self.to_narrow
        counted = max(min(rows, half), rows * min(self.per_forecast / max(rows_ahead, 1), 1))
        return counted / (counted + half)


LEARNED = Trust(10, 100)  # A law or a network is sure of a form that may be wrong.
ESTIMATED = Trust(300, 300, 4)  # The structural model's spreads come from all rows, and a few should not undo that.


@dataclass(frozen=True)
class Calibration:
    """Pairs of (distance from a reading, log factor), for forecasts both ways in time and for gaps.

    With `by_channel`, the distance in a gap is from a reading of the same channel, so an outage of one counts as long.
    """

    ahead: Curve
    gaps: Curve
    by_channel: bool = False

    def factor(self, distance: Array, in_gap: Array) -> Array:
        """The factor for each point. Both curves start from one value, so intervals do not jump at the last reading."""
        start = (self.ahead[0][1] + self.gaps[0][1]) / 2
        ahead, gaps = (np.interp(distance, *np.array([[0, start], *curve]).T) for curve in (self.ahead, self.gaps))
        return np.exp(np.where(in_gap, gaps, ahead))

    def times(self, factor: float) -> "Calibration":
        """The calibration that is wider by a `factor` everywhere."""
        ahead, gaps = ([[at, log + math.log(factor)] for at, log in curve] for curve in (self.ahead, self.gaps))
        return Calibration(ahead, gaps, self.by_channel)

    def at_least(self, other: "Calibration") -> "Calibration":
        """The calibration that has the larger of the two factors at each of their knots."""
        return Calibration(_higher(self.ahead, other.ahead), _higher(self.gaps, other.gaps), self.by_channel)

    @classmethod
    def constant(cls, log_factor: float = 0.0) -> "Calibration":
        """The same factor everywhere; by default 1."""
        return cls([[1.0, log_factor]], [[1.0, log_factor]])

    @classmethod
    def fit(cls, held_out: HeldOut | None, by_channel: bool, trust: Trust) -> "Calibration":
        """The calibration that suits the members' held-out cells, if there are any."""
        if held_out is None:
            return cls.constant(_allowance(0))
        ahead = held_out.where(~held_out.in_gap)
        gaps = held_out.where(held_out.in_gap)
        if by_channel:
            gaps = dataclasses.replace(gaps, distance=gaps.channel_distance)
        return cls(curve(ahead, trust), curve(gaps, trust), by_channel)


def _higher(*curves: Curve) -> Curve:
    knots = sorted({distance for curve in curves for distance, _ in curve})
    highest = np.max([np.interp(knots, *np.transpose(curve)) for curve in curves], 0)
    return np.column_stack([knots, highest]).tolist()


def _allowance(rows: int) -> float:
    """The log factor by which a Student-t is wider than a Gaussian, when its spread was checked on so few rows."""
    return math.log(special.stdtrit(max(rows, 2), INTERVAL_TAIL) / special.ndtri(INTERVAL_TAIL))


def curve(cells: HeldOut, trust: Trust = LEARNED) -> Curve:
    """The log factors by distance under which the cells are covered. Few rows say little, so they move it less."""
    cells = cells.where(np.array([channel.calibrated for channel in cells.channels])[cells.channel])
    cells = cells.where(np.arange(0, len(cells.row), 1 + len(cells.row) // CALIBRATED_CELLS))
    rows = len(np.unique(cells.row))
    if rows < 3:
        return [[1.0, _allowance(rows)]]
    covered = np.empty((len(LOG_FACTORS), len(cells.row)))
    for places, channel, predicted, observed in cells.by_channel():
        for row, log_factor in zip(covered, LOG_FACTORS):
            below, at, _ = channel.tails(predicted.widened(math.exp(log_factor)), observed)
            at = np.maximum(at, 1e-9)  # A count covers a range of levels, and scores its share inside.
            row[places] = ((np.minimum(below + at, 1 - INTERVAL_TAIL) - np.maximum(below, INTERVAL_TAIL)) / at).clip(
                0, 1
            )
    knots = []
    for part in np.array_split(
        np.argsort(cells.distance, kind="stable"), np.clip(rows // ROWS_PER_KNOT, 1, MOST_LEAD_KNOTS)
    ):
        coverage = np.maximum.accumulate(covered[:, part].mean(1)) + 0.004 * LOG_FACTORS  # This makes it rise strictly.
        best = float(np.interp(1 - 2 * INTERVAL_TAIL, coverage, LOG_FACTORS))
        shrunk = best * trust.share(best, rows, float(np.abs(cells.row - cells.origin)[part].mean()))
        # A widening that the rows themselves ask for is part of the allowance for their being few.
        log_factor = max(shrunk, _allowance(rows)) if best > 0 else shrunk + _allowance(rows)
        knots.append([float(cells.distance[part].mean()) + 1e-9, log_factor])
    return knots


def calibrated(
    training: Training, cells: Iterable[HeldOut], start: Model | None, by_channel: bool = True, trust: Trust = LEARNED
) -> Calibration:
    """The calibration of a fit with these held-out cells. Unusually calm data do not narrow that of a `start`."""
    if not training.spec.calibrate:
        return Calibration.constant()
    parts = distributed.joined_lists(cells)
    fitted = Calibration.fit(HeldOut.joined(parts) if parts else None, by_channel, trust)
    if start is None or start.schema.readings != training.schema.readings:
        return fitted
    earlier = distributed.joined_lists([start.held_out(training.forward)] if training.forward.splits else [])
    if not earlier or (calmness := HeldOut.joined(earlier).typical_score()) > CALM:
        return fitted
    warn(
        f"the new data's errors are only {calmness:.0%} of those that the earlier fit expected, so the intervals stay "
        "as wide as the earlier data need; if the calm has come to stay, fit without warm_start"
    )
    return fitted.times(1 / calmness)
