"""Learners on features. Each gives scores (series, classes) of its training series as if it had not seen them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special
from sklearn.ensemble import ExtraTreesClassifier, GradientBoostingClassifier
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import StratifiedKFold

Array = np.ndarray
TREES = 300  # rounds of boosting
BOOSTING_RATE = 0.04  # the share of each tree that is added
LEARNER_FOLDS = 5  # of the cross-validation that weighs the learners
MANY_SERIES = 500  # With fewer, boosted trees and a network that learns from the labels alone lose.
STACK_PRIOR = 0.01  # the precision of the prior on the weight of a view whose scores have the spread 1


@dataclass(frozen=True)
class Ridge:
    """A regression of the classes' indicators. Its penalty and its held-out scores come from leaving one out.

    Attributes:
        centre: (features,) their means.
        weights: (features, classes).
        extent: (2, features) the lowest and the highest offset from the `centre` in training. A new series is held
            within them, because a feature that barely varied would else decide alone. A file of format 4 has none.
    """

    centre: Array
    weights: Array
    extent: Array | None = None

    @classmethod
    def fit(cls, features: Array, labels: Array) -> tuple["Ridge", Array]:
        """A missing feature counts as its mean."""
        centre = _means(features)
        offsets = np.nan_to_num(features - centre).astype(float)
        scale = offsets.std(0) + 1e-3
        targets = np.eye(labels.max() + 1)[labels]
        targets -= targets.mean(0)
        penalties = features.shape[1] * np.logspace(-4, 2, 13)
        ridge = RidgeCV(penalties, scoring="neg_mean_squared_error", store_cv_results=True)
        ridge.fit(offsets / scale, targets)
        held_out = ridge.cv_results_[..., np.argmin(np.abs(penalties - ridge.alpha_))]
        return cls(centre, (ridge.coef_ / scale).T, np.array([offsets.min(0), offsets.max(0)])), held_out

    def scores(self, features: Array) -> Array:
        """Those (series, classes) of new series."""
        offsets = np.nan_to_num(features - self.centre)
        return (offsets if self.extent is None else offsets.clip(*self.extent)) @ self.weights

    def novelty(self, features: Array) -> Array:
        """How far (series,) the features lie outside their `extent` on average: in its widths, and at most 1 each."""
        if self.extent is None:
            return np.zeros(len(features))
        offsets = np.nan_to_num(features - self.centre)
        width = np.ptp(self.extent, axis=0)
        varied = width > 1e-6
        beyond = np.abs(offsets - offsets.clip(*self.extent))[:, varied] / width[varied]
        return beyond.clip(max=1).sum(1) / max(varied.sum(), 1)


@dataclass(frozen=True)
class Trees:
    """Trees end to end from their `roots`, whose leaves' `values` (nodes, classes) add up.

    Attributes:
        children: (nodes, 2) left and right; -1 at a leaf.
        feature: (nodes,) that a node compares with its `threshold`. A missing one counts as its `centre`.
        boosted: Whether the sums are scores, and not chances.
    """

    centre: Array
    roots: Array
    children: Array
    feature: Array
    threshold: Array
    values: Array
    boosted: bool

    @classmethod
    def fit(cls, features: Array, labels: Array, seed: int) -> tuple["Trees", Array]:
        """Boosted trees for many series of two classes, and else extremely randomised ones."""
        centre = _means(features)
        features = np.where(np.isnan(features), centre, features)
        if boosted := len(labels) >= MANY_SERIES and labels.max() == 1 and np.bincount(labels).min() >= LEARNER_FOLDS:
            trees, held_out = _boosted(features, labels, seed)
        else:
            trees, held_out = _bagged(features, labels, seed)
        roots = np.cumsum([0, *(tree.node_count for tree, _ in trees)])[:-1]
        pairs = (np.column_stack([tree.children_left, tree.children_right]) for tree, _ in trees)
        children = np.vstack([np.where(pair < 0, -1, pair + root) for pair, root in zip(pairs, roots)]).astype(np.int32)
        feature, threshold = (
            np.hstack([getattr(tree, name) for tree, _ in trees]) for name in ("feature", "threshold")
        )
        values = np.vstack([tree.value[:, 0] * weight for tree, weight in trees]).astype(np.float32)
        return cls(centre, roots, children, feature.astype(np.int32), threshold, values, bool(boosted)), held_out

    def __post_init__(self) -> None:
        if ((self.children >= 0) & (self.children <= np.arange(len(self.children))[:, None])).any():
            raise ValueError("its trees have loops")

    def scores(self, features: Array) -> Array:
        """Those (series, classes) of new series."""
        features = np.where(np.isnan(features), self.centre, features).astype(np.float32)
        node = np.tile(self.roots, (len(features), 1))
        each = np.arange(len(features))[:, None]
        while (inner := self.children[node, 0] >= 0).any():
            side = features[each, self.feature[node].clip(min=0)] > self.threshold[node]
            node = np.where(inner, self.children[node, side.astype(int)], node)
        sums = self.values[node].sum(1)
        return sums if self.boosted else _logs(sums)


def _bagged(features: Array, labels: Array, seed: int) -> tuple[list[tuple[Any, Array]], Array]:
    """Trees, each with the weights of its values. A series is held out of those whose bootstrap sample lacks it."""
    forest = ExtraTreesClassifier(TREES, criterion="entropy", min_samples_leaf=1 + len(labels) // 800, max_features=0.2)
    forest.set_params(bootstrap=True, oob_score=True, random_state=seed).fit(features, labels)
    return [(member.tree_, np.array(1 / TREES)) for member in forest.estimators_], _logs(forest.oob_decision_function_)


def _boosted(features: Array, labels: Array, seed: int) -> tuple[list[tuple[Any, Array]], Array]:
    """Likewise the trees of one boosted model for each fold."""
    trees = []
    held_out = np.empty((len(labels), 2))
    sides = np.array([-0.5, 0.5])
    for known, new in StratifiedKFold(LEARNER_FOLDS, shuffle=True, random_state=seed).split(features, labels):
        model = GradientBoostingClassifier(
            n_estimators=TREES, learning_rate=BOOSTING_RATE, max_depth=4, max_features="sqrt"
        )
        model.set_params(init="zero", subsample=0.6, min_samples_leaf=10, random_state=seed)
        held_out[new] = model.fit(features[known], labels[known]).decision_function(features[new])[:, None] * sides
        trees += [(member.tree_, sides * BOOSTING_RATE / LEARNER_FOLDS) for member in model.estimators_[:, 0]]
    return trees, held_out


def _means(features: Array) -> Array:
    return np.nansum(features, 0) / (~np.isnan(features)).sum(0).clip(min=1)


def _logs(chances: Array) -> Array:
    return np.log(chances + 0.02 / chances.shape[1])


@dataclass(frozen=True)
class Stack:
    """Chances from the views' scores: a softmax of their sum with `weights` (views,), plus `biases` (classes,)."""

    weights: Array
    biases: Array

    @classmethod
    def fit(cls, scores: Array, labels: Array) -> "Stack":
        """From held-out `scores` (views, series, classes). As in Platt's method, no label is taken as quite sure."""
        views, _, classes = scores.shape
        spread = (scores - scores.mean(2, keepdims=True)).std((1, 2)) + 1e-9
        doubt = 1 / (np.bincount(labels)[labels, None] + classes)
        targets = np.eye(classes)[labels] * (1 - classes * doubt) + doubt

        def cost(point: Array) -> tuple[float, Array]:
            logs = special.log_softmax(np.tensordot(point[:views] / spread, scores, 1) + point[views:], 1)
            miss = np.exp(logs) - targets
            away = point[:views] - point[:views].mean()
            gradient = np.append(np.tensordot(scores, miss) / spread + away, miss.sum(0)) + STACK_PRIOR * point
            return (away @ away + STACK_PRIOR * point @ point) / 2 - (targets * logs).sum(), gradient

        bounds = [(0, None)] * views + [(None, None)] * classes
        point = optimize.minimize(cost, np.zeros(views + classes), jac=True, bounds=bounds).x
        return cls(point[:views] / spread, point[views:])

    def chances(self, scores: Array) -> Array:
        """Those (series, classes) for `scores` (views, series, classes)."""
        return special.softmax(np.tensordot(self.weights, scores, 1) + self.biases, 1)
