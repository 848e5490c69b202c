"""The sheets of an xlsx workbook to tables, by way of text, so that titles and units are found as in any table."""

import datetime
import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from latentdyn.errors import DataError, MissingExtraError
from latentdyn.io.delimited.tables import read_text
from latentdyn.io.table import Table, chosen, spell_option

DAY_ZERO = datetime.datetime(1899, 12, 31)  # of a length of time that a sheet formats as a clock, up to 59 days


def is_workbook(raw: bytes) -> bool:
    """Whether the bytes are a zip archive with a workbook's parts."""
    return raw.startswith(b"PK\x03\x04") and any(
        name.startswith("xl/") for name in zipfile.ZipFile(io.BytesIO(raw)).namelist()
    )


def read(raw: bytes, path: Path, options: Mapping[str, Any]) -> list[Table]:
    """The tables of the chosen sheet, or of the visible ones. In a lone sheet, the user may choose among its tables."""
    sheets, hidden = _sheets(raw, path)
    wanted = options.get("table")
    notes = []
    if wanted is not None and (len(sheets) > 1 or wanted in sheets):
        name = list(sheets)[chosen(list(sheets), wanted, str(path))]
        notes += [f"only the sheet {name!r} is read, as asked"] if len(sheets) > 1 else []
        sheets = {name: sheets[name]}
        options = {**options, "table": None}
    hidden = [name for name in hidden if name in sheets] if set(sheets) - set(hidden) else []
    sheets = {name: cells for name, cells in sheets.items() if name not in hidden}
    fullest = max(sheets, key=lambda name: sheets[name].size)
    tables = []
    unread = {}
    for name, cells in sheets.items():
        try:
            own = read_text(_as_text(cells), str(path), options)
        except DataError as error:
            if name == fullest:
                raise
            unread[name] = str(error).replace(str(path), "it").partition(";")[0]
            continue
        for table in own if len(sheets) > 1 else ():
            table.title = f"{name} {table.title}".strip() if own[1:] else name
        tables += own
    tables[0].notes += notes
    for name, reason in unread.items():
        tables[0].lose(f"the sheet {name!r} holds no table, and is left out: {reason}")
    if hidden:
        tables[0].lose(f"the sheets {hidden} are hidden, and are left out; name one with {spell_option('table')}")
    return tables


def _sheets(raw: bytes, path: Path) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """The cells of each sheet that has any, and the names of the hidden sheets."""
    try:
        with pd.ExcelFile(io.BytesIO(raw), "openpyxl") as book:
            sheets = pd.read_excel(book, None, header=None, dtype=object, keep_default_na=False)
            sheets = {name: cells for name, cells in sheets.items() if cells.size}
            hidden = [name for name in sheets if book.book[name].sheet_state != "visible"]
    except ImportError as error:
        raise MissingExtraError.naming(f"reading {path}", "excel") from error
    if not sheets:
        raise DataError(f"{path} has no rows of data; check that it is the right file, and complete")
    return sheets, hidden


def _as_text(cells: pd.DataFrame) -> str:
    spelled = cells.apply(_with_lengths_as_clocks).replace(r"[\t\r\n]", " ", regex=True)
    return spelled.to_csv(sep="\t", header=False, index=False, lineterminator="\n")


def _with_lengths_as_clocks(column: pd.Series) -> pd.Series:
    """Lengths of time as clocks that may pass 24:00. Below times of day, a date early in 1900 is such a length."""
    has_clocks = any(isinstance(cell, datetime.time) for cell in column)

    def spelled(cell: Any) -> Any:
        if has_clocks and isinstance(cell, datetime.datetime) and cell.year == 1900:
            cell = cell - DAY_ZERO
        if not isinstance(cell, datetime.timedelta):
            return cell
        minutes, seconds = divmod(round(cell.total_seconds(), 6), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"

    return pd.Series([spelled(cell) for cell in column], column.index, dtype=object)
