"""A GRU trained on squared error, for the physiome tasks. It has no intervals, so only its RMSE counts."""

import copy

import numpy as np
import pandas as pd
import torch
from task import QUANTILES
from torch import nn

GIVEN = 50
LENGTH = 99
STEPS = 1500


def grid(table, channels):
    index = pd.MultiIndex.from_product(
        [table.series.unique(), np.arange(LENGTH, dtype=float)], names=["series", "time"]
    )
    values = table.set_index(["series", "time"])[channels].reindex(index).to_numpy(np.float32)
    return index, torch.tensor(values).view(-1, LENGTH, len(channels))


class Network(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.read = nn.GRU(2 * channels, 64, batch_first=True)
        self.write = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, (LENGTH - GIVEN) * channels))

    def forward(self, values):
        seen = values[:, :GIVEN]
        state = self.read(torch.cat([seen.nan_to_num(), seen.isfinite()], -1))[0][:, -1]
        return self.write(state).view(len(values), LENGTH - GIVEN, -1)

    def loss(self, values):
        return (self(values) - values[:, GIVEN:])[values[:, GIVEN:].isfinite()].square().mean()


def recurrent(task):
    torch.manual_seed(0)
    values = grid(task.train, task.channels)[1]
    check = values[:200]
    train = values[200:]
    network = Network(len(task.channels))
    optimiser = torch.optim.AdamW(network.parameters(), 4e-3, weight_decay=0.05)
    best = (np.inf, None)
    for step in range(STEPS):
        rows = train[torch.randint(len(train), (64,))]
        rows[:, :GIVEN][torch.rand(rows[:, :GIVEN].shape) < 0.1] = np.nan
        optimiser.zero_grad()
        network.loss(rows).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        if step % 25 == 0 and (loss := network.loss(check).item()) < best[0]:
            best = loss, copy.deepcopy(network)
    index, given = grid(pd.concat([task.given, task.hidden[["series", "time"]]]), task.channels)
    given[:, GIVEN:] = best[1](given).detach()
    long = pd.DataFrame(given.flatten(0, 1), index, task.channels).melt(
        var_name="channel", value_name="mean", ignore_index=False
    )
    return long.assign(**dict.fromkeys(QUANTILES, long["mean"])).reset_index()
