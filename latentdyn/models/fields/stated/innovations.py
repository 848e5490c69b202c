"""Maximum likelihood for equations with process noise, by Fisher scoring on the Kalman filter's innovations."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from latentdyn.errors import SolverError
from latentdyn.models.fields.stated.coordinates import Coordinates
from latentdyn.models.fields.stated.inference import LONGEST_STEP
from latentdyn.models.fields.stated.linearised import Linearised, Smoother
from latentdyn.models.fields.stated.standard_deviations import held_to_error_bars
from latentdyn.models.newton import Quadratic, minimised
from latentdyn.statespace import estimate

Array = np.ndarray
INNOVATION_DIFFERENCE = 1e-5  # the step in a coordinate, for the Jacobian of the innovations
INNOVATION_TOLERANCE = 1e-4  # in nats; a search ends when a step gains less
RELINEARISING_TOLERANCE = 1e-2  # in nats; after a round that gains less, the path is not smoothed again
MOST_ROUNDS = 15  # of smoothing the path and fitting about it
ITERATIONS_PER_ROUND = 60  # the most
PARAMETER_RIDGE = 1e-6  # the curvature that keeps a parameter finite of which the data say nothing
LOG_NOISE_RIDGE = 1e-2  # the curvature that keeps the log of a vanished noise finite


@dataclass(frozen=True)
class InnovationFit:
    """A fit at one `point`, which holds the parameters' coordinates and the logs of the diffusions and of the noises.

    `x` (unknowns,) supplies the coordinates of the open starts, about which their vague prior is centred.
    `on_step` is called each time that the likelihood is linearised.
    """

    smoother: Smoother
    coordinates: Coordinates
    x: Array
    point: Array
    path: Array
    converged: bool = False
    history: tuple[float, ...] = ()
    on_step: Callable[[], object] = lambda: None

    @property
    def parameters(self) -> int:
        """How many entries of the point are parameters."""
        return len(self.smoother.stepper.system.parameters)

    @property
    def floor(self) -> Array:
        """The least curvature in each entry of the point."""
        return np.where(np.arange(len(self.point)) < self.parameters, PARAMETER_RIDGE, LOG_NOISE_RIDGE)

    def linearised(self) -> Linearised:
        """The equations about the present path, at the present point."""
        return self.smoother.linearised(self.coordinates.values(self.parts(self.point)[0])[None], self.path)

    def parts(self, point: Array) -> tuple[Array, Array, Array]:
        """The coordinates (unknowns,), the diffusions (states,) and the noises (channels,) at a point."""
        diffusion, noise = np.split(np.exp(point[self.parameters :].clip(-25, 25)), [self.path.shape[1]])
        noise = held_to_error_bars(self.smoother.stepper.system.schema.channels, noise)
        return np.append(point[: self.parameters], self.x[self.parameters :]), diffusion, noise

    def curvature(self, point: Array) -> Quadratic:
        """The likelihood about a point, with the equations linearised about the present path."""
        self.on_step()
        points = [
            self.parts(perturbed)
            for perturbed in point + INNOVATION_DIFFERENCE * np.vstack([np.zeros(len(point)), np.eye(len(point))])
        ]
        values = self.coordinates.values(np.array([x for x, _, _ in points[: 1 + self.parameters]]))
        about = self.smoother.linearised(values, self.path)
        runs = []
        for number, (_, diffusion, noise) in enumerate(points):
            runs.append(estimate(*self.smoother.model(about, number if number < len(values) else 0, diffusion, noise)))
        error = runs[0].error
        variance = runs[0].error_variance
        exact = self.smoother.cells[2].censoring == 0
        by_error = np.array([run.error - error for run in runs[1:]]) / INNOVATION_DIFFERENCE
        by_log_variance = np.log([run.error_variance / variance for run in runs[1:]]) / INNOVATION_DIFFERENCE
        scaled_innovation = runs[0].score / np.sqrt(variance)
        gradient = by_error @ scaled_innovation + by_log_variance @ (exact - scaled_innovation * error) / 2
        information = by_error / variance @ by_error.T + by_log_variance * exact @ by_log_variance.T / 2
        if not np.isfinite(runs[0].misfit + information.sum()):
            raise SolverError("the filter diverged; check the equations, their starting values and states=")
        return Quadratic(runs[0].misfit, gradient, information * (1 + 1e-10 * np.eye(len(point))) + np.diag(self.floor))

    def with_smoothed_path(self) -> "InnovationFit":
        """The fit with the likeliest path at its point."""
        x, diffusion, noise = self.parts(self.point)
        return dataclasses.replace(
            self, path=self.smoother.smoothed(self.coordinates.values(x), diffusion, noise, self.path)
        )

    def optimised(self, fixed: int | None = None, done: float = INNOVATION_TOLERANCE) -> "InnovationFit":
        """The fit at the likeliest point, with one entry `fixed` if given. Searching and smoothing take turns.

        A search ends when a step promises less than `done`.
        """
        fit = self
        free = np.arange(len(self.point)) != fixed
        for _ in range(MOST_ROUNDS):
            try:
                smoothed = fit.with_smoothed_path()
                point, before, after = smoothed.searched(free, done)
            except SolverError:
                if fit is self:
                    raise
                break
            settled = before.cost - after.cost < max(RELINEARISING_TOLERANCE, 10 * done)
            fit = dataclasses.replace(
                smoothed, point=point, converged=settled and after.promise() < 1, history=(*fit.history, after.cost)
            )
            if settled:
                break
        return fit

    def searched(self, free: Array, done: float) -> tuple[Array, Quadratic, Quadratic]:
        """The best point about the present path, and the likelihood's forms before and after."""
        point = self.point.copy()
        before = self.curvature(self.point)

        def at(entries: Array) -> Quadratic:
            point[free] = entries
            try:
                misfit, gradient, information = before if (point == self.point).all() else self.curvature(point)
            except SolverError:
                return before._replace(cost=np.inf)
            return Quadratic(misfit, gradient[free], information[np.ix_(free, free)])

        best, after = minimised(at, point[free], tolerance=done, iterations=ITERATIONS_PER_ROUND, longest=LONGEST_STEP)
        point[free] = best
        return point, before, after
