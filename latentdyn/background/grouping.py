"""Which channels move together, and the coupled process of each such group by penalised maximum likelihood."""

import numpy as np
from scipy import optimize

from latentdyn.background import coupled
from latentdyn.background.coupled import Gradient, Group
from latentdyn.background.windows import Sequences

Array = np.ndarray
ONE_GROUP, LARGEST_GROUP = 10, 8  # so many channels may all be coupled; a wider table is cut into groups of so many
TIME_SCALES = (0.8, 5.0, 30.0, 500.0)  # in gaps
LAGS = (1, 4, 16, 64)  # in rows; changes over these show whether two channels are related
LEAST_CORRELATION, SIGNIFICANCE = 0.2, 4.5  # the second is in standard errors
WILD = 6.0  # in standard deviations; a residual beyond it is an entry error, which the fit leaves out
FIRMNESS = 1.0  # the prior's precision for the Cholesky factors, in units of their starting values
STRIDE, THINNED_WEIGHT = 10, 2.0  # thinned readings count too, so that the fit cares about more than the next row
MOST_READINGS, MOST_ITERATIONS = 12_000, 40


def find_groups(sequences: Sequences) -> list[Array]:
    """Join the most strongly related channels first, as long as their group stays small. Loners are left out."""
    channels = sequences.value.shape[2]
    strength = np.max([_relation(sequences, lag) for lag in (0, *LAGS)], 0)
    label, room = np.arange(channels), ONE_GROUP if channels <= ONE_GROUP else LARGEST_GROUP
    first, second = np.nonzero(np.triu(strength, 1))
    for k in np.argsort(-strength[first, second], kind="stable"):
        joined = (label == label[first[k]]) | (label == label[second[k]])
        if joined.sum() <= room:
            label[joined] = label[first[k]]
    return [np.flatnonzero(label == own) for own in np.flatnonzero(np.bincount(label) > 1)]


def _residuals(sequences: Sequences) -> Array:
    """The residuals (windows, rows, channels), NaN where there is none or where it is wild."""
    inside = np.arange(sequences.time.shape[1]) < sequences.length[:, None]
    usable = inside[..., None] & ~np.isnan(sequences.value) & (np.abs(sequences.residual) < WILD)
    return np.where(usable, sequences.residual, np.nan)


def _block_means(residuals: Array, rows: int) -> Array:
    """Means (windows, blocks, channels) over blocks of so many rows, NaN where a block has no reading."""
    edges = np.arange(0, residuals.shape[1], rows)
    total, count = (np.add.reduceat(part, edges, 1) for part in (np.nan_to_num(residuals), 1.0 * ~np.isnan(residuals)))
    return total / np.where(count, count, np.nan)


def _correlation(table: Array) -> tuple[Array, Array]:
    """The correlations (channels, channels) about zero over the rows that each pair shares, and their number."""
    read, values = 1.0 * ~np.isnan(table), np.nan_to_num(table)
    squares = (values**2).T @ read
    return values.T @ values / np.sqrt(squares * squares.T + 1e-30), read.T @ read


def _relation(sequences: Sequences, lag: int) -> Array:
    """The size of each pair's correlation, or 0 where chance could explain it.

    It is that of the changes between blocks of `lag` rows, or for the lag 0 that of the windows' own means. Levels
    within one series would not do, because two unrelated drifts correlate.
    """
    residuals = _residuals(sequences)
    table = np.diff(_block_means(residuals, lag), axis=1) if lag else _block_means(residuals, residuals.shape[1])
    correlation, count = _correlation(table.reshape(-1, table.shape[2]))
    least = np.maximum(LEAST_CORRELATION, SIGNIFICANCE / np.sqrt(count + 1e-9))
    return np.where(np.abs(correlation) > least, np.abs(correlation), 0)


def fit_group(channels: Array, sequences: Sequences, gap: float) -> Group:
    """The process of some `channels` of the `sequences`, whose rows are usually `gap` apart.

    Each scale's covariance is (S F)(S F)ᵀ, where S is a root of the starting value and F, which is triangular and
    starts as the identity, is what is fitted.
    """
    own = _sample(channels, sequences)
    thinned = _thinned(own)
    members, rates = len(channels), 1 / (gap * np.array(TIME_SCALES))
    correlation = _correlation(own.value.reshape(-1, members))[0]
    sizes, directions = np.linalg.eigh(correlation)
    spread = np.sqrt((np.nansum(own.value**2, (0, 1), float) + 1e-4) / (np.isfinite(own.value).sum((0, 1)) + 1))
    start = np.linalg.cholesky((directions * sizes.clip(min=0.05)) @ directions.T / len(rates)) * spread[:, None]
    lower, diagonal, count = np.tri(members, dtype=bool), np.eye(members, dtype=bool), np.isfinite(own.value).sum()

    def parts(free: Array) -> tuple[Array, Group]:
        factors = np.zeros((len(rates), members, members))
        factors[:, lower] = free[members:].reshape(len(rates), -1)
        factors[:, diagonal] = np.exp(factors[:, diagonal])
        roots, nuggets = start @ factors, 0.02 * spread**2 * np.exp(free[:members])
        return factors, Group(np.arange(members), rates, roots @ roots.swapaxes(1, 2), nuggets)

    def cost(free: Array) -> tuple[float, Array]:
        factors, group = parts(free)
        (near, dense), (far, sparse) = coupled.misfit(group, own), coupled.misfit(group, thinned)
        misfit, gradient = (
            near + THINNED_WEIGHT * far,
            Gradient(*(a + THINNED_WEIGHT * b for a, b in zip(dense, sparse))),
        )
        slopes = 2 * start.T @ gradient.covariance @ start @ factors
        slopes[:, diagonal] *= factors[:, diagonal]
        slope = np.append(gradient.nuggets * group.nuggets, slopes[:, lower]) + FIRMNESS * free
        return (misfit + 0.5 * FIRMNESS * free @ free) / count, slope / count

    free = np.zeros(members + len(rates) * lower.sum())
    options = {"maxiter": MOST_ITERATIONS, "ftol": 1e-6}
    found = optimize.minimize(cost, free, jac=True, method="L-BFGS-B", bounds=[(-9, 9)] * len(free), options=options)
    return parts(found.x)[1]._replace(channels=channels)


def _sample(channels: Array, sequences: Sequences) -> Sequences:
    """Only these channels, in evenly chosen windows that hold about `MOST_READINGS`, and without wild readings."""
    tables = (sequences.value, sequences.residual, sequences.censoring, sequences.noise)
    own = Sequences(sequences.time, sequences.length, *(table[..., channels] for table in tables))
    own = own._replace(value=_residuals(own))
    share = min(1, MOST_READINGS / np.isfinite(own.value).sum())
    chosen = np.unique(np.linspace(len(own.time) - 1, 0, int(np.ceil(share * len(own.time)))).astype(int))
    return Sequences(*(np.ascontiguousarray(part[chosen]) for part in own))


def _thinned(sequences: Sequences) -> Sequences:
    """The rows of each window dealt out at random into `STRIDE` sparser windows."""
    count, rows = sequences.time.shape
    hands = np.where(
        np.arange(rows) < sequences.length[:, None], np.random.default_rng(0).integers(STRIDE, size=(count, rows)), -1
    )
    mine = (hands[:, None] == np.arange(STRIDE)[:, None]).reshape(-1, rows)
    window, place = (
        np.arange(count).repeat(STRIDE)[:, None],
        np.argsort(~mine, axis=1, kind="stable")[:, : mine.sum(1).max()],
    )
    tables = (sequences.value, sequences.residual, sequences.censoring, sequences.noise)
    return Sequences(sequences.time[window, place], mine.sum(1), *(table[window, place] for table in tables))
