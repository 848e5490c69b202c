"""The kinds of reading, the scales and the cycles of the trial fits, which are sought without the held-out rows.

The served model has those of all rows. Where the two agree, it takes over the trial's centres and scales. Then a
trial network sees the same numbers as the others, and can be a member of the served ensemble.
"""

import dataclasses

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.panel import Panel
from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.models.structural.links import with_likeliest_links
from latentdyn.readings import Reading, guesses
from latentdyn.schema.columns import Columns, read_column, reading_of
from latentdyn.schema.schema import Modelled, Schema, encoded_rows

Array = np.ndarray
SAME_CENTRE = 0.1  # in spreads; a record that has drifted further is forecast better about the centre of all its rows
NEAR_CENTRE = 0.3  # in spreads; within this, the structural model and its corrections may still go on from their trials
CLIPPED_ERROR = 5.0  # in spreads; a gross error counts as no more than this


def of_earlier_rows(
    schema: Schema, records: Records, asked: Columns, panel: Panel, held_out: Array
) -> tuple[Schema, bool]:
    """The schema of the rows of a `panel` that are not `held_out` (rows,), and whether it owes the others nothing.

    The times and the inputs are known to any forecast, so what the `schema` has from those stays.
    """
    modelled = Modelled.of(records, asked)
    records = modelled.records
    until = np.minimum.reduceat(np.where(held_out, panel.stamps, np.inf), panel.offsets[:-1])
    is_earlier = records.time < until[records.series]
    own = [_earlier_reading(modelled, is_earlier, served) for served in schema.readings]
    readings = [reading or served for reading, served in zip(own, schema.readings)]
    earlier = records.take(np.flatnonzero(is_earlier))
    rows, encoded = encoded_rows(earlier, schema.roles, readings)
    offsets = ragged.offsets_of(earlier.series[rows], len(earlier.names))
    time = earlier.time[rows]
    plan = schema.plan
    if len(rows) > len(earlier.names):
        plan = plan.with_cycles_of(offsets, plan.model_time(time), encoded.values, asked.periods is not None)
    trial = with_likeliest_links(dataclasses.replace(schema, readings=readings, plan=plan, starts=None), earlier, asked)
    judged = [
        guesses.relaxed_for(reading, read_column(records, schema.roles, reading.name)).with_spread_of(served)
        for reading, served in zip(trial.readings, schema.readings)
    ]
    return dataclasses.replace(trial, readings=judged), all(own)


def _earlier_reading(modelled: Modelled, is_earlier: Array, served: Reading) -> Reading | None:
    """What the earlier readings of a column suggest; None if that could not stand in for the `served` reading."""
    column = read_column(modelled.records, modelled.roles, served.name).take(is_earlier).without_gaps()
    if not len(column.values):
        return None
    try:
        reading = reading_of(column, modelled.roles, modelled.asked)
    except DataError:  # They may lack what a declared kind needs, such as one amount above zero.
        return None
    return reading if len(reading.channels) == len(served.channels) else None


def shared(schema: Schema, trial: Schema) -> Schema:
    """The `schema` with the centres and the scales of the `trial`."""
    readings = [reading.with_scales_of(other) for reading, other in zip(schema.readings, trial.readings)]
    return dataclasses.replace(schema, readings=readings)


def distance(panel: Panel, other: Panel) -> float:
    """The root mean square difference of two encodings of the same rows, in the channel where it is largest."""
    differences = panel.values.clip(-CLIPPED_ERROR, CLIPPED_ERROR) - other.values.clip(-CLIPPED_ERROR, CLIPPED_ERROR)
    counts = np.isfinite(differences).sum(0).clip(min=1)
    return float(np.sqrt(np.nansum(differences**2, 0) / counts).max())
