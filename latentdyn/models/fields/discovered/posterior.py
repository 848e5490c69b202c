"""A law given readings: the smoother inside a record, and simulated paths beyond either end of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from latentdyn.data import ragged
from latentdyn.data.panel import Query
from latentdyn.errors import DataError
from latentdyn.models.fields.discovered.filtering import Dynamics, Track, filtered
from latentdyn.models.fields.discovered.simulation import SimulatedLegs, simulated
from latentdyn.statespace import Readings, StateSpace, Targets, draw_errors, estimate

Array = np.ndarray
MOST_LAW_STEPS = 2_000_000  # of a simulated path
NOISE_STEPS = 2003  # after which a path's random numbers repeat; it is a prime, so that no cycle keeps step with it


def paired_normals(rng: np.random.Generator, leading: tuple[int, ...], count: int, size: int) -> Array:
    """Normal draws (*leading, count, size) in opposite pairs and with the variance 1, so that few are enough."""
    half = rng.standard_normal((*leading, count // 2, size))
    if count // 2 >= 4 * size > 0:
        half = np.linalg.solve(
            np.linalg.cholesky(half.swapaxes(-1, -2) @ half / (count // 2)), half.swapaxes(-1, -2)
        ).swapaxes(-1, -2)
    return np.concatenate([half, -half, np.zeros((*leading, count % 2, size))], -2)


def _roots(covariances: Array) -> Array:
    """Symmetric roots of covariances (..., size, size) that may be singular."""
    sizes, directions = np.linalg.eigh(np.nan_to_num(covariances))
    return (directions * np.sqrt(sizes.clip(min=0))[..., None, :]) @ directions.swapaxes(-1, -2)


@dataclass(frozen=True, eq=False)
class LawDraws:
    """So many draws of one law's states on a `track`. The errors of its weights have the `root` (weights, columns).

    Without an `rng` the draws are fixed and antithetic, and inside a record each time is drawn by itself. A single such
    draw is the likeliest path.

    Attributes:
        changes: By place, the weights that a what-if question gives. The states are inferred as fitted, and paths go on
            under these: `from_start` from each series' first row, and otherwise from its last.
    """

    dynamics: Dynamics
    root: Array
    track: Track
    count: int
    rng: np.random.Generator | None = None
    changes: Mapping[int, float] = field(default_factory=dict)
    from_start: bool = False

    def _normals(self, stream: int, leading: tuple[int, ...], size: int) -> Array:
        if self.rng is None:
            return paired_normals(np.random.default_rng(stream), leading, self.count, size)
        return self.rng.standard_normal((*leading, self.count, size))

    @cached_property
    def _moves(self) -> tuple[Array, Array]:
        """The offsets (draws, weights) of the weights, and normal draws (draws, states) for the first states."""
        normals = self._normals(0, (), self.root.shape[1] + len(self.dynamics.diffusion))
        return normals[:, : self.root.shape[1]] @ self.root.T, normals[:, self.root.shape[1] :]

    def states(self, query: Query) -> Array:
        """The states (draws, queries, states). A query with an origin before its series' first row has NaN."""
        track = self.track
        series = query.series
        time = query.time
        first = track.offsets[series]
        stop = track.offsets[series + 1]
        result = np.full((self.count, len(time), len(self.dynamics.diffusion)), np.nan)
        if query.origin is None:
            row = stop - 1
            ahead = (time >= track.time[stop - 1]) & (not self.from_start)
            if not ahead.all():
                result[:, ~ahead] = self._within_or_before(series[~ahead], time[~ahead])
        else:
            row = ragged.first_after(track.time, first, stop, query.origin) - 1
            ahead = row >= first
        if ahead.any():
            rows, leg = np.unique(row[ahead], return_inverse=True)
            kept = filtered(self.dynamics, track, jacobian=bool(self.root.size), keep=rows).kept
            starts = kept.mean + np.einsum("lij,dj->dli", _roots(kept.covariance), self._moves[1])
            if self.root.size:
                starts += np.einsum("liw,dw->dli", kept.sensitivity, self._moves[0])
            result[:, ahead] = self._from(rows, starts, leg, time[ahead])
        return result

    def _from(self, rows: Array, starts: Array, leg: Array, time: Array) -> Array:
        """Paths from the states `starts` (draws, legs, states) in some rows, at times on each one's `leg`."""
        start = self.track.time[rows]
        lead = np.abs(time - start[leg])
        if (steps := int(lead.max() / self.dynamics.step) + 1) > MOST_LAW_STEPS:
            raise DataError(
                f"a requested time is more than {MOST_LAW_STEPS:,} solver steps from its readings; "
                "shorten the horizon, or check the times and their unit"
            )
        order = np.lexsort((lead, leg))
        series = np.searchsorted(self.track.offsets, rows, "right") - 1
        legs = SimulatedLegs(series, start, ragged.offsets_of(leg, len(rows)), time[order])
        normals = self._normals(1, (min(steps, NOISE_STEPS), 2), starts.shape[2])
        weights = self.dynamics.weights + self._moves[0]
        weights[:, list(self.changes)] = list(self.changes.values())
        return simulated(self.dynamics, self.track.drive, legs, weights, starts, normals)[:, np.argsort(order)]

    def _within_or_before(self, series: Array, time: Array) -> Array:
        """States up to each series' last row. A time before its first is reached backward from there."""
        first = self.track.offsets[series]
        is_simulated = (time < self.track.time[first]) | self.from_start
        states = self._smoothed(series, np.where(is_simulated, self.track.time[first], time), is_simulated.any())
        for side in (is_simulated & (time < self.track.time[first]), is_simulated & (time > self.track.time[first])):
            if side.any():
                rows, example, leg = np.unique(first[side], return_index=True, return_inverse=True)
                states[:, side] = self._from(rows, states[:, side][:, example], leg, time[side])
        return states

    def _smoothed(self, series: Array, time: Array, jointly: bool) -> Array:
        """Fixed draws respect the correlations between states only if they are wanted `jointly`."""
        smoothing = Smoothing.of(self.dynamics, self.track, series, time)
        if self.rng is not None:
            return smoothing.marginals()[0] + smoothing.errors(self.count, self.rng)
        if jointly:
            mean, covariance = smoothing.joint()
            return mean + np.einsum("qij,dj->dqi", _roots(covariance), self._moves[1])
        mean, variance = smoothing.marginals()
        scores = special.ndtri((np.arange(self.count) + 0.5) / self.count)
        return mean + np.sqrt(variance.clip(min=0)) * (scores / (scores.std() or 1))[:, None, None]


class Smoothing(NamedTuple):
    """The state-space engine's `model` of the filter's own linearisation, with a `node` (queries,) at each query.

    Row `size` i + j of its loading reads the mean of the states i and j.
    """

    model: StateSpace
    readings: Readings
    node: Array
    size: int

    @classmethod
    def of(cls, dynamics: Dynamics, track: Track, series: Array, time: Array) -> "Smoothing":
        """For queries from each series' first row on."""
        track, node = _with_rows(track, series, time)
        run = filtered(dynamics, track, linear=True)
        size = len(dynamics.diffusion)
        pairs = ((np.eye(size)[:, None] + np.eye(size)) / 2).reshape(-1, size)
        model = StateSpace.time_varying(run.linear.transition, run.linear.shift, run.linear.disturbance, pairs)
        row, channel = np.nonzero(np.isfinite(track.value))
        found = run.innovations
        # These Gaussian readings update the state just as the true ones did, outliers and limits included.
        value = track.value[row, channel] - found.error + found.scaled / found.weight
        noise = 1 / found.weight - found.variance + _noise(dynamics, track, row, channel, found.error)
        return cls(model, Readings.of(row + 1.0, channel * (size + 1), value, noise.clip(min=1e-16)), node, size)

    def _asked(self, rows: Array) -> tuple[Array, Array]:
        return np.repeat(self.node + 1.0, len(rows)), np.tile(rows, len(self.node))

    def _moments(self, rows: Array) -> tuple[Array, Array]:
        at, loading = self._asked(rows)
        known = np.searchsorted(self.readings.time, at, "right")
        targets = Targets(np.zeros_like(known), at, loading, known, np.ones(len(at), bool))
        mean, variance = estimate(self.model, self.readings, targets)[:2]
        return mean.reshape(len(self.node), -1), variance.reshape(len(self.node), -1)

    def marginals(self) -> tuple[Array, Array]:
        """The means and the variances (queries, states)."""
        return self._moments(np.arange(self.size) * (self.size + 1))

    def joint(self) -> tuple[Array, Array]:
        """The means (queries, states) and the covariances (queries, states, states)."""
        means, of_means = (part.reshape(-1, self.size, self.size) for part in self._moments(np.arange(self.size**2)))
        variance = np.diagonal(of_means, 0, 1, 2)
        return np.diagonal(means, 0, 1, 2), 2 * of_means - (variance[:, None] + variance[..., None]) / 2

    def errors(self, count: int, rng: np.random.Generator) -> Array:
        """Joint draws (count, queries, states) about the means."""
        asked = self._asked(np.arange(self.size) * (self.size + 1))
        return draw_errors(self.model, self.readings, *asked, count, rng)[0].reshape(count, -1, self.size)


def _noise(dynamics: Dynamics, track: Track, row: Array, channel: Array, error: Array) -> Array:
    """The variance of the sensor's noise in some cells, whose predictions missed by the `error`."""
    level = track.value[row, channel] - error - dynamics.zero[channel]
    own = dynamics.noise[0, channel] ** 2 + (dynamics.noise[1, channel] * level) ** 2
    return own + track.error[row, channel] + track.counting[row, channel] * np.abs(level)


def _with_rows(track: Track, series: Array, time: Array) -> tuple[Track, Array]:
    """The asked series of a track with an empty row at each query, and the row of each query."""
    owners = np.unique(series)
    count = len(track.offsets) - 1
    rows = ragged.ranges(track.offsets[owners], track.offsets[owners + 1])
    (new_series, new_time), asked = np.unique([series, time], axis=1, return_inverse=True)
    all_series = np.append(ragged.owners(track.offsets)[rows], new_series.astype(int))
    all_time = np.append(track.time[rows], new_time)
    order = np.lexsort((all_time, all_series))
    blank = np.full((len(new_time), track.value.shape[1]), np.nan)
    names = ("value", "error", "counting", "censoring")
    tables: dict[str, Any] = {name: np.vstack([getattr(track, name)[rows], blank])[order] for name in names}
    joined = track._replace(offsets=ragged.offsets_of(all_series, count), time=all_time[order], **tables)
    return joined, np.argsort(order)[len(rows) + asked.ravel()]
