"""The `Dependence` of sampled paths, by maximum likelihood on the levels of held-out forecasts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from latentdyn.data import ragged
from latentdyn.data.panel import Panel
from latentdyn.models.base import Predicted
from latentdyn.models.structural.dependence import Dependence
from latentdyn.models.structural.process import StructuralProcess
from latentdyn.splits.held_out import HeldOut
from latentdyn.splits.split import Split
from latentdyn.splits.validation import Validation
from latentdyn.statespace import Process

Array = np.ndarray
TRACK_CELLS = 16  # the most in one forecast whose errors are compared
FEWEST_TRACK_CELLS = 3  # Fewer show no correlation.
TRACK_HISTORY = 24  # readings before a track that shape the structural model's errors
TRACKS_PER_BATCH = 60  # the most that are taken from one split
FEWEST_TRACKS = 10  # from which the dependence is fitted
FIRST_GUESS = np.array([-3.0, -3.0, 0.0, np.log(10)])  # the free parameters of `_dependence`, and their prior's centre


class Tracks(NamedTuple):
    """Forecasts of one channel from one origin, padded to `TRACK_CELLS` cells.

    Fields are (tracks, cells) unless stated.

    Attributes:
        weight: (tracks,) under 1 where tracks overlap, so that each stretch of a channel counts once.
        level: Of the reading in its predicted distribution.
        lag: (tracks, cells, cells) the time between two cells, in leads.
        latent: (tracks, cells, cells) the part of their correlation that comes from the latent draws.
        structural_process: (tracks, cells, cells) the correlation of the structural model's noise-free errors.
        noise: The share of the variance that lies about the latent path, and `white` the sensor's share of that.
    """

    used: Array
    weight: Array
    level: Array
    lag: Array
    latent: Array
    structural_process: Array
    noise: Array
    white: Array


def tracks_of(
    process: StructuralProcess, validation: Validation, split: Split, drawn: Predicted, cells: HeldOut
) -> Tracks:
    """The tracks in one held-out split, of whose `cells` a model gave these draws (components, draws, cells)."""
    panel = validation.panel
    leg = split.points.window * split.windows.rows.shape[1] + split.points.anchor
    usable = np.flatnonzero(
        cells.forecast
        & (cells.observed[3] == 0)
        & np.array([part.calibrated for part in cells.channels])[cells.channel]
    )
    key = leg[split.point[usable]] * len(cells.channels) + cells.channel[usable]
    order = usable[np.argsort(key, kind="stable")]
    sizes = np.unique(key, return_counts=True)[1]
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(sizes >= FEWEST_TRACK_CELLS))[:TRACKS_PER_BATCH]
    used = np.arange(TRACK_CELLS) < sizes[chosen, None]
    cell = order[(sizes.cumsum() - sizes)[chosen, None] + np.where(used, np.arange(TRACK_CELLS), 0)]
    time = panel.time[cells.row[cell]]
    channel = cells.channel[cell[:, 0]]
    centres = drawn.centre()[:, cell]
    spread = centres - centres.mean(0)
    between = np.einsum("dti,dtj->tij", spread, spread) / len(spread)
    noise = (drawn.weight * (drawn.variance + (drawn.location - drawn.centre()) ** 2)).sum(0).mean(0)[cell]
    counting = _counting_variance(cells, centres.mean(0), cell)
    total = np.diagonal(between, 0, 1, 2) + noise + counting + 1e-30
    structural_process = np.zeros_like(between)
    for column in np.unique(channel):
        of_channel = channel == column
        history = _history(panel, column, cells.origin[cell[of_channel, 0]])
        structural_process[of_channel] = _error_correlation(process.marginals[column], history, time[of_channel])
    lag = np.abs(time[..., None] - time[:, None]) / validation.plan.lead
    latent = between / np.sqrt(total[..., None] * total[:, None])
    levels = cells.where(cell.ravel()).levels().reshape(cell.shape)
    independent = validation.stretches * len(np.unique(channel)) / len(validation.splits)
    weight = np.full(len(chosen), min(independent / max(len(chosen), 1), 1))
    return Tracks(used, weight, levels, lag, latent, structural_process, noise / total, drawn.white_share()[cell])


def _counting_variance(cells: HeldOut, location: Array, cell: Array) -> Array:
    """The variance that Poisson counting adds on the model's scale, which is 0 for other kinds of reading."""
    base, stretch = np.array([channel.log_rate for channel in cells.channels]).T[:, cells.channel[cell]]
    mean = np.exp((base + stretch * location).clip(-20, 20)) * cells.observed[2][cell]
    return np.divide(1, mean * stretch**2, out=np.zeros_like(mean), where=stretch != 0)


def _history(panel: Panel, channel: int, origin: Array) -> Array:
    """The times (tracks, HISTORY) of a channel's last readings up to each `origin` row, and NaN for those it lacks."""
    rows = np.flatnonzero(~np.isnan(panel.values[:, channel]))
    place = np.searchsorted(rows, origin, "right")[:, None] - 1 - np.arange(TRACK_HISTORY)
    first = ragged.offsets_of(panel.series[rows], len(panel.offsets) - 1)[panel.series[origin], None]
    return np.where(place >= first, panel.time[rows[place.clip(min=0)]], np.nan)


def _error_correlation(process: Process, history: Array, time: Array) -> Array:
    """The correlations (tracks, cells, cells) of a channel's errors at the `time`, given readings at the `history`."""
    times = np.hstack([history, time])
    lag = np.abs(times[..., None] - times[:, None])
    prior = np.nan_to_num(sum(part.covariance.item() * part.correlation(lag) for part in process.components))
    cross = prior[:, :TRACK_HISTORY, TRACK_HISTORY:]
    known = prior[:, :TRACK_HISTORY, :TRACK_HISTORY] + (process.noise + 1e-9) * np.eye(TRACK_HISTORY)
    covariance = prior[:, TRACK_HISTORY:, TRACK_HISTORY:] - cross.swapaxes(1, 2) @ np.linalg.solve(known, cross)
    spread = np.sqrt(np.diagonal(covariance, 0, 1, 2).clip(min=1e-12))
    return _definite(covariance / (spread[..., None] * spread[:, None]))


def _definite(correlation: Array) -> Array:
    """The nearest correlations that are possible. Rounding spoils those of a channel that is all but constant."""
    sizes, directions = np.linalg.eigh(correlation)
    covariance = (directions * sizes.clip(1e-6, TRACK_CELLS)[:, None]) @ directions.swapaxes(1, 2)
    spread = np.sqrt(np.diagonal(covariance, 0, 1, 2))
    return covariance / (spread[..., None] * spread[:, None])


def _dependence(free: Array) -> Dependence:
    _, rough, smooth = special.softmax([0, free[0], free[1]]).tolist()
    return Dependence(rough, smooth, float(np.exp(free[2])), 2 + float(np.exp(free[3])))


def fit_dependence(parts: Sequence[Tracks]) -> Dependence:
    """The likeliest dependence of all the tracks. With few tracks it is the structural model's."""
    if sum(len(part.used) for part in parts) < FEWEST_TRACKS:
        return Dependence()
    tracks = Tracks(*map(np.concatenate, zip(*parts)))
    rough, smooth = (part.correlation(tracks.lag) for part in Dependence().components(1.0, np.eye(1)))
    pairs = tracks.used[..., None] & tracks.used[:, None]
    count = tracks.used.sum(1)
    grid = np.linspace(-3.8, 3.8, 77)
    scores = special.ndtri(tracks.level)
    diagonal = np.arange(TRACK_CELLS)

    def cost(free: Array) -> float:
        dependence = _dependence(free)
        degrees = dependence.degrees
        size = np.sqrt(tracks.noise * (1 - dependence.white(tracks.white)))
        signal = (
            dependence.rough * rough
            + dependence.smooth * smooth
            + (1 - dependence.rough - dependence.smooth) * tracks.structural_process
        )
        correlation = np.where(pairs, 0.9999 * (tracks.latent + size[..., None] * signal * size[:, None]), 0)
        correlation[:, diagonal, diagonal] = 1
        values = np.where(tracks.used, np.interp(scores, grid, special.stdtrit(degrees, special.ndtr(grid))), 0)
        distance = (values * np.linalg.solve(correlation, values[..., None])[..., 0]).sum(1).clip(min=0)
        joint = _student(distance, count, degrees) - 0.5 * np.linalg.slogdet(correlation)[1]
        alone = np.where(tracks.used, _student(values**2, 1, degrees), 0)
        misfit = tracks.weight @ (alone.sum(1) - joint)
        return float(misfit + 0.1 * ((free - FIRST_GUESS) ** 2).sum()) / tracks.weight.sum()

    bounds = [(-6, 6), (-6, 6), (-3, 3), (0, 5)]
    options = {"maxfun": 80, "ftol": 1e-4, "eps": 1e-4}
    return _dependence(optimize.minimize(cost, FIRST_GUESS, method="L-BFGS-B", bounds=bounds, options=options).x)


def _student(distance: Array, size: Array | int, degrees: float) -> Array:
    """The log density of a standard Student-t of `size` dimensions at a squared `distance` from its centre."""
    constant = special.gammaln((degrees + size) / 2) - special.gammaln(degrees / 2) - size / 2 * np.log(np.pi * degrees)
    return constant - (degrees + size) / 2 * np.log1p(distance / degrees)
