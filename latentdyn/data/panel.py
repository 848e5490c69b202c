"""`Panel`: series in model time and on the model's scale, which is the form that the models read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.drive import Drive, SortedTimes

Array = np.ndarray
A = TypeVar("A")
_PLAIN_FIELDS = ("offsets", "time", "stamps", "source", "static", "given")
LARGEST = 1e6  # on the model's scale; a wilder reading is an error whose size no longer matters


class Encoded(NamedTuple):
    """Readings on the model's scale: (rows,) for one channel, or (rows, channels). What none has is None.

    Attributes:
        values: What the encoders and the background read; NaN where unread.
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


class Observed(NamedTuple, Generic[A]):
    """Readings as their likelihoods take them. Each field is an array or a tensor (cells,).

    Attributes:
        value: A count, or else a value or a limit on the model's scale.
        error: The reading's standard deviation on the model's scale, or 0.
        exposure: What a count is a rate of, or 1.
        censoring: -1 or +1 if the truth is known only to lie below or above the value, or 0.
        quadrature: The cell's weight in the integral of an intensity, or 0.
    """

    value: A
    error: A
    exposure: A
    censoring: A
    quadrature: A

    @staticmethod
    def blank(exposure: Array, error: float = 0.0) -> "Observed[Array]":
        """Readings that have not been made."""
        zeros = np.zeros(len(exposure))
        return Observed(zeros, zeros + error, exposure, zeros, zeros)

    def where(self, cells: object) -> "Observed[A]":
        """The same for some of the cells."""
        return Observed(*(part[cells] for part in self))  # type: ignore[index]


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
        all_rows: With increments, the times of all the user's rows, blank or not. `asked` holds the times between
            which increments are wanted, if those are others.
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
    all_rows: SortedTimes | None = None
    asked: SortedTimes | None = None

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

    def last_rows(self, series: Array) -> Array:
        """The last row of each of the `series`."""
        return self.offsets[series + 1] - 1

    def first_after(self, series: Array, time: Array) -> Array:
        """For each query, the first row of its series that is later than its time, or else the series' end."""
        return ragged.first_after(self.time, self.offsets[series], self.offsets[series + 1], time)

    def to_arrays(self) -> dict[str, Array]:
        """A panel without events, as the model file holds it."""
        parts = {"readings": self.readings._asdict(), "drive": vars(self.drive), "jumps": self.jumps._asdict()}
        parts |= {"all_rows": self.all_rows._asdict()} if self.all_rows else {}
        nested = {
            f"{name}.{key}": np.asarray(array)
            for name, part in parts.items()
            for key, array in part.items()
            if array is not None
        }
        return nested | {name: array for name, array in vars(self).items() if name in _PLAIN_FIELDS}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Panel":
        """The inverse of `to_arrays`. It checks the offsets, because the compiled code does not check its indices."""
        kinds: dict[str, Any] = {"readings": Encoded, "drive": Drive, "jumps": SortedTimes, "all_rows": SortedTimes}
        fields: dict[str, Any] = {name: arrays[name] for name in _PLAIN_FIELDS}
        for name, kind in kinds.items():
            if part := {key.partition(".")[2]: array for key, array in arrays.items() if key.startswith(f"{name}.")}:
                fields[name] = kind(**part)
        for name in (name for name in arrays if name.endswith("offsets")):
            offsets, rows = arrays[name], len(arrays[name.removesuffix("offsets") + "time"])
            if (
                offsets.shape != arrays["offsets"].shape
                or offsets[0]
                or offsets[-1] != rows
                or (np.diff(offsets) < 0).any()
            ):
                raise ValueError("its training data have impossible sizes")
        return cls(**fields)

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
