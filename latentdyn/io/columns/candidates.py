"""The columns that are no keys, laid along `obs`: those of a wide table, and what a long one shares with them."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from latentdyn.io.account import filled
from latentdyn.io.columns import keys
from latentdyn.io.columns.markers import missing_for
from latentdyn.io.limits import LIMIT, limit_name
from latentdyn.io.numbers import as_limits, as_numbers, is_text
from latentdyn.io.table import Table, listed

Array = np.ndarray


class Candidates(NamedTuple):
    """Columns along `obs`.

    Attributes:
        numbers: Those that may be channels, each (obs,).
        aside: Those that are kept as coordinates.
        rows: The table's row of each place, (obs,).
        place: The place of each row, or -1, (rows,).
        channel: In a long table, the channel of each row, (rows,).
    """

    numbers: dict[str, Array]
    aside: dict[str, Array]
    rows: Array
    place: Array
    channel: Array | None = None


def wide(table: Table, row_keys: keys.Keys, rows: Array, names: list[str], settings: Mapping[str, Any]) -> Candidates:
    """The named columns of a wide table, in the order of its `rows`."""
    pick = keys.as_index(rows, len(table.frame))
    place = rows
    if not isinstance(pick, slice):
        place = np.full(len(table.frame), -1)
        place[rows] = np.arange(len(rows))
    columns = Candidates({}, {}, rows, place)
    for name in names:
        values = as_numbers(table, name, missing_for(settings.get("missing"), name))
        if values is not None and not (re.fullmatch(r"column \d+", name) and np.isnan(values).all()):
            columns.numbers[name] = np.array(values[pick])  # never a view of the caller's frame
            for side, limits in as_limits(table, name).items():
                keep_limits(table, columns, name, side, limits[pick])
        elif values is None and name not in listed(settings.get("events")):
            set_text_aside(table, row_keys, name, columns)
    return columns


def keep_limits(table: Table, columns: Candidates, channel: str, side: str, limits: Array) -> None:
    """Keep a channel's `limits` (obs,) on one side, if it has any."""
    if count := int((~np.isnan(limits)).sum()):
        columns.aside[limit_name(channel, side)] = limits
        table.account.readings += count
        table.attributes[limit_name(channel, side)] = {LIMIT: side}
        table.notes.append(
            f"{count} readings of {channel!r} are {side} a limit, which {limit_name(channel, side)!r} holds"
        )


def set_text_aside(table: Table, row_keys: keys.Keys, name: str, columns: Candidates) -> None:
    """Text is kept only where it is one label per series, and so could be a static covariate."""
    labels = table.frame[name].where(row_keys.readable).groupby(row_keys.series)
    describes = row_keys.series.max() > 0 or labels.count().sum() == row_keys.readable.sum()
    if is_text(table.frame[name]) and labels.nunique().max() == 1 and describes:
        first = labels.first().astype(object).fillna("").astype(str).str.strip()
        columns.aside[name] = first.reindex(range(row_keys.series.max() + 1)).to_numpy(object)[
            row_keys.series[columns.rows]
        ]
        table.account.beside += filled(table.frame[name])
        table.notes.append(f"{name!r} is text, not a channel; it can serve as a static covariate")
    else:
        table.leave_out(filled(table.frame[name]), f"{name!r} is not numeric and is left out")
