"""A real record beside series that its model generates without data: python examples/prior.py [--steps N]"""

import argparse
import warnings
from pathlib import Path

import matplotlib.pyplot as plt

import latentdyn as ld

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="fewer, for a quick look")
    parser.add_argument("--out", type=Path, default=Path("out"))
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    warnings.simplefilter("ignore", ld.LatentdynWarning)
    data = ld.datasets.co2()
    real = data.co2.swap_dims(obs="time").sel(time=slice("1990", "1995"))
    drawn = ld.LatentODE(horizon="4y", background=True, steps=args.steps).fit(data).sample(at=real.time, n=3).co2
    figure, axes = plt.subplots(1, 4, figsize=(12, 2.6), layout="constrained")
    for panel, values, title in zip(axes, (real, *drawn), ("Mauna Loa", *["sampled from the prior"] * 3)):
        panel.plot(real.time.dt.year + real.time.dt.dayofyear / 366, values, ".", markersize=3)
        panel.set_title(title)
    axes[0].set_ylabel("CO2 (ppm)")
    figure.savefig(args.out / "prior.png", dpi=75)
