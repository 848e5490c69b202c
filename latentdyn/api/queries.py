"""Where answers are wanted: a grid of times, a table of series and times, or a forecast's leads."""

import dataclasses
import math
import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.data.calendar import MONTH
from latentdyn.data.clock import DAY
from latentdyn.data.layout import time_variable
from latentdyn.data.sources import Source
from latentdyn.errors import DataError
from latentdyn.io import reading
from latentdyn.schema.schema import Schema

MOST_VALUES = 250_000_000  # in one result
USUAL_POINTS = 200  # in a forecast; on a calendar there may be twice as many


@dataclass(frozen=True)
class Queries:
    """Flat series numbers and times, and how to give flat answers (first, queries) their shape and labels."""

    series: np.ndarray
    time: np.ndarray
    coords: Mapping[Hashable, Any]
    shaped: Callable[[np.ndarray, Hashable], xr.Variable]
    exposure: np.ndarray | float = 1.0
    own_rows: bool = False  # whether these are rows of the data
    fills_in: bool = False  # whether they stand for readings that the data lack
    origin: np.ndarray | None = None  # (series,) where a forecast starts


def check_size(values: float) -> None:
    if values > MOST_VALUES:
        raise DataError(
            f"the result would hold {values:.3g} values, over the limit of {MOST_VALUES:,}; "
            "ask for fewer times, series or samples at once"
        )


def is_table(at: Any) -> bool:
    """Whether `at` is a table of series and times, or the path of one."""
    return isinstance(at, pd.DataFrame | xr.Dataset | os.PathLike) or (isinstance(at, str) and os.path.exists(at))


def at_times(source: Source, at: Any, schema: Schema, habits: Mapping[str, Any]) -> Queries:
    """`at` is None for the data's own rows, a table or its path, or times for every series."""
    records = source.records
    if at is None:
        back = np.argsort(records.order)
        exposure = records.numbers(schema.roles.exposure)[back] if schema.roles.exposure else 1.0
        return dataclasses.replace(
            _along_obs(source, records.series[back], records.time[back]),
            exposure=np.nan_to_num(exposure, nan=1.0),
            own_rows=True,
        )
    if is_table(at):
        return _from_table(source, at, schema, habits)
    time = records.clock.numbers(at)
    if not len(time):
        raise DataError("at= holds no times")
    return for_every_series(source, time)


def unlabelled(series: np.ndarray, time: np.ndarray, exposure: np.ndarray) -> Queries:
    """Queries whose answers are only a step towards a result."""
    return Queries(series, time, {}, lambda values, first: xr.Variable((first, "obs"), values), exposure, fills_in=True)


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
    times_by_series = time_variable(records, (*layout.sizes, "lead"), time.reshape(*layout.sizes.values(), -1))
    return {**layout.coords, "lead": records.clock.lengths(lead), layout.time: times_by_series}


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


class Future(NamedTuple):
    """The `time` (series, points) of each point of a forecast, and its nominal `lead` (points,)."""

    time: np.ndarray
    lead: np.ndarray


def future(schema: Schema, origin: np.ndarray, horizon: Any, every: Any, most: float = USUAL_POINTS) -> Future:
    """A grid up to the horizon. By default it has the data's own spacing and calendar, within `most` points."""
    clock, plan, calendar = schema.clock, schema.plan, schema.plan.calendar
    length, gap = plan.horizon if horizon is None else clock.duration(horizon, "horizon"), plan.gap * plan.unit
    if every is not None:
        spacing = clock.duration(every, "every")
    elif 0 < (calendar_step := calendar.months * MONTH + calendar.days * DAY) <= 1.1 * length:
        spacing = calendar_step * max(math.ceil(length / calendar_step / (2 * most)), 1)
    else:
        fewest = 4 if horizon is None and length < 2 * gap else 1  # Very sparse readings still get a curve.
        spacing = length / int(np.clip(round(min(length / gap, 1e9)), fewest, most))
    check_size((10 + len(origin)) * length / spacing)
    monthly, daily = (clock.calendar and is_whole(spacing / unit) for unit in (MONTH, DAY))
    steps = np.arange(1, math.floor(length / spacing + (0.1 if monthly else 1e-9)) + 1)
    if not len(steps):
        raise DataError(f"every={every!r} is longer than the horizon of {clock.spell(length)}")
    clock.labels(origin.max(keepdims=True) + length)
    if monthly and (every is not None or calendar.months):
        return Future(calendar.after_months(origin, round(spacing / MONTH) * steps), spacing * steps)
    if not daily:
        return Future(origin[:, None] + spacing * steps, spacing * steps)
    if every is not None or spacing > DAY or not calendar.unseen:
        return Future(calendar.after_days(origin, round(spacing / DAY) * steps), spacing * steps)
    # Days of the week that never had a reading are left out, as many for every series.
    days = calendar.after_days(origin, np.arange(1, len(steps) + 8))
    kept = np.argsort(calendar.is_unseen(days), axis=1, kind="stable")[
        :, : math.ceil(len(steps) * (1 - len(calendar.unseen) / 168) - 1e-9)
    ]
    return Future(np.take_along_axis(days, kept, 1), DAY * steps[: kept.shape[1]])


def is_whole(number: float) -> bool:
    """Whether the number is 1, 2, 3 and so on, but for rounding."""
    return number > 0.5 and abs(number - round(number)) < 1e-9 * number


def ahead(source: Source, grid: Future) -> Queries:
    """The points of a forecast. Where they differ between series, the last dimension is `lead`."""
    return _on_grid(source, grid.time, grid.lead if np.ptp(grid.time, axis=0).any() else None)


def ahead_coords(source: Source, grid: Future) -> dict[Hashable, Any]:
    """The coordinates of `ahead` for series that start at different times, without its queries."""
    return _grid_coords(source, grid.time, grid.lead)
