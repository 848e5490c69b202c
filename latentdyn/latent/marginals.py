"""The predictive distribution of each cell of one channel, in the user's units."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from latentdyn.data.channels import Channel

Array = np.ndarray
TAIL = 1e-3  # moments leave out what lies beyond this share at each end, which heavy tails would dominate
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)


@dataclass(frozen=True)
class _Cells:
    channel: Channel
    degrees: float
    location: Array
    scale: Array
    extra: Array | float


class Continuous(_Cells):
    """A Student-t on the model's scale, seen through the channel's link. `extra` holds error bars."""

    @property
    def width(self) -> Array:
        return np.hypot(self.scale, self.extra)

    def reading(self, value: Array) -> Array:
        """A value as the likelihood takes it, in the user's units."""
        return self.channel.decode(value)

    def quantile(self, level: Array | float) -> Array:
        return self.channel.decode(self.location + self.width * special.stdtrit(self.degrees, level))

    def moments(self) -> tuple[Array, Array]:
        nodes = special.stdtrit(self.degrees, special.ndtr(_NODES).clip(TAIL, 1 - TAIL))
        weights = _WEIGHTS / _WEIGHTS.sum()
        middle, width = self.channel.decode(self.location), self.width
        if self.channel.link != "log" and not self.channel.floored:
            return middle, self.channel.scale * width * math.sqrt(weights @ nodes**2)
        first, second = np.zeros((2, *middle.shape))
        for node, weight in zip(nodes, weights):
            offset = self.channel.decode(self.location + width * node) - middle
            first, second = first + weight * offset, second + weight * offset**2
        return middle + first, np.sqrt(np.maximum(second - first**2, 0))

    def tails(self, value: Array) -> tuple[Array, Array]:
        """P(below the value) and P(above it)."""
        z = (value - self.location) / self.width
        smaller = special.stdtr(self.degrees, -np.abs(z))
        return np.where(z < 0, smaller, 1 - smaller), np.where(z < 0, 1 - smaller, smaller)

    def log_density(self, value: Array) -> Array:
        log_slope = np.log(self.channel.slope(self.reading(value)))
        return stats.t.logpdf(value, self.degrees, self.location, self.width) + log_slope


class Counts(_Cells):
    """A Poisson whose rate is uncertain: a negative binomial. `extra` holds exposures."""

    @property
    def mean(self) -> Array:
        log_rate = self.channel.base + (self.channel.scale * self.location).clip(-30, 20)
        return np.exp(log_rate) * self.extra

    @property
    def shape(self) -> Array:
        return 1 / ((self.channel.scale * self.scale) ** 2).clip(1e-9, 100)

    def _parameters(self) -> tuple[Array, Array]:
        return self.shape, np.minimum(self.shape / (self.shape + self.mean), 1 - 1e-15)

    def reading(self, value: Array) -> Array:
        return value

    def quantile(self, level: Array | float) -> Array:
        """SciPy's search is slow, so it is left only the cells where a skewed normal's guess proves wrong."""
        level, shape, chance = np.broadcast_arrays(level, *self._parameters())
        z, (mean, sd) = special.ndtri(level), self.moments()
        count = np.round(mean + sd * z + (2 / chance - 1) * (z**2 - 1) / 6).clip(min=0)
        below = np.where(count > 0, special.betainc(shape, np.maximum(count, 1), chance), 0)
        wrong = ~((below < level) & (level <= special.betainc(shape, count + 1, chance)))
        count[wrong] = stats.nbinom.ppf(level[wrong], shape[wrong], chance[wrong])
        return count

    def moments(self) -> tuple[Array, Array]:
        return self.mean, np.sqrt(self.mean + self.mean**2 / self.shape)

    def tails(self, value: Array) -> tuple[Array, Array]:
        return stats.nbinom.cdf(value - 1, *self._parameters()), stats.nbinom.sf(value, *self._parameters())

    def log_density(self, value: Array) -> Array:
        return stats.nbinom.logpmf(value, *self._parameters())


class Rates(Counts):
    """The rate behind a count, without the Poisson noise: a gamma distribution."""

    def quantile(self, level: Array | float) -> Array:
        return special.gammaincinv(self.shape, level) * self.mean / self.shape

    def moments(self) -> tuple[Array, Array]:
        return self.mean, self.mean / np.sqrt(self.shape)


Marginal = Continuous | Counts


def marginal(channel: Channel, degrees: float, location: Array, scale: Array, extra: Array | float) -> Marginal:
    return (Counts if channel.discrete else Continuous)(channel, degrees, location, scale, extra)


def pinball(truth: Array, quantiles: Array, levels: Array) -> Array:
    """Twice the mean quantile loss per cell. Over evenly spread `levels` it is the CRPS."""
    miss = truth - quantiles
    return 2 * np.maximum(levels[:, None] * miss, (levels[:, None] - 1) * miss).mean(0)
