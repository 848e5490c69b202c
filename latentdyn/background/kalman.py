"""The Kalman filter and smoother of one channel's Gaussian process, whose cost is linear in the readings.

The state is a stack of 2x2 blocks, described by one row of `blocks` each. Block 0 is two Ornstein-Uhlenbeck
processes, each with its own variance and rate. Blocks 1 and 2 are Matérn 3/2, and the rest are cycles, whose second
rate is their angular frequency. All are stationary, so the filter tracks only the `excess` of the covariance over the
prior's, which just turns and shrinks between readings. A reading sees both entries of block 0 and the first of
every other block.
"""

import math
from typing import NamedTuple

import numpy as np

from latentdyn.compilation import clear, compiled, inner

Array = np.ndarray
VARIANCE, SECOND_VARIANCE, RATE, SECOND_RATE = range(4)  # the columns of `blocks`
FIRST_CYCLE = 3  # its row
OUTLIER = 5.0  # standard deviations beyond which a lone reading counts for less
FARTHEST_LIMIT = 8.0  # in standard deviations; the normal's tail is not evaluated further out


class Readings(NamedTuple):
    """One channel of one series, each field (readings,). `noise` holds variances.

    Where `censoring` is -1 or +1, the truth is known only to lie below or above the value.
    """

    time: Array
    value: Array
    noise: Array
    censoring: Array


class Filtered(NamedTuple):
    """What the filter finds at each reading, and room for what the smoother adds.

    Attributes:
        mean: (readings, size) of the state after the reading, with its `excess` (readings, size, size).
        gain: (readings, size).
        innovation: (readings,) the one-step error, with the `variance` that it was given.
        score: (readings,) the one-step error in standard deviations, before any discount.
        jump: (readings,) the part of the variance that is a jump since the reading before.
        vector: (readings, size) what this and later readings say of the state, with their `information` matrix.
        step: (blocks, 4) room for a transition, and `work` (size + 2, size) for two vectors and a matrix.
    """

    mean: Array
    excess: Array
    gain: Array
    innovation: Array
    variance: Array
    score: Array
    jump: Array
    vector: Array
    information: Array
    step: Array
    work: Array

    @classmethod
    def allocate(cls, readings: int, blocks: int) -> "Filtered":
        """Room for up to so many readings. With no readings, the filter gives only its likelihood."""
        mean, gain, vector = np.empty((3, readings, 2 * blocks))
        excess, information = np.empty((2, readings, 2 * blocks, 2 * blocks))
        innovation, variance, score, jump = np.empty((4, readings))
        room = np.empty((blocks, 4)), np.empty((2 * blocks + 2, 2 * blocks))
        return cls(mean, excess, gain, innovation, variance, score, jump, vector, information, *room)


class Queries(NamedTuple):
    """Each field is (queries,). A query uses the readings up to number `last`, or all of them where `smooth`."""

    time: Array
    last: Array
    smooth: Array


@compiled
def transition(blocks: Array, gap: float, out: Array) -> None:
    """Write each block's transition matrix over the `gap`, row by row, to `out` (blocks, 4)."""
    out[0, 0], out[0, 1] = math.exp(-blocks[0, RATE] * gap), 0.0
    out[0, 2], out[0, 3] = 0.0, math.exp(-blocks[0, SECOND_RATE] * gap)
    for b in range(1, len(blocks)):
        x = blocks[b, RATE] * gap
        shrink = math.exp(-x)
        if b < FIRST_CYCLE:
            even, odd, tilt = shrink, shrink * x, shrink * x
        else:
            even = shrink * math.cos(blocks[b, SECOND_RATE] * gap)
            odd = shrink * math.sin(blocks[b, SECOND_RATE] * gap)
            tilt = 0.0
        out[b, 0], out[b, 1], out[b, 2], out[b, 3] = even + tilt, odd, -odd, even - tilt


@inner
def _carry_vector(step: Array, vector: Array) -> None:
    for b in range(len(step)):
        x, y = vector[2 * b], vector[2 * b + 1]
        vector[2 * b] = step[b, 0] * x + step[b, 1] * y
        vector[2 * b + 1] = step[b, 2] * x + step[b, 3] * y


@inner
def _carry(step: Array, vector: Array, matrix: Array) -> None:
    """vector ← A vector and matrix ← A matrix Aᵀ in place, for the transition A in `step`."""
    _carry_vector(step, vector)
    for b in range(len(step)):
        for c in range(b + 1):
            i, j = 2 * b, 2 * c
            p = step[b, 0] * matrix[i, j] + step[b, 1] * matrix[i + 1, j]
            q = step[b, 0] * matrix[i, j + 1] + step[b, 1] * matrix[i + 1, j + 1]
            r = step[b, 2] * matrix[i, j] + step[b, 3] * matrix[i + 1, j]
            s = step[b, 2] * matrix[i, j + 1] + step[b, 3] * matrix[i + 1, j + 1]
            matrix[i, j] = matrix[j, i] = p * step[c, 0] + q * step[c, 1]
            matrix[i, j + 1] = matrix[j + 1, i] = p * step[c, 2] + q * step[c, 3]
            matrix[i + 1, j] = matrix[j, i + 1] = r * step[c, 0] + s * step[c, 1]
            matrix[i + 1, j + 1] = matrix[j + 1, i + 1] = r * step[c, 2] + s * step[c, 3]


@inner
def _seen(index: int) -> bool:
    return index == 1 or index % 2 == 0


@inner
def censored(score: float, side: float) -> tuple[float, float, float]:
    """For a truth on one `side` of a limit that lies `score` standard deviations above its prediction.

    Gives minus the log of its chance, its expected score, and the share of an exact reading's information that it
    carries. Updating with these matches the first two moments of the true posterior.
    """
    inside = min(max(-side * score, -FARTHEST_LIMIT), FARTHEST_LIMIT)
    chance = 0.5 * math.erfc(-inside / math.sqrt(2))
    hazard = math.exp(-0.5 * inside * inside) / math.sqrt(2 * math.pi) / chance
    return -math.log(chance), side * hazard, min(max(hazard * (hazard + inside), 1e-14), 1.0)


@compiled
def filter_readings(blocks: Array, readings: Readings, out: Filtered) -> float:
    """Filter one series into `out`, unless that is empty, and return its negative log-likelihood."""
    time, size, total = readings.time, 2 * len(blocks), 0.0
    mean, shared, excess = out.work[0], out.work[1], out.work[2:]
    step, gap, before, streak = out.step, -1.0, 0.0, 0
    clear(out.work)
    for n in range(len(time)):
        if n:
            if abs(time[n] - time[n - 1] - gap) > 1e-10:
                gap = time[n] - time[n - 1]
                transition(blocks, gap, step)
            _carry(step, mean, excess)
        error, variance = readings.value[n], 0.0
        for i in range(size):
            own = excess[i, 1] + (blocks[i // 2, i % 2] if _seen(i) else 0.0)
            for j in range(0, size, 2):
                own += excess[i, j]
            shared[i], error, variance = own, error - _seen(i) * mean[i], variance + _seen(i) * own
        variance = max(variance, 0.0) + readings.noise[n]
        score, jump = error / math.sqrt(variance), 0.0
        if readings.censoring[n]:
            misfit, score, share = censored(score, float(readings.censoring[n]))
            error, allowed, streak = score * math.sqrt(variance) / share, variance / share, 0
        else:
            far = max(abs(score) / OUTLIER, 1.0)
            misfit = 0.5 * score * score if far == 1 else OUTLIER**2 * (0.5 + math.log(far))
            misfit += 0.5 * math.log(2 * math.pi * variance)
            # A lone outlier is discounted. A second the same way is a jump, half lasting and half fading, which
            # must not pass for a slope. From the third on, the state as a whole must be wrong.
            streak = 0 if far == 1 else streak + 1 if score * before > 0 else 1
            allowed = variance * far * far if streak < 3 else variance
            jump = allowed - variance if streak == 2 else 0.0
        for i in range(2):
            excess[i, i], shared[i] = excess[i, i] + jump / 2, shared[i] + jump / 2
        total, before, weight = total + misfit, score, 1 / allowed
        for i in range(size):
            mean[i] += shared[i] * weight * error
            for j in range(size):
                excess[i, j] -= shared[i] * weight * shared[j]
        if len(out.mean):
            out.innovation[n], out.variance[n], out.score[n], out.jump[n] = error, allowed, score, jump
            means, gains, excesses = out.mean, out.gain, out.excess
            for i in range(size):
                means[n, i], gains[n, i] = mean[i], shared[i] * weight
                for j in range(size):
                    excesses[n, i, j] = excess[i, j]
    return total


@compiled
def smooth(blocks: Array, time: Array, found: Filtered) -> None:
    """The modified Bryson-Frazier smoother, which fills in `found.vector` and `found.information`."""
    size, gain, vectors, matrices = 2 * len(blocks), found.gain, found.vector, found.information
    vector, through, information, step = found.work[0], found.work[1], found.work[2:], found.step
    clear(found.work)
    for n in range(len(time) - 1, -1, -1):
        if n + 1 < len(time):
            transition(blocks, time[n + 1] - time[n], step)
            for b in range(len(blocks)):
                step[b, 1], step[b, 2] = step[b, 2], step[b, 1]
            _carry(step, vector, information)
        fresh, weight = found.innovation[n] / found.variance[n], 1 / found.variance[n]
        for i in range(size):
            through[i] = 0.0
            for j in range(size):
                through[i] += information[i, j] * gain[n, j]
            fresh -= gain[n, i] * vector[i]
            weight += gain[n, i] * through[i]
        for i in range(size):
            vector[i] += _seen(i) * fresh
            vectors[n, i] = vector[i]
            for j in range(size):
                information[i, j] += _seen(i) * (_seen(j) * weight - through[j]) - _seen(j) * through[i]
                matrices[n, i, j] = information[i, j]


@inner
def _forms(vectors: Array, matrices: Array, n: int, at: Array) -> tuple[float, float]:
    """The linear form of the n-th vector and the quadratic form of the n-th matrix, both `at` a vector."""
    linear, square = 0.0, 0.0
    for i in range(len(at)):
        row = 0.0
        for j in range(len(at)):
            row += matrices[n, i, j] * at[j]
        linear, square = linear + vectors[n, i] * at[i], square + row * at[i]
    return linear, square


@compiled
def estimate(blocks: Array, time: Array, found: Filtered, queries: Queries, means: Array, variances: Array) -> None:
    """Write the noise-free mean and variance at each query to `means` and `variances`."""
    size, excess, prior = 2 * len(blocks), found.excess, blocks[0, SECOND_VARIANCE]
    step, view, shared = found.step, found.work[0], found.work[1]
    for b in range(len(blocks)):
        prior += blocks[b, VARIANCE]
    for q in range(len(queries.time)):
        at, n, mean, variance = queries.time[q], queries.last[q], 0.0, prior
        if n >= 0:
            transition(blocks, at - time[n], step)
            for b in range(len(blocks)):
                view[2 * b], view[2 * b + 1] = step[b, 0], step[b, 1]
            view[1] = step[0, 3]
            mean, change = _forms(found.mean, excess, n, view)
            variance += change
        if queries.smooth[q] and n + 1 < len(time):
            for i in range(size):
                shared[i] = 0.0
                for j in range(size if n >= 0 else 0):
                    shared[i] += excess[n, i, j] * view[j]
            if n >= 0:
                _carry_vector(step, shared)
            for i in range(size):
                shared[i] += _seen(i) * blocks[i // 2, i % 2]
            transition(blocks, time[n + 1] - at, step)
            _carry_vector(step, shared)
            jump = 0.0  # It builds up evenly between the two readings.
            if n >= 0 and time[n + 1] > time[n]:
                jump = found.jump[n + 1] * (at - time[n]) / (time[n + 1] - time[n])
            shared[0], shared[1] = shared[0] + jump / 2, shared[1] + jump / 2
            shift, change = _forms(found.vector, found.information, n + 1, shared)
            mean, variance = mean + shift, variance + jump - change
        means[q], variances[q] = mean, max(variance, 1e-12 * prior)
