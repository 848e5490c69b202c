"""Data and results to CSV or netCDF, written atomically."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.errors import DataError
from latentdyn.io.atomic import PathLike, replacing
from latentdyn.io.text import for_spreadsheet
from latentdyn.io.tidy import ONLY_SERIES
from latentdyn.io.zones import ZONE


def check_format(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".csv", ".nc"):
        raise DataError(f"cannot tell the format of {path}; end the name in .csv or .nc")


def write(data: xr.Dataset, path: PathLike) -> None:
    """As CSV, tidy data become series,time,channel,value and results series,time,channel,mean,std,..."""
    check_format(path)
    if Path(path).suffix.lower() == ".csv":
        write_table(_long(data), path)
        return
    safe = {name: str(name).replace("/", "_") for name in data.variables if "/" in str(name)}  # netCDF forbids it
    with replacing(path) as scratch:
        scratch.write_bytes(data.rename(safe).drop_encoding().to_netcdf(engine="h5netcdf"))


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    safe = {}
    for name, column in table.items():
        if column.dtype.kind == "O":
            codes, texts = pd.factorize(column, use_na_sentinel=False)
            safe[str(name)] = np.array([for_spreadsheet(str(text)) for text in texts], object)[codes]
    with replacing(path) as scratch:
        table.assign(**safe).to_csv(scratch, index=False, lineterminator="\r\n" if _has_returns(safe) else "\n")


def _has_returns(columns: dict[str, np.ndarray]) -> bool:
    """Older csv writers quote a carriage return only if it is part of the line ending."""
    return any("\r" in text for column in columns.values() for text in set(column))


def _spelled(time: np.ndarray, zoned: bool) -> np.ndarray:
    if time.dtype.kind != "M":
        return time
    unit = next((unit for unit in ("s", "ms") if (time == time.astype(f"datetime64[{unit}]")).all()), "us")
    return np.datetime_as_string(time, unit, "UTC" if zoned else "naive")  # type: ignore[call-overload]


def _long(data: xr.Dataset) -> pd.DataFrame:
    names = list(data.data_vars)
    dims = [dim for dim in data[names[0]].dims if dim != "statistic"]
    series, time, _ = xr.broadcast(
        data.coords.get("series", xr.DataArray(ONLY_SERIES)),
        data.time,
        data[names[0]].count(set(data.dims) - set(dims)),
    )
    series_flat, time_flat = (key.transpose(*dims).values.ravel() for key in (series, time))
    labels = data.statistic.values.tolist() if "statistic" in data.dims else ["value"]
    values = np.stack([data[name].transpose(..., *dims).values.reshape(len(labels), -1) for name in names], 2)
    row, channel = np.nonzero(~np.isnan(values[0]))
    keys = {
        "series": series_flat[row],
        "time": _spelled(time_flat, ZONE in data.time.attrs)[row],
        "channel": np.array(names, object)[channel],
    }
    return pd.DataFrame(keys | dict(zip(labels, values[:, row, channel])))
