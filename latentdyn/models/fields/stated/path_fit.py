"""The fit of equations without process noise, in which every path is a solution."""

import dataclasses
from collections.abc import Callable

import numpy as np

from latentdyn.data.panel import Panel
from latentdyn.errors import warn
from latentdyn.models.base import antithetic_noise
from latentdyn.models.fields import starts
from latentdyn.models.fields.stated import diagnostics, standard_deviations
from latentdyn.models.fields.stated.estimation import FEWEST_FOR_STARTS, VAGUE_START, Estimation
from latentdyn.models.fields.stated.guess import Guess
from latentdyn.models.fields.stated.inference import EstimationProblem
from latentdyn.models.fields.stated.model import EquationModel, Report
from latentdyn.models.fields.stated.restarts import Restarts
from latentdyn.models.fields.stated.solved import UNUSED_INCREMENT
from latentdyn.models.training import Training
from latentdyn.readings.mixture import GAUSSIAN_DEGREES
from latentdyn.solver_settings import Evaluations

Array = np.ndarray
PATH_DRAWS = 256  # of the unknowns, behind an answer
ROUGHLY_DONE = 1e-2  # the promised fall in cost at which a fit from one start ends; the best is then taken further
# roughly, beside the solver's own work; it is counted and not timed, so that a fit can be repeated
SECONDS_PER_STEP = 5e-4
SECONDS_PER_DERIVATIVE = 3e-8  # for each entry of the Jacobian


class PathFit(Restarts[Estimation]):
    """The fit to a `panel`, from the user's start and others. `on_step` is called at each step."""

    has_stages = True

    def __init__(
        self, training: Training, panel: Panel, guess: Guess, counter: Evaluations, on_step: Callable[[], object]
    ) -> None:
        super().__init__(guess, training.spec.seed)
        self.training = training
        self.counter = counter
        self.on_step = on_step
        self.steps = 0
        self.evaluations_before = counter.forward
        flow = guess.system.flow(panel, training.solver, counter)
        self.problem = EstimationProblem.of(guess.system, guess.coordinates, panel, flow)

    def _count_step(self) -> None:
        self.steps += 1
        self.on_step()

    def fitted(self, x: Array, in_stages: bool) -> tuple[Estimation, Array, float]:
        fit = dataclasses.replace(Estimation.starting(self.problem, x), on_step=self._count_step)
        if self.misfits:  # A later start that is far harder to solve than the best fit is not worth its time.
            fit.tries = 2 if self.best is None else max(self.best.point.rung + 1, 2)
        try:
            if in_stages:
                fit.run_early_stages()
            fit.run(done=ROUGHLY_DONE, bar=self.lowest)
        except KeyboardInterrupt:
            if self.best is None and fit.has_paths:
                self.best = fit
            raise
        return fit, fit.point.x, fit.misfit()

    def pattern_of(self, fit: Estimation) -> float:
        return max(diagnostics.inflations(fit).max(), 1 if fit.converged else 2)

    def seconds(self) -> float:
        system = self.guess.system
        evaluations = self.counter.forward - self.evaluations_before
        per_step = SECONDS_PER_STEP + SECONDS_PER_DERIVATIVE * len(self.problem.row) * (len(self.guess.x) + 1)
        return evaluations * system.seconds_per_evaluation(self.training.solver) + self.steps * per_step

    def complete(self) -> None:
        """Find the best optimum, and fit it to the end."""
        self.run().run()

    def history(self) -> list[float]:
        """The cost per reading at each step of the best fit."""
        return self.best.history if self.best else []

    def model(self) -> EquationModel:
        """The model of the best fit so far."""
        fit: Estimation = self.best  # type: ignore[assignment]
        problem = fit.problem
        system = fit.problem.system
        series = len(np.unique(problem.series))
        reported = np.arange(len(system.parameters if 1 < series < FEWEST_FOR_STARTS else system.names))
        diagnostics.check(fit, reported)
        if len(problem.row) < np.isfinite(problem.panel.values).sum():
            warn(UNUSED_INCREMENT)
        inflation = diagnostics.inflations(fit)
        between = fit.stds.between
        learned = fit.learned
        if series == 1:  # It had no effects, but a new series has starts of its own.
            between = np.full(len(system.varied), VAGUE_START)
            learned = np.zeros(len(system.varied), bool)
        by_series = problem.coordinates.values(problem.series_coordinates(fit.point.x, fit.point.effects))
        log_likelihood, freedom, shared_freedom = _likelihood(fit)
        diagnostics.check_error_bars(fit, freedom)
        covariance = fit.normal(credit=1 / inflation[problem.channel]).eliminated().covariance
        widening = np.sqrt(np.diag(covariance) / np.diag(fit.normal().eliminated().covariance))
        residual_freedom = series - 1 if system.equations.varies else len(problem.row) - shared_freedom
        if not system.equations.varies and all(channel.errors_are_whole for channel in system.schema.channels):
            residual_freedom = GAUSSIAN_DEGREES  # No noise was estimated.
        report = Report(
            inflation=float(inflation.max()),
            widening=widening[reported].tolist(),
            log_likelihood=log_likelihood,
            freedom=freedom,
            residual_freedom=max(residual_freedom, 1),
            noise_errors=standard_deviations.noise_errors(problem, fit.point.location, fit.stds).tolist(),
            reported=reported.tolist(),
            learned=learned.tolist(),
            confirmation=self.confirmation if len(fit.point.x) else None,
            series=[str(name) for name in self.training.records.names],
            individuals={system.names[k]: by_series[:, k].tolist() for k in system.varied},
        )
        size = len(fit.point.x) + len(system.varied)
        return EquationModel(
            schema=self.training.schema,
            system=system,
            coordinates=problem.coordinates,
            x=fit.point.x,
            covariance=covariance,
            stds=fit.stds._replace(between=between),
            noise=antithetic_noise(PATH_DRAWS, size, 0) if size else np.zeros((2, 0)),
            rung=fit.point.rung,
            report=report,
            training=problem.panel,
        )


def _likelihood(fit: Estimation) -> tuple[float, float, float]:
    """The log-likelihood in the user's units; the number of parameters in effect; and that of the shared unknowns."""
    problem = fit.problem
    channels = fit.problem.system.schema.channels
    covariance, effect_covariance, _ = fit.normal().eliminated()
    shares = 1 - np.diag(covariance) / fit.stds.prior**2
    is_start = problem.varied >= len(problem.system.parameters)
    own_starts = starts.estimated(
        fit.point.effects[:, is_start], effect_covariance[:, is_start][:, :, is_start], fit.stds.between[is_start]
    )
    noises = sum(
        channel.family != "poisson" and channel.kind != "on_off" and not channel.errors_are_whole
        for channel in channels
    )
    freedom = np.delete(shares, problem.varied[is_start]).sum() + own_starts.freedom + noises + np.sum(~is_start)
    to_users_units = sum(
        channel.log_derivatives(problem.observed.where(problem.channel == column)).sum()
        for column, channel in enumerate(channels)
    )
    return float(to_users_units - fit.misfit() + own_starts.log_likelihood), float(freedom), float(shares.sum())
