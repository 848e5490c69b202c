"""`Inquiry`: one model and the user's data, between labelled questions and labelled results."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.api import queries
from latentdyn.api.base import check_count
from latentdyn.api.queries import Queries
from latentdyn.data import sources
from latentdyn.data.drive import SortedTimes
from latentdyn.data.events import Watch
from latentdyn.data.panel import Panel
from latentdyn.data.records import Records
from latentdyn.data.sources import Source
from latentdyn.errors import DataError, warn
from latentdyn.io import reading
from latentdyn.io.cf.packing import STORAGE_ATTRIBUTES
from latentdyn.io.tidy import ONLY_SERIES
from latentdyn.io.times.zones import ZONE
from latentdyn.models import answers
from latentdyn.models.answers import Question
from latentdyn.models.base import Model, Posterior
from latentdyn.models.fitted import Fitted
from latentdyn.models.protocols import HasIntensity
from latentdyn.schema.schema import Schema
from latentdyn.solver_settings import Solver

Array = np.ndarray
UNCHECKED = 1.15  # a lead this many times the longest that was checked gets a warning


@dataclass(frozen=True, eq=False)
class Inquiry:
    """`observed` and `solver` are the estimator's settings, and `provenance` what its results say of their origin.

    With an `origin`, no later reading is known.
    """

    fitted: Fitted
    source: Source
    observed: Any
    solver: Solver | None
    provenance: Mapping[str, Any]
    origin: Any = None

    @property
    def model(self) -> Model:
        """The model that is served."""
        return self.fitted.model

    @property
    def process(self) -> Any:
        """The model's `PointProcess`, if it has one."""
        model = self.model.part(HasIntensity)
        return None if model is None else model.point_process()

    @cached_property
    def _joined(self) -> tuple[Records, Array]:
        """The records that the model reads, and the row of them to which each of the user's sorted rows went."""
        schema = self.model.schema
        records = schema.with_all_kinds(self.source.records) if schema.roles.events else self.source.records
        records, row = schema.network.joined(records) if schema.network else (records, np.arange(len(records.time)))
        if self.origin is not None:
            records = records.without(schema.roles.targets, records.time > records.clock.number(self.origin))
        return records, row

    @property
    def records(self) -> Records:
        """What the model may know. For a network, the stations are joined in one series."""
        return self._joined[0]

    @cached_property
    def watch(self) -> Watch:
        """When events were watched for, up to the origin."""
        watch = Watch.of(self.records, self.observed)
        if self.origin is None:
            return watch
        return Watch(watch.start, np.minimum(watch.end, self.records.clock.number(self.origin)))

    @cached_property
    def posterior(self) -> Posterior:
        """The model given the `records`. Making it warns of data unlike the training data."""
        posterior = self.model.condition(self.model.schema.panel(self.records, self.watch), self.solver)
        for doubt in posterior.doubts(self.records):
            warn(doubt)
        return posterior

    @property
    def panel(self) -> Panel:
        """The `records` on the model's scales."""
        return self.posterior.panel

    def starts(self) -> Array:
        """Where each of the user's series is forecast from: the origin, its last reading, or else its last row."""
        count = len(self.source.records.names)
        records = self.records
        if self.origin is not None:
            return np.full(count, records.clock.number(self.origin))
        panel = self.panel
        last = panel.offsets[1:] - 1
        unread = np.isnan(panel.values[last]).all(1) & (not panel.drive.held.shape[1])
        return np.broadcast_to(np.where(unread, records.time[records.offsets[1:] - 1], panel.stamps[last]), count)

    def own_rows(self) -> Queries:
        """The queries for the rows of the data."""
        return queries.at_own_rows(self.source, self.model.schema)

    def asking(self, at: Any) -> tuple["Inquiry", Queries]:
        """The inquiry under any conditions that the user's `at` states, and the queries for its times."""
        if at is None:
            return self, self.own_rows()
        if not queries.is_table(at):
            return self, queries.at_times(self.source, at)
        source, asked = queries.at_table(self.source, at, self.model.schema, self.fitted.remembered_options)
        return dataclasses.replace(self, source=source), asked

    def future(self, horizon: Any, every: Any, most: float = queries.USUAL_POINTS) -> queries.Future:
        """The grid of a forecast."""
        return queries.future(self.model.schema.plan, self.records.clock, self.starts(), horizon, every, most)

    def ahead(self, horizon: Any, every: Any, most: float = queries.USUAL_POINTS) -> Queries:
        """The queries of a forecast."""
        asked = queries.ahead(self.source, self.future(horizon, every, most))
        return dataclasses.replace(asked, origin=self.starts())

    def question(self, asked: Queries, noise: bool, values_per_cell: int) -> tuple[Question, Array]:
        """The queries as the model takes them, and the place of each among those, if they can be answered."""
        schema = self.model.schema
        panel = self.panel
        records = self.records
        series = asked.series
        time = asked.time
        back = np.arange(len(asked.time))
        exposure = np.broadcast_to(asked.exposure, time.shape)
        if schema.network:
            time, back = np.unique(time, return_inverse=True)
            series = np.zeros(len(time), int)
            exposure = np.ones(len(time))
        queries.check_size(len(time) * len(schema.channels) * values_per_cell)
        model_time = schema.plan.model_time(time)
        unknown = model_time[:, None] > panel.drive.known_until[series] + 1.5 * schema.plan.gap
        for query, column in np.argwhere(unknown & (model_time > panel.time[panel.last_rows(series)])[:, None])[-1:]:
            raise DataError(
                f"input {schema.roles.inputs[column]!r} of series {str(records.names[series[query]])!r} ends "
                f"before {records.spell_time(time[query])}; add rows to {records.source} with its future "
                "values up to that time and the channels left empty, or shorten the horizon"
            )
        if not asked.own_rows and (time < (known := schema.inputs_start(records)[series])).any():
            query = int((time < known).argmax())
            raise DataError(
                f"the inputs {schema.roles.inputs} of series {str(records.names[series[query]])!r} are not all known "
                f"before {records.spell_time(known[query])}; give their earlier values, or ask about later times"
            )
        since = self._since(asked, series, model_time) if panel.periods and not asked.own_rows else None
        return Question(records, self.posterior, series, time, exposure, noise, since), back

    def _since(self, asked: Queries, series: Array, time: Array) -> Array:
        """Where each asked increment starts: at the time asked before it, or at the origin of a forecast.

        Any other first one covers its channel's own reporting period, and so does one that fills in after a reading.
        """
        before = SortedTimes.of(series, time, len(self.records.names)).previous(series, time)
        first = np.nan if asked.origin is None else self.model.schema.plan.model_time(asked.origin)[series]
        since = np.where(before < time, before, first)
        if asked.fills_in:
            for periods in self.panel.periods.values():
                since[periods.previous(series, time) > since] = np.nan
        return since

    def _warn_of_reach(self, question: Question) -> None:
        schema = self.model.schema
        panel = self.panel
        series = question.series
        time = schema.plan.model_time(question.time)
        checked = self.fitted.checked
        lead = ((time - panel.time[panel.last_rows(series)]) * ~panel.unread[series]).max()
        if lead > UNCHECKED * checked + schema.plan.gap:
            asked, known = (self.records.clock.spell(length * schema.plan.unit) for length in (lead, checked))
            warn(
                f"this looks {asked} ahead, but forecasts could be checked only up to "
                f"{known}; beyond that the intervals rest on the model's own uncertainty"
            )
        if (unseen := schema.plan.calendar.is_unseen(question.time)).any():
            first = pd.Timestamp(schema.clock.labels(schema.plan.calendar.local(question.time[unseen][:1]))[0])
            warn(
                f"{unseen.sum()} of the times, such as {first:%A at %H:%M}, lie in parts of the week that the training "
                "data never covered; the results there are guesses, and their intervals may be far too narrow"
            )

    def by_column(self, values: Mapping[str, Array], series: Array, back: Array) -> dict[str, Array]:
        """From the model's columns (..., its queries) to the user's (..., queries), for queries of these `series`."""
        network = self.model.schema.network
        if network is None:
            return {
                name: answers_of_column
                if np.array_equal(back, np.arange(answers_of_column.shape[-1]))
                else answers_of_column[..., back]
                for name, answers_of_column in values.items()
            }
        station = network.places(self.source.records)[series]
        result = {}
        for column in network.columns:
            for number, name in enumerate(network.name(column, label) for label in network.stations):
                if name in values:
                    if column not in result:
                        result[column] = np.full((*values[name].shape[:-1], len(back)), np.nan)
                    result[column][..., station == number] = values[name][..., back[station == number]]
        return result

    def answered(
        self, asked: Queries, noise: bool, size: int, job: Callable[[Question], Mapping[str, Array]]
    ) -> dict[str, Array]:
        """By column, what a `job` gives (..., queries) for the queries, with `size` values in each cell."""
        question, back = self.question(asked, noise, size)
        by_modelled_column = job(question)
        self._warn_of_reach(question)
        return self.by_column(by_modelled_column, asked.series, back)

    def statistics(self, asked: Queries, levels: Array, noise: bool = True) -> dict[str, Array]:
        """By column, the mean, the standard deviation and the quantiles (2 + levels, queries)."""
        return self.answered(
            asked, noise, 2 + len(levels), lambda question: answers.summarise(self.model, question, levels)
        )

    def paths(self, asked: Queries, n: int, noise: bool, seed: int, prior: bool = False) -> dict[str, Array]:
        """By column, `n` sampled paths (n, queries)."""
        check_count("n", n)
        return self.answered(
            asked, noise, 3 * n, lambda question: answers.simulate(self.model, question, n, seed, prior)
        )

    def states(self, asked: Queries) -> Array:
        """The likeliest states (queries, states)."""
        question, back = self.question(asked, True, len(self.model.state_names))
        return self.posterior.states(question.query)[back]

    def summary(self, asked: Queries, quantiles: Sequence[float], noise: bool) -> xr.Dataset:
        """The `statistics` as a result."""
        levels, names = answers.statistic_names(quantiles)
        return self.result(asked, self.statistics(asked, levels, noise), "statistic", names)

    def along_sorted_rows(self, by_row: Mapping[str, Array]) -> dict[str, Array]:
        """From values for the rows of `records` to the user's columns, sorted by series and time."""
        return self.by_column(by_row, self.source.records.series, self._joined[1])

    def along_rows(self, by_row: Mapping[str, Array]) -> dict[str, Array]:
        """The same in the order of the user's rows."""
        back = np.argsort(self.source.records.order)
        return {name: column[back] for name, column in self.along_sorted_rows(by_row).items()}

    def result(self, asked: Queries, values: Mapping[str, Array], dim: str, labels: Any) -> xr.Dataset:
        """A Dataset in the caller's shape, from values (labels, queries) by column."""
        variables: dict[Hashable, xr.Variable] = {}
        for name, flat in values.items():
            if name in asked.coords or name in (dim, "obs"):
                raise DataError(f"channel {name!r} has the name of a dimension of the result; rename the column")
            attributes = {**self.model.schema.attributes.get(name, {}), **self.source.records.attributes.get(name, {})}
            variables[name] = self.source.layout.as_given(name, asked.shaped(flat, dim))
            variables[name].attrs = {key: value for key, value in attributes.items() if key not in STORAGE_ATTRIBUTES}
        return xr.Dataset(variables, {**asked.coords, dim: labels}, self.attributes())

    def attributes(self) -> dict[str, Any]:
        """Those of a result: where it came from, and the evaluations of the dynamics that it took."""
        return {
            **self.provenance,
            "evaluations": self.posterior.evaluations.forward if "posterior" in vars(self) else 0,
        }


def unseen_series(fitted: Fitted, at: Any) -> Source:
    """Series without readings that start at the first time of `at`, or of their own rows if that is a table."""
    schema = fitted.model.schema
    roles = fitted.model.schema.roles
    if at is None:
        raise DataError("to sample without data, give at= a list of times, or a table of them")
    empty = queries.unread_columns(schema)
    optional = [*roles.static, *filter(None, [roles.exposure]), *([] if schema.network else roles.impulses)]
    if queries.is_table(at):
        table = reading.asked_table(
            at, fitted.remembered_options, schema.clock.calendar, queries.condition_columns(schema)
        )
        _check_conditions(schema, [str(name) for name in table.data_vars])
        blank = {name: ("obs", np.full(table.sizes["obs"], np.nan)) for name in empty + optional if name not in table}
        only_series = {} if "series" in table.coords else {"series": ("obs", np.full(table.sizes["obs"], ONLY_SERIES))}
        return sources.open_source(table.assign(blank).assign_coords(only_series), schema=schema)
    if driven := roles.inputs + roles.impulses:
        raise DataError(f"the model is driven by {driven}; give at= a table of times with those columns")
    _check_conditions(schema, [])
    names = schema.network.stations if schema.network else [ONLY_SERIES]
    start = schema.clock.labels(schema.clock.numbers(at).min(keepdims=True))
    zoned = {ZONE: schema.clock.zone} if schema.clock.zone else {}
    coords = {"time": ("obs", start.repeat(len(names)), zoned), "series": ("obs", names)}
    unread = {name: ("obs", np.full(len(names), np.nan)) for name in empty + optional}
    return sources.open_source(xr.Dataset(unread, coords), schema=schema)


def _check_conditions(schema: Schema, given: Sequence[str]) -> None:
    """Refuse new series that lack an input, or a column which their declared starts read."""
    roles = schema.roles
    if own := [name for name in roles.starts or () if name in roles.targets]:
        raise DataError(f"a series starts at its first reading of {own[0]!r}; give data with that, or use simulate")
    if lacking := [
        name for name in [*(() if schema.network else roles.inputs), *(roles.starts or ())] if name not in given
    ]:
        raise DataError(f"new series need {lacking}; give at= a table of times with those columns, or use simulate")
