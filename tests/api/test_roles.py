"""Inputs, covariates and the kinds of channel."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import latentdyn as ld
from latentdyn.api.settings import fitted_model
from latentdyn.data.drive import Drive
from latentdyn.data.roles import Roles
from latentdyn.data.sources import open_source
from support.doubts import NO_SKILL, UNCHECKED_LEAD, may_warn


def median(result):
    return result.sel(statistic="q50").values


def test_a_two_second_pulse_and_a_dose_keep_their_exact_areas():
    table = pd.DataFrame(
        {"time": [0, 0.5, 0.5 + 2 / 3600, 1.2], "u": [0, 1800, 0, 0], "dose": [np.nan, np.nan, np.nan, 3]}
    )
    records = open_source(table).records
    drive = Drive.of(
        records, Roles([], inputs=["u"], impulses=["dose"]), SimpleNamespace(step=0.25, model_time=lambda time: time)
    )
    np.testing.assert_allclose(drive.averages(np.array([0]), np.array([[0, 1.0, 2.0]]))[0], [[1, 0], [0, 3]], atol=1e-9)


@pytest.fixture(scope="module")
def driven():
    """A tank that doses fill, a pump with a gain by kind feeds, and a leak drains."""
    rng = np.random.default_rng(0)
    pump = np.repeat(rng.random((24, 4)), 10, 1)
    dose = 2.0 * (rng.random((24, 40)) < 0.08)
    kind = np.repeat(["small", "large"], 12)
    level = signal.lfilter([0, 0.8], [1, -0.8], pump * np.where(kind == "large", 1, 0.4)[:, None] + dose)
    columns = {"level": level + rng.normal(0, 0.03, level.shape), "pump": pump, "dose": np.where(dose, dose, np.nan)}
    keys = {"series": np.repeat(np.arange(24), 40), "time": np.tile(np.arange(40.0), 24), "kind": np.repeat(kind, 40)}
    table = pd.DataFrame({**keys, **{name: values.ravel() for name, values in columns.items()}})
    settings = {"inputs": "pump", "impulses": "dose", "static": "kind", "link": "identity", "background": False}
    return ld.LatentODE(horizon=10, steps=250, members=1, **settings).fit(table)


def scenario(pump, kind="large", dose=np.nan):
    rows = {"time": [0, 1, 2, 7.0, 10], "level": [0, 0, np.nan, np.nan, np.nan], "pump": [0, 0, pump, pump, pump]}
    return pd.DataFrame({**rows, "dose": [np.nan, np.nan, np.nan, dose, np.nan], "kind": kind})


def test_what_if_forecasts_follow_inputs_doses_and_covariates(driven):
    found = [
        median(driven.predict(data, [10.0]).level)[0]
        for data in (scenario(0), scenario(0.8), scenario(0.8, "small"), scenario(0, dose=2))
    ]
    filled = 0.8 * 4 * (1 - 0.8**8)
    np.testing.assert_allclose(found, [0, filled, 0.4 * filled, 2 * 0.8**3], atol=0.4)


def test_a_dose_has_no_effect_before_it_is_given(driven):
    without, with_dose = (median(driven.predict(data, [6.9]).level) for data in (scenario(0.5), scenario(0.5, dose=2)))
    np.testing.assert_allclose(with_dose, without, atol=1e-3)


def test_missing_future_inputs_are_named(driven):
    with pytest.raises(ld.DataError, match=r"input 'pump'.*future"):
        driven.forecast(scenario(0.5), 20)


def test_a_column_that_is_constant_per_series_is_a_covariate(quick, waves):
    data = waves.assign(weight=waves.series.str[1:].astype(float))
    assert list(quick().fit(data).forecast(data)) == ["a", "b"]


@pytest.mark.parametrize(("mixing", "family"), [(0, "poisson"), (0.8, "negative_binomial")])
def test_counts_get_their_likelihood_by_dispersion_and_are_never_negative(quick, rng, mixing, family):
    data = pd.DataFrame({"time": np.arange(400), "n": rng.poisson(3 * np.exp(mixing * rng.standard_normal(400)))})
    model = quick(counts="n").fit(data)
    paths = model.sample(data, [400, 405], 50).n
    assert fitted_model(model).schema.channels[0].family == family
    assert model.forecast(data).n.min() >= 0
    assert ((paths >= 0) & (paths % 1 == 0)).all()


@may_warn("many times repeat")
def test_exposure_turns_counts_into_rates(quick, rng):
    hours = rng.uniform(1, 20, 300)
    data = pd.DataFrame({"time": np.arange(300), "n": rng.poisson(2 * hours), "hours": hours})
    result = (
        quick(counts="n", exposure="hours")
        .fit(data)
        .predict(data, pd.DataFrame({"time": [301, 301], "hours": [1, 50]}))
    )
    np.testing.assert_allclose(result.n.sel(statistic="mean"), [2, 100], rtol=0.1)


def test_a_skewed_channel_with_zeros_stays_positive_unless_overruled(quick, rng):
    data = (np.arange(300), np.exp(1.3 * rng.standard_normal(300)) * (rng.random(300) > 0.05))
    logged, plain = (
        quick(link=link).fit(data).forecast(data, 3).x0.sel(statistic="q05").min() for link in (None, "identity")
    )
    assert plain < 0 <= logged


def test_angles_wrap(quick, rng):
    data = pd.DataFrame({"time": np.arange(200), "wind": rng.normal(0, 4, 200) % 360})
    result = quick(angles="wind").fit(data).forecast(data, 1).wind.squeeze()
    assert min(result.sel(statistic="mean"), 360 - result.sel(statistic="mean")) < 3
    assert result.sel(statistic="q05") > 345
    assert result.sel(statistic="q95") < 15


@may_warn(NO_SKILL)
def test_a_reading_with_a_large_error_bar_counts_for_little(quick, rng):
    data = pd.DataFrame({"time": np.arange(150), "x": np.cumsum(rng.normal(0, 1, 150)), "bar": 0.1})
    model, last = quick(errors={"x": "bar"}, steps=1).fit(data), data.index == 149
    sure, unsure = (
        median(model.forecast(data.assign(x=data.x + 3 * last, bar=np.where(last, bar, 0.1)), 1).x)[0]
        for bar in (0.1, 30)
    )
    assert sure == pytest.approx(data.x[149] + 3, abs=1)
    assert unsure == pytest.approx(median(model.predict(data[:149], [150]).x)[0], abs=0.4)


def test_an_entry_error_does_not_wreck_a_fit(quick, rng):
    ph = 7.4 + 0.05 * np.sin(np.arange(300) / 5) + rng.normal(0, 0.01, 300)
    ph[[40, 298]] = 735
    result = quick().fit((np.arange(300), ph)).forecast((np.arange(300), ph), 5).x0
    np.testing.assert_allclose(result.sel(statistic=["q05", "q95"]), 7.4, atol=0.15)


@may_warn(UNCHECKED_LEAD)
def test_readings_that_rest_on_zero_get_no_negative_forecast_but_those_that_touch_it_may(quick, rng):
    swing = np.sin(np.arange(300) / 7) + rng.normal(0, 0.3, 300)
    data = pd.DataFrame({"time": np.arange(300), "flow": (swing + 1).clip(min=0), "celsius": swing - swing.min()})
    lowest = quick().fit(data).forecast(data, 60, quantiles=[1e-4]).min()
    assert lowest.celsius < 0 == lowest.flow
