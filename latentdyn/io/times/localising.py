"""The zone of a table's times.

An offset in a cell is a fact. Then come, in this order: the user, the cells' abbreviations, the header, a column of
zones, and the file's settings.
"""

import contextlib
import dataclasses
import re

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io.numbers import is_text
from latentdyn.io.roles import squashed
from latentdyn.io.table import Table, spell_option
from latentdyn.io.times import spelling
from latentdyn.io.times.finding import mostly
from latentdyn.io.times.spelling import Times
from latentdyn.io.times.zones import OFFSETS, WITH_SUMMER_TIME, as_zone, zone_name

ABBREVIATION = re.compile(r"(?<=[\dMm.]) +([A-Z]{3,4})\s*$")
ZONE_COLUMNS = ("tzcd", "tz", "timezone")
UNIVERSAL = {"UTC": "UTC", "GMT": "UTC"}
SHARED = {"CST": "China's and Cuba's", "AST": "Arabia's"}  # abbreviations that are not only American
STATED_ZONE = re.compile(
    rf"(?<=[(\[ _])({'|'.join([*WITH_SUMMER_TIME, *OFFSETS])})(?![A-Za-z])"
    r"|(?i:(?<![a-z])(UTC|GMT)( ?[+-]\d\d?(:?\d\d)?)?(?![a-z]))"
)
NAME_THE_ZONE = f"name the zone with {spell_option('timezone')}, such as Europe/Rome or +01:00"


def without_abbreviations(table: Table, names: list[str], time_format: str | None) -> tuple[Table, pd.Series | None]:
    """The table without the zones' abbreviations in its last column of time, and each row's abbreviation if any."""
    column = table.frame[names[-1]]
    if "%" not in (time_format or "") and is_text(column) and (moved := spelling.with_zones_last(column)) is not column:
        column = moved
        table = dataclasses.replace(table, frame=table.frame.assign(**{names[-1]: moved}))
    if "%Z" not in (time_format or "") and mostly(column, lambda cell: ":" in cell and ABBREVIATION.search(cell)):
        text = column.astype("string")
        frame = table.frame.assign(**{names[-1]: text.str.replace(ABBREVIATION.pattern, "", regex=True)})
        return dataclasses.replace(table, frame=frame), text.str.extract(ABBREVIATION.pattern)[0]
    for name in table.frame if table.from_file and not _in_header(table, names) else ():
        if squashed(name) in ZONE_COLUMNS and mostly(table.frame[name], (OFFSETS | UNIVERSAL).get):
            return table, table.frame[name].astype("string").str.strip()
    return table, None


def localised(
    read: Times, marks: pd.Series | None, table: Table, names: list[str], asked: str | None, where: str
) -> Times:
    """The times in UTC, if their zone is known. `marks` are their abbreviations, and `asked` is the user's zone."""
    if read.values.dtype.kind != "M":
        return read
    if read.zone is not None:
        try:
            return read._replace(zone=zone_name(as_zone(asked))) if asked else read
        except ValueError as error:
            raise DataError(f"{where}: {error}; {NAME_THE_ZONE}") from error
    if marks is not None:
        marks = marks.where(~np.isnat(read.values))
        if (marks.isna() & ~np.isnat(read.values)).any():
            raise DataError(f"{where} is ambiguous: some times have a zone, and others have none; give all or none")
        if asked is None or marks.dropna().isin(list(UNIVERSAL)).all():
            return _by_abbreviation(read, marks, table, where)
    if (zone := asked or _in_header(table, names) or _in_settings(table)) is None:
        return read
    try:
        stamps = _in_zone(pd.Series(read.values), zone, marks)
    except Exception as error:  # pandas 2 raises pytz's own errors here
        raise DataError(
            f"{where} cannot be read in the zone {zone!r}: {error}; "
            f"give {spell_option('timezone')} a fixed offset such as +01:00"
        ) from error
    if marks is not None and (foreign := set(marks.dropna()) - set(stamps.dt.strftime("%Z").dropna())):
        table.lose(f"the times are marked {', '.join(sorted(foreign))}, but are read in the zone {zone} as asked")
    return spelling.from_stamps(stamps, where, read.how, read.format)


def _in_zone(naive: pd.Series, zone: str, marks: pd.Series | None) -> pd.Series:
    """An hour that comes twice is settled by the abbreviations, or else by the order of the rows."""
    if marks is None:
        return naive.dt.tz_localize(as_zone(zone), ambiguous="infer")
    summer = naive.dt.tz_localize(as_zone(zone), ambiguous=np.ones(len(naive), bool))
    return naive.dt.tz_localize(
        as_zone(zone), ambiguous=summer.dt.strftime("%Z").to_numpy(object) == marks.fillna("").to_numpy(object)
    )


def _by_abbreviation(read: Times, marks: pd.Series, table: Table, where: str) -> Times:
    zones = {mark: (OFFSETS | UNIVERSAL).get(mark) for mark in marks.dropna().unique()}
    if unknown := [mark for mark, zone in zones.items() if zone is None]:
        raise DataError(f"{where} has the unknown zone {unknown[0]!r}; {NAME_THE_ZONE}")
    if len(zones) == 1 and (mark := next(iter(zones))) in SHARED:
        table.lose(f"{mark} is read as the American {zones[mark]}, but is also {SHARED[mark]} time; {NAME_THE_ZONE}")
    fixed = {mark: as_zone(str(zone)) for mark, zone in zones.items()}
    offsets = marks.map({mark: pd.Timedelta(zone.utcoffset(None)).total_seconds() for mark, zone in fixed.items()})
    name = str(next(iter(fixed.values()))) if offsets.nunique() == 1 else "UTC"
    return read._replace(
        values=read.values - spelling.as_durations(offsets.to_numpy(float, na_value=np.nan)), zone=name
    )


def _in_header(table: Table, names: list[str]) -> str | None:
    stated = STATED_ZONE.search(";".join(f"{name} ({table.unit(name)})" for name in names))
    return stated and (WITH_SUMMER_TIME | OFFSETS).get(stated[0], stated[0].upper())


def _in_settings(table: Table) -> str | None:
    for setting in table.preamble.values("zone")[-1:]:
        with contextlib.suppress(ValueError):
            minutes = round(60 * float(setting))
            setting = f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02d}:{abs(minutes) % 60:02d}"
        with contextlib.suppress(ValueError):
            as_zone(zone := (WITH_SUMMER_TIME | OFFSETS).get(setting, setting))
            return zone
        table.lose(f"the file's zone {setting!r} is not known, so its times are taken as they stand; {NAME_THE_ZONE}")
    return None
