"""Judging readings: how surprising each one is, and how likely they all are."""

import numpy as np
import xarray as xr

from latentdyn.errors import DataError, warn
from latentdyn.estimators.inquiry import Inquiry
from latentdyn.series import answers
from latentdyn.series.familiar import ALARM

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
    for reading, rows, predicted, observed in JUDGES[against](inquiry.model, records, panel):
        if reading.name in scores:
            tails = (channel.tails(own, seen) for channel, own, seen in zip(reading.channels, predicted, observed))
            scores[reading.name][panel.source[rows]] = np.max([own.surprise() for own in tails], 0)
            resting[reading.name][panel.source[rows]] = (observed[0].censoring != 0) | reading.may_repeat
    for name in set(names) & set(schema.familiar) if against == "others" else ():
        stuck = schema.familiar[name].stuck(schema.column(records, name), resting[name])
        scores[name] = np.maximum(scores[name], stuck)
        if len(rows := np.flatnonzero(stuck >= ALARM)):
            warn(
                f"{name!r} seems stuck: {len(rows)} readings repeat one value, "
                f"the first at {records.spell_time(records.time[rows[0]])}"
            )
    variables = {name: ("obs", own) for name, own in inquiry.along_rows(scores).items()}
    return xr.Dataset(variables, inquiry.at(None).coords, inquiry.attributes())


def score(inquiry: Inquiry) -> float:
    """As `LatentODE.score`."""
    judged = answers.from_the_past(inquiry.model, inquiry.records, inquiry.panel)
    densities = [own.reading.log_densities(own.predicted, own.observed) for own in judged]
    if not densities:
        raise DataError("the data have no readings to score")
    return float(np.concatenate(densities).mean())
