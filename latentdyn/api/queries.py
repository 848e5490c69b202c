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

from latentdyn.data import conditions, ragged
from latentdyn.data.calendar import MONTH
from latentdyn.data.clock import DAY, Clock
from latentdyn.data.layout import time_variable
from latentdyn.data.network import given_name
from latentdyn.data.plan import Plan
from latentdyn.data.records import Records
from latentdyn.data.sources import Source
from latentdyn.errors import DataError
from latentdyn.io import reading
from latentdyn.schema import converting
from latentdyn.schema.schema import Schema

MOST_RESULT_VALUES = 250_000_000  # in one result, which is 2 GB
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
    if values > MOST_RESULT_VALUES:
        raise DataError(
            f"the result would hold {values:.3g} values, over the limit of {MOST_RESULT_VALUES:,}; "
            "ask for fewer times, series or samples at once"
        )


def is_table(at: Any) -> bool:
    """Whether `at` is a table of series and times, or the path of one."""
    return isinstance(at, pd.DataFrame | xr.Dataset | os.PathLike) or (isinstance(at, str) and os.path.exists(at))


def at_own_rows(source: Source, schema: Schema) -> Queries:
    """The rows of the data, in the user's order."""
    records = source.records
    back = np.argsort(records.order)
    exposure = records.numbers(schema.roles.exposure)[back] if schema.roles.exposure else 1.0
    return dataclasses.replace(
        _labelled_as(source.tidy.data.time, _along_obs(source, records.series[back], records.time[back]), source),
        exposure=np.nan_to_num(exposure, nan=1.0),
        own_rows=True,
    )


def at_times(source: Source, at: Any) -> Queries:
    """The same times for every series."""
    time = source.records.clock.numbers(at)
    if not len(time):
        raise DataError("at= holds no times")
    return _labelled_as(at, for_every_series(source, time), source)


def _labelled_as(times: Any, asked: Queries, source: Source) -> Queries:
    """The queries, labelled with the user's own `times`. To a model's unit and back, their last digit could change."""
    clock = source.records.clock
    name = source.layout.time
    if clock.scale == 1:
        return asked
    exact = dataclasses.replace(clock, scale=1.0).numbers(times)
    return dataclasses.replace(asked, coords={**asked.coords, name: asked.coords[name].copy(data=exact)})


def at_table(source: Source, at: Any, schema: Schema, remembered_options: Mapping[str, Any]) -> tuple[Source, Queries]:
    """The data with the conditions that a table of times or its file states, and the queries for its rows."""
    records = source.records
    roles = schema.roles
    keys = (
        {"time": source.layout.time, "series": list(source.layout.sizes)} if source.tidy.grid else source.tidy.options
    )
    table = reading.asked_table(at, {**remembered_options, **keys}, records.clock.calendar, condition_columns(schema))
    series = _series_of_rows(table, records)
    time = records.clock.numbers(table.time)
    order = np.lexsort((time, series))
    stated = dataclasses.replace(
        records,
        offsets=ragged.offsets_of(series, len(records.names)),
        time=time[order],
        order=order,
        columns={str(name): column.values[order] for name, column in table.items()},
        attributes={str(name): column.attrs for name, column in table.items()},
        source="the table of times",
    )
    stated = converting.in_fitted_units(stated, schema.units, roles, schema.network)
    records = conditions.with_covariates(records, stated, [*roles.static, *(roles.starts or ())])
    records = conditions.with_drive(records, stated, driving_columns(schema), roles)
    queries = _labelled_as(table.time, _along_obs(source, series, time), source)
    if roles.exposure and roles.exposure in stated.columns:
        exposure = stated.numbers(roles.exposure)[np.argsort(order)]
        if not (exposure > 0).all():
            raise DataError(f"column {roles.exposure!r} of the table of times must be positive throughout")
        queries = dataclasses.replace(queries, exposure=exposure)
    return source._replace(records=records), queries


def condition_columns(schema: Schema) -> list[str]:
    """The columns that say under which conditions a question is asked."""
    roles = schema.roles
    starts = [name for name in roles.starts or () if name not in roles.targets]
    return [*driving_columns(schema), *roles.static, *starts, *filter(None, [roles.exposure])]


def unread_columns(schema: Schema) -> list[str]:
    """The columns that are empty in a series without readings: the channels, with their error bars and limits."""
    roles = schema.roles
    beside = [name for role in (roles.errors, roles.below, roles.above) for name in role.values()]
    return schema.network.columns if schema.network else [*roles.targets, *(n for n in beside if isinstance(n, str))]


def driving_columns(schema: Schema) -> list[str]:
    """The inputs and the doses, as the user's data name them."""
    names = schema.roles.inputs + schema.roles.impulses
    return list(dict.fromkeys(given_name(name, schema.network) for name in names))


def _series_of_rows(table: xr.Dataset, records: Records) -> np.ndarray:
    """The number among the `records` of the series that each row of a table of times asks about."""
    if "series" not in table.coords:
        if len(records.names) > 1:
            raise DataError(f"{records.source} has several series, so the table of times needs a 'series' column")
        return np.zeros(table.sizes["obs"], int)
    names = pd.Index(table.series.values).astype(str)
    series = pd.Index(records.names.astype(str)).get_indexer(names)
    if (series < 0).any():
        raise DataError(
            f"series {names[series < 0][0]!r} is asked for, but is not in {records.source}, "
            f"whose series start {[str(name) for name in records.names[:3]]}; give it a row there"
        )
    return series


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
    layout = source.layout
    records = source.records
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


class Future(NamedTuple):
    """The `time` (series, points) of each point of a forecast, and its nominal `lead` (points,)."""

    time: np.ndarray
    lead: np.ndarray


def future(
    plan: Plan, clock: Clock, origin: np.ndarray, horizon: Any, every: Any, most: float = USUAL_POINTS
) -> Future:
    """A grid up to the horizon. By default it has the data's own spacing and calendar, within `most` points."""
    calendar = plan.calendar
    length = plan.horizon if horizon is None else clock.duration(horizon, "horizon")
    gap = plan.gap * plan.unit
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
