"""The one guarded call of torchsde."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torchsde
from torch import Tensor, nn

from latentdyn.solve.knots import ONE_RK4_STEP
from latentdyn.solve.solver import check_budget


def sdeint(
    drift: nn.Module,
    diffusion: Tensor,
    state: Tensor,
    knots: Tensor,
    normals: Tensor,
    *,
    held: Sequence[Tensor] = (),
    adjoint: bool = False,
) -> Tensor:
    """Solve dy = drift(t, y, *held) dt + diffusion dW by one midpoint step from each knot to the next.

    Every series has knots of its own, and is reported at those only, so no variance is lost to
    interpolation. The caller supplies the noise, so a path depends on no global seed and on no batch mate.

    Args:
        drift: Takes `t` (series,), `y` (series, size) and one step's slice of each tensor in `held`.
        diffusion: (size,), the standard deviation that each component gains per root of time.
        state: (series, size), at the first knots.
        knots: (series, steps + 1) times, which may repeat.
        normals: (series, steps, size) standard normal draws.
        held: Tensors (series, steps, ...) that are constant during each step.
        adjoint: Take gradients by the stochastic adjoint (Li et al. 2020), not by backpropagation.

    Returns:
        (series, steps + 1, size). NaN from the drift passes through.
    """
    if normals.shape != (len(state), knots.shape[1] - 1, state.shape[1]):
        raise ValueError(
            f"normals must be {(len(state), knots.shape[1] - 1, state.shape[1])}, got {tuple(normals.shape)}"
        )
    check_budget(ONE_RK4_STEP, normals.shape[1])
    equation = _StepByStep(drift, knots, [diffusion, *held])
    counts = torch.arange(knots.shape[1], dtype=torch.float64, device=state.device)
    settings = {"bm": _GivenNoise(normals), "method": "midpoint", "dt": 1.0}
    if adjoint and torch.is_grad_enabled():
        path = torchsde.sdeint_adjoint(equation, state, counts, adjoint_params=equation.bind_for_adjoint(), **settings)
    else:
        path = torchsde.sdeint(equation, state, counts, **settings)
    equation.reversed = True
    return path.transpose(0, 1).to(state.dtype)


class _StepByStep(nn.Module):
    """The equation as torchsde sees it: time counts steps, so it is exact whatever the series' own times."""

    noise_type = "diagonal"
    sde_type = "stratonovich"

    def __init__(self, drift: nn.Module, knots: Tensor, tensors: list[Tensor]) -> None:
        super().__init__()
        self.drift = drift
        self.knots = knots
        self.spans = knots.diff(dim=1)
        self.tensors = tensors
        self.weights: dict[str, Tensor] = {}
        self.by_step = [tensor.unbind(1) for tensor in tensors[1:]]  # slicing each time has a quadratic backward pass
        self.reversed = False

    def bind_for_adjoint(self) -> list[Tensor]:
        """As in `solver._Stretch`: fresh aliases, so that no gradient is dropped or counted twice."""
        self.tensors = [tensor.view_as(tensor) for tensor in self.tensors]
        self.weights = {name: weight.view_as(weight) for name, weight in self.drift.named_parameters()}
        return [tensor for tensor in (*self.tensors, *self.weights.values()) if tensor.requires_grad and tensor.numel()]

    def _step(self, count: Tensor) -> tuple[int, float]:
        now = float(count)
        step = min(max(math.ceil(now) - 1 if self.reversed else math.floor(now), 0), self.spans.shape[1] - 1)
        return step, now - step

    def f(self, count: Tensor, state: Tensor) -> Tensor:
        step, fraction = self._step(count)
        span = self.spans[:, step]
        time = self.knots[:, step] + fraction * span
        if self.reversed:
            held = (tensor[:, step] for tensor in self.tensors[1:])
            derivative = torch.func.functional_call(self.drift, self.weights, (time, state, *held))
        else:
            derivative = self.drift(time, state, *(steps[step] for steps in self.by_step))
        return derivative * span[:, None].to(state.dtype)

    def g(self, count: Tensor, state: Tensor) -> Tensor:
        return self.tensors[0] * self.spans[:, self._step(count)[0], None].abs().sqrt().to(state.dtype)


class _GivenNoise(torchsde.BaseBrownian):
    levy_area_approximation = "none"

    def __init__(self, normals: Tensor) -> None:
        self.normals = normals

    def __call__(self, ta: Any, tb: Any = None, return_U: bool = False, return_A: bool = False) -> Tensor:
        return self.normals[:, int(ta)]

    def __repr__(self) -> str:
        return "given noise"

    @property
    def dtype(self) -> torch.dtype:
        return self.normals.dtype

    @property
    def device(self) -> torch.device:
        return self.normals.device

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.normals), self.normals.shape[2]
