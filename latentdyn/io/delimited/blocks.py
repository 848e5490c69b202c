"""The blocks of a text file: runs of rows of one shape, each with the lines above it."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from latentdyn.io.delimited.sniffing import COMMENT, SPACES, is_value, split
from latentdyn.io.times.spelling import LOOKS_LIKE_TIME

FEWEST_ROWS = 3  # of one shape, that make a table; fewer may be settings
MOST_BLOCKS = 300  # beyond these, the header is taken to repeat on each page of one table
NEARBY_BYTES, NEARBY_LINES = 60_000, 100


class _Shape(NamedTuple):
    """A row's `width`, the `place` of its first value, and the `labels` before that; None if the value is a time."""

    width: int
    place: int
    labels: tuple[str, ...] | None


def _shape(line: bytes, separator: str) -> _Shape | None:
    """The shape of a line that has a time or two numbers."""
    text = line.decode(errors="ignore").rstrip("\r")
    cells = [] if text.startswith(COMMENT) else split(text, separator)
    places = [place for place, cell in enumerate(cells) if is_value(cell)]
    if len(places) < 2:
        return None
    return _Shape(len(cells), places[0], None if LOOKS_LIKE_TIME.match(cells[places[0]]) else tuple(cells[: places[0]]))


def _first_rows(shapes: list[_Shape | None]) -> int | None:
    """Where the first run of rows of one shape begins."""
    runs = range(len(shapes) - FEWEST_ROWS + 1)
    return next((k for k in runs if shapes[k] and len(set(shapes[k : k + FEWEST_ROWS])) == 1), None)


def _lines_of_words(raw: bytes, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The start and the filled cells of each line that could be a header. A pattern finds them quickly in long text."""
    mark = rb"[ \t]" if separator == SPACES else re.escape(separator.encode())
    number = rb'[ "]*[-+<>]?[.,]?\d[-+\d.,:/TZeE ]*?["\r ]*(?:%s|\n|$)' % mark
    words = rb"(?!%s|[^\n]*?%s%s)([^\n]+)" % (number, mark, number)
    for match in filter(None, itertools.chain([re.match(words, raw)], re.finditer(rb"\n" + words, raw))):
        text = match[1].decode().rstrip("\r")
        cells = [cell for cell in split(text, separator) if cell]
        if len(cells) > 1 and not text.startswith(("# ", "#\t", "//", "%")) and not any(map(is_value, cells)):
            yield match.start(1), cells


def blocks(raw: bytes, separator: str) -> list[bytes]:
    """The text, cut after the last row of each table that another one follows.

    A table opens with a line of words, above a run of rows or starting as an earlier header did.
    """
    cuts, first_names, earlier = [0], set(), None
    for start, names in _lines_of_words(raw, separator):
        below = [
            _shape(line, separator) for line in raw[start : start + NEARBY_BYTES].split(b"\n", 9)[1:9] if line.strip()
        ]
        run = _first_rows(below)
        shape = below[run] if run is not None and run < 4 else None
        if names[0] not in first_names and not (shape and shape.width <= 2 * len(names) <= 4 * shape.width):
            continue
        first_names.add(names[0])
        above = _lines_above(raw, cuts[-1], start)
        shapes = [_shape(line, separator) for line in above]
        last = shapes.index(earlier) if earlier is not None and earlier in shapes else _first_rows(shapes)
        if last is not None:
            while last and (later := shapes[last - 1]) and later.place == getattr(shapes[last], "place", None):
                last -= 1
            cuts.append(start - sum(len(line) + 1 for line in above[:last]))
        earlier = shape or next(filter(None, below), None)
        if len(cuts) > MOST_BLOCKS:
            return [raw]
    return [raw[start:stop] for start, stop in itertools.pairwise([*cuts, len(raw)])]


def _lines_above(raw: bytes, first: int, start: int) -> list[bytes]:
    """The whole lines between the bytes `first` and `start`, the nearest first."""
    near = max(first, start - NEARBY_BYTES)
    return raw[near:start].split(b"\n")[near > first : -1][::-1][:NEARBY_LINES]
