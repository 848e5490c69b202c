"""The course is fitted after the race, and gets the weight that it earns beside the winner on the held-out series."""

import dataclasses

import numpy as np

from latentdyn.data.panel import Panel, Query
from latentdyn.models import stacking
from latentdyn.models.base import Model
from latentdyn.models.calibration import ESTIMATED, calibrated
from latentdyn.models.course.chart import FEWEST_CHARTED_SERIES, Chart, chance_of_no_course, knots_of
from latentdyn.models.course.model import Course, WithCourse
from latentdyn.models.select import Result
from latentdyn.models.structural.fit import fitted_structural
from latentdyn.models.training import Training
from latentdyn.readings.mixture import Mixture
from latentdyn.schema.schema import Schema
from latentdyn.splits import forward
from latentdyn.splits.held_out import HeldOut
from latentdyn.training import distributed

COURSE_NAME = "a course that the series share"
CHARTED_KINDS = ("continuous", "bounded", "total")  # of reading
MOST_CHARTED_CHANNELS = 6  # bounds the cost of a second structural model
LONGEST_CHARTED_SERIES = 128  # in rows; the chart would be too coarse for a longer one
CHARTED_SERIES = 500  # the most that are read
COURSE_SIGNIFICANCE = 1e-3  # of the test that the mean changes with time


def with_course(training: Training, result: Result) -> tuple[Model, str | None]:
    """The model of a `result` mixed with the course, and None; or that model alone, and the reason.

    The course's gain is reported only if the result's cells are truly held out.
    """
    if reason := _obstacle(training):
        return result.model, reason
    earlier = _some_series(training.earlier)
    whole = _some_series(training.panel)
    if reason := _against(earlier) or _against(whole):
        return result.model, reason
    if result.cells is None or result.cells.mixture is not Mixture:
        return result.model, "it cannot be weighed against this model"
    trial = _fitted(training.trial_schema, earlier, None)
    cells = trial.held_out(training.forward)
    applies = _applies(training, trial, cells)
    weight, gain, _ = stacking.stacked(training.forward, result.cells, cells, applies)
    if not (applies.any() and weight >= stacking.LEAST_PARTNER_WEIGHT):
        return result.model, "it forecast the held-out series worse"
    course = _fitted(training.schema, whole, trial)
    calibration = calibrated(training, [cells.where(applies > 0)], None, trust=ESTIMATED)
    course = dataclasses.replace(course, departures=dataclasses.replace(course.departures, calibration=calibration))
    members = [result.model, course]
    weights = np.array([1 - weight, weight])
    return WithCourse(
        schema=training.schema, members=members, weights=weights, gain=gain if training.is_blind else None
    ), None


def with_earlier_course(model: Model, start: Model) -> Model:
    """A `model` that was fitted further on a few series keeps the course of its `start`, unless its scales changed."""
    schema = model.schema
    if not isinstance(start, WithCourse) or start.schema.readings != schema.readings:
        return model
    departures = dataclasses.replace(start.course.departures, schema=schema)
    course = dataclasses.replace(start.course, schema=schema, departures=departures)
    return WithCourse(schema=schema, members=[model, course], weights=start.weights, gain=None)


def _obstacle(training: Training) -> str | None:
    """Why data of this kind can have no course, in words; None if they can."""
    schema = training.schema
    if schema.clock.calendar:
        return "on dates it would be the future of the other series; count time from the start of each"
    if schema.drive.scale:
        return "it would not answer to the inputs or the doses"
    if len(schema.channels) > MOST_CHARTED_CHANNELS or any(
        reading.kind not in CHARTED_KINDS for reading in schema.readings
    ):
        return f"it takes at most {MOST_CHARTED_CHANNELS} channels, all continuous"
    if np.median(np.diff(training.panel.offsets)) > LONGEST_CHARTED_SERIES:
        return f"it is for series of up to {LONGEST_CHARTED_SERIES} rows"
    return "it is not fitted under torchrun" if distributed.size() > 1 else None


def _some_series(panel: Panel) -> Panel:
    """Up to `CHARTED_SERIES` evenly chosen series."""
    chosen = np.linspace(0, len(panel.offsets) - 2, CHARTED_SERIES).round()
    return forward.without(panel, ~np.isin(panel.series, chosen))


def _against(panel: Panel) -> str | None:
    """Why these series show no course, in words; None if they show one."""
    knots = knots_of(panel)
    if len(knots) < 2:
        return f"too few times are read in {FEWEST_CHARTED_SERIES} series or more"
    return None if chance_of_no_course(panel, knots) < COURSE_SIGNIFICANCE else "their mean does not change with time"


def _fitted(schema: Schema, panel: Panel, start: Course | None) -> Course:
    chart = Chart.fit(panel, knots_of(panel))
    plan = dataclasses.replace(schema.plan, cyclic=False)  # A cycle that the series share is in the chart.
    nearby = start.departures.structural_process if start else None
    departures = fitted_structural(dataclasses.replace(schema, plan=plan), chart.scores(panel), nearby)
    return Course(schema=schema, chart=chart, departures=departures)


def _applies(training: Training, trial: Course, cells: HeldOut) -> np.ndarray:
    """How far the course applies to each of the held-out cells (cells,)."""
    panel = training.trial.panel
    query = Query(panel.series[cells.row], panel.time[cells.row], panel.time[cells.origin])
    return trial.condition(panel).applies(query)
