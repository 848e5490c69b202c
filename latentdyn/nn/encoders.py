"""Encoders: from rows at irregular times to one summary of the past per row.

An encoder is any module with `forward(features, gaps) -> states`, shaped (series, time, features),
(series, time) and (series, time, hidden), whose state at a row depends on no later row. Ragged series
are padded at the end. `with_mask` turns readings with holes into features.
"""

import math

import torch
from torch import Tensor, nn

from latentdyn.kernels import compiled, gru
from latentdyn.solve.knots import ONE_RK4_STEP
from latentdyn.solve.solver import Integrator, Solver


def with_mask(values: Tensor) -> Tensor:
    """(..., channels) with NaN where unread, to (..., 2 channels): zero-filled values, then the mask."""
    return torch.cat([values.nan_to_num(0.0), values.isfinite().to(values.dtype)], -1)


def _with_gaps(features: Tensor, gaps: Tensor) -> Tensor:
    return torch.cat([features, torch.log1p(4 * gaps).clamp(max=5)[..., None]], -1)


class RNNEncoder(nn.Module):
    """A GRU that is told each gap as one more feature."""

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.gru = nn.GRU(features + 1, hidden, batch_first=True)

    def forward(self, features: Tensor, gaps: Tensor) -> Tensor:
        """The states (series, rows, hidden) from `features` (series, rows, features) and `gaps` (series, rows)."""
        return self.gru(_with_gaps(features, gaps))[0]


class LinearFlow(nn.Module):
    """dh/dt = (-decay + i speed) h on pairs of units, in closed form. `hidden` must be even."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        if hidden % 2:
            raise ValueError(f"LinearFlow turns pairs of units, so hidden must be even, got {hidden}")
        pairs = hidden // 2
        self.log_decay = nn.Parameter(torch.empty(pairs).uniform_(math.log(0.01), math.log(0.5)))
        self.speed = nn.Parameter(torch.linspace(-1, 1.5, pairs).clamp(min=0))

    def forward(self, state: Tensor, gap: Tensor) -> Tensor:
        """The `state` (series, hidden) after a `gap` (series,) of time."""
        shrink = (-gap[:, None] * self.log_decay.exp()).exp()
        angle = gap[:, None] * self.speed
        cos = shrink * angle.cos()
        sin = shrink * angle.sin()
        real, imaginary = state.chunk(2, -1)
        return torch.cat([cos * real - sin * imaginary, sin * real + cos * imaginary], -1)


class NeuralFlow(nn.Module):
    """dh/dt = network(h), solved over each gap. Gaps count for at most `longest` time units."""

    def __init__(self, hidden: int, width: int = 32, solver: Solver = ONE_RK4_STEP, longest: float = 4.0) -> None:
        super().__init__()
        self.field = _Autonomous(hidden, width)
        self.solver = solver
        self.longest = longest

    def forward(self, state: Tensor, gap: Tensor) -> Tensor:
        """The `state` (series, hidden) after a `gap` (series,) of time."""
        span = gap.clamp(max=self.longest)
        return Integrator(self.field, self.solver).advance(state, torch.zeros_like(span), span, ())[-1]


class _Autonomous(nn.Module):
    def __init__(self, hidden: int, width: int) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(hidden, width), nn.Tanh(), nn.Linear(width, hidden))

    def forward(self, _time: Tensor, state: Tensor) -> Tensor:
        """The derivative (series, hidden) at a `state` of that shape."""
        return 0.3 * self.network(state)


class ODERNNEncoder(nn.Module):
    """A GRU whose state follows `flow(state, gap)` between rows (Rubanova et al. 2019).

    Args:
        features: Size of a row.
        hidden: Size of the state.
        flow: `LinearFlow` by default; `NeuralFlow` for a neural ODE.
    """

    def __init__(self, features: int, hidden: int, flow: nn.Module | None = None) -> None:
        super().__init__()
        self.flow = LinearFlow(hidden) if flow is None else flow
        self.drive = nn.Linear(features + 1, 3 * hidden)
        self.recurrent = nn.Parameter(torch.empty(hidden, 3 * hidden).uniform_(-1, 1) / math.sqrt(hidden))
        with torch.no_grad():  # start with a spread of memories, from one row to dozens
            self.drive.bias[hidden : 2 * hidden] = torch.empty(hidden).uniform_(-1, 3)

    def forward(self, features: Tensor, gaps: Tensor) -> Tensor:
        """The states (series, rows, hidden) from `features` (series, rows, features) and `gaps` (series, rows)."""
        drive = self.drive(_with_gaps(features, gaps))
        if type(self.flow) is LinearFlow and compiled.applies(drive, gaps) and not gaps.requires_grad:
            return gru.scan(drive, gaps, self.flow.log_decay.exp(), self.flow.speed, self.recurrent)
        state = drive.new_zeros(len(drive), len(self.recurrent))
        states = []
        for row, gap in zip(drive.unbind(1), gaps.unbind(1)):
            state = self.flow(state, gap)
            reset, keep, new = row.chunk(3, 1)
            reset_h, keep_h, new_h = (state @ self.recurrent).chunk(3, 1)
            candidate = torch.tanh(new + torch.sigmoid(reset + reset_h) * new_h)
            state = torch.lerp(candidate, state, torch.sigmoid(keep + keep_h))
            states.append(state)
        return torch.stack(states, 1)
