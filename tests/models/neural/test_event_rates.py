"""A latent ODE that learns a rate from the times of events, alone and beside readings."""

import numpy as np
import pandas as pd
import pytest

import latentdyn as ld
from latentdyn.api.settings import fit_of, fitted_model
from latentdyn.data.sources import open_source
from latentdyn.models.neural.event_times import with_exact_times
from latentdyn.splits.sampling import Sampler
from support.doubts import NO_SKILL, may_warn


@pytest.fixture(scope="module")
@may_warn(NO_SKILL)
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
