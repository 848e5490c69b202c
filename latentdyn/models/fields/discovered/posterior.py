"""A law given readings: the smoother inside a record, and simulated paths beyond either end of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from latentdyn.data import ragged
from latentdyn.data.panel import Query
from latentdyn.errors import DataError
from latentdyn.models.fields.discovered.filtering import Dynamics, Legs, Track, filtered, simulated
from latentdyn.statespace import Readings, StateSpace, Targets, draw_errors, estimate

Array = np.ndarray
MOST_STEPS, NOISE_STEPS = 2_000_000, 2003  # of a simulated path, and after which its random numbers repeat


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
class Draws:
    """So many draws of one law's states on a `track`. The errors of its weights have the `root` (weights, columns).

    Without an `rng` the draws are fixed and balanced, and inside a record each time is drawn by itself. A single such
    draw is the likeliest path.
    """

    dynamics: Dynamics
    root: Array
    track: Track
    count: int
    rng: np.random.Generator | None = None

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
        track, series, time = self.track, query.series, query.time
        first, stop = track.offsets[series], track.offsets[series + 1]
        result = np.full((self.count, len(time), len(self.dynamics.diffusion)), np.nan)
        if query.origin is None:
            row, ahead = stop - 1, time >= track.time[stop - 1]
            if not ahead.all():
                result[:, ~ahead] = self._within_or_before(series[~ahead], time[~ahead])
        else:
            row = ragged.first_after(track.time, first, stop, query.origin) - 1
            ahead = row >= first
        if ahead.any():
            rows, leg = np.unique(row[ahead], return_inverse=True)
            kept, size = filtered(self.dynamics, track, slopes=bool(self.root.size), keep=rows).kept, result.shape[2]
            starts = kept[..., 0] + np.einsum("lij,dj->dli", _roots(kept[..., 1 : 1 + size]), self._moves[1])
            if self.root.size:
                starts += np.einsum("liw,dw->dli", kept[..., 1 + size :], self._moves[0])
            result[:, ahead] = self._from(rows, starts, leg, time[ahead])
        return result

    def _from(self, rows: Array, starts: Array, leg: Array, time: Array) -> Array:
        """Paths from the states `starts` (draws, legs, states) in some rows, at times on each one's `leg`."""
        start = self.track.time[rows]
        lead = np.abs(time - start[leg])
        if (steps := int(lead.max() / self.dynamics.step) + 1) > MOST_STEPS:
            raise DataError(
                f"a requested time is more than {MOST_STEPS:,} solver steps from its readings; "
                "shorten the horizon, or check the times and their unit"
            )
        order, series = np.lexsort((lead, leg)), np.searchsorted(self.track.offsets, rows, "right") - 1
        legs = Legs(series, start, ragged.offsets_of(leg, len(rows)), time[order])
        normals = self._normals(1, (min(steps, NOISE_STEPS), 2), starts.shape[2])
        weights = self.dynamics.weights + self._moves[0]
        return simulated(self.dynamics, self.track.drive, legs, weights, starts, normals)[:, np.argsort(order)]

    def _within_or_before(self, series: Array, time: Array) -> Array:
        """States up to each series' last row. A time before its first is reached backward from there."""
        first = self.track.offsets[series]
        early = time < self.track.time[first]
        states = self._smoothed(series, np.maximum(time, self.track.time[first]), early.any())
        if early.any():
            rows, example, leg = np.unique(first[early], return_index=True, return_inverse=True)
            states[:, early] = self._from(rows, states[:, early][:, example], leg, time[early])
        return states

    def _smoothed(self, series: Array, time: Array, jointly: bool) -> Array:
        """The state-space engine on the filter's own linearisation, with a row at each query.

        Fixed draws respect the correlations between states only if they are wanted `jointly`.
        """
        track, node = _with_rows(self.track, series, time)
        run, size = filtered(self.dynamics, track, linear=True), len(self.dynamics.diffusion)
        pairs = ((np.eye(size)[:, None] + np.eye(size)) / 2).reshape(-1, size)  # Row (size + 1) k reads state k.
        model = StateSpace.time_varying(
            run.linear[..., 1 : 1 + size], run.linear[..., 0], run.linear[..., 1 + size :], pairs
        )
        row, channel = np.nonzero(np.isfinite(track.value))
        _, error, _, pull, weight = run.cells
        # These Gaussian readings update the state just as the true ones did, outliers and limits included.
        value, noise = (
            track.value[row, channel] - error + pull / weight,
            1 / weight - run.cells[2] + _noise(self.dynamics, track, row, channel, error),
        )
        readings = Readings.of(row + 1.0, channel * (size + 1), value, noise.clip(min=1e-16))
        wanted = np.arange(size * size) if jointly else np.arange(size) * (size + 1)
        at, loading = np.repeat(node + 1.0, len(wanted)), np.tile(wanted, len(node))
        known = np.searchsorted(readings.time, at, "right")
        estimates = estimate(model, readings, Targets(np.zeros_like(known), at, loading, known, np.ones(len(at), bool)))
        mean, variance = (part.reshape(len(node), -1) for part in estimates[:2])
        own = slice(None, None, size + 1 if jointly else 1)
        if self.rng is not None:
            at, loading = np.repeat(node + 1.0, size), np.tile(wanted[own], len(node))
            return mean[:, own] + draw_errors(model, readings, at, loading, self.count, self.rng)[0].reshape(
                self.count, -1, size
            )
        if not jointly:
            scores = special.ndtri((np.arange(self.count) + 0.5) / self.count)
            return mean + np.sqrt(variance.clip(min=0)) * (scores / (scores.std() or 1))[:, None, None]
        alone = variance[:, own]
        covariance = 2 * variance.reshape(-1, size, size) - (alone[:, None] + alone[..., None]) / 2
        return mean[:, own] + np.einsum("qij,dj->dqi", _roots(covariance), self._moves[1])


def _noise(dynamics: Dynamics, track: Track, row: Array, channel: Array, error: Array) -> Array:
    """The variance of the sensor's noise in some cells, whose predictions missed by the `error`."""
    level = track.value[row, channel] - error - dynamics.zero[channel]
    own = dynamics.noise[0, channel] ** 2 + (dynamics.noise[1, channel] * level) ** 2
    return own + track.error[row, channel] + track.counting[row, channel] * np.abs(level)


def _with_rows(track: Track, series: Array, time: Array) -> tuple[Track, Array]:
    """The asked series of a track with an empty row at each query, and the row of each query."""
    owners, count = np.unique(series), len(track.offsets) - 1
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
