"""`Extent`: the range that the training data cover, and how far other states and inputs lie outside it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentdyn.data import ragged
from latentdyn.data.panel import Panel
from latentdyn.schema.schema import Schema

Array = np.ndarray


class Leads(NamedTuple):
    """Forecasts in a `series` from the time `start` to the time `end`. Each field is (queries,)."""

    series: Array
    start: Array
    end: Array


class Extent(NamedTuple):
    """The range and the standard deviation of some variables in the training data. Each field is (variables,)."""

    low: Array
    high: Array
    spread: Array

    @classmethod
    def of(cls, values: Array) -> "Extent":
        """That of `values` (rows, variables). A constant gets its own size as its spread."""
        table = pd.DataFrame(values, dtype=float)
        low, high, spread = (part.to_numpy() for part in (table.min(), table.max(), table.std(ddof=0)))
        return cls(low, high, np.where(high > low, spread, np.maximum(np.abs(high), 1.0)))

    @classmethod
    def joined(cls, parts: Sequence["Extent"]) -> "Extent":
        """The extent that covers all `parts`."""
        low, high, spread = zip(*parts)
        return cls(np.fmin.reduce(low), np.fmax.reduce(high), np.fmax.reduce(spread))

    def distance(self, values: Array) -> Array:
        """How far `values` (..., variables) lie outside the range, in spreads. It is 0 where either is unknown."""
        return np.fmax(np.maximum(self.low - values, values - self.high) / self.spread, 0)


def drive_of(schema: Schema, panel: Panel) -> Array:
    """The inputs, the latest doses and the covariates (the drive's rows, inputs) in the user's units."""
    drive = panel.drive
    series = ragged.owners(panel.drive.offsets)
    doses = pd.DataFrame(drive.changes()[:, drive.inputs :])
    latest = doses.where(doses != 0).groupby(series).ffill().fillna(0)
    return np.hstack([drive.held[:, : drive.inputs], latest, schema.covariates_by_row(panel)])


def mean_over(leads: Leads, panel: Panel, by_row: Array) -> Array:
    """The mean (queries,) over each lead of a value (the drive's rows,) that is held from each row to the next."""
    drive = panel.drive.with_levels(by_row[:, None])
    return drive.averages(leads.series, np.column_stack([leads.start, leads.end]))[:, 0, 0]
