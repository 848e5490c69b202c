"""What users of other neural ODE libraries trip over."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import latentdyn as ld
from support.doubts import NO_SKILL, OUTSIDE_RANGE, UNCHECKED_LEAD, may_warn


def values(result):
    return result.to_dataarray().values


@may_warn(NO_SKILL)
def test_epoch_seconds_one_second_apart_stay_apart(quick):
    seconds = np.arange(200.0)
    data = pd.DataFrame({"time": 1.7e9 + seconds, "x": np.sin(seconds / 2)})
    result = quick().fit(data).forecast(data, 6)
    np.testing.assert_array_equal(result.time, 1.7e9 + np.arange(200, 206))
    np.testing.assert_allclose(result.x.sel(statistic="mean"), np.sin(np.arange(200, 206) / 2), atol=0.1)


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(("scale", "shift"), [(1 / 3600, 0), (1, 1.8e9)])
@may_warn(NO_SKILL)
def test_the_unit_and_origin_of_time_do_not_matter(quick, waves, scale, shift, background):
    waves = waves.assign(time=(waves.time * 1024).round() / 1024)  # Training magnifies what the shift would round.
    moved = waves.assign(time=waves.time * scale + shift)
    first, second = (quick(steps=20, background=background).fit(data).forecast(data) for data in (waves, moved))
    np.testing.assert_allclose(values(second), values(first), atol=0.02)


@may_warn(OUTSIDE_RANGE, UNCHECKED_LEAD)
def test_a_value_depends_on_neither_batch_mates_nor_other_queries(model, waves):
    own = waves[waves.series == "s3"]
    strangers = waves.assign(series="x" + waves.series, time=40 * waves.time - 100, b=-waves.b)
    times = np.array([-1.0, 5.0, 13.3])
    alone = np.concatenate([values(model.predict(own, [time])) for time in times], -1)
    beside = model.predict(pd.concat([strangers, own]), np.append(np.linspace(-3, 20, 97), times)).sel(series=["s3"])
    np.testing.assert_allclose(values(beside)[..., -3:], alone, atol=2e-4)


def test_queries_come_back_in_the_order_asked(model, waves):
    result = model.predict(waves, [5, 4, 4, -1])
    assert result.time.values.tolist() == [5, 4, 4, -1]
    rounding = {"atol": 2e-4, "rtol": 2e-5}  # of float32; one channel lies near 50
    np.testing.assert_allclose(values(result), values(model.predict(waves, [-1, 4, 5]))[..., [2, 1, 1, 0]], **rounding)
    table = pd.DataFrame({"series": ["s2", "s0", "s2"], "time": [5, -1, 4]})
    np.testing.assert_allclose(
        values(model.predict(waves, table)), values(result)[..., [2, 0, 2], [0, 3, 1]], **rounding
    )


def test_a_reading_after_the_origin_does_not_change_a_forecast(model, waves):
    changed = waves.assign(a=waves.a.mask(waves.time > 6, 99))
    xr.testing.assert_identical(model.forecast(changed, 3, origin=6), model.forecast(waves, 3, origin=6))


def test_a_forecast_starts_at_each_series_last_reading(model, waves):
    result = model.forecast(waves, 2, every=0.5)
    assert result.a.dims == ("statistic", "series", "lead")
    np.testing.assert_allclose(result.time[:, 0], waves.groupby("series", sort=False).time.max() + 0.5)


def test_awkward_data_give_a_finite_fit_in_the_users_units(waves, rng):
    data = pd.concat([waves, waves[:20], pd.DataFrame({"series": ["lone"], "time": [3.0], "a": [0.5]})]).sample(
        frac=1, random_state=0
    )
    data = data.assign(empty=np.nan, constant=7.0, pressure=101_325 + rng.normal(0, 2, len(data)))
    with pytest.warns(ld.LatentdynWarning, match="no readings in .'empty'"):
        result = ld.LatentODE(steps=10, members=1).fit(data).forecast(data)
    assert np.isfinite(values(result)).all()
    np.testing.assert_allclose(result.constant.sel(statistic="mean"), 7, atol=1e-2)
    np.testing.assert_allclose(result.pressure.sel(statistic="mean"), 101_325, atol=5)


@pytest.mark.parametrize("settings", [{"steps": 30}, {"steps": 250, "background": False}])
@may_warn(NO_SKILL, UNCHECKED_LEAD)
def test_a_sine_keeps_its_amplitude_with_no_horizon_given(rng, settings):
    time = np.sort(rng.uniform(0, 14, 280))
    data = (time, np.sin(2 * np.pi * time) + rng.normal(0, 0.1, 280))
    result = ld.LatentODE(members=1, **settings).fit(data).forecast(data, 4).x0.sel(statistic="mean")
    assert np.abs(result - np.sin(2 * np.pi * result.time)).max() < 0.3


@may_warn(NO_SKILL)
def test_the_papers_elbo_learns_to_reconstruct(waves):
    model = ld.LatentODE(objective="elbo", encoder="rnn", steps=150).fit(waves)
    assert np.nanstd(model.predict(waves).a.sel(statistic="mean") - waves.a.values) < 0.5 * waves.a.std()


def test_the_prior_gives_new_series_like_the_data(model):
    paths = model.sample(at=np.linspace(0, 4, 9), n=200)
    assert paths.b.dims == ("sample", "time")
    assert paths.b.mean() == pytest.approx(50, abs=3)
    assert paths.b.std("sample").min() > 1


@may_warn(NO_SKILL)
@pytest.mark.usefixtures("unshared_fits")
def test_a_seed_fixes_the_result_and_global_state_is_left_alone(quick, waves, capsys):
    def state():
        return random.getstate(), str(np.random.get_state()), torch.get_rng_state().tolist(), torch.get_num_threads()  # noqa: NPY002

    before = state()
    first, again, other = (
        quick(seed=seed, members=2, background=False).fit(waves[:100]).sample(waves, [13.0], 3) for seed in (1, 1, 2)
    )
    xr.testing.assert_identical(first, again)
    assert not first.equals(other)
    assert state() == before
    assert capsys.readouterr() == ("", "")


def test_scores_prefer_the_data_to_their_shuffle(model, waves):
    assert model.score(waves) > model.score(waves.assign(b=waves.b.values[::-1])) + 0.2


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda d: d.assign(a=np.nan, b=np.nan), {}, "no channel with readings"),
        (lambda d: d.groupby("series").head(1), {}, "two different times"),
        (lambda d: d.assign(b=d.b.mask(d.index == 30, np.inf)), {}, "'b'.*'s1'.*infinite"),
        (lambda d: d.assign(n=np.arange(300) % 5 - 1), {"counts": "n"}, "'n'.*negative count"),
        (lambda d: d, {"counts": "b"}, "'b'.*whole number"),
        (lambda d: d, {"targets": ["c"]}, "no column 'c'"),
        (lambda d: d, {"targets": "a", "inputs": "a"}, "another role"),
        (lambda d: d, {"horizon": "24h"}, "plain number"),
        (lambda d: d, {"link": "log"}, "'a' has negative"),
        (lambda d: d, {"steps": 0}, "steps"),
    ],
)
def test_unusable_data_and_settings_are_named(waves, change, settings, message):
    with pytest.raises(ld.DataError, match=message):
        ld.LatentODE(**settings).fit(change(waves))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m, d: m.forecast(d.drop(columns="b")), "no column 'b'"),
        (lambda m, d: m.predict(d, pd.DataFrame({"series": ["nobody"], "time": [1]})), "'nobody'"),
        (lambda m, d: m.predict(d, [np.nan]), "missing or infinite"),
        (lambda m, d: m.forecast(d, 1e12), "shorten the horizon"),
        (lambda m, d: m.forecast(d, 10, every=1e-9), "over the limit"),
        (lambda m, d: m.sample(d, [1.0], n=10**9), "over the limit"),
        (lambda m, d: m.forecast(d, quantiles=[5, 95]), "between 0 and 1"),
        (lambda m, d: m.forecast(d.assign(time=pd.to_datetime(d.time, unit="h"))), "numbers"),
    ],
)
def test_unanswerable_questions_are_refused_quickly(model, waves, ask, message):
    with pytest.raises(ld.DataError, match=message):
        ask(model, waves)


def test_a_stray_date_in_1970_and_a_million_years_do_no_harm(quick, record):
    data = pd.concat([pd.DataFrame({"level": [10.0]}, pd.to_datetime(["1970-01-01"]).rename("time")), record])
    model = quick().fit(data)
    assert (
        np.abs(model.predict(data, ["1970-01-02", "2000-01-01", "2024-04-10"]).level.sel(statistic="mean") - 10).max()
        < 15
    )
    with pytest.raises(ld.DataError, match="shorten the horizon"):
        model.forecast(data, "1000000y")
