"""The paper's Poisson process, for use in your own training loop."""

import torch
from torch import Tensor, nn

from latentdyn.solve import Solver, odeint


class _Accumulating(nn.Module):
    def __init__(self, field: nn.Module, log_intensity: nn.Module) -> None:
        super().__init__()
        self.field = field
        self.log_intensity = log_intensity

    def forward(self, time: Tensor, state: Tensor) -> Tensor:
        """The derivative (series, size + 1) of a `state` whose last entry is the integral of λ."""
        return torch.cat([self.field(time, state[:, :-1]), self.log_intensity(state[:, :-1]).exp()], 1)


class PoissonProcess(nn.Module):
    """Events at the rate λ(z(t)), with the log-likelihood Σ log λ(tᵢ) - ∫ λ dt. The solver carries the integral.

    Args:
        field: The latent dynamics, `field(t, z)`.
        log_intensity: From states (..., size) to log λ (..., 1).
        solver: Defaults to `Solver()`.
    """

    def __init__(self, field: nn.Module, log_intensity: nn.Module, solver: Solver | None = None) -> None:
        super().__init__()
        self.system = _Accumulating(field, log_intensity)
        self.solver = solver

    def forward(self, state: Tensor, events: Tensor, start: float, end: float) -> Tensor:
        """The log-likelihood (series,) of `events` (series, events), padded with NaN, from `state` at `start`."""
        times = torch.cat([events.nan_to_num(end), events.new_full((len(events), 1), end)], 1)
        path = odeint(self.system, nn.functional.pad(state, (0, 1)), times, start=start, solver=self.solver)
        log_rates = self.system.log_intensity(path[:, :-1, :-1])[..., 0]
        return (log_rates * events.isfinite()).sum(1) - path[:, -1, -1]
