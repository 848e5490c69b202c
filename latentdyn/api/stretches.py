"""Whole stretches of each series' readings: those that were made, and sampled ones for all the others."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from latentdyn.api import queries
from latentdyn.api.inquiry import Inquiry
from latentdyn.data.cadence import Cadence

Array = np.ndarray


class Stretch(NamedTuple):
    """One column of one series between two times.

    Attributes:
        read_time: (readings,) when the `read` values were read.
        sampled_time: (unread,) the rising times of the `sampled` (paths, unread) readings.
    """

    name: str
    series: int
    read_time: Array
    read: Array
    sampled_time: Array
    sampled: Array


class _Slots(NamedTuple):
    """A stretch before sampling. A censored reading is sampled between its `low` and `high` (unread,) limits."""

    read_time: Array
    read: Array
    time: Array
    low: Array
    high: Array
    exposure: float


def stretches(inquiry: Inquiry, names: Sequence[str], start: Array, end: Array, n: int, seed: int) -> Iterator[Stretch]:
    """The columns `names` of each series from its `start` to its `end` (series,), each at its own cadence.

    A column that a station of a network never read is left out.
    """
    slots = dict(_slots(inquiry, names, start, end, n))
    wanted = [np.stack([np.full(len(part.time), series), part.time]) for (_, series), part in slots.items()]
    keys, place = np.unique(np.hstack([np.empty((2, 0)), *wanted]), axis=1, return_inverse=True)
    places = np.split(place.ravel(), np.cumsum([len(part.time) for part in slots.values()])[:-1])
    exposure = np.ones(keys.shape[1])
    for ((name, _), part), columns in zip(slots.items(), places):
        if name in inquiry.model.schema.roles.counts:
            exposure[columns] = part.exposure
    paths = {name: np.empty((n, 0)) for name in names}
    if keys.size:
        paths = inquiry.paths(queries.unlabelled(keys[0].astype(int), keys[1], exposure), n, True, seed)
    for ((name, series), part), columns in zip(slots.items(), places):
        yield Stretch(
            name, series, part.read_time, part.read, part.time, paths[name][:, columns].clip(part.low, part.high)
        )


def _slots(
    inquiry: Inquiry, names: Sequence[str], start: Array, end: Array, n: int
) -> Iterator[tuple[tuple[str, int], _Slots]]:
    schema, records, count = inquiry.model.schema, inquiry.records, 0.0
    calendar, usual_gap = schema.plan.calendar, schema.plan.gap * schema.plan.unit
    columns = {name: schema.column(records, name) for name in schema.roles.targets}
    for series, label in enumerate(inquiry.source.records.names):
        number = 0 if schema.network else series
        rows = np.arange(records.offsets[number], records.offsets[number + 1])
        for name in names:
            modelled = schema.network.name(name, str(label)) if schema.network else name
            if modelled not in columns:
                continue
            column = columns[modelled].take(rows).without_gaps()
            cadence = Cadence.of(
                column.time if len(column.time) else records.time[rows], schema.clock, calendar, usual_gap
            )
            count += (end[series] - max(start[series], cadence.time[-1])) / cadence.spacing
            queries.check_size(3 * n * count)
            unread = cadence.unread(start[series], end[series])
            if not len(column.time):
                unread = np.union1d(
                    unread, cadence.time[(start[series] <= cadence.time) & (cadence.time <= end[series])]
                )
            exposure = float(np.median(column.exposures)) if column.exposures is not None and len(column.time) else 1.0
            column = column.take((start[series] <= column.time) & (column.time <= end[series]))
            side = np.zeros(len(column.time)) if column.censoring is None else column.censoring
            time = np.append(unread, column.time[side != 0])
            low, high = (
                np.append(
                    np.full(len(unread), -sign * np.inf),
                    np.where(side == sign, column.values, -sign * np.inf)[side != 0],
                )
                for sign in (1, -1)
            )
            order, exact = np.argsort(time), column.take(side == 0)
            yield (name, series), _Slots(exact.time, exact.values, time[order], low[order], high[order], exposure)
