"""A latent SDE against the closed forms of an Ornstein-Uhlenbeck process."""

import numpy as np
import pytest

import latentdyn as ld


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
