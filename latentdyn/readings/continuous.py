"""Readings on a continuous scale, which may have error bars and may be censored."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from latentdyn.data.panel import Encoded, Observed
from latentdyn.errors import DataError
from latentdyn.readings.base import Channel, Choice, Column, Contradiction, Tails
from latentdyn.readings.mixture import SMOOTH, Mixture, Quadrature

Array = np.ndarray
LINKS = ("identity", "log")
STRAY_SHARE = 0.002  # of the readings, which may be entry errors
LOG_HANDICAP = 0.02  # nats per reading by which a log must fit better than no link


@dataclass(frozen=True, kw_only=True)
class Continuous(Channel):
    """A mixture of Student-t or Gaussian components, seen through a link.

    The log link is log(y + `shift`) from 0 to `top`, and goes on straight beyond them. So it takes any reading,
    and no forecast grows exponentially outside the range that was seen.

    Attributes:
        error: The usual error bar, on the model's scale.
        error_is_scale: Whether error bars are a Student-t's scale and not its standard deviation.
        signed: Whether predictions on a log scale may be negative.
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
    signed: bool = False
    floored: bool = False
    censored: bool = False

    @classmethod
    def recognises(cls, column: Column) -> bool:
        return True

    @classmethod
    def fit(cls, column: Column, choice: Choice) -> "Continuous":
        return cls(name=column.name, family=choice.family or cls.families[0]).fitted(column, choice.link)

    def fitted(self, column: Column, link: str | None) -> Self:
        """This channel with the link, the scales and the usual error bar of the `column`."""
        return self._with_link(column, link)._with_scales(column)

    def on_log_scale(self, column: Column) -> Self:
        """This channel on the log scale of a positive `column` that may go on growing."""
        usual, highest = np.quantile(column.values, [0.5, 0.999]).tolist()
        return dataclasses.replace(self, link="log", shift=0.003 * usual, top=4 * highest)._with_scales(column)

    def _with_scales(self, column: Column) -> Self:
        channel, error = self.standardised(column.values), 0.0
        if column.errors is not None and not np.isnan(column.errors).all():
            error = float(np.nanmedian(column.errors * channel.slope(column.values)))
        censoring = channel.encode(column).censoring
        return dataclasses.replace(channel, error=error, censored=censoring is not None and bool(censoring.any()))

    def _with_link(self, column: Column, link: str | None) -> Self:
        """A skewed positive channel takes the shifted log under which its changes are the most even in size."""
        values = column.values
        if link == "log" and not (values.min() >= 0 and values.max() > 0):
            raise DataError(f"{self.name!r} has negative or only zero readings, so it cannot take link='log'")
        lowest, low, middle, high, highest = np.quantile(values, [STRAY_SHARE, 0.05, 0.5, 0.95, 0.999])
        skewed = high - middle > 1.5 * (middle - low)
        wide = lowest >= 0 and high > 4 * low  # over a narrower range a log is nearly straight
        if column.censoring is not None and (values[column.censoring < 0] <= 0).any():
            wide = False  # Readings below a limit of zero are negative.
        if link == "identity" or (link is None and not (skewed and wide and len(values) >= 20)):
            return self
        usual = float(np.median(values[values > 0]))
        shares = (0.1, 0.3, 1.0) if low <= 0 else (0.003, 0.03, 0.1, 0.3, 1.0)
        top = 2 * max(float(highest), usual)
        logs = [dataclasses.replace(self, link="log", shift=share * usual, top=top) for share in shares]
        tame = np.clip(values, max(lowest, 0), highest)

        def misfit(channel: Continuous) -> float:
            changes = np.abs(dataclasses.replace(column, values=channel.scaled(tame)).changes())
            size = math.log(changes.mean() + 1e-300) if len(changes) else 0.0
            return size - np.log(channel.slope(tame)).mean() + LOG_HANDICAP * (channel.link == "log")

        return min(logs if link else [self, *logs], key=misfit)

    def describe(self) -> str:
        return ", ".join(["log scale"] * (self.link == "log") + ["censored"] * self.censored)

    def contradictions(self, column: Column) -> Iterator[Contradiction]:
        if self.link == "log" and not self.signed:
            yield Contradiction(really_negative(column), "never negative", dataclasses.replace(self, signed=True))

    def unconstrained(self, **scales: float) -> "Continuous":
        """A plain continuous channel with these `scales`, which are this channel's by default."""
        scales = {"centre": self.centre, "scale": self.scale} | scales
        return Continuous(name=self.name, family=self.family, spread=self.spread, error=self.error, **scales)  # type: ignore[arg-type]

    def proportional(self, lowest: float) -> Self:
        """Unless readings reach zero, the log link's shift becomes negligible and its range far wider."""
        if self.link != "log" or lowest <= 0:
            return self
        return dataclasses.replace(self, shift=1e-4 * lowest, top=100 * self.top)

    @property
    def usual_error(self) -> float:
        return self.error

    @property
    def emphasis(self) -> float | None:
        return self.scale * (self.link == "log")

    @property
    def explosive(self) -> bool:
        return self.link == "log"

    @property
    def drawable(self) -> bool:
        return not self.censored

    def scaled(self, readings: Array) -> Array:
        if self.link == "log":
            inside = np.clip(readings, 0, self.top)
            readings = np.log(inside + self.shift) + (readings - inside) / (inside + self.shift)
        return (readings - self.centre) / self.scale

    def decode(self, values: Array) -> Array:
        linked = self.centre + self.scale * np.asarray(values, float)
        if self.link != "log":
            return np.maximum(linked, 0) if self.floored else linked
        inside = np.clip(linked, math.log(self.shift), math.log(self.top + self.shift))
        readings = np.exp(inside) * (1 + linked - inside) - self.shift
        return readings if self.signed else np.maximum(readings, 0)

    def slope(self, readings: Array) -> Array:
        """The derivative of `scaled`."""
        stretch = np.clip(readings, 0, self.top) + self.shift if self.link == "log" else np.ones_like(readings)
        return 1 / (self.scale * stretch)

    def encode(self, column: Column) -> Encoded:
        values, errors = self.scaled(column.values), None
        if column.errors is not None:
            errors = np.nan_to_num(column.errors * self.slope(column.values), nan=self.error)
        limits = None if column.censoring is None else values
        return Encoded(values, errors=errors, censoring=column.censoring, limits=limits)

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
        low, high = observed.censoring < 0, observed.censoring > 0
        return Tails(below * ~low, below * low + above * high, above * ~high)

    def log_slopes(self, observed: Observed[Array]) -> Array:
        return np.log(self.slope(self.decode(observed.value))) * (observed.censoring == 0)

    def log_density(self, predicted: Mixture, observed: Observed[Array]) -> Array:
        exact = self._of_reading(predicted, observed).log_density(observed.value) + self.log_slopes(observed)
        if not observed.censoring.any():
            return exact
        return np.where(observed.censoring, np.log(self.tails(predicted, observed).at + 1e-300), exact)


def really_negative(column: Column) -> Array:
    """Whether each reading is negative, in a series where that is too common or too recent to be an entry error."""
    negative = column.values < 0
    share = np.bincount(column.series, negative)[column.series] / np.bincount(column.series)[column.series]
    last = np.append(np.diff(column.series) != 0, True)[: len(negative)]
    return negative & ((share > STRAY_SHARE) | last)


def closed(low: float | None, high: float | None) -> tuple[float, float]:
    """Bounds with an infinite one on each open side."""
    return -math.inf if low is None else low, math.inf if high is None else high


def beyond_bounds(column: Column, low: float | None, high: float | None) -> Iterator[str]:
    """A doubt, if readings lie beyond declared bounds."""
    if count := int((np.clip(column.values, *closed(low, high)) != column.values).sum()):
        yield f"has {count} readings beyond its declared bounds, which are taken to lie on them"
