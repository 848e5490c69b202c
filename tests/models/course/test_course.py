"""The course that many series share: it is used where it is known, and nowhere else."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import latentdyn as ld
from latentdyn.api.settings import fit_of, fitted_model
from latentdyn.data.sources import open_source
from latentdyn.models.course.chart import Chart, knots_of
from latentdyn.schema.schema import Schema
from support.doubts import NO_SKILL, UNCHECKED_LEAD, may_warn
from support.fitting import fit_only, structural

TIME = np.arange(12.0)
COURSE = 20 + np.array([0, 1, 4, 5, 5, 5, 6, 10, 11, 11, 10, 14])  # Growth comes in the same spurts for all.
WANDERING = 0.3


def plants(rng, count, course=COURSE):
    """Each is the course plus a random walk, so its best forecast is its last reading plus the course's rise."""
    values = course + rng.normal(0, 1, (count, 1)) + rng.normal(0, WANDERING, (count, len(TIME))).cumsum(1)
    return pd.DataFrame(
        {"series": np.arange(count).repeat(len(TIME)), "time": np.tile(TIME, count), "y": values.ravel()}
    )


def quickly(table):
    return fit_only(structural, ld.LatentODE(), table)


@pytest.fixture(scope="module")
def pair():
    """A fit to forty plants, and the same without the course."""
    model, without = (quickly(plants(np.random.default_rng(0), 40)) for _ in range(2))
    without._fitted = dataclasses.replace(fit_of(model), model=fitted_model(model).members[0])
    return model, without


def test_new_series_are_forecast_about_as_well_as_the_true_process_does(pair, rng):
    new = plants(rng, 200)
    found = pair[0].predict(new[new.time <= 5], [10.0]).y.sel(statistic=["q05", "q50", "q95"]).values[..., 0]
    last, truth = (new.y[new.time == time].to_numpy() for time in (5, 10))
    assert np.abs(found[1] - (last + COURSE[10] - COURSE[5])).mean() < 0.3
    assert 0.85 < np.mean((found[0] < truth) & (truth < found[2])) < 0.99
    assert np.mean(found[2] - found[0]) < 1.5 * 2 * 1.645 * WANDERING * np.sqrt(5)
    assert "from time 0 to 11, answers give" in pair[0].summary()


@pytest.mark.parametrize(
    ("shift", "factor", "asked"),
    [(0, 1, 12.5), (0, 3, 9.0), (-20, 1, 3.0)],
    ids=["beyond the chart", "a series unlike the others", "readings from before the chart"],
)
@may_warn(UNCHECKED_LEAD)
def test_where_the_course_is_not_known_it_has_no_part(pair, rng, shift, factor, asked):
    one = plants(rng, 1)[:6]
    one = one.assign(time=one.time + shift, y=one.y * factor)
    np.testing.assert_allclose(*(model.predict(one, [asked]).y for model in pair), rtol=1e-4)


def test_a_later_wild_reading_does_not_reach_a_forecast_from_an_earlier_origin(pair, rng):
    one = plants(rng, 1)
    wild = one.assign(y=one.y.where(one.time < 7, 90))
    found = [fitted_model(pair[0]).condition(panel_of(pair[0], table)) for table in (one, wild)]
    plan = fitted_model(pair[0]).schema.plan
    query = found[0].last_readings()._replace(origin=plan.model_time(np.array([5.0])))
    np.testing.assert_allclose(*(posterior.marginals(query).centre() for posterior in found))
    assert found[1].weights(found[1].last_readings())[1] == 0


def panel_of(model, table):
    return fitted_model(model).schema.panel(open_source(table).records)


def test_a_path_that_leaves_the_chart_keeps_its_rank(pair, rng):
    paths = pair[0].sample(plants(rng, 1)[:6], [11.0, 12.0], n=1000).y.values.reshape(1000, 2)
    assert np.corrcoef(paths.T)[0, 1] > 0.7


def test_the_mean_does_not_jump_when_the_largest_series_end(rng):
    size = np.linspace(0, 30, 16).repeat(12)
    table = plants(rng, 16).assign(y=np.tile(COURSE, 16) + size)
    records = open_source(table[(size < 15) | (table.time < 6)]).records
    schema = Schema.fit(records, ld.LatentODE(link="identity")._spec().columns)
    panel = schema.panel(records)
    mean = schema.channels[0].decode(Chart.fit(panel, knots_of(panel)).mean[:, 0])
    np.testing.assert_allclose(np.diff(mean), np.diff(COURSE), atol=0.4)  # Plain means fall by 8 at the time 6.


@pytest.mark.parametrize("side", ["<", ">"])
def test_the_chart_goes_on_beyond_a_limit_that_hides_most_readings(rng, side):
    truth = np.linspace(3, -0.7, 12) * (1 if side == "<" else -1)
    values = (truth + rng.normal(size=(400, 12))).ravel()
    is_hidden = values < 0 if side == "<" else values > 0
    table = plants(rng, 400).assign(y=np.where(is_hidden, side + "0", values.round(4).astype(str)))
    records = open_source(table).records
    schema = Schema.fit(records, ld.LatentODE(link="identity")._spec().columns)
    panel, channel = schema.panel(records), schema.channels[0]
    chart = Chart.fit(panel, knots_of(panel))
    np.testing.assert_allclose(channel.decode(chart.mean[:, 0]), truth, atol=0.2)
    np.testing.assert_allclose(channel.scale * chart.spread[:, 0], 1, atol=0.2)


@may_warn(NO_SKILL)
def test_series_that_share_no_course_get_none(rng):
    assert "a course that the series share: their mean does not change" in quickly(plants(rng, 40, 20)).summary()


def test_on_dates_the_other_series_do_not_give_the_future_away(rng):
    table = plants(rng, 40)
    model = quickly(table.assign(time=pd.Timestamp("2024") + pd.to_timedelta(table.time, "D")))
    assert "on dates it would be the future of the other series" in model.summary()
