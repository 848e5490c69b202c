"""The Kalman filter and smoother of a group of channels whose departures from their seasons are correlated.

The process is a linear model of coregionalisation: a sum of Ornstein-Uhlenbeck processes, each with one rate and a
full covariance between the channels. State s * channels + c is time scale s of channel c. The transition is
diagonal, so a reading costs the square of the state's size. As in `kalman`, the filter tracks only the excess of the
covariance over the prior's.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from latentdyn.background import kalman
from latentdyn.background.windows import Cells, Sequences
from latentdyn.compilation import clear, inner_vectorised, vectorised

Array = np.ndarray


class Group(NamedTuple):
    """`channels` (members,) are places in the panel, and `nuggets` (members,) their independent noise variances.

    `rates` is (scales,), and `covariance` (scales, members, members).
    """

    channels: Array
    rates: Array
    covariance: Array
    nuggets: Array

    def alone(self, member: int) -> "Group":
        """The process of one member by itself."""
        own = slice(member, member + 1)
        return Group(self.channels[own], self.rates, self.covariance[:, own, own].copy(), self.nuggets[own])


class _Trace(NamedTuple):
    """What the smoother needs of each reading (gain, innovation, variance) and cell (its `cross` covariance).

    `work` (size + 5, size) is room for five vectors and a matrix.
    """

    gain: Array
    innovation: Array
    variance: Array
    cross: Array
    work: Array


class Gradient(NamedTuple):
    """Derivatives of the negative log-likelihood, shaped like the fields of a `Group`."""

    covariance: Array
    nuggets: Array


def condition(groups: Sequence[Group], sequences: Sequences, cells: Cells) -> tuple[Array, Array]:
    """The mean and the variance (cells,) of a new reading's residual; 0 and 1 for channels in none of the groups."""
    windows, rows, channels = sequences.value.shape
    owner, member = np.full((2, channels), len(groups))
    for number, group in enumerate(groups):
        owner[group.channels], member[group.channels] = number, np.arange(len(group.channels))
    key = owner[cells.channel] * windows + cells.window
    order = np.argsort(key * (rows + 1) + cells.last + 1, kind="stable")
    edges = np.append(0, np.bincount(key, minlength=(len(groups) + 1) * windows).cumsum())
    ordered = Cells(*(part[order] for part in cells._replace(channel=member[cells.channel])))
    found, ordered_found = np.empty((2, len(key))), np.array([np.zeros(len(key)), np.ones(len(key))])
    for number, group in enumerate(groups):
        own = edges[number * windows : (number + 1) * windows + 1]
        unwanted = Gradient(np.empty((0, 0, 0)), np.empty(0))
        _run(group, sequences, own, ordered, kalman.OUTLIER, ordered_found[0], ordered_found[1], unwanted)
    found[:, order] = ordered_found
    return found[0], found[1]


def misfit(group: Group, sequences: Sequences) -> tuple[float, Gradient]:
    """The negative log-likelihood of the `sequences`, with no discount for outliers, and its gradient."""
    gradient = Gradient(np.zeros_like(group.covariance), np.zeros_like(group.nuggets))
    whole, real = np.empty(0, int), np.empty(0)
    nowhere, edges = Cells(whole, whole, real, whole, np.empty(0, bool)), np.zeros(len(sequences.time) + 1, int)
    return _run(group, sequences, edges, nowhere, math.inf, real, real, gradient), gradient


def _run(
    group: Group,
    sequences: Sequences,
    edges: Array,
    cells: Cells,
    outlier: float,
    mean: Array,
    variance: Array,
    gradient: Gradient,
) -> float:
    """Filter and smooth each window. Its cells lie between two `edges`, sorted by their last row."""
    readings, size = sequences.value.shape[1] * len(group.channels), group.covariance[..., 0].size
    cross = np.empty((np.diff(edges).max(), size))
    trace = _Trace(
        np.empty((readings, size)), np.empty(readings), np.empty(readings), cross, np.empty((size + 5, size))
    )
    return _windows(group, sequences, edges, cells, outlier, trace, mean, variance, gradient)


@vectorised
def _windows(
    group: Group,
    sequences: Sequences,
    edges: Array,
    cells: Cells,
    outlier: float,
    trace: _Trace,
    mean: Array,
    variance: Array,
    gradient: Gradient,
) -> float:
    total = 0.0
    for w in range(len(sequences.time)):
        first, stop, learning = edges[w], edges[w + 1], len(gradient.nuggets) > 0
        earliest = 0 if learning else sequences.length[w]
        for q in range(first, stop):
            earliest = min(earliest, cells.last[q] + 1) if cells.smooth[q] else earliest
        if stop > first or (learning and sequences.length[w]):
            rows = sequences.length[w] if earliest < sequences.length[w] else cells.last[stop - 1] + 1
            found, count = _filter(group, sequences, w, rows, cells, first, stop, outlier, trace, mean, variance)
            if earliest < sequences.length[w]:
                _smooth(group, sequences, w, earliest, cells, first, stop, count, trace, mean, variance, gradient)
            total += found
    return total


@inner_vectorised
def _decay(group: Group, gap: float, out: Array) -> None:
    """Write the diagonal of the transition over the `gap`."""
    members = len(group.channels)
    for s in range(len(group.rates)):
        shrink = math.exp(-group.rates[s] * gap)
        for c in range(members):
            out[s * members + c] = shrink


@inner_vectorised
def _carry(decay: Array, vector: Array, matrix: Array) -> None:
    for i in range(len(decay)):
        own = decay[i]
        vector[i] *= own
        for j in range(len(decay)):
            matrix[i, j] *= own * decay[j]


@inner_vectorised
def _covariance_with(group: Group, excess: Array, decay: Array, member: int, out: Array) -> None:
    """Write the covariance of the state with one member's value, both a time later that gives the `decay`."""
    scales, members = len(group.rates), len(group.channels)
    for j in range(len(out)):
        out[j] = 0.0
    for s in range(scales):
        i = s * members + member
        for j in range(len(out)):
            out[j] += decay[i] * excess[i, j] * decay[j]
        for c in range(members):
            out[s * members + c] += group.covariance[s, member, c]


@inner_vectorised
def _filter(
    group: Group,
    sequences: Sequences,
    w: int,
    rows: int,
    cells: Cells,
    first: int,
    stop: int,
    outlier: float,
    trace: _Trace,
    means: Array,
    variances: Array,
) -> tuple[float, int]:
    """Filter the first `rows` of a window and answer its cells. Gives the misfit and the number of readings."""
    members, size, gains = len(group.channels), trace.gain.shape[1], trace.gain
    mean, shared, decay, still = trace.work[0], trace.work[1], trace.work[2], trace.work[3]
    was_far, excess = trace.work[4], trace.work[5:]
    clear(trace.work)
    _decay(group, 0.0, still)
    q, count, total, now = first, 0, 0.0, -math.inf
    for row in range(rows + 1):
        while q < stop and cells.last[q] < row:
            _decay(group, max(cells.time[q] - now, 0.0), decay)
            _covariance_with(group, excess, decay, cells.channel[q], trace.cross[q - first])
            means[q], variances[q] = 0.0, group.nuggets[cells.channel[q]]
            for i in range(cells.channel[q], size, members):
                means[q], variances[q] = means[q] + decay[i] * mean[i], variances[q] + trace.cross[q - first, i]
            q += 1
        for c in range(members if row < rows else 0):
            column = group.channels[c]
            if math.isnan(sequences.value[w, row, column]):
                continue
            if sequences.time[w, row] > now:
                _decay(group, sequences.time[w, row] - now, decay)
                _carry(decay, mean, excess)
                now = sequences.time[w, row]
            _covariance_with(group, excess, still, c, shared)
            error, variance = float(sequences.residual[w, row, column]), 0.0
            for i in range(c, size, members):
                error, variance = error - mean[i], variance + shared[i]
            variance = max(variance, 0.0) + group.nuggets[c] + sequences.noise[w, row, column]
            score = error / math.sqrt(variance)
            if sequences.censoring[w, row, column]:
                found, score, share = kalman.censored(score, float(sequences.censoring[w, row, column]))
                error, variance = score * math.sqrt(variance) / share, variance / share
            else:
                found, far = 0.5 * (score * score + math.log(2 * math.pi * variance)), abs(score) / outlier
                if far > 1 and was_far[c] * score <= 0:  # A lone outlier is discounted, and a second is believed.
                    variance *= far * far
                was_far[c] = score if far > 1 else 0.0
            for i in range(size):
                gain = shared[i] / variance
                gains[count, i], mean[i] = gain, mean[i] + gain * error
                for j in range(size):
                    excess[i, j] -= gain * shared[j]
            trace.innovation[count], trace.variance[count] = error, variance
            total, count = total + found, count + 1
    return total, count


@inner_vectorised
def _smooth(
    group: Group,
    sequences: Sequences,
    w: int,
    earliest: int,
    cells: Cells,
    first: int,
    stop: int,
    count: int,
    trace: _Trace,
    means: Array,
    variances: Array,
    gradient: Gradient,
) -> None:
    """The modified Bryson-Frazier smoother, back to the row `earliest`. It also adds to a `gradient` that has room."""
    members, size, gains = len(group.channels), trace.gain.shape[1], trace.gain
    vector, through, decay, gone = trace.work[0], trace.work[1], trace.work[2], trace.work[3]
    information = trace.work[5:]
    clear(trace.work)
    q, now, learning = stop - 1, math.inf, len(gradient.nuggets) > 0
    for row in range(sequences.length[w] - 1, earliest - 2, -1):
        while q >= first and cells.last[q] >= row:
            if cells.smooth[q]:
                _decay(group, max(now - cells.time[q], 0.0), decay)
                for i in range(size):
                    through[i] = decay[i] * trace.cross[q - first, i]
                for i in range(size):
                    own = 0.0
                    for j in range(size):
                        own += information[i, j] * through[j]
                    means[q], variances[q] = means[q] + through[i] * vector[i], variances[q] - through[i] * own
            q -= 1
        for c in range(members - 1 if row >= earliest else -1, -1, -1):
            if math.isnan(sequences.value[w, row, group.channels[c]]):
                continue
            if sequences.time[w, row] < now:
                _decay(group, now - sequences.time[w, row], decay)
                if learning:
                    _add_gradient(decay, vector, information, gradient.covariance)
                _carry(decay, vector, information)
                now = sequences.time[w, row]
            count -= 1
            fresh, weight = trace.innovation[count] / trace.variance[count], 1 / trace.variance[count]
            for i in range(size):
                own = 0.0
                for j in range(size):
                    own += information[i, j] * gains[count, j]
                through[i], fresh, weight = own, fresh - gains[count, i] * vector[i], weight + gains[count, i] * own
            if learning:
                gradient.nuggets[c] += 0.5 * (weight - fresh * fresh)
            for i in range(c, size, members):
                vector[i] += fresh
                for j in range(size):
                    information[i, j] -= through[j]
                    information[j, i] -= through[j]
                for j in range(c, size, members):
                    information[i, j] += weight
    if learning:
        _add_gradient(gone, vector, information, gradient.covariance)


@inner_vectorised
def _add_gradient(decay: Array, vector: Array, information: Array, out: Array) -> None:
    """Add the derivative that comes through the process noise of one transition (Koopman and Shephard 1992)."""
    members = out.shape[1]
    for i in range(len(decay)):
        s, fresh = i // members, 0.5 * (1 - decay[i] * decay[i])
        for c in range(members):
            out[s, i % members, c] += fresh * (information[i, s * members + c] - vector[i] * vector[s * members + c])
