"""Logger and agency formats. Each says where its names and data are, and what its conventions mean."""

import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentdyn.io.sniffing import SPACES, Layout, split
from latentdyn.io.table import Table, distinct


class Vendor(NamedTuple):
    """`layout` gives None for other files. `amend` gets the table and the lines above its data."""

    name: str
    layout: Callable[[list[str]], Layout | None]
    amend: Callable[[Table, list[str]], None]


def _separator_in(line: str) -> str:
    return max(",;\t|", key=re.sub(r'"[^"]*"', "", line).count)


def _toa5_layout(lines: list[str]) -> Layout | None:
    used = [k for k, line in enumerate(lines[:20]) if line.strip(" \t,;")]
    first = next((i for i, k in enumerate(used[:-3]) if lines[k].lstrip('"').upper().startswith("TOA5")), None)
    if first is None:
        return None
    names, units, processing = used[first + 1 : first + 4]
    separator = _separator_in(lines[names])
    return Layout(separator, split(lines[names], separator), processing + 1, split(lines[units], separator))


def _toa5_amend(table: Table, _: list[str]) -> None:
    table.hints["time"] = table.frame.columns[0]
    table.frame = table.frame.replace([np.inf, -np.inf], np.nan)  # how the logger writes an overflow


def _hobo_layout(lines: list[str]) -> Layout | None:
    for k, line in enumerate(lines[:10]):
        if re.match(r'"?#"?[,;\t|] ?"?(Date|Time)', line, re.IGNORECASE):
            separator = line.lstrip('"#')[0]
            return Layout(separator, split(line, separator), k + 1)
    return None


def _hobo_amend(table: Table, _: list[str]) -> None:
    """ "Temp, °C (LGR S/N: 1, LBL: 10cm)" becomes "Temp 10cm", with the unit °C."""
    found = [
        re.fullmatch(r"([^,]*?)(?:, (.*?))?(?: ?\((LGR|SEN).*?(?:LBL: (.*))?\))?", name, re.DOTALL | re.IGNORECASE)
        for name in table.frame
    ]
    parts = [(m[1], m[2], m[4]) if m else (name, None, None) for m, name in zip(found, table.frame)]
    names = distinct([f"{name} {label or ''}" for name, _, label in parts])
    for name, original, (_name, unit, _label) in zip(names, table.frame, parts):
        table.attributes[name] = {"long_name": original, **({"units": unit} if unit else {})}
    table.frame.columns = pd.Index(names)


NDBC_MISSING = {"WDIR": 999, "WD": 999, "MWD": 999, "GDR": 999, "PRES": 9999, "BAR": 9999, "GTIME": 9999}
NDBC_MISSING |= dict.fromkeys(("ATMP", "WTMP", "DEWP"), 999)
NDBC_MISSING |= dict.fromkeys(("WSPD", "GST", "WVHT", "DPD", "APD", "VIS", "PTDY", "TIDE"), 99)


def _ndbc_layout(lines: list[str]) -> Layout | None:
    for k, line in enumerate(lines[:5]):
        if found := re.match(r"#?YY(?:YY)?([ ,;\t]) *MM\W+DD\W+hh\b", line):
            separator = SPACES if found[1].isspace() else found[1]
            below = "".join(lines[k + 1 : k + 2])
            units = split(below[1:], separator) if below.startswith("#") else []
            return Layout(separator, split(line.lstrip("#"), separator), k + 1 + bool(units), units)
    return None


def _ndbc_amend(table: Table, _: list[str]) -> None:
    """Live files write MM for no reading. Archives write nines, as many as the column is wide."""
    frame = table.frame
    table.hints |= {"time": list(frame.columns[: 5 if "mm" in frame else 4]), "timezone": "UTC"}
    for name in frame.columns[4:]:
        column = frame[name].mask(frame[name] == "MM")
        frame[name] = column.mask(pd.to_numeric(column, errors="coerce") == NDBC_MISSING.get(name, np.inf))


def _rdb_layout(lines: list[str]) -> Layout | None:
    used = [k for k, line in enumerate(lines) if line.strip() and not line.startswith("#")]
    for names, widths in itertools.pairwise(used[:6]):
        if found := re.fullmatch(r"\d+[sdn](?:([\t,;])\d+[sdn])+\s*", lines[widths]):
            return Layout(found[1], split(lines[names], found[1]), widths + 1, verbatim=("datetime",))
    return None


def _rdb_amend(table: Table, comments: list[str]) -> None:
    """Each row names its own zone, and the comments describe the parameter codes."""
    frame = table.frame
    for line in comments:
        if found := re.match(r"#\s+(\d+)\s+(\d{5})\s+(?:(\d{5})\s+)?(\S.*)", line):
            name = "_".join(filter(None, found.groups()[:3]))
            unit = found[4].rpartition(", ")[2]
            table.attributes[name] = {"long_name": found[4].strip(), "units": unit.strip()}
    if "tz_cd" in frame and "datetime" in frame:
        frame["datetime"] = frame["datetime"].astype(str) + " " + frame.pop("tz_cd").astype(str)


VENDORS = (
    Vendor("Campbell TOA5", _toa5_layout, _toa5_amend),
    Vendor("Onset HOBO", _hobo_layout, _hobo_amend),
    Vendor("NOAA NDBC", _ndbc_layout, _ndbc_amend),
    Vendor("USGS RDB", _rdb_layout, _rdb_amend),
)
