"""Times that are counted "since" a date, in any calendar, and the bounds of their intervals (CF 4.4 and 7.1)."""

import re
import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.errors import DataError
from latentdyn.io.cf.flags import is_flag
from latentdyn.io.cf.packing import outside_valid_range
from latentdyn.io.table import spell_option
from latentdyn.io.times.zones import ENDS, ZONE, as_zone

SYMBOLS = {"d": "days", "h": "hours", "hr": "hours", "min": "minutes", "s": "seconds", "sec": "seconds"}
SYMBOLS |= {"ms": "milliseconds", "msec": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
SINCE = re.compile(
    rf"(?i)({'|'.join(SYMBOLS)}|(?:nano|micro|milli)?second|minute|hour|day)s? (?:since|after|from|ref) (?=\d)"
)
ODD_YEARS = {"360_day": 360, "all_leap": 366}  # days in the year of a climate model's calendar
# UDUNITS takes what follows the clock as the zone, with or without a sign: ARM writes UTC as "12:00:00 0:00".
ZONE_OF_ORIGIN = re.compile(r"(?<=[ T])(?P<clock>\d\d?:[\d:.]+|\d\d?)(?: ?(?P<sign>[+-])| )(?P<zone>\d\d?(:?\d\d)?)$")


def with_bounds(data: xr.Dataset, move: bool) -> xr.Dataset:
    """Where sums or means are stamped at the end of their bounds, `move` the times to the start, or else mark them.

    Times are never moved if any variable is read at them as instants, which is so unless it says otherwise.
    """
    for name, time in list(data.coords.items()):
        bounds = data.variables.get(str(time.attrs.get("bounds")))
        if bounds is None or not np.array_equal(time.values, bounds.values[..., -1]):
            continue
        over_interval = re.compile(rf"\b({re.escape(str(name))}|time): +(\w+: +)*(?!point)\w+\b(?!:)")
        covers = [
            bool(over_interval.search(str(variable.attrs.get("cell_methods", ""))))
            for key, variable in data.data_vars.items()
            if set(time.dims) <= set(variable.dims) and key != time.attrs["bounds"] and not is_flag(variable.variable)
        ]
        if any(covers):
            values, mark = (bounds.values[..., 0], {}) if move and all(covers) else (time.values, {ENDS: "true"})
            data = data.assign_coords({name: xr.Variable(time.dims, values, time.attrs | mark, time.encoding)})
    return data


def with_dates(data: xr.Dataset) -> xr.Dataset:
    """The data with every variable that counts time "since" a date as dates, and with any zone in its units noted."""
    counted = {name: variable for name, variable in data.variables.items() if _is_time(variable)}
    decoded = {
        name: xr.Variable(variable.dims, dates(variable, zoned=False), _without_units(variable))
        for name, variable in counted.items()
    }
    decoded |= {
        name: variable.copy(deep=False)
        for name, variable in data.variables.items()
        if variable.dtype.kind == "M" and _zone_in_units(variable)
    }
    for name, variable in decoded.items():
        variable.attrs = ({ZONE: zone} if (zone := _zone_in_units(data.variables[name])) else {}) | variable.attrs
    if not decoded:
        return data
    data = data.assign({name: variable for name, variable in decoded.items() if name not in data.coords})
    return data.assign_coords({name: variable for name, variable in decoded.items() if name in data.coords})


def _is_time(variable: xr.Variable) -> bool:
    if variable.dtype == object and variable.size and not variable.chunks:
        return hasattr(variable.values.flat[0], "calendar")
    return variable.dtype.kind in "iuf" and bool(SINCE.match(str(variable.attrs.get("units", ""))))


def _without_units(variable: xr.Variable) -> dict[Hashable, object]:
    return {key: value for key, value in variable.attrs.items() if key not in ("units", "calendar")}


def _zone_in_units(variable: xr.Variable) -> str | None:
    """The fixed zone in units such as "hours since 2020-01-01 00:00 -06:00". Decoding has applied it already."""
    units = _with_plain_zone(str({**variable.encoding, **variable.attrs}.get("units", "")))
    match = re.search(r"[ T][\d:.]+ ?(Z|UTC|[+-]\d\d:\d\d)$", units)
    return str(as_zone(match[1])) if match else None


def _with_plain_zone(units: str) -> str:
    """The units with any offset spelled as +HH:MM, the one form that xarray reads rightly."""
    units = re.sub(r"(?<=\d-\d)(\d?) ([+-]\d\d?(:?\d\d)?)$", r"\1 00:00 \2", units.strip())
    match = ZONE_OF_ORIGIN.search(units)
    if match is None or units[: match.start()].split()[-1].isalpha():  # What follows "since" is the date.
        return units
    digits = match["zone"].replace(":", "")
    hours, minutes = (digits, "00") if len(digits) <= 2 else (digits[:-2], digits[-2:])
    clock = match["clock"] if ":" in match["clock"] else f"{match['clock']}:00"
    return f"{units[: match.start()]}{clock} {match['sign'] or '+'}{int(hours):02d}:{minutes}"


def dates(variable: xr.Variable, zoned: bool = True) -> Any:
    """The dates that a variable counts or holds, in UTC. If `zoned`, those of one with a zone are pandas' zoned dates.

    A model's calendar keeps its months and days. One that has days which the real one lacks is stretched over the year.
    """
    values = variable.values
    if values.dtype != object:
        units = _with_plain_zone(variable.attrs["units"])
        units = SINCE.sub(lambda since: f"{SYMBOLS.get(since[1].lower(), since[1].lower() + 's')} since ", units)
        unwritten = outside_valid_range(variable).values
        values = np.where(unwritten, np.nan, values) if unwritten.any() else values
        plain = xr.Variable(
            variable.dims, values, {"units": units, "calendar": variable.attrs.get("calendar", "standard")}
        )
        with warnings.catch_warnings():  # It warns where it needs another resolution or cftime's dates.
            warnings.simplefilter("ignore", xr.SerializationWarning)
            try:
                values = xr.coders.CFDatetimeCoder(time_unit="us").decode(plain).values
            except (ValueError, OverflowError) as error:
                raise DataError(
                    f"times in {units!r} are no dates of their calendar; to take the numbers as they are, give "
                    f"'number' for {spell_option('time_format')}"
                ) from error
    if values.dtype == object:
        values = np.array([_real_date(date) for date in values.flat], "datetime64[us]").reshape(values.shape)
    zone = _zone_in_units(variable) if zoned else None
    return pd.DatetimeIndex(values).tz_localize("UTC").tz_convert(as_zone(zone)) if zone else values


def _real_date(date: Any) -> np.datetime64:
    if not hasattr(date, "calendar"):
        return np.datetime64("NaT")
    year = np.datetime64(date.year - 1970, "Y")
    within = date - date.replace(month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
    if days := ODD_YEARS.get(date.calendar):
        return year + ((year + 1).astype("datetime64[us]") - year) * (within.total_seconds() / 86_400 / days)
    midnight = (year.astype("datetime64[M]") + date.month - 1).astype("datetime64[D]") + date.day - 1
    return midnight + np.timedelta64(within) % np.timedelta64(1, "D")
