import functools
import gc
import hashlib
import pickle

import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import settings

import latentdyn as ld
from latentdyn.models.structural import fitting
from support.doubts import NO_SKILL, may_warn

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # The collector need not walk through the imported libraries again and again.


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def _structural_fits_once():
    """Many tests fit the same few tables. The structural fit depends on its arguments alone, so each is made once."""
    fit_process = fitting.fit_process
    processes = {}

    @functools.wraps(fit_process)
    def remembered(*arguments):
        key = hashlib.sha256(pickle.dumps((arguments, fitting.ITERATIONS, fitting.JOINT_ITERATIONS))).digest()
        if key not in processes:
            processes[key] = fit_process(*arguments)
        return processes[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "fit_process", remembered)
        yield


@pytest.fixture
def unshared_fits(monkeypatch):
    """For a test of whether a fit repeats, which a remembered structural fit would pass in any case."""
    monkeypatch.setattr(fitting, "fit_process", fitting.fit_process.__wrapped__)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def waves():
    """Twelve short series of two noisy waves, each at its own times, with holes."""
    rng = np.random.default_rng(1)
    time, phase = np.sort(rng.uniform(0, 12, (12, 25)), 1), rng.uniform(0, 6, (12, 1))
    columns = {"a": np.sin(time + phase), "b": 50 + 5 * np.cos(time + phase)}
    table = pd.DataFrame({name: values.ravel() + rng.normal(0, 0.1, 300) for name, values in columns.items()})
    table.loc[3::7, "a"] = np.nan
    return table.assign(series=np.repeat([f"s{k}" for k in range(12)], 25), time=time.ravel())


@pytest.fixture(scope="session")
def quick():
    """Makes a model that trains just enough for its networks to matter."""
    return lambda kind=ld.LatentODE, **settings: kind(**{"steps": 6, "members": 1, "background": True, **settings})


@pytest.fixture(scope="session", params=["bare", "with background"])
@may_warn(NO_SKILL)
def model(request, waves):
    return ld.LatentODE(horizon=4, steps=40, members=2, background=request.param != "bare").fit(waves)


@pytest.fixture(scope="session")
def record():
    """Forty days of a daily cycle on a wandering level, with a third of the hours missing."""
    rng = np.random.default_rng(2)
    hours = np.arange(960)
    level = 10 + 3 * np.sin(2 * np.pi * hours / 24) + np.cumsum(rng.normal(0, 0.15, 960)) + rng.normal(0, 0.2, 960)
    table = pd.DataFrame({"level": level}, pd.date_range("2024-03-01", periods=960, freq="h", name="time"))
    return table[rng.random(960) < 0.67]


@pytest.fixture(scope="session")
def record_model(record):
    return ld.LatentODE(horizon="24h", steps=20, background=True).fit(record)
