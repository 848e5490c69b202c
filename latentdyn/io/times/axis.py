"""The time axis of a table: what the columns that hold it mean."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.errors import DataError
from latentdyn.io.numbers import as_numbers
from latentdyn.io.table import Table, spell_option, words
from latentdyn.io.times import counted, localising, parts, spelling
from latentdyn.io.times.finding import DATE_WORDS, is_date, mostly, sample, stated_pattern
from latentdyn.io.times.parts import as_text
from latentdyn.io.times.spelling import Times

EPOCH_UNITS = {"epoch": 1.0, "epoch_ms": 1e-3, "epoch_us": 1e-6, "epoch_ns": 1e-9}  # in seconds
EPOCH_SECONDS = 6e8, 4.1e9  # 1989 to 2100
SERIAL_DAYS = (20_000, 73_000)  # a spreadsheet's 1954 to 2100
SERIAL_ZERO = np.datetime64("1899-12-30", "us")  # the day from which spreadsheets count
RECENT_DAYS = 36_526, 50_000  # its 2000 to 2036, which ends below today's modified Julian dates
INTERVAL = re.compile(r"\d{4}-\d\d-\d\d[^/]*/(\d{4}-|P)")  # of ISO 8601, whose start is taken
DAY_AND_FRACTION = re.compile(r"(\d{4}-\d\d-\d\d)(\.\d+)")
_UNIT_WORD = r"(?:(?:milli)?second|minute|hour|day|week|month|year)s?"
UNIT_IN_NAME = re.compile(rf"(?:^(?={_UNIT_WORD})|[ _(\[/,])([mnuµμ]?s|secs?|mins?|h|hrs?|d|yr|{_UNIT_WORD})[)\]]?$")
MINUTES_AND_SECONDS = re.compile(r"\d+:\d\d")
SAYS_MINUTES = re.compile(r"(?i)(?<![:a-z])(mm?|min):(ss?|sec)")
DIRECTIVE_DIGITS = {"Y": 4, "j": 3, **dict.fromkeys("ymdHMS", 2)}  # that each directive of a format takes


def read_time(
    table: Table, names: list[str], settings: Mapping[str, Any], usual: str | None, series: np.ndarray | None
) -> Times:
    """The time of each row, with NaT or NaN where it is unreadable. `usual` is the format found in earlier files."""
    where = f"the time in {', '.join(map(repr, names))} of {table.source}"
    asked = settings.get("time_format")
    if asked is not None and "%" not in asked and asked not in (*spelling.ORDERS, *EPOCH_UNITS, "excel", "number"):
        raise DataError(
            f"{spell_option('time_format')} must be like %d/%m/%Y, or one of "
            f"{', '.join((*spelling.ORDERS, *EPOCH_UNITS))}, excel, number"
        )
    bare, marks = localising.without_abbreviations(table, names, asked)
    columns = [bare.frame[name] for name in names]
    pattern = stated_pattern(table, names[0])
    usual = "".join(dict.fromkeys(filter(str.isalpha, pattern))) or usual
    if asked and "%" in asked and all(column.dtype.kind != "M" for column in columns):
        read = spelling.from_text(_joined(columns, asked), where, asked, None, series)
    elif len(names) > 1 or (pattern.isalpha() and not asked):
        read = parts.assembled(bare, names, where, asked, usual, series)
    else:
        read = _one_column(bare, names[0], where, asked, usual, series)
    if read.values.dtype.kind != "M":
        return read._replace(unit="h" if read.how == spelling.ELAPSED else _unit_of_numbers(table, names[0]))
    read = read._replace(ends=_ends_intervals(columns))
    return localising.localised(read, marks, table, names, settings.get("timezone"), where)._replace(ends=read.ends)


def _unit_of_numbers(table: Table, name: str) -> str | None:
    """The unit that a column of times states: as such, or in a name like "time (min)", "time_min" or "minutes"."""
    stated = table.unit(name).strip()
    if stated:
        return None if counted.SINCE.match(stated) else stated
    named = UNIT_IN_NAME.search(name.lower())
    return named[1] if named else None


def _ends_intervals(columns: list[pd.Series]) -> bool:
    """Whether the times are called ends, or their days run up to 24:00 and never start at 00:00."""
    if any({"ending", "end"} & set(words(str(column.name))) for column in columns):
        return True
    clock = columns[-1].head(5000)
    if clock.dtype.kind == "m":
        return bool(clock.min() > pd.Timedelta(0) and clock.max() == pd.Timedelta(days=1))
    if clock.dtype.kind in "iuf":
        return (
            len(columns) > 1 and clock.min() > 0 and clock.max() in (24, 2400) and "day" not in words(str(clock.name))
        )
    hours = as_text(clock).str.extract(r"(?:^|[ T])(24|0?0):00(?::00)?(?![\d:])")[0].dropna()
    return bool(len(hours) and (hours == "24").all())


def _joined(columns: list[pd.Series], time_format: str) -> pd.Series:
    """The columns as one text. Numbers get back the leading zeros that their part of the format needs."""
    texts = [as_text(column.convert_dtypes()) for column in columns]
    formats = time_format.split(" ")
    for k, part in enumerate(formats if len(formats) == len(texts) else ()):
        if re.fullmatch(r"(%[YjymdHMS])+", part):
            texts[k] = texts[k].str.strip().str.zfill(sum(DIRECTIVE_DIGITS[letter] for letter in part[1::2]))
    return texts[0].str.cat(texts[1:], sep=" ") if texts[1:] else texts[0]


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
        return Times((column / pd.Timedelta(hours=1)).to_numpy(float, na_value=np.nan), spelling.ELAPSED)
    return spelling.from_stamps(column, where, "as dates") if column.dtype.kind == "M" else None


def _one_column(
    table: Table, name: str, where: str, asked: str | None, usual: str | None, series: np.ndarray | None
) -> Times:
    column = table.frame[name]
    unit = table.unit(name)
    if (typed := _typed(column, where)) is not None:
        return typed
    if mostly(column, spelling.CLOCK_ONLY.fullmatch) and is_date(column):  # 17.11.21 is a date here.
        return spelling.from_text(as_text(column) + " 00:00", where, asked, usual, series)
    if _has_mixed_units(column):
        lengths = pd.to_timedelta(as_text(column).str.replace("d", "D"), errors="coerce")
        return Times((lengths / pd.Timedelta(hours=1)).to_numpy(float, na_value=np.nan), spelling.ELAPSED)
    if mostly(column, MINUTES_AND_SECONDS.fullmatch) and SAYS_MINUTES.search(f"{name} {unit}"):
        return Times(spelling.seconds_of(as_text(column).str.strip()) / 60 / 3600, spelling.ELAPSED)
    numbers = None if mostly(column, spelling.LOOKS_LIKE_TIME.match) else as_numbers(table, name, report=False)
    if numbers is None and mostly(column, DAY_AND_FRACTION.fullmatch):
        day, fraction = (as_text(column).str.strip().str.extract(DAY_AND_FRACTION.pattern)[k] for k in (0, 1))
        read = spelling.from_text(day, where, "%Y-%m-%d", None, None)
        return Times(
            read.values + spelling.as_durations(86_400 * fraction.to_numpy(float, na_value=np.nan)),
            "as days and their fractions",
        )
    if numbers is None:
        starts = (
            as_text(column).str.replace(r"/.*", "", regex=True) if mostly(column, INTERVAL.match) else as_text(column)
        )
        return spelling.from_text(starts, where, asked, usual, series)
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    if counted.SINCE.match(unit) and not asked and usual != "number":
        stamps = counted.dates(xr.Variable("row", numbers, table.attributes[name]))
        return spelling.from_stamps(pd.Series(stamps), where, f"as {unit}")
    chosen = asked or (usual if usual == "number" else _guess_number_format(table, name, numbers, usual))
    if chosen in EPOCH_UNITS:
        seconds = np.where(np.abs(numbers * EPOCH_UNITS[chosen]) < 2e11, numbers * EPOCH_UNITS[chosen], np.nan)
        stamps = np.datetime64(0, "us") + spelling.as_durations(seconds)
        spelling.check_kept_apart(numbers, stamps, where)
        return Times(stamps, f"as {chosen}, counted from 1970", chosen, "UTC")
    if chosen == "excel":  # A serial date is typed with too few digits to be exact beyond the second.
        seconds = np.round(np.where(np.abs(numbers) < 2e6, numbers, np.nan) * 86_400)
        return Times(SERIAL_ZERO + spelling.as_durations(seconds), "as a spreadsheet's serial dates", chosen)
    if "%" in chosen:
        return spelling.from_text(as_text(pd.Series(numbers).convert_dtypes()), where, chosen, None, None)
    return Times(numbers, "as plain numbers", "number")


def _has_mixed_units(column: pd.Series) -> bool:
    """Whether the column holds durations such as "1 h 15 min". Those in one unit are plain numbers."""
    units = {unit for cell in sample(column) for unit in re.findall(r"[a-z]+", cell)}
    return len(units) > 1 and mostly(column, spelling.DURATION.fullmatch)


def _guess_number_format(table: Table, name: str, numbers: np.ndarray, usual: str | None) -> str:
    """In files only: digits that spell dates, a spreadsheet's dates, or a count since 1970."""
    known = numbers[~np.isnan(numbers)]
    said = set(words(name))
    if usual in (*EPOCH_UNITS, "excel") or not table.from_file or not len(known):
        return usual if usual in (*EPOCH_UNITS, "excel") else "number"
    if compact := spelling.compact_format(known):
        return compact
    serial = SERIAL_DAYS[0] < known.min() <= known.max() < SERIAL_DAYS[1]
    if serial and said & {*DATE_WORDS, "datetime", "timestamp"} and not said & {"julian", "mjd", "jd"}:
        return "excel"
    if usual is None and name.lower() == "time" and RECENT_DAYS[0] < known.min() <= known.max() < RECENT_DAYS[1]:
        table.lose(
            f"{name!r} is read as plain numbers, but {known[0]:g} may be a spreadsheet's date; "
            f"give 'excel' or 'number' for {spell_option('time_format')}"
        )
    low, middle, high = np.quantile(known[:: len(known) // 1000 + 1], [0.1, 0.5, 0.9])
    counts_up_from_little = known.min() < 0.5 * middle and high > 2 * low
    if "elapsed" in said or counts_up_from_little:
        return "number"
    return next(
        (kind for kind, tick in EPOCH_UNITS.items() if EPOCH_SECONDS[0] < middle * tick < EPOCH_SECONDS[1]), "number"
    )
