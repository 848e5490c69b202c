"""`Ensemble`: the one predictor. Training is validated with it, and every question is answered by it."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from latentdyn.background.process import Background
from latentdyn.data.panel import Panel
from latentdyn.errors import DataError, SolverError
from latentdyn.nn.latent import LatentModel
from latentdyn.readings.mixture import GAUSSIAN_DEGREES
from latentdyn.series import draws
from latentdyn.series.bases import OnBackground
from latentdyn.series.calibration import Calibration
from latentdyn.series.cuts.batches import Assembled, Assembler
from latentdyn.series.cuts.cut import Cut
from latentdyn.series.cuts.tiles import Answers, Tiling
from latentdyn.series.design import Design
from latentdyn.series.draws import POOLINGS, ByMoments, Draws
from latentdyn.series.model import Predicted
from latentdyn.series.schema import Schema
from latentdyn.solve import Evaluations, Solver
from latentdyn.solve.knots import MAX_STEPS
from latentdyn.solve.solver import NOT_FINITE
from latentdyn.training import workers

Array = np.ndarray
MOST_PATH_STEPS = 200_000_000  # draws times steps along one leg, which take about a minute


class Uncalibrated(NamedTuple):
    """The draws of each of the `members`, and whether each cell (cells,) is of a `new` series, drawn from the prior."""

    members: list[Draws]
    new: Array


def fixed_noise(design: Design) -> Array:
    """New fixed latent draws (members, draws, size)."""
    each = 2 * math.ceil(design.draws / design.members / 2)
    return np.array([draws.balanced_noise(each, design.latent, member) for member in range(design.members)])


@dataclass(frozen=True, kw_only=True, eq=False)
class Ensemble:
    """Latent models with their background process and their calibration.

    Attributes:
        noise: (members, draws, size) the fixed latent draws behind a prediction.
        prior: Where series start that have no readings, as a `Prior` says; None if the background says it.
        solver: The user's choice, or None for the design's.
    """

    schema: Schema
    background: Background
    design: Design
    members: Sequence[LatentModel]
    noise: Array
    calibration: Calibration = field(default_factory=Calibration.constant)
    prior: Any = None
    solver: Solver | None = None
    evaluations: Evaluations = field(default_factory=Evaluations)

    @property
    def pooling(self) -> ByMoments:
        """How the draws become one distribution."""
        return POOLINGS[self.design.pooling]

    @property
    def drawn_components(self) -> int:
        """How many components the mixture of one draw has."""
        return self.design.components

    @property
    def components(self) -> int:
        """How many components a prediction has."""
        return self.pooling.components(self.drawn_components, self.noise[..., 0].size)

    def degrees(self) -> Array:
        """The degrees of freedom (channels,) of the components."""
        return 1 / np.mean([1 / member.likelihood.degrees() for member in self.members], 0)

    def only(self, number: int) -> "Ensemble":
        """The ensemble of one member. It has no prior, which is for series without readings."""
        return dataclasses.replace(self, members=[self.members[number]], noise=self.noise[[number]], prior=None)

    def assembler(self, panel: Panel) -> Assembler:
        """What makes this ensemble's batches of the `panel`."""
        solver, like = self.solver or self.design.solver(self.schema.plan), next(self.members[0].parameters())
        return Assembler(self.schema, self.background, self.design, solver, panel, like)

    def mixtures(
        self, panel: Panel, assembled: Assembled, noises: Sequence[Array], seed: int = 0, without_data: bool = False
    ) -> Uncalibrated:
        """Each member's mixture of each cell for each of its latent draws `noises` (draws, size)."""
        route, cut, members = assembled.route, assembled.cut, []
        series = cut.windows.series[route.window]
        from_prior = without_data or (self.prior is not None and self.prior.serves_given_series)
        new = panel.unread[series][route.leg[cut.point]] & from_prior
        for number, (member, noise) in enumerate(zip(self.members, noises)):
            if not len(noise):
                continue
            rng = np.random.default_rng([seed, number])
            members.append(self._answer(member, assembled, noise, rng))
            if self.prior is not None and new.any():
                starts = self.prior.starts(number, self.schema.context(panel, series, route.knots[:, 0]), noise)
                unseen = self.prior.with_noise(number, draws.from_states(member, assembled, starts, rng), cut.channel)
                members[-1] = Draws(*(np.where(new, *parts) for parts in zip(unseen, members[-1])))
        trust = route.trust[cut.point]
        if self.prior is None and self.design.basis.uses_background and not self.schema.drive_size:
            trust = np.where(new, 0.0, trust)  # The networks have nothing to go on.
        return Uncalibrated(draws.faded(members, trust, assembled, self.schema.channels), new)

    def calibrated(self, assembled: Assembled, mixtures: Uncalibrated) -> Draws:
        """The draws of all members, with the spread that the calibration gives them."""
        route, cut, channels = assembled.route, assembled.cut, self.schema.channels
        distance, in_gap = route.distance[cut.point], route.closed[route.leg][cut.point]
        if self.calibration.by_channel:
            distance = np.where(in_gap, assembled.background().distance, distance)
        factor = self.calibration.factor(distance, in_gap)
        applies = np.array([channel.calibrated for channel in channels])[cut.channel] & ~mixtures.new
        widened = draws.widened(mixtures.members, np.where(applies, factor, 1))
        return draws.limited(widened, assembled, channels, self.design.basis.widest)

    def _answer(self, member: LatentModel, assembled: Assembled, noise: Array, rng: np.random.Generator) -> Draws:
        return draws.of_posterior(member, assembled, noise, rng)

    def white_share(self, assembled: Assembled, drawn: Draws) -> Array:
        """How much (cells,) of the noise about a latent path is the sensor's own."""
        noise = (drawn.weight * drawn.variance).sum(1).mean(0)
        return self.design.basis.white_share(self.background, assembled.local, assembled.cut.channel, noise)

    def pooled(self, assembled: Assembled, drawn: Draws) -> Predicted:
        """The distribution (components, cells) that the draws stand for."""
        channel, stretch = assembled.cut.channel, draws.stretches(self.schema.channels)
        weight, location, between, noise = self.pooling.pooled(
            drawn, stretch[channel], self.pooling.between_share(self.degrees())[channel]
        )
        return Predicted(weight, location, between + noise, noise * self.white_share(assembled, drawn))

    def at_cells(self, panel: Panel, assembled: Assembled) -> Predicted:
        """The distribution (components, cells) of a batch's cells."""
        return self.pooled(assembled, self.calibrated(assembled, self.mixtures(panel, assembled, list(self.noise))))

    def answers(self, panel: Panel, series: Array, time: Array, causal: bool = False) -> Answers:
        """The tiles and the anchors from which the queries are answered."""
        tiling = Tiling(panel, self.schema.plan, self.design)
        nearest = tiling.from_earlier_rows(series, time) if causal else tiling.from_both_sides(series, time)
        return nearest.from_first_rows() if self.design.from_first_row else nearest

    def predicted(self, panel: Panel, series: Array, time: Array, causal: bool = False) -> Predicted:
        """As `Model.predicted`. A query that `causal` leaves without any reading gets the channel's overall spread."""
        answers = self.answers(panel, series, time, causal)
        total = np.zeros((len(Predicted._fields), self.components, len(time), len(self.schema.channels)))
        self.gather(
            panel, answers, time, self.noise.shape[1], lambda batch: np.array(self.at_cells(panel, batch)), total
        )
        predicted, unanswered = Predicted(*total), np.bincount(answers.query, minlength=len(time)) == 0
        predicted.weight[:, unanswered], predicted.variance[:, unanswered] = 1 / self.components, 1.0
        return predicted

    def drawn(
        self, panel: Panel, series: Array, time: Array, count: int, rng: np.random.Generator, without_data: bool
    ) -> Predicted:
        """As `Model.drawn`."""
        noises = np.array_split(rng.standard_normal((count, self.design.latent)), len(self.members))
        seed = int(rng.integers(2**31))

        def job(assembled: Assembled) -> Array:
            drawn = self.calibrated(assembled, self.mixtures(panel, assembled, noises, seed, without_data))
            return np.array([*drawn, drawn.variance * self.white_share(assembled, drawn)]).swapaxes(1, 2)

        total = np.zeros((len(Predicted._fields), self.drawn_components, count, len(time), len(self.schema.channels)))
        return Predicted(*self.gather(panel, self.answers(panel, series, time), time, count, job, total))

    def states(self, panel: Panel, series: Array, time: Array) -> Array:
        """Each member's posterior mean path (queries, members x size) from the nearest anchors."""

        @torch.no_grad()
        def job(assembled: Assembled) -> Array:
            still = assembled.tensor(np.zeros((1, 1, self.design.latent)))
            states = [member(assembled.batch, still, None).states for member in self.members]
            return torch.cat(states, -1).nan_to_num().cpu().numpy()

        total = np.zeros((len(time), len(self.members) * self.design.latent))
        return self.gather(panel, self.answers(panel, series, time), time, 1, job, total)

    def gather(
        self, panel: Panel, answers: Answers, time: Array, count: int, job: Callable[[Assembled], Array], out: Array
    ) -> Array:
        """Add the weighted results (..., cells) of a `job` of `count` draws to `out` (..., queries, columns)."""
        tiling, assemble = Tiling(panel, self.schema.plan, self.design), self.assembler(panel)
        self._check_reach(tiling.steps_needed(answers, time).max(initial=0), count)

        def answer(chunk: tuple[Answers, Cut]) -> tuple[Array, Array, int]:
            part, assembled = chunk[0], assemble(chunk[1])
            result = job(assembled).reshape(*out.shape[:-2], len(part.query), out.shape[-1])
            if not np.isfinite(result).all():
                raise SolverError(NOT_FINITE)
            return part.query, result * part.weight[:, None], assembled.batch.legs.evaluations.forward

        for query, result, evaluations in workers.streamed(answer, tiling.chunks(answers, time, count)):
            first = np.zeros(len(query), bool)  # A query has one answer, or two from overlapping tiles.
            first[np.unique(query, return_index=True)[1]] = True
            for once in (first, ~first):
                out[..., query[once], :] += result[..., once, :]
            self.evaluations.forward += evaluations
        return out

    def _check_reach(self, steps: float, count: int) -> None:
        plan = self.schema.plan
        most = max(MAX_STEPS, 1.1 * plan.horizon / plan.unit / plan.step)
        if steps > most:
            raise DataError(
                f"a requested time is more than {most:,.0f} solver steps ({self.schema.spell(most * plan.step)}) "
                "after its readings; shorten the horizon, or check the times and their unit"
            )
        if steps * count > MOST_PATH_STEPS / self.pooling.step_cost:
            raise DataError(
                f"{count:,} paths of {steps:,.0f} solver steps each are too many at once; "
                "ask for fewer samples, or shorten the horizon"
            )


class BackgroundAlone(Ensemble):
    """The background process as the predictor. It is a rival, and it is served where the networks add nothing."""

    @classmethod
    def of(cls, ensemble: Ensemble) -> "BackgroundAlone":
        """The uncalibrated background of an ensemble."""
        design = dataclasses.replace(ensemble.design, basis=OnBackground(), from_first_row=False)
        return dataclasses.replace(cls(**vars(ensemble)), design=design, calibration=Calibration.constant(), prior=None)

    @property
    def pooling(self) -> ByMoments:
        return POOLINGS["moments"]

    @property
    def drawn_components(self) -> int:
        return 1

    def degrees(self) -> Array:
        return np.full(len(self.schema.channels), GAUSSIAN_DEGREES)

    def _answer(self, member: LatentModel, assembled: Assembled, noise: Array, rng: np.random.Generator) -> Draws:
        """For counts, the rate keeps what Poisson counting does not explain of the white noise."""
        local, channel = assembled.background(), assembled.cut.channel
        base, stretch = np.array([kind.log_rate for kind in self.schema.channels])[channel].T
        counting = np.exp(-(base + stretch * local.mean).clip(-20, 20)) / np.where(stretch, stretch, np.inf) ** 2
        variance = local.variance + np.maximum(local.white - counting, 0)
        location = local.mean + np.minimum(stretch * variance / 2, np.sqrt(variance))
        return Draws(*(np.tile(part, (len(noise), 1, 1)) for part in (np.ones_like(variance), location, variance)))
