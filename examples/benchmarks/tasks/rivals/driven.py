"""A linear transfer function, for one long record with inputs.

Each input goes through a bank of first-order filters. A ridge regression per stretch of lead time then predicts a
reading from the filters then and at the origin, the latest readings and the season. Intervals are its past errors.
"""

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, cross_val_predict
from task import KEY, LEVELS, QUANTILES

from rivals.scaling import Warp, hours

FILTERS = 7
STRETCHES = 5
CUTS = 900


def features(task, rows, origin, at, step, horizon):
    """`rows` hold the inputs throughout and the readings up to `origin`."""
    t = hours(rows.time)
    grid = np.arange(hours(rows.time)[0], at.max() + step, step)
    columns = []
    both = np.append(at, origin)
    for name in task.meta["inputs"]:
        known = rows[name].notna().to_numpy()
        u = rows[name].to_numpy()[known][(np.searchsorted(t[known], grid + 1e-9) - 1).clip(0)]
        for keep in np.exp(-step / np.geomspace(step / 2, 2 * horizon, FILTERS)):
            *then, now = np.interp(both, grid, lfilter([1 - keep], [1, -keep], u, zi=[keep * u.mean()])[0])
            columns += [np.array(then), now]
    for name in task.channels:
        seen = rows[name].notna().to_numpy() & (t <= origin)
        x = rows[name].to_numpy()[seen] if seen.any() else np.zeros(1)
        columns += [x[-1], x[-3:].mean(), x[-12:].mean(), x.mean()]
    if rows.time.dtype.kind == "M":
        for period in (p for p in (24, 8766) if p > 2.5 * step):
            for wave in (np.sin, np.cos):
                columns += [wave(2 * np.pi * at / period), wave(2 * np.pi * origin / period)]
    return np.column_stack(np.broadcast_arrays(*columns, (at - origin) / horizon))


def driven(task):
    warps = {c: Warp(task.train[c].dropna()) for c in task.channels}
    rng = np.random.default_rng(0)

    def warped(table):
        return table.assign(**{c: warp.forward(table[c]) for c, warp in warps.items()})

    train, given = warped(task.train), warped(task.given)
    t = hours(train.time)
    step = np.median(np.diff(t))
    read = t[train[task.channels].notna().any(axis=1)]
    origins = given.dropna(subset=task.channels, how="all").groupby("series").time.max()
    horizon = (hours(task.hidden.time) - hours(task.hidden.series.map(origins))).max()
    history = np.median(hours(origins) - hours(given.groupby("series").time.min()[origins.index]))
    xs = []
    ys = []
    groups = []
    for origin in rng.permutation(read[(read > t[0] + min(history, np.ptp(t) / 4)) & (read < read[-1])])[:CUTS]:
        later = rng.permutation(np.flatnonzero((t > origin) & (t <= origin + horizon) & np.isin(t, read)))[:20]
        if len(later):
            xs.append(
                features(task, train[(t > origin - history) & (t <= origin + horizon)], origin, t[later], step, horizon)
            )
            ys.append(train[task.channels].to_numpy()[later])
            groups.append(np.full(len(later), int(8 * (origin - t[0]) / np.ptp(t))))
    x = np.vstack(xs)
    y = np.vstack(ys)
    groups = np.concatenate(groups)
    hidden = task.hidden.sort_values(KEY)
    asked = np.vstack(
        [
            features(task, given[given.series == name], hours(origins[[name]])[0], hours(rows.time), step, horizon)
            for name, rows in hidden.groupby("series")
        ]
    )
    edges = np.linspace(0, 1, STRETCHES + 1)[1:-1] ** 1.5
    stretch = np.searchsorted(edges, x[:, -1])
    asked_stretch = np.searchsorted(edges, asked[:, -1])
    x, asked = ((a - x.mean(0)) / (x.std(0) + 1e-9) for a in (x, asked))
    parts = []
    for k, (channel, warp) in enumerate(warps.items()):
        values = np.empty((len(asked), len(LEVELS)))
        for s in np.unique(asked_stretch):
            own = (stretch == s) & ~np.isnan(y[:, k])
            folds = list(GroupKFold(min(4, len(set(groups[own])))).split(x[own], groups=groups[own]))
            errors = {
                a: y[own, k] - cross_val_predict(Ridge(a), x[own], y[own, k], cv=folds) for a in (0.1, 1, 10, 100)
            }
            best = min(errors, key=lambda a: np.abs(errors[a]).mean())
            middle = Ridge(best).fit(x[own], y[own, k]).predict(asked[asked_stretch == s])
            values[asked_stretch == s] = warp.back(middle[:, None] + np.quantile(errors[best], LEVELS))
        parts.append(hidden[KEY].assign(channel=channel, mean=values[:, 2], **dict(zip(QUANTILES, values.T))))
    return pd.concat(parts)
