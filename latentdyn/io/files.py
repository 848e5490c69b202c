"""One file, of whatever format its first bytes show, to a `Table` or a Dataset."""

import bz2
import contextlib
import csv
import datetime
import gzip
import io
import json
import lzma
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.errors import DataError, LatentdynError, MissingExtraError
from latentdyn.io import conventions, stacking
from latentdyn.io.delimited import read_text
from latentdyn.io.table import Table, distinct, spell_option
from latentdyn.io.tidy import MOST_CELLS

MOST_BYTES = 4 * 2**30  # of unpacked text
PACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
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
                return _netcdf(path, NETCDF_ENGINES[raw], path)
            raw = path.read_bytes() if path.is_file() else raw + file.read(MOST_BYTES)  # a pipe is read once
        for magic, opener in PACKERS.items():
            raw = _unpacked(opener(io.BytesIO(raw)), path) if raw.startswith(magic) else raw
        if raw[:4] in NETCDF_ENGINES:
            return _netcdf(io.BytesIO(raw), NETCDF_ENGINES[raw[:4]], path)
        if raw.startswith(b"PAR1"):
            return parquet(io.BytesIO(raw), path)
        if raw.startswith(b"PK\x03\x04"):
            return _workbook(raw, path, options)
        if re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', raw[:100]):
            return _json_lines(raw, path)
        return read_text(raw, str(path), options)


def _unpacked(packed: IO[bytes], path: Path) -> bytes:
    parts: list[bytes] = []
    with packed:
        while part := packed.read(2**24):
            parts.append(part)
            if len(parts) * 2**24 > MOST_BYTES:
                raise DataError(f"{path} unpacks to over {MOST_BYTES >> 30} GiB; split it")
    return b"".join(parts)


def _netcdf(file: Path | io.BytesIO, engine: str, path: Path) -> xr.Dataset:
    settings: dict[str, Any] = {"engine": engine, "decode_times": False, "decode_timedelta": False}
    with conventions.several_fills_allowed(), xr.open_dataset(file, **settings) as data:
        if sum(variable.size for variable in data.variables.values()) > MOST_CELLS:
            raise DataError(f"{path} has over {MOST_CELLS:,} cells; open it with xarray and select a part")
        for variable in data.load().variables.values():
            variable.encoding["source"] = str(path)
        return data


def _json_lines(raw: bytes, path: Path) -> Table:
    """One object per line. Nested objects give columns such as "wind.speed"."""
    rows = []
    for number, line in enumerate(raw.splitlines(), 1):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except ValueError as error:
            raise DataError(
                f"{path}, line {number}, is no whole JSON object; give JSON Lines, with one row to a line"
            ) from error
    return from_frame(pd.json_normalize(rows), str(path), from_file=True)


def parquet(file: Path | io.BytesIO, path: Path) -> Table:
    """A Parquet file, or a folder that holds one table in parts."""
    try:
        return from_frame(pd.read_parquet(file, engine="pyarrow"), str(path), from_file=True)
    except ImportError as error:
        raise MissingExtraError.naming(f"reading {path}", "parquet") from error


def _workbook(raw: bytes, path: Path, options: Mapping[str, Any]) -> Table:
    """The chosen or the fullest sheet, by way of text, so that titles and units are found as in any other table."""
    if not any(name.startswith("xl/") for name in zipfile.ZipFile(io.BytesIO(raw)).namelist()):
        raise DataError(f"{path} is a zip archive and no xlsx workbook; unpack it, and give the file with the readings")
    try:
        sheets = pd.read_excel(
            io.BytesIO(raw), None, header=None, dtype=object, engine="openpyxl", keep_default_na=False
        )
    except ImportError as error:
        raise MissingExtraError.naming(f"reading {path}", "excel") from error
    name, wanted = max(sheets, key=lambda name: sheets[name].size), options.get("table")
    filled = [other for other in sheets if sheets[other].size]
    if wanted is not None and (filled[1:] or wanted in filled):
        name, options = filled[stacking.chosen(filled, wanted, str(path))], {**options, "table": None}
    text = (
        sheets[name]
        .map(_spelled_if_elapsed)
        .replace(r"[\t\r\n]", " ", regex=True)
        .to_csv(sep="\t", header=False, index=False, quoting=csv.QUOTE_MINIMAL)
    )
    table = read_text(text.encode(), str(path), {**options, "encoding": "utf_8"})
    if wanted is None and (others := [other for other in filled if other != name]):
        table.lose(f"only the sheet {name!r} is read, not {others}; name another with {spell_option('table')}")
    return table


def _spelled_if_elapsed(cell: Any) -> Any:
    """A length of time as a clock that may pass 24:00."""
    if not isinstance(cell, datetime.timedelta):
        return cell
    minutes, seconds = divmod(round(cell.total_seconds(), 6), 60)
    return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"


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
    for name, column in table.frame.items():
        if (
            column.dtype == object
            and column.head(1000).map(lambda cell: isinstance(cell, list | dict | np.ndarray)).any()
        ):
            table.lose(f"{name!r} holds lists and is left out; give each of their elements a column")
            table.frame = table.frame.drop(columns=name)
    if len(levels) == index.nlevels == 2:
        table.hints = dict(zip(("time", "series") if dated_first else ("series", "time"), map(str, levels)))
    elif len(levels) == index.nlevels == 1 and index.dtype.kind in "mMf":
        table.hints = {"time": str(names[0])}
    return table
