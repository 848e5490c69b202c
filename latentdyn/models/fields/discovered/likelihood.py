"""The likelihood that a sparse law reports, by the convention that all equations share."""

import math
from typing import NamedTuple

import numpy as np

from latentdyn.models.fields import starts
from latentdyn.models.fields.discovered.filtering import VAGUE_STATE, Dynamics, Track, filtered
from latentdyn.models.fields.discovered.fitting import LOG_STD_RIDGE, Fit
from latentdyn.models.fields.discovered.posterior import Smoothing
from latentdyn.models.fields.discovered.units import LawUnits

SMOOTHED_ROWS = 100_000  # that are smoothed at once, unless one series has more


class LawLikelihood(NamedTuple):
    """The `log_likelihood` in the user's units, and the number of parameters in effect."""

    log_likelihood: float
    freedom: float


def of_law(fit: Fit, units: LawUnits, track: Track, gap: float) -> LawLikelihood:
    """Of all readings on a track, whose usual `gap` is in model time."""
    form = fit.form
    dynamics = fit.dynamics(units)
    is_read = np.isfinite(track.value)
    # A count has a chance, and any other exact reading has a density in its own units.
    derivatives = np.where(track.counting > 0, track.counting, 1 / units.values(track.value)[1])
    to_users_units = np.log(derivatives[is_read & (track.censoring == 0)]).sum()
    own_starts = _estimated_starts(dynamics, track, form.moving, gap)
    misfit = filtered(dynamics, track).innovations.misfit.sum()
    # A noise that has vanished is held only by its prior, and so does not count.
    shares = (1 - LOG_STD_RIDGE * np.diag(np.asarray(fit.covariance))[len(form.free) :]).clip(0, 1)
    of_hidden_starts = form.size + 2 * form.channels + np.arange(form.hidden)
    freedom = len(form.free) + np.delete(shares, of_hidden_starts).sum() + own_starts.freedom
    return LawLikelihood(float(to_users_units - misfit + own_starts.log_likelihood), float(freedom))


def _estimated_starts(dynamics: Dynamics, track: Track, moving: int, gap: float) -> starts.Estimated:
    """The filter centres a vague prior on each state that is read in a series' first row."""
    first = track.offsets[:-1]
    groups = np.array_split(np.arange(len(first)), min(math.ceil(len(track.time) / SMOOTHED_ROWS), len(first)))
    parts = [Smoothing.of(dynamics, track, series, track.time[first[series]]).joint() for series in groups]
    mean, covariance = map(np.concatenate, zip(*parts))
    read = np.full((len(first), moving), np.nan)
    read[:, : track.value.shape[1]] = track.value[first]
    centre = np.where(np.isnan(read), dynamics.start[0, :moving], read)
    prior = np.where(np.isnan(read), dynamics.start[1, :moving], VAGUE_STATE)
    wandering = dynamics.diffusion[:moving] ** 2 * gap
    return starts.estimated(mean[:, :moving] - centre, covariance[:, :moving, :moving], prior, wandering)
