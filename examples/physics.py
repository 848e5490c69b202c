"""Fit Lotka-Volterra's rates, then learn a term that the equations lack and name it by sparse regression.

python examples/physics.py [--steps N] [--seeds 0 1 2]
"""

import argparse
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from scipy.integrate import solve_ivp

import latentdyn as ld

TRUTH = {"birth": 1.1, "predation": 0.04, "death": 0.8, "growth": 0.02}
STATES = ["prey", "predator"]


class LotkaVolterra(torch.nn.Module):
    def __init__(self, birth, predation, death, growth=None):
        super().__init__()
        self.birth, self.predation, self.death = (
            torch.nn.Parameter(torch.tensor(r)) for r in (birth, predation, death)
        )
        self.growth = 0.0 if growth is None else torch.nn.Parameter(torch.tensor(growth))

    def forward(self, t, state):
        prey, predator = state.unbind(-1)
        rates = self.birth - self.predation * predator, self.growth * prey - self.death
        return state * torch.stack(rates, -1)


def simulate(seed, count=10):
    """Thirty noisy irregular readings per series up to time 12, and the truth for 20 units more."""
    rng = np.random.default_rng(seed)
    future = np.linspace(12, 32, 101)
    readings = []
    truth = []
    birth, predation, death, growth = TRUTH.values()
    for series in range(count):
        field = lambda _, y: y * [birth - predation * y[1], growth * y[0] - death]  # noqa: E731
        path = solve_ivp(field, (0, 32), rng.uniform([15, 12], [70, 40]), dense_output=True, rtol=1e-8).sol
        time = np.sort(rng.uniform(0, 12, 30))
        noisy = path(time) + 1.5 * rng.standard_normal((2, 30))
        readings.append(pd.DataFrame({"series": series, "time": time, **dict(zip(STATES, noisy))}))
        truth.append(path(future))
    return pd.concat(readings), future, np.array(truth)


def missing_terms(model, readings):
    """Regress what the remainder adds to the predator's growth on a few products, and drop the small ones in turn."""
    prey, predator = states = readings[STATES].to_numpy().T
    terms = pd.DataFrame({"1": 1.0, "prey": prey, "predator": predator, "prey^2": prey**2})
    terms = terms.assign(**{"prey * predator": prey * predator, "predator^2": predator**2})
    added = model.remainder_(0, states)[1]
    while True:
        weights = pd.Series(np.linalg.lstsq(terms, added)[0], terms.columns)
        shares = (weights * terms).pow(2).mean() ** 0.5 / added.std()
        if shares.min() > 0.2 or len(shares) == 1:
            return weights
        terms = terms.drop(columns=shares.idxmin())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="fewer for the plain network, for a quick look")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("out"))
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    warnings.simplefilter("ignore", ld.LatentdynWarning)

    guess = LotkaVolterra(birth=2.2, predation=0.02, death=0.4, growth=0.04)
    print(ld.LatentODE(dynamics=guess, states=STATES).fit(simulate(0)[0]).estimates_.assign(truth=pd.Series(TRUTH)))

    incomplete = {"dynamics": LotkaVolterra(birth=1.0, predation=0.03, death=0.5), "states": STATES}
    rivals = {"network": {}, "equations + remainder": {**incomplete, "remainder": True}}
    figure, axes = plt.subplots(figsize=(9, 3), layout="constrained")
    for seed in args.seeds:
        train = simulate(2 * seed)[0]
        given, future, truth = simulate(2 * seed + 1)
        for name, settings in rivals.items():
            model = ld.LatentODE(**settings, steps=args.steps, seed=seed).fit(train)
            median = model.predict(given, future).sel(statistic="q50")
            error = np.sqrt(np.mean((np.stack([median[state] for state in STATES], 1) - truth) ** 2))
            print(f"seed {seed}, {name}: RMSE {error:.2f}", flush=True)
            if model.remainder:
                print("the missing term:", missing_terms(model, train).round(4).to_dict(), flush=True)
            if seed == args.seeds[0]:
                axes.plot(future, median.prey[0], label=name)
        if seed == args.seeds[0]:
            axes.plot(future, truth[0, 0], "k--", label="truth")
            axes.plot(*given.query("series == 0")[["time", "prey"]].to_numpy().T, "k.")
    axes.set(xlabel="time", ylabel="prey")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(args.out / "physics.png", dpi=80)
