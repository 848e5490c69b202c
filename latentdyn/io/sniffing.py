"""The layout of delimited text, judged from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, field

from latentdyn.errors import DataError
from latentdyn.io.numbers import NUMBER
from latentdyn.io.roles import names_time
from latentdyn.io.times import LOOKS_LIKE_TIME

SPACES = r"\s+"
COMMENT = ("#", "//", "%")


@dataclass
class Layout:
    """`start` is the number of lines before the first row of data. The columns in `verbatim` stay text."""

    separator: str
    names: list[str]
    start: int
    units: list[str] = field(default_factory=list)
    verbatim: tuple[str, ...] = ()


def split(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or LOOKS_LIKE_TIME.match(cell))


def _filled(row: list[str]) -> list[str]:
    return [cell for cell in row if cell.strip(",;")]


def _separator(body: list[str]) -> str:
    """Of the marks that split nearly every line, the one that leaves the most cells as clean values."""
    scores = {}
    for mark in "\t;|,":
        rows = [split(line, mark) for line in body]
        if sum(len(row) > 1 for row in rows) > 0.6 * len(rows):
            cells = [cell for row in rows for cell in _filled(row)]
            scores[mark] = sum(map(_is_value, cells)) / max(len(cells), 1)
    spaced = [split(line, SPACES) for line in body]
    only_decimals = all(re.fullmatch(r"[+-]?\d+,\d+", cell) for row in spaced for cell in row if "," in cell)
    if scores and not (list(scores) == [","] and only_decimals and min(map(len, spaced)) > 1):
        return max(scores, key=scores.__getitem__)
    one_column = all(LOOKS_LIKE_TIME.fullmatch(line.strip('" ')) or len(row) < 2 for line, row in zip(body, spaced))
    return "," if one_column else SPACES


def sniff(lines: list[str], source: str) -> Layout:
    """Titles and comments may stand above the names, and units between them and the data."""
    used = [k for k, line in enumerate(lines) if line.strip(' \t,;|"') and not line.lstrip('"').startswith(COMMENT)]
    numeric = [k for k in used if re.search(r"(?<![^\W\d])\d", lines[k])]
    if not numeric:
        raise DataError(f"{source} has no rows of data; check that it is the right file, and complete")
    tail = numeric[len(numeric) // 2 :][-100:]
    separator = _separator([lines[k] for k in tail])
    rows = {k: split(lines[k], separator) for k in range(tail[-1] + 1)}
    width = Counter(len(rows[k]) for k in tail).most_common(1)[0][0]
    shares = [sum(len(rows[k]) > c and _is_value(rows[k][c]) for k in tail) / len(tail) for c in range(width)]
    key = next(c for c, share in enumerate(shares) if share >= 0.9 * max(shares))
    filled = max(len(_filled(rows[k])) for k in tail)

    def is_data(k: int) -> bool:
        return len(rows[k]) > key and _is_value(rows[k][key]) and 2 * len(rows[k]) > width

    body = [k for k in used if k in rows]
    start = next((k for i, k in enumerate(body) if all(map(is_data, body[i : i + 3]))), tail[0])
    above = [k for k in range(start) if _filled(rows[k]) and not is_data(k)]
    header = _header([k for k in above if k in used], rows, filled) if above else None
    if header is None and above and len(split(lines[above[-1]].lstrip("#/% "), separator)) == width:
        header = above[-1]
        rows[header] = split(lines[header].lstrip("#/% "), separator)
    if header is None:
        return Layout(separator, [""] * width, start)
    between = [k for k in range(header + 1, start) if _filled(rows[k]) and k in used]
    labels = [k for k in between[:3] if 3 * sum(map(_is_value, rows[k])) <= len(_filled(rows[k])) and not is_data(k)]
    labels = [k for k, expected in zip(labels, between) if k == expected]
    return Layout(separator, rows[header], max([header, *labels]) + 1, rows[labels[0]] if labels else [])


def _header(candidates: list[int], rows: dict[int, list[str]], filled: int) -> int | None:
    """The fullest of the last lines of text; among equals one that names a time, or else the first."""
    wide = [k for k in candidates[-6:] if len(_filled(rows[k])) >= min(filled / 2, filled - 1)]

    def rank(k: int) -> tuple[int, bool, int, int]:
        cells = _filled(rows[k])
        return min(len(cells), filled), any(map(names_time, cells)), -sum(map(_is_value, cells)), -k

    return max(wide, key=rank, default=None)
