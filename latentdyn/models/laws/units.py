"""`Units`: between the panel's scale, the user's units and the scale on which a law is fitted."""

import math
from dataclasses import dataclass

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.panel import Panel
from latentdyn.models.laws.filtering import Steps, Track
from latentdyn.schema.schema import Schema

Array = np.ndarray
KINDS = ("continuous", "bounded", "total", "count")  # of the readings that can be states
FAR_FROM_ZERO = 10.0  # in widths of its range; a variable that lies further away is measured from its own level


def signals(schema: Schema, panel: Panel) -> Array:
    """The readings (rows, channels) in the user's units, with counts as rates."""
    return np.column_stack([channel.decode(column) for channel, column in zip(schema.channels, panel.values.T)])


def drive_of(schema: Schema, panel: Panel) -> Array:
    """The inputs and the covariates (the drive's rows, inputs) in the user's units."""
    usual, spread = (np.array(part)[panel.drive.inputs :] for part in schema.drive_units())
    return np.hstack([panel.drive.held, (usual + spread * panel.static)[ragged.owners(panel.drive.offsets)]])


@dataclass(frozen=True)
class Units:
    """In the user's units a channel is `centre + scale *` its state. The inputs follow the channels in both.

    Attributes:
        span: (2, channels) the range of the states that was seen.
        tempo: A time, in model time, over which the states change much.
    """

    centre: Array
    scale: Array
    span: Array
    tempo: float

    @classmethod
    def fit(cls, schema: Schema, panel: Panel, centred: bool) -> "Units":
        """A sparse law keeps the user's zero, from which its terms are few. A network wants its variables `centred`."""
        columns = [*signals(schema, panel).T, *drive_of(schema, panel).T]
        low, high = np.array([np.nanquantile(column, [0.005, 0.995]) for column in columns]).T
        width = np.where(high > low, high - low, np.maximum(np.abs(high), 1.0))
        middle = np.round((low + high) / 2 / (grain := 10 ** np.floor(np.log10(width)))) * grain
        if centred:
            centre, scale = (low + high) / 2, width / 4
        else:
            centre = np.where(np.abs(middle) > FAR_FROM_ZERO * width, middle, 0.0)
            scale = np.maximum(np.maximum(high - centre, centre - low), width / 2)
        span = ((np.array([low, high]) - centre) / scale)[:, : len(schema.channels)]
        return cls(centre, scale, span, max(schema.plan.cycle / math.tau, schema.plan.gap))

    def track(self, schema: Schema, panel: Panel) -> Track:
        """A panel as the filter takes it."""
        readings, values, count = panel.readings, signals(schema, panel), len(schema.channels)
        centre, scale = self.centre[:count], self.scale[:count]
        error, counting = np.zeros((2, *values.shape))
        for column, channel in enumerate(schema.channels):
            if channel.kind == "count":
                exposure = 1.0 if readings.exposures is None else readings.exposures[:, column]
                counting[:, column] = 1 / (exposure * scale[column])
            elif readings.errors is not None:
                above = channel.decode(panel.values[:, column] + readings.errors[:, column])
                error[:, column] = ((above - values[:, column]) / scale[column]) ** 2
        censoring = np.zeros(values.shape) if readings.censoring is None else readings.censoring.astype(float)
        held = (drive_of(schema, panel) - self.centre[count:]) / self.scale[count:]
        drive = Steps(np.array(panel.drive.offsets), np.array(panel.drive.time), np.ascontiguousarray(held))
        by_cell = (np.ascontiguousarray(table) for table in ((values - centre) / scale, error, counting, censoring))
        return Track(np.array(panel.offsets), np.array(panel.time), *by_cell, drive)
