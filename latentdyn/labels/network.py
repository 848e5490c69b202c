"""The ODE-RNN encoder, trained on the labels as in Rubanova et al. (2019)."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.model_selection import KFold
from torch import Tensor, nn

from latentdyn.data.panel import Panel
from latentdyn.labels.views import CLIPPED_VALUE
from latentdyn.nn.encoders import ODERNNEncoder, with_mask
from latentdyn.training import loop
from latentdyn.training.run import Run
from latentdyn.training.schedules import Schedule
from latentdyn.training.seeding import seeded

Array = np.ndarray
NETWORK_FOLDS = 4  # of its cross-validation
HIDDEN = 32  # the size of the ODE-RNN's state
SERIES_PER_STEP = 64  # of training
EPOCHS = 7  # passes over the training series
LATEST_ROWS = 256  # of a series, that the network reads


class Reader(nn.Module):
    """Scores for each class from the encoder's last state, its mean state and the covariates."""

    def __init__(self, channels: int, covariates: int, classes: int) -> None:
        super().__init__()
        self.encoder = ODERNNEncoder(2 * channels + covariates, HIDDEN)
        self.head = nn.Linear(2 * HIDDEN + covariates, classes)

    def forward(self, panel: Panel, series: Array) -> Tensor:
        """The scores (series, classes) of some series of a panel."""
        stop = panel.offsets[series + 1]
        length = np.minimum(stop - panel.offsets[series], LATEST_ROWS)
        inside = np.arange(length.max()) < length[:, None]
        rows = np.minimum((stop - length)[:, None] + np.arange(length.max()), stop[:, None] - 1)
        time = panel.time[rows]
        like = self.head.weight
        parts = (
            panel.values[rows].clip(-CLIPPED_VALUE, CLIPPED_VALUE),
            np.diff(time, prepend=time[:, :1]),
            panel.static[series],
        )
        values, gaps, static, share = (like.new_tensor(part) for part in (*parts, inside / length[:, None]))
        states = self.encoder(torch.cat([with_mask(values), static[:, None].expand(-1, rows.shape[1], -1)], 2), gaps)
        last = states[np.arange(len(series)), length - 1]
        mean = (share[..., None] * states).sum(1)
        return self.head(torch.cat([last, mean, static], 1))

    @torch.no_grad()
    def scores(self, panel: Panel, series: Array) -> Array:
        """As `forward`, for any number of series."""
        parts = np.array_split(series, -(-len(series) // (4 * SERIES_PER_STEP)))
        return torch.cat([self(panel, part) for part in parts]).log_softmax(1).cpu().double().numpy()


@dataclass
class _Objective:
    panel: Panel
    labels: Array
    trained: Array
    held_out: Array

    def loss(self, reader: Reader, step: int, rng: np.random.Generator) -> Tensor:
        scores = reader(self.panel, series := rng.choice(self.trained, SERIES_PER_STEP))
        return nn.functional.cross_entropy(scores, torch.as_tensor(self.labels[series], device=scores.device))

    def score(self, reader: Reader) -> float:
        scores = reader.scores(self.panel, self.held_out)
        return -float(scores[np.arange(len(scores)), self.labels[self.held_out]].mean())


def new_readers(channels: int, covariates: int, classes: int, seed: int) -> nn.ModuleList:
    """One for each fold."""
    with seeded(seed):
        return nn.ModuleList(Reader(channels, covariates, classes) for _ in range(NETWORK_FOLDS))


def trained(
    readers: nn.ModuleList, panel: Panel, labels: Array, steps: int | None, seed: int, progress: bool | None
) -> tuple[Array, list[Run]]:
    """Train the readers in place. Gives each series' scores from the one that did not learn from it, and the runs."""
    folds = KFold(NETWORK_FOLDS, shuffle=True, random_state=seed).split(labels)
    schedule = Schedule(steps or int(np.clip(EPOCHS * len(labels) / SERIES_PER_STEP, 200, 1500)), 5e-3, 0.1, checks=8)
    runs = [
        Run(reader, _Objective(panel, labels, *fold), schedule, (seed, number))
        for number, (reader, fold) in enumerate(zip(readers, folds))
    ]
    loop.train(runs, progress)
    scores = np.empty((len(labels), labels.max() + 1))
    for run in runs:
        scores[run.objective.held_out] = run.best.scores(panel, run.objective.held_out)
    return scores, runs
