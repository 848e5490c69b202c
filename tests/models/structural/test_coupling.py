"""Channels that inform each other, in a whole model."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import signal

import latentdyn as ld
from support.doubts import NO_SKILL, may_warn


@pytest.fixture(scope="module")
def town():
    """Three stations that share most of their weather, and one that shares none."""
    rng = np.random.default_rng(0)
    shared, *own = signal.lfilter([0.3], [1, -0.95], rng.standard_normal((5, 1500)))
    levels = [10 + shared + 0.1 * own[0], 20 + 2 * shared + 0.2 * own[1], 5 - shared + 0.1 * own[2], own[3]]
    table = pd.DataFrame(
        np.transpose(levels) + rng.normal(0, 0.03, (1500, 4)), columns=["north", "east", "south", "far"]
    )
    return table.assign(time=np.arange(1500.0))


@pytest.fixture(scope="module")
@may_warn(NO_SKILL)
def model(quick, town):
    return quick(horizon=24).fit(town[:1000])


def rmse(found, truth):
    return np.sqrt(np.mean((np.asarray(found) - np.asarray(truth)) ** 2))


@pytest.mark.parametrize("down", [range(1100, 1130), range(700, 1400), range(1200, 1500), range(1500)])
def test_an_outage_of_any_length_is_filled_from_the_others(model, town, down):
    filled = model.impute(town.assign(north=town.north.mask(town.index.isin(down))))
    assert rmse(filled.north[down], town.north[down]) < 0.17


def test_the_others_count_at_their_own_times(model, town):
    apart = town[1000:].assign(north=np.nan, east=town.east[::2], south=town.south[1::4], time=town.time)
    found = model.predict(apart[apart.index % 4 != 3], town.time[1003::4].values).north.sel(statistic="q50")
    assert rmse(found, town.north[1003::4]) < 0.3


def test_a_silent_channel_is_forecast_from_the_others_latest_readings(model, town):
    silent, whole = (
        model.forecast(data, 2).north.sel(statistic="q50") for data in (town.assign(north=town.north[:1300]), town)
    )
    np.testing.assert_allclose(silent, whole, atol=0.25)


def test_an_unrelated_channel_is_left_alone(model, town):
    assert model.correlation_.sel(channel="far").values.tolist() == [0, 0, 0, 1]
    np.testing.assert_allclose(
        model.correlation_.sel(channel="north", other=["east", "south"]), [0.99, -0.99], atol=0.03
    )


def test_sampled_channels_move_together(model, town):
    paths = model.sample(town, [1510.0], 400).squeeze().to_dataframe().corr()
    np.testing.assert_allclose(paths.north[["east", "south", "far"]], [0.98, -0.98, 0], atol=0.13)


def test_drift_and_a_stuck_stretch_are_found_from_the_others(model, town):
    later = town[1000:].reset_index(drop=True)
    faulty = later.assign(
        north=later.north + 1.5 * later.index.isin(range(100, 200)),
        far=later.far.mask(later.index.isin(range(300, 330))).ffill(),
    )
    with pytest.warns(ld.LatentdynWarning, match="'far' seems stuck: 31 readings"):
        scores = model.surprise(faulty, against="others")
    assert (scores.north[100:200] > 3).mean() > 0.9
    assert (scores.far[300:330] > 3).all()
    assert (model.surprise(later, against="others").to_dataarray() > 3).mean() < 0.01


def test_a_backtest_scores_outages_beside_a_regression(model, town):
    scores = ld.backtest(model, town[1000:], origins=4, refit=False, outages=True)
    crps = scores.crps.sel(channel="north").mean("lead")
    assert crps.sel(forecaster=["model", "regression"]).max() < 0.3 * crps.sel(forecaster="last value")


def test_the_networks_pick_up_a_relation_that_is_not_linear(rng):
    driver = signal.lfilter([0.6], [1, -0.8], rng.standard_normal(2400))
    data = pd.DataFrame({"time": range(2400), "x": driver, "y": np.abs(driver) + rng.normal(0, 0.05, 2400)})
    model = ld.LatentODE(horizon=8, steps=200, members=1, background=True, link="identity").fit(data[:2000])
    filled = model.impute(data[2000:].assign(y=data.y[:2200]))
    assert rmse(filled.y[200:], data.y[2200:]) < 0.6 * data.y.std()


@may_warn(NO_SKILL)
def test_stations_of_a_grid_or_a_long_table_are_one_network_on_request(quick, town, tmp_path):
    grid = xr.DataArray(town.iloc[:, :3].T.values, {"station": town.columns[:3], "time": town.time}, name="temp")
    quick(horizon=24, network=True).fit(grid[:, :1000]).save(tmp_path / "town.ldm")
    model, holed = ld.load(tmp_path / "town.ldm"), grid.where((grid.station != "north") | (grid.time < 1300))
    assert rmse(model.impute(holed)[0, 1300:], grid[0, 1300:]) < 0.18
    ahead = model.forecast(holed, 3)
    assert (ahead.temp.dims, ahead.time.values.tolist()) == (("statistic", "station", "time"), [1500, 1501, 1502])
    long = holed.to_dataframe().reset_index().dropna()[::-1]
    np.testing.assert_allclose(model.forecast(long, 3).temp.sel(series=grid.station.values), ahead.temp, atol=1e-5)
    assert model.surprise(holed[:, 1200:], against="others").temp.count() == holed[:, 1200:].count()
    with pytest.raises(ld.DataError, match=r"'west' .* is not a station"):
        model.forecast(long.replace("east", "west"))


def test_the_picture_of_a_filled_record_marks_what_was_filled(model, town):
    holed = town[:80].assign(north=town.north[:60])
    lines = {line.get_label(): line for line in ld.plot.imputed(model.impute(holed), holed)[0].lines}
    np.testing.assert_array_equal(lines["filled"].get_xdata(), np.arange(60, 80))
