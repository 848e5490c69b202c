"""Forecasting a Dask-backed Dataset chunk by chunk."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from latentdyn.api import queries
from latentdyn.api.inquiry import Inquiry
from latentdyn.io import grids
from latentdyn.models.answers import statistic_names

Dims = tuple[Hashable, ...]
Opener = Callable[[xr.Dataset], Inquiry]


def is_lazy(data: Any) -> bool:
    """Whether the data are backed by Dask. A Dataset's own `chunks` fails if its variables differ in theirs."""
    arrays = data.data_vars.values() if isinstance(data, xr.Dataset) else [data] * isinstance(data, xr.DataArray)
    return any(array.chunks for array in arrays)


def lazy_forecast(
    inquire: Opener, data: xr.Dataset | xr.DataArray, horizon: Any, every: Any, quantiles: Sequence[float], noise: bool
) -> xr.Dataset | None:
    """The forecast, or None unless the data are a grid of series by time. Only each series' origin is looked up now."""
    data = data if isinstance(data, xr.Dataset) else data.to_dataset(name=data.name or "x0")
    time = grids.time_name(data, "the data")
    along, dims = grids.axes(data, time)
    if along != time or not dims:
        return None
    data = data.chunk({time: -1}).unify_chunks()
    whole, names = inquire(_skeleton(data, time)), statistic_names(quantiles)[1]
    targets = whole.model.schema.roles.targets
    for name in targets:
        whole.records.column(name)
    start = (
        whole.starts()
        if whole.origin is not None
        else _by_chunk(_starts, inquire, data, dims, (), ()).compute().ravel()
    )
    grid = queries.future(whole.model.schema, start, horizon, every)

    def forecast(inquire: Opener, part: xr.Dataset) -> np.ndarray:
        inquiry = inquire(part)
        return inquiry.summary(inquiry.ahead(horizon, every), quantiles, noise)[targets].to_dataarray().values

    values = _by_chunk(forecast, inquire, data, dims, (len(targets), len(names)), (len(grid.lead),))
    coords, last = queries.ahead_coords(whole.source, grid)
    asked = queries.Queries(start, start, coords, lambda block, first: xr.Variable((first, *dims, last), block))
    return (
        whole.result(asked, dict(zip(targets, values)), "statistic", names)
        .drop_attrs(deep=False)
        .assign_attrs(whole.provenance)
    )


def _by_chunk(
    job: Callable[[Opener, xr.Dataset], np.ndarray],
    inquire: Opener,
    data: xr.Dataset,
    dims: Dims,
    before: tuple[int, ...],
    after: tuple[int, ...],
) -> Any:
    """A Dask array (*before, *dims, *after) of what `job` gives for each chunk of series."""
    import dask.array

    shared = dask.delayed(inquire, traverse=False)
    spans = [list(itertools.pairwise(np.cumsum([0, *data.chunksizes[dim]]))) for dim in dims]
    blocks = np.empty([*map(len, spans), *[1] * len(after)], object)
    for index in np.ndindex(blocks.shape):
        part = data.isel({dim: slice(*edges[k]) for dim, edges, k in zip(dims, spans, index)})
        shape = (*before, *(part.sizes[dim] for dim in dims), *after)
        blocks[index] = dask.array.from_delayed(dask.delayed(job)(shared, part).reshape(shape), shape, float)
    return dask.array.block(blocks.tolist())


def _starts(inquire: Opener, part: xr.Dataset) -> np.ndarray:
    return inquire(part).starts()


def _skeleton(data: xr.Dataset, time: Hashable) -> xr.Dataset:
    """The labels and attributes of the data, with one row of zeros per series."""
    row = data.isel({time: [-1]})
    blank = {
        name: (variable.dims, np.zeros(variable.shape), variable.attrs) for name, variable in row.data_vars.items()
    }
    return xr.Dataset(blank, row.coords).compute()
