"""The intensity of events, from a state that jumps at each event and decays in between."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

SOFTNESS = 0.2  # of the rectifier, as a share of a kind's mean rate
FLOOR = -7.0  # under the rectifier's argument, so that one unforeseen event has a bounded cost
WIDEST_CORRECTION = 5.0  # in the log of the intensity


class Situation(NamedTuple):
    """What an intensity depends on. Each field is (..., features).

    Attributes:
        state: Each source's past events, faded at each rate, in units of their mean.
        context: Phases, inputs, covariates and the latest readings.
        recent: The time since the last event, on several scales, and that event's kind.
    """

    state: Tensor
    context: Tensor
    recent: Tensor


class Hawkes(nn.Module):
    """λ = rate exp(context @ modulation) softplus(base + state @ weights), for each kind. Weights may be negative."""

    rates: Tensor

    def __init__(self, states: int, context: int, kinds: int) -> None:
        super().__init__()
        self.register_buffer("rates", torch.ones(kinds))
        self.weights = nn.Parameter(torch.cat([torch.ones(1, kinds), torch.zeros(states, kinds)]))
        self.modulation = nn.Parameter(torch.zeros(context, kinds))

    def forward(self, situation: Situation) -> Tensor:
        """The log intensity (..., kinds)."""
        drive = self.weights[0] + situation.state @ self.weights[1:]
        return self.from_drive(drive.clamp(min=FLOOR * SOFTNESS), situation.context @ self.modulation)

    def from_drive(self, drive: Tensor, modulation: Tensor) -> Tensor:
        """The log intensity, given the rectifier's argument and the log of the factor on it."""
        scaled = drive / SOFTNESS
        rectified = torch.where(scaled < -15, scaled, nn.functional.softplus(scaled.clamp(min=-15)).log())
        return (SOFTNESS * self.rates).log() + rectified + modulation.clamp(-10, 10)


class Correction(nn.Module):
    """A network that adds to the log of a Hawkes intensity. It starts at 0."""

    def __init__(self, features: int, kinds: int, width: int = 32) -> None:
        super().__init__()
        self.first = nn.Linear(features + kinds, width)
        self.second = nn.Linear(width, width)
        self.last = nn.Linear(width, kinds)
        for weight in self.last.parameters():
            nn.init.zeros_(weight)

    def forward(self, situation: Situation, relative: Tensor) -> Tensor:
        """The correction (..., kinds), given the log of the Hawkes intensity `relative` to the mean rate."""
        levels = ((situation.state + 0.1).log() / 2).clamp(max=4)
        hidden = self.first(
            torch.cat([levels, situation.context, situation.recent, relative.clamp(-6, 6) / 2], -1)
        ).tanh()
        return WIDEST_CORRECTION * (self.last(hidden + self.second(hidden).tanh()) / WIDEST_CORRECTION).tanh()
