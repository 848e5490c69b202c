"""Recover a known intensity from event times alone: python examples/events.py [--steps N]"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import latentdyn as ld

END = 600
PERIOD = 25
OFFSPRING = 0.5
DECAY = 2.0


def baseline(time):
    return 1.5 + np.sin(2 * np.pi * time / PERIOD)


def intensity(events, time):
    """A cycle, and a burst after each event."""
    since = time[:, None] - events
    return baseline(time) + OFFSPRING * DECAY * np.where(since > 0, np.exp(-DECAY * since.clip(min=0)), 0).sum(1)


def simulate(rng):
    """The first generation by thinning, and each later one as the offspring of the one before."""
    candidates = rng.uniform(0, END, rng.poisson(2.5 * END))
    generations = [candidates[rng.random(len(candidates)) < baseline(candidates) / 2.5]]
    while len(parents := generations[-1].repeat(rng.poisson(OFFSPRING, len(generations[-1])))):
        generations.append(parents + rng.exponential(1 / DECAY, len(parents)))
    events = np.sort(np.concatenate(generations))
    return events[events < END]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="fewer, for a quick look")
    parser.add_argument("--out", type=Path, default=Path("out"))
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    grid = np.linspace(0, END, 12_001)
    train, fresh = (pd.DataFrame({"time": simulate(rng)}) for _ in range(2))

    model = ld.LatentODE(events="spikes", observed=(0, END), periods=PERIOD, steps=args.steps).fit(train)
    fitted = model.intensity(fresh, grid).spikes.values.ravel()
    true = intensity(fresh.time.to_numpy(), grid)
    gaps = model.surprise(fresh).spikes.dropna("obs")
    print(f"{len(train)} events; the intensity of new ones is off by {np.abs(fitted / true - 1).mean():.1%} on average")
    print(f"time-rescaling test on the new events: p = {stats.kstest(gaps, 'expon').pvalue:.2f}")

    figure, axes = plt.subplots(figsize=(9, 2.8), layout="constrained")
    axes.plot(grid, fitted, label="fitted")
    axes.plot(grid, true, "k--", linewidth=0.8, label="truth")
    axes.plot(fresh.time, np.zeros(len(fresh)), "k|", alpha=0.4, label="new events")
    axes.set(xlabel="time", ylabel="events per unit of time", xlim=(100, 150))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(args.out / "events.png", dpi=80)
