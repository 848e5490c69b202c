"""What the CF conventions say that a variable's attributes mean: packing, valid ranges, fills, flags and calendars."""

import contextlib
import re
import warnings
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.errors import DataError, warn
from latentdyn.io.table import spell_option
from latentdyn.io.times.zones import ENDS, ZONE, as_zone

# These describe how values were stored, so they are wrong for anything that is computed from the values.
STORAGE_ATTRIBUTES = (
    *("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned", "coordinates", "ancillary_variables"),
    *("actual_range", "valid_range", "valid_min", "valid_max"),
)
DEFAULT_FILLS = {"f4": 9.969209968386869e36, "f8": 9.969209968386869e36, "i2": -32767, "i4": -2147483647, "u2": 65535}
DEFAULT_FILLS |= {"u4": 2**32 - 1, "i8": 2 - 2**63, "u8": 2**64 - 2}
SYMBOLS = {"d": "days", "h": "hours", "hr": "hours", "min": "minutes", "s": "seconds", "sec": "seconds"}
SYMBOLS |= {"ms": "milliseconds", "msec": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
SINCE = re.compile(
    rf"(?i)({'|'.join(SYMBOLS)}|(?:nano|micro|milli)?second|minute|hour|day)s? (?:since|after|from|ref) (?=\d)"
)
ODD_YEARS = {"360_day": 360, "all_leap": 366}
# The words of flags' meanings. A meaning that is neither bad nor harmless gets a warning.
BAD_FLAG = re.compile(
    r"(?<![a-z])(bad|fail(ed|ure)?|invalid|missing|erroneous|nonfunctional|outside_valid|out_of_range|not_(good|usable|valid)|unusable)(?![a-z])"
)
DOUBTFUL_FLAG = re.compile(r"correctable")
HARMLESS_FLAG = re.compile(
    r"(?<![a-z])(not?_(?!good|valid|ok|data|usable)|(?<!not_)(?<!outside_)(good|ok|pass(ed)?|valid|nominal|normal|unknown)(?![a-z]))"
)


@contextlib.contextmanager
def several_fills_allowed() -> Iterator[None]:
    """CF lets a variable have several codes for no reading. xarray applies them all, and need not warn of that."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*multiple fill values", xr.SerializationWarning)
        yield


def decoded(data: xr.Dataset, source: str, notes: list[str]) -> xr.Dataset:
    """The data unpacked, with NaN where the attributes say that a value is no reading. It adds to the `notes`."""
    changed: dict[Hashable, xr.Variable] = {}
    beside = {
        name
        for variable in data.data_vars.values()
        for name in str(variable.attrs.get("ancillary_variables", "")).split()
    }
    data = data.set_coords([name for name in data.data_vars if name in beside])
    for name, array in data.data_vars.items():
        variable = array.variable
        if variable.dtype.kind not in "iuf" or {
            "flag_values",
            "flag_masks",
            "sample_dimension",
            "instance_dimension",
            "cf_role",
        } & set(variable.attrs):
            continue
        if {"scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"} & set(variable.attrs):
            with several_fills_allowed():
                variable = xr.decode_cf(
                    xr.Dataset({"x": variable}), decode_times=False, decode_timedelta=False
                ).x.variable
        wrong = _outside_valid_range(variable) | _flagged_bad(data, variable, f"{source}: {name!r}")
        if count := int((wrong & variable.notnull()).sum()):
            notes.append(
                f"{count} cells of {name!r} are out of their valid range, unwritten or flagged bad, "
                "and are taken as missing"
            )
            variable = variable.copy(data=np.where(wrong.values, np.nan, variable.values))
        if variable is not array.variable or set(STORAGE_ATTRIBUTES) & set(variable.attrs):
            attributes = {key: value for key, value in variable.attrs.items() if key not in STORAGE_ATTRIBUTES}
            changed[name] = xr.Variable(variable.dims, variable.data, attributes)
    return data.assign(changed) if changed else data


def _outside_valid_range(variable: xr.Variable) -> xr.Variable:
    """The limits of packed data are in packed units, if they have the packed type. So is netCDF's default fill."""
    stored, attributes = np.dtype(variable.encoding.get("dtype", variable.dtype)), variable.attrs
    scale, offset = variable.encoding.get("scale_factor", 1), variable.encoding.get("add_offset", 0)
    wrong = xr.Variable(variable.dims, np.zeros(variable.shape, bool))
    unsigned = str({**variable.encoding, **attributes}.get("_Unsigned")).lower() == "true"
    pair = np.ravel(attributes.get("valid_range", []))
    for side, limit in zip((-1, 1), pair if len(pair) == 2 else map(attributes.get, ("valid_min", "valid_max"))):
        if limit is not None and (limit := np.ravel(limit)).dtype.kind in "iuf":
            packed = limit.dtype.kind in "iu" or stored.kind == "f"
            number = limit.view(f"u{limit.itemsize}") if unsigned and limit.dtype.kind == "i" else limit
            edge = float(number[0]) * (scale if packed else 1) + offset * packed
            slack = abs(scale) / 2 if stored.kind in "iu" else 1e-6 * abs(edge)
            wrong = wrong | (side * np.sign(scale if packed else 1) * (variable - edge) > slack)
    for code in np.ravel(variable.encoding.get("missing_value", [])) if stored.kind == "f" else ():
        wrong = wrong | (variable == stored.type(code) * scale + offset)  # The code may have more digits.
    fill = DEFAULT_FILLS.get(f"u{stored.itemsize}" if unsigned else stored.str[1:])
    declared = np.isfinite(np.asarray(variable.encoding.get("_FillValue"), float)).any()
    if fill is not None and (stored.kind == "f" or "source" in variable.encoding) and not declared:
        wrong = wrong | (
            abs(variable - float(fill * scale + offset))
            <= (1e-6 * abs(fill) if stored.kind == "f" else 0.5) * abs(scale)
        )
    return wrong


def _flagged_bad(data: xr.Dataset, variable: xr.Variable, where: str) -> xr.Variable | bool:
    """Where one of the variable's own flags has a value or a bit whose stated meaning is bad."""
    wrong: xr.Variable | bool = False
    for name in str(variable.attrs.get("ancillary_variables", "")).split():
        flag = data.variables.get(name)
        if flag is None or not set(flag.dims) <= set(variable.dims) or flag.dtype.kind not in "iuf":
            continue
        for meaning, raised in _meanings(flag):
            if HARMLESS_FLAG.search(meaning) and not BAD_FLAG.match(meaning):
                continue
            if BAD_FLAG.search(meaning) and not DOUBTFUL_FLAG.search(meaning):
                wrong = wrong | raised
            elif count := int((raised & variable.notnull()).sum()):
                warn(f"{where} has {count} readings that {name!r} flags as {meaning!r}; they are kept")
    return wrong


def _meanings(flag: xr.Variable) -> Iterator[tuple[str, xr.Variable]]:
    """Each meaning of a flag, and where it is raised (CF 3.5)."""
    codes, meanings = flag.fillna(0).astype(int), str(flag.attrs.get("flag_meanings", "")).lower().split()
    masks, values = (np.ravel(flag.attrs.get(key, [])) for key in ("flag_masks", "flag_values"))
    if {masks.dtype.kind, values.dtype.kind} <= set("iuf"):
        for k, meaning in enumerate(meanings[: max(len(masks), len(values))]):
            bits = codes & int(masks[k]) if k < len(masks) else codes
            yield meaning, flag.notnull() & (bits == values[k] if k < len(values) else bits != 0)


def with_bounds(data: xr.Dataset, move: bool) -> xr.Dataset:
    """Where sums or means are stamped at the end of their bounds, `move` the times to the start, or else mark them."""
    methods = " ".join(str(variable.attrs.get("cell_methods", "")) for variable in data.data_vars.values())
    for name, time in list(data.coords.items()):
        bounds = data.variables.get(str(time.attrs.get("bounds")))
        covers = re.search(rf"{re.escape(str(name))}: (?!point)", methods)
        if covers and bounds is not None and np.array_equal(time.values, bounds.values[..., -1]):
            values, mark = (bounds.values[..., 0], {}) if move else (time.values, {ENDS: "true"})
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
    match = re.search(
        r"[ T][\d:.]+ ?(Z|UTC|[+-]\d\d?(:?\d\d)?)$", str({**variable.encoding, **variable.attrs}.get("units", ""))
    )
    return str(as_zone(match[1])) if match else None


def dates(variable: xr.Variable, zoned: bool = True) -> Any:
    """The dates that a variable counts or holds, in UTC. If `zoned`, those of one with a zone are pandas' zoned dates.

    A model's calendar keeps its months and days. One that has days which the real one lacks is stretched over the year.
    """
    values = variable.values
    if values.dtype != object:
        units = re.sub(r"(?<=[\d] )([+-])(\d)(?=:|$)", r"\g<1>0\2", variable.attrs["units"])
        units = SINCE.sub(lambda since: f"{SYMBOLS.get(since[1].lower(), since[1].lower() + 's')} since ", units)
        unwritten = _outside_valid_range(variable).values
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
    year, within = (
        np.datetime64(date.year - 1970, "Y"),
        date - date.replace(month=1, day=1, hour=0, minute=0, second=0, microsecond=0),
    )
    if days := ODD_YEARS.get(date.calendar):
        return year + ((year + 1).astype("datetime64[us]") - year) * (within.total_seconds() / 86_400 / days)
    midnight = (year.astype("datetime64[M]") + date.month - 1).astype("datetime64[D]") + date.day - 1
    return midnight + np.timedelta64(within) % np.timedelta64(1, "D")
