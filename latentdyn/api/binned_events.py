"""Events of a model without a point process, which is the paper's or a saved one: Poisson, given the latent path."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.api import queries
from latentdyn.api.inquiry import Inquiry
from latentdyn.data import ragged
from latentdyn.data.layout import labels
from latentdyn.data.panel import Observed, Query

NODES_PER_BIN = 4  # points at which the binned rate is read, to integrate it


def _slices(inquiry: Inquiry, start: Any, end: Any) -> tuple[np.ndarray, float]:
    """The midpoints (slices,) of even slices from `start` to `end`, and the length of one slice."""
    first, last, width = *map(inquiry.records.clock.number, (start, end)), inquiry.model.schema.bin_width or 1.0
    queries.check_size(10 * NODES_PER_BIN * (last - first) / width)
    count = int(np.ceil(NODES_PER_BIN * (last - first) / width))
    return first + (last - first) * (np.arange(count) + 0.5) / count, (last - first) / count


def expected(inquiry: Inquiry, start: Any, end: Any) -> xr.Dataset:
    """As `LatentODE.expected_events`."""
    time, length = _slices(inquiry, start, end)
    schema = inquiry.model.schema
    rates = inquiry.summary(queries.for_every_series(inquiry.source, time), (), True)[schema.roles.events]
    counts = rates.sel(statistic="mean", drop=True).sum([inquiry.source.layout.time]) * (
        length / schema.clock.rate_span
    )
    return counts.drop_attrs().assign_attrs(inquiry.attributes())


def sampled(inquiry: Inquiry, start: Any, end: Any, n: int, seed: int) -> pd.DataFrame:
    """As `LatentODE.sample_events`: Poisson events, given a sampled path of each kind's intensity."""
    time, length = _slices(inquiry, start, end)
    schema = inquiry.model.schema
    records = inquiry.records
    rates = inquiry.paths(queries.for_every_series(inquiry.source, time), n, True, seed)
    tables = []
    rng = np.random.default_rng([seed, 1])
    for kind in schema.roles.events:
        mean = rates[kind].reshape(n, -1, len(time)) * (length / schema.clock.rate_span)
        queries.check_size(10 * float(mean.sum()))
        counts = rng.poisson(mean)
        sample, series, part = np.unravel_index(ragged.owners(np.append(0, counts.cumsum())), counts.shape)
        at = records.clock.stamps(time[part] + length * rng.uniform(-0.5, 0.5, len(part)))
        tables.append(
            pd.DataFrame({"sample": sample, "series": labels(records.names)[series], "time": at, "kind": kind})
        )
    return pd.concat(tables).sort_values(["sample", "series", "time"], ignore_index=True)


def intensities(inquiry: Inquiry, series: np.ndarray, time: np.ndarray) -> np.ndarray:
    """The intensity (times, kinds) per unit of model time, from the bins that end before each model `time`."""
    model = inquiry.model
    schema = inquiry.model.schema
    predicted = inquiry.posterior.marginals(Query(series, time, np.nextafter(time, -np.inf)))
    columns = []
    for number, channel in enumerate(schema.channels):
        if channel.name in schema.roles.events:
            weight, location, variance, _ = (part[..., number] for part in predicted)
            mixture = model.mixture(weight, location, variance, model.degrees()[number])
            columns.append(channel.moments(mixture, Observed.blank(np.ones(len(time))))[0])
    return np.column_stack(columns) * schema.plan.unit / (schema.bin_width or 1.0)
