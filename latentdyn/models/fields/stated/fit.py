"""From the user's equations and the training data to an `EquationModel`."""

import copy
import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.cuts import rivals
from latentdyn.cuts.held_out import WORST
from latentdyn.data.panel import Query
from latentdyn.errors import DataError, SolverError, warn
from latentdyn.models.base import balanced_noise
from latentdyn.models.fields.stated import diagnostics, diffusion_fit
from latentdyn.models.fields.stated.coordinates import Coordinates
from latentdyn.models.fields.stated.estimation import FEWEST_FOR_STARTS, FIXED, VAGUE, Estimation
from latentdyn.models.fields.stated.inference import Problem
from latentdyn.models.fields.stated.model import UNUSED_INCREMENT, EquationModel, Report
from latentdyn.models.fields.stated.system import System
from latentdyn.models.likelihood import ChannelLikelihood
from latentdyn.models.select import Candidate, Result
from latentdyn.models.training import Training
from latentdyn.solver_settings import Evaluations

DRAWS = 256
MOST_UNKNOWNS, MOST_PATHS = 200, 400_000  # beyond these, a direct fit would be slow


def candidate(training: Training, start: EquationModel | None = None) -> Any:
    """The direct fit of the user's equations; None if they have too many unknowns, and so need an encoder."""
    equations = training.spec.equations
    if start is None and not equations.needs_direct_fit(training.schema):
        unknowns = System.of(equations, training.schema, 0).weights.stop
        if unknowns > MOST_UNKNOWNS or unknowns * (len(training.panel.offsets) - 1) > MOST_PATHS:
            return None
    return DirectFit(training, start)


class DirectFit(Candidate):
    """The user's equations have no rival, and are fitted to all rows."""

    name = "your own equations"
    start: Any

    def __init__(self, training: Training, start: EquationModel | None) -> None:
        super().__init__(training, start)
        self.counter = Evaluations()
        self.fits: list[Any] = []

    def has_model(self) -> bool:
        return bool(self.fits)

    def advance(self) -> None:
        training, equations, earlier = self.training, self.training.spec.equations, self.start
        equations.jacobians(training.schema)
        if equations.varies and len(training.panel.offsets) < 3:
            raise DataError(f"varies= needs several series, and {training.records.source} has one; leave it out")
        system = System.of(equations, training.schema, training.spec.seed)
        if earlier is not None:
            system = dataclasses.replace(
                system, module=copy.deepcopy(earlier.system.module), hidden=earlier.system.hidden
            )
        coordinates, x = (earlier.coordinates, earlier.x) if earlier else system.first_guess()
        try:
            if equations.process_noise:
                self.fits.append(diffusion_fit.fitted(training, system, coordinates, x, self.counter))
            else:
                self._fit_paths(system, coordinates, x)
        except SolverError as error:
            raise SolverError(f"the equations cannot be solved at their starting values: {error}") from error
        self.finished = True

    def _fit_paths(self, system: System, coordinates: Coordinates, x: np.ndarray) -> None:
        """Fit all the data at once; if that fails or leaves a pattern, fit them in stages too."""
        training = self.training
        for run in (Estimation.run, Estimation.run_in_stages):
            likelihood = ChannelLikelihood(training.schema.channels).double()
            problem = Problem.of(system, coordinates, likelihood, training.panel, self.counter)
            fit = Estimation.starting(problem, x, training.solver)
            try:
                run(fit)
            except SolverError:
                if run is Estimation.run_in_stages and not self.fits:
                    raise
                continue
            except KeyboardInterrupt:
                if fit.problem is problem and len(fit.point.location) == len(problem.row):
                    self.fits.append(fit)
                raise
            self.fits.append(fit)
            if fit.converged and diagnostics.correlations(fit).max() <= diagnostics.STRONG_CORRELATION:
                return

    def result(self) -> Result:
        if self.training.spec.equations.process_noise:
            fit, step = self.fits[0]
            model: EquationModel = diffusion_fit.model(self.training, fit, step)
            losses = np.divide(fit.history, self.training.readings)
        else:
            fit = max(self.fits, key=Estimation.log_likelihood)
            model, losses = _model(self.training, fit), fit.history
        history = pd.DataFrame({"member": 0, "step": range(len(losses)), "loss": losses, "validation": math.nan})
        return Result(model, None, _one_step_errors(model, self.training), history, self.counter)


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
    inflation = diagnostics.inflations(fit)
    if inflation.max() > 1:
        covariance = fit.normal(credit=1 / inflation[fit.problem.channel]).eliminated()[0]
    report = Report(
        inflation=float(inflation.max()),
        log_likelihood=fit.log_likelihood(),
        freedom=used + noises + int(fit.learned.sum()),
        residual_freedom=max(series - 1 if system.equations.varies else len(fit.problem.row) - used, 1),
        noise_errors=fit.noise_errors().tolist(),
        reported=reported.tolist(),
        learned=fit.learned.tolist(),
        series=[str(name) for name in training.records.names],
        individuals={system.names[k]: by_series[:, k].tolist() for k in system.varied},
    )
    system.adopt(coordinates.values(fit.point.x))
    size = len(fit.point.x) + len(system.varied)
    return EquationModel(
        schema=training.schema,
        system=system,
        coordinates=coordinates,
        likelihood=fit.problem.likelihood,
        x=fit.point.x,
        covariance=covariance,
        spreads=fit.spreads._replace(between=np.where(fit.spreads.between == FIXED, VAGUE, fit.spreads.between)),
        noise=balanced_noise(DRAWS, size, 0) if size else np.zeros((2, 0)),
        rung=fit.point.rung,
        report=report,
        training=panel,
    )


def _one_step_errors(model: EquationModel, training: Training) -> dict[str, float]:
    """By forecaster, the mean absolute error of each training cell's forecast from the earlier ones."""
    panel = training.panel
    row, column = np.nonzero(~np.isnan(panel.values))
    later = row > panel.offsets[panel.series[row]]
    if not later.any():
        return {}
    row, column = row[later], column[later]
    series, time = panel.series[row], panel.time[row]
    posterior = model.condition(panel, training.solver)
    guesses = {
        "model": posterior.marginals(Query(series, time, np.nextafter(time, -np.inf))).location[
            0, np.arange(len(row)), column
        ]
    }
    guesses |= rivals.naive(panel, model.schema.plan, series, panel.time[row - 1], time, column)
    errors = np.zeros((len(guesses), len(row)))
    for k, channel in enumerate(model.schema.channels):
        cells = column == k
        truth = channel.decode(panel.values[row[cells], k])
        for error, (name, guess) in zip(errors, guesses.items()):
            value = (channel.signal_at if name == "model" else channel.decode)(guess[cells].clip(-1e6, 1e6))
            error[cells] = np.minimum(np.abs(value - truth) / channel.spread, WORST)
    return dict(zip(guesses, errors.mean(1).tolist()))
