"""Directions and other readings that wrap round."""

import dataclasses
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from latentdyn.data.panel import Encoded, Observed
from latentdyn.readings.base import Asked, Channel, Column, Declared, Reading
from latentdyn.readings.continuous import Continuous
from latentdyn.readings.mixture import Mixture
from latentdyn.units import unit_of

Array = np.ndarray
RADIAL_NODES = 48  # of the integral over the radius, in the density of a direction
ANGULAR_UNIT = re.compile(r"(?i)(°|º|deg(rees?)?|rad(ians?)?)[ _.]?(t|true|n|north|e|east|m|mag|magnetic)?")
ANGULAR_NAME = re.compile(r"(?i)dir(ection|n)?(?![a-z])|(?<![a-z])wd(?![a-z])|heading|azimuth|angle|longitude")
FEWEST_DIRECTIONS = 5  # of a direction; fewer are the settings of a switch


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
        """Whether the readings fill one turn, jump between its ends, and seem to be of a direction.

        A heater that draws 8 W or 340 W jumps too. So the unit or the name must be an angle's, or else the readings
        must crowd up to both ends of the turn, as those of a direction do that passes through north.
        """
        turn = _turn(column)
        values = column.values
        changes = np.abs(column.changes()) / turn
        full = (changes > 7 / 8).sum()
        half = (np.abs(changes - 0.5) < 1 / 16).sum()
        start = -turn / 2 * (values.min() < 0)
        if not (start <= values.min() and values.max() <= start + turn and full >= max(5, half)):
            return False
        if unit := unit_of(column.attributes):
            return bool(ANGULAR_UNIT.fullmatch(unit))
        shares = (values - start) / turn
        return bool(ANGULAR_NAME.search(column.name)) or (_crowd_at_zero(shares) and _crowd_at_zero(1 - shares))

    @classmethod
    def fit(cls, column: Column, choice: Declared) -> "Angle":
        turn = _turn(column)
        plain = Continuous(name=column.name, family=choice.family or "student")
        radians = column.values / turn * math.tau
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

    def doubts(self, column: Column) -> Iterator[str]:
        outside = np.abs(column.values - self.start - self.turn / 2) > self.turn / 2
        if self.guessed and outside.any():
            yield (
                f"was taken for an angle in training, but reads {column.values[outside][0]:g}, outside one turn; "
                "if it is none, fit again with kinds='continuous'"
            )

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

    def _direction(self, predicted: Sequence[Mixture]) -> tuple[Array, Array]:
        """The mean direction and the spread across it, in radians."""
        (x, x_sd), (y, y_sd) = self._moments(predicted)
        direction = np.arctan2(y, x)
        return direction, np.hypot(x_sd * np.sin(direction), y_sd * np.cos(direction)) / (np.hypot(x, y) + 1e-9)

    def residuals(self, predicted: Sequence[Mixture], observed: Sequence[Observed]) -> Array:
        direction, across = self._direction(predicted)
        turned = self.difference(self.joined([seen.value for seen in observed]), self._in_range(direction))
        return turned * math.tau / self.turn / np.minimum(across, math.pi / math.sqrt(3))

    def summary(self, predicted: Sequence[Mixture], asked: Asked, levels: Array) -> Array:
        """Quantiles are offsets from the mean direction, so an interval may run from 350 through 0 to 10."""
        direction, across = self._direction(predicted)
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
        step = (math.pi / 2 - first) / RADIAL_NODES
        terms = []
        for node in range(RADIAL_NODES):
            slope = np.tan(first + (node + 0.5) * step)
            radius = peak + width * slope
            parts = zip(self.channels, predicted, radius * ray)
            point = sum(
                mixture.log_density(channel.scaled(at)) - math.log(channel.scale) for channel, mixture, at in parts
            )
            terms.append(point + np.log(radius * width * (1 + slope**2) * step))
        return special.logsumexp(terms, 0) + math.log(math.tau / self.turn)


def _crowd_at_zero(shares: Array) -> bool:
    """Whether readings, as shares of a turn, go on right up to its start, and do not gather about a level near it.

    Of those in the first eighth, an even density puts a quarter below half of their median. A tenth is asked for.
    """
    near = shares[shares <= 1 / 8]
    levels = np.unique(shares)
    if not len(near) or len(levels) < FEWEST_DIRECTIONS:
        return False
    resolution = 1.01 * np.diff(levels).min()
    return bool(np.mean(near <= max(np.median(near) / 2, resolution)) >= 0.1)


def _turn(column: Column) -> float:
    return math.tau if unit_of(column.attributes).lower().startswith("rad") else 360.0
