"""A multi-output Gaussian process for dated tasks: each time scale has a full covariance between the channels."""

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm
from task import KEY, LEVELS, QUANTILES

from rivals.scaling import Warp

STEPS = 250
WINDOWS = 4
READINGS = 220


class Kernel(torch.nn.Module):
    """White noise, a rough part, two smooth ones, a daily shape and a level. Time is in hours."""

    def __init__(self, channels):
        super().__init__()
        self.factors = torch.nn.Parameter(0.3 * torch.eye(channels).repeat(6, 1, 1) + 0.05)
        self.log_scales = torch.nn.Parameter(torch.tensor([3.0, 6.0, 40.0, 300.0, 1.0]).log())

    def forward(self, a, b):
        ta, ca = a
        tb, cb = b
        scale = self.log_scales.exp()
        lag, where = torch.unique((ta[:, None] - tb).abs().mul(60).round(), return_inverse=True)
        lag = lag / 60
        smooth = [(1 + lag / s) * torch.exp(-lag / s) for s in scale[1:3]]
        daily = torch.exp(-2 * (torch.sin(torch.pi * lag / 24) / scale[4]) ** 2 - lag / scale[3])
        shapes = torch.stack([(lag == 0) * 1.0, torch.exp(-lag / scale[0]), *smooth, daily, 1 + 0 * lag])
        between = self.factors @ self.factors.mT + 1e-3 * torch.eye(self.factors.shape[1])
        return torch.einsum("kl,kcd->lcd", shapes, between)[where, ca[:, None], cb]


def cells(table, channels):
    long = table.melt(KEY, channels, "channel").dropna().sort_values("time")
    hours = (long.time - pd.Timestamp("2000")) / pd.Timedelta("1h")
    return long, torch.tensor(hours.to_numpy()), torch.tensor(long.channel.map(channels.index).to_numpy(int))


def coupled(task):
    torch.set_default_dtype(torch.float64)
    warps = {c: Warp(task.train[c].dropna()) for c in task.channels}
    rng = np.random.default_rng(0)

    def warped(table):
        return table.assign(**{c: warp.forward(table[c]) for c, warp in warps.items()})

    long, t, c = cells(warped(task.train), task.channels)
    x = torch.tensor(long.value.to_numpy())
    kernel = Kernel(len(warps))
    optimiser = torch.optim.Adam(kernel.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.04, total_steps=STEPS)
    for _ in range(STEPS):
        optimiser.zero_grad()
        for _ in range(WINDOWS):  # whole rows, from windows of several lengths
            size = min(READINGS * rng.choice([1, 3, 9]), len(x) - 1)
            window = rng.integers(len(x) - size) + np.arange(size)
            times = t[window].unique()
            rows = window[torch.isin(t[window], times[rng.random(len(times)) < READINGS / size]).numpy()]
            root = torch.linalg.cholesky(kernel((t[rows], c[rows]), (t[rows], c[rows])))
            white = torch.linalg.solve_triangular(root, x[rows, None], upper=False)
            (0.5 * white.square().sum() + root.diagonal().log().sum()).backward()
        optimiser.step()
        schedule.step()
    kernel.requires_grad_(False)
    parts = []
    for name, hidden in task.hidden.groupby("series"):
        long, *seen = cells(warped(task.given[task.given.series == name]), task.channels)
        asked, *at = cells(hidden, task.channels)
        cross = kernel(seen, at)
        weights = torch.cholesky_solve(cross, torch.linalg.cholesky(kernel(seen, seen)))
        mean = (torch.tensor(long.value.to_numpy()) @ weights).numpy()
        std = (kernel(at, at).diagonal() - (cross * weights).sum(0)).clamp(min=0).sqrt().numpy()
        values = mean[:, None] + std[:, None] * norm.ppf(LEVELS)
        values = np.array([warps[channel].back(row) for channel, row in zip(asked.channel, values)])
        parts.append(asked.drop(columns="value").assign(mean=values[:, 2], **dict(zip(QUANTILES, values.T))))
    return pd.concat(parts)
