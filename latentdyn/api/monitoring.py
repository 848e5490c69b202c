"""Judging readings: how surprising each one is, and how likely they all are."""

import numpy as np
import xarray as xr

from latentdyn.api import event_answers
from latentdyn.api.inquiry import Inquiry
from latentdyn.errors import DataError, warn
from latentdyn.models import answers
from latentdyn.schema.familiar import ALARM

JUDGES = {"past": answers.from_the_past, "others": answers.from_the_others}


def surprise(inquiry: Inquiry, against: str) -> xr.Dataset:
    """As `LatentODE.surprise`."""
    schema, records, panel = inquiry.model.schema, inquiry.records, inquiry.panel
    if against not in JUDGES:
        raise DataError(f"against must be 'past' or 'others', got {against!r}")
    if against == "others" and len(schema.readings) == 1:
        raise DataError(
            "the model has one channel, so there are no others; for several stations, fit with network=True"
        )
    names = [name for name in schema.roles.targets if name not in schema.roles.events]
    scores = {name: np.full(len(records.time), np.nan) for name in names}
    resting = {name: np.zeros(len(records.time), bool) for name in names}
    for reading, rows, predicted, observed in JUDGES[against](records, inquiry.posterior, np.arange(len(panel.time))):
        if reading.name in scores:
            tails = (
                channel.tails(mixture, seen) for channel, mixture, seen in zip(reading.channels, predicted, observed)
            )
            scores[reading.name][panel.source[rows]] = np.max([tail.surprise() for tail in tails], 0)
            resting[reading.name][panel.source[rows]] = (observed[0].censoring != 0) | reading.may_repeat
    for name in set(names) & set(schema.familiar) if against == "others" else ():
        stuck = schema.familiar[name].stuck(schema.column(records, name), resting[name])
        scores[name] = np.maximum(scores[name], stuck)
        if len(rows := np.flatnonzero(stuck >= ALARM)):
            warn(
                f"{name!r} seems stuck: {len(rows)} readings repeat one value, "
                f"the first at {records.spell_time(records.time[rows[0]])}"
            )
    if (process := inquiry.process) is not None and against == "past":
        scores |= event_answers.gaps(inquiry, process)
    variables = {name: ("obs", column) for name, column in inquiry.along_rows(scores).items()}
    return xr.Dataset(variables, inquiry.at(None).coords, inquiry.attributes())


def score(inquiry: Inquiry) -> float:
    """As `LatentODE.score`."""
    model, total, count = inquiry.model, 0.0, 0.0
    exact = model.schema.roles.events if inquiry.process else []
    if len(exact) < len(model.schema.readings):
        for reading, rows, predicted, observed in answers.from_the_past(
            inquiry.records, inquiry.posterior, np.arange(len(inquiry.panel.time))
        ):
            if reading.name not in exact:
                total, count = total + reading.log_densities(predicted, observed).sum(), count + len(rows)
    if inquiry.process is not None:
        terms = event_answers.rescaled(inquiry, inquiry.process)
        total, count = total + terms.log_likelihood(), count + terms.counts.sum()
    if not count:
        raise DataError("the data have no readings or events to score")
    return float(total / count)
