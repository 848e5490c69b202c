"""What a channel's training readings looked like, so that unlike data and stuck sensors can be pointed out."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentdyn.readings import Column

Array = np.ndarray
LATEST = 5  # readings, whose median says where a series stands now
ALARM = 3.0  # the surprise of a run that is twice as long as any usual one
FEWEST_REPEATS = 3  # of one value in a row, that any sensor may have without being stuck
USUAL_RUN = 0.995  # the quantile of the runs of equal readings that counts as the longest usual one


@dataclass(frozen=True)
class Familiar:
    """`low` and `high` span nearly all training readings, and `repeats` is the longest usual run of equal ones."""

    low: float
    high: float
    repeats: float

    @classmethod
    def fit(cls, column: Column) -> "Familiar":
        """From a column of the training data."""
        column = column.without_gaps()
        low, high = np.quantile(column.values, [0.001, 0.999])
        lengths = np.bincount(_run_numbers(column))
        return cls(float(low), float(high), max(float(np.quantile(lengths, USUAL_RUN)), FEWEST_REPEATS))

    def difference(self, column: Column, reach: float) -> str | None:
        """In words, how a column without gaps is unlike the training data; None if it is not.

        It is unlike them if a series, or its latest readings, lie over `reach` widths outside the training range.
        """
        if not len(column.values):
            return None
        if self.low == self.high:
            moved = np.mean(column.values != self.low) > 0.1
            return f"was stuck at {self.low:g} in training, and is not now" if moved else None
        by_series = pd.Series(column.values).groupby(column.series)
        latest = by_series.tail(LATEST)
        levels = np.append(by_series.median(), latest.groupby(column.series[latest.index]).median())
        outside = np.maximum(self.low - levels, levels - self.high)
        if outside.max() <= reach * (self.high - self.low):
            return None
        level = levels[outside.argmax()]
        return f"lies near {level:.4g}, far outside the fitted range of {self.low:.4g} to {self.high:.4g}"

    def stuck(self, column: Column, resting: Array) -> Array:
        """A surprise (rows,) that grows with the length of the run of equal readings in which each one lies.

        Readings that are `resting` on a bound or a limit may repeat for as long as they like.
        """
        read = ~np.isnan(column.values)
        scores = np.zeros(len(column.values))
        run = _run_numbers(column.take(read))
        lengths = np.bincount(run)[run]
        scores[read] = np.where(lengths > self.repeats, ALARM * lengths / (2 * self.repeats), 0)
        return np.where(resting | (self.low == self.high), 0, scores)


def _run_numbers(column: Column) -> Array:
    """For each reading of a column without gaps, the number of its run of equal readings."""
    starts = (np.diff(column.values) != 0) | (np.diff(column.series) != 0)
    return np.cumsum(np.append(False, starts))[: len(column.values)]
