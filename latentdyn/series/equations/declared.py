"""The user's own equations: what they declared, and what that means for the readings."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.nn.physics import PhysicsField, Units
from latentdyn.series.schema import Schema
from latentdyn.series.spec import Bounds, Columns


@dataclass(frozen=True, eq=False)
class Equations:
    """`sizes` gives each state's typical size, or None. The rest are the settings of `LatentODE` with those names."""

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

    def schema(self, records: Records, asked: Columns) -> Schema:
        """The schema of training data for these equations."""
        return self._settled(Schema.fit(records, self._columns(asked, records)))

    def _columns(self, asked: Columns, records: Records) -> Columns:
        """Nothing is recognised and no link is chosen unasked, because the equations say what the readings mean."""
        targets, own = list(self._observed(records.channels)), {*self.sizes, *dict(self.module.named_parameters())}
        links = {name: asked.link.get(name) if isinstance(asked.link, Mapping) else asked.link for name in targets}
        chosen = asked.targets or targets
        bounds = {
            name: pair for name, pair in self.bounds.items() if name in targets or name.partition("[")[0] not in own
        }
        link = {name: own or "identity" for name, own in links.items() if name in chosen}
        return dataclasses.replace(asked, targets=chosen, link=link, bounds=bounds)

    def _settled(self, schema: Schema) -> Schema:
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

    def field(self, schema: Schema) -> PhysicsField:
        """The equations as a field on the model's scales."""
        plan, drive = schema.plan, Units(*schema.drive_units())
        return PhysicsField(self.module, plan.origin, plan.unit, self.units(schema), drive, self.remainder)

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
