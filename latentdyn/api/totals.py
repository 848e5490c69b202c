"""Sums, means and extremes of the readings in each period of the calendar."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.api import queries
from latentdyn.api.inquiry import Inquiry
from latentdyn.api.stretches import Stretch, stretches
from latentdyn.data.cadence import Cadence
from latentdyn.data.calendar import FIRST_MONDAY, HOUR, MONTH
from latentdyn.data.clock import DAY
from latentdyn.errors import DataError, warn
from latentdyn.models.answers import statistic_names
from latentdyn.schema.schema import Schema

Array = np.ndarray
REDUCTIONS = {"sum": (np.add, 0.0), "mean": (np.add, 0.0), "max": (np.maximum, -np.inf), "min": (np.minimum, np.inf)}


class Periods(NamedTuple):
    """The periods that are wanted, as the user gave them to `aggregate`."""

    length: Any
    horizon: Any
    start: Any


def aggregate(
    inquiry: Inquiry, periods: Periods, how: str, quantiles: Sequence[float], n: int, seed: int
) -> xr.Dataset:
    """As `LatentODE.aggregate`."""
    schema = inquiry.model.schema
    levels, labels = statistic_names(quantiles)
    if how not in REDUCTIONS:
        raise DataError(f"how must be one of {', '.join(REDUCTIONS)}, got {how!r}")
    length = inquiry.records.clock.duration(periods.length, "period")
    slop = 1e-7 * length * (-1 if inquiry.records.clock.ends else 1)  # A reading on an edge belongs to one side.
    edges = _edges(inquiry, inquiry.starts() + min(3 * slop, 0), length, periods)
    kinds = {name: _kind(schema, name) for name in schema.columns}
    names = [name for name, kind in kinds.items() if kind not in ("angle", "events")]
    result = {name: np.full((len(labels), len(edges), edges.shape[1] - 1), np.nan) for name in names}
    sparse = set()
    for stretch in stretches(inquiry, names, edges[:, 0] - slop, edges[:, -1] - slop, n, seed):
        totals = _by_period(stretch, edges[stretch.series] - slop, how, kinds[stretch.name])
        result[stretch.name][:, stretch.series] = [totals.mean(0), totals.std(0), *np.quantile(totals, levels, axis=0)]
        if np.isnan(totals[0]).mean() > 0.5:
            sparse.add(stretch.name)
    if sparse and all(np.isnan(table).mean() > 0.5 for table in result.values()):
        raise DataError(f"period={periods.length!r} is shorter than the usual time between readings; give a longer one")
    for name in sorted(sparse):
        warn(f"{name!r} is read less often than once in {periods.length!r}; its periods without a reading are NaN")
    starts = queries.ahead(inquiry.source, queries.Future(edges[:, :-1], length * np.arange(edges.shape[1] - 1)))
    return inquiry.result(
        starts, {name: table.reshape(len(labels), -1) for name, table in result.items()}, "statistic", labels
    )


def _kind(schema: Schema, column: str) -> str:
    """The kind of reading of one of the user's columns; in a network, at its first station."""
    names = [schema.network.name(column, at) for at in schema.network.stations] if schema.network else [column]
    return next(reading.kind for reading in schema.readings if reading.name in names)


def _by_period(stretch: Stretch, edges: Array, how: str, kind: str) -> Array:
    """Each path's sum, mean or extreme (paths, periods), which is NaN for a period without readings."""
    time = np.append(stretch.read_time, stretch.sampled_time)
    order = np.argsort(time, kind="stable")
    read = len(stretch.read)
    if len(time) > 1 and ((how == "sum" and kind == "total") or (how in ("sum", "mean") and stretch.held)):
        values = np.hstack([np.tile(stretch.read, (len(stretch.sampled), 1)), stretch.sampled])[:, order]
        if kind == "total":
            return _rise(time[order], np.where(np.diff(values) < 0, values[:, 1:], np.diff(values)), edges)
        if how == "mean":
            known = np.diff(edges.clip(time.min(), time.max()))
            return _rise(time[order], values[:, :-1] * np.diff(time[order]), edges) / np.where(known, known, np.nan)
    weights = np.ones(len(time))
    if how == "mean" and not stretch.cadence.calendar.months:
        weights[order] = _spans(time[order], stretch.cadence)
    elif how == "sum" and kind in ("continuous", "bounded") and _are_repeats(stretch):
        weights[order] = stretch.cadence.shares(time[order])
    combine, neutral = REDUCTIONS[how]
    totals = np.full((len(stretch.sampled), len(edges) - 1), neutral)
    for part, values in ((slice(read), stretch.read[None]), (slice(read, None), stretch.sampled)):
        bounds = np.searchsorted(time[part], edges)
        if len(filled := np.flatnonzero(np.diff(bounds))):
            weighted = (values * weights[part])[:, : bounds[-1]]
            totals[:, filled] = combine(totals[:, filled], combine.reduceat(weighted, bounds[filled], 1))
    counts = np.histogram(time, edges, weights=weights)[0]
    totals[:, np.diff(np.searchsorted(time[order], edges)) == 0] = np.nan
    return totals / counts.clip(min=1e-300) if how == "mean" else totals


def _rise(time: Array, steps: Array, edges: Array) -> Array:
    """What paths gain (paths, periods) that take their `steps` (paths, times - 1) evenly between the times."""
    totals = np.pad(steps.cumsum(1), ((0, 0), (1, 0)))
    place = np.interp(edges, time, np.arange(len(time)))
    left = place.astype(int).clip(max=len(time) - 2)
    return np.diff(totals[:, left] + (place - left) * steps[:, left])


def _spans(time: Array, cadence: Cadence) -> Array:
    """The time for which each reading stands: half way to its neighbours, and not across the hours of rest."""
    if len(time) < 2 or cadence.calendar.days:
        return np.ones(len(time))
    steps = cadence.steps[np.searchsorted(cadence.time, time[:-1], "right")]
    gaps = np.where(np.diff(time) > cadence.longest * steps, steps, np.diff(time))
    spans = np.append(gaps[0], gaps) + np.append(gaps, gaps[-1])
    return pd.Series(spans).groupby(time).transform("mean").to_numpy() + 1e-9 * cadence.spacing


def _are_repeats(stretch: Stretch) -> bool:
    """Whether the readings of bursts are as large as the others, and so are no parts of a usual amount."""
    shares = stretch.cadence.shares(stretch.read_time)
    sizes = np.abs(stretch.read)
    if not (crowded := shares < 1).any() or crowded.all():
        return False
    return bool(sizes[crowded].mean() > np.sqrt(shares[crowded].mean()) * sizes[~crowded].mean())


def _edges(inquiry: Inquiry, origin: Array, length: float, periods: Periods) -> Array:
    """The edges (series, periods + 1) of the wanted periods, for forecasts that start at each `origin` (series,)."""
    schema = inquiry.model.schema
    clock = inquiry.records.clock
    reach = schema.plan.horizon if periods.horizon is None else clock.duration(periods.horizon, "horizon")
    coming = math.floor(reach / length + 0.1)
    current = _number_of(schema, origin, length)
    if periods.start is None:
        first = current + 1
        count = max(coming, 1)
    else:
        start = clock.numbers(periods.start)
        first = np.repeat(_number_of(schema, start, length), len(origin))
        count = max(int((current - first).max()) + 1 + coming, 1)
    queries.check_size(10 * len(origin) * count)
    return _start_of(schema, first[:, None] + np.arange(count + 1), length)


def _months_in(schema: Schema, length: float) -> int:
    return round(length / MONTH) if schema.clock.calendar and queries.is_whole(length / MONTH) else 0


def _follows_utc(length: float) -> bool:
    """Whether a change of the clocks skips or repeats whole periods, so that they are counted in plain time."""
    return queries.is_whole(HOUR / length)


def _zero(schema: Schema, length: float) -> float:
    """Where period 0 starts. Weeks start on Mondays, and hours on the local hour."""
    if not schema.clock.calendar:
        return 0.0
    offset = schema.plan.calendar.local(np.array([schema.plan.origin]))[0] - schema.plan.origin
    return -round(offset % HOUR) if _follows_utc(length) else FIRST_MONDAY


def _number_of(schema: Schema, time: Array, length: float) -> Array:
    """The number of the period that holds each time."""
    local = time if _follows_utc(length) else schema.plan.calendar.local(time)
    if months := _months_in(schema, length):
        return (local // DAY).astype(int).astype("datetime64[D]").astype("datetime64[M]").astype(int) // months
    return np.floor((local - _zero(schema, length)) / length + 1e-7).astype(int)


def _start_of(schema: Schema, number: Array, length: float) -> Array:
    """The inverse of `_number_of`."""
    if months := _months_in(schema, length):
        local = DAY * (number * months).astype("datetime64[M]").astype("datetime64[D]").astype(int)
    else:
        local = _zero(schema, length) + length * number
    return local if _follows_utc(length) else schema.plan.calendar.from_local(local)
