"""The search on solved paths."""

import dataclasses

import numpy as np

from latentdyn.models.fields.partial.search import EARLIER, TERM_FIT_TOLERANCE, Completing, TermTrial
from latentdyn.models.fields.stated import diagnostics
from latentdyn.models.fields.stated.estimation import Estimation, tolerance
from latentdyn.models.fields.stated.flow import Accuracy
from latentdyn.models.fields.stated.guess import Guess
from latentdyn.models.fields.stated.inference import EstimationProblem

Array = np.ndarray
PATH_ITERATIONS = 30  # of each fit, at most


class OnPaths(Completing):
    """Without process noise, the readings say far more of each term; but only about a fit that follows them.

    Residuals that are alike count as those of an autoregression, so terms are not spent on coloured noise.
    """

    def _starting(self, guess: Guess, near: TermTrial | None) -> Estimation:
        problem = EstimationProblem.of(guess.system, guess.coordinates, self.context.panel, self.context.flow(guess))
        fit = dataclasses.replace(Estimation.starting(problem, guess.x, near is not None), on_step=self.context.on_step)
        if near is not None:  # Terms that make the equations far harder to solve are not worth their time.
            fit.tries = 1
        if near is not None and isinstance(near.fit, Estimation):
            fit.point = fit.point._replace(effects=near.fit.point.effects, rung=near.fit.point.rung)
            fit.stds = near.fit.stds._replace(prior=fit.stds.prior)
        return fit

    def fitted(self, guess: Guess, near: TermTrial | None) -> tuple[Estimation, Array, float]:
        fit = self._starting(guess, near)
        if near is None or not isinstance(near.fit, Estimation):
            fit.run_early_stages()
        fit.run(PATH_ITERATIONS, TERM_FIT_TOLERANCE)
        readings = np.bincount(fit.problem.channel, minlength=len(fit.stds.noise))
        return fit, fit.point.x, fit.misfit() + float(readings @ np.log1p(-(diagnostics.correlations(fit) ** 2))) / 2

    def form(self, guess: Guess, near: TermTrial) -> tuple[Array, Array]:
        fit = self._starting(guess, near)
        fit.point = fit.problem.at(fit.point.x, fit.point.effects, self._accuracy(fit))
        gradient, information, _, _ = fit.normal().without_effects()
        inflation = diagnostics.inflations(near.fit).max()
        return gradient / inflation, information / inflation

    def forward_cost(self, trial: TermTrial) -> float:
        whole = trial.fit.problem
        earlier = dataclasses.replace(trial.fit, problem=whole.early(EARLIER), history=[])
        earlier.run(PATH_ITERATIONS, TERM_FIT_TOLERANCE)
        point = whole.at(earlier.point.x, earlier.point.effects, self._accuracy(earlier), slice(0))
        seen = earlier.problem.cost(earlier.point, earlier.stds, earlier.centre)
        return whole.cost(point, earlier.stds, earlier.centre) - seen

    def _accuracy(self, fit: Estimation) -> Accuracy:
        return Accuracy(tolerance(fit.problem.system, fit.stds.noise), fit.point.rung, tries=1)
