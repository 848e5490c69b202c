"""Long tables, in which one column names each row's channel and another holds its value."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.account import filled
from latentdyn.io.columns import keys
from latentdyn.io.columns.candidates import Candidates, keep_limits, set_text_aside
from latentdyn.io.columns.markers import missing_for
from latentdyn.io.columns.series import take_turns
from latentdyn.io.numbers import as_limits, as_numbers, is_text
from latentdyn.io.table import Table, distinct, listed, spell_option, words
from latentdyn.io.tidy import MOST_TIDY_CELLS

Array = np.ndarray
Spread = Callable[[Array], dict[str, Array]]  # from a column (rows,) to its part of each channel (obs,)
MOST_FILTERS = 30  # of a light curve; a column with more labels names something else
OPTICS = {"filterset", "wavelength"}  # Numbers under these names say what a plate reader measures.


def find(table: Table, settings: Mapping[str, Any], as_before: bool) -> list[str]:
    """The columns of channel names and of values, or nothing for a wide table.

    A file's light curve is parted by its filters, unless it is to be read `as_before` or those tell its series apart.
    """
    given = {key: table.columns([settings[key]], key)[0] for key in ("channel", "value") if settings.get(key)}
    texts = [name for name in table.frame if is_text(table.frame[name])]
    head = table.frame.head(20_000)
    channels = sorted(filter(roles.names_channel, texts), key=lambda name: -head[name].nunique())
    values = sorted(filter(roles.names_value, head), key=lambda name: -head[name].astype(str).str.contains(r"\d").sum())
    channel = given.get("channel") or next(iter(channels), None)
    value = given.get("value") or next(iter(values), None)
    if channel and value and (given or not _is_wide_after_all(head, channel, value)):
        return [channel, value]
    filters = [name for name in (*texts, *filter(table.find, ["fid"])) if roles.squashed(name) in roles.FILTERS]
    filters = [name for name in filters if name in head and 1 < head[name].nunique() <= MOST_FILTERS]
    brightness = [name for word in roles.BRIGHTNESS for name in head if roles.squashed(name) == word]
    if not any(roles.OF_THE_SKY & set(words(name)) for name in head):  # Water has a flux through a filter too.
        brightness = []
    series = table.columns(settings["series"], "series") if settings.get("series") else []
    if filters and brightness and table.from_file and not (given or as_before or filters[0] in series):
        return [filters[0], brightness[0]]
    if given:
        raise DataError(
            f"to read {table.source} as a long table, give both {spell_option('channel')} and {spell_option('value')}"
        )
    return []


def _is_wide_after_all(head: pd.DataFrame, channel: str, value: str) -> bool:
    """Whether a table has other measurements beside its `value`, and its `channel` may name a place or a thing."""
    if roles.squashed(channel) not in roles.ALSO_THINGS:
        return False
    others = head.drop(columns=value).select_dtypes("float")
    describing = roles.ERRORS | roles.TIME
    return any((column % 1 > 0).any() and not describing & set(words(str(name))) for name, column in others.items())


def refuse_mixed_quantities(table: Table, names: list[str], series: Array) -> None:
    """Refuse to read a table as a wide one if one of the named columns says which quantity each row holds."""
    for name in (name for name in names if name not in table.codes):
        is_optics = roles.squashed(name) in OPTICS and _take_turns_within(table.frame[name], series)
        if is_optics or (is_text(table.frame[name]) and _names_quantities(table, name, series)):
            raise DataError(
                f"column {name!r} of {table.source} seems to name quantities, which would be mixed; give it with "
                f"{spell_option('channel')} and their column with {spell_option('value')}, or name it with "
                f"{spell_option('series')}, or remove it"
            )


def _take_turns_within(column: pd.Series, series: Array) -> bool:
    own = column[series == series.max()].dropna()
    return 1 < own.nunique() <= len(own) / 2 and take_turns(own)


def _names_quantities(table: Table, name: str, series: Array) -> bool:
    """Whether a column of text changes within a series, and is named like channels or sorts another's values apart."""
    if roles.names_channel(name):
        return bool(table.frame[name].groupby(series).nunique().max() > 1)
    head = table.frame.head(5000)
    series = series[:5000]
    codes = pd.factorize(head[name])[0]
    takes_turns = ((np.diff(codes) != 0) & (np.diff(series) == 0)).sum() > 0.8 * (len(codes) - 1)
    if not (table.from_file and takes_turns and codes.max() < min(MOST_FILTERS, len(head) / 5)):
        return False
    if roles.are_calendar_words(head[name]):
        return False
    if (numbers := head.select_dtypes("float")).empty:
        return False
    within, overall = (numbers - numbers.groupby(groups).transform("mean") for groups in ([series, codes], series))
    return bool((within.var() < 0.2 * overall.var()).any())


def pivoted(
    table: Table, row_keys: keys.Keys, rows: Array, long: list[str], rest: list[str], settings: Mapping[str, Any]
) -> Candidates:
    """Readings that share a series and a time share a row. A repeated reading gets a row of its own."""
    codes, names = keys.labels(table, long[:1])
    keys.warn_of_twins(table, names, "channels")
    table.numeric.add(long[1])  # Some quantities of a long table may be words, however many rows they have.
    values = as_numbers(table, long[1], missing_for(settings.get("missing"), None))
    limits = as_limits(table, long[1])
    if values is None or (np.isnan(values).all() and table.frame[long[1]].notna().any() and not limits):
        raise DataError(f"column {long[1]!r} of {table.source} should hold the values, but is not numeric")
    if ((codes[rows] < 0) & ~np.isnan(values[rows])).any():
        raise DataError(f"column {long[0]!r} of {table.source} is blank beside a value; name the channel in every row")
    if (nameless := row_keys.readable & (codes < 0)).any():
        others = [name for name in table.frame if name not in (*row_keys.time_columns, *row_keys.series_columns, *long)]
        note = f"{nameless.sum()} rows without a channel or a value are left out"
        table.leave_out(filled(table.frame.loc[nameless, others]), note)
        table.frame = table.frame.assign(**{name: table.frame[name].mask(nameless) for name in others})
    rows = rows[codes[rows] >= 0]
    moment = np.cumsum(row_keys.changes(rows))
    repeat = pd.Series(moment).groupby(moment * len(names) + codes[rows]).cumcount().to_numpy()
    _, first, obs = np.unique(moment * (repeat.max(initial=0) + 1) + repeat, return_index=True, return_inverse=True)
    if len(first) * len(names) > MOST_TIDY_CELLS:
        raise DataError(
            f"column {long[0]!r} of {table.source} names {len(names):,} channels, too many to hold; are they series?"
        )
    place = np.full(len(codes), -1)
    names = np.array(distinct(list(names)), object)
    place[rows] = obs

    def spread(column: Array) -> dict[str, Array]:
        grid = np.full((len(names), len(first)), np.nan)
        grid[codes[rows], obs] = column[rows]
        return dict(zip(names, grid))

    columns = Candidates(spread(values), {}, rows[first], place, names[codes])
    for side, side_limits in limits.items():
        for channel, column in spread(side_limits).items():
            keep_limits(table, columns, channel, side, column)
    for name in rest:
        if words(name) in (["unit"], ["units"]):
            _units_by_channel(table, table.frame[name].groupby(columns.channel).unique())
            table.account.keys += filled(table.frame[name])
        elif (extra := as_numbers(table, name)) is not None:
            _keep_beside(table, name, extra, row_keys, columns, spread)
        elif name not in listed(settings.get("events")):
            set_text_aside(table, row_keys, name, columns)
    return columns


def _keep_beside(
    table: Table, name: str, values: Array, row_keys: keys.Keys, columns: Candidates, spread: Spread
) -> None:
    """Keep a further column of numbers: once if it is constant in each series, and else beside each channel."""
    by_series = pd.Series(values).groupby(row_keys.series)
    if by_series.nunique().max() <= 1:
        columns.aside[name] = by_series.transform("first").to_numpy()[columns.rows]
        table.account.beside += filled(values)
    else:
        beside = {f"{channel}_{name}": own for channel, own in spread(values).items()}
        columns.aside.update(beside)
        table.account.beside += filled(pd.DataFrame(beside))
        table.notes.append(f"{name!r} is not a channel; it is kept beside each, as in {next(iter(beside))!r}")
    if limits := as_limits(table, name):
        count = filled(pd.DataFrame(limits))
        table.leave_out(count, f"{count} limits in {name!r} are left out")


def _units_by_channel(table: Table, units: pd.Series) -> None:
    for channel, own in units.items():
        spellings = sorted({str(unit).strip() for unit in own if not pd.isna(unit)})
        table.attributes[str(channel)] = {"units": spellings[0]} if spellings else {}
