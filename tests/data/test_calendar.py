"""Forecasts keep to the calendar and the clock of the data."""

import numpy as np
import pandas as pd
import pytest

import latentdyn as ld
from latentdyn.data.calendar import utc_offsets
from support.doubts import NO_SKILL, UNCHECKED_LEAD, may_warn


def dated(times, rng, level=0.0):
    return pd.DataFrame({"time": times, "x": level + rng.normal(0, 0.2, len(times))})


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe", "America/Sao_Paulo"])
def test_offsets_from_utc_are_pandas(zone):
    times = pd.date_range("2017-01-01", "2020-01-01", freq="30min", tz="UTC")
    wanted = (times.tz_convert(zone).tz_localize(None) - times.tz_localize(None)).total_seconds()
    np.testing.assert_array_equal(utc_offsets(zone, (times - pd.Timestamp(0, tz="UTC")).total_seconds().values), wanted)


def test_a_daily_cycle_follows_the_local_clock_when_it_changes(quick, rng):
    times = pd.date_range("2023-02-26", "2023-03-26 23:00", freq="h", tz="Europe/Berlin")
    peaks = 10 * np.exp(-0.5 * ((times.hour.values - 18) / 1.5) ** 2)
    past = dated(times, rng, peaks)[:-23]
    found = quick(horizon="23h").fit(past).forecast(past).x.sel(statistic="q50")
    np.testing.assert_allclose(found, peaks[-23:], atol=0.6)


@pytest.mark.parametrize("frequency", ["MS", "ME", "QS", "D", "B"])
@pytest.mark.parametrize("zone", [None, "America/New_York"])
@may_warn(NO_SKILL)
def test_a_forecast_falls_on_the_datas_own_calendar(quick, rng, frequency, zone):
    times = pd.date_range(end="2023-11-10", periods=90, freq=frequency, tz=zone)
    horizon = {"D": "10d", "B": "14d", "QS": "30M"}.get(frequency, "10M")
    past = dated(times[:-10], rng)
    found = quick(horizon=horizon, steps=1).fit(past).forecast(past).time
    np.testing.assert_array_equal(found, times[-10:].tz_convert(None) if zone else times[-10:])


def test_a_small_m_is_minutes(record_model, record):
    assert record_model.forecast(record, "90m").time[-1] == record.index[-1] + pd.Timedelta("90min")


def test_weekends_that_were_never_seen_get_a_warning(quick, rng):
    data = dated(pd.bdate_range("2023-01-02", periods=60), rng)
    with pytest.warns(ld.LatentdynWarning, match="Saturday.*never covered"):
        quick(horizon="7d", steps=1).fit(data).forecast(data, every="1d")


def test_times_finer_than_a_microsecond_are_refused(rng):
    with pytest.raises(ld.DataError, match="finer than a microsecond"):
        ld.read(dated(np.datetime64("2024-01-01", "ns") + np.arange(50) * np.timedelta64(100, "ns"), rng))


@may_warn(UNCHECKED_LEAD)
def test_bursts_can_be_forecast_at_their_fitted_horizon(quick, rng):
    seconds = (np.arange(12)[:, None] * 3600 + np.arange(200) / 1000).ravel()
    data = dated(pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s").round("ms"), rng, 10)
    found = quick(horizon="6h", steps=1).fit(data).forecast(data).x
    np.testing.assert_allclose(found.sel(statistic="q50"), 10, atol=0.3)


def test_last_business_days_are_forecast_on_last_business_days(quick, rng):
    times = pd.date_range("2015", periods=66, freq="BME")
    past = dated(times[:60], rng)
    np.testing.assert_array_equal(quick(horizon="6M", steps=1).fit(past).forecast(past).time, times[60:])
