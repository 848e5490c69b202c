"""A netCDF file to a Dataset, with its times still as they are stored."""

import contextlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from latentdyn.errors import DataError
from latentdyn.io.cf.groups import flattened, with_ancestors
from latentdyn.io.cf.packing import several_fills_allowed
from latentdyn.io.table import chosen
from latentdyn.io.tidy import FULL_NAME, MOST_TIDY_CELLS

ENGINES = {b"\x89HDF": "h5netcdf", b"CDF\x01": "scipy", b"CDF\x02": "scipy"}  # by the first bytes


def read(file: Path | io.BytesIO, engine: str, path: Path, options: Mapping[str, Any]) -> xr.Dataset:
    """All groups as one Dataset, or the chosen one with what it inherits."""
    settings: dict[str, Any] = {"engine": engine, "decode_times": False, "decode_timedelta": False}
    with several_fills_allowed(), contextlib.ExitStack() as opened:
        groups = xr.open_groups(file, **settings) if engine == "h5netcdf" else {"/": xr.open_dataset(file, **settings)}
        groups = {name.strip("/"): opened.enter_context(group) for name, group in groups.items()}
        if options.get("table") is not None:
            paths = [name for name in groups if name]
            groups = with_ancestors(groups, paths[chosen(paths, str(options["table"]).strip("/"), str(path))])
        if sum(variable.size for group in groups.values() for variable in group.variables.values()) > MOST_TIDY_CELLS:
            raise DataError(f"{path} has over {MOST_TIDY_CELLS:,} cells; open it with xarray and select a part")
        groups = {name: group.load() for name, group in groups.items()}
    whole = flattened(groups) if len(groups) > 1 else groups[""]
    for variable in whole.variables.values():
        variable.encoding["source"] = str(path)
    return whole.rename(
        {key: part.attrs.pop(FULL_NAME) for key, part in whole.variables.items() if FULL_NAME in part.attrs}
    )
