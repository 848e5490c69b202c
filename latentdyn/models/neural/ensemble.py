"""`Ensemble`: the one predictor. Training is validated with it, and every question is answered by it."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from latentdyn.data.panel import Panel, Query
from latentdyn.errors import DataError, SolverError
from latentdyn.models.base import Predicted, Sampling, antithetic_noise
from latentdyn.models.calibration import Calibration
from latentdyn.models.neural import draws
from latentdyn.models.neural.batches import Assembled, Assembler
from latentdyn.models.neural.design import Design
from latentdyn.models.neural.draws import POOLINGS, ByMoments, Draws
from latentdyn.models.neural.prior import NormalPrior, Prior
from latentdyn.models.neural.routes import steps_needed
from latentdyn.models.structural.process import StructuralProcess
from latentdyn.nn.latent import LatentModel
from latentdyn.schema.schema import Schema
from latentdyn.solve.knots import MAX_STEPS
from latentdyn.solve.solver import NOT_FINITE_MESSAGE
from latentdyn.solver_settings import Evaluations, Solver
from latentdyn.splits import tiles
from latentdyn.splits.held_out import HeldOut
from latentdyn.splits.split import Split
from latentdyn.splits.tiles import Answers, Tiling
from latentdyn.storage.codec import UNSAVED

Array = np.ndarray
MOST_PATH_STEPS = 200_000_000  # draws times steps along one leg, which take about a minute


class Uncalibrated(NamedTuple):
    """The draws of each of the `members`, and whether each cell (cells,) is of a `new` series, drawn from the prior."""

    members: list[Draws]
    new: Array


def fixed_noise(design: Design) -> Array:
    """New fixed latent draws (members, draws, size)."""
    each = 2 * math.ceil(design.draws / design.members / 2)
    return np.array([antithetic_noise(each, design.latent, member) for member in range(design.members)])


@dataclass(frozen=True, kw_only=True, eq=False)
class Ensemble:
    """Latent models with their structural model and their calibration.

    Attributes:
        noise: (members, draws, size) the fixed latent draws behind a prediction.
        prior: Where series start that have no readings, as a `Prior` says; None if the structural model says it.
        solver: The user's choice, or None for the design's.
    """

    schema: Schema = field(metadata=UNSAVED)
    structural_process: StructuralProcess
    design: Design
    members: Sequence[LatentModel]
    noise: Array
    calibration: Calibration = field(default_factory=Calibration.constant)
    prior: Prior | NormalPrior | None = None
    solver: Solver | None = field(default=None, metadata=UNSAVED)
    evaluations: Evaluations = field(default_factory=Evaluations, metadata=UNSAVED)

    @property
    def pooling(self) -> ByMoments:
        """How the draws become one distribution."""
        return POOLINGS[self.design.pooling]

    @property
    def components(self) -> int:
        """How many components a prediction has."""
        return self.pooling.components(self.design.components, self.noise[..., 0].size)

    def degrees(self) -> Array:
        """The degrees of freedom (channels,) of the components."""
        return 1 / np.mean([1 / member.likelihood.degrees() for member in self.members], 0)

    def only(self, number: int) -> "Ensemble":
        """The ensemble of one member. It has no prior, which is for series without readings."""
        return dataclasses.replace(self, members=[self.members[number]], noise=self.noise[[number]], prior=None)

    def assembler(self, panel: Panel) -> Assembler:
        """What makes this ensemble's batches of the `panel`."""
        solver = self.solver or self.design.solver(self.schema.plan)
        like = next(self.members[0].parameters())
        return Assembler(self.schema, self.structural_process, self.design, solver, panel, like)

    def mixtures(
        self, panel: Panel, assembled: Assembled, noises: Sequence[Array], seed: int = 0, without_data: bool = False
    ) -> Uncalibrated:
        """Each member's mixture of each cell for each of its latent draws `noises` (draws, size)."""
        route = assembled.route
        split = assembled.split
        members = []
        series = split.windows.series[route.window]
        from_prior = without_data or (self.prior is not None and self.prior.serves_given_series)
        new = panel.unread[series][route.leg[split.point]] & from_prior
        for number, (member, noise) in enumerate(zip(self.members, noises)):
            if not len(noise):
                continue
            rng = np.random.default_rng([seed, number])
            members.append(draws.of_posterior(member, assembled, noise, rng))
            if self.prior is not None and new.any():
                starts = self.prior.starts(number, self.schema.context(panel, series, route.knots[:, 0]), noise)
                unseen = self.prior.with_noise(number, draws.from_states(member, assembled, starts, rng), split.channel)
                members[-1] = Draws(*(np.where(new, *parts) for parts in zip(unseen, members[-1])))
        trust = route.trust[split.point]
        if self.prior is None and self.design.basis.uses_structural and not self.schema.drive_size:
            trust = np.where(new, 0.0, trust)  # The networks have nothing to go on.
        return Uncalibrated(draws.faded(members, trust, assembled, self.schema.channels), new)

    def calibrated(self, assembled: Assembled, mixtures: Uncalibrated) -> Draws:
        """The draws of all members, with the spread that the calibration gives them."""
        route = assembled.route
        split = assembled.split
        channels = self.schema.channels
        distance = route.distance[split.point]
        in_gap = route.closed[route.leg][split.point]
        if self.calibration.by_channel:
            distance = np.where(in_gap, assembled.structural_estimate().distance, distance)
        factor = self.calibration.factor(distance, in_gap)
        applies = np.array([channel.calibrated for channel in channels])[split.channel] & ~mixtures.new
        widened = draws.widened(mixtures.members, np.where(applies, factor, 1))
        return draws.limited(widened, assembled, channels, self.design.basis.widest)

    def white_share(self, assembled: Assembled, drawn: Draws) -> Array:
        """How much (cells,) of the noise about a latent path is the sensor's own."""
        noise = (drawn.weight * drawn.variance).sum(1).mean(0)
        return self.design.basis.white_share(self.structural_process, assembled.local, assembled.split.channel, noise)

    def pooled(self, assembled: Assembled, drawn: Draws) -> Predicted:
        """The distribution (components, cells) that the draws stand for."""
        channel = assembled.split.channel
        stretch = draws.stretches(self.schema.channels)
        weight, location, between, noise = self.pooling.pooled(
            drawn, stretch[channel], self.pooling.between_share(self.degrees())[channel]
        )
        return Predicted(weight, location, between + noise, noise * self.white_share(assembled, drawn))

    def at_cells(self, panel: Panel, assembled: Assembled) -> Predicted:
        """The distribution (components, cells) of a batch's cells."""
        return self.pooled(assembled, self.calibrated(assembled, self.mixtures(panel, assembled, list(self.noise))))

    def per_draw(self, assembled: Assembled, drawn: Draws) -> Predicted:
        """The distribution (components, draws, cells) about each of the draws."""
        return Predicted(*np.array([*drawn, drawn.variance * self.white_share(assembled, drawn)]).swapaxes(1, 2))

    def held_out(self, panel: Panel, assembled: Assembled, predicted: Predicted | None = None) -> HeldOut:
        """A batch's cells, beside what the ensemble predicts of them."""
        predicted = predicted or self.at_cells(panel, assembled)
        cells = HeldOut.of(
            panel, assembled.split, self.schema.channels, self.degrees(), self.pooling.mixture, predicted
        )
        return dataclasses.replace(cells, channel_distance=assembled.structural_estimate().distance)

    def answers(self, panel: Panel, query: Query) -> Answers:
        """The tiles and the anchors from which the queries are answered."""
        nearest = Tiling(panel, self.schema.plan, self.design.reach).answers(query)
        return nearest.from_first_rows() if self.design.from_first_row else nearest

    def predicted(self, panel: Panel, query: Query) -> Predicted:
        """As `Posterior.marginals`."""

        def job(assembled: Assembled) -> Array:
            return np.array(self.at_cells(panel, assembled))

        total = np.zeros((len(Predicted._fields), self.components, len(query.time), len(self.schema.channels)))
        self.gather(panel, self.answers(panel, query), query.time, self.noise.shape[1], job, total)
        return Predicted(*total).with_usual_spread()

    def drawn(self, panel: Panel, query: Query, sampling: Sampling) -> Predicted:
        """The distribution (components, paths, queries, channels) about new draws of the latent path."""
        noises = np.array_split(sampling.rng.standard_normal((sampling.paths, self.design.latent)), len(self.members))
        seed = int(sampling.rng.integers(2**31))

        def job(assembled: Assembled) -> Array:
            drawn = self.calibrated(assembled, self.mixtures(panel, assembled, noises, seed, sampling.without_data))
            return np.array(self.per_draw(assembled, drawn))

        shape = (self.design.components, sampling.paths, len(query.time), len(self.schema.channels))
        total = np.zeros((len(Predicted._fields), *shape))
        return Predicted(*self.gather(panel, self.answers(panel, query), query.time, sampling.paths, job, total))

    def states(self, panel: Panel, query: Query) -> Array:
        """Each member's posterior mean path (queries, members x size) from the nearest anchors."""

        @torch.no_grad()
        def job(assembled: Assembled) -> Array:
            still = assembled.tensor(np.zeros((1, 1, self.design.latent)))
            states = [member(assembled.batch, still, None).states for member in self.members]
            return torch.cat(states, -1).nan_to_num().cpu().numpy()

        total = np.zeros((len(query.time), len(self.members) * self.design.latent))
        return self.gather(panel, self.answers(panel, query), query.time, 1, job, total)

    def chunks(self, panel: Panel, answers: Answers, time: Array, count: int) -> Iterator[tuple[Answers, Split]]:
        """As `Tiling.chunks` for `count` draws, once it is sure that the solves are not too long."""
        steps = steps_needed(answers, time, panel, self.schema.plan, self.design)
        self._check_reach(steps.max(initial=0), count)
        return Tiling(panel, self.schema.plan, self.design.reach).chunks(answers, time, count, steps)

    def gather(
        self, panel: Panel, answers: Answers, time: Array, count: int, job: Callable[[Assembled], Array], out: Array
    ) -> Array:
        """Add the weighted results (..., cells) of a `job` of `count` draws to `out` (..., queries, columns)."""
        assemble = self.assembler(panel)
        evaluations = []

        def checked(split: Split) -> Array:
            result = job(assembled := assemble(split))
            if not np.isfinite(result).all():
                raise SolverError(NOT_FINITE_MESSAGE)
            evaluations.append(assembled.batch.legs.evaluations.forward)
            return result

        tiles.gather(self.chunks(panel, answers, time, count), checked, out)
        self.evaluations.forward += sum(evaluations)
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
