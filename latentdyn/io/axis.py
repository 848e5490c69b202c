"""The time axis of a table: which columns hold it, and what they mean."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io import times
from latentdyn.io.numbers import as_numbers, is_text
from latentdyn.io.roles import names_time
from latentdyn.io.table import Table, spell_option, words
from latentdyn.io.times import Times
from latentdyn.io.zones import as_zone

PARTS = ("year yr yy yyyy", "month mon mo mm", "day dy dd", "hour hr hh", "minute min mn mi", "second sec ss")
PLAIN_NAMES = ("time", "timestamp", "datetime", "date time", "date", "t")
EPOCHS = {"epoch": 1.0, "epoch_ms": 1e-3, "epoch_us": 1e-6, "epoch_ns": 1e-9}
STATED_ZONE = re.compile(r"(?<![a-z])(UTC|GMT)( ?[+-]\d\d?(:?\d\d)?)?(?![a-z])", re.IGNORECASE)
COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def _sample(column: pd.Series) -> list[str]:
    return [str(cell).strip() for cell in column.iloc[np.arange(0, len(column), len(column) // 100 + 1)].dropna()]


def _mostly(column: pd.Series, test: Any) -> bool:
    sample = _sample(column) if is_text(column) else []
    return 2 * sum(bool(test(cell)) for cell in sample) > len(sample)


def _is_clock(column: pd.Series) -> bool:
    return column.dtype.kind == "m" or _mostly(column, times.CLOCK_ONLY.fullmatch)


def _is_date(column: pd.Series) -> bool:
    return column.dtype.kind == "M" or (_mostly(column, times.DATED.match) and not _is_clock(column))


def _parts(table: Table) -> list[str]:
    """Year, month, day and so on, as far as they are all there."""
    found = [next((name for name in table.frame if " ".join(words(name)) in part.split()), None) for part in PARTS]
    return [name for k, name in enumerate(found) if name and all(found[:k])]


def find_time(table: Table) -> list[str]:
    """By preference: dates, with a clock if they lack one; year, month and so on; a column named like a time."""
    frame = table.frame
    dates, clocks = ([name for name in frame if test(frame[name])] for test in (_is_date, _is_clock))
    named = [name for name in frame if names_time(name)]
    plain = [name for spelling in PLAIN_NAMES for name in named if " ".join(words(name)) == spelling]
    if len(dates) > 1:
        in_utc = [name for name in dates if "utc" in name.lower()]
        dates = in_utc or [name for name in plain if name in dates][:1] or dates
    if len(dates) == 1:
        if any(re.search(r"[ T](?!00:00(:00)?$)\d+[:.]\d\d", cell) for cell in _sample(frame[dates[0]])):
            return dates
        within = clocks or [name for name in frame if " ".join(words(name)) in PARTS[3].split()]
        rivals = [name for name in plain if name not in dates]
        if within or not rivals or frame[dates[0]].is_unique:
            return dates + within[:1]
        dates += rivals
    elif not dates and len(parts := _parts(table)) > 1:
        return parts
    candidates = dates or plain[:1] or clocks or named
    candidates = candidates or [name for name in frame if _is_date(frame[name].dropna().head(1))]
    if len(candidates) == 1:
        return candidates
    problem = "no column that looks like a time"
    if candidates:
        problem = f"an ambiguous time axis, as {candidates} could each hold it"
    raise DataError(f"{table.source} has {problem}; name one of {list(frame.columns[:30])} with {spell_option('time')}")


def read_time(
    table: Table, names: list[str], settings: Mapping[str, Any], usual: str | None, series: np.ndarray | None
) -> Times:
    """`usual` is the format found in earlier files. Unreadable times are NaT or NaN."""
    where = f"the time in {', '.join(map(repr, names))} of {table.source}"
    asked = settings.get("time_format")
    if asked is not None and "%" not in asked and asked not in (*times.ORDERS, *EPOCHS, "number"):
        raise DataError(
            f"{spell_option('time_format')} must be like %d/%m/%Y, or one of "
            f"{', '.join((*times.ORDERS, *EPOCHS))}, number"
        )
    columns = [table.frame[name] for name in names]
    if asked and "%" in asked and all(column.dtype.kind != "M" for column in columns):
        texts = [_as_text(column.convert_dtypes()) for column in columns]
        joined = texts[0].str.cat(texts[1:], sep=" ") if texts[1:] else texts[0]
        found = times.from_text(joined, where, asked, None, series)
    elif len(names) == 1:
        found = _one_column(table, names[0], where, asked, usual, series)
    elif _is_date(columns[0]) and len(names) == 2:
        dates = _as_text(columns[0]).str.replace(r"[ T]00:00(:00)?$", "", regex=True)
        found = times.from_text(dates + " " + _clock_text(columns[1]), where, asked, usual, series)
    else:
        found = _from_parts(table, names)
    stated = STATED_ZONE.search(" ".join(f"{name} {table.unit(name)}" for name in names))
    return _localised(found, settings.get("timezone") or (stated[0].upper() if stated else None), where)


def _as_text(column: pd.Series) -> pd.Series:
    return column if isinstance(column.dtype, pd.StringDtype) else column.astype(str).where(column.notna())


def _clock_text(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "m":
        return (pd.Timestamp(0) + column).dt.strftime("%H:%M:%S.%f")
    if is_text(column):
        return _as_text(column).str.strip()
    digits = _as_text(column.convert_dtypes())
    return digits if column.max() <= 24 else digits.str.zfill(4).str.replace(r"(\d\d)$", r":\1", regex=True)


def _typed(column: pd.Series) -> Times | None:
    """A column that holds times or durations already, of whatever pandas type."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    elif isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind == "M":
        zone = getattr(column.dtype.pyarrow_dtype, "tz", None)
        column = column.astype(f"datetime64[us, {zone}]" if zone else "datetime64[us]")
    elif column.dtype == object:
        first = next(iter(column.dropna()), None)
        column = pd.to_datetime(column, utc=True) if isinstance(first, pd.Timestamp) and first.tz else column
    if column.dtype.kind == "m":
        return Times((column / pd.Timedelta(hours=1)).to_numpy(float, na_value=np.nan), times.ELAPSED)
    return times.from_stamps(column, "as dates") if column.dtype.kind == "M" else None


def _one_column(
    table: Table, name: str, where: str, asked: str | None, usual: str | None, series: np.ndarray | None
) -> Times:
    column = table.frame[name]
    if (found := _typed(column)) is not None:
        return found
    numbers = None if _mostly(column, times.LOOKS_LIKE_TIME.match) else as_numbers(table, name, report=False)
    if numbers is None:
        return times.from_text(_as_text(column), where, asked, usual, series)
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    chosen = asked or (usual if usual == "number" else _guess_number_format(table, name, numbers, usual))
    if chosen in EPOCHS:
        seconds = np.where(np.abs(numbers * EPOCHS[chosen]) < 2e11, numbers * EPOCHS[chosen], np.nan)
        return Times(
            np.datetime64(0, "us") + times.as_durations(seconds), f"as {chosen}, counted from 1970", chosen, "UTC"
        )
    if "%" in chosen:
        return times.from_text(_as_text(pd.Series(numbers).convert_dtypes()), where, chosen, None, None)
    return Times(numbers, "as plain numbers", "number")


def _guess_number_format(table: Table, name: str, numbers: np.ndarray, usual: str | None) -> str:
    """In files only: digits that spell dates, or a count since 1970 that lands between 1989 and 2100."""
    known = numbers[~np.isnan(numbers)]
    if usual in EPOCHS or not table.from_file or not len(known):
        return usual if usual in EPOCHS else "number"
    middle = float(np.median(known[:: len(known) // 1000 + 1]))
    compact = COMPACT.get(len(f"{middle:.0f}"))
    if compact and f"{middle:.0f}"[:2] in ("18", "19", "20") and not (known % 1).any():
        stamps = pd.to_datetime(
            pd.Series(known[:: len(known) // 5000 + 1]).astype("int64").astype(str), format=compact, errors="coerce"
        )
        if stamps.notna().all():
            return compact
    if "elapsed" in words(name) or known.min() < 0.5 * middle < np.quantile(known, 0.9) > 2 * np.quantile(known, 0.1):
        return "number"
    return next((kind for kind, tick in EPOCHS.items() if 6e8 < middle * tick < 4.1e9), "number")


def _from_parts(table: Table, names: list[str]) -> Times:
    parts = [as_numbers(table, name, report=False) for name in names]
    numbers = [part for part in parts if part is not None]
    if len(numbers) < len(parts) or len(parts) > 6:
        raise DataError(
            f"the time columns {names} of {table.source} must be a date and a clock, or numbers from the year down"
        )
    year, month, day = [*numbers, np.ones(len(table.frame))][:3]
    seconds = sum((size * part for size, part in zip((3600, 60, 1), numbers[3:])), np.zeros(len(year)))
    seconds = np.where((seconds >= 0) & (seconds <= 86_400), seconds, np.nan)
    return Times(times.from_parts(year, month, day) + times.as_durations(seconds), "as its parts, year first")


def _localised(found: Times, zone: str | None, where: str) -> Times:
    if zone is None or found.zone is not None or found.values.dtype.kind != "M":
        return found
    try:
        stamps = pd.Series(found.values).dt.tz_localize(as_zone(zone), ambiguous="infer")
    except Exception as error:  # pandas 2 raises pytz's own errors here
        raise DataError(
            f"{where} cannot be read in the zone {zone!r}: {error}; "
            f"give {spell_option('timezone')} a fixed offset such as +01:00"
        ) from error
    return times.from_stamps(stamps, found.how, found.format)
