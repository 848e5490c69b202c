"""The backtest of a model of events: the likelihood of held-out events, beside that under two classical processes."""

from typing import Any

import numpy as np
import scipy
import xarray as xr
from sklearn.base import clone

from latentdyn.api import event_answers
from latentdyn.api.event_answers import Rescaled
from latentdyn.api.inquiry import Inquiry
from latentdyn.api.series import provenance
from latentdyn.api.settings import fit_of
from latentdyn.data.events import Watch
from latentdyn.data.sources import Source, open_source
from latentdyn.errors import DataError
from latentdyn.evaluation.origins import HELD_OUT, held_out_series
from latentdyn.splits.sampling import FOLDS


def backtest_events(estimator: Any, source: Source, refit: bool) -> xr.Dataset:
    """As `backtest`, for an estimator with events."""
    records = source.records
    observed = estimator.observed
    since = -np.inf
    scheme = "all events"
    if refit:
        estimator = clone(estimator).set_params(checkpoint=None)
        watch = Watch.of(records, observed)
        if len(records.names) >= FOLDS:
            held = held_out_series(records, estimator.seed)
            scheme = "held-out series"
        else:
            since = float(np.quantile(records.time, 1 - HELD_OUT))
            scheme = "the last quarter of the events"
            held = records.time > since
            estimator.set_params(observed=observed and tuple(records.clock.labels(np.array([watch.start[0], since]))))
        fitted, tested = (source.tidy.data.isel(obs=np.sort(records.order[rows])) for rows in (~held, held))
        if estimator.fit(fitted).interrupted_:
            raise KeyboardInterrupt
        source = open_source(tested) if since == -np.inf else source
    inquiry = Inquiry(fit_of(estimator), source, observed, None, provenance(estimator))
    if (process := inquiry.process) is None:
        raise DataError("this model counts its events in bins, and cannot be backtested; fit it again by default")
    start = float(inquiry.model.schema.plan.model_time(np.array(since)))
    processes = {
        "model": process,
        "background": process.without_networks(),
        "constant rate": process.constant(),
    }
    rows = [_scores(event_answers.rescaled(inquiry, process, start)) for process in processes.values()]
    variables = {
        name: ("forecaster", list(column)) for name, column in zip(("log_likelihood", "ks", "count"), zip(*rows))
    }
    return xr.Dataset(variables, {"forecaster": list(processes)}, provenance(estimator) | {"scheme": scheme})


def _scores(terms: Rescaled) -> tuple[float, float, int]:
    """The log-likelihood per event, the distance of the rescaled gaps from a standard exponential, and the events."""
    if not (count := int(terms.counts.sum())):
        raise DataError("the held-out part of the data has no events to score")
    gaps = terms.integral.sum(1)[terms.counts.any(1)]
    return terms.log_likelihood() / count, float(scipy.stats.kstest(gaps, "expon").statistic), count
