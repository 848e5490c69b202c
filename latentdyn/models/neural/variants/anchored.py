"""The user's equations as the latent dynamics, with an encoder in place of a direct fit."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from latentdyn.errors import SolverError
from latentdyn.models.fields.stated.module import ModuleEquations
from latentdyn.models.neural.bases import Bare
from latentdyn.models.neural.design import Design
from latentdyn.models.neural.variants.ode import Parts, States, Variant
from latentdyn.models.structural.process import StructuralProcess
from latentdyn.models.training import Spec
from latentdyn.nn.decoders import DirectReadout
from latentdyn.nn.physics import ObservedStates, PhysicsPaths, Rescaling
from latentdyn.schema.schema import Schema

MOST_SUBSTEPS = 16  # into which a step of the user's equations is split
RATE_PER_STEP = 1.0  # the fastest rate times the step, which rk4 follows to within 2%


@dataclass(frozen=True, eq=False)
class AnchoredEquations(Variant):
    """For equations with more unknowns than a direct fit can take, such as those that hold a network."""

    deterministic: ClassVar[bool] = False  # Where one path can explain the data, they are fitted directly.
    effort: ClassVar[float] = 2.0

    equations: ModuleEquations

    def design(self, usual: Design, spec: Spec, schema: Schema) -> Design:
        """The solver's steps per knot follow the fastest rate at typical states."""
        jacobians = self.equations.jacobians(schema)
        plan = schema.plan
        if not jacobians.isfinite().all():
            raise SolverError(
                "the dynamics give NaN or infinity at typical states; check them, and the sizes in states="
            )
        fastest = float(torch.linalg.eigvals(jacobians).abs().amax(1).median())
        if (substeps := fastest * plan.step / RATE_PER_STEP) > MOST_SUBSTEPS:
            raise SolverError(
                f"the dynamics are stiff: their fastest time constant is {schema.spell(1 / fastest)}, and readings "
                f"come every {schema.spell(plan.gap)}. Only the direct fit solves stiff equations; ask for it with "
                "initial= or positive=, or check the parameters' time unit"
            )
        sizes: dict[str, Any] = {"latent": len(self.equations.sizes), "members": spec.members or 2, "draws": 32}
        return dataclasses.replace(
            usual, basis=Bare(), components=1, behind=0.0, substeps=max(1, math.ceil(substeps)), **sizes
        )

    def parts(self, spec: Spec, schema: Schema, structural_process: StructuralProcess, design: Design) -> Parts:
        channels = schema.channels
        read = list(self.equations.read_states(schema).values())
        centre, scale = self.equations.units(schema)
        rates = Rescaling([channel.log_rate[0] for channel in channels], [channel.scale for channel in channels])
        probes = Rescaling(
            [(centre[state] - channel.centre) / channel.scale for state, channel in zip(read, channels)],
            [scale[state] / channel.scale for state, channel in zip(read, channels)],
        )
        decoder = ObservedStates(
            read, [bool(channel.log_rate[1]) for channel in channels], Rescaling(centre, scale), rates, probes
        )
        return Parts(PhysicsPaths(self.equations.field(schema)), decoder, DirectReadout(len(channels)))

    def states(self, schema: Schema, design: Design) -> States:
        return States(list(self.equations.sizes), *map(np.array, self.equations.units(schema)))
