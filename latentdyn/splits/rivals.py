"""The simple forecasts that a model has to beat."""

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.panel import Panel
from latentdyn.data.plan import Plan
from latentdyn.splits.held_out import HeldOut

Array = np.ndarray


def naive(panel: Panel, plan: Plan, series: Array, origin: Array, time: Array, channel: Array) -> dict[str, Array]:
    """By name, forecasts (cells,) on the model's scale from readings up to each `origin`, or else 0."""
    period = plan.periods[0] if plan.periods else plan.cycle
    earlier = time - period * np.ceil((time - origin) / period - 1e-6).clip(min=1)
    forecasts = {"last value": np.zeros(len(time)), "seasonal naive": np.zeros(len(time))}
    for column in np.unique(channel):
        rows = np.flatnonzero(~np.isnan(panel.values[:, column]))
        of_channel = channel == column
        if not len(rows):
            continue
        offsets = ragged.offsets_of(panel.series[rows], len(panel.offsets) - 1)
        when = panel.time[rows]
        first = offsets[series[of_channel]]
        stop = ragged.first_after(when, first, offsets[series[of_channel] + 1], origin[of_channel] + 1e-6)
        after = ragged.first_after(when, first, stop, earlier[of_channel])
        left = np.maximum(after - 1, first).clip(max=len(rows) - 1)
        right = np.minimum(after, stop - 1)
        nearest = np.where(earlier[of_channel] - when[left] < when[right] - earlier[of_channel], left, right)
        for forecast, index in zip(forecasts.values(), (stop - 1, nearest)):
            forecast[of_channel] = np.where(stop > first, panel.values[rows[index], column], 0)
    return forecasts


def errors(cells: HeldOut, panel: Panel, plan: Plan) -> dict[str, Array]:
    """By simple rival, its absolute errors (cells,) on some held-out forecasts, in units of each channel's spread."""
    series = panel.series[cells.origin]
    origin = panel.time[cells.origin]
    time = panel.time[cells.row]
    return {
        name: cells.errors(guess) for name, guess in naive(panel, plan, series, origin, time, cells.channel).items()
    }
