"""Setting up the user's own equations: which state each channel reads, units, and a check before training."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from latentdyn.data.panel import Schema
from latentdyn.data.plan import STEP
from latentdyn.errors import DataError, SolverError
from latentdyn.nn.physics import ObservedStates, PhysicsField, Units

MOST_SUBSTEPS = 16
RATE_PER_STEP = 1.0  # the fastest rate times the step, which rk4 follows to within 2%


def observed_states(
    states: Sequence[str] | Mapping[str, float], observes: Mapping[str, str] | None, columns: Sequence[str]
) -> dict[str, str]:
    """From channel to state; by default the columns that have a state's name."""
    found = dict(observes or {name: name for name in states if name in columns})
    if not found or not set(found.values()) <= set(states):
        raise DataError(f"observes must map columns of the data to states among {list(states)}, got {found}")
    return found


@dataclass(frozen=True)
class Equations:
    module: nn.Module
    states: Sequence[str] | Mapping[str, float]
    observes: Mapping[str, str] | None
    remainder: bool
    schema: Schema

    def _index(self) -> list[int]:
        observed = observed_states(self.states, self.observes, self.schema.roles.targets)
        for channel in self.schema.channels:
            if channel.name not in observed or channel.link not in ("identity", "count") or channel.family == "events":
                raise DataError(
                    f"channel {channel.name!r} must be a plain reading or count of a state named in observes"
                )
        return [list(self.states).index(observed[channel.name]) for channel in self.schema.channels]

    def units(self) -> Units:
        """An observed state takes its channel's centre and spread; a hidden one its stated size, or 1."""
        sizes = self.states if isinstance(self.states, Mapping) else dict.fromkeys(self.states, 1.0)
        centre = [0.0] * len(sizes)
        scale = [abs(float(size)) or 1.0 for size in sizes.values()]
        for state, channel in zip(self._index(), self.schema.channels):
            own = (math.exp(channel.base), channel.spread) if channel.discrete else (channel.centre, channel.scale)
            if channel.discrete or not centre[state]:
                centre[state], scale[state] = own
        return Units(centre, scale)

    def field(self) -> PhysicsField:
        plan, drive = self.schema.plan, Units(*self.schema.drive_units())
        return PhysicsField(self.module, plan.origin, plan.unit, self.units(), drive, self.remainder)

    def decoder(self) -> ObservedStates:
        channels = self.schema.channels
        own = Units([channel.base for channel in channels], [channel.scale for channel in channels])
        return ObservedStates(self._index(), [channel.discrete for channel in channels], self.units(), own)

    def substeps(self) -> int:
        """Solver steps per knot, from the Jacobian at typical states. Wrong shapes and stiffness end here."""
        field = self.field().cpu().double()
        size = len(self.states)
        count = len(self.states) + 7
        states = torch.tensor(np.random.default_rng(0).uniform(-0.5, 0.5, (count, size)))
        time = torch.zeros(count, dtype=torch.float64)
        drive = states.new_zeros(count, self.schema.drive_size)
        try:
            jacobian: Any = torch.autograd.functional.jacobian(lambda z: field(time, z, drive).sum(0), states)
        except (TypeError, ValueError, IndexError, RuntimeError) as error:
            signature = "(t, state, inputs)" if self.schema.drive_size else "(t, state)"
            raise DataError(
                f"dynamics{signature} must map states of shape (batch, {size}), for {list(self.states)}, to their "
                f"rates of change in the same shape, but: {error}"
            ) from error
        if not jacobian.isfinite().all():
            raise SolverError(
                "the dynamics give NaN or infinity at typical states; check them, and the sizes in states="
            )
        fastest = float(torch.linalg.eigvals(jacobian.transpose(0, 1)).abs().amax(1).median())
        if fastest * STEP / RATE_PER_STEP > MOST_SUBSTEPS:
            quick, usual = self.schema.spell(1 / fastest), self.schema.spell(self.schema.plan.gap)
            raise SolverError(
                f"the dynamics are stiff: their fastest time constant is {quick}, and readings come every {usual}. "
                "Replace the fastest states by their equilibrium, or check the parameters' time unit"
            )
        return max(1, math.ceil(fastest * STEP / RATE_PER_STEP))
