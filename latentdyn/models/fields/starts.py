"""The one convention by which the likelihoods of all equations can be compared.

Every reading counts. A start that is not given is estimated for each series, and counts as a parameter. A fit may
instead integrate such a start out under a vague prior, whose width would then shift its likelihood. Bayes' rule takes
that prior out again:

    p(readings | start) = p(readings) p(start | readings) / p(start)
"""

from typing import NamedTuple

import numpy as np

Array = np.ndarray


class Estimated(NamedTuple):
    """What estimating the starts adds to the `log_likelihood`, and to the number of parameters."""

    log_likelihood: float
    freedom: float


def estimated(offset: Array, covariance: Array, prior: Array, wandering: Array | float = 0.0) -> Estimated:
    """From the posterior of the starts, which lies at an `offset` from the mean of their prior.

    Args:
        offset: (series, starts).
        covariance: (series, starts, starts) of the posterior.
        prior: (series, starts) standard deviations, or what broadcasts to that.
        wandering: (starts,) the variance of the process noise over one usual gap. A start is taken to hold that long
            before the first reading, which a precise sensor would otherwise fit with a density beyond all bounds.
    """
    if not offset.size or not np.isfinite(covariance).all():  # A filter that blew up has no likelihood to correct.
        return Estimated(0.0, 0.0)
    prior = np.broadcast_to(prior, offset.shape)
    left = covariance / (prior[:, :, None] * prior[:, None, :])  # what the readings leave of the prior's covariance
    identity = np.eye(offset.shape[1])
    blurred = left + (wandering / prior**2)[:, :, None] * (identity - left)
    log_width = np.log(np.abs(np.linalg.eigvals(blurred)).clip(1e-30, 1)).sum()
    shares = np.diagonal(left, 0, 1, 2).clip(0, 1)
    # Starts that the series share count once, and not once for each.
    freedom = (1 - shares).sum() + (shares.mean(0).sum() if len(offset) > 1 else 0.0)
    return Estimated(float(((offset / prior) ** 2).sum() - log_width) / 2, float(freedom))
