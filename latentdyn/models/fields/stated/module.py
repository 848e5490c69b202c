"""Equations that the user wrote as a torch module. They are solved by torchdiffeq."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from latentdyn.data.panel import Panel
from latentdyn.errors import DataError
from latentdyn.models.base import VectorField
from latentdyn.models.fields.stated.declared import Equations
from latentdyn.models.fields.stated.rows import RowFunction
from latentdyn.models.fields.stated.segments import Segments
from latentdyn.models.fields.stated.system import System
from latentdyn.models.fields.stated.torch_flow import SECONDS_PER_CALL, TorchFlow
from latentdyn.nn.fitted import FittedField
from latentdyn.nn.physics import PhysicsField, Rescaling
from latentdyn.schema.schema import Schema
from latentdyn.solver_settings import Evaluations, Solver

Array = np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False)
class ModuleEquations(Equations):
    """`module` is a copy of the user's."""

    how_to_fix: ClassVar[str] = "fix one with requires_grad=False or initial="

    module: nn.Module

    @property
    def parameters(self) -> list[str]:
        return [name for name, weight in self.module.named_parameters() if weight.requires_grad]

    @property
    def constants(self) -> list[str]:
        return [name for name, weight in self.module.named_parameters() if weight.numel() == 1]

    @property
    def functions(self) -> list[str]:
        names = sorted(set(dir(self.module)) - set(dir(nn.Module())))
        return [name for name in names if name[0] != "_" and callable(getattr(self.module, name))]

    def system(self, schema: Schema, **fields: Any) -> "ModuleSystem":
        self.jacobians(schema)
        return ModuleSystem(equations=self, schema=schema, module=copy.deepcopy(self.module).cpu().double(), **fields)

    def needs_direct_fit(self, schema: Schema) -> bool:
        """Whether something was declared that only a direct fit can honour."""
        plain = all(
            channel.kind == "count" or (channel.kind == "continuous" and channel.emphasis == 0)
            for channel in schema.channels
        )
        declared = self.initial or self.varies or self.positive or self.bounds or self.time_unit or self.process_noise
        declared = declared or any(channel.errors_are_whole for channel in schema.channels)
        return bool(declared) or not plain or len(self.read_states(schema)) < len(schema.channels)

    def field(self, schema: Schema) -> PhysicsField:
        """The equations as a field on the model's scales."""
        plan = schema.plan
        states = Rescaling(*self.units(schema))
        drive = Rescaling(*schema.drive_units())
        return PhysicsField(self.module, plan.origin, plan.unit, states, drive, self.remainder)

    def jacobians(self, schema: Schema) -> Tensor:
        """The Jacobians (points, states, states) at some typical states. Equations of the wrong shape end here."""
        field = self.field(schema).cpu().double()
        size = len(self.sizes)
        states = torch.tensor(np.random.default_rng(0).uniform(-0.5, 0.5, (size + 7, size)))
        time = states.new_zeros(len(states))
        drive = states.new_zeros(len(states), schema.drive_size)
        try:
            return torch.autograd.functional.jacobian(lambda z: field(time, z, drive).sum(0), states).transpose(0, 1)
        except (TypeError, ValueError, IndexError, RuntimeError) as error:
            signature = "(t, state, inputs)" if schema.drive_size else "(t, state)"
            raise DataError(
                f"dynamics{signature} must map states of shape (batch, {size}), for {list(self.sizes)}, to their "
                f"rates of change in the same shape, but: {error}"
            ) from error


class _Watch(TorchFunctionMode):
    """Notes whether a torch function is given a certain tensor."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__()
        self.tensor = tensor
        self.used = False

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        given = [*arguments, *(keywords or {}).values()]
        parts = [
            part for argument in given for part in (argument if isinstance(argument, list | tuple) else [argument])
        ]
        self.used |= any(part is self.tensor for part in parts)
        return function(*arguments, **(keywords or {}))


@dataclass(frozen=True, kw_only=True, eq=False)
class ModuleSystem(System):
    """`module` is a float64 copy of the user's, whose free parameters are replaced at each call."""

    module: nn.Module

    @cached_property
    def starting_values(self) -> dict[str, Array]:
        return {name: self.module.get_parameter(name).detach().numpy() for name in self.equations.parameters}

    @cached_property
    def reads_time(self) -> bool:
        time = torch.ones(2, dtype=torch.float64)
        state = torch.ones(2, len(self.sizes), dtype=torch.float64)
        drive = [state.new_ones(2, self.schema.drive_size)] if self.schema.drive_size else []
        with _Watch(time) as watch:
            self.module(time, state, *drive)
        return watch.used

    def first_states(self, panel: Panel, segments: Segments, values: Array) -> Array:
        states = np.empty((*values.shape[:2], len(self.sizes)))
        columns = self.schema.roles.starts or []
        states[..., self.open_starts] = values[..., len(self.parameters) : len(self.names)]
        stems = [name.partition("[")[0] for name in self.parameters]
        start: Array | float
        for name, given in {**self.equations.initial, **self.set_starts}.items():
            if given in columns:
                start = self.start_columns(panel)[:, columns.index(given)]
            elif isinstance(given, str):
                start = values[..., stems.index(given)] if given in stems else self.module.get_parameter(given).item()
            else:
                start = given
            states[..., self.states.index(name)] = start
        return states

    def functions(self, values: Array, segments: Segments, series: Array, time: Array, states: Array) -> Array:
        return self._read(values, self.own_time(time), states)

    def outputs(self, values: Array) -> VectorField:
        return lambda time, states, drive: self._read(values, time, states)

    @torch.no_grad()
    def _read(self, values: Array, time: Array, states: Array) -> Array:
        """What the channels read (..., channels) of the `states` (..., states), at the equations' own times."""
        shape = states.shape[:-1]
        count = len(self.parameters)
        parameters = np.broadcast_to(values[..., :count], (*shape, count)).reshape(math.prod(shape), count)
        own_time = np.broadcast_to(time, shape).ravel()
        free, at, state = map(torch.tensor, (parameters, own_time, states.reshape(-1, len(self.states))))
        signals = [
            state[:, self.states.index(source)]
            if source in self.states
            else self._methods[source].by_row()(self._by_name(free), at, state)
            for source in self.sources
        ]
        return torch.stack(signals, -1).numpy().reshape(*shape, -1)

    def flow(self, panel: Panel, solver: Solver | None, counter: Evaluations) -> TorchFlow:
        return TorchFlow(self, Segments.of(self.schema, panel), solver, counter)

    def seconds_per_evaluation(self, solver: Solver | None) -> float:
        return SECONDS_PER_CALL

    def torch_rates(self, values: Tensor) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        parameters = self._by_name(values)
        known = self._methods["forward"].by_row()
        low, high = values.new_tensor(self.state_bounds)
        is_bounded = np.isfinite(self.state_bounds).any()

        def rates(time: Tensor, state: Tensor, drive: Tensor) -> Tensor:
            state = state.clamp(low, high) if is_bounded else state
            stated = known(parameters, time, state, *([drive] if self.schema.drive_size else []))
            return stated + self.added(values, state, drive) if self.equations.remainder else stated

        return rates

    def added(self, values: Tensor, state: Tensor, drive: Tensor) -> Tensor:
        """What the remainder adds to the rates (rows, states)."""
        centre, spread, layer, bias, pace = map(torch.from_numpy, self.remainder)
        units = torch.addmm(bias, (torch.cat([state, drive], 1) - centre) / spread, layer).tanh()
        weights = values[:, self.weights].view(len(values), state.shape[1], -1)
        return pace * (weights[..., -1] + (weights[..., :-1] @ units[..., None])[..., 0])

    def vector_field(self, values: Array) -> VectorField:
        return self.torch_field(values).on_arrays()

    def remainder_field(self, values: Array) -> VectorField:
        return self.torch_field(values).on_arrays("remainder")

    def torch_field(self, values: Array) -> FittedField:
        return _ModuleField(self, values)

    def _by_name(self, values: Tensor) -> dict[str, Tensor]:
        """The module's free parameters (rows, ...) by name, from the `values` (rows, unknowns)."""
        parts = values[:, : len(self.parameters)].split([math.prod(shape) for shape in self.shapes.values()], 1)
        return {name: part.reshape(-1, *shape) for (name, shape), part in zip(self.shapes.items(), parts)}

    @cached_property
    def _methods(self) -> dict[str, RowFunction]:
        """By name, the module's `forward` and its observation functions."""
        state = (len(self.sizes),)
        drive = [(self.schema.drive_size,)] if self.schema.drive_size else []
        observed = set(self.sources) - set(self.states)
        methods = {name: RowFunction.of(self.module, name, [(), state], ()) for name in observed}
        return methods | {"forward": RowFunction.of(self.module, "forward", [(), state, *drive], state)}


class _ModuleField(FittedField):
    """The fitted equations. Their `unknowns` are one parameter, in the order of `System.names`."""

    def __init__(self, system: ModuleSystem, values: Array) -> None:
        super().__init__(len(system.states), system.schema.drive_units()[0])
        self.system = system
        self.unknowns = nn.Parameter(torch.from_numpy(values))

    def derivatives(self, time: Tensor, states: Tensor, inputs: Tensor) -> Tensor:
        return self.system.torch_rates(self.unknowns.expand(len(time), -1))(time, states, inputs)

    def remainder(self, time: Tensor, states: Tensor, inputs: Tensor) -> Tensor:
        """What a network adds to the user's equations."""
        return self.system.added(self.unknowns.repeat(len(time), 1), states, inputs)
