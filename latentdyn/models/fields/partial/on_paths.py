"""The search on solved paths."""

import dataclasses

import numpy as np

from latentdyn.models.fields.partial.search import DONE, EARLIER, Completing, Trial
from latentdyn.models.fields.stated import diagnostics
from latentdyn.models.fields.stated.estimation import Estimation, tolerance
from latentdyn.models.fields.stated.flow import Accuracy
from latentdyn.models.fields.stated.guess import Guess
from latentdyn.models.fields.stated.inference import Problem

Array = np.ndarray
ITERATIONS = 30  # of each fit, at most


class OnPaths(Completing):
    """Without process noise, the readings say far more of each term; but only about a fit that follows them.

    Residuals that are alike count as those of an autoregression, so terms are not spent on coloured noise.
    """

    def _starting(self, guess: Guess, near: Trial | None) -> Estimation:
        problem = Problem.of(guess.system, guess.coordinates, self.context.panel, self.context.flow(guess))
        fit = dataclasses.replace(Estimation.starting(problem, guess.x, near is not None), on_step=self.context.on_step)
        if near is not None:  # Terms that make the equations far harder to solve are not worth their time.
            fit.tries = 1
        if near is not None and isinstance(near.fit, Estimation):
            fit.point = fit.point._replace(effects=near.fit.point.effects, rung=near.fit.point.rung)
            fit.spreads = near.fit.spreads._replace(prior=fit.spreads.prior)
        return fit

    def fitted(self, guess: Guess, near: Trial | None) -> tuple[Estimation, Array, float]:
        fit = self._starting(guess, near)
        if near is None or not isinstance(near.fit, Estimation):
            fit.run_early_stages()
        fit.run(ITERATIONS, DONE)
        readings = np.bincount(fit.problem.channel, minlength=len(fit.spreads.noise))
        return fit, fit.point.x, fit.misfit() + float(readings @ np.log1p(-(diagnostics.correlations(fit) ** 2))) / 2

    def form(self, guess: Guess, near: Trial) -> tuple[Array, Array]:
        fit = self._starting(guess, near)
        fit.point = fit.problem.at(fit.point.x, fit.point.effects, self._accuracy(fit))
        gradient, information, _, _ = fit.normal().without_effects()
        inflation = diagnostics.inflations(near.fit).max()
        return gradient / inflation, information / inflation

    def forward_cost(self, trial: Trial) -> float:
        whole = trial.fit.problem
        earlier = dataclasses.replace(trial.fit, problem=whole.early(EARLIER), history=[])
        earlier.run(ITERATIONS, DONE)
        point = whole.at(earlier.point.x, earlier.point.effects, self._accuracy(earlier), slice(0))
        seen = earlier.problem.cost(earlier.point, earlier.spreads, earlier.centre)
        return whole.cost(point, earlier.spreads, earlier.centre) - seen

    def _accuracy(self, fit: Estimation) -> Accuracy:
        return Accuracy(tolerance(fit.problem.system, fit.spreads.noise), fit.point.rung, tries=1)
