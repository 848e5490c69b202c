import numpy as np
import pytest
from sklearn.datasets import load_digits, make_circles
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import latentdyn as ld
from latentdyn.solve import Solver


def test_rows_with_any_labels_and_a_constant_column():
    points, inner = make_circles(400, noise=0.05, factor=0.5, random_state=0)
    points = np.column_stack([points, np.ones(400)])
    labels = np.where(inner, "inner", "outer")
    model = ld.ODENetClassifier().fit(points[:300], labels[:300])
    assert model.score(points[300:], labels[300:]) > 0.97
    assert model.set_params(solver=Solver(rtol=1e-4, atol=1e-4)).score(points[300:], labels[300:]) > 0.97


def test_images():
    digits = load_digits()
    images = digits.images[:, None]
    model = ld.ODENetClassifier(width=32, steps=150, jitter=0.5).fit(images[:1400], digits.target[:1400])
    assert model.score(images[1400:], digits.target[1400:]) > 0.7
    with pytest.raises(ValueError, match="fitted shape"):
        model.predict(images[:2, :, :4])


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        (np.full((4, 2), np.nan), [0, 1, 0, 1], "NaN"),
        (np.eye(4), [1] * 4, "one class"),
        (np.ones((4, 3, 3)), [0, 1, 0, 1], "grey"),
    ],
)
def test_bad_input_is_named(features, labels, message):
    with pytest.raises(ValueError, match=message):
        ld.ODENetClassifier().fit(features, labels)


def test_both_estimators_work_in_a_pipeline_and_a_grid_search():
    points, labels = make_circles(120, noise=0.05, factor=0.5, random_state=0)
    pipeline = make_pipeline(StandardScaler(), ld.CNF(steps=2, stages=1, width=4), ld.ODENetClassifier())
    search = GridSearchCV(pipeline, {"odenetclassifier__steps": [1, 150]}, cv=2, refit=False).fit(points, labels)
    assert search.best_params_ == {"odenetclassifier__steps": 150}


@parametrize_with_checks([ld.ODENetClassifier(steps=25), ld.CNF(steps=2, stages=1, width=4)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_one_entry_error_does_not_wreck_the_classifier(rng):
    rows = rng.normal(size=(300, 2))
    spoiled = np.vstack([rows[:-1], [-9999, 0]])
    assert ld.ODENetClassifier(steps=100).fit(spoiled, rows[:, 0] > 0).score(rows, rows[:, 0] > 0) > 0.95
