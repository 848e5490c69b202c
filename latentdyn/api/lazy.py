"""Answering questions about a Dask-backed Dataset chunk by chunk."""

import copy
import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import xarray as xr

from latentdyn.api import queries
from latentdyn.io import grids

Dims = tuple[Hashable, ...]
Method = TypeVar("Method", bound=Callable[..., Any])


def is_lazy(data: Any) -> bool:
    """Whether the data are backed by Dask. A Dataset's own `chunks` fails if its variables differ in theirs."""
    arrays = data.data_vars.values() if isinstance(data, xr.Dataset) else [data] * isinstance(data, xr.DataArray)
    return any(array.chunks for array in arrays)


def chunkwise(method: Method) -> Method:
    """Make a question lazy on a Dask-backed grid of series by time, if its answer has the series' dimensions.

    The answer for one series gives the form of the whole. A question with an `origin` first looks up where each series
    starts; a forecast may then have leads of its own, and any other is lazy only if all start together.
    """

    @functools.wraps(method)
    def answer(model: Any, data: Any = None, *arguments: Any, **keywords: Any) -> Any:
        given = inspect.signature(method).bind(model, data, *arguments, **keywords)
        given.apply_defaults()
        grid = _grid(data) if is_lazy(data) and not model._model.schema.network else None
        if grid is None or queries.is_table(given.arguments.get("at")):
            return method(model, data, *arguments, **keywords)
        # The model may have changed when chunks are computed.
        frozen = copy.copy(model)
        chunked, _, dims = grid

        def ask(part: xr.Dataset) -> xr.Dataset:
            result = method(frozen, part, *arguments, **keywords).drop_vars(
                map(_names_coordinate, dims), errors="ignore"
            )
            return result.assign_attrs(evaluations=0) if "evaluations" in result.attrs else result

        first = ask(chunked.isel(dict.fromkeys(dims, slice(1))).compute())
        if "origin" in given.arguments and given.arguments["origin"] is None:
            starts = _starts(frozen, chunked, dims)
            if np.ptp(starts) and method.__name__ == "forecast":
                return _by_lead(frozen, grid, starts, first, ask, given.arguments)
            if np.ptp(starts):
                return method(model, data, *arguments, **keywords)
        if not set(dims) <= set(first.dims):
            return method(model, data, *arguments, **keywords)
        result = xr.map_blocks(ask, chunked, template=_template(first, chunked, dims))
        keeps_kind = method.__name__ == "impute" and isinstance(data, xr.DataArray)
        return next(iter(result.values())).rename(data.name) if keeps_kind else result

    return cast(Method, answer)


class _Grid(NamedTuple):
    data: xr.Dataset
    time: Hashable
    dims: Dims


def _grid(data: xr.Dataset | xr.DataArray) -> _Grid | None:
    """The data with whole series in each chunk; None unless they are a grid of series by time."""
    data = data if isinstance(data, xr.Dataset) else data.to_dataset(name=data.name or "x0")
    time = grids.time_name(data, "the data")
    along, dims = grids.axes(data, time)
    if along != time or not dims:
        return None
    data = data.assign_coords({name: coord.variable.compute() for name, coord in data.coords.items() if coord.chunks})
    data = data.assign_coords({_names_coordinate(dim): _names(data, dim) for dim in dims})
    return _Grid(data.assign(data.reset_coords(drop=True).chunk({time: -1}).unify_chunks().data_vars), time, dims)


def _names_coordinate(dim: Hashable) -> str:
    return f"latentdyn_names_along_{dim}"


def _names(data: xr.Dataset, dim: Hashable) -> xr.Variable:
    """The series' names as a CF id. A chunk would number its series from 0, and sampled noise follows the name."""
    return xr.Variable(dim, grids.names_along(data, dim).astype(str).to_numpy(object), {"cf_role": "timeseries_id"})


def _template(first: xr.Dataset, data: xr.Dataset, dims: Dims) -> xr.Dataset:
    """The lazy form of the answer for all series, from that for the `first`."""
    import dask.array

    variables = {}
    for name, variable in first.data_vars.items():
        chunks = tuple(data.chunksizes[dim] if dim in dims else (first.sizes[dim],) for dim in variable.dims)
        blank = dask.array.empty(tuple(map(sum, chunks)), chunks=chunks, dtype=variable.dtype)
        variables[name] = xr.Variable(variable.dims, blank, variable.attrs)
    coords = {
        name: (data if set(dims) & set(coord.dims) else first)[name].variable for name, coord in first.coords.items()
    }
    return xr.Dataset(variables, coords, first.attrs)


def _starts(model: Any, data: xr.Dataset, dims: Dims) -> np.ndarray:
    """Where each series is forecast from."""

    def starts(part: xr.Dataset) -> xr.DataArray:
        return xr.DataArray(model._inquiry(part).starts().reshape([part.sizes[dim] for dim in dims]), dims=dims)

    blank = xr.DataArray(np.empty([data.sizes[dim] for dim in dims]), dims=dims)
    return xr.map_blocks(starts, data, template=blank.chunk({dim: data.chunksizes[dim] for dim in dims})).values.ravel()


def _by_lead(
    model: Any, grid: _Grid, starts: np.ndarray, first: xr.Dataset, ask: Any, asked: Mapping[str, Any]
) -> xr.Dataset:
    """The forecast of series that start at different times."""
    data, time, dims = grid

    def unlabelled(result: xr.Dataset) -> xr.Dataset:
        return result.drop_vars([time, "lead"], errors="ignore").rename_dims(
            {time: "lead"} if time in result.dims else {}
        )

    whole = model._inquiry(xr.zeros_like(data.isel({time: [-1]})).compute())
    future = queries.future(whole.model.schema.plan, whole.records.clock, starts, asked["horizon"], asked["every"])
    coords = queries.ahead_coords(whole.source, future)
    template = _template(unlabelled(first), data, dims)
    result = xr.map_blocks(lambda part: unlabelled(ask(part)), data, template=template)
    return result.assign_coords(coords).drop_vars(map(_names_coordinate, dims))
