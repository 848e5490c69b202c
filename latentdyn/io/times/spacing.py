"""Times for a table that has none, from a start and an interval that the user or the file's settings give."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io.table import Table, distinct, spell_option
from latentdyn.io.times import spelling
from latentdyn.io.times.finding import time_if_any

CALENDAR_STEPS = {"M": 1, "y": 12}  # in months


def add_implied_time(table: Table, options: Mapping[str, Any]) -> None:
    """Add a column of evenly spaced times if the user asks for it, or if only the file's settings give the time."""
    start = options.get("first_time")
    interval = options.get("interval")
    if start is None and interval is None:
        if options.get("time") or not (interval := _stated_interval(table)):
            return
        if time_if_any(table):
            return
        start = table.preamble.quantity("start")
        first = table.frame.iloc[:, 0]
        if first.is_monotonic_increasing and first.is_unique and not _counts_rows(first):  # It may be the true time.
            return
        if _number(interval) is not None and _number(start or 0) is None:  # The interval's unit is not stated.
            return
    series = table.columns(options["series"], "series") if options.get("series") else []
    count = table.frame.groupby(series, dropna=False).cumcount().to_numpy() if series else np.arange(len(table.frame))
    if _counts_rows(table.frame.iloc[:, 0]):
        table.codes.add(table.frame.columns[0])
    name = distinct([*table.frame, "time"])[-1]
    time = _spaced(start, interval or _stated_interval(table), count, options.get("time_format"), table.source)
    table.reshape(table.frame.assign(**{name: time}))
    table.hints["time"] = name
    table.notes.append(f"the rows are taken to be {interval} apart, from {start or 0}")


def _counts_rows(column: pd.Series) -> bool:
    steps = np.diff(column.to_numpy(float, na_value=np.nan)) if column.dtype.kind in "iuf" else np.empty(0)
    return bool(len(steps) > 2 and steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-4, atol=0))


def _stated_interval(table: Table) -> str | None:
    if hertz := re.fullmatch(r"(?i)(\S+?) ?(k?)Hz", table.preamble.quantity("rate") or ""):
        rate = (_number(hertz[1]) or 0) * (1000 if hertz[2] else 1)
        return repr(1 / rate) if rate > 0 else None
    return table.preamble.quantity("interval")


def _number(text: Any) -> float | None:
    try:
        return float(str(text).replace(",", "."))
    except ValueError:
        return None


def _spaced(start: Any, interval: Any, count: np.ndarray, time_format: str | None, source: str) -> Any:
    """Numbers from numbers, dates from a date and a duration, and elapsed time from a duration alone."""
    step = _number(interval)
    first = _number(start or 0)
    if step is not None and first is not None and 0 < step < np.inf:
        return first + step * count
    with contextlib.suppress(ValueError, OverflowError):
        stamp = None
        if first is None:
            read = spelling.from_text(pd.Series([str(start)]), f"the first time of {source}", time_format, None, None)
            stamp = pd.Timestamp(read.values[0], tz="UTC" if read.zone else None)
        if (months := re.fullmatch(r"(\d+) ?([My])", str(interval))) and stamp is not None and int(months[1]):
            offsets = count * int(months[1]) * CALENDAR_STEPS[months[2]]
            return pd.DatetimeIndex([stamp + pd.DateOffset(months=int(offset)) for offset in offsets])
        length = pd.Timedelta(re.sub(r"(?<=[\d ])d$", "D", str(interval)))
        if step is None and length > pd.Timedelta(0) and not first and stamp is not pd.NaT:
            return pd.to_timedelta(length * count) if stamp is None else stamp + pd.to_timedelta(length * count)
    raise DataError(
        f"the rows of {source} cannot start at {start or 0!r} and be {interval!r} apart; give "
        f"{spell_option('first_time')} and {spell_option('interval')} as numbers, or like 2024-05-01T12:00 and 10min"
    )
