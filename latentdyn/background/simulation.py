"""Paths of the background's error, which give sampled forecasts their correlation in time and between channels.

By Matheron's rule, the error given some readings is a draw of the prior minus its own estimate from simulated
readings. The filter's gains are the same for every draw, so all draws go through it together.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from latentdyn.background import kalman
from latentdyn.background.coupled import Group

Array = np.ndarray
MOST_NUMBERS = 20_000_000  # of stored innovations at a time


class StateSpace(NamedTuple):
    """A stationary process with the covariance `prior` (size, size) and a `transition` (size, size) over any gap.

    Its channels are `view` (channels, size) times the state, and are read with the variances `noise` (channels,).
    """

    prior: Array
    transition: Callable[[float], Array]
    view: Array
    noise: Array

    @classmethod
    def of_channel(cls, blocks: Array, noise: float) -> "StateSpace":
        """One channel's own process."""
        size, pairs = 2 * len(blocks), np.arange(len(blocks))

        def transition(gap: float) -> Array:
            step, matrix = np.empty((len(blocks), 4)), np.zeros((len(blocks), 2, len(blocks), 2))
            kalman.transition(blocks, gap, step)
            matrix[pairs, :, pairs, :] = step.reshape(-1, 2, 2)
            return matrix.reshape(size, size)

        view = (np.arange(size) % 2 == 0) | (np.arange(size) == 1)
        return cls(np.diag(blocks[:, : kalman.RATE].ravel()), transition, 1.0 * view[None], np.array([noise]))

    @classmethod
    def of_group(cls, group: Group, noise: Array) -> "StateSpace":
        """A coupled process, whose channels have the further `noise` of their error bars."""
        scales, members = len(group.rates), len(group.channels)
        prior = np.einsum("st,scd->sctd", np.eye(scales), group.covariance).reshape(scales * members, -1)
        rates, view = np.repeat(group.rates, members), np.tile(np.eye(members), scales)
        return cls(prior, lambda gap: np.diag(np.exp(-rates * gap)), view, group.nuggets + noise)


def errors(
    process: StateSpace, time: Array, read: Array, asked: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draws (count, asked, channels) of the noise-free error at the `asked` times, and its variance (asked, channels).

    `read` (rows, channels) says which channels were read at each `time`.
    """
    size = max(1, MOST_NUMBERS // (int(read.sum()) + 1))
    parts = [_errors(process, time, read, asked, min(size, count - done), rng) for done in range(0, count, size)]
    return np.concatenate([draws for draws, _ in parts]), parts[0][1]


def _errors(
    process: StateSpace, time: Array, read: Array, asked: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    times, size, view = np.append(time, asked), len(process.prior), process.view
    order = np.argsort(times, kind="stable")
    steps: dict[float, tuple[Array, Array, Array]] = {}
    draws, variance = np.empty((count, len(asked), len(view))), np.empty((len(asked), len(view)))
    error, covariance, trace, started = np.zeros((count, size)), np.zeros((size, size)), [], False
    for place, gap in zip(order, np.round(np.diff(times[order], prepend=-np.inf), 9)):
        if gap not in steps:
            steps[gap] = _step(process, gap)
        step, fresh, root = steps[gap]
        covariance = step @ covariance @ step.T + fresh
        error = error @ step.T + rng.standard_normal((count, size)) @ root.T if started else error
        if place >= len(time):
            if not started:  # Until now only the covariance was needed.
                error, started = rng.standard_normal((count, size)) @ _root(covariance).T, True
            cross = covariance @ view.T
            draws[:, place - len(time)], variance[place - len(time)] = error @ view.T, (view.T * cross).sum(0)
            trace.append((step, place - len(time), cross))
            continue
        seen, noise = view[read[place]], process.noise[read[place]]
        precision = np.linalg.inv(seen @ covariance @ seen.T + np.diag(noise))
        gain = covariance @ seen.T @ precision
        covariance = covariance - gain @ seen @ covariance
        if started:
            innovation = error @ seen.T + np.sqrt(noise) * rng.standard_normal((count, len(noise)))
            error = error - innovation @ gain.T
            trace.append((step, -1, (seen, precision, gain, innovation)))
    vector, information = np.zeros((count, size)), np.zeros((size, size))
    for step, query, stored in reversed(trace):
        if query >= 0:
            draws[:, query] -= vector @ stored
            variance[query] -= (stored * (information @ stored)).sum(0)
        else:
            seen, precision, gain, innovation = stored
            kept = np.eye(size) - gain @ seen
            vector = vector @ kept + innovation @ precision @ seen
            information = kept.T @ information @ kept + seen.T @ precision @ seen
        vector, information = vector @ step, step.T @ information @ step
    return draws, np.maximum(variance, 1e-12 * np.trace(process.prior))


def _step(process: StateSpace, gap: float) -> tuple[Array, Array, Array]:
    """The transition over a gap, which may be infinite, the covariance of the process noise, and its root."""
    step = process.transition(gap) if np.isfinite(gap) else np.zeros_like(process.prior)
    fresh = process.prior - step @ process.prior @ step.T
    return step, fresh, _root(fresh)


def _root(covariance: Array) -> Array:
    sizes, directions = np.linalg.eigh(covariance)
    return directions * np.sqrt(sizes.clip(min=0))
