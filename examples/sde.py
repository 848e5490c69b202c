"""`LatentSDE` on two noisy systems with known answers: python examples/sde.py [--steps N]"""

import argparse
import time
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import latentdyn as ld

NOISE = 0.05
TICK = 0.01
LEADS = np.array([0.05, 0.2, 1.0, 4.0])


def simulate(drift, diffusion, count, seed):
    """Paths on a fine grid from 0 to 24, already at equilibrium, and 60 irregular readings of each up to 20."""
    rng = np.random.default_rng(seed)
    state = rng.standard_normal(count)
    path = []
    for _ in range(2901):
        state = state + drift(state) * TICK + diffusion * TICK**0.5 * rng.standard_normal(count)
        path.append(state)
    path = np.array(path[500:]).T
    ticks = np.sort(rng.random((count, 2000)).argsort(1)[:, :60], 1)
    ticks[:, -1] = 2000
    readings = path + NOISE * rng.standard_normal(path.shape)
    later = readings[:, 2000 + (LEADS / TICK).round().astype(int)]
    return (ticks * TICK, np.take_along_axis(readings, ticks, 1)), later


def fitted(model, data):
    start = time.perf_counter()
    model.fit(data)
    print(f"{model.summary().splitlines()[0]}, fitted in {time.perf_counter() - start:.0f} s", flush=True)
    return model


def crps(samples, truth):
    return np.abs(samples - truth).mean() - np.abs(samples - np.roll(samples, 1, 0)).mean() / 2


def ornstein_uhlenbeck(settings, count):
    """With the structural model and calibration off, the spread must come from the learned diffusion."""
    (train, _), (test, truth) = (simulate(lambda x: -x, 1.0, size, seed) for seed, size in enumerate((100, count)))
    model = fitted(ld.LatentSDE(horizon=4, background=False, calibrate=False, **settings), train)
    result = model.predict(test, 20 + LEADS).x0
    decay = np.exp(-2 * LEADS)
    exact = np.sqrt((1 - decay) / 2 + NOISE**2 * (1 + decay))
    covered = (result.sel(statistic="q05") <= truth) & (truth <= result.sel(statistic="q95"))
    ratio = result.sel(statistic="std").mean("series").values / exact
    print(f"Ornstein-Uhlenbeck at leads {LEADS}: std / exact {ratio.round(2)}")
    print(f"the 90% interval covers {covered.mean('series').values.round(3)}, in all {covered.mean():.3f}")


def double_well(settings, count, picture):
    """A particle rests in one of two wells, and noise now and then throws it over the barrier between them."""

    def drift(position):
        return 4 * position * (1 - position**2)

    train, _ = simulate(drift, 1.0, 100, seed=0)
    (times, readings), later = simulate(drift, 1.0, count, seed=1)
    model = fitted(ld.LatentSDE(horizon=4, background=False, **settings), train)

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3), width_ratios=(3, 2), layout="constrained")
    ahead = np.linspace(20, 32, 241)
    paths = model.sample((times[0], readings[0]), ahead, n=3, noise=False).x0.squeeze()
    left.plot(times[0], readings[0], "k.")
    left.plot(ahead, paths.T, linewidth=1)
    left.set(title="one record, and three sampled futures", xlabel="time", ylabel="position")

    # Mirror each series so that its last reading lies in the well at +1.
    side = np.sign(readings[:, -1])
    forecast = side * model.sample((times, readings[..., None]), [24.0], n=200).x0.values[..., 0]
    happened = side * later[:, -1]
    print(f"double well: CRPS {crps(forecast, happened):.3f}")
    for label, positions in {"forecast": forecast, "what happened": happened}.items():
        print(f"{label}: {np.mean(positions < 0):.0%} have changed their well")
        right.hist(positions.ravel(), np.linspace(-2, 2, 33), density=True, alpha=0.5, label=label)
    right.set(title=f"{count} records that end in the well at +1", xlabel="position 4 time units later")
    right.legend()
    figure.savefig(picture, dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="fewer, for a quick look")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=Path("out"))
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    settings = {"steps": args.steps, "device": args.device}
    warnings.simplefilter("ignore", ld.LatentdynWarning)
    ornstein_uhlenbeck(settings, 10 if args.steps else 1000)
    double_well(settings, 10 if args.steps else 500, args.out / "sde.png")
