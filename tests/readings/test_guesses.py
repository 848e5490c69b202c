"""A recognised kind or bound yields to later readings, with a warning. A declared one holds."""

import numpy as np
import pandas as pd
import pytest

import latentdyn as ld
from latentdyn.data.cadence import is_logged_on_change
from latentdyn.readings import Column, Declared, fit_reading
from support.doubts import NO_SKILL, UNCHECKED_LEAD, may_warn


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


@may_warn(UNCHECKED_LEAD, "beyond its declared bounds", "in training, but is not")
def test_a_guessed_top_gives_way_and_a_declared_one_does_not(quick, rng):
    capped = (95 + 8 * wander(rng)).clip(max=100)
    later = series(capped, rng.normal(104, 0.1, 30))
    guessed, declared = (quick(bounds=bounds).fit(series(capped)) for bounds in (None, {"x": (None, 100)}))
    assert next_median(guessed, later) == pytest.approx(104, abs=1)
    assert guessed.crossing(later, 3, above=102).x.values.ravel()[-1] > 0.9
    assert declared.forecast(later).x.drop_sel(statistic="std").max() <= 100


@may_warn(NO_SKILL)
def test_a_tank_that_only_filled_in_training_may_fall(quick, rng):
    filling = np.cumsum(rng.gamma(2, 0.5, 300))
    later = series(filling, filling[-1] - np.cumsum(rng.gamma(2, 0.5, 40)))
    assert next_median(quick().fit(series(filling)), later) < later.x.iloc[-1]


@may_warn("are taken as gaps")
def test_a_meter_that_drops_out_and_comes_back_was_not_reset(quick, rng):
    meter = series(5000 + np.cumsum(rng.gamma(2, 1, 400)))
    model = quick(horizon=5).fit(meter)
    dropped = meter.assign(x=meter.x.mask(meter.index.isin([390, 391]), 0))
    assert model.forecast(dropped).x.sel(statistic="q50")[-1] == pytest.approx(meter.x.iloc[-1] + 10, abs=4)


@pytest.mark.parametrize("kind", ["continuous", "mostly_zero", "total"])
@may_warn(UNCHECKED_LEAD)
def test_a_declared_bound_holds_whatever_the_kind(quick, rng, kind):
    data = series({"total": np.cumsum(rng.gamma(2, 1, 200))}.get(kind, wander(rng, 200).clip(min=0)))
    model = quick(kinds=kind, bounds={"x": (None, data.x.max())}, horizon=40).fit(data)
    assert model.sample(data, np.arange(200.0, 240), 200).x.max() <= data.x.max()


@may_warn(NO_SKILL, UNCHECKED_LEAD)
def test_bare_dynamics_far_outside_their_range_warn(quick, rng):
    swing = wander(rng)
    with pytest.warns(ld.LatentdynWarning, match="'x' lies near .* outside the fitted range"):
        quick(background=False).fit(series(swing)).forecast(series(swing + 3))


def test_sunshine_that_was_zero_every_night_stays_so(quick, rng):
    hours = np.arange(24 * 30)
    sun = (np.sin(2 * np.pi * (hours - 6) / 24) - 0.1).clip(min=0) * rng.uniform(0.2, 1, len(hours))
    data = pd.DataFrame({"time": pd.Timestamp("2024") + pd.to_timedelta(hours, "h"), "sun": sun})
    assert quick(horizon="24h").fit(data).sample(data, ["2024-02-01 00:00"], 500).sun.max() == 0


def kind_of(values, name="x", **attributes):
    column = Column(
        name, np.asarray(values, float), np.zeros(len(values), int), np.arange(len(values)), attributes=attributes
    )
    return fit_reading(column, Declared())


ON = np.arange(400) // 20 % 2


@pytest.mark.parametrize(("low", "high", "noise"), [(8, 340, 2), (0, 350, 0), (0, 360, 0), (-170, 170, 2), (3, 355, 1)])
def test_two_levels_near_the_ends_of_a_turn_are_no_angle(rng, low, high, noise):
    assert kind_of(np.where(ON, high, low) + rng.normal(0, noise, 400) * (ON | bool(low))).kind != "angle"


@pytest.mark.parametrize("step", [0.1, 10, 22.5])
@pytest.mark.parametrize("middle", [0, 20, -20])
def test_a_direction_of_any_name_that_passes_north_is_an_angle(rng, step, middle):
    assert kind_of((rng.normal(middle, 25, 400) / step).round() * step % 360).kind == "angle"


def test_a_unit_or_a_name_settles_what_the_jumps_leave_open(rng):
    north, swinging = rng.normal(0, 15, 400) % 360, np.where(ON, 340, 8) + rng.normal(0, 2, 400)
    assert kind_of(north, units="W").kind == kind_of(swinging, "direct_power").kind == "continuous"
    assert kind_of(swinging, units="degrees").kind == kind_of(swinging, "WindDir").kind == "angle"
    assert kind_of(rng.uniform(100, 200, 400), "wind_direction").kind == "continuous"


@may_warn(NO_SKILL)
def test_a_heater_is_forecast_in_watts(rng):
    data = series(np.where(ON, 340, 8) + rng.normal(0, 2, 400))
    result = ld.LatentODE(horizon=40).fit(data).forecast(data).x
    assert (result.sel(statistic="q05") < result.sel(statistic="q95")).all()
    assert result.sel(statistic="mean").mean() == pytest.approx(174, abs=15)


def test_a_guessed_angle_that_leaves_its_turn_is_pointed_out(rng):
    north = series(rng.normal(0, 15, 200) % 360)
    with pytest.warns(ld.LatentdynWarning, match="taken for an angle in training, but reads 500"):
        ld.LatentODE().fit(north).forecast(series(north.x, [500.0]))


def test_a_growth_that_only_rises_gets_its_log_scale_and_a_meter_does_not(rng):
    growth, meter = kind_of(100 * np.exp(np.cumsum(rng.gamma(4, 0.01, 90)))), kind_of(np.cumsum(rng.gamma(4, 1, 90)))
    assert [(reading.kind, reading.link) for reading in (growth, meter)] == [("total", "log"), ("total", "identity")]


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: np.arange(400) / 9 + rng.normal(0, 0.2, 400),
        lambda rng: (np.arange(400) % 24) * 1.5 + 1 + rng.uniform(0, 0.1, 400),
        lambda rng: rng.integers(1, 6, 400),
        lambda rng: (50 + 9 * wander(rng)).round(),
        lambda rng: np.where(rng.random(400) < 0.5, 0, rng.normal(0, 1, 400)),
        lambda rng: 1 + ON,
    ],
    ids=["noisy trend", "daily sawtooth", "grades", "rounded swing", "signed with zeros", "one or two"],
)
def test_look_alikes_of_totals_bounds_zeros_and_switches_stay_plain(make, rng):
    assert kind_of(make(rng)).kind == "continuous"


def test_readings_on_a_beat_or_of_fine_values_are_not_logged_on_change(rng):
    uneven, levels = np.cumsum(rng.exponential(1, 200)), np.arange(200) % 4
    pairs = [(uneven, levels), (np.arange(200.0), levels), (uneven, rng.normal(size=200)), (uneven, levels // 2)]
    assert [is_logged_on_change(*pair) for pair in pairs] == [True, False, False, False]


def test_a_column_that_is_read_once_late_in_each_series_is_no_covariate(rng):
    table = pd.DataFrame({"series": np.arange(60) // 10, "time": np.arange(60) % 10, "x": rng.normal(size=60)})
    table = table.assign(weight=table.series.where(table.time == 0), harvest=table.series.where(table.time == 9))
    assert list(ld.LatentODE().fit(table).describe().index) == ["x", "harvest"]
