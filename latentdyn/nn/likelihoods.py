"""Distributions of a reading given the model's location and scale, one family per channel."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

LEAST_DEGREES = 2.1  # keeps the Student-t's variance finite


class Likelihood(nn.Module):
    """log p(reading | location, scale) for a flat list of cells from channels of mixed families.

    - "gaussian" and "student": `extra` is a known error bar, added to the scale in quadrature.
      The Student-t's degrees of freedom are learned per channel.
    - "poisson" and "negative_binomial": the log rate is `centre + stretch * location`, `extra` is the
      exposure, and `stretch * scale` is the negative binomial's coefficient of variation of the rate.
    - "events": a Poisson process, `count * log λ - extra * λ`. Summed over cells at the events (count 1,
      extra 0) and at the nodes of a quadrature rule (count 0, extra its weight), this is Σ log λ(tᵢ) - ∫ λ dt.

    Args:
        families: One name per channel.
        centre: Per channel; 0 by default.
        stretch: Per channel; 1 by default.
    """

    centre: Tensor
    stretch: Tensor
    family: Tensor
    scaled: Tensor

    def __init__(
        self, families: Sequence[str], centre: Sequence[float] | None = None, stretch: Sequence[float] | None = None
    ) -> None:
        super().__init__()
        if unknown := [name for name in families if not hasattr(self, f"_{name}_log_prob")]:
            raise ValueError(f"unknown likelihood {unknown[0]!r}; see the class docstring for the names")
        self.families = sorted(set(families))
        self.log_degrees = nn.Parameter(torch.full((len(families),), math.log(5.0)))
        constants = {
            "centre": centre or [0.0] * len(families),
            "stretch": stretch or [1.0] * len(families),
            "family": [self.families.index(name) for name in families],
            "scaled": [name not in ("poisson", "events") for name in families],
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def degrees(self) -> Tensor:
        return LEAST_DEGREES + self.log_degrees.clamp(max=5).exp()

    def forward(self, value: Tensor, location: Tensor, scale: Tensor, channel: Tensor, extra: Tensor) -> Tensor:
        """`location` and `scale` are (..., cells), like the result; the others are (cells,)."""
        parts = [getattr(self, f"_{name}_log_prob") for name in self.families]
        if len(parts) == 1:
            return parts[0](value, location, scale, channel, extra)
        total = torch.zeros_like(location)
        for index, part in enumerate(parts):
            own = self.family[channel] == index
            total = total + own * part(own * value, own * location, scale, channel, torch.where(own, extra, 1))
        return total

    def _gaussian_log_prob(self, value: Tensor, location: Tensor, scale: Tensor, _: Tensor, extra: Tensor) -> Tensor:
        variance = scale.square() + extra.square()
        return -0.5 * ((value - location).square() / variance + (2 * math.pi * variance).log())

    def _student_log_prob(
        self, value: Tensor, location: Tensor, scale: Tensor, channel: Tensor, extra: Tensor
    ) -> Tensor:
        degrees, variance = self.degrees(), scale.square() + extra.square()
        constant = torch.lgamma((degrees + 1) / 2) - torch.lgamma(degrees / 2) - 0.5 * (math.pi * degrees).log()
        degrees, constant = torch.stack([degrees, constant], 1).index_select(0, channel).unbind(1)
        return constant - 0.5 * (
            variance.log() + (degrees + 1) * torch.log1p((value - location).square() / (variance * degrees))
        )

    def _log_rate(self, location: Tensor, channel: Tensor) -> Tensor:
        return self.centre[channel] + (self.stretch[channel] * location).clamp(-30, 20)

    def _events_log_prob(self, value: Tensor, location: Tensor, _: Tensor, channel: Tensor, extra: Tensor) -> Tensor:
        log_rate = self._log_rate(location, channel)
        return value * log_rate - extra * log_rate.exp()

    def _poisson_log_prob(self, value: Tensor, location: Tensor, _: Tensor, channel: Tensor, extra: Tensor) -> Tensor:
        log_mean = (self._log_rate(location, channel) + extra.log()).double()
        value = value.double()
        return (value * log_mean - log_mean.exp() - torch.lgamma(value + 1)).to(location.dtype)

    def _negative_binomial_log_prob(
        self, value: Tensor, location: Tensor, scale: Tensor, channel: Tensor, extra: Tensor
    ) -> Tensor:
        shape = 1 / ((self.stretch[channel] * scale).square().double() + 1e-8)
        logits = self._log_rate(location, channel) + extra.log() - shape.log()
        counts = torch.distributions.NegativeBinomial(shape, logits=logits, validate_args=False)
        return counts.log_prob(value.double()).to(location.dtype)
