"""Whole stretches of each series' readings: those that were made, and sampled ones for all the others."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from latentdyn.api import queries
from latentdyn.api.inquiry import Inquiry
from latentdyn.data.cadence import Cadence, is_logged_on_change
from latentdyn.readings import Column

Array = np.ndarray


class Stretch(NamedTuple):
    """One column of one series between two times.

    Attributes:
        read_time: (readings,) when the `read` values were read. One on each side of the stretch is among them.
        sampled_time: (unread,) the rising times of the `sampled` (paths, unread) readings.
        held: Whether each reading holds until the next, because only changes are logged.
    """

    name: str
    series: int
    cadence: Cadence
    held: bool
    read_time: Array
    read: Array
    sampled_time: Array
    sampled: Array


class _Slots(NamedTuple):
    """A `stretch` before sampling. A censored reading is sampled between its `low` and `high` (unread,) limits.

    `bias` is by how much the readings lie above the channel's mean over time.
    """

    stretch: Stretch
    low: Array
    high: Array
    exposure: float
    bias: float


def stretches(inquiry: Inquiry, names: Sequence[str], start: Array, end: Array, n: int, seed: int) -> Iterator[Stretch]:
    """The columns `names` of each series from its `start` to its `end` (series,), each at its own cadence.

    A column that a station of a network never read is left out. A running total reaches a little further both ways.
    """
    slots = list(_all_slots(inquiry, names, start, end, n))
    times = [(part.stretch.series, part.stretch.sampled_time) for part in slots]
    wanted = [np.stack([np.full(len(time), series), time]) for series, time in times]
    keys, place = np.unique(np.hstack([np.empty((2, 0)), *wanted]), axis=1, return_inverse=True)
    places = np.split(place.ravel(), np.cumsum([len(time) for _, time in times])[:-1])
    exposure = np.ones(keys.shape[1])
    for part, columns in zip(slots, places):
        if part.stretch.name in inquiry.model.schema.roles.counts:
            exposure[columns] = part.exposure
    paths = {name: np.empty((n, 0)) for name in names}
    if keys.size:
        paths = inquiry.paths(queries.unlabelled(keys[0].astype(int), keys[1], exposure), n, True, seed)
    for (stretch, low, high, _, bias), columns in zip(slots, places):
        yield stretch._replace(sampled=(paths[stretch.name][:, columns] - bias).clip(low, high))


def _all_slots(inquiry: Inquiry, names: Sequence[str], start: Array, end: Array, n: int) -> Iterator[_Slots]:
    schema = inquiry.model.schema
    records = inquiry.records
    count = 0.0
    calendar = schema.plan.calendar
    usual_gap = schema.plan.gap * schema.plan.unit
    columns = {name: schema.column(records, name) for name in schema.roles.targets}
    totals = {reading.name for reading in schema.readings if reading.kind == "total"}
    network = schema.network
    given = inquiry.source.records
    for series, place in enumerate(network.places(given) if network else range(len(given.names))):
        number = 0 if network else series
        rows = np.arange(records.offsets[number], records.offsets[number + 1])
        for name in names:
            modelled = network.name(name, network.stations[place]) if network else name
            if modelled not in columns:
                continue
            column = columns[modelled].take(rows).without_gaps()
            row_time = records.time[rows]
            cadence = Cadence.of(
                column.time if len(column.time) else row_time, row_time, schema.clock, calendar, usual_gap
            )
            count += (end[series] - max(start[series], cadence.time[-1])) / cadence.spacing
            queries.check_size(3 * n * count)
            margin = 1.1 * cadence.spacing * (modelled in totals)
            yield _slots(name, series, column, cadence, start[series] - margin, end[series] + margin)


def _slots(name: str, series: int, column: Column, cadence: Cadence, start: float, end: float) -> _Slots:
    unread = cadence.unread(start, end)
    bias = 0.0
    if not len(column.time):
        unread = np.union1d(unread, cadence.time[(start <= cadence.time) & (cadence.time <= end)])
    if held := is_logged_on_change(column.time, column.values):
        unread = unread[(unread < column.time[0]) | (unread > column.time[-1])]
        bias = float(column.values.mean() - np.average(column.values[:-1], weights=np.diff(column.time)))
    exposure = float(np.median(column.exposures)) if column.exposures is not None and len(column.time) else 1.0
    side = np.zeros(len(column.time)) if column.censoring is None else column.censoring
    censored = (side != 0) & (start <= column.time) & (column.time <= end)
    time = np.append(unread, column.time[censored])
    unbounded = np.full(len(unread), np.inf)
    low = np.append(-unbounded, np.where(side > 0, column.values, -np.inf)[censored])
    high = np.append(unbounded, np.where(side < 0, column.values, np.inf)[censored])
    order = np.argsort(time)
    exact = column.take(side == 0)
    first = np.searchsorted(exact.time, start) - 1
    stop = np.searchsorted(exact.time, end, "right") + 1
    read_time = exact.time[max(first, 0) : stop]
    read = exact.values[max(first, 0) : stop]
    stretch = Stretch(name, series, cadence, held, read_time, read, time[order], np.empty(0))
    return _Slots(stretch, low[order], high[order], exposure, bias)
