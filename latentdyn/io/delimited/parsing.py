"""The rows of delimited text, parsed by pandas. The text may be gigabytes long, so it is not copied needlessly."""

import io
import itertools
import re
import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.delimited.sniffing import SPACES, TextLayout, is_value, split
from latentdyn.io.numbers import BLANKS
from latentdyn.io.table import Table

ISO_STAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?")
ZONED = re.compile(r"\d(Z|[+-]\d\d:\d\d)$")  # pandas 2 would give a later time without a zone the same one


def column_types(names: list[str], named: int, rows: list[list[str]], options: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords for `read_csv`, judged from the first `rows`. Columns past the `named` ones are nearly empty.

    Labels stay text, so that 007 keeps its zeros (as a category it would not) and NA stays a name. A lone
    column of ISO times is parsed on the way in, which is much faster; pandas leaves it as text if a cell fails.
    """
    asked = str([options.get("series"), options.get("channel")]).lower()
    labels = [
        name
        for name in names
        if roles.names_series(name)
        or roles.names_channel(name)
        or re.search(rf"[',]{re.escape(name.lower())}[',]", asked)
    ]
    types: dict[str, Any] = {
        "dtype": dict.fromkeys(labels, object) | dict.fromkeys(names[named:], "category"),
        "na_values": {name: [""] if name in labels else BLANKS for name in names},
    }
    stamps = [name for name, cells in zip(names, zip(*rows)) if all(map(ISO_STAMP.fullmatch, cells))]
    lends_zones = pd.__version__ < "3" and any(ZONED.search(cell) for row in rows for cell in row)
    if len(stamps) == 1 and not lends_zones and stamps[0] not in labels and not options.get("time_format"):
        types |= {"parse_dates": stamps, "date_format": "ISO8601"}
    return types


def parse(raw: bytes, start: int, layout: TextLayout, table: Table, **settings: Any) -> pd.DataFrame:
    """The rows from the byte `start` on. `settings` are further keywords for `read_csv`."""
    if raw.find(b"#", start) >= 0:
        raw, start = _without_comments(raw[start:], layout), 0
    if layout.separator == SPACES and raw.find(b'"', start) < 0:
        raw, start = _with_every_cell(raw[start:], layout, table), 0
    stream = io.BytesIO(raw)
    stream.seek(start)
    decimal = table.decimal if table.decimal != layout.separator else "."
    padded = layout.separator == SPACES or f"{layout.separator} ".encode() in raw[start : start + 1_000_000]
    settings |= {"index_col": False, "keep_default_na": False, "skipinitialspace": padded}
    try:
        with warnings.catch_warnings():  # columns of mixed kinds, or of mixed zones, are sorted out later
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.filterwarnings("ignore", ".*mixed time zones", FutureWarning)
            return pd.read_csv(stream, sep=layout.separator, decimal=decimal, **settings)
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        reason = str(error).rpartition("error: ")[2].strip()
        reason = re.sub(r"(?:line|row) (\d+)", lambda match: f"line {int(match[1]) + layout.start}", reason)
        raise DataError(
            f"{table.source} is not a regular table: {reason}; mend or remove that line{table.header_hint}"
        ) from error


def _without_comments(body: bytes, layout: TextLayout) -> bytes:
    """Where rows open with a label, a line such as "#2,2024-01-01,5.1" is a row like the others."""
    first = re.search(rb"(?m)^[^#\s][^\n]*", body)
    cells = split(first[0].decode(), layout.separator) if first else ["0"]

    def kept(line: re.Match[bytes]) -> bytes:
        own = split(line[0].decode(), layout.separator)
        is_row = not is_value(cells[0]) and len(own) == len(cells) and any(map(is_value, own[1:]))
        return line[0] if is_row else b""

    return re.sub(rb"(?m)^#(?!N/A)[^\n]*", kept, body)


def _with_every_cell(body: bytes, layout: TextLayout, table: Table) -> bytes:
    """The body with any short rows cut at the edges of the others' columns, where cells touch or are blank.

    Where spaces separate and the columns have no fixed edges, a missing value would shift those after it.
    """
    lines, width = body.split(b"\n"), len(layout.names)
    short = [k for k, line in enumerate(lines) if 0 < len(line.split()) < width and re.match(rb"\s*[-+]?\d", line)]
    if not short:
        return body
    whole = list(itertools.islice((line for line in lines if len(line.split()) == width), 200))
    whole = whole if any(b"  " in line for line in whole) else []  # Without padding, columns line up only by chance.
    edges = {tuple(cell.end() for cell in re.finditer(rb"\S+", line)) for line in whole}
    for k in short:
        cuts = itertools.pairwise([0, *next(iter(edges), ())])
        cells = [lines[k].ljust(stop)[start:stop].lstrip() for start, stop in cuts]
        if (
            len(edges) != 1
            or any(re.search(rb"\s", cell) for cell in cells)
            or b"".join(cells) != b"".join(lines[k].split())
        ):
            raise DataError(
                f"{table.source}, line {layout.start + k + 1}, has too few values for its columns; "
                f"write NA in each gap{table.header_hint}"
            )
        lines[k] = b" ".join(cell or b"NA" for cell in cells)
    return b"\n".join(lines)
