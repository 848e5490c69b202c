"""`compare`: fits to the same readings, ranked by an information criterion."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd
from scipy import special

from latentdyn.api.settings import SeriesSettings, fit_of
from latentdyn.errors import DataError
from latentdyn.models.counted import Counted
from latentdyn.models.fields.estimates import Estimates, HasEstimates, way_to_estimates


def compare(models: Mapping[Any, Any]) -> pd.DataFrame:
    """Rank some fits of equations or laws to the same readings, by name. The best, with the lowest `aic`, is first.

    The columns are the `log_likelihood` L; the number of `parameters` k in effect, with the noises and the open starts;
    `aic`, which is 2 k - 2 L; `bic`, which is k ln(readings) - 2 L; and Akaike's `weight`, the share of exp(-aic / 2).
    Fits to different readings are refused, because their likelihoods say nothing of each other.
    """
    if not isinstance(models, Mapping) or not models:
        raise DataError("compare takes fitted models by name, such as {'first order': first, 'second order': second}")
    fits = {name: _likelihood_of(name, model) for name, model in models.items()}
    first, (_, counted) = next(iter(fits.items()))
    for name, (_, other) in fits.items():
        if other != counted:
            how = "their values or units differ"
            if other.readings != counted.readings:
                how = f"one has {counted.readings:,} and the other {other.readings:,}"
            raise DataError(
                f"{first!r} and {name!r} were fitted to different readings: {how}; fit both to the same rows and "
                "channels"
            )
    rows = [
        {
            "log_likelihood": estimates.log_likelihood,
            "parameters": estimates.freedom,
            "aic": estimates.aic,
            "bic": math.log(counted.readings) * estimates.freedom - 2 * estimates.log_likelihood,
        }
        for estimates, _ in fits.values()
    ]
    table = pd.DataFrame(rows, pd.Index(list(fits), name="model", tupleize_cols=False))
    return table.assign(weight=special.softmax(-table.aic.to_numpy() / 2)).sort_values("aic", kind="stable")


def _likelihood_of(name: Any, model: Any) -> tuple[Estimates, Counted]:
    if not isinstance(model, SeriesSettings) or not model.__sklearn_is_fitted__():
        raise DataError(f"{name!r} is no fitted LatentODE or LatentSDE; call fit on it first")
    fit = fit_of(model)
    if (equations := fit.model.part(HasEstimates)) is None:
        raise DataError(
            f"{name!r} is {fit.model.in_words()}, which has no likelihood to compare; "
            f"{way_to_estimates(fit.model)}, or compare forecasts with backtest"
        )
    if fit.counted is None:
        raise DataError(f"{name!r} comes from what_if or from a file of an earlier format; fit it to compare it")
    return equations.estimates(), fit.counted
