"""Forecasting a Dask-backed Dataset chunk by chunk."""

import itertools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from latentdyn.data import queries
from latentdyn.io import grids
from latentdyn.latent.statistics import statistic_names

Dims = tuple[Hashable, ...]


def lazy_forecast(model: Any, data: xr.Dataset | xr.DataArray, settings: Mapping[str, Any]) -> xr.Dataset | None:
    """None unless the data are a grid of series by time. Only each series' origin is looked up now."""
    data = data if isinstance(data, xr.Dataset) else data.to_dataset(name=data.name or "x0")
    time = grids.time_name(data, "the data")
    along, dims = grids.axes(data, time)
    if along != time or not dims:
        return None
    data = data.chunk({time: -1}).unify_chunks()
    source = model._open(_skeleton(data, time))
    targets, records = model._schema.roles.targets, source.records
    for name in targets:
        records.column(name)
    if settings["origin"] is None:
        start = _by_chunk(_origins, model, data, dims, (), ()).compute().ravel()
    else:
        start = queries.shared_origin(records, settings["origin"])
    lead = queries.leads(model._schema, settings["horizon"], settings["every"])
    names = statistic_names(settings["quantiles"])[1]

    def forecast(model: Any, part: xr.Dataset) -> np.ndarray:
        return model.forecast(part, **settings)[targets].to_dataarray().values

    values = _by_chunk(forecast, model, data, dims, (len(targets), len(names)), (len(lead),))
    last = "lead" if np.ptp(start) else time
    coords = queries.ahead_coords(source, start, lead)
    asked = queries.Queries(start, start, coords, lambda block, first: xr.Variable((first, *dims, last), block))
    return model._result(source, asked, dict(zip(targets, values)), "statistic", names)


def _by_chunk(
    job: Callable[[Any, xr.Dataset], np.ndarray],
    model: Any,
    data: xr.Dataset,
    dims: Dims,
    before: tuple[int, ...],
    after: tuple[int, ...],
) -> Any:
    """A Dask array (*before, *dims, *after) of what `job` gives for each chunk of series."""
    import dask.array

    shared = dask.delayed(model, traverse=False)
    spans = [list(itertools.pairwise(np.cumsum([0, *data.chunksizes[dim]]))) for dim in dims]
    blocks = np.empty([*map(len, spans), *[1] * len(after)], object)
    for index in np.ndindex(blocks.shape):
        part = data.isel({dim: slice(*edges[k]) for dim, edges, k in zip(dims, spans, index)})
        shape = (*before, *(part.sizes[dim] for dim in dims), *after)
        blocks[index] = dask.array.from_delayed(dask.delayed(job)(shared, part).reshape(shape), shape, float)
    return dask.array.block(blocks.tolist())


def _origins(model: Any, part: xr.Dataset) -> np.ndarray:
    return model._up_to(model._open(part).records, None)[1]


def _skeleton(data: xr.Dataset, time: Hashable) -> xr.Dataset:
    """The labels and attributes of the data, with one row of zeros per series."""
    row = data.isel({time: [-1]})
    blank = {name: (own.dims, np.zeros(own.shape), own.attrs) for name, own in row.data_vars.items()}
    return xr.Dataset(blank, row.coords).compute()
