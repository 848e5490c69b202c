"""The paper's spirals: an RNN, the paper's latent ODE and our defaults.

python examples/spirals.py [--steps N] [--seeds 0 1 2]

The score is the RMSE, against the noise-free spiral, of the 100 points after each of 200 new series. These are drawn
so that their future lies where training series have been, and all of them are scored. The seeds change the training,
and not the series.
"""

import argparse
import itertools
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from torch import nn

import latentdyn as ld
from latentdyn.solve import Solver

NOISE = 0.1  # the paper gives no noise level
SIZE = 5.0  # of the spirals, by which the networks' inputs are divided
PARTS = {"backward": slice(0, 101), "reconstruction": slice(100, 201), "forward": slice(200, 300)}  # of the truth
MODELS = ["rnn", "recipe", "defaults"]


def tensors(readings):
    rows = torch.tensor(readings[["time", "x", "y"]].to_numpy(np.float32)).view(readings.series.nunique(), -1, 3)
    return rows[..., 0], rows[..., 1:]


class NextPoint(nn.Module):
    """The baseline: a 25-unit RNN that predicts the next point, given the gap to it."""

    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(3, 25, batch_first=True)
        self.out = nn.Linear(25, 2)

    def step(self, points, gaps, state=None):
        hidden, state = self.rnn(torch.cat([points / SIZE, 10 * gaps[..., None]], -1), state)
        return points + self.out(hidden), state

    def loss(self, time, points):
        return (self.step(points[:, :-1], time.diff())[0] - points[:, 1:]).square().mean()

    def forward(self, time, points, future):
        gaps = torch.cat([time, future.expand(len(time), -1)], 1).diff()
        guess, state = self.step(points, gaps[:, : time.shape[1]])
        path = [guess[:, -1:]]
        for gap in gaps[:, time.shape[1] :].unbind(1):
            guess, state = self.step(path[-1], gap[:, None], state)
            path.append(guess)
        return torch.cat(path, 1)


class Field(nn.Module):
    """The paper's dynamics: a network of 20 units that does not read the time."""

    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(4, 20), nn.ELU(), nn.Linear(20, 20), nn.ELU(), nn.Linear(20, 4))

    def forward(self, time, state):
        return self.network(state)


def paper_recipe():
    """A 25-unit RNN reading backward, 4 states, networks of 20 units, and the known noise."""
    decoder = nn.Sequential(nn.Linear(4, 20), nn.ReLU(), nn.Linear(20, 2))
    parts = {"encoder": "rnn", "hidden": 25, "field": Field(), "decoder": decoder}
    return ld.nn.VariationalODE(2, 4, **parts, noise=NOISE / SIZE, solver=Solver("rk4", step=0.25))


def train(module, loss, time, points, steps):
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        rows = torch.randint(len(time), (64,))
        optimizer.zero_grad()
        loss(time[rows], points[rows]).backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    module.requires_grad_(False)


def by_rnn(training, given, future, steps):
    module = NextPoint()
    train(module, module.loss, *tensors(training), steps or 8000)
    return module(*tensors(given), future)


def fitted_recipe(training, steps):
    module = paper_recipe()
    time, points = tensors(training)

    def loss(time, points):
        return -module.elbo(time, points).sum() / points.numel()

    train(module, loss, time, points / SIZE, steps or 15_000)
    return module


def by_recipe(module, given, at):
    time, points = tensors(given)
    return SIZE * module(time, points / SIZE, at).mean


def draw_path(panel, readings, truth, path, parts):
    """One series, with some `parts` of the `path` (300, 2) from 100 points before it to 100 after it."""
    shown = truth[min(PARTS[part].start for part in parts) :]
    panel.plot(shown.x, shown.y, color="0.75", linewidth=4, label="truth")
    for part in parts:
        panel.plot(*path[PARTS[part]].T, color=f"C{list(PARTS).index(part)}", label=part)
    panel.plot(readings.x, readings.y, "k.", markersize=3, label="readings")
    panel.set(title=truth.direction.iloc[0], aspect="equal", adjustable="datalim")


def draw_paths(axes, given, truth, paths, states, parts=PARTS):
    """In three panels: a series of each direction with its path, and the latent `states` (series, size) of all."""
    directions = truth.groupby("series").direction.first()
    left, sizes, _ = np.linalg.svd(states - states.mean(0), full_matrices=False)
    for panel, (direction, members) in zip(axes, directions.groupby(directions)):
        first = members.index[0]
        draw_path(panel, given[given.series == first], truth[truth.series == first], paths[first], parts)
        axes[2].plot(*(left * sizes)[members.index, :2].T, ".", label=direction)
    axes[2].set_title("latent states, first two components")
    axes[0].legend()
    axes[2].legend()


def draw_recipe(module, given, truth, path):
    figure, axes = plt.subplots(1, 3, figsize=(12, 3.75), layout="constrained")
    time, points = tensors(given)
    paths = by_recipe(module, given, tensors(truth)[0])
    states = module.encode(time, points / SIZE).mean
    draw_paths(axes, given, truth, paths.numpy(), states.numpy(), ["reconstruction", "forward"])
    figure.savefig(path, dpi=75)


def draw_defaults(model, training, given, truth, path):
    figure, (axes, prior) = plt.subplots(2, 3, figsize=(12, 7.5), layout="constrained")
    medians = model.predict(given, truth.time.unique()).sel(statistic="q50")
    draw_paths(axes, given, truth, np.stack([medians.x, medians.y], -1), model.transform(given))
    times = np.sort(training.time.unique())
    for _, own in training[training.series < 40].groupby("series"):
        prior[0].plot(own.x, own.y, ".", markersize=3)
    for panel, noise in zip(prior[1:], (True, False)):
        drawn = model.sample(at=times[:: 3 if noise else 1], n=40, noise=noise)
        panel.plot(drawn.x.values.T, drawn.y.values.T, "." if noise else "-", markersize=3)
    for panel, title in zip(prior, ("40 training series", "40 series sampled from the prior", "40 without noise")):
        panel.set(title=title, aspect="equal", adjustable="datalim")
    figure.savefig(path, dpi=75)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="fewer, for a quick look")
    parser.add_argument("--observed", type=int, nargs="+", default=[30, 50, 100])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("out"))
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    warnings.simplefilter("ignore", ld.LatentdynWarning)
    torch.set_flush_denormal(True)  # Late in a long training, tiny numbers make each step several times slower.
    for observed in args.observed:
        training, _ = ld.datasets.spirals(1000, observed, noise=NOISE, seed=0)
        given, truth = ld.datasets.spirals(200, observed, noise=NOISE, seed=1, starts=(200, 700))
        future, exact = (part[:, 200:] for part in tensors(truth))
        for name, seed in itertools.product(args.models, args.seeds):
            torch.manual_seed(seed)
            drawn = observed == args.observed[0] and seed == args.seeds[0]
            if name == "rnn":
                path = by_rnn(training, given, future[0], args.steps).numpy()
            elif name == "recipe":
                module = fitted_recipe(training, args.steps)
                path = by_recipe(module, given, future[0]).numpy()
                if drawn:
                    draw_recipe(module, given, truth, args.out / "latent_ode.png")
            else:
                model = ld.LatentODE(horizon=1.9, steps=args.steps, seed=seed).fit(training)
                mean = model.predict(given, future[0].numpy()).sel(statistic="mean")
                path = np.stack([mean.x, mean.y], -1)
                if drawn:
                    draw_defaults(model, training, given, truth, args.out / "spirals.png")
            error = np.sqrt(np.mean((path - exact.numpy()) ** 2))
            print(f"{observed} points, {name}, seed {seed}: {error:.3f}", flush=True)
