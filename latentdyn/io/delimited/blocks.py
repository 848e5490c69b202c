"""The blocks of a text file: runs of rows of one shape, each with the lines above it."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from latentdyn.io import roles
from latentdyn.io.delimited.cells import COMMENT, SPACES, is_value, split
from latentdyn.io.delimited.sniffing import TextLayout
from latentdyn.io.times.spelling import LOOKS_LIKE_TIME

FEWEST_BLOCK_ROWS = 3  # of one shape, that make a table; fewer may be settings
MOST_BLOCKS = 300  # beyond these, the header is taken to repeat on each page of one table
NEARBY_CHARACTERS = 200_000  # about the edge of a table, within which its header is looked for
NEARBY_LINES = 100  # likewise


class Block(NamedTuple):
    """The `text` of one table, above which its file has `first_line` lines. Its `layout` and `title` may be known."""

    text: str
    first_line: int
    layout: TextLayout | None = None
    title: str = ""


class _Shape(NamedTuple):
    """A row's `width`, the `place` of its first value, and the `labels` before that; None if the value is a time."""

    width: int
    place: int
    labels: tuple[str, ...] | None


def _shape(line: str, separator: str) -> _Shape | None:
    """The shape of a line that has a time or two numbers."""
    cells = [] if line.startswith(COMMENT) else split(line, separator)
    places = [place for place, cell in enumerate(cells) if is_value(cell)]
    if len(places) < 2:
        return None
    labels = tuple("well" if roles.is_well(cell) else cell for cell in cells[: places[0]])
    return _Shape(len(cells), places[0], None if LOOKS_LIKE_TIME.match(cells[places[0]]) else labels)


def _goes_on(line: str, shape: _Shape | None, separator: str) -> bool:
    """Whether a line is a row of the table whose rows have this `shape`, although it may have only one value."""
    cells = [] if line.startswith(COMMENT) else split(line, separator)
    places = [place for place, cell in enumerate(cells) if is_value(cell)]
    return shape is not None and places[:1] == [shape.place] and (len(places) > 1 or len(cells) == shape.width > 2)


def _first_rows(shapes: list[_Shape | None]) -> int | None:
    """Where the first run of rows of one shape begins."""
    runs = range(len(shapes) - FEWEST_BLOCK_ROWS + 1)
    return next((k for k in runs if shapes[k] and len(set(shapes[k : k + FEWEST_BLOCK_ROWS])) == 1), None)


def _lines_of_words(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The start and the filled cells of each line that could be a header. A pattern finds them quickly in long text."""
    mark = r"[ \t]" if separator == SPACES else re.escape(separator)
    number = rf'[ "]*[-+<>]?[.,]?\d[-+\d.,:/TZeE ]*?[" ]*(?:{mark}|\n|$)'
    # A separator within quotes opens no cell.
    plain = r'[^"\n]*?'
    quoted = r'"[^"\n]*"'
    words = rf"(?!{number}|{plain}{mark}{number}|(?:{plain}{quoted})+?{plain}{mark}{number})([^\n]+)"
    for match in filter(None, itertools.chain([re.match(words, text)], re.finditer(r"\n" + words, text))):
        cells = [cell for cell in split(match[1], separator) if cell]
        if len(cells) > 1 and not match[1].startswith(("# ", "#\t", "//", "%")) and not any(map(is_value, cells)):
            yield match.start(1), cells


def blocks(text: str, separator: str) -> list[Block]:
    """The text, cut after the last row of each table that another one follows.

    A table opens with a line of words, above a run of rows or starting as an earlier header did.
    """
    cuts = [0]
    first_names = set()
    earlier = None
    for start, names in _lines_of_words(text, separator):
        below = [
            _shape(line, separator)
            for line in text[start : start + NEARBY_CHARACTERS].split("\n", 9)[1:9]
            if line.strip()
        ]
        run = _first_rows(below)
        shape = below[run] if run is not None and run < 4 else None
        if names[0] not in first_names and not (shape and shape.width <= 2 * len(names) <= 4 * shape.width):
            continue
        first_names.add(names[0])
        above = _lines_above(text, cuts[-1], start)
        shapes = _shapes_above(above, separator)
        last = shapes.index(earlier) if earlier is not None and earlier in shapes else _first_rows(shapes)
        if last is not None:
            own = shapes[last]
            while last and _goes_on(above[last - 1], own, separator):
                last -= 1
            cuts.append(start - sum(len(line) + 1 for line in above[:last]))
        earlier = shape or next(filter(None, below), None)
        if len(cuts) > MOST_BLOCKS:
            return [Block(text, 0)]
    parts = [text[start:stop] for start, stop in itertools.pairwise([*cuts, len(text)])]
    first_lines = itertools.accumulate((part.count("\n") for part in parts[:-1]), initial=0)
    return [Block(part, first_line) for part, first_line in zip(parts, first_lines)]


def _shapes_above(lines: list[str], separator: str) -> list[_Shape | None]:
    """The shapes of the nearest `lines`. Those with one number alone, such as a cycle's, do not count as near."""
    shapes = []
    near = 0
    for line in lines:
        shapes.append(_shape(line, separator))
        near += not line.strip(' \t,;|"').isdigit()
        if near == NEARBY_LINES:
            break
    return shapes


def _lines_above(text: str, first: int, start: int) -> list[str]:
    """The whole lines between the characters `first` and `start`, the nearest first."""
    near = max(first, start - NEARBY_CHARACTERS)
    return text[near:start].split("\n")[near > first : -1][::-1]
