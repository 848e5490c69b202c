"""`Model`: what a fit leaves behind, and what every such model can answer on its own scale."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor, nn

from latentdyn.data.panel import Panel
from latentdyn.data.records import Records
from latentdyn.readings.mixture import Mixture
from latentdyn.series.events.process import PointProcess
from latentdyn.series.schema import Schema
from latentdyn.series.spec import Spec
from latentdyn.solve import Evaluations, Solver

Array = np.ndarray
FAR = 3.0  # in widths of the training range; readings this far outside it are unlike the training data
VectorField = Callable[[Array, Array, Array], Array]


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


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """An immutable fitted model. Its methods take flat queries: the `series` (queries,) and the model `time` of each.

    Attributes:
        habits: The reading options of the training data, which later data are read with too.
        history: The training loss and the validation score by member and step.
        validation: The held-out error of the model and of its rivals.
        checked: The longest lead, in model time, at which forecasts were compared with readings.
        events: The model of the next event, if there are events and the model has one.
        solver: The user's choice, or None for the model's own.
        evaluations: Counts the evaluations of the dynamics. A question gets a copy of the model with a new counter.
    """

    spec: Spec
    schema: Schema
    habits: Mapping[str, Any]
    history: pd.DataFrame
    validation: Mapping[str, float]
    checked: float
    events: PointProcess | None = None
    solver: Solver | None = None
    evaluations: Evaluations = field(default_factory=Evaluations)

    @property
    def module(self) -> nn.Module:
        """The torch modules."""
        raise NotImplementedError

    @property
    def components(self) -> int:
        """How many components `predicted` gives."""
        raise NotImplementedError

    @property
    def state_names(self) -> Sequence[Any]:
        """The labels of the columns of `states`."""
        raise NotImplementedError

    def doubts(self, records: Records, panel: Panel) -> Iterator[str]:
        """Sentences on what in these data the model cannot stand behind."""
        return self.schema.doubts(records, FAR)

    def in_words(self) -> str:
        """What kind of model this is, and so which parts of an account apply to it."""
        raise NotImplementedError

    def sensor_noise(self) -> Array:
        """The standard deviation (channels,) of a reading about the signal, on the model's scale."""
        raise NotImplementedError

    def degrees(self) -> Array:
        """The degrees of freedom (channels,) of the components."""
        raise NotImplementedError

    def predicted(self, panel: Panel, series: Array, time: Array, causal: bool = False) -> Predicted:
        """The distribution of each channel, given all readings or, if `causal`, only the strictly earlier ones."""
        raise NotImplementedError

    def mixture(self, weight: Array, location: Array, variance: Array, degrees: float) -> Mixture:
        """One channel of what `predicted` gives, as a distribution."""
        return Mixture(weight, location, variance, degrees)

    def drawn(
        self, panel: Panel, series: Array, time: Array, count: int, rng: np.random.Generator, without_data: bool
    ) -> Predicted:
        """As `predicted`, for each of `count` draws of the latent path: (components, count, queries, channels)."""
        raise NotImplementedError

    def levels(
        self, panel: Panel, series: Array, time: Array, white: Array, count: int, rng: np.random.Generator
    ) -> Array:
        """Uniform draws (count, queries, channels), which hang together as the errors about the latent path do.

        `white` (queries, channels) is the share of each one's variance that is the sensor's own noise.
        """
        raise NotImplementedError

    def states(self, panel: Panel, series: Array, time: Array) -> Array:
        """The likeliest latent path (queries, states), in the units of `vector_field`."""
        raise NotImplementedError

    def features(self, panel: Panel) -> Array:
        """One row of features for each series."""
        series = np.arange(len(panel.offsets) - 1)
        return self.states(panel, series, panel.time[panel.last_rows(series)])

    def vector_field(self) -> VectorField:
        """From times (points,), states (points, states) and the drive, to slopes; all in the user's units."""
        raise NotImplementedError

    def remainder(self) -> VectorField:
        """As `vector_field`, for what a network adds to the user's equations."""
        raise NotImplementedError

    def correlation(self) -> Array:
        """The correlations (channels, channels) of the errors of a forecast."""
        return np.eye(len(self.schema.channels))

    def saved(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The state and the tensors that the model file holds."""
        state = {"schema": self.schema.to_json(), "reading": self.habits, "validation": self.validation}
        events = {f"events.{name}": tensor for name, tensor in (self.events.tensors() if self.events else {}).items()}
        return state | {"checked": self.checked}, self.module.state_dict() | events


def white_noise(series: Array, time: Array, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Standard normal draws (count, queries, channels), in which a query that is asked twice gets the same twice."""
    repeated = np.unique(np.stack([series, time]), axis=1, return_inverse=True)[1].ravel()
    return rng.standard_normal(shape)[:, repeated]
