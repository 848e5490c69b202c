"""One file, of whatever format its first bytes show, to tables or to a Dataset."""

import contextlib
import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import xarray as xr
from pandas.io.common import get_handle

from latentdyn.errors import DataError, LatentdynError, MissingExtraError
from latentdyn.io.delimited.tables import read_text
from latentdyn.io.formats import documents, foreign, markup, nem12, netcdf, workbooks
from latentdyn.io.formats.decoding import decoded
from latentdyn.io.table import Table, from_frame

MOST_BYTES = 4 * 2**30  # of unpacked text
COMPRESSIONS: dict[bytes, Literal["gzip", "bz2", "xz"]] = {
    rb"\x1f\x8b": "gzip",
    rb"BZh[1-9]1AY&SY": "bz2",
    rb"\xfd7zXZ": "xz",
}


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


def open_file(path: Path, options: Mapping[str, Any]) -> list[Table] | xr.Dataset:
    """The tables or the Dataset in a file."""
    with blamed_on(path):
        with open(path, "rb") as file:
            raw = file.read(4)
            if raw in netcdf.ENGINES:
                return netcdf.read(path, netcdf.ENGINES[raw], path, options)
            raw = path.read_bytes() if path.is_file() else raw + file.read(MOST_BYTES)  # a pipe is read once
        raw = _unpacked(raw, path)
        if raw[:4] in netcdf.ENGINES:
            return netcdf.read(io.BytesIO(raw), netcdf.ENGINES[raw[:4]], path, options)
        if raw.startswith(b"PAR1"):
            return [parquet(io.BytesIO(raw), path)]
        foreign.refuse_by_suffix(raw, path)
        if workbooks.is_workbook(raw):
            return workbooks.read(raw, path, options)
        foreign.refuse_by_content(raw, path)
        text = decoded(raw, str(path), options.get("encoding"))
        del raw  # The file may be gigabytes long.
        return _text(text, path, options)


def _unpacked(raw: bytes, path: Path) -> bytes:
    compression = next((name for magic, name in COMPRESSIONS.items() if re.match(magic, raw)), None)
    if compression is None:
        return raw
    parts: list[bytes] = []
    with get_handle(io.BytesIO(raw), "rb", compression=compression, is_text=False) as opened:
        while part := opened.handle.read(2**24):
            parts.append(part)
            if len(parts) * 2**24 > MOST_BYTES:
                raise DataError(f"{path} unpacks to over {MOST_BYTES >> 30} GiB; split it")
    return b"".join(parts)


def _text(text: str, path: Path, options: Mapping[str, Any]) -> list[Table]:
    opening = text[:500].lstrip()
    if documents.JSON_OPENING.match(opening):
        return [documents.read_json(text, path)]
    if markup.XML_OPENING.match(opening):
        return [markup.read_xml(text, path)]
    if nem12.NEM12_OPENING.match(opening):
        return [nem12.read(text, str(path))]
    return read_text(text, str(path), options)


def parquet(file: Path | io.BytesIO, path: Path) -> Table:
    """A Parquet file, or a folder that holds one table in parts."""
    try:
        return from_frame(pd.read_parquet(file, engine="pyarrow"), str(path), from_file=True)
    except ImportError as error:
        raise MissingExtraError.naming(f"reading {path}", "parquet") from error
