"""Judging readings: how surprising each one is, and how likely they all are."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from latentdyn.api import event_answers
from latentdyn.api.inquiry import Inquiry
from latentdyn.errors import DataError, warn
from latentdyn.models import answers
from latentdyn.models.answers import Judged
from latentdyn.schema.familiar import ALARM

Array = np.ndarray
# in horizons; a reading is also judged from so far before it, which finds slow drift
LEADS = np.array([1.0, 4.0, 12.0])
LEAD_SHARE = 0.1  # of the false alarms, that each of those leads may raise


def surprise(inquiry: Inquiry, against: str, start: Any) -> xr.Dataset:
    """As `LatentODE.surprise`."""
    schema = inquiry.model.schema
    records = inquiry.records
    panel = inquiry.panel
    if against not in ("past", "others"):
        raise DataError(f"against must be 'past' or 'others', got {against!r}")
    if against == "others" and len(schema.readings) == 1:
        raise DataError(
            "the model has one channel, so there are no others; for several stations, fit with network=True"
        )
    first = -np.inf if start is None else records.clock.number(start)
    scores = (_against_past if against == "past" else _against_others)(inquiry, np.flatnonzero(panel.stamps >= first))
    scores = {name: np.where(records.time >= first, column, np.nan) for name, column in scores.items()}
    columns = inquiry.along_rows(scores)
    given, tidy, _, layout = inquiry.source
    if tidy.grid is None or not isinstance(given, xr.Dataset | xr.DataArray):
        variables = {name: xr.Variable("obs", column) for name, column in columns.items()}
        return xr.Dataset(variables, inquiry.own_rows().coords, inquiry.attributes())
    grid = {name: layout.on_grid(column[None], "first", layout.time)[0] for name, column in columns.items()}
    time = tidy.data.time[: tidy.grid[0].sizes[layout.time]]
    coords = {**layout.coords, layout.time: xr.Variable(layout.time, time.values, time.attrs)}
    return xr.Dataset({name: layout.as_given(name, part) for name, part in grid.items()}, coords, inquiry.attributes())


def _scores(inquiry: Inquiry, judged: Iterable[Judged]) -> tuple[dict[str, Array], dict[str, Array]]:
    """By column, each row's surprise, and whether its reading rests on a bound or a limit."""
    roles = inquiry.model.schema.roles
    size = len(inquiry.records.time)
    names = [name for name in roles.targets if name not in roles.events]
    scores = {name: np.full(size, np.nan) for name in names}
    resting = {name: np.zeros(size, bool) for name in names}
    for reading, rows, predicted, observed in (part for part in judged if part.reading.name in scores):
        tails = (channel.tails(mixture, seen) for channel, mixture, seen in zip(reading.channels, predicted, observed))
        scores[reading.name][inquiry.panel.source[rows]] = np.max([tail.surprise() for tail in tails], 0)
        resting[reading.name][inquiry.panel.source[rows]] = (observed[0].censoring != 0) | reading.may_repeat
    return scores, resting


def _against_past(inquiry: Inquiry, rows: Array) -> dict[str, Array]:
    """The largest surprise at any lead. The leads share the allowance of false alarms, as in Bonferroni's rule."""
    panel = inquiry.panel
    records = inquiry.records
    posterior = inquiry.posterior
    nearest = _scores(inquiry, answers.from_the_past(records, posterior, rows))[0]
    further = []
    age = panel.time[rows] - panel.time[panel.offsets[panel.series[rows]]]
    for lead in inquiry.model.schema.plan.lead * LEADS if inquiry.model.forgets else ():
        further.append(_scores(inquiry, answers.from_the_past(records, posterior, rows[age > 1.5 * lead], lead))[0])
    for name, own in nearest.items():
        others = np.reshape([scores[name] for scores in further], (-1, len(own)))
        shared = own + np.log10(1 - LEAD_SHARE * np.isfinite(others).sum(0))
        nearest[name] = np.fmax.reduce([shared, *(others + np.log10(LEAD_SHARE))]).clip(min=0)
    return nearest | (event_answers.gaps(inquiry, inquiry.process) if inquiry.process is not None else {})


def _against_others(inquiry: Inquiry, rows: Array) -> dict[str, Array]:
    schema = inquiry.model.schema
    records = inquiry.records
    scores, resting = _scores(inquiry, answers.from_the_others(records, inquiry.posterior, rows))
    for name in set(scores) & set(schema.familiar):
        stuck = schema.familiar[name].stuck(schema.column(records, name), resting[name])
        scores[name] = np.maximum(scores[name], stuck)
        if len(stuck_rows := np.flatnonzero(stuck >= ALARM)):
            warn(
                f"{name!r} seems stuck: {len(stuck_rows)} readings repeat one value, "
                f"the first at {records.spell_time(records.time[stuck_rows[0]])}"
            )
    return scores


def score(inquiry: Inquiry) -> float:
    """As `LatentODE.score`."""
    model = inquiry.model
    total = 0.0
    count = 0.0
    exact = model.schema.roles.events if inquiry.process else []
    if len(exact) < len(model.schema.readings):
        for reading, rows, predicted, observed in answers.from_the_past(
            inquiry.records, inquiry.posterior, np.arange(len(inquiry.panel.time))
        ):
            if reading.name not in exact:
                total = total + reading.log_densities(predicted, observed).sum()
                count = count + len(rows)
    if inquiry.process is not None:
        terms = event_answers.rescaled(inquiry, inquiry.process)
        total = total + terms.log_likelihood()
        count = count + terms.counts.sum()
    if not count:
        raise DataError("the data have no readings or events to score")
    return float(total / count)
