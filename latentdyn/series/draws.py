"""Running one member on a batch for several draws of the latent state, and pooling what they say."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from latentdyn.nn.latent import Decoded, LatentModel
from latentdyn.readings import Channel
from latentdyn.series.cuts.batches import Assembled

Array = np.ndarray
WILDEST = 1e6
MOST_STATES = 2_000_000  # draws times legs times steps in one solve


class Draws(NamedTuple):
    """A mixture for each draw and cell, on the model's scale. Each field is (draws, components, cells)."""

    weight: Array
    location: Array
    variance: Array

    @classmethod
    def joined(cls, parts: Sequence["Draws"]) -> "Draws":
        """The draws of all `parts`."""
        return cls(*map(np.concatenate, zip(*parts)))

    def pooled(self, stretch: Array) -> tuple[Array, Array, Array, Array]:
        """Per component and cell: the weight, one location, the variance between draws, and the mean noise variance.

        `stretch` (cells,) is the slope of the log rate for counts, whose means are what is averaged, and else 0.
        """
        weight = self.weight.mean(0) + 1e-30
        centre = (self.weight * self.location).mean(0) / weight
        between, noise = (
            (self.weight * own).mean(0) / weight for own in ((self.location - centre) ** 2, self.variance)
        )
        return weight, centre + np.minimum(stretch * between / 2, np.sqrt(between)), between, noise


def stretches(channels: Sequence[Channel]) -> Array:
    """The slope (channels,) of each log rate."""
    return np.array([channel.log_rate[1] for channel in channels])


def balanced_noise(count: int, size: int, seed: int) -> Array:
    """Fixed draws (count, size) in opposite pairs and with variance 1, so that few are enough."""
    side = max(size, count // 2)
    rotation = np.linalg.qr(np.random.default_rng(seed).standard_normal((side, side)))[0]
    half = rotation[: count // 2, :size]
    half = half / np.sqrt((half**2).mean(0))
    return np.concatenate([half, -half])


@torch.no_grad()
def of_posterior(member: LatentModel, assembled: Assembled, noise: Array, rng: np.random.Generator) -> Draws:
    """`noise` (draws, size) holds standard normal offsets from the posterior's mean."""
    parts = (member(assembled.batch, own[:, None], rng) for own in _pieces(assembled, noise))
    return Draws.joined([_as_draws(member, assembled, part) for part in parts])


@torch.no_grad()
def from_states(member: LatentModel, assembled: Assembled, states: Array, rng: np.random.Generator) -> Draws:
    """`states` (draws, legs, size) are where the legs start."""
    owner = assembled.batch.legs.owner
    parts = (member.decode(assembled.batch, own.index_select(1, owner), rng) for own in _pieces(assembled, states))
    return Draws.joined([_as_draws(member, assembled, part) for part in parts])


def _pieces(assembled: Assembled, draws: Array) -> Sequence[torch.Tensor]:
    return assembled.tensor(draws).split(max(MOST_STATES // assembled.route.knots.size, 1))


def _as_draws(member: LatentModel, assembled: Assembled, decoded: Decoded) -> Draws:
    """A Poisson has no scale, but a rate that follows the background shares its variance."""
    parts = decoded.log_weight.exp(), decoded.location, decoded.scale.square()
    weight, location, variance = (part.cpu().numpy().astype(float) for part in parts)
    scaled = np.array([channel.family not in ("poisson", "events") for channel in member.likelihood.channels])
    inherited = 0.0 if assembled.batch.cells.baseline is None else assembled.background().variance
    return Draws(weight, location, np.where(scaled[assembled.cut.channel], variance, inherited))


def widened(members: Sequence[Draws], factor: Array) -> Draws:
    """The draws of all members, with each member's own spread scaled by the `factor` (cells,).

    Members were calibrated one by one, so the factor already allows for their disagreeing. That part is
    therefore taken out of the widening, and shows only where it is the larger.
    """
    centres = [(own.weight * own.location).sum(1, keepdims=True).mean(0, keepdims=True) for own in members]
    centre, draws = np.repeat(np.concatenate(centres), [len(own.weight) for own in members], 0), Draws.joined(members)
    variance = np.maximum(factor**2 * draws.variance - centre.var(0), np.minimum(factor**2, 1) * draws.variance)
    return Draws(draws.weight, centre + factor * (draws.location - centre), variance)


def limited(found: Draws, assembled: Assembled, channels: Sequence[Channel]) -> Draws:
    """Shrink each component that is wider than its channel's `widest`, unless the background is as wide.

    The network scales the background's spread. It learns how much where a channel is read, and that is too much
    where the channel is seldom read and the background already spans all of its values.
    """
    widest = np.array([channel.widest or np.inf for channel in channels])[assembled.cut.channel]
    if assembled.batch.cells.baseline is None or np.isinf(widest).all():
        return found
    local, (weight, location, variance) = assembled.background(), found
    centre = (weight * location).sum(1).mean(0)
    spread = (weight * ((location - centre) ** 2 + variance)).mean(0) / (weight.mean(0) + 1e-30)
    share = np.minimum(widest**2 * np.maximum(local.variance + local.white, 1) / (spread + 1e-30), 1)
    return Draws(weight, np.where(share < 1, centre + np.sqrt(share) * (location - centre), location), share * variance)


def of_background(assembled: Assembled, channels: Sequence[Channel]) -> Draws:
    """The background alone, as one draw of one component. For counts the white noise is left to the Poisson."""
    local = assembled.background()
    variance = local.variance + local.white * (stretches(channels) == 0)[assembled.cut.channel]
    return Draws(*(part[None, None] for part in (np.ones_like(variance), local.mean, variance)))


def faded(members: Sequence[Draws], assembled: Assembled, channels: Sequence[Channel]) -> list[Draws]:
    """Hand over to the background where the route says so, and sooner where the draws fly apart."""
    trust = assembled.route.trust[assembled.cut.point]
    if (trust == 1).all():
        return list(members)
    (_, mean, variance), draws, unsure = of_background(assembled, channels), Draws.joined(members), trust < 1
    location = np.where(unsure, np.nan_to_num(draws.location, nan=WILDEST).clip(-WILDEST, WILDEST), draws.location)
    weight = np.where(unsure, np.nan_to_num(draws.weight, nan=1 / draws.weight.shape[1]), draws.weight)
    astray = np.maximum((weight * (location - mean) ** 2).sum(1).mean(0) / variance[0, 0] - 2, 0)
    trust = trust / (1 + np.sqrt(1 - trust) * astray**2)
    own = np.where(unsure, np.nan_to_num(draws.variance), draws.variance)
    between = trust * (1 - trust) * np.minimum((location - mean) ** 2, 4 * variance)
    parts = weight, mean + trust * (location - mean), trust * own + (1 - trust) * variance + between
    edges = np.cumsum([len(own.weight) for own in members])[:-1]
    return [Draws(*own) for own in zip(*(np.split(part, edges) for part in parts))]
