"""The transition and the process noise of a linear SDE dx = J x dt + g dW over a step.

Both are Taylor series for a short part of the step, which is then doubled. That is stable for stiff equations too.
"""

import math

import numpy as np

from latentdyn.compilation import compiled, inner

Array = np.ndarray
SHORT = 0.01  # the most that the norm of J times a part of a step may be
ORDER = 4  # of the Taylor series of exp(J t) over such a part


def moments(jacobian: Array, length: Array, diffusion: Array) -> tuple[Array, Array]:
    """The transitions and the covariances of the noise, each in the shape (..., rows, states, states) of `jacobian`.

    `length` (rows,) is that of each step, and `diffusion` (states,) is g.
    """
    size = len(diffusion)
    scaled = np.ascontiguousarray(jacobian * length[:, None, None]).reshape(-1, size, size)
    transition, noise = np.zeros((2, *scaled.shape))
    _moments(scaled, np.array(length), diffusion**2, np.empty((3, size, size)), transition, noise)
    return transition.reshape(jacobian.shape), noise.reshape(jacobian.shape)


@inner
def _multiply(left: Array, right: Array, factor: float, out: Array) -> None:
    for i in range(len(out)):
        for j in range(len(out)):
            total = 0.0
            for k in range(len(out)):
                total += left[i, k] * right[k, j]
            out[i, j] = factor * total


@compiled
def _moments(
    scaled: Array, length: Array, variance: Array, workspace: Array, transitions: Array, noises: Array
) -> None:
    size = len(variance)
    power, term, product = (workspace[0], workspace[1], workspace[2])
    for row in range(len(scaled)):
        transition = transitions[row]
        noise = noises[row]
        norm = SHORT
        for i in range(size):
            for j in range(size):
                norm = max(norm, size * abs(scaled[row, i, j]))
                power[i, j] = term[i, j] = 0.0
        doublings = math.ceil(math.log2(min(norm, 1e300) / SHORT))
        part = 0.5**doublings
        for i in range(size):
            power[i, i] = transition[i, i] = 1.0
            term[i, i] = noise[i, i] = variance[i] * length[row % len(length)] * part
        for order in range(1, ORDER + 1):
            _multiply(power, scaled[row], part / order, product)
            for i in range(size):
                for j in range(size):
                    power[i, j] = product[i, j]
                    transition[i, j] += product[i, j]
            _multiply(scaled[row], term, part / (order + 1), product)
            for i in range(size):
                for j in range(size):
                    term[i, j] = product[i, j] + product[j, i]
                    noise[i, j] += term[i, j]
        for _ in range(doublings):
            _multiply(transition, noise, 1.0, product)
            for i in range(size):
                for j in range(size):
                    for k in range(size):
                        noise[i, j] += product[i, k] * transition[j, k]
            _multiply(transition, transition, 1.0, product)
            for i in range(size):
                for j in range(size):
                    transition[i, j] = product[i, j]
