"""Forecasting a Dask-backed Dataset chunk by chunk."""

import itertools
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from latentdyn.data import queries
from latentdyn.data.sources import open_source
from latentdyn.io import grids
from latentdyn.latent.statistics import statistic_names


def lazy_forecast(model: Any, data: xr.Dataset | xr.DataArray, settings: Mapping[str, Any]) -> xr.Dataset | None:
    """None unless the data are a grid of series by time. Only each series' last reading is looked up now."""
    import dask
    import dask.array

    data = data if isinstance(data, xr.Dataset) else data.to_dataset(name=data.name or "x0")
    time = grids.time_name(data, "the data")
    along, dims = grids.axes(data, time)
    if along != time or not dims:
        return None
    data, schema = data.chunk({time: -1}).unify_chunks(), model._ensemble.schema
    source = open_source(_skeleton(data, time), model._habits)
    for name in schema.roles.targets:
        source.records.column(name)
    if settings["origin"] is None:
        start = source.records.clock.numbers(_last_readings(data[schema.roles.targets], time, dims))
    else:
        start = np.full(len(source.records.names), source.records.clock.numbers([settings["origin"]])[0])
    lead = queries.leads(schema, settings["horizon"], settings["every"])
    by_lead = bool(np.ptp(start))
    names = statistic_names(settings["quantiles"])[1]
    shared = dask.delayed(model, traverse=False)
    blocks = {}
    for place in itertools.product(
        *(enumerate(itertools.pairwise(np.cumsum([0, *data.chunksizes[dim]]))) for dim in dims)
    ):
        part = data.isel({dim: slice(*edges) for dim, (_, edges) in zip(dims, place)})
        shape = (len(schema.roles.targets), len(names), *(part.sizes[dim] for dim in dims), len(lead))
        blocks[tuple(k for k, _ in place)] = dask.array.from_delayed(
            dask.delayed(_block)(shared, part, dict(settings)), shape, float
        )
    grid = np.empty([*(len(data.chunksizes[dim]) for dim in dims), 1], object)
    for index, block in blocks.items():
        grid[(*index, 0)] = block
    last = "lead" if by_lead else time
    coords = queries.ahead_coords(source, start, lead)
    asked = queries.Queries(start, start, coords, lambda values, first: xr.Variable((first, *dims, last), values))
    values = dict(zip(schema.roles.targets, dask.array.block(grid.tolist())))
    return model._result(source, asked, values, "statistic", names)


def _skeleton(data: xr.Dataset, time: Hashable) -> xr.Dataset:
    """The labels and attributes of the data, with one row of zeros per series."""
    row = data.isel({time: [-1]})
    blank = {
        name: (variable.dims, np.zeros(variable.shape), variable.attrs) for name, variable in row.data_vars.items()
    }
    return xr.Dataset(blank, row.coords).compute()


def _last_readings(channels: xr.Dataset, time: Hashable, dims: tuple[Hashable, ...]) -> np.ndarray:
    ordered = channels.sortby(time)
    latest = ordered.notnull().to_dataarray().any("variable").isel({time: slice(None, None, -1)}).argmax(str(time))
    return ordered[time].values[::-1][latest.transpose(*dims).values.ravel()]


def _block(model: Any, data: xr.Dataset, settings: dict[str, Any]) -> np.ndarray:
    return model.forecast(data.compute(), **settings)[model._schema.roles.targets].to_dataarray().values
