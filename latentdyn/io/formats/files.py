"""One file, of whatever format its first bytes show, to a `Table` or a Dataset."""

import bz2
import contextlib
import csv
import datetime
import gzip
import io
import lzma
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import pandas as pd
import xarray as xr

from latentdyn.errors import DataError, LatentdynError, MissingExtraError
from latentdyn.io.cf import conventions
from latentdyn.io.delimited.tables import read_text
from latentdyn.io.shapes import stacking
from latentdyn.io.table import Table, from_frame, spell_option
from latentdyn.io.tidy import FULL_NAME, MOST_CELLS

MOST_BYTES = 4 * 2**30  # of unpacked text
PACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
FOREIGN = {
    b"\xd0\xcf\x11\xe0": ("an old xls workbook", "save it as xlsx or CSV"),
    b"%PDF": ("a PDF", "export its table as CSV"),
    b"SQLite format": ("an SQLite database", "give the DataFrame of pandas.read_sql"),
    b"MATLAB": ("a MATLAB file", "open it with scipy.io.loadmat, and give (times, values)"),
    b"\x93NUMPY": ("a NumPy array", "open it with numpy.load, and give (times, values)"),
    b"ARROW1": ("a Feather file", "give the DataFrame of pandas.read_feather"),
    b"TDSm": ("a TDMS file", "export it as CSV"),
    b"GRIB": ("a GRIB file", "open it with xarray, and give the Dataset"),
    b"CDF\x05": ("netCDF of the kind CDF-5", "convert it with nccopy -k nc4"),
}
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
                return _netcdf(path, NETCDF_ENGINES[raw], path, options)
            raw = path.read_bytes() if path.is_file() else raw + file.read(MOST_BYTES)  # a pipe is read once
        for magic, opener in PACKERS.items():
            raw = _unpacked(opener(io.BytesIO(raw)), path) if raw.startswith(magic) else raw
        if raw[:4] in NETCDF_ENGINES:
            return _netcdf(io.BytesIO(raw), NETCDF_ENGINES[raw[:4]], path, options)
        if raw.startswith(b"PAR1"):
            return parquet(io.BytesIO(raw), path)
        if raw.startswith(b"PK\x03\x04"):
            return _workbook(raw, path, options)
        for magic, (kind, remedy) in FOREIGN.items():
            if raw.startswith(magic):
                raise DataError(f"{path} is {kind}, which is not read; {remedy}")
        return read_text(raw, str(path), options)


def _unpacked(packed: IO[bytes], path: Path) -> bytes:
    parts: list[bytes] = []
    with packed:
        while part := packed.read(2**24):
            parts.append(part)
            if len(parts) * 2**24 > MOST_BYTES:
                raise DataError(f"{path} unpacks to over {MOST_BYTES >> 30} GiB; split it")
    return b"".join(parts)


def _netcdf(file: Path | io.BytesIO, engine: str, path: Path, options: Mapping[str, Any]) -> xr.Dataset:
    """All groups as one Dataset, or the chosen one with what it inherits. A name that is taken gets its group's."""
    settings: dict[str, Any] = {"engine": engine, "decode_times": False, "decode_timedelta": False}
    with conventions.several_fills_allowed(), contextlib.ExitStack() as opened:
        groups = xr.open_groups(file, **settings) if engine == "h5netcdf" else {"/": xr.open_dataset(file, **settings)}
        groups = {name.strip("/"): opened.enter_context(group) for name, group in groups.items()}
        if sum(variable.size for group in groups.values() for variable in group.variables.values()) > MOST_CELLS:
            raise DataError(f"{path} has over {MOST_CELLS:,} cells; open it with xarray and select a part")
        whole = groups.pop("").load()
        if options.get("table") is not None:
            name = list(groups)[stacking.chosen(list(groups), options["table"], str(path))]
            whole, groups = whole.coords.to_dataset(), {name: groups[name]}
        for name, group in groups.items():
            taken = [
                key
                for key in group.load().variables
                if key in whole and not whole[key].variable.identical(group[key].variable)
            ]
            group = group.rename({key: f"{name}/{key}" for key in taken})
            whole = xr.merge([whole, group], join="outer", compat="override", combine_attrs="override")
    for variable in whole.variables.values():
        variable.encoding["source"] = str(path)
    return whole.rename(
        {key: part.attrs.pop(FULL_NAME) for key, part in whole.variables.items() if FULL_NAME in part.attrs}
    )


def parquet(file: Path | io.BytesIO, path: Path) -> Table:
    """A Parquet file, or a folder that holds one table in parts."""
    try:
        return from_frame(pd.read_parquet(file, engine="pyarrow"), str(path), from_file=True)
    except ImportError as error:
        raise MissingExtraError.naming(f"reading {path}", "parquet") from error


def _workbook(raw: bytes, path: Path, options: Mapping[str, Any]) -> Table:
    """The chosen sheet or the visible ones, by way of text, so that titles and units are found as in any table."""
    if not any(name.startswith("xl/") for name in zipfile.ZipFile(io.BytesIO(raw)).namelist()):
        raise DataError(f"{path} is a zip archive and no xlsx workbook; unpack it, and give the file with the readings")
    try:
        with pd.ExcelFile(io.BytesIO(raw), "openpyxl") as book:
            sheets = pd.read_excel(book, None, header=None, dtype=object, keep_default_na=False)
            hidden = [name for name in sheets if sheets[name].size and book.book[name].sheet_state != "visible"]
    except ImportError as error:
        raise MissingExtraError.naming(f"reading {path}", "excel") from error
    filled, wanted = [name for name in sheets if sheets[name].size], options.get("table")
    if wanted is not None and (filled[1:] or wanted in filled):
        filled, options = [filled[stacking.chosen(filled, wanted, str(path))]], {**options, "table": None}
    hidden = hidden if set(filled) - set(hidden) and wanted is None else []
    filled = [name for name in filled if name not in hidden]
    fullest, tables, unread = max(filled or sheets, key=lambda name: sheets[name].size), [], []
    for name in filled or [fullest]:
        cells = sheets[name].map(_spelled_if_elapsed).replace(r"[\t\r\n]", " ", regex=True)
        text = cells.to_csv(sep="\t", header=False, index=False, quoting=csv.QUOTE_MINIMAL)
        try:
            tables.append(read_text(text.encode(), str(path), {**options, "encoding": "utf_8"}))
            tables[-1].title = name
        except DataError:
            if name == fullest:
                raise
            unread.append(name)
    table = stacking.stacked(tables, str(path), options) if tables[1:] else tables[0]
    if unread:
        table.lose(f"the sheets {unread} hold no table, and are left out")
    if hidden:
        table.lose(f"the sheets {hidden} are hidden, and are left out; name one with {spell_option('table')}")
    return table


def _spelled_if_elapsed(cell: Any) -> Any:
    """A length of time as a clock that may pass 24:00."""
    if not isinstance(cell, datetime.timedelta):
        return cell
    minutes, seconds = divmod(round(cell.total_seconds(), 6), 60)
    return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
