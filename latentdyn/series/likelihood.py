"""The training density of cells from channels of any kinds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.data.panel import Observed
from latentdyn.nn.densities import Parameters
from latentdyn.nn.likelihoods import FIRST_LOG_DEGREES, degrees_of
from latentdyn.readings import Channel
from latentdyn.readings.mixture import GAUSSIAN_DEGREES

Method = Callable[[Observed[Tensor], Parameters], Tensor]


class Quadratic(NamedTuple):
    """Per cell: minus the log density, its slope in the location, and its expected curvature."""

    misfit: Tensor
    slope: Tensor
    curvature: Tensor


class ChannelLikelihood(nn.Module):
    """Hands each cell to its channel's kind of reading, and holds the Student-t's degrees of freedom."""

    base: Tensor
    stretch: Tensor
    shaped: Tensor
    group: Tensor

    def __init__(self, channels: Sequence[Channel]) -> None:
        super().__init__()
        keys = [(type(channel).log_prob, channel.family) for channel in channels]
        first = dict(zip(keys[::-1], channels[::-1]))
        self.channels, self.spokesmen = list(channels), list(first.values())
        self.log_degrees = nn.Parameter(torch.full((len(channels),), FIRST_LOG_DEGREES))
        constants = {
            "base": [channel.log_rate[0] for channel in channels],
            "stretch": [channel.log_rate[1] for channel in channels],
            "shaped": [float(channel.shaped) for channel in channels],
            "group": [list(first).index(key) for key in keys],
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def degrees(self) -> np.ndarray:
        """The degrees of freedom (channels,). A family other than the Student-t gets a Gaussian's."""
        learned = degrees_of(self.log_degrees).detach().cpu().numpy().astype(float)
        return np.where([channel.family == "student" for channel in self.channels], learned, GAUSSIAN_DEGREES)

    def forward(self, observed: Observed[Tensor], channel: Tensor, location: Tensor, scale: Tensor) -> Tensor:
        """The log density (..., cells) of each reading. `location` and `scale` are (..., cells)."""
        return self._each([kind.log_prob for kind in self.spokesmen], observed, channel, location, scale)

    def quadratic(self, observed: Observed[Tensor], channel: Tensor, location: Tensor, scale: Tensor) -> Quadratic:
        """What a Gauss-Newton step in the `location` (cells,) needs."""
        with torch.enable_grad():
            location = location.detach().requires_grad_()
            misfit = -self(observed, channel, location, scale)
            (slope,) = torch.autograd.grad(misfit.sum(), location)
        curvature = self._each([kind.information for kind in self.spokesmen], observed, channel, location, scale)
        return Quadratic(misfit.detach(), slope, curvature.detach())

    def _each(
        self, methods: Sequence[Method], observed: Observed[Tensor], channel: Tensor, location: Tensor, scale: Tensor
    ) -> Tensor:
        constants = [part.index_select(0, channel) for part in (degrees_of(self.log_degrees), self.base, self.stretch)]
        predicted = Parameters(location, scale, *constants)
        if len(methods) == 1:
            return methods[0](observed, predicted)
        total, group = torch.zeros_like(location), self.group.index_select(0, channel)
        for number, method in enumerate(methods):
            cells = (group == number).nonzero()[:, 0]
            of_group = Parameters(*(part.index_select(-1, cells) for part in predicted))
            total = total.index_copy(-1, cells, method(observed.where(cells), of_group))
        return total
