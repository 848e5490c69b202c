"""Readings that are 0 or 1: a pump, a door, an alarm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from latentdyn.data.panel import Encoded, Observed
from latentdyn.errors import DataError
from latentdyn.readings.base import Asked, Column, Contradiction, Declared
from latentdyn.readings.continuous import Continuous, closed
from latentdyn.readings.mixture import Mixture

Array = np.ndarray


@dataclass(frozen=True, kw_only=True)
class OnOff(Continuous):
    """The probit model: a Gaussian value that is read as 1 above the `threshold`. Its mean is the chance of a 1."""

    kind: ClassVar[str] = "on_off"
    families: ClassVar[tuple[str, ...]] = ("gaussian",)
    shaped: ClassVar[bool] = False
    calibrated: ClassVar[bool] = False
    threshold: float

    @classmethod
    def recognises(cls, column: Column) -> bool:
        return np.unique(column.values).tolist() == [0, 1]

    @classmethod
    def fit(cls, column: Column, choice: Declared) -> "OnOff":
        low, high = closed(*choice.bounds or (None, None))
        if low > 0 or high < 1:
            raise DataError(f"{column.name!r} is 'on_off', so its bounds must allow both 0 and 1")
        on = (column.values.sum() + 0.5) / (len(column.values) + 1)
        threshold = -float(special.ndtri(on.clip(0, 1)))
        spread = float(np.sqrt(abs(on * (1 - on))))
        channel = cls(name=column.name, family="gaussian", threshold=threshold, spread=spread, censored=True)
        channel.encode(column)
        return channel

    def describe(self) -> str:
        return "on/off"

    def contradictions(self, column: Column) -> Iterator[Contradiction]:
        relaxed = self.unconstrained(centre=(1 - self.threshold) / 2, scale=0.5)
        yield Contradiction((column.values != 0) & (column.values != 1), "always 0 or 1", relaxed)

    @property
    def emphasis(self) -> float | None:
        return None

    def scaled(self, readings: Array) -> Array:
        return self.threshold + 2 * readings - 1

    def decode(self, values: Array) -> Array:
        return 1.0 * (values > self.threshold)

    def location_of(self, signal: Array) -> Array:
        return self.threshold + special.ndtri(signal.clip(1e-9, 1 - 1e-9))

    def encode(self, column: Column) -> Encoded:
        if len(odd := column.values[(column.values != 0) & (np.abs(column.values - 1) > 0)]):
            raise DataError(
                f"{self.name!r} is an on/off channel, but has the reading {odd[0]:g}; write 0 or 1, "
                f"or fit it with kinds={{{self.name!r}: 'continuous'}}"
            )
        censoring = np.nan_to_num(2 * column.values - 1)
        return Encoded(self.scaled(column.values), censoring=censoring, limits=np.full(len(censoring), self.threshold))

    def reading(self, observed: Observed[Array]) -> Array:
        return 1.0 * (observed.censoring > 0)

    def moments(self, predicted: Mixture, observed: Observed[Array]) -> tuple[Array, Array]:
        off, on = predicted.tails(np.array(self.threshold))
        return on, np.sqrt(on * off)

    def summary(self, predicted: Sequence[Mixture], asked: Asked, levels: Array) -> Array:
        mean, std = self.moments(predicted[0], self.expected(asked))
        return np.vstack([mean, std, levels[:, None] > 1 - mean])
