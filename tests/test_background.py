"""The state-space process against the dense Gaussian process that it stands for."""

import numpy as np
import pytest
from latentdyn.background.simulation import StateSpace, errors
from scipy import signal, stats

import latentdyn as ld
from latentdyn.background import kalman

BLOCKS = np.array([[0.3, 0.8, 2.0, 0.01], [0.5, 0.5, 0.7, 0], [2, 2, 0.05, 0], [0.6, 0.6, 0.1, 2.0]])


def kernel(first, second):
    lag = np.abs(first[:, None] - second)
    materns = 0.5 * (1 + 0.7 * lag) * np.exp(-0.7 * lag) + 2 * (1 + 0.05 * lag) * np.exp(-0.05 * lag)
    return 0.3 * np.exp(-2 * lag) + 0.8 * np.exp(-0.01 * lag) + materns + 0.6 * np.exp(-0.1 * lag) * np.cos(2 * lag)


def dense(time, value, noise, at):
    weights = np.linalg.solve(kernel(time, time) + np.diag(noise), kernel(time, at)).T
    return weights @ value, kernel(at, at) - weights @ kernel(time, at)


@pytest.fixture
def readings(rng):
    time = np.sort(np.append(rng.uniform(0, 20, 38), [5.0, 5.0]))
    noise = rng.uniform(0.05, 0.3, 40)
    return time, rng.multivariate_normal(np.zeros(40), kernel(time, time) + np.diag(noise)), noise


def estimate(time, value, noise, at, smooth, blocks=BLOCKS, censoring=0):
    found, out = kalman.Filtered.allocate(len(time), len(blocks)), np.empty((2, len(at)))
    sides = np.zeros(len(time), np.int8) + np.int8(censoring)
    misfit = kalman.filter_readings(blocks, kalman.Readings(time, value, noise, sides), found)
    kalman.smooth(blocks, time, found)
    queries = kalman.Queries(at, np.searchsorted(time, at, "right") - 1, np.full(len(at), smooth))
    kalman.estimate(blocks, time, found, queries, *out)
    return misfit, out.T


def test_the_likelihood_is_exact(readings):
    time, value, noise = readings
    exact = stats.multivariate_normal(cov=kernel(time, time) + np.diag(noise)).logpdf(value)
    assert -estimate(*readings, time, False)[0] == pytest.approx(exact)


def test_the_smoother_is_exact_before_inside_and_after(readings):
    at = np.append(np.linspace(-3, 25, 30), 5.0)
    mean, covariance = dense(*readings, at)
    np.testing.assert_allclose(estimate(*readings, at, True)[1].T, [mean, np.diag(covariance)], atol=1e-9)


def test_the_filter_uses_earlier_readings_only(readings):
    at = np.array([9.0])
    mean, covariance = dense(*(part[readings[0] <= 9] for part in readings), at)
    np.testing.assert_allclose(estimate(*readings, at, False)[1][0], [mean[0], covariance[0, 0]], atol=1e-9)


def test_a_lone_spike_is_discounted(readings):
    time, value, noise = readings
    spiked = value + 700 * (np.arange(40) == 20)
    assert np.abs(estimate(time, spiked, noise, time, True)[1] - estimate(*readings, time, True)[1]).max() < 0.7


def test_simulated_errors_have_the_posteriors_correlation(readings, rng):
    at = np.array([21.0, 8.0, 8.1, 23.0, 30.0])
    covariance = dense(*readings[:2], np.full(40, 0.1), at)[1]
    drawn, variance = errors(StateSpace.of_channel(BLOCKS, 0.1), readings[0], np.ones((40, 1), bool), at, 8000, rng)
    scale = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(variance[:, 0], scale**2)
    np.testing.assert_allclose(np.cov((drawn[..., 0] / scale).T), covariance / np.outer(scale, scale), atol=0.05)


def test_a_censored_reading_gives_the_moments_of_the_truncated_posterior():
    at, prior = np.zeros(1), kernel(np.zeros(1), np.zeros(1)).item()
    misfit, found = estimate(at, np.array([-1.0]), np.array([0.3]), at, False, censoring=-1)
    sd = np.sqrt(prior + 0.3)
    reading, gain = stats.truncnorm(-np.inf, -1 / sd, 0, sd), prior / sd**2
    assert -misfit == pytest.approx(stats.norm.logcdf(-1, 0, sd))
    np.testing.assert_allclose(found[0], [gain * reading.mean(), prior * (1 - gain) + gain**2 * reading.var()])


def test_a_step_in_a_quiet_channel_is_not_carried_on_as_a_slope():
    quiet = np.array([[1e-6, 1.0, 0.5, 1e-4], [0.1, 0.1, 0.05, 0], [0.1, 0.1, 0.001, 0]])
    time, value = np.arange(40.0), 1.0 * (np.arange(40) >= 37)
    assert 0.3 < estimate(time, value, np.full(40, 1e-6), np.array([60.0]), False, quiet)[1][0, 0] < 1.5


def test_the_fitted_process_knows_the_spread_of_an_ornstein_uhlenbeck_process_far_ahead(rng):
    level = signal.lfilter([1], [1, -np.exp(-1 / 50)], rng.normal(0, np.sqrt(1 - np.exp(-2 / 50)), 8000))
    model = ld.LatentODE(horizon=50, steps=1, members=1, background=True, calibrate=False).fit(level)
    spread = model.forecast(level).x0.sel(statistic="std")
    np.testing.assert_allclose(spread[[0, -1]], np.sqrt(1 - np.exp(-2 * np.array([1, 50]) / 50)), rtol=0.2)


def test_tides_that_lie_close_together_are_found_without_being_named(quick, rng):
    hours = np.arange(24.0 * 62)
    tide = sum(
        size * np.cos(2 * np.pi * hours / period + size) for size, period in ((1, 12.4206), (0.4, 12), (0.25, 12.6583))
    )
    data = hours[:-48], tide[:-48] + rng.normal(0, 0.05, len(hours) - 48)
    found = quick(horizon=48, steps=1).fit(data).forecast(data).x0.sel(statistic="mean")
    assert np.abs(found - tide[-48:]).mean() < 0.05
