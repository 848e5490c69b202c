"""Clocks that pass midnight along a row, zones before the year, and elapsed times."""

import numpy as np
import pandas as pd
import pytest

import latentdyn as ld

DAYS = pd.date_range("2024-03-01", periods=14, name="Date")


def day_rows(minutes, form="%H:%M"):
    clocks = (DAYS[0] + pd.to_timedelta(minutes, "min")).strftime(form)
    values = np.random.default_rng(0).normal(5, 1, (len(DAYS), len(clocks))).round(2)
    return pd.DataFrame(values, DAYS, clocks)


@pytest.mark.parametrize(
    ("minutes", "form", "ends"),
    [
        (range(30, 1441, 30), "%H:%M", True),
        (range(360, 1800, 60), "%H:%M", False),
        (range(60, 1441, 60), "%I:%M %p", True),
        (range(1380, -1, -60), "%H:%M", False),
    ],
    ids="half_hours gas_day am_pm reversed".split(),
)
def test_clocks_after_midnight_belong_to_the_next_date(opened, minutes, form, ends):
    table = day_rows(minutes, form)
    data = opened(table.assign(mean=table.mean(axis=1)).to_csv()).data
    times = DAYS.values[:, None] + pd.to_timedelta(minutes, "min").values
    order = times.ravel().argsort()
    np.testing.assert_array_equal(data.time, times.ravel()[order])
    np.testing.assert_array_equal(data.value, table.values.ravel()[order])
    assert (list(data), "closes_interval" in data.time.attrs) == (["value"], ends)


def test_a_day_that_starts_before_its_date_may_begin_is_refused_until_its_clocks_say_which(opened):
    table = day_rows(range(1380, 2820, 60))
    with pytest.raises(ld.DataError, match=r"follow midnight.*24:00, 25:00"):
        opened(table.to_csv())
    data = opened(table.set_axis([f"{hour}:00" for hour in range(23, 47)], axis=1).to_csv()).data
    assert (data.value.values.tolist(), data.time[0]) == (table.values.ravel().tolist(), np.datetime64("2024-03-01T23"))


@pytest.mark.parametrize(
    ("form", "hours"),
    [("%H:%M:%S GMT+01:00", 1), ("%H:%M:%S -0330", -3.5), ("%I:%M:%S %p EST", -5), ("%H:%M:%S +03", 3)],
)
def test_a_zone_before_the_year_holds(opened, form, hours):
    local = pd.date_range("2024-03-01 12:00", periods=30, freq="h")
    data = opened(pd.DataFrame({"time": local.strftime(f"%a %b %d {form} %Y"), "x": np.arange(30) % 7 / 2})).data
    np.testing.assert_array_equal(data.time, local - pd.Timedelta(hours=hours))


@pytest.mark.parametrize(
    ("name", "cells", "minutes"),
    [
        ("time (mm:ss)", ["0:30", "10:00", "75:00"], [0.5, 10, 75]),
        ("time (hh:mm)", ["0:30", "10:00", "75:00"], [30, 600, 4500]),
        ("time", ["30:00", "59:30", "1:00:00"], [30, 59.5, 60]),
        ("time", ["8:00", "8:30:30", "9:00"], [480, 510.5, 540]),
        ("time", ["0 h 45 min", "1 h 0 min", "1 h 15 min"], [45, 60, 75]),
        ("time", ["45 min", "1 h", "1 h 15 min"], [45, 60, 75]),
        ("time", ["0 days 23:00:00", "1 days 00:00:00", "1 days 01:30:00"], [1380, 1440, 1530]),
    ],
)
def test_elapsed_times(opened, name, cells, minutes):
    np.testing.assert_allclose(60 * opened(pd.DataFrame({name: cells, "x": [1.5, 2.5, 0.5]})).data.time, minutes)


def test_parts_that_make_no_date_are_not_carried_into_another(opened):
    table = pd.DataFrame({"year": 2024, "month": [1, 1, 1, 2], "day": [30, 31, 101, 2], "x": [1.5, 2.5, 0.5, 3.5]})
    assert opened(table, warns="no readable time").data.time.dt.day.values.tolist() == [30, 31, 2]
