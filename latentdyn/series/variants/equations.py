"""The user's own equations: what they declared, and the parts with which an encoder can stand in for a direct fit."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.background.process import Background
from latentdyn.data.records import Records
from latentdyn.errors import DataError, SolverError
from latentdyn.nn.physics import ObservedStates, PhysicsField, PhysicsPaths, Units
from latentdyn.series.design import Design
from latentdyn.series.schema import Schema
from latentdyn.series.spec import Bounds, Columns, Spec
from latentdyn.series.variants.ode import States, Variant

STEPS, MOST_SUBSTEPS = 600, 16
RATE_PER_STEP = 1.0  # the fastest rate times the step, which rk4 follows to within 2%


@dataclass(frozen=True, eq=False)
class Equations(Variant):
    """`sizes` gives each state's typical size, or None. The rest are the settings of `LatentODE` with those names."""

    deterministic: ClassVar[bool] = False  # Where one path can explain the data, they are fitted directly.
    module: nn.Module
    sizes: Mapping[str, float | None]
    observes: Mapping[str, str] | None
    remainder: bool
    initial: Mapping[str, float | str] | None
    varies: Sequence[str]
    positive: Sequence[str]
    bounds: Bounds

    def __post_init__(self) -> None:
        free = [name for name, weight in self.module.named_parameters() if weight.requires_grad]
        known = {"initial": [*self.sizes], "varies": free, "positive": [*free, *self.sizes]}
        for option, allowed in known.items():
            if unknown := [name for name in getattr(self, option) or () if name.partition("[")[0] not in allowed]:
                raise DataError(f"{option}= names {unknown[0]!r}, which is not among {allowed}")
        for name, start in (self.initial or {}).items():
            if not (isinstance(start, str) or (np.ndim(start) == 0 and np.isfinite(start))):
                raise DataError(f"initial= must give {name!r} a number or the name of a column, got {start!r}")

    def _observed(self, columns: Sequence[str]) -> dict[str, str]:
        found = dict(self.observes or {name: name for name in self.sizes if name in columns})
        if not found or not set(found.values()) <= set(self.sizes):
            raise DataError(f"observes must map columns of the data to states among {list(self.sizes)}, got {found}")
        return found

    def observed(self, schema: Schema) -> dict[str, str]:
        """From channel to state; by default the channels that have a state's name."""
        return self._observed(schema.roles.targets)

    def read_states(self, schema: Schema) -> list[int]:
        """The place of the state that each channel reads."""
        observed = self.observed(schema)
        for reading in schema.readings:
            if reading.name not in observed or reading.kind in ("angle", "events"):
                raise DataError(
                    f"channel {reading.name!r} must read a state named in observes, and be no angle or event"
                )
        return [list(self.sizes).index(observed[channel.name]) for channel in schema.channels]

    def needs_direct_fit(self, schema: Schema) -> bool:
        """Whether something was declared that only a direct fit can honour."""
        plain = all(own.kind == "count" or (own.kind == "continuous" and not own.emphasis) for own in schema.channels)
        return bool(self.initial or self.varies or self.positive or self.bounds) or not plain

    def columns(self, asked: Columns, records: Records) -> Columns:
        """Nothing is recognised and no link is chosen unasked, because the equations say what the readings mean."""
        targets, own = list(self._observed(records.channels)), {*self.sizes, *dict(self.module.named_parameters())}
        links = {name: asked.link.get(name) if isinstance(asked.link, Mapping) else asked.link for name in targets}
        chosen = asked.targets or targets
        bounds = {
            name: pair for name, pair in self.bounds.items() if name in targets or name.partition("[")[0] not in own
        }
        link = {name: own or "identity" for name, own in links.items() if name in chosen}
        return dataclasses.replace(asked, targets=chosen, link=link, bounds=bounds)

    def settled(self, schema: Schema) -> Schema:
        """Series start at their first row. A log link loses its shift, so that the noise is proportional."""
        starts = [start for start in (self.initial or {}).values() if isinstance(start, str)]
        readings = [
            own.proportional(schema.familiar[own.name].low) if own.name in schema.familiar else own
            for own in schema.readings
        ]
        return dataclasses.replace(schema, roles=dataclasses.replace(schema.roles, starts=starts), readings=readings)

    def units(self, schema: Schema) -> Units:
        """An observed state takes its channel's centre and spread; a hidden one its stated size, or 1."""
        centre, scale = [0.0] * len(self.sizes), [abs(float(size or 1.0)) for size in self.sizes.values()]
        for state, channel in zip(self.read_states(schema), schema.channels):
            if channel.log_rate[1] or not centre[state]:
                centre[state] = float(channel.signal_at(np.array(0.0)))
                scale[state] = channel.spread if channel.log_rate[1] or channel.emphasis != 0 else channel.scale
        return Units(centre, scale)

    def states(self, schema: Schema, design: Design) -> States:
        return States(list(self.sizes), *map(np.array, self.units(schema)))

    def field(self, schema: Schema, design: Design | None = None) -> PhysicsField:
        plan, drive = schema.plan, Units(*schema.drive_units())
        return PhysicsField(self.module, plan.origin, plan.unit, self.units(schema), drive, self.remainder)

    def paths(self, schema: Schema, background: Background, design: Design) -> nn.Module:
        return PhysicsPaths(self.field(schema))

    def decoder(self, spec: Spec, schema: Schema, design: Design) -> nn.Module:
        channels, index, (centre, scale) = schema.channels, self.read_states(schema), self.units(schema)
        rates = Units(*zip(*((own.log_rate[0], own.scale) for own in channels)))
        probes = Units(
            *zip(*(((centre[k] - own.centre) / own.scale, scale[k] / own.scale) for k, own in zip(index, channels)))
        )
        return ObservedStates(index, [bool(own.log_rate[1]) for own in channels], Units(centre, scale), rates, probes)

    def steps(self, usual: int) -> int:
        return STEPS

    def design(self, usual: Design, spec: Spec, schema: Schema) -> Design:
        """The solver's steps per knot follow the fastest rate at typical states."""
        jacobians, plan = self.jacobians(schema), schema.plan
        if not jacobians.isfinite().all():
            raise SolverError(
                "the dynamics give NaN or infinity at typical states; check them, and the sizes in states="
            )
        fastest = float(torch.linalg.eigvals(jacobians).abs().amax(1).median())
        if (substeps := fastest * plan.step / RATE_PER_STEP) > MOST_SUBSTEPS:
            raise SolverError(
                f"the dynamics are stiff: their fastest time constant is {schema.spell(1 / fastest)}, "
                "and readings come "
                f"every {schema.spell(plan.gap)}. Only the direct fit solves stiff equations; ask for it with initial= "
                "or positive=, or check the parameters' time unit"
            )
        sizes = {"latent": len(self.sizes), "members": spec.members or 2, "substeps": max(1, math.ceil(substeps))}
        return dataclasses.replace(usual, hybrid=False, components=1, behind=0.0, **sizes)  # type: ignore[arg-type]

    def jacobians(self, schema: Schema) -> Tensor:
        """The Jacobians (points, states, states) at some typical states. Equations of the wrong shape end here."""
        field, size = self.field(schema).cpu().double(), len(self.sizes)
        states = torch.tensor(np.random.default_rng(0).uniform(-0.5, 0.5, (size + 7, size)))
        time, drive = states.new_zeros(len(states)), states.new_zeros(len(states), schema.drive_size)
        try:
            return torch.autograd.functional.jacobian(lambda z: field(time, z, drive).sum(0), states).transpose(0, 1)
        except (TypeError, ValueError, IndexError, RuntimeError) as error:
            signature = "(t, state, inputs)" if schema.drive_size else "(t, state)"
            raise DataError(
                f"dynamics{signature} must map states of shape (batch, {size}), for {list(self.sizes)}, to their "
                f"rates of change in the same shape, but: {error}"
            ) from error
