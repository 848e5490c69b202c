"""The paper's flow experiments: planar flows against CNFs on three targets, then two data sets.

python examples/flows.py [--steps N] [--sizes 2 8 32]

To give both kinds of flow exactly the same training, it borrows latentdyn's private loop. In your own
code, use `CNF(field="planar").fit_density`.
"""

import argparse
import math
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import make_circles, make_moons

import latentdyn as ld
from latentdyn.nn import ContinuousFlow, PlanarField, PlanarFlow
from latentdyn.paper.density import Divergence
from latentdyn.solve import Solver
from latentdyn.training.loop import train
from latentdyn.training.run import Run
from latentdyn.training.schedules import Schedule
from latentdyn.training.seeding import seeded

AXIS = torch.linspace(-8, 8, 801)


def bump(offset, width):
    return -0.5 * (offset / width) ** 2


def ring(z):
    return bump(z.norm(dim=1) - 2, 0.4) + torch.logaddexp(bump(z[:, 0] - 2, 0.6), bump(z[:, 0] + 2, 0.6))


def ridge(z):
    """The ridges fade along their length, so that they have a finite mass."""
    return bump(z[:, 1] - torch.sin(math.pi * z[:, 0] / 2), 0.4) + bump(z[:, 0], 2)


def split(z):
    offset = z[:, 1] - torch.sin(math.pi * z[:, 0] / 2)
    fork = 3 * torch.sigmoid((z[:, 0] - 1) / 0.3)
    return torch.logaddexp(bump(offset, 0.4), bump(offset + fork, 0.35)) + bump(z[:, 0], 2)


def fitted(make, target, steps):
    """Both kinds of flow get the same loop, steps and rate. Gives the flow and its KL divergence.

    A long training learns to exploit the errors of fixed solver steps. So the CNF is trained with adaptive ones, and
    scored at a tighter tolerance.
    """
    with seeded(0):
        flow = make()
    objective = Divergence(target, kinetic=0.0, steps=steps)
    train([Run(flow, objective, Schedule(steps, rate=0.03, weight_decay=0.0, checks=4), (0,))], progress=None)
    flow.solver = Solver()
    log_mass = target(torch.cartesian_prod(AXIS, AXIS)).logsumexp(0) + 2 * math.log(AXIS[1] - AXIS[0])
    return flow, objective.score(flow.requires_grad_(False)) + float(log_mass)


def compare(sizes, steps, path):
    figure, axes = plt.subplots(3, 1 + 2 * len(sizes), figsize=(1.7 * (1 + 2 * len(sizes)), 5.6), layout="constrained")
    noise = torch.randn(40_000, 2, generator=torch.Generator().manual_seed(0))
    kinds = {
        "planar K": lambda size: PlanarFlow(2, size),
        "CNF M": lambda size: ContinuousFlow(2, [PlanarField(2, size)], Solver(rtol=1e-3, atol=1e-3)),
    }
    for row, target in zip(axes, (ring, ridge, split)):
        density = target(torch.cartesian_prod(AXIS, AXIS)).exp().view(801, 801)[200:601, 200:601]
        row[0].imshow(density.T, origin="lower", aspect="auto")
        row[0].set_title(target.__name__, fontsize=9)
        for panel, (name, size) in zip(row[1:], ((name, size) for name in kinds for size in sizes)):
            flow, divergence = fitted(lambda: kinds[name](size), target, steps)  # noqa: B023
            print(f"{target.__name__}, {name} = {size}: KL {divergence:.3f}", flush=True)
            panel.hist2d(*flow.from_base(noise).points.numpy().T, bins=70, range=[[-4, 4]] * 2)
            panel.set_title(f"{name}={size}: {divergence:.2f}", fontsize=9)
    for panel in axes.flat:
        panel.set_axis_off()
    figure.savefig(path, dpi=80)


def maximum_likelihood(steps, path):
    figure, axes = plt.subplots(1, 4, figsize=(11, 2.8), layout="constrained")
    sets = {
        "two moons": make_moons(1200, noise=0.06, random_state=0),
        "two circles": make_circles(1200, noise=0.04, factor=0.5, random_state=0),
    }
    for (name, (points, _)), (left, right) in zip(sets.items(), axes.reshape(2, 2)):
        model = ld.CNF(steps=steps).fit(points[:800])
        print(f"{name}: test NLL {-model.score(points[800:]):.3f}", flush=True)
        x, y = np.meshgrid(*np.linspace(points.min(0) - 0.3, points.max(0) + 0.3, 90).T)
        left.plot(*points.T, "k.", markersize=2)
        left.set_title(name)
        right.pcolormesh(x, y, np.exp(model.score_samples(np.c_[x.ravel(), y.ravel()])).reshape(x.shape))
        right.set_title("CNF density")
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="fewer, for a quick look")
    parser.add_argument("--sizes", type=int, nargs="+", default=[2, 8, 32])
    parser.add_argument("--out", type=Path, default=Path("out"))
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    torch.set_flush_denormal(True)  # Late in a long training, tiny numbers make each step several times slower.
    compare(args.sizes, args.steps or 3000, args.out / "planar.png")
    maximum_likelihood(args.steps, args.out / "moons.png")
