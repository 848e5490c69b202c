"""`System`: the user's equations as functions of one vector of unknowns."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from latentdyn.data.panel import Panel
from latentdyn.errors import DataError, SolverError
from latentdyn.models.base import VectorField
from latentdyn.models.fields.estimates import AT_START
from latentdyn.models.fields.stated.coordinates import Coordinates
from latentdyn.models.fields.stated.declared import Equations, StateUnits
from latentdyn.models.fields.stated.flow import Flow
from latentdyn.models.fields.stated.segments import Segments
from latentdyn.models.fields.text import Text
from latentdyn.schema.schema import Schema
from latentdyn.solver_settings import Evaluations, Solver
from latentdyn.storage.codec import UNSAVED

if TYPE_CHECKING:
    from latentdyn.nn.fitted import FittedField

Array = np.ndarray
UNITS_PER_INPUT = 10  # hidden units of the remainder's network
MOST_UNITS = 40  # of that network
ROUND_TRIP_DIGITS = 14  # of a time, which survive the trip to model time and back


class Remainder(NamedTuple):
    """The network that adds pace * (weights @ tanh(layer @ (point - centre) / spread + bias) + last weight).

    Its point is the states and then the drive. The `spread` of an impulse is infinite, so doses stay exact.
    """

    centre: Array
    spread: Array
    layer: Array
    bias: Array
    pace: Array


@dataclass(frozen=True, kw_only=True, eq=False)
class System:
    """The unknowns are the parameters, then the starts that are not given, then the remainder's weights.

    A subclass evaluates the equations, from text or from a torch module.

    Attributes:
        hidden: (states + drive + 1, units) the remainder's fixed first layer, with its biases last; or empty.
        reached: (states,) how large each hidden state became in a first solve; 0 where that says nothing.
        start: (states,) if it is set for a scenario, the start of every series; NaN where the declared one holds.
    """

    equations: Equations = dataclasses.field(metadata=UNSAVED)
    schema: Schema = dataclasses.field(metadata=UNSAVED)
    hidden: Array
    reached: Array | None = None
    start: Array | None = dataclasses.field(default=None, metadata=UNSAVED)

    @staticmethod
    def of(equations: Equations, schema: Schema, seed: int) -> "System":
        """A new system, whose remainder has random hidden units."""
        inputs = len(equations.sizes) + schema.drive_size
        units = min(UNITS_PER_INPUT * inputs, MOST_UNITS) * equations.remainder
        hidden = np.random.default_rng(seed).standard_normal((inputs + 1, units))
        hidden[:-1] *= 0.5 / math.sqrt(inputs)
        return equations.system(schema, hidden=hidden)

    @property
    def starting_values(self) -> dict[str, Array]:
        """The parameters by name, as the user gave them."""
        raise NotImplementedError

    def first_states(self, panel: Panel, segments: Segments, values: Array) -> Array:
        """The starts (variants, series, states), given the `values` (variants, series, unknowns)."""
        raise NotImplementedError

    def functions(self, values: Array, segments: Segments, series: Array, time: Array, states: Array) -> Array:
        """As `signals`, where a channel may read a function of the states."""
        raise NotImplementedError

    def outputs(self, values: Array) -> VectorField:
        """What the channels read, for the `values` (unknowns,), with the arguments of the `vector_field`."""
        raise NotImplementedError

    def started(self, start: Array, at_first_row: bool) -> "System":
        """The system with this `start`. If that is `at_first_row`, so are the starts that were declared for time 0."""
        return dataclasses.replace(self, start=start)

    def flow(self, panel: Panel, solver: Solver | None, counter: Evaluations) -> Flow:
        """The solver on a panel's drive. `solver` is the user's choice, if there is one."""
        raise NotImplementedError

    def seconds_per_evaluation(self, solver: Solver | None) -> float:
        """Roughly what one evaluation of the rates takes in a fit. A fit that read a clock would not be repeatable."""
        raise NotImplementedError

    def torch_rates(self, values: Any) -> Any:
        """The rates as a function of tensors `(time, states, drive)`, for the tensor `values` (rows, unknowns)."""
        raise NotImplementedError

    def vector_field(self, values: Array) -> VectorField:
        """The rates for the `values` (unknowns,)."""
        raise NotImplementedError

    def remainder_field(self, values: Array) -> VectorField:
        """What the remainder adds to those."""
        raise NotImplementedError

    def torch_field(self, values: Array) -> "FittedField":
        """The `vector_field` as a module."""
        raise NotImplementedError

    def fitted_text(self, values: Array) -> Text | None:
        """The text whose parameters have these `values` (unknowns,); None if the equations are no text."""
        return None

    @property
    def reads_time(self) -> bool:
        """Whether the rates depend on the time itself."""
        raise NotImplementedError

    @property
    def delayed_inputs(self) -> list[str]:
        """The inputs that act after a dead time, as the equations spell them."""
        return []

    @cached_property
    def set_starts(self) -> dict[str, float]:
        """By name, the states that the `start` sets."""
        given = () if self.start is None else zip(self.states, self.start.tolist())
        return {name: value for name, value in given if not math.isnan(value)}

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """By name, the shapes of the parameters."""
        return {name: value.shape for name, value in self.starting_values.items()}

    @cached_property
    def parameters(self) -> list[str]:
        """The name of every number in them, such as "rate" or "rates[0]"."""
        return [name + (str(list(at)) if at else "") for name, shape in self.shapes.items() for at in np.ndindex(shape)]

    @cached_property
    def states(self) -> list[str]:
        """The names of the states."""
        return list(self.equations.sizes)

    @cached_property
    def open_starts(self) -> list[int]:
        """The places of the states whose start is not given."""
        return [k for k, name in enumerate(self.states) if name not in self.equations.given_starts]

    @cached_property
    def names(self) -> list[str]:
        """The unknowns that have a meaning, which are all but the remainder's weights."""
        return self.parameters + [self.states[k] + AT_START for k in self.open_starts]

    @cached_property
    def weights(self) -> slice:
        """Where the remainder's weights (states, units + 1) lie among the unknowns."""
        count = len(self.states) * (self.hidden.shape[1] + 1) * self.equations.remainder
        return slice(len(self.names), len(self.names) + count)

    @cached_property
    def varied(self) -> Array:
        """The places of the unknowns that differ between series: those in `varies`, then the open starts."""
        wanted = self.equations.varies
        declared = [k for k, name in enumerate(self.parameters) if name in wanted or name.partition("[")[0] in wanted]
        return np.array(declared + list(range(len(self.parameters), len(self.names))), int)

    @cached_property
    def sources(self) -> list[str]:
        """For each channel, the state or the function that it reads."""
        return self.equations.observed(self.schema)

    @cached_property
    def read_states(self) -> dict[int, int]:
        """By channel, the place of the state that it reads as it is."""
        return self.equations.read_states(self.schema)

    @cached_property
    def units(self) -> StateUnits:
        """The centre and the scale of each state."""
        centre, scale = self.equations.units(self.schema)
        reached = np.zeros(len(scale)) if self.reached is None else self.reached
        return StateUnits(centre, np.where(reached > 0, reached, scale).tolist())

    def number_at_start(self, name: str) -> float:
        """A state's start, if that is given as a number; else 0."""
        start = self.equations.initial.get(name, 0.0)
        return 0.0 if isinstance(start, str) else start

    @cached_property
    def sizes(self) -> Array:
        """The typical size (states,) of each state."""
        read = self.read_states.values()
        given = [0 if state in read else abs(self.number_at_start(name)) for state, name in enumerate(self.states)]
        return np.maximum(np.hypot(*self.units), given)

    @cached_property
    def clock(self) -> tuple[float, float]:
        """The origin and the unit of model time, as the equations count time."""
        return self.schema.start_time, self.schema.time_scale

    def own_time(self, time: Array) -> Array:
        """From model time to that of the equations. It is rounded, so that a row at time 0 is not just before it."""
        origin, unit = self.clock
        return np.round(origin + unit * time, ROUND_TRIP_DIGITS - math.ceil(math.log10(max(abs(origin), unit))))

    def bounds(self, name: str) -> tuple[float, float]:
        """The declared bounds of a parameter or a state. Parameters that differ between series are positive."""
        equations = self.equations
        stem = name.partition("[")[0]
        low, high = equations.bounds.get(name) or equations.bounds.get(stem) or (None, None)
        if low is None and {name, stem} & {*equations.positive, *(equations.varies if high is None else ())}:
            low = 0.0
        return -math.inf if low is None else low, math.inf if high is None else high

    @cached_property
    def state_bounds(self) -> Array:
        """The lower and the upper bounds (2, states) of the states."""
        return np.array([self.bounds(name) for name in self.states], float).T

    def first_guess(self, starts: Array) -> tuple[Coordinates, Array]:
        """The coordinates of all unknowns, and where they begin, given a guess (states,) of the open starts."""
        parameters = np.concatenate([np.empty(0), *(value.ravel() for value in self.starting_values.values())])
        weights = self.weights.stop - self.weights.start
        limits = [self.bounds(name) for name in (*self.parameters, *(self.states[k] for k in self.open_starts))]
        for name, value, (low, high) in zip(self.parameters, parameters, limits):
            if not low < value < high:
                raise DataError(
                    f"parameter {name!r} starts at {value:g}, but must lie strictly between {low:g} and {high:g}, "
                    "as positive=, bounds= or varies= say; give it another starting value"
                )
        low, high = np.array(limits + [(-math.inf, math.inf)] * weights).reshape(-1, 2).T
        size = np.concatenate([np.abs(parameters) / 2, self.sizes[self.open_starts], np.ones(weights)])
        coordinates = Coordinates(low, high, np.where(size, size, 0.5), np.arange(len(size)) >= len(parameters))
        return coordinates, coordinates.of(np.concatenate([parameters, starts[self.open_starts], np.zeros(weights)]))

    def named(self, values: Array) -> dict[str, Array]:
        """The parameters by name, from the values (unknowns,)."""
        parts = np.split(values, np.cumsum([math.prod(shape) for shape in self.shapes.values()], dtype=int))
        return {name: part.reshape(shape) for (name, shape), part in zip(self.shapes.items(), parts)}

    def start_columns(self, panel: Panel) -> Array:
        """Each series' first values (series, columns) in the columns that the starts read. A scenario may lack some."""
        names = self.schema.roles.starts or []
        given = panel.given[:, panel.given.shape[1] - len(names) :]
        if np.isnan(given).any() and self.start is None:
            name = names[np.isnan(given).any(0).argmax()]
            raise DataError(
                f"a start, or initial=, reads the column {name!r}, and a series has no value there; give one"
            )
        return given

    @cached_property
    def reads_functions(self) -> bool:
        """Whether a channel reads a function of the states."""
        return not set(self.sources) <= set(self.states)

    def signals(self, values: Array, segments: Segments, series: Array, time: Array, states: Array) -> Array:
        """What the channels read (..., channels) of the `states` (..., states) of some `series` at model times.

        `values` (..., unknowns), `series` and `time` broadcast against the states.
        """
        if self.reads_functions:
            return self.functions(values, segments, series, time, states)
        return states[..., [self.states.index(source) for source in self.sources]]

    def locations(self, signals: Array) -> Array:
        """The `signals` (..., channels) on the model's scale."""
        if not np.isfinite(signals).all():
            raise SolverError("what a channel reads is NaN or infinite on the solved path; check it at the start")
        locations = np.empty(signals.shape)
        for column, channel in enumerate(self.schema.channels):
            locations[..., column] = channel.location_of(signals[..., column])
        return locations

    @cached_property
    def remainder(self) -> Remainder:
        """The fixed numbers of the remainder."""
        usual, spread = self.schema.drive_units()
        roles = self.schema.roles
        spread[len(roles.inputs) : len(roles.inputs) + len(roles.impulses)] = [math.inf] * len(roles.impulses)
        centre = np.array([*self.units.centre, *usual])
        scale = np.array([*self.units.scale, *spread])
        pace = np.array(self.units.scale) / (self.clock[1] * self.schema.plan.lead)
        return Remainder(centre, scale, self.hidden[:-1], self.hidden[-1], pace)
