"""What the structural model learns of simulated records, and the account that it gives of them."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import latentdyn as ld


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


MONTHS = np.arange(132)


def monthly(values):
    return pd.DataFrame({"time": pd.date_range("2010", periods=len(values), freq="MS"), "x": values})


def test_a_season_whose_phase_drifts_is_followed(rng):
    truth = 3 * np.sin(2 * np.pi * MONTHS / 12 + (MONTHS / 90) ** 2)
    past = monthly(truth[:120] + rng.normal(0, 0.2, 120))
    median = ld.LatentODE(horizon="12M").fit(past).forecast(past).x.sel(statistic="q50")
    fixed_shape = truth[:120].reshape(10, 12).mean(0)
    assert np.abs(median - truth[120:]).mean() < 0.35 * np.abs(fixed_shape - truth[120:]).mean()


def test_a_season_that_grows_with_the_level_gets_the_log_scale(quick, rng):
    truth = 100 * np.exp(0.01 * MONTHS + 0.25 * np.sin(2 * np.pi * MONTHS / 12))
    past = monthly(truth[:120] * rng.lognormal(0, 0.01, 120))
    model = quick(horizon="12M", steps=1).fit(past)
    assert "log" in model.describe().kind.x
    np.testing.assert_allclose(model.forecast(past).x.sel(statistic="q50"), truth[120:], rtol=0.03)


def test_networks_that_add_nothing_are_dropped_after_a_short_try(rng):
    model = ld.LatentODE(horizon=5).fit(np.cumsum(rng.standard_normal(150)))
    assert model.describe().attrs["model"] == "the structural model"
    assert model.history_.groupby("member").step.max().sum() < 100


def test_components_are_the_simulated_ones_and_add_up_to_the_median(record_model, record):
    parts = record_model.components(record).level
    median = record_model.predict(record, noise=False).level.sel(statistic="q50")
    np.testing.assert_allclose(parts.sum("component"), median, atol=1e-6)
    np.testing.assert_allclose(parts.sel(component="day"), 3 * np.sin(2 * np.pi * record.index.hour / 24), atol=0.3)
    assert len(np.ravel(ld.plot.components(record_model.components(record)))) == parts.sizes["component"]


def test_the_account_has_the_simulated_noise_cycle_and_memory(quick, rng):
    hours = np.arange(3000)
    wander = signal.lfilter([1], [1, -np.exp(-1 / 5)], rng.normal(0, np.sqrt(1 - np.exp(-2 / 5)), 3000))
    signals = 20 + 4 * np.sin(2 * np.pi * hours / 24) + wander
    table = pd.DataFrame({"a": signals + rng.normal(0, 0.5, 3000), "b": wander + rng.normal(0, 0.1, 3000)})
    account = quick(steps=1).fit(table.assign(time=pd.Timestamp("2024") + pd.to_timedelta(hours, "h"))).describe()
    assert account.noise.a == pytest.approx(0.5, rel=0.15)
    assert account.cycles.a["day"] == pytest.approx(4, rel=0.05)
    assert account.memory.b / pd.Timedelta("5h") == pytest.approx(1, rel=0.25)
    assert account.informed_by.a == ["b"]
    assert list(account.cycles.a) == ["day"] and not account.cycles.b


def test_bare_dynamics_say_that_they_have_no_components_and_the_background_that_its_field_is_no_clock(model, waves):
    bare = model.background is False
    with pytest.warns(ld.LatentdynWarning, match="stand alone" if bare else "time scales are not those of the data"):
        model.components(waves) if bare else model.vector_field
