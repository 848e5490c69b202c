"""The rows of delimited text, parsed by pandas."""

import io
import itertools
import re
import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.delimited.cells import SPACES, is_value, split
from latentdyn.io.delimited.sniffing import TextLayout
from latentdyn.io.numbers import BLANKS
from latentdyn.io.table import Table

ISO_STAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?")
ZONED = re.compile(r"\d(Z|[+-]\d\d:\d\d)$")  # pandas 2 would give a later time without a zone the same one


def column_types(
    names: list[str], named: int, rows: list[list[str]], separator: str, options: Mapping[str, Any]
) -> dict[str, Any]:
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
    is_plain = separator != SPACES and not lends_zones and not options.get("time_format")
    if len(stamps) == 1 and stamps[0] not in labels and is_plain:
        types |= {"parse_dates": stamps, "date_format": "ISO8601"}
    return types


def parse(body: str, first_line: int, layout: TextLayout, table: Table, **settings: Any) -> pd.DataFrame:
    """The rows, above which the file has `first_line` lines. `settings` are further keywords for `read_csv`."""
    if layout.separator == SPACES and '"' not in body:
        body = _with_every_cell(body, first_line, len(layout.names), table)
    decimal = table.decimal if table.decimal != layout.separator else "."
    padded = layout.separator == SPACES or f"{layout.separator} " in body[:1_000_000]
    settings |= {"index_col": False, "keep_default_na": False, "skipinitialspace": padded}
    try:
        with warnings.catch_warnings():  # columns of mixed kinds, or of mixed zones, are sorted out later
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.filterwarnings("ignore", ".*mixed time zones", FutureWarning)
            frame = pd.read_csv(io.BytesIO(body.encode()), sep=layout.separator, decimal=decimal, **settings)
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        reason = str(error).rpartition("error: ")[2].strip()
        reason = re.sub(r"(?:line|row) (\d+)", lambda match: f"line {int(match[1]) + first_line}", reason)
        raise DataError(
            f"{table.source} is not a regular table: {reason}; mend or remove that line{table.header_hint}"
        ) from error
    if '"' in body and len(frame) < body.count("\n"):
        _check_quotes(frame, layout, table.source)
    return frame


def _check_quotes(frame: pd.DataFrame, layout: TextLayout, source: str) -> None:
    """Refuse a cell that has swallowed the rows between two stray quotes."""
    for name, column in frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]).items():
        cells = column.dropna().astype(str)
        for row, cell in cells[cells.str.contains("\n", regex=False)].items():
            later = [split(line, layout.separator) for line in cell.split("\n")[1:]]
            if any(len(line) >= max(len(layout.names), 2) and any(map(is_value, line)) for line in later):
                raise DataError(
                    f"{source}: a quote in {name!r} of data row {row + 1} is not closed until "  # type: ignore[operator]
                    f"{len(later)} lines later, so their readings would be lost; close or remove it"
                )


def _with_every_cell(body: str, first_line: int, width: int, table: Table) -> str:
    """The body with any short rows cut at the edges of the others' columns, where cells touch or are blank.

    Where spaces separate and the columns have no fixed edges, a missing value would shift those after it.
    """
    lines = body.split("\n")
    short = [k for k, line in enumerate(lines) if 0 < len(line.split()) < width and re.match(r"\s*[-+]?\d", line)]
    if not short:
        return body
    whole = list(itertools.islice((line for line in lines if len(line.split()) == width), 200))
    whole = whole if any("  " in line for line in whole) else []  # Without padding, columns line up only by chance.
    edges = {tuple(cell.end() for cell in re.finditer(r"\S+", line)) for line in whole}
    for k in short:
        cuts = itertools.pairwise([0, *next(iter(edges), ())])
        cells = [lines[k].ljust(stop)[start:stop].lstrip() for start, stop in cuts]
        if (
            len(edges) != 1
            or any(re.search(r"\s", cell) for cell in cells)
            or "".join(cells) != "".join(lines[k].split())
        ):
            raise DataError(
                f"{table.source}, line {first_line + k + 1}, has too few values for its columns; "
                f"write NA in each gap{table.header_hint}"
            )
        lines[k] = " ".join(cell or "NA" for cell in cells)
    return "\n".join(lines)
