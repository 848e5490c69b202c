"""`NeuralModel`: an ensemble of latent models with their background process and calibration."""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.background.process import Background
from latentdyn.data.panel import Panel
from latentdyn.data.records import Records
from latentdyn.errors import DataError, ModelFileError, SolverError, warn
from latentdyn.nn.latent import LatentModel
from latentdyn.readings.mixture import GAUSSIAN_DEGREES, Mixture
from latentdyn.series import copula, draws, trajectory
from latentdyn.series.calibration import Calibration
from latentdyn.series.cuts.batches import Assembled, Assembler
from latentdyn.series.cuts.cut import Cut
from latentdyn.series.cuts.tiles import Answers, Tiling
from latentdyn.series.design import MOST_DRAWS, Design, Margin
from latentdyn.series.draws import Draws
from latentdyn.series.model import Model, Predicted, VectorField
from latentdyn.series.prior import Prior
from latentdyn.series.schema import Schema
from latentdyn.series.spec import Spec
from latentdyn.solve.knots import MAX_STEPS
from latentdyn.solve.solver import NOT_FINITE
from latentdyn.training import workers

Array = np.ndarray
FAR_FOR_NETWORKS = 0.25  # in widths of the training range; bare dynamics know nothing of what lies further out
MOST_PATH_STEPS = 200_000_000  # draws times steps along one leg, which take about a minute


def fixed_noise(design: Design) -> Array:
    """New fixed latent draws (members, draws, size)."""
    each = 2 * math.ceil(design.draws / design.members / 2)
    return np.array([draws.balanced_noise(each, design.latent, member) for member in range(design.members)])


@dataclass(frozen=True, kw_only=True, eq=False)
class NeuralModel(Model):
    """`noise` (members, draws, size) holds the fixed latent draws behind a prediction.

    `prior` says where series start that have no readings. A model with a background needs none.
    """

    background: Background
    design: Design
    members: Any
    calibration: Calibration
    noise: Array
    prior: Prior | None = None

    @property
    def module(self) -> nn.Module:
        return self.members

    @property
    def components(self) -> int:
        return self.spec.variant.components(self.design)

    @property
    def state_names(self) -> Sequence[Any]:
        return self.spec.variant.states(self.schema, self.design).names

    def doubts(self, records: Records, panel: Panel) -> Iterator[str]:
        return super().doubts(records, panel) if self.design.hybrid else self.schema.doubts(records, FAR_FOR_NETWORKS)

    def degrees(self) -> Array:
        return 1 / np.mean([1 / member.likelihood.degrees() for member in self.members], 0)

    def mixture(self, weight: Array, location: Array, variance: Array, degrees: float) -> Mixture:
        return self.spec.variant.mixture(weight, location, variance, degrees)

    def correlation(self) -> Array:
        return self.background.correlation(self.schema.plan.lead)

    def assembler(self, panel: Panel) -> Assembler:
        """Makes this model's batches of the `panel`."""
        solver = self.solver or self.spec.variant.solver(self.schema.plan, self.design)
        return Assembler(self.schema, self.background, self.design, solver, panel, next(self.members.parameters()))

    def answers(self, panel: Panel, series: Array, time: Array, causal: bool = False) -> Answers:
        """The tiles and the anchors from which the queries are answered."""
        tiling = Tiling(panel, self.schema.plan, self.design)
        return self.spec.variant.routed((tiling.from_earlier_rows if causal else tiling.from_both_sides)(series, time))

    def gathered(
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
            np.add.at(np.moveaxis(out, -2, 0), query, np.moveaxis(result, -2, 0))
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
        if steps * count > MOST_PATH_STEPS / self.spec.variant.step_cost:
            raise DataError(
                f"{count:,} paths of {steps:,.0f} solver steps each are too many at once; "
                "ask for fewer samples, or shorten the horizon"
            )

    def _draws(self, panel: Panel, assembled: Assembled, noises: Sequence[Array], seed: int, prior: bool) -> Draws:
        """The calibrated draws of all members, each with its own `noises` (draws, size)."""
        route, channels, members = assembled.route, self.schema.channels, []
        unread = panel.unread[assembled.cut.windows.series[route.window]]
        for number, (member, noise) in enumerate(zip(self.members, noises)):
            rng, starts = np.random.default_rng([seed, number]), None
            if not len(noise):
                continue
            if prior and self.design.normal_prior:
                starts = np.repeat(noise[:, None], len(unread), 1)
            elif self.prior is not None and unread.any():
                series = assembled.cut.windows.series[route.window]
                starts = self.prior.draw(number, self.schema.context(panel, series, route.knots[:, 0]), noise)
            found = draws.of_posterior(member, assembled, noise, rng)
            if starts is not None:
                cells = unread[route.leg[assembled.cut.point]]
                found = Draws(*map(np.where, [cells] * 3, self._of_prior(number, assembled, starts, rng), found))
            members.append(found)
        factor = self.calibration.factor(route.distance, route.closed[route.leg])[assembled.cut.point]
        calibrated = np.array([channel.calibrated for channel in channels])[assembled.cut.channel]
        calibrated &= ~(unread[route.leg[assembled.cut.point]] & (self.prior is not None or prior))
        found = draws.widened(draws.faded(members, assembled, channels), factor**calibrated)
        return draws.limited(found, assembled, channels)

    def _of_prior(self, member: int, assembled: Assembled, starts: Array, rng: np.random.Generator) -> Draws:
        """Where one path explains the readings, only the state is random, and only the sensor's noise is added."""
        weight, location, variance = draws.from_states(self.members[member], assembled, starts, rng)
        if self.design.noise is None:
            return Draws(weight, location, variance * (self.prior.noise_factors[member] ** 2 if self.prior else 1))
        noise = np.square(self.design.noise)[assembled.cut.channel]
        return Draws(weight, (weight * location).sum(1, keepdims=True) + 0 * location, noise + 0 * variance)

    def _white_share(self, assembled: Assembled, found: Draws) -> Array:
        """How much (cells,) of the noise is the sensor's own, as the background process judges it."""
        if self.design.hybrid:
            local = assembled.background()
            return local.white / (local.white + local.variance)
        noise = (found.weight * found.variance).sum(1).mean(0)
        nuggets, most = (
            (self.background.nuggets, 0.95) if self.design.noise is None else (np.square(self.design.noise), 0.999)
        )
        return np.minimum(nuggets[assembled.cut.channel] / (noise + 1e-30), most)

    def predicted(self, panel: Panel, series: Array, time: Array, causal: bool = False) -> Predicted:
        found = self.anchored(panel, series, time, causal)
        return trajectory.recentred(self, panel, series, time, found) if self.design.smooth and not causal else found

    def anchored(self, panel: Panel, series: Array, time: Array, causal: bool = False) -> Predicted:
        """`predicted`, with each time answered from its nearest anchors.

        Where `causal` leaves a query without an earlier reading, it gets the channel's overall spread.
        """
        answers, stretch = self.answers(panel, series, time, causal), draws.stretches(self.schema.channels)

        def job(assembled: Assembled) -> Array:
            found = self._draws(panel, assembled, list(self.noise), 0, False)
            weight, location, between, noise = self.spec.variant.pooled(found, stretch[assembled.cut.channel])
            return np.array([weight, location, between + noise, noise * self._white_share(assembled, found)])

        total = np.zeros((len(Predicted._fields), self.components, len(time), len(stretch)))
        found = Predicted(*self.gathered(panel, answers, time, self.noise.shape[1], job, total))
        unanswered = np.bincount(answers.query, minlength=len(time)) == 0
        found.weight[:, unanswered], found.variance[:, unanswered] = 1 / self.components, 1.0
        return found

    def drawn(
        self, panel: Panel, series: Array, time: Array, count: int, rng: np.random.Generator, prior: bool
    ) -> Predicted:
        noises = np.array_split(rng.standard_normal((count, self.design.latent)), len(self.members))
        seed = int(rng.integers(2**31))

        def job(assembled: Assembled) -> Array:
            found = self._draws(panel, assembled, noises, seed, prior)
            return np.array([*found, found.variance * self._white_share(assembled, found)]).swapaxes(1, 2)

        total = np.zeros((len(Predicted._fields), self.design.components, count, len(time), len(self.schema.channels)))
        found = Predicted(*self.gathered(panel, self.answers(panel, series, time), time, count, job, total))
        if not self.design.smooth:
            return found
        anchored = self.anchored(panel, series, time)
        moved = trajectory.centre(trajectory.recentred(self, panel, series, time, anchored)) - trajectory.centre(
            anchored
        )
        return found._replace(location=found.location + moved)

    def scores(
        self, panel: Panel, series: Array, time: Array, white: Array, count: int, rng: np.random.Generator
    ) -> Array:
        return copula.scores(self.background, self.schema, panel, series, time, white, count, rng)

    def inferred_states(self, panel: Panel, series: Array, time: Array, members: Sequence[LatentModel]) -> Array:
        """The posterior mean path (queries, members x size) from the nearest anchors, on the model's scale."""

        @torch.no_grad()
        def job(assembled: Assembled) -> Array:
            still = assembled.tensor(np.zeros((1, 1, self.design.latent)))
            states = [member(assembled.batch, still, None).states for member in members]
            return torch.cat(states, -1).nan_to_num().cpu().numpy()

        total = np.zeros((len(time), len(members) * self.design.latent))
        return self.gathered(panel, self.answers(panel, series, time), time, 1, job, total)

    def states(self, panel: Panel, series: Array, time: Array) -> Array:
        units = self.spec.variant.states(self.schema, self.design)
        if self.design.smooth:
            found = trajectory.through_readings(self, panel, series, time, self.members[:1]).states
        else:
            found = self.inferred_states(panel, series, time, self.members[:1])
        return units.centre + units.scale * found

    def features(self, panel: Panel) -> Array:
        series = np.arange(len(panel.offsets) - 1)
        return self.inferred_states(panel, series, panel.time[panel.last_rows(series)], self.members)

    def vector_field(self) -> VectorField:
        if self.design.hybrid:
            warn(
                "the background process carries this model's trend and cycles, and the latent dynamics only correct "
                "it, so their time scales are not those of the data; see describe(), or fit with background=False"
            )
        return self._in_user_units(copy.deepcopy(self.members[0].paths.field).cpu().double())

    def remainder(self) -> VectorField:
        network = copy.deepcopy(self.members[0].paths.field.remainder).cpu().double()
        return self._in_user_units(lambda _, states, drive: network(torch.cat([states, drive], 1)))

    def _in_user_units(self, field: Callable[..., Tensor]) -> VectorField:
        plan = self.schema.plan
        units, (usual, spread) = self.spec.variant.states(self.schema, self.design), self.schema.drive_units()

        @torch.no_grad()
        def slopes(time: Array, states: Array, drive: Array) -> Array:
            ours = plan.model_time(time), (states - units.centre) / units.scale, (drive - usual) / spread
            return field(*map(torch.from_numpy, ours)).numpy() * units.scale / plan.unit

        return slopes

    def saved(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        state, tensors = super().saved()
        state |= {
            "model": "neural",
            "design": dataclasses.asdict(self.design),
            "calibration": dataclasses.asdict(self.calibration),
        }
        arrays = {"noise": self.noise} | {
            f"prior.{k}": own for k, own in (vars(self.prior) if self.prior else {}).items()
        }
        tensors |= {name: torch.from_numpy(array) for name, array in arrays.items()}
        return state | {"background": self.background.to_json()}, tensors

    @classmethod
    def restored(cls, spec: Spec, state: Mapping[str, Any], tensors: dict[str, Tensor], **shared: Any) -> "NeuralModel":
        """The inverse of `saved`. `shared` holds the fields of `Model`."""
        schema: Schema = shared["schema"]
        design = Design(**{**state["design"], **{side: Margin(*state["design"][side]) for side in ("before", "after")}})
        design.check()
        background = Background.from_json(state["background"], len(schema.channels), len(schema.plan.periods))
        noise, members = tensors.pop("noise").numpy(), nn.ModuleList()
        starts = {name[6:]: tensors.pop(name).numpy() for name in list(tensors) if name.startswith("prior.")}
        for number in range(design.members):  # One at a time, so that a false claim takes little memory.
            members.append(spec.variant.member(spec, schema, background, design, number))
            shapes = {f"{number}.{name}": own.shape for name, own in members[-1].state_dict().items()}
            if shapes != {name: own.shape for name, own in tensors.items() if name.startswith(f"{number}.")}:
                raise ModelFileError("its weights do not fit the sizes it states, or the parts that were passed")
        if noise.shape[::2] != (design.members, design.latent) or not 0 < schema.plan.window <= MOST_DRAWS:
            raise ValueError("it states impossible sizes")
        members.load_state_dict(tensors)
        parts: dict[str, Any] = {"background": background, "design": design, "members": members.eval(), "noise": noise}
        prior = Prior(**starts) if starts else None
        return cls(spec=spec, calibration=Calibration(**state["calibration"]), prior=prior, **parts, **shared)


class BackgroundAlone(NeuralModel):
    """The background process of a model, as a forecaster of its own."""

    @classmethod
    def of(cls, model: NeuralModel) -> "BackgroundAlone":
        """The background of a fitted model."""
        return dataclasses.replace(cls(**vars(model)), design=dataclasses.replace(model.design, hybrid=True))

    @property
    def components(self) -> int:
        return 1

    def degrees(self) -> Array:
        return np.full(len(self.schema.channels), GAUSSIAN_DEGREES)

    def mixture(self, weight: Array, location: Array, variance: Array, degrees: float) -> Mixture:
        return Mixture(weight, location, variance, degrees)

    def predicted(self, panel: Panel, series: Array, time: Array, causal: bool = False) -> Predicted:
        def job(assembled: Assembled) -> Array:
            found = draws.of_background(assembled, self.schema.channels)
            return np.array([*found, found.variance * self._white_share(assembled, found)])

        answers = Tiling(panel, self.schema.plan, self.design).from_both_sides(series, time)
        total = np.zeros((len(Predicted._fields), 1, len(time), len(self.schema.channels)))
        return Predicted(*self.gathered(panel, answers, time, 1, job, total))
