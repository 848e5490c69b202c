"""Vector fields that also give the trace of their Jacobian.

Each has `forward(time, points, context, probe) -> (velocity, trace)`, with `time` (batch,), `points`
and `probe` (batch, features) and `context` (batch, context features). `probe` is noise that is fixed
for a whole solve; only `HutchinsonTrace` reads it.
"""

import math

import torch
from torch import Tensor, nn

from latentdyn.nn.activations import tanh


class PlanarField(nn.Module):
    """The paper's planar flow of width M: dz/dt = Σ gateₘ(t) uₘ tanh(wₘ·z + bₘ). The trace costs O(M)."""

    def __init__(self, features: int, width: int, context: int = 0) -> None:
        super().__init__()
        self.planes = nn.Linear(features + context, width)
        self.directions = nn.Parameter(0.1 * torch.randn(width, features))
        self.gates = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, width), nn.Sigmoid())

    def forward(self, time: Tensor, points: Tensor, context: Tensor, probe: Tensor) -> tuple[Tensor, Tensor]:
        """The velocity (batch, features) and its trace (batch,) at `time` (batch,) and `points` (batch, features).

        `context` is (batch, context), and `probe` (batch, features) is not used.
        """
        gates = 4 * self.gates(8 * time[:1, None].to(points.dtype) - 4)
        units = tanh(self.planes(torch.cat([points, context], 1)))
        alignment = (self.planes.weight[:, : points.shape[1]] * self.directions).sum(1)
        return units @ (gates.T * self.directions), (1 - units.square()) @ (gates[0] * alignment)


class MLPField(nn.Module):
    """Two tanh layers whose gains and biases depend on t, with the exact trace in closed form.

    With derivatives s₁, s₂ of the two layers, tr(W₃ diag(s₂) W₂ diag(s₁) W₁) = s₂ᵀ (W₂ ∘ (W₁W₃)ᵀ) s₁:
    one more matrix product, whatever the number of features. All points share one time.
    """

    def __init__(self, features: int, width: int, context: int = 0) -> None:
        super().__init__()
        self.first = nn.Linear(features + context, width)
        self.second = nn.Linear(width, width)
        self.last = nn.Linear(width, features)
        self.clock = nn.Linear(3, 4 * width, bias=False)
        with torch.no_grad():
            self.last.weight *= 0.1
            self.last.bias.zero_()

    def forward(self, time: Tensor, points: Tensor, context: Tensor, probe: Tensor) -> tuple[Tensor, Tensor]:
        """The velocity (batch, features) and its trace (batch,) at `time` (batch,) and `points` (batch, features).

        `context` is (batch, context), and `probe` (batch, features) is not used.
        """
        angle = math.pi * time[:1].to(points.dtype)
        gains, biases = self.clock(torch.cat([angle.cos(), angle.sin(), (2 * angle).cos()])).view(2, 2, -1)
        gain_1, gain_2 = 1 + gains[..., None]
        bias_1, bias_2 = biases
        first = gain_1 * self.first.weight
        second = gain_2 * self.second.weight
        inner = tanh(nn.functional.linear(torch.cat([points, context], 1), first, self.first.bias + bias_1))
        outer = tanh(nn.functional.linear(inner, second, self.second.bias + bias_2))
        coupling = second.T * (first[:, : points.shape[1]] @ self.last.weight)
        one = points.new_ones(())
        derivative_1, derivative_2 = (torch.addcmul(one, units, units, value=-1) for units in (inner, outer))
        return self.last(outer), torch.linalg.vecdot(derivative_1 @ coupling, derivative_2)


class AutogradTrace(nn.Module):
    """Any module `field(t, points)`, or `field(t, points, context)`, with the exact trace by autograd.

    It costs one backward pass per feature. Rows must not influence each other.
    """

    def __init__(self, field: nn.Module) -> None:
        super().__init__()
        self.field = field

    def _directions(self, probe: Tensor) -> Tensor:
        """Vectors v (count, batch, features) for which Σ vᵀ J v is the trace."""
        identity = torch.eye(probe.shape[1], dtype=probe.dtype, device=probe.device)
        return identity[:, None].expand(-1, len(probe), -1)

    def forward(self, time: Tensor, points: Tensor, context: Tensor, probe: Tensor) -> tuple[Tensor, Tensor]:
        """The velocity (batch, features) and its trace (batch,) at `time` (batch,) and `points` (batch, features).

        `context` is (batch, context), and `probe` (batch, features) is the noise of `HutchinsonTrace`.
        """
        extra = (context,) if context.shape[1] else ()
        velocity, pull_back = torch.func.vjp(lambda x: self.field(time.to(x.dtype), x, *extra), points)[:2]
        if velocity.shape != points.shape:
            raise ValueError(f"the field must return shape {tuple(points.shape)}, got {tuple(velocity.shape)}")
        return velocity, torch.stack([(pull_back(v)[0] * v).sum(1) for v in self._directions(probe)]).sum(0)


class HutchinsonTrace(AutogradTrace):
    """Like `AutogradTrace`, but in training mode an unbiased estimate from one backward pass.

    In evaluation mode the trace is exact, so a reported density is never random.
    """

    def _directions(self, probe: Tensor) -> Tensor:
        return probe[None] if self.training else super()._directions(probe)
