"""The chance that readings pass a threshold, from sampled paths."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from latentdyn.api import queries
from latentdyn.api.inquiry import Inquiry
from latentdyn.api.stretches import Stretch, stretches
from latentdyn.errors import DataError

Array = np.ndarray
Limits = float | Mapping[str, float] | None


def crossing(inquiry: Inquiry, above: Limits, below: Limits, horizon: Any, every: Any, n: int, seed: int) -> xr.Dataset:
    """As `LatentODE.crossing`."""
    high, low = _thresholds(inquiry.model.schema.columns, above, below)
    names = [name for name in inquiry.model.schema.columns if name in high or name in low]
    origin = inquiry.starts()
    grid = queries.future(inquiry.model.schema, origin, horizon, every, math.inf)
    asked = queries.ahead(inquiry.source, grid)
    if every is None:
        coming = stretches(inquiry, names, origin + 1e-4 * grid.lead[0], grid.time[:, -1], n, seed)
    else:
        paths, nothing = inquiry.paths(asked, n, True, seed), np.empty(0)
        coming = (
            Stretch(name, series, nothing, nothing, grid.time[series], sampled)
            for name in names
            for series, sampled in enumerate(paths[name].reshape(n, len(origin), -1).swapaxes(0, 1))
        )
    first = {name: np.full((len(origin), n), np.nan) for name in names}  # when each path first passes
    for stretch in coming:
        passed = (stretch.sampled > high.get(stretch.name, np.inf)) | (stretch.sampled < low.get(stretch.name, -np.inf))
        if not np.isnan(stretch.sampled).any():
            first[stretch.name][stretch.series] = np.where(passed, stretch.sampled_time, np.inf).min(1, initial=np.inf)
    if len(names) > 1:
        first["any"] = np.fmin.reduce(list(first.values()))
    chances = {name: _share_by(times, grid.time + 1e-4 * grid.lead[0]).reshape(1, -1) for name, times in first.items()}
    result = inquiry.result(asked, chances, "statistic", ["chance"])
    return result.assign({name: chance.drop_attrs(deep=False) for name, chance in result.items()})


def _thresholds(names: list[str], above: Limits, below: Limits) -> list[Mapping[str, float]]:
    """The upper and the lower thresholds by channel."""
    sides = [
        side if isinstance(side, Mapping) else {} if side is None else dict.fromkeys(names, side)
        for side in (above, below)
    ]
    levels, watched = [level for side in sides for level in side.values()], {name for side in sides for name in side}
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
