"""The latent SDE, whose forecast is a mixture over random paths."""

import dataclasses
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from latentdyn.models.neural import objective
from latentdyn.models.neural.batches import Assembled
from latentdyn.models.neural.design import Design
from latentdyn.models.neural.variants.ode import Parts, Variant, learned_decoder, learned_field, usual_readout
from latentdyn.models.structural.process import StructuralProcess
from latentdyn.models.training import Spec
from latentdyn.nn.decoders import ConstantNoiseReadout
from latentdyn.nn.latent import Decoded, LatentModel
from latentdyn.nn.stochastic import SDEPaths
from latentdyn.schema.schema import Schema

Array = np.ndarray
SDE_DRAWS = 1024  # of paths behind an answer
PATHS_PER_LEG = 4  # in training
SHARPNESS = 30.0  # the energy score's weight against the KL terms


@dataclass(frozen=True)
class SDE(Variant):
    """`adjoint` says whether gradients are taken by the stochastic adjoint."""

    deterministic: ClassVar[bool] = False

    adjoint: bool = False

    def design(self, usual: Design, spec: Spec, schema: Schema) -> Design:
        latent = spec.latent_size or max(8, min(2 * len(schema.channels), 32))
        return dataclasses.replace(
            usual, latent=latent, members=spec.members or 2, draws=SDE_DRAWS, components=1, pooling="paths"
        )

    def parts(self, spec: Spec, schema: Schema, structural_process: StructuralProcess, design: Design) -> Parts:
        """The diffusion and the sensor noise are slow to learn, so they start from the structural model's."""
        roughest = float(np.clip(structural_process.diffusions().max(), 0.1, 2))
        paths = SDEPaths(learned_field(schema, design), design.latent, roughest, self.adjoint)
        decoder = learned_decoder(spec, schema, design)
        if design.basis.uses_structural:
            return Parts(paths, decoder, usual_readout(schema, structural_process, design))
        return Parts(paths, decoder, ConstantNoiseReadout(np.sqrt(structural_process.noise).clip(0.05, 1).tolist()))

    def loss(self, member: LatentModel, assembled: Assembled, rng: np.random.Generator) -> Tensor:
        """The KL terms of the state and of the path, and a proper score of a few paths at the hidden readings.

        The bound's mean log-likelihood would learn too small a diffusion, and explain the wandering as sensor noise.
        Readings that cannot be drawn differentiably get the likelihood of the paths' mixture instead of that score.
        """
        decoded = objective.decode(member, assembled, PATHS_PER_LEG, rng)
        drawable = np.array([channel.drawable for channel in member.likelihood.channels])
        ranked = assembled.tensor(1.0 * drawable[assembled.split.channel])
        losses = ranked * _energy(member, assembled, decoded, ranked, rng)
        if not drawable.all():
            mixed = objective.log_probs(member, assembled, decoded).logsumexp(0) - math.log(PATHS_PER_LEG)
            losses = losses - (1 - ranked) * mixed
        return objective.bound(assembled, decoded, losses)


def _energy(
    member: LatentModel, assembled: Assembled, decoded: Decoded, ranked: Tensor, rng: np.random.Generator
) -> Tensor:
    """The energy score E|X - y|^½ - ½ E|X - X'|^½ per cell, free of units and weighted to the short leads.

    It is unbiased, and lowest when the paths have the true spread and modes.
    """
    observed = assembled.observed()
    location = decoded.location[:, 0]
    scale = decoded.scale[:, 0]
    degrees = member.likelihood.degrees()[assembled.split.channel]
    noise = assembled.tensor(rng.standard_t(degrees, tuple(scale.shape)))
    readings = location + torch.hypot(scale, observed.error * assembled.tensor(np.sqrt(1 - 2 / degrees))) * noise
    softness = (0.1 * scale.detach().mean(0)).square()
    miss, *pairs = (
        ((readings - other).square() + softness).sqrt().sqrt().mean(0)
        for other in (observed.value, readings.roll(1, 0), readings.roll(2, 0))
    )
    apart = (2 * pairs[0] + pairs[1]) / 6
    nearness = (assembled.batch.cells.lead[:, 0] + 0.01).rsqrt()
    return (miss - apart) * nearness * (SHARPNESS * ranked.sum() / ((nearness * apart.detach()) @ ranked + 1e-9))
