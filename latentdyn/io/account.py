"""The count of a source's cells, by which a reading shows that it has lost none.

It is made twice. Each format compares the numbers in its source with those in its tables and in the parts that it
names. Then an `Account` follows the filled cells of the table to the result.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentdyn.errors import DataError


@dataclass
class Account:
    """Where the filled cells of a table went.

    Attributes:
        due: The cells that need a place: those of the source, and the copies that a change of shape has made.
        readings: Those that are readings in the result, or limits that stand for one.
        keys: Times, and names of series, channels and units.
        beside: Those that are kept as coordinates, such as counters and error bars.
        blank: Words for no reading, such as NA.
        left_out: Those that a note names as left out.
    """

    due: int = 0
    readings: int = 0
    keys: int = 0
    beside: int = 0
    blank: int = 0
    left_out: int = 0

    def __add__(self, other: "Account") -> "Account":
        return Account(*(own + others for own, others in zip(dataclasses.astuple(self), dataclasses.astuple(other))))

    @property
    def unplaced(self) -> int:
        """The number of cells that have vanished without a note."""
        return self.due - (self.readings + self.keys + self.beside + self.blank + self.left_out)


def filled(cells: pd.DataFrame | pd.Series | np.ndarray) -> int:
    """The number of cells that hold anything."""
    return int(np.count_nonzero(pd.notna(cells)))


def refuse_loss(count: int, source: str, remedy: str) -> None:
    """Refuse a source if reading it would lose a `count` of its cells in silence."""
    if count > 0:
        raise DataError(f"{count:,} cells of {source} would be lost in reading it; {remedy}")
