"""The likelihood of readings about a solved path, in NumPy. `models.likelihood` is its twin for torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from latentdyn.data.panel import Observed
from latentdyn.noise_limits import LEAST_DEGREES, LOG_RATE_RANGE, MOST_LOG_DEGREES
from latentdyn.readings import Channel

Array = np.ndarray


def degrees_of(log_degrees: Array) -> Array:
    """A Student-t's degrees of freedom, from the unbounded number that is fitted."""
    return LEAST_DEGREES + np.exp(np.minimum(log_degrees, MOST_LOG_DEGREES))


class Misfits(NamedTuple):
    """Per cell: minus the log density, its derivative in the location, and its expected curvature."""

    misfit: Array
    derivative: Array
    curvature: Array


@dataclass(frozen=True, eq=False)
class Densities:
    """Those of the `observed` cells, each of which is in the `channel` (cells,) of that number."""

    channels: Sequence[Channel]
    channel: Array
    observed: Observed[Array]

    @cached_property
    def is_plain(self) -> bool:
        """Whether all are Gaussian, without error bars or limits, so that the best noise has a closed form."""
        has_extras = self.observed.error.any() or self.observed.censoring.any()
        return not has_extras and all(channel.family == "gaussian" for channel in self.channels)

    @cached_property
    def _groups(self) -> list[tuple[str, Array | slice, Observed[Array]]]:
        """Each family with its cells and their readings."""
        families = np.array([channel.family for channel in self.channels])
        if (families == families[0]).all():
            return [(families[0], slice(None), self.observed)]
        places = {family: np.flatnonzero(families[self.channel] == family) for family in set(families)}
        return [(family, cells, self.observed.where(cells)) for family, cells in places.items()]

    @cached_property
    def _log_rates(self) -> Array:
        return np.array([channel.log_rate for channel in self.channels])

    def __call__(self, location: Array, noise: Array, log_degrees: Array) -> Misfits:
        """For the `location` (cells,), given each channel's `noise` and `log_degrees`."""
        result = np.empty((3, len(location)))
        for family, cells, observed in self._groups:
            channel = self.channel[cells]
            if family == "gaussian":
                result[:, cells] = _gaussian(observed, location[cells], noise[channel])
            elif family == "student":
                result[:, cells] = _student(observed, location[cells], noise[channel], degrees_of(log_degrees)[channel])
            else:
                base, stretch = self._log_rates[channel].T
                log_mean = base + (stretch * location[cells]).clip(*LOG_RATE_RANGE) + np.log(observed.exposure)
                excess = None if family == "poisson" else (stretch * noise[channel]) ** 2
                misfit, derivative, curvature = _counts(observed.value, log_mean, excess)
                result[:, cells] = misfit, stretch * derivative, stretch**2 * curvature
        return Misfits(*result)


def _gaussian(observed: Observed[Array], location: Array, noise: Array) -> Misfits:
    variance = noise**2 + observed.error**2
    offset = location - observed.value
    derivative = offset / variance
    result = Misfits((offset * derivative + np.log(math.tau * variance)) / 2, derivative, 1 / variance)
    if observed.censoring.any():
        cells = np.flatnonzero(observed.censoring)
        side = observed.censoring[cells]
        spread = np.sqrt(variance[cells])
        inside = side * offset[cells] / spread
        result.misfit[cells] = -special.log_ndtr(inside)
        result.derivative[cells] = -side * _hazard(inside) / spread
        result.curvature[cells] *= _share_of_information(inside)
    return result


def _student(observed: Observed[Array], location: Array, noise: Array, degrees: Array) -> Misfits:
    variance = noise**2 + (1 - 2 / degrees) * observed.error**2
    offset = location - observed.value
    constant = special.betaln(degrees / 2, 0.5) + np.log(degrees * variance) / 2
    misfit = constant + (degrees + 1) / 2 * np.log1p(offset**2 / (degrees * variance))
    derivative = (degrees + 1) * offset / (degrees * variance + offset**2)
    result = Misfits(misfit, derivative, (degrees + 1) / (degrees + 3) / variance)
    if observed.censoring.any():
        cells = np.flatnonzero(observed.censoring)
        side = observed.censoring[cells]
        inside = side * offset[cells] / np.sqrt(variance[cells])
        beyond = -np.log(special.stdtr(degrees[cells], inside) + 1e-300)
        result.derivative[cells] = -side * np.exp(beyond - misfit[cells])
        result.misfit[cells] = beyond
        result.curvature[cells] *= _share_of_information(inside)
    return result


def _hazard(inside: Array) -> Array:
    """The normal density over its distribution function."""
    return math.sqrt(2 / math.pi) / special.erfcx(-inside / math.sqrt(2))


def _share_of_information(inside: Array) -> Array:
    """What a censored reading says beside an exact one, if the location has this z-score on its side."""
    hazard = _hazard(inside)
    return (hazard * (hazard + inside)).clip(0, 1)


def _counts(count: Array, log_mean: Array, excess: Array | None) -> Misfits:
    """In the log of the mean: a Poisson, or a negative binomial whose rate has the relative variance `excess`."""
    mean = np.exp(log_mean)
    if excess is None:
        return Misfits(mean - count * log_mean + special.gammaln(count + 1), mean - count, mean)
    shape = 1 / (excess + 1e-8)
    ways = -special.betaln(shape, count + 1) - np.log(count + shape)
    misfit = (count + shape) * np.log1p(mean / shape) - count * (log_mean - np.log(shape)) - ways
    return Misfits(misfit, (mean - count) / (1 + mean / shape), mean / (1 + mean / shape))
