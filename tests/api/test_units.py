"""Data in other units than in training are converted, or refused: channels, inputs, covariates and time."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import latentdyn as ld
from latentdyn import units
from support.doubts import CONVERTED, ONLY_CORRECTIONS, may_warn
from support.fitting import fit_only, structural

HOURS = np.arange(41) / 4
HEATED = "d x/dt = gain * power - x / size; gain = 1"


@pytest.mark.parametrize(
    ("given", "wanted", "ten_is"),
    [
        ("W", "kW", 0.01),
        ("KW", "W", 10_000),
        ("MW", "kW", 10_000),
        ("kWh", "MJ", 36),
        ("g/kWh", "g/Wh", 0.01),
        ("°F", "deg C", -110 / 9),
        ("C", "K", 283.15),
        ("degrees Celsius", "degC", 10),
        ("mph", "kph", 16.09344),
        ("µg/m³", "mg m-3", 0.01),
        ("mM", "umol/L", 10_000),
        ("deg", "rad", np.pi / 18),
        ("mb", "Pa", 1000),
        ("m s-1", "m/s", 10),
        ("ms-1", "m s⁻¹", 10),
        ("mbar", "hPa", 10),
        ("meters", "m", 10),
        ("MG/L", "mg/L", 10),
        ("MM", "mm", 10),
        ("MV", "mV", 10),
        ("psu", "PSU", 10),
        ("Ntu", "ntu", 10),
    ],
)
def test_units_convert_as_they_are_defined(given, wanted, ten_is):
    factor, offset = units.conversion(given, wanted)
    assert 10 * factor + offset == pytest.approx(ten_is, rel=1e-12)


@pytest.mark.parametrize(
    "pair", ["MV V", "ML L", "MG/L ug/L", "MW mW", "Mg mg", "mM mm", "rpm Hz", "s Hz", "ppt ppm", "m kg", "NTU FNU"]
)
def test_ambiguous_and_unlike_units_have_no_conversion(pair):
    given, wanted = pair.split()
    assert (units.conversion(given, wanted), units.conversion(wanted, given)) == (None, None)


def test_the_library_of_units_is_loaded_only_when_two_differ():
    script = (
        "import sys; from latentdyn import units; units.are_same('m', 'm'); before = 'cf_units' in sys.modules;"
        "units.are_same('m', 'km'); sys.exit((before, 'cf_units' in sys.modules) != (False, True))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_without_the_library_only_equal_spellings_pass(monkeypatch):
    monkeypatch.setitem(sys.modules, "cf_units", None)
    convert = units.conversion.__wrapped__
    assert [convert(*pair.split()) for pair in ("m m", "MG/L mg/L", "W kW", "Mg mg")] == [units.NO_CONVERSION] * 2 + [
        None
    ] * 2


def heated(time, size, power=2.0):
    return 1.5 * power * size * (1 - np.exp(-time / size))


@pytest.fixture(scope="module")
def tanks():
    size = np.array([1.0, 2.0, 4.0])
    level = heated(HOURS, size[:, None]) + np.random.default_rng(0).normal(0, 0.005, (3, len(HOURS)))
    both = ("tank", "time")
    return xr.Dataset(
        {
            "x": (both, level, {"units": "degC"}),
            "bar": (both, np.full(level.shape, 0.005), {"units": "degC"}),
            "power": (both, np.full(level.shape, 2.0), {"units": "kW"}),
        },
        {"time": ("time", HOURS, {"units": "hours"}), "size": ("tank", size, {"units": "m3"})},
    )


@pytest.fixture(scope="module")
def fitted(tanks):
    return ld.LatentODE(dynamics=HEATED, inputs="power", static="size", errors={"x": "bar"}, horizon=2).fit(tanks)


def restated(data, name, unit, factor, offset=0):
    variable = (factor * data[name].variable.to_base_variable() + offset).copy()
    variable.attrs = {"units": unit}
    return data.assign_coords({name: variable}) if name in data.coords else data.assign({name: variable})


@pytest.mark.parametrize(
    "change",
    [("power", "W", 1000), ("size", "L", 1000), ("x", "degF", 1.8, 32), ("x", "K", 1, 273.15), ("bar", "mK", 1000)],
    ids=lambda change: change[1],
)
@may_warn(CONVERTED)
def test_each_role_is_converted_also_after_loading(tanks, fitted, change, tmp_path):
    fitted.save(tmp_path / "model.ldm")
    early = tanks.assign(x=tanks.x.where(tanks.time < 1))
    result = ld.load(tmp_path / "model.ldm").predict(restated(early, *change), [8.0]).x
    np.testing.assert_allclose(result.sel(statistic="q50")[:, 0], heated(8, tanks["size"].values), rtol=0.01)
    xr.testing.assert_allclose(result.drop_vars("size"), fitted.predict(early, [8.0]).x.drop_vars("size"), rtol=1e-5)
    assert result.units == "degC"


@pytest.mark.parametrize("name", ["power", "size", "x", "bar", "time"])
def test_a_unit_of_another_kind_is_refused(tanks, fitted, name):
    with pytest.raises(ld.DataError, match=f"{name}.*is in 'kg'"):
        fitted.predict(restated(tanks, name, "kg", 1))


def test_error_bars_in_a_unit_of_their_own_are_converted_for_the_fit(tanks, fitted):
    other = ld.LatentODE(**fitted.get_params()).fit(restated(tanks, "bar", "mK", 1000))
    pd.testing.assert_frame_equal(other.estimates_, fitted.estimates_, rtol=1e-4)


@may_warn(CONVERTED)
def test_doses_and_increments_take_no_offset():
    rises = xr.DataArray(np.where(HOURS > 0, 0.5, np.nan), {"time": HOURS}, name="x", attrs={"units": "K"})
    data = rises.to_dataset().assign(kick=rises.copy(data=1.0 * (HOURS == 5.25)))
    data["x"] = data.x.copy(data=data.x + data.kick + np.random.default_rng(0).normal(0, 0.01, len(HOURS)))
    model = ld.LatentODE(dynamics="x' = rate + kick; x(0) = 0; rate = 1", increments="x", impulses="kick").fit(data)
    celsius = restated(restated(data, "x", "degC", 1), "kick", "degC", 1)
    assert model.score(celsius) == pytest.approx(model.score(data))


def test_times_are_given_and_answered_in_the_datas_own_unit(tanks, fitted):
    early = tanks.assign(x=tanks.x.where(tanks.time <= 1))
    minutes = restated(early, "time", "min", 60)
    result = fitted.predict(minutes, [250.0])
    np.testing.assert_allclose(result.x.sel(statistic="q50", time=250), heated(250 / 60, tanks["size"]), rtol=0.01)
    assert result.time.units == "min"
    assert fitted.forecast(minutes).time.values.tolist() == list(range(75, 181, 15))
    assert fitted.forecast(minutes, 40, origin=30, every=20).time.values.tolist() == [50, 70]
    by_hour, by_minutes = fitted.aggregate(early, 1, "mean"), fitted.aggregate(minutes, 60, "mean")
    np.testing.assert_allclose(by_minutes.x, by_hour.x, rtol=1e-6)
    np.testing.assert_array_equal(by_minutes.time, 60 * by_hour.time)
    assert fitted.predict(early, result.time).time.item() == pytest.approx(250 / 60)
    assert fitted.predict(minutes, pd.to_timedelta(["3h"])).time.item() == 180


def test_converted_times_keep_their_labels_to_the_last_digit(tanks, fitted, rng):
    seconds = restated(tanks, "time", "s", 3600 + rng.random())
    at = rng.uniform(0, 9000, 30)
    np.testing.assert_array_equal(fitted.predict(seconds, at).time, at)
    np.testing.assert_array_equal(fitted.predict(seconds, pd.DataFrame({"tank": 0, "time": at})).time, at)
    np.testing.assert_array_equal(fitted.predict(seconds).time, np.tile(seconds.time, 3))
    assert ld.backtest(fitted, seconds, refit=False).lead[-1] == pytest.approx(7200)


def test_numbers_in_a_stated_unit_take_durations(tanks, fitted):
    minutes = restated(tanks, "time", "min", 60)
    model = ld.LatentODE(**fitted.get_params() | {"time_unit": "1h", "horizon": "2h"}).fit(minutes)
    assert model.parameters_["gain"] == pytest.approx(1.5, rel=0.01)
    assert model.forecast(minutes, origin=0).time[-1] == 120


@pytest.mark.parametrize("header", ["time (min),x", "time_min,x", "minutes,x", "time,x\nmin,m"])
def test_a_file_states_its_unit_of_time_in_a_name_or_a_row(header, tmp_path):
    level = 10 * np.exp(-0.3 * HOURS) + np.random.default_rng(0).normal(0, 0.01, len(HOURS))
    model = ld.LatentODE(dynamics="x' = -k * x; k = 1").fit(pd.DataFrame({"x": level}, pd.to_timedelta(HOURS, "h")))
    (tmp_path / "run.csv").write_text("\n".join([header, *(f"{60 * t},{x}" for t, x in zip(HOURS[:9], level))]) + "\n")
    found = model.predict(tmp_path / "run.csv", [240]).x.sel(statistic="q50").item()
    assert found == pytest.approx(10 * np.exp(-1.2), rel=0.01)


@may_warn(CONVERTED)
def test_a_network_converts_each_station(tanks):
    model = ld.LatentODE(network=True, targets="x").fit(tanks)
    kelvin = restated(tanks, "x", "K", 1, 273.15)
    xr.testing.assert_allclose(model.predict(kelvin, [5.1]), model.predict(tanks, [5.1]), rtol=1e-4)


@may_warn(CONVERTED)
def test_a_picture_shows_readings_in_the_unit_of_its_result(tanks, fitted):
    kelvin = restated(tanks, "x", "K", 1, 273.15)
    (panel,) = ld.plot.forecast(fitted.predict(kelvin, [5.0, 10.0]), kelvin)
    np.testing.assert_allclose(panel.lines[-1].get_ydata(), tanks.x[0], atol=1e-9)


@pytest.mark.parametrize("background", [None, True, False])
@may_warn(ONLY_CORRECTIONS)
def test_time_unit_holds_whichever_model_is_served(background, record, rng, tmp_path):
    data = record[:60].assign(level=rng.normal(size=60), dose=1.0 * (np.arange(60) % 20 == 3))

    def fitted(**unit):
        if background is None:
            return fit_only(structural, ld.LatentODE(impulses="dose", **unit), data)
        return ld.LatentODE(impulses="dose", background=background, steps=3, members=1, **unit).fit(data)

    by_second = fitted()
    fitted(time_unit="1h").save(tmp_path / "model.ldm")
    by_hour = ld.load(tmp_path / "model.ldm")
    state = rng.normal(size=by_second.latent(data).sizes["state"])
    wanted = 3600 * by_second.vector_field(0, state, [0.5 / 3600])
    np.testing.assert_allclose(by_hour.vector_field(0, state, [0.5]), wanted, rtol=1e-6)
    np.testing.assert_allclose(by_hour.module_(0, torch.tensor(state), [0.5]).detach(), wanted, rtol=1e-3, atol=1e-6)


def test_equilibria_are_sought_at_a_time_of_the_record_in_the_equations_unit():
    time = pd.date_range("1970-01-11", periods=30, freq="D")
    level = np.arange(10, 40) - 1 + np.random.default_rng(0).normal(0, 0.01, 30)
    model = ld.LatentODE(dynamics="x' = k * (t - x); k = 2", time_unit="1d").fit(pd.DataFrame({"x": level}, time))
    assert model.fixed_points().x.tolist() == [pytest.approx(25, abs=15)]
