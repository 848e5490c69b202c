"""A `Table` to the tidy form: its keys first, then its channels, wide or long."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.columns import bookkeeping, keys, stated
from latentdyn.io.columns.markers import missing_for, without_missing
from latentdyn.io.limits import LIMIT, limit_name
from latentdyn.io.numbers import as_limits, as_numbers, is_text
from latentdyn.io.shapes import dosing
from latentdyn.io.table import Table, distinct, listed, spell_option, unit_in_name, words
from latentdyn.io.tidy import MOST_CELLS, Tidy
from latentdyn.io.times import finding, spacing

Array = np.ndarray
MOST_FILTERS = 30
RESERVED = ("series", "time", "obs")


class _Columns(NamedTuple):
    """Candidate channels and other columns along `obs`, the table row of each, and each row's place."""

    numbers: dict[str, Array]
    aside: dict[str, Array]
    rows: Array
    place: Array
    channel: Array | None = None


def tidy_table(table: Table, options: Mapping[str, Any], habits: Mapping[str, Any]) -> Tidy:
    if not len(table.frame):
        raise DataError(f"{table.source} has no rows of data")
    given_rows = len(table.frame)
    dosing.interpret(table)
    finding.unmask_clocks(table)
    spacing.add_implied_time(table, options)
    settings = table.settings(options, habits)
    table.recall(habits)
    long = _long_columns(table, settings, "time" in habits)
    row_keys = keys.find_keys(table, settings, habits.get("time_format"), long)
    rest = [name for name in table.frame if name not in (*row_keys.time_columns, *row_keys.series_columns, *long)]
    rows = row_keys.sorted_rows()
    stated.apply_scales(table, long[1:] or rest, settings.get("missing"))
    stated.blank_invalid(table, rest, long)
    if long:
        stated.part_by_unit(table, rest, long[0])
    for name in () if long else rest:
        if is_text(table.frame[name]) and _names_quantities(table, name, row_keys.series):
            raise DataError(
                f"column {name!r} of {table.source} seems to name quantities, which would be mixed; give it with "
                f"{spell_option('channel')} and their column with {spell_option('value')}, or name it with "
                f"{spell_option('series')}, or remove it"
            )
    columns = (
        _pivoted(table, row_keys, rows, long, rest, settings) if long else _wide(table, row_keys, rows, rest, settings)
    )
    _keep_conditions(table, row_keys, columns)
    _add_events(table, columns, settings.get("events"))
    _keep_channels(table, row_keys, columns, settings.get("missing"))
    _check_channels(table, columns, options.get("missing"))
    coords = row_keys.coords(keys.as_index(columns.rows, len(table.frame))) | _variables(table, columns.aside)
    data = xr.Dataset(_variables(table, columns.numbers), coords, {"source": table.source})
    used = {key: settings.get(key) for key in ("missing", "timezone", "events", "decimal", "encoding")}
    used |= {
        "time": row_keys.time_columns,
        "series": row_keys.series_columns or settings.get("series"),
        "not_series": [name for name in columns.numbers if roles.names_series(name)] or None,
        "gap_codes": table.gap_codes or None,
        "time_format": row_keys.times.format,
    }
    used |= dict(zip(("channel", "value"), long))
    used = {key: value for key, value in used.items() if value is not None}
    parted = {name: (column, rows[:given_rows]) for name, (column, rows) in table.parted.items()}
    return Tidy(
        data, table.notes, used, columns.place[:given_rows], columns.channel, long[1] if long else None, parted=parted
    )


def columns_as_given(table: Table, names: Sequence[str], settings: Mapping[str, Any]) -> dict[Any, Any]:
    """Those of the named columns that the table has, as variables along `obs`: numbers, or else text."""
    numbers, texts = {}, {}
    for name in (name for name in names if name in table.frame):
        values = as_numbers(table, name, missing_for(settings.get("missing"), name))
        if values is None:
            texts[name] = table.frame[name].astype(object).fillna("").astype(str).str.strip().to_numpy(object)
        else:
            numbers[name] = values
    return _variables(table, without_missing(table, numbers, settings.get("missing")) | texts)


def _names_quantities(table: Table, name: str, series: Array) -> bool:
    """Whether a column of text changes within a series, and is named like channels or sorts another's values apart."""
    if roles.names_channel(name):
        return bool(table.frame[name].groupby(series).nunique().max() > 1)
    head, series = table.frame.head(5000), series[:5000]
    codes = pd.factorize(head[name])[0]
    takes_turns = ((np.diff(codes) != 0) & (np.diff(series) == 0)).mean() > 0.8
    if not (table.from_file and takes_turns and codes.max() < min(MOST_FILTERS, len(head) / 5)):
        return False
    if roles.are_calendar_words(head[name]):
        return False
    if (numbers := head.select_dtypes("float")).empty:
        return False
    within, overall = (numbers - numbers.groupby(groups).transform("mean") for groups in ([series, codes], series))
    return bool((within.var() < 0.2 * overall.var()).any())


def _keep_conditions(table: Table, row_keys: keys.Keys, columns: _Columns) -> None:
    """Numbers that tell series apart may be their conditions, such as each run's temperature. They stay at hand."""
    for name in row_keys.series_columns:
        if not roles.names_series(name) and (values := as_numbers(table, name, report=False)) is not None:
            columns.aside[name] = values[columns.rows]


def _keep_channels(table: Table, row_keys: keys.Keys, columns: _Columns, missing: Any) -> None:
    """Set counters, ids and the like aside, and blank the missing values of the rest."""
    in_file_order = slice(None) if (columns.rows[1:] > columns.rows[:-1]).all() else np.argsort(columns.rows)
    rows, names = keys.as_index(columns.rows[in_file_order], len(table.frame)), list(columns.numbers)
    time, series = row_keys.times.values[rows], row_keys.series[rows]
    for name, values in list(columns.numbers.items()):
        others = [other for other in names if other != name]
        is_first = table.from_file and name == table.frame.columns[0]
        candidate = bookkeeping.Candidate(name, values[in_file_order], time, series, others, is_first)
        if reason := "a code" if name in table.codes else bookkeeping.why_not_a_channel(candidate):
            table.notes.append(f"{name!r} is {reason}, not a channel; it can still be given a role")
            columns.aside[name] = columns.numbers.pop(name)
    columns.numbers.update(without_missing(table, columns.numbers, missing))


def _long_columns(table: Table, settings: Mapping[str, Any], as_before: bool) -> list[str]:
    """The columns of channel names and of values, or nothing for a wide table.

    A file's light curve is parted by its filters, unless it is to be read `as_before` or those tell its series apart.
    """
    given = {key: table.columns([settings[key]], key)[0] for key in ("channel", "value") if settings.get(key)}
    texts = [name for name in table.frame if is_text(table.frame[name])]
    head = table.frame.head(20_000)
    channels = sorted(filter(roles.names_channel, texts), key=lambda name: -head[name].nunique())
    values = sorted(filter(roles.names_value, head), key=lambda name: -head[name].astype(str).str.contains(r"\d").sum())
    channel, value = given.get("channel") or next(iter(channels), None), given.get("value") or next(iter(values), None)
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
    describing = bookkeeping.ERRORS | roles.TIME
    return any((column % 1 > 0).any() and not describing & set(words(str(name))) for name, column in others.items())


def _wide(table: Table, row_keys: keys.Keys, rows: Array, names: list[str], settings: Mapping[str, Any]) -> _Columns:
    pick, place = keys.as_index(rows, len(table.frame)), rows
    if not isinstance(pick, slice):
        place = np.full(len(table.frame), -1)
        place[rows] = np.arange(len(rows))
    columns = _Columns({}, {}, rows, place)
    for name in names:
        values = as_numbers(table, name, missing_for(settings.get("missing"), name))
        if values is not None and not (re.fullmatch(r"column \d+", name) and np.isnan(values).all()):
            columns.numbers[name] = np.array(values[pick])  # never a view of the caller's frame
            for side, limits in as_limits(table, name).items():
                _keep_limits(table, columns, name, side, limits[pick])
        elif values is None and name not in listed(settings.get("events")):
            _set_text_aside(table, row_keys, name, columns)
    return columns


def _keep_limits(table: Table, columns: _Columns, channel: str, side: str, limits: Array) -> None:
    if count := int((~np.isnan(limits)).sum()):
        columns.aside[limit_name(channel, side)] = limits
        table.attributes[limit_name(channel, side)] = {LIMIT: side}
        table.notes.append(
            f"{count} readings of {channel!r} are {side} a limit, which {limit_name(channel, side)!r} holds"
        )


def _set_text_aside(table: Table, row_keys: keys.Keys, name: str, columns: _Columns) -> None:
    """Text is kept only where it is one label per series, and so could be a static covariate."""
    labels = table.frame[name].where(row_keys.readable).groupby(row_keys.series)
    describes = row_keys.series.max() > 0 or labels.count().sum() == row_keys.readable.sum()
    if is_text(table.frame[name]) and labels.nunique().max() == 1 and describes:
        first = labels.first().astype(object).fillna("").astype(str).str.strip()
        columns.aside[name] = first.reindex(range(row_keys.series.max() + 1)).to_numpy(object)[
            row_keys.series[columns.rows]
        ]
        table.notes.append(f"{name!r} is text, not a channel; it can serve as a static covariate")
    else:
        table.notes.append(f"{name!r} is not numeric and is left out")


def _pivoted(
    table: Table, row_keys: keys.Keys, rows: Array, long: list[str], rest: list[str], settings: Mapping[str, Any]
) -> _Columns:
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
    rows = rows[codes[rows] >= 0]
    moment = np.cumsum(row_keys.changes(rows))
    repeat = pd.Series(moment).groupby(moment * len(names) + codes[rows]).cumcount().to_numpy()
    _, first, obs = np.unique(moment * (repeat.max(initial=0) + 1) + repeat, return_index=True, return_inverse=True)
    if len(first) * len(names) > MOST_CELLS:
        raise DataError(
            f"column {long[0]!r} of {table.source} names {len(names):,} channels, too many to hold; are they series?"
        )
    place, names = np.full(len(codes), -1), np.array(distinct(list(names)), object)
    place[rows] = obs

    def spread(column: Array) -> dict[str, Array]:
        grid = np.full((len(names), len(first)), np.nan)
        grid[codes[rows], obs] = column[rows]
        return dict(zip(names, grid))

    columns = _Columns(spread(values), {}, rows[first], place, names[codes])
    for side, side_limits in limits.items():
        for channel, column in spread(side_limits).items():
            _keep_limits(table, columns, channel, side, column)
    for name in rest:
        extra = as_numbers(table, name)
        if words(name) in (["unit"], ["units"]):
            _units_by_channel(table, table.frame[name].groupby(columns.channel).unique())
        elif extra is None:
            _set_text_aside(table, row_keys, name, columns)
        elif pd.Series(extra).groupby(row_keys.series).nunique().max() <= 1:
            columns.aside[name] = extra[columns.rows]
        else:
            columns.aside.update(
                {f"{channel}_{name}": channel_extra for channel, channel_extra in spread(extra).items()}
            )
            table.notes.append(f"{name!r} is not a channel; it is kept beside each, as in '{names[0]}_{name}'")
    return columns


def _units_by_channel(table: Table, units: pd.Series) -> None:
    for channel, row_keys in units.items():
        spellings = sorted({str(unit).strip() for unit in row_keys if not pd.isna(unit)})
        table.attributes[str(channel)] = {"units": spellings[0]} if spellings else {}


def _add_events(table: Table, columns: _Columns, events: Any) -> None:
    """A column of text names the kind of each event. In a bare list of times, every row is an event."""
    for name in listed(events):
        if name in table.frame and name not in columns.numbers and as_numbers(table, name, report=False) is None:
            codes, kinds = keys.labels(table, [name])
            for code, kind in enumerate(map(str, kinds)):
                columns.numbers[kind] = np.where(codes[columns.rows] == code, 1.0, np.nan)
                table.attributes[kind] = {"events": name}
        elif name not in columns.numbers and len(listed(events)) == 1:
            columns.numbers[name] = np.ones(len(columns.rows))


def _check_channels(table: Table, columns: _Columns, missing: Any) -> None:
    if not columns.numbers:
        raise DataError(
            f"{table.source} has no numeric channel beside its times; check the separator and the decimal mark, "
            f"or if each row is an event, name it with {spell_option('events')}{table.header_hint}"
        )
    if isinstance(missing, Mapping) and (unknown := set(missing) - {"*", *columns.numbers}):
        table.lose(f"{spell_option('missing')} names {sorted(unknown)}, but the channels are {list(columns.numbers)}")


def _variables(table: Table, arrays: Mapping[str, Array]) -> dict[Any, Any]:
    variables = {}
    for name, values in arrays.items():
        attributes = ({"units": unit} if (unit := unit_in_name(name)) else {}) | table.attributes.get(name, {})
        if name in RESERVED:
            table.notes.append(f"{name!r} is renamed '{name}_'")
        variables[f"{name}_" if name in RESERVED else name] = ("obs", values, attributes)
    return variables
