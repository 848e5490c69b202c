"""Classify whole series, beside two rivals: python examples/benchmarks/labels.py FOLDER [--static Age ...] [--auc]

The folder's `readings.csv.gz` has `series`, `time` and the channels. Its `labels.csv` has `series`, `label`, and
`train`, which is False for the test series. The score is the accuracy, or the area under the ROC curve.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import latentdyn as ld

GRID = 96  # points to which a series is interpolated
KERNELS = 400  # for each dilation


def summaries(readings):
    """Statistics (series, features) of each channel, over the whole series and over each half."""
    by_series = readings.groupby("series")
    is_late = readings.time > by_series.time.transform("max") / 2
    whole = by_series.agg(["first", "last", "min", "median", "max", "std", "count"]).drop(columns="time", level=0)
    halves = readings.groupby(["series", is_late.rename("late")]).mean().drop(columns="time").unstack()
    return np.hstack([whole, halves])


def on_a_grid(readings):
    """The standardised channels (series, channels, GRID). One that was never read is zero."""
    channels = readings.columns.drop(["series", "time"])
    standard = (readings[channels] - readings[channels].mean()) / readings[channels].std()
    curves = np.zeros((readings.series.nunique(), len(channels), GRID), np.float32)
    for number, (_, rows) in enumerate(standard.set_index(readings.time).groupby(readings.series.to_numpy())):
        grid = np.linspace(rows.index[0], rows.index[-1], GRID)
        for place, channel in enumerate(channels):
            seen = rows[channel].dropna()
            if len(seen):
                curves[number, place] = np.interp(grid, seen.index, seen)
    return torch.from_numpy(curves)


def random_convolutions(readings):
    """ROCKET's features (Dempster, Petitjean and Webb 2020): each response's maximum, and its share above zero."""
    curves = on_a_grid(readings)
    channels = curves.shape[1]
    torch.manual_seed(0)
    features = []
    for dilation in (1, 2, 4, 8):
        kernels = torch.randn(KERNELS, channels, 9)
        kernels -= kernels.mean(2, keepdim=True)
        kernels *= torch.rand(KERNELS, channels, 1) < 3 / channels  # Each reads about three channels.
        biases = torch.empty(KERNELS).uniform_(-1, 1)
        pooled = []
        for batch in curves.split(256):
            response = torch.conv1d(batch, kernels, biases, padding="same", dilation=dilation)
            pooled.append(torch.hstack([response.amax(2), (response > 0).float().mean(2)]))
        features.append(torch.vstack(pooled))
    return torch.hstack(features).numpy()


def score(classifier, test, truth, by_auc):
    if not by_auc:
        return accuracy_score(truth, classifier.predict(test))
    if hasattr(classifier, "predict_proba"):
        return roc_auc_score(truth, np.asarray(classifier.predict_proba(test))[:, 1])
    return roc_auc_score(truth, classifier.decision_function(test))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--static", nargs="+", default=[])
    parser.add_argument("--auc", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    table = pd.read_csv(arguments.folder / "readings.csv.gz").sort_values(["series", "time"])
    labels = pd.read_csv(arguments.folder / "labels.csv", index_col="series").sort_index()
    known = labels.label[labels.train]
    unknown = labels.label[~labels.train]

    in_training = table.series.isin(known.index)
    ours = ld.SeriesClassifier(static=arguments.static).fit(table[in_training], known)
    print(f"SeriesClassifier: {score(ours, table[~in_training], unknown, arguments.auc):.3f}", flush=True)

    trees = HistGradientBoostingClassifier(
        learning_rate=0.04, max_iter=250, max_depth=4, min_samples_leaf=5, max_features=0.2, random_state=0
    )
    ridge = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-1, 5, 13)))
    for features_of, rival in ((summaries, trees), (random_convolutions, ridge)):
        rows = features_of(table)
        rival.fit(rows[labels.train], known)
        print(f"{features_of.__name__}: {score(rival, rows[~labels.train], unknown, arguments.auc):.3f}", flush=True)
