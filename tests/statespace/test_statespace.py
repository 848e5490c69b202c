"""The state-space engine against dense Gaussian algebra and statsmodels."""

import dataclasses

import numpy as np
import pytest
from scipy import linalg, stats
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

from latentdyn.statespace import (
    Component,
    Process,
    Readings,
    StateSpace,
    Targets,
    draw_errors,
    estimate,
    likelihood_gradient,
)

ROOTS = np.random.default_rng(0).normal(0, 0.5, (5, 3, 3))
A, B, C, D, E = ROOTS @ ROOTS.swapaxes(1, 2)
PROCESS = Process(
    (
        Component("quick", "rough", 0.5, A, jumps=True),
        Component("smooth", "smooth", 2.0, B),
        Component("level", "rough", 100.0, C, jumps=True),
        Component("wave", "cycle", 10.0, D, period=3.0),
        Component("odd one", "rough", 4.0, E),
    ),
    np.array([0.05, 0.1, 0.2]),
)
AT, CHANNEL = np.repeat([12.0, -1.0, 3.3, 5.0, 7.7], 3), np.tile(np.arange(3), 5)


def kernel(first, second):
    lag, pair = np.abs(first[0][:, None] - second[0]), (first[1][:, None], second[1])
    matern = (1 + 0.75**0.5 * lag) * np.exp(-(0.75**0.5) * lag)
    wave = np.exp(-lag / 10) * np.cos(2 * np.pi * lag / 3)
    return (
        A[pair] * np.exp(-2 * lag)
        + B[pair] * matern
        + C[pair] * np.exp(-lag / 100)
        + D[pair] * wave
        + E[pair] * np.exp(-lag / 4)
    )


@pytest.fixture
def readings(rng):
    time, channel = np.sort(np.append(rng.uniform(0, 10, 37), [5.0, 5.0, 5.0])), rng.integers(3, size=40)
    noise = PROCESS.noise[channel]
    value = rng.multivariate_normal(np.zeros(40), kernel((time, channel), (time, channel)) + np.diag(noise))
    return Readings.of(time, channel, value, noise)


def dense(readings, until=np.inf):
    time, channel, value, noise, _ = (part[readings.time <= until] for part in readings[1:])
    covariance = kernel((time, channel), (time, channel)) + np.diag(noise)
    weights = np.linalg.solve(covariance, kernel((time, channel), (AT, CHANNEL))).T
    posterior = kernel((AT, CHANNEL), (AT, CHANNEL)) - weights @ kernel((time, channel), (AT, CHANNEL))
    return weights @ value, posterior, stats.multivariate_normal(cov=covariance).logpdf(value)


def targets(readings, time, row, smoothed=True, until=None):
    known = np.searchsorted(readings.time, time if until is None else np.minimum(time, until), "right")
    return Targets(0 * known, time, row, known, np.full(len(time), smoothed))


def test_the_smoother_and_the_likelihood_are_those_of_the_dense_process(readings):
    mean, covariance, likelihood = dense(readings)
    found = estimate(PROCESS.model, readings, targets(readings, AT, CHANNEL))
    np.testing.assert_allclose([found.mean, found.variance], [mean, np.diag(covariance)], atol=1e-9)
    assert -found.misfit == pytest.approx(likelihood)


def test_the_filter_uses_earlier_readings_only(readings):
    (mean, covariance, _), later = dense(readings, until=3), AT > 3
    found = estimate(PROCESS.model, readings, targets(readings, AT, CHANNEL, False, until=3))
    np.testing.assert_allclose(np.array(found[:2])[:, later], [mean[later], np.diag(covariance)[later]], atol=1e-9)


def test_sequences_are_independent_and_may_be_empty(readings):
    twice = Readings.of(*(np.tile(part, 2) for part in readings[1:]), edges=np.array([0, 40, 40, 80]))
    asked = targets(readings, AT, CHANNEL)
    last = estimate(PROCESS.model, twice, asked._replace(sequence=asked.sequence + 2, known=asked.known + 40))
    empty = estimate(PROCESS.model, twice, asked._replace(sequence=asked.sequence + 1, known=0 * asked.known + 40))
    np.testing.assert_allclose(last.mean, dense(readings)[0], atol=1e-9)
    np.testing.assert_allclose(empty.variance, np.diag(A + B + C + D + E)[CHANNEL])


def test_the_components_add_up_to_the_whole(readings):
    rows = [3 + PROCESS.states.index((component, 0, channel)) for component in range(5) for channel in CHANNEL]
    parts = estimate(PROCESS.itemised, readings, targets(readings, np.tile(AT, 5), np.array(rows))).mean
    np.testing.assert_allclose(parts.reshape(5, -1).sum(0), dense(readings)[0], atol=1e-9)


@pytest.mark.parametrize("flaw", ["none", "censored", "outlier"])
def test_the_gradient_is_that_of_finite_differences(readings, rng, flaw):
    odd = np.arange(40) % 9 == 4
    if flaw == "censored":
        readings = readings._replace(censoring=-1.0 * odd)
    if flaw == "outlier":
        readings = readings._replace(value=readings.value + 30 * (np.arange(40) == 20))
    misfit, gradient = likelihood_gradient(PROCESS.model, readings)
    for number, (component, slopes) in enumerate(zip(PROCESS.components, PROCESS.by_component(gradient))):
        move = rng.normal(0, 1, (3, 3))
        for change, expected in (
            (
                {"covariance": component.covariance + 1e-7 * (move + move.T)},
                (slopes.covariance * (move + move.T)).sum(),
            ),
            ({"time": component.time * (1 + 1e-7)}, slopes.time),
            ({"period": component.period * (1 + 1e-7)}, slopes.period),
        ):
            parts = list(PROCESS.components)
            parts[number] = dataclasses.replace(component, **change)
            moved = estimate(Process(tuple(parts), PROCESS.noise).model, readings).misfit
            assert expected == pytest.approx((moved - misfit) / 1e-7, rel=1e-3, abs=1e-4), (component.name, change)
    noisier = estimate(PROCESS.model, readings._replace(noise=readings.noise + 1e-7 * (readings.row == 1))).misfit
    assert gradient.noise[1] == pytest.approx((noisier - misfit) / 1e-7, rel=1e-3)


@pytest.mark.parametrize("asked", [slice(None), slice(6, None), slice(3)], ids=["everywhere", "inside", "ahead"])
def test_drawn_errors_have_the_dense_posteriors_covariance(readings, rng, asked):
    covariance = dense(readings)[1][asked, asked]
    errors, variance = draw_errors(PROCESS.model, readings, AT[asked], CHANNEL[asked], 20_000, rng)
    np.testing.assert_allclose(variance, np.diag(covariance))
    scale = np.sqrt(np.outer(variance, variance))
    np.testing.assert_allclose(np.cov(errors.T) / scale, covariance / scale, atol=0.04)


def test_a_censored_reading_gives_the_moments_of_the_truncated_posterior():
    prior, zero = (A + B + C + D + E)[0, 0], np.zeros(1, int)
    readings = Readings.of(zero, zero, zero - 1, zero + 0.3, zero - 1)
    found, spread = estimate(PROCESS.model, readings, targets(readings, zero, zero)), np.sqrt(prior + 0.3)
    reading, gain = stats.truncnorm(-np.inf, -1 / spread, 0, spread), prior / spread**2
    assert -found.misfit == pytest.approx(stats.norm.logcdf(-1, 0, spread))
    np.testing.assert_allclose(
        np.ravel(found[:2]), [gain * reading.mean(), prior * (1 - gain) + gain**2 * reading.var()]
    )


def test_a_lone_spike_is_discounted(readings):
    spiked, asked = (
        readings._replace(value=readings.value + 700 * (np.arange(40) == 20)),
        targets(readings, AT, CHANNEL),
    )
    assert np.abs(estimate(PROCESS.model, spiked, asked).mean - dense(readings)[0]).max() < 0.7


def test_a_step_in_a_quiet_channel_is_not_carried_on_as_a_slope():
    terms = [("rough", 2, 1e-6), ("rough", 1e4, 1), ("smooth", 35, 0.1), ("smooth", 1700, 0.1)]
    parts = (Component("", kind, time, np.array([[size]]), jumps=kind == "rough") for kind, time, size in terms)
    readings = Readings.of(np.arange(40), np.zeros(40), np.arange(40) >= 37, np.full(40, 1e-6))
    asked = targets(readings, np.array([60.0]), np.zeros(1, int))
    assert 0.3 < estimate(Process(tuple(parts), np.zeros(1)).model, readings, asked).mean[0] < 1.5


def test_a_time_varying_model_is_filtered_smoothed_and_simulated_as_by_statsmodels(rng):
    transitions, shifts, roots = (
        rng.normal(0, 0.5, (30, 3, 3)),
        rng.normal(0, 1, (30, 3)),
        rng.normal(0, 0.4, (30, 3, 3)),
    )
    loading, values, disturbances = rng.normal(0, 1, (30, 3)), rng.normal(0, 2, 30), roots @ roots.swapaxes(1, 2)
    values[[0, 7, 8, 9, 28, 29]] = np.nan
    reference = KalmanSmoother(1, 3, obs_cov=[[0.2]], selection=np.eye(3))
    reference.bind(values[:, None].copy())
    reference["design"], reference["state_intercept"] = loading.T[None], np.roll(shifts, -1, 0).T
    reference["transition"], reference["state_cov"] = (
        np.roll(part, -1, 0).transpose(1, 2, 0) for part in (transitions, disturbances)
    )
    reference.initialize_known(shifts[0], disturbances[0])
    smoothed, read = reference.smooth(), np.flatnonzero(~np.isnan(values))
    model = StateSpace.time_varying(transitions, shifts, disturbances, np.vstack([np.eye(3), loading]))
    readings = Readings.of(read + 1, read + 3, values[read], np.full(len(read), 0.2))
    time, state = np.arange(1.0, 31).repeat(3), np.tile(np.arange(3), 30)
    found = estimate(model, readings, targets(readings, time, state))
    assert -found.misfit == pytest.approx(smoothed.llf)
    np.testing.assert_allclose(found.mean, smoothed.smoothed_state.T.ravel(), atol=1e-9)
    np.testing.assert_allclose(found.variance, np.diagonal(smoothed.smoothed_state_cov).ravel(), atol=1e-9)
    errors = draw_errors(model, readings, time, state, 20_000, rng)[0].reshape(-1, 30, 3)
    np.testing.assert_allclose(
        errors[:, 8].T @ errors[:, 7] / 20_000, smoothed.smoothed_state_autocov[..., 7], atol=0.05
    )


def test_a_long_unstable_model_that_is_read_keeps_the_variance_of_the_riccati_equation(rng):
    """Chaos stretches areas, and with them any asymmetry that rounding leaves in a covariance."""
    transition, disturbance, count = np.array([[1.1, 0.5], [-0.4, 1.0]]), 1e-6 * np.eye(2), 1000
    steps = (np.repeat(part[None], count, 0) for part in (transition, np.zeros(2), disturbance))
    readings = Readings.of(np.arange(1.0, count + 1), np.zeros(count, int), np.zeros(count), np.full(count, 0.01))
    asked = targets(readings, np.array([1.0, 500.0]), np.zeros(2, int))
    found = estimate(StateSpace.time_varying(*steps, np.eye(2)), readings, asked)
    steady = linalg.solve_discrete_are(transition.T, [[1], [0]], disturbance, [[0.01]])[0, 0]
    assert found.error_variance[-1] == pytest.approx(steady + 0.01)
    assert 0 < found.variance[0] < 1e-6 < found.variance[1] < steady
