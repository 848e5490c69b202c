"""Test negative log-likelihood of `CNF` on a table, beside Gaussian mixtures and zuko's spline flow.

    python examples/benchmarks/density.py quakes.csv --columns lat,long,depth [--peers]

Every fifth row is held out, and columns are standardised on the rest.
"""

import argparse
import copy
import time

import numpy as np
import pandas as pd
import torch
from sklearn.mixture import GaussianMixture

import latentdyn as ld


def mixture(train, test):
    sizes = [k for k in (2, 4, 8, 12, 16, 32, 64) if 20 * k < len(train)]
    fits = [GaussianMixture(k, random_state=0).fit(train) for k in sizes]
    return -min(fits, key=lambda fit: fit.bic(train)).score(test)


def spline_flow(train, test, steps=4000):
    import zuko

    torch.manual_seed(0)
    flow = zuko.flows.NSF(train.shape[1], transforms=5, hidden_features=(64, 64))
    rows = torch.tensor(train, dtype=torch.float32)[torch.randperm(len(train))]
    held = rows[: len(rows) // 10]
    rows = rows[len(rows) // 10 :]
    optimizer = torch.optim.AdamW(flow.parameters(), 2e-3)
    best = (np.inf, flow)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps):
        optimizer.zero_grad()
        (-flow().log_prob(rows[torch.randint(len(rows), (256,))]).mean()).backward()
        optimizer.step()
        schedule.step()
        if step % 50 == 49 and (score := -flow().log_prob(held).mean().item()) < best[0]:
            best = (score, copy.deepcopy(flow))
    return -best[1]().log_prob(torch.tensor(test, dtype=torch.float32)).mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--columns", help="default: every numeric column")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--peers", action="store_true", help="needs the 'peers' extra")
    args = parser.parse_args()
    table = pd.read_csv(args.table)
    values = (table[args.columns.split(",")] if args.columns else table.select_dtypes("number")).to_numpy(float)
    held = np.arange(len(values)) % 5 == 0
    values = (values - values[~held].mean(0)) / values[~held].std(0)
    methods = {"CNF": lambda train, test: -ld.CNF(steps=args.steps).fit(train).score(test)}
    if args.peers:
        methods |= {"Gaussian mixture by BIC": mixture, "zuko NSF": spline_flow}
    for name, method in methods.items():
        start = time.perf_counter()
        score = method(values[~held], values[held])
        print(f"{name:24} NLL {score:.3f}  {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
