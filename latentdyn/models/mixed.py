"""`Mixed`: models of several kinds that the data cannot part, each with its weight."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from latentdyn.data.panel import Panel, Query
from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.models import base
from latentdyn.models.base import Model, Paths, Posterior, Predicted, Sampling, VectorField
from latentdyn.models.protocols import HasStates
from latentdyn.models.training import Spec, Training
from latentdyn.readings.mixture import Mixture, scale_for_tails
from latentdyn.schema.schema import Schema
from latentdyn.solver_settings import Solver
from latentdyn.splits.held_out import HeldOut
from latentdyn.storage import codec
from latentdyn.training import distributed

if TYPE_CHECKING:
    from latentdyn.nn.fitted import FittedField

Array = np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False)
class Mixed(Model):
    """A reading follows each of the `members` with the chance in `weights` (members,).

    The first is the heaviest, and answers about states and equations. All components get the heaviest tails that a
    member has, with scales that keep their 90% intervals.
    """

    kind: ClassVar[str] = "mixed"

    members: Sequence[Model]
    weights: Array

    def __post_init__(self) -> None:
        if self.weights.shape != (len(self.members),) or not np.isclose(self.weights.sum(), 1):
            raise ValueError("its mixture has impossible sizes")

    def condition(self, panel: Panel, solver: Solver | None = None) -> "MixedPosterior":
        return MixedPosterior(self, panel, solver)

    def started(self, start: Mapping[str, Any], panel: Panel) -> Model:
        """The mixture of the first member and those others that can take the start."""
        members = {0: self.members[0].started(start, panel)}
        for number, member in enumerate(self.members[1:], 1):
            if member.part(HasStates) is not None:
                with contextlib.suppress(DataError):
                    members[number] = member.started(start, panel)
        weights = self.weights[list(members)]
        return mixed(list(members.values()), weights / weights.sum())

    def parts(self) -> tuple[Any, ...]:
        return self, *self.members[0].parts()

    def part_of_any_member(self, kind: type) -> Any:
        return next(filter(None, (member.part_of_any_member(kind) for member in self.members)), None)

    def in_words(self) -> str:
        return self.members[0].in_words()

    def details(self) -> list[str]:
        shares = ", ".join(f"{weight:.0%} {member.in_words()}" for member, weight in zip(self.members, self.weights))
        return [*self.members[0].details(), f"the data do not rule out the others, so answers mix {shares}"]

    @property
    def components(self) -> int:
        return sum(member.components for member in self.members)

    @property
    def knows_starts(self) -> bool:
        return self.members[0].knows_starts

    @property
    def has_encoder(self) -> bool:
        return self.members[0].has_encoder

    def degrees(self) -> Array:
        return np.min([member.degrees() for member in self.members], 0)

    @property
    def state_names(self) -> Sequence[Any]:
        return self.members[0].state_names

    @property
    def feature_names(self) -> list[str]:
        return self.members[0].feature_names

    def state_range(self) -> Array:
        return self.members[0].state_range()

    def state_bounds(self) -> Array:
        return self.members[0].state_bounds()

    def sensor_noise(self) -> Array:
        return self.members[0].sensor_noise()

    def correlation(self) -> Array:
        return self.members[0].correlation()

    def vector_field(self) -> VectorField:
        return self.members[0].vector_field()

    def torch_field(self) -> "FittedField":
        return self.members[0].torch_field()

    @classmethod
    def restored(cls, state: dict[str, Any], arrays: codec.Arrays, schema: Schema, spec: Spec) -> Model:
        members = [base.restored(member, arrays, schema, spec) for member in state["members"]]
        return codec.decode(cls, state, arrays, schema=schema, members=members)


def mixed(models: Sequence[Model], weights: Array) -> Model:
    """The mixture of some models with their `weights` (models,), the heaviest first; or the only one."""
    members: list[tuple[Model, float]] = []
    for model, weight in zip(models, weights):
        members += zip(model.members, weight * model.weights) if isinstance(model, Mixed) else [(model, weight)]
    members.sort(key=lambda member: -member[1])
    if len(members) == 1:
        return members[0][0]
    return Mixed(
        schema=models[0].schema, members=[one for one, _ in members], weights=np.array([w for _, w in members])
    )


def can_mix(training: Training, cells: HeldOut, others: HeldOut) -> bool:
    """Whether two candidates can be served together. A checkpoint holds one, and each rank would choose its own."""
    is_plain = cells.mixture is Mixture and others.mixture is Mixture
    return is_plain and distributed.size() == 1 and training.checkpoint_file() is None


def pooled_cells(members: Sequence[HeldOut], weights: Sequence[float | Array]) -> HeldOut:
    """What a mixture predicts of some cells, from what each of its `members` does.

    A weight is one number, or one for each cell.
    """
    degrees = np.min([cells.degrees for cells in members], 0)
    parts = []
    for cells, weight in zip(members, weights):
        stretch = scale_for_tails(np.array(cells.degrees), degrees)[cells.channel]
        parts.append(np.array(_as_part(Predicted(*cells.components), weight, stretch)))
    return dataclasses.replace(members[0], degrees=degrees.tolist(), components=np.concatenate(parts, 1))


def _as_part(predicted: Predicted, weight: float | Array, stretch: Array) -> Predicted:
    return Predicted(
        weight * predicted.weight, predicted.location, stretch * predicted.variance, stretch * predicted.white
    )


def _with_components(predicted: Predicted, count: int) -> Predicted:
    """The same distribution in `count` components, of which the added ones have no weight."""
    places = np.arange(count)
    repeated = Predicted(*(part[places % len(part)] for part in predicted))
    return repeated._replace(weight=repeated.weight * (places < len(predicted.weight))[:, None, None, None])


def joined_paths(parts: Sequence[Paths]) -> Paths:
    """The paths of all `parts` in turn."""
    most = max(len(part.predicted.weight) for part in parts)
    fields = zip(*(_with_components(part.predicted, most) for part in parts))
    levels = np.concatenate([part.levels for part in parts])
    return Paths(Predicted(*(np.concatenate(field, 1) for field in fields)), levels)


class MixedPosterior(Posterior):
    """The members' posteriors side by side. A sampled path follows one member throughout."""

    model: Mixed

    @cached_property
    def members(self) -> list[Posterior]:
        """The posterior of each member."""
        posteriors = [member.condition(self.panel, self.solver) for member in self.model.members]
        return [dataclasses.replace(posterior, evaluations=self.evaluations) for posterior in posteriors]

    @cached_property
    def _stretches(self) -> list[Array]:
        return [scale_for_tails(member.degrees(), self.model.degrees()) for member in self.model.members]

    def weights(self, query: Query) -> Array:
        """The weight (members, queries) of each member at each query."""
        return np.outer(self.model.weights, np.ones(len(query.time)))

    def marginals(self, query: Query) -> Predicted:
        members = zip(self.members, self.weights(query), self._stretches)
        parts = [_as_part(member.marginals(query), weight[:, None], stretch) for member, weight, stretch in members]
        return Predicted(*map(np.concatenate, zip(*parts)))

    def expected(self, query: Query) -> Predicted:
        """That of the first member, which the equations and the noise are about too."""
        return _as_part(self.members[0].expected(query), 1.0, self._stretches[0])

    def paths(self, query: Query, sampling: Sampling) -> Paths:
        """New series follow the first member, because the weights were earned by forecasts from readings."""
        chances = np.eye(len(self.members))[0] if sampling.without_data else self.model.weights
        counts = sampling.rng.multinomial(sampling.paths, chances)
        shares = {number: sampling._replace(paths=int(count)) for number, count in enumerate(counts) if count}
        return joined_paths([self.paths_of(number, query, share) for number, share in shares.items()])

    def paths_of(self, number: int, query: Query, sampling: Sampling) -> Paths:
        """Paths of one member, with the mixture's tails."""
        predicted, levels = self.members[number].paths(query, sampling)
        return Paths(_as_part(predicted, 1.0, self._stretches[number]), levels)

    def doubts(self, records: Records) -> Iterator[str]:
        return self.members[0].doubts(records)

    def states(self, query: Query) -> Array:
        return self.members[0].states(query)

    def features(self) -> Array:
        return self.members[0].features()
