"""`NeuralModel`: a fitted ensemble of latent models, with the parts that only some of them have."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from latentdyn.data.panel import Panel, Query
from latentdyn.data.records import Records
from latentdyn.errors import warn
from latentdyn.models.base import Model, Paths, Posterior, Predicted, Sampling, VectorField
from latentdyn.models.fields.estimates import noise_by_channel
from latentdyn.models.neural.design import Design
from latentdyn.models.neural.ensemble import Ensemble
from latentdyn.models.neural.trajectory import Trajectory
from latentdyn.models.neural.variants.anchored import AnchoredEquations
from latentdyn.models.neural.variants.elbo import Elbo
from latentdyn.models.neural.variants.ode import Variant, new_member
from latentdyn.models.neural.variants.sde import SDE
from latentdyn.models.novelty import Allowance, Novelty
from latentdyn.models.structural.dependence import Dependence
from latentdyn.models.structural.model import Structural, estimates_of
from latentdyn.models.structural.process import StructuralProcess
from latentdyn.models.training import Spec
from latentdyn.nn.fitted import FittedField
from latentdyn.readings.mixture import Mixture
from latentdyn.schema.schema import Schema
from latentdyn.solver_settings import Solver
from latentdyn.splits.held_out import HeldOut
from latentdyn.splits.validation import Validation
from latentdyn.storage import codec

Array = np.ndarray


def variant_of(spec: Spec) -> Variant:
    """The kind of latent model that the settings ask for."""
    if spec.equations is not None:
        return AnchoredEquations(spec.equations)
    return {"anchored": Variant(), "elbo": Elbo(), "sde": SDE(spec.adjoint)}[spec.variant]


@dataclass(frozen=True, kw_only=True, eq=False)
class NeuralModel(Model):
    """The `ensemble` predicts each time from its nearest anchors. A `trajectory` joins those answers into one path."""

    kind: ClassVar[str] = "neural"

    variant: Variant = field(metadata=codec.UNSAVED)
    ensemble: Ensemble
    trajectory: Trajectory | None = None
    dependence: Dependence = field(default_factory=Dependence)
    novelty: Novelty | None = None

    def condition(self, panel: Panel, solver: Solver | None = None) -> "EncoderPosterior":
        return EncoderPosterior(self, panel, solver)

    @cached_property
    def structural(self) -> Structural:
        """The uncalibrated structural model as a model of its own."""
        return Structural(
            schema=self.schema, structural_process=self.ensemble.structural_process, reach=self.ensemble.design.reach
        )

    def baseline(self) -> Structural:
        """As in `HasBaseline`."""
        return self.structural.baseline()

    def parts(self) -> tuple[Any, ...]:
        corrected = (self.structural,) if self.ensemble.design.basis.uses_structural else ()
        stated = (_Stated(self),) if isinstance(self.variant, AnchoredEquations) else ()
        return self, self.ensemble.structural_process, self.novelty, *corrected, *stated

    def in_words(self) -> str:
        if isinstance(self.variant, AnchoredEquations):
            return "your own equations, trained with an encoder"
        if self.ensemble.design.basis.uses_structural:
            return "the structural model, corrected by the networks"
        return "latent dynamics alone"

    @property
    def knows_starts(self) -> bool:
        return not self.ensemble.design.basis.uses_structural

    @property
    def has_encoder(self) -> bool:
        return True

    @property
    def components(self) -> int:
        return self.ensemble.components

    @property
    def mixture(self) -> type[Mixture]:
        return self.ensemble.pooling.mixture

    @property
    def state_names(self) -> Sequence[Any]:
        return self.variant.states(self.schema, self.ensemble.design).names

    @property
    def feature_names(self) -> list[str]:
        return [f"member {k} state {name}" for k in range(len(self.ensemble.members)) for name in self.state_names]

    def sensor_noise(self) -> Array:
        return self.structural.sensor_noise() if self.trajectory is None else np.array(self.trajectory.scatter)

    def degrees(self) -> Array:
        return self.ensemble.degrees()

    def correlation(self) -> Array:
        return self.structural.correlation()

    def vector_field(self) -> VectorField:
        if self.ensemble.design.basis.uses_structural:
            warn(
                "the structural model carries this model's trend and cycles, and the latent dynamics only correct "
                "it, so their time scales are not those of the data; see describe(), or fit with background=False"
            )
        return super().vector_field()

    def torch_field(self) -> FittedField:
        return _LatentField(self)

    def held_out(self, validation: Validation) -> HeldOut:
        ensemble = self.ensemble
        panel = validation.panel
        estimates = estimates_of(ensemble.structural_process, self.schema, validation)
        batches = map(ensemble.assembler(panel), validation.splits, estimates)
        return HeldOut.joined([ensemble.held_out(panel, batch) for batch in batches])

    @classmethod
    def restored(cls, state: dict[str, Any], arrays: codec.Arrays, schema: Schema, spec: Spec) -> Model:
        variant = variant_of(spec)
        saved = state["ensemble"]
        design = codec.decode(Design, saved["design"], arrays)
        structural_process = codec.decode(StructuralProcess, saved["structural_process"], arrays)
        Structural(schema=schema, structural_process=structural_process, reach=design.reach)  # This checks its sizes.
        members = [  # One at a time, so that a false claim takes little memory.
            codec.with_weights(
                new_member(variant, spec, schema, structural_process, design, number).eval(),
                arrays,
                f"{member[codec.MODULE]}.",
            )
            for number, member in enumerate(saved["members"])
        ]
        model = codec.decode(cls, state, arrays, schema=schema, variant=variant, members=members, design=design)
        if model.ensemble.noise.shape[::2] != (len(members), design.latent) or len(members) != design.members:
            raise ValueError("it states impossible sizes")
        return model


class EncoderPosterior(Posterior):
    """Each query is answered from the states that the encoders infer at its nearest readings."""

    model: NeuralModel

    @cached_property
    def _ensemble(self) -> Ensemble:
        return dataclasses.replace(self.model.ensemble, solver=self.solver, evaluations=self.evaluations)

    def _recentred(self, trajectory: Trajectory, query: Query, anchored: Predicted) -> Predicted:
        return trajectory.recentred(self._ensemble, self.panel, query.series, query.time, anchored)

    @cached_property
    def _allowance(self) -> Allowance:
        blind = self.model.structural.condition(self.panel)
        return Allowance(self.model.novelty, self.model, self.panel, self._predicted, blind.marginals)

    def marginals(self, query: Query) -> Predicted:
        return self._allowance.marginals(query)

    def _predicted(self, query: Query) -> Predicted:
        predicted = self._ensemble.predicted(self.panel, query)
        trajectory = self.model.trajectory
        if trajectory is not None and query.origin is None:
            predicted = self._recentred(trajectory, query, predicted)
        return predicted

    def paths(self, query: Query, sampling: Sampling) -> Paths:
        model = self.model
        drawn = self._ensemble.drawn(self.panel, query, sampling)
        if model.trajectory is not None:
            anchored = self._ensemble.predicted(self.panel, query)
            moved = self._recentred(model.trajectory, query, anchored).centre() - anchored.centre()
            drawn = drawn._replace(location=drawn.location + moved)
        levels = model.dependence.levels(
            model.ensemble.structural_process, model.schema, self.panel, query, drawn, sampling
        )
        return self._allowance.paths(query, Paths(drawn, levels), sampling.rng)

    def states(self, query: Query) -> Array:
        """Those of the first member."""
        model = self.model
        first = dataclasses.replace(self._ensemble, members=self._ensemble.members[:1])
        units = model.variant.states(model.schema, first.design)
        if model.trajectory is None:
            return units.centre + units.scale * first.states(self.panel, query)
        return units.centre + units.scale * model.trajectory.solved(first, self.panel, query.series, query.time).states

    def features(self) -> Array:
        """The states of all members."""
        return self._ensemble.states(self.panel, self.last_readings())

    def doubts(self, records: Records) -> Iterator[str]:
        return self.model.schema.doubts(records, self._ensemble.design.basis.reach)


@dataclass(frozen=True)
class _Stated:
    """What a `model` whose dynamics are the user's module says of that module."""

    model: NeuralModel

    def parameter_values(self) -> dict[str, Array]:
        """The mean of the members' parameters, by name."""
        each = [cast(Any, member.paths).values() for member in self.model.ensemble.members]
        return {name: np.mean([member[name].detach().cpu().numpy() for member in each], 0) for name in each[0]}

    def noise_table(self) -> pd.DataFrame:
        """The noise by channel, without standard errors."""
        return noise_by_channel(self.model, np.nan)

    def remainder(self) -> VectorField:
        """What a network adds to the equations."""
        return self.model.torch_field().on_arrays("remainder")


class _LatentField(FittedField):
    """The first member's dynamics. It holds all the `members`."""

    def __init__(self, model: NeuralModel) -> None:
        usual, spread = model.schema.drive_units()
        super().__init__(len(model.state_names), usual)
        self.members: Any = nn.ModuleList(model.ensemble.members)
        self.start_time = model.schema.start_time
        self.time_scale = model.schema.time_scale
        is_rate = np.isin(model.schema.drive_names, model.schema.roles.impulses)
        self.spread = np.where(is_rate, model.schema.time_unit, 1.0) * spread
        self.units = model.variant.states(model.schema, model.ensemble.design)

    def _through(self, field: Any, time: Tensor, states: Tensor, inputs: Tensor) -> Tensor:
        centre, scale, spread = map(states.new_tensor, (self.units.centre, self.units.scale, self.spread))
        weight = next(self.members.parameters())
        scaled = (states - centre) / scale, (inputs - self.usual_inputs.to(inputs)) / spread
        derivative = field(
            ((time - self.start_time) / self.time_scale).to(weight.device), *(part.to(weight) for part in scaled)
        )
        return derivative.to(states) * scale / self.time_scale

    def derivatives(self, time: Tensor, states: Tensor, inputs: Tensor) -> Tensor:
        return self._through(self.members[0].paths.field, time, states, inputs)

    def remainder(self, time: Tensor, states: Tensor, inputs: Tensor) -> Tensor:
        """What a network adds to the user's equations."""
        network = self.members[0].paths.field.remainder
        return self._through(lambda _, *parts: network(torch.cat(parts, 1)), time, states, inputs)
