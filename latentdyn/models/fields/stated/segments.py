"""`Segments`: each series' stretches of constant drive, from its start on."""

from typing import NamedTuple

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.drive import SortedTimes
from latentdyn.data.panel import Panel
from latentdyn.schema.schema import Schema

Array = np.ndarray


class Segments(NamedTuple):
    """The stretches of all series, end to end.

    Attributes:
        starts: In model time. A series' first is the time at which its starting state holds.
        drive: (segments, columns) what the equations are given, with zeros for the impulses.
        doses: (segments, columns) those that act at each one's start, with zeros for all but the impulses.
        series: (segments,) the owner of each.
    """

    starts: SortedTimes
    drive: Array
    doses: Array
    series: Array

    @classmethod
    def of(cls, schema: Schema, panel: Panel) -> "Segments":
        """From each series' first row. Rows at which nothing changes start no segment."""
        offsets = panel.drive.offsets
        changes = panel.drive.changes()
        inputs = panel.drive.inputs
        covariates = schema.covariates_by_row(panel)
        keep = np.asarray(changes.any(1))
        keep[1:] |= np.diff(covariates, axis=0).any(1)
        keep[offsets[:-1]] = True
        series = ragged.owners(offsets)[keep]
        varying = changes.shape[1]
        drive, doses = np.zeros((2, len(series), schema.drive_size))
        drive[:, :inputs] = panel.drive.held[keep, :inputs]
        drive[:, varying:] = covariates[keep]
        doses[:, inputs:varying] = changes[keep, inputs:]
        starts = SortedTimes(ragged.offsets_of(series, len(offsets) - 1), panel.drive.time[keep])
        return cls(starts, drive, doses, series)

    @property
    def first(self) -> Array:
        """The first segment (series,) of each series."""
        return self.starts.offsets[:-1]

    def reaching_back(self, time: float) -> "Segments":
        """With one more segment before each series that begins after a `time`. It has the first drive, and no dose."""
        late = self.first[self.starts.time[self.first] > time]
        series = np.insert(self.series, late, self.series[late])
        starts = SortedTimes(ragged.offsets_of(series, len(self.first)), np.insert(self.starts.time, late, time))
        drive = np.insert(self.drive, late, self.drive[late], 0)
        return Segments(starts, drive, np.insert(self.doses, late, 0.0, 0), series)

    def drive_at(self, series: Array, time: Array) -> Array:
        """The drive (..., columns) in force at some times. A series' first also holds before its row."""
        if not self.drive.shape[1]:
            return np.empty(0)
        series, time = np.broadcast_arrays(series, time)
        following = self.starts.first_after(series.flatten(), time.flatten()).reshape(series.shape)
        return self.drive[np.maximum(following - 1, self.first[series])]
