"""Text in which time runs along a row, turned so that it runs down a column."""

import csv
import io
import itertools

import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.delimited.blocks import Block
from latentdyn.io.delimited.cells import SPACES, is_value, split
from latentdyn.io.delimited.sniffing import TextLayout
from latentdyn.io.numbers import parsed
from latentdyn.io.table import Table, spell_option
from latentdyn.io.times.spelling import DURATION, LOOKS_LIKE_TIME

Row = list[str]
FEWEST_TIMES = 4  # in a row that is not called a time
JUDGED_LINES = 400  # from which the direction of time is judged


def _rows_of_times(rows: list[Row]) -> dict[int, int]:
    """By the number of each row of times, the place of its first time."""
    return {number: first for number, row in enumerate(rows) if (first := _first_time(row, False)) is not None}


def _first_time(row: Row, any_label: bool) -> int | None:
    """Where the times begin, if the row has labels and then dates, or rising numbers that it calls times.

    With `any_label`, the numbers need not be called so. Times may start anew along the row, for another read.
    """
    cells = list(itertools.dropwhile(lambda cell: not cell, reversed(row)))[::-1]
    times = list(itertools.takewhile(lambda cell: is_value(cell) or DURATION.fullmatch(cell), reversed(cells)))[::-1]
    first = len(cells) - len(times)
    if not first or len(times) < 2:
        return None
    is_named = any_label or roles.names_part_of_time(_last_label(cells, first))
    read = times[: _starts(times)[1]]
    if len(set(read)) < len(read) or len(read) < (2 if is_named else FEWEST_TIMES):
        return None
    if all(map(LOOKS_LIKE_TIME.match, times)) or all(map(DURATION.fullmatch, times)):
        return first
    if not is_named:
        return None
    texts = pd.Series(read, dtype=object)
    return first if any(parsed(texts, decimal).is_monotonic_increasing for decimal in ".,") else None


def _last_label(row: Row, first: int) -> str:
    return next(filter(None, reversed(row[:first])), "")


def _starts(times: Row) -> list[int]:
    """Where each read begins in a row of times, and where the last one ends."""
    return [*(place for place, time in enumerate(times) if time == times[0]), len(times)]


def runs_across(lines: list[str], separator: str) -> bool:
    """Whether the first lines hold a row of times, with labelled rows of readings below it and no row of names.

    Under a header such as "time,400,410,420", rows that open with a number are those of an ordinary table.
    """
    rows = [split(line, separator) for line in lines[:JUDGED_LINES]]
    starts = _rows_of_times(rows)
    for number, first in starts.items():
        below = [rows[k] for k in _rows_below(rows, number, first, starts) if _holds_readings(rows[k], first)][:30]
        if not below or any(map(LOOKS_LIKE_TIME.match, below[0])):
            continue
        count = sum(map(bool, rows[number][first:]))
        has_words = LOOKS_LIKE_TIME.match(rows[number][first]) or not all(map(is_value, below[0][:first]))
        are_distinct = len({tuple(row[:first]) for row in below}) == len(below)
        are_enough = count >= FEWEST_TIMES or roles.is_well(below[-1][0])
        if has_words and are_distinct and are_enough and len(below[0]) >= first + count - 1:
            return True
    return False


def _holds_readings(row: Row, first: int) -> bool:
    return any(row[:first]) and sum(map(is_value, row[first:])) > 1


def turned_blocks(lines: list[str], separator: str, aside: Table) -> list[Block]:
    """A block for each row of times and each read along it. Notes in `aside` name what is left out."""
    rows = [split(line, separator) for line in lines]
    starts = _rows_of_times(rows) or _unnamed_times(rows, aside.source)
    blocks = []
    done = 0
    for number, first in starts.items():
        if number < done or not (below := _rows_below(rows, number, first, starts)):
            continue
        top = next((k for k in range(number, done, -1) if not _holds_readings(rows[k - 1], first)), done)
        _name_lines_without_time(rows, done, top, aside)
        headings = next((row for row in reversed(rows[done:top]) if any(row)), [])
        title, above = _without_counters(rows[top:number], first, aside)
        turned = _turned(rows[number], above + [rows[k] for k in below], first, aside)
        for place, table in turned.items():
            heading = headings[place] if headings[place:] and len(turned) > 1 else ""
            blocks.append(_block(lines[done:top], done, table, separator, heading or title))
        done = below[-1] + 1
    if not blocks:
        raise DataError(f"{aside.source} has no labelled rows of readings below its row of times; label each")
    _name_lines_without_time(rows, done, len(rows), aside)
    if any(map(any, rows[done:])):
        aside.notes.append(f"lines {done + 1} to {len(rows)} follow the last table, and are left out")
    return blocks


def _unnamed_times(rows: list[Row], source: str) -> dict[int, int]:
    """The first row that has numbers, as the row of times. Under a row of names, it is a row of readings."""
    for number, row in enumerate(rows):
        if (first := _first_time(row, True)) is not None:
            before = [earlier for earlier in rows[:number] if any(earlier)]
            if not before or sum(map(bool, before[-1][first:])) < 2:
                return {number: first}
            break
    raise DataError(
        f"{source} has no row of a label and rising times above its readings, which {spell_option('transpose')} "
        "needs; put one there that opens with 'time'"
    )


def _rows_below(rows: list[Row], times: int, first: int, starts: dict[int, int]) -> list[int]:
    """The numbers of the labelled rows that belong to the row of `times`. A blank line may lie between two of them."""
    own: list[int] = []
    after_gap = False
    for number in range(times + 1, len(rows)):
        row = rows[number]
        if not any(row):
            after_gap = True
            continue
        opens_next = number in starts or (number + 1 in starts and _counts_cycles(row, first))
        has_readings = _holds_readings(row, first)
        lacks_label = not any(row[:first]) and number > times + 1  # Temperatures may follow the times without one.
        if opens_next or lacks_label or (not has_readings and (after_gap or _is_setting(row))):
            break
        own.append(number)
        after_gap = False
    while own and not any(rows[own[-1]][first:]) and not roles.is_well(rows[own[-1]][0]):  # the next table's title
        del own[-1]
    return own


def _is_setting(row: Row) -> bool:
    return row[0].endswith(":") or (roles.names_time(row[0]) and any(map(LOOKS_LIKE_TIME.match, row)))


def _counts_cycles(row: Row, first: int) -> bool:
    cells = [cell for cell in row[first:] if cell]
    return len(cells) > 1 and cells == [str(number + 1) for number in range(len(cells))]


def _without_counters(rows: list[Row], first: int, aside: Table) -> tuple[str, list[Row]]:
    """Of the `rows` above the times, those that do not count the cycles; and the well whose name such a count has."""
    labels = [" ".join(row[:first]).strip() for row in rows if _counts_cycles(row, first)]
    if labels and (note := "the rows that count the cycles are left out") not in aside.notes:
        aside.notes.append(note)
    return next(filter(roles.is_well, labels), ""), [row for row in rows if not _counts_cycles(row, first)]


def _name_lines_without_time(rows: list[Row], start: int, stop: int, aside: Table) -> None:
    """Warn of rows of numbers between the tables, as they may be readings."""
    numeric = [k for k in range(start, stop) if sum(map(is_value, rows[k])) >= FEWEST_TIMES]
    if len(numeric) > 1:
        aside.lose(f"lines {numeric[0] + 1} to {numeric[-1] + 1} have no row of times above them, and are left out")


def _turned(times: Row, readings: list[Row], first: int, aside: Table) -> dict[int, list[Row]]:
    """By the column where it starts, each read as a header and rows."""
    time = _last_label(times, first) if roles.names_time(_last_label(times, first)) else "time"
    header = [time, *_names([row[:first] for row in readings], aside)]
    columns = [
        list(cells) for cells in itertools.zip_longest(*(row[first:] for row in (times, *readings)), fillvalue="")
    ]
    starts = [*_starts(times[first:])[:-1], len(columns)]
    return {first + start: [header, *filter(any, columns[start:stop])] for start, stop in itertools.pairwise(starts)}


def _names(labels: list[Row], aside: Table) -> Row:
    """A name for each row from its `labels`. A well's letter and number are joined; words do without numbers."""
    if all(len(row) > 1 and roles.is_well(row[0] + row[1]) for row in labels):
        labels = [[row[0] + row[1], *row[2:]] for row in labels]
    names = ["/".join(cell for cell in row if cell and not is_value(cell)) for row in labels]
    if len(set(names) - {""}) < sum(map(any, labels)):
        return [name if row == [name] else f"row {'/'.join(filter(None, row))}" for name, row in zip(names, labels)]
    if count := sum(is_value(cell) for row in labels for cell in row):
        aside.notes.append(f"{count} numbers among the labels of the rows are left out")
    return names


def _block(above: list[str], first_line: int, table: list[Row], separator: str, title: str) -> Block:
    """A turned `table` as text, under the lines that stood `above` it."""
    separator = "\t" if separator == SPACES else separator
    text = io.StringIO()
    text.writelines(f"{line}\n" for line in above)
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(table)
    return Block(text.getvalue(), first_line, TextLayout(separator, table[0], len(above) + 1, header=len(above)), title)
