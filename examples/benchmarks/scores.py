"""The measures that several benchmarks share. Quantiles are arrays (levels, ...) at the `LEVELS`."""

import numpy as np

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
MEDIAN = 2  # its place among the levels


def quantiles_of(answer, channels):
    """The quantiles (levels, times, channels) in an answer of `predict` for one series, or for a table of times."""
    chosen = answer[list(channels)].sel(statistic=["q05", "q25", "q50", "q75", "q95"])
    values = chosen.to_dataarray().transpose("statistic", ..., "variable").values
    return values.reshape(len(LEVELS), -1, len(channels))


def pinball(quantiles, truth, scale):
    """Twice the mean pinball loss, in units of `scale`."""
    errors = np.moveaxis((truth - quantiles) / scale, 0, -1)
    return 2 * np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean()


def coverage(quantiles, truth):
    """The share of the true values that lie in the 90% interval."""
    return np.mean((quantiles[0] <= truth) & (truth <= quantiles[-1]))


def geometric_mean(values):
    return np.exp(np.log(values).mean())
