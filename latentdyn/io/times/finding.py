"""Which columns of a table hold its time."""

import contextlib
import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io.numbers import is_text
from latentdyn.io.roles import DAY_OF_YEAR, PARTS, names_time, squashed
from latentdyn.io.table import Table, spell_option, words
from latentdyn.io.times import spelling
from latentdyn.io.times.zones import OFFSETS

PLAIN_NAMES = ("time", "timestamp", "datetime", "date time", "date", "t")
DATE_WORDS = {"date", "datum", "fecha"}
START_WORDS = {"start", "started", "starting", "begin", "beginning", "from", "von", "beginn", "van", "début", "inicio"}
CLOCK_NAMES = {*PARTS[3].split(), "hhmm", "hhmmss", "hourminute", "hrmin", "time", "utc", "gmt", "lst"}
ELAPSED_UNIT = re.compile(r"[(\[](ms|s|sec|min|h)[)\]]")
DAYS_ZERO = ("1899-12-3", "1900-01-01", "1904-01-01", "1970-01-01")
CLOCK_NAMES |= {zone.lower() for zone in OFFSETS}


def sample(column: pd.Series) -> list[str]:
    """About a hundred cells from all over the column, as text."""
    cells = column.iloc[:: len(column) // 100 + 1].dropna()
    return [str(cell).strip() for cell in cells]


def mostly(column: pd.Series, test: Callable[[str], Any]) -> bool:
    """Whether the column holds text, and most of it passes the test."""
    cells = sample(column) if is_text(column) else []
    return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)


def _is_clock(column: pd.Series) -> bool:
    """17.11.21 could be a clock, unless its column is named as a date."""
    dotted_date = bool(DATE_WORDS & set(words(str(column.name)))) and mostly(column, spelling.DATED.match)
    return column.dtype.kind == "m" or (mostly(column, spelling.CLOCK_ONLY.fullmatch) and not dotted_date)


def is_date(column: pd.Series) -> bool:
    """Whether the column holds dates, typed or as text."""
    return column.dtype.kind == "M" or (mostly(column, spelling.DATED.match) and not _is_clock(column))


def compact_format(column: pd.Series) -> str | None:
    """The format, if the column holds whole numbers that spell dates, such as 20240131."""
    return None if column.dtype.kind not in "iuf" else spelling.compact_format(column.to_numpy(float, na_value=np.nan))


def stated_pattern(table: Table, name: str) -> str:
    """The pattern of a date that a column's name or unit spells, such as "mm/dd/yyyy" or "ddmmyy"; or ""."""
    stated = re.search(
        r"(?<![a-z])(dd|mm|yyyy|yy)([-/. ]?)(dd|mm)\2(yyyy|yy|dd)(?![a-z])", f"{name} {table.unit(name)}".lower()
    )
    return stated[0] if stated and len(set(filter(str.isalpha, stated[0]))) == 3 and stated[0] != "yyyymmdd" else ""


def unmask_clocks(table: Table) -> None:
    """Make durations of clocks that lie on a spreadsheet's day zero, if another column has the date."""
    dated = [name for name in table.frame if is_date(table.frame[name])]
    for name in dated if dated[1:] else ():
        if all(cell.startswith(DAYS_ZERO) for cell in sample(table.frame[name])):
            stamps = pd.to_datetime(table.frame[name], errors="coerce", format="ISO8601")
            table.clear_cells(name, stamps.isna(), "are no clocks, and are left out")
            table.frame[name] = stamps - stamps.dt.normalize().min()


def _named(table: Table, names: Collection[str]) -> list[str]:
    return [name for name in table.frame if squashed(name) in names]


def _numeric_clock(table: Table) -> list[str]:
    """The column, if any, that holds the time of day as an hour or as HHMM; with any minutes and seconds."""
    for name in _named(table, CLOCK_NAMES):
        numbers = table.frame[name].dropna()
        if (
            numbers.dtype.kind in "iuf"
            and len(numbers)
            and numbers.between(0, 240_000).all()
            and (numbers.max() <= 24 or (numbers % 100 < 60).all())
        ):
            later = list(table.frame.columns[table.frame.columns.get_loc(name) :])
            minutes = _named(table, PARTS[4].split()) or [other for other in later[1:2] if squashed(other) == "mm"]
            within = [*minutes[:1], *_named(table, PARTS[5].split())[:1]] if minutes and numbers.max() <= 24 else []
            return [name, *within]
    return []


def _parts(table: Table, clocks: list[str]) -> list[str]:
    """Year, month, day and so on, as far as they are all there; or the year and its day. Then any clock."""
    named = [next(iter(_named(table, part.split())), None) for part in PARTS[:3]]
    parts = [name for k, name in enumerate(named) if name and all(named[:k])]
    ordinal = _named(table, DAY_OF_YEAR) or ([named[2]] if named[2] and not named[1] else [])
    if parts and len(parts) < 3 and ordinal:
        return [parts[0], ordinal[0], *(clocks[:1] or _numeric_clock(table))]
    return parts + (clocks[:1] or _numeric_clock(table)) if len(parts) == 3 else parts


def runs_one_way(column: pd.Series) -> bool:
    steps = np.diff(pd.to_numeric(column.head(5000), errors="coerce").dropna().to_numpy(float))
    return max((steps >= 0).sum(), (steps <= 0).sum()) >= 0.75 * len(steps)


def _only_rises(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and len(column) > 8 and column.is_monotonic_increasing and column.is_unique


def _are_one_clock(columns: pd.DataFrame) -> bool:
    """Whether columns of numbers count the same time from different zeros, as Julian dates do."""
    if any(dtype.kind not in "iuf" for dtype in columns.dtypes):
        return False
    return bool(columns.sub(columns.iloc[:, 0], axis=0).std().max() < 1e-3 * columns.iloc[:, 0].std())


def _finer_time(frame: pd.DataFrame, date: str, named: list[str]) -> list[str]:
    """An elapsed time in a stated unit that rises in each row, where most rows repeat the stamp of the one before."""
    elapsed = [name for name in named if words(name)[:1] == ["time"] and ELAPSED_UNIT.search(name)]
    stamps = frame[date].head(5000)
    if not elapsed or (stamps == stamps.shift()).mean() < 0.5:
        return []
    return [name for name in elapsed if _only_rises(frame[name])][:1]


def time_if_any(table: Table, declared: Any = None) -> list[str]:
    """The `declared` columns of time if the table has them, or else those that are found; or none."""
    with contextlib.suppress(DataError):
        return table.columns(declared, "time")
    with contextlib.suppress(DataError):
        return find_time(table)
    return []


def find_time(table: Table) -> list[str]:
    """By preference: dates, with a clock if they lack one; year, month and so on; a column named like a time.

    A column named T that goes up and down is a temperature.
    """
    frame = table.frame
    dates, clocks = ([name for name in frame if test(frame[name])] for test in (is_date, _is_clock))
    if not dates and len(clocks) > 1:
        dates = [name for name in clocks if mostly(frame[name], spelling.DATED.match)][:1]
        clocks = [name for name in clocks if name not in dates]
    named = [
        name
        for name in frame
        if names_time(name) and (name.strip()[0] != "T" or words(name) != ["t"] or runs_one_way(frame[name]))
    ]
    plain = [name for usual in PLAIN_NAMES for name in named if " ".join(words(name)) == usual]
    if not dates and table.from_file:
        dates = [name for name in (named or frame) if compact_format(frame[name]) or stated_pattern(table, name)]
    if len(dates) > 1:
        in_utc = [name for name in dates if "utc" in words(name) and name in named]
        starts = [name for name in dates if START_WORDS & set(words(name))]
        in_utc = [name for name in in_utc if name in starts] or in_utc
        in_utc = in_utc or [name for name in dates if "utc" in name.lower()]
        dates = in_utc or [name for name in plain if name in dates][:1] or starts or dates
    if len(dates) == 1:
        timed = any(
            re.search(r"[ T](?!00:00(:00)?$)\d+[:.]\d\d|^\d{8}[:_T]?\d\d+(?!\.)", cell)
            for cell in sample(frame[dates[0]])
        )
        if timed:
            return _finer_time(frame, dates[0], named) or dates
        repeats = not frame[dates[0]].is_unique
        within = clocks[:1] or [name for name in _numeric_clock(table) if repeats or name not in plain]
        rivals = [name for name in plain if name not in dates]
        if within or not rivals or not repeats:
            return dates + within
        dates += rivals
    elif not dates and len(parts := _parts(table, clocks)) > 1:
        return parts
    elif not dates and clocks and (days := _named(table, ("day", "days", "dy", "tag", *DAY_OF_YEAR))):
        return [days[0], clocks[0]]
    candidates = dates or plain[:1] or clocks or named
    candidates = candidates or [name for name in frame if is_date(frame[name].dropna().head(1))]
    candidates = candidates or [name for name in frame.columns[:1] if mostly(frame[name], spelling.DURATION.fullmatch)]
    if len(candidates) == 1 or (candidates and _are_one_clock(frame[candidates])):
        return candidates[:1]
    if not candidates and frame.columns[0] == "column 1" and _only_rises(frame["column 1"]):
        table.lose(f"the nameless first column is taken as the time; if not, give {spell_option('interval')}")
        return ["column 1"]
    problem = (
        f"an ambiguous time axis, as {candidates} could each hold it"
        if candidates
        else "no column that looks like a time"
    )
    raise DataError(
        f"{table.source} has {problem}; name one of {list(frame.columns[:30])} "
        f"with {spell_option('time')}. For evenly spaced rows without a time, give {spell_option('interval')}; "
        f"if time runs along a row, {spell_option('transpose')}{table.header_hint}"
    )
