"""Delimited text to a `Table`: decode it, find its layout, and let pandas parse it."""

import codecs
import io
import re
import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.numbers import BLANKS, decimal_mark
from latentdyn.io.sniffing import SPACES, Layout, sniff, split
from latentdyn.io.table import Table, distinct
from latentdyn.io.text import from_spreadsheet
from latentdyn.io.times import LOOKS_LIKE_TIME
from latentdyn.io.vendors import VENDORS

HEAD_BYTES, HEAD_LINES = 1_000_000, 1000


def _as_utf8(raw: bytes, source: str) -> bytes:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raw = raw.decode("utf-32" if raw.startswith(codecs.BOM_UTF32_LE) else "utf-16", "replace").encode()
    raw = raw.removeprefix(codecs.BOM_UTF8).rstrip(b"\0\x1a")
    if b"\0" in raw:
        raise DataError(f"{source} is binary or damaged; give delimited text, xlsx, Parquet or netCDF")
    if not raw.isascii():
        try:
            raw.decode()
        except UnicodeDecodeError:
            raw = raw.decode("cp1252", "replace").encode()
    return re.sub(rb"\r+\n?", b"\n", raw) if re.search(rb"\r(?!\n)", raw[:HEAD_BYTES]) else raw


def read_text(raw: bytes, source: str, options: Mapping[str, Any]) -> Table:
    raw = _as_utf8(raw, source)
    head = raw[:HEAD_BYTES].split(b"\n", HEAD_LINES)
    head = head[:-1] if len(head) > 1 and (len(head) > HEAD_LINES or len(raw) > HEAD_BYTES) else head
    lines = [line.decode(errors="replace").rstrip("\r") for line in head]
    vendor, layout = next(((v, found) for v in VENDORS if (found := v.layout(lines))), None) or (
        None,
        sniff(lines, source),
    )
    table = Table(pd.DataFrame(), source)
    table.notes.append(f"{vendor.name if vendor else 'delimited text'}; data start on line {layout.start + 1}")
    sample = [line for line in lines[layout.start :] if line.strip() and not line.startswith("#")]
    rows = [split(line, layout.separator) for line in sample]
    if not rows:
        raise DataError(f"{source} has no rows of data; check that it is the right file, and complete")
    table.decimal = options.get("decimal") or decimal_mark(
        (cell for row in rows[:300] for cell in row), layout.separator, source
    )
    named = _add_unnamed(layout, rows, sample[0])
    body = _without_cut_line(raw[sum(len(line) + 1 for line in head[: layout.start]) :], layout, table)
    names = distinct([*map(from_spreadsheet, layout.names), *[""] * (max(map(len, rows)) + 1 - len(layout.names))])
    table.frame = _parse(body, layout, names, _text_columns(names, rows, options), table)
    _drop_surplus(table, named)
    table.attributes = {name: {"units": unit.strip("[]()")} for name, unit in zip(names, layout.units) if unit}
    if vendor:
        vendor.amend(table, lines[: layout.start])
    return table


def _add_unnamed(layout: Layout, rows: list[list[str]], first_line: str) -> int:
    """Name R's row names, or the clock half of a time that spaces have split. Gives the number of named columns."""
    names, whole = layout.names, rows[:-1] or rows
    if any(names):
        names[:] = names[: max(k for k, name in enumerate(names) if name.strip(",; ")) + 1]
    if all(len(row) == len(names) + 1 for row in whole) and any(row[-1] for row in whole):
        dated = [k for k, cell in enumerate(rows[0]) if LOOKS_LIKE_TIME.match(cell)]
        if layout.separator == SPACES and len(dated) > 1:
            names.insert(dated[1], "clock")
        elif 0 not in dated and (dated or first_line.startswith('"') or layout.separator != ","):
            names.insert(0, "row")
            layout.units[:0] = [""] * bool(layout.units)
    return len(names)


def _without_cut_line(body: bytes, layout: Layout, table: Table) -> bytes:
    """A last line with no end, and fewer cells or fewer decimals than those before it, was cut short."""
    *before, last = (line.decode(errors="replace").rstrip("\r") for line in body[-20_000:].split(b"\n"))
    rows = [split(line, layout.separator) for line in before[1:][-30:] if line.strip()]
    cells = split(last, layout.separator)
    if not last.strip() or not rows or last.startswith("#"):
        return body
    decimals = {len(row[-1].partition(table.decimal)[2]) for row in rows}
    clipped = (
        len(rows) > 8
        and len(decimals) == 1
        and cells[-1]
        and len(cells[-1].partition(table.decimal)[2]) < min(decimals)
    )
    if clipped or last.count('"') % 2 or len(cells) < min(map(len, rows)):
        table.lose(f"the last line is cut short and is left out: {last[:60]!r}")
        return body[: body.rfind(b"\n") + 1]
    return body


def _text_columns(names: list[str], rows: list[list[str]], options: Mapping[str, Any]) -> list[str]:
    """Labels stay text, so that 007 keeps its zeros and NA stays a name."""
    asked = str([options.get("series"), options.get("channel")]).lower()
    labels = [
        name for name in names if roles.names_series(name) or re.search(rf"[',]{re.escape(name.lower())}[',]", asked)
    ]
    return labels + [name for name in names if roles.names_channel(name)]


def _parse(body: bytes, layout: Layout, names: list[str], labels: list[str], table: Table) -> pd.DataFrame:
    if body.startswith(b"#") or b"\n#" in body:
        body = re.sub(rb"(?m)^#(?!N/A)[^\n]*", b"", body)
    if layout.separator == SPACES and b'"' not in body:
        for number, line in enumerate(body.split(b"\n"), layout.start + 1):
            if 0 < len(line.split()) < len(layout.names) and line.lstrip()[:1].isdigit():
                raise DataError(
                    f"{table.source}, line {number}, has too few values for its columns; write NA in each gap"
                )
    settings: dict[str, Any] = {
        "sep": layout.separator,
        "dtype": dict.fromkeys(labels, object),
        "na_values": {name: [""] if name in labels else BLANKS for name in names},
        "decimal": table.decimal if table.decimal != layout.separator else ".",
    }
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # mixed columns are sorted out cell by cell later
            return pd.read_csv(
                io.BytesIO(body), names=names, index_col=False, keep_default_na=False, skipinitialspace=True, **settings
            )
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        reason = re.sub(
            r"(line|row) (\d+)",
            lambda m: f"line {int(m[2]) + layout.start}",
            str(error).rpartition("error: ")[2].strip(),
        )
        raise DataError(f"{table.source} is not a regular table: {reason}; mend or remove that line") from error


def _drop_surplus(table: Table, named: int) -> None:
    """Cells beyond the header may be stray separators, but numbers there mean that the columns have slipped."""
    for name in table.frame.columns[named:]:
        cells = table.frame.pop(name).dropna().astype(str)
        if len(slipped := cells[cells.str.contains(r"\d")]):
            raise DataError(
                f"{table.source}: data row {slipped.index[0] + 1} has more values than the header has names; "
                "name every column, and quote numbers or text that hold the separator"
            )
