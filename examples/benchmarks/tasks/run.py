"""Score latentdyn or a rival on tasks, as CSV: python examples/benchmarks/tasks/run.py FOLDER... [--method M]"""

import argparse
import importlib
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from task import KEY, LEVELS, Task, read

RIVALS = {
    "last": "tabular",
    "trees": "tabular",
    "gp": "gp",
    "coupled": "coupled",
    "driven": "driven",
    "recurrent": "recurrent",
    "chronos2": "pretrained",
    "ets": "classical",
    "arima": "classical",
    "theta": "classical",
    "mstl": "classical",
}
MEASURES = ["pinball", "rmse", "raw_rmse", "ranged_mse", "cover90", "fit_seconds"]


def command(*words):
    """Run latentdyn in a process of its own, and give the CPU time that it took."""
    before = sum(os.times()[2:4])
    subprocess.run([sys.executable, "-P", "-m", "latentdyn", *words], check=True, stdout=sys.stderr)
    return sum(os.times()[2:4]) - before


def ours(task, flags, scratch):
    """The prediction and the fit's CPU time. The command sees only the series and times of the hidden values."""
    flags = ["--time", "time", "--series", "series", "--horizon", task.meta["horizon"], *flags]
    for role in {"counts", "inputs", "static"} & task.meta.keys():
        flags += [f"--{role}", ",".join(task.meta[role])]
    train, given, at, model, out = (scratch / name for name in "t.csv g.csv a.csv m.ldm o.csv".split())
    for table, path in ((task.train, train), (task.given, given), (task.hidden[KEY], at)):
        table.to_csv(path, index=False)
    seconds = command("fit", train, "-o", model, *flags)
    command("predict", model, given, "--at", at, "--quantiles", ",".join(map(str, LEVELS)), "-o", out)
    return read(out), seconds


def report(task, method, seed, prediction, seconds=None):
    scores = pd.Series({**task.score(prediction), "fit_seconds": seconds}, MEASURES, float).round(4)
    print(task.folder.name, method, seed, *scores, sep=",", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--method", choices=["latentdyn", *RIVALS], default="latentdyn")
    parser.add_argument("--seeds", nargs="+", default=["0"], help="for latentdyn; the rivals have fixed seeds")
    parser.add_argument("--fit", default="", help="more flags for `latentdyn fit`, as in --fit=--thorough")
    args = parser.parse_args()
    print("task", "method", "seed", *MEASURES, sep=",")
    for task in map(Task, args.folders):
        if args.method != "latentdyn":
            rival = getattr(importlib.import_module(f"rivals.{RIVALS[args.method]}"), args.method)
            report(task, args.method, "", rival(task))
            continue
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as scratch:
                report(task, args.method, seed, *ours(task, ["--seed", seed, *shlex.split(args.fit)], Path(scratch)))
