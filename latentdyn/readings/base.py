"""What every kind of reading provides, and the values that pass in and out of one."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import special

from latentdyn.data.panel import Encoded, Observed
from latentdyn.readings.mixture import Mixture

Array = np.ndarray


@dataclass(frozen=True)
class Column:
    """One of the user's columns, in the user's units. Every array is (rows,), sorted by series and time.

    Attributes:
        values: NaN where unread. Counts are raw, and not divided by their exposures.
        errors: The readings' standard deviations, if they have any.
        exposures: What counts are rates of, if anything.
        censoring: -1 where the truth is known only to lie below the value, +1 above it, and else 0.
    """

    name: str
    values: Array
    series: Array
    time: Array
    errors: Array | None = None
    exposures: Array | None = None
    censoring: Array | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def take(self, rows: Array) -> "Column":
        """The same column with only some of its rows."""
        parts: dict[str, Any] = {
            name: field[rows] for name, field in vars(self).items() if isinstance(field, np.ndarray)
        }
        return dataclasses.replace(self, **parts)

    def without_gaps(self) -> "Column":
        """Only the rows that hold a reading."""
        return self.take(~np.isnan(self.values))

    def changes(self) -> Array:
        """The differences between successive values of one series."""
        return np.diff(self.values)[np.diff(self.series) == 0]


class Declared(NamedTuple):
    """What the user settled about a column. Whatever is None is chosen from the data."""

    kind: str | None = None
    family: str | None = None
    link: str | None = None
    bounds: tuple[float | None, float | None] | None = None


class Contradiction(NamedTuple):
    """The `rows` (rows,) of a column that contradict a guess, the guess in words, and the reading without it."""

    rows: Array
    guess: str
    relaxed: "Reading"


class Asked(NamedTuple):
    """The times at which a column is wanted: `series`, `time` and `exposure` are (queries,).

    `known` holds the column's readings. If `noise` is False, the signal is wanted and not a new reading of it.
    """

    known: Column
    series: Array
    time: Array
    exposure: Array
    noise: bool

    def where(self, queries: Array) -> "Asked":
        """The same for some of the queries."""
        return self._replace(series=self.series[queries], time=self.time[queries], exposure=self.exposure[queries])


class Tails(NamedTuple):
    """The chances (cells,) of a reading below the observed one, exactly at it, and above it."""

    below: Array
    at: Array
    above: Array

    def surprise(self) -> Array:
        """-log10 of the chance of a reading so far out, on either side."""
        return -np.log10((2 * np.minimum(self.below, self.above) + self.at).clip(1e-300, 1))

    def normal_score(self) -> Array:
        """The standard normal value with the same chance below it. Half of the chance of a tie counts as below."""
        smaller = (np.minimum(self.below, self.above) + self.at / 2).clip(1e-300, 0.5)
        return np.sign(self.above - self.below) * special.ndtri(smaller)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """A fitted kind of reading for one of the user's columns.

    The models predict a `Mixture` for each of its `channels`, on a scale where the training data are near the
    standard normal. Nearly every kind has one channel and derives from `Channel`. A kind that is `guessed` was
    recognised in the training data and not declared, so later readings outrank it.
    """

    kind: ClassVar[str]  # what `kinds=` and the model file call it
    families: ClassVar[tuple[str, ...]] = ("student", "gaussian")  # its likelihoods, the default first
    may_repeat: ClassVar[bool] = False  # whether a long run of equal readings is usual, and no sign of a stuck sensor
    name: str
    guessed: bool = False

    @classmethod
    def recognises(cls, column: Column) -> bool:
        """Whether a sample of an undeclared column, without gaps, is plainly of this kind."""
        return False

    @classmethod
    def fit(cls, column: Column, choice: Declared) -> "Reading":
        """Take the scales from a sample of the column without gaps."""
        raise NotImplementedError

    @property
    def channels(self) -> tuple["Channel", ...]:
        """What the models predict in place of the column."""
        raise NotImplementedError

    def describe(self) -> str:
        """How `fit` reports the kind. Plain continuous readings need no words."""
        return self.kind.replace("_", " ")

    def contradictions(self, column: Column) -> Iterator[Contradiction]:
        """Each thing that was guessed of this reading, tested on a column without gaps."""
        return iter(())

    def doubts(self, column: Column) -> Iterator[str]:
        """What else in a column without gaps deserves a warning, as the rest of a sentence about the channel."""
        return iter(())

    def proportional(self, lowest: float) -> Self:
        """This kind for a signal that is known exactly, so that its link shapes only the noise."""
        return self

    def with_spread_of(self, other: "Reading") -> Self:
        """This reading with its errors measured in the unit of an `other` one of the same column."""
        return self

    def with_scales_of(self, other: "Reading") -> Self:
        """This reading with the centre and the scale of an `other` one of the same column."""
        raise NotImplementedError

    def encoded(self, column: Column) -> Sequence[Encoded]:
        """The column on the model's scale, for each of the `channels`."""
        raise NotImplementedError

    def joined(self, values: Sequence[Array]) -> Array:
        """The column in the user's units, from a value on the model's scale for each of the `channels`."""
        raise NotImplementedError

    def difference(self, first: Array, second: Array) -> Array:
        """By how much the `first` values exceed the `second`, in the user's units."""
        return first - second

    def summary(self, predicted: Sequence[Mixture], asked: Asked, levels: Array) -> Array:
        """The mean, the standard deviation and the quantiles at `levels`, as (2 + levels, queries)."""
        raise NotImplementedError

    def paths(
        self, predicted: Sequence[Mixture], asked: Asked, levels: Sequence[Array], rng: np.random.Generator
    ) -> Array:
        """Samples (paths, queries), from each channel's cells (paths, queries) and the uniform levels to take."""
        raise NotImplementedError

    def log_densities(self, predicted: Sequence[Mixture], observed: Sequence[Observed]) -> Array:
        """The log density (cells,) of the readings in the user's units, or their log chance where they have one."""
        raise NotImplementedError

    def residuals(self, predicted: Sequence[Mixture], observed: Sequence[Observed]) -> Array:
        """How far (cells,) the readings lie above what was predicted, in standard deviations."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Channel(Reading):
    """A kind of reading that the models predict as one number, `(link(reading) - centre) / scale`.

    Attributes:
        family: The likelihood, one of `families`.
        spread: The readings' standard deviation in their own units, which weighs channels against each other.
    """

    shaped: ClassVar[bool] = True  # whether a second component may add skew or a second mode
    calibrated: ClassVar[bool] = True  # whether scaling its intervals leaves its mean and its chances sound
    family: str
    centre: float = 0.0
    scale: float = 1.0
    spread: float = 1.0

    @property
    def channels(self) -> tuple["Channel", ...]:
        return (self,)

    @property
    def usual_error(self) -> float:
        """The error bar, on the model's scale, that a new reading is taken to have."""
        return 0.0

    @property
    def errors_are_whole(self) -> bool:
        """Whether its error bars are all of its noise, so that no more is fitted."""
        return False

    @property
    def log_rate(self) -> tuple[float, float]:
        """For counts, the log rate at location 0 and its derivative. Other kinds have the derivative 0."""
        return 0.0, 0.0

    @property
    def emphasis(self) -> float | None:
        """How fast the log of a reading's weight in training grows with its location; None for equal weights."""
        return None

    @property
    def explosive(self) -> bool:
        """Whether the mean grows exponentially with the spread, so that the spread must be limited."""
        return False

    @property
    def drawable(self) -> bool:
        """Whether a reading is its location plus scaled noise, so that a draw of it can be differentiated."""
        return False

    def scaled(self, readings: Array) -> Array:
        """From the user's units to the model's scale."""
        raise NotImplementedError

    def decode(self, values: Array) -> Array:
        """From the model's scale to the user's units. It never falls."""
        raise NotImplementedError

    def location_given(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The mean and the variance of the location, given those of what the `scaled` readings are on average."""
        return mean, variance

    def location_of(self, signal: Array) -> Array:
        """The location at which the noise-free signal has the given value."""
        return self.scaled(signal)

    def signal_at(self, location: Array) -> Array:
        """The inverse of `location_of`."""
        return self.decode(location)

    def encode(self, column: Column) -> Encoded:
        """The column on the model's scale."""
        raise NotImplementedError

    def reading(self, observed: Observed[Array]) -> Array:
        """What was read, in the user's units."""
        return self.decode(observed.value)

    def moments(self, predicted: Mixture, observed: Observed[Array]) -> tuple[Array, Array]:
        """The mean and the standard deviation (cells,) of a reading with the `observed` error bar or exposure."""
        raise NotImplementedError

    def quantiles(self, predicted: Mixture, observed: Observed[Array], levels: Array) -> Array:
        """As `moments`, at `levels` that broadcast against the cells."""
        raise NotImplementedError

    def tails(self, predicted: Mixture, observed: Observed[Array]) -> Tails:
        """Where each reading lies in its predictive distribution."""
        raise NotImplementedError

    def log_density(self, predicted: Mixture, observed: Observed[Array]) -> Array:
        """As `Reading.log_densities`."""
        raise NotImplementedError

    def log_derivatives(self, observed: Observed[Array]) -> Array:
        """What turns a log density on the model's scale into one (cells,) in the user's units."""
        return np.zeros(len(observed.value))

    def expected(self, asked: Asked) -> Observed[Array]:
        """The error bar and the exposure that the asked readings would have."""
        return Observed.blank(asked.exposure, self.usual_error * asked.noise)

    def encoded(self, column: Column) -> Sequence[Encoded]:
        return (self.encode(column),)

    def joined(self, values: Sequence[Array]) -> Array:
        return self.decode(values[0])

    def summary(self, predicted: Sequence[Mixture], asked: Asked, levels: Array) -> Array:
        (mixture,) = predicted
        expected = self.expected(asked)
        return np.vstack([*self.moments(mixture, expected), self.quantiles(mixture, expected, levels[:, None])])

    def paths(
        self, predicted: Sequence[Mixture], asked: Asked, levels: Sequence[Array], rng: np.random.Generator
    ) -> Array:
        return self.quantiles(predicted[0], self.expected(asked), levels[0])

    def log_densities(self, predicted: Sequence[Mixture], observed: Sequence[Observed]) -> Array:
        return self.log_density(predicted[0], observed[0])

    def residuals(self, predicted: Sequence[Mixture], observed: Sequence[Observed]) -> Array:
        return self.tails(predicted[0], observed[0]).normal_score()

    def with_spread_of(self, other: Reading) -> Self:
        return dataclasses.replace(self, spread=other.channels[0].spread)

    def with_scales_of(self, other: Reading) -> Self:
        return dataclasses.replace(self, centre=other.channels[0].centre, scale=other.channels[0].scale)

    def standardised(self, readings: Array) -> Self:
        """This channel with the centre, the scale and the spread of the `readings`."""
        centre, scale = centre_and_scale(dataclasses.replace(self, centre=0.0, scale=1.0).scaled(readings))
        return dataclasses.replace(self, centre=centre, scale=scale, spread=centre_and_scale(readings)[1])


def centre_and_scale(values: Array) -> tuple[float, float]:
    """The mean and the standard deviation, with gross errors pulled in to the bulk of the data.

    Values that differ only by rounding are a constant, which gets a ten-thousandth of its size as its scale.
    """
    low, lower, upper, high = np.quantile(values, [0.005, 0.1, 0.9, 0.995])
    reach = 3 * (upper - lower) or math.inf
    for tame in (np.clip(values, max(low, lower - reach), min(high, upper + reach)), values):
        if np.ptp(tame) > 16 * np.spacing(np.abs(tame).max()):
            return float(tame.mean()), float(tame.std())
    return float(values.mean()), 1e-4 * (abs(float(values.mean())) or 1.0)
