"""`backtest`."""

from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import clone

from latentdyn.api.base import check_count
from latentdyn.api.series import provenance
from latentdyn.api.settings import fit_of, fitted_model
from latentdyn.data.sources import open_source
from latentdyn.errors import DataError
from latentdyn.evaluation import forecasters
from latentdyn.evaluation.events import backtest_events
from latentdyn.evaluation.origins import held_out_end, held_out_series, trials
from latentdyn.evaluation.scores import scores
from latentdyn.io.table import listed
from latentdyn.models.protocols import HasBaseline
from latentdyn.splits.sampling import FOLDS


def backtest(
    estimator: Any, data: Any, *, origins: int | None = None, refit: bool = True, outages: bool = False
) -> xr.Dataset:
    """Fit a copy of `estimator` on three quarters of the data, and forecast the rest.

    With eight series or more, whole series are held out. Otherwise, and for a network, the last quarter of the time
    is, and origins roll through it. A forecast sees no reading after its origin. The last value and the seasonal
    naive forecast get their intervals from their own errors on the fitted part.

    Args:
        estimator: A `LatentODE` or `LatentSDE`, which is not changed.
        data: As for `fit`.
        origins: Per held-out series; by default 3 with many series and 40 with few.
        refit: If False, score the fitted `estimator` as it is on all of the data, which it should not have seen.
        outages: Score outages in place of forecasts: from each origin one channel is down for a horizon, while the
            others go on. A linear regression on those others is one more rival.

    Returns:
        `rmse`, `crps` (both in the data's units), `coverage` of the 90% interval and `count`, by `forecaster`,
        `channel` and `lead`. A lead is the upper end of its bin. For events: the `log_likelihood` per event, the
        Kolmogorov-Smirnov distance `ks` of the rescaled gaps and `count`, for the model, its Hawkes process
        ("background") and a constant rate.
    """
    check_count("origins", origins)
    if not hasattr(estimator, "forecast"):
        raise DataError("backtest needs a LatentODE or a LatentSDE")
    if refit:
        source = open_source(data, {"events": listed(estimator.events) or None})
    else:
        source = open_source(data, fit_of(estimator).remembered_options, fitted_model(estimator).schema)
    if estimator.events:
        if origins or outages:
            raise DataError("every held-out event is scored from the earlier ones; leave out origins= and outages=")
        return backtest_events(estimator, source, refit)
    records = source.records
    many = (np.diff(records.offsets) > 1).sum() >= FOLDS and not estimator.network
    held = np.ones(len(records.time), bool)
    if refit:
        held = held_out_series(records, estimator.seed) if many else held_out_end(records)
        estimator = clone(estimator).set_params(checkpoint=None)
        if estimator.fit(source.tidy.data.isel(obs=np.sort(records.order[~held]))).interrupted_:
            raise KeyboardInterrupt
    model = fitted_model(estimator)
    schema = model.schema
    count = origins or (3 if many else 40)
    if schema.network:
        records, row = schema.network.joined(records)
        held = np.bincount(row, held) > 0
    if outages and len(schema.readings) == 1:
        raise DataError(
            "an outage is filled from other channels, and the model has one; for stations, use network=True"
        )
    fitted = ~held if refit else held
    test, past = (trials(schema, records, rows, count, outages) for rows in (held, fitted))
    forecasts = {"model": forecasters.modelled(model, test, getattr(estimator, "solver", None))}
    if holder := model.part(HasBaseline):
        forecasts["background"] = forecasters.modelled(holder.baseline(), test, None)
    forecasts |= forecasters.naive(schema, test, past)
    if outages:
        forecasts["regression"] = forecasters.regressed(schema, records.take(np.flatnonzero(fitted)), test)
    scheme = ("outages in " if outages else "") + ("held-out series" if many else "rolling origins")
    return scores(schema, test, forecasts).assign_attrs(provenance(estimator), scheme=scheme)
