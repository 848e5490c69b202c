"""Questions about events: their intensity, their likelihood, and how many there will be."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.api import binned_events, queries
from latentdyn.api.base import check_count
from latentdyn.api.inquiry import Inquiry
from latentdyn.data import events
from latentdyn.data.layout import labels
from latentdyn.errors import DataError
from latentdyn.models.events.history import History

if TYPE_CHECKING:  # These load torch.
    from latentdyn.models.events.process import PointProcess
    from latentdyn.models.events.simulation import Stride

Array = np.ndarray
ANSWER_QUADRATURE_NODES = 12  # Gauss-Legendre nodes for the integral of the intensity over each piece
MOST_PATHS_PER_SERIES = 400  # simulated records behind one series' expected count
FEWEST_PATHS_PER_SERIES = 32  # however many series there are
ALL_PATHS = 8000  # simulated records of all series together, which bounds the time of an answer
PATHS_AT_ONCE = 2000  # bounds the memory of a simulation


class Rescaled(NamedTuple):
    """The terms of the log-likelihood Σ log λ - ∫ λ dt, with λ in the user's units. Each field is (moments, kinds).

    `integral` runs from the moment before, and `counts` holds the scored events. `rest` (kinds,) is the integral from
    each series' last moment to the end of its watch.
    """

    counts: Array
    log_intensity: Array
    integral: Array
    rest: Array

    def log_likelihood(self) -> float:
        return float((self.counts * self.log_intensity).sum() - self.integral.sum() - self.rest.sum())


def _history(inquiry: Inquiry) -> History:
    if not inquiry.model.schema.roles.events:
        raise DataError("the model has no events; fit it with events=")
    return History.of(inquiry.model.schema, inquiry.records, inquiry.watch)


def _per_span(inquiry: Inquiry) -> float:
    """What turns an intensity per unit of model time into the user's."""
    return inquiry.model.schema.clock.rate_span / inquiry.model.schema.plan.unit


def intensity(inquiry: Inquiry, at: Any) -> xr.Dataset:
    """As `LatentODE.intensity`."""
    inquiry, asked = inquiry.asking(at)
    history = _history(inquiry)
    schema = inquiry.model.schema
    process = inquiry.process
    time = schema.plan.model_time(asked.time)
    rates = (
        process.at(history, asked.series, time) if process else binned_events.intensities(inquiry, asked.series, time)
    )
    by_kind = dict(zip(schema.roles.events, _per_span(inquiry) * rates.T[:, None]))
    return inquiry.result(asked, by_kind, "statistic", ["mean"]).isel(statistic=0, drop=True)


def rescaled(inquiry: Inquiry, process: "PointProcess", since: float = -np.inf) -> Rescaled:
    """The terms of the likelihood under a process, for the watched time after the model time `since`."""
    history = _history(inquiry)
    nodes = history.nodes(ANSWER_QUADRATURE_NODES, process.scales.finest, since)
    time = history.moments.time
    pieces = (
        process.after(history, nodes.moment, nodes.time) * np.where(nodes.time > since, nodes.weight, 0)[..., None]
    ).sum(1)
    after = np.zeros_like(history.counts)
    np.add.at(after, nodes.moment, pieces)
    opens = history.opens[:, None]
    log_intensity = np.log(process.at(history, history.series, time) * _per_span(inquiry))
    before = np.roll(after, 1, 0)
    counts = np.where(opens | (time[:, None] <= since), 0, history.counts)
    return Rescaled(counts, log_intensity, np.where(opens, 0, before), np.where(opens, before, 0).sum(0))


def gaps(inquiry: Inquiry, process: "PointProcess") -> dict[str, Array]:
    """By kind, for each row with an event: the integral of the intensity since that kind's last event."""
    history = _history(inquiry)
    records = inquiry.records
    schema = inquiry.model.schema
    totals = rescaled(inquiry, process).integral.cumsum(0)
    result = {}
    for number, kind in enumerate(schema.roles.events):
        rows = np.unique(events.event_rows(records, kind, inquiry.watch))
        series = records.series[rows]
        moment = history.moments.first_after(series, schema.plan.model_time(records.time[rows])) - 1
        previous = np.where(np.diff(series, prepend=-1) != 0, history.moments.offsets[series], np.roll(moment, 1))
        result[kind] = np.full(len(records.time), np.nan)
        result[kind][rows] = np.where(history.opens[moment], np.nan, totals[moment, number] - totals[previous, number])
    return result


def _span(inquiry: Inquiry, start: Any, end: Any) -> Array:
    """The two times in model time."""
    _history(inquiry)
    first, last = inquiry.model.schema.plan.model_time(np.array([*map(inquiry.records.clock.number, (start, end))]))
    if first >= last:
        raise DataError(f"end must be later than start, got {start!r} and {end!r}")
    return np.array([first, last])


def _strides(inquiry: Inquiry, process: "PointProcess", span: Array, n: int, seed: int) -> Iterator["Stride"]:
    """The strides of `n` paths of each series. Path p is sample p // series of the series p % series."""
    from latentdyn.models.events import simulation

    history = _history(inquiry)
    rng = np.random.default_rng([seed, 1])
    series = np.tile(np.arange(len(history.end)), n)
    start = np.minimum(history.end, span[0])[series]
    queries.check_size(50 * float(process.hawkes_process.rates.sum()) * (span[1] - start).sum())
    for first in range(0, len(series), PATHS_AT_ONCE):
        part = slice(first, first + PATHS_AT_ONCE)
        for stride in simulation.strides(
            process, history, series[part], start[part], np.full(len(series[part]), span[1]), rng
        ):
            yield stride._replace(paths=stride.paths + first)


def expected(inquiry: Inquiry, start: Any, end: Any, seed: int) -> xr.Dataset:
    """As `LatentODE.expected_events`."""
    span = _span(inquiry, start, end)
    process = inquiry.process
    count = len(inquiry.records.names)
    if process is None:
        return binned_events.expected(inquiry, start, end)
    kinds = inquiry.model.schema.roles.events
    n = int(np.clip(ALL_PATHS // count, FEWEST_PATHS_PER_SERIES, MOST_PATHS_PER_SERIES))
    totals = np.zeros((n * count, len(kinds)))
    for stride in _strides(inquiry, process, span, n, seed):
        totals[stride.paths] += stride.integral(span[0])
    asked = queries.for_every_series(inquiry.source, inquiry.records.clock.numbers(start))
    result = inquiry.result(
        asked, dict(zip(kinds, totals.reshape(n, count, -1).mean(0).T[:, None])), "statistic", ["mean"]
    )
    return (
        result.isel({"statistic": 0, inquiry.source.layout.time: 0}, drop=True)
        .drop_attrs()
        .assign_attrs(inquiry.attributes())
    )


def sampled(inquiry: Inquiry, start: Any, end: Any, n: int, seed: int) -> pd.DataFrame:
    """As `LatentODE.sample_events`."""
    check_count("n", n)
    span = _span(inquiry, start, end)
    process = inquiry.process
    schema = inquiry.model.schema
    records = inquiry.records
    if process is None:
        return binned_events.sampled(inquiry, start, end, n, seed)
    path, time, kind = np.hstack(
        [[stride.paths, stride.end, stride.kind] for stride in _strides(inquiry, process, span, n, seed)]
    )
    kept = (kind >= 0) & (time >= span[0])
    sample, series = np.divmod(path[kept].astype(int), len(records.names))
    table = {
        "sample": sample,
        "series": labels(records.names)[series],
        "time": records.clock.stamps(schema.plan.origin + schema.plan.unit * time[kept]),
        "kind": np.array(schema.roles.events, object)[kind[kept].astype(int)],
    }
    return pd.DataFrame(table).sort_values(["sample", "series", "time"], ignore_index=True)
