"""Which data a backtest holds out, and where its forecasts start."""

from typing import NamedTuple

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.panel import Panel
from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.schema.schema import Schema

Array = np.ndarray
HELD_OUT = 0.25  # the share of the data that a backtest forecasts
MOST_ORIGINS = 1500  # bounds the time of a backtest
LEAD_BINS = 6  # groups of leads in which it is scored
HISTORY_WINDOWS = 4  # windows of rows that a forecast is given


class Trials(NamedTuple):
    """Each origin as a series of its own.

    `records` and the panel `known` hold what was known, and `later` the rows to be forecast.
    Per later row: its `series` in `known`, its `origin`, and the `bin` of its lead, which is one of `bins`.
    """

    records: Records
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


def trials(schema: Schema, records: Records, usable: Array, origins: int, outages: bool) -> Trials:
    """Origins are spread evenly over the `usable` rows of each series, and only those rows are scored.

    With `outages`, each origin is tried once for each column, and only that column is unknown after it.
    """
    plan = schema.plan
    panel = schema.panel(records)
    names = schema.roles.targets
    rows = np.flatnonzero(usable[panel.source])
    offsets = np.unique(ragged.offsets_of(panel.series[rows], len(records.names)))
    first = offsets[:-1, None]
    count = np.diff(offsets)[:, None]
    anchor = np.unique(rows[first + ((count - 1) * np.arange(1, origins + 1)) // (origins + 1)])
    repeats = len(names) if outages else 1
    anchor = np.repeat(anchor[:: 1 + len(anchor) * repeats // MOST_ORIGINS], repeats)
    series = panel.series[anchor]
    origin = panel.stamps[anchor]

    start = records.offsets[series]
    stop = records.offsets[series + 1]
    stop = ragged.first_after(records.time, start, stop, origin + plan.horizon * 1.000001)
    if schema.roles.starts is None:
        start = np.where(
            anchor - HISTORY_WINDOWS * plan.window > panel.offsets[series],
            panel.source[(anchor - HISTORY_WINDOWS * plan.window).clip(min=0)],
            start,
        )
    taken = ragged.ranges(start, stop)
    windows = records.held(schema.roles.inputs, schema.roles.static).take(
        taken, np.repeat(np.arange(len(anchor)), stop - start)
    )
    later = np.flatnonzero((windows.time > origin[windows.series]) & usable[taken] & np.isin(taken, panel.source))
    if not len(later):
        raise DataError(f"{records.source} has too few readings within a horizon of each other for a backtest")

    known = windows
    truth = windows
    owner = windows.series[later]
    for number, name in enumerate(names):
        down = (windows.series % repeats == number) | (not outages)
        known = known.without([name], down & (windows.time > origin[windows.series]))
        truth = truth.without([name], ~down)
    bins = int(np.clip(plan.horizon / (plan.gap * plan.unit), 1, LEAD_BINS))
    share = (windows.time[later] - origin[owner]) / plan.horizon
    which = np.ceil(share * bins - 1e-5).clip(1, bins).astype(int) - 1
    return Trials(known, schema.panel(known), truth.take(later), owner, origin[owner], which, bins)
