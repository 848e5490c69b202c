"""The count of the numbers in one table's text: each must end in a cell, or in lines that a note names."""

import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io.account import filled, refuse_loss
from latentdyn.io.delimited.cells import COMMENT, SPACES, is_value, split
from latentdyn.io.table import Table, spell_option
from latentdyn.io.times.spelling import LOOKS_LIKE_TIME

DIGIT_BYTES = b"0123456789"
FEWEST_COUNTED_ROWS = 3  # that are a table of their own, and no settings


def count_numbers(text: str, separator: str) -> int:
    """The number of cells that hold a digit. It ignores quotes, and so shares nothing with the parser.

    All bytes but digits and the ends of cells are deleted. Each such cell then ends in a digit.
    """
    ends = b"\n \t" if separator == SPACES else b"\n" + separator.encode()
    others = bytes(set(range(256)) - set(DIGIT_BYTES + ends))
    simplest = bytes.maketrans(DIGIT_BYTES + ends, b"0" * len(DIGIT_BYTES) + b"," * len(ends))
    cells = text.encode().translate(simplest, others)
    return cells.count(b"0,") + int(cells.endswith(b"0"))


class Tally:
    """The numbers of a text that have no place yet, and the `table` that is being made of it."""

    def __init__(self, text: str, separator: str, table: Table) -> None:
        self.separator = separator
        self.table = table
        self.unplaced = count_numbers(text, separator)

    def place(self, lines: list[str]) -> int:
        """Account for lines that have a use, such as the header. Gives the count of their numbers."""
        count = count_numbers("\n".join(lines), self.separator)
        self.unplaced -= count
        return count

    def leave_out(self, lines: list[str], note: str, costly: bool = False) -> None:
        """Account for `lines` that the `note` names."""
        self.place(lines)
        self.table.leave_out(0, note, costly)

    def place_settings(self, lines: list[str], first_line: int, rows: list[list[str]], is_declared: bool) -> None:
        """Account for the `lines` above the header, unless they look like the first `rows` of data.

        The file has `first_line` lines above them. They may look so if the user has declared where the header is.
        """
        kinds = {_kinds(row) for row in rows if sum(map(is_value, row)) > 1}
        alike = [
            line for line in lines if not line.startswith(COMMENT) and _kinds(split(line, self.separator)) in kinds
        ]
        if len(alike) >= FEWEST_COUNTED_ROWS and not is_declared:
            raise DataError(
                f"{self.table.source} has {len(alike)} lines like rows of data above its table, the first "
                f"{alike[0][:60]!r}. If they are rows, put a line of names above them; if they are settings, give "
                f"the number of the table's line of names with {spell_option('header')}"
            )
        if self.place(lines):
            note = f"lines {first_line + 1} to {first_line + len(lines)}, above the table, are taken as settings"
            note += f", although {alike[0][:60]!r} looks like a row of data" if alike else ""
            self.table.leave_out(0, note, costly=bool(alike) and not is_declared)

    def close(self, frame: pd.DataFrame) -> None:
        """Account for the cells of the parsed rows, and refuse the text if any number is left."""
        for _, column in frame.items():
            if column.dtype.kind in "biufM":
                self.unplaced -= filled(column)
            else:
                self.place(list(map(str, column.dropna().to_numpy(object))))
        remedy = "give each row one line and each column a name" + self.table.header_hint
        refuse_loss(self.unplaced, self.table.source, remedy)


def _kinds(cells: list[str]) -> tuple[str, ...]:
    """What each cell of a row holds: a time, a number, a word or nothing."""
    return tuple(
        "" if not cell else "time" if LOOKS_LIKE_TIME.match(cell) else "number" if is_value(cell) else "word"
        for cell in cells
    )
