"""The choice between a plain and a log scale for seasonal channels, by the likelihood of their structural model."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from latentdyn.data.panel import Panel
from latentdyn.data.plan import Plan
from latentdyn.data.records import Records
from latentdyn.models.structural.fitting import log_likelihood
from latentdyn.models.structural.process import StructuralProcess, residuals_of
from latentdyn.readings import Column, Continuous
from latentdyn.schema.columns import Columns
from latentdyn.schema.schema import Schema

LEAST_RANGE = 1.5  # the ratio of high to low readings below which a log is as good as straight
CLEARANCE = 0.15  # of the median; a channel that came nearer to zero, as degrees Celsius do, may yet pass it
EVIDENCE_FOR_LOG = 2.0  # in nats, by which a log scale must be likelier
MOST_LINK_ROWS = 1500  # the latest readings of one channel that are judged
MOST_LINK_CELLS = 3000  # of all channels together
FEWEST_LINK_ROWS = 150  # that are judged of each channel, however wide the table


def with_likeliest_links(schema: Schema, records: Records, asked: Columns, like: Schema | None = None) -> Schema:
    """The schema, with a log scale for each positive channel whose cycles and noise grow with its level.

    The readings' own skew, by which their kind chose its link, does not show that where a trend spreads them out.
    The verdicts of a schema of most of the same rows may be taken over from `like`, which saves the fits.
    """
    if not schema.plan.periods or schema.network or schema.roles.events:
        return schema
    readings = list(schema.readings)
    panel = None
    rows = min(MOST_LINK_ROWS, max(MOST_LINK_CELLS // len(schema.readings), FEWEST_LINK_ROWS))
    for number, plain in enumerate(readings):
        declared = asked.link.get(plain.name) if isinstance(asked.link, Mapping) else asked.link
        if type(plain) is not Continuous or plain.link == "log" or declared or plain.censored:
            continue
        column = schema.column(records, plain.name).without_gaps()
        low, high = np.quantile(column.values, [0.02, 0.98])
        if column.values.min() > CLEARANCE * np.median(column.values) > 0 and high > LEAST_RANGE * low:
            logged = plain.on_log_scale(column)
            latest = column.take(np.arange(len(column.time))[-rows:])
            if like is not None:
                readings[number] = logged if getattr(like.readings[number], "link", None) == "log" else plain
                continue
            panel = panel or schema.panel(records)
            plain_evidence, log_evidence = (
                _evidence(channel, latest, panel, schema.plan) for channel in (plain, logged)
            )
            readings[number] = logged if log_evidence > plain_evidence + EVIDENCE_FOR_LOG else plain
    return dataclasses.replace(schema, readings=readings)


def _evidence(channel: Continuous, column: Column, like: Panel, plan: Plan) -> float:
    """The log-likelihood of a column in its own units, under its structural model on the channel's scale."""
    offsets = np.append(np.flatnonzero(np.diff(column.series, prepend=-1)), len(column.time))
    readings = type(like.readings).stacked([channel.encode(column)])
    panel = dataclasses.replace(like, offsets=offsets, time=plan.model_time(column.time), readings=readings)
    structural_process = StructuralProcess.fit(panel, plan)
    process = structural_process.groups[0].process
    residuals = residuals_of(panel, plan, structural_process.shapes, np.arange(1))
    return float(np.log(channel.derivative(column.values)).sum()) + log_likelihood(residuals, process, plan)
