"""Readings on a continuous scale, which may have error bars and may be censored."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from latentdyn.data.panel import Encoded, Observed
from latentdyn.errors import DataError
from latentdyn.readings.base import Channel, Column, Contradiction, Declared, Reading, Tails
from latentdyn.readings.mixture import SMOOTH, Mixture, Quadrature

Array = np.ndarray
LINKS = ("identity", "log")
ENTRY_ERROR_SHARE = 0.002  # of the readings, which may be entry errors
WIDE_RATIO = 4.0  # the ratio of high to low values below which a log is nearly straight
FEWEST_UNLIKE_SERIES = 4  # of a collection that gets a log scale for its unlike sizes
FAR_SMALLER = 10.0  # the factor by which its smallest series is then unlike most
LOG_HANDICAP = 0.02  # nats per reading by which a log must fit better than no link


@dataclass(frozen=True, kw_only=True)
class Continuous(Channel):
    """A mixture of Student-t or Gaussian components, seen through a link.

    The log link is log(y + `shift`) from 0 to `top`, and goes on straight beyond them. So it takes any reading,
    and no forecast grows exponentially outside the range that was seen.

    Attributes:
        error: The usual error bar, on the model's scale.
        error_is_scale: Whether error bars are a Student-t's scale and not its standard deviation.
        whole_errors: Whether the user takes the error bars for all of the noise.
        signed: Whether predictions on a log scale may be negative.
        relative: Whether the series are of unlike sizes, so that errors count relative to each one's own.
        mirrored: Whether the log link is mirrored about zero, for series of unlike sizes that have either sign.
        floored: Whether predictions are cut off at zero, without the likelihood's knowing.
        censored: Whether any training reading was known only to lie beyond a limit.
    """

    kind: ClassVar[str] = "continuous"
    quadrature: ClassVar[Quadrature] = SMOOTH
    link: str = "identity"
    shift: float = 0.0
    top: float = 0.0
    error: float = 0.0
    error_is_scale: bool = False
    whole_errors: bool = False
    signed: bool = False
    relative: bool = False
    mirrored: bool = False
    floored: bool = False
    censored: bool = False

    @classmethod
    def recognises(cls, column: Column) -> bool:
        return True

    @classmethod
    def fit(cls, column: Column, choice: Declared) -> "Continuous":
        return cls(name=column.name, family=choice.family or cls.families[0]).fitted(column, choice.link)

    def fitted(self, column: Column, link: str | None) -> Self:
        """This channel with the link, the scales and the usual error bar of the `column`."""
        return self._with_link(column, link)._with_scales(column)

    def on_log_scale(self, column: Column) -> Self:
        """This channel on the log scale of a positive `column` that may go on growing."""
        usual, highest = np.quantile(column.values, [0.5, 0.999]).tolist()
        return dataclasses.replace(self, link="log", shift=0.003 * usual, top=4 * highest)._with_scales(column)

    def with_scales_of(self, other: Reading) -> Self:
        """On a log scale the shift goes with them, unless the smallest series of a collection depends on it."""
        channel = super().with_scales_of(other)
        if not isinstance(other, Continuous) or other.link != self.link:
            return channel
        return dataclasses.replace(channel, error=other.error, shift=self.shift if self.relative else other.shift)

    def _with_scales(self, column: Column) -> Self:
        channel = self.standardised(column.values)
        error = 0.0
        if column.errors is not None and not np.isnan(column.errors).all():
            error = float(np.nanmedian(column.errors * channel.derivative(column.values)))
        censoring = channel.encode(column).censoring
        return dataclasses.replace(channel, error=error, censored=censoring is not None and bool(censoring.any()))

    def _with_link(self, column: Column, link: str | None) -> Self:
        """The link under which the changes are the most even in size.

        A shifted log is tried on a skewed positive channel, and on a collection whose series are of unlike sizes.
        """
        values = column.values
        if link == "log" and not (values.min() >= 0 and values.max() > 0):
            raise DataError(f"{self.name!r} has negative or only zero readings, so it cannot take link='log'")
        if link == "identity":
            return self
        lowest, highest = np.quantile(values, [ENTRY_ERROR_SHARE, 0.999])
        relative = self._relative_log(column)
        tame = np.clip(values, lowest if relative and relative.mirrored else max(lowest, 0), highest)

        def misfit(channel: Continuous) -> float:
            changes = np.abs(dataclasses.replace(column, values=channel.scaled(tame)).changes())
            size = math.log(changes.mean() + 1e-300) if len(changes) else 0.0
            return size - np.log(channel.derivative(tame)).mean()

        logs = self._skewed_logs(column, insisted=link == "log")
        options = logs if link else [self, *logs]
        best = min(options, key=lambda option: misfit(option) + LOG_HANDICAP * (option is not self)) if logs else self
        return relative if relative and misfit(relative) + LOG_HANDICAP < misfit(best) else best

    def _skewed_logs(self, column: Column, insisted: bool) -> list[Self]:
        """Log links with shifts that suit the usual reading, if the readings are positive, skewed and far apart."""
        values = column.values
        lowest, low, middle, high, highest = np.quantile(values, [ENTRY_ERROR_SHARE, 0.05, 0.5, 0.95, 0.999])
        skewed = high - middle > 1.5 * (middle - low)
        wide = lowest >= 0 and high > WIDE_RATIO * low
        if column.censoring is not None and (values[column.censoring < 0] <= 0).any():
            wide = False  # Readings below a limit of zero are negative.
        if not insisted and not (skewed and wide and len(values) >= 20):
            return []
        usual = float(np.median(values[values > 0]))
        shares = (0.1, 0.3, 1.0) if low <= 0 else (0.003, 0.03, 0.1, 0.3, 1.0)
        top = 2 * max(float(highest), usual)
        return [dataclasses.replace(self, link="log", shift=share * usual, top=top) for share in shares]

    def _relative_log(self, column: Column) -> Self | None:
        """The log link on which even the smallest series keeps its own size; None unless the sizes are unlike."""
        if column.censoring is not None or len(np.unique(column.series)) < FEWEST_UNLIKE_SERIES:
            return None
        by_series = pd.Series(np.abs(column.values)).groupby(column.series)
        sizes = by_series.median()[by_series.size() > 2]
        if len(sizes := sizes[sizes > 0]) < FEWEST_UNLIKE_SERIES:
            return None
        signed = bool(really_negative(column).any())
        small, large = sizes.quantile([0.05, 0.95])
        if sizes.median() < FAR_SMALLER * sizes.min() and (signed or large < WIDE_RATIO * small):
            return None
        shift = float(sizes.min()) / FAR_SMALLER
        top = 2 * float(np.quantile(np.abs(column.values), 0.999))
        return dataclasses.replace(
            self, link="log", shift=shift, top=top, relative=True, signed=signed, mirrored=signed
        )

    def describe(self) -> str:
        return ", ".join(["log scale"] * (self.link == "log") + ["censored"] * self.censored)

    def contradictions(self, column: Column) -> Iterator[Contradiction]:
        if self.link == "log" and not self.signed:
            yield Contradiction(really_negative(column), "never negative", dataclasses.replace(self, signed=True))

    def unconstrained(self, **scales: float) -> "Continuous":
        """A plain continuous channel with this one's link, and with its scales unless others are given."""
        names = [field.name for field in dataclasses.fields(Continuous) if field.name != "censored"]
        fields: dict[str, Any] = {name: getattr(self, name) for name in names} | scales
        return Continuous(**fields)

    def proportional(self, lowest: float) -> Self:
        """Unless readings reach zero, the log link's shift becomes negligible and its range far wider."""
        if self.link != "log" or lowest <= 0:
            return self
        return dataclasses.replace(self, shift=1e-4 * lowest, top=100 * self.top)

    @property
    def usual_error(self) -> float:
        return self.error

    @property
    def errors_are_whole(self) -> bool:
        return self.whole_errors

    @property
    def emphasis(self) -> float | None:
        return None if self.relative else self.scale * (self.link == "log")

    @property
    def explosive(self) -> bool:
        return self.link == "log"

    @property
    def drawable(self) -> bool:
        return not self.censored

    def scaled(self, readings: Array) -> Array:
        if self.link == "log":
            side = self._side(readings)
            inside = np.clip(side * readings, 0, self.top)
            logs = np.log(inside + self.shift) + (side * readings - inside) / (inside + self.shift)
            readings = np.where(side > 0, logs, 2 * math.log(self.shift) - logs) if self.mirrored else logs
        return (readings - self.centre) / self.scale

    def _side(self, values: Array) -> Array | int:
        """-1 for the negative `values` of a mirrored link, and else 1."""
        return np.where(values < 0, -1, 1) if self.mirrored else 1

    def decode(self, values: Array) -> Array:
        linked = self.centre + self.scale * np.asarray(values, float)
        if self.link != "log":
            return np.maximum(linked, 0) if self.floored else linked
        zero = math.log(self.shift)
        side = self._side(linked - zero)
        linked = zero + np.abs(linked - zero) if self.mirrored else linked
        inside = np.clip(linked, zero, math.log(self.top + self.shift))
        readings = side * (np.exp(inside) * (1 + linked - inside) - self.shift)
        return readings if self.signed else np.maximum(readings, 0)

    def derivative(self, readings: Array) -> Array:
        """The derivative of `scaled`."""
        if self.link != "log":
            return 1 / (self.scale * np.ones_like(readings))
        return 1 / (self.scale * (np.clip(self._side(readings) * readings, 0, self.top) + self.shift))

    def encode(self, column: Column) -> Encoded:
        values = self.scaled(column.values)
        errors = None
        if column.errors is not None:
            errors = np.nan_to_num(column.errors * self.derivative(column.values), nan=self.error)
        limits = None if column.censoring is None else values
        return Encoded(values, errors=errors, censoring=column.censoring, limits=limits)

    def residuals(self, predicted: Sequence[Mixture], observed: Sequence[Observed]) -> Array:
        """On the scale of the link. A reading at a limit has no distance, and gets its normal score."""
        mixture = self._of_reading(predicted[0], observed[0])
        seen = observed[0]
        centre, between, within = mixture.pooled()
        distance = (seen.value - centre) / np.sqrt(between + within * mixture.degrees / (mixture.degrees - 2))
        return np.where(seen.censoring, super().residuals(predicted, observed), distance)

    def _of_reading(self, predicted: Mixture, observed: Observed[Array]) -> Mixture:
        """The `predicted` distribution with each reading's error bar."""
        share = 1.0 if self.error_is_scale else 1 - 2 / predicted.degrees
        return predicted.with_noise(share * observed.error**2)

    def moments(self, predicted: Mixture, observed: Observed[Array]) -> tuple[Array, Array]:
        return self._of_reading(predicted, observed).moments(self.decode, self.quadrature)

    def quantiles(self, predicted: Mixture, observed: Observed[Array], levels: Array) -> Array:
        return self.decode(self._of_reading(predicted, observed).quantiles(levels))

    def tails(self, predicted: Mixture, observed: Observed[Array]) -> Tails:
        below, above = self._of_reading(predicted, observed).tails(observed.value)
        low = observed.censoring < 0
        high = observed.censoring > 0
        return Tails(below * ~low, below * low + above * high, above * ~high)

    def log_derivatives(self, observed: Observed[Array]) -> Array:
        return np.log(self.derivative(self.decode(observed.value))) * (observed.censoring == 0)

    def log_density(self, predicted: Mixture, observed: Observed[Array]) -> Array:
        exact = self._of_reading(predicted, observed).log_density(observed.value) + self.log_derivatives(observed)
        if not observed.censoring.any():
            return exact
        return np.where(observed.censoring, np.log(self.tails(predicted, observed).at + 1e-300), exact)


def really_negative(column: Column) -> Array:
    """Whether each reading is negative, in a series where that is too common or too recent to be an entry error."""
    negative = column.values < 0
    share = np.bincount(column.series, negative)[column.series] / np.bincount(column.series)[column.series]
    last = np.append(np.diff(column.series) != 0, True)[: len(negative)]
    return negative & ((share > ENTRY_ERROR_SHARE) | last)


def closed(low: float | None, high: float | None) -> tuple[float, float]:
    """Bounds with an infinite one on each open side."""
    return -math.inf if low is None else low, math.inf if high is None else high


def beyond_bounds(column: Column, low: float | None, high: float | None) -> Iterator[str]:
    """A doubt, if readings lie beyond declared bounds."""
    if count := int((np.clip(column.values, *closed(low, high)) != column.values).sum()):
        yield f"has {count} readings beyond its declared bounds, which are taken to lie on them"
