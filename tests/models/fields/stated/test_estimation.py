"""The direct fit of the user's equations, against SciPy and closed forms."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, optimize, stats

import latentdyn as ld
from support.doubts import NO_SKILL, PATTERNED_RESIDUALS, may_warn
from support.modules import decay, equations


def sir(p, s, i, r):
    return [-p.beta * s * i / 500, p.beta * s * i / 500 - p.gamma * i, p.gamma * i]


DAYS = np.arange(16.0)


def infected(_, beta, gamma):
    rates = type("Rates", (), {"beta": beta, "gamma": gamma})
    return integrate.odeint(lambda z, t: sir(rates, *z), [498, 2, 0], DAYS, rtol=1e-11)[1:, 1]


@pytest.fixture(scope="module")
def outbreak():
    table = pd.DataFrame(
        {"time": DAYS, "I": [np.nan, *infected(0, 1.4, 0.4) + np.random.default_rng(0).normal(0, 6, 15)]}
    )
    settings = {"states": ["S", "I", "R"], "initial": {"S": 498, "I": 2, "R": 0}, "likelihood": "gaussian"}
    return table, ld.LatentODE(dynamics=equations(sir, beta=1.0, gamma=0.2), **settings).fit(table)


def test_values_errors_correlation_and_likelihood_are_scipys(outbreak):
    table, model = outbreak
    best, covariance = optimize.curve_fit(infected, DAYS[1:], table.I[1:], [1.4, 0.4])
    errors, residuals = np.sqrt(np.diag(covariance)), table.I[1:] - infected(0, *best)
    np.testing.assert_allclose(model.estimates_[["value", "std"]].T, [best, errors], rtol=5e-3)
    np.testing.assert_allclose(model.estimates_.upper, best + stats.t.ppf(0.975, 13) * errors, rtol=1e-3)
    assert model.estimate_correlation_.beta.gamma == pytest.approx(covariance[0, 1] / errors.prod(), abs=0.01)
    assert model.log_likelihood_ == pytest.approx(
        stats.norm.logpdf(residuals, 0, np.sqrt((residuals**2).sum() / 13)).sum(), abs=0.02
    )
    assert model.aic_ == pytest.approx(6 - 2 * model.log_likelihood_, abs=0.01)


def test_the_path_conserves_what_the_equations_do_and_forecasts_carry_the_parameters_errors(outbreak, rng):
    table, model = outbreak
    np.testing.assert_allclose(model.latent(table, DAYS).latent.sum("state"), 500, atol=1e-3)
    found = model.estimates_
    draws = rng.multivariate_normal(
        found.value, model.estimate_correlation_ * np.outer(found["std"], found["std"]), 300
    )
    wanted = np.std([infected(0, *own)[4] for own in draws])
    assert model.predict(table, [5.0], noise=False).I.sel(statistic="std").item() == pytest.approx(wanted, rel=0.12)


def test_what_if_changes_a_copy_and_results_are_read_only(outbreak, tmp_path):
    table, model = outbreak
    model.what_if(beta=0.9).save(tmp_path / "less.ldm")
    found = ld.load(tmp_path / "less.ldm", dynamics=model.dynamics).predict(table, DAYS[1:], noise=False).I
    np.testing.assert_allclose(found.sel(statistic="q50"), infected(0, 0.9, model.parameters_["gamma"]), rtol=0.01)
    assert (found.sel(statistic="std") > 0).all()
    assert model.parameters_["beta"] == pytest.approx(1.4, rel=0.05)
    with pytest.raises(TypeError, match="what_if"):
        model.parameters_["beta"] = 2
    with pytest.raises(ValueError, match="read-only"):
        model.estimates_.iloc[0, 0] = 2


@may_warn(NO_SKILL)
def test_the_worse_equations_get_a_warning_a_higher_aic_and_a_lower_held_out_score(outbreak, rng):
    table, model = outbreak
    with pytest.warns(ld.LatentdynWarning, match="'I' follow a pattern"):
        rival = ld.LatentODE(dynamics=decay(0.1), states=["I"], likelihood="gaussian").fit(table)
    again = table.assign(I=[np.nan, *infected(0, 1.4, 0.4) + rng.normal(0, 6, 15)])
    assert model.aic_ < rival.aic_ - 20
    assert model.score(again) > rival.score(again) + 1


def test_an_open_start_is_estimated_and_two_probes_read_one_state(rng):
    time = np.arange(40.0)
    level = 70 * np.exp(-0.06 * time) + rng.normal(0, 0.2, 40)
    data = pd.DataFrame(
        {"time": time, "a": np.where(time < 20, level, np.nan), "b": np.where(time < 20, np.nan, level)}
    )
    model = ld.LatentODE(dynamics=decay(0.3), states=["x"], observes={"a": "x", "b": "x"}).fit(data)
    np.testing.assert_allclose(model.estimates_.value[["rate", "x at start"]], [0.06, 70], rtol=0.01)
    both = model.predict(data, [5.0, 30.0]).sel(statistic="q50")
    np.testing.assert_allclose(both.a, both.b, atol=0.01)


def oral(rate, dose, time):
    return dose * rate / (rate - 0.2) * (np.exp(-0.2 * time) - np.exp(-rate * time))


@pytest.fixture(scope="module")
def trial():
    rng, time = np.random.default_rng(0), np.array([0, 0.3, 0.7, 1.5, 3, 6, 10])
    rates = 1.5 * rng.lognormal(0, 0.4, 30)
    conc = oral(rates[:, None], 5, time) * rng.lognormal(0, 0.05, (30, 7))
    table = pd.DataFrame({"series": np.arange(30).repeat(7), "time": np.tile(time, 30), "conc": conc.ravel()})
    table = table.assign(dose=np.where(table.time, np.nan, 5), conc=table.conc.where(table.time > 0))
    module = equations(lambda p, gut, conc, dose: [dose - p.ka * gut, p.ka * gut - p.ke * conc], ka=1.0, ke=0.1)
    settings = {
        "initial": {"gut": 0, "conc": 0},
        "varies": "ka",
        "impulses": "dose",
        "link": "log",
        "likelihood": "gaussian",
    }
    return rates, table, ld.LatentODE(dynamics=module, states=["gut", "conc"], **settings).fit(table)


def test_parameters_that_differ_between_series_get_their_centre_spread_and_own_values(trial):
    rates, _, model = trial
    found = model.estimates_
    np.testing.assert_allclose(found.value, [stats.gmean(rates), 0.2], rtol=0.03)
    assert found.between.ka == pytest.approx(np.log(rates).std(), rel=0.1)
    assert found["std"].ka == pytest.approx(found.value.ka * found.between.ka / 30**0.5, rel=0.1)
    assert np.log(model.series_estimates_.ka / rates).std() < 0.08


def test_a_new_series_sharpens_as_its_readings_arrive_and_has_no_drug_without_a_dose(trial):
    rates, table, model = trial
    own = table[table.series == rates.argmax()]
    none, some = (model.predict(own[:rows], [0.7], noise=False).conc.squeeze() for rows in (1, 2))
    assert some.sel(statistic="std") < 0.4 * none.sel(statistic="std")
    assert some.sel(statistic="q50") == pytest.approx(oral(rates.max(), 5, 0.7), rel=0.08)
    assert abs(model.predict(own[:1].assign(dose=0.0), [2.0], noise=False).conc).max() < 1e-6


def test_doses_and_inputs_act_exactly_at_their_times_and_a_start_may_come_from_a_column(rng):
    def level(time, start):
        dosed = 3 * np.exp(-0.5 * (time - 1)) * (time > 1)
        return start * np.exp(-0.5 * time) + dosed + 4 * (1 - np.exp(-0.5 * (time - 4.01).clip(min=0)))

    time, parts = np.array([0, 0.5, 1, 2, 4.01, 5, 8]), []
    for start in (1.0, 6.0):
        given = {"pump": 2.0 * (time > 4), "dose": np.where(time == 1, 3, np.nan), "first": start}
        parts.append(
            pd.DataFrame({"series": start, "time": time, "x": level(time, start) + rng.normal(0, 1e-4, 7), **given})
        )
    module = equations(lambda p, x, pump, dose: [pump + dose - p.rate * x], rate=1.0)
    model = ld.LatentODE(dynamics=module, states=["x"], initial={"x": "first"}, inputs="pump", impulses="dose").fit(
        pd.concat(parts)
    )
    at = np.array([0.999, 1, 1.001, 4.02, 7])
    np.testing.assert_allclose(model.latent(parts[1], at).latent.squeeze(), level(at, 6), atol=1e-3)


def test_counts_give_the_poisson_regressions_answer(rng):
    time = np.arange(25.0)
    counts = rng.poisson(40 * np.exp(-0.15 * time))
    best = optimize.minimize(
        lambda p: -stats.poisson.logpmf(counts, np.exp(p[1] - p[0] * time)).sum(),
        [0.1, 3],
        method="Nelder-Mead",
        tol=1e-9,
    )
    settings = {"states": ["x"], "counts": "x", "likelihood": "poisson", "positive": ["x", "rate"]}
    model = ld.LatentODE(dynamics=decay(0.4), **settings).fit(pd.DataFrame({"time": time, "x": counts}))
    np.testing.assert_allclose(model.estimates_.value, [best.x[0], np.exp(best.x[1])], rtol=3e-3)
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=0.01)


@may_warn(NO_SKILL, PATTERNED_RESIDUALS)
def test_censored_readings_give_the_tobit_regressions_answer(rng):
    time = np.linspace(0, 10, 120)
    level = (10 * np.exp(-0.4 * time) + rng.normal(0, 0.7, 120)).clip(min=1)

    def misfit(p):
        spread = stats.norm(10 * np.exp(-p[0] * time), p[1])
        return -np.where(level > 1, spread.logpdf(level), spread.logcdf(1)).sum()

    settings = {"states": ["x"], "initial": {"x": 10}, "below": {"x": 1}, "likelihood": "gaussian"}
    model = ld.LatentODE(dynamics=decay(), **settings).fit(pd.DataFrame({"time": time, "x": level}))
    assert model.parameters_["rate"] == pytest.approx(
        optimize.minimize(misfit, [0.3, 1], method="Nelder-Mead").x[0], rel=5e-3
    )


@may_warn(NO_SKILL, PATTERNED_RESIDUALS, "the data cannot tell")
def test_a_bound_holds_and_parameters_that_cannot_be_told_apart_are_named(rng):
    data = pd.DataFrame({"time": np.arange(20.0), "x": 5 * np.exp(-0.3 * np.arange(20)) + rng.normal(0, 0.05, 20)})
    bounded = ld.LatentODE(dynamics=decay(0.1), states=["x"], bounds={"rate": (0, 0.2)}).fit(data)
    assert 0.19 < bounded.parameters_["rate"] <= 0.2
    with pytest.warns(ld.LatentdynWarning, match="cannot tell 'a', 'b' apart"):
        ld.LatentODE(dynamics=equations(lambda p, x: [-p.a * p.b * x], a=1.0, b=0.5), states=["x"]).fit(data)


@pytest.mark.parametrize("start", [{"limit": 1.0, "rate": 1.0}, {"limit": 100.0, "rate": 0.75}])
def test_nists_certified_oxygen_demand_is_found_from_both_of_its_starts(start):
    data = pd.DataFrame({"time": [0, 1, 2, 3, 5, 7, 10], "y": [np.nan, 109, 149, 149, 191, 213, 224]})
    module = equations(lambda p, y: [p.rate * (p.limit - y)], **start)
    found = ld.LatentODE(dynamics=module, states=["y"], initial={"y": 0}, likelihood="gaussian").fit(data).estimates_
    np.testing.assert_allclose(found[["value", "std"]], [[213.809, 12.3545], [0.547237, 0.104560]], rtol=3e-3)


def test_a_stiff_system_is_fitted_and_forecast(rng):
    time = np.append(0, np.geomspace(1e-6, 5, 24))
    exact = np.array([np.exp(-1e5 * time), (np.exp(-0.7 * time) - np.exp(-1e5 * time)) / (1 - 7e-6)])
    data = pd.DataFrame({"time": time, **dict(zip("ab", exact + rng.normal(0, 0.003, exact.shape)))})
    module = equations(lambda p, a, b: [-p.fast * a, p.fast * a - p.slow * b], fast=3e4, slow=2.0)
    model = ld.LatentODE(dynamics=module, states=["a", "b"], initial={"a": 1, "b": 0}).fit(data)
    np.testing.assert_allclose(model.estimates_.value, [1e5, 0.7], rtol=0.02)
    assert model.predict(data, [6.0]).b.sel(statistic="q50").item() == pytest.approx(np.exp(-4.2), abs=0.002)


def test_a_long_oscillation_is_found_from_a_frequency_that_is_far_off(rng):
    time = np.linspace(0, 20, 60)
    data = pd.DataFrame({"time": time, "x": np.cos(2 * time) + rng.normal(0, 0.1, 60)})
    model = ld.LatentODE(dynamics="x' = v; v' = -speed**2 * x; x(0) = 1; v(0) = 0; speed = 1.4").fit(data)
    assert abs(model.parameters_["speed"]) == pytest.approx(2, rel=2e-3)


def test_a_remainder_learns_the_missing_term(rng):
    time, start = np.linspace(0, 5, 20), rng.uniform(0.1, 3, (8, 1))
    level = 2 / (1 + (2 / start - 1) * np.exp(-time))
    data = time, (level + rng.normal(0, 0.02, level.shape))[..., None]
    model = ld.LatentODE(dynamics=equations(lambda p, x: [x]), states=["x0"], positive="x0", remainder=True).fit(data)
    states = np.linspace(0.5, 2.2, 9)
    np.testing.assert_allclose(model.remainder_(0, states[None])[0], -0.5 * states**2, atol=0.05)
    assert len(ld.plot.remainder(model, data)[0, 0].lines[0].get_xdata()) == 160


def test_a_parameter_that_the_remainder_can_replace_does_not_blur_the_forecast(rng):
    time, start = np.linspace(0, 5, 20), rng.uniform(0.1, 3, (8, 1))
    level = 2 / (1 + (2 / start - 1) * np.exp(-time))
    data = time, (level + rng.normal(0, 0.02, level.shape))[..., None]
    module = equations(lambda p, x: [p.growth * x], growth=1.0)
    model = ld.LatentODE(dynamics=module, states=["x0"], remainder=True).fit(data)
    found = model.predict(data, [10.0]).x0
    np.testing.assert_allclose(found.sel(statistic=["q05", "q95"]), 2, atol=0.06)


class Filling(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rates = torch.nn.Parameter(torch.tensor([1.0, 1.0]))

    def forward(self, t, state):
        slope = torch.zeros(len(state), 1, dtype=state.dtype)
        slope[:, 0] = self.rates[0] - self.rates[1] * state[:, 0]
        return slope


def test_equations_that_fill_a_new_tensor_from_a_vector_of_parameters_work_too():
    time = np.linspace(0, 5, 9)
    data = pd.DataFrame({"time": time, "x": 4 * (1 - np.exp(-0.5 * time))})
    found = ld.LatentODE(dynamics=Filling(), states=["x"], initial={"x": 0}).fit(data).estimates_.value
    np.testing.assert_allclose(found[["rates[0]", "rates[1]"]], [2, 0.5], rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"initial": {"y": 1}}, "initial= names 'y'"),
        ({"varies": "speed"}, "varies= names 'speed'"),
        ({"varies": "rate"}, "several series"),
        ({"bounds": {"rate": (2, 3)}}, "'rate' starts at 1"),
        ({"bounds": {"rote": (0, 3)}}, "names 'rote'"),
    ],
)
def test_wrong_declarations_are_named(settings, message):
    with pytest.raises(ld.DataError, match=message):
        ld.LatentODE(dynamics=decay(), states=["x"], **settings).fit(
            pd.DataFrame({"time": [0.0, 1, 2], "x": [3, 2, 1.5]})
        )
