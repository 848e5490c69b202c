"""Readings that are often exactly zero and otherwise positive: rain, the flow of a dry creek, sunshine."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from latentdyn.data.panel import Encoded
from latentdyn.errors import DataError
from latentdyn.readings.base import Column, Contradiction, Declared, centre_and_scale
from latentdyn.readings.continuous import Continuous, beyond_bounds, closed, really_negative
from latentdyn.readings.mixture import KINKED, Quadrature

Array = np.ndarray
LEAST_ZERO_SHARE = 0.3  # of the readings, from which this kind is recognised
FEWEST_AMOUNTS = 5  # that are above zero
KNOTS = 12  # of the map from amounts to normal scores
BEYOND_LAST_KNOT = 1.0  # in scores beyond the last knot; a lone larger amount counts as "at least that much"
ZERO_MARGIN = 0.5  # the networks see a zero this far below the threshold, to tell it from a trace


@dataclass(frozen=True, kw_only=True)
class MostlyZero(Continuous):
    """A Gaussian value that is read as zero below a threshold, and as an amount above it.

    Its location and scale set both the chance of a zero and the amount, and its persistence makes spells. The link
    is the line through the `amounts` and their normal `scores`, so the training data are standard normal.

    Attributes:
        peak: The largest amount that two training readings in a row both reached.
        high: The declared upper bound, if any.
        signed: Whether values below the threshold are read as negative amounts.
    """

    kind: ClassVar[str] = "mostly_zero"
    families: ClassVar[tuple[str, ...]] = ("gaussian",)
    quadrature: ClassVar[Quadrature] = KINKED
    calibrated: ClassVar[bool] = False
    amounts: list[float]
    scores: list[float]
    peak: float = 0.0
    high: float | None = None

    @classmethod
    def recognises(cls, column: Column) -> bool:
        values = column.values if column.censoring is None else column.values[column.censoring == 0]
        varied = len(np.unique(values[values > 0])) >= FEWEST_AMOUNTS
        return bool(varied and np.quantile(values, 0.002) == 0 and (values == 0).mean() >= LEAST_ZERO_SHARE)

    @classmethod
    def fit(cls, column: Column, choice: Declared) -> "MostlyZero":
        low, high = choice.bounds or (None, None)
        if closed(low, high)[0] > 0 or closed(low, high)[1] <= 0:
            raise DataError(f"{column.name!r} is 'mostly_zero', so its bounds must allow zero and some amount above it")
        wet = column.values[column.values > 0]
        if not len(wet) or np.quantile(column.values, 0.002) < 0:
            raise DataError(f"{column.name!r} has negative or only zero readings, so it cannot be 'mostly_zero'")
        dry = np.clip(1 - len(wet) / len(column.values), 0.5 / len(column.values), None)
        last = 1 - min(max(3 / len(wet), 0.005), 0.25)  # rarer amounts may be entry errors
        scores = np.linspace(special.ndtri(dry), special.ndtri(dry + (1 - dry) * last), KNOTS)
        amounts = np.append(0, np.quantile(wet, (special.ndtr(scores[1:]) - dry) / (1 - dry)))
        amounts, tied = np.unique(amounts, return_inverse=True)
        scores = np.bincount(tied, scores) / np.bincount(tied)
        spread = centre_and_scale(column.values)[1]
        return cls(
            name=column.name,
            family="gaussian",
            amounts=amounts.tolist(),
            scores=scores.tolist(),
            spread=spread,
            censored=True,
            peak=float(_sustained(column).max()),
            high=high,
        )

    def describe(self) -> str:
        return "mostly zero"

    def contradictions(self, column: Column) -> Iterator[Contradiction]:
        if not self.signed:
            yield Contradiction(really_negative(column), "never negative", dataclasses.replace(self, signed=True))

    def doubts(self, column: Column) -> Iterator[str]:
        yield from beyond_bounds(column, None, self.high)
        if (level := _sustained(column).max(initial=0)) > max(self._largest_usual(), self.peak):
            yield f"stays at {level:.4g}, above any spell in training, so its results there are an extrapolation"

    @property
    def emphasis(self) -> float | None:
        return None

    def _last_slope(self) -> float:
        """The score per unit of amount beyond the last knot, from the last quarter of the knots."""
        back = -1 - max(len(self.scores) // 4, 1)
        return (self.scores[-1] - self.scores[back]) / (self.amounts[-1] - self.amounts[back])

    def scaled(self, readings: Array) -> Array:
        beyond = np.maximum(readings - self.amounts[-1], 0) * self._last_slope()
        negative = np.minimum(readings, 0) * self._last_slope() if self.signed else 0
        return np.interp(readings, self.amounts, self.scores) + beyond + negative

    def decode(self, values: Array) -> Array:
        beyond = np.maximum(values - self.scores[-1], 0) / self._last_slope()
        negative = np.minimum(values - self.scores[0], 0) / self._last_slope() if self.signed else 0
        return np.minimum(np.interp(values, self.scores, self.amounts) + beyond + negative, closed(0, self.high)[1])

    def derivative(self, readings: Array) -> Array:
        slopes = np.append(np.diff(self.scores) / np.diff(self.amounts), self._last_slope())
        return slopes[np.searchsorted(self.amounts, readings, "right") - 1]

    def _largest_usual(self) -> float:
        return self.amounts[-1] + BEYOND_LAST_KNOT / self._last_slope()

    def encode(self, column: Column) -> Encoded:
        """An unusual amount may be an entry error, so it counts in full only once the next reading repeats it."""
        read = ~np.isnan(column.values)
        top = np.full(len(column.values), self._largest_usual())
        top[read] = np.where(_sustained(column.take(read)) > top[read], np.inf, top[read])
        top = np.minimum(top, closed(0, self.high)[1])
        values = column.values.clip(-np.inf if self.signed else 0, top)
        dry = (values == 0) & (not self.signed)
        side = 1 * (values == top) - 1 * dry
        censoring = side if column.censoring is None else np.where(side, side, column.censoring)
        encoded = super().encode(dataclasses.replace(column, values=values, censoring=censoring))
        return encoded._replace(values=encoded.values - ZERO_MARGIN * dry)


def _sustained(column: Column) -> Array:
    """For each reading of a column without gaps, the amount that both it and the one before it reached."""
    follows = np.diff(column.series, prepend=-1) == 0
    return np.where(follows, np.minimum(column.values, np.roll(column.values, 1)), 0)
