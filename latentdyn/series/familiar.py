"""What a channel's training readings looked like, so that unlike data and stuck sensors can be pointed out."""

from dataclasses import dataclass

import numpy as np

from latentdyn.readings import Column

Array = np.ndarray
FAR = 3.0  # in widths of the training range; a median reading this far outside it is unlike the training data
ALARM = 3.0  # the surprise of a run that is twice as long as any usual one
FEWEST_REPEATS = 3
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
        column = column.take(~np.isnan(column.values))
        low, high = np.quantile(column.values, [0.001, 0.999])
        lengths = np.bincount(_run_numbers(column))
        return cls(float(low), float(high), max(float(np.quantile(lengths, USUAL_RUN)), FEWEST_REPEATS))

    def difference(self, column: Column) -> str | None:
        """In words, how the column is unlike the training data; None if it is not."""
        values = column.values[~np.isnan(column.values)]
        if not len(values):
            return None
        if self.low == self.high:
            moved = np.mean(values != self.low) > 0.1
            return f"was stuck at {self.low:g} in training, and is not now" if moved else None
        middle, reach = float(np.median(values)), FAR * (self.high - self.low)
        if self.low - reach <= middle <= self.high + reach:
            return None
        return f"lies near {middle:.4g}, far outside the fitted range of {self.low:.4g} to {self.high:.4g}"

    def stuck(self, column: Column, resting: Array) -> Array:
        """A surprise (rows,) that grows with the length of the run of equal readings in which each one lies.

        Readings that are `resting` on a bound or a limit may repeat for as long as they like.
        """
        read, scores = ~np.isnan(column.values), np.zeros(len(column.values))
        run = _run_numbers(column.take(read))
        lengths = np.bincount(run)[run]
        scores[read] = np.where(lengths > self.repeats, ALARM * lengths / (2 * self.repeats), 0)
        return np.where(resting | (self.low == self.high), 0, scores)


def _run_numbers(column: Column) -> Array:
    """For each reading of a column without gaps, the number of its run of equal readings."""
    starts = (np.diff(column.values) != 0) | (np.diff(column.series) != 0)
    return np.cumsum(np.append(False, starts))[: len(column.values)]
