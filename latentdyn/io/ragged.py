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
            counts, rows = np.nan_to_num(variable.values).astype(int), data.sizes[along]
            spare = [own[{along: slice(counts.sum(), None)}] for own in data.data_vars.values() if along in own.dims]
            if counts.sum() > rows or counts.min() < 0 or any(own.dtype.kind == "f" and own.count() for own in spare):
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
        own
        for own in data.variables.values()
        if own.dims == (along,) and own.attrs.get("sample_dimension") in data.dims
    ]
    if counts:
        return _profiles(data, along, counts[0].attrs["sample_dimension"])
    ragged = instance_of_rows(data, along)
    return data.isel({along: ragged[1] >= 0}) if ragged and (ragged[1] < 0).any() else data


def _profiles(data: xr.Dataset, profile: Hashable, sample: Hashable) -> xr.Dataset:
    """All variables along the samples, with the coordinate `series`."""
    station, (_, profile_of) = (
        instance_of_rows(data, profile),
        instance_of_rows(data, sample) or (None, np.empty(0, int)),
    )
    rows = np.flatnonzero(profile_of >= 0)
    places = {sample: rows, profile: profile_of[rows]} | ({station[0]: station[1][profile_of[rows]]} if station else {})
    found, labels = {}, []
    for name, own in data.variables.items():
        if own.ndim == 1 and own.dims[0] in places and not {"sample_dimension", "instance_dimension"} & set(own.attrs):
            found[name] = xr.Variable("row", own.values[places[own.dims[0]]], own.attrs, own.encoding)
            vertical = own.attrs.get("axis") == "Z" or "positive" in own.attrs or str(name).lower() in ("z", "depth")
            labels += [name] * (
                vertical if own.dims == (sample,) else "cf_role" in own.attrs and own.dims != (profile,)
            )
    parts = [
        pd.Series(found.pop(name).values).map(lambda own: own.decode() if isinstance(own, bytes) else str(own))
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
    beside = [name for name in found if name in data.coords or data.variables[name].dims != (sample,)]
    return xr.Dataset(found, series, data.attrs).set_coords(beside)
