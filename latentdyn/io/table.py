"""`Table`: columns as a file or a frame gave them, before any has a role."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentdyn.errors import DataError, warn
from latentdyn.io.account import Account, filled
from latentdyn.io.preamble import Preamble

Names = str | Iterable[str] | None
ONE_SERIES = "none"  # as the column of series, it says that there is none
EACH_COLUMN = "columns"  # as the column of series, it says that each column of readings is a series

CODED = "hold the format's code for no reading"


class Home(NamedTuple):
    """A `column` of the table as it was given, and for each of its `rows` (given rows,) where that is now, or -1."""

    column: str
    rows: np.ndarray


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
        headings: By column, the words that stand above its name.
        shared_names: What columns are called where the table is joined with others.
        moved: For a column that a change of shape has made, where its cells came from.
        aliases: For a column of time that a change of shape has renamed, its new name.
        origin: If several tables were stacked, the number of each row's table, (rows,); `titles` are theirs.
        titled: For a column that has got its table's title before its name, that title and the bare name.
        gap_codes: By channel, whether each usual code such as -999 that it holds is a gap.
        account: Where its cells have gone. Only `leave_out` and the methods that call it may remove any.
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
    headings: dict[str, str] = field(default_factory=dict)
    shared_names: dict[str, str] = field(default_factory=dict)
    moved: dict[str, list[Home]] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    origin: np.ndarray | None = None
    titles: list[str] = field(default_factory=list)
    titled: dict[str, tuple[str, str]] = field(default_factory=dict)
    gap_codes: dict[str, dict[str, bool]] = field(default_factory=dict)
    account: Account = field(init=False)

    def __post_init__(self) -> None:
        self.account = Account(due=filled(self.frame))

    def lose(self, note: str) -> None:
        """Record something that costs or may spoil readings, and warn of it."""
        self.notes.append(note)
        warn(f"{self.source}: {note}")

    def leave_out(self, count: int, note: str, costly: bool = False) -> None:
        """Account for a `count` of cells that the `note` names. If that is `costly` in readings, warn of it."""
        self.account.left_out += int(count)
        if costly:
            self.lose(note)
        else:
            self.notes.append(note)

    def drop_columns(self, names: list[str], note: str, costly: bool = False) -> None:
        """Remove some columns, as in `leave_out`."""
        self.leave_out(filled(self.frame[names]), note, costly)
        self.frame = self.frame.drop(columns=names)

    def clear_rows(self, rows: np.ndarray, note: str, costly: bool = False) -> None:
        """Empty the `rows` of a mask, as in `leave_out`. They keep their places."""
        self.leave_out(filled(self.frame[rows]), note, costly)
        self.frame = self.frame.where(pd.Series(~rows, self.frame.index), axis=0)

    def clear_cells(self, name: str, rows: np.ndarray | pd.Series, note: str, costly: bool = False) -> None:
        """Empty one column in the `rows` of a mask, as in `leave_out`. The `note` follows "3 cells of 'x'"."""
        if count := filled(self.frame[name][rows]):
            self.leave_out(count, f"{count} cells of {name!r} {note}", costly)
            self.frame = self.frame.assign(**{name: self.frame[name].mask(rows)})

    def reshape(self, frame: pd.DataFrame) -> None:
        """Take a frame that holds all cells of the present one, and perhaps copies of them or new ones."""
        self.account.due += max(filled(frame) - filled(self.frame), 0)
        self.frame = frame

    def rename(self, names: Mapping[str, str]) -> None:
        """Give some columns other names."""
        self.frame = self.frame.rename(columns=names)
        self.attributes = {names.get(name, name): attributes for name, attributes in self.attributes.items()}
        self.codes, self.numeric = ({names.get(name, name) for name in group} for group in (self.codes, self.numeric))

    def blank(self, codes: list[float], names: Iterable[str] | None = None) -> None:
        """Take a format's own codes for no reading out of the named columns, or out of all."""
        for name in self.frame if names is None else names:
            column = self.frame[name]
            if column.dtype.kind != "M":
                self.clear_cells(name, pd.to_numeric(column, errors="coerce").isin(codes), CODED)

    def untitled(self, name: str) -> str:
        """A column's name without its table's title."""
        return self.titled[name][1] if name in self.titled else name

    def unit(self, name: str) -> str:
        return str(self.attributes.get(name, {}).get("units", ""))

    def find(self, name: Any) -> str | None:
        """The column of that name, in any letter case if that leaves no doubt."""
        name = str(name).strip()
        alike = [column for column in self.frame.columns if column.lower() == name.lower()]
        return name if name in self.frame.columns else alike[0] if len(alike) == 1 else None

    def columns(self, names: Any, option: str) -> list[str]:
        """The columns that an option names: one, a list, or several joined by commas."""
        if (
            option == "series"
            and isinstance(names, str)
            and names in (ONE_SERIES, EACH_COLUMN)
            and not self.find(names)
        ):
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

    def aliased(self, names: Any) -> Any:
        """An option that names one column of time, with that column's present name."""
        name = names[0] if isinstance(names, list) and len(names) == 1 else names
        return self.aliases.get(name, names) if isinstance(name, str) else names

    def recall(self, remembered_options: Mapping[str, Any]) -> None:
        """Take over what the codes meant in earlier data, which a few later rows could not show."""
        self.gap_codes = {name: dict(codes) for name, codes in remembered_options.get("gap_codes", {}).items()}

    def settings(self, options: Mapping[str, Any], remembered_options: Mapping[str, Any]) -> dict[str, Any]:
        """The user's options, over the format's hints, over those remembered options that fit this table."""
        usable = {
            key: value
            for key, value in remembered_options.items()
            if key in ("missing", "timezone", "events", "not_series")
        }
        for keys in (("time",), ("series",), ("channel", "value")):
            names = [name for key in keys for name in listed(remembered_options.get(key))]
            if len(names) >= len(keys) and all(self.find(name) for name in names):
                usable |= {key: remembered_options[key] for key in keys}
        if remembered_options.get("series") == ONE_SERIES or (
            remembered_options.get("series") == EACH_COLUMN and not self.find("series")
        ):
            usable["series"] = remembered_options["series"]
        settings = usable | self.hints | dict(options)
        return settings | ({"time": self.aliased(settings["time"])} if "time" in settings else {})


def listed(names: Names) -> list[str]:
    """An option that takes none, one or several names, as a list."""
    return [] if names is None else [names] if isinstance(names, str) else [str(name) for name in names]


def chosen(titles: list[str], wanted: Any, source: str) -> int:
    """The place of the table that the user asked for by its number or its title."""
    for names in (titles, [str(number + 1) for number in range(len(titles))]):
        if str(wanted) in names:
            return names.index(str(wanted))
    listing = ", ".join(f"{number} {title}".strip() for number, title in enumerate(titles[:30], 1))
    raise DataError(f"{source} has no table {wanted!r}; give {spell_option('table')} one of: {listing}")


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
    index = frame.index
    names = list(frame.index.names)
    if index.nlevels == 2:
        dated_first = index.get_level_values(0).dtype.kind in "mM"
        names = [name or usual for name, usual in zip(names, ("time", "series") if dated_first else ("series", "time"))]
    elif names == [None] and (index.dtype.kind in "mMf" or isinstance(index, pd.PeriodIndex)):
        names = ["time"]
    levels = {
        name: index.get_level_values(k).array for k, name in enumerate(names) if name is not None and name not in frame
    }
    frame = frame.set_axis(distinct(list(frame.columns)), axis=1).reset_index(drop=True)
    table = Table(frame.assign(**{str(name): level for name, level in levels.items()}), source, from_file)
    for name, column in table.frame.items():
        if (
            column.dtype == object
            and column.dropna().head(1000).map(lambda cell: isinstance(cell, list | dict | np.ndarray)).any()
        ):
            note = f"{name!r} holds lists and is left out; give each of their elements a column"
            table.drop_columns([str(name)], note, costly=True)
    if len(levels) == index.nlevels == 2:
        table.hints = dict(zip(("time", "series") if dated_first else ("series", "time"), map(str, levels)))
    elif len(levels) == index.nlevels == 1 and index.dtype.kind in "mMf":
        table.hints = {"time": str(names[0])}
    return table
