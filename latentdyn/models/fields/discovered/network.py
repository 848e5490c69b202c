"""A small network as the field, and the fit of its weights.

The hidden states begin as a cascade of low-pass filters of the channels, so they hold the recent past from the start.
The weights are fitted to the errors of the extended Kalman filter, whose process noise is lowered in stages. With much
of it the filter follows the readings and the problem is nearly linear; with little, the field must hold for long. That
does the work of multiple shooting with ever longer legs.
"""

import dataclasses
import math

import numpy as np

from latentdyn.models.fields.discovered.factors import PLAIN
from latentdyn.models.fields.discovered.filtering import errors_with_gains, filtered
from latentdyn.models.fields.discovered.fitting import Fit, Problem
from latentdyn.models.fields.discovered.forms import Factor, Form, Term, monomials
from latentdyn.models.newton import Quadratic

Array = np.ndarray
UNITS = 12  # of the network, and the size of a unit's first weights
GAIN = 1.2
LINEAR_PRIOR = 3.0  # the standard deviation of a linear term's rate times the tempo; the network's weights have 1
PATIENCE = 8  # steps without a better fit, and ever shorter tries of one step
RETRIES = 8
SETBACK = 0.02  # in nats per reading; a step that loses more is taken back


def first_guess(problem: Problem, hidden: int, rng: np.random.Generator) -> Fit:
    """All linear terms, and a network with random units that add nothing yet."""
    channels = problem.track.value.shape[1]
    inputs = problem.track.drive.held.shape[1]
    size = channels + hidden
    width = channels + hidden + inputs
    terms = tuple(Term(target, product) for target in range(size) for product in monomials(width, 1))
    fit = problem.blank(Form(channels, inputs, hidden, terms=terms, units=UNITS))
    for state in range(channels, size):
        for source, sign in ((state, -1), (state - channels, 1)):
            fit.weights[terms.index(Term(state, (Factor(PLAIN, source),)))] = sign / problem.units.tempo
    inner = rng.standard_normal((UNITS, width + 1)) * np.append(np.full(width, GAIN / math.sqrt(width)), 0.7)
    fit.weights[-UNITS * (width + 1 + size) : -UNITS * size] = inner.ravel()
    fit.spreads[size + channels : size + 2 * channels] = -12  # A log link has made proportional noise even.
    return fit


def loosened(problem: Problem, fit: Fit, share: float) -> Fit:
    """The fit whose process noise over a tempo is this `share` of the sensors' noise."""
    size = fit.form.size
    spreads = fit.spreads.copy()
    spreads[:size] = spreads[size : size + fit.form.channels].mean() + math.log(share / math.sqrt(problem.units.tempo))
    return dataclasses.replace(fit, spreads=spreads)


def _precisions(form: Form, tempo: float) -> Array:
    """Those (weights,) of the prior."""
    spreads = np.ones(form.weights)
    spreads[: len(form.terms)] = LINEAR_PRIOR / tempo
    spreads[-form.units * form.size :] = 1 / tempo
    return spreads**-2.0


def refined(problem: Problem, fit: Fit, iterations: int) -> Fit:
    """The best fit on a path of Levenberg-Marquardt steps. All its noises are scaled together to suit its errors.

    Each step lowers the errors of a filter whose gains are held, which the slopes describe exactly. Errors that run
    together say less than their number, so they count for less against the prior.
    """
    form = fit.form
    track = problem.track
    scored = problem.scored
    field = form.field(problem.units)
    precision = _precisions(form, problem.units.tempo)
    noises = form.size + form.channels
    best = fit
    best_misfit = math.inf
    damping = 1e-3
    idle = 0
    credit = 1.0

    def score(fit: Fit, misfit: float) -> float:
        return misfit + float(precision @ fit.weights**2) / (2 * credit)

    for iteration in range(iterations):
        run = filtered(fit.dynamics(problem.units, field), track, slopes=True)
        misfits, error, _, pull, weight = run.cells
        standard = np.nan_to_num(pull / np.sqrt(weight))[scored]
        excess = max(float(standard @ standard) / len(standard), 1e-12)
        misfit = misfits[scored].sum() + (excess < 1) * len(standard) * (math.log(excess) + 1 - excess) / 2
        gain = score(best, best_misfit) - score(fit, misfit)
        best, best_misfit = (fit, misfit) if gain > 0 else (best, best_misfit)
        if (idle := 0 if gain > 0.5 else idle + 1) > PATIENCE or not math.isfinite(best_misfit):
            break
        if not gain > -SETBACK * len(standard):
            fit = best
            damping = max(30 * damping, 1e-4)
            continue
        if iteration % 5 == 0:
            correlation = min(max(standard[1:] @ standard[:-1] / (excess * len(standard)), 0.0), 0.995)
            credit = (1 - correlation) / (1 + correlation)
        values = track.value[problem.cells] - error + pull / weight
        gains = run.gains * weight[:, None]
        roots = np.sqrt(weight * scored * credit / excess)

        def cost(trial: Fit, values: Array = values, gains: Array = gains, roots: Array = roots) -> float:
            errors = roots * errors_with_gains(trial.dynamics(problem.units, field), track, values, gains)
            return float(errors @ errors + precision @ trial.weights**2) / 2

        slopes = run.slopes * roots[:, None]
        gradient = precision * fit.weights - (roots * pull / weight) @ slopes
        here = Quadratic(cost(fit), gradient, slopes.T @ slopes + np.diag(precision))
        spreads = fit.spreads + np.clip(math.log(excess) / 2, -1, 1) * (np.arange(len(fit.spreads)) < noises)
        for _ in range(RETRIES):
            if cost(trial := Fit(form, fit.weights + here.step(damping), spreads, fit.step)) < here.cost:
                fit = trial
                damping = damping / 4
                break
            damping *= 5
        else:
            break
    return dataclasses.replace(best, cost=problem.cost(best, field))
