"""Equations with process noise, linearised about a path into a model for the state-space engine.

All intervals between nodes are solved as one batch from the path's states, so the cost is linear in the rows.
Smoothing the linearised model gives a better path, and repeating that is the iterated extended Kalman smoother.
States are in units of their typical sizes, and times are model times.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.drive import SortedTimes
from latentdyn.data.panel import Observed, Panel
from latentdyn.errors import SolverError
from latentdyn.models.fields.stated.flow import Accuracy, Flow
from latentdyn.models.fields.stated.moments import moments
from latentdyn.models.fields.stated.segments import Segments
from latentdyn.models.fields.stated.system import System
from latentdyn.statespace import Readings, StateSpace, TargetMoments, Targets, estimate

Array = np.ndarray
STATE_DIFFERENCE = 1e-4  # the step in a state, for the Jacobian of the readings
MOST_SMOOTHINGS = 25  # passes of the iterated smoother
SMOOTHER_TOLERANCE = 1e-4  # the largest change of a state at which they end


class LinearisedSteps(NamedTuple):
    """Some steps of the equations: where they `end` (variants, rows, states), and the `jacobian` in their middle."""

    end: Array
    jacobian: Array
    length: Array

    def moments(self, variant: int | slice, diffusion: Array) -> tuple[Array, Array]:
        """The transitions, and the covariances of the process noise, for a `diffusion` (states,)."""
        return moments(self.jacobian[variant], self.length, diffusion)


@dataclass(frozen=True, eq=False)
class Stepper:
    """Takes steps of the equations on the drive of a `panel`. No step may pass the start of a segment."""

    system: System
    panel: Panel
    flow: Flow
    accuracy: Accuracy

    @property
    def segments(self) -> Segments:
        """The panel's stretches of constant input."""
        return self.flow.segments

    def __call__(
        self, values: Array, state: Array, series: Array, start: Array, end: Array, are_near: bool
    ) -> LinearisedSteps:
        """The steps from each `state` (variants, rows, states), for the unknowns `values` (variants, unknowns)."""
        accuracy = self.accuracy._replace(are_near=are_near)
        return LinearisedSteps(*self.flow.step(values, state, series, start, end, accuracy), end - start)

    def locations(self, values: Array, series: Array, time: Array, states: Array) -> Array:
        """What the channels read of `states` (..., variants, queries, states), on the model's scale."""
        system = self.system
        return system.locations(system.signals(values[:, None], self.segments, series, time, states * system.sizes))


class Linearised(NamedTuple):
    """The equations about a path, for some variants of the unknowns.

    Attributes:
        start: (variants, series, states) the mean of each series' first state.
        offset: (variants, nodes, channels) a channel's location is this plus its `jacobian` times the state.
    """

    path: Array
    steps: LinearisedSteps
    start: Array
    offset: Array
    jacobian: Array


@dataclass(frozen=True, eq=False)
class Smoother:
    """The states at the `nodes`, given the panel's readings. Node k is the engine's time k + 1."""

    stepper: Stepper
    nodes: SortedTimes

    @classmethod
    def of(cls, stepper: Stepper, longest: float, series: Array, time: Array) -> "Smoother":
        """With nodes at the rows, at the segments' starts and at some queries, no more than `longest` apart."""
        panel = stepper.panel
        starts = stepper.segments.starts
        count = len(stepper.panel.offsets) - 1
        inside = starts.time < panel.time[panel.last_rows(stepper.segments.series)]
        nodes = SortedTimes.of(
            np.append(panel.series, stepper.segments.series[inside]), np.append(panel.time, starts.time[inside]), count
        )
        owner = ragged.owners(nodes.offsets)
        gaps = np.diff(nodes.time, append=0)
        gaps[nodes.offsets[1:] - 1] = 0
        parts = np.ceil(gaps / longest - 0.01).clip(1, 1000).astype(int)
        filled = np.repeat(nodes.time, parts) + np.repeat(gaps / parts, parts) * ragged.ranges(
            np.zeros_like(parts), parts
        )
        return cls(stepper, SortedTimes.of(np.append(np.repeat(owner, parts), series), np.append(filled, time), count))

    @cached_property
    def series(self) -> Array:
        """The series of each node."""
        return ragged.owners(self.nodes.offsets)

    @cached_property
    def cells(self) -> tuple[Array, Array, Observed[Array]]:
        """The node and the channel of each reading, and the readings."""
        panel = self.stepper.panel
        row, channel = np.nonzero(~np.isnan(panel.values))
        return self.node(panel.series[row], panel.time[row]), channel, panel.observed(row, channel)

    def node(self, series: Array, time: Array) -> Array:
        """The node at each of some times that have one."""
        return self.nodes.first_after(series, time) - 1

    def first_path(self, values: Array) -> Array:
        """A guess of the path (nodes, states): the readings where a state is read, and else the start."""
        system = self.stepper.system
        node, channel, observed = self.cells
        path = self._starts(values[None])[0, self.series]
        for column, state in system.read_states.items():
            known = node[channel == column]
            read = system.schema.channels[column].decode(observed.value[channel == column])
            for series in np.unique(self.series[known]):
                nodes = slice(*self.nodes.offsets[series : series + 2])
                in_series = self.series[known] == series
                path[nodes, state] = (
                    np.interp(self.nodes.time[nodes], self.nodes.time[known[in_series]], read[in_series])
                    / system.sizes[state]
                )
        return path

    def _starts(self, values: Array) -> Array:
        each = np.repeat(values[:, None], len(self.nodes.offsets) - 1, 1)
        system = self.stepper.system
        return system.first_states(self.stepper.panel, self.stepper.segments, each) / system.sizes

    def linearised(self, values: Array, path: Array) -> Linearised:
        """The equations about a `path` (nodes, states), for the unknowns `values` (variants, unknowns)."""
        time = self.nodes.time
        size = path.shape[1]
        end = np.where(np.diff(self.series, append=-1) == 0, np.roll(time, -1), time)
        steps = self.stepper(values, np.repeat(path[None], len(values), 0), self.series, time, end, are_near=True)
        perturbed = path + STATE_DIFFERENCE * np.vstack([np.zeros(size), np.eye(size)])[:, None, None]
        states = np.broadcast_to(perturbed, (size + 1, len(values), *path.shape))
        locations = self.stepper.locations(values, self.series, time, states)
        jacobian = np.moveaxis(locations[1:] - locations[0], 0, -1) / STATE_DIFFERENCE
        return Linearised(
            path, steps, self._starts(values), locations[0] - (jacobian @ path[..., None])[..., 0], jacobian
        )

    @cached_property
    def _constants(self) -> tuple[Array, Array]:
        """The covariance of a series' start, and the rows of the loading that read pairs of states."""
        system = self.stepper.system
        identity = np.eye(len(system.sizes))
        open_starts = identity[system.open_starts if system.start is None else []]
        return open_starts.T @ open_starts, (identity[:, None] + identity).reshape(-1, len(identity)) / 2

    def model(self, about: Linearised, variant: int, diffusion: Array, noise: Array) -> tuple[StateSpace, Readings]:
        """One variant as the engine takes it. An open start is vague: its standard deviation is its typical size.

        Row k channels + c of the loading is channel c at node k. Then come the rows of `pair_row`.
        """
        node, channel, observed = self.cells
        first = self.nodes.offsets[:-1]
        size = about.path.shape[1]
        transitions, disturbances = about.steps.moments(variant, diffusion)
        shifts = about.steps.end[variant] - np.einsum("nij,nj->ni", transitions, about.path)
        before = np.arange(-1, len(shifts) - 1)
        vague, pairs = self._constants
        transitions = transitions[before]
        shifts = shifts[before]
        disturbances = disturbances[before]
        transitions[first], shifts[first], disturbances[first] = 0, about.start[variant], vague
        model = StateSpace.time_varying(
            transitions, shifts, disturbances, np.vstack([about.jacobian[variant].reshape(-1, size), pairs])
        )
        value = observed.value - about.offset[variant, node, channel]
        variance = noise[channel] ** 2 + observed.error**2
        return model, Readings.of(node + 1, node * len(noise) + channel, value, variance, observed.censoring)

    def pair_row(self, first: Array, second: Array) -> Array:
        """The row of the loading that reads the mean of two states, which for equal ones is that state."""
        system = self.stepper.system
        return len(self.nodes.time) * len(system.schema.channels) + first * len(system.sizes) + second

    def estimated(
        self, model: StateSpace, readings: Readings, node: Array, row: Array, last_known: Array | None = None
    ) -> TargetMoments:
        """The `row`s of the loading at their nodes, given all readings or only those up to the nodes `last_known`."""
        node, row, last = (
            part.ravel() for part in np.broadcast_arrays(node, row, node if last_known is None else last_known)
        )
        known = np.searchsorted(readings.time, last + 1, "right")
        smoothed = np.full(len(node), last_known is None)
        return estimate(model, readings, Targets(np.zeros_like(node), node + 1.0, row, known, smoothed))

    def joint(self, model: StateSpace, readings: Readings, nodes: Array) -> tuple[Array, Array]:
        """The means (nodes, states) and the covariances (nodes, states, states) at some nodes, given all readings."""
        size = len(self.stepper.system.sizes)
        pairs = self.estimated(model, readings, nodes[:, None, None], self.pair_row(*np.indices((size, size))))
        means, of_means = (part.reshape(-1, size, size) for part in (pairs.mean, pairs.variance))
        variance = np.diagonal(of_means, 0, 1, 2)
        return np.diagonal(means, 0, 1, 2), 2 * of_means - (variance[:, None] + variance[..., None]) / 2

    def smoothed(self, values: Array, diffusion: Array, noise: Array, path: Array) -> Array:
        """The likeliest path (nodes, states) for the `values` (unknowns,), found from a guess.

        A move to states from which the equations cannot be solved is halved.
        """
        system = self.stepper.system
        states = np.arange(path.shape[1])
        low, high = system.state_bounds / system.sizes
        before = None
        for number in range(MOST_SMOOTHINGS):
            try:
                about = self.linearised(values[None], path)
            except SolverError:
                if before is None:
                    raise
                path = (before + path) / 2
                continue
            before = path
            model, readings = self.model(about, 0, diffusion, noise)
            mean = self.estimated(model, readings, np.arange(len(path))[:, None], self.pair_row(states, states)).mean
            move = mean.reshape(path.shape).clip(low, high) - path
            if not np.isfinite(move).all():
                raise SolverError("the smoother diverged; check the equations, their starting values and states=")
            reach = 1 + np.abs(path).max()
            path = path + move * min(reach / max(np.abs(move).max(), 1e-300), 1 if number < 8 else 0.5)
            if np.abs(move).max() < SMOOTHER_TOLERANCE:
                return path
        return path if before is None else before
