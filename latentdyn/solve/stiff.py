"""Rodas4, a linearly implicit Rosenbrock method of order 4 for stiff problems (Hairer and Wanner 1996).

It is L-stable and needs no iteration: each stage solves one linear system with the Jacobian at the step's start.
All of it is torch operations, so it can be backpropagated through.
"""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

Derivative = Callable[[Tensor, Tensor], Tensor]
GAMMA = 0.25
_FIFTH = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950)
# For each stage after the first: how the earlier stages move its state, and how they enter its right-hand side.
MOVES = (
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    _FIFTH,
    (*_FIFTH, 1.0),
)
COUPLINGS = (
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160),
    (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
)
STAGE_TIMES = (0.386, 0.21, 0.63, 1.0, 1.0)
DRIFTS = (0.25, -0.1043, 0.1035, -0.0362, 0.0, 0.0)  # how the derivative's change with time enters each stage
STIFF_SAFETY = 0.9  # the share of the longest step that the error estimate allows
STIFF_SHRINKING = 0.2  # the most, against the step before
STIFF_GROWTH = 6.0  # likewise


def _linearised(derivative: Derivative, time: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """The derivative (series, size) and each series' Jacobian (series, size, size)."""
    differentiable = torch.is_grad_enabled()
    if torch.is_inference_mode_enabled():  # No graph can be recorded, nor can tensors made in that mode enter one.
        return _differenced(derivative, time, state)
    with torch.enable_grad():
        point = state if differentiable and state.requires_grad else state.detach().requires_grad_()
        value = derivative(time, point)
        tied = value + 0 * point  # A derivative that ignores the state still needs a graph.
        rows = [
            torch.autograd.grad(derivative_sum, point, retain_graph=True, create_graph=differentiable)[0]
            for derivative_sum in tied.sum(0)
        ]
    return value if differentiable else value.detach(), torch.stack(rows, 1)


def _differenced(derivative: Derivative, time: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """As `_linearised`, by central differences."""
    size = state.abs() + 1e-3 * state.abs().amax(1, keepdim=True) + 1e-8
    perturbations = (size * torch.finfo(state.dtype).eps ** (1 / 3)).diag_embed().unbind(1)
    columns = [
        (derivative(time, state + difference_step) - derivative(time, state - difference_step))
        / (2 * difference_step.sum(1, keepdim=True))
        for difference_step in perturbations
    ]
    return derivative(time, state), torch.stack(columns, 2)


def step(derivative: Derivative, time: Tensor, state: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """The state (series, size) one step later, and an estimate of its error."""
    value, jacobian = _linearised(derivative, time, state)
    instant = size * torch.finfo(state.dtype).eps ** 0.4
    drift = (derivative(time + instant, state) - value) * (size / instant).to(state.dtype)
    matrix = torch.eye(state.shape[1]).to(state) / (GAMMA * size.to(state.dtype)) - jacobian
    factors = torch.linalg.lu_factor_ex(matrix)[:2]
    stages = [torch.linalg.lu_solve(*factors, (value + DRIFTS[0] * drift)[..., None])[..., 0]]
    moved = state
    for moves, couplings, node, share in zip(MOVES, COUPLINGS, STAGE_TIMES, DRIFTS[1:]):
        earlier = torch.stack(stages, -1)
        moved = state + earlier @ state.new_tensor(moves)
        right = derivative(time + node * size, moved) + earlier @ state.new_tensor(couplings) / size.to(state.dtype)
        stages.append(torch.linalg.lu_solve(*factors, (right + share * drift)[..., None])[..., 0])
    return moved + stages[-1], stages[-1]


def solve(
    derivative: Derivative,
    state: Tensor,
    at: Tensor,
    rtol: float,
    atol: float,
    on_step: Callable[[Tensor, Tensor, Tensor], None],
) -> Tensor:
    """The states (len(at), series, ...) at the rising times `at`, from `state` at the first. Steps end at each.

    The tolerance holds for the worst series. `on_step` gets the time, the state and the size of each attempt.
    """

    def flat(time: Tensor, rows: Tensor) -> Tensor:
        return derivative(time, rows.view_as(state)).reshape(len(state), -1)

    path = [state.reshape(len(state), -1)]
    size = at[1] - at[0]
    for time, end in itertools.pairwise(at):
        now = path[-1]
        while time < end:
            last = bool(1.05 * size >= end - time)
            tried = end - time if last else size
            on_step(time, now, tried)
            moved, error = step(flat, time, now, tried)
            allowed = atol + rtol * torch.maximum(now.abs(), moved.abs())
            excess = (error / allowed).detach().square().mean(1).max().sqrt().nan_to_num(torch.inf)
            proposed = tried * (STIFF_SAFETY * excess**-0.25).clamp(STIFF_SHRINKING, STIFF_GROWTH)
            size = torch.maximum(size, proposed) if last and excess <= 1 else proposed
            if excess <= 1:
                time = end if last else time + tried
                now = moved
        path.append(now)
    return torch.stack(path).view(len(at), *state.shape)
