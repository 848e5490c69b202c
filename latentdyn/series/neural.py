"""`NeuralModel`: a fitted ensemble of latent models, with the parts that only some of them have."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.background import account
from latentdyn.data.panel import Panel
from latentdyn.data.records import Records
from latentdyn.errors import warn
from latentdyn.readings.mixture import Mixture
from latentdyn.series.dependence import Dependence
from latentdyn.series.ensemble import BackgroundAlone, Ensemble
from latentdyn.series.model import Model, Predicted, VectorField
from latentdyn.series.trajectory import Trajectory
from latentdyn.series.variants.ode import Variant

Array = np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False)
class NeuralModel(Model):
    """`fitted` predicts each time from its nearest anchors. A `trajectory` joins those answers into one solution.

    `gains` holds, by column, the share by which the networks lowered the background's loss on held-out cells.
    """

    variant: Variant
    fitted: Ensemble
    trajectory: Trajectory | None = None
    dependence: Dependence = dataclasses.field(default_factory=Dependence)
    gains: Mapping[str, float] = dataclasses.field(default_factory=dict)

    @cached_property
    def ensemble(self) -> Ensemble:
        """The fitted ensemble with this model's solver and its count of evaluations."""
        return dataclasses.replace(self.fitted, solver=self.solver, evaluations=self.evaluations)

    @property
    def module(self) -> nn.Module:
        return nn.ModuleList(self.fitted.members)

    @property
    def components(self) -> int:
        return self.fitted.components

    @property
    def state_names(self) -> Sequence[Any]:
        return self.variant.states(self.schema, self.fitted.design).names

    def background_alone(self) -> "NeuralModel":
        """The background process as a forecaster of its own."""
        return dataclasses.replace(self, fitted=BackgroundAlone.of(self.fitted), trajectory=None)

    def doubts(self, records: Records, panel: Panel) -> Iterator[str]:
        return self.schema.doubts(records, self.fitted.design.basis.reach)

    def in_words(self) -> str:
        if isinstance(self.fitted, BackgroundAlone):
            return "the background process alone, because the networks added nothing on held-out data"
        if self.fitted.design.basis.uses_background:
            return "the background process, corrected by the networks"
        return "latent dynamics alone, which have no separate cycles, memory or coupling to report"

    def sensor_noise(self) -> Array:
        if self.trajectory is not None:
            return np.array(self.trajectory.scatter)
        noise = [account.noise(process, self.schema.plan.gap) for process in self.fitted.background.marginals]
        return np.hypot(noise, [channel.usual_error for channel in self.schema.channels])

    def degrees(self) -> Array:
        return self.fitted.degrees()

    def mixture(self, weight: Array, location: Array, variance: Array, degrees: float) -> Mixture:
        return self.fitted.pooling.mixture(weight, location, variance, degrees)

    def correlation(self) -> Array:
        return self.fitted.background.correlation(self.schema.plan.lead)

    def predicted(self, panel: Panel, series: Array, time: Array, causal: bool = False) -> Predicted:
        anchored = self.ensemble.predicted(panel, series, time, causal)
        if self.trajectory is None or causal:
            return anchored
        return self.trajectory.recentred(self.ensemble, panel, series, time, anchored)

    def drawn(
        self, panel: Panel, series: Array, time: Array, count: int, rng: np.random.Generator, without_data: bool
    ) -> Predicted:
        drawn = self.ensemble.drawn(panel, series, time, count, rng, without_data)
        if self.trajectory is None:
            return drawn
        anchored = self.ensemble.predicted(panel, series, time)
        moved = self.trajectory.recentred(self.ensemble, panel, series, time, anchored).centre() - anchored.centre()
        return drawn._replace(location=drawn.location + moved)

    def levels(
        self, panel: Panel, series: Array, time: Array, white: Array, count: int, rng: np.random.Generator
    ) -> Array:
        return self.dependence.levels(self.fitted.background, self.schema, panel, series, time, white, count, rng)

    def states(self, panel: Panel, series: Array, time: Array) -> Array:
        first = dataclasses.replace(self.ensemble, members=self.fitted.members[:1])
        units = self.variant.states(self.schema, self.fitted.design)
        if self.trajectory is None:
            return units.centre + units.scale * first.states(panel, series, time)
        return units.centre + units.scale * self.trajectory.solved(first, panel, series, time).states

    def features(self, panel: Panel) -> Array:
        series = np.arange(len(panel.offsets) - 1)
        return self.ensemble.states(panel, series, panel.time[panel.last_rows(series)])

    def vector_field(self) -> VectorField:
        if self.fitted.design.basis.uses_background:
            warn(
                "the background process carries this model's trend and cycles, and the latent dynamics only correct "
                "it, so their time scales are not those of the data; see describe(), or fit with background=False"
            )
        return self._in_user_units(self._field())

    def remainder(self) -> VectorField:
        network = self._field().remainder
        return self._in_user_units(lambda _, states, drive: network(torch.cat([states, drive], 1)))

    def _field(self) -> Any:
        paths: Any = self.fitted.members[0].paths
        return copy.deepcopy(paths.field).cpu().double()

    def _in_user_units(self, field: Callable[..., Tensor]) -> VectorField:
        plan = self.schema.plan
        units, (usual, spread) = self.variant.states(self.schema, self.fitted.design), self.schema.drive_units()

        @torch.no_grad()
        def slopes(time: Array, states: Array, drive: Array) -> Array:
            scaled = plan.model_time(time), (states - units.centre) / units.scale, (drive - usual) / spread
            return field(*map(torch.from_numpy, scaled)).numpy() * units.scale / plan.unit

        return slopes

    def saved(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        (state, tensors), ensemble = super().saved(), self.fitted
        state |= {
            "model": "neural",
            "networks": not isinstance(ensemble, BackgroundAlone),
            "design": ensemble.design.to_json(),
            "background": ensemble.background.to_json(),
            "calibration": dataclasses.asdict(ensemble.calibration),
            "dependence": dataclasses.asdict(self.dependence),
            "gains": self.gains,
            "trajectory": self.trajectory and dataclasses.asdict(self.trajectory),
            "prior": ensemble.prior and ensemble.prior.name,
        }
        prior = vars(ensemble.prior) if ensemble.prior else {}
        arrays = {"noise": ensemble.noise} | {f"prior.{name}": part for name, part in prior.items()}
        return state, tensors | {name: torch.from_numpy(np.asarray(array)) for name, array in arrays.items()}
