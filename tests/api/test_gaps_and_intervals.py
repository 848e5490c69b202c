"""Gaps are filled from both sides, and intervals cover what they should."""

import numpy as np
import pandas as pd
import pytest

import latentdyn as ld
from support.doubts import NO_SKILL, may_warn


def coverage(result, truth):
    return float(((result.sel(statistic="q05") <= truth) & (truth <= result.sel(statistic="q95"))).mean())


def test_a_gap_is_filled_from_both_sides(record_model, record):
    at, later = record.index[300], record.index > record.index[300]
    given = record.drop(record.index[297:304])
    plain, raised = (
        record_model.predict(data, [at]).level.sel(statistic="mean").item()
        for data in (given, given.add(later[record.index.isin(given.index)] * 1.0, axis=0))
    )
    assert plain == pytest.approx(record.level[at], abs=1.0)
    assert 0.2 < raised - plain < 0.8


def test_curves_have_no_jumps_at_readings_or_between_windows(record_model, record, model, waves):
    long = pd.concat(
        [waves[waves.series == f"s{k}"].assign(time=lambda d, k=k: d.time + 12 * k, series="s") for k in range(5)]
    )
    for fitted, data, times, instant in (
        (record_model, record, record.index, pd.Timedelta("1ms")),
        (model, long, long.time, 1e-7),
    ):
        before, after = (
            fitted.predict(data, (times + side * instant).values).to_dataarray().values for side in (-1, 1)
        )
        np.testing.assert_allclose(before, after, atol=5e-3)


def test_the_past_gets_wider_intervals_the_further_back(record_model, record):
    times = record.index[0] - pd.to_timedelta([1, 24, 24 * 20], "h")
    assert (np.diff(record_model.predict(record, times).level.sel(statistic="std")) > 0).all()


def test_impute_returns_the_users_table_with_the_readings_untouched(model, waves):
    given = waves.sample(frac=1, random_state=0).assign(remark="x")
    filled, gaps = model.impute(given), given.a.isna()
    pd.testing.assert_frame_equal(filled.assign(a=filled.a.mask(gaps)), given)
    np.testing.assert_allclose(filled.a[gaps], model.predict(given, given[gaps]).a.sel(statistic="q50"), atol=1e-4)
    long = waves.melt(["series", "time"], var_name="channel")
    np.testing.assert_allclose(model.impute(long).value[:300], filled.a.sort_index(), atol=1e-4)


def test_a_trend_is_followed_out_of_the_training_range(rng):
    time = np.arange(400.0)
    level = 0.5 * time + 3 * np.sin(time / 3) + rng.normal(0, 0.5, 400)
    model = ld.LatentODE(horizon=20, steps=30, members=1).fit((time[:200], level[:200]))
    result = model.forecast((time[:380], level[:380]), 20).x0.sel(statistic="mean")
    assert np.abs(result - level[380:]).max() < 3


def test_a_period_that_the_user_gives_is_used(quick, rng):
    time = np.arange(400.0)
    shape = 5.0 * (time % 10 == 3)
    data = (time, shape + rng.normal(0, 0.2, 400))
    np.testing.assert_allclose(
        quick(periods=[10]).fit(data).forecast(data, 20).x0.sel(statistic="mean"), shape[:20], atol=0.5
    )


@may_warn(NO_SKILL)
def test_a_backtest_beats_the_naive_rivals_with_honest_intervals(record):
    scores = ld.backtest(ld.LatentODE(horizon="24h", steps=20, background=True, link="identity"), record)
    overall = scores.weighted(scores["count"]).mean(["lead", "channel"])
    assert overall.crps.sel(forecaster="model") < overall.crps.sel(forecaster=["last value", "seasonal naive"]).min()
    assert 0.8 < overall.coverage.sel(forecaster="model") < 0.99
    assert "coverage" in ld.plot.calibration(scores).get_ylabel()


def test_a_backtest_cannot_foresee_noise(quick, rng):
    scores = ld.backtest(quick(horizon=5), 3 * rng.standard_normal((40, 30, 1)))
    rmse = np.sqrt((scores.rmse**2).mean(["lead", "channel"]))
    assert scores.attrs["scheme"] == "held-out series"
    assert rmse.sel(forecaster="model") == pytest.approx(3, rel=0.15)
    assert rmse.sel(forecaster="last value") == pytest.approx(3 * 2**0.5, rel=0.2)


def test_sampled_paths_match_the_quantiles_and_are_correlated(record_model, record):
    result = record_model.forecast(record).level
    paths = record_model.sample(record, result.time, n=600).level
    assert coverage(result, paths) == pytest.approx(0.9, abs=0.04)
    assert paths.mean("time").std() > 2.5 * paths.std("sample").mean() / np.sqrt(paths.sizes["time"])


def test_the_signal_is_known_better_than_a_new_reading(record_model, record):
    reading, signal = (
        record_model.predict(record, noise=noise).level.sel(statistic="std").median() for noise in (True, False)
    )
    assert np.sqrt(reading**2 - signal**2) == pytest.approx(0.2, abs=0.07)


def test_leads_that_were_never_checked_warn_and_keep_widening(record_model, record):
    with pytest.warns(ld.LatentdynWarning, match="checked only up to"):
        spread = record_model.forecast(record, "6d", every="2d").level.sel(statistic="std")
    assert (np.diff(spread) > 0).all()


def test_surprise_finds_spikes_from_earlier_readings_only(record_model, record):
    spiked = record.copy()
    spiked.iloc[[100, 400, 555], 0] += [4, -4, 5]
    scores, clean = (record_model.surprise(data).level.values for data in (spiked, record))
    assert set(np.argsort(scores)[-3:]) == {100, 400, 555}
    np.testing.assert_allclose(scores[:100], clean[:100], atol=1e-4)
    assert (clean > 1).mean() == pytest.approx(0.1, abs=0.04)


def test_one_series_of_21_points_gets_wide_sensible_intervals(rng):
    time = np.arange(26.0)
    level = 30 + 10 * np.sin(time / 1.6) + rng.normal(0, 2, 26)
    result = ld.LatentODE(steps=30).fit((time[:21], level[:21])).forecast((time[:21], level[:21]), 5).x0
    assert coverage(result, level[21:]) >= 0.8
    assert 2 < result.sel(statistic="std").mean() < 20


def test_fit_warns_when_it_does_no_better_than_a_simple_forecast(quick, record):
    with pytest.warns(ld.LatentdynWarning, match="no better than"):
        model = quick(horizon="24h", steps=1, background=False).fit(record)
    assert "last value" in model.summary()


def test_a_tie_with_the_models_own_background_gets_no_warning(quick, record, recwarn):
    errors = quick(horizon="24h", steps=1, background=True).fit(record).validation_
    assert errors["model"] == pytest.approx(errors["background"], rel=0.04)
    assert not [warning for warning in recwarn if "no better than" in str(warning.message)]
