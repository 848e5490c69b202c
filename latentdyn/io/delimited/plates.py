"""What a plate reader writes beside its tables of times: matrices in the plate's shape, and cycles never read."""

import re
from typing import NoReturn

from latentdyn.errors import DataError
from latentdyn.io.table import Table

# A matrix has the numbers of the plate's columns above it, and the letters of its rows at the left.
COLUMN_NUMBERS = re.compile(r'\n[ "]*(?:<>)?(?:[ "]*[,;\t])+(?P<numbers>(?:[ "]*\d\d?[ "]*[,;\t\n]){3,})')
LETTERED_ROW = re.compile(r'[ ",;\t]*[A-P][ "]*[,;\t]')
FURTHER_ROW = re.compile(r'[ "]*[,;\t].*\w')  # of the same letter, for another read
SOFTMAX_MATRICES = re.compile(r'(?m)^"?Plate:.*\bPlateFormat\b')  # Its matrices have no letters.
UNREAD_CYCLE = re.compile(r'\n[,;\t"]*0?0:00:00(?:\.0+)?"?[,;\t]["\t,; ]*(?=\n|$)')


def without_matrices(text: str, aside: Table) -> tuple[str, int]:
    """The text with blank lines in place of its matrices, and their number. A note in `aside` names each."""
    if SOFTMAX_MATRICES.search(text[:100_000]):
        raise DataError(f"{aside.source} is SoftMax Pro's plate layout, which is not read; export kinetics in columns")
    headers = [match.start() for match in COLUMN_NUMBERS.finditer("\n" + text) if _count_up(match["numbers"])]
    if not headers:
        return text, 0
    lines = text.split("\n")
    count = 0
    for first in (text.count("\n", 0, start) for start in headers):
        if stop := _end_of_matrix(lines, first):
            lines[first:stop] = [""] * (stop - first)
            aside.notes.append(f"lines {first + 1} to {stop} hold a matrix of a plate without times, and are left out")
            count += 1
    return "\n".join(lines), count


def _count_up(text: str) -> bool:
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    return numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _end_of_matrix(lines: list[str], header: int) -> int | None:
    """The line after a matrix; None if no lettered row follows its `header`."""
    stop = header + 1
    if stop == len(lines) or not LETTERED_ROW.match(lines[stop]):
        return None
    while stop < len(lines) and (LETTERED_ROW.match(lines[stop]) or FURTHER_ROW.match(lines[stop])):
        stop += 1
    return stop


def refuse_matrices(source: str) -> NoReturn:
    """Refuse a file whose readings stand only in matrices."""
    raise DataError(
        f"{source} holds matrices in the shape of a plate, and no table of times; export the reads as a table with "
        "a column or a row for each well. If the numbers above a matrix are times, write 'time' before them"
    )


def without_unread_cycles(text: str, aside: Table) -> str:
    """The text without the empty rows at 0:00:00 with which a reader fills up a run that was stopped early."""
    text, count = UNREAD_CYCLE.subn("\n", text)
    if count:
        aside.notes.append(f"{count} rows hold nothing but the time 0:00:00, and are left out")
    return text
