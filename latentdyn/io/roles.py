"""What a column's name and values say about its role in a table."""

import re

import numpy as np
import pandas as pd

from latentdyn.io.table import words

TIME = set("time timestamp datetime date epoch unix unixtime elapsed zeit datum fecha yyyymmdd".split())
JULIAN = {"jd", "mjd", "hjd", "bjd", "btjd", "bkjd"}
TIME |= JULIAN
PARTS = ("year yr yy yyyy", "month mon mo mm", "day dy dd", "hour hr hh", "minute min mn mi", "second sec ss")
DAY_OF_YEAR = ("doy", "jday", "yday", "julianday", "dayofyear", "ddd")
TIME_UNITS = {f"{unit}{s}" for unit in ("year", "month", "week", "day", "hour", "minute", "second") for s in ("", "s")}
SERIES_WORDS = set("series id subject patient participant station site location sensor device logger".split())
SERIES_WORDS |= set("object trajectory buoy drifter well animal individual run trial batch stay node oid star".split())
CHANNEL = set("channel parameter param variable measurement metric quantity analyte tag band field entity".split())
ALSO_THINGS = {"field", "tag"}  # of those, the ones that may name a farm's field or an animal's tag
FILTERS = {"band", "filter", "filtercode", "passband", "fid", "flt", "f"}  # of a light curve, which part its brightness
BRIGHTNESS = ("mag", "magnitude", "magpsf", "flux", "m")
OF_THE_SKY = JULIAN | {"mag", "magnitude", "magpsf", "passband"}  # One of these words marks a light curve.
VALUE = {"value", "val", "reading", "result", "state"}
FLAG = {"flag", "flags", "qc", "qa", "cd", "status", "qualifier"}
_CALENDAR = (
    r"(mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?|q[1-4]|am|pm|day|night"
    r"|morning|noon|afternoon|evening|spring|summer|autumn|fall|winter|weekday|weekend|(off.?)?peak"
)
LABEL_WORDS = {"id", "no", "nr", "name", "number", "num", "code"}
PEOPLE = {"subject", "patient", "participant", "individual"}  # No quantity is called so.
ERRORS = {"err", "error", "sigma", "unc", "uncertainty"}
WELL = re.compile(r"[A-P](?:0?[1-9]|[1-4]\d)")  # of a plate
RUN = re.compile(
    r"(?i)(?<![^\W_])((run|trial|data ?set|rep|replicate|repeat|batch|experiment|exp|sample|well)[ _]?#? ?\d+|latest)"
    r"(?![^\W_])"
)
FEWEST_WANDERING_LEVELS = 4  # of numbers that wander


def squashed(name: str) -> str:
    """The name's words without anything between them."""
    return "".join(words(name))


def _stem(name: str) -> str:
    """The name without a trailing "id", "no" or "name"."""
    parts = words(name)
    return " ".join(parts[:-1] if len(parts) > 1 and parts[-1] in LABEL_WORDS else parts)


def names_time(name: str) -> bool:
    parts = words(name)
    return (
        bool(TIME & {part.rstrip("0123456789") for part in parts})
        or " ".join(parts) in TIME_UNITS
        or (parts[:1] == ["t"] and set(parts[1:]) <= {"s", "h", "ms", "min"})
    )


def names_id(name: str) -> bool:
    """Whether the name says that its numbers are labels, as "id", "SiteID", "run no" and "patient" do."""
    parts = words(name)
    stem = _stem(name)
    is_numbered = stem in SERIES_WORDS and len(parts) > 1
    is_compound = re.sub(r"(id|num|no|nr)$", "", stem) in {*SERIES_WORDS, "record"} - {stem}
    return parts[-1:] == ["id"] or is_numbered or stem in PEOPLE or is_compound


def names_series(name: str) -> bool:
    return _stem(name) in SERIES_WORDS or names_id(name)


def is_well(label: str) -> bool:
    """Whether the label is that of a well of a plate, such as B7."""
    return bool(WELL.fullmatch(label))


def names_part_of_time(name: str) -> bool:
    """Whether the name is that of a time, or of a year, a month and so on."""
    return names_time(name) or " ".join(words(name)) in PARTS[0].split()


def names_channel(name: str) -> bool:
    return _stem(name) in CHANNEL


def names_value(name: str) -> bool:
    return " ".join(words(name)) in VALUE


def wanders(values: np.ndarray) -> bool:
    """Whether numbers move as a quantity does: through several levels, mostly to a near one, and back again."""
    read = values[~np.isnan(values)]
    visited = read[np.diff(read, prepend=np.nan) != 0]
    levels = len(np.unique(visited))
    if levels < FEWEST_WANDERING_LEVELS or len(visited) == levels:
        return False
    steps = np.diff(visited)
    goes_both_ways = min((steps > 0).mean(), (steps < 0).mean()) > 0.25  # Labels that take turns only count up.
    return bool(goes_both_ways and steps.var() < visited.var())  # Their autocorrelation is above a half.


def are_calendar_words(column: pd.Series) -> bool:
    """Whether the labels name weekdays, months, quarters, seasons or parts of the day."""
    return bool(pd.Series(column.dropna().unique()).astype(str).str.fullmatch(_CALENDAR, case=False).all())
