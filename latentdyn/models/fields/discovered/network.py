"""A small network as the field, and the fit of its weights.

The hidden states begin as a cascade of low-pass filters of the channels, so they hold the recent past from the start.
The weights are fitted to the errors of the extended Kalman filter, whose process noise is lowered in stages. With much
of it the filter follows the readings and the problem is nearly linear; with little, the field must hold for long. That
does the work of multiple shooting with ever longer legs.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from latentdyn.models.fields.discovered.factors import PLAIN
from latentdyn.models.fields.discovered.field import Field
from latentdyn.models.fields.discovered.filtering import Innovations, errors_with_gains, filtered
from latentdyn.models.fields.discovered.fitting import Fit, LawProblem
from latentdyn.models.fields.discovered.forms import Factor, Form, Term, monomials
from latentdyn.models.newton import Quadratic

Array = np.ndarray
UNITS = 12  # of the network's one hidden layer
FIRST_WEIGHT_NORM = 1.2  # of a unit at the start, so that it bends within the range of the scaled states
FIRST_BIAS_STD = 0.7  # which spreads those bends over that range
NO_NOISE = -12.0  # a log standard deviation that stands for none
LINEAR_PRIOR = 3.0  # the standard deviation of a linear term's rate times the time scale; the network's weights have 1

IDLE_STEPS = 8  # in a row without a better fit, after which a fit ends
BETTER = 0.5  # in nats; a smaller gain does not count as a better fit
SETBACK = 0.02  # in nats per reading; a step that loses more is taken back
RETRIES = 8  # ever shorter tries of one step
CORRELATION_EVERY = 5  # steps between estimates of the errors' autocorrelation, so that the objective holds still
MOST_CORRELATION = 0.995  # leaves the readings a 400th of their weight at least

FIRST_DAMPING = 1e-3  # of the Levenberg-Marquardt steps, relative to the curvature
AFTER_SUCCESS = 1 / 4  # the factor on the damping after a try that lowers the cost,
AFTER_FAILURE = 5  # after one that does not,
AFTER_SETBACK = 30  # and after a step that is taken back,
LEAST_AFTER_SETBACK = 1e-4  # when it is also raised to this


def first_guess(problem: LawProblem, hidden: int, rng: np.random.Generator) -> Fit:
    """All linear terms, and a network with random units that add nothing yet."""
    channels = problem.track.value.shape[1]
    inputs = problem.track.drive.held.shape[1]
    size = channels + hidden
    variables = size + inputs
    terms = tuple(Term(target, product) for target in range(size) for product in monomials(variables, 1))
    fit = problem.blank(Form(channels, inputs, hidden, terms=terms, units=UNITS))

    # Each hidden state relaxes towards the state that lies `channels` places before it.
    for state in range(channels, size):
        for source, sign in ((state, -1), (state - channels, 1)):
            fit.weights[terms.index(Term(state, (Factor(PLAIN, source),)))] = sign / problem.units.time_scale

    stds = np.append(np.full(variables, FIRST_WEIGHT_NORM / math.sqrt(variables)), FIRST_BIAS_STD)
    first_layer = rng.standard_normal((UNITS, variables + 1)) * stds
    last_layer_start = len(fit.weights) - UNITS * size
    fit.weights[last_layer_start - first_layer.size : last_layer_start] = first_layer.ravel()
    fit.noise().proportional[:] = NO_NOISE  # A log link has made proportional noise even.
    return fit


def loosened(problem: LawProblem, fit: Fit, share: float) -> Fit:
    """The fit whose process noise over a time scale is this `share` of the sensors' noise."""
    fit = fit.with_own_noise()
    noise = fit.noise()
    noise.diffusion[:] = noise.sensor.mean() + math.log(share / math.sqrt(problem.units.time_scale))
    return fit


def _prior_precisions(form: Form, time_scale: float) -> Array:
    """Those (weights,) of a Gaussian prior about zero."""
    stds = np.ones(form.weights)
    stds[: len(form.terms)] = LINEAR_PRIOR / time_scale
    stds[-form.units * form.size :] = 1 / time_scale  # the last layer
    return stds**-2.0


class _Errors(NamedTuple):
    """The filter's errors under a fit.

    Attributes:
        standard: (scored readings,) each in its own standard deviations.
        mean_square: Of those. The noises suit the errors if it is 1.
        misfit: Minus the log-likelihood, as it would be if noises that are too large were scaled to suit the errors.
    """

    innovations: Innovations
    standard: Array
    mean_square: float
    misfit: float

    @classmethod
    def of(cls, problem: LawProblem, fit: Fit, field: Field) -> "_Errors":
        found = filtered(fit.dynamics(problem.units, field), problem.track, jacobian=True).innovations
        standard = np.nan_to_num(found.scaled / np.sqrt(found.weight))[problem.scored]
        mean_square = max(float(standard @ standard) / len(standard), 1e-12)
        misfit = found.misfit[problem.scored].sum()
        if mean_square < 1:
            misfit += len(standard) * (math.log(mean_square) + 1 - mean_square) / 2
        return cls(found, standard, mean_square, misfit)

    def effective_share(self) -> float:
        """The effective sample size per reading: (1 - r) / (1 + r), for the autocorrelation r of the errors."""
        correlation = self.standard[1:] @ self.standard[:-1] / (self.mean_square * len(self.standard))
        correlation = min(max(correlation, 0.0), MOST_CORRELATION)
        return (1 - correlation) / (1 + correlation)


def _step(
    problem: LawProblem, fit: Fit, field: Field, errors: _Errors, effective_share: float, damping: float
) -> tuple[Fit | None, float]:
    """One Levenberg-Marquardt step, or None if no try lowers the cost; and the damping for the next.

    The cost is the weighted squared errors of a filter whose gains are held, which the Jacobian describes exactly, plus
    the prior. The step also scales all noises together to suit the errors, by a factor of e at most.
    """
    found = errors.innovations
    precision = _prior_precisions(fit.form, problem.units.time_scale)
    # Gaussian readings of these values update the state as the true ones did, outliers and limits included.
    values = problem.track.value[problem.cells] - found.error + found.scaled / found.weight
    gains = found.gains * found.weight[:, None]
    root_weights = np.sqrt(found.weight * problem.scored * effective_share / errors.mean_square)

    def cost(trial: Fit) -> float:
        dynamics = trial.dynamics(problem.units, field)
        residuals = root_weights * errors_with_gains(dynamics, problem.track, values, gains)
        return float(residuals @ residuals + precision @ trial.weights**2) / 2

    jacobian = found.jacobian * root_weights[:, None]
    gradient = precision * fit.weights - (root_weights * found.scaled / found.weight) @ jacobian
    here = Quadratic(cost(fit), gradient, jacobian.T @ jacobian + np.diag(precision))
    rescaled = fit.with_own_noise()
    for part in (rescaled.noise().diffusion, rescaled.noise().sensor):
        part += np.clip(math.log(errors.mean_square) / 2, -1, 1)
    for _ in range(RETRIES):
        trial = Fit(fit.form, fit.weights + here.step(damping), rescaled.log_stds, fit.step)
        if cost(trial) < here.cost:
            return trial, damping * AFTER_SUCCESS
        damping *= AFTER_FAILURE
    return None, damping


def refined(problem: LawProblem, fit: Fit, iterations: int) -> Fit:
    """The best fit on a path of Levenberg-Marquardt steps.

    Fits are ranked by misfit + wᵀ Λ w / (2 s), for the weights w, their prior's precision Λ, and the effective sample
    size per reading s. Errors that run together say less than their number, so the prior counts for more against them.

    A step changes the filter's gains, so it can make the fit worse. Small setbacks are let pass.
    """
    field = fit.form.field(problem.units)
    precision = _prior_precisions(fit.form, problem.units.time_scale)
    best = fit
    best_misfit = math.inf
    damping = FIRST_DAMPING
    effective_share = 1.0
    idle_steps = 0

    def score(fit: Fit, misfit: float) -> float:
        return misfit + float(precision @ fit.weights**2) / (2 * effective_share)

    for iteration in range(iterations):
        errors = _Errors.of(problem, fit, field)
        gain = score(best, best_misfit) - score(fit, errors.misfit)
        if gain > 0:
            best = fit
            best_misfit = errors.misfit
        idle_steps = 0 if gain > BETTER else idle_steps + 1
        if idle_steps > IDLE_STEPS or not math.isfinite(best_misfit):
            break
        if not gain > -SETBACK * len(errors.standard):
            fit = best
            damping = max(AFTER_SETBACK * damping, LEAST_AFTER_SETBACK)
            continue
        if iteration % CORRELATION_EVERY == 0:
            effective_share = errors.effective_share()
        stepped, damping = _step(problem, fit, field, errors, effective_share, damping)
        if stepped is None:
            break
        fit = stepped
    return dataclasses.replace(best, cost=problem.cost(best, field))
