"""The forecasts that a backtest compares. Each is, by column, the mean and then the quantiles at `CRPS_QUANTILES`."""

import numpy as np
import pandas as pd

from latentdyn.data.panel import Panel
from latentdyn.data.records import Records
from latentdyn.evaluation.origins import Trials
from latentdyn.models import answers
from latentdyn.models.base import Model
from latentdyn.readings import Reading
from latentdyn.schema.schema import Schema
from latentdyn.solver_settings import Solver
from latentdyn.splits import rivals

Array = np.ndarray
Forecast = dict[str, Array]
CRPS_QUANTILES = (
    np.arange(50) + 0.5
) / 50  # The midpoints of equal shares, over which the mean quantile loss is the CRPS.
OUTSIDE_INTERVAL = 2  # of those quantiles at each end lie outside the 90% interval
RIVAL_RIDGE = 1e-4  # per row; it only keeps the regression solvable


def misses(schema: Schema, trials: Trials, reading: Reading, forecast: Array) -> Array:
    """The forecast minus the truth (..., rows). Counts are per unit of exposure.

    A forecast on the right side of a censored reading's limit has not missed.
    """
    truth = schema.column(trials.later, reading.name)
    miss = reading.difference(forecast, truth.values / (1 if truth.exposures is None else truth.exposures))
    return miss if truth.censoring is None else np.where(miss * truth.censoring > 0, 0, miss)


def modelled(model: Model, test: Trials, solver: Solver | None) -> Forecast:
    """The forecasts of a fitted model."""
    roles = model.schema.roles
    ones = np.ones(len(test.series))
    exposure = np.nan_to_num(test.later.numbers(roles.exposure), nan=1) if roles.exposure else ones
    statistics = answers.summarise(
        model,
        answers.Question(test.records, model.condition(test.known, solver), test.series, test.later.time, exposure),
        CRPS_QUANTILES,
    )
    return {
        name: np.delete(rows, 1, 0) / (exposure if name in roles.counts else 1) for name, rows in statistics.items()
    }


def naive(schema: Schema, test: Trials, past: Trials) -> dict[str, Forecast]:
    """The simple rivals by name. Each one's intervals come from its errors at the same lead on the `past` trials."""
    forecasts: dict[str, Forecast] = {}
    before = _naive_points(schema, past)
    for method, points in _naive_points(schema, test).items():
        for reading, point, earlier in zip(schema.readings, points, before[method]):
            errors = pd.Series(-misses(schema, past, reading, earlier)).groupby(past.bin).quantile(CRPS_QUANTILES)
            spread = errors.unstack().reindex(range(test.bins)).ffill().bfill().fillna(0).to_numpy()
            forecasts.setdefault(method, {})[reading.name] = np.vstack([point, point + spread[test.bin].T])
    return forecasts


def _naive_points(schema: Schema, trials: Trials) -> dict[str, list[Array]]:
    size = len(schema.channels)
    times = (schema.plan.model_time(time) for time in (trials.origin, trials.later.time))
    series, origin, time = (np.repeat(part, size) for part in (trials.series, *times))
    naive = rivals.naive(trials.known, schema.plan, series, origin, time, np.tile(np.arange(size), len(trials.series)))
    return {
        method: [
            reading.joined(list(values.reshape(-1, size).T[channels])) for reading, channels in schema.by_reading()
        ]
        for method, values in naive.items()
    }


def regressed(schema: Schema, fitted: Records, test: Trials) -> Forecast:
    """Each column by least squares on the others, interpolated in time, with the quantiles of its own residuals."""
    panel = schema.panel(fitted)
    forecasts = {}
    known = _interpolated(panel, panel.series, panel.time)
    asked = _interpolated(test.known, test.series, schema.plan.model_time(test.later.time))
    for reading, channels in schema.by_reading():
        rows = ~np.isnan(panel.values[:, channels[0]])
        others, wanted = (np.delete(table, channels, 1) for table in (known[rows], asked))
        targets = known[rows][:, channels]
        penalty = RIVAL_RIDGE * (len(others) + 1) * np.eye(others.shape[1])
        weights = np.linalg.solve(others.T @ others + penalty, others.T @ targets)
        residuals = (
            np.quantile(targets - others @ weights, CRPS_QUANTILES, axis=0)
            if rows.any()
            else np.zeros((len(CRPS_QUANTILES), 1))
        )
        quantiles = reading.joined(list(np.moveaxis(wanted @ weights + residuals[:, None], -1, 0)))
        forecasts[reading.name] = np.vstack([reading.joined(list((wanted @ weights).T)), quantiles])
    return forecasts


def _interpolated(panel: Panel, series: Array, time: Array) -> Array:
    """The channels at the queries, and a constant: (queries, channels + 1). A channel that was never read is 0."""
    table = np.zeros((len(time), panel.values.shape[1] + 1))
    table[:, -1] = 1
    for number, queries_of_series in pd.Series(series).groupby(series).indices.items():
        rows = slice(panel.offsets[number], panel.offsets[number + 1])
        for column, values in enumerate(panel.values[rows].T):
            if (read := ~np.isnan(values)).any():
                table[queries_of_series, column] = np.interp(
                    time[queries_of_series], panel.time[rows][read], values[read].clip(-8, 8)
                )
    return table
