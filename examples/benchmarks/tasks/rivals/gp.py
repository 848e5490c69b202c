"""A Gaussian process for each channel, tuned by maximum likelihood on pieces of the training series."""

import numpy as np
import torch
from scipy.signal import lombscargle
from scipy.stats import norm
from task import LEVELS

from rivals.scaling import Problem


def kernel(theta, a, b):
    """Level, two Matern scales and a slowly changing cycle. theta[8] is the noise."""
    v = theta.exp()
    lag = (a[..., :, None] - b[..., None, :]).abs()
    cycle = torch.exp(-2 * (torch.sin(torch.pi * lag / v[6]) / v[9]) ** 2 - lag / v[7])
    return v[0] + v[1] * torch.exp(-lag / v[2]) + v[3] * (1 + lag / v[4]) * torch.exp(-lag / v[4]) + v[5] * cycle


def tune_kernel(p, channel):
    rng = np.random.default_rng(0)
    pieces = []
    tracks = [s[channel] for s in p.train.values() if len(s[channel][0])]
    for k in rng.integers(len(tracks), size=max(8, int(3000 / np.mean([min(len(t), 120) for t, _ in tracks])))):
        t, x = tracks[k]
        start = rng.integers(max(1, len(t) - 120))
        pieces.append((t[start : start + 120] - t[start], x[start : start + 120]))
    span = np.mean([t[-1] for t, _ in pieces]) + 1e-3 * p.horizon
    periods = np.geomspace(span / 30, span, 300)
    power = sum(lombscargle(t, x - x.mean(), 2 * np.pi / periods) for t, x in pieces[:50] if len(t) > 3) + 0 * periods
    period = 24.0 if p.dated and p.horizon < 100 else periods[power.argmax()]
    theta = torch.tensor(
        np.log([0.2, 0.1, span / 20, 0.2, span / 2, 0.3, period, 2 * span, 0.05, 1.0]), requires_grad=True
    )

    def pad(arrays):
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(a) for a in arrays], batch_first=True)

    t, x, mask = pad(t for t, _ in pieces), pad(x for _, x in pieces), pad(np.ones(len(t)) for t, _ in pieces)
    optimiser = torch.optim.Adam([theta], 0.1)
    for _ in range(60):
        cov = kernel(theta, t, t) * mask[:, None] * mask[..., None] + torch.diag_embed(
            mask * (theta[8].exp() + 1e-6) + 1 - mask
        )
        optimiser.zero_grad()
        (-torch.distributions.MultivariateNormal(0 * x, cov, validate_args=False).log_prob(x).mean()).backward()
        if period == 24.0:
            theta.grad[6] = 0
        optimiser.step()
    return theta.detach()


def gp(task):
    p = Problem(task)
    thetas = {channel: tune_kernel(p, channel) for channel in p.asked.channel.unique()}
    mean, std = np.empty((2, len(p.asked)))
    for (name, channel), asked in p.asked.groupby(["series", "channel"]).t:
        theta = thetas[channel]
        at = torch.tensor(asked.to_numpy())
        t, x = map(torch.tensor, p.given[name][channel])
        noise = theta[8].exp() + 1e-6
        cross = kernel(theta, t, at)
        weights = torch.linalg.solve(kernel(theta, t, t) + noise * torch.eye(len(t)), cross)
        mean[asked.index] = (x @ weights).numpy()
        std[asked.index] = (kernel(theta, at[:1], at[:1])[0] + noise - (cross * weights).sum(0)).sqrt().numpy()
    return p.table(mean, mean[:, None] + std[:, None] * norm.ppf(LEVELS))
