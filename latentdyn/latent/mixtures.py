"""Training and quantiles for models whose forecast is a mixture over random paths."""

import math

import numpy as np
import torch
from scipy import special
from torch import Tensor

from latentdyn.data.panel import Panel
from latentdyn.latent import draws, statistics
from latentdyn.latent.batches import Assembled
from latentdyn.latent.ensemble import Ensemble
from latentdyn.latent.objective import VariationalObjective
from latentdyn.nn.latent import Decoded, LatentModel, per_cell

Array = np.ndarray
PATHS = 4  # per leg, in training
SHARPNESS = 30.0  # the energy score's weight against the KL terms


class PathObjective(VariationalObjective):
    """The KL terms of the state and of the path, and a proper score of a few paths at the hidden readings.

    The bound's mean log-likelihood would learn too small a diffusion, and explain the wandering as sensor
    noise. The energy score, E|X - y|^½ - ½ E|X - X'|^½, is unbiased, and lowest when the paths have the true
    spread and modes. Counts cannot be drawn differentiably, so they get the likelihood of the paths' mixture.
    """

    bare_allowance = 1.12  # an SDE can wander by itself, and the background would blur its modes

    def _loss(self, model: LatentModel, made: Assembled, rng: np.random.Generator) -> Tensor:
        batch, cells = made.batch, made.batch.cells
        decoded = self._decode(model, batch, PATHS, rng)
        discrete = np.array([channel.discrete for channel in self.assemble.schema.channels])
        ranked = cells.value.new_tensor(~discrete[made.cut.channel])
        losses = ranked * self._energy(model, made, decoded, ranked, rng)
        if discrete.any():
            losses = losses - (1 - ranked) * (model.log_prob(cells, decoded).logsumexp(0) - math.log(PATHS))
        return per_cell(batch, decoded, losses)

    def _energy(
        self, model: LatentModel, made: Assembled, decoded: Decoded, ranked: Tensor, rng: np.random.Generator
    ) -> Tensor:
        """Per cell, free of units, and weighted to the short leads, which have few readings."""
        cells, channels = made.batch.cells, self.assemble.schema.channels
        degrees = draws.degrees([model], channels)
        noise = cells.value.new_tensor(rng.standard_t(degrees[made.cut.channel], tuple(decoded.scale.shape)))
        readings = decoded.location + torch.hypot(decoded.scale, cells.extra) * noise
        softness = (0.1 * decoded.scale.detach().mean(0)).square()
        miss, *pairs = (
            ((readings - other).square() + softness).sqrt().sqrt().mean(0)
            for other in (cells.value, readings.roll(1, 0), readings.roll(2, 0))
        )
        apart, nearness = (2 * pairs[0] + pairs[1]) / 6, (cells.lead[:, 0] + 0.01).rsqrt()
        return (miss - apart) * nearness * (SHARPNESS * ranked.sum() / ((nearness * apart.detach()) @ ranked + 1e-9))


def summarise(
    ensemble: Ensemble, panel: Panel, series: Array, time: Array, levels: Array, noise: bool, exposure: Array | float
) -> dict[str, Array]:
    """Like `statistics.summarise`, but continuous channels take their quantiles from the paths themselves."""
    channels, noises = ensemble.schema.channels, ensemble.noises()
    plain = [k for k, channel in enumerate(channels) if channel.link in ("identity", "log")]
    result = {}
    if len(plain) < len(channels):
        result = statistics.summarise(ensemble, panel, series, time, levels, noise, exposure)
    count = sum(map(len, noises))
    strata = np.random.default_rng(0).permutation(count)[:, None] + 0.5
    offsets = special.stdtrit(ensemble.degrees(), strata / count)
    bars = np.array([channel.error for channel in channels])

    def of_paths(made: Assembled) -> Array:
        location, variance = ensemble.drawn(made, noises)
        if noise:
            variance = variance + bars[made.cut.channel] ** 2
        else:
            variance = variance * (1 - ensemble.white_share(made, variance.mean(0)))
        values = (location + np.sqrt(variance) * offsets[:, made.cut.channel]).reshape(count, -1, len(channels))
        for k in plain:
            values[..., k] = channels[k].decode(values[..., k])
        return np.concatenate([[values.mean(0), values.std(0)], np.quantile(values, levels, axis=0)])

    total = np.zeros((2 + len(levels), len(time), len(channels)))
    ensemble.gathered(panel, ensemble.answers(panel, series, time), time, count, of_paths, total)
    return result | {channels[k].name: total[..., k] for k in plain}
