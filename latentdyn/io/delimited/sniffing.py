"""The layout of delimited text, judged from its first lines."""

import csv
import itertools
import re
import statistics
from collections import Counter
from dataclasses import dataclass, field

from latentdyn.errors import DataError
from latentdyn.io.numbers import NUMBER
from latentdyn.io.roles import names_part_of_time
from latentdyn.io.table import spell_option
from latentdyn.io.times.spelling import LOOKS_LIKE_TIME

SPACES = r"\s+"
FEW_LABELS = 4  # lines of text; with more of them, lines of numbers among them are settings and not data
COMMENT = ("#", "//", "%")
SETTING = re.compile(r"\s*(\[[^\]]*\]\s*$|[^\W\d][^,;\t|]*(=|: )[^,;\t|]*$)")  # or a section of settings


@dataclass
class TextLayout:
    """`start` is the number of lines before the first row of data. The names are on the line `header`, if on any."""

    separator: str
    names: list[str]
    start: int
    units: list[str] = field(default_factory=list)
    header: int | None = None


def split(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def is_value(cell: str) -> bool:
    """Whether a cell holds a number or a time."""
    return bool(NUMBER.fullmatch(cell.lstrip("<>")) or LOOKS_LIKE_TIME.match(cell))


def _filled(row: list[str]) -> list[str]:
    return [cell for cell in row if cell.strip(",;")]


def _separator(body: list[str]) -> str:
    """Of the marks that split nearly every line, the one that leaves the most cells as clean values."""
    scores = {}
    for mark in "\t;|,":
        rows = [split(line, mark) for line in body]
        if sum(len(row) > 1 for row in rows) > 0.6 * len(rows):
            cells = [cell for row in rows for cell in _filled(row)]
            scores[mark] = sum(map(is_value, cells)) / max(len(cells), 1)
    spaced = [split(line, SPACES) for line in body]
    only_decimals = all(re.fullmatch(r"[+-]?\d+,\d+", cell) for row in spaced for cell in row if "," in cell)
    if scores and not (list(scores) == [","] and only_decimals and min(map(len, spaced)) > 1):
        return max(scores, key=scores.__getitem__)
    return "," if all(len(row) < 2 or _is_one_time(line, row) for line, row in zip(body, spaced)) else SPACES


def _is_one_time(line: str, tokens: list[str]) -> bool:
    """Whether a line is one time with spaces in it, and not a time that readings follow."""
    last = max((k for k, token in enumerate(tokens) if LOOKS_LIKE_TIME.match(token)), default=len(tokens))
    readings = [
        token for token in tokens[last + 1 :] if NUMBER.fullmatch(token) and not re.fullmatch(r"[+-]\d{4}", token)
    ]
    return bool(LOOKS_LIKE_TIME.fullmatch(line.strip('" '))) and not readings


def _digit_share(line: str) -> float:
    """The share of a line's words and cells that start as numbers do."""
    cells = re.findall(r'[^\s,;|"]+', line)
    return sum(bool(re.match(r"[-+<>.]*\d", cell)) for cell in cells) / max(len(cells), 1)


def _used(lines: list[str]) -> list[int]:
    """The lines that are neither blank nor comments."""
    return [k for k, line in enumerate(lines) if line.strip(' \t,;|"') and not line.lstrip('"').startswith(COMMENT)]


def _last_rows(lines: list[str], source: str, header: int | None) -> list[int]:
    """Some late lines that are surely rows of data."""
    numeric = [k for k in _used(lines) if k >= (header or 0) and re.search(r"(?<![^\W\d])\d", lines[k])]
    if not numeric:
        raise DataError(f"{source} has no rows of data; check that it is the right file, and complete")
    delimited = [k for k in numeric if re.match(r'[\s",;|]*[-+.]?\d[^,;|\t]*[,;|\t]', lines[k])]
    closing = [k for k in numeric if delimited and k > delimited[-1]]
    if len(delimited) > FEW_LABELS and all(re.match(r"\s*[^\W\d][^,;|\t]*$", lines[k]) for k in closing):
        numeric = numeric[: len(numeric) - len(closing)]  # An instrument's report follows the rows.
    usual = statistics.median(_digit_share(lines[k]) for k in numeric[-9:])
    like_data = [k for k in numeric[-200:] if _digit_share(lines[k]) >= 0.6 * usual]
    tail = like_data[len(like_data) // 2 :]
    widths = Counter(len(re.findall(r"[,;|\t]", lines[k])) for k in tail[-9:])
    return tail[-9:] if len(re.findall(r"[,;|\t]", lines[tail[len(tail) // 2]])) not in widths else tail


def separator_of(lines: list[str], source: str) -> str:
    """What separates the cells of the rows of data."""
    return _separator([lines[k] for k in _last_rows(lines, source, None)])


def sniff(lines: list[str], source: str, header: int | None = None) -> TextLayout:
    """The layout of one table. Titles and settings may stand above the names, and units between them and the data.

    `header` is the number of the line of names, counted from 1, if the user gave it; 0 says that there is none.
    """
    if header is not None and not (isinstance(header, int) and 0 <= header < len(lines)):
        raise DataError(
            f"{spell_option('header')} must be the number of a line above the data of {source}, got {header!r}"
        )
    used = _used(lines)
    tail = _last_rows(lines, source, header)
    separator = _separator([lines[k] for k in tail])
    rows = {k: split(lines[k], separator) for k in range(tail[-1] + 1)}
    width = Counter(len(rows[k]) for k in tail).most_common(1)[0][0]
    shares = [sum(len(rows[k]) > c and is_value(rows[k][c]) for k in tail) / len(tail) for c in range(width)]
    key = next(c for c, share in enumerate(shares) if share >= 0.9 * max(shares))
    filled = max(len(_filled(rows[k])) for k in tail)

    def is_data(k: int) -> bool:
        return len(rows[k]) > key and is_value(rows[k][key]) and 2 * len(rows[k]) > width

    body = [k for k in used if k in rows and k >= (header or 0)]
    runs = [k for i, k in enumerate(body) if all(map(is_data, body[i : i + 3]))]
    # Settings may look like data too, so the table starts after the last line that is plainly its header.
    heads = [
        k for k in body if k < tail[-1] and len(_filled(rows[k])) >= max(filled, 2) and not any(map(is_value, rows[k]))
    ]
    repeated = bool(heads) and any(rows[k] == rows[heads[-1]] for k in heads[:-1])
    follows_settings = (
        heads
        and runs
        and runs[-1] > heads[-1]
        and any(2 * sum(map(is_value, rows[k])) >= len(rows[k]) for k in body if k < heads[-1])
        and sum(not is_data(k) for k in body if k < heads[-1]) > FEW_LABELS
    )
    settings_end = heads[-1] if follows_settings and not repeated else -1
    start = next((k for k in runs if k > settings_end), tail[0])
    above = [k for k in range(start) if _filled(rows[k]) and not is_data(k)]
    for k in [header - 1] if header else [k for k in above[-3:] if k not in used]:
        rows[k] = split(lines[k].lstrip("#/% ") if k not in used else lines[k], separator)
    commented = [k for k in above[-1:] if k not in used and len(rows[k]) == width]
    plain = [k for k in above if k in used and k >= settings_end and not SETTING.match(lines[k])]
    sections = [k for k in above if k in used and SETTING.match(lines[k]) and ": " not in lines[k]]
    if separator == SPACES:  # Any sentence among the settings would pass for names.
        plain = [k for k in plain if k > max(sections, default=-1)]
    names = _header(plain, commented, rows, width, filled) if header is None else header - 1
    if names is None or names < 0:
        return TextLayout(separator, [""] * width, start)
    between = [k for k in range(names + 1, start) if _filled(rows[k]) and k in used]

    def is_label(k: int) -> bool:
        few_values = 3 * sum(map(is_value, rows[k][:filled])) <= len(_filled(rows[k]))
        return few_values and not is_data(k) and not SETTING.match(lines[k])

    labels = list(itertools.takewhile(is_label, between[:3]))
    units = rows[labels[0]] if labels else []
    if separator == SPACES and len(units) > len(rows[names]):  # A unit has a space in it.
        units = re.split(r"\s{2,}", lines[labels[0]].strip())
    return TextLayout(separator, rows[names], max([names, *labels]) + 1, units, names)


def _header(plain: list[int], commented: list[int], rows: dict[int, list[str]], width: int, filled: int) -> int | None:
    """Of the last lines of text, one as wide as the data that names a time; the fullest and first among equals."""
    wide = [k for k in plain[-6:] if len(_filled(rows[k])) >= min(filled / 2, filled - 1)]

    def rank(k: int) -> tuple[int, bool, int, int, int]:
        cells = _filled(rows[k])
        fits = min(width, filled) - 1 <= len(cells) <= max(width, filled) + 1
        return (
            2 * fits + any(map(names_part_of_time, cells)),
            k in plain,
            min(len(cells), filled),
            -sum(map(is_value, cells)),
            -k,
        )

    return max(wide + commented, key=rank, default=None)
