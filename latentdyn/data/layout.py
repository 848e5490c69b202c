"""The caller's dimensions and names, so that results come back as the data went in."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.data.records import Records
from latentdyn.io.tidy import ONLY_SERIES
from latentdyn.io.times.zones import ZONE


@dataclass(frozen=True)
class Layout:
    """`sizes` are the dimensions over which series vary, in the order in which series are numbered.

    `own_dims` holds, by variable of a grid, the dimensions that it came with.
    """

    sizes: Mapping[Hashable, int]
    coords: Mapping[Hashable, xr.Variable] = field(default_factory=dict)
    time: Hashable = "time"
    own_dims: Mapping[str, tuple[Hashable, ...]] = field(default_factory=dict)

    @classmethod
    def of_table(cls, records: Records) -> "Layout":
        if list(records.names) == [ONLY_SERIES]:
            return cls({})
        return cls({"series": len(records.names)}, {"series": xr.Variable("series", labels(records.names))})

    @classmethod
    def of_grid(cls, data: xr.Dataset, time: Hashable, dims: tuple[Hashable, ...]) -> "Layout":
        coords = {name: coord.variable for name, coord in data.coords.items() if set(coord.dims) <= set(dims)}
        own_dims = {str(name): variable.dims for name, variable in data.data_vars.items()}
        return cls({dim: data.sizes[dim] for dim in dims}, coords, time, own_dims)

    def as_given(self, name: str, answer: xr.Variable) -> xr.Variable:
        """The answer without the dimensions that its variable lacks: their mean, or of samples the first."""
        lacking = [dim for dim in self.sizes if dim in answer.dims and dim not in self.own_dims.get(name, [dim])]
        if "sample" in answer.dims or not lacking:
            return answer.isel(dict.fromkeys(lacking, 0))
        return answer.mean(lacking, skipna=False)

    def on_grid(self, values: np.ndarray, first: Hashable, last: Hashable) -> xr.Variable:
        """From (first, series x last) to (first, *series dimensions, last)."""
        return xr.Variable((first, *self.sizes, last), values.reshape(len(values), *self.sizes.values(), -1))

    def along(self, series: np.ndarray, records: Records) -> dict[Hashable, Any]:
        """Coordinates along `obs` that name the series of each row."""
        coords: dict[Hashable, Any] = {"series": ("obs", labels(records.names)[series])}
        places = dict(zip(self.sizes, np.unravel_index(series, tuple(self.sizes.values())))) if self.sizes else {}
        for name, coord in self.coords.items():
            coords[name] = coord[{dim: xr.Variable("obs", places[dim]) for dim in coord.dims}].to_base_variable()
        return coords


def labels(names: pd.Index) -> np.ndarray:
    return names.to_numpy(object if names.dtype.kind == "O" else None)


def time_variable(records: Records, dims: Any, numbers: np.ndarray) -> xr.Variable:
    stated = {ZONE: records.clock.zone, "units": records.clock.unit}
    return xr.Variable(dims, records.clock.labels(numbers), {name: value for name, value in stated.items() if value})
