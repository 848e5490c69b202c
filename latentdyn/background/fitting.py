"""The variances and time scales of one channel's process, by penalised maximum likelihood."""

import math

import numpy as np
from scipy import optimize

from latentdyn.background import kalman
from latentdyn.data import ragged
from latentdyn.data.plan import Plan

Array = np.ndarray
READINGS, STRETCH = 4000, 1000  # at most this many readings are used, in stretches of at most this many
THINNED_PER_LEAD, THINNED_WEIGHT = 4, 3.0
NOISE_FLOOR = 1e-8


def fit_process(
    offsets: Array, time: Array, values: Array, noise: Array, plan: Plan, cycles: bool
) -> tuple[Array, float]:
    """Blocks for `kalman`, and the variance of the white noise beyond the known variances `noise`.

    The likelihood of dense readings cares only about the next one. So that of thinned readings, a few to
    a forecast's lead, is added to it.
    """
    rows, edges = _stretches(offsets)
    gaps = np.delete(np.diff(time[rows]), edges[1:-1] - 1)
    gap = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else plan.gap
    span = gap * max(float(np.diff(edges).max(initial=0)), 4)
    start, bounds = _starting_point(gap, span, plan, cycles, max(float(np.var(values[rows].clip(-5, 5))), 1e-4))
    firmness = np.where(np.arange(len(start)) == 11, 0.0, 0.04)
    samples = [(1.0, rows, edges)]
    if (stride := int(plan.lead / gap / THINNED_PER_LEAD)) > 1:
        samples.append((THINNED_WEIGHT, *_thinned(offsets, stride)))
    terms = [(weight, edges, time[rows], values[rows], noise[rows]) for weight, rows, edges in samples]
    total = sum(weight * len(rows) for weight, rows, _ in samples)

    def cost(logs: Array) -> float:
        blocks, white = _blocks(logs, span), math.exp(logs[0])
        misfit = 0.0
        for weight, edges, when, read, known in terms:
            misfit += weight * _misfit(blocks, edges, when, read, known + white)
        return (misfit + 0.5 * firmness @ (logs - start) ** 2) / total

    options = {"maxiter": 40, "ftol": 1e-5, "eps": 1e-5}
    logs = optimize.minimize(cost, start, method="L-BFGS-B", bounds=bounds, options=options).x
    return _blocks(logs, span), math.exp(logs[0])


def _thinned(offsets: Array, stride: int) -> tuple[Array, Array]:
    """`_stretches` after each series is dealt out at random into `stride` sparser ones."""
    hands = ragged.owners(offsets) * stride + np.random.default_rng(0).integers(stride, size=offsets[-1])
    rows, edges = _stretches(np.unique(ragged.offsets_of(hands, 0)))
    return np.argsort(hands, kind="stable")[rows], edges


def _stretches(offsets: Array) -> tuple[Array, Array]:
    """Rows of evenly chosen stretches, and the edges between the stretches."""
    pieces = -(-np.diff(offsets) // STRETCH)
    starts = np.repeat(offsets[:-1], pieces) + STRETCH * ragged.ranges(np.zeros_like(pieces), pieces)
    stops = np.append(starts[1:], offsets[-1])
    chosen = np.unique(
        np.linspace(len(starts) - 1, 0, math.ceil(len(starts) * min(1, READINGS / offsets[-1]))).astype(int)
    )
    return ragged.ranges(starts[chosen], stops[chosen]), np.concatenate([[0], np.cumsum((stops - starts)[chosen])])


def _starting_point(gap: float, span: float, plan: Plan, cycles: bool, variance: float) -> tuple[Array, Array]:
    """Logs of: noise; variances of the rough part, level, smooth part and trend; their three time scales;
    then the variances of a cycle and its overtone, their coherence time, and the period's log, stretched."""
    middle, trend = math.sqrt(3 * gap * span), span
    start = [0.05 * variance, 0.1 * variance, 0.3, 0.3 * variance, 0.3, 3 * gap, middle, trend]
    lower = [NOISE_FLOOR, 1e-9, 0.02, 1e-9, 1e-6, gap / 2, gap, span / 8]
    upper = [4, 10, 100, 100, 1e4, 10 * span, 2 * span, 30 * span]
    if not cycles:
        return np.log(start), np.log([lower, upper]).T
    period = plan.periods[0] if plan.periods and plan.periods[0] < 100 * plan.lead else plan.cycle
    start += [0.2 * variance, 0.02 * variance, min(5 * period, 10 * span), period]
    lower += [1e-9, 1e-9, min(period / 2, span), period]
    upper += [10, 10, 1000 * span + period, period]
    logs, bounds = np.log(start), np.log([lower, upper]).T
    logs[11] = 10 * logs[11]
    bounds[11] = 10 * bounds[11] + ([0, 0] if period in plan.periods else [-3, 3])
    return logs, bounds


def _blocks(logs: Array, span: float) -> Array:
    _, rough, level, smooth, trend, short, middle, long, *cycle = np.exp(logs[:11])
    rows = [
        [rough, level, 1 / short, 1e-3 / span],
        [smooth, smooth, 3**0.5 / middle, 0],
        [trend, trend, 3**0.5 / long, 0],
    ]
    if cycle:
        frequency = 2 * math.pi * math.exp(-logs[11] / 10)
        rows += [[variance, variance, 1 / cycle[2], k * frequency] for k, variance in enumerate(cycle[:2], 1)]
    return np.array(rows, float)


@ragged.compiled
def _misfit(blocks: Array, edges: Array, time: Array, values: Array, noise: Array) -> float:
    total, errors, nowhere = 0.0, np.empty((len(time), 4)), np.empty((0, 0, 0))
    for k in range(len(edges) - 1):
        a, b = edges[k], edges[k + 1]
        total += kalman.sweep(blocks, time[a:b], values[a:b], noise[a:b], nowhere, errors)
    return total
