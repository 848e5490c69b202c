"""`simulate`, `linearize` and fixed points under named inputs, against closed forms and SciPy."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, signal

import latentdyn as ld
from latentdyn.api.settings import fit_of
from latentdyn.models.mixed import mixed
from support.doubts import PATTERNED_RESIDUALS, may_warn
from support.fitting import typed
from support.saved_models import FOLDER

TIME = np.arange(12.0)


def noise(size, sd, seed=0):
    return np.random.default_rng(seed).normal(0, sd, size)


def median(result, channel):
    return result[channel].sel(statistic="q50").values


def decays(heats=(1, 2, 4), sd=0.01):
    runs = [{"series": f"run{n}", "time": TIME, "heat": n, "x": 5 * np.exp(-0.1 * n * TIME)} for n in heats]
    table = pd.concat(map(pd.DataFrame, runs), ignore_index=True)
    return table.assign(x=table.x + noise(len(table), sd))


@pytest.fixture(scope="module", params=["typed", "with process noise", "found"])
def decay(request):
    if request.param == "found":
        return ld.LatentODE(dynamics="discover", static="heat").fit(decays((1, 2, 3, 4)))
    return typed("x' = -k * heat * x; k = 0.2", decays(), ld.LatentODE if request.param == "typed" else ld.LatentSDE)


def test_a_run_starts_at_its_first_time_from_its_start_under_its_condition(decay):
    result = decay.simulate([102, 100, 105], start={"x": 4}, inputs={"heat": 3}, noise=False)
    assert result.x.dims == ("statistic", "time")
    np.testing.assert_allclose(median(result, "x"), 4 * np.exp(-0.3 * np.array([2, 0, 5])), rtol=0.02)
    assert result.x.sel(statistic="std", time=100) < 1e-4 < result.x.sel(statistic="std", time=102)


def test_a_covariate_may_follow_a_plan(decay):
    result = decay.simulate([0, 2, 4], start={"x": 5}, inputs={"heat": pd.Series([9, 1, 4, 9], [-3, -1, 3, 7])})
    np.testing.assert_allclose(median(result, "x"), 5 * np.exp([0, -0.2, -0.7]), rtol=0.02)


def test_a_covariate_far_outside_the_data_is_taken_as_it_is(decay):
    result = decay.simulate([0, 0.2], start={"x": 5}, inputs={"heat": 50})
    assert median(result, "x")[1] == pytest.approx(5 / np.e, rel=0.03)


def test_new_series_without_data_begin_as_a_few_alike_runs_did(decay):
    drawn = decay.sample(at=pd.DataFrame({"time": [0, 5], "heat": 2}), n=40).x.squeeze()
    np.testing.assert_allclose(drawn, np.tile([5, 5 / np.e], (40, 1)), atol=0.1)


def test_the_interval_is_that_of_the_parameter():
    model = typed("x' = -k * heat * x; k = 0.2", decays(sd=0.1))
    rate, error = model.estimates_.loc["k", ["value", "std"]]
    signal_only, reading = (
        model.simulate([0, 4], {"x": 8}, {"heat": 3}, noise=own).x.values[1, 1] for own in (False, True)
    )
    assert signal_only == pytest.approx(8 * 12 * np.exp(-12 * rate) * error, rel=0.02)
    assert reading == pytest.approx(np.hypot(signal_only, model.noise_.value.x), rel=0.02)
    assert median(model.what_if(k=0.05).simulate([0, 4], {"x": 8}, {"heat": 3}), "x")[1] == pytest.approx(
        8 * np.exp(-0.6), rel=1e-4
    )


class Spring(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w, self.c = torch.nn.Parameter(torch.tensor(1.0)), torch.nn.Parameter(torch.tensor(0.2))

    def forward(self, t, state):
        return torch.stack([state[:, 1], -self.w * state[:, 0] - self.c * state[:, 1]], 1)


@pytest.mark.parametrize(
    "settings",
    [{"dynamics": "x' = v; v' = -w * x - c * v; w = 1; c = 0.2"}, {"dynamics": Spring(), "states": ["x", "v"]}, {}],
)
def test_a_hidden_velocity_starts_at_rest_and_not_as_it_was_fitted(settings):
    time, at = np.linspace(0, 7, 30), np.array([0.0, 1.5, 3.0])
    table = pd.DataFrame({"time": time, "x": np.exp(-0.1 * time) * np.sin(time) + noise(30, 0.002)})
    model = ld.LatentODE(**settings).fit(table)
    released = 2 * np.exp(-0.1 * at) * (np.cos(at) + 0.1 * np.sin(at))
    np.testing.assert_allclose(median(model.simulate(at, {"x": 2}), "x"), released, atol=0.02)
    struck = model.simulate(at, {"x": 0, model.latent(table).state.values[1]: 3})
    np.testing.assert_allclose(median(struck, "x"), 3 * np.exp(-0.1 * at) * np.sin(at), atol=0.03)
    np.testing.assert_allclose(model.linearize().A, [[0, 1], [-1.01, -0.2]], atol=0.01)


def test_a_body_without_an_equilibrium_is_at_rest_where_it_does_not_move():
    table = pd.DataFrame({"time": TIME, "z": 30 * TIME - 4.9 * TIME**2 + noise(12, 0.01)})
    model = typed("z' = v; v' = -g; g = 5", table)
    assert median(model.simulate([0, 2], {"z": 100}), "z")[1] == pytest.approx(80.4, abs=0.02)
    with pytest.raises(ld.DataError, match=r"no stable equilibrium.*give a state="):
        model.linearize()


SIR = "S' = -b * S * I / 100; I' = b * S * I / 100 - g * I; b = 1; g = 0.3"


def epidemic(start, time):
    def rates(_, state):
        return [-state[0] * state[1] / 100, state[0] * state[1] / 100 - 0.3 * state[1]]

    return integrate.solve_ivp(rates, time[[0, -1]], start, t_eval=time, rtol=1e-9).y[1]


def test_a_declared_start_follows_a_named_one_and_a_state_without_one_rest_is_asked_for():
    table = pd.DataFrame({"time": TIME, "I": epidemic([99, 1], TIME) + noise(12, 0.01)})
    declared = typed(SIR + "; S(0) = 100 - I(0); I(0) = 1", table)
    np.testing.assert_allclose(median(declared.simulate(TIME + 3, {"I": 20}), "I"), epidemic([80, 20], TIME), rtol=0.01)
    np.testing.assert_allclose(median(declared.simulate(TIME[3:]), "I"), table.I[3:], rtol=0.01)
    with pytest.raises(ld.DataError, match=r"\['S'\] have no one value at rest"):
        typed(SIR, table, states={"S": 100}).simulate(TIME, {"I": 20})


@pytest.fixture(scope="module")
def drug():
    """Two doses pass from the gut to the blood, which is read as a concentration."""
    time = np.arange(0, 24, 0.5)
    table = pd.DataFrame({"time": time, "dose": 100.0 * np.isin(time, [0, 12])})
    text = "gut' = dose - a * gut; blood' = a * gut - e * blood; c = blood / V; a = 1.2; e = 0.1; V = 8"
    table["c"] = absorbed(time) + absorbed(time - 12) + noise(48, 0.01)
    return typed(text + "; gut(0) = 0; blood(0) = 0", table, impulses="dose", positive=["gut", "blood"])


def absorbed(time):
    return 10 / 0.8 * (np.exp(-0.2 * time.clip(0)) - np.exp(-time.clip(0)))


def test_doses_act_at_their_times_also_before_the_first_that_is_asked(drug):
    at = np.array([2.0, 5.0, 9.0])
    result = drug.simulate(at, inputs={"dose": pd.Series([50, 100, 100], [0, 4, 4])})
    np.testing.assert_allclose(median(result, "c"), 0.5 * absorbed(at) + 2 * absorbed(at - 4), rtol=0.01)
    assert median(drug.simulate([0, 3], inputs={"dose": 100}), "c")[1] == pytest.approx(absorbed(np.array(3)), rel=0.01)
    with pytest.raises(ld.DataError, match="comes before the start"):
        drug.simulate(at, {"blood": 1}, {"dose": pd.Series([50], [0])})
    with pytest.raises(ld.DataError, match="outside its bounds"):
        drug.simulate(at, {"blood": -1})


def test_a_state_on_its_bound_has_its_whole_derivative_and_a_channel_its_function(drug):
    a, e, volume = drug.parameters_.values()
    system = drug.linearize()
    for found, wanted in zip((system.A, system.B, system.C), ([[-a, 0], [a, -e]], [[1], [0]], [[0, 1 / volume]])):
        np.testing.assert_allclose(found, wanted, atol=1e-8)
    (point,) = drug.fixed_points().to_dict("records")
    np.testing.assert_allclose(point["eigenvalues"], [-e, -a])


def test_a_default_fit_to_a_plant_gives_its_step_response_both_ways():
    pump = np.random.default_rng(0).uniform(0, 4, 20).repeat(15)
    plant, time = signal.lti([2.5], np.polymul([12, 1], [3, 1])), np.arange(300.0)
    level = 3 + signal.lsim(plant, pump, time, interp=False)[1]
    model = ld.LatentODE(inputs="pump").fit(
        pd.DataFrame({"time": time, "pump": pump, "level": level + noise(300, 0.02)})
    )
    at = np.arange(0.0, 50, 5)
    step = plant.step(T=at)[1]
    np.testing.assert_allclose(model.linearize({"pump": 2}).step(T=at)[1], step, atol=0.05)
    from_empty = model.simulate(at, {"level": 3}, {"pump": 2})
    np.testing.assert_allclose(median(from_empty, "level"), 3 + 2 * step, atol=0.1)
    from_rest = model.simulate(at + 10, inputs={"pump": pd.Series([1, 3], [0, 10])})
    np.testing.assert_allclose(median(from_rest, "level"), 5.5 + 2 * step, atol=0.1)


@pytest.fixture(scope="module")
@may_warn(PATTERNED_RESIDUALS)
def tank():
    """A tank that drains as the root of its level, logged by date. Its equations count hours."""
    hours, pump = np.arange(60) / 2, np.array([1.0, 2.0, 0.5]).repeat(20)

    def rate(time, level):
        return pump[min(int(2 * time), 59)] - 0.5 * np.sqrt(level)

    level = integrate.solve_ivp(rate, (0, 30), [1.0], t_eval=hours, max_step=0.02).y[0] + noise(60, 0.005)
    dates = pd.date_range("2024-07-01", periods=60, freq="30min", tz="Europe/Rome", name="time")
    text = "level' = pump - k * sqrt(level); seen = level + 2 * pump; k = 1"
    table = pd.DataFrame({"pump": pump, "seen": level + 2 * pump}, dates)
    return typed(text, table, time_unit="1h", positive=["level"], states={"level": 5})


@pytest.mark.parametrize("pump", [1.0, 30.0])
def test_a_nonlinear_plant_is_linearised_at_its_equilibrium_near_or_far(tank, pump):
    k, system = tank.parameters_["k"], tank.linearize({"pump": pump})
    assert isinstance(system, signal.StateSpace)
    np.testing.assert_allclose(
        np.ravel([system.A, system.B, system.C, system.D]), [-(k**2) / (2 * pump), 1, 1, 2], 1e-5
    )
    assert tank.linearize([pump], state={"level": 4}).A.item() == pytest.approx(-k / 4)


def test_inputs_are_named_for_fixed_points_and_the_field(tank):
    k = tank.parameters_["k"]
    assert tank.fixed_points({"pump": 2}).level.tolist() == [pytest.approx((2 / k) ** 2)]
    assert tank.vector_field(0, [4.0], {"pump": 3}) == pytest.approx([3 - 2 * k])
    with pytest.raises(ld.DataError, match="'pomp', which is not among"):
        tank.fixed_points({"pomp": 2})


def test_dates_and_a_table_of_planned_inputs(tank):
    dates = pd.date_range("2030-01-01", periods=3, freq="400h", tz="Europe/Rome")
    by_series = tank.simulate(dates, inputs={"pump": pd.Series([1.0, 2.0], dates[:2])})
    np.testing.assert_allclose(median(by_series, "seen"), [4 + 2, 4 + 4, 16 + 4], rtol=0.01)
    by_table = tank.simulate(pd.DataFrame({"time": dates, "pump": [1, 2, np.nan]}))
    np.testing.assert_array_equal(by_table.time, dates.tz_convert(None))
    np.testing.assert_allclose(by_table.seen, by_series.seen)


def test_one_of_two_stable_states_must_be_chosen():
    model = typed(
        "x' = a * x - x**3; a = 2", pd.DataFrame({"time": TIME / 3, "x": (1 + 24 * np.exp(-2 * TIME / 3)) ** -0.5})
    )
    with pytest.raises(ld.DataError, match="2 stable equilibria"):
        model.linearize()
    slopes = [model.linearize(state=row).A.item() for _, row in model.fixed_points().iterrows()]
    assert slopes == pytest.approx([-2, 1, -2], rel=1e-3)


def test_a_dead_time_is_simulated_and_named_as_left_out_of_the_linear_system():
    time, u = np.arange(60.0), np.array([0.0, 1.0, 0.3]).repeat(20)
    table = pd.DataFrame({"time": time, "u": u, "y": signal.lfilter([0, 0, 0, 0.2], [1, -0.8], u) + noise(60, 0.002)})
    model = typed("y' = (u(t - lag) - y) / tau; tau = 3; lag = 1.5", table)
    result = model.simulate([0, 11.9, 15], inputs={"u": pd.Series([0, 1], [0, 10])})
    np.testing.assert_allclose(median(result, "y"), [0, 0, 1 - 0.8**3], atol=0.01)
    with pytest.warns(ld.LatentdynWarning, match=r"no dead time.*u\(t - lag\)"):
        model.linearize()


def test_categories_are_named_in_scenarios_and_operating_points():
    table = decays((1, 4)).assign(strain=lambda table: np.where(table.heat == 1, "slow", "fast")).drop(columns="heat")
    model = typed("x' = -(a + b * strain_fast) * x; a = 0.2; b = 0.2", table, static="strain")
    assert median(model.simulate([0, 1], {"x": 1}, {"strain": "fast"}), "x")[1] == pytest.approx(np.exp(-0.4), rel=0.01)
    assert model.linearize({"strain": "slow"}).A.item() == pytest.approx(-0.1, rel=0.01)
    with pytest.raises(ld.DataError, match="not among its categories"):
        model.simulate([0, 1], {"x": 1}, {"strain": "wild"})


def test_a_start_that_reads_a_column_takes_it_or_is_named_and_new_series_ask_for_it():
    model = typed("x' = -k * heat * x; x(0) = 2 * half; k = 0.2", decays().assign(half=2.5))
    for given in ({"inputs": {"heat": 1, "half": 4}}, {"inputs": {"heat": 1}, "start": {"x": 8}}):
        assert median(model.simulate([0, 5], **given), "x") == pytest.approx([8, 8 * np.exp(-0.5)], rel=0.01)
    with pytest.raises(ld.DataError, match=r"name them in start=, or give the columns \['half'\]"):
        model.simulate([0, 5], inputs={"heat": 1})
    for at in (TIME, pd.DataFrame({"time": TIME, "heat": 1})):
        with pytest.raises(ld.DataError, match=r"new series need \['half'\]"):
            model.sample(at=at)
    assert model.sample(at=pd.DataFrame({"time": [0], "half": [4]}), n=2, noise=False).x.values == pytest.approx(8)


def test_a_mixture_keeps_the_members_that_can_be_started():
    table = decays((1,)).drop(columns="heat")
    model = ld.LatentODE(dynamics="discover").fit(table)
    law = fit_of(model).model
    faster = fit_of(model.what_if(**{"x: x": -0.5})).model
    structural = dataclasses.replace(fit_of(ld.LatentODE(background=True, steps=1).fit(table)).model, schema=law.schema)
    model._fitted = dataclasses.replace(
        fit_of(model), model=mixed([law, structural, faster], np.array([0.45, 0.4, 0.15]))
    )
    mean = model.simulate([0, 2], {"x": 4}).x.sel(statistic="mean", time=2)
    assert mean == pytest.approx(4 * (0.75 * np.exp(-0.2) + 0.25 * np.exp(-1)), rel=0.01)


def test_latent_networks_take_the_start_as_a_first_reading(model):
    first_row = pd.DataFrame({"time": [1.0], "a": [0.5], "b": [np.nan]})
    np.testing.assert_allclose(model.simulate([1, 2, 3], {"a": 0.5}).b, model.predict(first_row, [1, 2, 3]).b)
    with pytest.raises(ld.DataError, match="start= must name some of"):
        model.simulate([1, 2])
    with pytest.raises(ld.DataError, match="to linearize, fit with"):
        model.linearize()


def test_the_structural_model_has_no_start(record):
    with pytest.raises(ld.DataError, match="has no start that could be set"):
        ld.LatentODE(horizon="1d").fit(record[:100]).simulate(["2025-01-01"], {"level": 1})


@pytest.mark.parametrize(
    ("start", "inputs", "message"),
    [
        (None, {"heat": 1}, r"give start=\{'x'"),
        ({"y": 1}, {"heat": 1}, "'y', which is not among the states"),
        ({"x": np.nan}, {"heat": 1}, "must be one finite number"),
        ([8], {"heat": 1}, "start= must be a mapping"),
        ({"x": 1}, None, r"depends on \['heat'\]"),
        ({"x": 1}, {"heat": 1, "cold": 2}, "names 'cold'"),
        ({"x": 1}, {"heat": [1, 2]}, "a pandas Series whose index holds its times"),
        ({"x": 1}, {"heat": {0: 1, 5: 2}}, "a pandas Series whose index holds its times"),
        ({"x": 1}, {"heat": pd.Series([1.0], [0.5])}, "has no value at 0"),
        ({"x": 1}, {"heat": pd.Series([1.0, 2.0], [0, 0])}, "two values at one time"),
        ({"x": 1}, {"heat": pd.Series([np.nan], [0])}, "has no values"),
    ],
)
def test_a_scenario_that_is_incomplete_or_ambiguous_is_refused(decay, start, inputs, message):
    with pytest.raises(ld.DataError, match=message):
        decay.simulate([0, 1], start, inputs)


def test_a_neural_field_is_linearised_with_the_jump_of_its_states():
    model = ld.load(FOLDER / "v4" / "field.ldm")
    field = fit_of(model).model
    fit = field.fits[0]
    weights = fit.weights.copy()
    weights[fit.form.taped : fit.form.taped + fit.form.size] = 0.3
    exact = dataclasses.replace(fit, weights=weights, log_stds=np.full_like(fit.log_stds, -30), root=None)
    field = dataclasses.replace(field, fits=[exact], chances=np.ones(1))
    model._fitted = dataclasses.replace(fit_of(model), model=field)
    seconds = np.arange(4) * 3600.0
    dates = pd.Timestamp("2024-02-01") + pd.to_timedelta(np.append(-60, seconds), "s")
    state = model.fixed_points({"pump": 0.5}).iloc[0, :-2]
    level = median(model.simulate(dates, state, {"pump": pd.Series([0.5, 0.501], dates[:2])}, noise=False), "level")
    system = model.linearize({"pump": 0.5}, state=state)
    assert abs(system.D.item()) > 0.1
    np.testing.assert_allclose((level[1:] - level[0]) / 0.001, system.step(T=seconds)[1], rtol=0.02)
