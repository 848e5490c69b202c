"""A table with one day to a row and a column for each time of day, as one with a row for each reading."""

import re

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.table import Table, words
from latentdyn.io.times.spelling import as_durations, seconds_of

FEWEST_CLOCKS = 4  # columns that are called by the clock, from which each row is a day
# A clock, or a span of which the start is taken. A name that comes twice has got a number after it.
CLOCK_NAME = re.compile(r"(\d\d?:\d\d(?::\d\d)?(?: ?[AaPp][Mm])?)(?: ?(?:-|to) ?\d\d?:\d\d(?: ?[AaPp][Mm])?)?(?:\.\d)?")
WHOLE_DAY = 86_400  # seconds


def unfold(table: Table) -> None:
    """Give the table the columns `clock` and `value`, if it has this shape."""
    clocks = {name: match[1] for name in table.frame if (match := CLOCK_NAME.fullmatch(name))}
    if len(clocks) < FEWEST_CLOCKS or {"clock", "value"} & set(table.frame):
        return
    since_midnight = _past_midnight(list(clocks.values()), table.source)
    if of_whole_days := [name for name in table.frame if name not in clocks and _is_of_whole_days(table.frame[name])]:
        table.drop_columns(of_whole_days, f"{of_whole_days} hold figures of whole days, and are left out")
    others = [name for name in table.frame if name not in clocks]
    frame = table.frame.melt(others, list(clocks), "clock", ignore_index=False).sort_index(kind="stable")
    table.reshape(frame.assign(clock=np.tile(as_durations(since_midnight), len(table.frame))).reset_index(drop=True))
    table.notes.append(f"each row is a day of {len(clocks)} readings")


def _is_of_whole_days(column: pd.Series) -> bool:
    """Whether a column holds a figure such as the day's total or its mean, and no key."""
    name = str(column.name)
    has_fractions = column.dtype.kind == "f" and bool((column % 1 > 0).any())
    return "total" in words(name) or (has_fractions and not roles.names_time(name))


def _past_midnight(clocks: list[str], source: str) -> np.ndarray:
    """The seconds from the start of a row's date to each clock. Those after a pass of midnight are a day later."""
    seconds = seconds_of(pd.Series(clocks))
    steps = np.diff(seconds)
    passes = np.flatnonzero(steps < -3600) + 1  # The end of summer time goes back less.
    if len(passes) != 1 or (steps < 0).mean() > 0.5 or seconds[-1] > seconds[0]:  # The columns are in another order.
        return seconds
    if 2 * passes[0] < len(clocks):
        raise DataError(
            f"{source} is ambiguous: most of its clocks follow midnight, so a row's date may be that of "
            f"{clocks[0]} or of {clocks[-1]}. For the first, call the later columns 24:00, 25:00 and so on; for the "
            "second, move the earlier columns to the end of the row above"
        )
    return seconds + WHOLE_DAY * (np.arange(len(seconds)) >= passes[0])
