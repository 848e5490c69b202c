"""Every way of asking a model gives the same distribution, whatever else is asked with it."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import latentdyn as ld
from latentdyn.api.settings import fitted_model
from latentdyn.data.sources import open_source
from latentdyn.splits.split import Kind, Questions, Windows, scoring
from latentdyn.splits.validation import Validation
from support.doubts import NO_SKILL, UNCHECKED_LEAD, may_warn
from support.modules import equations

TIMES = [0.5, 2.0, 5.0, 6.5, 11.3, 12.0, 17.9, 21.0, 23.5]


@pytest.fixture(scope="module")
def dosed():
    """Four subjects with a dose every five hours, up to a time beyond their readings."""
    rng, time = np.random.default_rng(0), np.arange(25.0)
    dose = np.where(time % 5 == 0, rng.uniform(1, 3, (4, 25)), 0)
    level = signal.lfilter([0, np.exp(-0.3)], [1, -np.exp(-0.3)], dose) + rng.normal(0, 0.03, (4, 25))
    columns = {"x": np.where(time < 19, level, np.nan), "dose": np.where(dose, dose, np.nan)}
    keys = {"series": np.arange(4).repeat(25), "time": np.tile(time, 4)}
    return pd.DataFrame(keys | {name: values.ravel() for name, values in columns.items()})


NETWORKS = {"steps": 4, "members": 1}
OWN = {"dynamics": equations(lambda p, x, dose: [dose - p.rate * x], rate=0.5), "states": ["x"]}
KINDS = {
    "bare": ld.LatentODE(**NETWORKS, background=False),
    "on the background": ld.LatentODE(**NETWORKS, background=True),
    "elbo": ld.LatentODE(**NETWORKS, objective="elbo"),
    "sde": ld.LatentSDE(**NETWORKS, background=False),
    "equations": ld.LatentODE(**OWN),
    "process noise": ld.LatentSDE(**OWN),
}


@pytest.fixture(scope="module", params=KINDS)
@may_warn(NO_SKILL)
def any_model(request, dosed):
    return KINDS[request.param].set_params(impulses="dose", horizon=6).fit(dosed)


@pytest.fixture(scope="module")
def all_answers(any_model, dosed):
    return any_model.predict(dosed, TIMES).x


@settings(max_examples=5)
@given(asked=st.lists(st.sampled_from(TIMES), min_size=1, max_size=3, unique=True), series=st.integers(0, 3))
def test_an_answer_does_not_depend_on_which_other_times_or_series_are_asked(
    any_model, all_answers, dosed, asked, series
):
    among_all = all_answers.sel(series=series, time=asked)
    np.testing.assert_allclose(
        any_model.predict(dosed[dosed.series == series], asked).x.squeeze("series"), among_all, atol=1e-3
    )


def test_the_quantiles_of_many_samples_are_those_of_predict(any_model, dosed):
    one, at = dosed[dosed.series == 1], [6.5, 19.5, 23.5]
    quantiles, paths = any_model.predict(one, at).x, any_model.sample(one, at, 3000).x
    below = [(paths <= quantiles.sel(statistic=name)).mean("sample").values.ravel() for name in ("q05", "q50", "q95")]
    np.testing.assert_allclose(below, np.repeat([[0.05], [0.5], [0.95]], 3, 1), atol=0.05)


def test_doses_before_the_first_time_asked_count(dosed):
    model = ld.LatentODE(**OWN, impulses="dose", initial={"x": 0}).fit(dosed.assign(x=dosed.x.where(dosed.time > 11)))
    doses = dosed[(dosed.series == 0) & dosed.dose.notna()]
    median = model.predict(dosed[dosed.series == 0], [22.0]).x.sel(statistic="q50").item()
    assert (model.parameters_["rate"], median) == pytest.approx(
        (0.3, doses.dose @ np.exp(0.3 * (doses.time - 22))), rel=0.03
    )


def test_settings_that_a_route_does_not_use_are_named(dosed):
    with pytest.warns(ld.LatentdynWarning, match="members=, steps= had no effect"):
        ld.LatentODE(**OWN, **NETWORKS, impulses="dose").fit(dosed)


@may_warn(UNCHECKED_LEAD)
def test_validation_scores_what_predict_serves(model, waves):
    fitted = fitted_model(model)
    panel, reach = fitted.schema.panel(open_source(waves).records), fitted.ensemble.design.reach
    windows = Windows.spanning(panel, np.array([0]), np.array([15]), reach.before, reach.after)
    windows, rows = windows._replace(after=np.full_like(windows.after, -1)), np.arange(15, 25)
    split = scoring(panel, windows, Questions.about(panel, 0 * rows, 0 * rows + 14, Kind.AHEAD, rows))
    cells = fitted.held_out(Validation(panel, fitted.schema.plan, [split]))
    served = model.predict(waves[:15], waves.time[15:25].values).sel(statistic="q50").squeeze()
    errors = [
        np.abs(served[channel.name].values - waves[channel.name][15:25]) / channel.spread for channel in cells.channels
    ]
    assert cells.errors().mean() == pytest.approx(np.nanmean(errors), rel=1e-4)


def test_sampled_paths_are_as_rough_as_the_record_and_their_means_as_uncertain(quick, rng):
    keep, lead = np.exp(-1 / 10), np.arange(1, 31)
    level = signal.lfilter([np.sqrt(1 - keep**2)], [1, -keep], rng.standard_normal(6000))
    paths = quick(horizon=30, likelihood="gaussian").fit(level).sample(level, 5999.0 + lead, 1000).x0.values
    covariance = keep ** np.abs(lead[:, None] - lead) - keep ** (lead[:, None] + lead)
    assert np.abs(np.diff(paths)).mean() == pytest.approx(np.abs(np.diff(level)).mean(), rel=0.1)
    assert paths.mean(1).std() == pytest.approx(np.sqrt(covariance.mean()), rel=0.12)


def test_samples_of_different_series_are_independent_across_calls(model, waves):
    first, second = (model.sample(waves[waves.series == name], [13.0], 1000).a.values.ravel() for name in ("s0", "s1"))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


def test_a_lazy_forecast_belongs_to_the_fit_that_made_it(quick, rng):
    data = xr.Dataset({"x": (("station", "time"), rng.normal(0, 1, (4, 40)))}, {"time": np.arange(40.0)})
    model = quick(horizon=3, steps=1).fit(data)
    lazy, eager = model.forecast(data.chunk(station=2)), model.forecast(data)
    model.fit(50 + 10 * data)
    xr.testing.assert_allclose(lazy.compute(), eager, atol=1e-3)
