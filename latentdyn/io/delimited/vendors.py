"""Logger and agency formats. Each says where its names and data are, and what its conventions mean."""

import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentdyn.io.delimited.cells import SPACES, split
from latentdyn.io.delimited.sniffing import TextLayout
from latentdyn.io.numbers import stands_apart
from latentdyn.io.table import CODED, Table, distinct


class Vendor(NamedTuple):
    """`layout` gives None for other files. `amend` gets the table and the lines above its data; `title` gets those."""

    name: str
    layout: Callable[[list[str]], TextLayout | None]
    amend: Callable[[Table, list[str]], None]
    title: Callable[[list[str]], str] = lambda lines: ""


def _separator_in(line: str) -> str:
    return max(",;\t|", key=re.sub(r'"[^"]*"', "", line).count)


def _toa5_layout(lines: list[str]) -> TextLayout | None:
    used = [k for k, line in enumerate(lines[:20]) if line.strip(" \t,;")]
    first = next((i for i, k in enumerate(used[:-3]) if lines[k].lstrip('"').upper().startswith("TOA5")), None)
    if first is None:
        return None
    names, units, processing = used[first + 1 : first + 4]
    separator = _separator_in(lines[names])
    return TextLayout(separator, split(lines[names], separator), processing + 1, split(lines[units], separator))


def _toa5_amend(table: Table, _: list[str]) -> None:
    table.hints["time"] = table.frame.columns[0]
    table.blank([np.inf, -np.inf, -(2**31)])  # an overflow, and NAN in a Long
    sizes = {
        name: pd.to_numeric(column, errors="coerce").abs().max() for name, column in table.frame.iloc[:, 1:].items()
    }
    table.blank([-7999, 7999], [name for name, size in sizes.items() if size == 7999])  # the ends of the type FP2


def _hobo_layout(lines: list[str]) -> TextLayout | None:
    for k, line in enumerate(lines[:10]):
        if re.match(r'"?#"?[,;\t|] ?"?(Date|Time)', line, re.IGNORECASE):
            separator = line.lstrip('"#')[0]
            return TextLayout(separator, split(line, separator), k + 1)
    return None


def _hobo_amend(table: Table, _: list[str]) -> None:
    """ "Temp, °C (LGR S/N: 1, LBL: 10cm)" becomes "Temp 10cm", with the unit °C."""
    matches = [
        re.fullmatch(r"([^,]*?)(?:, (.*?))?(?: ?\((LGR|SEN).*?(?:LBL: (.*))?\))?", name, re.DOTALL | re.IGNORECASE)
        for name in table.frame
    ]
    parts = [(m[1], m[2], m[4]) if m else (name, None, None) for m, name in zip(matches, table.frame)]
    names = distinct([f"{name} {label or ''}" for name, _, label in parts])
    for name, original, (_name, unit, _label) in zip(names, table.frame, parts):
        table.attributes[name] = {"long_name": original, **({"units": unit} if unit else {})}
    table.frame.columns = pd.Index(names)
    table.blank([-888.888, -888.88, -888.9])


# the codes for a missing reading in the buoys' columns, where they are not 99
NDBC_MISSING = {"WDIR": 999, "WD": 999, "MWD": 999, "GDR": 999, "PRES": 9999, "BAR": 9999, "GTIME": 9999}
NDBC_MISSING |= dict.fromkeys(("ATMP", "WTMP", "DEWP"), 999)
NDBC_MISSING |= dict.fromkeys(("WSPD", "GST", "WVHT", "DPD", "APD", "VIS", "PTDY", "TIDE"), 99)


def _ndbc_layout(lines: list[str]) -> TextLayout | None:
    for k, line in enumerate(lines[:5]):
        if match := re.match(r"#?YY(?:YY)?([ ,;\t]) *MM\W+DD\W+hh\b", line):
            separator = SPACES if match[1].isspace() else match[1]
            below = "".join(lines[k + 1 : k + 2])
            units = split(below[1:], separator) if below.startswith("#") else []
            return TextLayout(separator, split(line.lstrip("#"), separator), k + 1 + bool(units), units)
    return None


def _ndbc_amend(table: Table, _: list[str]) -> None:
    """Live files write MM for no reading. Archives write nines, as many as the column is wide."""
    table.hints |= {"timezone": "UTC"}
    for name, column in table.frame.iloc[:, 4:].items():
        values = pd.to_numeric(column, errors="coerce")
        top = values.max()
        rest = values[values < values.max()].to_numpy(float)
        nines = top in (99, 999, 9999, 99999) and (not len(rest) or stands_apart(top, rest)) and name != "mm"
        code = NDBC_MISSING.get(str(name), top if nines else np.inf)
        table.clear_cells(str(name), (column == "MM") | (values == code), CODED)


def _rdb_layout(lines: list[str]) -> TextLayout | None:
    used = [k for k, line in enumerate(lines) if line.strip() and not line.startswith("#")]
    for names, widths in itertools.pairwise(used[:6]):
        if match := re.fullmatch(r"\d+[sdn](?:([\t,;])\d+[sdn])+\s*", lines[widths]):
            return TextLayout(match[1], split(lines[names], match[1]), widths + 1)
    return None


def _rdb_amend(table: Table, comments: list[str]) -> None:
    """The comments describe the parameter codes."""
    frame = table.frame
    for line in comments:
        if match := re.match(r"#\s+(\d+)\s+(\d{5})\s+(?:(\d{5})\s+)?(\S.*)", line):
            name = "_".join(filter(None, match.groups()[:3]))
            unit = match[4].rpartition(", ")[2]
            table.attributes[name] = {"long_name": match[4].strip(), "units": unit.strip()}
    types = re.split(r"[\t,;]", comments[-1].strip())
    table.numeric |= {name for name, kind in zip(frame, types) if kind.endswith("n")}
    shared = distinct([re.sub(r"^\d+_(?=\d{5})", "", name) for name in frame])  # without the site's own number
    table.shared_names = dict(zip(frame, shared))


def _seabird_layout(lines: list[str]) -> TextLayout | None:
    names = [match[1] for line in lines if (match := re.match(r"# name \d+ = ([^:]+):", line))]
    end = next((k for k, line in enumerate(lines) if line.startswith("*END*")), None)
    return TextLayout(SPACES, names, end + 1) if names and end is not None else None


def _seabird_amend(table: Table, comments: list[str]) -> None:
    """Each of the instrument's clocks has its own zero, which for most follows from the start of the cast."""
    text = "\n".join(comments)
    for name, description, unit in re.findall(r"(?m)^# name \d+ = ([^:]+): *([^\[\n]*)(?:\[(.*)\])?", text):
        table.attributes[name] = {"long_name": description.strip()} | ({"units": unit} if unit else {})
    clocks = dict.fromkeys(("timeK", "timeQ"), "seconds since 2000-01-01") | dict.fromkeys(
        ("timeN", "timeY"), "seconds since 1970-01-01"
    )
    if match := re.search(r"# start_time = (\w+ \d+ \d+ [\d:]+)", text):
        start = pd.Timestamp(match[1])
        clocks |= {f"time{unit[0].upper()}": f"{unit} since {start}" for unit in ("seconds", "minutes", "hours")}
        clocks |= dict.fromkeys(("timeJ", "timeJV2"), f"days since {start.year - 1}-12-31")
    if present := [name for name in clocks if name in table.frame]:
        table.hints["time"], table.attributes[present[0]], table.codes = (
            present[0],
            {"units": clocks[present[0]]},
            set(present[1:]),
        )


def _biolector_layout(lines: list[str]) -> TextLayout | None:
    for k, line in enumerate(lines[:200]):
        if match := re.match(r'(?i)"?READING[" ]*([;,\t])[" ]*WELLNUM\b.*FILTERSET.*AMPLITUDE', line):
            return TextLayout(match[1], split(line, match[1]), k + 1)
    return None


def _biolector_amend(table: Table, above: list[str]) -> None:
    """Rows C1, C2 and so on read the wells. Each filter set measures another quantity, which the settings name."""
    kind, well, filter_set = (str(table.find(name)) for name in ("READING", "WELLNUM", "FILTERSET"))
    is_other = (table.frame[kind].notna() & table.frame[well].isna()).to_numpy()
    if is_other.any():
        table.clear_rows(is_other, f"{is_other.sum()} rows of references and remarks have no well, and are left out")
    table.hints["series"] = well
    table.codes.add(filter_set)
    used = pd.to_numeric(table.frame[filter_set], errors="coerce")
    if used.nunique() < 2:
        return
    names = dict(re.findall(r'(?m)^[ "]*(\d+)"?[;,\t]"?([^\W\d][^;,\t"]*)', "\n".join(above)))
    numbers = sorted(used.dropna().unique())
    labels = distinct([names.get(f"{number:g}", f"filter set {number:g}") for number in numbers])
    for name in filter(None, map(table.find, ("AMPLITUDE", "PHASE"))):
        table.clear_cells(name, used.isna(), "have no filter set, and are left out", costly=True)
        column = table.frame.pop(name)
        for number, label in zip(numbers, labels):
            table.frame[f"{label} {name}"] = column.where(used == number)


def _softmax_layout(lines: list[str]) -> TextLayout | None:
    for k, line in enumerate(lines[:-1]):
        if match := re.match(r'"?Plate:"?([\t,;]).*TimeFormat.*Kinetic', line):
            if not lines[k + 1].lstrip('"').startswith("Time"):
                return None
            return TextLayout(match[1], split(lines[k + 1], match[1]), k + 2)
    return None


def _softmax_amend(table: Table, _: list[str]) -> None:
    """Its clock is a stopwatch, which shows minutes and seconds in the first hour."""
    time = table.frame.columns[0]
    table.frame[time] = table.frame[time].replace(r"^(\d):(\d\d)$", r"0\1:\2", regex=True)
    table.frame[time] = table.frame[time].replace(r"^(\d\d:\d\d)$", r"0:\1", regex=True)
    table.hints["time"] = time


def _softmax_title(above: list[str]) -> str:
    return re.split(r"[\t,;]", above[-2])[1].strip('"')


VENDORS = (
    Vendor("BioLector", _biolector_layout, _biolector_amend),
    Vendor("SoftMax Pro", _softmax_layout, _softmax_amend, _softmax_title),
    Vendor("Campbell TOA5", _toa5_layout, _toa5_amend),
    Vendor("Onset HOBO", _hobo_layout, _hobo_amend),
    Vendor("NOAA NDBC", _ndbc_layout, _ndbc_amend),
    Vendor("USGS RDB", _rdb_layout, _rdb_amend),
    Vendor("Sea-Bird", _seabird_layout, _seabird_amend),
)
