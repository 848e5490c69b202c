"""The latent model: encoders, latent paths, a decoder and a likelihood, composed."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.nn.batch import Batch, Cells
from latentdyn.nn.decoders import MLPDecoder
from latentdyn.nn.likelihoods import Likelihood


class Decoded(NamedTuple):
    """Location and scale (draws, cells), states (draws, points, size), and each leg's KL term."""

    location: Tensor
    scale: Tensor
    states: Tensor
    divergence: Tensor


class Posterior(nn.Module):
    """q(z at a node | readings before it, readings after it), a diagonal Gaussian.

    With nothing after the node it is the forecaster, and with nothing before it the paper's encoder.
    """

    def __init__(self, before: nn.Module, after: nn.Module, hidden: int, size: int) -> None:
        super().__init__()
        self.before, self.after = before, after
        self.head = MLPDecoder(hidden, 2 * size + 1)
        self.revision = MLPDecoder(2 * hidden, 2 * size + 1)
        with torch.no_grad():
            self.head.linear.weight[:size] *= 20

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Mean and log standard deviation (nodes, size), and a doubt (nodes,) that scales the noise."""
        rows = batch.before
        past = self.before(rows.features, rows.gaps).flatten(0, 1).index_select(0, rows.wanted)
        statistics = self.head(past)
        if len(batch.informed):
            rows = batch.after
            future = self.after(rows.features, rows.gaps).flatten(0, 1).index_select(0, rows.wanted)
            both = torch.cat([past.index_select(0, batch.informed), future], 1)
            statistics = statistics.index_add(0, batch.informed, self.revision(both))
        mean, log_sd = statistics[:, :-1].chunk(2, 1)
        return mean, nn.functional.logsigmoid(2 * log_sd - 2) + 0.2, statistics[:, -1]


class LatentModel(nn.Module):
    """z ~ N(0, I) at an anchor, carried through time by `paths`, and read out at each cell."""

    def __init__(
        self, posterior: Posterior, paths: nn.Module, decoder: nn.Module, readout: nn.Module, likelihood: Likelihood
    ) -> None:
        super().__init__()
        self.posterior, self.paths, self.decoder = posterior, paths, decoder
        self.readout, self.likelihood = readout, likelihood

    def forward(self, batch: Batch, noise: Tensor, rng: np.random.Generator | None) -> Decoded:
        """`noise` is standard normal, (draws, legs, size) or (draws, 1, size)."""
        legs = len(batch.legs.knots)
        mean, log_sd, doubt = self.posterior(batch)
        nodes = mean + log_sd.exp() * noise.expand(-1, legs, -1).index_select(1, batch.legs.owner)
        divergence = (0.5 * (mean[:legs].square() + (2 * log_sd[:legs]).exp() - 1) - log_sd[:legs]).sum(1)
        leg = batch.points.places.path
        doubt = torch.lerp(doubt[leg], doubt[batch.legs.end[leg]], batch.points.progress)
        decoded = self.decode(batch, nodes, rng)
        scale = decoded.scale * (2 * (doubt / 2).tanh()).exp().index_select(0, batch.cells.point)
        return decoded._replace(scale=scale, divergence=decoded.divergence + divergence)

    def decode(self, batch: Batch, nodes: Tensor, rng: np.random.Generator | None) -> Decoded:
        """From given states (draws, nodes, size), such as draws of the prior."""
        legs, points, cells = batch.legs, batch.points, batch.cells
        states, cost = self.paths(nodes[:, : len(legs.knots)], nodes.index_select(1, legs.end), legs, points, rng)
        decoded = self.decoder(torch.cat([states, points.context.expand(len(states), -1, -1)], -1))
        index = cells.point * (decoded.shape[-1] // 3) + cells.channel
        location, scale = self.readout(decoded.reshape(len(states), -1, 3).index_select(1, index), cells)
        return Decoded(location, scale, states, cost)

    def log_prob(self, cells: Cells, decoded: Decoded) -> Tensor:
        """Of each cell's reading: (draws, cells)."""
        return self.likelihood(cells.value, decoded.location, decoded.scale, cells.channel, cells.extra)


def per_cell(batch: Batch, decoded: Decoded, losses: Tensor) -> Tensor:
    """The weighted mean of the cells' `losses`, with the KL terms: for log losses, the negative variational bound."""
    weight = batch.cells.weight
    return (decoded.divergence @ batch.legs.weight + losses @ weight) / weight.sum()
