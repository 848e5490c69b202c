"""Maximum likelihood from one start, with each series' effects integrated out by Laplace's method.

Gauss-Newton steps in the unknowns, within a trust region, alternate with updates of the spreads, as in Lindstrom and
Bates (1990).
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from latentdyn.errors import SolverError
from latentdyn.models.fields.stated import spreads as likeliest
from latentdyn.models.fields.stated.densities import FIRST_LOG_DEGREES
from latentdyn.models.fields.stated.flow import RUNGS, Accuracy
from latentdyn.models.fields.stated.inference import Point, Problem, Spreads
from latentdyn.models.fields.stated.normal import Normal, Step, TrustRegion
from latentdyn.models.fields.stated.secant import Secant
from latentdyn.models.fields.stated.system import System

Array = np.ndarray
MOST_ITERATIONS = 150
EARLY_ITERATIONS = 12
SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)  # of each series, which a fit in stages takes in turn
NEAR = 1.0  # falls in cost: below the first all spreads are updated, and below the second the fit ends
DONE = 1e-6
SETTLED = 4e-3  # the change in the log of every spread below which they count as found, unless the fit is rough
PATIENCE = 8  # steps over which the pace of a fit is taken, and a fall over those that ends it
CREEPING = 1e-3
FIRST_RADIUS = 1.0
LARGEST_RADIUS = 3.0
LEAST_RADIUS = 1e-7
CURVED = 0.7  # a radius that has shrunk under this shows a valley that curves
LINEAR_REACH = 10.0  # how much further a step may move a start or a weight than a coordinate that works by factors
FLAT = 1e3  # standard deviations: of no knowledge, and of an open start
VAGUE = 3.0
FIRST_BETWEEN = 0.4
FIRST_WEIGHT = 3.0
LOOSEST = 1e-5  # of the solver's tolerances
LOOSEST_WHILE_ROUGH = 1e-4
FEWEST_FOR_STARTS = 5  # series from which the spread of their open starts is learned


def tolerance(system: System, noise: Array, loosest: float = LOOSEST) -> float:
    """The solver's relative tolerance, which keeps its error far below the noise."""
    relative = likeliest.scatter(system.schema.channels, noise)
    for column, state in system.read_states.items():
        relative[column] *= min(10 * system.units.scale[state] / system.sizes[state], 1)
    return min(max(10.0 ** math.floor(math.log10(1e-3 * relative.min())), 1e-10), loosest)


@dataclass
class Estimation:
    """A fit in progress.

    Attributes:
        centre: (unknowns,) that of the prior of x.
        learned: (effects,) which spreads between series are fitted.
        reach: (unknowns,) how far a step of length 1 may move each; 0 for one that is held fixed.
        restricted: Whether the noise allows for the freedom that the shared unknowns have.
        tries: How many rungs its first solve may climb.
        loosest: Of the solver's tolerances.
        history: The cost per reading before each step.
        on_step: Is called before each step.
    """

    problem: Problem
    centre: Array
    learned: Array
    reach: Array
    spreads: Spreads
    point: Point
    converged: bool = False
    restricted: bool = True
    tries: int = RUNGS
    loosest: float = LOOSEST
    history: list[float] = field(default_factory=list)
    on_step: Callable[[], object] = lambda: None

    @classmethod
    def starting(cls, problem: Problem, x: Array, keeps_starts: bool = False) -> "Estimation":
        """Open starts begin at the first readings, unless it `keeps_starts`. One series alone has no effects."""
        system = problem.system
        coordinates = problem.coordinates
        read = np.unique(problem.series)
        own = problem.first_coordinates(x)
        x = x if keeps_starts else np.median(own[read], 0)
        if len(read) == 1 and len(problem.varied):
            problem = dataclasses.replace(problem, varied=problem.varied[:0])
        is_start = problem.varied >= len(system.parameters)
        prior = np.full(len(x), FLAT)
        channels = len(system.schema.channels)
        prior[system.weights] = FIRST_WEIGHT
        between = np.where(is_start, VAGUE, FIRST_BETWEEN)
        log_degrees = np.full(channels, FIRST_LOG_DEGREES)
        return cls(
            problem=problem,
            centre=np.where(np.arange(len(x)) < system.weights.start, x, 0),
            learned=~is_start | (len(read) >= FEWEST_FOR_STARTS),
            reach=np.where(coordinates.linear & ~coordinates.bounded, LINEAR_REACH, 1.0),
            spreads=Spreads(np.ones(channels), between, prior, log_degrees),
            point=Point(x, (own - x)[:, problem.varied], np.empty(0), np.empty(0), 0),
        )

    @property
    def has_paths(self) -> bool:
        """Whether it has solved for all the readings of its problem."""
        return len(self.point.location) == len(self.problem.row)

    def normal(self, credit: Array | float = 1.0) -> Normal:
        """The Gauss-Newton form at the present point. Each cell's curvature has some `credit`."""
        return self.problem.normal(self.point, self.spreads, self.centre, credit)

    def _tolerance(self) -> float:
        return tolerance(self.problem.system, self.spreads.noise, self.loosest)

    def _solved(self, x: Array, effects: Array, tries: int, wanted: slice = slice(None)) -> Point:
        accuracy = Accuracy(self._tolerance(), self.point.rung, tries)
        return self.problem.at(x, effects, accuracy, wanted)

    def run(self, most: int = MOST_ITERATIONS, done: float = DONE, bar: float = math.inf) -> None:
        """Iterate until a step promises less than `done`, or until its pace would never reach the `bar`."""
        self.loosest = LOOSEST_WHILE_ROUGH if done > CREEPING else LOOSEST
        self.point = self._solved(self.point.x, self.point.effects, self.tries)
        self.converged = False
        precision = self._tolerance()
        radius = FIRST_RADIUS
        is_near = False
        falls: list[float] = []
        change = self._update_spreads(is_near)
        secant = Secant(np.zeros((len(self.reach),) * 2))
        for _ in range(most):
            self.on_step()
            if (needed := self._tolerance()) < precision:
                self.point = self._solved(self.point.x, self.point.effects, self.tries)
                precision = needed
            before = self.point
            normal = self.normal()
            cost = float(normal.cost.sum() + normal.penalty)
            region = normal._replace(hessian=secant.added_to(normal.hessian)).trust_region(self.reach)
            self.history.append(cost / len(self.problem.row))
            promised = region.step(FIRST_RADIUS).promise
            pace = sum(falls[-PATIENCE:]) if len(falls) >= PATIENCE else math.inf
            is_over = promised < done or pace < max(3 * done, CREEPING) or radius < LEAST_RADIUS
            if is_over and change < max(SETTLED, done):
                scatter = likeliest.scatter(self.problem.system.schema.channels, self.spreads.noise)
                is_exact = scatter.min() < 100 * likeliest.LEAST_NOISE
                self.converged = promised < NEAR or radius >= LEAST_RADIUS or is_exact
                return
            if cost - bar > 10 * pace + NEAR:
                return
            fall, radius = (0.0, radius) if promised < done else self._step(region, cost, radius)
            falls.append(fall)
            is_near = is_near or fall < NEAR
            if 0 < fall < NEAR and not len(self.problem.varied):
                secant = self._learned(secant, before, normal, fall)
            change = self._update_spreads(is_near)

    def _step(self, region: TrustRegion, cost: float, radius: float) -> tuple[float, float]:
        """Take the longest step that lowers the `cost`. Gives the fall, and the radius for the next step.

        A step that the solver cannot follow counts as a bad one.
        """
        while radius >= LEAST_RADIUS:
            step = region.step(radius)
            fall = -math.inf
            try:
                tries = 2 if self.point.rung == 0 else 1
                move = self._bent(region, step, tries) if radius < CURVED and step.damping else step.move
                tried = self._solved(self.point.x + move, self.point.effects + step.effects, tries)
                fall = cost - self.problem.cost(tried, self.spreads, self.centre)
            except SolverError:
                pass
            if not fall > step.promise / 4:
                radius = step.length / (2 if fall > 0 else 4)
            elif fall > 3 * step.promise / 4:
                radius = min(max(radius, 2 * step.length), LARGEST_RADIUS)
            if fall > 0:
                self.point = tried
                return fall, radius
        return 0.0, radius

    def _bent(self, region: TrustRegion, step: Step, tries: int) -> Array:
        """The move that follows a curved valley, by geodesic acceleration (Transtrum and Sethna 2012)."""
        if len(self.problem.varied):
            return step.move
        point = self.point
        ahead = self._solved(point.x + step.move, point.effects, tries, wanted=slice(0)).location
        bend = ahead - point.location - point.slopes @ step.move
        curvature = self.problem.misfits(point.location, self.spreads).curvature
        correction = region.correction(step, (curvature * bend) @ point.slopes)
        return step.move if correction is None else step.move + correction

    def _learned(self, secant: Secant, before: Point, normal: Normal, fall: float) -> Secant:
        """What a step has shown of the missing curvature. It began at the point `before`, which has that `normal`."""
        move = self.point.x - before.x
        slope = self.problem.misfits(self.point.location, self.spreads).slope
        gradient = slope @ self.point.slopes + (self.point.x - self.centre) / self.spreads.prior**2
        promise = -move @ (normal.gradient + normal.hessian @ move / 2)
        turning = slope @ (self.point.slopes - before.slopes)
        return secant.updated(move, gradient - normal.gradient, turning, promise - fall)

    def run_early_stages(self) -> None:
        """Fit ever longer beginnings of the series, so that no path has to be right for long before it can be."""
        whole = self.problem
        prior = self.spreads.prior
        learned = self.learned
        self.spreads = self.spreads._replace(prior=np.minimum(prior, 1.0))
        self.learned = np.zeros_like(learned)
        try:
            for share in SHARES:
                self.problem = whole.early(share)
                if len(self.problem.row) > len(whole.system.names) + np.size(self.point.effects):
                    self.run(EARLY_ITERATIONS, NEAR / 10)
        finally:
            prior = np.where(np.arange(len(prior)) < whole.system.weights.start, prior, self.spreads.prior)
            self.problem, self.spreads, self.learned = whole, self.spreads._replace(prior=prior), learned

    def _update_spreads(self, is_near: bool) -> float:
        """Update the noise and, if the unknowns are near their best, the others. Gives the largest change of a log."""
        old = self.spreads
        problem = self.problem
        point = self.point
        if not is_near:
            noise = likeliest.best_noise(problem, point.location, old, np.zeros(len(point.location)))
            self.spreads = old._replace(noise=noise)
            return math.inf
        eliminated = self.normal().eliminated()
        unsure = likeliest.variances(problem, point, eliminated, self.restricted)
        new = old._replace(noise=likeliest.best_noise(problem, point.location, old, unsure))
        new = new._replace(
            log_degrees=likeliest.best_log_degrees(problem, point.location, new),
            prior=likeliest.best_prior(problem, point.x, old.prior, eliminated),
        )
        if self.learned.any():
            between = likeliest.best_between(point, old.between, eliminated)
            new = new._replace(between=np.where(self.learned, between, old.between))
        self.spreads = new
        ratios = [new.noise / old.noise, new.between / old.between, (new.prior / old.prior) ** 0.05]
        return float(np.abs(np.log(np.concatenate(ratios))).max())  # The remainder's prior matters little.

    def misfit(self) -> float:
        """Minus the log-likelihood of the readings on the model's scale, with the effects integrated out."""
        normal = self.normal()
        between = self.spreads.between
        widths = np.linalg.slogdet(normal.effect_hessian * np.outer(between, between))[1]
        return float(normal.cost.sum() + 0.5 * widths.sum())
