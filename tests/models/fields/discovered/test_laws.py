"""Sparse laws and neural fields: their compiled engine against SciPy and torchdiffeq, and what a fit finds."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
import torchdiffeq
from scipy import stats
from scipy.integrate import solve_ivp

import latentdyn as ld
from latentdyn.api.settings import fitted_model
from latentdyn.models.fields import tape
from latentdyn.models.fields.discovered import factors, field, network
from latentdyn.models.fields.discovered.filtering import HeldInputs, Track, errors_with_gains, filtered
from latentdyn.models.fields.discovered.fitting import Fit, LawProblem
from latentdyn.models.fields.discovered.forms import Factor, Form, Term, library
from latentdyn.models.fields.discovered.model import Law
from latentdyn.models.fields.discovered.neural import NeuralField
from latentdyn.models.fields.discovered.simulation import SimulatedLegs, simulated
from latentdyn.models.fields.discovered.units import LawUnits
from latentdyn.models.fields.discovered.wording import Variables, equations
from latentdyn.models.fields.torch_tape import TapeModule
from support.doubts import NO_SKILL, UNCHECKED_LEAD, may_warn
from support.fitting import fit_only

NO_DRIVE = HeldInputs(np.array([0, 1]), np.zeros(1), np.empty((1, 0)))


def units(channels, inputs=0):
    size = channels + inputs
    return LawUnits(
        np.zeros(size),
        np.ones(size),
        np.zeros(channels),
        np.outer([0.1, 1.5], np.ones(channels)),
        np.ones((2, channels)),
        1.0,
    )


def track(time, values, drive=NO_DRIVE):
    return Track(np.array([0, len(time)]), time, values, *np.zeros((3, *values.shape)), drive)


def predators(t, z):
    return np.array([0.55 * z[0] - 0.028 * z[0] * z[1], -0.8 * z[1] + 0.024 * z[0] * z[1]])


@pytest.fixture(scope="module")
def hares():
    rng = np.random.default_rng(3)
    time = np.sort(rng.uniform(0, 30, 120))
    run = solve_ivp(predators, (0, 30), [30, 4], t_eval=time, rtol=1e-9).y * rng.normal(1, 0.04, (2, 120))
    table = pd.DataFrame({"time": time, "hare": run[0], "lynx (k)": run[1]})
    table.loc[5::9, "hare"] = np.nan
    return table, ld.LatentODE(horizon=10).fit(table)


@pytest.fixture(params=["every term", "network"])
def law(request, rng):
    """A law on two states, with random weights."""
    frictions = Term(0, (Factor(factors.SIGN, 1),)), Term(1, (Factor(factors.PLAIN, 0), Factor(factors.ABSOLUTE, 0)))
    form = Form(2, 0, terms=(*library(Form(2, 0), units(2)), *frictions))
    form = Form(2, 0, terms=form.terms[:3], units=5) if request.param == "network" else form
    return Fit(form, rng.normal(0, 0.3 if form.units else 0.02, form.weights), np.log([0.1] * 4 + [1e-9] * 2), 0.05)


def test_the_compiled_solver_is_torchdiffeq_on_the_torch_field(law):
    times, start = np.array([0.33, 1.0, 1.7]), np.array([0.7, 0.9])
    legs = SimulatedLegs(np.zeros(1, int), np.zeros(1), np.array([0, 3]), times)
    ours = simulated(
        law.dynamics(units(2)), NO_DRIVE, legs, law.weights[None], start[None, None], np.zeros((1, 2, 1, 2))
    )
    states, weights = tape.variables(2), tape.variables(len(law.weights))
    rates = law.form.rates(states, [], weights, ([0, 0], [1, 1]))
    if law.form.units:
        rates = [rate + added for rate, added in zip(rates, law.form.network(states, weights))]
    module = TapeModule(tape.TapeField(tape.Tape.of(rates, [tape.Node(), *states, *weights]), law.weights), [])
    theirs = torchdiffeq.odeint(module, torch.tensor(start), torch.tensor([0, *times]), rtol=1e-10)[1:]
    np.testing.assert_allclose(ours[0], theirs.detach(), rtol=1e-6)


def test_the_filters_jacobian_is_finite_differences_with_its_gains_held(law, rng):
    readings = track(np.sort(rng.uniform(0, 3, 25)), rng.normal(0.8, 0.1, (25, 2)))
    found = filtered(law.dynamics(units(2)), readings, jacobian=True).innovations

    def errors(weights):
        dynamics = dataclasses.replace(law, weights=weights).dynamics(units(2))
        return errors_with_gains(dynamics, readings, readings.value.ravel(), found.gains * found.weight[:, None])

    perturbations = 1e-6 * np.eye(len(law.weights))
    differences = (
        np.transpose(
            [
                errors(law.weights - difference_step) - errors(law.weights + difference_step)
                for difference_step in perturbations
            ]
        )
        / 2e-6
    )
    np.testing.assert_allclose(found.jacobian, differences, atol=2e-3 * np.abs(differences).max())


def test_the_likelihood_of_a_linear_law_is_that_of_its_gaussian_process(rng):
    time, rate, diffusion, noise = np.sort(rng.uniform(0, 20, 40)), 0.7, 0.4, 0.1
    decay, lags = np.exp(-rate * (time - time[0])), np.abs(time[:, None] - time)
    covariance = diffusion**2 / (2 * rate) * (np.exp(-rate * lags) - np.outer(decay, decay)) + noise**2 * np.eye(40)
    values = np.linalg.cholesky(covariance) @ rng.standard_normal(40)
    whole = stats.multivariate_normal(values[0] * decay, covariance + 100 * np.outer(decay, decay)).logpdf(values)
    form = Form(1, 0, terms=(Term(0, (Factor(factors.PLAIN, 0),)),))
    fit = Fit(form, np.array([-rate]), np.log([diffusion, noise, 1e-12]), 0.02)
    cost = LawProblem(units(1), track(time, values[:, None]), 0.02).cost(fit)
    assert -cost == pytest.approx(whole - stats.norm(0, np.hypot(10, noise)).logpdf(0), abs=2e-3)


@pytest.mark.parametrize("law", ["every term"], indirect=True)
def test_the_printed_equations_are_the_field(law):
    variables = Variables(["x", "y"], np.zeros(2), np.ones(2), 1.0)
    printed = [eval(text, {**vars(np), "x": 0.6, "y": 1.1}) for text in equations(law, variables).values()]
    compiled = field.rates_of(law.form.field(units(2)), law.weights, np.array([[0.6, 1.1]]), np.empty((1, 0)))
    np.testing.assert_allclose(printed, compiled[0], atol=1e-5)


def test_a_default_fit_finds_the_terms_their_weights_and_the_balances(hares):
    _, model = hares
    truth = {"hare: hare": 0.55, "hare: hare*lynx_k": -0.028, "lynx (k): lynx_k": -0.8, "lynx (k): hare*lynx_k": 0.024}
    assert set(model.estimates_.index) == set(truth)
    assert (np.abs(model.estimates_.value - pd.Series(truth)) < 4 * model.estimates_["std"]).all()
    assert "d hare/dt = 0.5" in model.summary()
    saddle, centre = model.fixed_points().to_dict("records")
    np.testing.assert_allclose([centre["hare"], centre["lynx (k)"]], [0.8 / 0.024, 0.55 / 0.028], rtol=0.02)
    np.testing.assert_allclose(saddle["eigenvalues"], [0.55, -0.8], rtol=0.03)
    assert not (saddle["stable"] or centre["stable"])


def test_a_law_runs_from_a_new_start_and_differentiates_through_torchdiffeq(hares):
    (table, model), times = hares, np.arange(1.0, 9)
    truth = solve_ivp(predators, (0, 8), [60, 30], t_eval=times, rtol=1e-9).y
    start = pd.DataFrame([[0.0, 60, 30]], columns=table.columns)
    np.testing.assert_allclose(model.predict(start, times).sel(statistic="q50").to_dataarray(), truth, rtol=0.06)
    state = torch.tensor([60.0, 30.0], dtype=torch.float64, requires_grad=True)
    torchdiffeq.odeint(model.module_, state, torch.tensor([0.0, 2.0]))[1, 0].backward()
    ends = [solve_ivp(model.vector_field, (0, 2), [60 + side, 30], rtol=1e-10).y[0, -1] for side in (-0.01, 0.01)]
    assert state.grad[0].item() == pytest.approx((ends[1] - ends[0]) / 0.02, rel=1e-3)


def test_what_is_printed_can_be_fitted_again_and_drawn(hares):
    table, model = hares
    edited = model.equations_ | {"hare": "birth*hare - 0.028*hare*lynx_k; birth = 0.5"}
    found = ld.LatentODE(dynamics=edited, likelihood="gaussian").fit(table).parameters_
    truth = {"birth": 0.55, "hare: hare*lynx_k": -0.028, "lynx_k: lynx_k": -0.8, "lynx_k: hare*lynx_k": 0.024}
    assert found == pytest.approx(truth, rel=0.03)
    drawn = {line.get_label(): line.get_xydata() for line in ld.plot.phase(model, table).lines}
    np.testing.assert_allclose([*drawn["saddle"], *drawn["centre"]], model.fixed_points().iloc[:, :2])
    np.testing.assert_allclose(drawn["readings"], table.iloc[:, 1:])


@may_warn(UNCHECKED_LEAD)
def test_a_cooling_curve_is_continued_in_any_units(rng):
    hours = np.sort(rng.uniform(0, 10, 80))
    warmth = 20 + 70 * np.exp(-0.2 * hours) + rng.normal(0, 0.3, 80)
    table = pd.DataFrame(
        {"time": pd.Timestamp("2024") + pd.to_timedelta(hours, "h").round("s"), "mK": 1e3 * (warmth + 273)}
    )
    model = ld.LatentODE(horizon="6h", time_unit="1h").fit(table)
    ahead = model.predict(table, ["2024-01-01 16:00"]).mK.sel(statistic="q50").item() / 1e3 - 273
    assert ahead == pytest.approx(20 + 70 * np.exp(-3.2), abs=0.6)
    assert model.vector_field(0, [1e3 * 333.0])[0] == pytest.approx(-8000, rel=0.05)


def test_one_channel_of_a_driven_oscillator_gets_a_law_of_the_second_order(rng):
    time, push = np.arange(300) / 5, rng.normal(size=20).repeat(15)
    run = solve_ivp(
        lambda t, z: [z[1], push[min(int(5 * t), 299)] - 4 * z[0] - 0.3 * z[1]],
        (0, 60),
        [1, 0],
        t_eval=time,
        max_step=0.01,
    )
    table = pd.DataFrame({"time": time, "x": run.y[0] + rng.normal(0, 0.02, 300), "push": push})
    found = ld.LatentODE(dynamics="discover", inputs="push").fit(table).estimates_.value
    assert found.to_dict() == pytest.approx({"x_rate: x": -4, "x_rate: x_rate": -0.3, "x_rate: push": 1}, rel=0.05)


@pytest.mark.parametrize(
    ("friction", "term"), [(lambda v: 0.1 * v * abs(v), "x_rate*abs(x_rate)"), (lambda v: 0.1 * np.sign(v), "tanh(")]
)
def test_dry_and_quadratic_friction_are_told_from_each_other_and_from_viscous(rng, friction, term):
    time = np.arange(250) / 10
    run = solve_ivp(lambda t, z: [z[1], -4 * z[0] - friction(z[1])], (0, 25), [1.5, 0], t_eval=time, max_step=0.01)
    table = pd.DataFrame({"time": time, "x": run.y[0] + rng.normal(0, 0.003, 250)})
    found = ld.LatentODE().fit(table).estimates_.value
    assert found.tolist() == pytest.approx([-4, -0.1], rel=0.05)
    assert term in found.index[1]


def test_a_pendulum_that_was_let_go_from_rest_is_followed_from_the_middle_of_a_swing(rng):
    time = np.arange(200) / 10
    table = pd.DataFrame({"time": time, "x": np.cos(2 * time) + rng.normal(0, 0.002, 200)})
    ahead = ld.LatentODE().fit(table).predict(table[8:10], [1.5]).x.sel(statistic="q50").item()
    assert ahead == pytest.approx(np.cos(3.0), abs=0.05)


@may_warn(NO_SKILL, UNCHECKED_LEAD)
def test_a_neural_field_follows_readings_beyond_its_range_and_does_not_run_away(rng):
    time = np.arange(200.0)
    table = pd.DataFrame({"time": time, "y": np.sin(time / 4) + rng.normal(0, 0.02, 200), "dial": time // 50 % 2})
    model = fit_only(NeuralField, ld.LatentODE(inputs="dial", members=1), table)
    raised = table.assign(y=table.y + 3)
    filled = model.impute(raised.assign(y=raised.y.mask(time == 107))).y[107]
    assert filled == pytest.approx(raised.y[107], abs=0.3)
    far = model.predict(raised.assign(y=raised.y.mask(time > 20)), [199.0]).y.sel(statistic=["mean", "q05", "q95"])
    assert (np.abs(far) < 8).all()


@may_warn(NO_SKILL, UNCHECKED_LEAD)
def test_random_walks_get_no_confident_curve(rng):
    covered = []
    for walk in 50 + rng.normal(size=(8, 120)).cumsum(1):
        table = np.arange(80.0), walk[:80]
        low, high = ld.LatentODE(horizon=40).fit(table).forecast(table, quantiles=(0.05, 0.95)).x0[2:].values
        covered.append((low <= walk[80:]) & (walk[80:] <= high))
    assert np.mean(covered) > 0.8


def test_a_fleet_shares_its_law_and_each_unit_gets_its_own_time_of_crossing(rng):
    time, rates = np.arange(0, 101.0, 5), 0.02 * rng.lognormal(0, 0.15, 22)
    wear = np.exp(rates[:, None] * time) + rng.normal(0, 0.02, (22, 21))
    model = ld.LatentODE(horizon=80, dynamics="discover").fit((time, wear[:16, :, None]))
    found = model.crossing_time((time[:8], wear[16:, :8, None]), above=3.5, noise=False).x0
    np.testing.assert_allclose(found.sel(statistic="q50"), np.log(3.5) / rates[16:], rtol=0.05)
    assert np.isinf(model.crossing_time((time[:8], wear[16:, :8, None]), 5, above=3.5).x0).all()


@may_warn(UNCHECKED_LEAD)
def test_a_blow_up_is_no_infinite_forecast(rng):
    time = np.linspace(0, 0.8, 60)
    table = time, 1 / (1 - time) * rng.normal(1, 0.005, 60)
    model = ld.LatentODE(horizon=0.1).fit(table)
    assert model.predict(table, [0.9]).x0.sel(statistic="q50").item() == pytest.approx(10, rel=0.15)
    assert np.isfinite(model.predict(table, [5.0]).x0).all()


@may_warn(NO_SKILL)
def test_the_spread_of_a_noisy_system_is_exact_at_short_leads(rng):
    kept, level = np.exp(-0.1), [rng.normal(0, 0.5**0.5, 30)]
    for _ in range(39):
        level.append(kept * level[-1] + rng.normal(0, np.sqrt((1 - kept**2) / 2), 30))
    data = np.arange(40) / 10, (np.transpose(level) + rng.normal(0, 0.05, (30, 40)))[..., None]
    model = ld.LatentSDE(horizon=1, dynamics="discover", calibrate=False).fit(data)
    spread = model.predict(data, 3.9 + np.array([0.05, 1])).x0.sel(statistic="std").mean("series")
    np.testing.assert_allclose(spread, np.sqrt((1 - np.exp([-0.1, -2])) / 2 + 0.005), rtol=0.12)


def test_a_network_with_a_hidden_state_learns_a_driven_system_that_no_line_fits(rng):
    time, push = np.arange(500) / 4, rng.uniform(-2, 2, 100).repeat(5)
    rates = lambda t, z: [np.tanh(2 * z[1]) - z[0], push[min(int(4 * t), 499)] - z[1]]  # noqa: E731
    truth = solve_ivp(rates, (0, 125), [0, 0], t_eval=time, max_step=0.02).y[0] + 0.2 * push
    drive = HeldInputs(np.array([0, 500]), time, push[:, None].copy())
    readings = (truth + rng.normal(0, 0.01, 500))[:, None]
    problem = LawProblem(units(1, 1), track(time[:401], readings[:401], drive), 0.25)
    fit = network.first_guess(problem, 1, rng)
    for share in (1, 0.1):
        fit = network.refined(problem, network.loosened(problem, fit, share), 40)
    blind = track(time, np.where(time[:, None] > 100, np.nan, readings), drive)
    simulation = filtered(fit.dynamics(problem.units), blind, keep=np.arange(401, 500)).kept.mean[:, 0]
    assert np.std(simulation - truth[401:]) < 0.05 * truth.std()


def test_a_default_fit_reaches_a_neural_field_for_a_cycle_that_one_channel_shows(rng):
    time = np.arange(600) / 4
    run = solve_ivp(
        lambda t, z: [-z[1] - z[2], z[0] + 0.2 * z[1], 0.2 + z[2] * (z[0] - 3.5)],
        (-100, 160),
        [1, 1, 0],
        dense_output=True,
        rtol=1e-8,
    )
    table = time, np.tanh(run.sol(time)[0] / 6) + rng.normal(0, 0.003, 600)
    model = ld.LatentODE(horizon=8, members=1).fit(table)
    assert "served: a neural field" in model.summary()
    ahead = model.forecast(table).x0.sel(statistic="q50")
    assert np.abs(ahead - np.tanh(run.sol(ahead.time)[0] / 6)).mean() < 0.05 * table[1].std()
    assert model.validation_["model"] < 0.7 * model.validation_["background"]
    assert len(fitted_model(model).state_names) == 4


@pytest.mark.parametrize(("seed", "noise"), [(0, 0.2), (1, 0.2), (2, 0.2), (3, 0.2), (0, 0.0)])
def test_a_clean_cooling_curve_gives_newtons_law_and_no_lookalike(seed, noise):
    time = np.arange(60.0)
    heat = 20 + 60 * np.exp(-time / 25) + np.random.default_rng(seed).normal(0, noise, 60)
    model = ld.LatentODE().fit(pd.DataFrame({"time": time, "T (C)": heat}))
    np.testing.assert_allclose(model.estimates_["value"], [20 / 25, -1 / 25], rtol=0.03)
    assert "d T_C/dt = " in model.summary()


@pytest.mark.parametrize("onset", [[1, 0, 2, 3, 5, 8, 14, 15, 28, 46], [1, 2, 1, 3, 5, 4, 6, 9, 5, 6]])
@may_warn(NO_SKILL)
def test_counts_that_begin_after_many_zeros_are_not_taken_for_noise_about_zero(onset):
    table = pd.DataFrame({"time": np.arange(60.0), "cases": [0] * 50 + onset})
    model = ld.LatentODE(counts="cases", dynamics="discover").fit(table)
    rate = model.predict(table, [59.0], noise=False).cases.sel(statistic="mean").item()
    assert rate == pytest.approx(onset[-1], abs=2 * np.sqrt(onset[-1]))


def test_a_run_of_zero_counts_is_no_evidence_for_or_against_a_law(rng):
    time = np.arange(120.0)
    counts = rng.poisson(200 * np.exp(-time / 3))
    model = ld.LatentODE(counts="x0").fit((time, counts))
    assert model.summary().startswith("served: a sparse law")
    exact = stats.poisson.logpmf(counts, 200 * np.exp(-time / 3))[1:].sum()
    assert fitted_model(model).part(Law).log_likelihood == pytest.approx(exact, abs=6)
