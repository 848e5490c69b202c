"""Maximum likelihood for the unknowns and the spreads, with each series' effects integrated out by Laplace's method.

Damped Gauss-Newton steps in the unknowns alternate with updates of the spreads, as in Lindstrom and Bates 1990.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from latentdyn.errors import SolverError
from latentdyn.models.fields.stated.inference import Normal, Point, Problem, Spreads
from latentdyn.models.fields.stated.solution import LADDER, Accuracy
from latentdyn.solver_settings import Solver

Array = np.ndarray
MOST_ITERATIONS, EARLY_ITERATIONS = 120, 12
SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)  # of each series, fitted in turn when the whole ends in a poor optimum
NEAR, DONE = 1.0, 1e-4  # falls in cost: below the first the spreads are updated, and below the second the fit ends
SETTLED = 4e-3  # the change in the log of every spread below which they count as found
FLAT, VAGUE, FIXED = 1e3, 3.0, 1e-6  # standard deviations: of no knowledge, of an open start, and of no freedom
FIRST_BETWEEN, FIRST_WEIGHT = 0.4, 3.0
FEWEST_FOR_STARTS = 5  # series from which the spread of their open starts is learned
LEAST_NOISE = 1e-7


def tolerance(noise: Array) -> float:
    """The solver's relative tolerance, which keeps its error far below the noise."""
    return float(np.clip(10.0 ** np.floor(np.log10(1e-3 * noise.min())), 1e-10, 1e-5))


@dataclass
class Estimation:
    """A fit in progress. `learned` (effects,) says which spreads between series are fitted.

    If it is `restricted`, the noise allows for the freedom that the shared unknowns have.
    """

    problem: Problem
    solver: Solver | None
    centre: Array
    learned: Array
    spreads: Spreads
    point: Point
    converged: bool = False
    restricted: bool = True
    history: list[float] = field(default_factory=list)

    @classmethod
    def starting(cls, problem: Problem, x: Array, solver: Solver | None) -> "Estimation":
        """With one series, its open starts are unknowns like any other, and it has no effects."""
        system, series = problem.system, len(np.unique(problem.series))
        is_start, effects = system.varied >= len(system.parameters), problem.first_effects(x)
        x, shift = x.copy(), np.median(effects[np.unique(problem.series)], 0)
        x[system.varied] += shift
        between = np.where(is_start, VAGUE, FIRST_BETWEEN) if series > 1 else np.full(len(is_start), FIXED)
        prior = np.full(len(x), FLAT)
        prior[system.weights] = FIRST_WEIGHT
        spreads = Spreads(np.ones(problem.panel.values.shape[1]), between, prior)
        learned = np.where(is_start, series >= FEWEST_FOR_STARTS, series > 1)
        point = Point(x, (effects - shift) * (series > 1), np.empty(0), np.empty(0), 0)
        return cls(problem, solver, x, learned, spreads, point)

    def normal(self, point: Point | None = None, credit: Array | float = 1.0) -> Normal:
        """The Gauss-Newton form at a point, by default the present one. Each cell's curvature has some `credit`."""
        centre = self.centre.copy()
        centre[self.problem.system.weights] = 0
        return self.problem.normal(point or self.point, self.spreads, centre, credit)

    def _solved(self, x: Array, effects: Array, tries: int) -> Point:
        return self.problem.at(x, effects, Accuracy(tolerance(self.spreads.noise), self.point.rung, tries, self.solver))

    def run(self, most: int = MOST_ITERATIONS) -> None:
        """Iterate until nothing moves. A step that the solver cannot follow counts as a bad one."""
        self.point, damping, self.converged = self._solved(self.point.x, self.point.effects, len(LADDER)), 1e-2, False
        near = False
        precision, change = tolerance(self.spreads.noise), self._update_spreads(near=False)
        for _ in range(most):
            if tolerance(self.spreads.noise) < precision:
                self.point, precision = (
                    self._solved(self.point.x, self.point.effects, len(LADDER)),
                    tolerance(self.spreads.noise),
                )
            normal = self.normal()
            cost, promised = normal.cost.sum() + normal.penalty, normal.step(1e-9)[2]
            self.history.append(cost / len(self.problem.row))
            stuck = damping > 1e4
            if (promised < DONE or stuck) and change < SETTLED:
                self.converged = promised < NEAR or self.spreads.noise.min() < 100 * LEAST_NOISE
                return
            by_factors, fall = ~self.problem.coordinates.linear | self.problem.coordinates.bounded, -math.inf
            move, effects = normal.bounded_step(damping, by_factors)
            try:
                tried = self._solved(self.point.x + move, self.point.effects + effects, 1 + (self.point.rung == 0))
                there = self.normal(tried)
                fall = cost - there.cost.sum() - there.penalty
            except SolverError:
                pass
            if fall > 0:
                self.point, damping = tried, max(damping / 6, 1e-9)
            else:
                damping = max(8 * damping, 1e-4)
            if fall > 0 or promised < NEAR or stuck:
                near = near or promised < NEAR or 0 < fall < NEAR or stuck
                change = self._update_spreads(near)

    def run_in_stages(self) -> None:
        """Fit ever longer beginnings of the series, so that no path has to be right for long before it can be."""
        whole, prior = self.problem, self.spreads.prior
        self.spreads = self.spreads._replace(prior=np.minimum(prior, 1.0))
        for share in SHARES:
            self.problem = whole.early(share)
            if len(self.problem.row) > len(whole.system.names) + np.size(self.point.effects):
                learned, self.learned = self.learned, np.zeros_like(self.learned)
                self.run(EARLY_ITERATIONS)
                self.learned = learned
        prior = np.where(np.arange(len(prior)) < whole.system.weights.start, prior, self.spreads.prior)
        self.problem, self.spreads = whole, self.spreads._replace(prior=prior)
        self.run()

    def _update_spreads(self, near: bool) -> float:
        """Update the noise and, if the unknowns are `near` their best, the other spreads. Gives the largest log change.

        The noise is updated by expectation and maximisation, which allows for the freedom that the unknowns have. The
        others are variances of Gaussian priors, and follow MacKay's faster fixed point.
        """
        old, problem, system = self.spreads, self.problem, self.problem.system
        for _ in range(3 if near else 1):
            covariance, effect_covariance, follow = self.normal().eliminated()
            varied = self.point.slopes[:, system.varied]
            total = self.point.slopes + np.einsum("ce,ceu->cu", varied, follow[problem.series])
            unsure = np.einsum("ce,cef,cf->c", varied, effect_covariance[problem.series], varied)
            if self.restricted:
                unsure += ((total @ covariance) * total).sum(1)
            self.spreads = self.spreads._replace(noise=self._best_noise(unsure if near else np.zeros_like(unsure)))
        if near:
            self._update_degrees()
            free = (1 - np.diagonal(effect_covariance, 0, 1, 2) / old.between**2).sum(0)
            between = _bounded_move(old.between, (self.point.effects**2).sum(0), free, 1e-3)
            prior = old.prior.copy()
            if system.equations.remainder:
                weights, shares = (
                    per_unknown[system.weights].reshape(len(system.sizes), -1)
                    for per_unknown in (self.point.x, np.diag(covariance) / prior**2)
                )
                before = prior[system.weights][:: weights.shape[1]]
                prior[system.weights] = np.repeat(
                    _bounded_move(before, (weights**2).sum(1), (1 - shares).sum(1), 1e-2), weights.shape[1]
                )
            self.spreads = self.spreads._replace(between=np.where(self.learned, between, old.between), prior=prior)
        moved = np.abs(np.log(np.concatenate(self.spreads) / np.concatenate(old)))
        moved[len(old.noise) + len(old.between) :] /= 20  # The remainder's prior matters little.
        return float(moved.max()) if near else math.inf

    def _by_channel(self, values: Array) -> Array:
        return np.bincount(self.problem.channel, values, len(self.spreads.noise))

    def _best_noise(self, unsure: Array) -> Array:
        """`unsure` (cells,) is the variance of each location."""

        def cost(log_noise: Array) -> Array:
            misfit, _, curvature = self.problem.quadratic(self.point.location, np.exp(log_noise))
            return self._by_channel(misfit + 0.5 * curvature * unsure)

        noise = np.exp(_minimised(cost, np.log(self.spreads.noise), math.log(LEAST_NOISE), math.log(1e6)))
        floors = [0.03 * channel.usual_error for channel in self.problem.system.schema.channels]
        fixed = [channel.kind == "on_off" for channel in self.problem.system.schema.channels]
        return np.where(fixed, 1.0, np.maximum(noise, floors))

    def _update_degrees(self) -> None:
        likelihood = self.problem.likelihood

        def cost(log_degrees: Array) -> Array:
            likelihood.log_degrees.data = torch.from_numpy(log_degrees)
            # A weak prior keeps a few readings from passing for heavy tails.
            return (
                self._by_channel(self.problem.quadratic(self.point.location, self.spreads.noise)[0]) - 0.5 * log_degrees
            )

        cost(_minimised(cost, likelihood.log_degrees.detach().numpy(), -1.0, 4.9))

    def noise_errors(self) -> Array:
        """The standard errors (channels,) of the logs of the noise, from the likelihood's curvature."""
        left, middle, right = (
            self._by_channel(self.problem.quadratic(self.point.location, self.spreads.noise * math.exp(shift))[0])
            for shift in (-0.01, 0, 0.01)
        )
        return ((left + right - 2 * middle) / 1e-4).clip(min=1e-6) ** -0.5

    def log_likelihood(self) -> float:
        """Of the readings in the user's units, with the effects integrated out."""
        normal, problem = self.normal(), self.problem
        widths = np.linalg.slogdet(normal.effect_hessian * np.outer(self.spreads.between, self.spreads.between))[1]
        total = -float(normal.cost.sum() + 0.5 * widths.sum())
        for column, channel in enumerate(problem.system.schema.channels):
            total += channel.log_slopes(problem.observed.where(problem.channel == column)).sum()
        return total


def _bounded_move(old: Array, squares: Array, free: Array, least: float) -> Array:
    """A standard deviation from a sum of `squares` with so many `free` terms, moved by at most a factor of 2."""
    return np.sqrt(squares / np.maximum(free, 1e-6)).clip(old / 2, 2 * old).clip(min=least)


def _minimised(cost: Callable[[Array], Array], start: Array, low: float, high: float) -> Array:
    """The minima of several functions of one number each, which `cost` evaluates together, by Newton's method."""
    at, nudge = start.astype(float), 0.05
    for _ in range(12):
        left, middle, right = (cost(at + side * nudge) for side in (-1, 0, 1))
        slope, curvature = (right - left) / (2 * nudge), (left + right - 2 * middle) / nudge**2
        moved = (at - (slope / np.maximum(curvature, np.abs(slope) + 1e-9))).clip(low, high)
        if np.abs(moved - at).max() < 1e-3:
            return moved
        at = moved
    return at
