"""Several files or tables, each already read, as one set of series."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.errors import DataError
from latentdyn.io.account import Account
from latentdyn.io.columns.keys import label_array
from latentdyn.io.columns.overlaps import cover_same_times
from latentdyn.io.tidy import ONLY_SERIES, Tidy
from latentdyn.io.times.zones import ZONE
from latentdyn.units import are_same, unit_of


def joined(parts: Mapping[Any, Tidy], source: str) -> Tidy:
    """Each part is a series, unless it names its own. Names that two parts use at once get the part's prefixed."""
    attributes = _shared_attributes(parts, source)
    tables = {name: _table(name, part.data) for name, part in parts.items()}
    table = pd.concat(tables, names=["part", None]).reset_index("part", names="__part")
    spans = table.groupby(["series", "__part"]).time.agg(["min", "max"]).sort_values(["series", "min"])
    if cover_same_times(spans):
        table["series"] = table["__part"].astype(str) + "/" + table["series"].astype(str)
    table = table.drop(columns="__part").iloc[np.lexsort((table["time"], pd.factorize(table["series"])[0]))]
    variables = {}
    for key, column in table.items():
        values = (column.fillna("") if column.dtype.kind == "O" else column).to_numpy()
        variables[key] = "obs", label_array(values), attributes[key]
    channels = {key for part in parts.values() for key in part.data.data_vars}
    data = xr.Dataset(variables, attrs={"source": source}).set_coords([key for key in variables if key not in channels])
    notes = dict.fromkeys(note for part in parts.values() for note in part.notes)
    account = sum((part.account for part in parts.values()), Account())
    return Tidy(data, [f"{len(parts)} parts", *notes], _shared_options(parts, source), account=account)


def _shared_options(parts: Mapping[Any, Tidy], source: str) -> dict[str, Any]:
    """The first part's reading options, with what all parts showed of their codes for a gap."""
    each = [part.options for part in parts.values()]
    if len(widths := sorted({options["array_channels"] for options in each if "array_channels" in options})) > 1:
        raise DataError(
            f"the arrays of {source} have from {widths[0]} to {widths[-1]} channels. If time runs along their last "
            "axis, give array.T for each; otherwise give all the same columns, with NaN where one was not read"
        )
    codes: dict[str, dict[str, bool]] = {}
    for options in each:
        for name, verdicts in options.get("gap_codes", {}).items():
            codes[name] = verdicts | codes.get(name, {})
    return each[0] | ({"gap_codes": codes} if codes else {})


def _table(name: Any, data: xr.Dataset) -> pd.DataFrame:
    table = pd.DataFrame({key: variable.values for key, variable in data.variables.items()})
    is_unnamed = (table["series"] == ONLY_SERIES).all()
    return table.assign(series=name) if is_unnamed else table


def _shared_attributes(parts: Mapping[Any, Tidy], source: str) -> dict[Any, dict[Any, Any]]:
    """Each variable's, once it is sure that the parts agree on units and on the kind of time."""
    attributes: dict[Any, dict[Any, Any]] = {}
    kinds = set()
    for name, part in parts.items():
        kinds.add((part.data.time.dtype.kind, ZONE in part.data.time.attrs))
        if len(kinds) > 1:
            raise DataError(f"{name!r} and the first of {source} have different kinds of time; read them apart")
        for key, variable in part.data.variables.items():
            first = unit_of(attributes.setdefault(key, variable.attrs))
            own = unit_of(variable.attrs)
            if not are_same(first, own) and (key != "time" or (first and own)):
                raise DataError(f"{key!r} has other units in {name} than in the rest of {source}; convert it")
    return attributes
