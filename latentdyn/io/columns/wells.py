"""Columns of readings as series: the wells of a plate, or runs that share one column of time."""

import dataclasses
import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.account import filled
from latentdyn.io.columns.keys import label_array
from latentdyn.io.limits import SIDES, limit_name
from latentdyn.io.table import EACH_COLUMN, Home, spell_option, unit_in_name
from latentdyn.io.tidy import ONLY_SERIES, Tidy
from latentdyn.units import are_same, unit_of

WELL_IN_NAME = re.compile(rf"(?:^|(?<=[ _/])){roles.WELL.pattern}(?:$|(?=[ _])|/.*)")
UNNAMED_CHANNEL = "value"  # the channel, where the names of the columns give none
AROUND_WELL = " _-:#./"
Titled = Mapping[str, tuple[str, str]]


def as_series(tidy: Tidy, titled: Titled) -> Tidy:
    """The data with a series for each well or run. Channels of none, such as a plate's temperature, go with all.

    `titled` is as in `Table`.
    """
    data = tidy.data
    frame = pd.DataFrame({name: variable.values for name, variable in data.variables.items()})
    columns = [str(name) for name in data.data_vars if filled(frame[name])]
    if not columns:
        raise DataError(f"{data.source} has no column with readings; check that it is the right file, and complete")
    parted = _parted(columns, titled)
    shared_channels = [name for name in columns if name not in parted]
    shared = [*(name for name in data.coords if not _is_companion(name, parted)), *shared_channels]
    has_channel = frame[list(parted)].notna().T.groupby([channel for _, channel in parted.values()]).any().T

    parts: list[pd.DataFrame] = []
    attributes = {name: data.variables[name].attrs for name in shared}
    moved: dict[str, list[Home]] = {}
    for series, names in _by_series(parted, data.source).items():
        # A series keeps its gaps, but not the rows in which only other quantities are read.
        is_own = (has_channel[list(names.values())].any(axis=1) | ~has_channel.any(axis=1)).to_numpy()
        place = np.append(np.where(is_own, sum(map(len, parts)) + np.cumsum(is_own) - 1, -1), -1)
        for old, new in names.items():
            moved.setdefault(new, []).extend(Home(home.column, place[home.rows]) for home in tidy.homes(old))
        names |= _companions(names, data)
        for old, new in names.items():
            _share_attributes(attributes, new, old, data)
        part = frame.loc[is_own, [*shared, *names]].rename(columns=names)
        labels = {label: series if label == ONLY_SERIES else f"{label}/{series}" for label in part.series.unique()}
        parts.append(part.assign(series=part.series.map(labels)))

    whole = pd.concat(parts, ignore_index=True)
    variables = {name: ("obs", label_array(column.to_numpy()), attributes[name]) for name, column in whole.items()}
    channels = {name: variables.pop(name) for name in (*moved, *shared_channels)}
    note = f"{len(parted)} columns are read as {len(parts)} series"
    note += f"; {shared_channels[:6]} go with each" if shared_channels else ""
    return dataclasses.replace(
        tidy,
        data=xr.Dataset(channels, variables, data.attrs),
        notes=[*tidy.notes, note],
        options=tidy.options | {"series": EACH_COLUMN},
        moved=moved,
    )


def _by_series(parted: Mapping[str, tuple[str, str]], source: str) -> dict[str, dict[str, str]]:
    """By series, the channel of each of its columns."""
    by_series: dict[str, dict[str, str]] = {}
    for name, (series, channel) in parted.items():
        if channel in by_series.setdefault(series, {}).values():
            raise DataError(
                f"{name!r} of {source} would be a second channel {channel!r} of the series {series!r}; rename it, or "
                f"leave out {spell_option('series')}"
            )
        by_series[series][name] = channel
    return by_series


def _parted(names: list[str], titled: Titled) -> dict[str, tuple[str, str]]:
    """By column, its series and its channel: from a well in its name, a run, its table's title, or the whole name."""
    for pattern in (WELL_IN_NAME, roles.RUN):
        # Of several, the last: a title such as "Plate A2" may come before the well.
        found = {name: matches[-1] for name in names if (matches := list(pattern.finditer(name)))}
        if len(found) == len(names) or (pattern is WELL_IN_NAME and 2 * len(found) >= len(names)):
            return {
                name: (
                    match[0].partition("/")[0],
                    _joined(name[: match.start()], name[match.end() :]) or UNNAMED_CHANNEL,
                )
                for name, match in found.items()
            }
    if all(name in titled for name in names):
        return {name: titled[name] for name in names}
    words = [name.split() for name in names]
    opening = " ".join(_shared_start(words))
    ending = " ".join(_shared_start([own[::-1] for own in words])[::-1])
    channel = _joined(opening, ending)
    channel = channel if re.match(r"[^(\[]", channel) else _joined(UNNAMED_CHANNEL, channel)
    return {name: (name.removeprefix(opening).removesuffix(ending).strip() or name, channel) for name in names}


def _shared_start(names: list[list[str]]) -> list[str]:
    """The words with which several names all open."""
    alike = itertools.takewhile(lambda words: len(words) > 1 and len(set(words)) == 1, zip(*names))
    return [words[0] for words in alike]


def _joined(before: str, after: str) -> str:
    return f"{before.strip(AROUND_WELL)} {after.strip(AROUND_WELL)}".strip()


def _companions(names: Mapping[str, str], data: xr.Dataset) -> dict[str, str]:
    """The new names of the limits and the error bars of some channels, which get new `names`."""
    return {
        str(name): new + str(name).removeprefix(old)
        for old, new in names.items()
        for name in data.coords
        if _is_companion(name, [old])
    }


def _is_companion(name: Any, channels: Any) -> bool:
    channel, _, ending = str(name).rpartition("_")
    return channel in channels and (name in (limit_name(channel, side) for side in SIDES) or ending in roles.ERRORS)


def _share_attributes(attributes: dict[Any, Any], new: str, old: str, data: xr.Dataset) -> None:
    """Give the `new` variable the attributes of its first column. The `old` one must be in the same unit."""
    own = data.variables[old].attrs | ({"units": unit} if (unit := unit_in_name(new)) else {})
    if not are_same(unit_of(attributes.setdefault(new, own)), unit_of(own)):
        raise DataError(
            f"{old!r} of {data.source} is in another unit than the columns before it, so they are no series of one "
            f"channel; remove those of other quantities, or leave out {spell_option('series')}"
        )
