"""Learn the Lorenz system from noisy readings, forecast it, and let it run on: python examples/attractor.py"""

import argparse
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import latentdyn as ld

CHANNELS = ["x", "y", "z"]
LYAPUNOV_TIME = 1.104
END = 150.0


def lorenz(_, state):
    x, y, z = state
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def draw(model, readings, truth, picture):
    """The true attractor, a long sampled path, and a forecast beside what happened."""
    figure, axes = plt.subplots(1, 3, figsize=(12, 3.4), width_ratios=(1, 1, 1.8), layout="constrained")
    axes[0].plot(readings.x, readings.z, "k.", markersize=1.5)
    axes[0].set(title="readings", xlabel="x", ylabel="z")
    path = model.sample(readings, np.arange(END, END + 50 * LYAPUNOV_TIME, 0.01), n=1, noise=False).squeeze()
    axes[1].plot(path.x, path.z, linewidth=0.4)
    axes[1].set(
        title="a sampled path of 50 Lyapunov times", xlabel="x", xlim=axes[0].get_xlim(), ylim=axes[0].get_ylim()
    )
    leads = np.linspace(0.01, 6, 500)
    times = END + leads * LYAPUNOV_TIME
    low, median, high = model.predict(readings, times, quantiles=(0.05, 0.5, 0.95), noise=False).x.squeeze().values[2:]
    axes[2].fill_between(leads, low, high, alpha=0.25, label="90% interval")
    axes[2].plot(leads, median, label="median")
    axes[2].plot(leads, truth(times)[0], "k--", linewidth=1, label="truth")
    axes[2].set(title="a forecast", xlabel="Lyapunov times ahead", ylabel="x")
    axes[2].legend(loc="lower left", ncols=3, fontsize="small")
    figure.savefig(picture, dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="fewer, for a quick look")
    parser.add_argument("--out", type=Path, default=Path("out"))
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    warnings.simplefilter("ignore", ld.LatentdynWarning)  # The long path goes far beyond the checked leads.

    rng = np.random.default_rng(0)
    truth = solve_ivp(lorenz, (-20, END + 10), [1, 1, 1], dense_output=True, rtol=1e-9, atol=1e-9).sol
    time = np.append(np.sort(rng.uniform(0, END, 3999)), END)
    readings = pd.DataFrame(truth(time).T + rng.normal(0, 0.4, (len(time), 3)), columns=CHANNELS).assign(time=time)
    model = ld.LatentODE(horizon=1, steps=args.steps).fit(readings)
    print(model.describe().attrs["model"])
    draw(model, readings, truth, args.out / "attractor.png")
