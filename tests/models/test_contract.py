"""What every kind of model must do, asked of each in the same way."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import latentdyn as ld
from latentdyn.api.settings import fitted_model
from latentdyn.models.base import MODEL_KINDS
from latentdyn.models.fields.discovered.neural import NeuralField
from support.doubts import NO_SKILL, ONLY_CORRECTIONS, UNCHECKED_LEAD, may_warn
from support.fitting import fit_only, linear, structural

TIME = np.sort(np.random.default_rng(0).uniform(0, 30, 90))
TABLE = pd.DataFrame({"time": TIME, "x": 5 + 4 * np.exp(-TIME / 9) + np.random.default_rng(1).normal(0, 0.1, 90)})
TEXT, NETWORKS = "dx/dt = rate * (rest - x); rate = 0.2; rest = 4", {"steps": 8, "members": 1}
WAYS = {
    "structural": lambda: ld.LatentODE(),
    "law": lambda: ld.LatentODE(dynamics="discover"),
    "law with a network": lambda: ld.LatentODE(members=1, inputs="dial"),
    "law with a hidden chain": lambda: ld.LatentODE(inputs="dial"),
    "mixed": lambda: ld.LatentODE(),
    "with_course": lambda: ld.LatentODE(),
    "neural": lambda: ld.LatentODE(background=True, **NETWORKS),
    "neural and bare": lambda: ld.LatentODE(background=False, steps=25, members=1),
    "equations": lambda: ld.LatentODE(dynamics=TEXT),
    "events": lambda: ld.LatentODE(events="failure", steps=4, members=1),
    "diffusion": lambda: ld.LatentSDE(dynamics=TEXT),
}
ONLY = {
    "structural": structural,
    "with_course": structural,
    "law with a network": NeuralField,
    "law with a hidden chain": linear,
}


def trial():
    """Twelve series about the course of the `TABLE`, each read at twenty times."""
    rng, time = np.random.default_rng(3), np.tile(np.linspace(0, 30, 20), 12)
    values = 5 + 4 * np.exp(-time / 9) + rng.normal(0, 0.3, 12).repeat(20) + rng.normal(0, 0.1, 240)
    return pd.DataFrame({"series": np.arange(12).repeat(20), "time": time, "x": values})


@pytest.fixture(scope="module", params=WAYS)
@may_warn(NO_SKILL)
def pair(request):
    """A fitted model of each kind, and its data."""
    table = TABLE
    if request.param.startswith("law with"):
        table = pd.concat([TABLE, pd.DataFrame({"time": [99.0]})]).assign(dial=np.arange(91) // 9 % 2)
    if request.param == "law with a hidden chain":
        table = table.assign(x=table.x + np.sin(table.time))
    if request.param == "events":
        table = TABLE.assign(failure=np.random.default_rng(4).binomial(1, 0.5, 90))
    if request.param == "mixed":  # A random walk is a structural model, and a law without terms too.
        table = TABLE.assign(x=5 + 0.1 * np.random.default_rng(2).normal(size=90).cumsum())
    model = WAYS[request.param]().set_params(horizon=5)
    data = trial() if request.param == "with_course" else table
    model = fit_only(ONLY[request.param], model, data) if request.param in ONLY else model.fit(data)
    assert fitted_model(model).kind == request.param.split()[0]
    return model, table


def test_every_kind_is_held_to_the_contract():
    only_as_a_member = {"course"}  # of "with_course"
    assert {way.split()[0] for way in WAYS} == set(MODEL_KINDS) - only_as_a_member


def test_an_answer_does_not_depend_on_what_else_is_asked(pair):
    model, table = pair
    together = model.predict(table, [33.0, 12.3, 31.0]).to_dataarray()
    for time in (12.3, 31.0):
        np.testing.assert_allclose(model.predict(table, [time]).to_dataarray(), together.sel(time=[time]), rtol=2e-3)


@may_warn(UNCHECKED_LEAD)
def test_a_forecast_from_an_origin_uses_no_later_reading(pair):
    model, table = pair
    changed = table.assign(x=table.x.where(table.time <= 20, table.x + 1))
    if "failure" in table:
        changed["failure"] = table.failure.where(table.time <= 20, 1)
    xr.testing.assert_allclose(model.forecast(changed, origin=20), model.forecast(table, origin=20), 1e-7, 0)


@pytest.mark.parametrize("pair", ["events"], indirect=True)
def test_an_intensity_keeps_the_same_contract(pair, tmp_path):
    model, table = pair
    together = model.intensity(table, [25.0, 12.3, 19.0]).failure
    np.testing.assert_allclose(model.intensity(table, [12.3]).failure, together.sel(time=[12.3]), rtol=1e-5)

    changed = table.assign(failure=table.failure.where(table.time <= 20, 1), x=table.x + (table.time > 20))
    after_change = model.intensity(changed, [25.0, 12.3, 19.0]).failure
    np.testing.assert_allclose(after_change.sel(time=[12.3, 19.0]), together.sel(time=[12.3, 19.0]), rtol=1e-5)
    assert after_change.sel(time=25.0) != together.sel(time=25.0)

    model.save(tmp_path / "model.ldm")
    assert ld.load(tmp_path / "model.ldm").intensity(table, [25.0, 12.3, 19.0]).failure.equals(together)


def test_sampled_paths_agree_with_the_quantiles(pair):
    model, table = pair
    quantiles = model.predict(table, [15.2, 33.0], quantiles=(0.1, 0.5, 0.9)).x[2:]
    below = (model.sample(table, [15.2, 33.0], n=2000).x < quantiles).mean("sample").transpose("time", ...)
    np.testing.assert_allclose(below, [[0.1, 0.5, 0.9]] * 2, atol=0.05)


@may_warn(ONLY_CORRECTIONS)
def test_states_features_and_both_fields_agree_in_size_and_value(pair):
    model, table = pair
    state = model.latent(table, [20.0]).latent.values.ravel()
    assert model.transform(table).shape == (1, len(model.get_feature_names_out()))
    np.testing.assert_allclose(
        model.module_(20.0, torch.tensor(state)).detach(), model.vector_field(20, state), 1e-4, 1e-6
    )


@may_warn(NO_SKILL, UNCHECKED_LEAD, "so the intervals stay")
def test_a_saved_model_answers_alike_and_fits_further(pair, tmp_path):
    model, table = pair
    model.save(tmp_path / "model.ldm")
    loaded = ld.load(tmp_path / "model.ldm")
    assert loaded.forecast(table).equals(model.forecast(table))
    assert loaded.summary() == model.summary()
    higher = table.assign(x=table.x + 0.5)
    further = copy.deepcopy(loaded).set_params(warm_start=True).fit(higher)
    assert fitted_model(further).kind == fitted_model(model).kind
    assert further.score(higher) > model.score(higher) - 0.1
