"""`simulate`: a run that was never made, from its start, its conditions and its planned inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.api import queries
from latentdyn.api.inquiry import Inquiry
from latentdyn.data import sources
from latentdyn.data.clock import Clock
from latentdyn.data.panel import Panel
from latentdyn.data.records import Records
from latentdyn.data.sources import Source
from latentdyn.errors import DataError
from latentdyn.io import reading
from latentdyn.io.tidy import ONLY_SERIES
from latentdyn.io.times.zones import ZONE
from latentdyn.models.base import Model, Posterior
from latentdyn.models.fitted import Fitted
from latentdyn.models.protocols import HasStates
from latentdyn.models.starting import as_number
from latentdyn.schema.schema import Schema

Array = np.ndarray


@dataclass(frozen=True, eq=False)
class Scenario(Inquiry):
    """An inquiry about one series without readings, whose states are set to the `start` at its first row.

    Its covariates may change from row to row.
    """

    start: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def _planned_panel(self) -> Panel:
        schema = self.fitted.model.schema
        records = self.records
        rows = np.arange(len(records.time))
        covariates = [covariate.as_given(records.take(rows, series=rows)) for covariate in schema.covariates]
        planned = np.hstack([np.empty((len(rows), 0)), *covariates])
        return schema.panel(records).with_planned(schema.plan.model_time(records.time), planned)

    @cached_property
    def model(self) -> Model:
        return self.fitted.model.started(self.start, self._planned_panel)

    @property
    def records(self) -> Records:
        """They need no joining, so they do not wait for the started model."""
        return self.source.records

    @cached_property
    def posterior(self) -> Posterior:
        return self.model.condition(self._planned_panel, self.solver)


def inquiry_of(fitted: Fitted, times: Any, start: Any, inputs: Any, **settings: Any) -> tuple[Inquiry, Any]:
    """The inquiry about a scenario, with the other `settings` of an `Inquiry`; and the times to ask it about."""
    model = fitted.model
    schema = fitted.model.schema
    start = _by_name(start, "start")
    inputs = _by_name(inputs, "inputs")
    has_states = model.part(HasStates) is not None
    if schema.network or schema.roles.events or not (has_states or model.has_encoder):
        kind = "a network of stations" if schema.network else model.in_words()
        raise DataError(
            f"the model is {kind}, which has no start that could be set; forecast from readings, or fit with "
            "dynamics='discover' or your own equations"
        )
    if queries.is_table(times):
        times, planned = _from_table(fitted, times)
        if twice := [name for name in inputs if name in planned]:
            raise DataError(f"{twice[0]!r} is given both in the table of times and in inputs=; keep one")
        inputs |= planned
    time = schema.clock.numbers(times)
    if not len(time):
        raise DataError("times holds no times")
    plan = _plan(schema, time, inputs, may_begin_earlier=not start)
    if has_states:
        return Scenario(fitted, _source(schema, plan), start=start, **settings), times
    return Inquiry(fitted, _source(schema, _with_first_readings(model, plan, start)), **settings), times


def _by_name(given: Any, option: str) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping | pd.Series | pd.DataFrame):
        raise DataError(f"{option}= must be a mapping by name, such as {{'level': 3}}; got {given!r}")
    return {} if given is None else dict(given.items())


def _conditions(schema: Schema) -> list[str]:
    """The columns that a scenario may give."""
    return [name for name in queries.condition_columns(schema) if name != schema.roles.exposure]


def _from_table(fitted: Fitted, at: Any) -> tuple[xr.DataArray, dict[str, pd.Series]]:
    """The times of a table, and those of its columns that are conditions. All are in the fitted units."""
    schema = fitted.model.schema
    table = reading.asked_table(at, fitted.remembered_options, schema.clock.calendar, _conditions(schema))
    if "series" in table.coords and len(pd.unique(table.series.values)) > 1:
        raise DataError("simulate makes one run, but the table of times has several series; give one at a time")
    lacking = {name: ("obs", np.full(table.sizes["obs"], np.nan)) for name in queries.unread_columns(schema)}
    one_series = table.assign(lacking).assign_coords(series=("obs", [ONLY_SERIES] * table.sizes["obs"]))
    records = sources.open_source(one_series, schema=schema).records
    index = schema.clock.stamps(records.time)
    planned = {str(name): pd.Series(records.column(str(name)), index) for name in table.data_vars}
    return _labelled(schema.clock, np.unique(records.time)), planned


def _labelled(clock: Clock, time: Array) -> xr.DataArray:
    return xr.DataArray(clock.labels(time), dims="obs", attrs={ZONE: clock.zone} if clock.zone else {})


def _plan(schema: Schema, time: Array, inputs: Mapping[str, Any], may_begin_earlier: bool) -> pd.DataFrame:
    """The conditions by time, from the beginning of the run to the last of the `time`s.

    A run without a named start begins as early as its inputs are all known, or else with its first dose.
    """
    roles = schema.roles
    allowed = _conditions(schema)
    if unknown := [name for name in inputs if name not in allowed]:
        raise DataError(f"inputs= names {unknown[0]!r}, but the model's inputs, doses and covariates are {allowed}")
    if lacking := [name for name in roles.inputs + roles.static if name not in inputs]:
        example = ", ".join(f"{name!r}: ..." for name in lacking)
        raise DataError(f"the model depends on {lacking}; give a number or a Series by time in inputs={{{example}}}")
    by_time = {name: _steps(schema, name, given) for name, given in inputs.items() if isinstance(given, pd.Series)}
    doses = {name: steps[steps != 0] for name, steps in by_time.items() if name in roles.impulses}
    levels = {name: steps for name, steps in by_time.items() if name not in doses}
    begin = time.min()
    if may_begin_earlier:
        all_known = max((steps.index[0] for steps in levels.values()), default=begin)
        begin = min([begin, all_known, *(steps.index[0] for steps in doses.values() if len(steps))])
    _check_timing(schema.clock, begin, levels, doses)
    rows = np.unique(np.concatenate([[begin, time.max()], *(steps.index for steps in by_time.values())]))
    plan = pd.DataFrame(index=rows[(rows >= begin) & (rows <= time.max())])
    for name in allowed:
        if name in levels:
            plan[name] = levels[name].reindex(plan.index, method="ffill")
        elif name in doses:
            plan[name] = doses[name].reindex(plan.index, fill_value=0.0)
        elif name in roles.impulses:
            plan[name] = np.where(plan.index == begin, _value(schema, name, inputs.get(name, 0.0)), 0.0)
        else:
            plan[name] = _value(schema, name, inputs[name]) if name in inputs else np.nan
    for name in (name for name in levels if name not in roles.inputs + roles.static and plan[name].nunique() > 1):
        raise DataError(f"only a start reads {name!r}, so it cannot change; give one number")
    return plan


def _check_timing(clock: Clock, begin: float, levels: Mapping[str, pd.Series], doses: Mapping[str, pd.Series]) -> None:
    first_time = clock.stamps(np.array([begin]))[0]
    for name in (name for name, steps in levels.items() if steps.index[0] > begin):
        raise DataError(f"{name!r} has no value at {first_time}, where the run begins; give it one from then on")
    for name in (name for name, steps in doses.items() if (steps.index < begin).any()):
        raise DataError(
            f"a dose of {name!r} comes before the start at {first_time}; begin the times with it, or drop it"
        )


def _steps(schema: Schema, name: str, given: pd.Series) -> pd.Series:
    """A planned column by time, as the clock counts it. Doses at one time add up."""
    given = given.dropna()
    if given.empty:
        raise DataError(f"the Series for {name!r} in inputs= has no values")
    values = pd.Series([_value(schema, name, value) for value in given], schema.clock.numbers(given.index))
    by_time = values.groupby(level=0)
    if name in schema.roles.impulses:
        return by_time.sum()
    if by_time.nunique().max() > 1:
        raise DataError(f"{name!r} in inputs= has two values at one time; each holds until the next, so keep the later")
    return by_time.first()


def _value(schema: Schema, name: str, value: Any) -> float | str:
    categories = next((covariate.categories for covariate in schema.covariates if covariate.name == name), None)
    if categories is None:
        if np.size(value) > 1 or isinstance(value, Mapping) or callable(value):
            raise DataError(f"{name!r} in inputs= must be a number, or a pandas Series whose index holds its times")
        return as_number(value, f"{name!r} in inputs=")
    if str(value) not in categories:
        raise DataError(f"inputs= gives {name!r} as {value!r}, which is not among its categories {categories}")
    return str(value)


def _with_first_readings(model: Model, plan: pd.DataFrame, start: Mapping[str, Any]) -> pd.DataFrame:
    """The plan for a model whose encoder infers the state, to which the start is a first row of readings."""
    roles = model.schema.roles
    if not start or set(start) - set(roles.targets):
        raise DataError(f"this model infers its state from readings, so start= must name some of {roles.targets} alone")
    if changing := [name for name in roles.static if plan[name].nunique() > 1]:
        raise DataError(f"the networks take {changing[0]!r} as constant; give one value, or fit with it in inputs=")
    first_row = {name: as_number(value, f"{name!r} in start=") for name, value in start.items()}
    return plan.join(pd.DataFrame(first_row, plan.index[:1]))


def _source(schema: Schema, plan: pd.DataFrame) -> Source:
    """The plan as data, with the columns that it lacks left empty."""
    columns = {name: np.full(len(plan), np.nan) for name in queries.unread_columns(schema)}
    if schema.roles.exposure:
        columns[schema.roles.exposure] = np.ones(len(plan))
    columns |= {name: plan[name].to_numpy() for name in plan}
    coords = {"time": _labelled(schema.clock, plan.index.to_numpy()), "series": ("obs", [ONLY_SERIES] * len(plan))}
    data = xr.Dataset({name: ("obs", values) for name, values in columns.items()}, coords)
    return sources.open_source(data, schema=schema)
