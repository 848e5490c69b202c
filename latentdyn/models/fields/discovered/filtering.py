"""The extended Kalman filter of a law, with the Jacobian of its predictions in the weights.

Between two rows, the mean m follows the field. With the transition A of the linearised field and the covariance Q of
the process noise, the covariance P and the sensitivity S = ∂m/∂weights move as

    P ← A P Aᵀ + Q          S ← A S + (the forcing by the weights)

Each reading y of a channel c then updates them. With the innovation e = y - m[c] and its variance v,

    m ← m + P[:, c] e / v          P ← P - P[:, c] P[c, :] / v          S ← S - P[:, c] S[c, :] / v

An outlier or a censored reading has another scaled innovation than e / v, and another weight than 1 / v; see
`update_rule`. S takes the gains as fixed. What that leaves out has the mean zero at the true weights.
"""

import math
from typing import NamedTuple

import numpy as np

from latentdyn.compilation import clear, inner_vectorised, vectorised
from latentdyn.models.fields.discovered.field import BLOWN_UP, Field, FieldWorkspace, solve, transform
from latentdyn.statespace.filtering import update_rule

Array = np.ndarray
OUTLIER = 5.0  # the standard deviations beyond which a lone reading counts for less
SAME_TIME = 1e-6  # in steps of the solver; times that differ by less are one
# The least variance of a count. Under a smaller one, the density of a zero would stand for a chance above 1.
LEAST_COUNT = 1 / math.tau
VAGUE_STATE = 10.0  # the standard deviation of a scaled state before its first reading


class HeldInputs(NamedTuple):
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
    drive: HeldInputs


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


class Innovations(NamedTuple):
    """What the filter found at each reading. Each field is (readings,) unless stated.

    Attributes:
        misfit: Minus the log-likelihood of the reading, given the earlier ones.
        error: The reading less its prediction, with the `variance` of that.
        scaled: The scaled innovation of the update, and its `weight`. They are usually error / variance and
            1 / variance.
        gains: (readings, states) by which the update moved the states, per unit of the scaled innovation.
        jacobian: (readings, weights) of the prediction in the weights. It has no rows unless it was asked for.
    """

    misfit: Array
    error: Array
    variance: Array
    scaled: Array
    weight: Array
    gains: Array
    jacobian: Array


class KeptStates(NamedTuple):
    """The filtered states after some rows.

    Attributes:
        slot: (rows,) the place of each row of the track among the kept ones, or -1.
        mean: (kept, states).
        covariance: (kept, states, states).
        sensitivity: (kept, states, weights) the Jacobian of the mean in the weights.
    """

    slot: Array
    mean: Array
    covariance: Array
    sensitivity: Array


class LinearModel(NamedTuple):
    """The law linearised along the filtered path: state = shift + transition @ the state a row earlier + noise.

    Attributes:
        shift: (rows, states).
        transition: (rows, states, states).
        disturbance: (rows, states, states) the covariance of that noise.
    """

    shift: Array
    transition: Array
    disturbance: Array


class FilterResult(NamedTuple):
    """What the filter leaves. The `linear` model has no rows unless it was asked for.

    `steps` (1,) counts those that the solver tried.
    """

    innovations: Innovations
    kept: KeptStates
    linear: LinearModel
    steps: Array


class _Belief(NamedTuple):
    """The running state of the filter.

    Attributes:
        mean: (states,), with its `covariance` (states, states).
        earlier: (states,) the mean before the latest prediction.
        outliers: (states,) how many readings in a row of each channel were outliers.
    """

    mean: Array
    covariance: Array
    earlier: Array
    outliers: Array


def filtered(
    dynamics: Dynamics, track: Track, *, jacobian: bool = False, keep: Array | None = None, linear: bool = False
) -> FilterResult:
    """Run the filter over a track.

    Args:
        jacobian: Whether to carry derivatives in the weights. With `keep` they are those of the kept states, and else
            those of the predictions.
        keep: The rows after which the states are kept.
        linear: Whether to write the linear model.
    """
    size = len(dynamics.diffusion)
    readings = int(np.isfinite(track.value).sum())
    weights = len(dynamics.weights) if jacobian else 0
    innovations = Innovations(
        misfit=np.zeros(readings),
        error=np.zeros(readings),
        variance=np.zeros(readings),
        scaled=np.zeros(readings),
        weight=np.zeros(readings),
        gains=np.zeros((readings, size)),
        jacobian=np.zeros((readings if keep is None else 0, weights)),
    )

    keep = np.empty(0, int) if keep is None else keep
    slot = np.full(len(track.time), -1)
    slot[keep] = np.arange(len(keep))
    kept = KeptStates(
        slot=slot,
        mean=np.zeros((len(keep), size)),
        covariance=np.zeros((len(keep), size, size)),
        sensitivity=np.zeros((len(keep), size, weights)),
    )

    rows = len(track.time) if linear else 0
    model = LinearModel(np.zeros((rows, size)), np.zeros((rows, size, size)), np.zeros((rows, size, size)))

    workspace = FieldWorkspace.of(dynamics.field, size, track.drive.held.shape[1], weights)
    belief = _Belief(np.zeros(size), np.zeros((size, size)), np.zeros(size), np.zeros(size))
    result = FilterResult(innovations, kept, model, workspace.tally)
    _filter(dynamics, track, workspace, belief, result)
    return result


@inner_vectorised
def _row_in_force(drive: HeldInputs, series: int, time: float) -> int:
    """The last row of a series' drive up to a time, by bisection. Its first value also holds before its row."""
    low = drive.offsets[series]
    high = drive.offsets[series + 1]
    while high - low > 1:
        middle = (low + high) // 2
        if drive.time[middle] <= time:
            low = middle
        else:
            high = middle
    return low


@inner_vectorised
def _jump(field: Field, weights: Array, held: Array, row: int, state: Array, workspace: FieldWorkspace) -> None:
    """Move the `state` at once by the step that the drive takes at a row."""
    size = len(state)
    inputs = held.shape[1]
    for i in range(size):
        for k in range(inputs):
            place = field.jumps + i * inputs + k
            change = held[row, k] - held[row - 1, k]
            state[i] += weights[place] * change
            if workspace.forcing.shape[1]:
                workspace.carried[i, size + place] += change


@inner_vectorised
def advance(
    dynamics: Dynamics,
    weights: Array,
    drive: HeldInputs,
    series: int,
    start: float,
    end: float,
    state: Array,
    diffusion: Array,
    workspace: FieldWorkspace,
) -> None:
    """Solve from `start` to `end`, stopping at each change of the drive."""
    slack = SAME_TIME * dynamics.step
    row = _row_in_force(drive, series, start + slack)
    stop = drive.offsets[series + 1]
    while True:
        for k in range(drive.held.shape[1]):
            workspace.point[len(state) + k] = drive.held[row, k]
        row += 1
        changes = row < stop and drive.time[row] <= end + slack
        until = min(drive.time[row], end) if changes else end
        solve(dynamics.field, weights, state, until - start, dynamics.step, diffusion, workspace)
        if not changes:
            return
        if dynamics.field.jumps >= 0:
            _jump(dynamics.field, weights, drive.held, row, state, workspace)
        start = until


@inner_vectorised
def added_diffusion(dynamics: Dynamics, state: Array) -> float:
    """The process noise that is added because the `state` lies where the field is not believed."""
    distance = 0.0
    for channel in range(dynamics.trusted.shape[1]):
        beyond = max(dynamics.trusted[0, channel] - state[channel], state[channel] - dynamics.trusted[1, channel])
        distance = beyond if beyond > distance else distance  # This passes over a channel that is not read.
    return dynamics.doubt * min(distance, VAGUE_STATE)


@inner_vectorised
def _begin(dynamics: Dynamics, first: Array, mean: Array, workspace: FieldWorkspace) -> None:
    """Write a series' first mean, with its covariance as the disturbance, given its `first` row of readings."""
    for i in range(len(mean)):
        read = i < len(first) and not math.isnan(first[i])
        mean[i] = first[i] if read else dynamics.start[0, i]
        if dynamics.follows[i] >= 0:
            mean[i] += mean[dynamics.follows[i]]
        workspace.disturbance[i, i] = (VAGUE_STATE if read else dynamics.start[1, i]) ** 2
        for column in range(workspace.carried.shape[1]):
            workspace.carried[i, column] = 0.0


@inner_vectorised
def _predict(
    dynamics: Dynamics, track: Track, series: int, row: int, belief: _Belief, workspace: FieldWorkspace
) -> None:
    """Carry the belief to a row. The workspace is left with the transition and the disturbance that led there."""
    size = len(belief.mean)
    clear(workspace.disturbance)
    for i in range(size):
        belief.earlier[i] = belief.mean[i]
        for j in range(size):
            workspace.carried[i, j] = 1.0 if i == j else 0.0

    if row == track.offsets[series]:
        _begin(dynamics, track.value[row], belief.mean, workspace)
        clear(belief.covariance)
        for i in range(size):
            belief.outliers[i] = 0.0
    else:
        start = track.time[row - 1]
        end = track.time[row]
        advance(dynamics, dynamics.weights, track.drive, series, start, end, belief.mean, dynamics.diffusion, workspace)
        transform(workspace.carried, belief.covariance, workspace.scratch)
        added = max(added_diffusion(dynamics, belief.earlier), added_diffusion(dynamics, track.value[row - 1]))
        for i in range(size):
            workspace.disturbance[i, i] += added**2 * (end - start)

    for i in range(size):
        for j in range(size):
            belief.covariance[i, j] += workspace.disturbance[i, j]


@inner_vectorised
def _write_linear_model(belief: _Belief, workspace: FieldWorkspace, row: int, model: LinearModel) -> None:
    for i in range(len(belief.mean)):
        model.shift[row, i] = belief.mean[i]
        for j in range(len(belief.mean)):
            model.shift[row, i] -= workspace.carried[i, j] * belief.earlier[j]
            model.transition[row, i, j] = workspace.carried[i, j]
            model.disturbance[row, i, j] = workspace.disturbance[i, j]


@inner_vectorised
def _noise_variance(dynamics: Dynamics, track: Track, row: int, channel: int, predicted: float) -> float:
    """That of a reading: the sensor's fixed and proportional noise, its error bar, and a count's own scatter."""
    level = predicted - dynamics.zero[channel]
    one_count = track.counting[row, channel]
    sensor = dynamics.noise[0, channel] ** 2 + (dynamics.noise[1, channel] * level) ** 2
    counting = one_count * max(abs(level), LEAST_COUNT * one_count)
    return sensor + (track.error[row, channel] + counting)


@inner_vectorised
def _widen(dynamics: Dynamics, channel: int, error: float, row: int, belief: _Belief, model: LinearModel) -> None:
    """Let a channel jump by its `error`, and let the hidden states that follow the channels start afresh."""
    for i in range(len(belief.mean)):
        if dynamics.follows[i] >= 0:
            std = dynamics.start[1, i]
        elif i == channel:
            std = error
        else:
            continue
        belief.covariance[i, i] += std**2
        if len(model.disturbance):
            model.disturbance[row, i, i] += std**2


@inner_vectorised
def _innovate(
    dynamics: Dynamics, track: Track, row: int, channel: int, cell: int, belief: _Belief, out: FilterResult
) -> None:
    """Compare one reading with its prediction, and write its innovation into the place `cell`."""
    predicted = belief.mean[channel]
    error = track.value[row, channel] - predicted
    variance = _noise_variance(dynamics, track, row, channel, predicted) + max(belief.covariance[channel, channel], 0.0)
    censoring = track.censoring[row, channel]
    misfit, scaled, weight = update_rule(error, variance, censoring, OUTLIER)

    is_outlier = not censoring and error * error > OUTLIER**2 * variance
    belief.outliers[channel] = belief.outliers[channel] + 1 if is_outlier else 0.0
    if belief.outliers[channel] > 1:  # A second outlier in a row says that the filter has lost the state.
        _widen(dynamics, channel, error, row, belief, out.linear)
        variance += error**2
        scaled = error / variance
        weight = 1 / variance

    innovations = out.innovations
    innovations.misfit[cell] = math.inf if abs(predicted) >= BLOWN_UP else misfit
    innovations.error[cell] = error
    innovations.variance[cell] = variance
    innovations.scaled[cell] = scaled
    innovations.weight[cell] = weight


@inner_vectorised
def _update(channel: int, cell: int, belief: _Belief, carried: Array, innovations: Innovations) -> None:
    """Update the belief, and the sensitivity that is `carried` beside the transition, by one innovation."""
    size = len(belief.mean)
    gains = innovations.gains[cell]
    weight = innovations.weight[cell]
    for i in range(size):
        gains[i] = belief.covariance[i, channel]
    for column in range(carried.shape[1] - size):
        derivative = carried[channel, size + column]
        if len(innovations.jacobian):
            innovations.jacobian[cell, column] = derivative
        for i in range(size):
            carried[i, size + column] -= weight * gains[i] * derivative
    for i in range(size):
        belief.mean[i] += innovations.scaled[cell] * gains[i]
        for j in range(size):
            belief.covariance[i, j] -= weight * gains[i] * gains[j]


@inner_vectorised
def _keep(belief: _Belief, carried: Array, slot: int, kept: KeptStates) -> None:
    size = len(belief.mean)
    for i in range(size):
        kept.mean[slot, i] = belief.mean[i]
        for j in range(size):
            kept.covariance[slot, i, j] = belief.covariance[i, j]
        for column in range(carried.shape[1] - size):
            kept.sensitivity[slot, i, column] = carried[i, size + column]


@vectorised
def _filter(dynamics: Dynamics, track: Track, workspace: FieldWorkspace, belief: _Belief, out: FilterResult) -> None:
    cell = 0
    for series in range(len(track.offsets) - 1):
        for row in range(track.offsets[series], track.offsets[series + 1]):
            _predict(dynamics, track, series, row, belief, workspace)
            if len(out.linear.shift):
                _write_linear_model(belief, workspace, row, out.linear)
            for channel in range(track.value.shape[1]):
                if not math.isnan(track.value[row, channel]):
                    _innovate(dynamics, track, row, channel, cell, belief, out)
                    _update(channel, cell, belief, workspace.carried, out.innovations)
                    cell += 1
            if out.kept.slot[row] >= 0:
                _keep(belief, workspace.carried, out.kept.slot[row], out.kept)


def errors_with_gains(dynamics: Dynamics, track: Track, values: Array, gains: Array) -> Array:
    """The errors (readings,) on these `values` of a filter that has fixed `gains` (readings, states)."""
    size = gains.shape[1]
    errors = values.copy()
    workspace = FieldWorkspace.of(dynamics.field, size, track.drive.held.shape[1], 0)
    _observe(dynamics, track, gains, workspace, np.zeros(size), errors)
    return errors


@vectorised
def _observe(
    dynamics: Dynamics, track: Track, gains: Array, workspace: FieldWorkspace, mean: Array, errors: Array
) -> None:
    cell = 0
    for series in range(len(track.offsets) - 1):
        _begin(dynamics, track.value[track.offsets[series]], mean, workspace)
        for row in range(track.offsets[series], track.offsets[series + 1]):
            start = track.time[max(row - 1, track.offsets[series])]
            end = track.time[row]
            advance(
                dynamics, dynamics.weights, track.drive, series, start, end, mean, dynamics.diffusion[:0], workspace
            )
            for channel in range(track.value.shape[1]):
                if not math.isnan(track.value[row, channel]):
                    errors[cell] -= mean[channel]
                    for i in range(len(mean)):
                        mean[i] += gains[cell, i] * errors[cell]
                    cell += 1
