"""xarray data to the tidy form: gridded, padded or ragged."""

import json
import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.errors import DataError
from latentdyn.io import frames, roles
from latentdyn.io.account import Account, filled, refuse_loss
from latentdyn.io.cf import packing
from latentdyn.io.cf.flags import is_flag
from latentdyn.io.cf.ragged import instance_of_rows, with_rows_in_use
from latentdyn.io.columns import keys
from latentdyn.io.columns.channels import RESERVED
from latentdyn.io.columns.markers import without_missing
from latentdyn.io.limits import LIMIT
from latentdyn.io.table import EACH_COLUMN, Table, spell_option
from latentdyn.io.tidy import MOST_TIDY_CELLS, READING_ATTRIBUTE, Tidy
from latentdyn.io.times import axis, counted
from latentdyn.io.times.zones import ENDS, ZONE


def tidy_dataset(
    data: xr.Dataset, source: str, from_file: bool, options: Mapping[str, Any], remembered_options: Mapping[str, Any]
) -> Tidy:
    """A grid in memory keeps every cell and its place, so that results can take its shape."""
    notes: list[str] = []
    if (
        not _is_tidy(data)
        and (empty := [dim for dim, size in data.sizes.items() if not size])
        and len(empty) < len(data.sizes)
    ):
        data = data.drop_dims(empty)
    data = counted.with_bounds(data, move=from_file)
    if "number" not in (options.get("time_format"), remembered_options.get("time_format")):
        data = counted.with_dates(data)
    if not _is_tidy(data) or any(
        set(variable.attrs) & set(packing.STORAGE_ATTRIBUTES) for variable in data.variables.values()
    ):
        data = packing.decoded(data, source, notes)
    if not options and _is_tidy(data):
        return Tidy(
            data.assign_attrs(source=source) if from_file else data,
            options=json.loads(data.attrs.get(READING_ATTRIBUTE, "{}")),
        )
    usual = next((name for name in remembered_options.get("time", ()) if name in data.variables), None)
    time = options.get("time") or usual or time_name(data, source)
    if time not in data.variables and time not in data.dims:
        raise DataError(f"{source} has no variable {time!r}; it has {list(data.variables)}")
    given = data
    data = with_rows_in_use(_on_one_time_axis(data, time), time)
    along, dims = axes(data, time)
    if math.prod(data.sizes[dim] for dim in (*dims, along)) * len(data.data_vars) > MOST_TIDY_CELLS:
        raise DataError(
            f"{source} has over {MOST_TIDY_CELLS:,} cells; select a part of it, or forecast it in chunks with Dask"
        )
    table = _flattened(data, time, along, dims, source)
    _account_for_variables(given, table, time)
    labels = _series_labels(data, along, dims, time)
    gridded = data[time].dims == (along,) and along == time and (bool(dims) or labels is None)
    if labels is not None and options.get("series") in (None, EACH_COLUMN):
        table.frame["series"] = labels
        table.hints["series"] = "series"
    table.notes += notes
    table.hints |= {"time": str(time), "timezone": None}
    if ZONE in data[time].attrs and isinstance(data[time].dtype, np.dtype) and data[time].dtype.kind == "M":
        table.frame[str(time)] = table.frame[str(time)].dt.tz_localize("UTC")  # So no option can shift them again.
    channels = [str(name) for name in _channels(data, along) if name != time]
    if gridded and not from_file and not options.get("series"):
        for dim in (dim for dim in dims if dim in data.coords):  # A dimension may serve as a covariate.
            sizes = {other: data.sizes[other] for other in (*dims, along)}
            if dim not in RESERVED and data[dim].dtype.kind in "iufUO":
                table.frame[str(dim)] = data[dim].variable.to_base_variable().set_dims(sizes).values.ravel()
                table.attributes[str(dim)] = dict(data[dim].attrs)
        table.recall(remembered_options)
        result = _cell_for_cell(table, channels, table.settings(options, remembered_options))
        result.grid = data, time, dims
    else:
        read = (
            table.frame[[name for name in table.frame if name in channels or LIMIT in table.attributes.get(name, {})]]
            .notna()
            .any(axis=1)
        )
        table.frame = table.frame[read if read.any() else slice(None)].reset_index(drop=True)  # The rest is padding.
        table.account = Account(due=filled(table.frame))
        result = frames.tidy_tables([table], source, options, remembered_options)
        result.data = result.data.set_coords(
            [name for name in result.data.data_vars if name in table.frame and name not in channels]
        )
    zone = data[time].attrs.get(ZONE) or result.data.time.attrs.get(ZONE)
    result.data.time.attrs |= ({ZONE: zone} if zone else {}) | ({ENDS: "true"} if ENDS in data[time].attrs else {})
    return result


def _is_tidy(data: xr.Dataset) -> bool:
    return (
        list(data.sizes) == ["obs"]
        and {"series", "time"} <= set(data.coords)
        and isinstance(data.time.dtype, np.dtype)
        and data.time.dtype.kind in "Mf"
    )


def time_name(data: xr.Dataset, source: str) -> Hashable:
    names = [*(name for name, variable in data.variables.items() if variable.ndim), *data.dims]
    tests = (
        lambda name: str(name).lower() == "time",
        lambda name: name in data.dims and data[name].dtype.kind == "M",
        lambda name: data[name].attrs.get("axis") == "T" or data[name].attrs.get("standard_name") == "time",
        lambda name: data[name].dtype.kind == "M",
        lambda name: roles.names_time(str(name)),
    )
    for test in tests:
        if len(matching := set(filter(test, names))) == 1:
            return matching.pop()
    raise DataError(f"{source} has no clear time; name one of {list(dict.fromkeys(names))} with {spell_option('time')}")


def _channels(data: xr.Dataset, along: Hashable) -> list[Hashable]:
    bounds = {variable.attrs.get("bounds") for variable in data.variables.values()}
    return [
        name
        for name, variable in data.data_vars.items()
        if along in variable.dims and variable.dtype.kind in "biuf" and name not in bounds
        if not {"instance_dimension", "flag_values", "flag_masks"} & set(variable.attrs)
    ]


def axes(data: xr.Dataset, time: Hashable) -> tuple[Hashable, tuple[Hashable, ...]]:
    """The dimension along which time runs, and those over which series vary."""
    dims = data[time].dims
    if not dims:
        raise DataError(f"{time!r} is a single value, not an axis; name another with {spell_option('time')}")
    instances = {dim for variable in data.variables.values() if "cf_role" in variable.attrs for dim in variable.dims}
    along = next((dim for dim in reversed(dims) if dim not in instances), dims[-1])
    widest = sorted((data[name].dims for name in _channels(data, along)), key=len, reverse=True)
    return along, tuple(dim for dim in dict.fromkeys(dim for group in (*widest, dims) for dim in group) if dim != along)


def _on_one_time_axis(data: xr.Dataset, time: Hashable) -> xr.Dataset:
    """The data with any channels that have a time axis of their own put on the union of the axes."""
    data = _indexed_by_times(data, time)
    others = [dim for dim in data.indexes if dim in data.dims and dim != time]
    others = [
        dim for dim in others if data[dim].dtype.kind == data[time].dtype.kind == "M" or _is_twin(data, dim, time)
    ]
    apart = {dim: [name for name in _channels(data, dim) if time not in data[name].dims] for dim in others}
    apart = {dim: names for dim, names in apart.items() if names}
    if not apart or not all(dim in data.indexes and data.indexes[dim].is_unique for dim in (time, *apart)):
        return data
    parts = [data[names].rename({dim: time}) for dim, names in apart.items()]
    return xr.merge([data.drop_dims(list(apart)), *parts], join="outer", compat="override")


def _is_twin(data: xr.Dataset, name: Hashable, time: Hashable) -> bool:
    """Whether a variable is a group's own time, of the same kind and in the same unit."""
    if not str(name).endswith(f"/{time}") or data[name].ndim != 1:
        return False
    are_one_kind = (data[name].dtype.kind == "M") == (data[time].dtype.kind == "M")
    return are_one_kind and data[name].attrs.get("units") == data[time].attrs.get("units")


def _indexed_by_times(data: xr.Dataset, time: Hashable) -> xr.Dataset:
    """Where groups have times along dimensions of their own, the data with those times as the dimensions."""
    twins = [name for name in data.variables if _is_twin(data, name, time)]
    axes = {data[name].dims[0]: name for name in (time, *twins) if data[name].ndim == 1 and name not in data.dims}
    return data.swap_dims(axes) if twins and axes else data


def _flattened(data: xr.Dataset, time: Hashable, along: Hashable, dims: tuple[Hashable, ...], source: str) -> Table:
    sizes = {dim: data.sizes[dim] for dim in (*dims, along)}
    ragged = instance_of_rows(data, along)
    table = Table(pd.DataFrame(), source, from_file=False)
    columns = {}
    for name, variable in {time: data[time].variable, **data.variables}.items():
        if ragged and variable.dims == ragged[:1]:
            variable = xr.Variable(along, variable.values[ragged[1]], variable.attrs)
        if variable.ndim and set(variable.dims) <= set(sizes) and (name == time or name not in dims):
            places = xr.Variable(variable.dims, np.arange(variable.size).reshape(variable.shape)).set_dims(sizes)
            flat = variable.to_index() if name == time and variable.ndim == 1 else _decoded(variable.values.ravel())
            columns[str(name)] = flat[places.values.ravel()]
            units = {"units": variable.attrs["unit"]} if "unit" in variable.attrs else {}
            table.attributes[str(name)] = units | variable.attrs
    table.frame = pd.DataFrame(columns)
    return table


def _account_for_variables(given: xr.Dataset, table: Table, time: Hashable) -> None:
    """Name the `given` variables that the table lacks, and refuse it if it has only a part of some readings."""
    bounds = {variable.attrs.get("bounds") for variable in given.variables.values()}
    of_series = {variable.attrs.get("instance_dimension") for variable in given.variables.values()}
    of_series |= {variable.dims[0] for variable in given.variables.values() if "sample_dimension" in variable.attrs}
    for name, variable in given.variables.items():
        is_measured = name in given.data_vars and variable.dtype.kind in "iuf" and name not in (*bounds, time)
        is_measured &= not packing.INDEXING & set(variable.attrs) and not is_flag(variable)
        if str(name) in table.frame:
            if is_measured and variable.dtype.kind == "f" and not set(variable.dims) & of_series:
                remedy = f"give each value of {name!r} a series and a time, or select a part with xarray"
                refuse_loss(int(variable.count()) - filled(table.frame[str(name)]), table.source, remedy)
        elif name not in given.dims:
            note = f"{name!r} does not lie along {time!r} or a series, and is left out"
            table.leave_out(0, note, costly=is_measured and variable.size > 1 and variable.dtype.kind == "f")


def _decoded(values: np.ndarray) -> np.ndarray:
    return np.char.decode(values, errors="replace").astype(object) if values.dtype.kind == "S" else values


def names_along(data: xr.Dataset, dim: Hashable) -> pd.Index:
    """What the places along a dimension are called: by a CF id or the coordinate, if that is unique, or by position."""
    ids = [variable for variable in data.variables.values() if variable.dims == (dim,) and "cf_role" in variable.attrs]
    options = (pd.Index(_decoded(variable.values)) for variable in (*ids, data[dim].variable))
    return next((index for index in options if index.is_unique), pd.RangeIndex(data.sizes[dim]))


def _series_labels(data: xr.Dataset, along: Hashable, dims: tuple[Hashable, ...], time: Hashable) -> Any:
    """Each row's series: its names along the dimensions, joined."""
    parts = []
    shape = [data.sizes[dim] for dim in dims]
    for dim, places in zip(dims, np.indices(shape).reshape(len(dims), math.prod(shape))):
        parts.append(names_along(data, dim)[places].repeat(data.sizes[along]))
    if ragged := instance_of_rows(data, along):
        parts.insert(0, names_along(data, ragged[0])[np.tile(ragged[1], math.prod(shape))])
    if len(parts) < 2:
        return parts[0] if parts else None
    return pd.Series(parts[0].astype(str)).str.cat([part.astype(str).to_numpy() for part in parts[1:]], sep="/")


def _cell_for_cell(table: Table, channels: list[str], settings: Mapping[str, Any]) -> Tidy:
    frame = table.frame
    time = settings["time"]
    codes, names = keys.labels(table, ["series"] if "series" in table.hints else [])
    row_keys = keys.Keys([time], [], axis.read_time(table, [time], settings, None, None), codes, names)
    variables = {}
    coords = row_keys.coords(np.arange(len(frame)))
    others = [name for name in frame if name not in (time, *RESERVED)]
    read = {name: frame[name].to_numpy(float) for name in others if name in channels}
    values = without_missing(table, read, settings.get("missing"))
    for name in others:
        if name in values:
            variables[name] = ("obs", values[name], table.attributes[name])
        else:
            coords[name] = ("obs", keys.label_array(frame[name].to_numpy()), table.attributes[name])
    options = {"time": [time]} | ({"missing": settings["missing"]} if "missing" in settings else {})
    options |= {"gap_codes": table.gap_codes} if table.gap_codes else {}
    return Tidy(xr.Dataset(variables, coords), table.notes, options)
