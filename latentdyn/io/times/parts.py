"""A time from its parts: a date or the year and its day, then a clock or the hour, the minute and the second."""

import re

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io.numbers import as_numbers
from latentdyn.io.roles import DAY_OF_YEAR, PARTS, squashed
from latentdyn.io.table import Table, spell_option
from latentdyn.io.times import spelling
from latentdyn.io.times.finding import compact_format, is_date, mostly, stated_pattern
from latentdyn.io.times.spelling import Times

Array = np.ndarray


def as_text(column: pd.Series) -> pd.Series:
    """The cells as text, with their gaps."""
    return column if isinstance(column.dtype, pd.StringDtype) else column.astype(str).where(column.notna())


def _date_text(table: Table, name: str) -> pd.Series:
    """A column of dates as text. Runs of digits are parted as their header says, or else as year, month and day."""
    column = table.frame[name]
    pattern = stated_pattern(table, name)
    digits = as_text(column.convert_dtypes() if column.dtype.kind == "f" else column).str.strip()
    if pattern.isalpha():
        sizes = [len(run) for run in re.findall(r"d+|m+|y+", pattern)]
        return digits.str.zfill(len(pattern)).str.replace(
            "^" + "".join(rf"(\d{{{size}}})" for size in sizes) + "$", r"\1-\2-\3", regex=True
        )
    return digits.str.replace(r"[ T]00:00(:00)?$", "", regex=True).str.replace(
        r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", regex=True
    )


def assembled(
    table: Table, names: list[str], where: str, order: str | None, usual: str | None, series: Array | None
) -> Times:
    """The times that the columns spell together. The other arguments are as in `spelling.from_text`."""
    first = table.frame[names[0]]
    if (
        is_date(first)
        or mostly(first, spelling.DATED.match)
        or compact_format(first)
        or stated_pattern(table, names[0])
    ):
        read = spelling.from_text(
            _date_text(table, names[0]) + " " + _clock_text(table, names[1:]), where, order, usual, series
        )
        return read._replace(values=read.values + _later_days(table, names[1:]))
    if len(names) == 2 and table.frame[names[1]].dtype.kind == "m":
        hours = (table.frame[names[1]] / pd.Timedelta(hours=1)).to_numpy(float, na_value=np.nan)
        return Times(24 * _numbers(table, names[0], names) + hours, spelling.ELAPSED)
    if len(names) == 2 and mostly(table.frame[names[1]], spelling.CLOCK_ONLY.fullmatch):
        return Times(24 * _numbers(table, names[0], names) + _seconds(table, names[1:]) / 3600, spelling.ELAPSED)
    ordinal = squashed(names[1]) in (*DAY_OF_YEAR, *PARTS[2].split())
    clock = names[2 if ordinal else 3 :]
    ones = np.ones(len(first))
    year, *rest = (_numbers(table, name, names) for name in names[: 2 if ordinal else 3])
    if ordinal:
        days = np.where((rest[0] >= 1) & (rest[0] < 367), rest[0] - 1, np.nan)
        dates = spelling.from_parts(year, ones, ones) + spelling.as_durations(
            86_400 * (np.floor(days) if clock else days)
        )
    else:
        dates = spelling.from_parts(year, *[*rest, ones][:2])
    time_of_day = spelling.as_durations(_seconds(table, clock))
    return Times(dates + time_of_day + _later_days(table, clock), "as its parts, year first")


def _later_days(table: Table, clock: list[str]) -> Array:
    """The whole days in a clock of durations, which may pass midnight."""
    if not clock or table.frame[clock[0]].dtype.kind != "m":
        return np.zeros(len(table.frame), "timedelta64[us]")
    return table.frame[clock[0]].dt.floor("D").to_numpy("timedelta64[us]")


def _clock_text(table: Table, names: list[str]) -> pd.Series:
    """The time of day with colons. A clock that has them already may also have a zone, and stays as it is."""
    if names and mostly(table.frame[names[0]], spelling.CLOCK_START.match):
        return _joined(table, names)
    codes, seconds = pd.factorize(_seconds(table, names))
    clocks = [f"{second // 3600:.0f}:{second % 3600 // 60:02.0f}:{second % 60:09.6f}" for second in seconds]
    return pd.Series(np.array([*clocks, None], object)[codes], table.frame.index, dtype="string")


def _joined(table: Table, names: list[str]) -> pd.Series:
    texts = [as_text(table.frame[name]).str.strip() for name in names]
    return texts[0].str.cat(texts[1:], sep=" ") if texts[1:] else texts[0]


def _numbers(table: Table, name: str, names: list[str]) -> Array:
    if (numbers := as_numbers(table, name, report=False)) is None or len(names) > 6:
        raise DataError(
            f"the time columns {names} of {table.source} must be a date and a clock, or numbers from the year down; "
            f"for others give {spell_option('time_format')}, such as '%Y %b %d'"
        )
    return numbers


def _seconds(table: Table, names: list[str]) -> Array:
    """The seconds since midnight, or NaN: from a clock, HHMM or HHMMSS, or from the hour, the minute and the second."""
    if not names:
        return np.zeros(len(table.frame))
    column = table.frame[names[0]]
    stated = f"{squashed(names[0])} {table.unit(names[0]).lower()}".split()
    if column.dtype.kind == "m":
        seconds = (column / pd.Timedelta(seconds=1)).to_numpy(float, na_value=np.nan) % 86_400
    elif mostly(column, spelling.CLOCK_START.match) or (numbers := as_numbers(table, names[0], report=False)) is None:
        seconds = spelling.seconds_of(_joined(table, names))
    elif len(names) == 1 and ({"hhmm", "hhmmss"} & set(stated) or np.nanquantile(numbers, 0.9) > 24):
        digits = numbers if "hhmmss" in stated or np.nanquantile(numbers, 0.9) > 2400 else 100 * numbers
        hour = digits // 10_000
        minute = digits // 100 % 100
        second = digits % 100
        seconds = np.where((minute < 60) & (second < 61), 3600 * hour + 60 * minute + second, np.nan)
    else:
        seconds = np.sum([size * _numbers(table, name, names) for size, name in zip((3600, 60, 1), names)], 0)
    return np.where((seconds >= 0) & (seconds <= 86_400), seconds, np.nan)
