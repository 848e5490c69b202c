"""The quick quantiles of counts, against SciPy's."""

import numpy as np
from scipy import stats

from latentdyn.readings import negative_binomial


def test_the_quantiles_are_scipys_from_rare_counts_to_millions_and_from_poisson_to_wild(rng):
    mean = 10 ** rng.uniform(-4, 6, 2000)
    shape = 10 ** rng.uniform(-2, 9, 2000)
    levels = np.array([[0.001], [0.05], [0.5], [0.95], [0.999]])
    chance = shape / (shape + mean)
    exact = stats.nbinom.ppf(levels, shape, chance)
    np.testing.assert_array_equal(negative_binomial.quantiles(levels, shape, chance), exact)
