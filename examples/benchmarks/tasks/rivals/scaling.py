"""A task's readings on the scales that the rivals work on."""

import numpy as np
import pandas as pd
from task import QUANTILES


def hours(times):
    """Calendar times as hours since 1970, and other times as they are."""
    return ((times - pd.Timestamp(0)) / pd.Timedelta("1h") if times.dtype.kind == "M" else times).to_numpy(float)


class Warp:
    """Standardise, after a shifted log where a channel is positive and skewed."""

    def __init__(self, values):
        self.shift = 0.1 * values.median() + 1e-9 if values.min() >= 0 and values.skew() > 0.8 else None
        self.centre = 0.0
        self.scale = 1.0
        warped = self.forward(values)
        self.centre = warped.mean()
        self.scale = warped.std()

    def forward(self, x):
        return ((x if self.shift is None else np.log(x.clip(0) + self.shift)) - self.centre) / self.scale

    def back(self, y):
        x = y * self.scale + self.centre
        return x if self.shift is None else np.exp(x) - self.shift


class Problem:
    """A task as standardised arrays."""

    def __init__(self, task):
        self.task = task
        self.dated = task.train.time.dtype.kind == "M"
        horizon = task.meta["horizon"]
        self.horizon = pd.Timedelta(horizon) / pd.Timedelta("1h") if self.dated else float(horizon)
        self.known = task.meta.get("inputs", []) + task.meta.get("static", [])
        self.train, self.given = self.tracks(task.train), self.tracks(task.given)
        self.asked = task.truth.assign(t=hours(task.truth.time))
        read = task.given.dropna(subset=task.channels, how="all")
        last_given = hours(self.asked.series.map(read.groupby("series").time.max()))
        self.fills_gaps = (self.asked.t < last_given).mean() > 0.5
        self.history = np.median(
            [np.ptp(np.concatenate([s[c][0] for c in task.channels])) for s in self.given.values()]
        )

    def tracks(self, table):
        table = table.assign(t=hours(table.time))
        table[self.task.channels] = ((table[self.task.channels] - self.task.centre) / self.task.scale).clip(-8, 8)
        tracks = {}
        for name, rows in table.groupby("series"):
            t = rows.t.to_numpy()
            values = rows[self.task.channels + self.known]
            tracks[name] = {c: (t[~np.isnan(v)], v[~np.isnan(v)]) for c, v in zip(values, values.to_numpy(float).T)}
        return tracks

    def table(self, mean, quantiles):
        centre, scale = (self.asked.channel.map(s).to_numpy()[:, None] for s in (self.task.centre, self.task.scale))
        values = np.c_[mean, np.sort(quantiles, axis=1)] * scale + centre
        counts = self.asked.channel.isin(self.task.meta.get("counts", [])).to_numpy()
        values[counts] = values[counts].clip(0)
        return self.task.truth.assign(**dict(zip(["mean", *QUANTILES], values.T))).drop(columns="truth")
