"""Continue new units of a fleet, beside a ridge regression on their last three readings.

python examples/benchmarks/fleets.py cracks.csv --given 5 --ahead 5

The table has `series`, `time` and the channels, and its series are read at the same times. A third of the series are
new: the model sees their first `given` rows, and predicts the next `ahead`. Each third takes a turn. The score is the
mean distance of the medians from the readings, over that of the regression.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scores import MEDIAN, quantiles_of
from sklearn.linear_model import RidgeCV

import latentdyn as ld

KEYS = ["series", "time"]


def by_regression(known, new, given):
    """From readings (series, rows, channels) of the known and the new units, the new ones' rows after `given`."""

    def features(readings):
        latest = readings[:, given - 3 : given]
        return np.hstack([latest[:, -1], latest[:, 2] - latest[:, 1], latest[:, 1] - latest[:, 0]])

    targets = known[:, given:].reshape(len(known), -1)
    regression = RidgeCV(np.logspace(-6, 2, 9)).fit(features(known), targets)
    return regression.predict(features(new)).reshape(-1, known.shape[2])


def error_ratio(training, new, given, ahead):
    channels = training.columns.drop(KEYS)

    def first_rows(table):
        return (
            table.groupby("series").head(given + ahead)[channels].to_numpy().reshape(-1, given + ahead, len(channels))
        )

    shown = new.groupby("series").head(given)
    hidden = new.groupby("series").nth(slice(given, given + ahead))
    horizon = (hidden.groupby("series").time.max() - shown.groupby("series").time.max()).max()
    model = ld.LatentODE(horizon=float(horizon)).fit(training)
    ours = quantiles_of(model.predict(shown, hidden[KEYS]), channels)[MEDIAN]
    theirs = by_regression(first_rows(training), first_rows(new), given)
    distances = np.linalg.norm([ours, theirs] - hidden[channels].to_numpy(), axis=2).mean(1)
    return distances[0] / distances[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table")
    parser.add_argument("--given", type=int, required=True)
    parser.add_argument("--ahead", type=int, required=True)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    fleet = pd.read_csv(arguments.table)
    fleet = fleet.groupby("series").filter(lambda rows: len(rows) >= arguments.given + arguments.ahead)
    third = pd.factorize(fleet.series)[0] % 3
    for turn in range(3):
        ratio = error_ratio(fleet[third != turn], fleet[third == turn], arguments.given, arguments.ahead)
        print(f"third {turn + 1}: {ratio:.2f} of the regression's error", flush=True)
