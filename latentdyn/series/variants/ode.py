"""The default variant: a learned ODE, with a state inferred at many anchors. The others replace some of its parts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.background.process import Background
from latentdyn.data.plan import Plan
from latentdyn.data.records import Records
from latentdyn.nn.decoders import PER_COMPONENT, BackgroundReadout, DirectReadout, MLPDecoder
from latentdyn.nn.dynamics import FASTEST_FIRST_TURN, LinearCoreDynamics
from latentdyn.nn.latent import LatentModel, Posterior
from latentdyn.nn.paths import ODEPaths
from latentdyn.readings.mixture import Mixture
from latentdyn.series import objective
from latentdyn.series.cuts.batches import Assembled, baseline_size, row_size
from latentdyn.series.cuts.sampling import Sampler
from latentdyn.series.cuts.tiles import Answers
from latentdyn.series.design import Design
from latentdyn.series.draws import Draws
from latentdyn.series.likelihood import ChannelLikelihood
from latentdyn.series.schema import Schema
from latentdyn.series.spec import Columns, Spec
from latentdyn.solve import Solver
from latentdyn.solve.knots import MAX_STEPS, ONE_RK4_STEP
from latentdyn.training.seeding import seeded

Array = np.ndarray
STUDENT_NARROWING, MIXTURE_NARROWING = 0.1, 0.1  # logs of how much wider than its scale each starts


class States(NamedTuple):
    """The states' `names`. In the user's units a state is `centre + scale *` the model's; both are (states,)."""

    names: Sequence[Any]
    centre: Array
    scale: Array


@dataclass(frozen=True)
class Variant:
    """The parts, the samplers and the loss of one kind of latent model."""

    trains: ClassVar[type[Sampler]] = Sampler
    checks: ClassVar[type[Sampler]] = Sampler
    bare_allowance: ClassVar[float] = 0.0  # up to this ratio of losses, the background is left out
    deterministic: ClassVar[bool] = True  # whether a state fixes its whole path, so that one path may explain a window
    step_cost: ClassVar[float] = 1.0  # relative to the compiled solver's

    def columns(self, asked: Columns, records: Records) -> Columns:
        """The settings from which the schema is fitted."""
        return asked

    def settled(self, schema: Schema) -> Schema:
        """The schema to use, given the one that was fitted."""
        return schema

    def design(self, usual: Design, spec: Spec, schema: Schema) -> Design:
        """The design to train, given the `usual` one for data of this size."""
        return usual

    def steps(self, usual: int) -> int:
        """The default number of training steps."""
        return usual

    def member(self, spec: Spec, schema: Schema, background: Background, design: Design, number: int) -> LatentModel:
        """A new member of the ensemble, on the specified device."""
        with seeded(spec.seed, number):
            before, after = (spec.encoder(row_size(schema, design), design.hidden) for _ in range(2))
            posterior = Posterior(before, after, design.hidden, design.latent)
            paths, decoder = self.paths(schema, background, design), self.decoder(spec, schema, design)
            readout = self.readout(schema, background, design)
        return LatentModel(posterior, paths, decoder, readout, ChannelLikelihood(schema.channels)).to(
            spec.device, spec.dtype
        )

    def field(self, schema: Schema, design: Design) -> nn.Module:
        """New learned dynamics, in which one pair of states starts by turning at the data's own cycle."""
        frequencies = torch.linspace(0, FASTEST_FIRST_TURN, design.latent // 2)
        if schema.plan.cyclic and len(frequencies):
            frequencies[max(len(frequencies) - 2, 0)] = min(2 * math.pi / schema.plan.cycle, 5.0)
        return LinearCoreDynamics(design.latent, schema.drive_size, frequencies=frequencies)

    def paths(self, schema: Schema, background: Background, design: Design) -> nn.Module:
        """The module that carries states from the anchors to the points."""
        return ODEPaths(self.field(schema, design))

    def decoder(self, spec: Spec, schema: Schema, design: Design) -> nn.Module:
        """The module from a state and its context to the numbers of all channels."""
        outputs = PER_COMPONENT * design.components * len(schema.channels)
        return (spec.decoder or MLPDecoder)(design.latent + schema.context_size, outputs)

    def readout(self, schema: Schema, background: Background, design: Design) -> nn.Module:
        """The module from those numbers to each cell's main component."""
        if not design.hybrid:
            return DirectReadout(len(schema.channels))
        narrowing = [
            STUDENT_NARROWING * (own.family != "gaussian") + MIXTURE_NARROWING * (own.shaped and design.components > 1)
            for own in schema.channels
        ]
        return BackgroundReadout(narrowing, baseline_size(design), PER_COMPONENT * design.components)

    def solver(self, plan: Plan, design: Design) -> Solver:
        """The solver to use unless the user chose one."""
        return (
            Solver("rk4", step=plan.step / design.substeps, max_steps=MAX_STEPS)
            if design.substeps > 1
            else ONE_RK4_STEP
        )

    def loss(self, member: LatentModel, assembled: Assembled, rng: np.random.Generator) -> Tensor:
        """The variational bound with one draw of the state per anchor, and cells weighted by their spread."""
        decoded = objective.decode(member, assembled, 1, rng)
        losses = -objective.log_probs(member, assembled, decoded)[0]
        return objective.bound(assembled, decoded, losses, objective.emphasis(member, assembled, decoded))

    def routed(self, answers: Answers) -> Answers:
        """From which anchors queries are answered, given the nearest ones."""
        return answers

    def components(self, design: Design) -> int:
        """How many components `pooled` gives."""
        return design.components

    def pooled(self, draws: Draws, stretch: Array) -> tuple[Array, Array, Array, Array]:
        """The components of a prediction, as `Draws.pooled` gives them."""
        return draws.pooled(stretch)

    def mixture(self, weight: Array, location: Array, variance: Array, degrees: float) -> Mixture:
        """The distribution that such components stand for."""
        return Mixture(weight, location, variance, degrees)

    def states(self, schema: Schema, design: Design) -> States:
        """The names and the units of the states."""
        return States(range(design.latent), np.zeros(design.latent), np.ones(design.latent))
