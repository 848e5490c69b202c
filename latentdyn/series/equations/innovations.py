"""Maximum likelihood for equations with process noise, by Fisher scoring on the Kalman filter's innovations."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from latentdyn.errors import SolverError
from latentdyn.series.equations.coordinates import Coordinates
from latentdyn.series.equations.linearised import Smoother
from latentdyn.statespace import estimate

Array = np.ndarray
NUDGE = 1e-5  # of a coordinate, for the slopes of the innovations
DONE, SETTLED = 1e-4, 1e-2  # falls in the misfit: at which a search ends, and at which the path is not smoothed again
MOST_ROUNDS, MOST_ITERATIONS = 15, 60
FLAT, WIDE = 1e-6, 1e-2  # the curvatures that keep unseen parameters, and the logs of vanished noises, finite


class Curvature(NamedTuple):
    """Minus the log-likelihood, its `gradient` (free,), and the Fisher `information` (free, free)."""

    misfit: float
    gradient: Array
    information: Array

    def promise(self) -> float:
        """The fall in the misfit that a full step would bring."""
        return float(self.gradient @ np.linalg.solve(self.information, self.gradient)) / 2


@dataclass(frozen=True)
class InnovationFit:
    """A fit at one `point`, which holds the parameters' coordinates and the logs of the diffusions and of the noises.

    `x` (unknowns,) supplies the coordinates of the open starts, about which their vague prior is centred.
    """

    smoother: Smoother
    coordinates: Coordinates
    x: Array
    point: Array
    path: Array
    converged: bool = False
    history: tuple[float, ...] = ()

    @property
    def parameters(self) -> int:
        """How many entries of the point are parameters."""
        return len(self.smoother.stepper.system.parameters)

    def parts(self, point: Array) -> tuple[Array, Array, Array]:
        """The coordinates (unknowns,), the diffusions (states,) and the noises (channels,) at a point."""
        diffusion, noise = np.split(np.exp(point[self.parameters :].clip(-25, 25)), [self.path.shape[1]])
        return np.append(point[: self.parameters], self.x[self.parameters :]), diffusion, noise

    def curvature(self, point: Array) -> Curvature:
        """The likelihood about a point, with the equations linearised about the present path."""
        points = [
            self.parts(nudged) for nudged in point + NUDGE * np.vstack([np.zeros(len(point)), np.eye(len(point))])
        ]
        values = self.coordinates.values(np.array([x for x, _, _ in points[: 1 + self.parameters]]))
        about, runs = self.smoother.linearised(values, self.path), []
        for number, (_, diffusion, noise) in enumerate(points):
            runs.append(estimate(*self.smoother.model(about, number if number < len(values) else 0, diffusion, noise)))
        error, variance, exact = runs[0].error, runs[0].error_variance, self.smoother.cells[2].censoring == 0
        by_error = np.array([run.error - error for run in runs[1:]]) / NUDGE
        by_log_variance = np.log([run.error_variance / variance for run in runs[1:]]) / NUDGE
        pull = runs[0].score / np.sqrt(variance)
        gradient = by_error @ pull + by_log_variance @ (exact - pull * error) / 2
        information = by_error / variance @ by_error.T + by_log_variance * exact @ by_log_variance.T / 2
        floor = np.where(np.arange(len(point)) < self.parameters, FLAT, WIDE)
        if not np.isfinite(runs[0].misfit + information.sum()):
            raise SolverError("the filter diverged; check the equations, their starting values and states=")
        return Curvature(runs[0].misfit, gradient, information * (1 + 1e-10 * np.eye(len(point))) + np.diag(floor))

    def with_smoothed_path(self) -> "InnovationFit":
        """The fit with the likeliest path at its point."""
        x, diffusion, noise = self.parts(self.point)
        return dataclasses.replace(
            self, path=self.smoother.smoothed(self.coordinates.values(x), diffusion, noise, self.path)
        )

    def optimised(self, fixed: int | None = None) -> "InnovationFit":
        """The fit at the likeliest point, with one entry `fixed` if given. Searching and smoothing take turns."""
        fit, free = self, np.arange(len(self.point)) != fixed
        for _ in range(MOST_ROUNDS):
            fit = fit.with_smoothed_path()
            point, before, after = fit.searched(free)
            settled = before.misfit - after.misfit < SETTLED
            fit = dataclasses.replace(
                fit, point=point, converged=settled and after.promise() < 1, history=(*fit.history, after.misfit)
            )
            if settled:
                break
        return fit

    def searched(self, free: Array) -> tuple[Array, Curvature, Curvature]:
        """The best point about the present path, by SciPy's trust region, and the curvatures before and after."""
        known: dict[bytes, Curvature] = {}

        def at(entries: Array) -> Curvature:
            if entries.tobytes() not in known:
                point = self.point.copy()
                point[free] = entries
                try:
                    misfit, gradient, information = self.curvature(point)
                    known[entries.tobytes()] = Curvature(misfit, gradient[free], information[np.ix_(free, free)])
                except SolverError:
                    if not known:
                        raise
                    known[entries.tobytes()] = Curvature(1e100, np.ones(free.sum()), np.eye(free.sum()))
            return known[entries.tobytes()]

        def stop_if_done(intermediate_result: Any) -> None:
            if at(intermediate_result.x).promise() < DONE:
                raise StopIteration

        options, point = {"maxiter": MOST_ITERATIONS, "max_trust_radius": 2.0}, self.point.copy()
        if at(point[free]).promise() >= DONE:
            derivatives = {"jac": lambda entries: at(entries).gradient, "hess": lambda entries: at(entries).information}
            search = optimize.minimize(
                lambda entries: at(entries).misfit,
                point[free],
                method="trust-exact",
                callback=stop_if_done,
                options=options,
                **derivatives,
            )
            point[free] = search.x
        return point, at(self.point[free]), at(point[free])
