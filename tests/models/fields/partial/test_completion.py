"""Equations that end in `...` get the terms that they lack, and no others."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal
from scipy.integrate import solve_ivp

import latentdyn as ld
from support.doubts import PATTERNED_RESIDUALS, may_warn
from support.records import COOLING_TIMES as TIME
from support.records import cups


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


@may_warn(PATTERNED_RESIDUALS)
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
