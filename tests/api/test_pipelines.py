"""Models among the objects of xarray, pandas and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import latentdyn as ld
from support.doubts import NO_SKILL, ONLY_CORRECTIONS, may_warn


@pytest.fixture(scope="module")
def moorings():
    time = pd.date_range("2024-06-01", periods=60, freq="h", tz="Europe/Oslo")
    level = (
        10 * np.arange(6).reshape(3, 2, 1)
        + np.sin(np.arange(60) / 3)
        + np.random.default_rng(0).normal(0, 0.05, (3, 2, 60))
    )
    level[0, 1, 20:25] = np.nan
    coords = {
        "station": ["N", "E", "S"],
        "depth": ("depth", [5, 50], {"units": "m"}),
        "time": time,
        "lat": ("station", [60, 61, 59.0]),
    }
    return xr.Dataset({"temp": (("station", "depth", "time"), level, {"units": "degC"})}, coords)


@pytest.fixture(scope="module")
def fitted(quick, moorings):
    return quick(horizon="3h", seed=7).fit(moorings)


def test_dimensions_coordinates_units_and_zone_come_back(fitted, moorings):
    result = fitted.forecast(moorings)
    assert result.temp.dims == ("statistic", "station", "depth", "time")
    assert (result.temp.units, result.depth.units, result.time.timezone) == ("degC", "m", "Europe/Oslo")
    assert result.lat.equals(moorings.lat)
    assert result.time[0] == np.datetime64("2024-06-03T10:00")
    assert result.temp.sel(statistic="mean", station="S", depth=5).mean() == pytest.approx(40, abs=2)
    turned = fitted.forecast(moorings.temp.transpose("time", "depth", "station"))
    xr.testing.assert_allclose(turned.transpose(*result.temp.dims), result, atol=1e-3)


def test_every_result_saves_converts_and_says_where_it_came_from(fitted, moorings, tmp_path):
    at = pd.DataFrame({"station": ["S"], "depth": [50], "time": moorings.indexes["time"][:1]})
    results = [fitted.forecast(moorings), fitted.predict(moorings, at), fitted.sample(moorings, at, 2)]
    for result in [*results, fitted.latent(moorings), fitted.surprise(moorings)]:
        result.to_netcdf(tmp_path / "result.nc")
        xr.testing.assert_allclose(xr.load_dataset(tmp_path / "result.nc"), result)
        assert len(result.to_dataframe())
        assert (result.latentdyn_version, result.seed) == (ld.__version__, 7)


def test_impute_keeps_the_grid_and_leaves_the_callers_data_alone(fitted, moorings):
    before = moorings.copy(deep=True)
    filled = fitted.impute(moorings)
    assert moorings.identical(before)
    assert filled.temp.where(moorings.temp.notnull()).identical(moorings.temp)
    np.testing.assert_allclose(filled.temp[0, 1, 20:25], 10 + np.sin(np.arange(20, 25) / 3), atol=0.5)


@pytest.mark.parametrize(
    "respell",
    [
        lambda table: table.set_index(["series", "time"]),
        lambda table: table.convert_dtypes(),
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
        lambda table: table.astype({"series": "category"}),
        lambda table: table.melt(["series", "time"], var_name="channel").dropna(),
        ld.read,
    ],
)
def test_pandas_spellings_give_the_same_forecast_and_are_not_changed(model, waves, respell):
    given = respell(waves)
    before = given.copy(deep=True)
    xr.testing.assert_allclose(
        model.forecast(given).sortby("series"), model.forecast(waves).sortby("series"), atol=1e-4
    )
    assert given.equals(before)


def test_arrow_timestamps_and_a_datetime_index_agree(record_model, record):
    arrow = record.reset_index().convert_dtypes(dtype_backend="pyarrow")
    assert record_model.forecast(arrow).equals(record_model.forecast(record.level))


def test_transform_feeds_a_downstream_classifier(quick, rng):
    rising = np.arange(40) % 2
    series = (2 * rising - 1)[:, None, None] * np.linspace(-1, 1, 12)[:, None] + rng.normal(0, 0.2, (40, 12, 1))
    pipeline = make_pipeline(quick(background=False), StandardScaler(), LogisticRegression()).fit(
        series[:30], rising[:30]
    )
    assert pipeline.score(series[30:], rising[30:]) == 1


class Memoryless(torch.nn.Linear):
    def forward(self, features, gaps):
        return super().forward(features).tanh()


@may_warn(NO_SKILL)
def test_a_users_encoder_and_decoder_plug_in_and_load(quick, waves, tmp_path):
    parts = {"encoder": Memoryless, "decoder": torch.nn.Linear}
    model = quick(**parts).fit(waves)
    model.save(tmp_path / "own.ldm")
    assert any(isinstance(module, Memoryless) for module in model.module_.modules())
    assert ld.load(tmp_path / "own.ldm", **parts).forecast(waves).identical(model.forecast(waves))


def test_the_repr_shows_only_what_was_set():
    assert repr(ld.LatentODE(horizon="24h")) == "LatentODE(horizon='24h')"


@pytest.mark.parametrize("ragged", [False, True])
def test_a_dask_dataset_is_forecast_lazily_with_the_same_values(fitted, moorings, tmp_path, ragged):
    distributed = pytest.importorskip("dask.distributed")
    data = moorings.assign_coords(time=moorings.indexes["time"].tz_convert(None)).copy(deep=True)
    data.temp[2, 0, 60 - ragged :] = np.nan
    data.temp[0, 0, : 60 * ragged] = np.nan  # a series that was never read
    data.chunk(station=2).to_zarr(tmp_path / "store.zarr", consolidated=False)
    with distributed.Client(n_workers=1, processes=False, dashboard_address=None, host="127.0.0.1", protocol="tcp://"):
        lazy = fitted.forecast(xr.open_zarr(tmp_path / "store.zarr", consolidated=False))
        assert lazy.temp.chunksizes["station"] == (2, 1)
        xr.testing.assert_allclose(lazy.compute(), fitted.forecast(data), atol=1e-3)


@may_warn(ONLY_CORRECTIONS)
def test_pictures_show_the_result_and_keep_names_as_text(quick, waves):
    data = waves.rename(columns={"a": r"$\cost$ [x]"})
    model = quick().fit(data)
    result = model.forecast(data)
    first, second = ld.plot.forecast(result, data, series="s2")
    first.figure.canvas.draw()
    np.testing.assert_array_equal(second.lines[0].get_ydata(), result.b.sel(statistic="q50", series="s2"))
    assert len(ld.plot.latent(model, data).lines) == 12
    np.testing.assert_array_equal(ld.plot.training(model).lines[0].get_ydata(), model.history_.loss)


@may_warn(NO_SKILL)
def test_an_unnamed_series_on_elapsed_time_takes_durations_and_is_imputed(quick):
    given = pd.Series(np.sin(np.arange(60) / 5), pd.to_timedelta(np.arange(60), "min")).mask(
        lambda s: s.index == "20min"
    )
    model = quick(horizon="6min").fit(given)
    assert model.forecast(given).time[-1] == pytest.approx(65 / 60)
    assert model.impute(given).iloc[20] == pytest.approx(np.sin(4), abs=0.02)


def test_a_pipeline_takes_set_output(quick, waves):
    pipeline = make_pipeline(quick(steps=1), StandardScaler()).set_output(transform="pandas")
    assert pipeline.fit_transform(waves).shape == (12, 16)


def test_variables_that_are_chunked_differently_are_forecast_lazily(quick, moorings):
    data = moorings.assign(salt=moorings.temp / 2).assign_coords(time=moorings.indexes["time"].tz_convert(None))
    model = quick(horizon="3h", steps=1).fit(data)
    uneven = data.assign(temp=data.temp.chunk(station=1), salt=data.salt.chunk(station=2, time=20))
    xr.testing.assert_allclose(model.forecast(uneven).compute(), model.forecast(data), atol=1e-3)
