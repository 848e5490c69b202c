"""The mean of log(count + 1/2) for a Poisson count, and the way back from that to the expected count.

For large counts that mean is the log of the expected count. For small ones it levels off, at the log of a half.
"""

from functools import cache

import numpy as np
import scipy
from scipy import special

Array = np.ndarray
SHIFT = 0.5  # keeps the log of a zero count finite
LEAST_EXPECTED_COUNT = 1e-6  # in the table of the bias
MOST_EXPECTED_COUNT = 200.0  # in that table; beyond it the shifted log is unbiased


@cache
def _table() -> tuple[Array, Array]:
    """The log of how far the mean lies above its floor, and the log of the expected count, each (points,)."""
    expected = np.geomspace(LEAST_EXPECTED_COUNT, MOST_EXPECTED_COUNT, 400)
    counts = np.arange(2 * MOST_EXPECTED_COUNT)
    height = scipy.stats.poisson.pmf(counts, expected[:, None]) @ np.log1p(counts / SHIFT)
    return np.log(height), np.log(expected)


def log_expected(mean: Array) -> Array:
    """The log of the expected count under which the shifted log has this `mean`."""
    height = np.maximum(mean - np.log(SHIFT), LEAST_EXPECTED_COUNT)
    return np.where(mean > np.log(MOST_EXPECTED_COUNT), mean, np.interp(np.log(height), *_table()))


def log_expected_given(centre: Array, variance: Array) -> tuple[Array, Array]:
    """The mean and the variance of the log of the expected count, given a normal estimate of the shifted log's mean.

    The estimate is cut off at the floor. The result is the normal that has the same 16% and 84% quantiles.
    """
    spread = np.sqrt(variance) + LEAST_EXPECTED_COUNT
    log_kept = special.log_ndtr((centre - np.log(SHIFT)) / spread)
    low, high = (
        log_expected(centre - spread * special.ndtri_exp(log_kept + special.log_ndtr(score))) for score in (1, -1)
    )
    return (low + high) / 2, ((high - low) / 2) ** 2
