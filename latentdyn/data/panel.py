"""`Panel`, the form that models read, and `Schema`, the fitted recipe that makes one from `Records`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latentdyn.data import events, ragged
from latentdyn.data.channels import Channel, checked_readings, fit_channels
from latentdyn.data.clock import DAY, Clock
from latentdyn.data.drive import Drive, DriveScale
from latentdyn.data.plan import Plan
from latentdyn.data.records import Records
from latentdyn.data.roles import Roles
from latentdyn.data.static import Covariate
from latentdyn.errors import DataError

LARGEST = 1e6  # on the model's scale; a wilder reading is an error whose size no longer matters


@dataclass(frozen=True)
class Panel:
    """Rows with a reading, in model time and on the model's scale.

    A series with inputs, or with no readings, also keeps its first row, for the state to start from.

    Attributes:
        stamps: `time` as the user's clock counts it.
        values: (rows, channels), NaN where unread.
        extras: Like `values`: error bars for continuous channels and exposures for counts; or None.
        source: Each row's place in the `Records`.
        jumps: Offsets and times at which the drive jumps.
        events: Per channel of events, the offsets and the exact times of its events.
    """

    offsets: np.ndarray
    time: np.ndarray
    stamps: np.ndarray
    values: np.ndarray
    extras: np.ndarray | None
    source: np.ndarray
    drive: Drive
    jumps: tuple[np.ndarray, np.ndarray]
    static: np.ndarray
    events: Mapping[int, tuple[np.ndarray, np.ndarray]] = dataclasses.field(default_factory=dict)

    @cached_property
    def series(self) -> np.ndarray:
        return ragged.owners(self.offsets)

    def first_after(self, series: np.ndarray, time: np.ndarray) -> np.ndarray:
        return ragged.first_after(self.time, self.offsets[series], self.offsets[series + 1], time)


@dataclass(frozen=True)
class Schema:
    clock: Clock
    roles: Roles
    channels: list[Channel]
    plan: Plan
    drive: DriveScale
    covariates: list[Covariate]
    attributes: dict[str, dict[str, Any]]
    bin_width: float | None

    @classmethod
    def fit(cls, records: Records, roles: Roles, asked: Mapping[str, Any]) -> "Schema":
        width = None
        if roles.events:
            watch = events.Watch.of(records, asked["observed"])
            width = events.bin_width(records, roles, watch)
            records = events.binned(records, roles, watch, width)
        clock = records.clock
        channels = fit_channels(records, roles, asked["likelihood"], asked["link"])
        rows, values, _ = _encoded(records, roles, channels)
        horizon, periods = asked["horizon"], asked["periods"]
        horizon = None if horizon is None else clock.duration(horizon, "horizon")
        if periods is not None:
            periods = [clock.duration(p, "a period") for p in (periods if np.ndim(periods) else [periods])]
        offsets = ragged.offsets_of(records.series[rows], len(records.names))
        plan = Plan.fit(offsets, records.time[rows], values, horizon, periods, clock.calendar)
        drive = DriveScale.fit(Drive.of(records, roles, plan.model_time(records.time)))
        covariates = [Covariate.fit(records, name) for name in roles.static]
        attributes = {name: _plain(records.attributes[name]) for name in roles.targets}
        return cls(clock, roles, channels, plan, drive, covariates, attributes, width)

    def panel(self, records: Records, watch: events.Watch | None = None) -> Panel:
        """`watch` matters for events only, and defaults to each series' own span."""
        if records.clock.calendar != self.clock.calendar:
            raise DataError(
                f"the model was fitted on times that are {self.clock.kind}, but those of {records.source} are "
                f"{records.clock.kind}; give them as in training"
            )
        if self.bin_width is None:
            return self._of_readings(records)
        watch, exact = watch or events.Watch.of(records, None), {}
        for column, channel in enumerate(self.channels):
            if channel.family == "events":
                rows = events.event_rows(records, channel.name, watch)
                exact[column] = (
                    ragged.offsets_of(records.series[rows], len(records.names)),
                    self.plan.model_time(records.time[rows]),
                )
        with_bins = events.binned(records, self.roles, watch, self.bin_width)
        panel = self._of_readings(with_bins)
        return dataclasses.replace(panel, source=with_bins.order[panel.source], events=exact)

    def _of_readings(self, records: Records) -> Panel:
        rows, values, extras = _encoded(records, self.roles, self.channels)
        time, count = self.plan.model_time(records.time), len(records.names)
        drive = Drive.of(records, self.roles, time)
        static = np.hstack([np.empty((count, 0)), *(covariate.encode(records) for covariate in self.covariates)])
        offsets = ragged.offsets_of(records.series[rows], count)
        jumps = drive.jumps(np.array(self.drive.threshold))
        return Panel(
            offsets, time[rows], records.time[rows], values, extras, rows, drive, jumps, static.astype(np.float32)
        )

    def describe(self) -> str:
        """The roles and the horizon, which may all have been chosen from the data."""
        given = self.roles.inputs + self.roles.impulses + self.roles.static
        text = f"models {', '.join(self.roles.targets)}" + (f", given {', '.join(given)}" if given else "")
        return f"{text}; horizon {self.clock.spell(self.plan.horizon)}"

    def spell(self, length: float) -> str:
        """A length of model time, as the user would write it."""
        return self.clock.spell(length * self.plan.unit)

    @property
    def drive_size(self) -> int:
        """What the dynamics are given: inputs, impulses and covariates."""
        return len(self.drive.scale) + sum(covariate.width for covariate in self.covariates)

    def drive_units(self) -> tuple[list[float], list[float]]:
        """Centres and scales that give the drive in the user's units, with impulses as rates."""
        inputs = len(self.roles.inputs)
        centre = list(self.drive.centre)
        scale = [size / (self.plan.unit if k >= inputs else 1) for k, size in enumerate(self.drive.scale)]
        for covariate in self.covariates:
            centre = centre + [covariate.centre] * covariate.width
            scale = scale + [covariate.scale] * covariate.width
        return centre, scale

    @property
    def rate_span(self) -> float:
        """Intensities are reported per day for dates, and else per unit of time."""
        return DAY if self.clock.calendar else 1.0

    @property
    def context_size(self) -> int:
        return 4 * len(self.plan.periods) + self.drive_size - len(self.roles.impulses)

    def context(self, panel: Panel, series: np.ndarray, time: np.ndarray) -> np.ndarray:
        """What is known at any time without a reading: phases, inputs and covariates."""
        inputs = np.arcsinh(self.drive.apply(panel.drive.levels(series, time)))
        return np.concatenate([self.plan.phases(time), inputs, panel.static[series]], 1, dtype=np.float32)

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> "Schema":
        return cls(
            Clock(**state["clock"]),
            Roles(**state["roles"]),
            [Channel(**channel) for channel in state["channels"]],
            Plan(**state["plan"]),
            DriveScale(**state["drive"]),
            [Covariate(**covariate) for covariate in state["covariates"]],
            state["attributes"],
            state["bin_width"],
        )


def _encoded(records: Records, roles: Roles, channels: list[Channel]) -> tuple[np.ndarray, np.ndarray, Any]:
    keep = np.zeros(len(records.time), bool)
    for name in roles.targets:
        keep |= ~np.isnan(records.numbers(name))
    firsts = records.offsets[:-1]
    keep[firsts] |= bool(roles.inputs or roles.impulses or roles.events) | ~np.logical_or.reduceat(keep, firsts)
    rows = np.flatnonzero(keep)
    values = np.empty((len(rows), len(channels)), np.float32)
    extras = np.zeros_like(values) if roles.errors or roles.exposure or roles.events else None
    for column, channel in enumerate(channels):
        readings, extra = checked_readings(records, roles, channel.name)
        values[:, column] = channel.encode(readings[rows]).clip(-LARGEST, LARGEST)
        if extras is not None and channel.discrete:
            extras[:, column] = 1 if extra is None else np.nan_to_num(extra[rows], nan=1)
        elif extras is not None and extra is not None:
            extras[:, column] = np.nan_to_num(extra[rows] * channel.slope(readings[rows]), nan=channel.error)
    return rows, values, extras


def _plain(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that both JSON and netCDF can hold: text and numbers."""
    arrays = {str(name): np.asarray(value) for name, value in attributes.items() if not isinstance(value, list)}
    return {name: value.tolist() for name, value in arrays.items() if value.dtype.kind in "iufU"}
