"""The cells of one line of delimited text, and what they hold."""

import csv
import re

from latentdyn.io.numbers import NUMBER
from latentdyn.io.times.spelling import LOOKS_LIKE_TIME

SPACES = r"\s+"  # the separator of columns that are aligned by spaces
COMMENT = ("#", "//", "%")
SETTING_LINE = re.compile(r"\s*(\[[^\]]*\]\s*$|[^\W\d][^,;\t|]*(=|: )[^,;\t|]*$)")  # name = value, or a [section]


def split(line: str, separator: str) -> list[str]:
    """The cells of a line, without their quotes and the spaces around them."""
    if separator == SPACES:
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def is_value(cell: str) -> bool:
    """Whether a cell holds a number or a time."""
    return bool(NUMBER.fullmatch(cell.lstrip("<>")) or LOOKS_LIKE_TIME.match(cell))


def count_values(row: list[str]) -> int:
    """How many of the cells hold a number or a time."""
    return sum(map(is_value, row))


def filled_cells(row: list[str]) -> list[str]:
    """Those that are not blank. A spreadsheet pads short lines with separators."""
    return [cell for cell in row if cell.strip(",;")]


def used_lines(lines: list[str]) -> list[int]:
    """The numbers of the lines that are neither blank nor comments."""
    return [k for k, line in enumerate(lines) if line.strip(' \t,;|"') and not line.lstrip('"').startswith(COMMENT)]
