"""Records that change, and the habits of xarray, Dask and scikit-learn."""

import copy

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter
from sklearn.model_selection import GridSearchCV, GroupKFold

import latentdyn as ld
from support.doubts import UNCHECKED_LEAD, may_warn


@pytest.fixture(scope="module")
def machine():
    rng, hours = np.random.default_rng(4), np.arange(24 * 90)
    wander = lfilter([np.sqrt(1 - 0.97**2)], [1, -0.97], rng.normal(size=len(hours)))
    table = pd.DataFrame({"time": hours, "temp": 70 + wander + rng.normal(0, 0.2, len(hours))})
    return ld.LatentODE(horizon=24).fit(table[:1440]), table[1440:]


@pytest.fixture(scope="module")
def cube():
    rng = np.random.default_rng(0)
    coords = {"station": ["N", "S"], "depth": [5, 20, 50], "time": pd.date_range("2024-06-01", periods=60, freq="h")}
    temp = xr.DataArray(10 + np.sin(np.arange(60) / 4) + rng.normal(0, 0.1, (2, 3, 60)), coords)
    data = xr.Dataset(
        {"temp": temp.where(temp.time.dt.hour != 7), "wind": (("station", "time"), rng.normal(5, 1, (2, 60)))}
    )
    return ld.LatentODE(horizon="6h", background=True, steps=1, members=1).fit(data), data


def test_a_slow_drift_is_flagged_and_a_healthy_machine_is_not(machine):
    model, healthy = machine
    failing = healthy.assign(temp=healthy.temp - np.clip(np.arange(720) - 400, 0, 120) / 20)
    assert (model.surprise(failing).temp[520:] > 3).mean() > 0.5
    assert (model.surprise(healthy).temp > 3).mean() < 0.005


def test_the_newest_rows_are_scored_as_in_the_whole(machine):
    model, healthy = machine
    newest = model.surprise(healthy, start=2150).temp
    np.testing.assert_allclose(newest[-10:], model.surprise(healthy).temp[-10:], rtol=1e-5)
    assert newest[:-10].isnull().all()


def test_a_warm_start_follows_a_new_regime(machine, rng):
    later = pd.DataFrame({"time": np.arange(3000.0, 3500), "temp": rng.normal(95, 0.1, 500)})
    ahead = copy.deepcopy(machine[0]).set_params(warm_start=True).fit(later).forecast(later).temp[:, -1]
    np.testing.assert_allclose(ahead.sel(statistic=["q05", "q95"]), [94.84, 95.16], atol=0.1)


def test_answers_keep_each_variables_own_dimensions(cube):
    model, data = cube
    assert model.forecast(data).wind.dims == ("statistic", "station", "time")
    assert model.sample(data, data.time[-2:], n=3).wind.dims == ("sample", "station", "time")
    xr.testing.assert_equal(model.surprise(data).notnull(), data.notnull())


@may_warn(UNCHECKED_LEAD)
def test_a_dimension_can_be_a_covariate(cube, quick):
    data = cube[1][["temp"]]
    model = quick(static="depth", steps=1).fit(data)
    assert not model.forecast(data.assign_coords(depth=[50, 5, 20])).temp.variable.equals(
        model.forecast(data).temp.variable
    )


@pytest.mark.parametrize(
    "ask",
    [
        lambda model, data: model.forecast(data),
        lambda model, data: model.forecast(data.where((data.station == "N") | (data.time < data.time[-3]))),
        lambda model, data: model.predict(data, ["2024-06-02 03:30"]),
        lambda model, data: model.impute(data),
        lambda model, data: model.surprise(data),
        lambda model, data: model.components(data, data.time[:3]),
        lambda model, data: model.aggregate(data, "6h", "max", start="2024-06-02 12:00", n=5).isel(time=[0]),
    ],
)
def test_questions_are_lazy_on_dask_data_and_give_the_same(cube, ask):
    model, data = cube
    with dask.config.set(scheduler="synchronous"):
        lazy = ask(model, data.chunk(station=1))
        assert lazy.temp.chunks
        xr.testing.assert_allclose(lazy.compute(), ask(model, data), rtol=1e-4, atol=1e-5)


def test_a_grid_search_runs_on_a_long_table(waves, quick):
    search = GridSearchCV(quick(steps=1), {"link": ["identity"], "calibrate": [True, False]}, cv=GroupKFold(2))
    scores = search.fit(waves, groups=waves.series).cv_results_["mean_test_score"]
    assert np.isfinite(scores).all() and scores[0] != scores[1]
