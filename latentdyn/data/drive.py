"""What drives the system: held inputs and impulses, as exact averages over any stretch of time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentdyn.compilation import compiled
from latentdyn.data import ragged
from latentdyn.data.plan import Plan
from latentdyn.data.records import Records
from latentdyn.data.roles import Roles
from latentdyn.errors import DataError

PULSE = 1 / 4  # the share of a solver step over which the learned dynamics receive an impulse


class SortedTimes(NamedTuple):
    """Sorted times for each series, end to end: those of series s are `time[offsets[s] : offsets[s + 1]]`."""

    offsets: np.ndarray
    time: np.ndarray

    def first_after(self, series: np.ndarray, at: np.ndarray) -> np.ndarray:
        """For each query, the place of the first time of its series that is later than `at`."""
        return ragged.first_after(self.time, self.offsets[series], self.offsets[series + 1], at)

    def previous(self, series: np.ndarray, at: np.ndarray) -> np.ndarray:
        """For each query, the last time of its series strictly before `at`, or `at` itself if there is none."""
        place = self.first_after(series, np.nextafter(at, -np.inf)) - 1
        return np.where(place >= self.offsets[series], self.time[place], at)

    def of_series(self, series: int) -> "SortedTimes":
        """Those of one series alone."""
        time = self.time[self.offsets[series] : self.offsets[series + 1]]
        return SortedTimes(np.array([0, len(time)]), time)

    @classmethod
    def of(cls, series: np.ndarray, time: np.ndarray, count: int) -> "SortedTimes":
        """The distinct times of each of `count` series, from pairs in any order."""
        series, time = np.unique([series, time], axis=1)
        return cls(ragged.offsets_of(series.astype(int), count), time)


@dataclass(frozen=True)
class Drive:
    """Step functions per series: the inputs, then the running totals of the impulses.

    `areas` holds their integrals up to each row, so that no pulse, however short, escapes an average.
    `known_until` is the time of each series' last row of each input, and `pulse` is the length of an impulse.
    """

    offsets: np.ndarray
    time: np.ndarray
    held: np.ndarray
    areas: np.ndarray
    known_until: np.ndarray
    pulse: float

    @classmethod
    def of(cls, records: Records, roles: Roles, plan: Plan) -> "Drive":
        """The drive of the `records`, in model time and in the user's units."""
        time = plan.model_time(records.time)
        pulse = PULSE * plan.step
        names = roles.inputs + roles.impulses
        inputs = len(roles.inputs)
        if not names:
            nothing = np.empty((len(records.names), 0))
            return cls(np.arange(len(records.offsets)), time[records.offsets[:-1]], nothing, nothing, nothing, pulse)
        table = np.column_stack([records.numbers(name) for name in names])
        keep = ~np.isnan(table).all(1)
        keep[records.offsets[:-1]] = True
        series = records.series[keep]
        time = time[keep]
        frame = pd.DataFrame(table[keep])
        levels = frame.iloc[:, :inputs]
        doses = frame.iloc[:, inputs:]
        offsets = ragged.offsets_of(series, len(records.names))
        known_until = np.maximum.reduceat(np.where(levels.notna(), time[:, None], -np.inf), offsets[:-1])
        for number, column in np.argwhere(np.isinf(known_until))[:1]:
            raise DataError(
                f"input {names[column]!r} has no value in series {str(records.names[number])!r} of "
                f"{records.source}; give at least one"
            )
        levels = levels.groupby(series).ffill().groupby(series).bfill()
        frame = pd.concat([levels, doses.fillna(0.0).groupby(series).cumsum()], axis=1)
        held = np.array(frame.to_numpy(float), order="C")
        areas = np.zeros_like(held)
        _integrate(offsets, time, held, areas)
        return cls(offsets, time, held, areas, known_until, pulse)

    @property
    def inputs(self) -> int:
        return self.known_until.shape[1]

    def _rows(self, series: np.ndarray, at: np.ndarray) -> np.ndarray:
        starts = self.offsets[series]
        return np.maximum(ragged.first_after(self.time, starts, self.offsets[series + 1], at) - 1, starts)

    def excerpts(self, series: np.ndarray, start: np.ndarray, end: np.ndarray) -> "Drive":
        """The drive of each of the `series` from its `start` to its `end`, as a series of its own."""
        first = self._rows(series, start)
        stop = self._rows(series, end) + 1
        rows = ragged.ranges(first, stop)
        offsets = np.append(0, np.cumsum(stop - first))
        return Drive(offsets, self.time[rows], self.held[rows], self.areas[rows], self.known_until[series], self.pulse)

    def with_levels(self, held: np.ndarray) -> "Drive":
        """The drive whose inputs are other step functions, `held` (rows, inputs) from the same times."""
        held, areas = np.array(held, float, order="C"), np.zeros(held.shape)
        _integrate(self.offsets, self.time, held, areas)
        known_until = np.full((len(self.offsets) - 1, held.shape[1]), np.inf)
        return Drive(self.offsets, self.time, held, areas, known_until, self.pulse)

    def levels(self, series: np.ndarray, at: np.ndarray) -> np.ndarray:
        """The inputs (queries, inputs) in force at `at`. The first value also holds before its row."""
        return self.held[self._rows(series, at), : self.inputs] if self.inputs else np.empty((len(at), 0))

    def _area(self, series: np.ndarray, at: np.ndarray) -> np.ndarray:
        rows = self._rows(series, at)
        since = np.repeat((at - self.time[rows])[:, None], self.held.shape[1], 1)
        since[:, self.inputs :] = since[:, self.inputs :].clip(min=0)
        return self.areas[rows] + self.held[rows] * since

    def averages(self, series: np.ndarray, knots: np.ndarray) -> np.ndarray:
        """Means (paths, steps, columns) between the `knots` (paths, steps + 1); 0 where two coincide."""
        if not self.held.shape[1]:
            return np.empty((len(knots), knots.shape[1] - 1, 0))
        series = np.repeat(series, knots.shape[1])
        at = knots.ravel()
        total = self._area(series, at)
        if self.inputs < total.shape[1]:
            total[:, self.inputs :] = (total - self._area(series, at - self.pulse))[:, self.inputs :] / self.pulse
        spans = np.diff(knots)[..., None]
        return np.diff(total.reshape(*knots.shape, -1), axis=1) / np.where(np.abs(spans) > 1e-9, spans, np.inf)

    def changes(self) -> np.ndarray:
        """How much each column moves at each row."""
        changes = np.diff(self.held, axis=0, prepend=0)
        changes[self.offsets[:-1]] = self.held[self.offsets[:-1]]
        changes[self.offsets[:-1], : self.inputs] = 0
        return changes

    def jumps(self, thresholds: np.ndarray) -> SortedTimes:
        """The times at which a solver step should end: large changes, and both ends of each pulse."""
        if not self.held.shape[1]:
            return SortedTimes(np.zeros_like(self.offsets), np.empty(0))
        large = np.abs(self.changes()) > thresholds
        series = ragged.owners(self.offsets)
        starts = large.any(1)
        ends = large[:, self.inputs :].any(1)
        series = np.append(series[starts], series[ends])
        time = np.append(self.time[starts], self.time[ends] + self.pulse)
        order = np.lexsort((time, series))
        keep = np.zeros(len(order), bool)
        _mark_spaced(series[order], time[order], 0.9 * self.pulse, keep)
        order = order[keep]
        return SortedTimes(ragged.offsets_of(series[order], len(self.offsets) - 1), time[order])


@dataclass(frozen=True)
class DriveScale:
    """Per column: its standardisation, and the change that counts as a jump."""

    centre: list[float]
    scale: list[float]
    threshold: list[float]

    @classmethod
    def fit(cls, drive: Drive, step: float) -> "DriveScale":
        """From the means of the drive over solver steps."""
        rows = np.arange(0, len(drive.time), 1 + len(drive.time) // 50_000)
        means = drive.averages(ragged.owners(drive.offsets)[rows], drive.time[rows, None] + [0, step])[:, 0]
        centre = means.mean(0)
        scale = means.std(0)
        changes = np.abs(drive.changes())
        scale = np.where(scale > 1e-6 * np.abs(centre), scale, np.where(centre, np.abs(centre), 1.0))
        for column in range(drive.inputs, len(scale)):
            doses = changes[changes[:, column] > 0, column]
            centre[column], scale[column] = 0.0, doses.mean() if len(doses) else 1.0
        threshold = np.where(np.arange(len(scale)) < drive.inputs, 0.5 * scale, 0.0)
        steps = (drive.time[drive.offsets[1:] - 1] - drive.time[drive.offsets[:-1]]).sum() / step
        restless = (changes > threshold).sum(0) > 0.5 * steps + len(drive.offsets)  # averages serve these as well
        return cls(centre.tolist(), scale.tolist(), np.where(restless, np.inf, threshold).tolist())

    def apply(self, values: np.ndarray) -> np.ndarray:
        columns = values.shape[-1]
        return (values - self.centre[:columns]) / self.scale[:columns]


@compiled
def _integrate(offsets: np.ndarray, time: np.ndarray, held: np.ndarray, areas: np.ndarray) -> None:
    for series in range(len(offsets) - 1):
        for row in range(offsets[series] + 1, offsets[series + 1]):
            for column in range(held.shape[1]):
                areas[row, column] = areas[row - 1, column] + held[row - 1, column] * (time[row] - time[row - 1])


@compiled
def _mark_spaced(series: np.ndarray, time: np.ndarray, least: float, keep: np.ndarray) -> None:
    """Mark which times to `keep` so that no two of a series are closer than `least`."""
    last = -1
    for row in range(len(time)):
        if last < 0 or series[row] != series[last] or time[row] - time[last] > least:
            keep[row] = True
            last = row
