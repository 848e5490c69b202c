"""Right answers under default settings: markers, clocks, sums, cycles, inputs and units."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import latentdyn as ld
from support.doubts import UNCHECKED_LEAD, may_warn
from support.fitting import fit_only, structural

HOURS = pd.date_range("2024-05-01", periods=240, freq="h")


def logged(times, level=10.0):
    return pd.DataFrame({"time": times, "flow": level + np.random.default_rng(0).normal(0, 0.3, len(times))})


def median(result):
    return next(iter(result.values())).sel(statistic="q50").values.ravel()


@pytest.fixture(scope="module")
def steady():
    return ld.LatentODE(horizon="48h").fit(logged(HOURS))


@settings(max_examples=15)
@given(st.sampled_from(["jittered", "thinned", "blanked", "in a burst"]), st.integers(0, 1000))
def test_sums_and_means_barely_change_with_the_spacing_of_a_few_rows(steady, change, seed):
    rng = np.random.default_rng(seed)
    table, some = logged(HOURS + pd.Timedelta("30min")), rng.integers(190, 215) + np.arange(0, 22, 2)
    if change == "jittered":
        table["time"] += pd.to_timedelta(rng.uniform(-8, 8, 240), "min")
    elif change == "in a burst":
        burst = table.time[rng.choice([200, 239])] + pd.to_timedelta(np.arange(1, rng.integers(3, 25)), "min")
        table = pd.concat([table, logged(burst)])
    else:
        table = table.drop(some) if change == "thinned" else table.assign(flow=table.flow.drop(some))
    for how, right in (("sum", 240), ("mean", 10)):
        np.testing.assert_allclose(
            median(steady.aggregate(table, "1d", how, start="2024-05-09", n=50)), right, rtol=0.03
        )


def test_a_mean_is_over_time(steady):
    times = HOURS.union(pd.date_range("2024-05-04 12:00", periods=36, freq="5min"))
    table = logged(times, 10.0 + 4 * ((times >= "2024-05-04 12:00") & (times < "2024-05-04 15:00")))
    assert median(steady.aggregate(table, "1d", "mean", start="2024-05-04"))[0] == pytest.approx(10.5, abs=0.15)


def test_a_value_that_is_logged_on_change_holds_until_the_next(steady, rng):
    minutes = pd.date_range("2024-05-01", periods=1440 * 4, freq="min")
    table = pd.DataFrame({"time": minutes, "flow": 10 + lfilter([8], [1, -0.9], rng.random(5760) < 0.003).round()})
    found = steady.aggregate(table[table.flow.diff() != 0], "1d", "mean", start="2024-05-02", n=20)
    assert median(found)[0] == pytest.approx(table.flow[1440:2880].mean())


def test_an_hour_that_ends_at_midnight_belongs_to_its_own_day(steady):
    table = pd.DataFrame({"date": HOURS.strftime("%Y-%m-%d"), "clock": [f"{hour + 1}:00" for hour in HOURS.hour]})
    table["flow"] = logged(HOURS).flow + 5 * (np.arange(240) == 95)
    found = steady.aggregate(table, "1d", start="2024-05-04", n=20)
    np.testing.assert_allclose(median(found)[:2], [table.flow[72:96].sum(), table.flow[96:120].sum()])


def test_a_direction_and_a_meter_are_answered_as_what_they_are(rng):
    table = pd.DataFrame(
        {"time": HOURS, "wind": rng.normal(0, 15, 240) % 360, "kWh": 5e3 + rng.gamma(4, 0.25, 240).cumsum()}
    )
    model = ld.LatentODE(horizon="24h").fit(table)
    np.testing.assert_allclose(model.forecast(table).wind.sel(statistic=["q05", "q95"])[:, 5], [335, 25], atol=8)
    use = model.aggregate(table, "1d", start="2024-05-09").kWh.sel(statistic="q50").values
    assert use[0] == pytest.approx(table.kWh[216] - table.kWh[192])
    assert use[2] == pytest.approx(24, abs=4)


def test_a_marker_is_filled_and_a_censored_cell_is_left(steady):
    table = logged(HOURS).astype({"flow": object})
    table.loc[[50, 60, 70], "flow"] = [-999, "<9.5", None]
    with pytest.warns(ld.LatentdynWarning, match="-999"):
        filled = steady.impute(table).flow
    assert filled[60] == "<9.5"
    np.testing.assert_allclose(filled[[50, 70]].astype(float), 10, atol=0.3)
    assert np.isnan(steady.impute(ld.read(table, missing=-999)).flow[60])


def test_a_time_without_a_zone_is_on_the_datas_clock():
    times = HOURS.tz_localize("Asia/Tokyo")
    zoned = logged(times, 10 + 8 * np.cos((times.hour.to_numpy() - 14) * np.pi / 12))
    model, when = ld.LatentODE(horizon="24h").fit(zoned), "2024-05-11 14:00"
    for at in (
        [when],
        [pd.Timestamp(when)],
        pd.DataFrame({"time": [when]}),
        ["2024-05-11T05:00Z"],
        model.forecast(zoned).time[14:],
    ):
        assert median(model.predict(zoned, at))[0] == pytest.approx(18, abs=0.5)
    assert median(model.forecast(zoned, origin="2024-05-06 13:00"))[0] == pytest.approx(18, abs=0.5)
    assert median(model.forecast(zoned.assign(time=HOURS)))[14] == pytest.approx(18, abs=0.5)
    with pytest.raises(ld.DataError, match="zone"):
        model.predict(zoned, np.array([when], "datetime64[s]"))


def test_no_cycle_is_named_where_there_is_none_but_a_weak_one_is(rng):
    time, noise = np.sort(rng.uniform(0, 100, 300)), rng.normal(size=300)
    records = [noise, lfilter([1], [1, -0.7], noise), noise + 0.6 * np.sin(2 * np.pi * time / 7.3)]
    models = [fit_only(structural, ld.LatentODE(horizon=10), (time, values)) for values in records]
    named = [model.describe().cycles.item() for model in models]
    assert [list(map(float, cycles)) for cycles in named] == [[], [], [pytest.approx(7.3, rel=0.02)]]


def test_a_cycle_off_the_calendar_is_not_taken_for_the_day():
    wave = 20 + 3 * np.sin(2 * np.pi * np.arange(264) / 10.3)
    model = ld.LatentODE(horizon="24h", background=True, steps=1, members=1).fit(logged(HOURS, wave[:240]))
    np.testing.assert_allclose(median(model.forecast(logged(HOURS, wave[:240]))), wave[240:], atol=0.4)
    assert model.describe().noise.item() == pytest.approx(0.3, rel=0.2)


@may_warn(UNCHECKED_LEAD)
def test_five_winters_have_a_yearly_cycle():
    days = pd.date_range("2012-12-01", "2018-01-31")
    days = days[days.month.isin([12, 1])]
    usual = 10 + 4 * np.exp(-((((days.day_of_year.values + 31) % 365 - 22) / 15) ** 2))
    model = ld.LatentODE().fit(past := logged(days, usual)[:-62])
    assert "year" in model.describe().cycles.item()
    assert np.abs(median(model.predict(past, days[-62:])) - usual[-62:]).mean() < 0.3


@may_warn("before the inputs")
def test_an_input_is_not_made_up_before_it_starts(quick, rng):
    table = logged(HOURS).assign(pump=np.where(np.arange(240) < 100, np.nan, rng.random(240)))
    with pytest.warns(ld.LatentdynWarning, match="100 rows.*pump"):
        model = quick(inputs="pump", steps=1).fit(table)
    other = table.assign(flow=table.flow + 5 * table.pump.isna())
    assert model.forecast(other, origin=HOURS[110], horizon="3h").equals(
        model.forecast(table, origin=HOURS[110], horizon="3h")
    )
    with pytest.raises(ld.DataError, match="not all known"):
        model.predict(table, HOURS[:1])


@may_warn("many times repeat")
def test_events_that_share_their_times_are_sent_to_counts():
    with pytest.raises(ld.DataError, match="counts="):
        ld.LatentODE(events="calls").fit(pd.DataFrame({"time": HOURS.repeat(3)}))


def test_data_in_other_units_are_converted_or_refused():
    celsius = xr.DataArray(logged(HOURS).flow, {"time": HOURS}, "time", "air", {"units": "degC"})
    model = ld.LatentODE(horizon="6h").fit(celsius)
    with pytest.warns(ld.LatentdynWarning, match="converted"):
        xr.testing.assert_allclose(
            model.forecast((1.8 * celsius + 32).assign_attrs(units="°F")), model.forecast(celsius)
        )
    with pytest.raises(ld.DataError, match="convert it"):
        model.forecast(celsius.assign_attrs(units="m"))
