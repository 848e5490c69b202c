"""`backtest`: forecasts of data that the fit never saw, scored beside simple rivals."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import clone

from latentdyn.data import queries, ragged
from latentdyn.data.channels import checked_readings
from latentdyn.data.panel import Panel, Schema
from latentdyn.data.records import Records
from latentdyn.data.sources import open_source
from latentdyn.errors import DataError
from latentdyn.estimators.base import check_count
from latentdyn.io.text import printable
from latentdyn.latent import rivals, statistics, tiles
from latentdyn.latent.ensemble import BackgroundAlone
from latentdyn.latent.marginals import pinball

Array = np.ndarray
LEVELS = np.arange(1, 40) / 40
LEAD_BINS, HELD_OUT, MOST_CUTS = 6, 0.25, 1500


class _Cuts(NamedTuple):
    """Each origin as a series of its own: what was known, then the later rows and their series and origins."""

    known: Panel
    later: Records
    series: Array
    origin: Array


def backtest(estimator: Any, data: Any, *, origins: int | None = None) -> xr.Dataset:
    """Fit a copy of `estimator` on three quarters of the data, and forecast the rest.

    With eight series or more, whole series are held out. Otherwise the last quarter of the time is, and
    origins roll through it. A forecast sees no reading after its origin. The last value and the seasonal
    naive forecast get their intervals from their own errors on the fitted part.

    Args:
        estimator: A `LatentODE` or `LatentSDE`, which is not changed.
        data: As for `fit`.
        origins: Per held-out series; by default 3 with many series and 40 with few.

    Returns:
        `rmse`, `crps` (both in the data's units), `coverage` of the 90% interval and `count`, by `forecaster`,
        `channel` and `lead`. A lead is the upper end of its bin.
    """
    check_count("origins", origins)
    if getattr(estimator, "events", None) or not hasattr(estimator, "forecast"):
        raise DataError("backtest scores readings; it needs a LatentODE or LatentSDE without events=")
    source = open_source(data)
    records, many = source.records, (np.diff(source.records.offsets) > 1).sum() >= 8
    if many:
        held = (np.random.default_rng(estimator.seed).permutation(len(records.names)) < HELD_OUT * len(records.names))[
            records.series
        ]
    else:
        read = np.any([~np.isnan(records.numbers(name)) for name in records.channels], 0)
        held = records.time > np.quantile(records.time[read | ~read.any()], 1 - HELD_OUT)
    model = clone(estimator).set_params(checkpoint=None).fit(source.tidy.data.isel(obs=np.sort(records.order[~held])))
    if model.interrupted_:
        raise KeyboardInterrupt
    test, past = (_cut(model._schema, records, rows, origins or (3 if many else 40)) for rows in (held, ~held))
    scores = _scores(model._schema, test, _forecasts(model, test, past))
    return scores.assign_attrs(model._provenance, scheme="held-out series" if many else "rolling origins")


def _cut(schema: Schema, records: Records, usable: Array, origins: int) -> _Cuts:
    """Origins are spread evenly over the `usable` rows of each series, and only those rows are scored."""
    plan, panel = schema.plan, schema.panel(records)
    rows = np.flatnonzero(usable[panel.source])
    offsets = np.unique(ragged.offsets_of(panel.series[rows], len(records.names)))
    first, count = offsets[:-1, None], np.diff(offsets)[:, None]
    anchor = np.unique(rows[first + ((count - 1) * np.arange(1, origins + 1)) // (origins + 1)])
    anchor = anchor[:: 1 + len(anchor) // MOST_CUTS]
    series, origin = panel.series[anchor], panel.stamps[anchor]
    oldest = panel.source[np.maximum(anchor - (tiles.WARM_UP + 1) * plan.window, panel.offsets[series])]
    sparse = schema.roles.inputs or schema.roles.impulses or schema.roles.static  # may be written once, at the start
    start = records.offsets[series] if sparse else oldest
    reach = ragged.first_after(
        records.time, records.offsets[series], records.offsets[series + 1], origin + plan.horizon * 1.000001
    )
    taken = ragged.ranges(start, reach)
    windows = records.take(taken, np.repeat(np.arange(len(anchor)), reach - start))
    later = np.flatnonzero((windows.time > origin[windows.series]) & usable[taken] & np.isin(taken, panel.source))
    if not len(later):
        raise DataError(f"{records.source} has too few readings within a horizon of each other for a backtest")
    known = schema.panel(queries.until(windows, schema, origin))
    owner = windows.series[later]
    return _Cuts(known, windows.take(later), owner, origin[owner])


def _bins(schema: Schema, cuts: _Cuts) -> tuple[Array, int]:
    count = int(np.clip(schema.plan.horizon / (schema.plan.gap * schema.plan.unit), 1, LEAD_BINS))
    return np.ceil((cuts.later.time - cuts.origin) / schema.plan.horizon * count - 1e-5).clip(1, count).astype(
        int
    ) - 1, count


def _naive(schema: Schema, cuts: _Cuts) -> dict[str, dict[str, Array]]:
    size = len(schema.channels)
    times = (schema.plan.model_time(time) for time in (cuts.origin, cuts.later.time))
    series, origin, time = (np.repeat(part, size) for part in (cuts.series, *times))
    found = rivals.naive(cuts.known, schema.plan, series, origin, time, np.tile(np.arange(size), len(cuts.series)))
    result: dict[str, dict[str, Array]] = {}
    for method, values in found.items():
        own = [channel.decode(column) for channel, column in zip(schema.channels, values.reshape(-1, size).T)]
        result[method] = {
            channel.name: statistics.in_range(np.arctan2(own[k + 1], own[k]), channel)
            if channel.link == "cos"
            else own[k]
            for k, channel in statistics.columns(schema.channels)
        }
    return result


def _misses(schema: Schema, cuts: _Cuts, name: str, forecast: Array) -> Array:
    """Forecast minus truth; for angles, the short way round. Counts are per unit of exposure."""
    miss = forecast - checked_readings(cuts.later, schema.roles, name)[0]
    channel = next(c for c in schema.channels if c.name == name)
    return (miss + channel.high / 2) % channel.high - channel.high / 2 if channel.link == "cos" else miss


def _forecasts(model: Any, test: _Cuts, past: _Cuts) -> dict[str, dict[str, Array]]:
    """By method and channel: the mean, then the quantiles at `LEVELS`."""
    schema, ensemble = model._schema, model._ensemble
    exposure = np.nan_to_num(test.later.numbers(schema.roles.exposure), nan=1) if schema.roles.exposure else 1.0
    asked = test.known, test.series, schema.plan.model_time(test.later.time), LEVELS, True, exposure
    alone = BackgroundAlone(
        **{**vars(ensemble), "design": dataclasses.replace(ensemble.design, hybrid=True, anchored=True, draws=2)}
    )
    summaries = {"model": model._summarise(ensemble, *asked), "background": statistics.summarise(alone, *asked)}
    forecasts = {
        method: {
            name: np.delete(values, 1, 0) / (exposure if name in schema.roles.counts else 1)
            for name, values in found.items()
        }
        for method, found in summaries.items()
    }
    bins, count = _bins(schema, test)
    past_bins = _bins(schema, past)[0]
    before = _naive(schema, past)
    for method, points in _naive(schema, test).items():
        forecasts[method] = {}
        for name, point in points.items():
            errors = pd.Series(-_misses(schema, past, name, before[method][name])).groupby(past_bins).quantile(LEVELS)
            spread = errors.unstack().reindex(range(count)).ffill().bfill().fillna(0).to_numpy()
            forecasts[method][name] = np.vstack([point, point + spread[bins].T])
    return forecasts


def _scores(schema: Schema, test: _Cuts, forecasts: dict[str, dict[str, Array]]) -> xr.Dataset:
    (bins, count), names = _bins(schema, test), schema.roles.targets
    table = np.full((4, len(forecasts), len(names), count), np.nan)
    for m, found in enumerate(forecasts.values()):
        for c, name in enumerate(names):
            miss = _misses(schema, test, name, found[name])
            read, low, high = ~np.isnan(miss[0]), miss[2], miss[-2]
            covered = np.where(low <= high, (low <= 0) & (high >= 0), (low <= 0) | (high >= 0))
            cells = pd.DataFrame([miss[0] ** 2, pinball(np.zeros(1), miss[1:], LEVELS), covered.astype(float)]).T[read]
            table[:3, m, c] = cells.groupby(bins[read]).mean().reindex(range(count)).T
            table[3, m, c] = np.bincount(bins[read], minlength=count)
    dims = ("forecaster", "channel", "lead")
    leads = schema.clock.lengths(schema.plan.horizon * np.arange(1, count + 1) / count)
    variables = {"rmse": np.sqrt(table[0]), "crps": table[1], "coverage": table[2], "count": table[3].astype(int)}
    return xr.Dataset(
        {name: (dims, values) for name, values in variables.items()}, dict(zip(dims, (list(forecasts), names, leads)))
    )


def scores_report(scores: xr.Dataset) -> str:
    """Scores over all leads, then the model's own by lead."""
    weights = scores["count"]
    overall = scores[["rmse", "crps", "coverage"]].assign(rmse=scores.rmse**2).weighted(weights).mean("lead")
    overall = overall.assign(rmse=np.sqrt(overall.rmse), count=weights.sum("lead"))
    by_lead = scores.sel(forecaster="model", drop=True)
    parts = [f"Backtest on {scores.attrs['scheme']}. Errors are in the data's units; coverage should be near 0.90."]
    for title, part, order in (
        ("All leads", overall, ["channel", "forecaster"]),
        ("The model by lead", by_lead, ["channel", "lead"]),
    ):
        table = part.to_dataframe(order).rename(
            index=lambda label: printable(label) if isinstance(label, str) else label
        )
        parts += ["", title, table[table["count"] > 0].to_string(float_format="{:.4g}".format)]
    return "\n".join(parts)
