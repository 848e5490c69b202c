"""Which data a backtest holds out, and where its forecasts start."""

from typing import NamedTuple

import numpy as np

from latentdyn.data import queries, ragged
from latentdyn.data.panel import Panel, Schema
from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.latent import tiles

Array = np.ndarray
HELD_OUT, MOST_ORIGINS, LEAD_BINS = 0.25, 1500, 6


class Trials(NamedTuple):
    """Each origin as a series of its own: what was `known`, and the `later` rows to be forecast.

    Per later row: its `series` in `known`, its `origin`, and the `bin` of its lead, which is one of `bins`.
    """

    known: Panel
    later: Records
    series: Array
    origin: Array
    bin: Array
    bins: int


def held_out_series(records: Records, seed: int) -> Array:
    """Whether each row is held out."""
    count = len(records.names)
    return (np.random.default_rng(seed).permutation(count) < HELD_OUT * count)[records.series]


def held_out_end(records: Records) -> Array:
    """Whether each row is held out."""
    read = np.any([~np.isnan(records.numbers(name)) for name in records.channels], 0)
    return records.time > np.quantile(records.time[read | ~read.any()], 1 - HELD_OUT)


def trials(schema: Schema, records: Records, usable: Array, origins: int) -> Trials:
    """Origins are spread evenly over the `usable` rows of each series, and only those rows are scored."""
    plan, panel = schema.plan, schema.panel(records)
    rows = np.flatnonzero(usable[panel.source])
    offsets = np.unique(ragged.offsets_of(panel.series[rows], len(records.names)))
    first, count = offsets[:-1, None], np.diff(offsets)[:, None]
    anchor = np.unique(rows[first + ((count - 1) * np.arange(1, origins + 1)) // (origins + 1)])
    anchor = anchor[:: 1 + len(anchor) // MOST_ORIGINS]
    series, origin = panel.series[anchor], panel.stamps[anchor]

    start, stop = records.offsets[series], records.offsets[series + 1]
    stop = ragged.first_after(records.time, start, stop, origin + plan.horizon * 1.000001)
    if not (schema.roles.inputs or schema.roles.impulses or schema.roles.static):  # those may stand only in row one
        start = panel.source[np.maximum(anchor - (tiles.WARM_UP + 1) * plan.window, panel.offsets[series])]
    taken = ragged.ranges(start, stop)
    windows = records.take(taken, np.repeat(np.arange(len(anchor)), stop - start))
    later = np.flatnonzero((windows.time > origin[windows.series]) & usable[taken] & np.isin(taken, panel.source))
    if not len(later):
        raise DataError(f"{records.source} has too few readings within a horizon of each other for a backtest")

    known, owner = schema.panel(queries.until(windows, schema, origin)), windows.series[later]
    bins = int(np.clip(plan.horizon / (plan.gap * plan.unit), 1, LEAD_BINS))
    share = (windows.time[later] - origin[owner]) / plan.horizon
    which = np.ceil(share * bins - 1e-5).clip(1, bins).astype(int) - 1
    return Trials(known, windows.take(later), owner, origin[owner], which, bins)
