"""The user's own equations: what they declared, and what that means for the readings."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.io.table import listed
from latentdyn.io.text import identifier
from latentdyn.models.fields.stated import typed
from latentdyn.models.fields.stated.text import Text
from latentdyn.nn.physics import PhysicsField, Units
from latentdyn.schema.columns import Bounds, Columns
from latentdyn.schema.schema import Schema


@dataclass(frozen=True, eq=False)
class Equations:
    """`sizes` gives each state's typical size, or None. The rest are the settings of `LatentODE` with those names.

    With `process_noise`, each state also has a Brownian motion of its own.
    """

    module: nn.Module
    sizes: Mapping[str, float | None]
    observes: Mapping[str, str] | None
    remainder: bool
    initial: Mapping[str, float | str] | None
    varies: Sequence[str]
    positive: Sequence[str]
    bounds: Bounds
    increments: Sequence[str] = ()
    time_unit: Any = None
    process_noise: bool = False

    def __post_init__(self) -> None:
        free = [name for name, weight in self.module.named_parameters() if weight.requires_grad]
        known = {"initial": [*self.sizes], "varies": free, "positive": [*free, *self.sizes]}
        for option, allowed in known.items():
            if unknown := [name for name in getattr(self, option) or () if name.partition("[")[0] not in allowed]:
                raise DataError(f"{option}= names {unknown[0]!r}, which is not among {allowed}")
        for name, start in (self.initial or {}).items():
            if not (isinstance(start, str) or (np.ndim(start) == 0 and np.isfinite(start))):
                raise DataError(f"initial= must give {name!r} a number, a column or a parameter, got {start!r}")
        if unknown := [name for name in (self.observes or {}).values() if name not in [*self.sizes, *self.methods]]:
            raise DataError(
                f"observes= names {unknown[0]!r}, which is neither among the states {list(self.sizes)} nor among the "
                f"module's methods {self.methods}"
            )
        unsupported = [name for name in ("varies", "increments", "remainder") if getattr(self, name)]
        if self.process_noise and unsupported:
            raise DataError(f"{unsupported[0]}= does not go with process noise; leave it out, or use LatentODE")

    @classmethod
    def of(cls, dynamics: Any, states: Any, initial: Mapping[str, float | str] | None, **rest: Any) -> "Equations":
        """From the settings. `dynamics` is a module or text, which names its own states and may give their starts."""
        sizes = dict(states) if isinstance(states, Mapping) else dict.fromkeys(states or ())
        if isinstance(dynamics, nn.Module):
            return cls(copy.deepcopy(dynamics), sizes, initial=initial, **rest)
        text = Text.parsed(dynamics)
        if unknown := [name for name in sizes if name not in text.rates]:
            raise DataError(f"states= names {unknown[0]!r}, which is not among {list(text.rates)}; leave it out")
        starts: dict[str, Any] = {name: next(iter(start.names), start.number) for name, start in text.starts.items()}
        sizes = {name: sizes.get(name) for name in text.rates}
        return cls(typed.TypedModule(text), sizes, initial=starts | dict(initial or {}), **rest)

    def module_for(self, schema: Schema) -> nn.Module:
        """A copy of the module. Typed equations learn here which column is which."""
        if isinstance(self.module, typed.TypedModule):
            return typed.bound(self.module, schema.drive_names, self.observed(schema))
        return copy.deepcopy(self.module)

    @property
    def methods(self) -> list[str]:
        """The module's own methods, any of which may be an observation function."""
        names = sorted(set(dir(self.module)) - set(dir(nn.Module())))
        return [name for name in names if name[0] != "_" and callable(getattr(self.module, name))]

    @property
    def scalars(self) -> list[str]:
        """The module's parameters that hold one number, any of which may be a start."""
        return [name for name, weight in self.module.named_parameters() if weight.numel() == 1]

    def _observed(self, columns: Sequence[str]) -> dict[str, str]:
        sources = [*self.sizes, *(self.methods if isinstance(self.module, typed.TypedModule) else ())]
        same = {name: source for source in sources for name in columns if source in (name, identifier(name))}
        observed = dict(self.observes or same)
        if not observed:
            raise DataError(f"no column has the name of a state among {list(self.sizes)}; map them with observes=")
        return observed

    def observed(self, schema: Schema) -> list[str]:
        """For each channel, the state or the method that it reads; by default the state of its own name."""
        observed = self._observed(schema.roles.targets)
        for reading in schema.readings:
            if reading.name not in observed or reading.kind in ("angle", "events"):
                raise DataError(
                    f"channel {reading.name!r} must read a state named in observes, and be no angle or event"
                )
        return [observed[channel.name] for channel in schema.channels]

    def read_states(self, schema: Schema) -> dict[int, int]:
        """By channel, the place of the state that it reads as it is. Functions and increments are left out."""
        sources = enumerate(zip(schema.channels, self.observed(schema)))
        return {
            k: list(self.sizes).index(name)
            for k, (channel, name) in sources
            if name in self.sizes and channel.name not in self.increments
        }

    def needs_direct_fit(self, schema: Schema) -> bool:
        """Whether something was declared that only a direct fit can honour."""
        plain = all(
            channel.kind == "count" or (channel.kind == "continuous" and channel.emphasis == 0)
            for channel in schema.channels
        )
        declared = self.initial or self.varies or self.positive or self.bounds or self.time_unit or self.process_noise
        return (
            bool(declared)
            or isinstance(self.module, typed.TypedModule)
            or not plain
            or len(self.read_states(schema)) < len(schema.channels)
        )

    def schema(self, records: Records, asked: Columns) -> Schema:
        """The schema of training data. Series start at their first row, and noise on a log scale is proportional."""
        starts = [
            start for start in (self.initial or {}).values() if isinstance(start, str) and start not in self.scalars
        ]
        if unknown := [name for name in starts if name not in records.columns]:
            raise DataError(
                f"initial= names {unknown[0]!r}, which is neither among the columns {list(records.columns)} nor among "
                f"the module's parameters {self.scalars}"
            )
        if isinstance(self.module, typed.TypedModule):
            asked = typed.with_inputs(self.module, records, asked)
        schema = Schema.fit(records, self._columns(asked, records))
        if unknown := [name for name in self.increments if name not in schema.roles.targets]:
            raise DataError(f"increments= names {unknown[0]!r}, which is not among the channels {schema.roles.targets}")
        readings = [
            reading.proportional(schema.familiar[reading.name].low) if reading.name in schema.familiar else reading
            for reading in schema.readings
        ]
        roles = dataclasses.replace(schema.roles, starts=starts, increments=list(self.increments))
        return dataclasses.replace(schema, roles=roles, readings=readings)

    def _columns(self, asked: Columns, records: Records) -> Columns:
        """Nothing is recognised and no link is chosen unasked, because the equations say what the readings mean."""
        targets, internal = list(self._observed(records.channels)), {*self.sizes, *dict(self.module.named_parameters())}
        links = {name: asked.link.get(name) if isinstance(asked.link, Mapping) else asked.link for name in targets}
        chosen = asked.targets or targets
        bounds = {
            name: pair
            for name, pair in self.bounds.items()
            if name in targets or name.partition("[")[0] not in internal
        }
        kinds = asked.kinds if isinstance(asked.kinds, Mapping) else {}
        declared = {*listed(asked.counts), *(name for name in kinds if kinds[name] not in ("continuous", "bounded"))}
        link = {
            name: given or "identity"
            for name, given in links.items()
            if name in chosen and (given or name not in declared)
        }
        likelihood = asked.likelihood or ("gaussian" if self.process_noise else None)
        return dataclasses.replace(asked, targets=chosen, link=link, bounds=bounds, likelihood=likelihood)

    def units(self, schema: Schema) -> Units:
        """An observed state takes its channel's centre and spread; a hidden one its stated size, or 1."""
        centre, scale = [0.0] * len(self.sizes), [abs(float(size or 1.0)) for size in self.sizes.values()]
        for column, state in self.read_states(schema).items():
            channel = schema.channels[column]
            if channel.log_rate[1] or not centre[state]:
                centre[state] = float(channel.signal_at(np.array(0.0)))
                scale[state] = channel.spread if channel.log_rate[1] or channel.emphasis != 0 else channel.scale
        return Units(centre, scale)

    def field(self, schema: Schema) -> PhysicsField:
        """The equations as a field on the model's scales."""
        plan, drive = schema.plan, Units(*schema.drive_units())
        return PhysicsField(self.module_for(schema), plan.origin, plan.unit, self.units(schema), drive, self.remainder)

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
