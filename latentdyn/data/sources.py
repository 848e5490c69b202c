"""Whatever the user passes as data, to `Records` and a `Layout`."""

import dataclasses
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn import units
from latentdyn.data.calendar import Calendar
from latentdyn.data.layout import Layout
from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.io import reading
from latentdyn.io.table import distinct
from latentdyn.io.tidy import Tidy


class Source(NamedTuple):
    given: Any
    tidy: Tidy
    records: Records
    layout: Layout


def open_source(data: Any, remembered_options: Mapping[str, Any] | None = None, schema: Any = None) -> Source:
    """`remembered_options` are the reading options of the training data.

    Their `schema` settles the clock and the units.
    """
    tidy = reading.tidy(data, {}, remembered_options or {})
    records = Records.of(tidy.data)
    if schema is not None:
        usual = schema.clock
        records = schema.in_fitted_units(records)
        if usual.calendar and records.clock.calendar and bool(usual.zone) != bool(records.clock.zone):
            records = _on_clock(records, usual.zone)
    if tidy.grid is not None and isinstance(data, xr.Dataset | xr.DataArray):
        return Source(data, tidy, records, Layout.of_grid(*tidy.grid))
    return Source(data, tidy, records, Layout.of_table(records))


def _on_clock(records: Records, zone: str | None) -> Records:
    """Times without a zone are local: so these records' take the `zone`, or without one become local themselves."""
    time = Calendar(zone).from_local(records.time) if zone else Calendar(records.clock.zone).local(records.time)
    time = pd.Series(time).groupby(records.series).cummax().to_numpy()  # The clocks may go back.
    return dataclasses.replace(records, time=time, clock=dataclasses.replace(records.clock, zone=zone))


def imputed(source: Source, fills: Mapping[str, Any]) -> Any:
    """A copy of what the user gave, with NaN replaced from `fills`, which are ordered along `obs`."""
    given = source.given
    tidy = source.tidy
    for name in fills:
        if not units.are_same(units.unit_of(tidy.data[name].attrs), units.unit_of(source.records.attributes[name])):
            raise DataError(f"{name!r} is not in the units of the model, so fills would not match; convert it first")
    if isinstance(given, pd.DataFrame | pd.Series):
        frame = _filled_frame(given if isinstance(given, pd.DataFrame) else given.to_frame(*tidy.data), tidy, fills)
        return frame if isinstance(given, pd.DataFrame) else frame.iloc[:, 0].rename(given.name)
    if tidy.grid is None or not isinstance(given, xr.Dataset | xr.DataArray):
        return tidy.data.assign({name: tidy.data[name].fillna(fill) for name, fill in fills.items()})
    data = tidy.grid[0]
    for key, grid in _on_grid(tidy, fills).items():
        data = data.assign({key: data[key].copy(data=data[key].fillna(grid).values.astype(data[key].dtype))})
    return data if isinstance(given, xr.Dataset) else given.copy(data=data[next(iter(data.data_vars))].values)


def with_values(source: Source, values: Mapping[str, Any]) -> Any:
    """A copy of what the user gave, in which some columns hold other `values` without a unit, ordered along `obs`."""
    given = source.given
    tidy = source.tidy
    if isinstance(given, pd.DataFrame | pd.Series):
        frame = _frame_with(given if isinstance(given, pd.DataFrame) else given.to_frame(*tidy.data), tidy, values)
        return frame if isinstance(given, pd.DataFrame) else frame.iloc[:, 0].rename(given.name)
    if tidy.grid is None or not isinstance(given, xr.Dataset | xr.DataArray):
        return tidy.data.assign({name: ("obs", column) for name, column in values.items()})
    data = tidy.grid[0].assign(_on_grid(tidy, values))
    return (
        data
        if isinstance(given, xr.Dataset)
        else xr.DataArray(data[next(iter(data.data_vars))].values, given.coords, given.dims, given.name)
    )


def _on_grid(tidy: Tidy, values: Mapping[str, Any]) -> dict[Hashable, xr.Variable]:
    """By the name of a variable of the grid, the `values` along `obs` in its own dimensions."""
    data, time, dims = cast(tuple[xr.Dataset, Hashable, tuple[Hashable, ...]], tidy.grid)
    names = {str(name): name for name in data.data_vars}
    shape = [data.sizes[dim] for dim in (*dims, time)]
    variables = {}
    for text, column in values.items():
        own_dims = data[names[text]].dims
        grid = xr.Variable((*dims, time), column.reshape(shape)).mean([dim for dim in dims if dim not in own_dims])
        variables[names[text]] = grid.transpose(*own_dims)
    return variables


def _cells(frame: pd.DataFrame, tidy: Tidy, name: str) -> Iterator[tuple[int, np.ndarray]]:
    """The position of each column of the frame that holds a channel, and its rows' places along `obs`, or -1."""
    names = distinct(list(frame.columns))
    return ((names.index(home.column), home.rows) for home in tidy.homes(name))


def _frame_with(frame: pd.DataFrame, tidy: Tidy, values: Mapping[str, Any]) -> pd.DataFrame:
    """A row that was left out gets NaN. In a column of several channels, the others' cells stay as they are."""
    frame = frame.copy()
    for name, column in values.items():
        for position, place in _cells(frame, tidy, name):
            others = pd.to_numeric(frame.iloc[:, position], errors="coerce").to_numpy(float, na_value=np.nan)
            others = np.where(tidy.place >= 0, others, np.nan) if tidy.value or name in tidy.moved else np.nan
            frame.isetitem(position, np.where(place >= 0, column[place], others))
    return frame


def _filled_frame(frame: pd.DataFrame, tidy: Tidy, fills: Mapping[str, Any]) -> pd.DataFrame:
    frame = frame.copy()
    for name, fill in fills.items():
        for position, place in _cells(frame, tidy, name):
            if (gaps := (place >= 0) & pd.notna(fill[place])).any():
                frame.isetitem(position, _filled_column(frame.iloc[:, position], gaps, fill[place]))
    return frame


def _filled_column(column: pd.Series, gaps: np.ndarray, fill: np.ndarray) -> Any:
    if column.dtype.kind not in "biuf" and column.astype(str).str.match(r"\s*[<>≤≥]").any():
        return column.astype(object).mask(gaps, fill)
    if column.dtype.kind != "f":
        column = pd.to_numeric(column, errors="coerce").astype(
            "Float64" if hasattr(column.dtype, "na_value") else float
        )
    return column.mask(gaps, pd.array(fill).astype(column.dtype))
