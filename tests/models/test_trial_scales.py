"""The trial fits owe the held-out rows nothing: no kind of reading, no scale and no cycle."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import latentdyn as ld
from latentdyn.api.settings import fitted_model
from latentdyn.data.panel import Query
from latentdyn.models.fields.discovered.sparse import SparseLaw
from latentdyn.models.neural.bases import OnStructural
from latentdyn.models.neural.fit import Networks
from latentdyn.models.select import select
from latentdyn.models.structural.fit import StructuralFit, fitted_structural
from latentdyn.models.trial_scales import SAME_CENTRE
from latentdyn.training.run import Run
from support.doubts import INTERRUPTED, NO_SKILL, may_warn
from support.fitting import training_of
from support.modules import Decay

STEP = np.arange(200.0)
ENDINGS = {  # what the last 60 of 200 rows go on to do, and what all rows then suggest of the channel
    "log scale": 30 * np.exp((STEP - 140) / 12),
    "at most 40": np.minimum(30 + (STEP - 140), 40),
    "": np.full(200, -500.0) + np.sin(STEP),
}


def forecast_of_trial(kind, training):
    """The trial fit's mean and mean plus a standard deviation, in the user's units, for the first held-out rows."""
    trial, rows = kind(training).fit_trial(), np.flatnonzero(training.held_out)[:20]
    predicted = trial.condition(training.earlier).marginals(Query(np.zeros(20, int), training.panel.time[rows]))
    centre, variance = predicted.centre(), (predicted.weight * predicted.variance).sum(0)
    return trial.schema.channels[0].decode(np.array([centre, centre + np.sqrt(variance)]))


@pytest.mark.parametrize("kind", [StructuralFit, SparseLaw])
@pytest.mark.parametrize("suggested", ENDINGS)
def test_a_trial_forecasts_the_same_whatever_the_held_out_rows_suggest(rng, kind, suggested):
    calm = (
        30 + 40 * np.exp(-STEP / 50) * (suggested != "at most 40") - 20 * np.exp(-STEP / 30) + rng.normal(0, 0.3, 200)
    )
    tables = (pd.DataFrame({"time": STEP, "y": np.where(STEP < 140, calm, end)}) for end in (calm, ENDINGS[suggested]))
    usual, changed = (training_of(table, horizon=20) for table in tables)
    assert (usual.schema.readings[0].describe(), changed.schema.readings[0].describe()) == ("", suggested)
    np.testing.assert_allclose(forecast_of_trial(kind, changed), forecast_of_trial(kind, usual), atol=0.003)


@pytest.mark.parametrize(("rows_on_a_log_scale", "link"), [(slice(0, None), "log"), (slice(140, None), "identity")])
def test_the_trials_link_is_the_likeliest_on_the_earlier_rows(rng, rows_on_a_log_scale, link):
    level, swing = 20 + STEP / 2, np.sin(2 * np.pi * STEP / 10) + rng.normal(0, 0.2, 200)
    size = np.full(200, 5.0)
    size[rows_on_a_log_scale] = 0.25 * level[rows_on_a_log_scale]
    training = training_of(pd.DataFrame({"time": STEP, "y": level + size * swing}), periods=[10])
    assert (training.trial_schema.channels[0].link, training.schema.channels[0].link) == (link, "log")


@pytest.mark.parametrize("earlier", ["on and off", "on a log scale", "at a ceiling"])
def test_held_out_readings_that_contradict_the_trials_guess_are_judged_as_they_were_read(rng, earlier):
    noise = rng.normal(size=200)
    first = {"on and off": noise > 0, "on a log scale": np.exp(noise), "at a ceiling": noise.clip(max=0.5)}[earlier]
    table = pd.DataFrame({"time": STEP, "y": np.where(STEP < 140, first, 3 * noise)})
    training = training_of(table)
    cells = StructuralFit(training).fit_trial().held_out(training.forward)
    ((_, channel, _, observed),) = cells.by_channel()
    np.testing.assert_allclose(channel.reading(observed), table.y[cells.row], atol=1e-4)
    assert channel.spread == pytest.approx(table.y.std(), rel=0.05)


def test_no_figures_are_called_held_out_if_a_sensor_was_first_read_in_those_rows(rng):
    table = pd.DataFrame({"time": STEP, "old": rng.normal(size=200), "new": rng.normal(50, 1, 200)})
    assert "held-out error" in ld.LatentODE().fit(table.assign(new=table.new.where(STEP > 100))).summary()
    assert "no held-out figures" in ld.LatentODE().fit(table.assign(new=table.new.where(STEP > 160))).summary()


@may_warn(NO_SKILL)
def test_no_figures_are_called_held_out_where_equations_took_their_scales_from_all_rows(rng, monkeypatch):
    monkeypatch.setattr("latentdyn.models.fields.stated.fit.MOST_UNKNOWNS", 0)  # So an encoder is trained.
    table = pd.DataFrame({"time": STEP[:40], "y": np.exp(-STEP[:40] / 20) + rng.normal(0, 0.01, 40)})
    model = ld.LatentODE(dynamics=Decay(), states=["y"], steps=2, members=1).fit(table)
    assert "no held-out figures" in model.summary()


def test_sharp_lines_that_begin_in_the_held_out_rows_are_unknown_to_the_trial_fit(rng):
    time = np.arange(1000.0)
    changed = np.where(time < 700, np.sin(time / 5), 4 * np.sin(time / 2)) + rng.normal(0, 0.1, 1000)
    training = training_of(pd.DataFrame({"time": time, "y": changed}))
    assert training.schema.plan.periods
    assert not StructuralFit(training).fit_trial().schema.plan.periods


def test_the_trial_fits_measure_sharp_lines_on_the_earlier_rows_alone(rng):
    time, noise = np.arange(1000.0), rng.normal(0, 0.1, 1000)
    tide = np.sin(2 * np.pi * time / 12.42) + 0.5 * np.sin(2 * np.pi * time / 11.6) + noise
    trials, served = [], []
    for later in (rng.normal(0, 0.5, 1000), rng.normal(0, 0.5, 1000)):
        training = training_of(pd.DataFrame({"time": time, "y": tide + later * (time >= 700)}))
        trials.append(np.array(training.trial_schema.plan.periods) * training.schema.plan.unit)
        served.append(np.array(training.schema.plan.periods) * training.schema.plan.unit)
    np.testing.assert_allclose(trials[0], [11.6, 12.42], atol=0.002)
    assert np.ptp(trials, axis=0).max() < 1e-5 < 1e-4 < np.ptp(served, axis=0).max()


def test_a_cycle_that_begins_in_the_held_out_rows_is_unknown_to_the_trial_fit(rng):
    time = np.arange(100.0)
    changed = np.where(time < 70, np.sin(time / 2), 4 * np.sin(time)) + rng.normal(0, 0.1, 100)
    trial = StructuralFit(training_of(pd.DataFrame({"time": time, "y": changed}))).fit_trial()
    cycle = max(part.period for part in trial.structural_process.marginals[0].components if part.kind == "cycle")
    assert cycle * trial.schema.plan.unit == pytest.approx(4 * np.pi, rel=0.02)


@pytest.mark.parametrize(
    ("late_rise", "trial_periods", "is_member"),
    [(0.6, [], True), (1.3, [], True), (8.0, [], False), (0.6, [7.0], False)],
)
def test_the_trial_network_is_served_only_where_all_rows_agree_with_its_scales_and_cycles(
    rng, late_rise, trial_periods, is_member
):
    time = np.arange(2400.0)
    table = pd.DataFrame({"time": time, "y": rng.normal(0, 1, 2400) + late_rise * (time >= 2100)})
    training = training_of(table, background=True, steps=2, members=2)
    plan = dataclasses.replace(training.trial_schema.plan, periods=trial_periods)
    training = dataclasses.replace(training, trial_schema=dataclasses.replace(training.trial_schema, plan=plan))
    networks = Networks(training, OnStructural())
    model = select([networks]).result.model
    assert (networks.trial in networks.runs) == is_member
    assert len(model.ensemble.members) == 2
    scaled_by = table.y[:2100] if late_rise < 1 else table.y
    assert model.schema.channels[0].centre == pytest.approx(scaled_by.mean(), abs=0.005)


def test_the_served_structural_model_starts_afresh_where_the_trial_had_other_scales(rng):
    time = np.arange(2400.0)
    table = pd.DataFrame({"time": time, "y": rng.normal(0, 1, 2400) + rng.normal(0, 9 * (time >= 2100)).cumsum()})
    training = training_of(table)
    models = StructuralFit(training).fit_all(), fitted_structural(training.schema, training.panel, None)
    served, fresh = (model.structural_process.misfits(training.panel, training.schema.plan).sum() for model in models)
    assert served == pytest.approx(fresh, abs=0.01)


@may_warn(NO_SKILL)
@pytest.mark.usefixtures("unshared_fits")
def test_a_trial_that_is_no_member_is_trained_all_the_same_and_resumed_exactly(rng, tmp_path, monkeypatch):
    table = pd.DataFrame({"time": STEP, "y": np.sin(STEP / 2) + 3 * (STEP >= 190) + rng.normal(0, 0.05, 200)})
    settings, take_step = {"background": False, "steps": 40, "members": 1, "horizon": 6}, Run.take_step
    whole = ld.LatentODE(**settings).fit(table)
    assert training_of(table, **settings).trial_distance > SAME_CENTRE

    def until_step_30(run):
        if run.step == 30:
            raise SystemExit
        take_step(run)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Run, "take_step", until_step_30)
        ld.LatentODE(**settings, checkpoint=tmp_path / "state").fit(table)
    resumed = ld.LatentODE(**settings, checkpoint=tmp_path / "state").fit(table)
    assert resumed.forecast(table).equals(whole.forecast(table))
    assert resumed.validation_ == whole.validation_


@may_warn(INTERRUPTED)
def test_ctrl_c_before_any_member_serves_the_trial_with_its_own_schema(rng, tmp_path, monkeypatch):
    def ctrl_c(*_):
        raise KeyboardInterrupt

    time = np.arange(1000.0)
    tide = np.sin(2 * np.pi * time / 12.42) + np.sin(2 * np.pi * time / 11.2)
    table = pd.DataFrame({"time": time, "y": tide + rng.normal(0, np.where(time < 875, 0.1, 100))})
    assert not training_of(table, background=True).schema.plan.periods  # The late noise hides the two lines.
    monkeypatch.setattr(Networks, "_add_runs", ctrl_c)
    model = ld.LatentODE(background=True, steps=2).fit(table)
    model.save(tmp_path / "model.ldm")
    assert model.interrupted_
    assert len(fitted_model(model).schema.plan.periods) == 2
    assert ld.load(tmp_path / "model.ldm").forecast(table).equals(model.forecast(table))
