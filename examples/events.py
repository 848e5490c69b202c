"""Recover a known intensity from event times alone: python examples/events.py [--steps N]"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import integrate, stats

import latentdyn as ld


def intensity(time):
    return 5 + 3 * np.sin(2 * np.pi * time / 25)


def simulate(end, rng):
    """By thinning a Poisson process at the highest rate."""
    candidates = np.sort(rng.uniform(0, end, rng.poisson(8 * end)))
    return candidates[rng.random(len(candidates)) < intensity(candidates) / 8]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="fewer, for a quick look")
    parser.add_argument("--out", type=Path, default=Path("out"))
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    rng, grid = np.random.default_rng(0), np.linspace(0, 300, 3001)
    data, fresh = pd.DataFrame({"time": simulate(300, rng)}), simulate(300, rng)

    model = ld.LatentODE(events="spikes", observed=(0, 300), steps=args.steps).fit(data)
    result = model.predict(data, grid)
    rate = result.spikes.sel(statistic="mean").values

    # On the clock of the true integrated intensity, the gaps between events are standard exponential.
    gaps = np.diff(np.interp(fresh, grid, integrate.cumulative_trapezoid(rate, grid, initial=0)))
    print(f"mean relative error of the intensity {np.abs(rate / intensity(grid) - 1).mean():.3f}")
    print(f"time-rescaling test on new events: p = {stats.kstest(gaps, 'expon').pvalue:.2f}")
    print(f"{len(data)} events; expected {model.expected_events(data, 0, 300).spikes.item():.0f}")
    (axes,) = ld.plot.forecast(result)
    axes.plot(grid, intensity(grid), "k--", linewidth=1)
    axes.plot(data.time, np.zeros(len(data)), "k|", alpha=0.2)
    axes.set(ylabel="events per unit of time (dashed: truth)", xlim=(0, 150))
    plt.savefig(args.out / "events.png", dpi=80)
