"""Training and quantiles for models whose forecast is a mixture over random paths."""

import math

import numpy as np
import torch
from scipy import special
from torch import Tensor

from latentdyn.data.panel import Panel
from latentdyn.latent import draws, statistics
from latentdyn.latent.batches import Assembled
from latentdyn.latent.cuts import Kind
from latentdyn.latent.ensemble import Ensemble
from latentdyn.latent.objective import VariationalObjective
from latentdyn.nn.latent import Decoded, LatentModel, per_cell

Array = np.ndarray
PATHS = 4  # per leg, in training
SHARPNESS = 12.0  # the energy score's weight against the variational bound


class PathObjective(VariationalObjective):
    """The variational bound between readings, and a proper score of the prior's paths after them.

    The bound alone is known to learn too small a diffusion. The energy score of a few paths,
    E|X - y|^½ - ½ E|X - X'|^½, is unbiased, and lowest when the forecast has the true spread and modes.
    """

    bare_allowance = 1.12  # an SDE can wander by itself, and the background would blur its modes

    def _loss(self, model: LatentModel, made: Assembled, rng: np.random.Generator) -> Tensor:
        batch, cut, cells = made.batch, made.cut, made.batch.cells
        decoded = self._decode(model, batch, PATHS, rng)
        log_prob = model.log_prob(cells, decoded)
        ahead = cut.kind[cut.point] == Kind.AHEAD
        discrete = np.array([channel.discrete for channel in self.assemble.schema.channels])[cut.channel]
        ranked, mixed = (cells.value.new_tensor(ahead & own) for own in (~discrete, discrete))
        energy = self._energy(model, made, decoded, ranked, rng)
        mixture = log_prob.logsumexp(0) - math.log(PATHS)
        return per_cell(batch, decoded, ranked * energy - mixed * mixture - (1 - ranked - mixed) * log_prob.mean(0))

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
        apart, nearness = (2 * pairs[0] + pairs[1]) / 6, (cells.lead[:, 0] + 0.03).rsqrt()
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
