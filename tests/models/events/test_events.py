"""Events at their exact times, against a Hawkes process whose intensity and likelihood are known in closed form."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import latentdyn as ld
from latentdyn.api.settings import fitted_model

BASE, BRANCHING, DECAY = 0.5, 0.6, 4.0


def hawkes(end, seed):
    """The times of immigrants and of all their descendants."""
    rng = np.random.default_rng(seed)
    generations = [rng.uniform(0, end, rng.poisson(BASE * end))]
    while len(generations[-1]):
        parents = np.repeat(generations[-1], rng.poisson(BRANCHING, len(generations[-1])))
        generations.append(parents + rng.exponential(1 / DECAY, len(parents)))
    times = np.sort(np.concatenate(generations))
    return times[times < end]


def true_intensity(times, at):
    lag = at[:, None] - times
    return BASE + BRANCHING * DECAY * np.exp(-DECAY * np.where(lag > 0, lag, np.inf)).sum(1)


def true_likelihood(times):
    """Per event, given the first, and up to the last."""
    integral = BASE * np.ptp(times) + BRANCHING * (1 - np.exp(-DECAY * (times[-1] - times))).sum()
    return (np.log(true_intensity(times, times[1:])).sum() - integral) / (len(times) - 1)


@pytest.fixture(scope="module")
def quakes():
    return ld.LatentODE(events="quake", steps=10, members=1).fit(hawkes(3000, 0)), hawkes(1000, 1)


def test_the_score_is_near_the_closed_form_likelihood(quakes):
    model, times = quakes
    constant = np.log(len(times) / 1000) - 1
    assert model.score(times) == pytest.approx(true_likelihood(times), abs=0.05 * (true_likelihood(times) - constant))


def test_the_score_is_the_likelihood_of_the_models_own_intensity(quakes):
    model, times = quakes[0], quakes[1][:40]
    edges = np.unique(np.concatenate([np.linspace(start, end, 200) for start, end in itertools.pairwise(times)]))
    integral = model.intensity(times, (edges[1:] + edges[:-1]) / 2).quake.values @ np.diff(edges)
    at_events = np.log(model.intensity(times, times[1:]).quake.values).sum()
    assert model.score(times) == pytest.approx((at_events - integral) / 39, abs=2e-3)


def test_the_intensity_is_the_true_one_and_knows_only_strictly_earlier_events(quakes):
    (model, times), at = quakes, np.linspace(20, 900, 500)
    assert np.abs(np.log(model.intensity(times, at).quake / true_intensity(times, at))).mean() < 0.15
    np.testing.assert_allclose(*(model.intensity(known, times[[99]]).quake for known in (times, times[:99])), rtol=1e-5)


def test_rescaled_gaps_are_standard_exponential(quakes):
    model, times = quakes
    assert stats.kstest(model.surprise(times).quake.dropna("obs"), "expon").pvalue > 0.01


def test_samples_cluster_as_the_process_does_and_their_mean_is_the_expected_count(quakes):
    model, times = quakes
    counts = model.sample_events(times, 1000, 1040, n=400).groupby("sample").size()
    assert counts.mean() == pytest.approx(40 * BASE / (1 - BRANCHING), rel=0.12)
    assert counts.var() / counts.mean() == pytest.approx((1 - BRANCHING) ** -2, rel=0.3)
    assert model.expected_events(times, 1000, 1040).quake.item() == pytest.approx(counts.mean(), rel=0.07)


def test_a_process_that_explodes_is_an_error(quakes, tmp_path):
    quakes[0].save(tmp_path / "quakes.ldm")
    model = ld.load(tmp_path / "quakes.ldm")
    assert model.score(quakes[1]) == quakes[0].score(quakes[1])
    with torch.no_grad():
        fitted_model(model).process.hawkes_process.weights[1:] *= 4
    with pytest.raises(ld.SolverError, match="explode"):
        model.sample_events(quakes[1], 1000, 5000)


def test_a_backtest_ranks_the_model_and_its_background_above_a_constant_rate(quakes):
    scores = ld.backtest(quakes[0], quakes[1], refit=False).log_likelihood
    assert scores.sel(forecaster="constant rate") == pytest.approx(np.log(1.25) - 1, abs=0.15)
    assert scores.sel(forecaster=["model", "background"]).min() > scores.sel(forecaster="constant rate") + 0.2


def test_a_refractory_spell_is_learned(rng):
    spikes = np.cumsum(0.5 + rng.exponential(0.5, 1500))
    model = ld.LatentODE(events="spike", steps=60, members=1).fit(spikes)
    early, late = model.intensity(spikes, spikes[-1] + [0.2, 0.9]).spike.values
    assert (early, late) == pytest.approx((0, 2), abs=0.45)


def test_ties_a_series_without_events_and_a_kind_that_never_occurs(quick, rng):
    table = pd.DataFrame({"series": "a", "time": np.sort(rng.uniform(0, 100, 400)).round(1)})
    table = table.assign(kind=rng.choice(["often", "seldom"], 400, p=[0.75, 0.25]))
    model = quick(events="kind", observed=(0, 100)).fit(table)
    later = pd.concat([table[table.kind == "often"], pd.DataFrame({"series": ["empty"], "time": [0.0]})])
    rates = model.intensity(later, [50.05])
    assert (list(rates), rates.sizes["series"]) == (["often", "seldom"], 2)
    np.testing.assert_allclose(model.intensity(table, np.linspace(5, 95, 997)).mean().to_dataarray(), [3, 1], rtol=0.25)
    assert np.isfinite(model.score(later))
