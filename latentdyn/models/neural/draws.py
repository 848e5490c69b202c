"""A member's answer for several draws of the latent state, and how the draws become one distribution."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import special

from latentdyn.models.neural.batches import Assembled
from latentdyn.nn.latent import Decoded, LatentModel
from latentdyn.readings import Channel
from latentdyn.readings.mixture import Mixture, Scatter

Array = np.ndarray
WILDEST_DRAW = 1e6  # on the model's scale; a draw is clipped here, so that its square stays finite
LATENT_STATES_AT_ONCE = 2_000_000  # draws times legs times steps in one solve
MATCHED_LEVEL = 0.9  # the quantile at which a Student-t stands in exactly for the Gaussian spread between draws


class Draws(NamedTuple):
    """A mixture for each draw and cell, on the model's scale. Each field is (draws, components, cells)."""

    weight: Array
    location: Array
    variance: Array

    @classmethod
    def joined(cls, parts: Sequence["Draws"]) -> "Draws":
        """The draws of all `parts`."""
        return cls(*map(np.concatenate, zip(*parts)))

    def centre(self) -> Array:
        """The mean location (draws, cells) of each draw's components."""
        return (self.weight * self.location).sum(1)


class Pooled(NamedTuple):
    """A mixture per cell, whose squared scales are `between` draws plus `noise`. Fields are (components, cells)."""

    weight: Array
    location: Array
    between: Array
    noise: Array


class ByMoments:
    """Each component takes the mean of its draws, and their spread joins its Student-t's scale."""

    mixture: type[Mixture] = Mixture
    step_cost = 1.0  # of a solver step of one draw, relative to the compiled solver's

    def components(self, components: int, draws: int) -> int:
        """How many components `pooled` gives, from so many in each of so many draws."""
        return components

    def between_share(self, degrees: Array) -> Array:
        """How much of the variance between draws joins the squared scale of a Student-t with these `degrees`."""
        return (special.ndtri(MATCHED_LEVEL) / special.stdtrit(degrees, MATCHED_LEVEL)) ** 2

    def pooled(self, draws: Draws, stretch: Array, between_share: Array) -> Pooled:
        """`stretch` (cells,) is the slope of the log rate for counts, whose means are what is averaged, and else 0."""
        weight = draws.weight.mean(0) + 1e-30
        centre = (draws.weight * draws.location).mean(0) / weight
        between, noise = (
            (draws.weight * part).mean(0) / weight for part in ((draws.location - centre) ** 2, draws.variance)
        )
        return Pooled(
            weight, centre + np.minimum(stretch * between / 2, np.sqrt(between)), between_share * between, noise
        )


class ByVariance(ByMoments):
    """The pooling of formats 1 and 2, in which all of that variance joins the squared scale."""

    def between_share(self, degrees: Array) -> Array:
        return np.ones_like(degrees)


class ByPaths(ByMoments):
    """Every random path of an SDE stays a component of its own."""

    mixture = Scatter
    step_cost = 5.0

    def components(self, components: int, draws: int) -> int:
        return draws

    def pooled(self, draws: Draws, stretch: Array, between_share: Array) -> Pooled:
        weight, location, variance = (part[:, 0] for part in draws)
        return Pooled(weight / len(weight), location, np.zeros_like(variance), variance)


POOLINGS = {"moments": ByMoments(), "variance": ByVariance(), "paths": ByPaths()}


def stretches(channels: Sequence[Channel]) -> Array:
    """The slope (channels,) of each log rate."""
    return np.array([channel.log_rate[1] for channel in channels])


@torch.no_grad()
def of_posterior(member: LatentModel, assembled: Assembled, noise: Array, rng: np.random.Generator) -> Draws:
    """The member's answer for the standard normal offsets `noise` (draws, size) from the posterior's mean."""
    parts = (member(assembled.batch, piece[:, None], rng) for piece in _pieces(assembled, noise))
    return Draws.joined([_as_draws(member, assembled, part) for part in parts])


@torch.no_grad()
def from_states(member: LatentModel, assembled: Assembled, states: Array, rng: np.random.Generator) -> Draws:
    """The member's answer if the legs start from the `states` (draws, legs, size)."""
    owner = assembled.batch.legs.owner
    parts = (member.decode(assembled.batch, piece.index_select(1, owner), rng) for piece in _pieces(assembled, states))
    return Draws.joined([_as_draws(member, assembled, part) for part in parts])


def _pieces(assembled: Assembled, draws: Array) -> Sequence[torch.Tensor]:
    return assembled.tensor(draws).split(max(LATENT_STATES_AT_ONCE // assembled.route.knots.size, 1))


def _as_draws(member: LatentModel, assembled: Assembled, decoded: Decoded) -> Draws:
    """The arrays of `decoded`.

    A Poisson has no scale, but a rate that follows the structural model shares its variance.
    """
    parts = decoded.log_weight.exp(), decoded.location, decoded.scale.square()
    weight, location, variance = (part.cpu().numpy().astype(float) for part in parts)
    scaled = np.array([channel.family not in ("poisson", "events") for channel in member.likelihood.channels])
    if scaled.all():
        return Draws(weight, location, variance)
    inherited = 0.0 if assembled.batch.cells.baseline is None else assembled.structural_estimate().variance
    return Draws(weight, location, np.where(scaled[assembled.split.channel], variance, inherited))


def of_structural(assembled: Assembled, channels: Sequence[Channel]) -> Draws:
    """The structural model alone, as one draw of one component. For counts the white noise is left to the Poisson."""
    local = assembled.structural_estimate()
    variance = local.variance + np.where(stretches(channels)[assembled.split.channel], 0, local.white)
    return Draws(*(part[None, None] for part in (np.ones_like(variance), local.mean, variance)))


def faded(members: Sequence[Draws], trust: Array, assembled: Assembled, channels: Sequence[Channel]) -> list[Draws]:
    """The draws, which give way to the structural model as their `trust` (cells,) falls or they fly apart."""
    if (trust == 1).all():
        return list(members)
    _, mean, variance = of_structural(assembled, channels)
    draws = Draws.joined(members)
    unsure = trust < 1
    location = np.where(
        unsure, np.nan_to_num(draws.location, nan=WILDEST_DRAW).clip(-WILDEST_DRAW, WILDEST_DRAW), draws.location
    )
    weight = np.where(unsure, np.nan_to_num(draws.weight, nan=1 / draws.weight.shape[1]), draws.weight)
    astray = np.maximum((weight * (location - mean) ** 2).sum(1).mean(0) / variance[0, 0] - 2, 0)
    trust = trust / (1 + np.sqrt(1 - trust) * astray**2)
    noise = np.where(unsure, np.nan_to_num(draws.variance), draws.variance)
    between = trust * (1 - trust) * np.minimum((location - mean) ** 2, 4 * variance)
    parts = weight, mean + trust * (location - mean), trust * noise + (1 - trust) * variance + between
    edges = np.cumsum([len(member.weight) for member in members])[:-1]
    return [Draws(*member) for member in zip(*(np.split(part, edges) for part in parts))]


def widened(members: Sequence[Draws], factor: Array) -> Draws:
    """The draws of all members, with each member's own spread scaled by the `factor` (cells,).

    Members were calibrated one by one, so the factor already allows for their disagreeing. That part is
    therefore taken out of the widening, and shows only where it is the larger.
    """
    centres = np.array([member.centre().mean(0, keepdims=True) for member in members])
    centre = np.repeat(centres, [len(member.weight) for member in members], 0)
    draws = Draws.joined(members)
    variance = np.maximum(factor**2 * draws.variance - centre.var(0), np.minimum(factor**2, 1) * draws.variance)
    return Draws(draws.weight, centre + factor * (draws.location - centre), variance)


def limited(draws: Draws, assembled: Assembled, channels: Sequence[Channel], widest: float) -> Draws:
    """The draws, with no component of an explosive channel wider than `widest`, unless the structural model is as wide.

    The network scales the structural model's spread. It learns how much where a channel is read, and that is too much
    where the channel is seldom read and the structural model already spans all of its values.
    """
    limit = np.array([widest if channel.explosive else np.inf for channel in channels])[assembled.split.channel]
    if np.isinf(limit).all():
        return draws
    weight, location, variance = draws
    centre = draws.centre().mean(0)
    local = None if assembled.batch.cells.baseline is None else assembled.structural_estimate()
    reference = 1.0 if local is None else np.maximum(local.variance + local.white, 1)
    spread = (weight * ((location - centre) ** 2 + variance)).mean(0) / (weight.mean(0) + 1e-30)
    share = np.minimum(limit**2 * reference / (spread + 1e-30), 1)
    return Draws(weight, np.where(share < 1, centre + np.sqrt(share) * (location - centre), location), share * variance)
