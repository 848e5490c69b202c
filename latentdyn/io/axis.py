"""The time axis of a table: what the columns that hold it mean."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.errors import DataError
from latentdyn.io import conventions, times
from latentdyn.io.numbers import as_numbers, is_text
from latentdyn.io.roles import DAY_OF_YEAR, PARTS
from latentdyn.io.table import Table, spell_option, words
from latentdyn.io.time_columns import DATE_WORDS, compact_format, is_date, mostly
from latentdyn.io.times import Times
from latentdyn.io.zones import OFFSETS, as_zone

EPOCHS = {"epoch": 1.0, "epoch_ms": 1e-3, "epoch_us": 1e-6, "epoch_ns": 1e-9}
EPOCH_SECONDS = 6e8, 4.1e9  # 1989 to 2100
SERIAL_DAYS, SERIAL_ZERO = (20_000, 73_000), np.datetime64("1899-12-30", "us")  # a spreadsheet's 1954 to 2100
RECENT_DAYS = 36_526, 50_000  # its 2000 to 2036, which ends below today's modified Julian dates
STATED_ZONE = re.compile(
    rf"(?i:(?<![a-z])(UTC|GMT)( ?[+-]\d\d?(:?\d\d)?)?(?![a-z]))|(?<=[(\[ _])({'|'.join(OFFSETS)})(?![A-Za-z])"
)
DIGITS = {"Y": 4, "j": 3, **dict.fromkeys("ymdHMS", 2)}  # that each directive of a format takes


def read_time(
    table: Table, names: list[str], settings: Mapping[str, Any], usual: str | None, series: np.ndarray | None
) -> Times:
    """`usual` is the format found in earlier files. Unreadable times are NaT or NaN."""
    where = f"the time in {', '.join(map(repr, names))} of {table.source}"
    asked = settings.get("time_format")
    if asked is not None and "%" not in asked and asked not in (*times.ORDERS, *EPOCHS, "excel", "number"):
        raise DataError(
            f"{spell_option('time_format')} must be like %d/%m/%Y, or one of "
            f"{', '.join((*times.ORDERS, *EPOCHS))}, excel, number"
        )
    columns = [table.frame[name] for name in names]
    if asked and "%" in asked and all(column.dtype.kind != "M" for column in columns):
        found = times.from_text(_joined(columns, asked), where, asked, None, series)
    elif len(names) == 1:
        found = _one_column(table, names[0], where, asked, usual, series)
    elif is_date(columns[0]) or mostly(columns[0], times.DATED.match) or compact_format(columns[0]):
        dates = _as_text(columns[0].convert_dtypes() if compact_format(columns[0]) else columns[0])
        dates = dates.str.replace(r"[ T]00:00(:00)?$", "", regex=True).str.replace(
            r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", regex=True
        )
        found = times.from_text(dates + " " + _clock_text(columns[1:]), where, asked, usual, series)
    else:
        found = _from_parts(table, names)
    stated = STATED_ZONE.search(";".join(f"{name} ({table.unit(name)})" for name in names))
    zone = stated and OFFSETS.get(stated[0], stated[0].upper())
    return _localised(found, settings.get("timezone") or zone, where)


def _as_text(column: pd.Series) -> pd.Series:
    return column if isinstance(column.dtype, pd.StringDtype) else column.astype(str).where(column.notna())


def _joined(columns: list[pd.Series], time_format: str) -> pd.Series:
    """The columns as one text. Numbers get back the leading zeros that their part of the format needs."""
    texts, parts = [_as_text(column.convert_dtypes()) for column in columns], time_format.split(" ")
    for k, part in enumerate(parts if len(parts) == len(texts) else ()):
        if re.fullmatch(r"(%[YjymdHMS])+", part):
            texts[k] = texts[k].str.strip().str.zfill(sum(DIGITS[letter] for letter in part[1::2]))
    return texts[0].str.cat(texts[1:], sep=" ") if texts[1:] else texts[0]


def _clock_text(columns: list[pd.Series]) -> pd.Series:
    """The time of day with colons: from a clock, an hour, HHMM or HHMMSS, or from hours, minutes and seconds."""
    first = columns[0]
    if first.dtype.kind == "m":
        return (pd.Timestamp(0) + first).dt.strftime("%H:%M:%S.%f")
    if is_text(first):
        return _as_text(first).str.strip()
    digits = [_as_text(column.convert_dtypes()) for column in columns]
    if first.max() <= 24 and not (words(str(first.name)) == ["hhmm"] and len(columns) == 1):
        return digits[0].str.cat([own.str.zfill(2) for own in digits[1:]], sep=":") if digits[1:] else digits[0]
    return digits[0].str.zfill(4 if first.max() <= 2400 else 6).str.replace(r"(\d\d)(?=\d)", r"\1:", regex=True)


def _typed(column: pd.Series, where: str) -> Times | None:
    """A column that holds times or durations already, of whatever pandas type."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    elif isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind == "M":
        zone, unit = (getattr(column.dtype.pyarrow_dtype, name, None) for name in ("tz", "unit"))
        column = column.astype(f"datetime64[{unit or 'us'}, {zone}]" if zone else f"datetime64[{unit or 'us'}]")
    elif column.dtype == object:
        first = next(iter(column.dropna()), None)
        column = pd.to_datetime(column, utc=True) if isinstance(first, pd.Timestamp) and first.tz else column
    if column.dtype.kind == "m":
        return Times((column / pd.Timedelta(hours=1)).to_numpy(float, na_value=np.nan), times.ELAPSED)
    return times.from_stamps(column, where, "as dates") if column.dtype.kind == "M" else None


def _one_column(
    table: Table, name: str, where: str, asked: str | None, usual: str | None, series: np.ndarray | None
) -> Times:
    column, unit = table.frame[name], table.unit(name)
    if (found := _typed(column, where)) is not None:
        return found
    if mostly(column, times.CLOCK_ONLY.fullmatch) and is_date(column):  # 17.11.21 is a date here.
        return times.from_text(_as_text(column) + " 00:00", where, asked, usual, series)
    numbers = None if mostly(column, times.LOOKS_LIKE_TIME.match) else as_numbers(table, name, report=False)
    if numbers is None:
        return times.from_text(_as_text(column), where, asked, usual, series)
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    if conventions.SINCE.match(unit) and not asked and usual != "number":
        stamps = conventions.dates(xr.Variable("row", numbers, table.attributes[name]))
        return times.from_stamps(pd.Series(stamps), where, f"as {unit}")
    chosen = asked or (usual if usual == "number" else _guess_number_format(table, name, numbers, usual))
    if chosen in EPOCHS:
        seconds = np.where(np.abs(numbers * EPOCHS[chosen]) < 2e11, numbers * EPOCHS[chosen], np.nan)
        stamps = np.datetime64(0, "us") + times.as_durations(seconds)
        times.check_kept_apart(numbers, stamps, where)
        return Times(stamps, f"as {chosen}, counted from 1970", chosen, "UTC")
    if chosen == "excel":  # A serial date is typed with too few digits to be exact beyond the second.
        seconds = np.round(np.where(np.abs(numbers) < 2e6, numbers, np.nan) * 86_400)
        return Times(SERIAL_ZERO + times.as_durations(seconds), "as a spreadsheet's serial dates", chosen)
    if "%" in chosen:
        return times.from_text(_as_text(pd.Series(numbers).convert_dtypes()), where, chosen, None, None)
    return Times(numbers, "as plain numbers", "number")


def _guess_number_format(table: Table, name: str, numbers: np.ndarray, usual: str | None) -> str:
    """In files only: digits that spell dates, a spreadsheet's dates, or a count since 1970."""
    known, parts = numbers[~np.isnan(numbers)], set(words(name))
    if usual in (*EPOCHS, "excel") or not table.from_file or not len(known):
        return usual if usual in (*EPOCHS, "excel") else "number"
    if compact := times.compact_format(known):
        return compact
    serial = SERIAL_DAYS[0] < known.min() <= known.max() < SERIAL_DAYS[1]
    if serial and parts & {*DATE_WORDS, "datetime", "timestamp"} and not parts & {"julian", "mjd", "jd"}:
        return "excel"
    if usual is None and name.lower() == "time" and RECENT_DAYS[0] < known.min() <= known.max() < RECENT_DAYS[1]:
        table.lose(
            f"{name!r} is read as plain numbers, but {known[0]:g} may be a spreadsheet's date; "
            f"give 'excel' or 'number' for {spell_option('time_format')}"
        )
    low, middle, high = np.quantile(known[:: len(known) // 1000 + 1], [0.1, 0.5, 0.9])
    counts_up_from_little = known.min() < 0.5 * middle and high > 2 * low
    if "elapsed" in parts or counts_up_from_little:
        return "number"
    return next(
        (kind for kind, tick in EPOCHS.items() if EPOCH_SECONDS[0] < middle * tick < EPOCH_SECONDS[1]), "number"
    )


def _from_parts(table: Table, names: list[str]) -> Times:
    """A year; then a month and a day, or a day of the year; then perhaps a clock, or an hour, a minute and a second."""
    second = " ".join(words(names[1]))
    ordinal = second in (*DAY_OF_YEAR, *PARTS[2].split())
    clock = [table.frame[name] for name in names[2 if ordinal else 3 :]]
    parts = [as_numbers(table, name, report=False) for name in names[: 2 if ordinal else 3]]
    numbers = [part for part in parts if part is not None]
    if len(numbers) < len(parts) or len(clock) > 3:
        raise DataError(
            f"the time columns {names} of {table.source} must be a date and a clock, or numbers from the year down"
        )
    ones = np.ones(len(table.frame))
    if ordinal:
        days = np.where((numbers[1] >= 1) & (numbers[1] < 367), numbers[1] - 1, np.nan)
        dates = times.from_parts(numbers[0], ones, ones) + times.as_durations(
            86_400 * (np.floor(days) if clock else days)
        )
    else:
        dates = times.from_parts(*[*numbers, ones][:3])
    counted = [as_numbers(table, str(column.name), report=False) for column in clock]
    if len(clock) == 1 and (counted[0] is None or np.nanquantile(counted[0], 0.9) > 24 or words(names[-1]) == ["hhmm"]):
        seconds = times.seconds_of(_clock_text(clock))
    else:
        seconds = sum(
            (size * (ones * np.nan if own is None else own) for size, own in zip((3600, 60, 1), counted)), 0 * ones
        )
    seconds = np.where((seconds >= 0) & (seconds <= 86_400), seconds, np.nan)
    return Times(dates + times.as_durations(seconds), "as its parts, year first")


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
    return times.from_stamps(stamps, where, found.how, found.format)
