"""The extended Kalman filter through a `Field`, with the slopes of its errors in the weights; and simulated paths.

The slopes take the filter's gains as fixed. What that leaves out has the mean zero at the true weights.
"""

import math
from typing import NamedTuple

import numpy as np

from latentdyn.compilation import inner_vectorised, vectorised
from latentdyn.models.fields.discovered.field import BLOWN_UP, Field, Room, solve, transform
from latentdyn.statespace.filtering import update_rule

Array = np.ndarray
OUTLIER = 5.0  # the standard deviations beyond which a lone reading counts for less
SAME_TIME = 1e-6  # in steps of the solver
# The least variance of a count. Under a smaller one, the density of a zero would stand for a chance above 1.
LEAST_COUNT = 1 / math.tau
VAGUE = 10.0  # the standard deviation of a scaled state before its first reading


class Steps(NamedTuple):
    """A drive that is `held` (rows, inputs) from each `time` (rows,) on, with the series end to end at `offsets`."""

    offsets: Array
    time: Array
    held: Array


class Track(NamedTuple):
    """Series end to end at `offsets`, on the law's scale. Channel c reads state c.

    Attributes:
        time: (rows,) in model time.
        value: (rows, channels), NaN where unread, with the variance of its `error` bar and its `censoring`.
        counting: (rows, channels) for counts, the size of one count, which is also the variance per unit of the state.
    """

    offsets: Array
    time: Array
    value: Array
    error: Array
    counting: Array
    censoring: Array
    drive: Steps


class Dynamics(NamedTuple):
    """A field with all its numbers.

    Attributes:
        diffusion: (states,) the process noise per root of time.
        noise: (2, channels) a reading's standard deviation: a fixed part, and one per unit of its distance from `zero`.
        start: (2, states) the mean and the standard deviation of a series' first state, unless it is read there.
        follows: (states,) the earlier state whose start is added to each one's own, or -1.
        step: The longest step of the solver.
        trusted: (2, channels) the range within which the field is believed. Beyond it, each state gets more process
            noise: the distance times the `doubt`.
    """

    field: Field
    weights: Array
    diffusion: Array
    noise: Array
    zero: Array
    start: Array
    follows: Array
    step: float
    trusted: Array
    doubt: float = 0.0


class Filtered(NamedTuple):
    """What the filter leaves. A table without rows is not written.

    Attributes:
        cells: (5, readings) each one's misfit, error, and the error's variance; and its update's pull and weight.
        gains: (readings, states) by which each update moved the states, per unit of its pull.
        slopes: (readings, weights) of each prediction.
        kept: (kept rows, states, 1 + states + weights) the mean, the covariance and the mean's slopes after some rows.
        linear: (rows, states, 1 + 2 states) the shift, the transition and the disturbance that lead to each row.
        steps: (1,) how many the solver tried.
    """

    cells: Array
    gains: Array
    slopes: Array
    kept: Array
    linear: Array
    steps: Array


def filtered(
    dynamics: Dynamics, track: Track, *, slopes: bool = False, keep: Array | None = None, linear: bool = False
) -> Filtered:
    """The filter's results: with the `slopes` and the `linear` model if asked, and the states in the rows `keep`."""
    size = len(dynamics.diffusion)
    readings = int(np.isfinite(track.value).sum())
    rows = len(track.time)
    columns = len(dynamics.weights) * slopes
    slot = np.full(rows, -1)
    if keep is not None:
        slot[keep] = np.arange(len(keep))
    room = Room.of(dynamics.field, size, track.drive.held.shape[1], columns)
    out = Filtered(
        np.zeros((5, readings)),
        np.zeros((readings, size)),
        np.zeros((readings * (keep is None), columns)),
        np.zeros((0 if keep is None else len(keep), size, 1 + size + columns)),
        np.zeros((rows * linear, size, 1 + 2 * size)),
        room.tally,
    )
    _filter(dynamics, track, slot, room, np.zeros((3, size)), np.zeros((size, size)), out)
    return out


@inner_vectorised
def _advance(
    dynamics: Dynamics,
    weights: Array,
    drive: Steps,
    series: int,
    start: float,
    end: float,
    state: Array,
    diffusion: Array,
    room: Room,
) -> None:
    """Solve from `start` to `end`, stopping at each change of the drive. Its first value also holds before its row."""
    row = drive.offsets[series]
    stop = drive.offsets[series + 1]
    size = len(state)
    inputs = drive.held.shape[1]
    high = stop
    slack = SAME_TIME * dynamics.step
    while high - row > 1:
        middle = (row + high) // 2
        row, high = (middle, high) if drive.time[middle] <= start + slack else (row, middle)
    while True:
        for k in range(inputs):
            room.point[size + k] = drive.held[row, k]
        row += 1
        changes = row < stop and drive.time[row] <= end + slack
        until = min(drive.time[row], end) if changes else end
        solve(dynamics.field, weights, state, until - start, dynamics.step, diffusion, room)
        if not changes:
            return
        for jump in range(size * inputs if dynamics.field.jumps >= 0 else 0):
            change = drive.held[row, jump % inputs] - drive.held[row - 1, jump % inputs]
            state[jump // inputs] += weights[dynamics.field.jumps + jump] * change
            if room.forcing.shape[1]:
                room.carried[jump // inputs, size + dynamics.field.jumps + jump] += change
        start = until


@inner_vectorised
def _doubted(dynamics: Dynamics, state: Array) -> float:
    """The process noise that is added because the `state` lies where the field is not believed."""
    distance = 0.0
    for channel in range(dynamics.trusted.shape[1]):
        beyond = max(dynamics.trusted[0, channel] - state[channel], state[channel] - dynamics.trusted[1, channel])
        distance = beyond if beyond > distance else distance  # This passes over a channel that is not read.
    return dynamics.doubt * min(distance, VAGUE)


@inner_vectorised
def _begin(dynamics: Dynamics, first: Array, mean: Array, room: Room) -> None:
    """Write a series' first mean, with its covariance as the disturbance, given its `first` row of readings."""
    for i in range(len(mean)):
        read = i < len(first) and not math.isnan(first[i])
        mean[i] = first[i] if read else dynamics.start[0, i]
        if dynamics.follows[i] >= 0:
            mean[i] += mean[dynamics.follows[i]]
        room.disturbance[i, i] = (VAGUE if read else dynamics.start[1, i]) ** 2
        for column in range(room.carried.shape[1]):
            room.carried[i, column] = 0.0


@vectorised
def _filter(
    dynamics: Dynamics, track: Track, slot: Array, room: Room, vectors: Array, covariance: Array, out: Filtered
) -> None:
    mean = vectors[0]
    cross = vectors[1]
    streak = vectors[2]
    size = len(mean)
    cell = 0
    carried = room.carried
    columns = carried.shape[1] - size
    for series in range(len(track.offsets) - 1):
        for row in range(track.offsets[series], track.offsets[series + 1]):
            for i in range(size):
                cross[i] = mean[i]
                for j in range(size):
                    carried[i, j] = 1.0 if i == j else 0.0
                    room.disturbance[i, j] = 0.0
            if row == track.offsets[series]:
                _begin(dynamics, track.value[row], mean, room)
                for i in range(size):
                    streak[i] = 0.0
                    for j in range(size):
                        covariance[i, j] = 0.0
            else:
                start = track.time[row - 1]
                end = track.time[row]
                _advance(dynamics, dynamics.weights, track.drive, series, start, end, mean, dynamics.diffusion, room)
                transform(carried, covariance, room.scratch)
                doubted = max(_doubted(dynamics, cross), _doubted(dynamics, track.value[row - 1]))
                for i in range(size):
                    room.disturbance[i, i] += doubted**2 * (end - start)
            for i in range(size):
                for j in range(size):
                    covariance[i, j] += room.disturbance[i, j]
            for i in range(size if len(out.linear) else 0):
                out.linear[row, i, 0] = mean[i]
                for j in range(size):
                    out.linear[row, i, 0] -= carried[i, j] * cross[j]
                    out.linear[row, i, 1 + j], out.linear[row, i, 1 + size + j] = carried[i, j], room.disturbance[i, j]
            for channel in range(track.value.shape[1]):
                if math.isnan(track.value[row, channel]):
                    continue
                level = mean[channel] - dynamics.zero[channel]
                error = track.value[row, channel] - mean[channel]
                variance = dynamics.noise[0, channel] ** 2 + (dynamics.noise[1, channel] * level) ** 2
                one_count = track.counting[row, channel]
                variance += track.error[row, channel] + one_count * max(abs(level), LEAST_COUNT * one_count)
                variance += max(covariance[channel, channel], 0.0)
                side = track.censoring[row, channel]
                misfit, pull, weight = update_rule(error, variance, side, OUTLIER)
                streak[channel] = streak[channel] + 1 if not side and error * error > OUTLIER**2 * variance else 0.0
                if streak[channel] > 1:  # A second outlier in a row says that the filter has lost the state.
                    for i in range(size):
                        doubt = dynamics.start[1, i] if dynamics.follows[i] >= 0 else error if i == channel else 0.0
                        covariance[i, i] += doubt**2
                        if len(out.linear):
                            out.linear[row, i, 1 + size + i] += doubt**2
                    variance += error**2
                    pull = error / variance
                    weight = 1 / variance
                if abs(mean[channel]) >= BLOWN_UP:
                    misfit = math.inf
                for k, entry in enumerate((misfit, error, variance, pull, weight)):
                    out.cells[k, cell] = entry
                for i in range(size):
                    cross[i] = out.gains[cell, i] = covariance[i, channel]
                for column in range(columns):
                    slope = carried[channel, size + column]
                    if len(out.slopes):
                        out.slopes[cell, column] = slope
                    for i in range(size):
                        carried[i, size + column] -= weight * cross[i] * slope
                for i in range(size):
                    mean[i] += pull * cross[i]
                    for j in range(size):
                        covariance[i, j] -= weight * cross[i] * cross[j]
                cell += 1
            for i in range(size if slot[row] >= 0 else 0):
                out.kept[slot[row], i, 0] = mean[i]
                for column in range(size + columns):
                    out.kept[slot[row], i, 1 + column] = covariance[i, column] if column < size else carried[i, column]


def errors_with_gains(dynamics: Dynamics, track: Track, values: Array, gains: Array) -> Array:
    """The errors (readings,) on these `values` of a filter that has fixed `gains` (readings, states)."""
    size = gains.shape[1]
    errors = values.copy()
    _observe(
        dynamics, track, gains, Room.of(dynamics.field, size, track.drive.held.shape[1], 0), np.zeros(size), errors
    )
    return errors


@vectorised
def _observe(dynamics: Dynamics, track: Track, gains: Array, room: Room, mean: Array, errors: Array) -> None:
    cell = 0
    for series in range(len(track.offsets) - 1):
        _begin(dynamics, track.value[track.offsets[series]], mean, room)
        for row in range(track.offsets[series], track.offsets[series + 1]):
            start = track.time[max(row - 1, track.offsets[series])]
            end = track.time[row]
            _advance(dynamics, dynamics.weights, track.drive, series, start, end, mean, dynamics.diffusion[:0], room)
            for channel in range(track.value.shape[1]):
                if not math.isnan(track.value[row, channel]):
                    errors[cell] -= mean[channel]
                    for i in range(len(mean)):
                        mean[i] += gains[cell, i] * errors[cell]
                    cell += 1


class Legs(NamedTuple):
    """Solves from a `start` time in a `series` (legs,). Leg k is asked about `time[edges[k] : edges[k + 1]]`.

    Those times run away from the start, all forward or all backward.
    """

    series: Array
    start: Array
    edges: Array
    time: Array


def simulated(dynamics: Dynamics, drive: Steps, legs: Legs, weights: Array, states: Array, normals: Array) -> Array:
    """States (draws, times, states) of paths from `states` (draws, legs, states), with `weights` (draws, weights).

    Steps are counted from a leg's start, and a time is reached by a side step, so no answer depends on the others.
    Half of a step's process noise acts at each of its ends; `normals` (steps, 2, draws, states) are used in turn.
    """
    out = np.empty((len(states), len(legs.time), states.shape[2]))
    size = states.shape[2]
    room = Room.of(dynamics.field, size, drive.held.shape[1], 0)
    arrays = (np.ascontiguousarray(part) for part in (weights, states, normals))
    _simulate(dynamics, drive, legs, *arrays, room, np.zeros((2, size)), out)
    return out


@vectorised
def _simulate(
    dynamics: Dynamics,
    drive: Steps,
    legs: Legs,
    weights: Array,
    states: Array,
    normals: Array,
    room: Room,
    vectors: Array,
    out: Array,
) -> None:
    state = vectors[0]
    moved = vectors[1]
    size = states.shape[2]
    for draw in range(len(states)):
        for leg in range(len(legs.series)):
            taken = 0
            query = legs.edges[leg]
            for i in range(size):
                state[i] = states[draw, leg, i]
            while query < legs.edges[leg + 1]:
                lead = legs.time[query] - legs.start[leg]
                left = abs(lead) - taken * dynamics.step
                length = max(min(left, dynamics.step), 0.0)
                now = legs.start[leg] + math.copysign(taken * dynamics.step, lead)
                kick = math.sqrt(length / 2)
                kicks = normals[taken % len(normals)]
                doubted = _doubted(dynamics, state)
                for i in range(size):
                    moved[i] = state[i] + kick * (dynamics.diffusion[i] + doubted) * kicks[0, draw, i]
                end = now + math.copysign(length, lead)
                _advance(
                    dynamics, weights[draw], drive, legs.series[leg], now, end, moved, dynamics.diffusion[:0], room
                )
                for i in range(size):
                    moved[i] += kick * (dynamics.diffusion[i] + doubted) * kicks[1, draw, i]
                    if left <= dynamics.step * (1 + 1e-9):
                        out[draw, query, i] = moved[i]
                    if left >= dynamics.step * (1 - 1e-9):
                        state[i] = moved[i]
                query += left <= dynamics.step * (1 + 1e-9)
                taken += left >= dynamics.step * (1 - 1e-9)
