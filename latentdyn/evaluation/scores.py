"""A backtest's scores, as a Dataset and as text."""

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.data.clock import Clock
from latentdyn.evaluation.forecasters import CRPS_QUANTILES, OUTSIDE_INTERVAL, Forecast, misses
from latentdyn.evaluation.origins import Trials
from latentdyn.io.text import printable
from latentdyn.schema.schema import Schema
from latentdyn.splits.held_out import pinball

DIMS = ("forecaster", "channel", "lead")


def scores(schema: Schema, test: Trials, forecasts: dict[str, Forecast]) -> xr.Dataset:
    """The scores of the `forecasts`, which are given by forecaster."""
    names = schema.roles.targets
    table = [
        [_by_lead(test, misses(schema, test, reading, forecast[reading.name])) for reading in schema.readings]
        for forecast in forecasts.values()
    ]
    squared, crps, coverage, count = np.moveaxis(np.array(table), -1, 0)
    variables = {"rmse": np.sqrt(squared), "crps": crps, "coverage": coverage, "count": count.astype(int)}
    leads = test.records.clock.lengths(schema.plan.horizon * np.arange(1, test.bins + 1) / test.bins)
    coords = dict(zip(DIMS, (list(forecasts), names, leads)))
    return xr.Dataset({name: (DIMS, values) for name, values in variables.items()}, coords)


def _by_lead(test: Trials, miss: np.ndarray) -> np.ndarray:
    """For each bin of leads (bins, 4): the mean squared error, the CRPS, the 90% coverage, and the count."""
    read = ~np.isnan(miss[0])
    low = miss[1 + OUTSIDE_INTERVAL]
    high = miss[-1 - OUTSIDE_INTERVAL]
    covered = np.where(low <= high, (low <= 0) & (high >= 0), (low <= 0) | (high >= 0))  # an angle's may pass north
    cells = np.column_stack([miss[0] ** 2, pinball(np.zeros(1), miss[1:], CRPS_QUANTILES), covered])
    means = pd.DataFrame(cells[read]).groupby(test.bin[read]).mean().reindex(range(test.bins))
    return np.column_stack([means, np.bincount(test.bin[read], minlength=test.bins)])


def report(scores: xr.Dataset) -> str:
    """The model's scores by lead, all forecasters' over all leads, and last one figure for each."""
    if "log_likelihood" in scores:
        title = f"Backtest on {scores.attrs['scheme']}. The log-likelihood is per event, and higher is better."
        return f"{title}\n\n{scores.to_dataframe().round(3).to_string()}"
    weights = scores["count"]
    overall = scores[["rmse", "crps", "coverage"]].assign(rmse=scores.rmse**2).weighted(weights).mean("lead")
    overall = overall.assign(rmse=np.sqrt(overall.rmse), count=weights.sum("lead"))
    clock = Clock(scores.lead.dtype.kind == "m")
    lengths = scores.lead.values / (np.timedelta64(1, "s") if clock.calendar else 1)
    by_lead = scores.sel(forecaster="model", drop=True).assign_coords(lead=list(map(clock.spell, lengths)))
    parts = [
        f"Backtest on {scores.attrs['scheme']}. Errors are in the data's units; coverage should be near 0.90.",
        "The model by lead\n" + _text(by_lead, "lead"),
        "All leads\n" + _text(overall, "forecaster"),
    ]
    last = overall.crps.sel(forecaster="last value", drop=True)
    if (last > 0).any():
        shares = (overall.crps / last.where(last > 0)).median("channel").to_series().drop("last value")
        listing = ", ".join(f"{name} {share:.2f}" for name, share in shares.items())
        parts.append(f"CRPS as a share of the last value's, for the median channel (lower is better): {listing}")
    return "\n\n".join(parts)


def _text(scores: xr.Dataset, inner: str) -> str:
    table = scores.to_dataframe(["channel", inner]).rename(index=printable, level="channel")
    formats = {"rmse": "{:.4g}".format, "crps": "{:.4g}".format, "coverage": "{:.2f}".format}
    return table[table["count"] > 0].to_string(formatters=formats)
