"""Event times as rows of a panel.

Encoders and the structural model read events as counts in even bins, each in a row at its bin's end. The
likelihood uses the exact times, which are kept beside the rows.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.records import Records
from latentdyn.data.roles import Roles
from latentdyn.errors import DataError

Array = np.ndarray
BIN_SHARE = "\0share of a bin"  # a column that no user can have
BINS_PER_SPAN = "bins_per_span"  # the attribute of a binned column that says how many bins make `rate_span`
MOST_EVENT_BINS = 20_000_000  # more would not fit in memory
MOST_TIED = 0.15  # the share of the events of a kind that may have the time of an earlier one


class Watch(NamedTuple):
    """Per series, the times between which an event would have been recorded."""

    start: Array
    end: Array

    @classmethod
    def of(cls, records: Records, observed: Any) -> "Watch":
        if observed is None:
            return cls(records.time[records.offsets[:-1]], records.time[records.offsets[1:] - 1])
        times = [records.clock.number(time) for time in (observed if np.ndim(observed) else [observed])]
        if len(times) != 2 or times[0] >= times[1]:
            raise DataError(f"observed must be a start and a later end, got {observed!r}")
        return cls(*(np.full(len(records.names), time) for time in times))


def event_rows(records: Records, name: str, watch: Watch) -> Array:
    """Each row as often as it holds events."""
    counts = np.nan_to_num(records.numbers(name))
    records.refuse((counts < 0) | (counts % 1 > 0) | (counts > 1000), name, "no count of events; write 1 for an event")
    outside = (records.time < watch.start[records.series]) | (records.time > watch.end[records.series])
    records.refuse(outside & (counts > 0), name, "an event outside the times given as observed=; widen those")
    return np.repeat(np.arange(len(counts)), counts.astype(int))


def bin_width(records: Records, roles: Roles, watch: Watch) -> float:
    """About two events of the commonest kind to a bin, and at least 24 bins to a series."""
    spans = watch.end - watch.start
    most = max(len(event_rows(records, name, watch)) for name in roles.events)
    if most < 2 or not spans.any():
        raise DataError(f"{records.source} has too few events in {roles.events} to learn a rate from")
    for name in roles.events:
        rows = event_rows(records, name, watch)
        tied = (np.diff(records.time[rows]) == 0) & (np.diff(records.series[rows]) == 0)
        if tied.sum() > MOST_TIED * len(rows):
            raise DataError(
                f"{tied.sum()} of the {len(rows)} events of {name!r} share their time with another, so the times are "
                "too coarse for events; count them per interval, with zeros for the empty ones, and name that "
                "column with counts="
            )
    return float(min(2 * spans.sum() / most, np.median(spans[spans > 0]) / 24))


def binned(records: Records, roles: Roles, watch: Watch, width: float) -> Records:
    """Records whose event columns are counts per bin. `order` is each row's old place, or 0 for a bin.

    Bins are counted back from the end of the watch, and a row without counts marks its start.
    """
    bins = np.ceil((watch.end - watch.start).clip(min=0) / width - 1e-6)
    if bins.sum() > MOST_EVENT_BINS:
        raise DataError(f"the events of {records.source} span over {MOST_EVENT_BINS:,} bins; look for a stray time")
    sizes = bins.astype(int) + 1
    series = np.repeat(np.arange(len(sizes)), sizes)
    back = ragged.ranges(-sizes + 1, 0 * sizes + 1)
    offsets = ragged.offsets_of(series, len(sizes))
    time = np.maximum(watch.end[series] + back * width, watch.start[series])
    share = np.diff(time, prepend=np.nan) / width
    time[offsets[:-1]] = watch.start
    share[offsets[:-1]] = np.nan
    fresh = {BIN_SHARE: share}
    for name in roles.events:
        rows = event_rows(records, name, watch)
        event_series = records.series[rows]
        at = np.nextafter(records.time[rows], -np.inf)
        place = np.minimum(
            ragged.first_after(time, offsets[event_series] + 1, offsets[event_series + 1], at),
            offsets[event_series + 1] - 1,
        )
        fresh[name] = np.where(np.isnan(share), np.nan, np.bincount(place, minlength=len(time)))
    columns = {}
    for name in {*records.columns, BIN_SHARE}:
        old = np.full(len(records.time), np.nan) if name in fresh else records.columns[name]
        blank = np.full(len(time), np.nan if old.dtype.kind in "biuf" else None)
        columns[name] = np.concatenate([fresh.get(name, blank), old])
    source = np.append(0 * series, np.arange(len(records.time)))
    series = np.append(series, records.series)
    time = np.append(time, records.time)
    order = np.lexsort((time, series))
    offsets = ragged.offsets_of(series, len(sizes))
    columns = {name: column[order] for name, column in columns.items()}
    marks = {
        name: {**records.attributes[name], BINS_PER_SPAN: records.clock.rate_span / width} for name in roles.events
    }
    fields: dict[str, Any] = {"offsets": offsets, "time": time[order], "order": source[order], "columns": columns}
    return dataclasses.replace(records, **fields, attributes={**records.attributes, **marks})
