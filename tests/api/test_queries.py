"""An answer is to the question that was asked: under its conditions, and the same whether it is lazy or not."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from torchdiffeq import odeint

import latentdyn as ld
from support.doubts import CONVERTED, NO_SKILL, PATTERNED_RESIDUALS, UNCHECKED_LEAD, may_warn

TIME = np.arange(10.0)


@pytest.fixture(scope="module")
def runs():
    noise = np.random.default_rng(0).normal(0, 0.002, (3, 10))
    tables = [
        pd.DataFrame({"series": f"run {heat}", "time": TIME, "heat": heat, "x": np.exp(-0.1 * heat * TIME) + errors})
        for heat, errors in zip((1, 2, 4), noise)
    ]
    return pd.concat(tables, ignore_index=True)


@pytest.fixture(scope="module")
def decay(runs):
    return ld.LatentODE(dynamics="x' = -k * heat * x; x(0) = 1; k = 0.2", static="heat").fit(runs)


def medians(result):
    return result.x.sel(statistic="q50").values


@pytest.mark.parametrize("question", ["predict", "sample", "latent", "components"])
def test_a_covariate_that_contradicts_its_series_is_refused(runs, decay, question):
    with pytest.raises(ld.DataError, match=r"'heat' as 3\.0 for series 'run 1', which has 1.*new series"):
        getattr(decay, question)(runs, pd.DataFrame({"series": "run 1", "time": [5.0], "heat": 3}))


def test_a_covariate_that_agrees_or_that_the_data_lack_is_used(runs, decay, tmp_path):
    data = pd.concat([runs, pd.DataFrame({"series": ["new"], "time": 0.0})])
    at = pd.DataFrame({"series": ["new", "run 2", "run 4"], "time": 5.0, "heat": [3.5, 2, np.nan]})
    at.to_csv(tmp_path / "at.csv", sep=";", decimal=",", index=False)
    for table in (at, tmp_path / "at.csv"):
        np.testing.assert_allclose(medians(decay.predict(data, table)), np.exp(-0.5 * np.array([3.5, 2, 4])), rtol=0.02)


def test_a_category_that_contradicts_its_series_is_refused(runs):
    runs = runs.assign(heat=runs.heat.map({1: "low", 2: "low", 4: "high"}))
    model = ld.LatentODE(static="heat").fit(runs)
    xr.testing.assert_equal(model.predict(runs, runs[:3]), model.predict(runs, runs[["series", "time"]][:3]))
    with pytest.raises(ld.DataError, match="'heat' as high"):
        model.predict(runs, runs[:3].assign(heat="high"))


@may_warn(CONVERTED)
def test_inputs_and_doses_in_the_table_of_times_drive_the_answer(rng):
    data = ld.read(pd.DataFrame({"time": TIME, "flow": 1.0, "dose": 0.0, "x": 2 * TIME + rng.normal(0, 0.001, 10)}))
    data["dose"][4], data["x"][5:], data.flow.attrs["units"] = 1, data.x[5:] + 1, "L/s"
    model = ld.LatentODE(dynamics="x' = k * flow + dose; k = 1", inputs="flow", impulses="dose").fit(data)
    at = pd.DataFrame({"time": [12.0, 10.0, 9.0, 10.0, 11.0], "flow": [3, 3, 1, 3, None], "dose": [0, 0, 0, 0, 5]})
    wanted = [19 + 2 + 12 + 5, 21, 19, 21]
    np.testing.assert_allclose(medians(model.predict(data, at))[:4], wanted, rtol=0.005)
    millilitres = at.assign(flow=1000 * at.flow).to_xarray()
    millilitres.flow.attrs["units"] = "mL/s"
    np.testing.assert_allclose(medians(model.predict(data, millilitres))[:4], wanted, rtol=0.005)
    with pytest.raises(ld.DataError, match="'flow' as 7 for series 'record' at 9"):
        model.predict(data, at.assign(flow=7))


@pytest.mark.parametrize(
    ("settings", "time", "effect"),
    [
        ({"dynamics": "x' = k * flow; k = 1"}, -1, "move the start"),
        ({"dynamics": "x' = k * flow; x(0) = 0; k = 1", "increments": "x"}, 4.5, "cut the period"),
        ({"events": "alarm", "steps": 2, "members": 1}, 70, "time without events"),
    ],
)
@may_warn(NO_SKILL, "first row has no start")
def test_an_input_whose_row_would_change_what_the_data_say_is_refused(settings, time, effect, rng):
    data = pd.DataFrame(
        {"time": np.arange(60.0), "flow": rng.random(60), "x": rng.random(60), "alarm": np.arange(60) % 2}
    )
    model = ld.LatentODE(inputs="flow", **settings).fit(data)
    with pytest.raises(ld.DataError, match=effect):
        model.predict(data, pd.DataFrame({"time": [time], "flow": 0.5}))
    xr.testing.assert_equal(model.predict(data, data[3:6]), model.predict(data, data[["time"]][3:6]))


def test_module_is_one_module_whose_gradients_stay(runs, decay):
    odeint(lambda t, x: decay.module_(t, x, [1.0]), torch.tensor([1.0]), torch.tensor([0.0, 2.0]))[-1].sum().backward()
    (weights,) = decay.module_.parameters()
    assert weights.grad[0].item() == pytest.approx(-2 * np.exp(-2 * decay.parameters_["k"]), rel=1e-4)
    assert decay.what_if(k=0.5).module_(0, torch.ones(1), [1.0]).item() == -0.5


@may_warn(NO_SKILL)
def test_training_the_module_leaves_the_model_alone_and_a_fit_replaces_it(quick, waves):
    model = quick(background=False).fit(waves)
    before, module = model.forecast(waves), model.module_
    for weight in module.parameters():
        weight.data.zero_()
    xr.testing.assert_identical(model.forecast(waves), before)
    assert model.fit(waves).module_ is not module


@pytest.fixture(scope="module", params=[{}, {"background": False, "steps": 3}, {"dynamics": "x' = -k * x; k = 1"}])
@may_warn(NO_SKILL, PATTERNED_RESIDUALS)
def fitted_grid(request):
    """A model, and its four stations with the same readings."""
    level = np.tile(5 * np.exp(-0.05 * np.arange(30)) + np.random.default_rng(0).normal(0, 0.3, 30), (4, 1))
    grid = xr.DataArray(level, {"time": np.arange(30.0)}, ("station", "time"), "x")
    return ld.LatentODE(horizon=6, **request.param).fit(grid), grid


@pytest.mark.parametrize("stations", [None, ["a", "b", "b", "c"], [5.5, 1, 7, 2]], ids=["bare", "twins", "named"])
@may_warn(UNCHECKED_LEAD)
def test_lazy_sampled_answers_equal_eager_ones(fitted_grid, stations):
    model, grid = fitted_grid
    grid = grid if stations is None else grid.assign_coords(station=stations)
    for ask in (
        lambda data: model.crossing(data, below=1, n=40),
        lambda data: model.crossing_time(data, below=1, n=40),
        lambda data: model.aggregate(data, 3, n=40),
        lambda data: model.sample(data, [10.5, 33], n=200),
    ):
        lazy, eager = ask(grid.chunk(station=2)), ask(grid)
        assert lazy.x.chunks
        xr.testing.assert_equal(lazy.compute(), eager)
    same_readings = np.corrcoef(eager.x.isel(time=0).T)[np.triu_indices(4, 1)]
    assert np.abs(same_readings).max() < 0.3
