"""One file, of whatever format its first bytes show, to a `Table` or a Dataset."""

import contextlib
import csv
import gzip
import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from latentdyn.errors import DataError, LatentdynError, MissingExtraError
from latentdyn.io.delimited import read_text
from latentdyn.io.table import Table, distinct
from latentdyn.io.tidy import MOST_CELLS

MOST_BYTES = 4 * 2**30  # of unpacked text
NETCDF_ENGINES = {b"\x89HDF": "h5netcdf", b"CDF\x01": "scipy", b"CDF\x02": "scipy"}


@contextlib.contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    """Parsers raise all sorts of things on a damaged file. To the user they all mean the same."""
    try:
        yield
    except (LatentdynError, Warning):
        raise
    except Exception as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else f"{type(error).__name__}: {error}"
        raise DataError(f"cannot read {path} ({reason}); check the path, and that the file is whole") from error


def open_file(path: Path, options: Mapping[str, Any]) -> Table | xr.Dataset:
    with blamed_on(path):
        with open(path, "rb") as file:
            raw = file.read(4)
            if raw in NETCDF_ENGINES:
                return _netcdf(path, NETCDF_ENGINES[raw])
            raw = path.read_bytes() if path.is_file() else raw + file.read(MOST_BYTES)  # a pipe is read once
        if raw.startswith(b"\x1f\x8b"):
            raw = _unpacked(raw, path)
        if raw.startswith(b"PAR1"):
            return _parquet(raw, path)
        if raw.startswith(b"PK\x03\x04"):
            return _workbook(raw, path, options)
        return read_text(raw, str(path), options)


def _unpacked(raw: bytes, path: Path) -> bytes:
    parts: list[bytes] = []
    with gzip.open(io.BytesIO(raw)) as file:
        while part := file.read(2**24):
            parts.append(part)
            if len(parts) * 2**24 > MOST_BYTES:
                raise DataError(f"{path} unpacks to over {MOST_BYTES >> 30} GiB; split it")
    return b"".join(parts)


def _netcdf(path: Path, engine: str) -> xr.Dataset:
    with xr.open_dataset(path, engine=engine, decode_timedelta=False) as data:
        if sum(variable.size for variable in data.variables.values()) > MOST_CELLS:
            raise DataError(f"{path} has over {MOST_CELLS:,} cells; open it with xarray and select a part")
        return data.load()


def _parquet(raw: bytes, path: Path) -> Table:
    try:
        return from_frame(pd.read_parquet(io.BytesIO(raw), engine="pyarrow"), str(path), from_file=True)
    except ImportError as error:
        raise MissingExtraError.naming(f"reading {path}", "parquet") from error


def _workbook(raw: bytes, path: Path, options: Mapping[str, Any]) -> Table:
    """The fullest sheet, by way of text, so that titles and units are found as in any other table."""
    try:
        sheets = pd.read_excel(
            io.BytesIO(raw), None, header=None, dtype=object, engine="openpyxl", keep_default_na=False
        )
    except ImportError as error:
        raise MissingExtraError.naming(f"reading {path}", "excel") from error
    name = max(sheets, key=lambda name: sheets[name].size)
    text = (
        sheets[name]
        .replace(r"[\t\r\n]", " ", regex=True)
        .to_csv(sep="\t", header=False, index=False, quoting=csv.QUOTE_MINIMAL)
    )
    table = read_text(text.encode(), str(path), options)
    if others := [other for other in sheets if other != name and sheets[other].size]:
        table.lose(f"only the sheet {name!r} is read, not {others}; save those as files of their own")
    return table


def from_frame(frame: pd.DataFrame, source: str, from_file: bool = False) -> Table:
    """Index levels become columns if they have names or could be times. The caller's frame is not touched."""
    index, names = frame.index, list(frame.index.names)
    if index.nlevels == 2:
        dated_first = index.get_level_values(0).dtype.kind in "mM"
        names = [name or usual for name, usual in zip(names, ("time", "series") if dated_first else ("series", "time"))]
    elif names == [None] and (index.dtype.kind in "mMf" or isinstance(index, pd.PeriodIndex)):
        names = ["time"]
    levels = {
        name: index.get_level_values(k).array for k, name in enumerate(names) if name is not None and name not in frame
    }
    table = Table(frame.set_axis(distinct(list(frame.columns)), axis=1).reset_index(drop=True), source, from_file)
    table.frame = table.frame.assign(**{str(name): level for name, level in levels.items()})
    if len(levels) == index.nlevels == 2:
        table.hints = dict(zip(("time", "series") if dated_first else ("series", "time"), map(str, levels)))
    elif len(levels) == index.nlevels == 1 and index.dtype.kind in "mMf":
        table.hints = {"time": str(names[0])}
    return table
