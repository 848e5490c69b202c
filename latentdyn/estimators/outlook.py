"""Questions about a whole stretch of the future, answered from sampled paths: crossings, and totals per period."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from latentdyn.data.calendar import FIRST_MONDAY, MONTH
from latentdyn.data.clock import DAY
from latentdyn.errors import DataError
from latentdyn.estimators import queries
from latentdyn.estimators.inquiry import Inquiry
from latentdyn.series.answers import statistic_names

Array = np.ndarray
Limits = float | Mapping[str, float] | None
SUMMARIES: dict[str, Any] = {"sum": np.nansum, "mean": np.nanmean, "max": np.nanmax, "min": np.nanmin}


def crossing(inquiry: Inquiry, above: Limits, below: Limits, horizon: Any, every: Any, n: int, seed: int) -> xr.Dataset:
    """As `LatentODE.crossing`."""
    names = inquiry.model.schema.columns
    high, low = (
        own if isinstance(own, Mapping) else {} if own is None else dict.fromkeys(names, own) for own in (above, below)
    )
    if not (high or low) or not all(
        isinstance(own, int | float | np.number) for own in (*high.values(), *low.values())
    ):
        raise DataError("give a threshold as above= or below=: a number, or a mapping from channels to numbers")
    if unknown := [name for name in (*high, *low) if name not in names]:
        raise DataError(f"{unknown[0]!r} has a threshold, but is not among the modelled channels {names}")
    asked, series = inquiry.ahead(horizon, every, math.inf), len(inquiry.source.records.names)
    crossed = {
        name: np.logical_or.accumulate(
            ((own > high.get(name, np.inf)) | (own < low.get(name, -np.inf))).reshape(n, series, -1), 2
        )
        for name, own in inquiry.paths(asked, n, True, seed).items()
        if name in high or name in low
    }
    if len(crossed) > 1:
        crossed["any"] = np.any(list(crossed.values()), 0)
    found = inquiry.result(
        asked, {name: own.mean(0).reshape(1, -1) for name, own in crossed.items()}, "statistic", ["chance"]
    )
    return found.assign({name: own.drop_attrs(deep=False) for name, own in found.items()})


def aggregate(
    inquiry: Inquiry, period: Any, how: str, horizon: Any, quantiles: Sequence[float], n: int, seed: int
) -> xr.Dataset:
    """As `LatentODE.aggregate`."""
    schema, origin, (levels, names) = inquiry.model.schema, inquiry.starts(), statistic_names(quantiles)
    if how not in SUMMARIES:
        raise DataError(f"how must be one of {', '.join(SUMMARIES)}, got {how!r}")
    length, gap = schema.clock.duration(period, "period"), schema.plan.gap * schema.plan.unit
    if length < 0.9 * gap:
        raise DataError(f"period={period!r} is shorter than the usual {schema.clock.spell(gap)} between readings")
    reach = schema.plan.horizon if horizon is None else schema.clock.duration(horizon, "horizon")
    queries.check_size(10 * n * len(origin) * (reach + 2 * length) / gap)
    edges = _edges(inquiry, origin, length, max(math.floor(reach / length + 0.1), 1))
    last = math.ceil((edges[:, -1] - origin).max() / gap + 1) * gap
    grid = queries.future(
        schema, origin, np.timedelta64(round(last * 1e6), "us") if schema.clock.calendar else last, None, math.inf
    )
    period_of = (grid.time[..., None] >= edges[:, None] - 1e-6 * gap).sum(2) - 1
    wanted = np.flatnonzero(((period_of >= 0) & (period_of < edges.shape[1] - 1)).any(0))
    asked = queries.ahead(inquiry.source, queries.Future(grid.time[:, wanted], grid.lead[wanted]))
    found = {}
    for name, paths in inquiry.paths(asked, n, True, seed).items():
        if name not in schema.roles.angles + schema.roles.events:
            paths = paths.reshape(n, len(origin), -1)
            inside = (np.where(period_of[:, wanted] == k, paths, np.nan) for k in range(edges.shape[1] - 1))
            each = np.stack([SUMMARIES[how](own, axis=2) for own in inside], 2).reshape(n, -1)
            found[name] = np.vstack([each.mean(0), each.std(0), np.quantile(each, levels, axis=0)])
    starts = queries.Future(edges[:, :-1], length * np.arange(edges.shape[1] - 1))
    return inquiry.result(queries.ahead(inquiry.source, starts), found, "statistic", names)


def _edges(inquiry: Inquiry, origin: Array, length: float, count: int) -> Array:
    """The edges (series, count + 1) of the first whole periods after each origin.

    They are multiples of the `length` on the local clock. Weeks start on Mondays, and months on their first day.
    """
    clock, calendar, steps = inquiry.model.schema.clock, inquiry.model.schema.plan.calendar, np.arange(count + 1)
    local = calendar.local(origin)
    if clock.calendar and queries.is_whole(length / MONTH):
        months = round(length / MONTH)
        first = (
            (local // DAY).astype(int).astype("datetime64[D]").astype("datetime64[M]").astype(int) // months + 1
        ) * months
        days = (first[:, None] + months * steps).astype("datetime64[M]").astype("datetime64[D]")
        return calendar.from_local(DAY * days.astype(int))
    zero = FIRST_MONDAY * clock.calendar
    return calendar.from_local(zero + length * (np.floor((local - zero) / length + 1e-9)[:, None] + 1 + steps))
