"""`Structural`: the structural model as a model of its own."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import linalg

from latentdyn.data.panel import Panel, Query
from latentdyn.errors import warn
from latentdyn.models.base import Model, Paths, Posterior, Predicted, Sampling, VectorField
from latentdyn.models.calibration import Calibration
from latentdyn.models.novelty import Allowance, Novelty
from latentdyn.models.protocols import Traits
from latentdyn.models.structural import account
from latentdyn.models.structural.dependence import Dependence
from latentdyn.models.structural.process import Local, StructuralProcess
from latentdyn.schema.schema import Schema
from latentdyn.solver_settings import Solver
from latentdyn.splits import tiles
from latentdyn.splits.held_out import HeldOut
from latentdyn.splits.split import Reach, Split
from latentdyn.splits.tiles import Tiling
from latentdyn.splits.validation import Validation
from latentdyn.statespace import estimate

if TYPE_CHECKING:
    from latentdyn.nn.fitted import FittedField

Array = np.ndarray
# The largest standard deviation on a log scale, over that of the training data. The mean explodes with it.
WIDEST_ON_LOG_SCALE = 1.25


def estimates_of(structural_process: StructuralProcess, schema: Schema, validation: Validation) -> list[Local]:
    """The structural model's estimate of each held-out split. All candidates that need it share one."""
    if structural_process not in validation.shared:
        validation.shared[structural_process] = [
            structural_process.at_split(validation.panel, schema, split) for split in validation.splits
        ]
    return validation.shared[structural_process]


@dataclass(frozen=True, kw_only=True, eq=False)
class Structural(Model):
    """Seasonal shapes and a linear Gaussian state-space model of what they leave."""

    kind: ClassVar[str] = "structural"

    structural_process: StructuralProcess
    reach: Reach
    calibration: Calibration = field(default_factory=Calibration.constant)
    dependence: Dependence = field(default_factory=Dependence)
    novelty: Novelty | None = None

    def __post_init__(self) -> None:
        self.reach.check()
        if self.structural_process.shapes.shape[:2] != (len(self.schema.channels), len(self.schema.plan.periods)):
            raise ValueError("its structural model has impossible sizes")

    def condition(self, panel: Panel, solver: Solver | None = None) -> "StructuralPosterior":
        return StructuralPosterior(self, panel)

    def in_words(self) -> str:
        return "the structural model"

    def parts(self) -> tuple[Any, ...]:
        return self, self.structural_process, self.novelty

    @property
    def knows_starts(self) -> bool:
        return False

    @property
    def state_names(self) -> Sequence[Any]:
        return account.state_names(self.structural_process, self.schema)

    def sensor_noise(self) -> Array:
        noise = [account.noise(process, self.schema.plan.gap) for process in self.structural_process.marginals]
        return np.hypot(noise, [channel.usual_error for channel in self.schema.channels])

    def correlation(self) -> Array:
        return self.structural_process.correlation(self.schema.plan.lead)

    def component_names(self) -> list[str]:
        """As in `HasComponents`."""
        return account.part_names(self.structural_process, self.schema.plan, self.schema.clock.calendar)

    def component_values(self, panel: Panel, query: Query) -> Array:
        """As in `HasComponents`."""
        return self.condition(panel).components(query)

    def traits(self, channel: int) -> Traits:
        """As in `HasComponents`."""
        structural_process = self.structural_process
        plan = self.schema.plan
        dated = self.schema.clock.calendar
        return Traits(
            cycles=account.amplitudes(structural_process, plan, dated, channel),
            memory=account.memory(structural_process.marginals[channel], plan, dated),
            informants=account.informants(structural_process, plan)[channel],
        )

    def baseline(self) -> "Structural":
        """As in `HasBaseline`."""
        return Structural(
            schema=self.schema, structural_process=self.structural_process, reach=Reach.of(self.schema.plan.window)
        )

    def _generator(self) -> Array:
        generators = [group.process.generator() for group in self.structural_process.groups]
        return linalg.block_diag(*generators) / self.schema.time_scale

    def vector_field(self) -> VectorField:
        if self.structural_process.shapes.any():
            warn(
                "the structural model keeps its usual seasonal shapes outside its field; "
                "see components(), or fit with background=False"
            )
        generator = self._generator()
        return lambda time, states, drive: states @ generator.T

    def torch_field(self) -> "FittedField":
        from latentdyn.nn.fitted import LinearField

        return LinearField(self._generator(), self.schema.drive_units()[0])

    def at_cells(self, panel: Panel, split: Split, local: Local, new: Array | bool = False) -> Predicted:
        """The calibrated distribution (1, cells) of a split's cells. That of a `new` series is left as it is.

        For counts, the rate keeps what Poisson counting does not explain of the white noise.
        """
        channels = self.schema.channels
        base, stretch = np.array([channel.log_rate for channel in channels])[split.channel].T
        counting = np.exp(-(base + stretch * local.mean).clip(-20, 20)) / np.where(stretch, stretch, np.inf) ** 2
        variance = local.variance + np.maximum(local.white - counting, 0)
        location = local.mean + np.minimum(stretch * variance / 2, np.sqrt(variance))
        distance, in_gap = split.distances(panel, self.reach.longest_gap)
        if self.calibration.by_channel:
            distance = np.where(in_gap, local.distance, distance)
        applies = np.array([channel.calibrated for channel in channels])[split.channel] & ~np.asarray(new)
        variance = variance * np.where(applies, self.calibration.factor(distance, in_gap), 1) ** 2
        total = local.variance + local.white
        explosive = np.array([channel.explosive for channel in channels])[split.channel]
        variance = np.where(explosive, np.minimum(variance, WIDEST_ON_LOG_SCALE**2 * np.maximum(total, 1)), variance)
        return Predicted(
            *np.array([np.ones_like(variance), location, variance, variance * local.white / total])[:, None]
        )

    def held_out(self, validation: Validation) -> HeldOut:
        panel = validation.panel
        parts = []
        for split, local in zip(validation.splits, estimates_of(self.structural_process, self.schema, validation)):
            predicted = self.at_cells(panel, split, local)
            cells = HeldOut.of(panel, split, self.schema.channels, self.degrees(), self.mixture, predicted)
            parts.append(dataclasses.replace(cells, channel_distance=local.distance))
        return HeldOut.joined(parts)


class StructuralPosterior(Posterior):
    """The Kalman smoother on the tiles about each query, so that an answer costs no more on a longer record."""

    model: Structural

    def _gathered(self, query: Query, job: Callable[[Split], Array], leading: tuple[int, ...], columns: int) -> Array:
        tiling = Tiling(self.panel, self.model.schema.plan, self.model.reach)
        answers = tiling.answers(query)
        chunks = tiling.chunks(answers, query.time, 4, np.ones(len(answers.query)))
        return tiles.gather(chunks, job, np.zeros((*leading, len(query.time), columns)))

    def _predicted(self, query: Query, without_data: bool) -> Predicted:
        model = self.model
        panel = self.panel

        def job(split: Split) -> Array:
            new = panel.unread[split.windows.series[split.points.window[split.point]]] & without_data
            return np.array(
                model.at_cells(panel, split, model.structural_process.at_split(panel, model.schema, split), new)
            )

        return Predicted(*self._gathered(query, job, (4, 1), len(model.schema.channels))).with_usual_spread()

    @cached_property
    def _allowance(self) -> Allowance:
        plain = partial(self._predicted, without_data=False)
        return Allowance(self.model.novelty, self.model, self.panel, plain, plain)

    def marginals(self, query: Query) -> Predicted:
        return self._allowance.marginals(query)

    def paths(self, query: Query, sampling: Sampling) -> Paths:
        model = self.model
        predicted = self._predicted(query, sampling.without_data)
        shape = (1, sampling.paths, *predicted.location.shape[1:])
        drawn = Predicted(*(np.broadcast_to(part[:, None], shape) for part in predicted))
        levels = model.dependence.levels(model.structural_process, model.schema, self.panel, query, drawn, sampling)
        return self._allowance.paths(query, Paths(drawn, levels), sampling.rng)

    def states(self, query: Query) -> Array:
        structural_process = self.model.structural_process
        plan = self.model.schema.plan

        def job(split: Split) -> Array:
            sequences, requests = structural_process.laid_out(self.panel, plan, split)
            points = np.flatnonzero(split.channel == 0)
            columns = []
            for members, process in structural_process.groups:
                readings, read = sequences.readings(members, process.noise)
                point, state = np.divmod(np.arange(len(points) * len(process.states)), len(process.states))
                targets = requests.where(points[point]).targets(len(members) + state, read, sequences.time.shape[1])
                columns.append(estimate(process.itemised, readings, targets).mean.reshape(len(points), -1))
            return np.hstack(columns)

        return self._gathered(query, job, (), len(self.model.state_names))

    def components(self, query: Query) -> Array:
        """The expected value (parts, queries, channels) of each of `account.part_names`."""
        structural_process = self.model.structural_process
        schema = self.model.schema
        plan = schema.plan
        dated = schema.clock.calendar

        def job(split: Split) -> Array:
            return account.parts(structural_process, plan, dated, *structural_process.laid_out(self.panel, plan, split))

        return self._gathered(
            query, job, (len(account.part_names(structural_process, plan, dated)),), len(schema.channels)
        )
