"""`EstimationProblem`: the likelihood of the solved paths, and its linearisation.

The unknowns of series i are x, with `effects[i]` added to those that differ between series. The effects have a Gaussian
prior. Derivatives are finite differences between solutions that share the solver's steps.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from latentdyn.data.panel import Observed, Panel, Query
from latentdyn.errors import SolverError
from latentdyn.models.fields.stated.coordinates import Coordinates
from latentdyn.models.fields.stated.densities import Densities, Misfits
from latentdyn.models.fields.stated.flow import Accuracy, Flow
from latentdyn.models.fields.stated.normal import Normal
from latentdyn.models.fields.stated.system import System

Array = np.ndarray
Reader = Callable[[Array, Accuracy], tuple[Array, int]]
UNKNOWN_DIFFERENCE = 1e-6  # the step of the finite differences in the unknowns
LONGEST_STEP = 1.5  # in any coordinate that moves a quantity by factors
BLOWN_UP_LOCATION = 1e12  # on the model's scale; a path that goes further has blown up, and its squares could overflow


class StandardDeviations(NamedTuple):
    """Standard deviations: of the `noise` (channels,), `between` series (effects,), and of x's prior (unknowns,).

    `log_degrees` (channels,) gives the tails of a Student-t's noise.
    """

    noise: Array
    between: Array
    prior: Array
    log_degrees: Array


class Point(NamedTuple):
    """The paths at `x` (unknowns,) and `effects` (series, effects), found by a `rung` of the solvers' ladder.

    `location` (cells,) is on the model's scale, and `jacobian` (cells, unknowns) holds its derivatives.
    """

    x: Array
    effects: Array
    location: Array
    jacobian: Array
    rung: int


@dataclass(frozen=True, eq=False)
class EstimationProblem:
    """The readings in the panel's cells at `row` and `channel` (cells,), which are sorted by row.

    The unknowns at the places `varied` have an effect in each series.
    """

    system: System
    coordinates: Coordinates
    panel: Panel
    flow: Flow
    row: Array
    channel: Array
    varied: Array

    @classmethod
    def of(cls, system: System, coordinates: Coordinates, panel: Panel, flow: Flow) -> "EstimationProblem":
        """All readings of the panel, but for increments that have no previous row."""
        row, channel = np.nonzero(panel.is_counted())
        return cls(system, coordinates, panel, flow, row, channel, system.varied)

    def early(self, share: float) -> "EstimationProblem":
        """Only the first `share` of each series' rows."""
        first = self.panel.offsets[self.series]
        rows = np.diff(self.panel.offsets)[self.series]
        keep = self.row - first < np.maximum(share * rows, 3)
        return dataclasses.replace(self, row=self.row[keep], channel=self.channel[keep])

    @cached_property
    def series(self) -> Array:
        """The series of each cell."""
        return self.panel.series[self.row]

    @cached_property
    def observed(self) -> Observed[Array]:
        """The readings."""
        return self.panel.observed(self.row, self.channel)

    @cached_property
    def densities(self) -> Densities:
        """Their likelihood."""
        return Densities(self.system.schema.channels, self.channel, self.observed)

    @cached_property
    def _summing(self) -> sparse.csr_array:
        cells = np.arange(len(self.row))
        return sparse.csr_array((np.ones(len(cells)), (self.series, cells)), (len(self.panel.offsets) - 1, len(cells)))

    def by_series(self, values: Array) -> Array:
        """The sums (series, ...) of values (cells, ...)."""
        shape = (len(self.panel.offsets) - 1, *values.shape[1:])
        if not values.size:
            return np.zeros(shape)
        if values.ndim == 1:
            return np.bincount(self.series, values, shape[0])
        return (self._summing @ values.reshape(len(values), -1)).reshape(shape)

    def series_coordinates(self, x: Array, effects: Array) -> Array:
        """Each series' unknowns (..., series, unknowns), from x (..., unknowns) and effects (..., series, effects)."""
        by_series = np.repeat(x[..., None, :], effects.shape[-2], -2)
        by_series[..., self.varied] += effects
        return by_series

    def reader(self, query: Query) -> Reader:
        """The function that gives the locations (variants, queries, channels) at some queries, and the solver's rung.

        It takes the values (variants, series, unknowns). An increment is the difference of two signals.
        """
        system = self.system
        segments = self.flow.segments
        count = len(query.time)
        starts = [times.previous(query.series, query.time) for times in self.panel.periods.values()]
        if query.since is not None:
            starts = [np.where(np.isnan(query.since), start, query.since) for start in starts]
        series = np.tile(query.series, 1 + len(starts))
        time = np.concatenate([query.time, *starts])
        solution = self.flow.at(series, time)
        owners = series if system.reads_functions and len(segments.first) > 1 else series[:1]

        def locations(values: Array, accuracy: Accuracy) -> tuple[Array, int]:
            states, rung = solution(values, system.first_states(self.panel, segments, values), accuracy)
            signals = system.signals(values[:, owners], segments, series, time, states)
            for number, column in enumerate(self.panel.periods, 1):
                signals[:, :count, column] -= signals[:, number * count : (number + 1) * count, column]
            return system.locations(signals[:, :count]), rung

        return locations

    def linearised(
        self, reader: Reader, x: Array, effects: Array, accuracy: Accuracy, wanted: Array | slice
    ) -> tuple[Array, Array, int]:
        """Locations (queries, channels), their `wanted` derivatives (queries, channels, unknowns), and the rung."""
        perturbations = np.concatenate([np.zeros((1, len(x))), UNKNOWN_DIFFERENCE * np.eye(len(x))[wanted]])
        values = self.coordinates.values(self.series_coordinates(x, effects) + perturbations[:, None])
        locations, rung = reader(values, accuracy._replace(are_near=True))
        if not np.abs(locations).max(initial=0) < BLOWN_UP_LOCATION:
            raise SolverError("the solution grows far beyond all readings; check the sizes and the signs of the rates")
        jacobian = np.zeros((*locations.shape[1:], len(x)))
        jacobian[..., wanted] = (locations[1:] - locations[0]).transpose(1, 2, 0) / UNKNOWN_DIFFERENCE
        return locations[0], jacobian, rung

    @cached_property
    def _of_cells(self) -> tuple[Reader, Array]:
        """The reader of the rows that have a cell, and each cell's place among those."""
        rows, place = np.unique(self.row, return_inverse=True)
        return self.reader(Query(self.panel.series[rows], self.panel.time[rows])), place

    def at(self, x: Array, effects: Array, accuracy: Accuracy, wanted: Array | slice = slice(None)) -> Point:
        """Solve for all cells, with derivatives in the `wanted` unknowns."""
        reader, place = self._of_cells
        locations, jacobian, rung = self.linearised(reader, x, effects, accuracy, wanted)
        return Point(x, effects, locations[place, self.channel], jacobian[place, self.channel], rung)

    def misfits(self, location: Array, stds: StandardDeviations) -> Misfits:
        """Those of the cells about their `location` (cells,)."""
        return self.densities(location, stds.noise, stds.log_degrees)

    def misses(self, location: Array, stds: StandardDeviations) -> Array:
        """How far each reading (cells,) lies from its `location`, in standard deviations of the noise."""
        _, derivative, curvature = self.misfits(location, stds)
        counted = np.array([bool(channel.log_rate[1]) for channel in self.system.schema.channels])[self.channel]
        offset = (self.observed.value - location) / np.hypot(stds.noise[self.channel], self.observed.error)
        offset = np.where(offset * self.observed.censoring < 0, 0, offset)
        return np.abs(np.where(counted, derivative / np.sqrt(curvature + 1), offset))

    def cost(self, point: Point, stds: StandardDeviations, centre: Array) -> float:
        """Minus the log density of the readings, the effects and x, whose prior has the `centre` (unknowns,)."""
        priors = ((point.effects / stds.between) ** 2).sum() + (((point.x - centre) / stds.prior) ** 2).sum()
        return float(self.misfits(point.location, stds).misfit.sum() + priors / 2)

    def normal(self, point: Point, stds: StandardDeviations, centre: Array, credit: Array | float = 1.0) -> Normal:
        """The Gauss-Newton form of the `cost`. Each cell's curvature has some `credit`."""
        misfit, derivative, curvature = self.misfits(point.location, stds)
        effect_jacobian = point.jacobian[:, self.varied]
        weighted = (credit * curvature)[:, None] * point.jacobian
        cross = self.by_series(effect_jacobian[:, :, None] * weighted[:, None])
        precision = stds.prior**-2.0
        offset = point.x - centre
        return Normal(
            cost=self.by_series(misfit) + 0.5 * ((point.effects / stds.between) ** 2).sum(1),
            penalty=0.5 * float(precision @ offset**2),
            gradient=derivative @ point.jacobian + precision * offset,
            hessian=point.jacobian.T @ weighted + np.diag(precision),
            effect_gradient=self.by_series(derivative[:, None] * effect_jacobian) + point.effects / stds.between**2,
            effect_hessian=cross[:, :, self.varied] + np.diag(stds.between**-2.0),
            cross=cross,
            residual=-derivative / np.sqrt(curvature + 1e-300),
        )

    def first_coordinates(self, x: Array) -> Array:
        """Each series' unknowns (series, unknowns), with an open start at its state's early first reading."""
        system = self.system
        offsets = self.panel.offsets
        values = np.tile(self.coordinates.values(x), (len(offsets) - 1, 1))
        is_moved = np.zeros(values.shape, bool)
        for column, state in reversed(system.read_states.items()):
            if state in system.open_starts:
                cells = np.flatnonzero(self.channel == column)
                series, first = np.unique(self.series[cells], return_index=True)
                rows = self.row[cells[first]]
                place = len(system.parameters) + system.open_starts.index(state)
                early = rows - offsets[series] <= 0.25 * np.diff(offsets)[series]
                read = system.schema.channels[column].decode(self.panel.values[rows, column])
                values[series[early], place] = read[early]
                is_moved[series[early], place] = True
        return np.where(is_moved, self.coordinates.of(values), x)

    def _merged(self, is_first: Array, first: Point, second: Point) -> Point:
        """The paths of the `first` point in the series (series,) where it `is_first`, and else those of the second."""
        cells = is_first[self.series]
        return first._replace(
            effects=np.where(is_first[:, None], first.effects, second.effects),
            location=np.where(cells, first.location, second.location),
            jacobian=np.where(cells[:, None], first.jacobian, second.jacobian),
        )

    def _first_point(self, x: Array, stds: StandardDeviations, accuracy: Accuracy) -> Point:
        """Each series starts at its first readings or as fitted, whichever is likelier. Noise may spoil the first."""
        as_read = (self.first_coordinates(x) - x)[:, self.varied]
        points = []
        if as_read.any():
            with contextlib.suppress(SolverError):
                points.append(self.at(x, as_read, accuracy, self.varied))
        try:
            points.append(self.at(x, np.zeros_like(as_read), accuracy, self.varied))
        except SolverError:
            if not points:
                raise
        first, last = (self.normal(point, stds, x).cost for point in (points[0], points[-1]))
        return self._merged(first <= last, points[0], points[-1])

    def best_effects(
        self, x: Array, stds: StandardDeviations, accuracy: Accuracy, most: int = 40
    ) -> tuple[Point, Normal]:
        """The likeliest effects for a fixed x. Each series has its own damping, so none depends on another."""
        varied = self.varied
        point = self._first_point(x, stds, accuracy)
        normal = self.normal(point, stds, x)
        damping = np.full(len(point.effects), 1e-3)
        for _ in range(most * bool(len(varied))):
            damped = normal.effect_hessian * (1 + damping[:, None, None] * np.eye(len(varied)))
            move = -np.linalg.solve(damped, normal.effect_gradient[..., None])[..., 0]
            if -(move * normal.effect_gradient).sum(1).min(initial=0) < 1e-5:
                break
            move /= np.maximum(np.abs(move).max(1, keepdims=True) / LONGEST_STEP, 1)
            try:
                tried = self.at(x, point.effects + move, accuracy._replace(rung=point.rung), varied)
            except SolverError:
                damping = 10 * damping + 1
                continue
            better = self.normal(tried, stds, x).cost <= normal.cost
            point = self._merged(better, tried, point)
            damping = damping * np.where(better, 0.2, 10)
            normal = self.normal(point, stds, x)
        point = self.at(x, point.effects, accuracy._replace(rung=point.rung))
        return point, self.normal(point, stds, x)
