"""Found, typed and partly known equations are one kind: they answer the same questions with the same numbers."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, signal, stats
from scipy.integrate import solve_ivp
from sklearn.base import clone

import latentdyn as ld

TIME = np.linspace(0, 10, 60)


def cups(unit=1.0, starts=(90,)):
    rng = np.random.default_rng(0)
    heat = [20 + (start - 20) * np.exp(-0.3 * TIME) + rng.normal(0, 0.3, 60) for start in starts]
    series = np.arange(len(starts)).repeat(60)
    return pd.DataFrame({"series": series, "time": np.tile(TIME, len(starts)), "y": unit * np.concatenate(heat)})


def routes(table, unit=1.0):
    typed = f"y' = a + b * y; a = {5 * unit}; b = -0.2"
    return [
        ld.LatentODE(dynamics="discover").fit(table),
        ld.LatentODE(dynamics=typed, likelihood="gaussian").fit(table),
        ld.LatentSDE(dynamics=typed).fit(table),
        ld.LatentODE(dynamics=f"y' = a + ...; a = {5 * unit}", likelihood="gaussian").fit(table),
    ]


@pytest.fixture(scope="module")
def four():
    return routes(cups())


@pytest.mark.parametrize(("unit", "starts"), [(1.0, (90,)), (1e4, (90,)), (1e-3, (90, 50, 5))])
def test_each_route_has_the_estimates_and_the_likelihood_of_the_closed_form_in_any_unit(unit, starts):
    table = cups(unit, starts)

    def curve(_, a, b, *firsts):
        return np.concatenate([-a / b + (first + a / b) * np.exp(b * TIME) for first in firsts])

    best, covariance = optimize.curve_fit(curve, table.time, table.y, [6 * unit, -0.3, *unit * np.array(starts)])
    residuals = table.y - curve(0, *best)
    likelihood = stats.norm.logpdf(residuals, 0, residuals.std(ddof=0)).sum()
    for model in routes(table, unit):
        found = model.estimates_[:2]
        np.testing.assert_allclose((found.value - best[:2]) / found["std"], 0, atol=0.5)
        if isinstance(model, ld.LatentODE):  # Process noise may widen them.
            np.testing.assert_allclose(found["std"], np.sqrt(np.diag(covariance))[:2], rtol=0.1)
        assert model.log_likelihood_ == pytest.approx(likelihood, abs=1)
        noises = model.aic_ / 2 + model.log_likelihood_ - len(best)
        assert 0.99 < noises < (2 if hasattr(model, "diffusion_") else 1.01)


def test_each_route_has_the_same_equations_profile_and_what_if(four):
    table, typed = cups(), four[1]
    for model in four:
        rate = list(model.parameters_)[1]
        assert eval(model.equations_["y"], {"y": 50}) == pytest.approx(-9, rel=0.01)
        if isinstance(model, ld.LatentODE):
            np.testing.assert_allclose(model.profile(rate), typed.profile("b"), atol=2e-4)
        faster = model.what_if(**{rate: -0.6})
        assert faster.parameters_[rate] == pytest.approx(-0.6)
        assert eval(faster.equations_["y"], {"y": 50}) == pytest.approx(faster.vector_field(0, [50])[0], rel=1e-4)
        ahead = faster.predict(table[:1], [2.0]).y.sel(statistic="q50").item()
        assert ahead == pytest.approx(10 + 80 * np.exp(-1.2), rel=0.02)


def test_a_law_without_process_noise_answers_what_if_from_its_start_also_after_loading(four, tmp_path):
    four[0].what_if(**{"y: y": -0.6}).save(tmp_path / "faster.ldm")
    model = ld.load(tmp_path / "faster.ldm")
    inside = model.predict(cups(), [2.0]).y.sel(statistic="q50").item()
    assert inside == pytest.approx(10 + 80 * np.exp(-1.2), rel=0.02)
    assert model.aic_ == four[0].aic_
    with pytest.raises(ld.DataError, match="data="):
        model.profile("y: y")
    with pytest.raises(ld.DataError, match="'rate' is not a fitted parameter"):
        model.what_if(rate=1)


@pytest.mark.parametrize("through_json", [False, True])
def test_equations_that_are_given_back_are_fitted_again(four, through_json, tmp_path):
    faster = cups().assign(time=TIME / 2)
    for model in four:
        given = json.loads(json.dumps(model.equations_)) if through_json else model.equations_
        clone(ld.LatentODE(dynamics=given)).fit(faster).save(tmp_path / "again.ldm")
        again = ld.load(tmp_path / "again.ldm").parameters_
        assert list(again) == list((four[0] if through_json else model).parameters_)
        assert list(again.values()) == pytest.approx([12, -0.6], rel=0.02)


def test_given_back_equations_keep_their_readings_starts_and_fixed_numbers():
    text = "x' = -k * x^1.0 * 0.5; y = rest + x; x(0) = 90 - rest; k = 1; rest = 15"
    given = ld.LatentODE(dynamics=text).fit(cups()).equations_
    again = ld.LatentODE(dynamics=given).fit(cups().assign(time=TIME / 2))
    assert again.estimates_.value.to_dict() == pytest.approx({"k": 1.2, "rest": 20}, rel=0.02)


def test_a_law_of_the_second_order_is_fitted_again_in_a_large_unit(rng):
    table = pd.DataFrame({"time": TIME, "x": 1e5 * (np.exp(-0.1 * TIME) * np.sin(2 * TIME) + rng.normal(0, 0.01, 60))})
    law = ld.LatentODE(dynamics="discover").fit(table)
    again = ld.LatentODE(dynamics=law.equations_, likelihood="gaussian").fit(table)
    assert again.parameters_ == pytest.approx({"x_rate: x": -4.01, "x_rate: x_rate": -0.2}, rel=0.03)
    assert again.aic_ == pytest.approx(law.aic_, abs=2.5)


@pytest.mark.parametrize("seed", [0, 2])
def test_the_missing_terms_are_found_and_no_others_where_the_noise_grows_with_the_level(seed, tmp_path):
    def rates(_, z):
        return [0.55 * z[0] - 0.028 * z[0] * z[1], -0.8 * z[1] + 0.024 * z[0] * z[1]]

    rng = np.random.default_rng(seed)
    time = np.sort(rng.uniform(0, 25, 80))
    hare, lynx = solve_ivp(rates, (0, 25), [30, 4], t_eval=time, rtol=1e-9).y * rng.normal(1, 0.05, (2, 80))
    text = "d hare/dt = birth * hare + ...; d lynx/dt = ... - death * lynx; birth = 1; death = 1"
    ld.LatentODE(dynamics=text).fit(pd.DataFrame({"time": time, "hare": hare, "lynx": lynx})).save(tmp_path / "m.ldm")
    model = ld.load(tmp_path / "m.ldm")
    truth = {"birth": 0.55, "death": 0.8, "hare: hare*lynx": -0.028, "lynx: hare*lynx": 0.024}
    assert model.parameters_ == pytest.approx(truth, rel=0.06)
    assert "d hare/dt = birth*hare - 0.02" in model.summary()


@pytest.mark.parametrize(("kind", "unit"), [(ld.LatentODE, 1e4), (ld.LatentSDE, 1.0)])
def test_the_terms_of_a_hidden_state_are_found(kind, unit, rng):
    table = pd.DataFrame({"time": TIME, "x": unit * (np.exp(-0.1 * TIME) * np.cos(2 * TIME) + rng.normal(0, 0.01, 60))})
    found = kind(dynamics="x' = v; v' = ...").fit(table).parameters_
    assert found == pytest.approx({"v: x": -4.01, "v: v": -0.2}, rel=0.04)


def test_a_term_in_an_input_is_found_from_counts(rng):
    time, feed = np.arange(80.0), rng.uniform(0, 3, 10).repeat(8)
    level = [200.0]
    for held in feed[:-1]:
        level.append(level[-1] * np.exp(-0.2) + 60 * held * (1 - np.exp(-0.2)) / 0.2)
    table = pd.DataFrame({"time": time, "feed": feed, "n": rng.poisson(level)})
    model = ld.LatentODE(dynamics="n' = -loss * n + ...; loss = 0.5", counts="n", inputs="feed").fit(table)
    assert model.parameters_ == pytest.approx({"loss": 0.2, "n: feed": 60}, rel=0.06)


def test_the_pelts_of_hudsons_bay_get_the_two_meetings_and_nothing_that_only_fits_their_past():
    """The counts are those of Hewitt 1921, in thousands. Constants and stranger terms fit all rows better."""
    hare = [30, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22, 25.4, 27.1, 40.3, 57, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6]
    lynx = [4, 6.1, 9.8, 35.2, 59.4, 41.7, 19, 13, 8.3, 9.1, 7.4, 8, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7]
    table = pd.DataFrame({"time": range(1900, 1921), "hare": [*hare, 16.2, 24.7], "lynx": [*lynx, 10.1, 8.6]})
    model = ld.LatentODE(dynamics="hare' = a * hare + ...; lynx' = -b * lynx + ...; a = 1; b = 1").fit(table)
    assert list(model.parameters_) == ["a", "b", "hare: hare*lynx", "lynx: hare*lynx"]
    assert "other terms fit about as well" in model.summary()


def test_a_term_that_shows_only_late_in_a_dense_record_is_found(rng):
    time = np.linspace(0, 20, 8000)
    table = pd.DataFrame({"time": time, "n": 1 / (1 + 999 * np.exp(-0.5 * time)) + rng.normal(0, 0.01, 8000)})
    found = ld.LatentODE(dynamics="n' = r * n + ...; r = 0.3", likelihood="gaussian").fit(table).parameters_
    assert found == pytest.approx({"r": 0.5, "n: n**2": -0.5}, rel=0.02)


def test_an_input_that_moves_only_after_the_searched_rows_gets_its_term(rng):
    drive = np.sign(np.sin(np.arange(1000) / 2))
    late = np.append(np.zeros(700), rng.normal(size=60).repeat(5))
    level = signal.lfilter([0, 1 - np.exp(-0.5)], [1, -np.exp(-0.5)], 2 * drive + 0.6 * late)
    table = pd.DataFrame({"time": range(1000), "u": drive, "late": late, "x": level + rng.normal(0, 0.05, 1000)})
    model = ld.LatentODE(dynamics="x' = g * u - k * x + ...; g = 2; k = 1", inputs=["u", "late"], likelihood="gaussian")
    assert model.fit(table).parameters_ == pytest.approx({"g": 1, "k": 0.5, "x: late": 0.3}, rel=0.03)


def test_no_term_is_added_to_equations_that_lack_none_and_a_remainder_is_refused():
    text = "y' = k * (rest - y) + ...; k = 1; rest = 15"
    assert ld.LatentODE(dynamics=text).fit(cups()).parameters_ == pytest.approx({"k": 0.3, "rest": 20}, rel=0.02)
    with pytest.raises(ld.DataError, match="keep one"):
        ld.LatentODE(dynamics=text, remainder=True).fit(cups())
