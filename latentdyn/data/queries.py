"""Where answers are wanted: a grid of times, a table of series and times, or a forecast's leads."""

import dataclasses
import math
import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.data.layout import time_variable
from latentdyn.data.panel import Schema
from latentdyn.data.records import Records
from latentdyn.data.sources import Source
from latentdyn.errors import DataError
from latentdyn.io import reading

MOST_VALUES = 250_000_000  # in one result
USUAL_POINTS = 200


@dataclass(frozen=True)
class Queries:
    """Flat series numbers and times, and how to give flat answers (first, queries) their shape and labels."""

    series: np.ndarray
    time: np.ndarray
    coords: Mapping[Hashable, Any]
    shaped: Callable[[np.ndarray, Hashable], xr.Variable]
    exposure: np.ndarray | float = 1.0


def check_size(values: float) -> None:
    if values > MOST_VALUES:
        raise DataError(
            f"the result would hold {values:.3g} values, over the limit of {MOST_VALUES:,}; "
            "ask for fewer times, series or samples at once"
        )


def at_times(source: Source, at: Any, schema: Schema, habits: Mapping[str, Any]) -> Queries:
    """`at` is None for the data's own rows, a table or its path, or times for every series."""
    records = source.records
    if at is None:
        back = np.argsort(records.order)
        exposure = records.numbers(schema.roles.exposure)[back] if schema.roles.exposure else 1.0
        return dataclasses.replace(
            _along_obs(source, records.series[back], records.time[back]), exposure=np.nan_to_num(exposure, nan=1.0)
        )
    if isinstance(at, pd.DataFrame | xr.Dataset | os.PathLike) or (isinstance(at, str) and os.path.exists(at)):
        return _from_table(source, at, schema, habits)
    time = records.clock.numbers(at.values if isinstance(at, xr.DataArray) else at)
    if not len(time):
        raise DataError("at= holds no times")
    return for_every_series(source, time)


def for_every_series(source: Source, time: np.ndarray) -> Queries:
    return _on_grid(source, np.broadcast_to(time, (len(source.records.names), len(time))))


def _along_obs(source: Source, series: np.ndarray, time: np.ndarray) -> Queries:
    coords = {
        **source.layout.along(series, source.records),
        source.layout.time: time_variable(source.records, "obs", time),
    }
    return Queries(series, time, coords, lambda values, first: xr.Variable((first, "obs"), values))


def _grid_coords(source: Source, time: np.ndarray, lead: np.ndarray | None) -> dict[Hashable, Any]:
    """For times (series, points) that all series share, or else that lie `lead` after each one's origin."""
    layout, records = source.layout, source.records
    if lead is None:
        return {**layout.coords, layout.time: time_variable(records, layout.time, time[0])}
    own = time_variable(records, (*layout.sizes, "lead"), time.reshape(*layout.sizes.values(), -1))
    return {**layout.coords, "lead": records.clock.lengths(lead), layout.time: own}


def _on_grid(source: Source, time: np.ndarray, lead: np.ndarray | None = None) -> Queries:
    check_size(time.size)
    series = np.repeat(np.arange(len(time)), time.shape[1])
    last = source.layout.time if lead is None else "lead"
    return Queries(
        series,
        time.ravel(),
        _grid_coords(source, time, lead),
        lambda values, first: source.layout.on_grid(values, first, last),
    )


def _from_table(source: Source, at: Any, schema: Schema, habits: Mapping[str, Any]) -> Queries:
    records, layout = source.records, source.layout
    keys = {"time": layout.time, "series": list(layout.sizes)} if source.tidy.grid else source.tidy.options
    table = reading.keys_table(at, {**habits, **keys}, records.clock.calendar)
    time = records.clock.numbers(table["time"])
    if "series" in table:
        series = pd.Index(records.names.astype(str)).get_indexer(table["series"].astype(str))
        if (series < 0).any():
            raise DataError(
                f"series {str(table['series'][series < 0].iloc[0])!r} is asked for, but is not in {records.source}, "
                f"whose series start {[str(name) for name in records.names[:3]]}; give it a row there"
            )
    elif len(records.names) == 1:
        series = np.zeros(len(time), int)
    else:
        raise DataError(f"{records.source} has several series, so the table of times needs a 'series' column")
    queries = _along_obs(source, series, time)
    if schema.roles.exposure not in table:
        return queries
    exposure = pd.to_numeric(table[schema.roles.exposure], errors="coerce").to_numpy(float)
    if not (np.isfinite(exposure) & (exposure > 0)).all():
        raise DataError(f"column {schema.roles.exposure!r} of the table of times must be positive throughout")
    return dataclasses.replace(queries, exposure=exposure)


def shared_origin(records: Records, origin: Any) -> np.ndarray:
    """The user's `origin`, once for each series."""
    return np.full(len(records.names), records.clock.numbers([origin])[0])


def until(records: Records, schema: Schema, origin: np.ndarray) -> Records:
    """Without the readings after each series' `origin`. Inputs run on."""
    late = records.time > origin[records.series]
    blanked = {name: np.where(late, np.nan, records.numbers(name)) for name in schema.roles.targets}
    return dataclasses.replace(records, columns={**records.columns, **blanked})


def leads(schema: Schema, horizon: Any, every: Any) -> np.ndarray:
    """An even grid that ends at the horizon, at about the data's own spacing."""
    clock, plan = schema.clock, schema.plan
    length = plan.horizon if horizon is None else clock.duration(horizon, "horizon")
    if every is None:
        fewest = 4 if horizon is None and length < 2 * plan.gap * plan.unit else 1  # for very sparse readings
        count = int(np.clip(round(min(length / (plan.gap * plan.unit), 1e9)), fewest, USUAL_POINTS))
        return length * np.arange(1, count + 1) / count
    spacing = clock.duration(every, "every")
    check_size(10 * length / spacing)
    if spacing > length:
        raise DataError(f"every={every!r} is longer than the horizon of {clock.spell(length)}")
    return spacing * np.arange(1, math.floor(length / spacing + 1e-9) + 1)


def ahead(source: Source, origin: np.ndarray, lead: np.ndarray) -> Queries:
    check_size(len(origin) * len(lead))
    return _on_grid(source, origin[:, None] + lead, lead if np.ptp(origin) else None)


def ahead_coords(source: Source, origin: np.ndarray, lead: np.ndarray) -> dict[Hashable, Any]:
    """Those of `ahead`, without the queries."""
    differ = bool(np.ptp(origin))
    return _grid_coords(source, origin[: None if differ else 1, None] + lead, lead if differ else None)
