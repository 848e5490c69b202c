"""The paper's spirals: an RNN, the paper's latent ODE and our defaults. python examples/spirals.py [--steps N]

The score is the RMSE, against the noise-free spiral, of the 100 points after each of 200 new series. These are drawn
so that their future lies where training series have been, and all of them are scored.
"""

import argparse
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from torch import nn

import latentdyn as ld
from latentdyn.nn import RNNEncoder
from latentdyn.solve import Solver, odeint

NOISE = 0.1  # the paper gives no noise level
SCORED = 50  # random points of a series from which a step estimates its likelihood, to save time


def tensors(readings):
    rows = torch.tensor(readings[["time", "x", "y"]].to_numpy(np.float32)).view(readings.series.nunique(), -1, 3)
    return rows[..., 0], rows[..., 1:]


class NextPoint(nn.Module):
    """The baseline: a 25-unit RNN that predicts the next point, given the gap to it."""

    def __init__(self):
        super().__init__()
        self.rnn, self.out = nn.GRU(3, 25, batch_first=True), nn.Linear(25, 2)

    def step(self, points, gaps, state=None):
        hidden, state = self.rnn(torch.cat([points / 5, 10 * gaps[..., None]], -1), state)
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


class PaperRecipe(nn.Module):
    """From our parts: a 25-unit RNN reading backward, 4 states, networks of 20 units, and the ELBO."""

    def __init__(self):
        super().__init__()
        self.encoder, self.posterior = RNNEncoder(2, 25), nn.Linear(25, 8)
        self.field = nn.Sequential(nn.Linear(4, 20), nn.ELU(), nn.Linear(20, 20), nn.ELU(), nn.Linear(20, 4))
        self.decoder = nn.Sequential(nn.Linear(4, 20), nn.ReLU(), nn.Linear(20, 2))

    def encode(self, time, points):
        gaps = -time.flip(1).diff(prepend=time[:, -1:])
        return self.posterior(self.encoder(points.flip(1) / 5, gaps)[:, -1]).chunk(2, 1)

    def decode(self, state, start, at):
        path = odeint(lambda _, z: self.field(z), state, at, start=start, solver=Solver("rk4", step=0.25))
        return 5 * self.decoder(path)

    def loss(self, time, points):
        mean, log_sd = self.encode(time, points)
        state, start, count = mean + log_sd.exp() * torch.randn_like(mean), time[:, 0], points.numel()
        if time.shape[1] > SCORED:
            some = torch.arange(len(time))[:, None], torch.rand(time.shape).argsort(1)[:, :SCORED]
            time, points = time[some], points[some]
        divergence = (mean.square() + (2 * log_sd).exp() - 1) / 2 - log_sd
        return ((self.decode(state, start, time) - points) / NOISE).square().mean() / 2 + divergence.sum() / count

    def forward(self, time, points, future):
        return self.decode(self.encode(time, points)[0], time[:, 0], future)


RIVALS = {"rnn": (NextPoint, 8000), "recipe": (PaperRecipe, 15_000)}  # with their training steps


def trained(kind, time, points, steps):
    torch.manual_seed(0)
    module = kind()
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        rows = torch.randint(len(time), (64,))
        optimizer.zero_grad()
        module.loss(time[rows], points[rows]).backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    return module.requires_grad_(False)


def draw(model, train, given, truth, path):
    figure, (axes, prior) = plt.subplots(2, 3, figsize=(12, 7.5), layout="constrained")
    directions = truth.groupby("series").direction.first()
    for panel, (direction, members) in zip(axes, directions.groupby(directions)):
        own, exact = (table[table.series == members.index[0]] for table in (given, truth))
        curve = model.predict(own, exact.time.to_numpy()).sel(statistic="q50").squeeze()
        panel.plot(exact.x, exact.y, color="0.75", linewidth=4, label="truth")
        for part, label in (
            (slice(0, 101), "backward"),
            (slice(100, 201), "reconstruction"),
            (slice(200, 300), "forward"),
        ):
            panel.plot(curve.x[part], curve.y[part], label=label)
        panel.plot(own.x, own.y, "k.", markersize=3, label="readings")
        panel.set(title=direction, aspect="equal", adjustable="datalim")
    axes[0].legend()
    states = model.transform(given)
    left, sizes, _ = np.linalg.svd(states - states.mean(0), full_matrices=False)
    for direction, members in directions.groupby(directions):
        axes[2].plot(*(left * sizes)[members.index, :2].T, ".", label=direction)
    axes[2].set_title("latent states, first two components")
    axes[2].legend()
    times = np.sort(train.time.unique())
    for _, own in train[train.series < 40].groupby("series"):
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
    parser.add_argument("--models", nargs="+", choices=[*RIVALS, "defaults"], default=[*RIVALS, "defaults"])
    parser.add_argument("--out", type=Path, default=Path("out"))
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    warnings.simplefilter("ignore", ld.LatentdynWarning)
    torch.set_flush_denormal(True)  # Late in a long training, tiny numbers make each step several times slower.
    for observed in args.observed:
        train, _ = ld.datasets.spirals(1000, observed, noise=NOISE, seed=0)
        given, truth = ld.datasets.spirals(200, observed, noise=NOISE, seed=1, starts=(200, 700))
        future, exact = (part[:, 200:] for part in tensors(truth))
        for name in args.models:
            if name == "defaults":
                model = ld.LatentODE(horizon=1.9, steps=args.steps).fit(train)
                mean = model.predict(given, future[0].numpy()).sel(statistic="mean")
                path = np.stack([mean.x, mean.y], -1)
                if observed == args.observed[0]:
                    draw(model, train, given, truth, args.out / "spirals.png")
            else:
                kind, steps = RIVALS[name]
                path = trained(kind, *tensors(train), args.steps or steps)(*tensors(given), future[0]).numpy()
            print(f"{observed} points, {name}: {np.sqrt(np.mean((path - exact.numpy()) ** 2)):.3f}", flush=True)
