"""The variances and time scales of one channel's process, by penalised maximum likelihood."""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize

from latentdyn.background import kalman
from latentdyn.compilation import compiled
from latentdyn.data import ragged
from latentdyn.data.plan import Plan

Array = np.ndarray
READINGS, STRETCH = 4000, 1000  # at most this many readings are used, in stretches of at most this many
THINNED_PER_LEAD, THINNED_WEIGHT = 4, 3.0
NOISE_FLOOR = 1e-8
FIRMNESS = 0.04  # the prior's precision for each log, which is a standard deviation of 5
PERIOD_STRETCH, PERIOD_RANGE = 10.0, 0.3  # the likelihood is far sharper in the log period, which may move so far


class _Parameters(NamedTuple):
    """The variances of the process's parts, then their times. The last four belong to the cycle, if there is one."""

    white: float
    rough: float
    level: float
    smooth: float
    trend: float
    rough_time: float
    smooth_time: float
    trend_time: float
    cycle: float = 0.0
    overtone: float = 0.0
    coherence_time: float = 0.0
    period: float = 0.0

    def blocks(self, span: float) -> Array:
        """The rows that `kalman` takes. The level hardly changes within the `span` of a stretch."""
        rows = [
            [self.rough, self.level, 1 / self.rough_time, 1e-3 / span],
            [self.smooth, self.smooth, 3**0.5 / self.smooth_time, 0],
            [self.trend, self.trend, 3**0.5 / self.trend_time, 0],
        ]
        for k, variance in enumerate((self.cycle, self.overtone) if self.period else (), 1):
            rows.append([variance, variance, 1 / self.coherence_time, k * 2 * math.pi / self.period])
        return np.array(rows, float)


def fit_process(offsets: Array, readings: kalman.Readings, variance: float, plan: Plan) -> tuple[Array, float]:
    """The blocks for `kalman`, and the variance of the white noise beyond the known `readings.noise`.

    The likelihood of dense readings cares only about the next one. So that of thinned readings, a few to
    a forecast's lead, is added to it.
    """
    rows, edges = stretches(offsets, STRETCH, READINGS)
    gaps = np.delete(np.diff(readings.time[rows]), edges[1:-1] - 1)
    gap = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else plan.gap
    span = gap * max(float(np.diff(edges).max(initial=0)), 4)
    samples = [(1.0, rows, edges)]
    if (stride := int(plan.lead / gap / THINNED_PER_LEAD)) > 1:
        samples.append((THINNED_WEIGHT, *_thinned(offsets, stride)))
    terms = [(weight, edges, kalman.Readings(*(part[rows] for part in readings))) for weight, rows, edges in samples]
    total = sum(weight * len(rows) for weight, rows, _ in samples)

    start, lower, upper = (np.array(own) for own in _starting_point(gap, span, plan, max(variance, 1e-4)))
    used, is_period = start > 0, np.array(_Parameters._fields) == "period"
    stretch, firmness = np.where(is_period, PERIOD_STRETCH, 1)[used], np.where(is_period, 0, FIRMNESS)[used]
    first, *bounds = (stretch * np.log(own[used]) for own in (start, lower, upper))

    def cost(logs: Array) -> float:
        found = _Parameters(*np.exp(logs / stretch))
        misfit, blocks = 0.5 * firmness @ (logs - first) ** 2, found.blocks(span)
        no_room = kalman.Filtered.allocate(0, len(blocks))
        for weight, edges, own in terms:
            misfit += weight * _misfit(blocks, edges, own._replace(noise=own.noise + found.white), no_room)
        return misfit / total

    options = {"maxiter": 40, "ftol": 1e-5, "eps": 1e-5}
    logs = optimize.minimize(cost, first, method="L-BFGS-B", bounds=np.transpose(bounds), options=options).x
    found = _Parameters(*np.exp(logs / stretch))
    return found.blocks(span), found.white


def _thinned(offsets: Array, stride: int) -> tuple[Array, Array]:
    """The `stretches` after each series is dealt out at random into `stride` sparser ones."""
    hands = ragged.owners(offsets) * stride + np.random.default_rng(0).integers(stride, size=offsets[-1])
    rows, edges = stretches(np.unique(ragged.offsets_of(hands, 0)), STRETCH, READINGS)
    return np.argsort(hands, kind="stable")[rows], edges


def stretches(offsets: Array, longest: int, most: int) -> tuple[Array, Array]:
    """About `most` rows in evenly chosen stretches of up to `longest`, and the edges between the stretches."""
    pieces = -(-np.diff(offsets) // longest)
    starts = np.repeat(offsets[:-1], pieces) + longest * ragged.ranges(np.zeros_like(pieces), pieces)
    stops, count = np.append(starts[1:], offsets[-1]), math.ceil(len(starts) * min(1, most / offsets[-1]))
    chosen = np.unique(np.linspace(len(starts) - 1, 0, count).astype(int))
    return ragged.ranges(starts[chosen], stops[chosen]), np.concatenate([[0], np.cumsum((stops - starts)[chosen])])


def _starting_point(gap: float, span: float, plan: Plan, variance: float) -> tuple[_Parameters, ...]:
    """The start, which is also the prior's centre, and the lower and upper bounds."""
    start = _Parameters(
        white=0.05 * variance,
        rough=0.1 * variance,
        level=0.3,
        smooth=0.3 * variance,
        trend=0.3,
        rough_time=3 * gap,
        smooth_time=math.sqrt(3 * gap * span),
        trend_time=span,
    )
    lower = _Parameters(NOISE_FLOOR, 1e-9, 0.02, 1e-9, 1e-6, rough_time=gap / 2, smooth_time=gap, trend_time=span / 8)
    upper = _Parameters(4, 10, 100, 100, 1e4, rough_time=10 * span, smooth_time=2 * span, trend_time=30 * span)
    if not (plan.periods or plan.cyclic):
        return start, lower, upper
    period = plan.periods[0] if plan.periods and plan.periods[0] < 100 * plan.lead else plan.cycle
    slack, coherence = 1 if period in plan.periods else math.exp(PERIOD_RANGE), min(5 * period, 10 * span)
    return (
        start._replace(cycle=0.2 * variance, overtone=0.02 * variance, coherence_time=coherence, period=period),
        lower._replace(cycle=1e-9, overtone=1e-9, coherence_time=min(period / 2, span), period=period / slack),
        upper._replace(cycle=10, overtone=10, coherence_time=1000 * span + period, period=period * slack),
    )


@compiled
def _misfit(blocks: Array, edges: Array, readings: kalman.Readings, no_room: kalman.Filtered) -> float:
    total = 0.0
    for k in range(len(edges) - 1):
        a, b = edges[k], edges[k + 1]
        own = kalman.Readings(readings.time[a:b], readings.value[a:b], readings.noise[a:b], readings.censoring[a:b])
        total += kalman.filter_readings(blocks, own, no_room)
    return total
