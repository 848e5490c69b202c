"""The last value with its past errors, and boosted quantile trees, from random cuts of the training series."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from task import LEVELS

from rivals.scaling import Problem


def features(p, tracks, seen, channel, at):
    """Columns 0 and 1 are the last (or interpolated) value and the distance to it."""
    t, x = (a[seen(tracks[channel][0])] for a in tracks[channel])
    i = np.searchsorted(t, at) + 4
    padded_t, padded_x = (np.r_[[np.nan] * 4, a, np.nan] for a in (t, x))
    distance = np.fmin(at - padded_t[i - 1], padded_t[i] - at)
    columns = [np.interp(at, t, x) if len(t) else 0.0, distance, p.task.channels.index(channel)]
    columns += [v for k in (-4, -3, -2, -1, 0) for v in (padded_x[i + k], at - padded_t[i + k])]
    columns += [x.mean(), x.std(), np.median(x), x[-12:].mean()] if len(t) else [np.nan] * 4
    for other in p.task.channels:
        other_t, other_x = (a[seen(tracks[other][0])] for a in tracks[other])
        columns.append(np.interp(at, other_t, other_x) if len(other_t) else np.nan)
    for name in p.known:
        u_t, u = tracks[name]
        for memory in (0.002, 0.02, 0.1):
            weight = np.exp(-np.abs(at[:, None] - u_t) / (memory * p.horizon)) * (u_t <= at[:, None])
            columns.append(weight @ u / (weight.sum(1) + 1e-30))
    if p.dated:
        for period in (24, 168):
            weight = np.exp(-(((at[:, None] - t + period / 2) % period - period / 2) ** 2))
            columns += [at % period, weight @ x / (weight.sum(1) + 1e-3)]
    else:
        columns.append(at)
    return np.column_stack(np.broadcast_arrays(*columns))


def examples(p, rows=60_000):
    """Features and targets from random cuts of the training series, and the features asked for."""
    rng = np.random.default_rng(0)
    names = list(p.train)
    xs = []
    ys = []
    total = 0
    while total < rows:
        tracks = p.train[rng.choice(names)]
        origin = rng.choice(np.concatenate([tracks[c][0] for c in p.task.channels]))
        end = origin + p.horizon * (rng.random() if p.fills_gaps else 1)

        def seen(t, origin=origin, end=end):
            return (np.abs(t - origin) < p.history) & ((t <= origin) | (p.fills_gaps & (t > end)))

        for channel in p.task.channels:
            t, x = tracks[channel]
            pick = rng.permutation(np.flatnonzero((t > origin) & (t <= end)))[:10]
            if len(pick):
                xs.append(features(p, tracks, seen, channel, t[pick]))
                ys.append(x[pick])
                total += len(pick)
    asked = np.empty((len(p.asked), xs[0].shape[1]))
    for (name, channel), at in p.asked.groupby(["series", "channel"]).t:
        asked[at.index] = features(p, p.given[name], np.isfinite, channel, at.to_numpy())
    keep = ~np.isnan(np.vstack(xs)).all(0)
    return np.vstack(xs)[:, keep], np.concatenate(ys), asked[:, keep]


def last(task):
    p = Problem(task)
    x, y, asked = examples(p)
    edges = np.unique(np.nanquantile(x[:, 1], np.linspace(0, 1, 9)[1:-1]))

    def cell(a):
        return np.searchsorted(edges, np.nan_to_num(a[:, 1], nan=np.inf)) + 10 * a[:, 2]

    error = pd.Series(y - x[:, 0])
    spread = error.groupby(cell(x)).quantile(LEVELS).unstack().reindex(cell(asked)).fillna(error.quantile(LEVELS))
    return p.table(asked[:, 0], asked[:, :1] + spread.to_numpy())


def trees(task):
    p = Problem(task)
    x, y, asked = examples(p)

    def fit(**loss):
        return (
            HistGradientBoostingRegressor(max_iter=200, categorical_features=[2], random_state=0, **loss)
            .fit(x, y)
            .predict(asked)
        )

    return p.table(fit(), np.column_stack([fit(loss="quantile", quantile=q) for q in LEVELS]))
