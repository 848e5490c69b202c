"""Quantiles of the negative binomial. They equal SciPy's, whose search is about ten times slower."""

import numpy as np
import scipy
from scipy import special

Array = np.ndarray
MOST_WALKED = 40  # counts from the first guess; a longer walk would cost more than SciPy's search


def quantiles(levels: Array, shape: Array, chance: Array) -> Array:
    """The least counts whose distribution function reaches the `levels`. The parameters are those of `scipy.stats`.

    Each starts at a close guess, and walks from there by the recurrence

        P(k + 1) = P(k) (1 - chance) (shape + k) / (k + 1)
    """
    size = np.broadcast_shapes(np.shape(levels), np.shape(shape), np.shape(chance))
    levels, shape, chance = (np.broadcast_to(part, size).astype(float).ravel() for part in (levels, shape, chance))
    count = _guess(levels, shape, chance)
    cumulative = special.betainc(shape, count + 1, chance)
    log_powers = shape * np.log(chance) + special.xlog1py(count, -chance)
    mass = np.exp(log_powers - special.betaln(shape, count + 1)) / (shape + count)

    rising = np.flatnonzero(~(cumulative >= levels))
    falling = np.flatnonzero((cumulative - mass >= levels) & (count > 0))
    for _ in range(MOST_WALKED):
        if not len(rising) + len(falling):
            break
        mass[rising] *= (1 - chance[rising]) * (shape[rising] + count[rising]) / (count[rising] + 1)
        cumulative[rising] += mass[rising]
        count[rising] += 1
        rising = rising[~(cumulative[rising] >= levels[rising])]

        cumulative[falling] -= mass[falling]
        count[falling] -= 1
        mass[falling] *= (count[falling] + 1) / ((1 - chance[falling]) * (shape[falling] + count[falling]))
        falling = falling[(cumulative[falling] - mass[falling] >= levels[falling]) & (count[falling] > 0)]

    far = np.append(rising, falling)
    count[far] = scipy.stats.nbinom.ppf(levels[far], shape[far], chance[far])
    return count.reshape(size)


def _guess(levels: Array, shape: Array, chance: Array) -> Array:
    """The quantile of the gamma distribution with the same two moments, by the Wilson-Hilferty approximation."""
    mean = shape * (1 - chance) / chance
    variance_of_root = 1 / (9 * shape * (1 - chance))  # of the cube root of the count over its mean
    cube_root = 1 - variance_of_root + special.ndtri(levels) * np.sqrt(variance_of_root)
    return np.round(mean * cube_root.clip(min=0) ** 3)
