"""Typed equations mean what they say, or are refused with the cause; and they can state what experiments need."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, signal

import latentdyn as ld
from latentdyn.models.fields.text import Text
from support.doubts import NO_SKILL, may_warn
from support.saved_models import FOLDER

TIME = np.linspace(0, 10, 21)
DECAY = pd.DataFrame({"time": TIME, "x": 10 * np.exp(-0.3 * TIME) + np.random.default_rng(0).normal(0, 0.02, 21)})


def fitted(text, table=DECAY, **settings):
    return ld.LatentODE(dynamics=text, likelihood="gaussian", **settings).fit(table)


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("10³ + 10⁻¹", 1000.1),
        ("-2² + 2^3^2", 508),
        ("3 × 4 ÷ 8 − 2·3", -4.5),
        ("ln(exp(2)) + max(1, 3)", 5),
        ("1/30", 1 / 30),
        ("2 * pi / 24", np.pi / 12),
        ("3 > 2 & 3 < 5", 1),
        ("8 > 2 & 8 < 5", 0),
        ("8 < 2 || 8 ≥ 8", 1),
        ("(2 == 2) + (2 != 2) + (not 1 > 2)", 2),
    ],
)
def test_arithmetic_on_numbers_is_the_start_of_a_parameter_with_the_value_that_it_shows(typed, value):
    assert Text.parsed(f"x' = -k * x; k = {typed}").parameters == {"k": pytest.approx(value)}


def test_a_fraction_is_fitted_and_a_fixed_number_is_not():
    assert fitted("x' = -k * two * x; k = 1/30; two = fixed(6 / 3)").parameters_ == {"k": pytest.approx(0.15, rel=0.01)}


def test_words_of_python_and_of_torch_are_ordinary_names():
    table = DECAY.rename(columns={"x": "yield"}).assign(**{"in": 1.0})
    model = fitted("yield' = -lambda * half * yield * in; half = double / 4; double = fixed(2); lambda = 1", table)
    assert model.parameters_ == {"lambda": pytest.approx(0.6, rel=0.01)}
    assert eval(model.equations_["yield"], {"x_yield": 10, "x_in": 1}) == pytest.approx(-3, rel=0.01)


def test_nested_comparisons_and_names_that_double_cost_no_more_than_their_length():
    nested = "(-1 < " * 25 + "x" + " < 99)" * 25
    doubling = "; ".join(f"a{level + 1} = (a{level} + a{level}) / 2" for level in range(60))
    model = fitted(f"x' = -a60 * x * {nested}; a0 = 1; {doubling}")
    assert model.parameters_["a0"] == pytest.approx(0.3, rel=0.01)
    with pytest.raises(AttributeError, match="too long"):
        model.equations_  # noqa: B018


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x' = k * (t > 2) & (t < 5) - x", "take conditions"),
        ("x' = -x + k * t > 2", "whole rate is a comparison"),
        ("x' = k * (t == 5)", "an instant.*impulses="),
        ("x' = -x / 10₃", "'10₃' as a number"),
        ("x' = -x * 0,5", "comma"),
        ("x' = -e^k * x", "exp"),
        ("x' = -k(t - 2) * x", "cannot call 'k'"),
        ("x' = -k(t) * x", "cannot call 'k'"),
        ("x' = -fixed(k) * x", "fixed takes a number"),
        ("x' = -k * x(t - 2)", "delayed states"),
        ("x' = -k * delay(x, 2)", "delayed states"),
        ("x' = -y(t - 2); y = k * x", "delayed states"),
        ("x' = u(t - x)", "must be constant"),
        ("x' = k; when x > 3: x = 0", "resets"),
        ("x' = k; x = where(x > 3, 0, x)", "resets"),
        ("x' = k; x(5) = 0", "resets"),
        ("x'' = -k * x", "two states"),
        ('<?xml version="1.0"?>\n<sbml level="3">' + " " * 200_000, "SBML"),
        ("x' = k * ...", "'...' stands for terms"),
        ("x' = -k * x; y' = x; y(0) = 1 - z(0); z' = 0; z(0) = y(0)", "by itself"),
        ("x' = -k * x; y' = x; x(0) = 10 - y", r"y\(0\)"),
        ("x' = -k * x; x(0) = twice; twice = 2 * x", "changes with time"),
        ("x' = -k * x; x(0) = dose / volum", "'dose'|'volum'"),
        ("x' = -k * j * x; j = 1 / 0", "no finite number"),
    ],
    ids=range(24),
)
def test_what_could_be_misread_or_is_not_supported_is_refused_by_its_cause(text, message):
    with pytest.raises(ld.DataError, match=message) as refusal:
        fitted(f"{text}\nk = 1")
    assert "torch" not in str(refusal.value)


def test_the_name_of_an_sbml_file_and_a_parameter_that_hides_a_dose_are_refused():
    for name in ("model.xml", Path("model.sbml")):
        with pytest.raises(ld.DataError, match="SBML"):
            fitted(name)
    with pytest.raises(ld.DataError, match="'dose' is a column of the drive"):
        fitted("x' = dose - k * x; k = 1; dose = 5", DECAY.assign(dose=1.0), impulses="dose")


def test_the_advice_on_parameters_that_cannot_be_told_apart_is_for_text():
    with pytest.warns(ld.LatentdynWarning, match=r"cannot tell 'a', 'b' apart.*fixed\("):
        fitted("x' = -a * b * x; a = 1; b = 1")


@pytest.mark.parametrize("kind", [ld.LatentODE, ld.LatentSDE])
def test_a_start_at_zero_holds_before_the_first_reading_and_one_at_the_start_at_the_first_row(kind):
    late = DECAY[4:]
    assert kind(dynamics="x' = -k * x; x(0) = 10; k = 1").fit(late).parameters_["k"] == pytest.approx(0.3, rel=0.01)
    model = kind(dynamics="x' = -k * x; x(start) = first; first = 9; k = 1").fit(late)
    assert model.parameters_ == pytest.approx({"first": 10 * np.exp(-0.6), "k": 0.3}, rel=0.01)


@pytest.mark.parametrize(
    ("text", "table", "message"),
    [
        ("", DECAY.assign(time=TIME + 1990), "long after"),
        ("", DECAY.assign(time=TIME - 1), "begin before"),
        ("; y' = u; y(0) = 0", DECAY[4:].assign(u=TIME[4:]), "inputs are not known"),
        ("; y' = 1; y(start) = 0", DECAY[4:], "other starts"),
    ],
)
def test_a_start_at_zero_that_cannot_hold_there_is_refused_with_the_other_spelling(text, table, message):
    with pytest.raises(ld.DataError, match=rf"x\(0\) holds at time 0.*{message}.*x\(start\)"):
        fitted("x' = -k * x; x(0) = 10; k = 1" + text, table)


def test_dates_have_no_time_zero_so_the_start_is_at_the_first_row():
    table = DECAY.assign(time=pd.Timestamp("2024") + pd.to_timedelta(TIME, "D"))
    found = fitted("x' = -k * x; x(0) = 10; k = 1", table, time_unit="1d").parameters_
    assert found["k"] == pytest.approx(0.3, rel=0.01)


@pytest.mark.parametrize("name", ["text", "mapping"])
def test_a_file_of_format_4_keeps_the_meaning_that_its_text_had(name, tmp_path):
    """Release 36da51d saved these, with 2², 1/3000, t > 3 & t < 5, a late x(0), and numbers in a mapping."""
    folder, time = FOLDER / "old_spellings", np.arange(2.0, 12)
    table = pd.DataFrame({"time": time, "x": 5 + np.sin(time) / 9 + time / 3})
    expected = json.loads((folder / "answers.json").read_text())[name]
    ld.load(folder / f"{name}.ldm").save(tmp_path / "again.ldm")
    model = ld.load(tmp_path / "again.ldm")
    assert model.parameters_ == pytest.approx(expected["parameters"])
    np.testing.assert_allclose(model.latent(table, [4.0, 8, 15]).latent.values.ravel(), expected["states"], 1e-3, 1e-3)


def runs(rng):
    doses = np.repeat([1.0, 2, 4], len(TIME))
    level = doses / 2 * np.exp(-np.where(doses == 4, 0.5, 0.3) * np.tile(TIME, 3)) + rng.normal(0, 0.002, len(doses))
    return pd.DataFrame({"series": doses, "time": np.tile(TIME, 3), "dose (mg)": doses, "c": level})


@pytest.mark.parametrize(
    "text",
    [
        "c' = -rate * c; c(0) = first; first = dose_mg / volume",
        "left' = -rate * left; left(0) = 1; c = left * dose_mg / volume",
        "c' = -rate * c; gone' = rate * c; gone(0) = 0.25; c(0) = dose_mg / volume - gone(0) + 0.25",
    ],
)
def test_starts_readings_and_conditions_may_use_a_column(text, rng):
    model = fitted(f"{text}; rate = where(dose_mg == 4, high, k); k = 1; high = 1; volume = 1", table := runs(rng))
    assert model.parameters_ == pytest.approx({"k": 0.3, "high": 0.5, "volume": 2}, rel=0.01)
    other = table[:1].assign(**{"dose (mg)": 3.0, "c": np.nan})
    assert model.predict(other, [2.0]).c.sel(statistic="q50").item() == pytest.approx(1.5 * np.exp(-0.6), rel=0.01)


def test_in_a_start_the_name_of_a_channel_is_its_first_reading():
    text = "half' = -lambda * half; other' = 0; x = 2 * half; half(start) = x / 2; lambda = 1"
    model = fitted(text, DECAY[2:], initial={"other": "lambda"})
    states = model.latent(DECAY[2:], [1.0]).latent.values.ravel()
    np.testing.assert_allclose(states, [DECAY.x[2] / 2, model.parameters_["lambda"]])


def test_a_reading_may_use_an_input_as_it_is_in_its_own_row(rng):
    table = DECAY.assign(gain=rng.uniform(1, 2, 21)).assign(seen=lambda own: own.x * own.gain).drop(columns="x")
    model = fitted("x' = -k * x; seen = gain * x; k = 1", table)
    np.testing.assert_allclose(model.estimates_.value, [0.3, 10], rtol=0.01)


def same_as_least_squares(model, curve, time, readings, start):
    best, covariance = optimize.curve_fit(curve, time, readings, start)
    np.testing.assert_allclose(model.estimates_.value, best, rtol=1e-3)
    np.testing.assert_allclose(model.estimates_["std"], np.sqrt(np.diag(covariance)), rtol=0.01)


def test_a_steady_start_has_the_estimates_and_the_errors_of_its_closed_form(rng):
    def curve(time, supply, loss, gain):
        return supply / loss * (gain + (1 - gain) * np.exp(-loss * time))

    table = pd.DataFrame({"time": TIME, "x": curve(TIME, 3, 0.4, 2) + rng.normal(0, 0.1, 21)})
    model = fitted("x' = gain * supply - loss * x; x(0) = supply / loss; supply = 1; loss = 1; gain = 3", table)
    same_as_least_squares(model, curve, TIME, table.x, [3, 0.4, 2])


def test_a_threshold_on_a_state_has_the_estimates_and_the_errors_of_its_closed_form(rng):
    def curve(time, fast, slow, level):
        switch = np.log(level) / fast
        return np.where(time < switch, np.exp(fast * time), level * np.exp(slow * (time - switch)))

    table = pd.DataFrame({"time": TIME, "x": curve(TIME, 0.5, 0.05, 8) + rng.normal(0, 0.05, 21)})
    model = fitted("x' = where(x < level, fast, slow) * x; x(0) = 1; fast = 0.4; slow = 0.1; level = 6", table)
    same_as_least_squares(model, curve, TIME, table.x, [0.5, 0.05, 8])


def test_a_dead_time_has_the_estimates_and_the_errors_of_its_closed_form(rng):
    time, heat = np.arange(120.0), np.repeat([0, 6, 3, 9, 0, 4.0], 20)

    def curve(at, gain, tau, lag):
        since = (at[:, None] - time - lag).clip(min=0)
        return gain * (1 - np.exp(-since / tau)) @ np.diff(heat, prepend=0)

    table = pd.DataFrame({"time": time, "u": heat, "y": curve(time, 0.5, 7, 4.6) + rng.normal(0, 0.02, 120)})
    text = "y' = (gain * u(t - lag) - y) / tau; y(0) = 0; gain = 1; tau = 3; lag = 2"
    same_as_least_squares(fitted(text, table), curve, time, table.y, [0.5, 7, 4.6])
    assert ld.LatentSDE(dynamics=text).fit(table).parameters_["lag"] == pytest.approx(4.6, abs=0.1)


@pytest.mark.parametrize("seed", range(3))
@may_warn(NO_SKILL)
def test_a_plate_with_a_blank_well_reports_the_start_that_its_wells_have(seed):
    rng, time = np.random.default_rng(seed), np.arange(18.0)
    rate, top = np.append(rng.uniform(0.5, 0.9, 5), 0)[:, None], rng.uniform(0.8, 1.3, (6, 1))
    od = 0.09 + top / (1 + (top / 0.005 - 1) * np.exp(-rate * time)) + rng.normal(0, 0.004, (6, 18))
    table = pd.DataFrame({"series": np.arange(6).repeat(18), "time": np.tile(time, 6), "od": od.ravel()})
    text = "n' = rate * n * (1 - n / top); od = n + blank; rate = 0.5; top = 1; blank = 0.1"
    model = ld.LatentODE(dynamics=text, varies=["rate", "top"]).fit(table)
    assert model.estimates_.value["n at start"] == pytest.approx(0.005, abs=0.002)
    np.testing.assert_allclose(model.series_estimates_.rate[:5], rate[:5, 0], rtol=0.07)


def test_a_hidden_start_of_any_size_is_found_in_each_of_several_series(rng):
    first = 1e6 * np.array([1, 2, 3.0])[:, None]
    level = first * signal.lti([1], [1, 1.2, 0.2]).impulse(T=TIME)[1] + rng.normal(0, 2e3, (3, 21))
    table = pd.DataFrame({"series": np.arange(3).repeat(21), "time": np.tile(TIME, 3), "x": level.ravel()})
    model = fitted("gut' = -a * gut; x' = a * gut - b * x; x(0) = 0; a = 2; b = 0.1", table)
    np.testing.assert_allclose(model.series_estimates_["gut at start"], first[:, 0], rtol=0.02)
