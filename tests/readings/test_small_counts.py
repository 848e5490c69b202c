"""The rate behind small counts, whose shifted log levels off above the log of that rate."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import latentdyn as ld
from latentdyn.readings import shifted_log
from support.fitting import fit_only, structural

TIME = np.arange(1200.0)


def rates(table, **settings):
    model = fit_only(structural, ld.LatentODE(counts="y", **settings), table)
    return model.predict(table, TIME + 0.5, noise=False).y.sel(statistic="mean").values


@pytest.mark.parametrize("expected", [0.01, 0.7, 4.0, 150.0, 900.0])
def test_the_expected_count_is_found_from_the_mean_of_the_shifted_log(expected):
    mean = stats.poisson(expected).expect(lambda count: np.log(count + 0.5), tolerance=1e-14, maxcount=5000)
    assert np.exp(shifted_log.log_expected(mean)) == pytest.approx(expected, rel=1e-3)


def test_an_estimate_far_above_the_floor_stays_and_one_below_it_gives_a_small_rate():
    mean, variance = shifted_log.log_expected_given(np.array([7.0, -1.0]), np.array([0.09, 0.01]))
    np.testing.assert_allclose([mean[0], variance[0]], [7.0, 0.09], rtol=1e-4)
    assert 0.005 < np.exp(mean[1]) < 0.05  # A normal's tail beyond 3 spreads lies about a third of one further out.


@pytest.mark.parametrize("hours", [1.0, 8.0])
def test_a_low_rate_after_a_higher_one_is_not_overstated(rng, hours):
    table = pd.DataFrame({"time": TIME, "y": rng.poisson(np.where(TIME < 600, 1.5, 0.3)), "hours": hours})
    found = hours * rates(table, exposure="hours")
    np.testing.assert_allclose([found[:550].mean(), found[650:].mean()], [1.5, 0.3], rtol=0.2)


def test_rare_counts_keep_their_mean_rate(rng):
    table = pd.DataFrame({"time": TIME, "y": rng.poisson(0.02, len(TIME))})
    assert rates(table).mean() == pytest.approx(table.y.mean(), rel=0.1)
