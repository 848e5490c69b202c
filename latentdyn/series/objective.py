"""The terms of a member's training loss."""

import numpy as np
import torch
from torch import Tensor

from latentdyn.nn.latent import Decoded, LatentModel
from latentdyn.series.cuts.batches import Assembled, cell_weights

SHOOTING = 0.75  # the weight of that term against the loss of one reading


def decode(member: LatentModel, assembled: Assembled, count: int, rng: np.random.Generator) -> Decoded:
    """The member's answer for `count` new draws of each leg's state."""
    size = member.posterior.head.linear.out_features // 2
    return member(assembled.batch, assembled.tensor(rng.standard_normal((count, len(assembled.route.kind), size))), rng)


def log_probs(member: LatentModel, assembled: Assembled, decoded: Decoded) -> Tensor:
    """The log density (draws, cells) of each reading under its mixture."""
    each = member.likelihood(assembled.observed(), assembled.batch.cells.channel, decoded.location, decoded.scale)
    return (each + decoded.log_weight).logsumexp(1)


def bound(assembled: Assembled, decoded: Decoded, losses: Tensor, emphasis: Tensor | float = 1.0) -> Tensor:
    """The weighted mean of the cells' `losses`, with the KL terms: for log losses, the negative variational bound."""
    weight = assembled.tensor(cell_weights(assembled.cut)) * emphasis
    return (decoded.divergence @ assembled.batch.legs.weight + losses @ weight) / weight.sum()


@torch.no_grad()
def emphasis(member: LatentModel, assembled: Assembled, decoded: Decoded) -> Tensor:
    """Weights with mean 1 that grow with a cell's predicted spread in the user's units (Seitzer et al. 2022).

    A plain likelihood spends its effort on the cells that are already the easiest, and users feel the others.
    """
    table = np.array(
        [[channel.emphasis or 0.0, channel.emphasis is not None] for channel in member.likelihood.channels], float
    )
    stretch, weighted = assembled.tensor(table[assembled.cut.channel]).unbind(1)
    log_weight = stretch * (decoded.centre()[0].clamp(-3, 3) - stretch / 2)
    if assembled.batch.cells.baseline is not None:  # Bare dynamics are learned best where the state is well known.
        log_weight += 0.5 * (decoded.log_weight.exp() * decoded.scale)[0].sum(0).log()
    weight = log_weight.exp() * weighted
    return weight * (weighted.sum() / (weight.sum() + 1e-12)) + 1 - weighted


def shooting(assembled: Assembled, decoded: Decoded) -> Tensor | float:
    """How far the solved states lie from those that the encoder infers at later readings, as in multiple shooting.

    The distance is relative to the spread of the inferred states, so it cannot be lowered by shrinking them all.
    """
    point = assembled.batch.revisits.point
    if len(point) < 2 or decoded.revisited is None:
        return 0.0
    inferred = decoded.revisited[0]
    miss = decoded.states[0].index_select(0, point) - inferred
    return SHOOTING * (miss.square().sum(1) / (inferred.var(0).sum() + 1e-9)).add(1e-4).sqrt().mean()
