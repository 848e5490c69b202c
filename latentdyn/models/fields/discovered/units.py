"""`LawUnits`: between the panel's scale, the user's units and the scale on which a law is fitted."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentdyn.data.panel import Panel
from latentdyn.models.extent import drive_of
from latentdyn.models.fields.discovered.filtering import HeldInputs, Track
from latentdyn.readings import Channel
from latentdyn.schema.schema import Schema
from latentdyn.schema.starts import FEWEST_STARTS, spread_of_next

Array = np.ndarray
STATE_KINDS = ("continuous", "bounded", "total", "count")  # of the readings that can be states
LEAST_START = 1e-3  # the least spread of the starts, in widths of the range
# Smaller errors are those of the solver and of rounding. A law that took them for data would gain terms and states.
RESOLUTION = 1e-4
FAR_FROM_ZERO = 10.0  # in widths of its range; a variable that lies further away is measured from its own level


def signals(schema: Schema, panel: Panel) -> Array:
    """The readings (rows, channels) in the user's units, with counts as rates."""
    return np.column_stack([channel.decode(column) for channel, column in zip(schema.channels, panel.values.T)])


def linked(values: Array, shift: Array) -> Array:
    """The `values` (..., channels) after the links that a `shift` stands for."""
    return np.where(shift > 0, np.log(np.maximum(values + shift, shift / 10 + 1e-300)), values)


def _shift_of(channel: Channel) -> float:
    """The shift of a channel's log link; 0 if it has none, or takes either sign."""
    return 0.0 if getattr(channel, "mirrored", False) else getattr(channel, "shift", 0.0)


def scales_of(columns: Sequence[Array], centred: bool) -> tuple[Array, Array]:
    """The centres and the scales (columns,) of some variables. Unless they are `centred`, most keep their zero."""
    low, high = np.array([np.nanquantile(column, [0.005, 0.995]) for column in columns]).T
    width = np.where(high > low, high - low, np.maximum(np.abs(high), 1.0))
    if centred:
        return (low + high) / 2, width / 4
    grain = 10 ** np.floor(np.log10(width))
    middle = np.round((low + high) / 2 / grain) * grain
    centre = np.where(np.abs(middle) > FAR_FROM_ZERO * width, middle, 0.0)
    return centre, np.maximum(np.maximum(high - centre, centre - low), width / 2)


def time_scale_of(schema: Schema) -> float:
    """A time, in model time, over which the readings change much."""
    return max(schema.plan.cycle / math.tau, schema.plan.gap)


@dataclass(frozen=True)
class LawUnits:
    """A channel, after its link, is `centre + scale *` its state. The inputs follow the channels in both.

    Attributes:
        shift: (channels,) the link is log(value + shift) where this is positive; else there is none.
        span: (2, channels) the range of the states that was seen.
        start: (2, channels) the mean and the standard deviation of the state with which a series begins.
        time scale: A time, in model time, over which the states change much.
        resolution: The least noise of a reading, on the law's scale.
    """

    centre: Array
    scale: Array
    shift: Array
    span: Array
    start: Array
    time_scale: float
    resolution: float = 0.0

    @classmethod
    def fit(cls, schema: Schema, panel: Panel, centred: bool) -> "LawUnits":
        """A sparse law keeps the user's zero, from which its terms are few.

        A network wants its variables `centred`, and on a log scale where their channel is.
        """
        shift = np.array([_shift_of(channel) if centred else 0.0 for channel in schema.channels])
        columns = [*linked(signals(schema, panel), shift).T, *drive_of(schema, panel).T]
        centre, scale = scales_of(columns, centred)
        time_scale = time_scale_of(schema)
        unknown = np.zeros((2, len(shift)))
        return cls(centre, scale, shift, unknown, unknown, time_scale, RESOLUTION).covering(schema, panel)

    def covering(self, schema: Schema, panel: Panel) -> "LawUnits":
        """The same scales, with the `span` and the `start` of the states in a panel."""
        states = pd.DataFrame(self.states(signals(schema, panel)))
        span = states.quantile([0.005, 0.995]).to_numpy()
        count = len(panel.offsets) - 1  # With too few series to show how one begins, it may begin anywhere.
        first = states.groupby(panel.series).first() if count >= FEWEST_STARTS else states
        spread = np.fmax(spread_of_next(first), LEAST_START * np.ptp(span, axis=0))
        return dataclasses.replace(self, span=span, start=np.array([first.mean(), spread]))

    def states(self, values: Array) -> Array:
        """From `values` (..., channels) in the user's units to the law's scale."""
        return (linked(values, self.shift) - self.centre[: len(self.shift)]) / self.scale[: len(self.shift)]

    def values(self, states: Array) -> tuple[Array, Array]:
        """The channels (..., channels) of `states` (..., states) in the user's units, and their derivatives."""
        count = len(self.shift)
        level = self.centre[:count] + self.scale[:count] * states[..., :count]
        unlogged = np.exp(level.clip(-50, 50))
        logged = self.shift > 0
        return np.where(logged, unlogged - self.shift, level), self.scale[:count] * np.where(logged, unlogged, 1)

    def track(self, schema: Schema, panel: Panel) -> Track:
        """A panel as the filter takes it."""
        readings = panel.readings
        values = signals(schema, panel)
        count = len(schema.channels)
        derivative = self.values(states := self.states(values))[1]
        error, counting = np.zeros((2, *values.shape))
        for column, channel in enumerate(schema.channels):
            if channel.kind == "count":
                exposure = 1.0 if readings.exposures is None else readings.exposures[:, column]
                counting[:, column] = 1 / (exposure * self.scale[column])
            elif readings.errors is not None:
                above = channel.decode(panel.values[:, column] + readings.errors[:, column])
                error[:, column] = ((above - values[:, column]) / derivative[:, column]) ** 2
        censoring = np.zeros(values.shape) if readings.censoring is None else readings.censoring.astype(float)
        held = (drive_of(schema, panel) - self.centre[count:]) / self.scale[count:]
        drive = HeldInputs(np.array(panel.drive.offsets), np.array(panel.drive.time), np.ascontiguousarray(held))
        states, error, counting, censoring = map(np.ascontiguousarray, (states, error, counting, censoring))
        return Track(np.array(panel.offsets), np.array(panel.time), states, error, counting, censoring, drive)
