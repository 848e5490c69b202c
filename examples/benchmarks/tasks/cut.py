"""Cut a task from a clean CSV file with a column `time`, and a column `series` if it holds several.

python examples/benchmarks/tasks/cut.py FILE FOLDER --split 2005-01-15 --history 7D --horizon 24h --stride 17h
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from task import KEY, read


def windows(record, split, history, horizon, stride, after):
    """The test windows of one long record, each as a series, with the `origin` after which its readings are hidden."""
    count = int((record.time.max() - split - horizon - after) / stride) + 1
    return pd.concat(
        record[record.time.between(origin - history, origin + horizon + after, "right")].assign(series=k, origin=origin)
        for k, origin in enumerate(split + k * stride for k in range(count))
    ).reset_index(drop=True)


def cut(table, args):
    """The tables `train`, `given` and `hidden`. Thinning spares the hidden readings."""
    rng = np.random.default_rng(0)
    dated = table.time.dtype.kind == "M"
    instant, length = (pd.Timestamp, pd.Timedelta) if dated else (float, float)
    split = instant(args.split)
    horizon = length(args.horizon)
    channels = [name for name in table if name not in KEY + args.inputs + args.static]
    table = table.assign(**{f"kept {name}": rng.random(len(table)) < args.keep for name in channels})
    if args.test_series:
        tested = table.series.isin(rng.choice(table.series.unique(), args.test_series, replace=False))
        train = table[~tested]
        test = table[tested].assign(origin=split)
    else:
        spans = length(args.history), horizon, length(args.stride), length(args.after or 0)
        train = table[table.time <= split]
        test = windows(table, split, *spans)
    during = test.time.between(test.origin, test.origin + horizon, "right")
    down = pd.factorize(test.series)[0] % len(channels)
    hide = pd.DataFrame({name: during & ((down == k) | (not args.outage)) for k, name in enumerate(channels)})
    hidden = test[KEY].join(test[channels].where(hide))
    given = test.assign(**test[channels].mask(hide))
    if not (args.after or args.outage):
        given = given[given.time <= given.origin + horizon]
    train, given = (
        own[KEY + args.inputs + args.static].assign(**{name: own[name].where(own[f"kept {name}"]) for name in channels})
        for own in (train, given)
    )
    return {"train": train, "given": given, "hidden": hidden}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--split", required=True, help="the end of training, or with --test-series of what is given")
    parser.add_argument("--horizon", required=True, help="the length of what is hidden")
    parser.add_argument("--test-series", type=int, help="hold out so many whole series, and not a record's end")
    parser.add_argument("--history", help="the length of what is given before each hidden stretch of a record")
    parser.add_argument("--stride", help="from one hidden stretch to the next")
    parser.add_argument("--after", help="the length of what is given after it, to make it a gap")
    parser.add_argument("--outage", action="store_true", help="hide one channel at a time, each in turn")
    parser.add_argument("--keep", type=float, default=1.0, help="the share of the readings that is kept")
    for role in ("counts", "inputs", "static"):
        parser.add_argument(f"--{role}", nargs="+", default=[])
    args = parser.parse_args()
    if not args.test_series and not (args.history and args.stride):
        parser.error("give --test-series, or --history and --stride")
    table = read(args.file)
    args.folder.mkdir(parents=True, exist_ok=True)
    for name, part in cut(table if "series" in table else table.assign(series="all"), args).items():
        part.dropna(how="all", subset=part.columns.drop(KEY)).to_csv(args.folder / f"{name}.csv.gz", index=False)
    roles = {role: getattr(args, role) for role in ("counts", "inputs", "static") if getattr(args, role)}
    (args.folder / "task.json").write_text(json.dumps({"horizon": args.horizon, **roles}))
