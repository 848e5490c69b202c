"""A column of text to calendar times, or to elapsed hours."""

import contextlib
import datetime
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io.table import spell_option
from latentdyn.io.times.zones import OFFSETS, as_zone, zone_name

Array = np.ndarray
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
_WORDY = (
    rf"(?:[a-zA-Z]{{3,9}},? )?(?:\d\d?\w{{0,2}}[ -]?{_MONTH},?[ -]?\d{{2,4}}|{_MONTH}[ -]\d{{1,4}}|\d{{4}}[ -]{_MONTH})"
)
_DATE = r"(\d{1,4})([-/.])(\d\d?)[-/.](\d{4}|\d\d?)(?!\d)"
_CLOCK = r"(\d+)[:.h](\d\d)(?:[:.](\d\d(?:[.,]\d+)?))?"
_DAYS = r"(?:(\d+)(?:\.| days?,? )(?=\d\d?:\d\d:\d\d))?"  # before a clock: "1.02:30:00" or "1 day, 2:30:00"
DURATION = re.compile(r"(\d+(\.\d+)? ?(d|h|min|sec|ms|s) ?)+")  # "1 h 15 min"
CLOCK_ONLY = re.compile(rf"({_DAYS}\d+:\d\d(:\d\d([.,]\d+)?)?|\d\d?\.\d\d\.\d\d)( ?[AaPp]\.?[Mm]\.?)?")
CLOCK_START = re.compile(r"\d+[:h]\d\d|\d\d?\.\d\d\.\d\d")
DATED = re.compile(rf"({_DATE}|\d{{4}}-\d\d$|\d{{8}}[T:_]\d\d+|{_WORDY})")
LOOKS_LIKE_TIME = re.compile(rf"{DATED.pattern}([ T_,]+[\d:.,+\-Z ]*([AP]M|UTC)?|[\d, :]*)|{CLOCK_ONLY.pattern}")
_ZONE = r"(?<=[\dMm.])\s*(Z|(?:UTC|GMT)?\s?[+-]\d\d?(?::?\d\d)?|(?<= )[A-Z]{3,4})$"
_SPACED = re.compile(r"^(\d{1,4}) (\d\d?) (\d{4}|\d\d?)(?= |$)")
_ZONE_BEFORE_YEAR = r"(:\d\d(?: [AP]M)?) +((?![AP]M)[A-Z]{3,5}|(?:UTC|GMT)?[+-][\d:]+) +(\d{4})\s*$"
_OFFSET = r"[+-]\d\d:?\d\d$"
ORDERS = {"dmy": (2, 1, 0), "mdy": (2, 0, 1), "ymd": (0, 1, 2)}  # where the year, month and day stand
COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by number of digits
ELAPSED = "as elapsed hours"
NAT = np.datetime64("NaT", "us")


class Times(NamedTuple):
    """`values` are datetime64 (UTC if there is a `zone`) or floats. `format` reads other files the same way.

    With `ends`, each is the end of the interval that its row covers. Floats are in the `unit`, if one is stated.
    """

    values: Array
    how: str
    format: str | None = None
    zone: str | None = None
    ends: bool = False
    unit: str | None = None


def check_kept_apart(exact: Array, kept: Array, where: str) -> None:
    """Refuse times so close that microseconds, in which dates are held, make many of them one."""
    merged = ((exact[1:] != exact[:-1]) & (kept[1:] == kept[:-1])).sum()
    if merged > 0.01 * len(exact):
        raise DataError(f"{where} is finer than a microsecond; give the times as plain numbers, counted from the first")


def compact_format(numbers: Array) -> str | None:
    """The format, if the numbers are whole and spell dates, such as 20240131 or 202401311200."""
    known = numbers[:: len(numbers) // 5000 + 1]
    known = known[np.isfinite(known)]
    middle = f"{np.median(known):.0f}" if len(known) else ""
    if len(middle) not in COMPACT or middle[:2] not in ("18", "19", "20") or (known % 1).any():
        return None
    stamps = from_text(pd.Series(known.astype("int64").astype(str)), "", COMPACT[len(middle)], None, None)
    return None if np.isnat(stamps.values).any() else COMPACT[len(middle)]


def from_stamps(stamps: pd.Series, where: str, how: str, time_format: str | None = None) -> Times:
    """From pandas' dates, which may have a zone."""
    zone = stamps.dt.tz
    naive = stamps if zone is None else stamps.dt.tz_convert(None)
    values = naive.dt.as_unit("us").to_numpy()
    if naive.dt.unit == "ns":
        check_kept_apart(naive.to_numpy(), values, where)
    return Times(values, how, time_format, None if zone is None else zone_name(zone))


def from_text(texts: pd.Series, where: str, time_format: str | None, usual: str | None, series: Array | None) -> Times:
    """Unreadable cells become NaT or NaN. `usual` is the format of earlier files, which settles a doubt."""
    if time_format and "%" in time_format:
        return from_stamps(
            _by_format(texts.str.strip(), time_format), where, f"by the format {time_format}", time_format
        )
    if re.fullmatch(r"\d{8}[:_]\d+", str(texts.iloc[0]).strip()):
        texts = texts.str.strip().str.replace("[:_]", "T", regex=True)
    if _SPACED.match(str(texts.iloc[0]).strip()):
        texts = texts.str.strip().str.replace(_SPACED.pattern, r"\1/\2/\3", regex=True)
    sample = pd.concat([texts.head(50), texts.iloc[:: len(texts) // 50 + 1]]).dropna().astype(str).str.strip()
    if sample.str.fullmatch(r"\d{4}-\d\d(-\d\d([T ][\d:.]+(Z|[+-][\d:]+)?)?)?|\d{8}T[\d.]+Z?").mean() > 0.9:
        if (parsed := _iso(texts, where)) is not None:
            return parsed
    elif sample.map(lambda text: bool(CLOCK_ONLY.fullmatch(text))).mean() > 0.5:
        return Times(_elapsed_seconds(texts.str.strip()) / 3600, ELAPSED)
    if usual and "%" in usual and not time_format:
        parsed = from_text(texts, where, usual, None, series)
        if not (pd.isna(parsed.values) & texts.notna()).any():
            return parsed
    return _spelled(texts.str.strip(), where, time_format, usual, series)


def with_zones_last(texts: pd.Series) -> pd.Series:
    """Java and Unix print "Fri Mar 01 12:00:00 CET 2024". All other spellings have the zone at their end."""
    if not texts.dropna().head(50).astype(str).map(re.compile(_ZONE_BEFORE_YEAR).search).notna().any():
        return texts
    return texts.astype(object).str.replace(_ZONE_BEFORE_YEAR, r"\1 \3 \2", regex=True)


def _elapsed_seconds(clocks: pd.Series) -> Array:
    """A stopwatch shows 59:30 and then 1:00:00. There the shorter clocks are minutes and seconds."""
    seconds = seconds_of(clocks)
    is_short = (clocks.str.count(":") == 1).fillna(False).to_numpy(bool)
    if is_short.any() and not is_short[~np.isnan(seconds)].all():
        by_stopwatch = np.where(is_short, seconds / 60, seconds)
        if (np.diff(by_stopwatch) < 0).sum() < (np.diff(seconds) < 0).sum():
            return by_stopwatch
    return seconds


def _by_format(texts: pd.Series, time_format: str) -> pd.Series:
    """The dates, or NaT. strptime knows no hour 24, so what fails is tried as the end of its day."""
    try:
        settings: dict[str, Any] = {"errors": "coerce", "utc": "%z" in time_format.lower()}
        stamps = pd.to_datetime(texts, format=time_format, **settings)
        if "%H" in time_format and (failed := stamps.isna() & texts.notna()).any():
            late = pd.to_datetime(texts[failed], format=time_format.replace("%H", "24"), **settings)
            stamps = stamps.fillna(late + pd.Timedelta(days=1))
        if "%y" in time_format:
            shifts = with_century(stamps.dt.year.to_numpy(float) % 100) - stamps.dt.year.to_numpy(float)
            for shift in set(shifts[np.abs(shifts) > 0]):
                stamps = stamps.mask(shifts == shift, stamps + pd.DateOffset(years=int(shift)))
    except ValueError as error:
        raise DataError(f"{time_format!r} is not a valid {spell_option('time_format')}: {error}") from error
    return stamps


def _iso(texts: pd.Series, where: str) -> Times | None:
    """The fast way, for a column that is wholly ISO 8601. Offsets that differ, as in summer, give UTC.

    Where only some times have a zone, pandas 2 would lend it to the others, so that is left to the slow way.
    """
    ends = pd.Series(texts.dropna().str[-6:].unique(), dtype=object).str.extract(rf"(Z$|{_OFFSET})")[0]
    if ends.isna().any() and ends.notna().any():
        return None
    try:
        return from_stamps(pd.to_datetime(texts, format="ISO8601", utc=ends.nunique() > 1), where, "as ISO 8601")
    except DataError:
        raise
    except ValueError:
        return None


def seconds_of(clocks: pd.Series) -> Array:
    """The seconds that each clock shows, or NaN."""
    codes, uniques = pd.factorize(clocks)
    pattern = rf"^{_DAYS}(?:{_CLOCK}|(\d\d?))?\s?(?:([AaPp])\.?[Mm]\.?)?($)"
    parts = pd.Series(uniques, dtype="string").str.extract(pattern)
    parts.columns = pd.Index(["days", "hour", "minute", "second", "bare_hour", "half", "end"])
    parts["hour"] = parts["hour"].fillna(parts["bare_hour"])
    days, hour, minute, second = (
        parts[name].fillna("0").str.replace(",", ".").astype(float) for name in ("days", "hour", "minute", "second")
    )
    valid = parts["end"].notna() & (minute < 60) & (second < 61) & (parts["half"].isna() | (hour <= 12))
    hour = hour.where(parts["half"].isna(), hour % 12 + 12 * parts["half"].isin(["P", "p"]))
    seconds = 86_400 * days + 3600 * hour + 60 * minute + second
    return np.append(seconds.where(valid).to_numpy(float), np.nan)[codes]


def _spelled(texts: pd.Series, where: str, order: str | None, usual: str | None, series: Array | None) -> Times:
    """Dates and clocks repeat, so each distinct one is parsed only once."""
    codes, dates = pd.factorize(texts.str.replace(r"[^\d./-].*", "", regex=True))
    fields = pd.Series(dates, dtype=object).str.extract(f"^{_DATE}$")
    dated = np.append(fields[0].notna(), False)[codes]
    if dated.sum() < texts.notna().sum() / 2:
        return _with_named_months(texts.astype(object), where, order or usual, series)
    clock, zone = _time_of_day(texts.where(dated).str.replace(r"^[\d./-]+[T_,\s]*", "", regex=True), where)
    readings = {
        name: np.append(_dates(fields[[0, 2, 3]], places), NAT)[codes] + clock for name, places in ORDERS.items()
    }
    if order not in ORDERS:
        if (fields[1].dropna() == ".").all():
            del readings["mdy"]
        order = _choose_order(readings, usual, series, where, str(texts.iloc[dated.argmax()]))
    words = {"d": "day", "m": "month", "y": "year"}
    return Times(readings[order], f"as {'/'.join(words[letter] for letter in order)}", order, zone)


def _with_named_months(texts: pd.Series, where: str, order: str | None, series: Array | None) -> Times:
    """A year of four digits leaves no doubt. Otherwise the month becomes a number, and the rows settle the rest."""
    texts, offset, zone = _without_zones(texts.where(texts.str.match(DATED.pattern, na=False)), where)
    if texts.str.contains(r"(?<![\d.:,])\d{4}(?![\d:])|\d{8}|,\d{4}$", na=False).any() or texts.isna().all():
        stamps = pd.to_datetime(texts, format="mixed", errors="coerce", utc=True).dt.tz_convert(None)
        return Times(stamps.dt.as_unit("us").to_numpy() - offset, "as dates with named months", None, zone)
    number = r"(\d\d?)(?![\d:])"
    parts = texts.str.extract(rf"(?:{number}[a-z]{{0,2}}[ -]?)?({_MONTH}),?[ -]?{number}(?:,?[ -]{number})?[ :,T]*(.*)")
    before, after, last = (parts[k].to_numpy(float) for k in (0, 2, 3))
    month = pd.to_datetime(parts[1].str[:3], format="%b", errors="coerce").dt.month.to_numpy(float)
    clock = as_durations(seconds_of(parts[4])) - offset
    example = str(texts.dropna().iloc[0])
    if not np.isnan(before).all():
        readings = {"dmy": from_parts(after, month, before) + clock, "ymd": from_parts(before, month, after) + clock}
        if order not in readings:
            order = _choose_order(readings, None, series, where, example, "dmy")
        return Times(readings[order], "as dates with named months", order, zone)
    are_days = (np.mean(np.diff(month) != 0) < 0.5 and np.nanmax(after) <= 31) or parts[4].str.len().any()
    if np.isnan(last).all() and are_days:
        raise DataError(f"{where} has no year, as in {example!r}; write one into each date")
    year, day = (after, np.ones(len(after))) if np.isnan(last).all() else (last, after)
    return Times(from_parts(year, month, day) + clock, "as dates with named months", None, zone)


def _time_of_day(clocks: pd.Series, where: str) -> tuple[Array, str | None]:
    """The time since midnight, less the offset from UTC if there is one; and the zone to report."""
    codes, distinct = pd.factorize(clocks)
    bare, offset, zone = _without_zones(pd.Series(distinct, dtype=object), where)
    seconds = seconds_of(bare)
    return np.append(as_durations(np.where(seconds <= 86_400, seconds, np.nan)) - offset, NAT - NAT)[codes], zone


def _without_zones(texts: pd.Series, where: str) -> tuple[pd.Series, Array, str | None]:
    """The texts without their zones, each one's offset from UTC, and the zone to report."""
    texts = texts.str.replace(r"(?<=\d) \([^()]*\)$", "", regex=True)  # JavaScript names the zone after its offset.
    marks = texts.where(texts.str.contains(":", na=False)).str.extract(_ZONE)[0]
    if marks.isna().all():
        return texts, np.zeros(len(texts), "timedelta64[us]"), None
    if len(bare := texts[marks.isna()].dropna()):
        example = repr(bare.iloc[0]) if bare.iloc[0] else "a date without a clock"
        raise DataError(f"{where} is ambiguous: some times have a zone, and {example} has none; give all or none")
    offsets = {mark: _offset(mark, where) for mark in marks.dropna().unique()}
    distinct = list(set(offsets.values()))
    name = "UTC" if distinct[1:] else zone_name(datetime.timezone(datetime.timedelta(seconds=distinct[0])))
    return texts.str.replace(_ZONE, "", regex=True), as_durations(marks.map(offsets).to_numpy(float)), name


def _offset(mark: str, where: str) -> float:
    """In seconds."""
    with contextlib.suppress(ValueError):
        if (offset := as_zone(OFFSETS.get(mark, mark).replace(" ", "")).utcoffset(None)) is not None:
            return offset.total_seconds()
    raise DataError(f"{where} has the unknown zone {mark!r}; write offsets such as +01:00")


def as_durations(seconds: Array) -> Array:
    return np.round(seconds * 1e6).astype("timedelta64[us]")


def with_century(year: Array) -> Array:
    """Years of two digits as one unbroken record, which ends between 1950 and 2049. Others stay as they are."""
    if not len(short := np.unique(year[year < 100])):
        return year
    last = short[np.diff(short, append=short[0] + 100).argmax()]
    end = last + (1900 if last >= 50 else 2000)
    return np.where(year < 100, end - (last - year) % 100, year)


def from_parts(year: Array, month: Array, day: Array) -> Array:
    """Dates, NaT where impossible."""
    parts = pd.DataFrame({"year": with_century(year), "month": month, "day": day})
    # pandas packs the parts into one number, in which a fraction or a third digit would spill into the next part.
    fit = (parts % 1 == 0).all(axis=1) & parts.year.between(1000, 9999) & parts.month.between(1, 12)
    fit &= parts.day.between(1, 31)
    return pd.to_datetime(parts.where(fit), errors="coerce").to_numpy("datetime64[us]")


def _dates(fields: pd.DataFrame, places: tuple[int, int, int]) -> Array:
    year, month, day = (fields.iloc[:, place] for place in places)
    return from_parts(
        year.astype(float).where(year.str.len() > 1).to_numpy(), month.to_numpy(float), day.to_numpy(float)
    )


def _choose_order(
    readings: dict[str, Array], usual: str | None, series: Array | None, where: str, example: str, custom: str = ""
) -> str:
    """The order that reads the most rows; then the one in which time runs one way; then a far more even one.

    After those, the `custom` of such dates holds, unless it puts years where the other order puts days.
    """
    counts = {name: (~np.isnat(values)).sum() for name, values in readings.items()}
    orders = [name for name in readings if counts[name] == max(counts.values())]
    if usual in orders or all(np.array_equal(readings[name], readings[orders[0]], equal_nan=True) for name in orders):
        return usual if usual in orders else orders[0]
    rows = np.arange(len(readings[orders[0]])) if series is None else np.argsort(series, kind="stable")
    inside = np.ones(len(rows) - 1, bool) if series is None else np.diff(series[rows]) == 0
    steps = {name: np.diff(readings[name][rows])[inside] / np.timedelta64(1, "s") for name in orders}
    steady = [name for name in orders if not ((steps[name] > 0).any() and (steps[name] < -3600).any())]
    if len(steady) == 1:
        return steady[0]
    unevenness = {}
    for name in steady or orders:
        gaps = np.diff(np.unique(readings[name][~np.isnat(readings[name])])) / np.timedelta64(1, "s")
        unevenness[name] = gaps.max() / np.median(gaps) if len(gaps) > 2 and np.median(gaps) < 86_000 else 1.0
    best, second = sorted(unevenness, key=unevenness.__getitem__)[:2]
    if unevenness[second] > 8 * unevenness[best]:
        return best
    if custom in (steady or orders):
        spans = {name: np.ptp(readings[name][~np.isnat(readings[name])]) for name in steady or orders}
        return custom if spans[custom] < 100 * min(spans.values()) else min(spans, key=spans.__getitem__)
    raise DataError(
        f"{where} is ambiguous: {example!r} and the rest read as {' or '.join(orders)}; "
        f"settle it with {spell_option('time_format')}, such as dmy or %d/%m/%Y"
    )
