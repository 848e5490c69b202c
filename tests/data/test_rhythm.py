"""A cycle is named where there is one, and nowhere else."""

import numpy as np
import pandas as pd
import pytest

import latentdyn as ld
from latentdyn.data.rhythm import find_rhythm
from support.doubts import NO_SKILL, may_warn
from support.fitting import fit_only, structural


def cycles_of(time, values):
    """Those that the structural model names."""
    return fit_only(structural, ld.LatentODE(), pd.DataFrame({"time": time, "y": values})).describe().cycles["y"]


@pytest.mark.parametrize("time", [np.arange(300.0), pd.date_range("2024", periods=300)], ids=["numbers", "days"])
@may_warn(NO_SKILL)
def test_random_walks_hardly_ever_get_a_cycle(rng, time):
    assert sum(bool(cycles_of(time, walk)) for walk in rng.normal(size=(12, 300)).cumsum(1)) <= 1


def test_a_slow_weak_cycle_in_white_noise_is_named(rng):
    time = np.arange(200.0)
    found = [cycles_of(time, 0.8 * np.sin(time / 3 + phase) + rng.normal(size=200)) for phase in range(12)]
    assert [[float(name) for name in cycles] for cycles in found] == [[pytest.approx(6 * np.pi, rel=0.1)]] * 12


@may_warn(NO_SKILL)
def test_a_weak_steady_cycle_is_mostly_named_in_a_hundred_rows_that_also_wander(rng):
    time = np.arange(100.0)
    records = 0.8 * np.sin(time / 2 + rng.uniform(0, 6, (30, 1))) + rng.normal(size=(30, 100))
    found = [cycles_of(time, record + rng.normal(0, 0.1, 100).cumsum()) for record in records]
    assert sum(any(abs(float(name) / (4 * np.pi) - 1) < 0.1 for name in cycles) for cycles in found) >= 24


def test_in_white_noise_a_slow_cycle_is_not_passed_over_for_a_quick_accident(rng):
    time = np.arange(120.0)
    waves = 0.8 * np.sin(2 * np.pi * time / 35 + rng.uniform(0, 6, (30, 1))) + rng.normal(size=(30, 120))
    found = [find_rhythm(np.array([0, 120]), time, wave[:, None], 1.0, 119.0).cycle for wave in waves]
    assert np.isclose(found, 35, rtol=0.15).mean() > 0.9


def test_a_cycle_a_little_longer_than_a_week_is_not_taken_for_the_week(rng):
    values = 0.8 * np.sin(2 * np.pi * np.arange(400) / 7.4) + rng.normal(size=400)
    (name,) = cycles_of(pd.date_range("2024", periods=400), values)
    assert float(name.removesuffix("d")) == pytest.approx(7.4, rel=0.01)
