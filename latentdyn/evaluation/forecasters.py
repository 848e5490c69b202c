"""The forecasts that a backtest compares. Each is, by column, the mean and then the quantiles at `LEVELS`."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from latentdyn.data.channels import checked_readings
from latentdyn.data.panel import Schema
from latentdyn.evaluation.origins import Trials
from latentdyn.latent import rivals, statistics
from latentdyn.latent.ensemble import Ensemble

Array = np.ndarray
Forecast = dict[str, Array]
LEVELS = np.arange(1, 40) / 40


def misses(schema: Schema, trials: Trials, name: str, forecast: Array) -> Array:
    """Forecast minus truth; for angles, the short way round. Counts are per unit of exposure."""
    miss = forecast - checked_readings(trials.later, schema.roles, name)[0]
    channel = next(channel for channel in schema.channels if channel.name == name)
    return (miss + channel.high / 2) % channel.high - channel.high / 2 if channel.link == "cos" else miss


def modelled(summarise: Callable[..., Forecast], ensemble: Ensemble, test: Trials) -> Forecast:
    roles, time = ensemble.schema.roles, ensemble.schema.plan.model_time(test.later.time)
    exposure = np.nan_to_num(test.later.numbers(roles.exposure), nan=1) if roles.exposure else 1.0
    found = summarise(ensemble, test.known, test.series, time, LEVELS, True, exposure)
    return {name: np.delete(rows, 1, 0) / (exposure if name in roles.counts else 1) for name, rows in found.items()}


def naive(schema: Schema, test: Trials, past: Trials) -> dict[str, Forecast]:
    """By method. The intervals come from the method's own errors at the same lead on the `past` trials."""
    forecasts: dict[str, Forecast] = {}
    before = _naive_points(schema, past)
    for method, points in _naive_points(schema, test).items():
        for name, point in points.items():
            errors = pd.Series(-misses(schema, past, name, before[method][name])).groupby(past.bin).quantile(LEVELS)
            spread = errors.unstack().reindex(range(test.bins)).ffill().bfill().fillna(0).to_numpy()
            forecasts.setdefault(method, {})[name] = np.vstack([point, point + spread[test.bin].T])
    return forecasts


def _naive_points(schema: Schema, trials: Trials) -> dict[str, dict[str, Array]]:
    size = len(schema.channels)
    times = (schema.plan.model_time(time) for time in (trials.origin, trials.later.time))
    series, origin, time = (np.repeat(part, size) for part in (trials.series, *times))
    column = np.tile(np.arange(size), len(trials.series))
    points = {}
    for method, values in rivals.naive(trials.known, schema.plan, series, origin, time, column).items():
        decoded = [channel.decode(own) for channel, own in zip(schema.channels, values.reshape(-1, size).T)]
        points[method] = statistics.by_column(schema.channels, decoded)
    return points
