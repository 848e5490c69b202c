"""Continue real measured trajectories from the first 40% and the first 63% of their time spans.

python examples/benchmarks/trajectories.py FOLDER

The folder's `records.csv` gives each record's `name` and its `formula`, which is one of `textbook_formulas.py`.
NAME.csv holds its `time` and its channels. Errors and losses are in units of each channel's standard deviation.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scores import MEDIAN, coverage, geometric_mean, pinball, quantiles_of
from textbook_formulas import FORMULAS

import latentdyn as ld

KNOWN_SHARES = (0.4, 0.63)


def by_formula(formula, past, future):
    """The values (future rows, channels) of the formula that is fitted to the past."""
    origin = past.index[0]
    length = past.index[-1] - origin
    curve = FORMULAS[formula]((past.index.to_numpy() - origin) / length, past.to_numpy())
    return curve((future.index.to_numpy() - origin) / length)


def scored(table, formula, share):
    cut = table.index[0] + share * (table.index[-1] - table.index[0])
    past = table[table.index <= cut]
    future = table[table.index > cut]
    truth = future.to_numpy()
    spread = table.to_numpy().std(0)

    began = time.process_time()
    model = ld.LatentODE(horizon=float(future.index[-1] - past.index[-1])).fit(past.reset_index())
    quantiles = quantiles_of(model.predict(past.reset_index(), future.index.to_numpy()), table.columns)
    seconds = time.process_time() - began

    def error(values):
        return np.sqrt(np.mean(((values - truth) / spread) ** 2))

    return {
        "rows": len(past),
        "error": error(quantiles[MEDIAN]),
        "formula": error(by_formula(formula, past, future)),
        "pinball": pinball(quantiles, truth, spread),
        "coverage": coverage(quantiles, truth),
        "seconds": seconds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore")
    rows = {}
    for record in pd.read_csv(folder / "records.csv").itertuples():
        readings = pd.read_csv(folder / f"{record.name}.csv", index_col="time")
        for share in KNOWN_SHARES:
            rows[record.name, share] = scored(readings, record.formula, share)
    results = pd.DataFrame(rows).T
    print(results.round(3).to_string())
    print(f"error over the formula's: {geometric_mean(results.error / results.formula):.2f}")
    print(f"the same at the median: {np.median(results.error / results.formula):.2f}")
    print(f"better than the formula: {np.sum(results.error < results.formula)} of {len(results)}")
    print(f"pinball loss: {geometric_mean(results.pinball):.3f}")
    print(f"coverage: {results.coverage.mean():.0%}, and under half in {np.mean(results.coverage < 0.5):.0%}")
    print(f"median CPU time: {results.seconds.median():.1f} s")
