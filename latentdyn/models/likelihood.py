"""The training density of cells from channels of any kinds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.data.panel import Observed
from latentdyn.nn import densities
from latentdyn.nn.densities import Parameters
from latentdyn.nn.likelihoods import degrees_of
from latentdyn.noise_limits import FIRST_LOG_DEGREES
from latentdyn.readings import Channel
from latentdyn.readings.mixture import GAUSSIAN_DEGREES

Method = Callable[[str, Observed[Tensor], Parameters], Tensor]
CONTINUOUS = ("student", "gaussian")


def _variance(family: str, observed: Observed[Tensor], predicted: Parameters) -> Tensor:
    share = 1 - 2 / predicted.degrees if family == "student" else 1.0
    return predicted.scale.square() + share * observed.error.square()


def log_prob(family: str, observed: Observed[Tensor], predicted: Parameters) -> Tensor:
    """The log density (..., cells) of readings of one family, or the log chance of a censored one."""
    if family == "events":
        return densities.point_process(observed.value, predicted.log_rate(), observed.quadrature)
    if family not in CONTINUOUS:
        log_mean = predicted.log_rate() + observed.exposure.log()
        if family == "poisson":
            return densities.poisson(observed.value, log_mean)
        return densities.negative_binomial(observed.value, log_mean, predicted.stretch * predicted.scale)
    offset = observed.value - predicted.location
    variance = _variance(family, observed, predicted)
    student = family == "student"
    exact = densities.student(offset, variance, predicted.degrees) if student else densities.gaussian(offset, variance)
    if not len(cells := observed.censoring.nonzero()[:, 0]):
        return exact
    beyond = -observed.censoring[cells] * offset.index_select(-1, cells) * variance.index_select(-1, cells).rsqrt()
    scores = densities.student_as_normal(beyond, predicted.degrees[cells]) if student else beyond
    return exact.index_copy(-1, cells, torch.special.log_ndtr(scores))


def information(family: str, observed: Observed[Tensor], predicted: Parameters) -> Tensor:
    """The expected curvature (cells,) of minus `log_prob` in the location, for Gauss-Newton steps."""
    if family not in CONTINUOUS:
        mean = predicted.log_rate().exp() * observed.exposure
        excess = 0.0 if family == "poisson" else (predicted.stretch * predicted.scale).square()
        return predicted.stretch.square() * mean / (1 + mean * excess)
    variance = _variance(family, observed, predicted)
    beyond = observed.censoring * (predicted.location - observed.value) * variance.rsqrt()
    hazard = (densities.gaussian(beyond, torch.ones_like(beyond)) - torch.special.log_ndtr(beyond)).exp()
    share = torch.where(observed.censoring != 0, (hazard * (hazard + beyond)).clamp(0, 1), 1.0)
    if family == "student":
        share = share * (predicted.degrees + 1) / (predicted.degrees + 3)
    return share / variance


class CellMisfits(NamedTuple):
    """Per cell: minus the log density, its derivative in the location, and its expected curvature."""

    misfit: Tensor
    derivative: Tensor
    curvature: Tensor


class ChannelLikelihood(nn.Module):
    """Hands each cell to its channel's family, and holds the Student-t's degrees of freedom."""

    base: Tensor
    stretch: Tensor
    shaped: Tensor
    group: Tensor

    def __init__(self, channels: Sequence[Channel]) -> None:
        super().__init__()
        self.channels = list(channels)
        self.families = sorted({channel.family for channel in channels})
        self.log_degrees = nn.Parameter(torch.full((len(channels),), FIRST_LOG_DEGREES))
        constants = {
            "base": [channel.log_rate[0] for channel in channels],
            "stretch": [channel.log_rate[1] for channel in channels],
            "shaped": [float(channel.shaped) for channel in channels],
            "group": [self.families.index(channel.family) for channel in channels],
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def degrees(self) -> np.ndarray:
        """The degrees of freedom (channels,). A family other than the Student-t gets a Gaussian's."""
        learned = degrees_of(self.log_degrees).detach().cpu().numpy().astype(float)
        return np.where([channel.family == "student" for channel in self.channels], learned, GAUSSIAN_DEGREES)

    def forward(self, observed: Observed[Tensor], channel: Tensor, location: Tensor, scale: Tensor) -> Tensor:
        """The log density (..., cells) of each reading. `location` and `scale` are (..., cells)."""
        return self._each(log_prob, observed, channel, location, scale)

    def quadratic(self, observed: Observed[Tensor], channel: Tensor, location: Tensor, scale: Tensor) -> CellMisfits:
        """What a Gauss-Newton step in the `location` (cells,) needs."""
        with torch.enable_grad():
            location = location.detach().requires_grad_()
            misfit = -self(observed, channel, location, scale)
            (derivative,) = torch.autograd.grad(misfit.sum(), location)
        curvature = self._each(information, observed, channel, location, scale)
        return CellMisfits(misfit.detach(), derivative, curvature.detach())

    def _each(
        self, method: Method, observed: Observed[Tensor], channel: Tensor, location: Tensor, scale: Tensor
    ) -> Tensor:
        constants = [part.index_select(0, channel) for part in (degrees_of(self.log_degrees), self.base, self.stretch)]
        predicted = Parameters(location, scale, *constants)
        if len(self.families) == 1:
            return method(self.families[0], observed, predicted)
        total = torch.zeros_like(location)
        group = self.group.index_select(0, channel)
        for number, family in enumerate(self.families):
            cells = (group == number).nonzero()[:, 0]
            of_group = Parameters(*(part.index_select(-1, cells) for part in predicted))
            total = total.index_copy(-1, cells, method(family, observed.where(cells), of_group))
        return total
