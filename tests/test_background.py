"""The state-space process against the dense Gaussian process that it stands for."""

import numpy as np
import pytest
from scipy import signal, stats

import latentdyn as ld
from latentdyn.background import kalman
from latentdyn.background.simulation import standard_errors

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


def estimate(time, value, noise, at, smooth):
    states = np.empty((40, 10, 8))
    later = np.empty((40, 9, 8))
    errors = np.empty((40, 4))
    out = np.empty((len(at), 2))
    misfit = kalman.sweep(BLOCKS, time, value, noise, states, errors)
    kalman.sweep_back(BLOCKS, time, states, errors, later)
    kalman.estimate(
        BLOCKS, time, states, errors, later, at, np.searchsorted(time, at, "right") - 1, np.full(len(at), smooth), out
    )
    return misfit, out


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
    scale = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(
        np.cov(standard_errors(BLOCKS, 0.1, readings[0], at, 5000, rng).T),
        covariance / np.outer(scale, scale),
        atol=0.06,
    )


def test_a_step_in_a_quiet_channel_is_not_carried_on_as_a_slope():
    quiet = np.array([[1e-6, 1.0, 0.5, 1e-4], [0.1, 0.1, 0.05, 0], [0.1, 0.1, 0.001, 0]])
    time, value = np.arange(40.0), 1.0 * (np.arange(40) >= 37)
    states, errors, out = np.empty((40, 8, 6)), np.empty((40, 4)), np.empty((1, 2))
    kalman.sweep(quiet, time, value, np.full(40, 1e-6), states, errors)
    kalman.estimate(
        quiet, time, states, errors, np.empty((40, 7, 6)), np.array([60.0]), np.array([39]), np.array([False]), out
    )
    assert 0.3 < out[0, 0] < 1.5


def test_the_fitted_process_knows_the_spread_of_an_ornstein_uhlenbeck_process_far_ahead(rng):
    level = signal.lfilter([1], [1, -np.exp(-1 / 50)], rng.normal(0, np.sqrt(1 - np.exp(-2 / 50)), 8000))
    model = ld.LatentODE(horizon=50, steps=1, members=1, background=True, calibrate=False).fit(level)
    spread = model.forecast(level).x0.sel(statistic="std")
    np.testing.assert_allclose(spread[[0, -1]], np.sqrt(1 - np.exp(-2 * np.array([1, 50]) / 50)), rtol=0.2)
