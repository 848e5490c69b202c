"""`Starts`: where the training series begin, so that series which are drawn without data begin there too."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentdyn.data import ragged

FEWEST_STARTS = 3  # series; fewer say too little of how one begins
ALIKE_STARTS = 0.5  # of the spread of all readings; starts that spread more are like any other reading


def spread_of_next(rows: pd.DataFrame) -> pd.Series:
    """By column, the standard deviation of one more row about the mean of these, with the error of that mean."""
    return rows.std() * math.sqrt(1 + 1 / len(rows))


@dataclass(frozen=True)
class Starts:
    """The `mean` and the `spread` of the first readings of some `channels`, on the model's scale."""

    channels: list[int]
    mean: list[float]
    spread: list[float]

    @classmethod
    def fit(cls, offsets: np.ndarray, values: np.ndarray) -> "Starts | None":
        """From the `values` (rows, channels) of series that lie end to end; None if their starts are not alike."""
        table = pd.DataFrame(values)
        first = table.groupby(ragged.owners(offsets)).first()
        spread = spread_of_next(first)
        alike = (first.count() >= FEWEST_STARTS) & (spread < ALIKE_STARTS * table.std())
        if not alike.any():
            return None
        return cls(np.flatnonzero(alike).tolist(), first.mean()[alike].tolist(), spread[alike].tolist())

    def drawn(self, series: int, rng: np.random.Generator) -> np.ndarray:
        """New first readings (series, channels) of the `channels`."""
        return rng.normal(self.mean, self.spread, (series, len(self.channels)))
