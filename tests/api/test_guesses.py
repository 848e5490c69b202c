"""A recognised kind or bound yields to later readings, with a warning. A declared one holds."""

import numpy as np
import pandas as pd
import pytest

import latentdyn as ld


def series(*parts):
    values = np.concatenate(parts)
    return pd.DataFrame({"time": np.arange(len(values), dtype=float), "x": values})


def wander(rng, count=400):
    return np.sin(np.arange(count) / 9) + 0.3 * np.sin(np.arange(count) / 31) + rng.normal(0, 0.03, count)


def next_median(model, data):
    with pytest.warns(ld.LatentdynWarning, match="'x'"):
        return model.forecast(data, 1).x.sel(statistic="q50").item()


def test_a_mostly_dry_creek_is_followed_into_a_flood(quick, rng):
    dry = (wander(rng) - 0.6).clip(min=0)
    assert next_median(quick().fit(series(dry)), series(dry, rng.normal(8, 0.02, 30))) == pytest.approx(8, rel=0.2)


def test_a_guessed_top_gives_way_and_a_declared_one_does_not(quick, rng):
    capped = (95 + 8 * wander(rng)).clip(max=100)
    later = series(capped, rng.normal(104, 0.1, 30))
    guessed, declared = (quick(bounds=bounds).fit(series(capped)) for bounds in (None, {"x": (None, 100)}))
    assert next_median(guessed, later) == pytest.approx(104, abs=1)
    assert guessed.crossing(later, 3, above=102).x.values.ravel()[-1] > 0.9
    assert declared.forecast(later).x.drop_sel(statistic="std").max() <= 100


def test_a_tank_that_only_filled_in_training_may_fall(quick, rng):
    filling = np.cumsum(rng.gamma(2, 0.5, 300))
    later = series(filling, filling[-1] - np.cumsum(rng.gamma(2, 0.5, 40)))
    assert next_median(quick().fit(series(filling)), later) < later.x.iloc[-1]


def test_a_meter_that_drops_out_and_comes_back_was_not_reset(quick, rng):
    meter = series(5000 + np.cumsum(rng.gamma(2, 1, 400)))
    model = quick(horizon=5).fit(meter)
    dropped = meter.assign(x=meter.x.mask(meter.index.isin([390, 391]), 0))
    assert model.forecast(dropped).x.sel(statistic="q50")[-1] == pytest.approx(meter.x.iloc[-1] + 10, abs=4)


@pytest.mark.parametrize("kind", ["continuous", "mostly_zero", "total"])
def test_a_declared_bound_holds_whatever_the_kind(quick, rng, kind):
    data = series({"total": np.cumsum(rng.gamma(2, 1, 200))}.get(kind, wander(rng, 200).clip(min=0)))
    model = quick(kinds=kind, bounds={"x": (None, data.x.max())}, horizon=40).fit(data)
    assert model.sample(data, np.arange(200.0, 240), 200).x.max() <= data.x.max()


def test_bare_dynamics_far_outside_their_range_warn(quick, rng):
    swing = wander(rng)
    with pytest.warns(ld.LatentdynWarning, match="'x' lies near .* outside the fitted range"):
        quick(background=False).fit(series(swing)).forecast(series(swing + 3))


def test_sunshine_that_was_zero_every_night_stays_so(quick, rng):
    hours = np.arange(24 * 30)
    sun = (np.sin(2 * np.pi * (hours - 6) / 24) - 0.1).clip(min=0) * rng.uniform(0.2, 1, len(hours))
    data = pd.DataFrame({"time": pd.Timestamp("2024") + pd.to_timedelta(hours, "h"), "sun": sun})
    assert quick(horizon="24h").fit(data).sample(data, ["2024-02-01 00:00"], 500).sun.max() == 0
