"""Delimited text to a `Table`: decode it, find its layout, and mend its edges."""

import re
from collections.abc import Mapping
from typing import Any

import charset_normalizer
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io.numbers import decimal_mark
from latentdyn.io.parsing import column_types, parse
from latentdyn.io.sniffing import SPACES, Layout, sniff, split
from latentdyn.io.table import Table, distinct, spell_option
from latentdyn.io.text import from_spreadsheet
from latentdyn.io.times import LOOKS_LIKE_TIME
from latentdyn.io.vendors import VENDORS, Vendor, rdb_joined, rdb_sites

HEAD_BYTES, HEAD_LINES = 1_000_000, 2000
# Nearly any bytes are valid in every single-byte encoding, so only the commonest is guessed.
ENCODINGS, NOT_ASCII = ["utf_8", "utf_16", "utf_32", "cp1252"], bytes(range(128, 256))
OPENS_A_CELL = re.compile(rb'(^|[,;\t|])"[^"]*$')


def _as_utf8(raw: bytes, source: str, encoding: str | None) -> bytes:
    """The text in UTF-8 with plain line ends. A character that the file's end cut off has no say in its encoding."""
    if encoding or not raw.isascii():
        guess = (
            None
            if encoding
            else charset_normalizer.from_bytes(raw.rstrip(NOT_ASCII), cp_isolation=ENCODINGS, threshold=9).best()
        )
        try:
            raw = (
                raw.decode(encoding or (guess.encoding if guess else "ascii"), "replace")
                .removeprefix("\ufeff")
                .encode()
            )
        except LookupError as error:
            raise DataError(f"{spell_option('encoding')} names no known encoding: {encoding!r}") from error
    if b"\0" in (raw := raw.rstrip(b"\0\x1a")):
        raise DataError(
            f"{source} is binary or damaged; give delimited text, xlsx, Parquet or netCDF, or name its encoding "
            f"with {spell_option('encoding')}"
        )
    return re.sub(rb"\r+\n?", b"\n", raw) if re.search(rb"\r(?!\n)", raw[:HEAD_BYTES]) else raw


def read_text(raw: bytes, source: str, options: Mapping[str, Any]) -> Table:
    """The table in a file of text. Where a vendor's file holds one for each site, they are joined."""
    raw = _as_utf8(raw, source, options.get("encoding"))
    tables = [_one_table(part, source, options) for part in rdb_sites(raw)]
    return tables[0] if len(tables) == 1 else rdb_joined(tables)


def _head(raw: bytes) -> tuple[list[bytes], list[str]]:
    """The first rows, as bytes and as text. A line break inside a quoted cell ends no row."""
    head = raw[:HEAD_BYTES].split(b"\n", HEAD_LINES)
    head = head[:-1] if len(head) > 1 and (len(head) > HEAD_LINES or len(raw) > HEAD_BYTES) else head
    for k in range(len(head) - 2, -1, -1):
        if head[k].count(b'"') % 2 and OPENS_A_CELL.search(head[k]):
            end = next((j for j in range(k + 1, min(k + 9, len(head))) if head[j].count(b'"') % 2), k)
            head[k : end + 1] = [b"\n".join(head[k : end + 1])]
    return head, [line.decode(errors="replace").rstrip("\r") for line in head]


def _one_table(raw: bytes, source: str, options: Mapping[str, Any]) -> Table:
    head, lines = _head(raw)
    vendor, layout = _recognised(lines, source, options.get("header"))
    table = Table(pd.DataFrame(), source)
    if vendor is None and options.get("header") is None:
        table.header_hint = (
            f"; if the column names stand on another line, give its number with {spell_option('header')}"
        )
    table.notes.append(f"{vendor.name if vendor else 'delimited text'}; data start on line {layout.start + 1}")
    sample = [line for line in lines[layout.start :] if line.strip() and not line.startswith("#")]
    rows = [split(line, layout.separator) for line in sample]
    if not rows:
        raise DataError(f"{source} has no rows of data; check that it is the right file, and complete")
    cells = (cell for row in rows[:300] for cell in row)
    table.decimal = options.get("decimal") or decimal_mark(cells, layout.separator, source)
    named = _add_unnamed(layout, rows, sample[0])
    names = distinct([*map(from_spreadsheet, layout.names), *[""] * (max(map(len, rows)) + 1 - len(layout.names))])
    start = sum(len(line) + 1 for line in head[: layout.start])
    raw = _without_cut_line(raw, start, layout, table)
    table.frame = parse(raw, start, layout, table, names=names, **column_types(names, named, rows, layout, options))
    _drop_surplus(table, named)
    table.attributes = {name: {"units": unit.strip("[]()")} for name, unit in zip(names, layout.units) if unit}
    if vendor:
        vendor.amend(table, lines[: layout.start])
    return table


def _recognised(lines: list[str], source: str, header: int | None) -> tuple[Vendor | None, Layout]:
    for vendor in VENDORS if header is None else ():
        if layout := vendor.layout(lines):
            return vendor, layout
    return None, sniff(lines, source, header)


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


def _without_cut_line(raw: bytes, start: int, layout: Layout, table: Table) -> bytes:
    """A last line with no end, and fewer cells or fewer decimals than those before it, was cut short."""
    tail = raw[max(start, len(raw) - 20_000) :]
    *before, last = (line.decode(errors="replace").rstrip("\r") for line in tail.split(b"\n"))
    rows = [split(line, layout.separator) for line in before[1:][-30:] if line.strip()]
    if not last.strip() or not rows or last.startswith("#"):
        return raw
    cells = split(last, layout.separator)
    *usual, decimals = (len(row[-1].partition(table.decimal)[2]) for row in (*rows, cells))
    clipped = len(rows) > 8 and len(set(usual)) == 1 and cells[-1] and decimals < usual[0]
    if clipped or last.count('"') % 2 or len(cells) < min(map(len, rows)):
        table.lose(f"the last line is cut short and is left out: {last[:60]!r}")
        return raw[: raw.rfind(b"\n") + 1]
    return raw


def _drop_surplus(table: Table, named: int) -> None:
    """Cells beyond the header may be stray separators, but numbers there mean that the columns have slipped."""
    for name in table.frame.columns[named:]:
        cells = table.frame.pop(name).dropna().astype(str)
        if len(slipped := cells[cells.str.contains(r"\d")]):
            raise DataError(
                f"{table.source}: data row {slipped.index[0] + 1} has more values than the header has names; "
                "name every column, and quote numbers or text that hold the separator" + table.header_hint
            )
