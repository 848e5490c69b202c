"""`System`: the user's module as a function of a vector of unknowns, with different unknowns in every row."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from latentdyn.errors import DataError, SolverError
from latentdyn.models.fields.stated.coordinates import Coordinates
from latentdyn.models.fields.stated.declared import Equations
from latentdyn.models.fields.stated.rows import RowFunction
from latentdyn.schema.schema import Schema
from latentdyn.storage.codec import UNSAVED

Array = np.ndarray
UNITS_PER_INPUT, MOST_UNITS = 10, 40  # hidden units of the remainder


class _Watch(TorchFunctionMode):
    """Notes whether a torch function is given a certain tensor."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__()
        self.tensor, self.used = tensor, False

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        given = [*arguments, *(keywords or {}).values()]
        parts = [
            part for argument in given for part in (argument if isinstance(argument, list | tuple) else [argument])
        ]
        self.used |= any(part is self.tensor for part in parts)
        return function(*arguments, **(keywords or {}))


@dataclass(frozen=True, eq=False)
class System:
    """The unknowns are the module's free parameters, then the starts that are not given, then the remainder's weights.

    Attributes:
        module: A float64 copy of the user's, whose free parameters are replaced at each call.
        hidden: (states + drive + 1, units) the remainder's fixed first layer, with its biases last; or empty.
    """

    equations: Equations = dataclasses.field(metadata=UNSAVED)
    schema: Schema = dataclasses.field(metadata=UNSAVED)
    module: nn.Module
    hidden: Array

    @classmethod
    def of(cls, equations: Equations, schema: Schema, seed: int) -> "System":
        """A new system, whose remainder has random hidden units."""
        inputs = len(equations.sizes) + schema.drive_size
        units = min(UNITS_PER_INPUT * inputs, MOST_UNITS) * equations.remainder
        hidden = np.random.default_rng(seed).standard_normal((inputs + 1, units))
        hidden[:-1] *= 0.5 / math.sqrt(inputs)
        return cls(equations, schema, equations.module_for(schema).cpu().double(), hidden)

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """By name, the shapes of the module's free parameters."""
        return {name: tuple(weight.shape) for name, weight in self.module.named_parameters() if weight.requires_grad}

    @cached_property
    def parameters(self) -> list[str]:
        """The name of every number in them, such as "rate" or "rates[0]"."""
        return [name + (str(list(at)) if at else "") for name, shape in self.shapes.items() for at in np.ndindex(shape)]

    @cached_property
    def open_starts(self) -> list[int]:
        """The places of the states whose start is not given."""
        return [k for k, name in enumerate(self.equations.sizes) if name not in (self.equations.initial or {})]

    @cached_property
    def names(self) -> list[str]:
        """The unknowns that have a meaning, which are all but the remainder's weights."""
        return self.parameters + [f"{list(self.equations.sizes)[k]} at start" for k in self.open_starts]

    @property
    def weights(self) -> slice:
        """Where the remainder's weights (states, units + 1) lie among the unknowns."""
        count = len(self.equations.sizes) * (self.hidden.shape[1] + 1) * self.equations.remainder
        return slice(len(self.names), len(self.names) + count)

    @cached_property
    def varied(self) -> Array:
        """The places of the unknowns that differ between series: those in `varies`, then the open starts."""
        wanted = self.equations.varies
        declared = [k for k, name in enumerate(self.parameters) if name in wanted or name.partition("[")[0] in wanted]
        return np.array(declared + list(range(len(self.parameters), len(self.names))), int)

    @cached_property
    def sizes(self) -> Array:
        """The typical size (states,) of each state."""
        (centre, scale), read = self.equations.units(self.schema), self.equations.read_states(self.schema).values()
        starts = [(self.equations.initial or {}).get(name) or 0 for name in self.equations.sizes]
        given = [0 if isinstance(start, str) or state in read else abs(start) for state, start in enumerate(starts)]
        return np.maximum(np.hypot(centre, scale), given)

    @cached_property
    def clock(self) -> tuple[float, float]:
        """The origin and the unit of model time, as the equations count time."""
        unit = self.equations.time_unit
        length = 1.0 if unit is None else self.schema.clock.duration(unit, "time_unit")
        return self.schema.plan.origin / length, self.schema.plan.unit / length

    def bounds(self, name: str) -> tuple[float, float]:
        """The declared bounds of a parameter or a state. Parameters that differ between series are positive."""
        equations, stem = self.equations, name.partition("[")[0]
        low, high = equations.bounds.get(name) or equations.bounds.get(stem) or (None, None)
        if low is None and {name, stem} & {*equations.positive, *(equations.varies if high is None else ())}:
            low = 0.0
        return -math.inf if low is None else low, math.inf if high is None else high

    @cached_property
    def reads_time(self) -> bool:
        """Whether the module does anything with its `t`."""
        time, state = torch.ones(2, dtype=torch.float64), torch.ones(2, len(self.sizes), dtype=torch.float64)
        drive = [state.new_ones(2, self.schema.drive_size)] if self.schema.drive_size else []
        with _Watch(time) as watch:
            self.module(time, state, *drive)
        return watch.used

    def first_guess(self) -> tuple[Coordinates, Array]:
        """The coordinates of all unknowns, and where they start. An open start begins at its state's typical value."""
        free = [self.module.get_parameter(name).detach().numpy().ravel() for name in self.shapes]
        states, rest = list(self.equations.sizes), self.weights.stop - self.weights.start
        centre = np.array(self.equations.units(self.schema).centre)
        starts = np.where(centre, centre, self.sizes)[self.open_starts]
        values = np.concatenate([*free, starts, np.zeros(rest)])
        limits = [self.bounds(name) for name in (*self.parameters, *(states[k] for k in self.open_starts))]
        for name, value, (low, high) in zip(self.parameters, values, limits):
            if not low < value < high:
                raise DataError(
                    f"parameter {name!r} starts at {value:g}, but must lie strictly between {low:g} and {high:g}, "
                    "as positive=, bounds= or varies= say; give it another starting value"
                )
        low, high = np.array(limits + [(-math.inf, math.inf)] * rest).reshape(-1, 2).T
        size = np.concatenate([np.abs(values[: len(self.parameters)]) / 2, self.sizes[self.open_starts], np.ones(rest)])
        coordinates = Coordinates(low, high, np.where(size, size, 0.5), np.arange(len(size)) >= len(self.parameters))
        return coordinates, coordinates.of(values)

    def named(self, values: Array) -> dict[str, Array]:
        """The module's parameters by name, from the values (unknowns,)."""
        parts = np.split(values, np.cumsum([math.prod(shape) for shape in self.shapes.values()], dtype=int))
        return {name: part.reshape(shape) for (name, shape), part in zip(self.shapes.items(), parts)}

    @torch.no_grad()
    def adopt(self, values: Array) -> None:
        """Write the fitted `values` (unknowns,) into the module."""
        for name, value in self.named(values).items():
            self.module.get_parameter(name).copy_(torch.from_numpy(value))

    def _by_name(self, values: Tensor) -> dict[str, Tensor]:
        """The module's free parameters (rows, ...) by name, from the `values` (rows, unknowns)."""
        parts = values[:, : len(self.parameters)].split([math.prod(shape) for shape in self.shapes.values()], 1)
        return {name: part.reshape(-1, *shape) for (name, shape), part in zip(self.shapes.items(), parts)}

    def field(self, values: Tensor) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        """The slope at a time, a state and a drive, all in the equations' units, for the `values` (rows, unknowns)."""
        parameters, known = self._by_name(values), self._functions["forward"].by_row()
        low, high = values.new_tensor([self.bounds(name) for name in self.equations.sizes]).T
        bounded = bool((low.isfinite() | high.isfinite()).any())

        def slope(time: Tensor, state: Tensor, drive: Tensor) -> Tensor:
            state = state.clamp(low, high) if bounded else state
            rates = known(parameters, time, state, drive) if self.schema.drive_size else known(parameters, time, state)
            return rates + self.remainder(values, state, drive) if self.equations.remainder else rates

        return slope

    def scaled_field(self, values: Array) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        """The `field` in model time, of states in units of their `sizes`."""
        field, (origin, unit), sizes = self.field(torch.from_numpy(values)), self.clock, torch.from_numpy(self.sizes)
        return lambda time, scaled, drive: field(origin + unit * time, scaled * sizes, drive) * (unit / sizes)

    @torch.no_grad()
    def signals(self, values: Array, time: Array, states: Array) -> Array:
        """What the channels read (..., channels) of the `states` (..., states) at model times.

        `values` (..., unknowns) and `time` broadcast against the states.
        """
        names, shape, columns = list(self.equations.sizes), states.shape[:-1], []
        for source in self.equations.observed(self.schema):
            if source in names:
                columns.append(states[..., names.index(source)])
                continue
            parameters = np.broadcast_to(values[..., : len(self.parameters)], (*shape, len(self.parameters)))
            rows = (
                parameters.reshape(math.prod(shape), -1),
                np.broadcast_to(self.clock[0] + self.clock[1] * time, shape).ravel(),
                states.reshape(-1, len(names)),
            )
            free, at, state = map(torch.tensor, rows)
            columns.append(self._functions[source].by_row()(self._by_name(free), at, state).numpy().reshape(shape))
        return np.stack(columns, -1)

    def locations(self, signals: Array) -> Array:
        """The `signals` (..., channels) on the model's scale."""
        if not np.isfinite(signals).all():
            raise SolverError("an observation function gives NaN or infinity on the solved path; check it at the start")
        return np.stack([channel.location_of(signals[..., k]) for k, channel in enumerate(self.schema.channels)], -1)

    @cached_property
    def _functions(self) -> dict[str, RowFunction]:
        """By name, the module's `forward` and its observation functions."""
        state, drive = (len(self.sizes),), [(self.schema.drive_size,)] if self.schema.drive_size else []
        methods = set(self.equations.observed(self.schema)) - set(self.equations.sizes)
        functions = {name: RowFunction.of(self.module, name, [(), state], ()) for name in methods}
        return functions | {"forward": RowFunction.of(self.module, "forward", [(), state, *drive], state)}

    def remainder(self, values: Tensor, state: Tensor, drive: Tensor) -> Tensor:
        """What the network adds to the slope (rows, states). It sees no impulse, so doses stay exact."""
        centre, spread, first = self._remainder_units
        units = torch.addmm(first[-1], (torch.cat([state, drive], 1) - centre) / spread, first[:-1]).tanh()
        weights = values[:, self.weights].view(len(values), state.shape[1], -1)
        pace = spread[: state.shape[1]] / (self.clock[1] * self.schema.plan.lead)
        return pace * (weights[..., -1] + (weights[..., :-1] @ units[..., None])[..., 0])

    @cached_property
    def _remainder_units(self) -> tuple[Tensor, Tensor, Tensor]:
        states, (usual, spread), roles = self.equations.units(self.schema), self.schema.drive_units(), self.schema.roles
        spread[len(roles.inputs) : len(roles.inputs) + len(roles.impulses)] = [math.inf] * len(roles.impulses)
        centre, scale = torch.tensor([[*states.centre, *usual], [*states.scale, *spread]], dtype=torch.float64)
        return centre, scale, torch.from_numpy(self.hidden)
