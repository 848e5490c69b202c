"""`backtest`."""

from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import clone

from latentdyn.data.sources import open_source
from latentdyn.errors import DataError
from latentdyn.estimators.base import check_count
from latentdyn.evaluation import forecasters
from latentdyn.evaluation.origins import held_out_end, held_out_series, trials
from latentdyn.evaluation.scores import scores
from latentdyn.latent import statistics
from latentdyn.latent.ensemble import BackgroundAlone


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
    records = source.records
    many = (np.diff(records.offsets) > 1).sum() >= 8
    held = held_out_series(records, estimator.seed) if many else held_out_end(records)
    model = clone(estimator).set_params(checkpoint=None).fit(source.tidy.data.isel(obs=np.sort(records.order[~held])))
    if model.interrupted_:
        raise KeyboardInterrupt
    schema, ensemble = model._schema, model._ensemble
    test, past = (trials(schema, records, rows, origins or (3 if many else 40)) for rows in (held, ~held))
    forecasts = {
        "model": forecasters.modelled(model._summarise, ensemble, test),
        "background": forecasters.modelled(statistics.summarise, BackgroundAlone.of(ensemble), test),
        **forecasters.naive(schema, test, past),
    }
    scheme = "held-out series" if many else "rolling origins"
    return scores(schema, test, forecasts).assign_attrs(model._provenance, scheme=scheme)
