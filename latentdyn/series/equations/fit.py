"""From the user's equations and the training data to an `EquationModel`."""

import dataclasses
import math

import numpy as np
import pandas as pd
import torch

from latentdyn.errors import DataError, SolverError
from latentdyn.series import draws, rivals
from latentdyn.series.equations import diagnostics
from latentdyn.series.equations.declared import Equations
from latentdyn.series.equations.estimation import FEWEST_FOR_STARTS, FIXED, VAGUE, Estimation
from latentdyn.series.equations.inference import Problem
from latentdyn.series.equations.model import EquationModel
from latentdyn.series.equations.solution import Segments
from latentdyn.series.equations.system import System
from latentdyn.series.held_out import WORST
from latentdyn.series.likelihood import ChannelLikelihood
from latentdyn.series.training import Fitted, Training
from latentdyn.solve import Evaluations

DRAWS = 256
# Beyond these, a direct fit would be slow, or one solution could hardly follow the record.
MOST_UNKNOWNS, MOST_PATHS, MOST_ROWS, MOST_SEGMENTS = 200, 40_000, 2000, 100


def suits_direct_fit(training: Training, equations: Equations) -> bool:
    """Whether the user's equations are fitted directly, and not from anchors with an encoder."""
    panel = training.panel
    if equations.needs_direct_fit(training.schema):
        return True
    system = System.of(equations, training.schema, 0)
    unknowns, segments = system.weights.stop, np.diff(Segments.of(system, panel).starts.offsets)
    small = unknowns <= MOST_UNKNOWNS and unknowns * len(segments) <= MOST_PATHS
    return small and np.diff(panel.offsets).max() <= MOST_ROWS and segments.max() <= MOST_SEGMENTS


def fit_equations(training: Training, equations: Equations, earlier: EquationModel | None) -> Fitted:
    """Fit all the data at once; if that fails or leaves a pattern, fit them in stages too, and keep the likelier."""
    schema, counter = training.schema, Evaluations()
    equations.jacobians(schema)
    system = earlier.system if earlier else System.of(equations, schema, training.spec.seed)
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
    noises = sum(channel.family != "poisson" and channel.kind != "on_off" for channel in training.schema.channels)
    used = float((1 - np.diag(covariance) / fit.spreads.prior**2).sum())
    own = coordinates.values(fit.problem.own_coordinates(fit.point.x, fit.point.effects))
    report = {
        "log likelihood": fit.log_likelihood(),
        "freedom": used + noises + int(fit.learned.sum()),
        "residual freedom": max(series - 1 if system.equations.varies else len(fit.problem.row) - used, 1),
        "reported": reported.tolist(),
        "learned": fit.learned.tolist(),
        "series": [str(name) for name in training.records.names],
        "individuals": {system.names[k]: own[:, k].tolist() for k in system.varied},
    }
    with torch.no_grad():
        for name, value in system.named(coordinates.values(fit.point.x)).items():
            system.module.get_parameter(name).copy_(torch.from_numpy(value))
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
    )
    later = fit.problem.row > panel.offsets[fit.problem.series]
    return dataclasses.replace(model, validation=_one_step_errors(model, fit.problem, later)) if later.any() else model


def _one_step_errors(model: EquationModel, problem: Problem, cells: np.ndarray) -> dict[str, float]:
    """The mean absolute error of each reading's forecast from the earlier ones, in units of its channel's spread."""
    panel, row, column = problem.panel, problem.row[cells], problem.channel[cells]
    series, time = panel.series[row], panel.time[row]
    guesses = {"model": model.predicted(panel, series, time, causal=True).location[0, np.arange(len(row)), column]}
    guesses |= rivals.naive(panel, model.schema.plan, series, panel.time[row - 1], time, column)
    errors = np.zeros((len(guesses), len(row)))
    for k, channel in enumerate(model.schema.channels):
        own = column == k
        truth = channel.decode(panel.values[row[own], k])
        for error, (name, guess) in zip(errors, guesses.items()):
            found = (channel.signal_at if name == "model" else channel.decode)(guess[own].clip(-1e6, 1e6))
            error[own] = np.minimum(np.abs(found - truth) / channel.spread, WORST)
    return dict(zip(guesses, errors.mean(1).tolist()))
