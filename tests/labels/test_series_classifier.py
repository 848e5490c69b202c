"""`SeriesClassifier` and its learners."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special
from sklearn.linear_model import Ridge as Reference
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.utils import shuffle

import latentdyn as ld
from latentdyn.labels import learners, views
from support.doubts import may_warn


def gestures(count, seed):
    """Series whose label is the pace of a wave, and a covariate that says nothing."""
    rng = np.random.default_rng(seed)
    labels = pd.Series(np.resize(["slow", "quick", "still"], count), [f"g{k}" for k in rng.permutation(count)])
    time, pace = np.sort(rng.uniform(0, 10, (count, 30)), 1), labels.map({"slow": 1, "quick": 2, "still": 0}).to_numpy()
    wave = np.sin(pace[:, None] * time + rng.uniform(0, 6, (count, 1))) + rng.normal(0, 0.1, time.shape)
    columns = {"series": labels.index.repeat(30), "time": time.ravel(), "x": wave.ravel()}
    return pd.DataFrame(columns).assign(hand=rng.choice(["left", "right"], count).repeat(30)), labels


@pytest.mark.parametrize("steps", [None, 120])
def test_new_series_get_their_labels_in_their_order_also_after_loading(steps, tmp_path):
    (table, labels), (new, truth) = gestures(60, 0), gestures(45, 1)
    model = ld.SeriesClassifier(static="hand", steps=steps).fit(table, labels.sort_index())
    assert (model.predict(new) == truth).mean() > 0.93
    assert model.validation_.get("ODE-RNN", 0) < 0.8 * np.log(3) and ("ODE-RNN" in model.validation_) == bool(steps)
    model.save(tmp_path / "model.ldm")
    np.testing.assert_allclose(ld.load(tmp_path / "model.ldm").predict_proba(new), model.predict_proba(new), rtol=1e-5)


def test_labels_that_mean_nothing_get_no_confidence(rng):
    table, labels = gestures(90, 0)
    chances = ld.SeriesClassifier().fit(table, rng.permutation(labels)).predict_proba(gestures(30, 1)[0])
    assert chances.max(1).mean() < 0.5


def test_cross_validation_takes_a_label_for_each_row():
    table, labels = gestures(60, 0)
    scores = cross_val_score(
        ld.SeriesClassifier(), table, table.series.map(labels), groups=table.series, cv=GroupKFold(2)
    )
    assert scores.mean() > 0.85


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda labels: labels.drop("g3"), "'g3' has no label"),
        (lambda labels: labels.mask(labels.index == "g3"), "'g3' has no label"),
        (lambda labels: labels.rename({"g3": "h3"}), "'h3', which"),
        (lambda labels: labels.str[:0], "two classes"),
        (lambda labels: labels.to_numpy()[1:], "11 labels"),
    ],
)
def test_faulty_labels_are_named(change, message):
    table, labels = gestures(12, 0)
    with pytest.raises(ld.DataError, match=message):
        ld.SeriesClassifier().fit(table, change(labels))


Y = pd.Series(np.arange(24) % 2, name="label")
LEVELS = np.random.default_rng(0).normal(size=(24, 20, 1)) + 3 * Y.to_numpy()[:, None, None]


@pytest.mark.parametrize(
    "form",
    [
        lambda values: values,
        lambda values: (np.arange(20), values),
        lambda values: list(values),
        lambda values: [pd.DataFrame({"time": range(20), "x0": rows[:, 0]}) for rows in values],
        lambda values: xr.DataArray(values[..., 0], {"time": range(20)}, ("case", "time")),
    ],
    ids=["array", "pair", "list", "tables", "grid"],
)
def test_shuffled_labels_go_by_position_beside_series_without_names(form):
    values, labels = shuffle(LEVELS, Y, random_state=0)
    model = ld.SeriesClassifier().fit(form(values), labels)
    np.testing.assert_array_equal(model.predict(LEVELS), Y)
    assert model.score(form(values[:9]), labels[:9]) == 1


def as_table(values):
    series, time = np.indices(values.shape[:2])
    return pd.DataFrame({"series": series.ravel(), "time": time.ravel(), "x": values.ravel()})


def test_shuffled_labels_go_by_name_beside_series_that_are_numbered_in_the_data():
    grid = xr.DataArray(LEVELS[..., 0], {"case": range(24), "time": range(20)})
    for data, labels in ((as_table(LEVELS), shuffle(Y, random_state=0)), (grid, Y[::-1]), (LEVELS, dict(Y[::-1]))):
        np.testing.assert_array_equal(ld.SeriesClassifier().fit(data, labels).predict(data), Y)


@pytest.mark.parametrize(
    "labels",
    [lambda table: table.label, lambda table: Y.to_numpy(), lambda table: table.label.map({0: "well", 1: "ill"})],
    ids=["column", "values", "renamed"],
)
def test_the_labels_own_column_is_not_learned_from(labels, rng):
    table = as_table(rng.normal(size=(24, 20))).assign(label=Y.repeat(20).to_numpy())
    model = ld.SeriesClassifier().fit(table, labels(table))
    np.testing.assert_array_equal(model.predict_proba(table), model.predict_proba(table.drop(columns="label")))
    assert model.validation_["model"] > 0.5


def test_a_column_that_may_be_the_labels_code_must_be_declared(rng):
    table = as_table(rng.normal(size=(24, 20))).assign(dose=10 * Y.repeat(20).to_numpy())
    with pytest.raises(ld.DataError, match=r"'dose'.* drop it.*static="):
        ld.SeriesClassifier().fit(table, Y)
    assert ld.SeriesClassifier(static="dose").fit(table, Y).score(table, Y) == 1
    with pytest.raises(ld.DataError, match="'dose' holds the labels themselves"):
        ld.SeriesClassifier(static="dose").fit(table, table.dose)


def hums(rng, rates, rows, noise=0.3):
    phase = np.multiply.outer(rates, np.arange(rows)) + rng.uniform(0, 7, (len(rates), 1))
    return (np.sin(phase) + rng.normal(0, noise, phase.shape))[..., None]


def bumps(rng, rows):
    peak = np.where(Y, 0.35, 0.6)[:, None] + rng.normal(0, 0.03, (24, 1))
    return (np.exp(-(((np.linspace(0, 1, rows) - peak) / 0.1) ** 2)) + rng.normal(0, 0.05, (24, rows)))[..., None]


def test_fast_signals_are_told_apart(rng):
    def records():
        return hums(rng, np.where(Y, 0.9, 0.7) * rng.uniform(0.92, 1.08, 24), 1500)

    assert ld.SeriesClassifier().fit(records(), Y).score(records(), Y) == 1


def test_a_fast_signal_leaves_no_slow_alias_in_a_curve(rng):
    slow = np.sin(np.linspace(0, 6, 3801))
    fast = np.sin(2 * np.pi * 0.1002 * np.arange(3801))  # Every 40th reading of it makes a slow wave.
    panel = SimpleNamespace(offsets=np.array([0, 3801]), time=np.arange(3801.0), values=(slow + fast)[:, None])
    np.testing.assert_allclose(views.curves(panel, 192)[0, 0], slow[::40], atol=0.05)


@pytest.mark.parametrize("rows", [20, 45, 200])
def test_series_of_another_length_get_their_labels(rows, rng):
    model = ld.SeriesClassifier().fit(hums(rng, np.where(Y, 0.8, 0.5), 60), Y)
    with pytest.warns(ld.LatentdynWarning, match="24 series are shorter or longer"):
        assert model.score(hums(rng, np.where(Y, 0.8, 0.5), rows), Y) > 0.9


@pytest.mark.parametrize(("rows", "kept"), [(120, 120), (60, 30)], ids=["slow", "opening"])
@may_warn("shorter or longer than")
def test_a_gesture_at_another_speed_or_cut_short_gets_its_label(rows, kept, rng):
    assert ld.SeriesClassifier().fit(bumps(rng, 60), Y).score(bumps(rng, rows)[:, :kept], Y) > 0.85


@may_warn("shorter or longer than")
def test_a_fast_gesture_that_resembles_the_opening_of_another_gets_no_more_confidence_than_is_due(rng):
    chances = ld.SeriesClassifier().fit(bumps(rng, 60), Y).predict_proba(bumps(rng, 40))
    assert chances.max(1).mean() < np.mean(chances.argmax(1) == Y) + 0.1


@pytest.mark.parametrize("rows", [2, 12, 30])
@may_warn("shorter or longer than")
def test_a_part_that_lacks_the_evidence_gets_no_confidence(rows, rng):
    labels = np.arange(80) % 2
    values = rng.normal(size=(2, 80, 60, 1))
    values[:, :, 55:, 0] += np.where(labels, 3, -3)[:, None]
    model = ld.SeriesClassifier().fit(values[0], labels)
    assert model.score(values[1], labels) > 0.95
    assert model.predict_proba(values[1, :, :rows]).max(1).mean() < 0.65


def test_a_feature_that_barely_varied_does_not_outvote_the_others(rng):
    labels = np.arange(40) % 2
    ridge, _ = learners.Ridge.fit(np.column_stack([labels + rng.normal(0, 0.2, 40), rng.normal(0, 0.001, 40)]), labels)
    assert ridge.scores(np.array([[0, 9], [0, -9], [1, 9], [1, -9]])).argmax(1).tolist() == [0, 0, 1, 1]


def test_the_ridges_held_out_scores_are_those_of_leaving_one_out(rng):
    features, labels = rng.normal(size=(20, 6)), np.arange(20) % 2
    features = (features + labels[:, None] - (features + labels[:, None]).mean(0)) / (features + labels[:, None]).std(0)
    ridge, held_out = learners.Ridge.fit(features, labels)
    fits = {penalty: Reference(penalty) for penalty in 6 * np.logspace(-4, 2, 13)}
    chosen = min(
        fits.values(), key=lambda fit: np.abs(fit.fit(features, labels - 0.5).coef_ - ridge.weights[:, 1]).sum()
    )
    assert held_out[0, 1] == pytest.approx(
        chosen.fit(features[1:], labels[1:] - 0.5).predict(features[:1])[0], rel=0.01
    )


def test_boosted_trees_and_the_stack_give_the_true_chances(rng, monkeypatch):
    monkeypatch.setattr(learners, "TREES", 60)
    features = rng.normal(size=(3000, 2))
    truth = special.expit(2 * features[:, 0] - 1)
    labels = 1 * (rng.random(3000) < truth)
    trees, held_out = learners.Trees.fit(features, labels, 0)
    stack = learners.Stack.fit(np.array([held_out, rng.normal(size=(3000, 2))]), labels)
    assert np.abs(stack.chances(np.array([trees.scores(features), 0 * held_out]))[:, 1] - truth).mean() < 0.04
