"""Found, typed and partly known equations are one kind: they answer the same questions with the same numbers."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from sklearn.base import clone

import latentdyn as ld
from support.records import COOLING_TIMES as TIME
from support.records import cups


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
