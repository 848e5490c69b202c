"""Latent SDEs, events and known physics. The examples measure them at full length."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.integrate import solve_ivp

import latentdyn as ld
from latentdyn.api.settings import fit_of, fitted_model
from latentdyn.data.sources import open_source
from latentdyn.models.neural.event_times import with_exact_times
from latentdyn.splits.sampling import Sampler


@pytest.fixture(scope="module")
def wandering():
    rng = np.random.default_rng(0)
    time = np.cumsum(rng.exponential(0.3, (60, 40)), 1)
    path = rng.normal(0, 1, (60, 40))
    for k in range(1, 40):
        keep = np.exp(time[:, k - 1] - time[:, k])
        path[:, k] = keep * path[:, k - 1] + np.sqrt(1 - keep**2) * path[:, k]
    data = (time - time[:, -1:], path)
    return data, ld.LatentSDE(horizon=2, steps=60, members=1, background=False, calibrate=False).fit(data)


def test_an_sde_learns_how_an_ornstein_uhlenbeck_process_spreads(wandering):
    (time, path), model = wandering
    lead = np.array([0.3, 2.0])
    spread = model.predict((time[:20], path[:20]), lead).x0.sel(statistic="std").mean("series")
    np.testing.assert_allclose(spread, np.sqrt(1 - np.exp(-2 * lead)), rtol=0.25)


def test_sde_results_are_seeded_and_independent_of_batch_mates(wandering):
    (time, path), model = wandering
    one, three = ((time[:count], path[:count]) for count in (1, 3))
    np.testing.assert_allclose(
        model.predict(three, [-1.0, 0.7, 2.0]).x0[:, :1, :2], model.predict(one, [-1.0, 0.7]).x0, atol=1e-3
    )
    assert model.sample(one, [1.0], 5).equals(model.sample(one, [1.0], 5))
    assert not model.sample(one, [1.0], 5).equals(model.sample(one, [1.0], 5, seed=1))


@pytest.fixture(scope="module")
def accidents():
    rng = np.random.default_rng(0)
    times = np.sort(np.append(rng.uniform(0, 40, 200), rng.uniform(40, 100, 60)))
    return times, ld.LatentODE(events="accident", observed=(0, 100), steps=80, members=1, background=True).fit(times)


def test_a_falling_rate_is_recovered_from_event_times_alone(accidents):
    times, model = accidents
    rate = model.predict(times, np.arange(100.0)).accident.sel(statistic="mean")
    np.testing.assert_allclose([rate[5:35].mean(), rate[50:].mean()], [5, 1], rtol=0.2)
    expected = model.expected_events(times, 0, 100).accident.item()
    assert expected == pytest.approx(260, rel=0.15)
    assert len(model.sample_events(times, 0, 100, n=20)) / 20 == pytest.approx(expected, rel=0.1)
    with pytest.raises(ld.DataError, match="outside"):
        model.predict(np.append(times, 101), [1.0])


def test_the_training_likelihood_asks_about_each_exact_event_and_the_whole_of_each_bin(accidents, rng):
    times, model = accidents
    schema = fitted_model(model).schema
    panel = schema.panel(open_source(times, fit_of(model).remembered_options).records)
    bins = Sampler(panel, schema.plan, np.arange(1, len(panel.time)))(rng)
    exact = with_exact_times(bins, panel, schema.bin_width / schema.plan.unit, rng)
    before, after = bins.truth.observed, exact.truth.observed
    assert 0 <= before.value.sum() - after.value.sum() <= 2  # The event that opens the record is not scored.
    assert after.quadrature.sum() == pytest.approx(before.exposure.sum())
    assert np.isin(exact.points.time[exact.point[after.value > 0]], schema.plan.model_time(times)).all()


def test_several_kinds_of_event_go_with_readings(quick, rng):
    events = pd.DataFrame({"time": rng.uniform(0, 50, 250), "kind": ["often"] * 200 + ["seldom"] * 50})
    data = pd.concat([events, pd.DataFrame({"time": np.arange(51.0), "level": rng.normal(9, 1, 51)})])
    result = quick(events="kind", steps=20).fit(data).forecast(data, 5).sel(statistic="mean").mean()
    np.testing.assert_allclose([result.often, result.seldom, result.level], [4, 1, 9], rtol=0.35)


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


def test_a_learned_vector_field_carries_the_latent_path(model, waves):
    states = model.latent(waves[waves.series == "s0"], [13.0, 15.0]).latent.squeeze().values
    np.testing.assert_allclose(
        solve_ivp(model.vector_field, (13, 15), states[:, 0], rtol=1e-8).y[:, -1], states[:, 1], atol=1e-3
    )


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
