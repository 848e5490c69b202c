"""What a column's name and values say about its role in a table."""

import numpy as np
import pandas as pd

from latentdyn.io.table import words
from latentdyn.io.times import compact_format

TIME = set("time timestamp datetime date epoch unix unixtime elapsed zeit datum fecha yyyymmdd".split())
TIME |= {"jd", "mjd", "hjd", "bjd", "btjd", "bkjd"}
PARTS = ("year yr yy yyyy", "month mon mo mm", "day dy dd", "hour hr hh", "minute min mn mi", "second sec ss")
DAY_OF_YEAR = ("doy", "jday", "yday", "julianday", "dayofyear", "ddd")
TIME_UNITS = {f"{unit}{s}" for unit in ("year", "month", "week", "day", "hour", "minute", "second") for s in ("", "s")}
SERIES = set("series id subject patient participant station site location sensor device logger".split())
SERIES |= set("object trajectory buoy drifter well animal individual run trial batch stay node oid star".split())
CHANNEL = set("channel parameter param variable measurement metric quantity analyte tag band field entity".split())
FILTERS = {"band", "filter", "filtercode", "passband", "fid", "flt", "f"}  # of a light curve, which part its brightness
BRIGHTNESS = ("mag", "magnitude", "magpsf", "flux", "m")
VALUE = {"value", "val", "reading", "result", "state"}
COUNTER = set("# no nr n record row rownames index idx unnamed column obs seq sample scan counter id".split())
COUNTER |= {"point", "datapoint", "cycle"}
FLAG = {"flag", "flags", "qc", "qa", "cd", "status", "qualifier"}
ERROR = {"err", "error", "sigma", "unc", "uncertainty"}
_CALENDAR = (
    r"(mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?|q[1-4]|am|pm|day|night"
    r"|morning|noon|afternoon|evening|spring|summer|autumn|fall|winter|weekday|weekend|(off.?)?peak"
)
_LABEL = {"id", "no", "nr", "name", "number", "code"}


def squashed(name: str) -> str:
    """The name's words without anything between them."""
    return "".join(words(name))


def _stem(name: str) -> str:
    """The name without a trailing "id", "no" or "name"."""
    parts = words(name)
    return " ".join(parts[:-1] if len(parts) > 1 and parts[-1] in _LABEL else parts)


def names_time(name: str) -> bool:
    parts = words(name)
    return (
        bool(TIME & set(parts))
        or " ".join(parts) in TIME_UNITS
        or (parts[:1] == ["t"] and set(parts[1:]) <= {"s", "h", "ms", "min"})
    )


def names_id(name: str) -> bool:
    return words(name)[-1:] == ["id"] or _stem(name).removesuffix("id") in {*SERIES, "record"} - {_stem(name)}


def names_series(name: str) -> bool:
    return _stem(name) in SERIES or names_id(name)


def may_hold_readings(name: str) -> bool:
    """Whether a column that is named like a series is as often named so for the readings that it holds."""
    return words(name) == ["sensor"]


def names_part_of_time(name: str) -> bool:
    """Whether the name is that of a time, or of a year, a month and so on."""
    return names_time(name) or " ".join(words(name)) in PARTS[0].split()


def names_channel(name: str) -> bool:
    return _stem(name) in CHANNEL


def names_value(name: str) -> bool:
    return " ".join(words(name)) in VALUE


def why_not_a_channel(name: str, values: np.ndarray, time: np.ndarray, others: list[str]) -> str | None:
    """`values` and `time` are in the order of the file, and `others` are all its numeric columns."""
    parts = words(name)
    if not parts or np.isnan(values).all():
        return None
    parts = parts[1:] if parts[0] == "data" and parts[1:] else parts
    if parts[0] in COUNTER and (len(parts) == 1 or parts[1].isdigit() or parts[1] in _LABEL):
        read = _whole_numbers(values)
        if len(read) > 1 and ((np.abs(np.diff(read)) == 1).mean() > 0.6 or (len(parts[0]) > 2 and read.is_unique)):
            return "a counter"
    if name == others[0] and others[1:] and len(values) > 8 and values[0] in (0, 1) and (np.diff(values) == 1).all():
        return "a counter"
    numbered = parts[-1] in _LABEL and bool(SERIES & set(parts)) and len(np.unique(values[:2000])) <= 2
    if (names_series(name) and not may_hold_readings(name)) or numbered:
        read = _whole_numbers(values)
        if len(read) and (names_id(name) or read.nunique() <= len(read) / 3):
            return "an id"
    if (parts[-1] in FLAG or parts[0] in ("qc", "qn", "flag")) and len(_whole_numbers(values)):
        return "a flag"
    stems = {squashed(name).removesuffix(ending) for ending in ERROR} - {squashed(name), ""}
    if stems and stems & set(map(squashed, others)):
        return "an error bar"
    if (TIME | TIME_UNITS) & set(parts) and (_follows_clock(values, time, " ".join(parts)) or compact_format(values)):
        return "a second clock"
    return None


def _whole_numbers(values: np.ndarray) -> pd.Series:
    """The values without their gaps; or none, if any has a fraction."""
    read = values[~np.isnan(values)]
    return pd.Series(read if (read == np.round(read)).all() else read[:0])


def _follows_clock(values: np.ndarray, time: np.ndarray, name: str) -> bool:
    values, time = values[:2000], time[:2000]
    if time.dtype.kind == "M":
        if name in ("year", "month", "day", "hour", "minute"):
            return bool((values == getattr(pd.DatetimeIndex(time), name)).all())
        time = (time - time[0]) / np.timedelta64(1, "s")
    moves = np.diff(time) != 0
    with np.errstate(all="ignore"):
        rates = np.diff(values)[moves] / np.diff(time)[moves]
        return len(rates) > 3 and np.median(rates) > 0 and np.isclose(rates, np.median(rates), rtol=1e-3).mean() > 0.9


def are_calendar_words(column: pd.Series) -> bool:
    """Whether the labels name weekdays, months, quarters, seasons or parts of the day."""
    return bool(pd.Series(column.dropna().unique()).astype(str).str.fullmatch(_CALENDAR, case=False).all())
