"""From the user's equations and the training data to an `EquationModel`."""

import copy
import dataclasses
import math
from typing import TypeVar

import numpy as np
import pandas as pd

from latentdyn.errors import DataError, SolverError, warn
from latentdyn.series import draws, rivals
from latentdyn.series.equations import diagnostics
from latentdyn.series.equations.declared import Equations
from latentdyn.series.equations.estimation import FEWEST_FOR_STARTS, FIXED, VAGUE, Estimation
from latentdyn.series.equations.inference import Problem
from latentdyn.series.equations.model import UNUSED_INCREMENT, EquationModel
from latentdyn.series.equations.system import System
from latentdyn.series.held_out import WORST
from latentdyn.series.likelihood import ChannelLikelihood
from latentdyn.series.training import Fitted, Training
from latentdyn.solve import Evaluations

Fit = TypeVar("Fit", bound=EquationModel)
DRAWS = 256
MOST_UNKNOWNS, MOST_PATHS = 200, 400_000  # beyond these, a direct fit would be slow


def suits_direct_fit(training: Training, equations: Equations) -> bool:
    """Whether the user's equations are fitted directly, and not from anchors with an encoder."""
    if equations.needs_direct_fit(training.schema):
        return True
    unknowns = System.of(equations, training.schema, 0).weights.stop
    return unknowns <= MOST_UNKNOWNS and unknowns * (len(training.panel.offsets) - 1) <= MOST_PATHS


def fit_equations(training: Training, equations: Equations, earlier: EquationModel | None) -> Fitted:
    """Fit all the data at once; if that fails or leaves a pattern, fit them in stages too, and keep the likelier."""
    schema, counter = training.schema, Evaluations()
    equations.jacobians(schema)
    system = (
        dataclasses.replace(earlier.system, module=copy.deepcopy(earlier.system.module))
        if earlier
        else System.of(equations, schema, training.spec.seed)
    )
    if equations.varies and len(training.panel.offsets) < 3:
        raise DataError(f"varies= needs several series, and {training.records.source} has one; leave it out")
    coordinates, x = (earlier.coordinates, earlier.x) if earlier else system.first_guess()
    fits: list[Estimation] = []
    complete, failure = True, None
    for run in (Estimation.run, Estimation.run_in_stages):
        problem = Problem.of(system, coordinates, ChannelLikelihood(schema.channels).double(), training.panel, counter)
        fit = Estimation.starting(problem, x, training.solver)
        try:
            run(fit)
        except SolverError as error:
            failure = error
            continue
        except KeyboardInterrupt:
            complete = False
        fits += [fit] * (fit.problem is problem and len(fit.point.location) == len(problem.row))
        if not complete or (fit.converged and not diagnostics.patterned_channels(fit, diagnostics.STRONG_CORRELATION)):
            break
    if not fits:
        raise (
            SolverError(f"the equations cannot be solved at their starting values: {failure}")
            if complete
            else KeyboardInterrupt
        )
    return Fitted(_model(training, max(fits, key=Estimation.log_likelihood)), complete, counter)


def _model(training: Training, fit: Estimation) -> EquationModel:
    system, coordinates, panel = fit.problem.system, fit.problem.coordinates, training.panel
    series, covariance = len(np.unique(fit.problem.series)), fit.normal().eliminated()[0]
    reported = np.arange(len(system.parameters if 1 < series < FEWEST_FOR_STARTS else system.names))
    diagnostics.check(fit, reported)
    if len(fit.problem.row) < np.isfinite(panel.values).sum():
        warn(UNUSED_INCREMENT)
    noises = sum(channel.family != "poisson" and channel.kind != "on_off" for channel in training.schema.channels)
    used = float((1 - np.diag(covariance) / fit.spreads.prior**2).sum())
    by_series = coordinates.values(fit.problem.series_coordinates(fit.point.x, fit.point.effects))
    report = {
        "log likelihood": fit.log_likelihood(),
        "freedom": used + noises + int(fit.learned.sum()),
        "residual freedom": max(series - 1 if system.equations.varies else len(fit.problem.row) - used, 1),
        "noise errors": fit.noise_errors().tolist(),
        "reported": reported.tolist(),
        "learned": fit.learned.tolist(),
        "series": [str(name) for name in training.records.names],
        "individuals": {system.names[k]: by_series[:, k].tolist() for k in system.varied},
    }
    system.adopt(coordinates.values(fit.point.x))
    size = len(fit.point.x) + len(system.varied)
    model = EquationModel(
        **training.shared_fields(),
        history=pd.DataFrame(
            {"member": 0, "step": range(len(fit.history)), "loss": fit.history, "validation": math.nan}
        ),
        validation={},
        checked=math.inf,
        system=system,
        coordinates=coordinates,
        likelihood=fit.problem.likelihood,
        x=fit.point.x,
        covariance=covariance,
        spreads=fit.spreads._replace(between=np.where(fit.spreads.between == FIXED, VAGUE, fit.spreads.between)),
        noise=draws.balanced_noise(DRAWS, size, 0) if size else np.zeros((2, 0)),
        rung=fit.point.rung,
        report=report,
        training=panel,
    )
    return with_one_step_errors(model, fit.problem.row, fit.problem.channel)


def with_one_step_errors(model: Fit, row: np.ndarray, column: np.ndarray) -> Fit:
    """The model with the mean absolute error of each training cell's forecast from the earlier ones."""
    panel = model.training_data()
    later = row > panel.offsets[panel.series[row]]
    if not later.any():
        return model
    row, column = row[later], column[later]
    series, time = panel.series[row], panel.time[row]
    guesses = {"model": model.predicted(panel, series, time, causal=True).location[0, np.arange(len(row)), column]}
    guesses |= rivals.naive(panel, model.schema.plan, series, panel.time[row - 1], time, column)
    errors = np.zeros((len(guesses), len(row)))
    for k, channel in enumerate(model.schema.channels):
        cells = column == k
        truth = channel.decode(panel.values[row[cells], k])
        for error, (name, guess) in zip(errors, guesses.items()):
            value = (channel.signal_at if name == "model" else channel.decode)(guess[cells].clip(-1e6, 1e6))
            error[cells] = np.minimum(np.abs(value - truth) / channel.spread, WORST)
    return dataclasses.replace(model, validation=dict(zip(guesses, errors.mean(1).tolist())))
