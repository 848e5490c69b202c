"""What both kinds of law need of the training data: whether those can hold one, and the likelihood to beat."""

import dataclasses

import numpy as np

from latentdyn.data.panel import Panel
from latentdyn.models.laws.field import slopes
from latentdyn.models.laws.fitting import Fit, Problem
from latentdyn.models.laws.model import Law
from latentdyn.models.laws.units import KINDS, Units
from latentdyn.models.structural import account
from latentdyn.models.structural.fit import structural_of
from latentdyn.models.structural.fitting import stretches
from latentdyn.models.training import Training

Array = np.ndarray
MOST_CHANNELS, MOST_INPUTS, FEWEST_ROWS = 6, 4, 8


def obstacle(training: Training) -> str | None:
    """Why these data cannot hold a law, in words; None if they can."""
    schema = training.schema
    if unfit := [reading.name for reading in schema.readings if reading.kind not in KINDS]:
        return f"{unfit[0]!r} is no continuous channel or count; leave it out with targets=, or declare its kind"
    if schema.roles.impulses:
        return "a law takes no impulses; write the equations, as in dynamics='d x/dt = dose - rate * x'"
    if len(schema.channels) > MOST_CHANNELS or schema.drive_size > MOST_INPUTS:
        return f"a law has at most {MOST_CHANNELS} channels, and {MOST_INPUTS} inputs and covariates; name fewer"
    if len(training.panel.time) - len(training.panel.offsets) + 1 < FEWEST_ROWS:
        return f"a law needs at least {FEWEST_ROWS} rows after the first of each series"
    return None


def is_seasonal(training: Training) -> bool:
    """Whether a channel follows the clock or the calendar, which no law of the state alone does."""
    schema, background = training.schema, structural_of(training).background
    names = {account.period_name(schema.plan, period, schema.clock.calendar) for period in schema.plan.periods}
    cycles = account.part_names(background, schema.plan, schema.clock.calendar)
    return bool(names & set(cycles))


def excerpt(panel: Panel, most: int) -> tuple[Panel, Array]:
    """About `most` rows of a panel, in whole series or in a few long stretches; and which rows those are."""
    if len(panel.time) <= most:
        return panel, np.arange(len(panel.time))
    rows, edges = stretches(panel.offsets, max(most // 4, 300), most)
    edges = np.unique(edges)
    hidden = np.zeros((len(rows), panel.values.shape[1]), bool)
    return panel.excerpts(rows, edges, hidden, panel.time[rows[edges[1:] - 1]]), rows


def problem_of(training: Training, units: Units, panel: Panel) -> Problem:
    """The fit of a law to a `panel` of the training data."""
    return Problem(units, units.track(training.schema, panel), min(training.schema.plan.gap, units.tempo / 2) * 2)


def structural_cost(training: Training, problem: Problem, panel: Panel) -> float:
    """The `Fit.cost` of the structural model, on the panel from which the problem was made."""
    schema, (row, channel) = training.schema, problem.cells
    background, units = structural_of(training).background, problem.units
    misfits, value = background.misfits(panel, schema.plan), problem.track.value
    signal, nudged = units.values(value)[0], units.values(value + 1e-6)[0]
    for k, kind in enumerate(schema.channels):
        slope = (kind.scaled(nudged[:, k]) - kind.scaled(signal[:, k])) / 1e-6
        misfits[:, k] -= np.log(slope) * (problem.track.censoring[:, k] == 0)
    return float(misfits[row, channel][problem.scored].sum())


def usual_rate(fit: Fit, problem: Problem) -> float:
    """The median, over the readings, of the largest size of an eigenvalue of the field's Jacobian."""
    form, track = fit.form, problem.track
    states = np.ones((min(len(track.value), 200), form.size))
    states[:, : form.moving] = 0
    states[:, : form.channels] = np.nan_to_num(
        track.value[np.linspace(0, len(track.value) - 1, len(states)).astype(int)]
    )
    field, drive = form.field(problem.units), np.tile(track.drive.held.mean(0), (len(states), 1))
    rates = slopes(field, fit.weights, states, drive)
    columns = [slopes(field, fit.weights, states + nudge, drive) - rates for nudge in 1e-5 * np.eye(form.size)]
    return float(np.median(np.abs(np.linalg.eigvals(np.nan_to_num(np.stack(columns, -1)) / 1e-5)).max(1))) + 1e-12


def law_of(training: Training, problem: Problem, fits: list[Fit], chances: Array) -> Law:
    """The model of some fits. Each takes steps that are short beside its rates, as simulated process noise needs."""
    schema, units = training.schema, problem.units
    in_units = -fits[0].cost - float(np.log(units.values(problem.track.value)[1][problem.cells])[problem.scored].sum())
    time_unit = 1.0 if training.spec.time_unit is None else schema.clock.duration(training.spec.time_unit, "time_unit")
    turns = [(1.0 if fit.form.units else 0.5) / usual_rate(fit, problem) for fit in fits]
    steps = np.clip(turns, problem.step / 8, problem.step)
    stepped = [dataclasses.replace(fit, step=float(step)) for fit, step in zip(fits, steps)]
    return Law(schema=schema, units=units, fits=stepped, chances=chances, log_likelihood=in_units, time_unit=time_unit)
