"""Latent vector fields. A field is any module with `forward(time, state, drive) -> derivative`."""

import itertools
from typing import cast

import torch
from torch import Tensor, nn

from latentdyn.kernels import compiled, rk4
from latentdyn.nn.activations import tanh
from latentdyn.solve import knots
from latentdyn.solve.solver import Evaluations, Solver

FASTEST_FIRST_TURN = 1.5  # the highest angular frequency with which a pair of states starts
KERNEL_PATHS = 512  # at a time, without gradients


class LinearCoreDynamics(nn.Module):
    """dz/dt = A z + B u + network(z, u), with A skew-symmetric minus a positive diagonal.

    A cannot make the state grow and the tanh network is bounded, so nothing blows up in finite time.
    The network starts near zero, and A starts as slowly decaying rotations.

    Args:
        size: Size of the state z.
        drive: Size of u, the inputs and static covariates.
        width: Units per hidden layer.
        depth: Hidden layers.
        frequencies: Starting angular frequencies, one per pair of states; a spread by default.
    """

    def __init__(
        self, size: int, drive: int = 0, width: int = 64, depth: int = 1, frequencies: Tensor | None = None
    ) -> None:
        super().__init__()
        pairs = torch.arange(size // 2)
        rotation = torch.zeros(size, size)
        rotation[2 * pairs, 2 * pairs + 1] = (
            torch.linspace(0, FASTEST_FIRST_TURN, len(pairs)) if frequencies is None else frequencies
        )
        self.rotation = nn.Parameter(rotation)
        self.log_damping = nn.Parameter(torch.full((size,), -3.0))
        if drive:
            self.gain = nn.Parameter(0.1 * torch.randn(size, drive))
        else:  # The adjoint would give an empty parameter no gradient.
            self.register_buffer("gain", torch.empty(size, 0))
        sizes = [size + drive, *[width] * depth, size]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(sizes))
        with torch.no_grad():
            for parameter in self.layers[-1].parameters():
                parameter.mul_(0.1)

    def linear_map(self) -> Tensor:
        """[A, B], shaped (size, size + drive)."""
        core = self.rotation - self.rotation.T - torch.diag(nn.functional.softplus(self.log_damping))
        return torch.cat([core, self.gain], 1)

    def forward(self, time: Tensor, state: Tensor, drive: Tensor | None = None) -> Tensor:
        """The derivative (..., size) at `state` (..., size) under `drive` (..., drive).

        It does not depend on the time.
        """
        row = hidden = state if drive is None else torch.cat([state, drive], -1)
        *inner, last = self.layers
        for layer in inner:
            hidden = tanh(layer(hidden))
        return last(hidden) + row @ self.linear_map().T


def knot_states(
    field: nn.Module,
    state: Tensor,
    times: Tensor,
    drive: Tensor,
    solver: Solver,
    evaluations: Evaluations | None = None,
) -> Tensor:
    """`solve.knots.along`, through the compiled kernel where that gives the same result faster."""
    if not (
        type(field) is LinearCoreDynamics
        and solver == knots.ONE_RK4_STEP
        and compiled.applies(state, drive)
        and not (times.requires_grad or drive.requires_grad)
    ):
        return knots.along(field, state, times, drive, solver, evaluations)
    if evaluations is not None:
        evaluations.forward += 4 * drive.shape[1]
    spans = times.diff(dim=1).float()
    linear = field.linear_map()
    layers = cast(list[nn.Linear], list(field.layers))
    if torch.is_grad_enabled():
        return rk4.solve(state, spans, drive, linear, layers)
    # The kernel drops paths as they end if the longest come first, and is quickest on as many as fit in the cache.
    states = state.new_empty(len(state), times.shape[1], state.shape[1])
    for paths in (spans != 0).sum(1).argsort(descending=True, stable=True).split(KERNEL_PATHS):
        states[paths] = rk4.solve(state[paths], spans[paths], drive[paths], linear, layers)
    return states
