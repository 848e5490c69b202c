"""Data and results to CSV or netCDF, written atomically."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.errors import DataError
from latentdyn.io.atomic import PathLike, replacing
from latentdyn.io.cf.packing import STORAGE_ATTRIBUTES
from latentdyn.io.limits import SIDES, limits_of
from latentdyn.io.text import for_spreadsheet
from latentdyn.io.tidy import FULL_NAME, ONLY_SERIES
from latentdyn.io.times.zones import ZONE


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
    data = data.rename(safe).drop_encoding()
    for variable in data.variables.values():
        variable.attrs = {key: value for key, value in variable.attrs.items() if key not in STORAGE_ATTRIBUTES}
    for name, stored in safe.items():
        data[stored].attrs[FULL_NAME] = name
    with replacing(path) as scratch:
        scratch.write_bytes(data.to_netcdf(engine="h5netcdf"))


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    safe = {}
    for name, column in table.items():
        if column.dtype.kind == "O":
            codes, texts = pd.factorize(column, use_na_sentinel=False)
            safe[str(name)] = np.array([for_spreadsheet(str(text)) for text in texts], object)[codes]
    with replacing(path) as scratch:
        table.assign(**safe).to_csv(scratch, index=False, lineterminator="\r\n" if _has_returns(safe) else "\n")


def times_by_series(result: xr.Dataset) -> pd.DataFrame:
    """Quantiles of times as a table with a row for each series and channel."""
    parts = []
    for name, times in result.items():
        values = _spelled(times.values, ZONE in times.attrs).reshape(times.sizes["statistic"], -1)
        keys = {"series": np.ravel(result.coords.get("series", ONLY_SERIES)), "channel": name}
        parts.append(pd.DataFrame(keys | dict(zip(result.statistic.values, values))))
    return pd.concat(parts)


def _has_returns(columns: dict[str, np.ndarray]) -> bool:
    """Older csv writers quote a carriage return only if it is part of the line ending."""
    return any("\r" in text for column in columns.values() for text in set(column))


def _spelled(time: np.ndarray, zoned: bool) -> np.ndarray:
    if time.dtype.kind != "M":
        return time
    unit = next((unit for unit in ("s", "ms") if (time == time.astype(f"datetime64[{unit}]")).all()), "us")
    return np.datetime_as_string(time, unit, "UTC" if zoned else "naive")  # type: ignore[call-overload]


def _long(data: xr.Dataset) -> pd.DataFrame:
    """One row for each series, time and channel, and for each sample too. Censored readings are written as "<0.05"."""
    names = list(data.data_vars)
    dims = [dim for dim in data[names[0]].dims if dim != "statistic"]
    keys = {"sample": data["sample"]} if "sample" in data.dims else {}
    keys |= {"series": data.coords.get("series", xr.DataArray(ONLY_SERIES)), "time": data.time}
    *spread, _ = xr.broadcast(*keys.values(), data[names[0]].count(set(data.dims) - set(dims)))
    flat = {name: key.transpose(*dims).values.ravel() for name, key in zip(keys, spread)}
    flat["time"] = _spelled(flat["time"], ZONE in data.time.attrs)
    labels = data.statistic.values.tolist() if "statistic" in data.dims else ["value"]
    values = np.stack([data[name].transpose(..., *dims).values.reshape(len(labels), -1) for name in names], 2)
    for column, name in enumerate(names):
        for side, limits in limits_of(str(name), {key: other.attrs for key, other in data.variables.items()}).items():
            rows = np.flatnonzero(data[limits].notnull() & data[name].isnull())
            values = values.astype(object)
            values[0, rows, column] = [f"{SIDES[side]}{limit!r}" for limit in data[limits].values[rows].tolist()]
    row, channel = np.nonzero(pd.notna(values[0]))
    table = {name: key[row] for name, key in flat.items()} | {"channel": np.array(names, object)[channel]}
    return pd.DataFrame(table | dict(zip(labels, values[:, row, channel])))
