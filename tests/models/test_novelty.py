"""Networks and the structural model widen their intervals for inputs and states that they never saw."""

import copy
import dataclasses

import numpy as np
import pandas as pd
import pytest

import latentdyn as ld
from latentdyn.api.settings import fit_of, fitted_model
from latentdyn.data.panel import Query
from latentdyn.data.sources import open_source
from latentdyn.models.base import Paths, Predicted
from latentdyn.models.novelty import Allowance
from support.doubts import NO_SKILL, OUTSIDE_RANGE, may_warn
from support.fitting import fit_only, structural

TIME = np.arange(120.0)
POWER = TIME // 10 % 2  # Its spread is 0.5.
TABLE = pd.DataFrame(
    {"time": TIME, "power": POWER, "y": np.roll(POWER, 2) + np.random.default_rng(0).normal(0, 0.1, 120)}
)
NETWORKS = {"steps": 5, "members": 1}


def planned(power):
    return pd.concat([TABLE, pd.DataFrame({"time": [119.0001, 130], "power": power})])


def without_allowance(model):
    plain, fit = copy.copy(model), fit_of(model)
    plain._fitted = dataclasses.replace(fit, model=dataclasses.replace(fit.model, novelty=None))
    return plain


def spreads(model, table, at):
    """The standard deviation at a time, with the allowance and without it."""
    return [own.predict(table, [at]).y.sel(statistic="std").item() for own in (model, without_allowance(model))]


@pytest.fixture(scope="module", params=["structural", "background", "bare"])
@may_warn(NO_SKILL)
def model(request):
    if request.param != "structural":
        return ld.LatentODE(inputs="power", background=request.param == "background", **NETWORKS).fit(TABLE)
    return fit_only(structural, ld.LatentODE(inputs="power"), TABLE)


def test_intervals_widen_only_for_inputs_outside_the_training_range(model):
    usual = spreads(model, planned(0.7), 129.0)
    assert np.ptp(usual) == 0
    with_it, without = spreads(model, planned(41.0), 129.0)
    assert np.sqrt(with_it**2 - without**2) > 2 * usual[0]


def test_sampled_paths_widen_as_the_intervals_do(model):
    paths = model.sample(planned(41.0), [125.0, 129.0], n=2000).y.values.reshape(2000, 2)
    low, high = model.predict(planned(41.0), [129.0]).y.sel(statistic=["q05", "q95"]).values.ravel()
    assert np.mean((low < paths[:, 1]) & (paths[:, 1] < high)) == pytest.approx(0.9, abs=0.025)


def test_each_path_keeps_the_sign_and_the_size_of_its_error(model, rng):
    def unit_gaussian(query):
        return Predicted(*np.ones((4, 1, len(query.time), 1)))

    served = fitted_model(model)
    panel = served.schema.panel(open_source(planned(41.0)).records)
    allowance = Allowance(served.novelty, served, panel, unit_gaussian, unit_gaussian)
    query = Query(np.zeros(2, int), served.schema.plan.model_time(np.array([125.0, 129.0])))
    still = Paths(Predicted(*np.zeros((4, 1, 2000, 2, 1))), np.zeros((2000, 2, 1)))
    errors = allowance.paths(query, still, rng).predicted.location.reshape(2000, 2)
    np.testing.assert_allclose(errors.std(0), 0.3 * 80, rtol=0.05)  # 41 lies 80 spreads above 1.
    assert np.corrcoef(errors.T)[0, 1] == pytest.approx(1)


@pytest.mark.parametrize(("own", "effect_squared"), [(1.0, 3.0), (4.0, 0.3**2 * 4)])
def test_the_error_is_the_distance_times_what_the_inputs_explain(model, own, effect_squared):
    def gaussian(variance):
        return Predicted(*np.array([1.0, 0.0, variance, 0.0])[:, None, None, None])

    schema, base = fitted_model(model).schema, getattr(fitted_model(model), "structural", fitted_model(model))
    panel = schema.panel(open_source(planned(3.0)).records)
    allowance = Allowance(fitted_model(model).novelty, base, panel, lambda _: gaussian(own), lambda _: gaussian(4.0))
    found = allowance.marginals(Query(np.zeros(1, int), schema.plan.model_time(np.array([129.0]))))
    assert found.variance.item() == pytest.approx(own + 4**2 * effect_squared, rel=1e-3)  # 3 lies 4 spreads above 1.


@may_warn(OUTSIDE_RANGE)
def test_only_bare_dynamics_widen_for_readings_outside_the_training_range(model):
    higher = planned(0.0).assign(y=lambda table: table.y + 10)
    with_it, without = spreads(model, higher, 122.0)
    excess = higher.y.iloc[119] - TABLE.y.max() if "alone" in model.summary()[:30] else 0
    assert np.sqrt(with_it**2 - without**2) == pytest.approx(excess, rel=0.2)


@may_warn(NO_SKILL)
def test_a_larger_dose_than_any_in_training_widens_what_follows_it():
    table = TABLE.assign(power=np.where(TIME % 20 == 5, 2.0, np.nan))
    model = ld.LatentODE(impulses="power", background=True, **NETWORKS).fit(table)
    assert np.ptp(spreads(model, table, 119.5)) == 0
    with_it, without = spreads(model, table.assign(power=table.power.mask(TIME == 105, 20.0)), 119.5)
    assert with_it > 2 * without
