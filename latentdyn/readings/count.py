"""Counts, which may be rates of an exposure."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import scipy
from scipy import special

from latentdyn.data.panel import Encoded, Observed
from latentdyn.noise_limits import LOG_RATE_RANGE
from latentdyn.readings import negative_binomial, shifted_log
from latentdyn.readings.base import Asked, Channel, Column, Declared, Tails
from latentdyn.readings.mixture import Mixture

Array = np.ndarray
MOST_POISSON_DISPERSION = 1.3  # a variance up to this many times a Poisson's is put down to chance
SMALL_COUNT = 3  # below this mean, the shifted log is a biased guess of the log rate
# Where a smaller share of the counts is above zero, the structural model takes some of those for spikes.
RARE_COUNTS = 0.2
LEAST_SCALE = 0.05  # of the log rate, so that nearly constant counts are not magnified


class Gamma(NamedTuple):
    """The distribution of the expected count in each cell."""

    mean: Array
    shape: Array

    def quantiles(self, levels: Array) -> Array:
        return special.gammaincinv(self.shape, levels) * self.mean / self.shape

    def of_counts(self) -> tuple[Array, Array]:
        """SciPy's two parameters of the negative binomial that a Poisson with such a mean follows."""
        return self.shape, np.minimum(self.shape / (self.shape + self.mean), 1 - 1e-15)


@dataclass(frozen=True, kw_only=True)
class Count(Channel):
    """A Poisson whose log rate is the location. With the rate uncertain, it predicts a negative binomial.

    The encoders and the structural model read log(count / exposure + `shift`). For small counts that is a biased log
    rate.

    Attributes:
        lift: Undoes that bias at the usual rate.
        clustering: The log of the mean rate over that of Poisson counts with the same shifted logs. With it the bias of
            the structural model's estimates is undone at every rate. It is None for large counts, and for `RARE_COUNTS`
            ones.
    """

    kind: ClassVar[str] = "count"
    families: ClassVar[tuple[str, ...]] = ("poisson", "negative_binomial")
    shaped: ClassVar[bool] = False
    may_repeat: ClassVar[bool] = True
    shift: float = 0.0
    lift: float = 0.0
    clustering: float | None = None

    @classmethod
    def fit(cls, column: Column, choice: Declared) -> "Count":
        exposure = _exposures(column)
        rates = column.values / exposure
        usual = float(np.median(exposure))
        shift = shifted_log.SHIFT / usual
        lift = 0.0
        clustering = None
        if 0 < column.values.mean() < SMALL_COUNT:
            smooth = scipy.ndimage.uniform_filter1d(np.log(usual * (rates + shift)), 9)
            mean = usual * np.average(rates, weights=exposure)
            lift = math.log(mean / np.exp(smooth).mean())
            if np.mean(column.values > 0) >= RARE_COUNTS:
                clustering = math.log(mean / np.exp(shifted_log.log_expected(smooth)).mean())
        family = choice.family or ("poisson" if _dispersion(column) < MOST_POISSON_DISPERSION else "negative_binomial")
        channel = cls(name=column.name, family=family, shift=shift, lift=lift, clustering=clustering).standardised(
            rates
        )
        return dataclasses.replace(channel, scale=max(channel.scale, LEAST_SCALE))

    @property
    def log_rate(self) -> tuple[float, float]:
        return self.centre + self.lift, self.scale

    def scaled(self, readings: Array) -> Array:
        return (np.log(readings + self.shift) - self.centre) / self.scale

    def decode(self, values: Array) -> Array:
        return np.exp(self.centre + self.scale * np.asarray(values, float)) - self.shift

    def location_given(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        if self.clustering is None:
            return mean, variance
        log_exposure = math.log(shifted_log.SHIFT / self.shift)
        log_count, doubt = shifted_log.log_expected_given(
            self.centre + self.scale * mean.astype(float) + log_exposure, self.scale**2 * variance.astype(float)
        )
        log_rate = log_count - log_exposure + self.clustering
        return (log_rate - self.log_rate[0]) / self.scale, doubt / self.scale**2

    def location_of(self, signal: Array) -> Array:
        """The signal is the rate. One that is not positive is taken as very small."""
        floor = 1e-6 * self.spread
        return (np.log(np.logaddexp(0, signal / floor) * floor + 1e-3 * floor) - self.log_rate[0]) / self.scale

    def signal_at(self, location: Array) -> Array:
        return np.exp(self.log_rate[0] + (self.scale * location).clip(*LOG_RATE_RANGE))

    def encode(self, column: Column) -> Encoded:
        exposures = _exposures(column)
        given = None if column.exposures is None else exposures
        return Encoded(self.scaled(column.values / exposures), counts=column.values, exposures=given)

    def reading(self, observed: Observed[Array]) -> Array:
        return observed.value

    def _gamma(self, predicted: Mixture, observed: Observed[Array]) -> Gamma:
        """The components' rates are what is averaged, so their disagreement raises the location."""
        centre, between, within = predicted.pooled()
        mean = self.signal_at(centre + np.minimum(self.scale * between / 2, np.sqrt(between))) * observed.exposure
        return Gamma(mean, 1 / (self.scale**2 * (between + within)).clip(1e-9, 100))

    def moments(self, predicted: Mixture, observed: Observed[Array]) -> tuple[Array, Array]:
        mean, shape = self._gamma(predicted, observed)
        return mean, np.sqrt(mean + mean**2 / shape)

    def quantiles(self, predicted: Mixture, observed: Observed[Array], levels: Array) -> Array:
        return negative_binomial.quantiles(levels, *self._gamma(predicted, observed).of_counts())

    def tails(self, predicted: Mixture, observed: Observed[Array]) -> Tails:
        counts = self._gamma(predicted, observed).of_counts()
        below = scipy.stats.nbinom.cdf(observed.value - 1, *counts)
        above = scipy.stats.nbinom.sf(observed.value, *counts)
        return Tails(below, np.maximum(1 - below - above, 0), above)

    def log_density(self, predicted: Mixture, observed: Observed[Array]) -> Array:
        return scipy.stats.nbinom.logpmf(observed.value, *self._gamma(predicted, observed).of_counts())

    def _wants_rates(self, asked: Asked) -> bool:
        return not asked.noise

    def summary(self, predicted: Sequence[Mixture], asked: Asked, levels: Array) -> Array:
        if not self._wants_rates(asked):
            return super().summary(predicted, asked, levels)
        rates = self._gamma(predicted[0], self.expected(asked))
        return np.vstack([rates.mean, rates.mean / np.sqrt(rates.shape), rates.quantiles(levels[:, None])])

    def paths(
        self, predicted: Sequence[Mixture], asked: Asked, levels: Sequence[Array], rng: np.random.Generator
    ) -> Array:
        rates = self._gamma(predicted[0], self.expected(asked)).quantiles(levels[0])
        return rates if self._wants_rates(asked) else rng.poisson(rates.clip(max=1e15)).astype(float)


def _exposures(column: Column) -> Array:
    return (
        np.ones(len(column.values)) if column.exposures is None else np.where(column.exposures > 0, column.exposures, 1)
    )


def _dispersion(column: Column) -> float:
    """How far each rate strays from the mean of its two neighbours, in units of what a Poisson would."""
    exposure = _exposures(column)
    rates = column.values / exposure
    stray = (rates[1:-1] - (rates[:-2] + rates[2:]) / 2) ** 2
    chance = (rates[:-2] + rates[1:-1] + rates[2:]) / 3 * (1 / exposure[1:-1] + 0.5 / exposure[2:])
    inside = (column.series[:-2] == column.series[2:]) & (chance > 0)
    return float(np.minimum(stray[inside] / chance[inside], 10).mean()) if inside.any() else math.inf
