"""`Panel`: series in model time and on the model's scale, which is the form that the models read."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.drive import Drive, SortedTimes

Array = np.ndarray
Values = TypeVar("Values")
LARGEST = 1e6  # on the model's scale; a wilder reading is an error whose size no longer matters


class Encoded(NamedTuple):
    """Readings on the model's scale: (rows,) for one channel, or (rows, channels). What none has is None.

    Attributes:
        values: What the encoders and the structural model read; NaN where unread.
        counts: The counts as they were given.
        errors: Standard deviations.
        exposures: What the counts are rates of.
        censoring: -1 or +1 where the truth is known only to lie below or above its entry in `limits`.
    """

    values: Array
    counts: Array | None = None
    errors: Array | None = None
    exposures: Array | None = None
    censoring: Array | None = None
    limits: Array | None = None

    @classmethod
    def stacked(cls, channels: Sequence["Encoded"]) -> "Encoded":
        """The channels side by side. One that lacks a part gets the value that changes nothing."""
        neutral = {"counts": np.float64(np.nan), "exposures": np.float32(1), "censoring": np.int8(0)}
        tables = {}
        for name, parts in zip(cls._fields, zip(*channels)):
            if any(part is not None for part in parts):
                tables[name] = np.full((len(channels[0].values), len(parts)), neutral.get(name, np.float32(0)))
                for column, part in enumerate(parts):
                    if part is not None:
                        tables[name][:, column] = part if name in neutral else part.clip(-LARGEST, LARGEST)
        return cls(**tables)


class Observed(NamedTuple, Generic[Values]):
    """Readings as their likelihoods take them. Each field is an array or a tensor (cells,).

    Attributes:
        value: A count, or else a value or a limit on the model's scale.
        error: The reading's standard deviation on the model's scale, or 0.
        exposure: What a count is a rate of, or 1.
        censoring: -1 or +1 if the truth is known only to lie below or above the value, or 0.
        quadrature: The cell's weight in the integral of an intensity, or 0.
    """

    value: Values
    error: Values
    exposure: Values
    censoring: Values
    quadrature: Values

    @staticmethod
    def blank(exposure: Array, error: float = 0.0) -> "Observed[Array]":
        """Readings that have not been made."""
        zeros = np.zeros(len(exposure))
        return Observed(zeros, zeros + error, exposure, zeros, zeros)

    def where(self, cells: object) -> "Observed[Values]":
        """The same for some of the cells."""
        return Observed(*(part[cells] for part in self))  # type: ignore[index]


class Query(NamedTuple):
    """The times at which a model is asked, in model time. Each field is (queries,).

    Attributes:
        origin: If given, each answer knows only the readings up to that time; otherwise it knows them all.
        since: Where increments start that do not cover their channel's own reporting period; NaN where they do.
    """

    series: Array
    time: Array
    origin: Array | None = None
    since: Array | None = None

    def where(self, keep: Array) -> "Query":
        """Some of the queries."""
        return Query(*(None if part is None else part[keep] for part in self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Panel:
    """The rows that hold a reading, with the series end to end.

    A series with inputs, or with no readings, also keeps its first row, for the state to start from.

    Attributes:
        offsets: (series + 1,) where each series starts.
        time: (rows,) in model time; `stamps` is the same as the user's clock counts it.
        source: (rows,) each row's place in the `Records`.
        jumps: The times at which the drive jumps.
        static: (series, features) the encoded covariates.
        given: (series, features) the covariates in the user's units, then any columns of starting states.
        events: By channel of events, their exact times.
        periods: By channel of increments, the times at which its reporting periods start and end.
        planned: (the drive's rows, features) the covariates in the user's units, if a scenario changes them.
    """

    offsets: Array
    time: Array
    stamps: Array
    readings: Encoded
    source: Array
    drive: Drive
    jumps: SortedTimes
    static: Array
    given: Array
    events: Mapping[int, SortedTimes] = field(default_factory=dict)
    periods: Mapping[int, SortedTimes] = field(default_factory=dict)
    planned: Array | None = None

    @property
    def values(self) -> Array:
        """(rows, channels), NaN where unread."""
        return self.readings.values

    @cached_property
    def series(self) -> Array:
        """The series of each row."""
        return ragged.owners(self.offsets)

    @cached_property
    def readings_per_row(self) -> float:
        """How many channels a row holds on average; at least 1."""
        return max(np.isfinite(self.values).sum() / len(self.values), 1.0)

    @cached_property
    def unread(self) -> Array:
        """Whether each series has no reading at all."""
        return np.logical_and.reduceat(np.isnan(self.values).all(1), self.offsets[:-1])

    def is_counted(self) -> Array:
        """Whether each cell (rows, channels) holds a reading that counts. An increment without a start does not."""
        is_read = ~np.isnan(self.values)
        for channel, periods in self.periods.items():
            is_read[:, channel] &= periods.previous(self.series, self.time) < self.time
        return is_read

    def last_rows(self, series: Array) -> Array:
        """The last row of each of the `series`."""
        return self.offsets[series + 1] - 1

    def first_after(self, series: Array, time: Array) -> Array:
        """For each query, the first row of its series that is later than its time, or else the series' end."""
        return ragged.first_after(self.time, self.offsets[series], self.offsets[series + 1], time)

    def check(self) -> None:
        """Refuse offsets from a file that do not fit the rows, because the compiled code does not check its indices."""
        parts: tuple[Any, ...] = (self, self.drive, self.jumps, *self.periods.values())
        for times in parts:
            offsets = times.offsets
            sound = offsets.shape == self.offsets.shape and offsets[0] == 0 and offsets[-1] == len(times.time)
            if not sound or (np.diff(offsets) < 0).any():
                raise ValueError("its training data have impossible sizes")

    def excerpts(self, rows: Array, offsets: Array, hidden: Array, until: Array) -> "Panel":
        """Runs of `rows` as series of their own, without the `hidden` (rows, channels) cells.

        Each run lies within one series, and keeps that one's drive up to the time `until` (runs,).
        """
        first = rows[offsets[:-1]]
        series = self.series[first]
        readings = Encoded(*(None if table is None else table[rows] for table in self.readings))  # type: ignore[arg-type]
        readings.values[hidden] = np.nan
        drive = self.drive.excerpts(series, self.time[first], until)
        jumps = SortedTimes(np.zeros_like(offsets), np.empty(0))
        by_row = self.time[rows], self.stamps[rows], readings, self.source[rows]
        return Panel(offsets, *by_row, drive, jumps, self.static[series], self.given[series])

    def of_rows(self, rows: Array, offsets: Array) -> "Panel":
        """Runs of `rows` as series of their own, with the drive up to the end of each."""
        hidden = np.zeros((len(rows), self.values.shape[1]), bool)
        return self.excerpts(rows, offsets, hidden, self.time[rows[offsets[1:] - 1]])

    def of_series(self, series: int) -> "Panel":
        """One whole series, with all of its drive, its events and its periods."""
        rows = np.arange(self.offsets[series], self.offsets[series + 1])
        number = np.array([series])
        return dataclasses.replace(
            self.of_rows(rows, np.array([0, len(rows)])),
            drive=self.drive.excerpts(number, np.array([-np.inf]), np.array([np.inf])),
            jumps=self.jumps.of_series(series),
            events={channel: times.of_series(series) for channel, times in self.events.items()},
            periods={channel: times.of_series(series) for channel, times in self.periods.items()},
        )

    def with_planned(self, time: Array, covariates: Array) -> "Panel":
        """The panel of one series whose `covariates` (rows, features) are held from each `time` (rows,) to the next.

        If it has inputs or doses, those must have the same rows.
        """
        drive = self.drive
        if not drive.held.shape[1]:
            nothing = np.empty((len(time), 0))
            drive = dataclasses.replace(drive, offsets=np.array([0, len(time)]), time=time, held=nothing, areas=nothing)
        return dataclasses.replace(self, drive=drive, planned=covariates)

    def observed(self, row: Array, channel: Array | int) -> Observed[Array]:
        """The readings in some cells."""

        def part(table: Array | None, otherwise: float) -> Array:
            return np.full(len(row), otherwise) if table is None else table[row, channel].astype(float)

        encoded = self.readings
        counts, censoring = part(encoded.counts, np.nan), part(encoded.censoring, 0.0)
        value = np.where(
            censoring, part(encoded.limits, 0.0), np.where(np.isnan(counts), part(encoded.values, 0.0), counts)
        )
        return Observed(value, part(encoded.errors, 0.0), part(encoded.exposures, 1.0), censoring, np.zeros(len(row)))
