"""Sums, means and extremes of the readings in each period of the calendar."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from latentdyn.api import queries
from latentdyn.api.inquiry import Inquiry
from latentdyn.api.stretches import Stretch, stretches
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
    schema, (levels, labels) = inquiry.model.schema, statistic_names(quantiles)
    if how not in REDUCTIONS:
        raise DataError(f"how must be one of {', '.join(REDUCTIONS)}, got {how!r}")
    length = schema.clock.duration(periods.length, "period")
    edges = _edges(schema, inquiry.starts(), length, periods)
    names = [name for name in schema.columns if name not in schema.roles.angles + schema.roles.events]
    result = {name: np.full((len(labels), len(edges), edges.shape[1] - 1), np.nan) for name in names}
    slop, sparse = 1e-7 * length, set()
    for stretch in stretches(inquiry, names, edges[:, 0] - slop, edges[:, -1] - slop, n, seed):
        totals = _by_period(stretch, edges[stretch.series] - slop, how)
        result[stretch.name][:, stretch.series] = [totals.mean(0), totals.std(0), *np.quantile(totals, levels, axis=0)]
        if np.isnan(totals[0]).mean() > 0.5:
            sparse.add(stretch.name)
    if sparse and all(np.isnan(table).mean() > 0.5 for table in result.values()):
        raise DataError(f"period={periods.length!r} is shorter than the usual time between readings; give a longer one")
    for name in sorted(sparse):
        warn(f"{name!r} is read less often than once in {periods.length!r}; its periods without a reading are NaN")
    for reading in schema.readings if how == "sum" else ():
        if reading.kind == "total":
            warn(f"{reading.name!r} is a running total, whose sum means little; take the differences of how='max'")
    starts = queries.ahead(inquiry.source, queries.Future(edges[:, :-1], length * np.arange(edges.shape[1] - 1)))
    return inquiry.result(
        starts, {name: table.reshape(len(labels), -1) for name, table in result.items()}, "statistic", labels
    )


def _by_period(stretch: Stretch, edges: Array, how: str) -> Array:
    """Each path's sum, mean or extreme (paths, periods), which is NaN for a period without readings."""
    combine, neutral = REDUCTIONS[how]
    totals, counts = np.full((len(stretch.sampled), len(edges) - 1), neutral), np.zeros(len(edges) - 1, int)
    for time, values in ((stretch.read_time, stretch.read[None]), (stretch.sampled_time, stretch.sampled)):
        bounds = np.searchsorted(time, edges)
        filled = np.flatnonzero(np.diff(bounds))
        if len(filled):
            totals[:, filled] = combine(totals[:, filled], combine.reduceat(values[:, : bounds[-1]], bounds[filled], 1))
        counts += np.diff(bounds)
    totals[:, counts == 0] = np.nan
    return totals / counts.clip(min=1) if how == "mean" else totals


def _edges(schema: Schema, origin: Array, length: float, periods: Periods) -> Array:
    """The edges (series, periods + 1) of the wanted periods, for forecasts that start at each `origin` (series,)."""
    reach = schema.plan.horizon if periods.horizon is None else schema.clock.duration(periods.horizon, "horizon")
    coming, current = math.floor(reach / length + 0.1), _number_of(schema, origin, length)
    if periods.start is None:
        first, count = current + 1, max(coming, 1)
    else:
        start = schema.clock.numbers([periods.start])
        if schema.clock.calendar and start[0] % DAY == 0:  # A date alone means that day of the local calendar.
            start = schema.plan.calendar.from_local(start)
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
