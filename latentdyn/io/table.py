"""`Table`: columns as a file or a frame gave them, before any has a role."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.errors import DataError, warn
from latentdyn.io.preamble import Preamble

Names = str | Iterable[str] | None
ONE_SERIES = "none"  # as the column of series, it says that there is none


@dataclass
class Table:
    """Rows with named columns.

    Attributes:
        source: What to call it in messages.
        from_file: Whether its numbers have lost their types, so that epoch times and counters must be guessed.
        decimal: The decimal mark of numbers that are still text.
        hints: Reading options that the format itself settles.
        header_hint: For text whose line of names was guessed, the end of a message that says how to name another.
        codes: Columns that the format itself says are no channels, and `numeric` those that it says hold numbers.
        title: The line above its header, and `preamble` the settings there.
        shared_names: What columns are called where the table is joined with others.
        parted: For a column that holds a part of another, that one's name and the rows of the part.
        gap_codes: By channel, whether each usual code such as -999 that it holds is a gap.
        quiet: Whether its losses go without a warning, because it is only being tried out.
    """

    frame: pd.DataFrame
    source: str
    from_file: bool = True
    decimal: str = "."
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    hints: dict[str, Any] = field(default_factory=dict)
    header_hint: str = ""
    codes: set[str] = field(default_factory=set)
    numeric: set[str] = field(default_factory=set)
    title: str = ""
    preamble: Preamble = field(default_factory=lambda: Preamble([]))
    shared_names: dict[str, str] = field(default_factory=dict)
    parted: dict[str, tuple[str, np.ndarray]] = field(default_factory=dict)
    gap_codes: dict[str, dict[str, bool]] = field(default_factory=dict)
    quiet: bool = False

    def lose(self, note: str) -> None:
        """Record something that costs or may spoil readings, and warn of it."""
        self.notes.append(note)
        if not self.quiet:
            warn(f"{self.source}: {note}")

    def rename(self, names: Mapping[str, str]) -> None:
        """Give some columns other names."""
        self.frame = self.frame.rename(columns=names)
        self.attributes = {names.get(name, name): attributes for name, attributes in self.attributes.items()}
        self.codes, self.numeric = ({names.get(name, name) for name in group} for group in (self.codes, self.numeric))

    def blank(self, codes: list[float], names: Iterable[str] | None = None) -> None:
        """Take a format's own codes for no reading out of the named columns, or out of all."""
        for name in self.frame if names is None else names:
            column = self.frame[name]
            if column.dtype.kind != "M" and (coded := pd.to_numeric(column, errors="coerce").isin(codes)).any():
                self.frame[name] = column.mask(coded)
                self.notes.append(f"{coded.sum()} cells of {name!r} hold the format's code for no reading")

    def unit(self, name: str) -> str:
        return str(self.attributes.get(name, {}).get("units", ""))

    def find(self, name: Any) -> str | None:
        """The column of that name, in any letter case if that leaves no doubt."""
        name = str(name).strip()
        alike = [column for column in self.frame.columns if column.lower() == name.lower()]
        return name if name in self.frame.columns else alike[0] if len(alike) == 1 else None

    def columns(self, names: Any, option: str) -> list[str]:
        """The columns that an option names: one, a list, or several joined by commas."""
        if option == "series" and isinstance(names, str) and names == ONE_SERIES and not self.find(names):
            return []
        if not isinstance(names, list | tuple):
            names = [names] if self.find(names) else str(names).split(",")
        for name in names:
            if self.find(name) is None:
                raise DataError(
                    f"{self.source} has no column {name!r}, which {spell_option(option)} names; "
                    f"its columns are {list(self.frame.columns[:30])}"
                )
        return [str(self.find(name)) for name in names]

    def recall(self, habits: Mapping[str, Any]) -> None:
        """Take over what the codes meant in earlier data, which a few later rows could not show."""
        self.gap_codes = {name: dict(codes) for name, codes in habits.get("gap_codes", {}).items()}

    def settings(self, options: Mapping[str, Any], habits: Mapping[str, Any]) -> dict[str, Any]:
        """The user's options, over the format's hints, over those earlier habits that fit this table."""
        usable = {key: value for key, value in habits.items() if key in ("missing", "timezone", "events", "not_series")}
        for keys in (("time",), ("series",), ("channel", "value")):
            names = [name for key in keys for name in listed(habits.get(key))]
            if len(names) >= len(keys) and all(self.find(name) for name in names):
                usable |= {key: habits[key] for key in keys}
        if habits.get("series") == ONE_SERIES:
            usable["series"] = ONE_SERIES
        return usable | self.hints | dict(options)


def listed(names: Names) -> list[str]:
    """An option that takes none, one or several names, as a list."""
    return [] if names is None else [names] if isinstance(names, str) else [str(name) for name in names]


def spell_option(option: str) -> str:
    return f"--{option.replace('_', '-')} ({option}= in Python)"


def words(name: str) -> list[str]:
    """A column's name as lower-case words, without a unit in brackets."""
    bare = re.sub(r"[(\[].*[)\]]", " ", name)
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare).lower())


def unit_in_name(name: str) -> str:
    """The unit in brackets at the end of a column's name, or ""."""
    unit = re.search(r"(?: \((.+)\)|\[(.+)\])$", name)
    return unit[1] or unit[2] if unit else ""


def distinct(names: list[Any]) -> list[str]:
    """Names as trimmed text. Blank ones are numbered, and repeats get .1, .2 and so on."""
    result: list[str] = []
    for position, name in enumerate(names, 1):
        text = candidate = str(name).strip() or f"column {position}"
        copies = 0
        while candidate in result:
            copies += 1
            candidate = f"{text}.{copies}"
        result.append(candidate)
    return result


def from_frame(frame: pd.DataFrame, source: str, from_file: bool = False) -> Table:
    """Index levels become columns if they have names or could be times. The caller's frame is not touched."""
    index, names = frame.index, list(frame.index.names)
    if index.nlevels == 2:
        dated_first = index.get_level_values(0).dtype.kind in "mM"
        names = [name or usual for name, usual in zip(names, ("time", "series") if dated_first else ("series", "time"))]
    elif names == [None] and (index.dtype.kind in "mMf" or isinstance(index, pd.PeriodIndex)):
        names = ["time"]
    levels = {
        name: index.get_level_values(k).array for k, name in enumerate(names) if name is not None and name not in frame
    }
    table = Table(frame.set_axis(distinct(list(frame.columns)), axis=1).reset_index(drop=True), source, from_file)
    table.frame = table.frame.assign(**{str(name): level for name, level in levels.items()})
    for name, column in table.frame.items():
        if (
            column.dtype == object
            and column.head(1000).map(lambda cell: isinstance(cell, list | dict | np.ndarray)).any()
        ):
            table.lose(f"{name!r} holds lists and is left out; give each of their elements a column")
            table.frame = table.frame.drop(columns=name)
    if len(levels) == index.nlevels == 2:
        table.hints = dict(zip(("time", "series") if dated_first else ("series", "time"), map(str, levels)))
    elif len(levels) == index.nlevels == 1 and index.dtype.kind in "mMf":
        table.hints = {"time": str(names[0])}
    return table
