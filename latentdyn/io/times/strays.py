"""Rows that are dated years from the rest of their series: by a clock that jumped, or rightly, as a resurvey is."""

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io.table import Table

Array = np.ndarray
STRAY_TIME_SHARE = 0.05  # of a series' rows, at most, on either side
FEWEST_ROWS_FOR_STRAYS = 20  # of a series, so that this share is one row
ONE_YEAR = np.timedelta64(365, "D")


def rows_of_a_wrong_clock(table: Table, dates: Array, series: Array, readable: Array) -> Array:
    """The far rows that stand in for missing ones in a table that is otherwise in order of time.

    Any other far row keeps its date, unless that is doubtful too: then the table is refused.
    """
    rows = np.flatnonzero(readable)
    if len(rows) < FEWEST_ROWS_FOR_STRAYS or np.ptp(dates[rows]) < ONE_YEAR:
        return rows[:0]
    years = (dates - dates[rows[0]]) / ONE_YEAR
    wrong = [rows[:0]]
    is_far = np.zeros(len(dates), bool)
    is_far[rows] = _are_far(years[rows], series[rows])
    for number in np.unique(series[is_far]):
        own = rows[series[rows] == number]
        interrupts, fills = _interruptions(years[own], is_far[own])
        is_in_future = dates[own] > np.datetime64("now")
        if len(doubtful := own[is_far[own] & ~fills & (interrupts | is_in_future)]):
            raise DataError(
                f"{table.source}: {_described(doubtful, dates)}. If the clock jumped, mend or remove them; if the "
                "dates are right, sort the table by time, or for dates in the future give the times as numbers"
            )
        wrong.append(own[fills])
    if len(found := np.concatenate(wrong)):
        note = f"{_described(found, dates)}; they are left out, as the clock must have jumped"
        table.clear_rows(np.isin(np.arange(len(dates)), found), note, costly=True)
    return found


def _described(rows: Array, dates: Array) -> str:
    first = f"data row {rows[0] + 1} at {pd.Timestamp(dates[rows[0]])}"
    return f"{len(rows)} rows are dated years from all the others, first {first}"


def _are_far(years: Array, series: Array) -> Array:
    """Whether each row lies over a year, and three times the length of its series, from nearly all of that."""
    by_series = pd.Series(years).groupby(series)
    low = by_series.quantile(STRAY_TIME_SHARE, "higher").reindex(series).to_numpy()
    high = by_series.quantile(1 - STRAY_TIME_SHARE, "lower").reindex(series).to_numpy()
    is_far = np.maximum(low - years, years - high) > np.maximum(3 * (high - low), 1)
    return is_far & (np.bincount(series)[series] >= FEWEST_ROWS_FOR_STRAYS)


def _interruptions(years: Array, is_far: Array) -> tuple[Array, Array]:
    """Of one series' rows, the far ones amid others that are in order, and those of them that fill a hole in time."""
    usual = np.flatnonzero(~is_far)
    steps = np.diff(years[usual])
    skipped = np.diff(usual) - 1
    interrupts, fills = np.zeros((2, len(years)), bool)
    if max((steps >= 0).mean(), (steps <= 0).mean()) < 1 - STRAY_TIME_SHARE:
        return interrupts, fills
    usual_step = np.abs(steps[skipped == 0]).mean()
    for place in np.flatnonzero(skipped):
        run = slice(usual[place] + 1, usual[place + 1])
        interrupts[run] = True
        fills[run] = 0.6 <= abs(steps[place]) / (usual_step * (skipped[place] + 1)) <= 2
    return interrupts, fills
