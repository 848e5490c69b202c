"""Maximum likelihood from one start, with each series' effects integrated out by Laplace's method.

Gauss-Newton steps in the unknowns, within a trust region, alternate with updates of the standard deviations, as in
Lindstrom and Bates (1990).
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from latentdyn.errors import SolverError
from latentdyn.models.fields.stated import standard_deviations as likeliest
from latentdyn.models.fields.stated.flow import RUNGS, Accuracy
from latentdyn.models.fields.stated.inference import EstimationProblem, Point, StandardDeviations
from latentdyn.models.fields.stated.normal import Normal, TrustRegion, TrustRegionStep
from latentdyn.models.fields.stated.secant import Secant
from latentdyn.models.fields.stated.system import System
from latentdyn.noise_limits import FIRST_LOG_DEGREES

Array = np.ndarray
MOST_ITERATIONS = 150  # of one run
EARLY_ITERATIONS = 12  # of each stage of a fit in stages
STAGE_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)  # of each series, which a fit in stages takes in turn
NEAR_OPTIMUM = 1.0  # in nats; once a step gains less, all standard deviations are updated, and not only the noise
COST_TOLERANCE = 1e-6  # in nats; a fit ends when a step promises less
SETTLED = 4e-3  # the change in every log standard deviation below which they count as found, unless the fit is rough
PACE_STEPS = 8  # over which the pace of a fit is taken
CREEPING = 1e-3  # in nats; a fit that gains less over those steps ends
FIRST_RADIUS = 1.0  # of the trust region, in coordinates that move a parameter by factors of e
LARGEST_RADIUS = 3.0  # so that no step moves a parameter by more than a factor of 20
LEAST_RADIUS = 1e-7  # under which steps are lost in the solver's error
CURVED = 0.7  # a radius that has shrunk under this shows a valley that curves
LINEAR_REACH = 10.0  # how much further a step may move a start or a weight than a coordinate that works by factors
FLAT_PRIOR = 1e3  # the standard deviation that stands for no knowledge of an unknown
VAGUE_START = 3.0  # the standard deviation of a start that is not given
FIRST_BETWEEN = 0.4  # the standard deviation of a log parameter between series, where a fit starts
FIRST_WEIGHT_STD = 3.0  # of the prior of the remainder's weights, where a fit starts
LOOSEST = 1e-5  # of the solver's relative tolerances
LOOSEST_WHILE_ROUGH = 1e-4  # the same for a fit that need only rank its start
TIGHTEST = 1e-10  # of those tolerances; float64 gives no more
SOLVER_SHARE = 1e-3  # of the noise, that the solver's error may be
PACES_TO_BAR = 10  # A fit is given up if so many times its recent gain would not bring it to its bar.
EXACT_NOISE = 100 * likeliest.LEAST_NOISE  # Readings with less noise are exact, and their cost has no smooth minimum.
PRIOR_IMPORTANCE = 0.05  # of a change in the remainder's prior, against one in the noise
FEWEST_FOR_STARTS = 5  # series from which the spread of their open starts is learned


def tolerance(system: System, noise: Array, loosest: float = LOOSEST) -> float:
    """The solver's relative tolerance, which keeps its error far below the noise."""
    relative = likeliest.scatter(system.schema.channels, noise)
    for column, state in system.read_states.items():
        relative[column] *= min(10 * system.units.scale[state] / system.sizes[state], 1)
    return min(max(10.0 ** math.floor(math.log10(SOLVER_SHARE * relative.min())), TIGHTEST), loosest)


@dataclass
class _Progress:
    """How a run is going.

    Attributes:
        std_change: The largest change of a log standard deviation in the last update.
        radius: Of the trust region.
        falls: In the cost, at each step so far.
    """

    std_change: float
    radius: float = FIRST_RADIUS
    falls: list[float] = field(default_factory=list)

    def recent_fall(self) -> float:
        """That of the last few steps together, or infinity until there have been so many."""
        return sum(self.falls[-PACE_STEPS:]) if len(self.falls) >= PACE_STEPS else math.inf

    def has_ended(self, promised: float, done: float) -> bool:
        """Whether neither a step that has `promised` a fall nor the standard deviations have more to give."""
        is_creeping = self.recent_fall() < max(3 * done, CREEPING)
        steps_have_ended = promised < done or is_creeping or self.radius < LEAST_RADIUS
        return steps_have_ended and self.std_change < max(SETTLED, done)


@dataclass
class Estimation:
    """A fit in progress.

    Attributes:
        centre: (unknowns,) that of the prior of x.
        learned: (effects,) which standard deviations between series are fitted.
        reach: (unknowns,) how far a step of length 1 may move each; 0 for one that is held fixed.
        restricted: Whether the noise allows for the freedom that the shared unknowns have.
        tries: How many rungs its first solve may climb.
        loosest: Of the solver's tolerances.
        history: The cost per reading before each step.
        on_step: Is called before each step.
    """

    problem: EstimationProblem
    centre: Array
    learned: Array
    reach: Array
    stds: StandardDeviations
    point: Point
    converged: bool = False
    restricted: bool = True
    tries: int = RUNGS
    loosest: float = LOOSEST
    history: list[float] = field(default_factory=list)
    on_step: Callable[[], object] = lambda: None

    @classmethod
    def starting(cls, problem: EstimationProblem, x: Array, keeps_starts: bool = False) -> "Estimation":
        """Open starts begin at the first readings, unless it `keeps_starts`. One series alone has no effects."""
        system = problem.system
        coordinates = problem.coordinates
        read = np.unique(problem.series)
        own = problem.first_coordinates(x)
        x = x if keeps_starts else np.median(own[read], 0)
        if len(read) == 1 and len(problem.varied):
            problem = dataclasses.replace(problem, varied=problem.varied[:0])
        is_start = problem.varied >= len(system.parameters)
        prior = np.full(len(x), FLAT_PRIOR)
        channels = len(system.schema.channels)
        prior[system.weights] = FIRST_WEIGHT_STD
        between = np.where(is_start, VAGUE_START, FIRST_BETWEEN)
        log_degrees = np.full(channels, FIRST_LOG_DEGREES)
        return cls(
            problem=problem,
            centre=np.where(np.arange(len(x)) < system.weights.start, x, 0),
            learned=~is_start | (len(read) >= FEWEST_FOR_STARTS),
            reach=np.where(coordinates.linear & ~coordinates.bounded, LINEAR_REACH, 1.0),
            stds=StandardDeviations(np.ones(channels), between, prior, log_degrees),
            point=Point(x, (own - x)[:, problem.varied], np.empty(0), np.empty(0), 0),
        )

    @property
    def has_paths(self) -> bool:
        """Whether it has solved for all the readings of its problem."""
        return len(self.point.location) == len(self.problem.row)

    def normal(self, credit: Array | float = 1.0) -> Normal:
        """The Gauss-Newton form at the present point. Each cell's curvature has some `credit`."""
        return self.problem.normal(self.point, self.stds, self.centre, credit)

    def _tolerance(self) -> float:
        return tolerance(self.problem.system, self.stds.noise, self.loosest)

    def _solved(self, x: Array, effects: Array, tries: int, wanted: slice = slice(None)) -> Point:
        accuracy = Accuracy(self._tolerance(), self.point.rung, tries)
        return self.problem.at(x, effects, accuracy, wanted)

    def run(self, most: int = MOST_ITERATIONS, done: float = COST_TOLERANCE, bar: float = math.inf) -> None:
        """Alternate trust-region steps in the unknowns with updates of the standard deviations.

        It ends after `most` steps, or when a step promises less than `done` and the standard deviations have settled.
        It is given up when its pace would never bring the cost down to the `bar`.
        """
        self.loosest = LOOSEST_WHILE_ROUGH if done > CREEPING else LOOSEST
        self.converged = False
        solved_to = self._solve_again()
        progress = _Progress(std_change=self._update_stds(is_near=False))
        secant = Secant(np.zeros((len(self.reach), len(self.reach))))

        for _ in range(most):
            self.on_step()
            if self._tolerance() < solved_to:  # The noise has shrunk, so the solver's error must too.
                solved_to = self._solve_again()
            before = self.point
            normal = self.normal()
            cost = float(normal.cost.sum() + normal.penalty)
            self.history.append(cost / len(self.problem.row))
            region = normal._replace(hessian=secant.added_to(normal.hessian)).trust_region(self.reach)
            promised = region.step(FIRST_RADIUS).promise

            if progress.has_ended(promised, done):
                # A trust region that has collapsed far from the optimum is a failure.
                self.converged = promised < NEAR_OPTIMUM or progress.radius >= LEAST_RADIUS or self._fits_exactly()
                return
            if cost - bar > PACES_TO_BAR * progress.recent_fall() + NEAR_OPTIMUM:
                return

            if promised < done:
                fall = 0.0  # Only the standard deviations have yet to settle.
            else:
                fall, progress.radius = self._step(region, cost, progress.radius)
            progress.falls.append(fall)
            if 0 < fall < NEAR_OPTIMUM and not len(self.problem.varied):
                secant = self._learned(secant, before, normal, fall)
            progress.std_change = self._update_stds(is_near=min(progress.falls) < NEAR_OPTIMUM)

    def _solve_again(self) -> float:
        """Solve at the present point, to the tolerance that the noise now asks for. Gives that tolerance."""
        self.point = self._solved(self.point.x, self.point.effects, self.tries)
        return self._tolerance()

    def _fits_exactly(self) -> bool:
        return bool(likeliest.scatter(self.problem.system.schema.channels, self.stds.noise).min() < EXACT_NOISE)

    def _step(self, region: TrustRegion, cost: float, radius: float) -> tuple[float, float]:
        """Take the longest step that lowers the `cost`. Gives the fall, and the radius for the next step.

        The radius follows the usual rule (Nocedal and Wright, algorithm 4.1): it shrinks if a step brings under a
        quarter of its promise, and doubles if it brings over three quarters. A step that the solver cannot follow is a
        bad one.
        """
        while radius >= LEAST_RADIUS:
            step = region.step(radius)
            fall = -math.inf
            try:
                tries = 2 if self.point.rung == 0 else 1
                move = self._bent(region, step, tries) if radius < CURVED and step.damping else step.move
                tried = self._solved(self.point.x + move, self.point.effects + step.effects, tries)
                fall = cost - self.problem.cost(tried, self.stds, self.centre)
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

    def _bent(self, region: TrustRegion, step: TrustRegionStep, tries: int) -> Array:
        """The move that follows a curved valley, by geodesic acceleration (Transtrum and Sethna 2012)."""
        if len(self.problem.varied):
            return step.move
        point = self.point
        ahead = self._solved(point.x + step.move, point.effects, tries, wanted=slice(0)).location
        bend = ahead - point.location - point.jacobian @ step.move
        curvature = self.problem.misfits(point.location, self.stds).curvature
        correction = region.correction(step, (curvature * bend) @ point.jacobian)
        return step.move if correction is None else step.move + correction

    def _learned(self, secant: Secant, before: Point, normal: Normal, fall: float) -> Secant:
        """What a step has shown of the missing curvature. It began at the point `before`, which has that `normal`."""
        move = self.point.x - before.x
        derivative = self.problem.misfits(self.point.location, self.stds).derivative
        gradient = derivative @ self.point.jacobian + (self.point.x - self.centre) / self.stds.prior**2
        promise = -move @ (normal.gradient + normal.hessian @ move / 2)
        turning = derivative @ (self.point.jacobian - before.jacobian)
        return secant.updated(move, gradient - normal.gradient, turning, promise - fall)

    def run_early_stages(self) -> None:
        """Fit ever longer beginnings of the series, so that no path has to be right for long before it can be."""
        whole = self.problem
        prior = self.stds.prior
        learned = self.learned
        self.stds = self.stds._replace(prior=np.minimum(prior, 1.0))
        self.learned = np.zeros_like(learned)
        try:
            for share in STAGE_SHARES:
                self.problem = whole.early(share)
                if len(self.problem.row) > len(whole.system.names) + np.size(self.point.effects):
                    self.run(EARLY_ITERATIONS, NEAR_OPTIMUM / 10)
        finally:
            prior = np.where(np.arange(len(prior)) < whole.system.weights.start, prior, self.stds.prior)
            self.problem, self.stds, self.learned = whole, self.stds._replace(prior=prior), learned

    def _update_stds(self, is_near: bool) -> float:
        """Update the noise and, if the unknowns are near their best, the others. Gives the largest change of a log."""
        old = self.stds
        problem = self.problem
        point = self.point
        if not is_near:
            noise = likeliest.best_noise(problem, point.location, old, np.zeros(len(point.location)))
            self.stds = old._replace(noise=noise)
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
        self.stds = new
        ratios = [new.noise / old.noise, new.between / old.between, (new.prior / old.prior) ** PRIOR_IMPORTANCE]
        return float(np.abs(np.log(np.concatenate(ratios))).max())

    def misfit(self) -> float:
        """Minus the log-likelihood of the readings on the model's scale, with the effects integrated out."""
        normal = self.normal()
        between = self.stds.between
        widths = np.linalg.slogdet(normal.effect_hessian * np.outer(between, between))[1]
        return float(normal.cost.sum() + 0.5 * widths.sum())
