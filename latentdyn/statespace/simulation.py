"""Draws of a model's errors at some targets, given its readings: the simulation smoother of Durbin and Koopman.

The filter's gains do not depend on the draw, so all draws go through it together.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from latentdyn.statespace.filtering import NO_TARGETS, Trace, traced
from latentdyn.statespace.model import Readings, StateSpace, Targets, Transition, prepare

Array = np.ndarray
STORED_INNOVATIONS = 20_000_000  # the most at a time, which bounds the memory
Steps = Callable[[float, float], list[tuple[Array, Array]]]


def draw_errors(
    model: StateSpace, readings: Readings, time: Array, row: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draws (count, targets) of the true values minus their smoothed means, and their variances (targets,).

    The `readings` are one sequence, and the targets have the `time` and the `row` (targets,).
    """
    order = np.argsort(time, kind="stable")
    known = np.searchsorted(readings.time, time[order], "right")
    targets = Targets(np.zeros_like(known), time[order], row[order], known, np.ones(len(known), bool))
    estimates, trace = traced(model, readings, targets)
    covariance, start = _covariance_before(model, readings, known[0], targets.time[0])
    errors = np.empty((count, len(time)))
    size = max(STORED_INNOVATIONS // (len(readings.time) - known[0] + 1), 1)
    steps = _steps(model)
    root = _root(covariance)
    for first in range(0, count, size):
        state = rng.standard_normal((min(size, count - first), len(root))) @ root.T
        errors[first : first + size, order] = _simulated(model, readings, targets, trace, steps, state, start, rng)
    return errors, estimates.variance[np.argsort(order)]


def _covariance_before(model: StateSpace, readings: Readings, known: int, time: float) -> tuple[Array, float]:
    """The state's covariance after so many readings, and the time at which it holds; with none, up to `time`."""
    if not known:
        return model.prior, time if len(model.generators) else 0.0
    earlier = Readings(np.array([0, known]), *(part[:known] for part in readings[1:]))
    return model.prior + traced(model, earlier, NO_TARGETS)[1].state[1:], readings.time[known - 1]


def _simulated(
    model: StateSpace,
    readings: Readings,
    targets: Targets,
    trace: Trace,
    steps: Steps,
    state: Array,
    now: float,
    rng: np.random.Generator,
) -> Array:
    """The smoother's errors (draws, targets), from the filter's errors `state` (draws, size) at the time `now`."""
    later = np.arange(targets.known[0], len(readings.time))
    times = np.append(readings.time[later], targets.time)
    events = np.argsort(times, kind="stable")
    earlier = []
    errors = np.empty((len(targets.time), len(state)))
    innovations = np.empty((len(later), len(state)))
    for event in events:
        for transition, root in steps(now, times[event]):
            state = state @ transition.T + rng.standard_normal(state.shape) @ root.T
        earlier.append(now)
        now = times[event]
        if event >= len(later):
            errors[event - len(later)] = state @ model.loading[targets.row[event - len(later)]]
            continue
        n = later[event]
        loading = model.loading[readings.row[n]]
        covariance = trace.covariance[n]
        if trace.jump[n]:
            state = state + np.sqrt(trace.jump[n] * model.jumping[readings.row[n]]) * rng.standard_normal(state.shape)
        noise = max(1 / trace.weight[n] - loading @ covariance, 0)
        innovations[event] = state @ loading + np.sqrt(noise) * rng.standard_normal(len(state))
        state = state - np.outer(innovations[event], trace.weight[n] * covariance)
    scaled_innovation = np.zeros_like(state)
    last_reading = np.flatnonzero(events < len(later)).max(initial=-1)
    for place in range(last_reading, -1, -1):
        if (event := events[place]) < len(later):
            n = later[event]
            fresh = trace.weight[n] * (innovations[event] - scaled_innovation @ trace.covariance[n])
            scaled_innovation += np.outer(fresh, model.loading[readings.row[n]])
        else:
            target = event - len(later)
            errors[target] -= scaled_innovation @ trace.target_covariance[target]
        for transition, _ in reversed(steps(earlier[place], times[event])):
            scaled_innovation = scaled_innovation @ transition
    return errors.T


def _steps(model: StateSpace) -> Steps:
    """A function that gives the transitions between two times, each with a root of its process noise."""
    workspace = Transition.workspace(model)
    pairs = np.arange(len(model.prior) // 2)

    @lru_cache(maxsize=1024)
    def over(gap: float) -> tuple[Array, Array]:
        prepare(model.generators, gap, workspace)
        blocks = np.zeros((2, len(pairs), 2, len(pairs)))
        blocks[:, pairs, :, pairs] = workspace.entries.T.reshape(-1, 2, 2)
        transition = blocks.reshape(model.prior.shape)
        return transition, _root(model.prior - transition @ model.prior @ transition.T, np.diag(model.prior))

    def between(start: float, end: float) -> list[tuple[Array, Array]]:
        if len(model.generators):
            return [over(round(end - start, 10))] if end > start else []
        return [(model.transitions[k], _root(model.disturbances[k])) for k in range(int(start), int(end))]

    return between


def _root(covariance: Array, scale: Array | float = 0.0) -> Array:
    """A root of a covariance that may be singular, or indefinite by the rounding of numbers of size `scale`."""
    try:
        return np.linalg.cholesky(covariance + np.diag(1e-13 * (scale + np.diag(covariance)) + 1e-300))
    except np.linalg.LinAlgError:
        sizes, directions = np.linalg.eigh(covariance)
        return directions * np.sqrt(sizes.clip(min=0))
