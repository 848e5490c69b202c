"""Chances of crossing, totals per period, and the scores of a backtest, against closed forms for white noise."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import latentdyn as ld
from latentdyn.evaluation.forecasters import CRPS_QUANTILES
from latentdyn.splits.held_out import pinball
from support.doubts import UNCHECKED_LEAD, may_warn


@pytest.fixture(scope="module")
def noise(quick):
    times = pd.date_range("2024-01-01", periods=24 * 80 + 10, freq="h", tz="Asia/Tokyo")
    data = pd.DataFrame(np.random.default_rng(0).normal(5, 1, (len(times), 2)), times.rename("time"), ["a", "b"])
    return data, quick(horizon="48h", likelihood="gaussian", link="identity", steps=1, members=4).fit(data)


def test_the_chance_of_crossing_grows_as_for_independent_readings(noise):
    data, model = noise
    found = model.crossing(data, "12h", above={"a": 6.3}, below={"b": 3.7}, n=3000).sel(statistic="chance")
    np.testing.assert_allclose(found.a, 1 - stats.norm.cdf(1.3) ** np.arange(1, 13), atol=0.07)
    np.testing.assert_allclose(found["any"], 1 - (1 - found.a) * (1 - found.b), atol=0.03)


@may_warn(UNCHECKED_LEAD)
def test_totals_and_maxima_are_of_whole_local_days(noise):
    data, model = noise
    total, top = (model.aggregate(data, "1d", how).a for how in ("sum", "max"))
    np.testing.assert_array_equal(total.time, np.array(["2024-03-21T15", "2024-03-22T15"], "M8[h]"))
    np.testing.assert_allclose(total.sel(statistic="mean"), 120, atol=3)
    np.testing.assert_allclose(total.sel(statistic="std"), 24**0.5, rtol=0.25)
    np.testing.assert_allclose(top.sel(statistic="q50"), stats.norm.ppf(0.5 ** (1 / 24), 5), atol=0.25)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m, d: m.crossing(d), "above= or below="),
        (lambda m, d: m.crossing(d, above={"c": 1}), "'c'"),
        (lambda m, d: m.aggregate(d, "1min"), "shorter than"),
        (lambda m, d: m.aggregate(d, "1d", "median"), "how must be"),
        (lambda m, d: m.surprise(d, against="future"), "against must be"),
        (lambda m, d: m.sample(d, ["2034-01-01"], n=20_000), "too many at once"),
    ],
)
def test_unanswerable_questions_name_the_cause(noise, ask, message):
    with pytest.raises(ld.DataError, match=message):
        ask(noise[1], noise[0])


def test_sampling_far_ahead_warns_of_an_unchecked_lead(noise):
    with pytest.warns(ld.LatentdynWarning, match="checked only up to"):
        noise[1].sample(noise[0], ["2024-04-20"], n=2)


def test_the_backtests_crps_is_that_of_a_standard_normal():
    truth = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    assert pinball(truth, stats.norm.ppf(CRPS_QUANTILES)[:, None], CRPS_QUANTILES).mean() == pytest.approx(
        np.pi**-0.5, rel=2e-3
    )


def test_a_picture_has_its_title_and_threshold_clear_of_the_legend(noise):
    data, model = noise
    result = model.forecast(data, quantiles=[0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99])
    panel, other = ld.plot.forecast(result, data, title="A long title " * 6, threshold={"b": 7})
    panel.figure.canvas.draw()
    (title,) = (text for text in panel.findobj(lambda own: hasattr(own, "get_text")) if "long title" in text.get_text())
    assert not title.get_window_extent().overlaps(panel.get_legend().get_window_extent())
    assert list(other.lines[-1].get_ydata()) == [7, 7]


def flows(times, rng, series="a"):
    return pd.DataFrame({"series": series, "time": times, "x": rng.normal(2, 0.1, len(times))})


@may_warn(UNCHECKED_LEAD)
def test_a_sum_counts_each_series_own_readings(quick, rng):
    hourly, quick_one = (flows(pd.date_range("2024", "2024-01-09", freq=step), rng, step) for step in ("h", "10min"))
    both = pd.concat([hourly, quick_one])
    sums = quick(horizon="1d", steps=1).fit(both).aggregate(both, "1d", n=100).x.sel(statistic="q50")
    np.testing.assert_allclose(sums.squeeze(), [48, 288], rtol=0.04)


def test_stations_with_offset_clocks_each_count_their_own_readings(quick, rng):
    minutes = pd.date_range("2024", periods=300, freq="min")
    both = pd.concat([flows(minutes + pd.Timedelta(seconds=late), rng, f"s{late}") for late in (0, 4)])
    model = quick(horizon="1h", network=True, steps=1).fit(both)
    np.testing.assert_allclose(model.aggregate(both, "1h", n=100).x.sel(statistic="q50"), 120, rtol=0.04)


@pytest.mark.parametrize(
    ("times", "period", "horizon", "readings"),
    [
        (pd.date_range("2024-03-10", "2024-03-29 23:00", freq="h", tz="Europe/Rome"), "1d", "3d", [24, 23, 24]),
        (pd.date_range("2022-01-01", "2023-01-29", freq="D"), "1M", "3M", [28, 31, 30]),
    ],
    ids=["clock change", "months"],
)
@may_warn(UNCHECKED_LEAD)
def test_each_period_has_its_own_length(quick, rng, times, period, horizon, readings):
    data = flows(times, rng).assign(x=lambda table: 2 + (table.x - 2) / 10)
    sums = quick(horizon=horizon, steps=1).fit(data).aggregate(data, period, n=100).x.sel(statistic="q50")
    np.testing.assert_allclose(sums.squeeze(), 2 * np.array(readings), rtol=0.01)


def test_past_totals_keep_the_readings_and_sample_only_the_gaps(noise):
    data, model = noise
    day = data.index.date == pd.Timestamp("2024-03-18").date()
    gap = day & (data.index.hour % 8 == 3)
    sums = model.aggregate(data[~gap], "1d", start="2024-03-17", horizon="1d").a
    np.testing.assert_allclose(
        sums.sel(statistic=["mean", "std"])[:, 0], [data.a["2024-03-17":"2024-03-17"].sum(), 0], atol=1e-9
    )
    np.testing.assert_allclose(
        sums.sel(statistic=["mean", "std"])[:, 1], [data.a[day & ~gap].sum() + 15, 3**0.5], atol=0.4
    )
