"""`EventModel`: a point process, beside the model of the readings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from latentdyn.data.panel import Panel
from latentdyn.models import base
from latentdyn.models.base import Model, Posterior, VectorField
from latentdyn.models.events.process import PointProcess, Scales, feature_count
from latentdyn.models.training import Spec
from latentdyn.nn.fitted import FittedField
from latentdyn.nn.hawkes import Correction, Hawkes
from latentdyn.readings.mixture import Mixture
from latentdyn.schema.schema import Schema
from latentdyn.solver_settings import Solver
from latentdyn.splits.held_out import HeldOut
from latentdyn.splits.validation import Validation
from latentdyn.storage import codec


@dataclass(frozen=True, kw_only=True, eq=False)
class EventModel(Model):
    """The `process` answers about exact times. The model of the `readings` answers the rest, from counts in bins."""

    kind: ClassVar[str] = "events"

    readings: Model
    process: PointProcess

    def condition(self, panel: Panel, solver: Solver | None = None) -> Posterior:
        return self.readings.condition(panel, solver)

    def parts(self) -> tuple[Any, ...]:
        return self, self.process, *self.readings.parts()

    def point_process(self) -> PointProcess:
        """As in `HasIntensity`."""
        return self.process

    def in_words(self) -> str:
        return f"a point process, beside {self.readings.in_words()}"

    @property
    def state_names(self) -> Sequence[Any]:
        return self.readings.state_names

    @property
    def feature_names(self) -> list[str]:
        return self.readings.feature_names

    @property
    def components(self) -> int:
        return self.readings.components

    @property
    def mixture(self) -> type[Mixture]:
        return self.readings.mixture

    @property
    def has_encoder(self) -> bool:
        return self.readings.has_encoder

    def degrees(self) -> np.ndarray:
        return self.readings.degrees()

    def sensor_noise(self) -> np.ndarray:
        return self.readings.sensor_noise()

    def correlation(self) -> np.ndarray:
        return self.readings.correlation()

    def vector_field(self) -> VectorField:
        return self.readings.vector_field()

    def torch_field(self) -> FittedField:
        return self.readings.torch_field()

    def held_out(self, validation: Validation) -> HeldOut:
        return self.readings.held_out(validation)

    @classmethod
    def restored(cls, state: dict[str, Any], arrays: codec.Arrays, schema: Schema, spec: Spec) -> Model:
        saved = state["process"]
        scales = codec.decode(Scales, saved["scales"], arrays)
        prefixes = [f"{module[codec.MODULE]}." for module in (saved["hawkes_process"], *saved["corrections"])]
        context, kinds = arrays[f"{prefixes[0]}modulation"].shape
        with torch.device("meta"):  # There, claimed sizes take no memory.
            modules: list[Any] = [Hawkes(scales.gains.size, context, kinds)]
            modules += [Correction(feature_count(scales, context, kinds), kinds) for _ in prefixes[1:]]
        for module, prefix in zip(modules, prefixes):
            codec.check_weights(module, arrays, prefix)
            codec.with_weights(module.to_empty(device="cpu"), arrays, prefix)
        readings = base.restored(state["readings"], arrays, schema, spec)
        return cls(schema=schema, readings=readings, process=PointProcess(scales, modules[0], tuple(modules[1:])))
