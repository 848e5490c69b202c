"""NM-TRAN's translation of a date and a time of day to the hours since each individual's first record."""

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io.numbers import as_numbers
from latentdyn.io.table import Table
from latentdyn.io.times.spelling import from_parts, seconds_of

Array = np.ndarray
DATE_COLUMNS = {"DATE": "mdy", "DAT1": "dmy", "DAT2": "ymd", "DAT3": "ydm"}  # The name of the column gives its order.
TRANSLATED = "hours_since_first_record"  # the reading option that says so of the times
COMMON_YEAR = 2001  # for dates without one


def translate(table: Table) -> None:
    """Make `TIME` such hours, if it has clocks or a column of dates stands beside it."""
    time = table.find("TIME")
    date = next(filter(None, map(table.find, DATE_COLUMNS)), None)
    if time is None or table.frame[time].dtype.kind in "mM":
        return
    texts = table.frame[time].astype("string").str.strip()
    is_clock = texts.str.fullmatch(r"\d+:\d\d(:\d\d)?").fillna(False).to_numpy(bool)
    if date is None and not is_clock.any():
        return
    hours = np.where(is_clock, seconds_of(texts) / 3600, pd.to_numeric(texts, errors="coerce").astype(float))
    if np.isnan(hours[texts.notna()]).any():  # These are other times, such as whole dates.
        return
    individuals = _individuals(table)
    if date is not None:
        hours = _with_days(table, date, hours, individuals, is_clock.any())
        table.drop_columns([date], f"{date!r} is taken into {time!r}, which counts hours from each first record")
    if not _run_forwards(hours, individuals):
        raise DataError(f"{table.source}: the clock in {time!r} goes back within an ID; add a column DATE of days")
    table.frame = table.frame.assign(**{time: hours - pd.Series(hours).groupby(individuals).transform("first")})
    table.attributes[time] = {"units": "h"}
    table.hints |= {"time": time, TRANSLATED: True}


def translate_asked(table: Table) -> None:
    """As `translate`, for a table of wanted times. Only one with the doses shows where the hours start."""
    time = table.find("TIME")
    has_clocks = time is not None and table.frame[time].astype(str).str.contains(":").any()
    if table.find("AMT"):
        translate(table)
    elif has_clocks or any(map(table.find, DATE_COLUMNS)):
        raise DataError(f"{table.source} has clocks or dates; give TIME alone, as hours since each first record")


def _individuals(table: Table) -> Array:
    """A number for each run of rows with one ID. A reset by `EVID` 3 or 4 starts one too, as time may go back there."""
    starts = np.zeros(len(table.frame), bool)
    if name := table.find("ID"):
        ids = table.frame[name].ffill()
        starts |= (ids != ids.shift()).to_numpy(bool)
    if (name := table.find("EVID")) and (events := as_numbers(table, name, report=False)) is not None:
        starts |= np.isin(events, (3, 4))
    return np.cumsum(starts)


def _run_forwards(hours: Array, individuals: Array) -> bool:
    read = pd.Series(hours).dropna()
    return not (read.groupby(individuals[read.index]).diff() < 0).any()


def _with_days(table: Table, name: str, hours: Array, individuals: Array, are_clocks: bool) -> Array:
    """The `hours` with each row's day added. Its date is read in the first order in which time never goes back."""
    column = table.frame[name]
    for order in dict.fromkeys([DATE_COLUMNS[name.upper()], "dmy", "mdy", "ymd"]):
        days = _days(column, order)
        if (np.isnan(days) & ~np.isnan(hours)).any():
            continue
        if not are_clocks and _count_days_already(hours, days, individuals):
            if np.nanmax(hours) < 24:
                raise DataError(
                    f"{table.source} is ambiguous: TIME may be the hour of the day in {name!r}, or count from the "
                    f"first record. For the first, write it as 8:30; for the second, remove {name!r}"
                )
            return hours
        if _run_forwards(hours + 24 * days, individuals):
            return hours + 24 * (days - np.nanmin(days))
    raise DataError(
        f"{table.source}: {name!r} and TIME are not in order of time within each ID, however the dates are read; "
        "give each row its date, and sort the rows"
    )


def _count_days_already(hours: Array, days: Array, individuals: Array) -> bool:
    """Whether the hours never go back, and keep within a day of the dates where those move on."""
    both = pd.DataFrame({"hours": hours, "days": days}).dropna()
    passed = both - both.groupby(individuals[both.index]).transform("first")
    keep_pace = ((passed.hours - 24 * passed.days).abs() < 24).all()
    return bool(keep_pace and passed.days.any() and _run_forwards(hours, individuals))


def _days(column: pd.Series, order: str) -> Array:
    """Each date as a number of days, or NaN. One number is a day, and two are a month and a day."""
    if column.dtype.kind == "M":
        return ((column - column.min()).dt.days).to_numpy(float, na_value=np.nan)
    texts = column.convert_dtypes().astype("string").str.strip()
    texts = texts.str.replace(r"^((?:19|20)\d\d)(\d\d)(\d\d)$|[ T]00:00:00$", r"\1 \2 \3", regex=True).str.strip()
    if texts.dropna().str.fullmatch(r"-?\d+").all():
        return pd.to_numeric(texts).to_numpy(float, na_value=np.nan)
    if texts.str.contains("[A-Za-z]{3}").any():
        dates = pd.to_datetime(texts, format="mixed", dayfirst=order == "dmy", errors="coerce").to_numpy()
    else:
        fields = texts.str.extract(r"^(\d+)\D(\d+)(?:\D(\d+))?$").astype(float)
        whole = dict(zip(order, fields.to_numpy().T))
        short = dict(zip(order.replace("y", ""), fields.to_numpy().T)) | {"y": COMMON_YEAR}
        dates = from_parts(*(np.where(fields[2].notna(), whole[part], short[part]) for part in "ymd"))
    return (dates - np.datetime64("2000-01-01")) / np.timedelta64(1, "D")
