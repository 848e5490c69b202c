"""`DiffusionModel`: fitted equations with process noise.

Up to a series' last reading, answers come from the smoother. Beyond it they come from simulated paths of the SDE,
which start from the filtered state.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import special

from latentdyn.data.panel import Panel, Query
from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.models.base import Paths, Posterior, Predicted, Sampling, white_noise
from latentdyn.models.fields.estimates import Estimates, with_errors
from latentdyn.models.fields.stated.innovations import InnovationFit
from latentdyn.models.fields.stated.linearised import Smoother, Stepper
from latentdyn.models.fields.stated.model import EquationModel
from latentdyn.models.fields.stated.solved import EquationPosterior
from latentdyn.solver_settings import Solver
from latentdyn.statespace import Readings, StateSpace, draw_errors

Array = np.ndarray
MOST_DIFFUSION_STEPS = 20_000  # of a simulated path


class _Smoothed(NamedTuple):
    """A panel's likeliest `path` (nodes, states), and the engine's `model` about it with its `readings`.

    A channel's location at a node is its `offset` (nodes, channels) plus its row of the loading.
    """

    smoother: Smoother
    path: Array
    offset: Array
    model: StateSpace
    readings: Readings


@dataclass(frozen=True, kw_only=True, eq=False)
class DiffusionModel(EquationModel):
    """`diffusion` (states,) is g, in typical sizes per root of model time, and `step` () the longest step."""

    kind: ClassVar[str] = "diffusion"
    forgets: ClassVar[bool] = True

    diffusion: Array
    step: Array

    def in_words(self) -> str:
        return super().in_words().replace("equations", "equations with process noise")

    def condition(self, panel: Panel, solver: Solver | None = None) -> "Smoothed":
        return Smoothed(self, panel, solver)

    def estimates(self) -> Estimates:
        value = self.diffusion * self.system.sizes / np.sqrt(self.system.clock[1])
        diffusion = with_errors(value, np.array(self.report.diffusion_errors), list(self.state_names), "state")
        return dataclasses.replace(super().estimates(), diffusion=diffusion)

    def misfit_with(self, place: int, panel: Panel, solver: Solver | None) -> Callable[[float], float]:
        smoother, path = self.condition(panel, solver).smoothed(np.empty(0, int), np.empty(0))[:2]
        point = np.concatenate([self.x[: len(self.system.parameters)], np.log(self.diffusion), np.log(self.stds.noise)])
        fits = {self.x[place]: InnovationFit(smoother, self.coordinates, self.x, point, path)}

        def misfit(coordinate: float) -> float:
            nearest = fits[min(fits, key=lambda known: abs(known - coordinate))]
            moved = np.where(np.arange(len(point)) == place, coordinate, nearest.point)
            fits[coordinate] = dataclasses.replace(nearest, point=moved).optimised(place)
            return fits[coordinate].history[-1]

        return misfit


class Smoothed(EquationPosterior):
    """The iterated extended Kalman smoother up to the last reading, and simulated paths beyond it."""

    model: DiffusionModel

    def doubts(self, records: Records) -> Iterator[str]:
        """Also whether a series' first readings contradict its declared start."""
        yield from Posterior.doubts(self, records)
        if self.model.system.equations.given_starts and np.isfinite(self.panel.values).any():
            smoother, _, _, model, readings = self.smoothed(np.empty(0, int), np.empty(0))
            node, channel, _ = smoother.cells
            none = np.empty(0, int)
            series, first = np.unique(smoother.series[node], return_index=True)
            misses = np.abs(smoother.estimated(model, readings, none, none).score[first])
            if misses.max() > 6:
                yield (
                    f"{self.model.schema.channels[channel[first[misses.argmax()]]].name!r} of series "
                    f"{str(records.names[series[misses.argmax()]])!r} starts {misses.max():.0f} standard deviations "
                    "from where its given start, as in initial=, leads; check that, or leave the start open"
                )

    def smoothed(self, series: Array, time: Array) -> _Smoothed:
        """The panel smoothed as fitted, with nodes at some queries too."""
        if (time < self.flow.segments.starts.time[self.flow.segments.first[series]]).any():
            raise DataError(
                "with process noise a series starts at its first row; add an empty row at the earliest time"
            )
        stepper = Stepper(self.model.system, self.panel, self.flow, self.accuracy)
        smoother = Smoother.of(stepper, float(self.model.step), series, time)
        values = self.model.coordinates.values(self.model.x)
        path = smoother.smoothed(values, self.model.diffusion, self.model.stds.noise, smoother.first_path(values))
        about = smoother.linearised(values[None], path)
        return _Smoothed(
            smoother, path, about.offset[0], *smoother.model(about, 0, self.model.diffusion, self.model.stds.noise)
        )

    def _as_predicted(self, location: Array, unsure: Array | float = 0.0) -> Predicted:
        white = self.model.stds.noise**2
        return Predicted(*np.broadcast_arrays(1 / len(location), location, white + unsure, white))

    def marginals(self, query: Query) -> Predicted:
        series = query.series
        time = query.time
        causal = query.origin is not None
        inside = causal | (time <= self.panel.time[self.panel.last_rows(series)])
        smoother, _, offset, model, readings = smoothed = self.smoothed(series[inside], time[inside])
        node = smoother.node(series[inside], time[inside])
        channels = len(self.model.schema.channels)
        known = None if query.origin is None else smoother.node(series, query.origin)[:, None]
        estimates = smoother.estimated(
            model, readings, node[:, None], node[:, None] * channels + np.arange(channels), known
        )
        mean = offset[node] + estimates.mean.reshape(-1, channels)
        variance = estimates.variance.reshape(-1, channels).clip(min=0)
        if causal:
            return self._as_predicted(mean[None], variance)
        count = len(self.model.noise)
        location = np.empty((count, len(time), channels))
        location[:, inside] = mean + np.sqrt(variance) * special.ndtri((np.arange(count) + 0.5) / count)[:, None, None]
        if not inside.all():
            values, states = self._forecast(smoothed, series[~inside], time[~inside])
            location[:, ~inside] = smoother.stepper.locations(values, series[~inside], time[~inside], states)
        return self._as_predicted(location)

    def expected(self, query: Query) -> Predicted:
        return Posterior.expected(self, query)

    def _forecast(self, smoothed: _Smoothed, series: Array, time: Array) -> tuple[Array, Array]:
        """The fixed draws of the unknowns, and their states (draws, queries, states) beyond the last readings."""
        smoother, path, _, model, readings = smoothed
        last = smoother.nodes.offsets[1:] - 1
        size = path.shape[1]
        count = len(self.model.noise)
        root = _roots(smoother.joint(model, readings, last)[1])
        start = path[last] + np.einsum(
            "sij,dj->dsi", root, self.model.noise[:, len(self.model.x) : len(self.model.x) + size]
        )
        values = self.model.values(self.model.x + self.model.noise[:, : len(self.model.x)] @ self.model.root().T)

        def normals(number: int, _: int) -> Array:
            half = np.random.default_rng(number).standard_normal((count // 2, 1, size))
            return np.concatenate([half, -half]) / np.sqrt((half**2).mean(0))

        return values, self._simulated(smoother.stepper, values, start, series, time, normals, False)

    def paths(self, query: Query, sampling: Sampling) -> Paths:
        series = query.series
        time = query.time
        count = sampling.paths
        rng = sampling.rng
        inside = time <= self.panel.time[self.panel.last_rows(series)]
        smoother, path, _, model, readings = self.smoothed(series[inside], time[inside])
        node = np.append(smoother.node(series[inside], time[inside]), smoother.nodes.offsets[1:] - 1)
        size = np.arange(path.shape[1])
        errors = draw_errors(
            model, readings, node.repeat(len(size)) + 1.0, np.tile(smoother.pair_row(size, size), len(node)), count, rng
        )[0]
        known = path[node] + errors.reshape(count, len(node), -1)
        states = np.empty((count, len(time), len(size)))
        values = self.model.values(self.model.x + rng.standard_normal((count, len(self.model.x))) @ self.model.root().T)
        states[:, inside] = known[:, : inside.sum()]
        if not inside.all():
            states[:, ~inside] = self._simulated(
                smoother.stepper,
                values,
                known[:, inside.sum() :],
                series[~inside],
                time[~inside],
                lambda _, rows: rng.standard_normal((count, rows, len(size))),
                True,
            )
        locations = smoother.stepper.locations(values, series, time, states)
        return Paths(self._as_predicted(locations[None]), special.ndtr(white_noise(query, locations.shape, rng)))

    def states(self, query: Query) -> Array:
        series = query.series
        time = query.time
        inside = time <= self.panel.time[self.panel.last_rows(series)]
        smoother, path = self.smoothed(series[inside], time[inside])[:2]
        states = np.empty((len(time), path.shape[1]))
        last = path[None, smoother.nodes.offsets[1:] - 1]
        states[inside] = path[smoother.node(series[inside], time[inside])]
        still = np.zeros((1, 1, path.shape[1]))
        if not inside.all():
            states[~inside] = self._simulated(
                smoother.stepper,
                self.model.values()[None],
                last,
                series[~inside],
                time[~inside],
                lambda *_: still,
                False,
            )[0]
        return states * self.model.system.sizes

    def _simulated(
        self,
        stepper: Stepper,
        values: Array,
        start: Array,
        series: Array,
        time: Array,
        normals: Callable[[int, int], Array],
        whole_paths: bool,
    ) -> Array:
        """States (draws, queries, states) of paths from each series' `start` (draws, series, states) at its last row.

        `normals` gives the noise of a numbered step for so many rows. Steps end at the segments' starts and at whole
        multiples of the longest one. For `whole_paths` they also end at the queries. Otherwise a query is reached by
        a side step with its step's noise, so that its answer does not depend on the other queries.
        """
        panel = stepper.panel
        starts = stepper.segments.starts
        state = start.copy()
        origin = panel.time[panel.offsets[1:] - 1]
        if (time - origin[series]).max() > MOST_DIFFUSION_STEPS * self.model.step:
            raise DataError(
                f"a requested time is more than {MOST_DIFFUSION_STEPS:,} steps after its readings; shorten the horizon"
            )
        now = origin.copy()
        result = np.empty((len(start), len(time), start.shape[2]))
        waiting = np.ones(len(time), bool)
        low, high = self.model.system.state_bounds / self.model.system.sizes
        for number in itertools.count():
            if not len(live := np.unique(series[waiting])):
                break
            end = np.full(len(now), -np.inf)
            segment = starts.first_after(live, now[live])
            end[live] = origin[live] + self.model.step * (np.floor((now - origin)[live] / self.model.step + 1e-6) + 1)
            end[live] = np.minimum(
                end[live], np.where(segment < starts.offsets[live + 1], np.append(starts.time, 0)[segment], np.inf)
            )
            if whole_paths:
                np.minimum.at(end, series[waiting], time[waiting])
            reached = np.flatnonzero(waiting & (time <= end[series]))
            aside = reached[time[reached] < end[series[reached]]]
            rows = np.append(live, series[aside])
            steps = stepper(values, state[:, rows], rows, now[rows], np.append(end[live], time[aside]), False)
            noise = _roots(steps.moments(slice(None), self.model.diffusion)[1]) @ normals(number, len(rows))[..., None]
            moved = (steps.end + noise[..., 0]).clip(low, high)
            state[:, live], now[live], waiting[reached] = moved[:, : len(live)], end[live], False
            result[:, reached] = state[:, series[reached]]
            result[:, aside] = moved[:, len(live) :]
        return result


def _roots(covariances: Array) -> Array:
    """Lower triangular roots of covariances (..., size, size) that may be singular."""
    scale = np.trace(covariances, axis1=-2, axis2=-1).clip(min=0)[..., None, None]
    return np.linalg.cholesky(covariances + (1e-9 * scale + 1e-14) * np.eye(covariances.shape[-1]))
