"""`Ensemble`: everything a fit learned, and its answers on the model's scale."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from latentdyn.background.process import Background
from latentdyn.data.panel import Panel, Schema
from latentdyn.data.plan import STEP
from latentdyn.errors import DataError, SolverError
from latentdyn.latent import draws, tiles
from latentdyn.latent.batches import Assembled, Assembler
from latentdyn.latent.calibration import Calibration
from latentdyn.latent.cuts import Cut, Kind
from latentdyn.latent.legs import LONGEST_GAP
from latentdyn.nn.latent import LatentModel
from latentdyn.solve.knots import MAX_STEPS
from latentdyn.solve.solver import NOT_FINITE
from latentdyn.training import workers

Array = np.ndarray


@dataclass(frozen=True)
class Design:
    """What kind of networks the ensemble holds. `draws` is the number of latent draws behind a prediction."""

    latent: int
    hidden: int
    members: int
    hybrid: bool
    anchored: bool
    draws: int
    substeps: int = 1


class Moments(NamedTuple):
    """Each (queries, channels): location, variance, and the part of the variance that is white noise."""

    location: Array
    variance: Array
    white: Array


@dataclass(frozen=True)
class Ensemble:
    schema: Schema
    background: Background
    design: Design
    models: Sequence[LatentModel]
    calibration: Calibration

    def assembler(self, panel: Panel) -> Assembler:
        return Assembler(self.schema, self.background, self.design.hybrid, panel, next(self.models[0].parameters()))

    def degrees(self) -> Array:
        return draws.degrees(self.models, self.schema.channels)

    def answers(self, panel: Panel, series: Array, time: Array, causal: bool = False) -> tiles.Answers:
        plan = self.schema.plan
        answers = (tiles.from_earlier_rows if causal else tiles.from_both_sides)(panel, plan, series, time)
        answers = answers if self.design.anchored else tiles.from_first_rows(answers)
        if tiles.steps_needed(panel, plan, answers, time).max(initial=0) > MAX_STEPS:
            raise DataError(
                f"a requested time is more than {MAX_STEPS:,} solver steps "
                f"({self.schema.spell(MAX_STEPS * STEP)}) after its readings; "
                "shorten the horizon, or check the times and their unit"
            )
        return answers

    def gathered(
        self,
        panel: Panel,
        answers: tiles.Answers,
        time: Array,
        count: int,
        job: Callable[[Assembled], Array],
        out: Array,
    ) -> Array:
        """Add the weighted results of `job`, which takes `count` draws, to `out` (rows, queries, columns)."""
        assemble = self.assembler(panel)

        def answer(chunk: tuple[tiles.Answers, Cut]) -> tuple[Array, Array]:
            part, cut = chunk
            spans = np.ptp(panel.time[cut.windows.rows], axis=1)
            result = job(assemble(cut, (cut.kind == Kind.BEHIND).any() or spans.max() > LONGEST_GAP))
            if not np.isfinite(result).all():
                raise SolverError(NOT_FINITE)
            return part.query, result.reshape(len(result), len(part.query), -1) * part.weight[:, None]

        for query, result in workers.streamed(answer, tiles.chunks(panel, self.schema.plan, answers, time, count)):
            np.add.at(out.swapaxes(0, 1), query, result.swapaxes(0, 1))
        return out

    def noises(self) -> list[Array]:
        """Each member's fixed latent draws."""
        each = 2 * math.ceil(self.design.draws / len(self.models) / 2)
        return [draws.balanced_noise(each, self.design.latent, k) for k in range(len(self.models))]

    def drawn(self, made: Assembled, noises: Sequence[Array], seed: int = 0, prior: bool = False) -> draws.Draws:
        """Calibrated draws for the cells of one batch."""
        found = draws.run(self.models, noises, made, seed, prior)
        location, variance = draws.faded(found, made, self.background, self.schema.channels)
        if prior:
            return draws.Draws(location, variance)
        way = made.route
        factor = self.calibration.factor(way.distance, way.closed[way.leg])[made.cut.point]
        return draws.widened(draws.Draws(location, variance), [len(noise) for noise in noises if len(noise)], factor)

    def white_share(self, made: Assembled, variance: Array) -> Array:
        """How much of the noise `variance` is the sensor's own, as the background process judges it."""
        nugget = self.background.nuggets[made.cut.channel]
        if self.design.hybrid and made.local is not None:
            return nugget / (nugget + made.local[:, 1])
        return np.minimum(nugget / (variance + 1e-30), 0.95)

    def moments(self, panel: Panel, series: Array, time: Array, causal: bool = False) -> Moments:
        """Where `causal` leaves a query without an earlier reading, it gets the channel's overall spread."""
        noises = self.noises()
        stretch = draws.stretches(self.schema.channels)
        answers = self.answers(panel, series, time, causal)

        def pool(made: Assembled) -> Array:
            location, spread, noise = self.drawn(made, noises).pooled(stretch[made.cut.channel])
            return np.array([location, spread + noise, noise * self.white_share(made, noise)])

        total = np.zeros((3, len(time), len(stretch)))
        self.gathered(panel, answers, time, len(noises[0]), pool, total)
        total[1, np.bincount(answers.query, minlength=len(time)) == 0] = 1.0
        return Moments(*total)

    def states(self, panel: Panel, series: Array, time: Array, members: int = 1) -> Array:
        """The posterior mean path (queries, members x size) of the first `members`."""

        @torch.no_grad()
        def mean_states(made: Assembled) -> Array:
            still = made.batch.cells.value.new_zeros(1, 1, self.design.latent)
            states = [model(made.batch, still, None).states for model in self.models[:members]]
            return torch.cat(states, -1).nan_to_num().cpu().numpy()

        total = np.zeros((1, len(time), members * self.design.latent))
        return self.gathered(panel, self.answers(panel, series, time), time, 1, mean_states, total)[0]


class BackgroundAlone(Ensemble):
    """The background process as a forecaster of its own."""

    @classmethod
    def of(cls, ensemble: Ensemble) -> "BackgroundAlone":
        design = dataclasses.replace(ensemble.design, hybrid=True, anchored=True, draws=2)
        return cls(ensemble.schema, ensemble.background, design, ensemble.models, ensemble.calibration)

    def degrees(self) -> Array:
        return np.full(len(self.schema.channels), draws.GAUSSIAN_DEGREES)

    def drawn(self, made: Assembled, noises: Sequence[Array], seed: int = 0, prior: bool = False) -> draws.Draws:
        location, variance = draws.background_alone(made, self.background, self.schema.channels)
        return draws.Draws(location[None], variance[None])
