"""Distributions of a reading given the model's location and scale, one family per channel."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from latentdyn.nn import densities
from latentdyn.nn.densities import Parameters
from latentdyn.noise_limits import FIRST_LOG_DEGREES, LEAST_DEGREES, MOST_LOG_DEGREES

_FAMILIES: dict[str, Callable[[Tensor, Parameters, Tensor], Tensor]] = {
    "gaussian": lambda value, p, error: densities.gaussian(value - p.location, p.scale**2 + error**2),
    "student": lambda value, p, error: densities.student(value - p.location, p.scale**2 + error**2, p.degrees),
    "poisson": lambda count, p, exposure: densities.poisson(count, p.log_rate() + exposure.log()),
    "negative_binomial": lambda count, p, exposure: densities.negative_binomial(
        count, p.log_rate() + exposure.log(), p.stretch * p.scale
    ),
    "events": lambda count, p, weight: densities.point_process(count, p.log_rate(), weight),
}


def degrees_of(log_degrees: Tensor) -> Tensor:
    """A Student-t's degrees of freedom, from the unbounded parameter that is trained."""
    return LEAST_DEGREES + log_degrees.clamp(max=MOST_LOG_DEGREES).exp()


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
        if unknown := [name for name in families if name not in _FAMILIES]:
            raise ValueError(f"unknown likelihood {unknown[0]!r}; see the class docstring for the names")
        self.families = sorted(set(families))
        self.log_degrees = nn.Parameter(torch.full((len(families),), FIRST_LOG_DEGREES))
        constants = {
            "centre": centre or [0.0] * len(families),
            "stretch": stretch or [1.0] * len(families),
            "family": [self.families.index(name) for name in families],
            "scaled": [name not in ("poisson", "events") for name in families],
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def degrees(self) -> Tensor:
        """The Student-t's degrees of freedom (channels,)."""
        return degrees_of(self.log_degrees)

    def forward(self, value: Tensor, location: Tensor, scale: Tensor, channel: Tensor, extra: Tensor) -> Tensor:
        """The log density (..., cells). `location` and `scale` are (..., cells), and the others (cells,)."""
        total = torch.zeros_like(location)
        for index, family in enumerate(self.families):
            in_family = self.family[channel] == index
            units = self.degrees()[channel], self.centre[channel], self.stretch[channel]
            predicted = Parameters(in_family * location, scale, *units)
            total = total + in_family * _FAMILIES[family](
                in_family * value, predicted, torch.where(in_family, extra, 1)
            )
        return total
