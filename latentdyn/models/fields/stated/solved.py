"""`EquationPosterior`: fitted equations without process noise, given readings."""

import dataclasses
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from latentdyn.data.panel import Query
from latentdyn.data.records import Records
from latentdyn.errors import SolverError, warn
from latentdyn.models.base import Paths, Posterior, Predicted, Sampling, white_noise
from latentdyn.models.fields.stated.estimation import tolerance
from latentdyn.models.fields.stated.flow import Accuracy, Flow
from latentdyn.models.fields.stated.inference import EstimationProblem, Point
from latentdyn.models.fields.stated.normal import Normal, inverse

Array = np.ndarray
EARLY_READINGS = 3  # of a series, from which its effects are first inferred
FAR_FROM_PATH = 6.0  # in standard deviations of the noise
UNUSED_INCREMENT = "an increment in a series' first row has no start, and is not used; add an empty row before it"
SOLVED_STATES = 20_000_000  # draws times queries times states in one solve


class EquationPosterior(Posterior):
    """Solutions for draws of the unknowns, with each series' effects inferred from its own readings."""

    @property
    def accuracy(self) -> Accuracy:
        """How precisely the equations are solved."""
        return Accuracy(min(tolerance(self.model.system, self.model.stds.noise), 1e-6), self.model.rung)

    @cached_property
    def flow(self) -> Flow:
        """The solver on the panel's drive."""
        return self.model.system.flow(self.panel, self.solver, self.evaluations)

    @cached_property
    def problem(self) -> EstimationProblem:
        """The panel's readings."""
        return EstimationProblem.of(self.model.system, self.model.coordinates, self.panel, self.flow)

    @cached_property
    def likeliest(self) -> tuple[EstimationProblem, Point, Normal]:
        """The likeliest effects of each series of the panel, given its own readings."""
        problem = self.problem
        if len(problem.row) and len(self.model.system.varied):
            return problem, *problem.best_effects(self.model.x, self.model.stds, self.accuracy)
        problem = dataclasses.replace(problem, row=problem.row[:0], channel=problem.channel[:0])
        effects = np.zeros((len(self.panel.offsets) - 1, len(self.model.system.varied)))
        point = Point(self.model.x, effects, np.empty(0), np.empty((0, len(self.model.x))), self.model.rung)
        return problem, point, problem.normal(point, self.model.stds, self.model.x)

    def doubts(self, records: Records) -> Iterator[str]:
        """Also whether a series lies far from every solution that its declared start allows."""
        yield from super().doubts(records)
        problem = self.problem
        point = self.likeliest[1]
        if len(problem.row) < np.isfinite(self.panel.values).sum():
            yield UNUSED_INCREMENT
        if not len(problem.row):
            return
        if not len(point.location):
            point = problem.at(self.model.x, point.effects, self.accuracy, np.empty(0, int))
        misses = pd.Series(problem.misses(point.location, self.model.stds))
        by_series = misses.groupby([problem.series, problem.channel])
        early = by_series.head(EARLY_READINGS)
        at_start = early.groupby([problem.series[early.index], problem.channel[early.index]]).median()
        miss = np.maximum(by_series.median(), at_start.where(by_series.size() > 1, at_start / 2))
        if miss.max() > FAR_FROM_PATH:
            series, column = miss.idxmax()
            yield (
                f"{self.model.schema.channels[column].name!r} of series {str(records.names[series])!r} lies "
                f"{miss.max():.0f} standard deviations from the fitted equations' path, which its results follow; "
                "check the starts, as in initial=, and the inputs, or leave the start open"
            )

    def _solutions(self, query: Query, noise: Array) -> Predicted:
        """One component (draws, queries, channels) for each row of normal `noise` (draws, unknowns + effects)."""
        problem, point, normal = self.likeliest
        effect_covariance = inverse(normal.effect_hessian)
        moves = noise[:, : len(self.model.x)] @ self.model.root().T
        offsets = np.einsum("sef,df->dse", np.linalg.cholesky(effect_covariance), noise[:, len(self.model.x) :])
        offsets -= np.einsum("seu,du->dse", effect_covariance @ normal.cross, moves)
        size = len(noise) * (len(query.time) + len(self.panel.drive.time)) * len(self.model.system.sizes)
        pieces = np.array_split(np.arange(len(noise)), math.ceil(size / SOLVED_STATES))
        reader = problem.reader(query)
        for share in (1.0, 0.5, 0.25):
            coordinates = problem.series_coordinates(self.model.x + share * moves, point.effects + share * offsets)
            values = self.model.values(coordinates)
            accuracy = self.accuracy
            try:
                locations = [reader(values[k], accuracy)[0] for k in pieces if len(k)]
                break
            except SolverError:
                if share == 0.25:
                    raise
                warn("the equations cannot be solved for all plausible parameters, so the intervals are too narrow")
        location = np.concatenate(locations)
        variance = np.broadcast_to(self.model.noise_variance(), location.shape)
        return Predicted(np.full(location.shape, 1 / len(noise)), location, variance, variance)

    def marginals(self, query: Query) -> Predicted:
        return (
            self._solutions(query, self.model.noise)
            if query.origin is None
            else self._from_the_past(query.series, query.time, query.origin)
        )

    def expected(self, query: Query) -> Predicted:
        return self._solutions(query, np.zeros_like(self.model.noise[:1]))

    def _from_the_past(self, series: Array, time: Array, origin: Array) -> Predicted:
        """Each series' effects are updated reading by reading, in the model linearised about its likeliest path."""
        problem, point, _ = self.likeliest
        varied = self.model.system.varied
        reader = problem.reader(Query(series, time))
        location, jacobian, _ = problem.linearised(reader, self.model.x, point.effects, self.accuracy, slice(None))
        _, derivative, curvature = problem.misfits(point.location, self.model.stds)
        effect_jacobian = point.jacobian[:, varied]
        right_side = curvature * (effect_jacobian * point.effects[problem.series]).sum(1) - derivative
        first = np.searchsorted(problem.row, self.panel.offsets[series])
        stop = np.searchsorted(problem.row, self.panel.first_after(series, origin))

        def earlier(terms: Array) -> Array:
            totals = np.concatenate([np.zeros((1, *terms.shape[1:])), terms.cumsum(0, np.longdouble)])
            return (totals[stop] - totals[first]).astype(float)

        cross = earlier(curvature[:, None, None] * effect_jacobian[:, :, None] * point.jacobian[:, None])
        covariance = np.linalg.inv(cross[..., varied] + np.diag(self.model.stds.between**-2.0))
        effects = (
            np.einsum("qef,qf->qe", covariance, earlier(right_side[:, None] * effect_jacobian)) - point.effects[series]
        )
        total = jacobian - jacobian[..., varied] @ covariance @ cross
        unsure = ((jacobian[..., varied] @ covariance) * jacobian[..., varied]).sum(2) + (
            (total @ self.model.covariance) * total
        ).sum(2)
        location = location + np.einsum("qce,qe->qc", jacobian[..., varied], effects)
        white = self.model.noise_variance()
        return Predicted(*(part[None] for part in np.broadcast_arrays(1.0, location, unsure + white, white)))

    def paths(self, query: Query, sampling: Sampling) -> Paths:
        solved = self._solutions(query, sampling.rng.standard_normal((sampling.paths, self.model.noise.shape[1])))
        drawn = Predicted(*(part[None] for part in solved._replace(weight=sampling.paths * solved.weight)))
        return Paths(drawn, special.ndtr(white_noise(query, solved.location.shape, sampling.rng)))

    def states(self, query: Query) -> Array:
        problem, point, _ = self.likeliest
        values = self.model.values(problem.series_coordinates(self.model.x, point.effects))[None]
        starts = self.model.system.first_states(self.panel, self.flow.segments, values)
        return self.flow.at(query.series, query.time)(values, starts, self.accuracy).states[0]
