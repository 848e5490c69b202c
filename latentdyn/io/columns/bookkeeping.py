"""Columns of numbers that hold no readings: counters, ids, flags, error bars and second clocks.

A name only raises the question. The values must look the part too, so nitric oxide under "NO" stays a channel.
"""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentdyn.io import roles
from latentdyn.io.table import words
from latentdyn.io.times.spelling import compact_format

Array = np.ndarray
ROW_NUMBERS = set("# record row rownames idx unnamed column seq id".split())  # No quantity is called so.
COUNTERS = ROW_NUMBERS | set("no nr n index obs sample scan counter point datapoint cycle".split())
OF_ALL_READINGS = {"data", "reading", "value", "quality", "sensor", "record"}  # what a status may be the status of
MOST_FLAG_LEVELS = 6  # a column with more distinct values is a measurement
BOOKKEEPING_ROWS = 2000  # from which a column's role is judged


class NumericColumn(NamedTuple):
    """A column of numbers, in the order of its table.

    Attributes:
        values: (rows,), like the `time` and the number of the `series` of each row.
        others: The names of the table's other columns of numbers.
        is_first: Whether it opens each line of a file.
    """

    name: str
    values: Array
    time: Array
    series: Array
    others: list[str]
    is_first: bool

    @property
    def words(self) -> list[str]:
        """Those of its name, without a leading "data"."""
        parts = words(self.name)
        return parts[1:] if parts[:1] == ["data"] and parts[1:] else parts

    @property
    def whole_numbers(self) -> pd.Series:
        """The values without their gaps; or none, if any has a fraction."""
        read = self.values[~np.isnan(self.values)]
        return pd.Series(read if (read == np.round(read)).all() else read[:0])


def why_not_a_channel(column: NumericColumn) -> str | None:
    """What the column is, in words; None if it holds readings."""
    if not column.words or np.isnan(column.values).all():
        return None
    tests = {
        "a counter": _is_counter,
        "an id": _is_id,
        "a flag": _is_flag,
        "an error bar": _is_error_bar,
        "a second clock": _is_second_clock,
    }
    return next((kind for kind, test in tests.items() if test(column)), None)


def counts_rows(name: str, values: Array) -> bool:
    """Whether a column is called a counter, and is one."""
    column = NumericColumn(name, values, values, values, [], is_first=False)
    return bool(column.words) and _is_counter(column)


def _is_counter(column: NumericColumn) -> bool:
    """A counter goes one way by one step. A population that is logged at each birth and death goes both ways."""
    first, *rest = column.words
    is_named = first in COUNTERS and (not rest or rest[0].isdigit() or rest[0] in roles.LABEL_WORDS)
    if not (is_named or column.is_first) or len(read := column.whole_numbers) < 2:
        return False
    steps = np.diff(read)
    if not is_named or first == "n":  # N may be a population that only grows, so it must number the lines.
        numbers_lines = read[0] in (0, 1) and (steps == 1).all() and (is_named or len(read) > 8)
        return bool(numbers_lines and column.others and (column.is_first or column.name == "n"))
    step = np.median(steps)
    runs_one_way = step != 0 and (steps == step).mean() > 0.6 and not (steps == -step).any()
    is_shuffled = read.is_unique and len(read) > 8 and (np.diff(np.sort(read)) == 1).mean() > 0.9
    return bool(runs_one_way or is_shuffled or (first in ROW_NUMBERS and read.is_unique))


def _is_id(column: NumericColumn) -> bool:
    """An id stays the same in each series. One that is called an id may change, but does not wander."""
    is_numbered = column.words[-1] in roles.LABEL_WORDS and bool(roles.SERIES_WORDS & set(column.words))
    if not (roles.names_series(column.name) or is_numbered) or column.whole_numbers.empty:
        return False
    if roles.names_id(column.name):
        return not roles.wanders(column.values)
    return bool(pd.Series(column.values).groupby(column.series).nunique().max() == 1)


def _is_flag(column: NumericColumn) -> bool:
    """Flags are a few codes. Cadmium, a flow Qa and a pump's status have the names of flags, but are readings."""
    first = column.words[0]
    stem = set(column.words[:-1])
    last = column.words[-1]
    if not (last in roles.FLAG or first in ("flag", "qc", "qn")) or (read := column.whole_numbers).empty:
        return False
    if {"flag", "flags", "qualifier"} & {first, last} or re.fullmatch(r"QN_\d+", column.name):  # as Germany's DWD has
        return True
    if last == "cd" and not column.name.endswith("_cd"):
        return False
    is_of_readings = stem <= OF_ALL_READINGS or any(stem <= set(words(other)) for other in column.others)
    if not column.others or (last == "status" and not is_of_readings):
        return False
    mostly_stays = (read.diff() == 0).mean() > 0.5 and not roles.wanders(read.to_numpy())
    return bool(read.nunique() <= MOST_FLAG_LEVELS or mostly_stays)


def _is_error_bar(column: NumericColumn) -> bool:
    """An error bar is called after its channel, and is never negative, as the error of a controller is."""
    name = roles.squashed(column.name)
    stems = {name.removesuffix(ending) for ending in roles.ERRORS} - {name, ""}
    if not stems or not stems & set(map(roles.squashed, column.others)):
        return False
    negative = column.values[column.values < 0]
    return len(np.unique(negative)) <= 1  # One may be a code for a gap.


def _is_second_clock(column: NumericColumn) -> bool:
    """A clock keeps pace with the time. An hour meter stands still while its machine does."""
    if not (roles.TIME | roles.TIME_UNITS) & set(column.words):
        return False
    if compact_format(column.values):
        return True
    values = column.values[:BOOKKEEPING_ROWS]
    time = column.time[:BOOKKEEPING_ROWS]
    name = " ".join(column.words)
    if time.dtype.kind == "M":
        if name in ("year", "month", "day", "hour", "minute"):
            return bool((values == getattr(pd.DatetimeIndex(time), name)).all())
        time = (time - time[0]) / np.timedelta64(1, "s")
    moves = np.diff(time) != 0
    rates = np.diff(values)[moves] / np.diff(time)[moves]
    if len(rates) <= 3 or not np.median(rates) > 0:
        return False
    return bool(np.isclose(rates, np.median(rates), rtol=1e-3).mean() > 0.9 and (rates == 0).mean() < 0.01)
