"""The user's own equations as latent dynamics, in their own units."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from latentdyn.nn.batch import Legs, PathPoints
from latentdyn.nn.decoders import MLPDecoder
from latentdyn.nn.paths import ODEPaths

WILDEST_STATE = 100.0  # typical sizes; equations are never asked about a wilder state, so they cannot overflow
REMAINDER_COST = 1.0  # the weight of the remainder's squared size in the loss


class Rescaling(NamedTuple):
    """The user's quantity is `centre + scale * ours`."""

    centre: Sequence[float]
    scale: Sequence[float]


class _Rescale(nn.Module):
    centre: Tensor
    scale: Tensor

    def __init__(self, units: Rescaling) -> None:
        super().__init__()
        for name, values in units._asdict().items():
            self.register_buffer(name, torch.tensor(list(values), dtype=torch.float64), persistent=False)

    def forward(self, ours: Tensor) -> Tensor:
        """From (..., quantities) on our scale to the same in the user's units."""
        return torch.addcmul(self.centre, self.scale, ours)


class PhysicsField(nn.Module):
    """`equations(t, state)`, or `equations(t, state, inputs)`, as a field on the model's scales.

    With `remainder`, a network that starts near zero adds what the equations lack (a universal ODE).
    """

    def __init__(
        self, equations: nn.Module, origin: float, unit: float, states: Rescaling, drive: Rescaling, remainder: bool
    ) -> None:
        super().__init__()
        self.equations = copy.deepcopy(equations)
        self.origin = origin
        self.unit = unit
        self.states = _Rescale(states)
        self.drive = _Rescale(drive)
        size = len(states.scale)
        self.remainder = MLPDecoder(size + len(drive.scale), size, width=32) if remainder else None

    def forward(self, time: Tensor, state: Tensor, drive: Tensor) -> Tensor:
        """The derivative (batch, states) at `time` (batch,), `state` (batch, states) and `drive` (batch, features)."""
        state = state.clamp(-WILDEST_STATE, WILDEST_STATE)
        inputs = (self.drive(drive),) if drive.shape[1] else ()
        derivative = self.equations(self.origin + self.unit * time, self.states(state), *inputs)
        if not isinstance(derivative, Tensor) or derivative.shape != state.shape:
            got = tuple(derivative.shape) if isinstance(derivative, Tensor) else type(derivative).__name__
            raise ValueError(f"for states of shape {tuple(state.shape)} it returned {got}")
        derivative = derivative.to(state.dtype) * (self.unit / self.states.scale)
        return derivative if self.remainder is None else derivative + self.remainder(torch.cat([state, drive], 1))


class PhysicsPaths(nn.Module):
    """Solves a `PhysicsField`. Its parameters are trained relative to their starting sizes, whatever their units."""

    def __init__(self, field: PhysicsField) -> None:
        super().__init__()
        self.solve = ODEPaths(field)
        free = {name: weight for name, weight in field.equations.named_parameters() if weight.requires_grad}
        self.names = list(free)
        self.starts = nn.ParameterList(weight.detach().clone() for weight in free.values()).requires_grad_(False)
        self.moves = nn.ParameterList(torch.zeros(weight.numel()) for weight in free.values())
        field.equations.requires_grad_(False)

    def values(self) -> dict[str, Tensor]:
        """The equations' parameters as they now stand. Matrices, as in a network, move at the usual pace."""
        paces = (1 if start.ndim > 1 else 2 * torch.where(start == 0, 0.5, start.abs()) for start in self.starts)
        return {
            name: start + pace * move.view_as(start)
            for name, start, pace, move in zip(self.names, self.starts, paces, self.moves)
        }

    @property
    def field(self) -> Any:
        """The field, with the current parameters written into the equations."""
        field: Any = self.solve.field
        with torch.no_grad():
            for name, value in self.values().items():
                field.equations.get_parameter(name).copy_(value)
        return field

    def forward(self, start: Tensor, end: Tensor, legs: Legs, points: PathPoints, rng: Any) -> tuple[Tensor, Tensor]:
        """As `ODEPaths`. The remainder's size is a cost (legs,), so that the equations explain what they can."""
        field = self.field
        arguments = (start, end, legs, points, rng)
        if not torch.is_grad_enabled():
            return self.solve(*arguments)
        values = {f"field.equations.{name}": value for name, value in self.values().items()}
        states, cost = torch.func.functional_call(self.solve, values, arguments)
        if field.remainder is not None:
            cost = REMAINDER_COST * field.remainder(torch.cat([start[0].detach(), legs.drive[:, 0]], 1)).square().sum(1)
        return states, cost


class ObservedStates(nn.Module):
    """A decoder without weights: each channel reads one state. For a count, the state is its rate.

    `probes` takes a state from its own scale to that of each channel that reads it.
    """

    index: Tensor
    counted: Tensor

    def __init__(
        self, index: Sequence[int], counted: Sequence[bool], states: Rescaling, channels: Rescaling, probes: Rescaling
    ) -> None:
        super().__init__()
        self.register_buffer("index", torch.tensor(index), persistent=False)
        self.register_buffer("counted", torch.tensor(counted), persistent=False)
        self.states = _Rescale(Rescaling(*([part[k] for k in index] for part in states)))
        self.channels = _Rescale(channels)
        self.probes = _Rescale(probes)

    def forward(self, features: Tensor) -> Tensor:
        """From (..., states + context) to (..., 3 channels), of which only each channel's location is not zero."""
        state = features.index_select(-1, self.index)
        floor = 0.02 * self.states.scale
        log_rate = (floor * nn.functional.softplus(self.states(state) / floor) + 0.01 * floor).log()
        location = torch.where(
            self.counted, (log_rate - self.channels.centre) / self.channels.scale, self.probes(state)
        )
        return nn.functional.pad(location[..., None], (0, 2)).flatten(-2)
