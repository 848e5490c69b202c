"""Equations as text, and time and correlated errors in the user's equations."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import latentdyn as ld
from latentdyn.cli import main

BOTTLE = pd.DataFrame({"time": [0, 1, 2, 3, 5, 7, 10], "O2 (mg)": [np.nan, 109, 149, 149, 191, 213, 224]})
DEMAND = "d O2_mg/dt = half * (limit - O2_mg)  # first order\nO2_mg(0) = 0\nlimit = 100\nhalf = 0.75"


def test_the_command_gives_nists_values_and_a_file_that_needs_no_class_and_holds_no_readings(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    BOTTLE.assign(patient="Doe").to_csv("bottle.csv", index=False)
    (tmp_path / "demand.txt").write_text("\ufeff" + DEMAND.replace("\n", "\r\n"))
    for line in ("fit bottle.csv --equations demand.txt --likelihood gaussian -o m.ldm", "describe m.ldm"):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        assert not stop.value.code
        assert "limit = 213.8" in capsys.readouterr().out
    model, raw = ld.load("m.ldm"), (tmp_path / "m.ldm").read_bytes()
    np.testing.assert_allclose(model.estimates_[["value", "std"]], [[213.81, 12.35], [0.5472, 0.1046]], rtol=0.005)
    assert model.fixed_points().iloc[0, :2].tolist() == [pytest.approx(213.81, rel=1e-3), True]
    assert b"Doe" not in raw and b'"training"' not in raw
    with pytest.raises(ld.DataError, match="data="):
        model.profile("limit")
    assert model.profile("limit", data="bottle.csv")[0] < 213 - 12


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ("half * (limt - O2_mg)", "line 1.*'limt'.*'limit'"),
        ("half * (limit - O2_mg", "line 1.*brackets"),
        ("__import__('os').mkdir('ran')", "line 1.*cannot call"),
        ("half.real", "Attribute"),
        ("[half][0]", "Subscript"),
        ("1\nlimit = 3", "line 4.*twice"),
        ("a\na = b\nb = a + 1", "by itself"),
        ("1\nO2(0) = 2", "line 2"),
        ("-" * 500 + "1", "nested"),
        ("1" + "\n#" * 100_000, "100,000"),
    ],
    ids=range(10),
)
def test_a_fault_is_named_with_its_line_and_nothing_is_run(wrong, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ld.DataError, match=message):
        ld.LatentODE(dynamics=DEMAND.replace("half * (limit - O2_mg)", wrong)).fit(BOTTLE)
    assert not list(tmp_path.iterdir())


def test_text_takes_doses_covariates_observation_functions_and_parameters_that_vary(rng):
    time, weight, clearance = np.array([0, 1, 2, 4, 8, 12.0]), rng.uniform(50, 90, 12), 0.2 * rng.lognormal(0, 0.2, 12)
    level = 100 / (0.3 * weight[:, None]) * np.exp(-clearance[:, None] * time) + rng.normal(0, 0.02, (12, 6))
    table = pd.DataFrame({"series": np.arange(12).repeat(6), "time": np.tile(time, 12), "kg": weight.repeat(6)})
    table = table.assign(level=np.where(table.time, level.ravel(), np.nan), dose=np.where(table.time, np.nan, 100))
    text = "x' = dose / kg - rate * x; x(0) = 0; level = x / volume; rate = 0.3; volume = 0.5"
    found = ld.LatentODE(dynamics=text, impulses="dose", varies="rate").fit(table)
    np.testing.assert_allclose(found.series_estimates_.rate, clearance, rtol=0.03)
    assert found.parameters_["volume"] == pytest.approx(0.3, rel=0.01)


def test_a_feed_is_not_stepped_over_and_its_onset_is_fitted(rng):
    time = np.arange(60.0)
    level = 100 * (1 - np.exp(-0.05 * np.clip(time - 19.4, 0, 5.6))) * np.exp(-0.05 * np.clip(time - 25, 0, None))
    text = "dx/dt = feed * (onset < t < 25) - drain * x; x(0) = 0; feed = 3; drain = 0.08; onset = 17"
    found = ld.LatentODE(dynamics=text).fit(pd.DataFrame({"time": time, "x": level + rng.normal(0, 0.05, 60)}))
    assert found.parameters_ == pytest.approx({"feed": 5, "drain": 0.05, "onset": 19.4}, rel=0.01)


def test_text_takes_process_noise_and_finds_its_inputs(rng):
    rain = rng.exponential(2, 400)
    head = lfilter([0, 1], [1, -np.exp(-0.1)], (1 - np.exp(-0.1)) * 0.5 * rain + rng.normal(0, 0.01, 400))
    table = pd.DataFrame({"time": np.arange(400.0), "rain": rain, "head": head + rng.normal(0, 0.005, 400)})
    found = ld.LatentSDE(dynamics="d head/dt = (gain * rain - head) / days; gain = 1; days = 5").fit(table)
    assert found.parameters_ == pytest.approx({"gain": 0.5, "days": 10}, rel=0.05)


def test_standard_errors_allow_for_errors_that_follow_one_another(rng):
    time, alike = np.arange(300.0), 0.85 ** np.abs(np.subtract.outer(np.arange(300), np.arange(300)))
    table = pd.DataFrame({"time": time, "x": 2 * time + np.linalg.cholesky(alike) @ rng.standard_normal(300)})
    with pytest.warns(ld.LatentdynWarning, match="pattern"):
        found = ld.LatentODE(dynamics="x' = speed; x(0) = 0; speed = 1", likelihood="gaussian").fit(table)
    assert found.estimates_["std"].item() == pytest.approx((time @ np.linalg.solve(alike, time)) ** -0.5, rel=0.35)
