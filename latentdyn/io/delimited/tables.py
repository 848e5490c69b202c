"""Delimited text to its tables: cut it into blocks, and parse each."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.delimited import edges, plates, transposing
from latentdyn.io.delimited.blocks import Block, blocks
from latentdyn.io.delimited.cells import COMMENT, SETTING_LINE, SPACES, is_value, split
from latentdyn.io.delimited.parsing import column_types, parse
from latentdyn.io.delimited.separators import separator_of, sure_rows
from latentdyn.io.delimited.sniffing import TextLayout, sniff
from latentdyn.io.delimited.tally import Tally
from latentdyn.io.delimited.vendors import VENDORS, Vendor
from latentdyn.io.numbers import NUMBER, decimal_mark
from latentdyn.io.preamble import Preamble
from latentdyn.io.table import Table, chosen, distinct, listed, spell_option
from latentdyn.io.text import from_spreadsheet
from latentdyn.io.times.finding import time_if_any
from latentdyn.io.times.spelling import LOOKS_LIKE_TIME

HEAD_CHARACTERS = 1_000_000  # from which the layout is judged
HEAD_LINES = 2000  # likewise
OPENS_A_CELL = re.compile(r'(^|[,;\t|])"[^"]*$')
LONGEST_CELL = 8  # lines


def read_text(text: str, source: str, options: Mapping[str, Any]) -> list[Table]:
    """The tables in a text, or the one that the user chose. The first has the notes on what lies between them."""
    aside = Table(pd.DataFrame(), source)
    text, matrices = plates.without_matrices(text, aside)
    text = plates.without_unread_cycles(text, aside)
    try:
        tables = _tables(text, aside, options)
    except DataError:
        if not matrices or any(map(_names_time, _head(text))):
            raise
        tables = []
    if matrices and not any(_is_kinetic(table, options) for table in tables):
        plates.refuse_matrices(source)
    if options.get("table") is not None:
        place = chosen([table.title for table in tables], options["table"], source)
        aside.notes += [f"only table {place + 1} of {len(tables)} is read, as asked"] if tables[1:] else []
        tables = [tables[place]]
    tables[0].notes += aside.notes
    return tables


def _is_kinetic(table: Table, options: Mapping[str, Any]) -> bool:
    """Whether a table has a time, and numbers beside it in several rows."""
    time = time_if_any(table, options.get("time"))
    return bool(time) and bool((table.frame.drop(columns=time).select_dtypes("number").count() > 1).any())


def _tables(text: str, aside: Table, options: Mapping[str, Any]) -> list[Table]:
    """A table for each block. One that cannot be parsed may be left out, if it names no time and is not the longest."""
    parts = _blocks(text, aside, options)
    if len(parts) == 1:
        return [_one_table(parts[0], aside.source, options)]
    tables = []
    longest = max(len(part.text) for part in parts)
    for number, part in enumerate(parts, 1):
        own_options = {**options, "header": options.get("header") if number == 1 else None}
        try:
            tables.append(_one_table(part, f"{aside.source} (table {number})", own_options))
        except DataError:
            if len(part.text) == longest or any(map(_names_time, _head(part.text))):
                raise
            last = part.first_line + part.text.count("\n")
            aside.lose(f"lines {part.first_line + 1} to {last} hold no regular table and no time, and are left out")
    return tables


def _names_time(line: str) -> bool:
    """Whether a line could be the header of a table with a time."""
    cells = [cell for cell in re.split(r'[,;\t|"]', line) if cell.strip()]
    return len(cells) > 1 and not is_value(cells[1].strip()) and any(map(roles.names_time, cells[:4]))


def _blocks(text: str, aside: Table, options: Mapping[str, Any]) -> list[Block]:
    """The text cut into one block for each table, with time running down its rows."""
    lines = _head(text)
    header = options.get("header")
    transpose = options.get("transpose")
    separator = separator_of([lines[k] for k in sure_rows(lines, aside.source)])
    if transpose or (transpose is None and transposing.runs_across(lines, separator)):
        return transposing.turned_blocks(text.split("\n"), separator, aside)
    parts = [Block(text, 0)] if header == 0 else blocks(text, separator)
    while parts[1:] and parts[1].first_line <= (header or 0):
        parts[:2] = [Block(parts[0].text + parts[1].text, 0)]
    return [part for part in parts if _has_values(part, separator)] or parts[:1]


def _has_values(block: Block, separator: str) -> bool:
    lines = (line for line in _head(block.text) if not line.startswith(COMMENT))
    return any(is_value(cell) for line in lines for cell in split(line, separator))


def _head(text: str) -> list[str]:
    """The first rows. A line break inside a quoted cell ends no row."""
    head = text[:HEAD_CHARACTERS].split("\n", HEAD_LINES)
    if len(head) > 1 and (len(head) > HEAD_LINES or len(text) > HEAD_CHARACTERS):
        del head[-1]
    for k in range(len(head) - 2, -1, -1):
        if head[k].count('"') % 2 and OPENS_A_CELL.search(head[k]):
            below = range(k + 1, min(k + 1 + LONGEST_CELL, len(head)))
            end = next((j for j in below if head[j].count('"') % 2), k)
            head[k : end + 1] = ["\n".join(head[k : end + 1])]
    return head


def _one_table(block: Block, source: str, options: Mapping[str, Any]) -> Table:
    lines = _head(block.text)
    vendor, layout = (None, block.layout) if block.layout else _recognised(lines, source, options.get("header"))
    above = lines[: layout.start if layout.header is None else layout.header]
    table = Table(pd.DataFrame(), source, preamble=Preamble.of(above))
    table.title = block.title or (vendor.title(above) if vendor else _title(above, layout.separator))
    if vendor is None and block.layout is None and options.get("header") is None:
        table.header_hint = (
            f"; if the column names stand on another line, give its number with {spell_option('header')}, "
            f"or the names with {spell_option('names')}"
        )
    first_line = block.first_line + layout.start
    table.notes.append(f"{vendor.name if vendor else 'delimited text'}; data start on line {first_line + 1}")

    tally = Tally(block.text, layout.separator, table)
    body = block.text[sum(len(line) + 1 for line in lines[: layout.start]) :]
    body = edges.without_footer(body, layout, tally)
    body = edges.without_comments(body, layout, tally)
    body = edges.with_labels_as_column(body, layout)
    sample = [line for line in _head(body) if line.strip()]
    rows = [split(line, layout.separator) for line in sample]
    if not rows:
        raise DataError(f"{source} has no rows of data; check that it is the right file, and complete")
    tally.place_settings(above, block.first_line, rows[:30], is_declared=not table.header_hint)
    tally.place(lines[len(above) : layout.start])

    cells = (cell for row in rows[:300] for cell in row)
    table.decimal = options.get("decimal") or decimal_mark(cells, layout.separator, source)
    _name_columns(layout, rows, table, options.get("names"))
    named = _add_unnamed(layout, rows, sample[0])
    names = distinct([*map(from_spreadsheet, layout.names), *[""] * (max(map(len, rows)) + 1 - len(layout.names))])
    body = edges.without_cut_line(body, layout, tally)
    types = column_types(names, named, rows, layout.separator, options)
    table.reshape(parse(body, first_line, layout, table, names=names, **types))
    tally.close(table.frame)

    edges.drop_surplus(table, named)
    table.attributes = {name: {"units": unit.strip("[]()")} for name, unit in zip(names, layout.units) if unit}
    table.headings = _headings(above, names[:named], layout.separator)
    _apply_settings(table)
    if vendor:
        vendor.amend(table, lines[: layout.start])
    return table


def _title(above: list[str], separator: str) -> str:
    """The last line above the header, if it is one cell of text."""
    last = next((line.strip(' \t,;|"') for line in reversed(above) if line.strip(' \t,;|"')), "")
    is_setting = SETTING_LINE.match(last) and last[0] != "["
    is_several_cells = "\t" in last or separator * 2 in last
    return "" if last.startswith(COMMENT) or is_several_cells or is_setting else last.strip("[]")


def _headings(above: list[str], names: list[str], separator: str) -> dict[str, str]:
    """By a column's name, the words in the cell above it."""
    cells = split(above[-1], separator) if above and separator != SPACES else []
    return {name: cell for name, cell in zip(names, cells) if cell}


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
        table.drop_columns([name], f"the empty column {name!r} is taken as a setting")
    codes = pd.to_numeric(pd.Series(table.preamble.values("missing"), dtype=object), errors="coerce").dropna()
    table.blank(codes.tolist(), None if len(codes) else [])
    edges.drop_settings(table)


def _recognised(lines: list[str], source: str, header: int | None) -> tuple[Vendor | None, TextLayout]:
    for vendor in VENDORS if header is None else ():
        if layout := vendor.layout(lines):
            return vendor, layout
    return None, sniff(lines, source, header)


def _add_unnamed(layout: TextLayout, rows: list[list[str]], first_line: str) -> int:
    """Name R's row names, or the clock half of a time that spaces have split. Gives the number of named columns."""
    names = layout.names
    whole = rows[:-1] or rows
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
