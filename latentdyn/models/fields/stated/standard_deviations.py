"""The likeliest standard deviations about a fitted path: of the noise, between series, and of the remainder's prior.

The noise allows for the freedom that the unknowns have. The others are variances of Gaussian priors, and follow
MacKay's fixed point (1992).
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from latentdyn.models.fields.stated.inference import EstimationProblem, Point, StandardDeviations
from latentdyn.models.fields.stated.normal import Eliminated
from latentdyn.noise_limits import MOST_LOG_DEGREES
from latentdyn.readings import Channel

Array = np.ndarray
LEAST_NOISE = 1e-7  # on the model's scale; exact readings would otherwise have an infinite likelihood
MOST_NOISE = 1e12  # on the model's scale; its square is still finite
LEAST_OF_ERROR_BAR = 0.03  # the share of the usual error bar under which further noise cannot be told
LEAST_BETWEEN = 1e-3  # the least standard deviation between series
LEAST_WEIGHT_STD = 1e-2  # the least standard deviation of the prior of the remainder's weights


def by_channel(problem: EstimationProblem, values: Array) -> Array:
    """The sums (channels,) of values (cells,)."""
    return np.bincount(problem.channel, values, len(problem.system.schema.channels))


def variances(problem: EstimationProblem, point: Point, eliminated: Eliminated, with_shared: bool) -> Array:
    """That of each location (cells,), from the errors of its series' effects and, if asked, of the shared unknowns."""
    covariance, effect_covariance, follow = eliminated
    unsure = np.zeros(len(point.location))
    total = point.jacobian
    if len(problem.varied):
        varied = point.jacobian[:, problem.varied]
        total = total + np.einsum("ce,ceu->cu", varied, follow[problem.series])
        unsure = np.einsum("ce,cef,cf->c", varied, effect_covariance[problem.series], varied)
    return unsure + ((total @ covariance) * total).sum(1) if with_shared else unsure


def best_noise(problem: EstimationProblem, location: Array, stds: StandardDeviations, unsure: Array) -> Array:
    """The noise (channels,), where `unsure` (cells,) is the variance of each location."""
    if problem.densities.is_plain:
        readings = by_channel(problem, np.ones(len(location)))
        free = np.maximum(readings - by_channel(problem, unsure) / stds.noise**2, 0.05 * readings + 1e-9)
        noise = np.sqrt(by_channel(problem, (problem.observed.value - location) ** 2) / free)
        return np.where(readings > 0, np.maximum(noise, LEAST_NOISE), stds.noise)

    def cost(log_noise: Array) -> Array:
        misfit, _, curvature = problem.densities(location, np.exp(log_noise), stds.log_degrees)
        return by_channel(problem, misfit + 0.5 * curvature * unsure)

    channels = problem.system.schema.channels
    noise = np.exp(_minimised(cost, np.log(stds.noise), math.log(LEAST_NOISE), math.log(MOST_NOISE)))
    floors = [LEAST_OF_ERROR_BAR * channel.usual_error for channel in channels]
    noise = np.where([channel.kind == "on_off" for channel in channels], 1.0, np.maximum(noise, floors))
    return held_to_error_bars(channels, noise)


def held_to_error_bars(channels: Sequence[Channel], noise: Array) -> Array:
    """The `noise` (channels,), with next to none in each channel whose error bars are all of it."""
    return np.where([channel.errors_are_whole for channel in channels], LEAST_NOISE, noise)


def scatter(channels: Sequence[Channel], noise: Array) -> Array:
    """The `noise` (channels,), with the usual error bar in each channel that has no other."""
    return np.array([channel.usual_error if channel.errors_are_whole else own for channel, own in zip(channels, noise)])


def noise_errors(problem: EstimationProblem, location: Array, stds: StandardDeviations) -> Array:
    """The standard errors (channels,) of the logs of the noise, from the likelihood's curvature."""
    left, middle, right = (
        by_channel(problem, problem.densities(location, stds.noise * math.exp(shift), stds.log_degrees).misfit)
        for shift in (-0.01, 0, 0.01)
    )
    return ((left + right - 2 * middle) / 1e-4).clip(min=1e-6) ** -0.5


def best_log_degrees(problem: EstimationProblem, location: Array, stds: StandardDeviations) -> Array:
    """Those (channels,) of the Student-t's. A weak prior keeps a few readings from passing for heavy tails."""
    if all(channel.family != "student" for channel in problem.system.schema.channels):
        return stds.log_degrees

    def cost(log_degrees: Array) -> Array:
        return by_channel(problem, problem.densities(location, stds.noise, log_degrees).misfit) - 0.5 * log_degrees

    return _minimised(cost, stds.log_degrees, -1.0, MOST_LOG_DEGREES - 0.1)


def best_between(point: Point, between: Array, eliminated: Eliminated) -> Array:
    """The spread (effects,) between the series."""
    free = (1 - np.diagonal(eliminated.effect_covariance, 0, 1, 2) / between**2).sum(0)
    return _bounded_move(between, (point.effects**2).sum(0), free, LEAST_BETWEEN)


def best_prior(problem: EstimationProblem, x: Array, prior: Array, eliminated: Eliminated) -> Array:
    """The prior (unknowns,) in which the remainder's weights for each state have their likeliest spread."""
    system = problem.system
    if not system.equations.remainder:
        return prior
    shape = (len(system.sizes), -1)
    prior = prior.copy()
    weights = x[system.weights].reshape(shape)
    before = prior[system.weights].reshape(shape)
    free = (1 - np.diag(eliminated.covariance)[system.weights].reshape(shape) / before**2).sum(1)
    moved = _bounded_move(before[:, 0], (weights**2).sum(1), free, LEAST_WEIGHT_STD)
    prior[system.weights] = np.repeat(moved, weights.shape[1])
    return prior


def _bounded_move(old: Array, squares: Array, free: Array, least: float) -> Array:
    """A standard deviation from a sum of `squares` with so many `free` terms, moved by at most a factor of 2."""
    return np.sqrt(squares / np.maximum(free, 1e-6)).clip(old / 2, 2 * old).clip(min=least)


def _minimised(cost: Callable[[Array], Array], start: Array, low: float, high: float) -> Array:
    """The minima of several functions of one number each, which `cost` evaluates together, by Newton's method."""
    at = start.astype(float)
    difference_step = 0.05
    for _ in range(12):
        left, middle, right = (cost(at + side * difference_step) for side in (-1, 0, 1))
        derivative = (right - left) / (2 * difference_step)
        curvature = (left + right - 2 * middle) / difference_step**2
        moved = (at - (derivative / np.maximum(curvature, np.abs(derivative) + 1e-9))).clip(low, high)
        if np.abs(moved - at).max() < 0.03:  # The next step would be under a thousandth.
            return moved
        at = moved
    return at
