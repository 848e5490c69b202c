"""The likelihood of the solved paths, linearised, and the likeliest unknowns by the Levenberg-Marquardt method.

The unknowns of series i are x, with `effects[i]` added to those that differ between series. The effects have a Gaussian
prior. Each series' are eliminated from the normal equations by themselves, so a step costs linear time in the series.
"""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, sparse

from latentdyn.data.panel import Observed, Panel, Query
from latentdyn.errors import SolverError
from latentdyn.models.fields.stated.coordinates import Coordinates
from latentdyn.models.fields.stated.solution import Accuracy, solve
from latentdyn.models.fields.stated.system import System
from latentdyn.models.likelihood import ChannelLikelihood
from latentdyn.solver_settings import Evaluations

Array = np.ndarray
NUDGE = 1e-6  # the step of the finite differences
LONGEST_STEP = 1.5  # in any coordinate that moves a quantity by factors


class Spreads(NamedTuple):
    """Standard deviations: of the `noise` (channels,), `between` series (effects,), and of x's prior (unknowns,)."""

    noise: Array
    between: Array
    prior: Array


class Point(NamedTuple):
    """The paths at `x` (unknowns,) and `effects` (series, effects), found by a `rung` of the solvers' ladder.

    `location` (cells,) is on the model's scale, and `slopes` (cells, unknowns) holds its derivatives.
    """

    x: Array
    effects: Array
    location: Array
    slopes: Array
    rung: int


class Normal(NamedTuple):
    """The Gauss-Newton form of the `cost` (series,), to which the prior of x adds its `penalty`.

    Attributes:
        gradient: (unknowns,) with its `hessian` (unknowns, unknowns).
        effect_gradient: (series, effects) with its `effect_hessian` (series, effects, effects).
        cross: (series, effects, unknowns).
        residual: (cells,) in standard deviations.
    """

    cost: Array
    penalty: float
    gradient: Array
    hessian: Array
    effect_gradient: Array
    effect_hessian: Array
    cross: Array
    residual: Array

    def eliminated(self, damping: float = 0.0, restraint: Array | float = 0.0) -> tuple[Array, Array, Array]:
        """The covariances of x and of the effects given x, and their slopes in x (series, effects, unknowns).

        `damping` is relative to the curvature of each unknown, and `restraint` (unknowns,) is added to it.
        """
        effect_covariance = np.linalg.inv(self.effect_hessian * (1 + damping * np.eye(self.effect_hessian.shape[1])))
        follow = -effect_covariance @ self.cross
        hessian = self.hessian * (1 + damping * np.eye(len(self.hessian))) + np.einsum(
            "seu,sev->uv", self.cross, follow
        )
        hessian, size = hessian + restraint * np.eye(len(hessian)), np.sqrt(np.diag(self.hessian) + restraint)
        sizes, directions = np.linalg.eigh(hessian / np.outer(size, size))
        return (directions / sizes.clip(min=1e-13)) @ directions.T / np.outer(size, size), effect_covariance, follow

    def step(self, damping: float = 0.0, restraint: Array | float = 0.0) -> tuple[Array, Array, float]:
        """The step in x and in the effects, and the fall in cost that it promises."""
        covariance, effect_covariance, follow = self.eliminated(damping, restraint)
        move = -covariance @ (self.gradient + np.einsum("seu,se->u", follow, self.effect_gradient))
        effects = follow @ move - np.einsum("sef,sf->se", effect_covariance, self.effect_gradient)
        return move, effects, -0.5 * float(move @ self.gradient + (effects * self.effect_gradient).sum())

    def bounded_step(self, damping: float, limited: Array) -> tuple[Array, Array]:
        """A step that moves none of the `limited` (unknowns,) by much more than `LONGEST_STEP`, as in a trust region.

        Only the flat directions are held back. Shortening the whole step would let one of them stall all the others.
        """

        def excess(log_restraint: float) -> float:
            return (
                np.abs(self.step(damping, math.exp(log_restraint) * limited)[0][limited]).max(initial=0) - LONGEST_STEP
            )

        restraint = math.exp(optimize.brentq(excess, -30, 60, xtol=0.1)) if excess(-30) > 0 > excess(60) else 0.0
        move, effects, _ = self.step(damping, restraint * limited)
        share = min(2 * LONGEST_STEP / np.abs(effects).max(initial=1e-9), 1)
        return share * move, share * effects


@dataclass(frozen=True, eq=False)
class Problem:
    """The readings in the panel's cells at `row` and `channel` (cells,), which are sorted by row."""

    system: System
    coordinates: Coordinates
    likelihood: ChannelLikelihood
    panel: Panel
    row: Array
    channel: Array
    counter: Evaluations

    @classmethod
    def of(
        cls, system: System, coordinates: Coordinates, likelihood: ChannelLikelihood, panel: Panel, counter: Evaluations
    ) -> "Problem":
        """All readings of the panel, but for increments that have no previous row."""
        read = ~np.isnan(panel.values)
        for column, periods in panel.periods.items():
            read[:, column] &= periods.previous(panel.series, panel.time) < panel.time
        row, channel = np.nonzero(read)
        return cls(system, coordinates, likelihood, panel, row, channel, counter)

    def early(self, share: float) -> "Problem":
        """Only the first `share` of each series' rows."""
        first, rows = self.panel.offsets[self.series], np.diff(self.panel.offsets)[self.series]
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
    def _summing(self) -> sparse.csr_array:
        cells = np.arange(len(self.row))
        return sparse.csr_array((np.ones(len(cells)), (self.series, cells)), (len(self.panel.offsets) - 1, len(cells)))

    def by_series(self, values: Array) -> Array:
        """The sums (series, ...) of values (cells, ...)."""
        flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
        return (self._summing @ flat).reshape(self._summing.shape[0], *values.shape[1:])

    def series_coordinates(self, x: Array, effects: Array) -> Array:
        """Each series' unknowns (..., series, unknowns), from x (..., unknowns) and effects (..., series, effects)."""
        by_series = np.repeat(x[..., None, :], effects.shape[-2], -2)
        by_series[..., self.system.varied] += effects
        return by_series

    def locations(self, values: Array, query: Query, accuracy: Accuracy) -> tuple[Array, int]:
        """What the channels read (variants, queries, channels) on the model's scale, and the rung that solved it.

        `values` is (variants, series, unknowns).
        """
        count, starts = (
            len(query.time),
            [times.previous(query.series, query.time) for times in self.panel.periods.values()],
        )
        if query.since is not None:
            starts = [np.where(np.isnan(query.since), start, query.since) for start in starts]
        series, time = np.tile(query.series, 1 + len(starts)), np.concatenate([query.time, *starts])
        states, rung = solve(self.system, self.panel, values, series, time, accuracy, self.counter)
        functions = not set(self.system.equations.observed(self.system.schema)) <= set(self.system.equations.sizes)
        signals = self.system.signals(values[:, series if functions else series[:1]], time, states)
        for number, column in enumerate(self.panel.periods, 1):
            signals[:, :count, column] -= signals[:, number * count : (number + 1) * count, column]
        return self.system.locations(signals[:, :count]), rung

    def linearised(
        self, x: Array, effects: Array, series: Array, time: Array, accuracy: Accuracy, wanted: Array
    ) -> tuple[Array, Array, int]:
        """Locations (queries, channels), their `wanted` derivatives (queries, channels, unknowns), and the rung."""
        nudges = NUDGE * np.vstack([np.zeros(len(x)), np.eye(len(x))[wanted]])
        values = self.coordinates.values(self.series_coordinates(x, effects) + nudges[:, None])
        locations, rung = self.locations(values, Query(series, time), accuracy)
        slopes = np.zeros((len(time), self.panel.values.shape[1], len(x)))
        slopes[..., wanted] = np.moveaxis(locations[1:] - locations[0], 0, -1) / NUDGE
        return locations[0], slopes, rung

    def at(self, x: Array, effects: Array, accuracy: Accuracy, wanted: Array | None = None) -> Point:
        """Solve for all cells, with derivatives in the `wanted` unknowns, which are all by default."""
        rows, place = np.unique(self.row, return_inverse=True)
        wanted = np.arange(len(x)) if wanted is None else wanted
        locations, slopes, rung = self.linearised(
            x, effects, self.panel.series[rows], self.panel.time[rows], accuracy, wanted
        )
        return Point(x, effects, locations[place, self.channel], slopes[place, self.channel], rung)

    def quadratic(self, location: Array, noise: Array) -> tuple[Array, Array, Array]:
        """Per cell: minus the log density, its slope in the location, and its expected curvature."""
        observed, channel = Observed(*map(torch.from_numpy, self.observed)), torch.from_numpy(self.channel)
        centre, scale = torch.from_numpy(location), torch.from_numpy(noise[self.channel])
        with torch.no_grad():
            misfit, slope, curvature = self.likelihood.quadratic(observed, channel, centre, scale)
        return misfit.numpy(), slope.numpy(), curvature.numpy()

    def misses(self, location: Array, noise: Array) -> Array:
        """How far each reading (cells,) lies from its `location`, in standard deviations of the noise."""
        _, slope, curvature = self.quadratic(location, noise)
        counted = np.array([bool(channel.log_rate[1]) for channel in self.system.schema.channels])[self.channel]
        offset = (self.observed.value - location) / np.hypot(noise[self.channel], self.observed.error)
        offset = np.where(offset * self.observed.censoring < 0, 0, offset)
        return np.abs(np.where(counted, slope / np.sqrt(curvature + 1), offset))

    def normal(self, point: Point, spreads: Spreads, centre: Array, credit: Array | float = 1.0) -> Normal:
        """`centre` (unknowns,) is that of the prior of x."""
        misfit, slope, curvature = self.quadratic(point.location, spreads.noise)
        effect_slopes, weighted = point.slopes[:, self.system.varied], (credit * curvature)[:, None] * point.slopes
        cross = self.by_series(effect_slopes[:, :, None] * weighted[:, None])
        return Normal(
            cost=self.by_series(misfit) + 0.5 * ((point.effects / spreads.between) ** 2).sum(1),
            penalty=0.5 * float((((point.x - centre) / spreads.prior) ** 2).sum()),
            gradient=slope @ point.slopes + (point.x - centre) / spreads.prior**2,
            hessian=point.slopes.T @ weighted + np.diag(spreads.prior**-2.0),
            effect_gradient=self.by_series(slope[:, None] * effect_slopes) + point.effects / spreads.between**2,
            effect_hessian=cross[:, :, self.system.varied] + np.diag(spreads.between**-2.0),
            cross=cross,
            residual=-slope / np.sqrt(curvature + 1e-300),
        )

    def first_effects(self, x: Array) -> Array:
        """Effects that put each open start at the first reading of its state, where the series has one."""
        system, effects = self.system, np.zeros((len(self.panel.offsets) - 1, len(self.system.varied)))
        values = self.coordinates.values(self.series_coordinates(x, effects))
        for column, state in reversed(system.equations.read_states(system.schema).items()):
            if state in system.open_starts:
                cells = np.flatnonzero(self.channel == column)
                series, first = np.unique(self.series[cells], return_index=True)
                read = system.schema.channels[column].decode(self.panel.values[self.row[cells[first]], column])
                early = (
                    self.row[cells[first]] - self.panel.offsets[series] <= 0.25 * np.diff(self.panel.offsets)[series]
                )
                values[series[early], len(system.parameters) + system.open_starts.index(state)] = read[early]
        return (self.coordinates.of(values) - x)[:, system.varied]

    def best_effects(self, x: Array, spreads: Spreads, accuracy: Accuracy, most: int = 40) -> tuple[Point, Normal]:
        """The likeliest effects for a fixed x. Each series has its own damping, so none depends on another."""
        varied = self.system.varied
        point = self.at(x, self.first_effects(x), accuracy, varied)
        normal, damping = self.normal(point, spreads, x), np.full(len(point.effects), 1e-3)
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
            better = self.normal(tried, spreads, x).cost <= normal.cost
            effects, cells = np.where(better[:, None], tried.effects, point.effects), better[self.series]
            location, slopes = (
                np.where(cells, tried.location, point.location),
                np.where(cells[:, None], tried.slopes, point.slopes),
            )
            point, damping = Point(x, effects, location, slopes, tried.rung), damping * np.where(better, 0.2, 10)
            normal = self.normal(point, spreads, x)
        point = self.at(x, point.effects, accuracy._replace(rung=point.rung))
        return point, self.normal(point, spreads, x)
