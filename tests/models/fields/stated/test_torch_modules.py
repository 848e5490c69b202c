"""Equations that are given as a torch module, with few unknowns and with many."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.integrate import solve_ivp

import latentdyn as ld
from support.doubts import may_warn


class Cooling(torch.nn.Module):
    def __init__(self, rate, room=280.0):
        super().__init__()
        self.rate, self.room = torch.nn.Parameter(torch.tensor(rate)), room

    def forward(self, t, state):
        return self.rate * (self.room - state)


@pytest.fixture(scope="module")
def cups():
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.uniform(0, 1500, (10, 15)), 1)
    kelvin = 280 + rng.uniform(20, 90, (10, 1)) * np.exp(-0.002 * seconds) + rng.normal(0, 0.3, (10, 15))
    return pd.DataFrame({"series": np.repeat(np.arange(10), 15), "time": seconds.ravel(), "probe": kelvin.ravel()})


@may_warn("had no effect")
def test_a_physical_parameter_comes_back_by_name_in_the_users_units(cups, tmp_path):
    guess = Cooling(0.004)
    model = ld.LatentODE(dynamics=guess, states=["T"], observes={"probe": "T"}, steps=150, members=1).fit(cups)
    assert model.parameters_["rate"] == pytest.approx(0.002, rel=0.05)
    assert guess.rate.item() == pytest.approx(0.004)
    assert solve_ivp(model.vector_field, (0, 500), [380.0]).y[0, -1] == pytest.approx(280 + 100 / np.e, abs=2)
    model.save(tmp_path / "cups.ldm")
    assert ld.load(tmp_path / "cups.ldm", dynamics=Cooling(1.0)).forecast(cups).equals(model.forecast(cups))
    with pytest.raises(ld.ModelFileError, match="dynamics="):
        ld.load(tmp_path / "cups.ldm")


class Misshapen(Cooling):
    def forward(self, t, state):
        return state[:, 0]


def test_equations_of_the_wrong_shape_are_diagnosed_before_training(cups):
    with pytest.raises(ld.DataError, match="shape"):
        ld.LatentODE(dynamics=Misshapen(1.0), states=["probe"]).fit(cups)


class Spare(Cooling):
    """More unknowns than a direct fit takes, as equations that hold a network have."""

    def __init__(self, rate):
        super().__init__(rate)
        self.spare = torch.nn.Parameter(torch.zeros(250))

    def forward(self, t, state):
        return super().forward(t, state) + 1e-6 * self.spare.mean()


def test_equations_with_many_unknowns_are_fitted_from_anchors_and_their_probes_agree(cups):
    data = cups.assign(a=cups.probe.where(cups.probe > 300), b=cups.probe.where(cups.probe <= 300))
    settings = {"states": ["T"], "observes": {"a": "T", "b": "T"}, "steps": 150, "members": 1}
    model = ld.LatentODE(dynamics=Spare(0.004), **settings).fit(data)
    assert model.parameters_["rate"] == pytest.approx(0.002, rel=0.05)
    both = model.predict(data, [800.0, 1600.0]).sel(statistic="q50")
    np.testing.assert_allclose(both.a, both.b, atol=0.01)
    assert not hasattr(model, "estimates_")
    with pytest.raises(ld.SolverError, match=r"stiff.*0\.001"):
        ld.LatentODE(dynamics=Spare(1000.0), **settings).fit(data)
