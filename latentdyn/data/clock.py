"""The user's time axis, numeric or calendar, as float64 numbers and back."""

import dataclasses
import datetime
import math
import string
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn import units
from latentdyn.errors import DataError
from latentdyn.io.times.zones import ZONE, as_zone

EPOCH = np.datetime64(0, "us")
DAY = 86_400.0
YEAR = 365.2425 * DAY
LONG_UNITS = {("d", "day"): DAY, ("w", "week"): 7 * DAY, ("mo", "month"): YEAR / 12, ("y", "yr", "year"): YEAR}
CONVERTED_DIGITS = 14  # that a time keeps when it is converted to another unit
LAST_SECOND = 8029 * YEAR  # the year 9999


@dataclass(frozen=True)
class Clock:
    """Calendar times count seconds since 1970, in UTC if they have a `zone`. Numbers stay as they are.

    Where a number is known to be worth `tick` seconds, as for epoch times and elapsed hours, a length of
    time may be given either way. With `ends`, a reading's time is the end of the interval that it covers.

    The user's numbers are in the `unit`, if the data state one. Where a model was fitted in another, each is worth
    `scale` of the model's. The methods take and give the user's times, so nothing else needs to know.
    """

    calendar: bool
    zone: str | None = None
    tick: float | None = None
    ends: bool = False
    unit: str | None = None
    scale: float = 1.0

    @property
    def kind(self) -> str:
        return "dates" if self.calendar else "numbers"

    @property
    def rate_span(self) -> float:
        """Intensities are reported per day for dates, and else per unit of time."""
        return DAY if self.calendar else 1.0

    def numbers(self, times: Any) -> np.ndarray:
        """Times as the user spells them. One without a zone is on this clock; those of a result carry their zone."""
        if ZONE in getattr(times, "attrs", ()):
            return dataclasses.replace(self, zone=None).numbers(times.values)
        if self.zone not in (None, "UTC") and _are_numpy_dates(times):
            raise DataError(
                f"NumPy dates have no zone, and may be in UTC or in {self.zone}; give text, pandas times, or a "
                "result's `time` itself and not its values"
            )
        unit = units.unit_of(getattr(times, "attrs", {}))
        times = times.values if isinstance(times, xr.DataArray) else times
        index = pd.Index(np.atleast_1d(times) if np.ndim(times) == 0 else times)
        try:
            numbers = self._from_calendar(index) if self.calendar else self._from_numeric(index, unit)
        except DataError:
            raise
        except (ValueError, TypeError, OverflowError) as error:
            raise DataError(f"times must be {self.kind}, as in the data, got {list(index[:2])}: {error}") from error
        if not np.isfinite(numbers).all():
            raise DataError("a requested time is missing or infinite; remove it")
        return numbers

    def number(self, time: Any) -> float:
        """One time as the user spells it."""
        return float(self.numbers(time)[0])

    def factor_from(self, unit: str | None, what: str) -> float:
        """How many of this clock's units make one `unit`; 1 if either is not stated. `what` names those times."""
        if not unit or not self.unit:
            return 1.0
        if (conversion := units.conversion(unit, self.unit)) is None or conversion.offset:
            raise DataError(
                f"{what} is in {unit!r}, but {self.unit!r} is expected; convert it, or if those are the same unit, "
                "spell them alike"
            )
        return conversion.factor

    def scaled(self, times: np.ndarray) -> np.ndarray:
        """From the user's numbers to the model's."""
        return _rescaled(times, self.scale)

    def _from_numeric(self, index: pd.Index, unit: str) -> np.ndarray:
        if index.dtype.kind == "M":
            raise TypeError("the model was not fitted on dates")
        if index.dtype.kind == "m":
            index = index / pd.Timedelta(hours=1)
            unit = "h"
        return _rescaled(np.asarray(index, float), self.factor_from(unit, "a requested time") * self.scale)

    def _from_calendar(self, index: pd.Index) -> np.ndarray:
        if self.tick and index.dtype.kind in "iuf":
            return self.tick * np.asarray(index, float)
        if len(index) and index.dtype.kind in "iufm":
            raise TypeError("the model was fitted on dates")
        stamps = pd.DatetimeIndex(
            index if index.dtype.kind == "M" else pd.to_datetime(index, format="ISO8601", utc=True)
        )
        is_local = np.full(len(stamps), stamps.tz is None)
        if index.dtype.kind != "M":
            is_local = ~np.asarray(index.astype(str).str.contains(r"[T ]\d.*(?:Z|[+-][\d:]+)$"), bool)
        stamps = stamps if stamps.tz is None else stamps.tz_convert(None)
        if self.zone and is_local.any():
            local = stamps.tz_localize(as_zone(self.zone), np.ones(len(stamps), bool), "shift_forward")
            stamps = stamps.where(~is_local, local.tz_convert(None))
        return (stamps.as_unit("us").to_numpy() - EPOCH) / np.timedelta64(1, "s")

    def labels(self, numbers: np.ndarray) -> np.ndarray:
        if not self.calendar:
            return self.lengths(numbers)
        if np.abs(numbers).max(initial=0) > LAST_SECOND:
            raise DataError("a time lies beyond the year 9999; shorten the horizon")
        return EPOCH + self.lengths(numbers)

    def stamps(self, numbers: np.ndarray) -> Any:
        """As `labels`, but dates are pandas' own, and keep their zone."""
        labels = self.labels(numbers)
        return pd.DatetimeIndex(labels, tz="UTC").tz_convert(as_zone(self.zone)) if self.zone else labels

    def lengths(self, numbers: np.ndarray) -> np.ndarray:
        if not self.calendar:
            return _rescaled(numbers, 1 / self.scale)
        return np.round(numbers * 1e6).astype("timedelta64[us]")

    def duration(self, value: Any, name: str) -> float:
        """A positive length of time: "24h" or a timedelta for dates and for numbers in a known unit, or a number."""
        tick = self.tick or (self._stated_seconds() if _is_duration(value) else None)
        try:
            if self.calendar or tick:
                length = _seconds(value, tick) / (1 if self.calendar else tick or 1)
            else:
                length = _number(value)
        except (ValueError, TypeError, OverflowError) as error:
            wanted = "a duration such as '90min', '24h', '7d' or '2y'" if self.calendar else "a plain number"
            raise DataError(f"the times are {self.kind}, so {name} must be {wanted}; got {value!r}") from error
        if not 0 < length < math.inf:
            raise DataError(f"{name} must be positive and finite, got {value!r}")
        return length * self.scale

    def _stated_seconds(self) -> float | None:
        """How many seconds the `unit` has, if it is one of time."""
        conversion = units.conversion(self.unit, "s") if self.unit else None
        return conversion.factor if conversion else None

    def spell(self, length: float) -> str:
        sizes = (("y", YEAR), ("d", DAY), ("h", 3600), ("min", 60)) if self.calendar else ()
        unit, size = next((pair for pair in sizes if length >= 2 * pair[1]), ("s" * self.calendar, self.scale))
        return f"{length / size:.3g}{unit}"


def _rescaled(times: np.ndarray, factor: float) -> np.ndarray:
    """The product, rounded to `CONVERTED_DIGITS`, so that 240 minutes are 4 hours and come back as 240."""
    if factor == 1:
        return times
    product = times * factor
    with np.errstate(all="ignore"):
        power = 10.0 ** (CONVERTED_DIGITS - np.ceil(np.log10(np.abs(product))))
        return np.where(np.isfinite(product * power), np.round(product * power) / power, product)


def _is_duration(value: Any) -> bool:
    return isinstance(value, datetime.timedelta | np.timedelta64) or str(value)[-1:].isalpha()


def _are_numpy_dates(times: Any) -> bool:
    first = times[0] if isinstance(times, list | tuple) and times else times
    return isinstance(first, np.ndarray | np.generic) and first.dtype.kind == "M"


def _number(value: Any) -> float:
    if isinstance(value, np.timedelta64):
        raise TypeError("a duration")
    return float(value)


def _seconds(value: Any, tick: float | None) -> float:
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return pd.Timedelta(value).total_seconds()
    if tick and not str(value)[-1:].isalpha():
        return tick * float(value)
    count = value.rstrip(string.ascii_letters) if isinstance(value, str) else ""
    if not count or count == value:
        raise ValueError("no unit")
    unit = value[len(count) :]
    unit = "month" if unit in ("M", "MS", "ME") else unit.lower()  # as pandas spells months; "m" is minutes
    for names, size in LONG_UNITS.items():
        if unit.removesuffix("s") in names:
            return float(count) * size
    return pd.Timedelta(count + unit).total_seconds()
