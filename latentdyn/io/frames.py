"""Tables to the tidy form. Each passes once through the steps below, in their order."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.account import filled, refuse_loss
from latentdyn.io.columns import candidates, channels, keys, long, stated, wells
from latentdyn.io.shapes import day_times, days, dosing, side_by_side, stacking
from latentdyn.io.table import Home, Table
from latentdyn.io.tidy import Tidy
from latentdyn.io.times import finding, spacing

Options = Mapping[str, Any]


def tidy_tables(tables: list[Table], source: str, options: Options, remembered_options: Options) -> Tidy:
    """The tables of one file or frame. `options` are orders, and `remembered_options` the options of earlier data."""
    if not any(len(table.frame) for table in tables):
        raise DataError(f"{source} has no rows of data")
    given_rows = len(tables[0].frame)

    # 1. The shape: one table, with a row for each time.
    for table in tables:
        if table.from_file:
            days.unfold(table)
        side_by_side.stack(table, options.get("time") or remembered_options.get("time"))
    table = stacking.stacked(tables, source, {**remembered_options, **options})
    dosing.interpret(table, options.get("time") or remembered_options.get("time"))
    finding.unmask_clocks(table)
    spacing.add_implied_time(table, options)

    # 2. The keys: each row's time and series.
    settings = table.settings(options, remembered_options)
    table.recall(remembered_options)
    long_columns = long.find(table, settings, "time" in remembered_options)
    row_keys = keys.find_keys(table, settings, remembered_options.get("time_format"), long_columns)

    # 3. The channels.
    columns = _candidates(table, row_keys, long_columns, settings)
    channels.choose(table, row_keys, columns, settings, options.get("missing"))
    coords = row_keys.coords(keys.as_index(columns.rows, len(table.frame))) | channels.variables(table, columns.aside)
    data = xr.Dataset(channels.variables(table, columns.numbers), coords, {"source": source})

    # 4. The check that no cell is lost.
    _balance(table, data, list(dict.fromkeys([*row_keys.time_columns, *row_keys.series_columns, *long_columns[:1]])))

    place = np.append(columns.place, -1)
    tidy = Tidy(
        data,
        table.notes,
        _used_options(table, settings, row_keys, long_columns, data),
        place=columns.place[:given_rows],
        channel=None if columns.channel is None else columns.channel[:given_rows],
        value=long_columns[1] if long_columns else None,
        moved={
            name: [Home(home.column, place[home.rows[:given_rows]]) for home in homes]
            for name, homes in table.moved.items()
        },
        account=table.account,
    )
    return wells.as_series(tidy, table.titled) if keys.means_each_column(table, settings) else tidy


def _candidates(table: Table, row_keys: keys.Keys, long_columns: list[str], settings: Options) -> candidates.Candidates:
    """The columns that are no keys, with what the table states about them applied."""
    taken = (*row_keys.time_columns, *row_keys.series_columns, *long_columns)
    rest = [name for name in table.frame if name not in taken]
    stated.apply_scales(table, long_columns[1:] or rest, settings.get("missing"))
    stated.blank_invalid(table, rest, long_columns)
    if long_columns:
        stated.part_by_unit(table, rest, long_columns[0])
        return long.pivoted(table, row_keys, row_keys.sorted_rows(), long_columns, rest, settings)
    long.refuse_mixed_quantities(table, rest, row_keys.series)
    return candidates.wide(table, row_keys, row_keys.sorted_rows(), rest, settings)


def _balance(table: Table, data: xr.Dataset, key_columns: list[str]) -> None:
    """Count the keys, and the readings in the result. Refuse the table if any of its cells is still without a place."""
    table.account.keys += sum(filled(table.frame[name]) for name in key_columns)
    table.account.readings += sum(filled(data.variables[name].values) for name in data.data_vars)
    remedy = "make a plain table of it with pandas, with a column for the time and one for each channel, and give that"
    refuse_loss(table.account.unplaced, table.source, remedy)


def _used_options(
    table: Table, settings: Options, row_keys: keys.Keys, long_columns: list[str], data: xr.Dataset
) -> dict[str, Any]:
    """What later data are read with."""
    used = {
        key: settings.get(key) for key in ("missing", "timezone", "events", "decimal", "encoding", day_times.TRANSLATED)
    }
    used |= {
        "time": row_keys.time_columns,
        "series": row_keys.series_columns or settings.get("series"),
        "not_series": [name for name in data.data_vars if roles.names_series(str(name))] or None,
        "gap_codes": table.gap_codes or None,
        "time_format": row_keys.times.format,
    }
    used |= dict(zip(("channel", "value"), long_columns))
    return {key: value for key, value in used.items() if value is not None}
