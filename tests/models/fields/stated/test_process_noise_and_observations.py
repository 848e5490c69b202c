"""The user's equations with process noise, observation functions, increments and profiles, against exact answers."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, signal, stats

import latentdyn as ld
from support.doubts import may_warn
from support.modules import decay, equations


@pytest.fixture(scope="module")
def well():
    """A leaky store that rain feeds and noise stirs, read at uneven times, with its fitted model."""
    rng = np.random.default_rng(0)
    time, rain, level = np.cumsum(rng.uniform(0.3, 1.7, 400)), rng.exponential(1, 400), [4.0]
    for keep, amount in zip(np.exp(-0.2 * np.diff(time)), rain):
        level.append(keep * level[-1] + 4 * amount * (1 - keep) + 0.3 * np.sqrt((1 - keep**2) / 0.4) * rng.normal())
    table = pd.DataFrame({"time": time, "x": level + rng.normal(0, 0.2, 400), "rain": rain})
    module = equations(lambda p, x, rain: [p.gain * rain - p.leak * x], gain=0.4, leak=0.5)
    return table, ld.LatentSDE(dynamics=module, states=["x"], inputs="rain", initial={"x": 4}).fit(table)


def dense(table, gain, leak, diffusion, noise):
    """The mean and the covariance of the store's level at all rows, and the covariance of its readings."""
    lag, mean = (table.time - table.time[0]).to_numpy(), [4.0]
    for keep, amount in zip(np.exp(-leak * np.diff(lag)), table.rain):
        mean.append(keep * mean[-1] + gain * amount * (1 - keep) / leak)
    covariance = (
        diffusion**2 / (2 * leak) * (np.exp(-leak * np.abs(lag[:, None] - lag)) - np.exp(-leak * (lag[:, None] + lag)))
    )
    return np.array(mean), covariance, covariance + noise**2 * np.eye(len(lag))


def fitted_values(model):
    return np.array([*model.estimates_.value, model.diffusion_.value.x, model.noise_.value.x])


def test_process_noise_has_the_exact_likelihood_at_its_maximum_with_its_curvature(well):
    table, model = well

    def likelihood(values):
        mean, _, covariance = dense(table, *values)
        return stats.multivariate_normal(mean, stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))).logpdf(
            table.x
        )

    best, errors = fitted_values(model), [*model.estimates_["std"], model.diffusion_["std"].x, model.noise_["std"].x]
    slopes = lambda values: optimize.approx_fprime(values, likelihood, 1e-6)  # noqa: E731
    exact_errors = np.sqrt(np.diag(np.linalg.inv(-optimize.approx_fprime(best, slopes, 1e-3))))
    assert model.log_likelihood_ == pytest.approx(likelihood(best), abs=0.01)
    assert model.aic_ == pytest.approx(8 - 2 * likelihood(best), abs=0.02)
    np.testing.assert_allclose(slopes(best) * exact_errors, 0, atol=0.1)
    np.testing.assert_allclose(errors, exact_errors, rtol=0.2)


def test_gaps_forecasts_and_paths_are_those_of_the_exact_posterior(well, tmp_path):
    table, model = well[0][:60], well[1]
    unread = np.isin(np.arange(60), [20, 21, 22, 56, 57, 58, 59])
    mean, prior, noisy = dense(table, *fitted_values(model))
    weights = np.linalg.solve(noisy[np.ix_(~unread, ~unread)], prior[np.ix_(~unread, unread)]).T
    covariance = prior[np.ix_(unread, unread)] - weights @ prior[np.ix_(~unread, unread)]
    model.save(tmp_path / "well.ldm")
    model, given = ld.load(tmp_path / "well.ldm", dynamics=model.dynamics), table.assign(x=table.x.mask(unread))
    result = model.predict(given, table.time[unread].values, noise=False).x
    np.testing.assert_allclose(
        result.sel(statistic="mean"), mean[unread] + weights @ (table.x - mean)[~unread], atol=0.02
    )
    np.testing.assert_allclose(result.sel(statistic="std"), np.sqrt(np.diag(covariance)), rtol=0.08)
    paths = model.sample(given, table.time[unread].values, 4000, noise=False).x.values
    np.testing.assert_allclose(np.cov(paths.T), covariance, atol=0.03)


def test_without_process_noise_the_same_record_warns_of_a_pattern(well):
    table, model = well
    with pytest.warns(ld.LatentdynWarning, match="follow a pattern.*LatentSDE"):
        ld.LatentODE(dynamics=model.dynamics, states=["x"], inputs="rain").fit(table)


def test_a_profile_with_process_noise_is_near_the_usual_interval_where_data_are_plenty(well):
    np.testing.assert_allclose(well[1].profile("gain"), well[1].estimates_.loc["gain", ["lower", "upper"]], rtol=0.01)


def test_a_nonlinear_drift_and_its_diffusion_are_recovered(rng):
    state, path = 1.0, []
    for kick in rng.normal(0, 0.4 * 0.01**0.5, 30_000):
        path.append(state := state + 0.01 * (state - state**3) + kick)
    table = pd.DataFrame({"time": np.arange(1200) / 4, "x": path[::25] + rng.normal(0, 0.05, 1200)})
    module = equations(lambda p, x: [p.a * x - p.b * x**3], a=0.3, b=0.5)
    model = ld.LatentSDE(dynamics=module, states=["x"]).fit(table)
    np.testing.assert_allclose([*model.estimates_.value, model.diffusion_.value.x], [1, 1, 0.4], rtol=0.2)


def test_a_long_driven_record_keeps_the_direct_fit_and_gives_least_squares(rng):
    rain = rng.exponential(1, 5000)

    def level(_, gain, leak):
        return signal.lfilter([0, gain * (1 - np.exp(-leak)) / leak], [1, -np.exp(-leak)], rain)

    days = pd.date_range("2000", periods=5000, freq="D")
    table = pd.DataFrame({"time": days, "x": level(0, 0.8, 0.05) + rng.normal(0, 0.5, 5000), "rain": rain})
    module = equations(lambda p, x, rain: [p.gain * rain - p.leak * x], gain=0.4, leak=0.1)
    settings = {"states": ["x"], "inputs": "rain", "initial": {"x": 0}, "time_unit": "1d", "likelihood": "gaussian"}
    model, (best, covariance) = (
        ld.LatentODE(dynamics=module, **settings).fit(table),
        optimize.curve_fit(level, rain, table.x, [1, 0.1]),
    )
    np.testing.assert_allclose(model.estimates_[["value", "std"]].T, [best, np.sqrt(np.diag(covariance))], rtol=5e-3)
    np.testing.assert_allclose(model.noise_.loc["x"], [0.5, 0.5 / 100], rtol=0.04)


class Source(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rate, self.amount = torch.nn.Parameter(torch.tensor(0.1)), torch.nn.Parameter(torch.tensor(20.0))

    def forward(self, t, state):
        return -self.rate * state

    def released(self, t, state):
        return self.amount - state[:, 0]


def test_increments_of_an_observation_function_with_a_parameter_as_the_start(rng):
    time = np.append(0, np.cumsum(rng.uniform(0.3, 1.5, 15)))

    def increments(at, rate, amount):
        return -np.diff(amount * np.exp(-rate * at))

    table = pd.DataFrame({"time": time, "new": [np.nan, *increments(time, 0.3, 50) + rng.normal(0, 0.2, 15)]})
    settings = {
        "observes": {"new": "released"},
        "initial": {"x": "amount"},
        "increments": "new",
        "likelihood": "gaussian",
    }
    model = ld.LatentODE(dynamics=Source(), states=["x"], **settings).fit(table)
    best, covariance = optimize.curve_fit(
        lambda _, *values: increments(time, *values), time[1:], table.new[1:], [0.3, 50]
    )
    np.testing.assert_allclose(model.estimates_[["value", "std"]].T, [best, np.sqrt(np.diag(covariance))], rtol=5e-3)
    between = model.predict(table, [1.0, 2.0, 6.0], noise=False).new.sel(statistic="q50")[1:]
    np.testing.assert_allclose(between, increments(np.array([1.0, 2, 6]), *best), rtol=5e-3)


@may_warn("the data cannot tell")
def test_a_profile_is_that_of_refitted_least_squares_and_says_where_a_side_is_open(rng):
    time = np.arange(8.0)
    level = 5 * np.exp(-0.5 * time) + rng.normal(0, 0.5, 8)

    def deviance(rate):
        return 8 * np.log(np.linalg.lstsq(np.exp(-rate * time)[:, None], level, None)[1].item())

    best = optimize.minimize_scalar(deviance, bounds=(0.01, 3))
    ends = [
        optimize.brentq(lambda rate: deviance(rate) - best.fun - stats.chi2.ppf(0.95, 1), best.x, end) for end in (0, 5)
    ]
    model = ld.LatentODE(dynamics=decay(), states=["x"], likelihood="gaussian", positive="rate")
    np.testing.assert_allclose(model.fit(pd.DataFrame({"time": time, "x": level})).profile("rate"), ends, rtol=0.01)
    at_once = pd.DataFrame({"time": time, "x": 5.0 * (time == 0) + np.append(0, -0.05 * (-1) ** np.arange(7))})
    model.set_params(dynamics="x' = -rate * x; rate = 1", states=None)  # A module solves such stiff rates slowly.
    with pytest.warns(ld.LatentdynWarning, match="no upper limit to 'rate'"):
        assert model.fit(at_once).profile("rate")[1] == np.inf


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (ld.LatentSDE, {"varies": "rate"}, "varies= does not go with process noise"),
        (ld.LatentODE, {"observes": {"x": "relased"}}, "methods .'released'"),
        (ld.LatentODE, {"initial": {"x": "amont"}}, "parameters .'rate', 'amount'"),
        (ld.LatentODE, {"increments": "y"}, "increments= names 'y'"),
    ],
)
def test_what_is_not_supported_or_does_not_exist_is_named(kind, settings, message):
    with pytest.raises(ld.DataError, match=message):
        kind(dynamics=Source(), states=["x"], **settings).fit(pd.DataFrame({"time": [0.0, 1, 2], "x": [3, 2, 1.5]}))
