"""`residuals`, `compare`, the summary of equations and error bars as the whole noise, against SciPy."""

import html
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import optimize, signal, stats

import latentdyn as ld
from support.doubts import NO_SKILL, PATTERNED_RESIDUALS, may_warn
from support.fitting import typed
from support.modules import Decay

TIME = np.linspace(0, 8, 30)
DECAY = "x' = -k * x; x(0) = a; a = 3; k = 0.2"


def curve(time, a, k):
    return a * np.exp(-k * time)


def noise(sd, seed=0):
    return np.random.default_rng(seed).normal(0, sd, len(TIME))


TABLE = pd.DataFrame({"time": TIME, "x": curve(TIME, 5, 0.4) + noise(0.2, 3)})
BARS = np.linspace(0.05, 0.4, 30)
BARRED = pd.DataFrame({"time": TIME, "x": curve(TIME, 5, 0.4) + 0.7 * noise(BARS, 3), "sd": BARS})


@pytest.fixture(scope="module")
def decay():
    return typed(DECAY, TABLE)


def test_residuals_are_those_of_least_squares_in_the_users_own_table(decay):
    misses = TABLE.x - curve(TIME, *optimize.curve_fit(curve, TIME, TABLE.x)[0])
    shuffled = TABLE.assign(note="kept", x=TABLE.x.mask(TIME == 0)).set_axis([f"r{k}" for k in range(30)]).sample(30)
    found = decay.residuals(shuffled)
    pd.testing.assert_frame_equal(found.drop(columns="x"), shuffled.drop(columns="x"))
    wanted = (misses / np.sqrt((misses**2).sum() / 28)).mask(TIME == 0)
    np.testing.assert_allclose(found.sort_values("time").x, wanted, atol=2e-3)


def test_with_heavy_tails_a_residual_is_still_the_miss_over_the_noise():
    table = TABLE.assign(x=TABLE.x + 4.0 * (TABLE.index == 9))
    model = typed(DECAY, table, likelihood="student")
    wanted = (table.x - curve(TIME, *model.parameters_.values())) / model.noise_.value.x
    np.testing.assert_allclose(model.residuals(table).x, wanted, atol=1e-3)


def test_residuals_come_back_as_a_long_table_a_series_or_a_grid(decay):
    wanted = decay.residuals(TABLE).x
    long = pd.concat(
        [TABLE.melt("time", var_name="channel"), pd.DataFrame({"time": [0.0], "channel": "u", "value": 7})]
    )
    np.testing.assert_allclose(decay.residuals(long).value, [*wanted, 7])
    np.testing.assert_allclose(decay.residuals(TABLE.set_index("time").x), wanted)
    grid = xr.DataArray(
        np.outer(TABLE.x, [1, np.nan]), {"time": TIME, "site": ["a", "b"]}, name="x", attrs={"units": "m"}
    )
    for found in (decay.residuals(grid), decay.residuals(grid.to_dataset()).x):
        assert (found.dims, found.attrs) == (("time", "site"), {})
        np.testing.assert_allclose(found, np.outer(wanted, [1, np.nan]))


@may_warn("first row has no start")
def test_counts_get_normal_scores_and_an_increment_without_a_start_gets_none():
    counts = np.random.default_rng(0).poisson(curve(TIME, 40, 0.4))
    model = typed(DECAY, TABLE.assign(x=counts), counts="x", likelihood="poisson")
    rate = curve(TIME, *model.parameters_.values())
    wanted = stats.norm.ppf(stats.poisson.cdf(counts, rate) - stats.poisson.pmf(counts, rate) / 2)
    np.testing.assert_allclose(model.residuals(TABLE.assign(x=counts)).x, wanted, atol=0.01)
    changes = typed("x' = a * exp(-k * t); x(0) = 0; a = 9; k = 0.2", TABLE, increments="x")
    assert changes.residuals(TABLE).x.isna().tolist() == [True] + 29 * [False]
    assert "29 readings" in changes.summary()


@pytest.mark.parametrize(
    "settings", [{"dynamics": "x' = -k * x; k = 1"}, {"dynamics": "discover"}, {"background": None}]
)
def test_with_process_noise_residuals_are_the_innovations(settings):
    shocks = np.random.default_rng(0).standard_normal(400)
    table = pd.DataFrame({"time": np.arange(400.0), "x": signal.lfilter([1], [1, -0.8], shocks)})
    kind = ld.LatentSDE if "k" in settings.get("dynamics", "") else ld.LatentODE
    found = kind(**settings).fit(table).residuals(table).x
    assert np.corrcoef(found[1:], shocks[1:])[0, 1] > 0.97
    assert found.std() == pytest.approx(1, abs=0.15)
    assert found.notna().all()


def test_a_found_law_without_process_noise_has_the_residuals_of_its_path():
    table = TABLE.assign(x=TABLE.x - 2)  # Readings of both signs get no log scale.
    law = ld.LatentODE(dynamics="discover").fit(table)
    path = law.latent(table).latent.values[0]
    np.testing.assert_allclose(path, curve(TIME, 5, 0.4) - 2, atol=0.2)
    spread = (table.x - path) / law.residuals(table).x  # A law's noise may have a part in proportion to the level.
    np.testing.assert_allclose(spread, np.sqrt(np.polyval(np.polyfit(path**2, spread**2, 1), path**2)), rtol=0.01)
    assert law.residuals(table).x.std() == pytest.approx(1, abs=0.15)


def test_the_residual_of_an_angle_goes_the_short_way_round():
    turns = np.random.default_rng(0).normal(0, 5, 300)
    table = pd.DataFrame({"time": np.arange(300.0), "heading": turns % 360})
    found = ld.LatentODE(angles="heading").fit(table).residuals(table).heading
    np.testing.assert_allclose(found[20:], turns[20:] / 5, atol=0.6)


@may_warn(NO_SKILL, PATTERNED_RESIDUALS)
def test_compare_gives_the_criteria_of_the_gaussian_likelihood(decay):
    straight = typed("x' = -k; x(0) = a; a = 3; k = 0.01", TABLE[::-1].assign(time=60 * TABLE.time))
    table = ld.compare({"line": straight, "decay": decay, "decay again": decay})
    assert table.index.tolist() == ["decay", "decay again", "line"]
    for name, fitted in {
        "line": np.polyval(np.polyfit(TIME, TABLE.x, 1), TIME),
        "decay": curve(TIME, *decay.parameters_.values()),
    }.items():
        likelihood = stats.norm.logpdf(TABLE.x, fitted, np.sqrt(((TABLE.x - fitted) ** 2).sum() / 28)).sum()
        wanted = [likelihood, 3, 6 - 2 * likelihood, 3 * np.log(30) - 2 * likelihood]
        np.testing.assert_allclose(table.loc[name, ["log_likelihood", "parameters", "aic", "bic"]], wanted, atol=0.01)
    np.testing.assert_allclose(table.weight, np.exp(-table.aic / 2) / np.exp(-table.aic / 2).sum())


def test_a_law_and_a_loaded_model_are_compared_too(decay, tmp_path):
    TABLE.to_csv(tmp_path / "table.csv", index=False, float_format="%.12g")
    typed(DECAY, tmp_path / "table.csv").save(tmp_path / "model.ldm")
    models = {
        "law": ld.LatentODE(dynamics="discover").fit(TABLE),
        "loaded": ld.load(tmp_path / "model.ldm"),
        "own": decay,
    }
    assert ld.compare(models).aic.to_dict() == pytest.approx({name: model.aic_ for name, model in models.items()})


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda model: typed(DECAY, TABLE[1:]), "one has 30 and the other 29"),
        (lambda model: typed(DECAY, TABLE.assign(x=TABLE.x + 1e-3 * (TIME == 8))), "values or units differ"),
        (lambda model: typed(DECAY, TABLE.assign(x=TABLE.x.to_numpy()[::-1])), "values or units differ"),
        (lambda model: typed(DECAY, TABLE, below={"x": TABLE.x.min()}), "values or units differ"),
        (lambda model: model.what_if(k=1), "comes from what_if"),
        (lambda model: ld.LatentODE(), "no fitted LatentODE"),
        (lambda model: ld.LatentODE(background=True, steps=1).fit(TABLE), "has no likelihood to compare"),
    ],
)
def test_compare_refuses_what_is_no_likelihood_of_the_same_readings(decay, other, message):
    with pytest.raises(ld.DataError, match=message):
        ld.compare({"one": decay, "other": other(decay)})


@may_warn(NO_SKILL)
def test_a_module_with_an_encoder_is_called_that_and_gets_a_remedy_that_works(decay, monkeypatch):
    monkeypatch.setattr("latentdyn.models.fields.stated.fit.MOST_UNKNOWNS", 0)
    encoded = ld.LatentODE(dynamics=Decay(), states=["x"], steps=2, members=1).fit(TABLE)
    assert "served: your own equations, trained with an encoder" in encoded.summary()
    for ask in (encoded.linearize, lambda: ld.compare({"one": decay, "other": encoded}), lambda: encoded.estimates_):
        with pytest.raises((ld.DataError, AttributeError), match="fit with initial= or positive=") as refusal:
            ask()
        assert "discover" not in str(refusal.value)

    direct = ld.LatentODE(dynamics=Decay(), states=["x"], initial={"x": 5}).fit(TABLE)
    assert direct.linearize().A.item() == pytest.approx(-0.4, rel=0.05)


@pytest.mark.parametrize("text", [DECAY, "discover"])
def test_the_summary_of_equations_has_their_fit_and_nothing_of_networks_or_seasons(text):
    model = ld.LatentODE(dynamics=text).fit(TABLE)
    summary, (name, estimate) = model.summary(), next(model.estimates_.iterrows())
    for wanted in (
        "d x/dt = -",
        f"{name} = {estimate.value:.5g} ± {estimate['std']:.2g} (95%: {estimate.lower:.4g} to {estimate.upper:.4g})",
        f"noise of x: {model.noise_.value.x:.3g}",
        "30 readings",
        f"log-likelihood {model.log_likelihood_:.2f}, AIC {model.aic_:.2f}",
    ):
        assert wanted in summary
    assert not re.search("seasonal|widened|small network", summary)
    assert model.describe().network_gain.isna().all()


def test_the_summary_says_that_a_remainder_adds_to_the_equations():
    assert "a small network adds to each rate" in typed(DECAY, TABLE, remainder=True).summary()


def test_a_changed_copy_says_so_and_claims_no_likelihood(decay):
    summary = decay.what_if(k=1).summary()
    assert "what_if has set k = 1" in summary
    assert "AIC" not in summary


@may_warn(PATTERNED_RESIDUALS)
def test_the_factor_of_widening_leads_back_to_the_errors_of_least_squares():
    table = TABLE.assign(x=curve(TIME, 5, 0.4) + 0.2 * np.sin(2 * TIME))
    model = typed(DECAY, table)
    factor = float(re.search(r"widened by a factor of ([\d.]+)", model.summary())[1])
    plain = np.sqrt(np.diag(optimize.curve_fit(curve, TIME, table.x)[1]))
    assert factor > 2
    np.testing.assert_allclose(model.estimates_["std"] / factor, plain, rtol=0.01)


def test_a_notebook_shows_the_summary_with_names_as_text():
    name = "<img src=x onerror=alert(1)>"
    model = typed(DECAY, TABLE.rename(columns={"x": name}), observes={name: "x"})
    for shown in (model._repr_html_(), model._repr_mimebundle_()["text/html"]):
        assert "<img" not in shown
        assert model.summary() in html.unescape(shown)
    assert "LatentODE" in ld.LatentODE()._repr_html_()


def test_error_bars_as_the_whole_noise_give_the_chi_square_fit(tmp_path):
    typed(DECAY, BARRED, errors={"x": "sd"}, likelihood="error_bars").save(tmp_path / "model.ldm")
    model = ld.load(tmp_path / "model.ldm")
    best, covariance = optimize.curve_fit(curve, TIME, BARRED.x, sigma=BARS, absolute_sigma=True)
    errors = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(
        model.estimates_[["value", "std", "upper"]].T, [best, errors, best + 1.96 * errors], 1e-3
    )
    assert model.aic_ == pytest.approx(4 - 2 * stats.norm.logpdf(BARRED.x, curve(TIME, *best), BARS).sum(), abs=1e-3)
    np.testing.assert_allclose(model.residuals(BARRED).x, (BARRED.x - curve(TIME, *best)) / BARS, atol=1e-3)
    assert model.noise_.value.x == 0
    assert "its error bars alone" in model.summary()


def test_error_bars_that_are_too_small_stay_the_whole_noise_with_a_warning():
    settings = {"errors": {"x": "sd"}, "likelihood": {"x": "error_bars"}}
    with pytest.warns(ld.LatentdynWarning, match="times as far as their error bars"):
        tight = typed(DECAY, BARRED.assign(sd=BARS / 4), **settings)
    np.testing.assert_allclose(
        4 * tight.estimates_["std"], typed(DECAY, BARRED, **settings).estimates_["std"], rtol=1e-3
    )
    wandering = typed(DECAY, BARRED.assign(sd=BARS / 4), kind=ld.LatentSDE, **settings)
    assert (
        wandering.diffusion_.value.x
        > 5 * typed(DECAY, BARRED.assign(sd=BARS / 4), kind=ld.LatentSDE, errors={"x": "sd"}).diffusion_.value.x
    )


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (TABLE, {}, "needs the error bars of 'x'"),
        (BARRED.assign(sd=BARRED.sd.mask(TIME == 8)), {"errors": {"x": "sd"}}, "at 8, has no positive error bar"),
        (BARRED, {"errors": {"x": "sd"}, "dynamics": None}, "is for your own equations"),
    ],
)
def test_the_whole_noise_needs_equations_and_every_error_bar(table, settings, message):
    with pytest.raises(ld.DataError, match=message):
        ld.LatentODE(**{"dynamics": DECAY, "likelihood": "error_bars"} | settings).fit(table)
