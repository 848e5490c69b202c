"""CF's ragged arrays, in which series lie end to end or mixed along one dimension."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.errors import DataError


def instance_of_rows(data: xr.Dataset, along: Hashable) -> tuple[Hashable, np.ndarray] | None:
    """For a ragged array, the dimension of its series and each row's place in it. Rows that are not in use get -1."""
    for name, variable in data.variables.items():
        if "instance_dimension" in variable.attrs and variable.dims == (along,):
            return variable.attrs["instance_dimension"], np.nan_to_num(variable.values, nan=-1).astype(int)
        counts_rows = "sample_dimension" in variable.attrs or str(name).lower().replace("_", "") == "rowsize"
        if counts_rows and variable.ndim == 1 and along not in variable.dims:
            counts = np.nan_to_num(variable.values).astype(int)
            rows = data.sizes[along]
            spare = [
                variable[{along: slice(counts.sum(), None)}]
                for variable in data.data_vars.values()
                if along in variable.dims
            ]
            if (
                counts.sum() > rows
                or counts.min() < 0
                or any(variable.dtype.kind == "f" and variable.count() for variable in spare)
            ):
                raise DataError(f"the row counts in {name!r} add up to {counts.sum()}, but there are {rows} rows")
            places = np.repeat(np.arange(len(counts)), counts)
            return variable.dims[0], np.append(places, np.full(rows - len(places), -1))
    return None


def with_rows_in_use(data: xr.Dataset, time: Hashable) -> xr.Dataset:
    """Without unused rows, and with ragged profiles (CF H.3.4, H.5.3, H.6.3) as a series per station and depth."""
    if data[time].ndim != 1:
        return data
    (along,) = data[time].dims
    counts = [
        variable
        for variable in data.variables.values()
        if variable.dims == (along,) and variable.attrs.get("sample_dimension") in data.dims
    ]
    if counts:
        return _profiles(data, along, counts[0].attrs["sample_dimension"])
    ragged = instance_of_rows(data, along)
    return data.isel({along: ragged[1] >= 0}) if ragged and (ragged[1] < 0).any() else data


def _profiles(data: xr.Dataset, profile: Hashable, sample: Hashable) -> xr.Dataset:
    """All variables along the samples, with the coordinate `series`."""
    station = instance_of_rows(data, profile)
    _, profile_of = instance_of_rows(data, sample) or (None, np.empty(0, int))
    rows = np.flatnonzero(profile_of >= 0)
    places = {sample: rows, profile: profile_of[rows]} | ({station[0]: station[1][profile_of[rows]]} if station else {})
    variables = {}
    labels = []
    for name, variable in data.variables.items():
        if (
            variable.ndim == 1
            and variable.dims[0] in places
            and not {"sample_dimension", "instance_dimension"} & set(variable.attrs)
        ):
            variables[name] = xr.Variable(
                "row", variable.values[places[variable.dims[0]]], variable.attrs, variable.encoding
            )
            vertical = (
                variable.attrs.get("axis") == "Z" or "positive" in variable.attrs or str(name).lower() in ("z", "depth")
            )
            labels += [name] * (
                vertical if variable.dims == (sample,) else "cf_role" in variable.attrs and variable.dims != (profile,)
            )
    parts = [
        pd.Series(variables.pop(name).values).map(
            lambda label: label.decode() if isinstance(label, bytes) else str(label)
        )
        for name in labels
    ]
    series = (
        {
            "series": (
                "row",
                parts[0].str.cat(parts[1:], sep="/").to_numpy(object) if parts[1:] else parts[0].to_numpy(object),
            )
        }
        if parts
        else {}
    )
    beside = [name for name in variables if name in data.coords or data.variables[name].dims != (sample,)]
    return xr.Dataset(variables, series, data.attrs).set_coords(beside)
