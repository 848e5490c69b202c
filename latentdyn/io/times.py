"""A column of text to calendar times, or to elapsed hours."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io.table import spell_option
from latentdyn.io.zones import OFFSETS, as_zone, zone_name

Array = np.ndarray
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
_WORDY = (
    rf"(?:[a-zA-Z]{{3,9}},? )?(?:\d\d?\w{{0,2}}[ -]?{_MONTH},?[ -]?\d{{2,4}}|{_MONTH}[ -]\d{{1,4}}|\d{{4}}[ -]{_MONTH})"
)
_DATE = r"(\d{1,4})([-/.])(\d\d?)[-/.](\d{4}|\d\d?)(?!\d)"
_CLOCK = r"(\d+)[:.h](\d\d)(?:[:.](\d\d(?:[.,]\d+)?))?"
CLOCK_ONLY = re.compile(r"(\d+:\d\d(:\d\d([.,]\d+)?)?|\d\d?\.\d\d\.\d\d)( ?[AaPp]\.?[Mm]\.?)?")
DATED = re.compile(rf"({_DATE}|\d{{4}}-\d\d$|\d{{8}}T\d+|{_WORDY})")
LOOKS_LIKE_TIME = re.compile(rf"{DATED.pattern}([ T_,]+[\d:.,+\-Z ]*([AP]M|UTC)?|[\d, :]*)|{CLOCK_ONLY.pattern}")
_ZONE = r"(?<=[\dMm.])\s*(Z|(?:UTC|GMT)?\s?[+-]\d\d?(?::?\d\d)?|(?<= )[A-Z]{3,4})$"
ORDERS = {"dmy": (2, 1, 0), "mdy": (2, 0, 1), "ymd": (0, 1, 2)}  # where the year, month and day stand
ELAPSED = "as elapsed hours"
NAT = np.datetime64("NaT", "us")


class Times(NamedTuple):
    """`values` are datetime64 (UTC if there is a `zone`) or floats. `format` reads other files the same way."""

    values: Array
    how: str
    format: str | None = None
    zone: str | None = None


def from_stamps(stamps: pd.Series, how: str, time_format: str | None = None) -> Times:
    zone = stamps.dt.tz
    naive = stamps if zone is None else stamps.dt.tz_convert(None)
    return Times(naive.dt.as_unit("us").to_numpy(), how, time_format, None if zone is None else zone_name(zone))


def from_text(texts: pd.Series, where: str, time_format: str | None, usual: str | None, series: Array | None) -> Times:
    """Unreadable cells become NaT or NaN. `usual` is the format of earlier files, which settles a doubt."""
    if time_format and "%" in time_format:
        try:
            stamps = pd.to_datetime(
                texts.str.strip(), format=time_format, errors="coerce", utc="%z" in time_format.lower()
            )
        except ValueError as error:
            raise DataError(f"{time_format!r} is not a valid {spell_option('time_format')}: {error}") from error
        return from_stamps(stamps, f"by the format {time_format}", time_format)
    sample = pd.concat([texts.head(50), texts.iloc[:: len(texts) // 50 + 1]]).dropna().astype(str).str.strip()
    if sample.str.fullmatch(r"\d{4}-\d\d(-\d\d([T ][\d:.]+(Z|[+-][\d:]+)?)?)?|\d{8}T[\d.]+Z?").mean() > 0.9:
        if (found := _iso(texts)) is not None:
            return found
    elif sample.map(lambda text: bool(CLOCK_ONLY.fullmatch(text))).mean() > 0.5:
        return Times(_seconds(texts.str.strip()) / 3600, ELAPSED)
    if usual and "%" in usual and not time_format:
        found = from_text(texts, where, usual, None, series)
        if not (pd.isna(found.values) & texts.notna()).any():
            return found
    return _spelled(texts.str.strip(), where, time_format, usual, series)


def _iso(texts: pd.Series) -> Times | None:
    """The fast way, for a column that is wholly ISO 8601 and in one zone."""
    try:
        return from_stamps(pd.to_datetime(texts, format="ISO8601"), "as ISO 8601")
    except ValueError:
        return None


def _seconds(clocks: pd.Series) -> Array:
    codes, uniques = pd.factorize(clocks)
    parts = pd.Series(uniques, dtype=object).str.extract(rf"^(?:{_CLOCK}|(\d\d?))?\s?(?:([AaPp])\.?[Mm]\.?)?($)")
    hour, minute, second = (
        parts[k].fillna(parts[3] if k == 0 else "0").fillna("0").str.replace(",", ".").astype(float) for k in range(3)
    )
    valid = parts[5].notna() & (minute < 60) & (second < 61) & (parts[4].isna() | (hour <= 12))
    hour = hour.where(parts[4].isna(), hour % 12 + 12 * parts[4].isin(["P", "p"]))
    return np.append((3600 * hour + 60 * minute + second).where(valid).to_numpy(float), np.nan)[codes]


def _spelled(texts: pd.Series, where: str, order: str | None, usual: str | None, series: Array | None) -> Times:
    texts, offset, zone = _without_zones(texts.astype(object), where)
    parts = texts.str.extract(rf"^(?P<date>{_DATE})[T_,\s]*(?P<clock>.*)$")
    if parts["date"].notna().sum() < texts.notna().sum() / 2:
        wordy = texts.where(texts.str.match(DATED.pattern, na=False))
        stamps = pd.to_datetime(wordy, format="mixed", errors="coerce", utc=True).dt.tz_convert(None)
        return Times(stamps.dt.as_unit("us").to_numpy() - offset, "as dates with named months", None, zone)
    codes, dates = pd.factorize(parts["date"])
    seconds = _seconds(parts["clock"])
    clock = as_durations(np.where(seconds <= 86_400, seconds, np.nan)) - offset
    fields = pd.Series(dates, dtype=object).str.extract(_DATE)
    readings = {
        name: np.append(_dates(fields[[0, 2, 3]], places), NAT)[codes] + clock for name, places in ORDERS.items()
    }
    if order not in ORDERS:
        if (fields[1] == ".").all():
            del readings["mdy"]
        order = _choose_order(readings, usual, series, where, str(texts.dropna().iloc[0]))
    words = {"d": "day", "m": "month", "y": "year"}
    return Times(readings[order], f"as {'/'.join(words[letter] for letter in order)}", order, zone)


def _without_zones(texts: pd.Series, where: str) -> tuple[pd.Series, Array, str | None]:
    """The texts without their zones, each one's offset from UTC, and the zone to report."""
    marks = texts.where(texts.str.contains(":", na=False)).str.extract(_ZONE)[0]
    if marks.isna().all():
        return texts, np.zeros(len(texts), "timedelta64[us]"), None
    if len(bare := texts[marks.isna() & texts.str.match(DATED.pattern, na=False)]):
        raise DataError(
            f"{where} is ambiguous: some times have a zone, and {bare.iloc[0]!r} has none; give all or none"
        )
    try:
        zones = {mark: as_zone(OFFSETS.get(mark, mark).replace(" ", "")) for mark in marks.dropna().unique()}
        seconds = marks.map({mark: zone.utcoffset(None).total_seconds() for mark, zone in zones.items()})  # type: ignore[union-attr]
    except (ValueError, AttributeError) as error:
        raise DataError(
            f"{where} has an unknown zone among {list(marks.dropna().unique()[:4])}; write offsets such as +01:00"
        ) from error
    name = zone_name(next(iter(zones.values()))) if len(zones) == 1 else "UTC"
    return texts.str.replace(_ZONE, "", regex=True), as_durations(seconds.to_numpy(float)), name


def as_durations(seconds: Array) -> Array:
    return np.round(seconds * 1e6).astype("timedelta64[us]")


def from_parts(year: Array, month: Array, day: Array) -> Array:
    """Dates, NaT where impossible. Two-digit years are 1969 to 2068."""
    year = np.where(year < 69, year + 2000, np.where(year < 100, year + 1900, year))
    valid = (
        (year >= 1000)
        & (year <= 9999)
        & (month >= 1)
        & (month <= 12)
        & (day >= 1)
        & (day <= 31)
        & ((year + month + day) % 1 == 0)
    )
    first = np.where(valid, 12 * (year - 1970) + month - 1, 0).astype(int).astype("datetime64[M]")
    dates = first.astype("datetime64[D]") + np.where(valid, day - 1, 0).astype(int).astype("timedelta64[D]")
    return np.where(valid & (dates.astype("datetime64[M]") == first), dates.astype("datetime64[us]"), NAT)


def _dates(fields: pd.DataFrame, places: tuple[int, int, int]) -> Array:
    year, month, day = (fields.iloc[:, place] for place in places)
    return from_parts(
        year.astype(float).where(year.str.len() > 1).to_numpy(), month.to_numpy(float), day.to_numpy(float)
    )


def _choose_order(readings: dict[str, Array], usual: str | None, series: Array | None, where: str, example: str) -> str:
    """The order that reads the most rows; then the one in which time runs one way; then a far more even one."""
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
    raise DataError(
        f"{where} is ambiguous: {example!r} and the rest read as {' or '.join(orders)}; "
        f"settle it with {spell_option('time_format')}, such as dmy or %d/%m/%Y"
    )
