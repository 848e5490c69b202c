"""Which channels move together, and so share one process."""

import numpy as np

from latentdyn.models.structural.fitting import correlation

Array = np.ndarray
ONE_GROUP = 10  # So many channels may all be coupled.
LARGEST_GROUP = 8  # A wider table is divided into groups of so many, because a group's cost grows with its cube.
LAGS = (1, 4, 16, 64)  # in rows; changes over these show whether two channels are related
COUPLING_CORRELATION = 0.2  # of two channels' changes, from which they are coupled
COUPLING_Z_SCORE = 4.5  # standard errors by which it must differ from 0, as a wide table has many pairs
ENTRY_ERROR = 6.0  # in standard deviations; a residual beyond it is an entry error


def find_groups(residuals: Array) -> list[Array]:
    """The channels of each group, from residuals (stretches, rows, channels) with NaN where there is none.

    The most strongly related channels are joined first, as long as their group stays small.
    """
    channels = residuals.shape[2]
    residuals = np.where(np.abs(residuals) < ENTRY_ERROR, residuals, np.nan)
    strength = np.max([_relation(residuals, lag) for lag in (0, *LAGS)], 0)
    label = np.arange(channels)
    capacity = ONE_GROUP if channels <= ONE_GROUP else LARGEST_GROUP
    first, second = np.nonzero(np.triu(strength, 1))
    for pair in np.argsort(-strength[first, second], kind="stable"):
        joined = (label == label[first[pair]]) | (label == label[second[pair]])
        if joined.sum() <= capacity:
            label[joined] = label[first[pair]]
    return [np.flatnonzero(label == group) for group in np.unique(label)]


def _block_means(residuals: Array, rows: int) -> Array:
    """Means (stretches, blocks, channels) over blocks of so many rows, NaN where a block has no reading."""
    edges = np.arange(0, residuals.shape[1], rows)
    total, count = (np.add.reduceat(part, edges, 1) for part in (np.nan_to_num(residuals), 1.0 * ~np.isnan(residuals)))
    return total / np.where(count, count, np.nan)


def _relation(residuals: Array, lag: int) -> Array:
    """The size of each pair's correlation, or 0 where chance could explain it.

    It is that of the changes between blocks of `lag` rows, or for the lag 0 that of the stretches' own means. Levels
    within one series would not do, because two unrelated drifts correlate.
    """
    table = np.diff(_block_means(residuals, lag), axis=1) if lag else _block_means(residuals, residuals.shape[1])
    correlations, count = correlation(table.reshape(-1, table.shape[2]))
    least = np.maximum(COUPLING_CORRELATION, COUPLING_Z_SCORE / np.sqrt(count + 1e-9))
    return np.where(np.abs(correlations) > least, np.abs(correlations), 0)
