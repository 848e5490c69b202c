"""The optional questions that some models answer.

`api` asks for these with `Model.part`, and never for a kind of model. Those of equations are in `fields.estimates`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from latentdyn.data.panel import Panel, Query
from latentdyn.models.base import Model, VectorField

Array = np.ndarray


class Traits(NamedTuple):
    """What a model has learned of one channel, on the model's scale and in model time.

    Attributes:
        cycles: By name, half of each one's range.
        memory: The time after which a departure from the trend and the cycles has shrunk to 37%.
        informants: The channels that inform it.
    """

    cycles: dict[str, float]
    memory: float
    informants: list[int]


@runtime_checkable
class HasComponents(Protocol):
    """A model that is a sum of a trend, cycles and the rest. Such a sum can take new scales in a further fit."""

    def component_names(self) -> list[str]:
        """Those of the trend and the cycles."""

    def component_values(self, panel: Panel, query: Query) -> Array:
        """The expected value (components, queries, channels) of each."""

    def traits(self, channel: int) -> Traits:
        """Those of a channel."""


@runtime_checkable
class HasStates(Protocol):
    """Dynamics whose channels are a function of the states and the drive. Such a model can be `Model.started`."""

    def read_states(self) -> Mapping[int, int]:
        """By channel, the place of the state that it reads as it is."""

    def outputs(self) -> VectorField:
        """What the channels read (points, channels), in the user's units, with the arguments of the field."""

    def jumps(self, state: Array) -> Array:
        """How far (states, drive) a step of 1 in the drive moves the states at once, from a `state` (states,)."""

    def delayed_inputs(self) -> list[str]:
        """The inputs that act after a dead time, which the field leaves out, as the equations spell them."""


@runtime_checkable
class HasBaseline(Protocol):
    """A model that holds a simpler one, against which a backtest can judge it."""

    def baseline(self) -> Model:
        """The simpler model, uncalibrated."""


@runtime_checkable
class HasIntensity(Protocol):
    """A model of the exact times of events."""

    def point_process(self) -> Any:
        """Its `PointProcess`."""
