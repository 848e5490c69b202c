"""The default variant: a learned ODE, with a state inferred at many anchors. The others replace some of its parts."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.data.panel import Panel
from latentdyn.data.plan import Plan
from latentdyn.models.likelihood import ChannelLikelihood
from latentdyn.models.neural import objective
from latentdyn.models.neural.batches import Assembled, row_size
from latentdyn.models.neural.design import Design
from latentdyn.models.structural.process import StructuralProcess
from latentdyn.models.training import Factory, Spec, Training
from latentdyn.nn.decoders import PER_COMPONENT, DirectReadout, MLPDecoder, StructuralReadout
from latentdyn.nn.dynamics import FASTEST_FIRST_TURN, LinearCoreDynamics
from latentdyn.nn.encoders import NeuralFlow, ODERNNEncoder, RNNEncoder
from latentdyn.nn.latent import LatentModel, StatePosterior
from latentdyn.nn.paths import ODEPaths
from latentdyn.schema.schema import Schema
from latentdyn.splits import sampling
from latentdyn.splits.sampling import Sampler
from latentdyn.splits.validation import Validation
from latentdyn.training.seeding import seeded

Array = np.ndarray
STUDENT_NARROWING = 0.1  # the log of how much wider than its scale a Student-t is at the start of training
MIXTURE_NARROWING = 0.1  # the same for a mixture


ENCODER_FACTORIES: dict[str, Factory] = {
    "ode-rnn": ODERNNEncoder,
    "rnn": RNNEncoder,
    "neural-ode-rnn": lambda features, hidden: ODERNNEncoder(features, hidden, NeuralFlow(hidden)),
}


class States(NamedTuple):
    """The states' `names`. In the user's units a state is `centre + scale *` the model's; both are (states,)."""

    names: Sequence[Any]
    centre: Array
    scale: Array


class Parts(NamedTuple):
    """The modules that carry states from the anchors to the points, decode them, and give each cell's distribution."""

    paths: nn.Module
    decoder: nn.Module
    readout: nn.Module


@dataclass(frozen=True)
class Variant:
    """One kind of latent model: its design, its parts, the splits that it learns from, and its loss."""

    deterministic: ClassVar[bool] = True  # whether a state fixes its whole path, so that one path may explain a window
    effort: ClassVar[float] = 1.0  # how many times the usual steps it needs

    def design(self, usual: Design, spec: Spec, schema: Schema) -> Design:
        """The design to train, given the `usual` one for data of this size."""
        return usual

    def parts(self, spec: Spec, schema: Schema, structural_process: StructuralProcess, design: Design) -> Parts:
        """New modules for one member."""
        return Parts(
            ODEPaths(learned_field(schema, design)),
            learned_decoder(spec, schema, design),
            usual_readout(schema, structural_process, design),
        )

    def sampler(self, panel: Panel, plan: Plan, design: Design, scored: Array) -> Sampler:
        """The source of splits for training on the `scored` rows."""
        usual = Sampler(panel, plan, scored, asks_past=bool(design.behind))
        if design.basis.uses_structural:
            return usual
        usual = dataclasses.replace(usual, short_legs=self.deterministic and bool(design.behind))
        if not design.behind or sampling.runs_long(panel, plan):  # An attractor cannot be learned backward.
            return usual
        through = sampling.THROUGH_LEGS if self.deterministic else 0
        return dataclasses.replace(usual, backward=sampling.BACKWARD_LEGS, through=through)

    def validation(self, training: Training, fold: int) -> Validation:
        """The held-out splits of a fold."""
        return training.validation(fold)

    def loss(self, member: LatentModel, assembled: Assembled, rng: np.random.Generator) -> Tensor:
        """The variational bound with one draw of the state per anchor, and cells weighted by their spread."""
        decoded = objective.decode(member, assembled, 1, rng)
        losses = -objective.log_probs(member, assembled, decoded)[0]
        loss = objective.bound(assembled, decoded, losses, objective.emphasis(member, assembled, decoded))
        loss = loss + objective.shooting(assembled, decoded)
        return loss + objective.step_error(member, assembled, decoded) if self.deterministic else loss

    def states(self, schema: Schema, design: Design) -> States:
        """The names and the units of the states."""
        return States(range(design.latent), np.zeros(design.latent), np.ones(design.latent))


def new_member(
    variant: Variant, spec: Spec, schema: Schema, structural_process: StructuralProcess, design: Design, number: int
) -> LatentModel:
    """An untrained member of the ensemble, on the specified device."""
    with seeded(spec.seed, number):
        encoder = ENCODER_FACTORIES[spec.encoder] if isinstance(spec.encoder, str) else spec.encoder
        before, after = (encoder(row_size(schema, design), design.hidden) for _ in range(2))
        posterior = StatePosterior(before, after, design.hidden, design.latent)
        parts = variant.parts(spec, schema, structural_process, design)
    return LatentModel(posterior, *parts, ChannelLikelihood(schema.channels)).to(
        spec.device, getattr(torch, spec.dtype)
    )


def learned_field(schema: Schema, design: Design) -> nn.Module:
    """New dynamics, in which one pair of states starts by turning at the data's own cycle."""
    frequencies = torch.linspace(0, FASTEST_FIRST_TURN, design.latent // 2)
    if schema.plan.cyclic and len(frequencies):
        frequencies[max(len(frequencies) - 2, 0)] = min(2 * math.pi / schema.plan.cycle, 5.0)
    return LinearCoreDynamics(design.latent, schema.drive_size, frequencies=frequencies)


def learned_decoder(spec: Spec, schema: Schema, design: Design) -> nn.Module:
    """A new module from a state and its context to the numbers of all channels."""
    outputs = PER_COMPONENT * design.components * len(schema.channels)
    return (spec.decoder or MLPDecoder)(design.latent + schema.context_size, outputs)


def usual_readout(schema: Schema, structural_process: StructuralProcess, design: Design) -> nn.Module:
    """A new module from those numbers to each cell's main component."""
    if not design.basis.uses_structural:
        return DirectReadout(len(schema.channels))
    narrowing = [
        (STUDENT_NARROWING if channel.family != "gaussian" else 0.0)
        + (MIXTURE_NARROWING if channel.shaped and design.components > 1 else 0.0)
        for channel in schema.channels
    ]
    return StructuralReadout(narrowing, structural_process.feature_count, PER_COMPONENT * design.components)
