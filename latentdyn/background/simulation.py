"""Paths of the background's error, which give sampled forecasts their correlation in time."""

import math

import numpy as np

from latentdyn.background import kalman
from latentdyn.data.ragged import compiled

Array = np.ndarray


def standard_errors(
    blocks: Array, nugget: float, read: Array, asked: Array, count: int, rng: np.random.Generator
) -> Array:
    """Draws (count, asked) of the noise-free error given readings at the times `read`, each with variance 1.

    By Matheron's rule, that error is a draw of the prior minus its own estimate from simulated readings.
    """
    times = np.concatenate([read, asked])
    order = np.argsort(times, kind="stable")
    last = np.searchsorted(read, asked, "right") - 1
    size = 2 * len(blocks)
    noise = np.full(len(read), nugget)
    smooth = np.ones(len(asked), bool)
    states = np.empty((len(read), size + 2, size))
    later = np.empty((len(read), size + 1, size))
    errors = np.empty((len(read), 4))
    estimate = np.empty((len(asked), 2))
    path = np.empty(len(times))
    result = np.empty((count, len(asked)))
    for draw in result:
        path[order] = _prior_path(blocks, times[order], rng.standard_normal((len(times), size)))
        readings = path[: len(read)] + math.sqrt(nugget) * rng.standard_normal(len(read))
        kalman.sweep(blocks, read, readings, noise, states, errors)
        kalman.sweep_back(blocks, read, states, errors, later)
        kalman.estimate(blocks, read, states, errors, later, asked, last, smooth, estimate)
        draw[:] = (path[len(read) :] - estimate[:, 0]) / np.sqrt(estimate[:, 1])
    return result


@compiled
def _prior_path(blocks: Array, time: Array, normals: Array) -> Array:
    state = np.zeros((len(blocks), 2))
    turn = np.zeros((len(blocks), 4))
    path = np.empty(len(time))
    for n in range(len(time)):
        if n:
            kalman.transition(blocks, time[n] - time[n - 1], turn)
        for k in range(len(blocks)):
            a = turn[k, 0]
            b = turn[k, 1]
            c = turn[k, 2]
            d = turn[k, 3]
            u = blocks[k, 0]
            v = blocks[k, 1]
            second = math.sqrt(max(v - c * c * u - d * d * v, 1e-300))  # Cholesky factor of the fresh variance
            shared = -(a * c * u + b * d * v) / second if second > 1e-7 * math.sqrt(v) else 0.0
            first = math.sqrt(max(u - a * a * u - b * b * v - shared * shared, 0.0))
            x, y = state[k, 0], state[k, 1]
            state[k, 0] = a * x + b * y + first * normals[n, 2 * k] + shared * normals[n, 2 * k + 1]
            state[k, 1] = c * x + d * y + second * normals[n, 2 * k + 1]
        path[n] = state[:, 0].sum() + state[0, 1]
    return path
