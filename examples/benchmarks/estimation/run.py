"""Fit published equations from rough starts, beside CasADi and SciPy. It needs the `peers` extra.

python examples/benchmarks/estimation/run.py              # seven systems with simulated readings
python examples/benchmarks/estimation/run.py FOLDER...    # problems with real readings

A folder has `equations.txt` with the published values, `readings.csv`, and in `best.txt` the least known negative
log-likelihood. A start takes each published value times its own factor between 1/10 and 10. A fit has solved its
problem if SciPy finds its log-likelihood within 2 of the best. Times are median CPU-seconds, without any compiling.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from problem import REACH, Problem
from rivals import with_casadi, with_scipy
from simulated import PROBLEMS

import latentdyn as ld


def with_latentdyn(problem, start):
    published = problem.equations.published
    bounds = {name: (value / REACH, value * REACH) for name, value in published.items()}
    model = ld.LatentODE(dynamics=problem.equations.text_from(start), likelihood="gaussian", bounds=bounds)
    return model.fit(problem.table).estimates_.value[published.index].to_numpy()


def scored(method, problem, starts):
    """The share of the starts that a method solves, and its median time."""
    published = problem.equations.published.to_numpy()
    solved = []
    seconds = []
    for seed in range(starts):
        start = published * 10 ** np.random.default_rng(seed).uniform(-1, 1, len(published))
        began = time.process_time()
        try:
            found = method(problem, start)
        except ld.LatentdynError:
            found = start
        seconds.append(time.process_time() - began)
        solved.append(problem.misfit(found) < problem.best + 2)
    return {"solved": np.mean(solved), "seconds": np.median(seconds)}


if __name__ == "__main__":
    methods = {"latentdyn": with_latentdyn, "casadi": with_casadi, "scipy": with_scipy}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--starts", type=int, default=10)
    parser.add_argument("--methods", nargs="+", choices=methods, default=list(methods))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    problems = {folder.name: Problem.from_folder(folder) for folder in arguments.folders} or PROBLEMS
    for name in arguments.methods:
        scored(methods[name], PROBLEMS["predators"], starts=1)  # This compiles and loads what the method needs.
    rows = {
        (title, name): scored(methods[name], problem, arguments.starts)
        for title, problem in problems.items()
        for name in arguments.methods
    }
    table = pd.DataFrame(rows).T.unstack(sort=False)
    table.loc["all"] = [*table.solved.mean(), *np.exp(np.log(table.seconds).mean())]
    print(table.round(2).to_string())
