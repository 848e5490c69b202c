"""A fit of equations starts again until its best optimum repeats, and says so."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import latentdyn as ld
from latentdyn.models.fields.stated import restarts
from latentdyn.models.fields.stated.estimation import Estimation
from support.doubts import NO_SKILL, PATTERNED_RESIDUALS, may_warn

TIME = np.linspace(0, 10, 41)
NOISE = np.random.default_rng(0).normal(0, 0.02, 41)
DECAY = pd.DataFrame({"time": TIME, "x": np.exp(-0.3 * TIME) + NOISE})
# From an onset after the last reading, no small change of any parameter does anything.
LATE = "x' = -k * x * (t > onset); x(0) = 1; k = 1; onset = 15"
DELAYED = DECAY.assign(x=np.exp(-0.5 * (TIME - 3.1).clip(min=0)) + NOISE)


def test_a_start_on_a_plateau_is_left_for_the_best_optimum_and_the_fit_can_be_repeated():
    model = ld.LatentODE(dynamics=LATE).fit(DELAYED)
    assert model.parameters_ == pytest.approx({"k": 0.5, "onset": 3.1}, rel=0.03)
    assert "the best optimum was reached from 2 of" in model.summary()
    assert ld.LatentODE(dynamics=LATE).fit(DELAYED).parameters_ == model.parameters_


def test_a_start_that_blows_up_is_left_too():
    model = ld.LatentODE(dynamics="x' = k * x^2; x(0) = 1; k = 8").fit(DECAY.assign(x=1 / (1 - TIME / 20) + NOISE))
    assert model.parameters_["k"] == pytest.approx(0.05, rel=0.01)


def test_of_two_optima_that_are_as_good_the_one_near_the_users_start_is_kept(rng):
    table = DECAY.assign(x=np.exp(-0.3 * TIME) - np.exp(-TIME) + NOISE / 10)
    for a, b in ((0.4, 0.8), (0.8, 0.4)):
        text = f"y' = -a * y; x' = y - b * x; x(0) = 0; y(0) = 0.7; a = {a}; b = {b}"
        found = ld.LatentODE(dynamics=text, seed=1).fit(table).parameters_
        assert found["a"] == pytest.approx(0.3 if a < b else 1, rel=0.05)


@pytest.mark.parametrize("kind", [ld.LatentODE, ld.LatentSDE])
def test_the_summary_says_when_the_optimum_did_not_repeat_also_after_loading(kind, monkeypatch, tmp_path):
    assert "reached from 2 of 2 starts" in kind(dynamics="x' = -k * x; k = 1").fit(DECAY).summary()
    monkeypatch.setattr(restarts, "MOST_SECONDS", 0.0)
    kind(dynamics="x' = -k * x; k = 1").fit(DECAY).save(tmp_path / "once.ldm")
    assert "did not repeat" in ld.load(tmp_path / "once.ldm").summary()


@pytest.mark.parametrize("progress", [True, None])
def test_progress_is_shown_only_when_it_is_wanted(progress, capsys):
    ld.LatentODE(dynamics=LATE, progress=progress).fit(DELAYED)
    assert ("step" in capsys.readouterr().err) == bool(progress)


def test_an_interrupt_in_a_later_start_keeps_the_best_fit_so_far(monkeypatch):
    run, calls = Estimation.run, []

    def interrupted(self, *arguments, **keywords):
        calls.append(self)
        if len(calls) == 2:
            raise KeyboardInterrupt
        run(self, *arguments, **keywords)

    monkeypatch.setattr(Estimation, "run", interrupted)
    with pytest.warns(ld.LatentdynWarning, match="interrupted"):
        model = ld.LatentODE(dynamics="x' = -k * x; k = 1").fit(DECAY)
    assert model.parameters_["k"] == pytest.approx(0.3, rel=0.03)


@may_warn(NO_SKILL, PATTERNED_RESIDUALS, "the data cannot tell")
def test_an_optimum_where_two_rates_are_equal_is_reached_in_few_steps(monkeypatch):
    """The readings rise more slowly than any two rates allow, so the best curve is `amount * k * t * exp(-k * t)`."""
    monkeypatch.setattr(restarts, "MOST_STARTS", 1)
    table = DECAY.assign(x=TIME**2 * np.exp(-TIME) + NOISE)
    (amount, k), _ = optimize.curve_fit(lambda t, a, k: a * k * t * np.exp(-k * t), TIME, table.x, xtol=1e-12)
    text = "gut' = -up * gut; x' = up * gut - out * x; gut(0) = amount; x(0) = 0; up = 2; out = 0.2; amount = 1"
    model = ld.LatentODE(dynamics=text, likelihood="gaussian").fit(table)
    assert model.parameters_ == pytest.approx({"up": k, "out": k, "amount": amount}, rel=2e-3)
    assert len(model.history_) < 16
