"""Paths of a law that have strayed where it says nothing: which they are, and what takes their place.

A few draws of the weights may blow up while the others do not, and one such path would spoil a mean. A network is
also only an interpolation, so what it does far from all readings is an accident of its weights.
"""

import numpy as np
import pandas as pd

from latentdyn.data import ragged
from latentdyn.data.panel import Query
from latentdyn.models.fields.discovered.filtering import Dynamics, Track
from latentdyn.models.fields.discovered.units import LawUnits

Array = np.ndarray
SPARSE_MARGIN = 30.0  # in widths of the training range, by which the path of a sparse law may leave it
NETWORK_MARGIN = 0.25  # the same for a network, which says nothing true far from its data
INPUT_RANGE = 2.0  # a network's scaled inputs were within this of 0 in training


def of_sparse_law(states: Array, span: Array) -> Array:
    """Whether (draws, queries) each of the `states` (draws, queries, channels) lies far beyond the others.

    The range is that of the data, `span` (2, channels), and of the median path. So steady growth never strays.
    """
    middle = np.median(states, 0)
    return outside(states, _with_margin(np.fmin(span[0], middle), np.fmax(span[1], middle), SPARSE_MARGIN))


def with_doubt(dynamics: Dynamics, units: LawUnits) -> Dynamics:
    """A network's dynamics, which beyond its training range wander by their distance from it within a time scale.

    So the filter follows readings there and not the field, and a forecast from there soon says little.
    """
    return dynamics._replace(
        trusted=_with_margin(units.span[0], units.span[1], NETWORK_MARGIN), doubt=units.time_scale**-0.5
    )


def network_range(span: Array, track: Track, query: Query) -> Array:
    """Where (2, queries, channels) a network's paths count: about its training data and the readings that are known.

    Inputs beyond their training range widen it in proportion.
    """
    first = track.offsets[query.series]
    stop = track.offsets[query.series + 1]
    known = stop if query.origin is None else ragged.first_after(track.time, first, stop, query.origin)
    row = np.maximum(known - 1, first)
    series = ragged.owners(track.offsets)
    lowest = pd.DataFrame(track.value).fillna(np.inf).groupby(series).cummin().to_numpy()[row]
    highest = pd.DataFrame(track.value).fillna(-np.inf).groupby(series).cummax().to_numpy()[row]
    strongest = np.maximum.reduceat(np.abs(track.drive.held).max(1, initial=0), track.drive.offsets[:-1])
    excess = (strongest / INPUT_RANGE - 1).clip(min=0)[query.series, None]
    return _with_margin(np.minimum(span[0], lowest), np.maximum(span[1], highest), NETWORK_MARGIN + excess)


def _with_margin(low: Array, high: Array, share: Array | float) -> Array:
    margin = share * (high - low) + 1e-6
    return np.array([low - margin, high + margin])


def outside(states: Array, bounds: Array) -> Array:
    """Whether (draws, queries) any channel of the `states` lies outside the `bounds` (2, queries, channels)."""
    return ((states < bounds[0]) | (states > bounds[1])).any(-1)


def stand_ins(strayed: Array) -> Array:
    """The draw (draws, queries) that answers for each: itself, or while most stay, one of those in a stray's place."""
    staying = (~strayed).sum(0)
    draw = np.arange(len(strayed))[:, None]
    others = np.take_along_axis(np.argsort(strayed, 0, kind="stable"), draw % staying.clip(min=1), 0)
    return np.where(strayed & (2 * staying > len(strayed)), others, draw)


def anywhere(bounds: Array, draws: int) -> Array:
    """States (draws, queries, channels) that spread evenly over the `bounds`, which says that nothing more is known."""
    shares = (np.random.default_rng(0).permutation(draws)[:, None, None] + 0.5) / draws
    return bounds[0] + shares * (bounds[1] - bounds[0])
