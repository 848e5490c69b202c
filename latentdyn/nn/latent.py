"""The latent model: encoders, latent paths, a decoder and a likelihood, composed."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.nn.batch import Batch
from latentdyn.nn.decoders import MLPDecoder, components


class Inferred(NamedTuple):
    """A diagonal Gaussian per node: `mean` and `log_std` (nodes, size). `log_noise` (nodes,) scales the noise.

    `revisited` (2, revisits, size) holds the forecaster's mean and log standard deviation at the batch's revisits.
    """

    mean: Tensor
    log_std: Tensor
    log_noise: Tensor
    revisited: Tensor


class Decoded(NamedTuple):
    """A mixture per cell, whose `log_weight`, `location` and `scale` are (draws, components, cells).

    `states` is (draws, points, size), and `divergence` (legs,) holds the KL terms. `revisited` is as in `Inferred`.
    """

    log_weight: Tensor
    location: Tensor
    scale: Tensor
    states: Tensor
    divergence: Tensor
    revisited: Tensor | None = None

    def centre(self) -> Tensor:
        """The mean location (draws, cells) of the components."""
        return (self.log_weight.exp() * self.location).sum(1)


def noise_factor(log_noise: Tensor) -> Tensor:
    """The factor on the noise that an encoder asks for, which is bounded."""
    return (2 * (log_noise / 2).tanh()).exp()


class StatePosterior(nn.Module):
    """q(z at a node | readings before it, readings after it), a diagonal Gaussian.

    With nothing after the node it is the forecaster, and with nothing before it the paper's encoder.
    """

    def __init__(self, before: nn.Module, after: nn.Module, hidden: int, size: int) -> None:
        super().__init__()
        self.before = before
        self.after = after
        self.head = MLPDecoder(hidden, 2 * size + 1)
        self.revision = MLPDecoder(2 * hidden, 2 * size + 1)
        with torch.no_grad():  # The mean starts at full strength, so that the dynamics have something to learn from.
            self.head.linear.weight[:size] *= 20

    def forward(self, batch: Batch) -> Inferred:
        """The distribution (nodes, size) at each node of the batch."""
        rows = batch.before
        summaries = self.before(rows.features, rows.gaps).flatten(0, 1)
        past = summaries.index_select(0, rows.wanted) * batch.remembers[:, None]
        statistics = self.head(past)
        if len(batch.informed):
            rows = batch.after
            future = self.after(rows.features, rows.gaps).flatten(0, 1).index_select(0, rows.wanted)
            both = torch.cat([past.index_select(0, batch.informed), future], 1)
            statistics = statistics.index_add(0, batch.informed, self.revision(both))
        revisited = _gaussian(self.head(summaries.index_select(0, batch.revisits.row)))
        return Inferred(*_gaussian(statistics), statistics[:, -1], torch.stack(revisited))


def _gaussian(statistics: Tensor) -> tuple[Tensor, Tensor]:
    mean, log_std = statistics[:, :-1].chunk(2, 1)
    return mean, nn.functional.logsigmoid(2 * log_std - 2) + 0.2


class LatentModel(nn.Module):
    """A state at each anchor, carried through time by `paths`, and read out at each cell."""

    def __init__(
        self, posterior: StatePosterior, paths: nn.Module, decoder: nn.Module, readout: nn.Module, likelihood: nn.Module
    ) -> None:
        super().__init__()
        self.posterior = posterior
        self.paths = paths
        self.decoder = decoder
        self.readout = readout
        self.likelihood: Any = likelihood

    def forward(self, batch: Batch, noise: Tensor, rng: np.random.Generator | None) -> Decoded:
        """Draw from the posterior. `noise` is standard normal, (draws, legs, size) or (draws, 1, size)."""
        legs = len(batch.legs.knots)
        mean, log_std, log_noise, revisited = self.posterior(batch)
        nodes = mean + log_std.exp() * noise.expand(-1, legs, -1).index_select(1, batch.legs.owner)
        divergence = (0.5 * (mean[:legs].square() + (2 * log_std[:legs]).exp() - 1) - log_std[:legs]).sum(1)
        leg = batch.points.places.path
        log_noise = torch.lerp(log_noise[leg], log_noise[batch.legs.end[leg]], batch.points.progress)
        decoded = self.decode(batch, nodes, rng)
        scale = decoded.scale * noise_factor(log_noise).index_select(0, batch.cells.point)
        return decoded._replace(scale=scale, divergence=decoded.divergence + divergence, revisited=revisited)

    def decode(self, batch: Batch, nodes: Tensor, rng: np.random.Generator | None) -> Decoded:
        """Start from given states (draws, nodes, size), such as draws of the prior."""
        legs = batch.legs
        points = batch.points
        cells = batch.cells
        shaped = self.likelihood.shaped
        states, cost = self.paths(nodes[:, : len(legs.knots)], nodes.index_select(1, legs.end), legs, points, rng)
        decoded = self.decoder(torch.cat([states, points.context.expand(len(states), -1, -1)], -1))
        by_cell = decoded.reshape(len(states), -1, decoded.shape[-1] // len(shaped))
        main = self.readout(by_cell.index_select(1, cells.point * len(shaped) + cells.channel), cells)
        return Decoded(*components(main, shaped.index_select(0, cells.channel)), states, cost)
