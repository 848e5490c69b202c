"""What the networks learn. These tests fail when training, calibration or the choice of basis is switched off."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import signal
from scipy.integrate import solve_ivp

import latentdyn as ld
from latentdyn.models.neural import calibrating
from latentdyn.models.neural.variants import sde
from latentdyn.solve import Solver
from latentdyn.training.soap import Soap
from support.doubts import NO_SKILL, ONLY_CORRECTIONS, UNCHECKED_LEAD, may_warn


def swings(count, seed):
    """Short series of an oscillator that is the faster the wider it swings, at their own times, and their truth."""
    rng = np.random.default_rng(seed)
    size, phase, time = (
        rng.uniform(0.6, 1.4, (count, 1)),
        rng.uniform(0, 6.3, (count, 1)),
        np.sort(rng.uniform(0, 6, (count, 20))),
    )
    time[:, 0], time[:, -1] = 0, 6

    def truth(at):
        return size[..., None] * np.stack([np.cos(size * at + phase), np.sin(size * at + phase)], -1)

    return (time, truth(time) + rng.normal(0, 0.05, (count, 20, 2))), truth


def means(result):
    return result.sel(statistic="mean").to_dataarray().transpose(..., "variable").values


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


@pytest.fixture(scope="module")
def oscillator():
    return ld.LatentODE(horizon=3, steps=450, members=1).fit(swings(300, 0)[0])


def test_bare_dynamics_are_chosen_where_they_drive_the_data_and_beat_the_background(oscillator):
    assert "latent dynamics alone" in oscillator.describe().attrs["model"]
    assert oscillator.validation_["model"] < 0.5 * oscillator.validation_["background"]


def test_the_background_is_chosen_for_a_record_that_drifts(record):
    model = ld.LatentODE(horizon="24h", steps=40, members=1).fit(record)
    assert "the structural model" in model.describe().attrs["model"]


def test_the_networks_improve_on_the_background_that_they_correct():
    model = ld.LatentODE(horizon=3, steps=120, members=1, background=True).fit(swings(300, 0)[0])
    assert model.validation_["model"] < 0.85 * model.validation_["background"]


def test_the_past_is_predicted_as_well_as_the_future_and_with_honest_intervals(oscillator):
    (given, truth), lead = swings(60, 1), np.linspace(0.2, 3, 8)
    before, after = (oscillator.predict(given, at) for at in (-lead, 6 + lead))
    assert rms(means(before) - truth(-lead)) < min(0.15, 1.5 * rms(means(after) - truth(6 + lead)))
    readings = truth(-lead)[..., 0] + np.random.default_rng(0).normal(0, 0.05, (60, 8))
    assert (
        0.8 < ((before.x0.sel(statistic="q05") < readings) & (readings < before.x0.sel(statistic="q95"))).mean() < 0.99
    )


def test_the_path_through_the_readings_is_one_smooth_solution(oscillator):
    (given, truth), at = swings(20, 1), np.linspace(0, 6, 121)
    path = means(oscillator.predict(given, at, noise=False))
    assert rms(path - truth(at)) < 0.04
    assert rms(np.diff(path, 2, axis=1)) < 2 * rms(np.diff(truth(at), 2, axis=1))
    first, last = oscillator.latent(given, [1.0, 5.0]).latent[:, 0].values.T
    np.testing.assert_allclose(solve_ivp(oscillator.vector_field, (1, 5), first, rtol=1e-8).y[:, -1], last, atol=0.01)


def test_a_refined_path_does_not_depend_on_batch_mates_or_other_queries(oscillator):
    (time, values), _ = swings(5, 1)
    alone = means(oscillator.predict((time[2:3], values[2:3]), [2.5]))
    np.testing.assert_allclose(means(oscillator.predict((time, values), [-1, 2.5, 9]))[2, 1], alone[0, 0], atol=2e-3)


def test_the_prior_makes_series_like_the_data(oscillator):
    paths = oscillator.sample(at=np.linspace(0, 6, 31), n=200, noise=False)
    points = (paths.x0 + 1j * paths.x1).values
    size, speed = np.abs(points), np.diff(np.unwrap(np.angle(points))).mean(1) / 0.2
    assert np.mean((size.std(1) < 0.06) & (np.abs(speed - size.mean(1)) < 0.08)) > 0.85
    assert size.mean(1).std() == pytest.approx(0.8 / 12**0.5, rel=0.3)


def test_the_prior_of_a_record_has_its_cycle_and_its_spread(record_model, record):
    paths = record_model.sample(at=record.index[:300], n=100).level
    by_hour = paths.groupby("time.hour").mean(...)
    assert np.corrcoef(by_hour, np.sin(2 * np.pi * by_hour.hour / 24))[0, 1] > 0.95
    assert paths.std() == pytest.approx(record.level.std(), rel=0.3)
    assert abs(paths.diff("time")).mean() == pytest.approx(record.level[:300].diff().abs().mean(), rel=0.3)


def test_the_prior_follows_a_covariate(rng):
    size = np.repeat([1.0, 3.0], 30)
    level = size[:, None] * np.exp(-np.arange(8) / 5) + rng.normal(0, 0.05, (60, 8))
    data = pd.DataFrame(
        {
            "series": np.arange(60).repeat(8),
            "time": np.tile(np.arange(8.0), 60),
            "size": size.repeat(8),
            "x": level.ravel(),
        }
    )
    model = ld.LatentODE(static="size", link="identity", steps=100, members=1, background=False).fit(data)
    asked = pd.DataFrame({"series": ["small", "large"], "time": 0.0, "size": [1.0, 3.0]})
    np.testing.assert_allclose(model.sample(at=asked, n=100).x.mean("sample"), [1, 3], atol=0.4)


def test_a_fitted_model_takes_a_new_solver_whose_cost_follows_its_tolerance(oscillator):
    given, model = swings(3, 1)[0], ld.LatentODE.__new__(ld.LatentODE)
    vars(model).update(vars(oscillator))
    exact, loose, tight = (
        model.set_params(solver=Solver(rtol=tol, atol=tol)).forecast(given, 6) for tol in (1e-7, 1e-1, 1e-5)
    )
    assert loose.evaluations < 0.6 * tight.evaluations
    assert rms(means(tight) - means(exact)) < 0.1 * rms(means(loose) - means(exact))
    assert model.forecast(given, 6, every=0.01).evaluations == tight.evaluations
    assert oscillator.evaluations_.forward > 450 * 4


def test_calibration_repairs_intervals_that_are_too_narrow(rng, monkeypatch):
    monkeypatch.setattr(sde, "SDE_DRAWS", 128)
    train, test = (signal.lfilter([1], [1, -0.5], rng.standard_normal((count, 24, 1)), axis=1) for count in (200, 400))

    def coverage(calibrate):
        model = ld.LatentSDE(horizon=4, steps=1, members=1, background=False, calibrate=calibrate).fit(train)
        found = model.predict(test[:, :20], [21.0]).x0[..., 0]
        return ((found.sel(statistic="q05") <= test[:, 21, 0]) & (test[:, 21, 0] <= found.sel(statistic="q95"))).mean()

    assert abs(coverage(True) - 0.9) < 0.05 < 0.9 - coverage(False)


def test_the_mean_and_the_quantiles_follow_a_second_mode(rng):
    spikes = 4.0 * (rng.random((150, 20, 1)) < 0.2) + rng.normal(0, 0.2, (150, 20, 1))
    model = ld.LatentODE(horizon=5, steps=150, members=1, background=False, link="identity").fit(spikes)
    found = model.forecast(spikes[:20], quantiles=[0.5, 0.7, 0.9]).x0.mean(["series", "time"])
    np.testing.assert_allclose(found.drop_sel(statistic="std"), [0.8, 0.06, 0.23, 4], atol=0.35)


def test_an_sde_shows_two_modes_in_a_double_well(rng, monkeypatch):
    monkeypatch.setattr(sde, "SDE_DRAWS", 128)
    monkeypatch.setattr(calibrating, "JUDGED_DRAWS", 8)
    state, path = rng.choice([-1.0, 1.0], 120), []
    for _ in range(1200):
        state = state + 0.04 * state * (1 - state**2) + 0.1 * rng.standard_normal(120)
        path.append(state)
    data = np.arange(40) * 0.3, np.array(path[::30]).T[..., None] + rng.normal(0, 0.05, (120, 40, 1))
    model = ld.LatentSDE(horizon=3, steps=160, members=1, background=False, calibrate=False).fit(data)
    far = model.sample((data[0], data[1][:30]), [16.0], 100).x0
    left, middle, right = (float((abs(far - centre) < 0.3).mean()) for centre in (-0.9, 0, 0.9))
    assert min(left, right) > 1.2 * middle


@pytest.mark.parametrize("size", [2, 3])
@may_warn(NO_SKILL)
def test_a_small_state_still_starts_at_the_datas_cycle(quick, size):
    time = np.arange(200.0)
    field = quick(latent_size=size, steps=1, background=False).fit((time, np.sin(time))).vector_field
    jacobian = (field(0, 1e-3 * np.eye(size)) - field(0, np.zeros((size, size)))) / 1e-3
    assert np.linalg.eigvals(jacobian).imag.max() == pytest.approx(1, rel=0.2)


@pytest.fixture
def first_gradient(monkeypatch, waves):
    """Gives a fitted model, and the gradient of its first step in the weights of its dynamics and of its encoder."""
    seen = []
    monkeypatch.setattr(calibrating, "JUDGED_DRAWS", 2)
    monkeypatch.setattr(
        Soap, "step", lambda _, gradients, rate: seen.append(torch.cat([g.flatten() for g in gradients]))
    )

    def fit(model):
        model.fit(waves[:100].query("time < 3").assign(u=np.sin(waves.time)))
        owners = [
            name.split(".")[1]
            for name, weight in model.module_.members.named_parameters()
            for _ in range(weight.numel())
        ]
        return model, [seen[-1][np.equal(owners, part)] for part in ("paths", "posterior")]

    return fit


def assert_alike(adjoint, backpropagated, share):
    for first, second in zip(adjoint, backpropagated):
        assert (first - second).norm() < share * second.norm()


@pytest.mark.parametrize("driven", [False, True])
@pytest.mark.parametrize("objective", ["anchored", "elbo"])
@pytest.mark.parametrize(
    "settings", [{"rtol": 1e-4, "atol": 1e-4}, {"method": "rk4", "step": 0.5}], ids=["adaptive", "fixed"]
)
@may_warn(NO_SKILL)
def test_the_adjoint_gives_the_gradient_of_backpropagation(quick, first_gradient, settings, objective, driven):
    shared = {"objective": objective, "targets": ["a", "b"], "inputs": ["u"] * driven, "background": False}
    (by_adjoint, adjoint), (plain, backpropagated) = (
        first_gradient(quick(steps=1, horizon=1, latent_size=4, solver=Solver(**settings, adjoint=choice), **shared))
        for choice in (True, False)
    )
    assert_alike(adjoint, backpropagated, 0.02)
    assert by_adjoint.evaluations_.backward > 0 == plain.evaluations_.backward


@pytest.mark.parametrize("driven", [False, True])
@may_warn(NO_SKILL)
def test_the_stochastic_adjoint_gives_the_gradient_of_backpropagation(quick, first_gradient, driven):
    shared = {"targets": ["a", "b"], "inputs": ["u"] * driven, "background": False, "horizon": 1, "steps": 1}
    assert_alike(*(first_gradient(quick(ld.LatentSDE, adjoint=choice, **shared))[1] for choice in (True, False)), 0.1)


@may_warn(UNCHECKED_LEAD)
def test_a_long_run_stays_on_a_limit_cycle(rng):
    time = np.sort(rng.uniform(0, 240, 800))
    cycle = solve_ivp(lambda _, z: [z[1], (1 - z[0] ** 2) * z[1] - z[0]], (0, 240), [2, 0], t_eval=time, rtol=1e-8).y
    data = time, cycle.T + rng.normal(0, 0.05, (800, 2))
    model = ld.LatentODE(horizon=7, steps=200, members=1, background=False).fit(data)
    far = np.linspace(500, 500 + 4 * 6.663, 400)  # from cycle 39 after the record; the period is 6.663
    paths = model.sample(data, far, n=200, noise=False).x0.values
    has_amplitude = np.isclose(np.ptp(paths[:, 200:], axis=1), 2 * 2.009, rtol=0.08)
    repeats = np.abs(paths[:, 300:] - paths[:, :100]).max(1) < 0.5
    assert np.mean(has_amplitude & repeats) > 0.95  # The errors about a path have heavy tails.


@may_warn(ONLY_CORRECTIONS)
def test_a_learned_vector_field_carries_the_latent_path(model, waves):
    states = model.latent(waves[waves.series == "s0"], [13.0, 15.0]).latent.squeeze().values
    np.testing.assert_allclose(
        solve_ivp(model.vector_field, (13, 15), states[:, 0], rtol=1e-8).y[:, -1], states[:, 1], atol=1e-3
    )
