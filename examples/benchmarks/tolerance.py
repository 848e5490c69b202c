"""A fitted model's error and cost against the solver's tolerance: python examples/benchmarks/tolerance.py"""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import latentdyn as ld
from latentdyn.solve import Solver

TOLERANCES = 10.0 ** -np.arange(1, 7)


def forecast(model, data, tolerance):
    result = model.set_params(solver=Solver(rtol=tolerance, atol=tolerance)).forecast(data, 3.8, every=0.019)
    return result.sel(statistic="mean").to_dataarray().values, result.evaluations


if __name__ == "__main__":
    warnings.simplefilter("ignore", ld.LatentdynWarning)
    train = ld.datasets.spirals(300)[0]
    given = ld.datasets.spirals(2, seed=1)[0]
    model = ld.LatentODE(horizon=1.9, background=False, members=1, steps=100, dtype="float64").fit(train)
    exact = forecast(model, given, 1e-8)[0]
    means, counts = zip(*(forecast(model, given, tolerance) for tolerance in TOLERANCES))
    errors = [np.abs(mean - exact).max() for mean in means]
    for row in zip(TOLERANCES, errors, counts):
        print("tolerance {:.0e}: error {:.1e}, {} evaluations".format(*row))
    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 2.8), layout="constrained")
    left.loglog(TOLERANCES, errors, "o-")
    left.set(xlabel="tolerance", ylabel="largest error of the mean")
    right.semilogx(TOLERANCES, counts, "o-")
    right.set(xlabel="tolerance", ylabel="evaluations", ylim=(0, None))
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/tolerance.png", dpi=80)
