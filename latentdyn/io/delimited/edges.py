"""What stands in the body of a table and is no row of it: labels, a footer, a line that was cut short, stray cells."""

import re

from latentdyn.errors import DataError
from latentdyn.io.delimited.sniffing import SPACES, TextLayout, is_value, split
from latentdyn.io.table import Table

LONGEST_FOOTER = 40  # lines
LABEL = re.compile(rb"\n([A-Za-z][^\n,;\t|:=]*?) *[:=] +([^\s,;|]+)[,;\t| \r]*(?=\n)")


def with_labels_as_column(raw: bytes, start: int, layout: TextLayout) -> tuple[bytes, int]:
    """The text and the start of its rows. A line such as "Date: 2024-05-01" gives the rows below it a first cell."""
    opening = LABEL.match(b"\n" + raw[start : start + 1000].lstrip())
    if opening is None or not any(layout.names):
        return raw, start
    mark, lines = b" " if layout.separator == SPACES else layout.separator.encode(), []
    for line in raw[start:].split(b"\n"):
        if (label := LABEL.match(b"\n" + line + b"\n")) and label[1] == opening[1]:
            opening = label
        else:
            lines.append(opening[2] + mark + line if line.strip(b" \t\r,;") else b"")
    layout.names.insert(0, opening[1].decode())
    layout.units[:0] = [""] if layout.units else []
    return b"\n".join(lines), 0


def without_footer(raw: bytes, start: int, layout: TextLayout, table: Table) -> bytes:
    """The text without closing lines of words, if all its other rows open with a value."""
    lines = raw[max(start, len(raw) - 20_000) :].split(b"\n")[1:]
    rows = [split(line.decode().rstrip("\r"), layout.separator) for line in lines]
    opened = [k for k, cells in enumerate(rows) if cells and is_value(cells[0])]
    footer = [cells for cells in rows[opened[-1] + 1 :] if any(cells)] if opened else []
    if not 0 < len(footer) <= min(LONGEST_FOOTER, len(opened)) or any(
        not cells[0] or cells[0][0].isdigit() for cells in footer
    ):
        return raw
    if len(opened) < sum(any(cells) for cells in rows[opened[0] : opened[-1]]) / 1.5:
        return raw
    if _are_labelled_rows(footer, rows[opened[-1]]):
        return raw
    note = f"{len(footer)} closing lines are left out, the first {' '.join(footer[0]).strip()[:60]!r}"
    like_rows = any(2 * sum(map(is_value, cells)) >= len(layout.names) for cells in footer if cells[0][0] != "#")
    (table.lose if like_rows else table.notes.append)(note)
    return raw[: len(raw) - sum(len(line) + 1 for line in lines[opened[-1] + 1 :]) + 1]


def _are_labelled_rows(lines: list[list[str]], last_row: list[str]) -> bool:
    """Whether closing lines have their values where a row has, and share labels, as the rows of a well "B7" do."""
    places = [is_value(cell) for cell in last_row[1:]]
    alike = [cells[0] for cells in lines if any(places) and [is_value(cell) for cell in cells[1:]] == places]
    return len(set(alike)) < len(alike)


def without_cut_line(raw: bytes, start: int, layout: TextLayout, table: Table) -> bytes:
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


def drop_surplus(table: Table, named: int) -> None:
    """Cells beyond the header may be stray separators, but numbers there mean that the columns have slipped."""
    for name in table.frame.columns[named:]:
        cells = table.frame.pop(name).dropna().astype(str)
        if len(slipped := cells[cells.str.contains(r"\d")]):
            raise DataError(
                f"{table.source}: data row {slipped.index[0] + 1} has more values than the header has names; "
                "name every column, and quote numbers or text that hold the separator" + table.header_hint
            )
