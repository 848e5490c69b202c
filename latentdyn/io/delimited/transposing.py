"""Text in which time runs along a row, turned so that it runs down a column."""

import csv
import io
import itertools
from collections.abc import Sequence

import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.delimited.sniffing import SPACES, is_value, split
from latentdyn.io.table import spell_option
from latentdyn.io.times.spelling import LOOKS_LIKE_TIME

FEWEST_TIMES = 4


def _labels_before_times(cells: list[str], any_numbers: bool) -> int | None:
    """How many cells come before the times, if the row ends in dates or in rising numbers that it calls times."""
    while cells and not cells[-1]:
        cells = cells[:-1]
    times = list(itertools.takewhile(is_value, reversed(cells)))[::-1]
    labels = len(cells) - len(times)
    if len(times) < (2 if any_numbers else FEWEST_TIMES) or not labels or len(set(times)) < len(times):
        return None
    numbers = pd.to_numeric(pd.Series([time.replace(",", ".") for time in times]), errors="coerce")
    named = any_numbers or roles.names_part_of_time(cells[labels - 1])
    return labels if all(map(LOOKS_LIKE_TIME.match, times)) or (named and numbers.is_monotonic_increasing) else None


def runs_across(lines: list[str], separator: str) -> bool:
    """Whether the first lines hold a row of times, with labelled rows of readings below it and no row of names.

    Under a header such as "time,400,410,420", rows that open with a number are those of an ordinary table.
    """
    for number, line in enumerate(lines[:200]):
        if (labels := _labels_before_times(cells := split(line, separator), False)) is not None:
            below = [split(line, separator) for line in lines[number + 1 : number + 30]]
            rows = below[: next((k for k, row in enumerate(below) if not _holds_readings(row, labels)), None)]
            dated = any(LOOKS_LIKE_TIME.match(cell) for row in rows[:1] for cell in row)
            if (
                rows
                and not dated
                and (LOOKS_LIKE_TIME.match(cells[labels]) or not all(map(is_value, rows[0][:labels])))
                and len(rows[0]) >= len(cells) - 1
                and len({tuple(row[:labels]) for row in rows}) == len(rows)
            ):
                return True
    return False


def _holds_readings(cells: list[str], labels: int) -> bool:
    return any(cells[:labels]) and sum(map(is_value, cells[labels:])) > 1


def transposed(lines: list[str], separator: str, source: str) -> bytes:
    """The text with each such table turned. Other lines stay as they are."""
    rows, text, done = [split(line, separator) for line in lines], io.StringIO(), 0
    any_numbers = all(_labels_before_times(row, False) is None for row in rows[:200])
    writer = csv.writer(text, delimiter="\t" if separator == SPACES else separator, lineterminator="\n")
    for number, times in enumerate(rows):
        if number >= done and (labels := _labels_before_times(times, any_numbers)) is not None:
            first = next((k for k in range(number, done, -1) if not _holds_readings(rows[k - 1], labels)), done)
            stop = next((k for k in range(number + 1, len(rows)) if not any(rows[k][:labels])), len(rows))
            writer.writerows([*rows[done:first], *_turned(times, rows[first:number] + rows[number + 1 : stop], labels)])
            done = stop
    if not done:
        raise DataError(f"{source} has no row of a label and rising times, which {spell_option('transpose')} needs")
    writer.writerows(rows[done:])
    return text.getvalue().encode()


def _turned(times: list[str], readings: list[list[str]], labels: int) -> list[Sequence[str]]:
    """A header and the rows. A column is named by its row's labels, leaving out numbers if words are enough."""
    every = [[cell for cell in row[:labels] if cell] for row in readings]
    names = ["/".join(cell for cell in cells if not is_value(cell)) for cells in every]
    if len(set(names) - {""}) < len(names):
        names = [f"row {'/'.join(cells)}" for cells in every]
    time = times[labels - 1] if roles.names_time(times[labels - 1]) else "time"
    return [[time, *names], *itertools.zip_longest(*(row[labels:] for row in (times, *readings)), fillvalue="")]
