"""Kalman filter and smoother for one channel's Gaussian process, linear in the readings.

The state is a stack of 2x2 blocks, described by one row of `blocks` each: [variance, variance, rate, rate].
Block 0 is two Ornstein-Uhlenbeck processes, blocks 1 and 2 are Matérn 3/2, and the rest are cycles with a
decay and a frequency. All are stationary, so the filter tracks only `excess`: the covariance minus the
prior's, which just turns and shrinks between readings. A reading sees both entries of block 0 and the
first of every other block.
"""

import math

import numba
import numpy as np

from latentdyn.data.ragged import compiled

Array = np.ndarray
inline = numba.njit(inline="always", error_model="numpy")
OUTLIER = 5.0  # standard deviations beyond which a lone reading counts for less


@inline
def transition(blocks: Array, gap: float, out: Array) -> None:
    out[0, 0], out[0, 1] = math.exp(-blocks[0, 2] * gap), 0.0
    out[0, 2], out[0, 3] = 0.0, math.exp(-blocks[0, 3] * gap)
    for b in range(1, len(blocks)):
        x = blocks[b, 2] * gap
        shrink = math.exp(-x)
        if b < 3:
            even, odd, tilt = shrink, shrink * x, shrink * x
        else:
            even = shrink * math.cos(blocks[b, 3] * gap)
            odd = shrink * math.sin(blocks[b, 3] * gap)
            tilt = 0.0
        out[b, 0], out[b, 1], out[b, 2], out[b, 3] = even + tilt, odd, -odd, even - tilt


@inline
def _turn(turn: Array, vector: Array) -> None:
    for b in range(len(turn)):
        x, y = vector[2 * b], vector[2 * b + 1]
        vector[2 * b] = turn[b, 0] * x + turn[b, 1] * y
        vector[2 * b + 1] = turn[b, 2] * x + turn[b, 3] * y


@compiled
def _turn_both(turn: Array, vector: Array, matrix: Array) -> None:
    """vector ← A vector and matrix ← A matrix Aᵀ, in place."""
    _turn(turn, vector)
    for b in range(len(turn)):
        for c in range(b + 1):
            i, j = 2 * b, 2 * c
            p = turn[b, 0] * matrix[i, j] + turn[b, 1] * matrix[i + 1, j]
            q = turn[b, 0] * matrix[i, j + 1] + turn[b, 1] * matrix[i + 1, j + 1]
            r = turn[b, 2] * matrix[i, j] + turn[b, 3] * matrix[i + 1, j]
            s = turn[b, 2] * matrix[i, j + 1] + turn[b, 3] * matrix[i + 1, j + 1]
            matrix[i, j] = matrix[j, i] = p * turn[c, 0] + q * turn[c, 1]
            matrix[i, j + 1] = matrix[j + 1, i] = p * turn[c, 2] + q * turn[c, 3]
            matrix[i + 1, j] = matrix[j, i + 1] = r * turn[c, 0] + s * turn[c, 1]
            matrix[i + 1, j + 1] = matrix[j + 1, i + 1] = r * turn[c, 2] + s * turn[c, 3]


@inline
def _seen(index: int) -> bool:
    return index == 1 or index % 2 == 0


@inline
def _observed(vector: Array) -> float:
    total = vector[1]
    for i in range(0, len(vector), 2):
        total += vector[i]
    return total


@inline
def _covariance_with_reading(blocks: Array, excess: Array, out: Array) -> None:
    for i in range(len(out)):
        total = excess[i, 1] + (blocks[i // 2, i % 2] if _seen(i) else 0.0)
        for j in range(0, len(out), 2):
            total += excess[i, j]
        out[i] = total


@compiled
def sweep(blocks: Array, time: Array, value: Array, noise: Array, states: Array, errors: Array) -> float:
    """Filter one series, and return its negative log-likelihood. `noise` holds variances.

    `errors[n]` gets the one-step error, its variance, that variance widened for an outlier, and the part of
    it that is a jump since the reading before.
    `states[n]`, unless `states` is empty, gets the excess covariance, then the mean and the gain.
    """
    size = 2 * len(blocks)
    mean, excess, shared = np.zeros(size), np.zeros((size, size)), np.empty(size)
    turn, gap, before, total = np.empty((len(blocks), 4)), -1.0, 0.0, 0.0
    streak = 0
    for n in range(len(time)):
        if n and abs(time[n] - time[n - 1] - gap) > 1e-10:
            gap = time[n] - time[n - 1]
            transition(blocks, gap, turn)
        if n:
            _turn_both(turn, mean, excess)
        _covariance_with_reading(blocks, excess, shared)
        error, variance = value[n] - _observed(mean), max(_observed(shared), 0.0) + noise[n]
        z = error / math.sqrt(variance)
        far = max(abs(z) / OUTLIER, 1.0)
        total += 0.5 * math.log(2 * math.pi * variance) + (
            0.5 * z * z if far == 1 else OUTLIER**2 * (0.5 + math.log(far))
        )
        # A lone outlier is discounted. A second the same way is a jump, half lasting and half fading, which
        # must not pass for a slope. From the third on, the state as a whole must be wrong.
        streak = 0 if far == 1 else streak + 1 if z * before > 0 else 1
        allowed = variance * far * far if streak < 3 else variance
        jump = allowed - variance if streak == 2 else 0.0
        errors[n, 0], errors[n, 1], errors[n, 2], errors[n, 3] = error, variance, allowed, jump
        for i in range(2):
            excess[i, i], shared[i] = excess[i, i] + jump / 2, shared[i] + jump / 2
        before, weight = z, 1 / allowed
        for i in range(size):
            mean[i] += shared[i] * weight * error
            for j in range(size):
                excess[i, j] -= shared[i] * weight * shared[j]
        for i in range(size if len(states) else 0):
            states[n, size, i], states[n, size + 1, i] = mean[i], shared[i] * weight
            for j in range(size):
                states[n, i, j] = excess[i, j]
    return total


@compiled
def sweep_back(blocks: Array, time: Array, states: Array, errors: Array, later: Array) -> None:
    """The modified Bryson-Frazier smoother: `later[n]` gets what readings n and on say about the state at n."""
    size = 2 * len(blocks)
    pull, information, through = np.zeros(size), np.zeros((size, size)), np.empty(size)
    turn = np.empty((len(blocks), 4))
    for n in range(len(time) - 1, -1, -1):
        if n + 1 < len(time):
            transition(blocks, time[n + 1] - time[n], turn)
            for b in range(len(blocks)):
                turn[b, 1], turn[b, 2] = turn[b, 2], turn[b, 1]
            _turn_both(turn, pull, information)
        fresh, weight = errors[n, 0] / errors[n, 2], 1 / errors[n, 2]
        for i in range(size):
            through[i] = 0.0
            for j in range(size):
                through[i] += information[i, j] * states[n, size + 1, j]
            fresh -= states[n, size + 1, i] * pull[i]
            weight += states[n, size + 1, i] * through[i]
        for i in range(size):
            pull[i] += _seen(i) * fresh
            later[n, size, i] = pull[i]
            for j in range(size):
                information[i, j] += _seen(i) * (_seen(j) * weight - through[j]) - _seen(j) * through[i]
                later[n, i, j] = information[i, j]


@inline
def _quadratic(stored: Array, n: int, vector: Array) -> tuple[float, float]:
    """The stored vector and matrix at n, applied to `vector`."""
    linear, square = 0.0, 0.0
    for i in range(len(vector)):
        row = 0.0
        for j in range(len(vector)):
            row += stored[n, i, j] * vector[j]
        linear = linear + stored[n, len(vector), i] * vector[i]
        square = square + row * vector[i]
    return linear, square


@compiled
def estimate(
    blocks: Array,
    time: Array,
    states: Array,
    errors: Array,
    later: Array,
    at: Array,
    last: Array,
    smooth: Array,
    out: Array,
) -> None:
    """The noise-free mean and variance at each of `at`, from readings up to `last`, or all where `smooth`."""
    size = 2 * len(blocks)
    turn, view, shared = np.empty((len(blocks), 4)), np.empty(size), np.empty(size)
    prior = blocks[0, 1]
    for b in range(len(blocks)):
        prior += blocks[b, 0]
    for q in range(len(at)):
        n, mean, variance = last[q], 0.0, prior
        if n >= 0:
            transition(blocks, at[q] - time[n], turn)
            for b in range(len(blocks)):
                view[2 * b], view[2 * b + 1] = turn[b, 0], turn[b, 1]
            view[1] = turn[0, 3]
            mean, change = _quadratic(states, n, view)
            variance += change
        if smooth[q] and n + 1 < len(time):
            for i in range(size):
                shared[i] = 0.0
                for j in range(size if n >= 0 else 0):
                    shared[i] += states[n, i, j] * view[j]
            if n >= 0:
                _turn(turn, shared)
            for i in range(size):
                shared[i] += _seen(i) * blocks[i // 2, i % 2]
            transition(blocks, time[n + 1] - at[q], turn)
            _turn(turn, shared)
            jump = 0.0  # so far: it builds up evenly between the two readings
            if n >= 0 and time[n + 1] > time[n]:
                jump = errors[n + 1, 3] * (at[q] - time[n]) / (time[n + 1] - time[n])
            shared[0], shared[1] = shared[0] + jump / 2, shared[1] + jump / 2
            pull, change = _quadratic(later, n + 1, shared)
            mean, variance = mean + pull, variance + jump - change
        out[q, 0], out[q, 1] = mean, max(variance, 1e-12 * prior)
