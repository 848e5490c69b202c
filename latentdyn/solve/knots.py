"""Solving from knot to knot, and reading the solution in between."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from latentdyn.solve.solver import Evaluations, Field, Integrator, Solver

MAX_STEPS = 100_000  # of one solve with fixed steps
ONE_RK4_STEP = Solver("rk4", step=math.inf, max_steps=MAX_STEPS)


class Places(NamedTuple):
    """Points on a batch of knotted paths, each field shaped (points,)."""

    path: Tensor
    step: Tensor
    fraction: Tensor


def along(
    field: Field,
    state: Tensor,
    knots: Tensor,
    drive: Tensor,
    solver: Solver = ONE_RK4_STEP,
    evaluations: Evaluations | None = None,
) -> Tensor:
    """States (paths, steps + 1, size) of `field(t, state, drive)` at each path's own knots.

    `knots` is (paths, steps + 1) and may rise, fall or repeat. `drive` is (paths, steps, features)
    and is held during each step. A solver step never crosses a knot, so no jump in it is missed.
    """
    integrator = Integrator(field, solver, evaluations)
    states = [state]
    for start, span, held in zip(knots.unbind(1), knots.diff(dim=1).unbind(1), drive.unbind(1)):
        states.append(integrator.advance(states[-1], start, span, (held,))[-1])
    return torch.stack(states, 1)


def hermite(left: Tensor, right: Tensor, left_rise: Tensor, right_rise: Tensor, fraction: Tensor) -> Tensor:
    """The cubic through two values with given derivatives times the step. Its error is of fourth order."""
    chord = right - left
    bend = torch.lerp(left_rise - chord, chord - right_rise, fraction)
    return left + fraction * (chord + (1 - fraction) * bend)


def _distinct(steps: Tensor) -> tuple[Tensor, Tensor]:
    """Repeats are left in on a GPU, where counting them would make the host wait."""
    if steps.is_cpu:
        return torch.unique(steps, return_inverse=True)
    return steps, torch.arange(len(steps), device=steps.device)


def between(field: Field, states: Tensor, knots: Tensor, drive: Tensor, places: Places) -> Tensor:
    """The solution (points, size) at `places`, from the result of `along`.

    Slopes are evaluated only on the steps that hold a point, so cost is linear in the points.
    """
    steps = drive.shape[1]
    used, index = _distinct(places.path * steps + places.step)
    left = used + used // steps
    ends = torch.cat([left, left + 1])
    state = states.flatten(0, 1).index_select(0, ends)
    time = knots.flatten()[ends]
    span = (time[len(used) :] - time[: len(used)]).to(state.dtype).repeat(2)
    rise = field(time, state, drive.flatten(0, 1).index_select(0, used.repeat(2))) * span[:, None]
    corners = (corner.index_select(0, index) for corner in (*state.chunk(2), *rise.chunk(2)))
    left_state, right_state, left_rise, right_rise = corners
    return hermite(left_state, right_state, left_rise, right_rise, places.fraction[:, None])
