"""The series and the time of each row of a table."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io.columns import bookkeeping, overlaps
from latentdyn.io.columns import series as finding_series
from latentdyn.io.numbers import as_numbers, is_text
from latentdyn.io.table import EACH_COLUMN, Table, listed, spell_option
from latentdyn.io.text import from_spreadsheet
from latentdyn.io.tidy import ONLY_SERIES
from latentdyn.io.times import axis, finding, strays
from latentdyn.io.times.spelling import ELAPSED, Times
from latentdyn.io.times.zones import ENDS, TICK, ZONE

Array = np.ndarray


@dataclass(frozen=True)
class Keys:
    """`series` numbers each row's series among `names`, in order of appearance."""

    time_columns: list[str]
    series_columns: list[str]
    times: Times
    series: Array
    names: Array

    @cached_property
    def readable(self) -> Array:
        return ~pd.isna(self.times.values) & (self.series >= 0)

    def sorted_rows(self) -> Array:
        rows = np.flatnonzero(self.readable)
        pick = as_index(rows, len(self.series))
        series = self.series[pick]
        time = self.times.values[pick]
        if (series[1:] >= series[:-1]).all() and ((time[1:] >= time[:-1]) | (series[1:] != series[:-1])).all():
            return rows
        return rows[np.lexsort((time, series))]

    def changes(self, rows: Array) -> Array:
        """Whether each of `rows` differs from the one before in series or time."""
        series = self.series[rows]
        time = self.times.values[rows]
        return np.append(True, (series[1:] != series[:-1]) | (time[1:] != time[:-1]))[: len(rows)]

    def coords(self, rows: Array | slice) -> dict[Any, Any]:
        tick = 3600.0 if self.times.how == ELAPSED else axis.EPOCH_UNITS.get(self.times.format or "")
        attributes = {ZONE: self.times.zone, TICK: tick, ENDS: "true" if self.times.ends else None}
        attributes["units"] = self.times.unit
        time = ("obs", self.times.values[rows], {name: value for name, value in attributes.items() if value})
        return {"series": ("obs", label_array(self.names[self.series[rows]])), "time": time}


def as_index(rows: Array, count: int) -> Array | slice:
    """A slice, which copies nothing, if `rows` are all `count` rows in order."""
    return slice(None) if len(rows) == count and (rows[1:] > rows[:-1]).all() else rows


def label_array(values: Array) -> Any:
    """Text as an object Index, which xarray takes as it is, without looking at every cell."""
    return pd.Index(values, dtype=object, copy=False) if values.dtype == object else values


def labels(table: Table, columns: list[str]) -> tuple[Array, Array]:
    """Codes, -1 where blank, and the distinct labels. Several columns are joined by slashes."""
    if not columns:
        return np.zeros(len(table.frame), int), np.array([ONLY_SERIES], object)
    column = table.frame[columns[0]]
    if columns[1:]:
        parts = [labels(table, [name]) for name in columns]
        column = pd.Series(list(zip(*(np.array([*names, None], object)[codes] for codes, names in parts))))
        column = column.map(lambda row: None if None in row else "/".join(map(str, row)))
    codes, uniques = pd.factorize(column)
    names = np.asarray(uniques)
    if table.from_file and names.dtype == object:
        merged, names = pd.factorize(np.array([_label(name) or None for name in names], object))
        if not np.array_equal(merged, np.arange(len(merged))):
            codes = np.append(merged, -1)[codes]
    return codes, names


def _label(cell: object) -> str:
    return from_spreadsheet(unicodedata.normalize("NFC", str(cell)).strip())


def warn_of_twins(table: Table, names: Array, what: str) -> None:
    """Warn of names in a file that differ only in their case or the like. `what` says what they name."""
    if table.from_file:
        folded = pd.Series([unicodedata.normalize("NFKC", str(name)).casefold().rstrip(".") for name in names])
        if len(twins := names[folded.duplicated(keep=False)]):
            table.lose(f"the {what} {twins[:4].tolist()} are spelled almost alike, and are kept apart")


def means_each_column(table: Table, settings: Mapping[str, Any]) -> bool:
    """Whether each column of readings is to be a series."""
    return settings.get("series") == EACH_COLUMN and not table.find(EACH_COLUMN)


def find_keys(table: Table, settings: Mapping[str, Any], usual_format: str | None, taken: list[str]) -> Keys:
    """`taken` are the columns of a long table's channels and values."""
    time_columns = (
        table.columns(settings["time"], "time") if settings.get("time") is not None else finding.find_time(table)
    )
    busy = (*time_columns, *taken, *listed(settings.get("events")), *settings.get("not_series", ()))
    is_declared = settings.get("series") is not None and not means_each_column(table, settings)
    if is_declared:
        series_columns = table.columns(settings["series"], "series")
    else:
        free = [name for name in table.frame if name not in busy]
        series_columns = finding_series.by_name(table, free, time_columns, taken[:1])
    series, names = labels(table, series_columns)

    # Time runs one way within each series of each table, which helps to tell the day from the month.
    stretches = series if table.origin is None else series + (len(names) + 1) * table.origin
    is_parted = bool(series_columns) or table.origin is not None
    times = axis.read_time(table, time_columns, settings, usual_format, stretches if is_parted else None)
    if table.origin is not None:
        rows = overlaps.reconcile(table, table.origin, times.values, time_columns, series_columns, taken)
        times = times._replace(values=times.values[rows])
        series = series[rows]

    if not is_declared:
        free = [name for name in table.frame if name not in busy]
        if series_columns:
            found = finding_series.with_numbered_parts(table, series_columns, free, times.values)
        else:
            found = finding_series.by_effect(table, free, times.values, taken[:1])
        if found != series_columns:
            series_columns = found
            series, names = labels(table, found)
    keys = Keys(time_columns, series_columns, times, series, names)
    zone = {None: "", "UTC": ", held as UTC"}.get(times.zone, f", in {times.zone} and held as UTC")
    table.notes.append(f"time read from {', '.join(map(repr, time_columns))} {times.how}{zone}")
    table.notes += [f"series read from {', '.join(map(repr, series_columns))}"] * bool(series_columns)
    warn_of_twins(table, names, "series")
    _check_unreadable(table, keys)
    if times.how == ELAPSED and not taken and table.from_file and not series_columns:
        _check_midnight(table, times.values)
    if times.values.dtype.kind == "M":
        keys.readable[strays.rows_of_a_wrong_clock(table, times.values, series, keys.readable)] = False
    return keys


def _check_midnight(table: Table, hours: Array) -> None:
    with np.errstate(invalid="ignore"):
        steps = np.diff(hours) if table.origin is None else np.diff(hours)[np.diff(table.origin) == 0]
        if np.nanmax(hours) < 24 and (steps < -12).any() and (steps >= 0).mean() > 0.8:
            raise DataError(
                f"{table.source} is ambiguous: its clock passes midnight and has no date; add a column of dates"
            )


def _check_unreadable(table: Table, keys: Keys) -> None:
    """Blank rows and footers go quietly. A few rows with readings go with a warning, and many are an error."""
    lost = ~keys.readable
    if not lost.any():
        return
    rest = [name for name in table.frame if name not in (*keys.time_columns, *keys.series_columns)]
    costly = _hold_readings(table, rest, lost)
    if (marked := costly & (keys.series < 0)).any() and (mark := _mark_of_other_rows(table, rest, marked, keys)):
        kinds = table.frame[mark][marked].unique().tolist()
        note = f"{marked.sum()} rows have no series and are marked {kinds} in {mark!r}; they are left out"
        table.clear_rows(marked, note, costly=True)
        lost = lost & ~marked
        costly = costly & ~marked
    if costly.any() or lost.all():
        row = costly.argmax()
        option, names = ("series", keys.series_columns) if keys.series[row] < 0 else ("time", keys.time_columns)
        cells = " ".join(str(table.frame[name].iloc[row]) for name in names)
        problem = f"{costly.sum() or lost.sum()} rows have no readable {option} in {', '.join(map(repr, names))}"
        problem += f", first data row {row + 1}: {cells[:60]!r}"
        if costly.sum() > max(1, 0.02 * len(lost)) or lost.all() or not table.from_file:
            remedy = f", or check {spell_option('time_format')}{table.header_hint}" if option == "time" else ""
            raise DataError(f"{table.source}: {problem}; give each its {option}, or remove them{remedy}")
        table.clear_rows(costly, f"{problem}; they are left out", costly=True)
    if (empty := lost & ~costly).any():
        table.clear_rows(empty, f"{empty.sum()} rows without a time or readings are left out")


def _hold_readings(table: Table, names: list[str], rows: Array) -> Array:
    """Of the `rows` of a mask, those with a number in one of the named columns that is no counter."""
    part = Table(table.frame[rows], table.source, decimal=table.decimal)
    found = np.zeros(len(rows), bool)
    for name in names:
        if (values := as_numbers(part, name, report=False)) is not None and not np.isnan(values).all():
            whole = as_numbers(table, name, report=False)
            if whole is None or not bookkeeping.counts_rows(table.untitled(name), whole):
                found[rows] |= ~np.isnan(values)
    return found


def _mark_of_other_rows(table: Table, names: list[str], rows: Array, keys: Keys) -> str | None:
    """The column of text, if any, that gives these `rows` a few labels which no row of a series has.

    So an instrument marks its references. Rows whose id is just left blank look like the others.
    """
    for name in names if 2 * rows.sum() < len(rows) else ():
        own = table.frame[name][rows]
        others = table.frame[name][keys.readable]
        is_full = is_text(own) and own.notna().all() and others.notna().all()
        if is_full and 2 * own.nunique() <= len(own) and not own.isin(others).any():
            return name
    return None
