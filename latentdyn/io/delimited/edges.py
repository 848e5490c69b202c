"""What stands in the body of a table and is no data: labels, comments, a footer, a cut line, stray cells."""

import re

from latentdyn.errors import DataError
from latentdyn.io.delimited.cells import SPACES, is_value, split
from latentdyn.io.delimited.sniffing import TextLayout
from latentdyn.io.delimited.tally import Tally
from latentdyn.io.numbers import is_text
from latentdyn.io.table import Table

LONGEST_FOOTER = 40  # lines of several cells
TAIL_CHARACTERS = 20_000  # at the end of a table, within which a footer is looked for
SETTING_ROWS = 30  # at most, beside which settings stand
LABEL_LINE = re.compile(r"([A-Za-z][^\n,;\t|:=]*?) *[:=] +([^\s,;|]+)[,;\t| ]*(?=\n|$)")


def with_labels_as_column(body: str, layout: TextLayout) -> str:
    """The rows. A line such as "Date: 2024-05-01" gives those below it a first cell, and the `layout` its name."""
    opening = LABEL_LINE.match(body[:1000].lstrip())
    if opening is None or not any(layout.names):
        return body
    mark = " " if layout.separator == SPACES else layout.separator
    lines = []
    for line in body.split("\n"):
        if (label := LABEL_LINE.match(line)) and label[1] == opening[1]:
            opening = label
        else:
            lines.append(opening[2] + mark + line if line.strip(" \t,;") else "")
    layout.names.insert(0, opening[1])
    layout.units[:0] = [""] if layout.units else []
    return "\n".join(lines)


def without_comments(body: str, layout: TextLayout, tally: Tally) -> str:
    """The rows without lines that open with #. Where rows open with a label, "#2,2024-01-01,5.1" is a row too."""
    if "#" not in body:
        return body
    first = re.search(r"(?m)^[^#\s].*", body)
    cells = split(first[0], layout.separator) if first else ["0"]
    comments = []

    def kept(line: re.Match[str]) -> str:
        own = split(line[0], layout.separator)
        if not is_value(cells[0]) and len(own) == len(cells) and any(map(is_value, own[1:])):
            return line[0]
        comments.append(line[0])
        return ""

    body = re.sub(r"(?m)^#(?!N/A).*", kept, body)
    if comments:
        tally.leave_out(
            comments, f"{len(comments)} comments among the rows are left out, the first {comments[0][:60]!r}"
        )
    return body


def without_footer(body: str, layout: TextLayout, tally: Tally) -> str:
    """The rows without closing lines of words, if all the others open with a value."""
    lines = body[-TAIL_CHARACTERS:].split("\n")[1:]
    rows = [split(line, layout.separator) for line in lines]
    openings = [next(filter(None, cells), "") for cells in rows]
    opened = [k for k, cell in enumerate(openings) if is_value(cell)]
    if not opened or len(opened) < sum(map(bool, openings[: opened[-1]])) / 1.5:
        return body
    footer = [cells for cells in rows[opened[-1] + 1 :] if any(cells)]
    if not footer or sum(sum(map(bool, cells)) > 1 for cells in footer) > min(LONGEST_FOOTER, len(opened)):
        return body
    if any(cell[:1].isdigit() for cell in openings[opened[-1] + 1 :]):
        return body
    if _are_labelled_rows(footer, rows[opened[-1]]):
        return body
    closing = lines[opened[-1] + 1 :]
    note = f"{len(footer)} closing lines are left out, the first {' '.join(footer[0]).strip()[:60]!r}"
    like_rows = any(2 * sum(map(is_value, cells)) >= len(layout.names) for cells in footer if cells[0][:1] != "#")
    tally.leave_out(closing, note, costly=like_rows)
    return body[: len(body) - len("\n".join(closing))]


def _are_labelled_rows(lines: list[list[str]], last_row: list[str]) -> bool:
    """Whether closing lines have their values where a row has, and share labels, as the rows of a well "B7" do."""
    places = [is_value(cell) for cell in last_row[1:]]
    alike = [cells[0] for cells in lines if any(places) and [is_value(cell) for cell in cells[1:]] == places]
    return len(set(alike)) < len(alike)


def without_cut_line(body: str, layout: TextLayout, tally: Tally) -> str:
    """A last line with no end, and fewer cells or fewer decimals than those before it, was cut short."""
    *before, last = body[-TAIL_CHARACTERS:].split("\n")
    rows = [split(line, layout.separator) for line in before[1:][-30:] if line.strip()]
    if not last.strip() or not rows:
        return body
    cells = split(last, layout.separator)
    *usual, decimals = (len(row[-1].partition(tally.table.decimal)[2]) for row in (*rows, cells))
    clipped = len(rows) > 8 and len(set(usual)) == 1 and cells[-1] and decimals < usual[0]
    if clipped or last.count('"') % 2 or len(cells) < min(map(len, rows)):
        tally.leave_out([last], f"the last line is cut short and is left out: {last[:60]!r}", costly=True)
        return body[: -len(last)]
    return body


def drop_surplus(table: Table, named: int) -> None:
    """Cells beyond the header may be stray separators, but numbers there mean that the columns have slipped."""
    for name in table.frame.columns[named:]:
        cells = table.frame[name].dropna().astype(str)
        if len(slipped := cells[cells.str.contains(r"\d")]):
            raise DataError(
                f"{table.source}: data row {slipped.index[0] + 1} has more values than the header has names; "
                "name every column, and quote numbers or text that hold the separator" + table.header_hint
            )
        if len(cells):
            table.drop_columns([name], f"{len(cells)} cells of words beyond the last named column are left out")
        else:
            del table.frame[name]


def drop_settings(table: Table) -> None:
    """Drop an instrument's settings that stand beside the first rows: distinct words, and values next to them.

    Their columns have no names. Under names, the same look is that of remarks beside a few samples.
    """
    frame = table.frame
    for key, value in zip(frame, frame.columns[1:]) if len(frame) > SETTING_ROWS else ():
        keys = frame[key].head(SETTING_ROWS).dropna()
        if not re.fullmatch(r"column \d+", value):
            continue
        if not (is_text(keys) and len(keys) > 2 and keys.is_unique and not keys.astype(str).map(is_value).any()):
            continue
        if frame[key].count() == len(keys) and frame[value][frame[key].isna()].isna().all():
            present = [name for name in (key, value) if name in table.frame]
            table.drop_columns(present, f"{key!r} and {value!r} hold settings beside the data, and are left out")
