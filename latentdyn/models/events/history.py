"""`History`: what is known just before any time, in the form that the point process reads."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentdyn.data import events, ragged
from latentdyn.data.drive import Drive, SortedTimes
from latentdyn.data.events import Watch
from latentdyn.data.records import Records
from latentdyn.readings import Channel
from latentdyn.schema.schema import Schema

Array = np.ndarray
PIECES_PER_CYCLE = 6  # into which the integral of the intensity is cut
MOST_PIECES = 64  # between two events
WILDEST_MARK = 12.0  # in standard deviations


def reading_channels(schema: Schema) -> list[Channel]:
    """The channels that are read beside the events."""
    return [
        reading
        for reading in schema.readings
        if isinstance(reading, Channel) and reading.name not in schema.roles.events
    ]


class Nodes(NamedTuple):
    """A quadrature of the watched time. Each field is (pieces, nodes), but `series` and `moment` are (pieces,).

    A piece lies after its `moment`, and before the next one.
    """

    series: Array
    moment: Array
    time: Array
    weight: Array


@dataclass(frozen=True)
class History:
    """All times are model times. A moment is the start of a series' watch, or a later time with events.

    Attributes:
        moments: By series. `counts` (moments, kinds) holds their events, and `marks` (moments, channels) the readings
            in their rows, in standard deviations, or 0.
        end: (series,) of the watch.
        readings: The rows with readings, and `latest` (rows, channels) each channel's last one on the model's scale.
        static: (series, features) the encoded covariates.
    """

    schema: Schema
    moments: SortedTimes
    counts: Array
    marks: Array
    end: Array
    readings: SortedTimes
    latest: Array
    drive: Drive
    static: Array

    @classmethod
    def of(cls, schema: Schema, records: Records, watch: Watch) -> "History":
        """The history of the records, whose events were watched for during the `watch`."""
        count = len(records.names)
        time = schema.plan.model_time(records.time)
        channels = reading_channels(schema)
        rows = [events.event_rows(records, kind, watch) for kind in schema.roles.events]
        row = np.concatenate(rows)
        kind = np.repeat(np.arange(len(rows)), [len(part) for part in rows])
        pairs = [
            np.append(np.arange(count), records.series[row]),
            np.append(schema.plan.model_time(watch.start), time[row]),
        ]
        (series, at), moment = np.unique(pairs, axis=1, return_inverse=True)
        moment = moment.ravel()[count:]
        counts = np.zeros((len(at), len(rows)))
        marks = np.zeros((len(at), len(channels)))
        np.add.at(counts, (moment, kind), 1)
        values = np.array([records.numbers(channel.name) for channel in channels]).reshape(-1, len(time)).T
        scaled = np.zeros_like(values)
        for column, channel in enumerate(channels):
            scaled[:, column] = channel.scaled(values[:, column]).clip(-5, 5)
            standard = (values[row, column] - channel.decode(np.array(0.0))) / channel.spread
            marks[moment, column] = np.nan_to_num(standard).clip(-WILDEST_MARK, WILDEST_MARK)
        read = ~np.isnan(values).all(1)
        latest = pd.DataFrame(scaled[read]).groupby(records.series[read]).ffill().fillna(0).to_numpy()
        return cls(
            schema,
            SortedTimes(ragged.offsets_of(series.astype(int), count), at),
            counts,
            marks,
            schema.plan.model_time(watch.end),
            SortedTimes(ragged.offsets_of(records.series[read], count), time[read]),
            latest.reshape(read.sum(), len(channels)),
            Drive.of(records, schema.roles, schema.plan),
            schema.static(records),
        )

    @property
    def series(self) -> Array:
        """The series of each moment."""
        return ragged.owners(self.moments.offsets)

    @property
    def opens(self) -> Array:
        """Whether each moment is the start of a watch. Events right there are given, and not scored."""
        return np.diff(self.series, prepend=-1) != 0

    def moment_before(self, series: Array, time: Array) -> Array:
        """The last moment strictly before each time, or else the start of the watch."""
        return np.maximum(
            self.moments.first_after(series, np.nextafter(time, -np.inf)) - 1, self.moments.offsets[series]
        )

    def context(self, series: Array, time: Array, read_until: Array | None = None) -> Array:
        """The phases, inputs, covariates and latest readings (times, features), from readings before `read_until`."""
        before = np.nextafter(time if read_until is None else read_until, -np.inf)
        row = self.readings.first_after(series, before) - 1
        latest = np.vstack([self.latest, np.zeros(self.latest.shape[1])])[
            np.where(row >= self.readings.offsets[series], row, -1)
        ]
        inputs = np.arcsinh(self.schema.drive.apply(self.drive.levels(series, time)))
        return np.concatenate([self.schema.plan.phases(time), inputs, self.static[series], latest], 1, dtype=np.float32)

    def longest_piece(self) -> float:
        """The time over which the known cycles hardly change."""
        return min(self.schema.plan.periods, default=math.inf) / PIECES_PER_CYCLE

    def nodes(self, count: int, finest: float, cut: float | None = None) -> Nodes:
        """`count` Gauss-Legendre nodes for each piece, in the log of `finest` plus the time since its moment.

        Pieces end at events, readings, changes of the inputs and any `cut`, and are short beside the known cycles.
        """
        every = np.arange(len(self.end))
        lists = (self.moments, self.readings, SortedTimes(self.drive.offsets, self.drive.time))
        series = np.concatenate([every, every, *(ragged.owners(times.offsets) for times in lists)])
        time = np.concatenate(
            [self.end, self.end if cut is None else np.full(len(every), cut), *(times.time for times in lists)]
        )
        series, time = np.unique(
            [series, time.clip(self.moments.time[self.moments.offsets[series]], self.end[series])], axis=1
        )
        inside = np.flatnonzero(np.diff(series) == 0)
        length = np.diff(time)[inside]
        parts = np.ceil(length / self.longest_piece()).clip(1, MOST_PIECES).astype(int)
        series = np.repeat(series[inside].astype(int), parts)
        length = np.repeat(length / parts, parts)
        start = np.repeat(time[inside], parts) + length * ragged.ranges(np.zeros_like(parts), parts)
        moment = self.moments.first_after(series, start) - 1
        places, weights = np.polynomial.legendre.leggauss(count)
        first = (start - self.moments.time[moment] + finest)[:, None]
        reach = np.log1p(length[:, None] / first)
        lag = first * np.expm1(reach * (places + 1) / 2)
        return Nodes(series, moment, start[:, None] + lag, (first + lag) * reach * weights / 2)
