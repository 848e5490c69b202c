"""Whether and when readings pass a threshold, from sampled paths."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from latentdyn.api import queries
from latentdyn.api.inquiry import Inquiry
from latentdyn.api.stretches import stretches
from latentdyn.data.layout import time_variable
from latentdyn.errors import DataError
from latentdyn.models.answers import statistic_names

Array = np.ndarray
Limits = float | Mapping[str, float] | None


class Watched(NamedTuple):
    """The arguments of `LatentODE.crossing_time` that have these names."""

    above: Limits
    below: Limits
    horizon: Any
    every: Any
    noise: bool
    n: int
    seed: int


def crossing(inquiry: Inquiry, watched: Watched) -> xr.Dataset:
    """As `LatentODE.crossing`."""
    grid = inquiry.future(watched.horizon, watched.every, math.inf)
    first = _first_passages(inquiry, watched, grid)
    deadlines = grid.time + 1e-4 * grid.lead[0]
    chances = {name: _share_by(times, deadlines).reshape(1, -1) for name, times in first.items()}
    result = inquiry.result(queries.ahead(inquiry.source, grid), chances, "statistic", ["chance"])
    return result.assign({name: chance.drop_attrs(deep=False) for name, chance in result.items()})


def crossing_time(inquiry: Inquiry, watched: Watched, quantiles: Sequence[float]) -> xr.Dataset:
    """As `LatentODE.crossing_time`."""
    schema = inquiry.model.schema
    origin = inquiry.starts()
    levels, labels = statistic_names(quantiles)
    grid = inquiry.future(watched.horizon, watched.every, math.inf)
    if not watched.noise and watched.every is None:
        lead = np.linspace(1e-4, 1, max(len(grid.lead), queries.USUAL_POINTS)) * grid.lead[-1]
        grid = queries.Future(origin[:, None] + lead, lead)
    layout = inquiry.source.layout
    records = inquiry.source.records
    variables = {}
    for name, times in _first_passages(inquiry, watched, grid).items():
        found = np.quantile(times, levels, axis=1, method="inverted_cdf").reshape(len(levels), *layout.sizes.values())
        variable = time_variable(records, ("statistic", *layout.sizes), np.where(np.isfinite(found), found, origin[0]))
        variables[name] = variable.where(np.isfinite(found), *([] if schema.clock.calendar else [found]))
    return xr.Dataset(variables, {**layout.coords, "statistic": labels[2:]}, inquiry.attributes())


def _first_passages(inquiry: Inquiry, watched: Watched, grid: queries.Future) -> dict[str, Array]:
    """By column, when (series, paths) each path first passes: infinite if it never does, and NaN if it has none."""
    high, low = _thresholds(inquiry.model.schema.columns, watched.above, watched.below)
    names = [name for name in inquiry.model.schema.columns if name in {*high, *low}]
    origin = inquiry.starts()
    n = watched.n
    if watched.every is None and watched.noise:
        coming = stretches(inquiry, names, origin + 1e-4 * grid.lead[0], grid.time[:, -1], n, watched.seed)
        paths = ((stretch.name, stretch.series, stretch.sampled_time, stretch.sampled) for stretch in coming)
    else:
        drawn = inquiry.paths(queries.ahead(inquiry.source, grid), n, watched.noise, watched.seed)
        paths = (
            (name, series, grid.time[series], sampled)
            for name in names
            for series, sampled in enumerate(drawn[name].reshape(n, len(origin), -1).swapaxes(0, 1))
        )
    first = {name: np.full((len(origin), n), np.nan) for name in names}
    for name, series, time, sampled in paths:
        if not np.isnan(sampled).any():
            passed = (sampled > high.get(name, np.inf)) | (sampled < low.get(name, -np.inf))
            first[name][series] = np.where(passed, time, np.inf).min(1, initial=np.inf)
    return first | ({"any": np.fmin.reduce(list(first.values()))} if len(names) > 1 else {})


def _thresholds(names: list[str], above: Limits, below: Limits) -> list[Mapping[str, float]]:
    """The upper and the lower thresholds by channel."""
    sides = [
        side if isinstance(side, Mapping) else {} if side is None else dict.fromkeys(names, side)
        for side in (above, below)
    ]
    levels = [level for side in sides for level in side.values()]
    watched = {name for side in sides for name in side}
    if not levels or not all(isinstance(level, int | float | np.number) and not np.isnan(level) for level in levels):
        raise DataError("give a threshold as above= or below=: a number, or a mapping from channels to numbers")
    if unknown := watched - set(names):
        raise DataError(f"{unknown.pop()!r} has a threshold, but is not among the modelled channels {names}")
    if "any" in watched and len(watched) > 1:
        raise DataError(
            "the chance that one of several channels crosses is called 'any'; ask about the channel 'any' alone"
        )
    return sides


def _share_by(times: Array, deadlines: Array) -> Array:
    """The share of each series' `times` (series, paths) up to its `deadlines` (series, points); NaN if it has none."""
    counts = np.array([np.searchsorted(np.sort(row), ends, "right") for row, ends in zip(times, deadlines)])
    return np.where(np.isnan(times[:, :1]), np.nan, counts / times.shape[1])
