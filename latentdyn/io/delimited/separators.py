"""Which lines of a text are surely rows of data, and what separates their cells.

Titles and settings stand at the top of a file, so both questions are put to its later lines.
"""

import re
import statistics

from latentdyn.errors import DataError
from latentdyn.io.delimited.cells import SPACES, count_values, filled_cells, split, used_lines
from latentdyn.io.numbers import NUMBER
from latentdyn.io.times.spelling import LOOKS_LIKE_TIME

MARKS = "\t;|,"  # that may separate cells; the earlier one wins a tie, because a comma may also mark decimals
SPLIT_SHARE = 0.6  # of the rows, that a mark must split to be their separator
FEW_LINES = 4  # More lines of one kind than this are a part of the file, and no accident.
LATE_LINES = 200  # among which rows of data are looked for
LAST_LINES = 9  # that show what a usual row is like; there are more of them than a footer has
NUMERIC_ENOUGH = 0.6  # of a usual row's share of numbers, that a row of data has at least

HAS_NUMBER = re.compile(r"(?<![^\W\d])\d")  # a digit that is no part of a word
OPENS_WITH_NUMERIC_CELL = re.compile(r'[\s",;|]*[-+.]?\d[^,;|\t]*[,;|\t]')
SENTENCE = re.compile(r"\s*[^\W\d][^,;|\t]*$")  # words without a separator
DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+")
UTC_OFFSET = re.compile(r"[+-]\d{4}")


def _numeric_share(line: str) -> float:
    """The share of a line's words and cells that start as numbers do."""
    cells = re.findall(r'[^\s,;|"]+', line)
    return sum(bool(re.match(r"[-+<>.]*\d", cell)) for cell in cells) / max(len(cells), 1)


def _count_marks(line: str) -> int:
    return sum(line.count(mark) for mark in MARKS)


def _without_report(lines: list[str], numeric: list[int]) -> list[int]:
    """The `numeric` lines, less the sentences with which an instrument closes its delimited rows."""
    delimited = [k for k in numeric if OPENS_WITH_NUMERIC_CELL.match(lines[k])]
    if len(delimited) <= FEW_LINES:
        return numeric
    is_report = all(SENTENCE.match(lines[k]) for k in numeric if k > delimited[-1])
    return [k for k in numeric if k <= delimited[-1]] if is_report else numeric


def sure_rows(lines: list[str], source: str, first: int = 0) -> list[int]:
    """The numbers of some late lines, from the `first` on, that are surely rows of data."""
    numeric = [k for k in used_lines(lines) if k >= first and HAS_NUMBER.search(lines[k])]
    if not numeric:
        raise DataError(f"{source} has no rows of data; check that it is the right file, and complete")
    numeric = _without_report(lines, numeric)
    usual_share = statistics.median(_numeric_share(lines[k]) for k in numeric[-LAST_LINES:])
    like_data = [k for k in numeric[-LATE_LINES:] if _numeric_share(lines[k]) >= NUMERIC_ENOUGH * usual_share]
    later_half = like_data[len(like_data) // 2 :]

    # After a long list of settings, even the middle of the later half may be a setting.
    last = later_half[-LAST_LINES:]
    middle = later_half[len(later_half) // 2]
    return later_half if _count_marks(lines[middle]) in {_count_marks(lines[k]) for k in last} else last


def _is_one_time(line: str, words: list[str]) -> bool:
    """Whether a line is one time with spaces in it, and not a time that readings follow."""
    last = max((k for k, word in enumerate(words) if LOOKS_LIKE_TIME.match(word)), default=len(words))
    has_readings = any(NUMBER.fullmatch(word) and not UTC_OFFSET.fullmatch(word) for word in words[last + 1 :])
    return bool(LOOKS_LIKE_TIME.fullmatch(line.strip('" '))) and not has_readings


def _value_shares(rows: list[str]) -> dict[str, float]:
    """By each mark that splits most of the rows, the share of the cells that it leaves as clean values."""
    shares = {}
    for mark in MARKS:
        split_rows = [split(row, mark) for row in rows]
        if sum(len(row) > 1 for row in split_rows) > SPLIT_SHARE * len(rows):
            cells = [cell for row in split_rows for cell in filled_cells(row)]
            shares[mark] = count_values(cells) / max(len(cells), 1)
    return shares


def separator_of(rows: list[str]) -> str:
    """What separates the cells of some rows of data."""
    shares = _value_shares(rows)
    spaced = [split(row, SPACES) for row in rows]
    commas_are_decimal = all(DECIMAL_COMMA.fullmatch(cell) for row in spaced for cell in row if "," in cell)
    if list(shares) == [","] and commas_are_decimal and min(map(len, spaced)) > 1:
        shares = {}  # The rows are like "1,5  2,25".
    if shares:
        return max(shares, key=shares.__getitem__)
    is_one_column = all(len(words) < 2 or _is_one_time(row, words) for row, words in zip(rows, spaced))
    return "," if is_one_column else SPACES
