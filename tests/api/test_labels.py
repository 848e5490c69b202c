"""`SeriesClassifier` and its learners."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.linear_model import Ridge as Reference
from sklearn.model_selection import GroupKFold, cross_val_score

import latentdyn as ld
from latentdyn.labels import learners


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
