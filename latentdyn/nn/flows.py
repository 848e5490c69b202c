"""Normalizing flows: the continuous one, and the discrete planar flow that the paper compares it with."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, constraints

from latentdyn.solve.solver import Evaluations, Integrator, Solver, check_finite


class Transported(NamedTuple):
    """Moved points (batch, features), log |det| of the move (batch,), and its mean squared speed (batch,)."""

    points: Tensor
    log_determinant: Tensor
    kinetic: Tensor


def standard_normal_log_density(points: Tensor) -> Tensor:
    return -0.5 * (points.square() + math.log(2 * math.pi)).sum(-1)


class _Augmented(nn.Module):
    """The instantaneous change of variables: the state is [points, log-determinant, kinetic energy]."""

    def __init__(self, field: nn.Module) -> None:
        super().__init__()
        self.field = field

    def forward(self, time: Tensor, state: Tensor, context: Tensor, probe: Tensor) -> Tensor:
        """The derivative (batch, features + 2) at a `state` of that shape."""
        velocity, trace = self.field(time, state[:, :-2], context, probe)
        return torch.cat([velocity, trace[:, None], velocity.square().mean(1, keepdim=True)], 1)


class ContinuousFlow(nn.Module):
    """A density defined by d log p/dt = -tr(∂f/∂z), from a standard normal (Chen et al. 2018, section 4).

    Args:
        features: Dimensions of a point.
        fields: Fields with a trace, such as `MLPField`; each runs for one unit of time, in turn.
        solver: Kept as the attribute `solver`.

    Examples:
        >>> from latentdyn.nn import MLPField
        >>> ContinuousFlow(2, [MLPField(2, 16)])().log_prob(torch.zeros(5, 2)).shape
        torch.Size([5])
    """

    def __init__(self, features: int, fields: Sequence[nn.Module], solver: Solver | None = None) -> None:
        super().__init__()
        self.features = features
        self.solver = solver or Solver()
        self.evaluations = Evaluations()
        self.stages = nn.ModuleList(_Augmented(field) for field in fields)

    def forward(self, context: Tensor | None = None) -> Distribution:
        """The distribution, given `context` (context features,) or (batch, context features) if any."""
        return _FlowDistribution(self, context)

    def to_base(self, points: Tensor, context: Tensor | None = None, probe: Tensor | None = None) -> Transported:
        """Data (batch, features) to the normal. `probe` is Hutchinson's noise, drawn here if needed."""
        return self._transport(list(self.stages), 1.0, points, context, probe)

    def from_base(self, points: Tensor, context: Tensor | None = None, probe: Tensor | None = None) -> Transported:
        """The inverse of `to_base`."""
        return self._transport(list(self.stages)[::-1], -1.0, points, context, probe)

    def _transport(
        self, stages: list[nn.Module], sign: float, points: Tensor, context: Tensor | None, probe: Tensor | None
    ) -> Transported:
        context = points.new_zeros(len(points), 0) if context is None else context
        if probe is None:
            probe = torch.randn_like(points).sign() if self.training else torch.zeros_like(points)
        state = torch.cat([points, points.new_zeros(len(points), 2)], 1)
        span = points.new_full((len(points),), sign)
        for stage in stages:
            integrator = Integrator(stage, self.solver, self.evaluations)
            state = integrator.advance(state, (1 - span) / 2, span, (context, probe))[-1]
        check_finite(state)
        return Transported(state[:, :-2], state[:, -2], sign * state[:, -1])


class _FlowDistribution(Distribution):
    arg_constraints: ClassVar = {}  # type: ignore[misc]
    support = constraints.real_vector
    has_rsample = True

    def __init__(self, flow: ContinuousFlow, context: Tensor | None) -> None:
        self.flow = flow
        self.context = context
        super().__init__(torch.Size() if context is None else context.shape[:-1], torch.Size([flow.features]))

    def _flat_context(self, shape: torch.Size) -> Tensor | None:
        return None if self.context is None else self.context.expand(*shape, -1).reshape(shape.numel(), -1)

    def log_prob(self, value: Tensor) -> Tensor:
        shape = torch.broadcast_shapes(value.shape[:-1], self.batch_shape)
        moved = self.flow.to_base(value.expand(*shape, -1).reshape(shape.numel(), -1), self._flat_context(shape))
        return (standard_normal_log_density(moved.points) + moved.log_determinant).reshape(shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = torch.Size([*sample_shape, *self.batch_shape])
        weight = next(self.flow.parameters())
        noise = torch.randn(shape.numel(), self.flow.features, dtype=weight.dtype, device=weight.device)
        return self.flow.from_base(noise, self._flat_context(shape)).points.reshape(*shape, -1)


class PlanarFlow(nn.Module):
    """K discrete layers z + u tanh(w·z + b), each kept invertible (Rezende and Mohamed 2015).

    It has no inverse in closed form, so it samples and fits target densities but cannot score data.
    """

    def __init__(self, features: int, depth: int) -> None:
        super().__init__()
        self.features = features
        self.planes = nn.Linear(features, depth)
        self.directions = nn.Parameter(0.1 * torch.randn(depth, features))

    def from_base(self, points: Tensor, context: Tensor | None = None, probe: Tensor | None = None) -> Transported:
        """`forward`, with the signature of `ContinuousFlow.from_base`."""
        return self(points)

    def forward(self, points: Tensor) -> Transported:
        """From normal draws (batch, features) to samples of that shape, with their log-determinants (batch,)."""
        normals = self.planes.weight
        free = (normals * self.directions).sum(1)
        alignment = nn.functional.softplus(free + math.log(math.e - 1)) - 1
        directions = self.directions + ((alignment - free) / normals.square().sum(1))[:, None] * normals
        units = []
        for normal, bias, direction in zip(normals, self.planes.bias, directions):
            units.append(torch.addmv(bias, points, normal).tanh())
            points = torch.addr(points, units[-1], direction)
        log_determinant = torch.log1p((1 - torch.stack(units, 1).square()) * alignment).sum(1)
        return Transported(points, log_determinant, torch.zeros_like(log_determinant))
