"""Directions and other readings that wrap round."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from latentdyn.data.panel import Encoded, Observed
from latentdyn.readings.base import Asked, Channel, Choice, Column, Reading
from latentdyn.readings.continuous import Continuous
from latentdyn.readings.mixture import Mixture

Array = np.ndarray
RADIAL_NODES = 48


@dataclass(frozen=True, kw_only=True)
class Angle(Reading):
    """The direction of a point whose `cosine` and `sine` are two continuous channels.

    Readings run from `start` for one `turn`: 360 for degrees, or 2π.
    """

    kind: ClassVar[str] = "angle"
    cosine: Continuous
    sine: Continuous
    start: float
    turn: float

    @classmethod
    def recognises(cls, column: Column) -> bool:
        """Whether the readings fill one turn, and changes of nearly a full one are commoner than those of half."""
        turn, values = _turn(column), column.values
        changes = np.abs(column.changes()) / turn
        full, half = (changes > 7 / 8).sum(), (np.abs(changes - 0.5) < 1 / 16).sum()
        start = -turn / 2 * (values.min() < 0)
        return bool(start <= values.min() and values.max() <= start + turn and full >= max(5, half))

    @classmethod
    def fit(cls, column: Column, choice: Choice) -> "Angle":
        turn = _turn(column)
        plain, radians = (
            Continuous(name=column.name, family=choice.family or "student"),
            column.values / turn * math.tau,
        )
        cosine, sine = (dataclasses.replace(plain.standardised(part(radians)), spread=1.0) for part in (np.cos, np.sin))
        return cls(name=column.name, cosine=cosine, sine=sine, start=-turn / 2 * bool(radians.min() < 0), turn=turn)

    @property
    def channels(self) -> tuple[Channel, ...]:
        return self.cosine, self.sine

    def with_scales_of(self, other: Reading) -> "Angle":
        cosine, sine = other.channels
        return dataclasses.replace(self, cosine=self.cosine.with_scales_of(cosine), sine=self.sine.with_scales_of(sine))

    def encoded(self, column: Column) -> Sequence[Encoded]:
        radians = column.values * (math.tau / self.turn)
        return Encoded(self.cosine.scaled(np.cos(radians))), Encoded(self.sine.scaled(np.sin(radians)))

    def _in_range(self, radians: Array) -> Array:
        return (radians * self.turn / math.tau - self.start) % self.turn + self.start

    def joined(self, values: Sequence[Array]) -> Array:
        return self._in_range(np.arctan2(self.sine.decode(values[1]), self.cosine.decode(values[0])))

    def difference(self, first: Array, second: Array) -> Array:
        return (first - second + self.turn / 2) % self.turn - self.turn / 2

    def _moments(self, predicted: Sequence[Mixture]) -> list[tuple[Array, Array]]:
        """The mean and the standard deviation of the cosine and of the sine."""
        pooled = (mixture.pooled() for mixture in predicted)
        singles = (Mixture.single(c, b + w, mixture.degrees) for (c, b, w), mixture in zip(pooled, predicted))
        return [mixture.moments(channel.decode) for channel, mixture in zip(self.channels, singles)]

    def summary(self, predicted: Sequence[Mixture], asked: Asked, levels: Array) -> Array:
        """Quantiles are offsets from the mean direction, so an interval may run from 350 through 0 to 10."""
        (x, x_sd), (y, y_sd) = self._moments(predicted)
        direction = np.arctan2(y, x)
        across = np.hypot(x_sd * np.sin(direction), y_sd * np.cos(direction)) / (np.hypot(x, y) + 1e-9)
        uniform = math.pi * np.abs(2 * levels - 1)[:, None]
        offsets = (across * special.ndtri(levels)[:, None]).clip(-uniform, uniform)
        std = np.minimum(across, math.pi / math.sqrt(3)) * self.turn / math.tau
        return np.vstack([self._in_range(direction), std, self._in_range(direction + offsets)])

    def paths(
        self, predicted: Sequence[Mixture], asked: Asked, levels: Sequence[Array], rng: np.random.Generator
    ) -> Array:
        return self.joined([mixture.quantiles(level) for mixture, level in zip(predicted, levels)])

    def log_densities(self, predicted: Sequence[Mixture], observed: Sequence[Observed]) -> Array:
        """The density of the point, integrated along the ray in the reading's direction.

        The nodes are quantiles of a Cauchy distribution about the likeliest radius, which suits any width.
        """
        ray = np.array([channel.decode(seen.value) for channel, seen in zip(self.channels, observed)])
        mean, std = np.swapaxes(self._moments(predicted), 0, 1)
        width = ((ray / std) ** 2).sum(0) ** -0.5
        peak = np.maximum(width**2 * (ray * mean / std**2).sum(0), 0)
        first = np.arctan(-peak / width)
        step, terms = (math.pi / 2 - first) / RADIAL_NODES, []
        for node in range(RADIAL_NODES):
            slope = np.tan(first + (node + 0.5) * step)
            radius = peak + width * slope
            parts = zip(self.channels, predicted, radius * ray)
            point = sum(
                mixture.log_density(channel.scaled(at)) - math.log(channel.scale) for channel, mixture, at in parts
            )
            terms.append(point + np.log(radius * width * (1 + slope**2) * step))
        return special.logsumexp(terms, 0) + math.log(math.tau / self.turn)


def _turn(column: Column) -> float:
    return math.tau if str(column.attributes.get("units", "")).lower().startswith("rad") else 360.0
