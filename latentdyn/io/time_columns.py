"""Which columns of a table hold its time."""

import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io import times
from latentdyn.io.numbers import is_text
from latentdyn.io.roles import DAY_OF_YEAR, PARTS, names_time
from latentdyn.io.table import Table, spell_option, words
from latentdyn.io.zones import OFFSETS

PLAIN_NAMES = ("time", "timestamp", "datetime", "date time", "date", "t")
DATE_WORDS = {"date", "datum", "fecha"}
CLOCK_NAMES = {*PARTS[3].split(), "hhmm", "hhmmss", "hour minute", "hrmin", "hr min", "time", "utc", "gmt", "lst"}
CLOCK_NAMES |= {zone.lower() for zone in OFFSETS}


def sample(column: pd.Series) -> list[str]:
    """About a hundred cells from all over the column, as text."""
    return [str(cell).strip() for cell in column.iloc[np.arange(0, len(column), len(column) // 100 + 1)].dropna()]


def mostly(column: pd.Series, test: Callable[[str], Any]) -> bool:
    """Whether the column holds text, and most of it passes the test."""
    cells = sample(column) if is_text(column) else []
    return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)


def _is_clock(column: pd.Series) -> bool:
    """17.11.21 could be a clock, unless its column is named as a date."""
    dotted_date = bool(DATE_WORDS & set(words(str(column.name)))) and mostly(column, times.DATED.match)
    return column.dtype.kind == "m" or (mostly(column, times.CLOCK_ONLY.fullmatch) and not dotted_date)


def is_date(column: pd.Series) -> bool:
    """Whether the column holds dates, typed or as text."""
    return column.dtype.kind == "M" or (mostly(column, times.DATED.match) and not _is_clock(column))


def compact_format(column: pd.Series) -> str | None:
    """The format, if the column holds whole numbers that spell dates, such as 20240131."""
    return None if column.dtype.kind not in "iuf" else times.compact_format(column.to_numpy(float, na_value=np.nan))


def _named(table: Table, names: Collection[str]) -> list[str]:
    return [name for name in table.frame if " ".join(words(name)) in names]


def _numeric_clock(table: Table) -> list[str]:
    """The column, if any, that holds the time of day as an hour or as HHMM; with its minutes if they stand apart."""
    for name in _named(table, CLOCK_NAMES):
        own = table.frame[name].dropna()
        if (
            own.dtype.kind in "iuf"
            and len(own)
            and own.between(0, 240_000).all()
            and (own.max() <= 24 or (own % 100 < 60).all())
        ):
            return [name, *_named(table, PARTS[4].split())[: int(own.max() <= 24)]]
    return []


def _parts(table: Table, clocks: list[str]) -> list[str]:
    """Year, month, day and so on, as far as they are all there; or the year and its day. Then any clock."""
    found = [next(iter(_named(table, part.split())), None) for part in PARTS]
    parts = [name for k, name in enumerate(found) if name and all(found[:k])]
    ordinal = _named(table, DAY_OF_YEAR) or ([found[2]] if found[2] and not found[1] else [])
    if parts and len(parts) < 3 and ordinal:
        return [parts[0], ordinal[0], *(clocks[:1] or _numeric_clock(table))]
    return parts + (clocks[:1] or _numeric_clock(table)) * (len(parts) == 3)


def _runs_one_way(column: pd.Series) -> bool:
    steps = np.diff(pd.to_numeric(column.head(5000), errors="coerce").dropna().to_numpy(float))
    return max((steps >= 0).sum(), (steps <= 0).sum()) >= 0.75 * len(steps)


def find_time(table: Table) -> list[str]:
    """By preference: dates, with a clock if they lack one; year, month and so on; a column named like a time.

    A column named T that goes up and down is a temperature.
    """
    frame = table.frame
    dates, clocks = ([name for name in frame if test(frame[name])] for test in (is_date, _is_clock))
    if not dates and len(clocks) > 1:
        dates = [name for name in clocks if mostly(frame[name], times.DATED.match)][:1]
        clocks = [name for name in clocks if name not in dates]
    named = [
        name
        for name in frame
        if names_time(name) and (name.strip()[0] != "T" or words(name) != ["t"] or _runs_one_way(frame[name]))
    ]
    plain = [name for spelling in PLAIN_NAMES for name in named if " ".join(words(name)) == spelling]
    if not dates and table.from_file:
        dates = [name for name in (named or frame) if compact_format(frame[name])]
    if len(dates) > 1:
        in_utc, starts = (
            [name for name in dates if keys & set(words(name)) and name in named]
            for keys in ({"utc"}, {"start", "begin"})
        )
        in_utc = in_utc or [name for name in dates if "utc" in name.lower()]
        dates = in_utc or [name for name in plain if name in dates][:1] or starts or dates
    if len(dates) == 1:
        timed = any(
            re.search(r"[ T](?!00:00(:00)?$)\d+[:.]\d\d|^\d{8}[:_T]?\d\d+(?!\.)", cell)
            for cell in sample(frame[dates[0]])
        )
        if timed:
            return dates
        repeats = not frame[dates[0]].is_unique
        within = clocks[:1] or [name for name in _numeric_clock(table) if repeats or name not in plain]
        rivals = [name for name in plain if name not in dates]
        if within or not rivals or not repeats:
            return dates + within
        dates += rivals
    elif not dates and len(parts := _parts(table, clocks)) > 1:
        return parts
    candidates = dates or plain[:1] or clocks or named
    candidates = candidates or [name for name in frame if is_date(frame[name].dropna().head(1))]
    if len(candidates) == 1:
        return candidates
    problem = (
        f"an ambiguous time axis, as {candidates} could each hold it"
        if candidates
        else "no column that looks like a time"
    )
    raise DataError(
        f"{table.source} has {problem}; name one of {list(frame.columns[:30])} "
        f"with {spell_option('time')}{table.header_hint}"
    )
