"""Whatever the user passes as data, to `Records` and a `Layout`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from latentdyn import units
from latentdyn.data.calendar import Calendar
from latentdyn.data.layout import Layout
from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.io import reading
from latentdyn.io.tidy import Tidy


class Source(NamedTuple):
    given: Any
    tidy: Tidy
    records: Records
    layout: Layout


def open_source(data: Any, habits: Mapping[str, Any] | None = None, schema: Any = None) -> Source:
    """`habits` are the reading options of the training data. Their `schema` settles the clock and the units."""
    tidy = reading.tidy(data, {}, habits or {})
    records = Records.of(tidy.data)
    if schema is not None:
        usual, records = schema.clock, schema.in_fitted_units(records)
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
    given, tidy = source.given, source.tidy
    for name in fills:
        if not units.are_same(units.unit_of(tidy.data[name].attrs), units.unit_of(source.records.attributes[name])):
            raise DataError(f"{name!r} is not in the units of the model, so fills would not match; convert it first")
    if isinstance(given, pd.DataFrame | pd.Series):
        frame = _filled_frame(given if isinstance(given, pd.DataFrame) else given.to_frame(*tidy.data), tidy, fills)
        return frame if isinstance(given, pd.DataFrame) else frame.iloc[:, 0].rename(given.name)
    if tidy.grid is None or not isinstance(given, xr.Dataset | xr.DataArray):
        return tidy.data.assign({name: tidy.data[name].fillna(fill) for name, fill in fills.items()})
    data, time, dims = tidy.grid
    names = {str(name): name for name in data.data_vars}
    for text, fill in fills.items():
        variable, shape = data[names[text]], [data.sizes[dim] for dim in (*dims, time)]
        grid = xr.DataArray(fill.reshape(shape), dims=(*dims, time)).mean(set(dims) - set(variable.dims))
        data = data.assign({names[text]: variable.copy(data=variable.fillna(grid).values.astype(variable.dtype))})
    return data if isinstance(given, xr.Dataset) else given.copy(data=data[next(iter(data.data_vars))].values)


def _filled_frame(frame: pd.DataFrame, tidy: Tidy, fills: Mapping[str, Any]) -> pd.DataFrame:
    frame, names = frame.copy(), [str(name).strip() for name in frame.columns]
    for name, fill in fills.items():
        home, rows = tidy.parted.get(name, (tidy.value or name, True))
        position, gaps = names.index(home), (tidy.place >= 0) & rows
        gaps &= pd.notna(fill[tidy.place]) & (True if tidy.channel is None else tidy.channel == name)
        if gaps.any():
            column = frame.iloc[:, position]
            if column.dtype.kind not in "biuf" and column.astype(str).str.match(r"\s*[<>≤≥]").any():
                frame.isetitem(position, column.astype(object).mask(gaps, fill[tidy.place]))
                continue
            if column.dtype.kind != "f":
                column = pd.to_numeric(column, errors="coerce").astype(
                    "Float64" if hasattr(column.dtype, "na_value") else float
                )
            frame.isetitem(position, column.mask(gaps, pd.array(fill[tidy.place]).astype(column.dtype)))
    return frame
