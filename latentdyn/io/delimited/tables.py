"""Delimited text to a `Table`: decode it, cut it into its tables, and parse each."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd
from bs4 import UnicodeDammit

from latentdyn.errors import DataError
from latentdyn.io.columns import stated
from latentdyn.io.delimited import edges, transposing
from latentdyn.io.delimited.blocks import blocks
from latentdyn.io.delimited.parsing import column_types, parse
from latentdyn.io.delimited.sniffing import COMMENT, SETTING, SPACES, TextLayout, is_value, separator_of, sniff, split
from latentdyn.io.delimited.vendors import VENDORS, Vendor
from latentdyn.io.formats import records
from latentdyn.io.numbers import NUMBER, decimal_mark
from latentdyn.io.preamble import Preamble
from latentdyn.io.shapes import stacking
from latentdyn.io.table import Table, distinct, listed, spell_option
from latentdyn.io.text import from_spreadsheet
from latentdyn.io.times.spelling import LOOKS_LIKE_TIME

HEAD_BYTES, HEAD_LINES = 1_000_000, 2000
ENCODINGS = ["utf-8", "windows-1252", "latin-1"]  # for text without a byte order mark; the last keeps every byte
OPENS_A_CELL = re.compile(rb'(^|[,;\t|])"[^"]*$')


def read_text(raw: bytes, source: str, options: Mapping[str, Any]) -> Table:
    """The table in a file of text. Several tables are joined, unless the user chose one."""
    encoding = options.get("encoding")
    text = raw.decode(encoding) if encoding else UnicodeDammit(raw, user_encodings=ENCODINGS).unicode_markup
    if (structured := records.structured(text or "", source)) is not None:
        return structured
    raw = _with_plain_lines(text or "", source)
    lines = _head(raw)[1]
    separator = separator_of(lines, source)
    if options.get("transpose") or (options.get("transpose") is None and transposing.runs_across(lines, separator)):
        raw = transposing.transposed(raw.decode().splitlines(), separator, source)
        separator = "\t" if separator == SPACES else separator
    parts = [raw] if options.get("header") == 0 else blocks(raw, separator)
    while parts[1:] and parts[0].count(b"\n") <= (options.get("header") or 0):
        parts[:2] = [parts[0] + parts[1]]
    if len(parts) == 1 and options.get("table") is None:
        return _one_table(raw, source, options)
    tables = [
        _one_table(
            part, f"{source} (table {number})", {**options, "header": options.get("header") if number == 1 else None}
        )
        for number, part in enumerate(parts, 1)
        if any(
            is_value(cell) for line in _head(part)[1] if not line.startswith(COMMENT) for cell in split(line, separator)
        )
    ]
    if options.get("table") is not None:
        return tables[stacking.chosen([table.title for table in tables], options["table"], source)]
    return stacking.stacked(tables, source, options)


def _with_plain_lines(text: str, source: str) -> bytes:
    """The text in UTF-8, with line feeds."""
    raw = text.removeprefix("\ufeff").encode().rstrip(b"\0\x1a")
    if b"\0" in raw:
        raise DataError(
            f"{source} is binary or damaged; give delimited text, xlsx, Parquet or netCDF, or name its encoding "
            f"with {spell_option('encoding')}"
        )
    return re.sub(rb"\r+\n?", b"\n", raw) if re.search(rb"\r(?!\n)", raw[:HEAD_BYTES]) else raw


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
    above = lines[: layout.start if layout.header is None else layout.header]
    table = Table(pd.DataFrame(), source, preamble=Preamble.of(above), title="" if vendor else _title(above))
    if vendor is None and options.get("header") is None:
        table.header_hint = (
            f"; if the column names stand on another line, give its number with {spell_option('header')}, "
            f"or the names with {spell_option('names')}"
        )
    table.notes.append(f"{vendor.name if vendor else 'delimited text'}; data start on line {layout.start + 1}")
    start = sum(len(line) + 1 for line in head[: layout.start])
    raw, start = edges.with_labels_as_column(edges.without_footer(raw, start, layout, table), start, layout)
    sample = [
        line for line in _head(raw[start : start + HEAD_BYTES + 1])[1] if line.strip() and not line.startswith("#")
    ]
    rows = [split(line, layout.separator) for line in sample]
    if not rows:
        raise DataError(f"{source} has no rows of data; check that it is the right file, and complete")
    cells = (cell for row in rows[:300] for cell in row)
    table.decimal = options.get("decimal") or decimal_mark(cells, layout.separator, source)
    _name_columns(layout, rows, table, options.get("names"))
    named = _add_unnamed(layout, rows, sample[0])
    names = distinct([*map(from_spreadsheet, layout.names), *[""] * (max(map(len, rows)) + 1 - len(layout.names))])
    raw = edges.without_cut_line(raw, start, layout, table)
    table.frame = parse(raw, start, layout, table, names=names, **column_types(names, named, rows, options))
    edges.drop_surplus(table, named)
    table.attributes = {name: {"units": unit.strip("[]()")} for name, unit in zip(names, layout.units) if unit}
    _apply_settings(table)
    if vendor:
        vendor.amend(table, lines[: layout.start])
    return table


def _title(above: list[str]) -> str:
    """The last line above the header, if it is one cell of text."""
    last = next((line.strip(' \t,;|"') for line in reversed(above) if line.strip(' \t,;|"')), "")
    return (
        "" if last.startswith(COMMENT) or "\t" in last or (SETTING.match(last) and last[0] != "[") else last.strip("[]")
    )


def _name_columns(layout: TextLayout, rows: list[list[str]], table: Table, given: Any) -> None:
    """Take the names from the user or, where there is no line of them, from the file's settings."""
    width = max(k + 1 for row in rows for k, cell in enumerate(["x", *row[1:]]) if cell)
    readings = sum(not LOOKS_LIKE_TIME.match(cell) for cell in rows[0][:width])
    if given is not None:
        layout.names = given.split(",") if isinstance(given, str) else listed(given)
        if not readings <= len(layout.names) <= max(map(len, rows)):
            raise DataError(
                f"{spell_option('names')} gives {len(layout.names)} names, but {table.source} has {width} columns: "
                f"{rows[0][:12]}; give one for each"
            )
    elif not any(layout.names):
        layout.names = table.preamble.by_column("names", "name", width, readings) or layout.names
        layout.units = table.preamble.by_column("units", "units", width, readings)


def _apply_settings(table: Table) -> None:
    """Apply the file's code for no reading. An empty column with a number in place of its unit is a setting too."""
    for name in [name for name in table.frame if NUMBER.fullmatch(table.unit(name)) and table.frame[name].isna().all()]:
        table.preamble.settings.extend(Preamble.of([f"{name}={table.unit(name)}"]).settings)
        del table.frame[name]
    codes = pd.to_numeric(pd.Series(table.preamble.values("missing"), dtype=object), errors="coerce").dropna()
    table.blank(codes.tolist(), None if len(codes) else [])
    stated.drop_settings(table)
    stated.unfold_days(table)


def _recognised(lines: list[str], source: str, header: int | None) -> tuple[Vendor | None, TextLayout]:
    for vendor in VENDORS if header is None else ():
        if layout := vendor.layout(lines):
            return vendor, layout
    return None, sniff(lines, source, header)


def _add_unnamed(layout: TextLayout, rows: list[list[str]], first_line: str) -> int:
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
