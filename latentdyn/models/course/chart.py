"""`Chart`: the mean and the standard deviation of the series at each time, as in a growth chart.

A reading y at the time t has the score (y - mean(t)) / spread(t). All is on the model's scale and in model time.
"""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import interpolate, stats

from latentdyn.data.panel import Panel

Array = np.ndarray
FEWEST_CHARTED_SERIES = 4  # that must be read at a time for the chart to cover it
MOST_CHART_KNOTS = 24  # over time
EM_STEPS = 30  # of expectation-maximisation
NOISE = 0.03  # of the largest spread
LEAST_CHART_SPREAD = (
    0.05  # of the largest; series that all start at one value would otherwise have infinite scores there
)


@dataclass(frozen=True)
class Chart:
    """The `mean` and the `spread` (knots, channels) at the `knots` (knots,), between which they are interpolated."""

    knots: Array
    mean: Array
    spread: Array

    def __post_init__(self) -> None:
        if not self.mean.shape == self.spread.shape == (len(self.knots), self.mean.shape[-1]):
            raise ValueError("its chart has impossible sizes")

    @classmethod
    def fit(cls, panel: Panel, knots: Array) -> "Chart":
        """The chart of a panel's series."""
        curves = [_curves(_Readings.of(panel, channel, knots)) for channel in range(panel.values.shape[1])]
        mean, spread = np.transpose(curves, (1, 2, 0))
        return cls(knots, mean, spread)

    def beyond(self, time: Array) -> Array:
        """How far each time lies outside the chart."""
        return np.maximum(self.knots[0] - time, time - self.knots[-1]).clip(min=0)

    def at(self, time: Array) -> tuple[Array, Array]:
        """The mean and the spread (times, channels). Outside the chart, the mean goes straight on."""
        inside = time.clip(self.knots[0], self.knots[-1])
        mean, spread = (interpolate.PchipInterpolator(self.knots, curve) for curve in (self.mean, self.spread))
        return mean(inside) + mean(inside, 1) * (time - inside)[:, None], spread(inside)

    def doubt(self, time: Array) -> Array:
        """The error (times, channels) of the mean between the knots: how far it lies from a straight line there."""
        return np.abs(self.at(time)[0] - interpolate.make_interp_spline(self.knots, self.mean, k=1)(time))

    def noise(self, spread: Array) -> Array:
        """The sensors' noise (times, channels) that the scores' own does not cover, where the chart has this `spread`.

        Noise does not shrink as the series draw together, so the scores there say little of a series' later place.
        """
        return NOISE * np.sqrt((self.spread.max(0) ** 2 - spread**2).clip(min=0))

    def scores(self, panel: Panel) -> Panel:
        """The panel with scores for readings. Those outside the chart are dropped."""
        mean, spread = self.at(panel.time)
        readings = panel.readings
        mean[self.beyond(panel.time) > 0] = np.nan
        stated = 0.0 if readings.errors is None else readings.errors
        scored = readings._replace(
            values=((readings.values - mean) / spread).astype(np.float32),
            errors=(np.hypot(stated, self.noise(spread)) / spread).astype(np.float32),
            limits=None if readings.limits is None else ((readings.limits - mean) / spread).astype(np.float32),
        )
        return dataclasses.replace(panel, readings=scored)


def knots_of(panel: Panel) -> Array:
    """The times of the readings where the series share them; else about one time for each row of a series.

    They span the times that at least `FEWEST_CHARTED_SERIES` series reach.
    """
    starts = np.sort(panel.time[panel.offsets[:-1]])
    ends = np.sort(panel.time[panel.offsets[1:] - 1])
    if len(starts) < FEWEST_CHARTED_SERIES:
        return np.empty(0)
    time = panel.time[(panel.time >= starts[FEWEST_CHARTED_SERIES - 1]) & (panel.time <= ends[-FEWEST_CHARTED_SERIES])]
    distinct, counts = np.unique(time, return_counts=True)
    if len(distinct) < 2 or (len(distinct) <= MOST_CHART_KNOTS and counts.min() >= FEWEST_CHARTED_SERIES):
        return distinct
    count = min(round(len(time) / len(starts)) + 1, MOST_CHART_KNOTS)
    return np.unique(np.quantile(time, np.linspace(0, 1, count), method="nearest"))


def chance_of_no_course(panel: Panel, knots: Array) -> float:
    """The least p-value, over the channels, of the F-test of a mean that changes with time against a constant one."""
    chances = [1.0]
    for channel in range(panel.values.shape[1]):
        readings = _Readings.of(panel, channel, knots)
        basis, value = readings.whitened()
        added = len(knots) - 1
        left = len(value) - len(knots)
        if left > 0:
            with_course, without = (_unexplained(terms, value) for terms in (basis, basis.sum(1, keepdims=True)))
            chances.append(stats.f.sf((without - with_course) / added / (with_course / left + 1e-30), added, left))
    return min(chances)


def _unexplained(terms: Array, value: Array) -> float:
    return float(np.square(value - terms @ np.linalg.lstsq(terms, value, rcond=None)[0]).sum())


class _Readings(NamedTuple):
    """One channel's readings within the knots.

    Attributes:
        basis: (readings, knots) the weights with which each reading's time interpolates between the knots.
        value: (readings,); that of a censored reading is its limit.
        censoring: (readings,) -1 below a limit, 1 above one, and else 0.
        follows: (readings,) whether the reading before it is of the same series.
    """

    basis: Array
    value: Array
    censoring: Array
    follows: Array

    @classmethod
    def of(cls, panel: Panel, channel: int, knots: Array) -> "_Readings":
        inside = (panel.time >= knots[0]) & (panel.time <= knots[-1])
        rows = np.flatnonzero(inside & ~np.isnan(panel.values[:, channel]))
        basis = interpolate.make_interp_spline(knots, np.eye(len(knots)), k=1)(panel.time[rows])
        sides = panel.readings.censoring
        censoring = np.zeros(len(rows)) if sides is None else sides[rows, channel]
        follows = np.diff(panel.series[rows], prepend=-1) == 0
        return cls(basis, panel.values[rows, channel].astype(float), censoring, follows)

    def whitened(self) -> tuple[Array, Array]:
        """The basis and the values after the Prais-Winsten transform, which removes the correlation along a series.

        Least squares on these follow the changes within series. So the mean does not jump where a series ends.
        """
        rest = self.value - self.basis @ np.linalg.lstsq(self.basis, self.value, rcond=None)[0]
        now = rest[self.follows]
        before = np.roll(rest, 1)[self.follows]
        correlation = np.clip(now @ before / (np.linalg.norm(now) * np.linalg.norm(before) + 1e-30), 0, 0.999)
        table = np.column_stack([self.basis, self.value])
        changes = table - correlation * np.roll(table, 1, 0)
        whitened = np.where(self.follows[:, None], changes, np.sqrt(1 - correlation**2) * table)
        return whitened[:, :-1], whitened[:, -1]


def _curves(readings: _Readings) -> tuple[Array, Array]:
    """The mean and the spread (knots,) of one channel. Censored readings are filled in by the EM algorithm."""
    mean, spread = _curves_of_exact(readings, np.zeros(len(readings.value)))
    side = readings.censoring
    for _ in range(EM_STEPS if side.any() else 0):
        centre = readings.basis @ mean
        scale = readings.basis @ spread
        limit = (side * (readings.value - centre) / scale).clip(max=30)
        beyond = np.exp(stats.norm.logpdf(limit) - stats.norm.logsf(limit))  # the mean score of a normal's tail
        value = np.where(side, centre + side * scale * beyond, readings.value)
        variance = np.where(side, scale**2 * (1 + beyond * (limit - beyond)), 0)
        mean, spread = _curves_of_exact(readings._replace(value=value), variance)
    return mean, spread


def _curves_of_exact(readings: _Readings, variance: Array) -> tuple[Array, Array]:
    """As `_curves`, for readings that are known up to a `variance` (readings,)."""
    mean = np.linalg.lstsq(*readings.whitened(), rcond=None)[0]
    squares = (readings.value - readings.basis @ mean) ** 2 + variance
    spread = np.sqrt(squares @ readings.basis / readings.basis.sum(0))
    return mean, np.maximum(spread, LEAST_CHART_SPREAD * spread.max() + 1e-6)
