"""The interface of every kind of model: fit it, condition it on data, then ask for marginals, paths or states.

All is on the model's scale and in model time. A kind of model is a `Model`, its `Posterior`, and a `Candidate` that
fits it (see `select`). It is named in `MODEL_KINDS`, so that a file of it opens.
"""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from latentdyn.data.panel import Panel, Query
from latentdyn.data.records import Records
from latentdyn.models.training import Spec
from latentdyn.readings.mixture import GAUSSIAN_DEGREES, Mixture
from latentdyn.schema.schema import Schema
from latentdyn.solver_settings import Evaluations, Solver
from latentdyn.splits.held_out import HeldOut
from latentdyn.splits.split import Kind
from latentdyn.splits.validation import Validation, gaps_of
from latentdyn.storage import codec

if TYPE_CHECKING:
    from latentdyn.nn.fitted import FittedField

Array = np.ndarray
VectorField = Callable[[Array, Array, Array], Array]
FAR = 3.0  # in widths of the training range; readings this far outside it get a warning
MODEL_KINDS = {  # where each is defined; a module is loaded only when it is needed
    "structural": "structural.model.Structural",
    "law": "fields.discovered.model.Law",
    "mixed": "mixed.Mixed",
    "with_course": "course.model.WithCourse",
    "course": "course.model.Course",
    "neural": "neural.model.NeuralModel",
    "equations": "fields.stated.model.EquationModel",
    "diffusion": "fields.stated.diffusion.DiffusionModel",
    "events": "events.model.EventModel",
}


class Predicted(NamedTuple):
    """A mixture for each query and channel. Each field is (components, ..., queries, channels).

    `white` is the part of the `variance` that is the sensor's own noise.
    """

    weight: Array
    location: Array
    variance: Array
    white: Array

    def centre(self) -> Array:
        """The mean location (..., queries, channels) of the components."""
        return (self.weight * self.location).sum(0)

    def with_usual_spread(self) -> "Predicted":
        """The same, where a query that no reading could answer has each channel's overall spread."""
        unanswered = self.weight.sum(0) == 0
        weight = np.where(unanswered, 1 / len(self.weight), self.weight)
        return self._replace(weight=weight, variance=np.where(unanswered, 1.0, self.variance))

    def white_share(self) -> Array:
        """The share (queries, channels) of the scatter about sampled paths that is the sensor's own noise."""
        return (self.white[0] / (self.variance[0] + 1e-30)).mean(0).clip(0, 1)


class Paths(NamedTuple):
    """Sampled paths. A reading is the quantile of its `predicted` (components, paths, queries, channels) distribution.

    `levels` (paths, queries, channels) are those of the quantiles. They hang together as the errors do.
    """

    predicted: Predicted
    levels: Array


class Sampling(NamedTuple):
    """How many paths to draw, whether of readings with their `noise`, and whether of new series `without_data`."""

    paths: int
    rng: np.random.Generator
    noise: bool = True
    without_data: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """An immutable fitted model. Its file holds its fields.

    Attributes:
        is_solved_directly: Whether it is equations that were fitted without an encoder, by the user's solver if any.
        forgets: Whether its state follows the readings, so that a slow departure shows only at longer leads.
    """

    kind: ClassVar[str]
    is_solved_directly: ClassVar[bool] = False
    forgets: ClassVar[bool] = True

    schema: Schema = field(metadata=codec.UNSAVED)

    def condition(self, panel: Panel, solver: Solver | None = None) -> "Posterior":
        """The model given the readings of a panel. `solver` is the user's choice, or None for the model's own."""
        raise NotImplementedError

    def started(self, start: Mapping[str, Any], panel: Panel) -> "Model":
        """The model in which the one series of a panel, which has no readings, begins with the states in `start`.

        Only a model with a part that `HasStates` can be asked.
        """
        raise NotImplementedError

    def in_words(self) -> str:
        """What kind of model this is."""
        raise NotImplementedError

    def details(self) -> list[str]:
        """Further lines on what it has learned, for `summary`."""
        return []

    @property
    def state_names(self) -> Sequence[Any]:
        """The labels of the columns of `Posterior.states`."""
        raise NotImplementedError

    @property
    def feature_names(self) -> list[str]:
        """The labels of the columns of `Posterior.features`."""
        return [str(name) for name in self.state_names]

    def state_range(self) -> Array:
        """The low and the high ends (2, states) of the states that are usual."""
        return np.outer([-2.0, 2.0], np.ones(len(self.state_names)))

    def state_bounds(self) -> Array:
        """The lower and the upper bounds (2, states) of the states."""
        return np.outer([-np.inf, np.inf], np.ones(len(self.state_names)))

    def sensor_noise(self) -> Array:
        """The standard deviation (channels,) of a reading about the signal."""
        raise NotImplementedError

    def vector_field(self) -> VectorField:
        """From times (points,), states (points, states) and the drive, to derivatives; all in the user's units."""
        return self.torch_field().on_arrays()

    def torch_field(self) -> "FittedField":
        """The `vector_field` as a differentiable module `(t, state, inputs=None)`."""
        raise NotImplementedError

    @property
    def components(self) -> int:
        """How many components `Posterior.marginals` gives."""
        return 1

    @property
    def mixture(self) -> type[Mixture]:
        """The kind of distribution that those components make."""
        return Mixture

    @property
    def knows_starts(self) -> bool:
        """Whether its own paths of series without readings begin as the training series do."""
        return True

    @property
    def has_encoder(self) -> bool:
        """Whether networks infer its state from readings, so that a first row of readings can stand for a start."""
        return False

    def degrees(self) -> Array:
        """The degrees of freedom (channels,) of the components."""
        return np.full(len(self.schema.channels), GAUSSIAN_DEGREES)

    def correlation(self) -> Array:
        """The correlations (channels, channels) of the errors of a forecast."""
        return np.eye(len(self.schema.channels))

    def part(self, kind: type) -> Any:
        """The part of the model that is of this class or protocol, if it has one. Optional questions ask for it."""
        return next((part for part in self.parts() if isinstance(part, kind)), None)

    def part_of_any_member(self, kind: type) -> Any:
        """As `part`, but a mixture whose heaviest member has none looks in the others too."""
        return self.part(kind)

    def parts(self) -> tuple[Any, ...]:
        """The model itself, and whatever it holds that can answer an optional question."""
        return (self,)

    def held_out(self, validation: Validation) -> HeldOut:
        """What the model predicts of the held-out cells. A forecast knows all earlier readings of its series."""
        splits = validation.splits
        panel = validation.panel
        ahead = np.concatenate([split.points.kind[split.point] == Kind.AHEAD for split in splits])
        channel = np.concatenate([split.channel for split in splits])
        owner = np.repeat(np.arange(len(splits)), [len(split.point) for split in splits])
        predicted = np.empty((4, self.components, len(channel)))
        if ahead.any():
            predicted[..., ahead] = self._at_cells(*validation.forecasts(), channel[ahead])
        for number, split in enumerate(splits):
            if (cells := (owner == number) & ~ahead).any():
                predicted[..., cells] = self._at_cells(*gaps_of(split, panel), channel[cells])
        kinds = self.schema.channels, self.degrees(), self.mixture
        return HeldOut.joined(
            [HeldOut.of(panel, split, *kinds, predicted[..., owner == k]) for k, split in enumerate(splits)]
        )

    def _at_cells(self, panel: Panel, query: Query, channel: Array) -> Array:
        """The fields of `Predicted` (4, components, cells) for one `channel` at each query."""
        asked = np.array([query.series, query.time, *([] if query.origin is None else [query.origin])])
        _, first, back = np.unique(asked, axis=1, return_index=True, return_inverse=True)
        return np.array(self.condition(panel).marginals(query.where(first)))[..., back.ravel(), channel]

    @classmethod
    def restored(cls, state: dict[str, Any], arrays: codec.Arrays, schema: Schema, spec: Spec) -> "Model":
        """The model that the codec saved. One with torch modules first builds those, as the `spec` says."""
        return codec.decode(cls, state, arrays, schema=schema)


@dataclass(frozen=True, eq=False)
class Posterior:
    """A model given the readings of a `panel`. It counts the `evaluations` of the dynamics that its answers take."""

    model: Any
    panel: Panel
    solver: Solver | None = None
    evaluations: Evaluations = field(default_factory=Evaluations)

    def marginals(self, query: Query) -> Predicted:
        """The distribution (components, queries, channels) of each channel at each query, taken alone."""
        raise NotImplementedError

    def expected(self, query: Query) -> Predicted:
        """The distribution from which the residuals of the readings at the queries are taken.

        By default it is the prediction from the earlier readings, because a state that follows a reading would hide its
        error. If the fitted path is a solution of the dynamics, it is the sensor's noise about that path.
        """
        return self.marginals(query._replace(origin=np.nextafter(query.time, -np.inf)))

    def paths(self, query: Query, sampling: Sampling) -> Paths:
        """Whole paths through the queries, given all readings."""
        raise NotImplementedError

    def states(self, query: Query) -> Array:
        """The likeliest path (queries, states), in the units of `Model.vector_field`."""
        raise NotImplementedError

    def features(self) -> Array:
        """One row of features for each series: by default, its state at its last reading."""
        return self.states(self.last_readings())

    def last_readings(self) -> Query:
        """The query for the last row of each series."""
        series = np.arange(len(self.panel.offsets) - 1)
        return Query(series, self.panel.time[self.panel.last_rows(series)])

    def doubts(self, records: Records) -> Iterator[str]:
        """Sentences on what in these data the model cannot stand behind."""
        return self.model.schema.doubts(records, FAR)


def restored(state: dict[str, Any], arrays: codec.Arrays, schema: Schema, spec: Spec) -> Model:
    """A saved model of any kind."""
    module, _, name = MODEL_KINDS[state[codec.KIND]].rpartition(".")
    return getattr(importlib.import_module(f"latentdyn.models.{module}"), name).restored(state, arrays, schema, spec)


def white_noise(query: Query, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Standard normal draws (count, queries, channels), in which a query that is asked twice gets the same twice."""
    repeated = np.unique(np.stack([query.series, query.time]), axis=1, return_inverse=True)[1].ravel()
    return rng.standard_normal(shape)[:, repeated]


def antithetic_noise(count: int, size: int, seed: int) -> Array:
    """Fixed draws (count, size) in opposite pairs and with variance 1, so that few are enough."""
    side = max(size, count // 2)
    rotation = np.linalg.qr(np.random.default_rng(seed).standard_normal((side, side)))[0]
    half = rotation[: count // 2, :size]
    half = half / np.sqrt((half**2).mean(0))
    return np.concatenate([half, -half])
