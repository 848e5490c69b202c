"""`Schema`: the fitted recipe that turns `Records` into a `Panel`, and says what its numbers mean."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from latentdyn.data import events, ragged
from latentdyn.data.clock import Clock
from latentdyn.data.drive import Drive, DriveScale, SortedTimes
from latentdyn.data.network import Network
from latentdyn.data.panel import Encoded, Panel
from latentdyn.data.plan import MOST_WINDOW_ROWS, Plan
from latentdyn.data.records import Records
from latentdyn.data.roles import Roles
from latentdyn.errors import DataError, warn
from latentdyn.readings import Channel, Column, Reading, guesses
from latentdyn.schema import converting
from latentdyn.schema.columns import Columns, fit_readings, read_column
from latentdyn.schema.covariates import Covariate
from latentdyn.schema.familiar import Familiar
from latentdyn.schema.starts import Starts
from latentdyn.storage.codec import UNSAVED

Array = np.ndarray
LATE_INPUT = 5  # usual gaps; for no longer does an input's first value hold before its row


class Modelled(NamedTuple):
    """The `records` and the `asked` settings with the stations of a `network` joined, and with events in bins."""

    records: Records
    roles: Roles
    asked: Columns
    network: Network | None
    bin_width: float | None

    @classmethod
    def of(cls, records: Records, asked: Columns) -> "Modelled":
        """From the user's own."""
        roles = Roles.assign(records, vars(asked))
        network = None
        width = None
        if asked.network:
            network, records, asked = _as_network(records, roles, asked)
            roles = Roles.assign(records, vars(asked))
        if roles.events:
            watch = events.Watch.of(records, asked.observed)
            width = events.bin_width(records, roles, watch)
            records = events.binned(records, roles, watch, width)
        return cls(records, roles, asked, network, width)


@dataclass(frozen=True)
class Schema:
    """All that a fit takes from its data before any model is trained.

    Attributes:
        readings: The kind of each of `roles.targets`.
        attributes: By target, its attributes in the training data.
        familiar: By target, what its training readings looked like.
        bin_width: With events, the width of the bins in which they are counted, in the user's time.
        network: If the series are stations of one network, how they are joined. All else describes the joined series.
        starts: Where the series begin, if that is much alike in some channel.
        units: By the user's name of a column, the unit that the training data stated.
        time_unit: The length, on the data's clock, of the unit in which the fitted dynamics count time.
    """

    clock: Clock
    roles: Roles
    readings: list[Reading]
    plan: Plan
    drive: DriveScale
    covariates: list[Covariate]
    attributes: dict[str, dict[str, Any]]
    familiar: dict[str, Familiar]
    bin_width: float | None
    network: Network | None
    starts: Starts | None = None
    units: dict[str, str] = field(default_factory=dict)
    time_unit: float = field(default=1.0, metadata=UNSAVED)

    @classmethod
    def fit(cls, records: Records, asked: Columns) -> "Schema":
        """Take the roles, the kinds of reading and all scales from the training data."""
        records, roles, asked, network, width = Modelled.of(records, asked)
        clock = records.clock
        readings = fit_readings(records, roles, asked)
        rows, encoded = encoded_rows(records, roles, readings)
        horizon = None if asked.horizon is None else clock.duration(asked.horizon, "horizon")
        periods = None if asked.periods is None else [clock.duration(p, "a period") for p in _several(asked.periods)]
        offsets = ragged.offsets_of(records.series[rows], len(records.names))
        plan = Plan.fit(offsets, records.time[rows], encoded.values, horizon, periods, clock)
        drive = DriveScale.fit(Drive.of(records, roles, plan), plan.step)
        covariates = [Covariate.fit(records, name) for name in roles.static]
        attributes = {name: _plain(records.attributes[name]) for name in roles.targets}
        plain = [name for name in roles.targets if name not in roles.events]
        familiar = {name: Familiar.fit(read_column(records, roles, name)) for name in plain}
        starts = Starts.fit(offsets, encoded.values)
        units = converting.stated_units(records, roles, network)
        return cls(clock, roles, readings, plan, drive, covariates, attributes, familiar, width, network, starts, units)

    def __post_init__(self) -> None:
        if not 0 < self.plan.window <= 32 * MOST_WINDOW_ROWS:
            raise ValueError("it states impossible sizes")

    @cached_property
    def channels(self) -> list[Channel]:
        """What the models predict: one for each reading, and two for an angle."""
        return [channel for reading in self.readings for channel in reading.channels]

    @property
    def columns(self) -> list[str]:
        """The modelled columns as the user's data name them, which for a network is without the stations."""
        if (network := self.network) is None:
            return self.roles.targets
        return [
            column
            for column in network.columns
            if any(network.name(column, at) in self.roles.targets for at in network.stations)
        ]

    def by_reading(self) -> Iterator[tuple[Reading, range]]:
        """Each reading, with the places of its channels."""
        start = 0
        for reading in self.readings:
            yield reading, range(start, start := start + len(reading.channels))

    def with_time_unit(self, time_unit: Any) -> "Schema":
        """The schema with the `time_unit` as the user gave it, if any."""
        if time_unit is None:
            return self
        return dataclasses.replace(self, time_unit=self.clock.duration(time_unit, "time_unit"))

    @property
    def start_time(self) -> float:
        """Where model time starts, as the fitted dynamics count time."""
        return self.plan.origin / self.time_unit

    @property
    def time_scale(self) -> float:
        """The unit of model time, as the fitted dynamics count time."""
        return self.plan.unit / self.time_unit

    def with_horizon(self, horizon: Any) -> "Schema":
        """The schema of a further fit for a `horizon` as the user gave it, if any."""
        if horizon is None or (length := self.clock.duration(horizon, "horizon")) == self.plan.horizon:
            return self
        return dataclasses.replace(self, plan=self.plan.with_horizon(length))

    def rescaled(self, records: Records) -> "Schema":
        """The schema with new scales for each plain channel whose readings have left the range of its old ones."""
        records = self.network.joined(records)[0] if self.network else records
        readings = list(self.readings)
        familiar = dict(self.familiar)
        for number, reading in enumerate(self.readings):
            if isinstance(reading, Channel) and reading.kind in ("continuous", "bounded", "total"):
                column = self.column(records, reading.name).without_gaps()
                if len(column.values) and np.mean(np.abs(reading.scaled(column.values)) > 4) > 0.05:
                    readings[number], familiar[reading.name] = reading.standardised(column.values), Familiar.fit(column)
        starts = self.starts if readings == self.readings else None
        return dataclasses.replace(self, readings=readings, familiar=familiar, starts=starts)

    def column(self, records: Records, name: str) -> Column:
        """A target's readings in the `records`."""
        if name in self.roles.events:
            return Column(name, records.numbers(name), records.series, records.time)
        return read_column(records, self.roles, name)

    def panel(self, records: Records, watch: events.Watch | None = None) -> Panel:
        """The records on the model's scales. `watch` matters for events only, and defaults to each series' span."""
        if records.clock.calendar != self.clock.calendar:
            raise DataError(
                f"the model was fitted on times that are {self.clock.kind}, but those of {records.source} are "
                f"{records.clock.kind}; give them as in training"
            )
        if self.bin_width is None:
            return self._of_readings(records)
        watch = watch or events.Watch.of(records, None)
        exact = {}
        for column, channel in enumerate(self.channels):
            if channel.name in self.roles.events:
                rows = events.event_rows(records, channel.name, watch)
                offsets = ragged.offsets_of(records.series[rows], len(records.names))
                exact[column] = SortedTimes(offsets, self.plan.model_time(records.time[rows]))
        with_bins = events.binned(records, self.roles, watch, self.bin_width)
        panel = self._of_readings(with_bins)
        return dataclasses.replace(panel, source=with_bins.order[panel.source], events=exact)

    def inputs_start(self, records: Records) -> Array:
        """When (series,) all inputs have a value, if a few readings or more come before that; else minus infinity."""
        start = np.full(len(records.names), -np.inf)
        for name in self.roles.inputs:
            first = np.minimum.reduceat(
                np.where(np.isnan(records.numbers(name)), np.inf, records.time), records.offsets[:-1]
            )
            start = np.maximum(start, np.where(np.isinf(first), -np.inf, first))
        late = start - records.time[records.offsets[:-1]] > LATE_INPUT * self.plan.gap * self.plan.unit
        return np.where(late, start, -np.inf)

    def _while_driven(self, records: Records) -> Records:
        """The records without the readings from before their inputs, which would have to be made up."""
        early = records.time < self.inputs_start(records)[records.series]
        if (
            not early.any()
            or not (early := early & ~np.isnan([*map(records.numbers, self.roles.targets)]).all(0)).any()
        ):
            return records
        fault = f"{early.sum()} rows of {records.source} have readings before the inputs {self.roles.inputs} begin"
        if self.roles.starts is not None:
            raise DataError(f"{fault}; give the inputs from each series' first row on, or drop those rows")
        warn(f"{fault}, and are left out; to use them, give the inputs there")
        return records.without(self.roles.targets, early)

    def _of_readings(self, records: Records) -> Panel:
        rows, encoded = encoded_rows(self._while_driven(records), self.roles, self.readings)
        count = len(records.names)
        stamps = records.time[rows]
        drive = Drive.of(records, self.roles, self.plan)
        given = [
            covariate.as_given(records) for covariate in (*self.covariates, *map(Covariate, self.roles.starts or ()))
        ]
        return Panel(
            offsets=ragged.offsets_of(records.series[rows], count),
            time=self.plan.model_time(stamps),
            stamps=stamps,
            readings=encoded,
            source=rows,
            drive=drive,
            jumps=drive.jumps(np.array(self.drive.threshold)),
            static=self.static(records),
            given=np.hstack([np.empty((count, 0)), *given]),
            periods={
                column: self._reporting_periods(records, channel.name)
                for column, channel in enumerate(self.channels)
                if channel.name in self.roles.increments
            },
        )

    def _reporting_periods(self, records: Records, name: str) -> SortedTimes:
        """The times between which a channel's increments run: its readings, and the rows where it missed a report.

        Those are the blank rows on the channel's own grid. If the table has the channel's cadence, all rows are.
        """
        time = self.plan.model_time(records.time)
        read = ~np.isnan(records.numbers(name))
        gaps = np.diff(time[read])[np.diff(records.series[read]) == 0]
        row_gaps = np.diff(time)[np.diff(records.series) == 0]
        edge = np.ones(len(time), bool)
        if len(gaps) and (period := np.median(gaps)) > 1.5 * np.median(row_gaps):
            reports = SortedTimes(ragged.offsets_of(records.series[read], len(records.names)), time[read])
            following = reports.first_after(records.series, time)
            nearest = np.minimum(following, reports.offsets[records.series + 1] - 1)
            periods_away = (reports.time[nearest] - time) / period
            off_grid = np.abs(periods_away - np.round(periods_away)) * period
            edge = read | ((off_grid < 0.25 * np.median(row_gaps)) & (np.round(periods_away) != 0))
            edge[records.offsets[:-1]] = True
        return SortedTimes(ragged.offsets_of(records.series[edge], len(records.names)), time[edge])

    def static(self, records: Records) -> Array:
        """The covariates (series, features) as the networks take them."""
        columns = [covariate.encode(records) for covariate in self.covariates]
        return np.hstack([np.empty((len(records.names), 0)), *columns]).astype(np.float32)

    def covariates_by_row(self, panel: Panel) -> Array:
        """The covariates (the drive's rows, features) in the user's units. One that is not known is at its mean."""
        if panel.planned is not None:
            return panel.planned
        usual = self.drive_units()[0][len(self.drive.scale) :]
        given = panel.given[:, : len(usual)]
        return np.where(np.isnan(given), usual, given)[ragged.owners(panel.drive.offsets)]

    def with_all_kinds(self, records: Records) -> Records:
        """The records with an empty column for each kind of event that a column of kinds happens not to name."""
        absent = [
            kind for kind in self.roles.events if kind not in records.columns and "events" in self.attributes[kind]
        ]
        new = [
            name
            for name, attributes in records.attributes.items()
            if "events" in attributes and name not in self.roles.events
        ]
        if new and self.roles.events:
            warn(f"{records.source} has the kinds of event {new[:5]}, which the fit never saw; they are left out")
        columns = {**records.columns, **{kind: np.full(len(records.time), np.nan) for kind in absent}}
        return dataclasses.replace(
            records, columns=columns, attributes={**records.attributes, **{kind: {} for kind in absent}}
        )

    def in_fitted_units(self, records: Records) -> Records:
        """The user's records with their columns and their times in the units of the training data."""
        records = converting.in_fitted_units(records, self.units, self.roles, self.network)
        return converting.on_fitted_clock(records, self.clock)

    def doubts(self, records: Records, reach: float) -> Iterator[str]:
        """Sentences on how the readings are unlike the training data. `reach` is as in `Familiar.difference`."""
        for reading in self.readings:
            name = reading.name
            column = self.column(records, name).without_gaps()
            if name in self.familiar and (unlike := self.familiar[name].difference(column, reach)):
                yield f"{name!r} {unlike}, so its results may be far off; check its units, or fit again"
            for verdict in guesses.overruled(reading, column):
                yield (
                    f"{name!r} was {verdict.guess} in training, but is not in series "
                    f"{str(records.names[verdict.series[0]])!r}, whose results follow its readings instead; "
                    "fit again with them, or declare its kind or bounds"
                )
            yield from (f"{name!r} {doubt}" for doubt in reading.doubts(column))

    def describe(self) -> str:
        """The roles, the kinds of reading and the horizon, which may all have been chosen from the data."""
        given = self.roles.inputs + self.roles.impulses + self.roles.static
        names = [
            f"{reading.name} ({reading.describe()})" if reading.describe() else reading.name
            for reading in self.readings
        ]
        text = f"models {', '.join(names)}" + (f", given {', '.join(given)}" if given else "")
        return f"{text}; horizon {self.clock.spell(self.plan.horizon)}"

    def spell(self, length: float) -> str:
        """A length of model time, as the user would write it."""
        return self.clock.spell(length * self.plan.unit)

    @property
    def drive_size(self) -> int:
        """How many numbers the dynamics are given: inputs, impulses and covariates."""
        return len(self.drive.scale) + sum(covariate.width for covariate in self.covariates)

    @property
    def drive_names(self) -> list[str]:
        """The names of those numbers. A category is named after its covariate, as in `sex_female`."""
        covariates = [
            covariate.name if covariate.categories is None else f"{covariate.name}_{category}"
            for covariate in self.covariates
            for category in covariate.categories or [""]
        ]
        return [*self.roles.inputs, *self.roles.impulses, *covariates]

    def drive_units(self) -> tuple[list[float], list[float]]:
        """The centres and the scales that give the drive in the user's units, with impulses as rates."""
        inputs = len(self.roles.inputs)
        centre = list(self.drive.centre)
        scale = [size / (self.plan.unit if k >= inputs else 1) for k, size in enumerate(self.drive.scale)]
        for covariate in self.covariates:
            centre = centre + [covariate.centre] * covariate.width
            scale = scale + [covariate.scale] * covariate.width
        return centre, scale

    @property
    def context_size(self) -> int:
        """The width of `context`."""
        return 4 * len(self.plan.periods) + self.drive_size - len(self.roles.impulses)

    def context(self, panel: Panel, series: Array, time: Array) -> Array:
        """What is known at any time without a reading (queries, features): phases, inputs and covariates."""
        inputs = np.arcsinh(self.drive.apply(panel.drive.levels(series, time)))
        return np.concatenate([self.plan.phases(time), inputs, panel.static[series]], 1, dtype=np.float32)


def _several(values: Any) -> Sequence[Any]:
    return values if np.ndim(values) else [values]


def encoded_rows(records: Records, roles: Roles, readings: Sequence[Reading]) -> tuple[Array, Encoded]:
    """The rows of the records that the panel keeps, and their readings on the model's scale."""
    columns = [read_column(records, roles, reading.name) for reading in readings]
    keep = np.zeros(len(records.time), bool)
    firsts = records.offsets[:-1]
    for column in columns:
        keep |= ~np.isnan(column.values)
    keep[firsts] |= bool(roles.inputs or roles.impulses or roles.events or roles.starts is not None)
    keep[firsts] |= ~np.logical_or.reduceat(keep, firsts)
    rows = np.flatnonzero(keep)
    kept = (column if keep.all() else column.take(rows) for column in columns)
    return rows, Encoded.stacked(
        [part for reading, column in zip(readings, kept) for part in guesses.encoded(reading, column)]
    )


def _plain(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that both JSON and netCDF can hold: text and numbers."""
    arrays = {str(name): np.asarray(value) for name, value in attributes.items() if not isinstance(value, list)}
    arrays.pop(events.BINS_PER_SPAN, None)
    return {name: value.tolist() for name, value in arrays.items() if value.dtype.kind in "iufU"}


def _as_network(records: Records, roles: Roles, asked: Columns) -> tuple[Network, Records, Columns]:
    """The network of the records' series, its joined records, and the settings with one name for each station."""
    if asked.static or roles.exposure or roles.events:
        raise DataError("network=True goes with none of static=, exposure= and events=; leave those out")
    beside = [
        name for role in (roles.errors, roles.below, roles.above) for name in role.values() if isinstance(name, str)
    ]
    columns = list(dict.fromkeys([*roles.targets, *roles.inputs, *roles.impulses, *beside]))
    network = Network([str(name) for name in records.names], columns)
    joined = network.joined(records)[0]
    held = {name for name, values in joined.columns.items() if not np.isnan(values).all()}

    def each(names: Sequence[str]) -> list[tuple[str, str]]:
        return [(name, at) for name in names for at in network.stations if network.name(name, at) in held]

    settings: dict[str, Any] = {
        role: [network.name(*pair) for pair in each(getattr(roles, role))]
        for role in ("targets", "counts", "angles", "inputs", "impulses")
    }
    for option in ("errors", "below", "above", "likelihood", "link", "kinds", "bounds"):
        if isinstance(setting := getattr(asked, option), Mapping):
            settings[option] = {
                network.name(name, at): network.name(setting[name], at) if setting[name] in beside else setting[name]
                for name, at in each(list(setting))
            }
    return network, joined, dataclasses.replace(asked, **settings)
