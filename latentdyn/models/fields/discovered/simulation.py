"""Sampled paths of a law, by Strang splitting: half of a step's process noise acts at each end of a solved step."""

import math
from typing import NamedTuple

import numpy as np

from latentdyn.compilation import inner_vectorised, vectorised
from latentdyn.models.fields.discovered.field import FieldWorkspace
from latentdyn.models.fields.discovered.filtering import Dynamics, HeldInputs, added_diffusion, advance

Array = np.ndarray
ROUNDING = 1e-9  # in steps; a time that lies so near the end of a step is at its end


class SimulatedLegs(NamedTuple):
    """Solves from a `start` time in a `series` (legs,). Leg k is asked about `time[edges[k] : edges[k + 1]]`.

    Those times run away from the start, all forward or all backward.
    """

    series: Array
    start: Array
    edges: Array
    time: Array


def simulated(
    dynamics: Dynamics, drive: HeldInputs, legs: SimulatedLegs, weights: Array, states: Array, normals: Array
) -> Array:
    """States (draws, times, states) of paths from `states` (draws, legs, states), with `weights` (draws, weights).

    Steps are counted from a leg's start, and a time is reached by a side step, so no answer depends on the others.
    The `normals` (steps, 2, draws, states) are used in turn.
    """
    size = states.shape[2]
    out = np.empty((len(states), len(legs.time), size))
    workspace = FieldWorkspace.of(dynamics.field, size, drive.held.shape[1], 0)
    arrays = (np.ascontiguousarray(part) for part in (weights, states, normals))
    _simulate(dynamics, drive, legs, *arrays, workspace, np.zeros(size), np.zeros(size), out)
    return out


@inner_vectorised
def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inner_vectorised
def _add_noise(state: Array, diffusion: Array, added: float, length: float, normals: Array) -> None:
    """Add the process noise of a `length` of time."""
    root = math.sqrt(length)
    for i in range(len(state)):
        state[i] += root * (diffusion[i] + added) * normals[i]


@vectorised
def _simulate(
    dynamics: Dynamics,
    drive: HeldInputs,
    legs: SimulatedLegs,
    weights: Array,
    starts: Array,
    normals: Array,
    workspace: FieldWorkspace,
    state: Array,
    moved: Array,
    out: Array,
) -> None:
    no_diffusion = dynamics.diffusion[:0]
    for draw in range(len(starts)):
        for leg in range(len(legs.series)):
            _copy(starts[draw, leg], state)
            steps = 0
            query = legs.edges[leg]
            while query < legs.edges[leg + 1]:
                lead = legs.time[query] - legs.start[leg]
                left = abs(lead) - steps * dynamics.step
                length = max(min(left, dynamics.step), 0.0)
                now = legs.start[leg] + math.copysign(steps * dynamics.step, lead)
                end = now + math.copysign(length, lead)

                added = added_diffusion(dynamics, state)
                _copy(state, moved)
                _add_noise(moved, dynamics.diffusion, added, length / 2, normals[steps % len(normals), 0, draw])
                advance(dynamics, weights[draw], drive, legs.series[leg], now, end, moved, no_diffusion, workspace)
                _add_noise(moved, dynamics.diffusion, added, length / 2, normals[steps % len(normals), 1, draw])

                if left <= dynamics.step * (1 + ROUNDING):  # The asked time is reached.
                    _copy(moved, out[draw, query])
                    query += 1
                if left >= dynamics.step * (1 - ROUNDING):  # The step was a whole one.
                    _copy(moved, state)
                    steps += 1
