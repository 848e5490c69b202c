"""Running models on a batch for several draws of the latent state."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from latentdyn.background.process import Background
from latentdyn.data.channels import Channel
from latentdyn.latent.batches import Assembled
from latentdyn.nn.latent import LatentModel

Array = np.ndarray
WILDEST = 1e6
GAUSSIAN_DEGREES = 1e6


class Draws(NamedTuple):
    """Location and noise variance (draws, cells) on the model's scale."""

    location: Array
    variance: Array

    def pooled(self, stretch: Array) -> tuple[Array, Array, Array]:
        """One location, the variance between draws, and the mean noise variance.

        `stretch` is the scale of the log rate for counts, whose means are what is averaged, and else 0.
        """
        spread = self.location.var(0)
        location = self.location.mean(0) + np.minimum(stretch * spread / 2, np.sqrt(spread))
        return location, spread, self.variance.mean(0)


def degrees(models: Sequence[LatentModel], channels: Sequence[Channel]) -> Array:
    """Of each channel's Student-t, over the `models`. Any other family gets a Gaussian's."""
    learned = 1 / np.mean([1 / model.likelihood.degrees().detach().cpu().numpy() for model in models], 0, float)
    return np.where([channel.family == "student" for channel in channels], learned, GAUSSIAN_DEGREES)


def stretches(channels: Sequence[Channel]) -> Array:
    return np.array([channel.scale * channel.discrete for channel in channels])


@functools.lru_cache(maxsize=64)
def balanced_noise(count: int, size: int, seed: int) -> Array:
    """Fixed draws (count, size) in opposite pairs and with variance 1, so that few are enough."""
    side = max(size, count // 2)
    rotation = np.linalg.qr(np.random.default_rng(seed).standard_normal((side, side)))[0]
    half = rotation[: count // 2, :size]
    half = half / np.sqrt((half**2).mean(0))
    return np.concatenate([half, -half])


@torch.no_grad()
def run(
    models: Sequence[LatentModel], noises: Sequence[Array], made: Assembled, seed: int, prior: bool = False
) -> Draws:
    """Each model on its own `noises` (draws, size): offsets from the posterior, or states of the `prior`."""
    batch, locations, variances = made.batch, [], []
    for member, (model, noise) in enumerate(zip(models, noises)):
        if not len(noise):
            continue
        drawn = batch.cells.value.new_tensor(noise)[:, None]
        rng = np.random.default_rng([seed, member])
        if prior:
            decoded = model.decode(batch, drawn.expand(-1, len(batch.legs.owner), -1), rng)
        else:
            decoded = model(batch, drawn, rng)
        # A Poisson has no scale, but a rate that follows the background shares its doubt.
        doubt = made.local[:, 1] if made.local is not None and batch.cells.local.numel() else 0.0
        scaled = model.likelihood.scaled[batch.cells.channel].cpu().numpy()
        locations.append(decoded.location.cpu().numpy())
        variances.append(np.where(scaled, decoded.scale.square().cpu().numpy(), doubt))
    return Draws(np.concatenate(locations, dtype=float), np.concatenate(variances, dtype=float))


def widened(draws: Draws, sizes: Sequence[int], factor: Array) -> Draws:
    """Scale each member's own spread by `factor`; `sizes` are the members' numbers of draws.

    Members were calibrated one by one, so the factor already allows for their disagreeing. That part is
    therefore taken out of the widening, and shows only where it is the larger.
    """
    centres = np.repeat([own.mean(0) for own in np.split(draws.location, np.cumsum(sizes)[:-1])], sizes, 0)
    variance = np.maximum(factor**2 * draws.variance - centres.var(0), np.minimum(factor**2, 1) * draws.variance)
    return Draws(centres + factor * (draws.location - centres), variance)


def background_alone(made: Assembled, background: Background, channels: Sequence[Channel]) -> tuple[Array, Array]:
    """Location and variance per cell. For counts the white noise is left to the Poisson."""
    if made.local is None:
        raise ValueError("the batch was assembled without the background")
    nuggets = background.nuggets * [not channel.discrete for channel in channels]
    return made.local[:, 0], made.local[:, 1] + nuggets[made.cut.channel]


def faded(draws: Draws, made: Assembled, background: Background, channels: Sequence[Channel]) -> Draws:
    """Hand over to the background where the route says so, and sooner where the draws fly apart."""
    trust = made.route.trust[made.cut.point]
    if (trust == 1).all():
        return draws
    mean, variance = background_alone(made, background, channels)
    unsure = trust < 1
    location = np.where(unsure, np.nan_to_num(draws.location, nan=WILDEST).clip(-WILDEST, WILDEST), draws.location)
    astray = np.maximum(((location - mean) ** 2).mean(0) / variance - 2, 0)
    trust = trust / (1 + np.sqrt(1 - trust) * astray**2)
    own = np.where(unsure, np.nan_to_num(draws.variance), draws.variance)
    between = trust * (1 - trust) * np.minimum((location - mean) ** 2, 4 * variance)
    return Draws(mean + trust * (location - mean), trust * own + (1 - trust) * variance + between)
