"""The user's own equations: what they declared, and what that means for the readings."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.io.table import listed
from latentdyn.io.text import identifier
from latentdyn.readings import Continuous, Reading
from latentdyn.schema.columns import ERROR_BARS, Bounds, Columns
from latentdyn.schema.converting import stated_units
from latentdyn.schema.schema import Schema


class StateUnits(NamedTuple):
    """The `centre` of each state, and the `scale` on which it moves about that."""

    centre: list[float]
    scale: list[float]


@dataclass(frozen=True, kw_only=True, eq=False)
class Equations:
    """`sizes` gives each state's typical size, or None. The rest are the settings of `LatentODE` with those names.

    With `process_noise`, each state also has a Brownian motion of its own. A subclass holds the text or the module.
    """

    how_to_fix: ClassVar[str]  # the advice on a parameter that the data leave open

    sizes: Mapping[str, float | None]
    observes: Mapping[str, str] | None
    remainder: bool
    initial: Mapping[str, float | str]
    varies: Sequence[str]
    positive: Sequence[str]
    bounds: Bounds
    increments: Sequence[str]
    time_unit: Any
    process_noise: bool

    @property
    def parameters(self) -> list[str]:
        """The names of the parameters that are fitted."""
        raise NotImplementedError

    @property
    def constants(self) -> list[str]:
        """The names of the single numbers, fitted or not, which `initial` may give as a start."""
        raise NotImplementedError

    @property
    def functions(self) -> list[str]:
        """The names of the functions of the state that a channel may read."""
        raise NotImplementedError

    @property
    def given_starts(self) -> Collection[str]:
        """The states whose starts are not estimated."""
        return self.initial

    @property
    def self_named(self) -> list[str]:
        """What a channel of the same name reads without being told."""
        return list(self.sizes)

    @property
    def has_open_terms(self) -> bool:
        """Whether some rates have terms that are still to be found."""
        return False

    def system(self, schema: Schema, **fields: Any) -> Any:
        """The `System` of these equations on a schema, with these other `fields`."""
        raise NotImplementedError

    def needs_direct_fit(self, schema: Schema) -> bool:
        """Whether they cannot be trained with an encoder."""
        return True

    def __post_init__(self) -> None:
        known = {"initial": [*self.sizes], "varies": self.parameters, "positive": [*self.parameters, *self.sizes]}
        for option, allowed in known.items():
            if unknown := [name for name in getattr(self, option) if name.partition("[")[0] not in allowed]:
                raise DataError(f"{option}= names {unknown[0]!r}, which is not among {allowed}")
        for name, start in self.initial.items():
            if not (isinstance(start, str) or (np.ndim(start) == 0 and np.isfinite(start))):
                raise DataError(f"initial= must give {name!r} a number, a column or a parameter, got {start!r}")
        if unknown := [name for name in (self.observes or {}).values() if name not in [*self.sizes, *self.functions]]:
            raise DataError(
                f"observes= names {unknown[0]!r}, which is neither among the states {list(self.sizes)} nor among the "
                f"named expressions or methods {self.functions}"
            )
        unsupported = [name for name in ("varies", "increments", "remainder") if getattr(self, name)]
        if self.process_noise and unsupported:
            raise DataError(f"{unsupported[0]}= does not go with process noise; leave it out, or use LatentODE")
        if self.remainder and self.has_open_terms:
            raise DataError("remainder=True and '...' both stand for what the equations lack; keep one of them")

    def _observed(self, columns: Sequence[str]) -> dict[str, str]:
        same = {name: source for source in self.self_named for name in columns if source in (name, identifier(name))}
        observed = dict(self.observes or same)
        if not observed:
            raise DataError(f"no column has the name of a state among {list(self.sizes)}; map them with observes=")
        return observed

    def observed(self, schema: Schema) -> list[str]:
        """For each channel, the state or the function that it reads; by default that of its own name."""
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

    def start_columns(self, records: Records) -> list[str]:
        """The columns whose first value in each series the starts read."""
        starts = [start for start in self.initial.values() if isinstance(start, str) and start not in self.constants]
        if unknown := [name for name in starts if name not in records.columns]:
            raise DataError(
                f"initial= names {unknown[0]!r}, which is neither among the columns {list(records.columns)} nor among "
                f"the parameters {self.constants}"
            )
        return starts

    def schema(self, records: Records, asked: Columns) -> Schema:
        """The schema of training data. Series keep their first row, and noise on a log scale is proportional."""
        starts = self.start_columns(records)
        columns = self._columns(asked, records)
        likelihood, by_error_bars = _without_error_bars(columns)
        schema = Schema.fit(records, dataclasses.replace(columns, likelihood=likelihood))
        if unknown := [name for name in self.increments if name not in schema.roles.targets]:
            raise DataError(f"increments= names {unknown[0]!r}, which is not among the channels {schema.roles.targets}")
        readings = [
            reading.proportional(schema.familiar[reading.name].low) if reading.name in schema.familiar else reading
            for reading in schema.readings
        ]
        readings = [
            _with_whole_errors(reading, schema, records) if reading.name in by_error_bars else reading
            for reading in readings
        ]
        roles = dataclasses.replace(schema.roles, starts=starts, increments=list(self.increments))
        units = stated_units(records, roles, None)
        return dataclasses.replace(schema, roles=roles, readings=readings, units=units)

    def _columns(self, asked: Columns, records: Records) -> Columns:
        """Nothing is recognised and no link is chosen unasked, because the equations say what the readings mean."""
        targets = list(self._observed(records.channels))
        internal = {*self.sizes, *self.parameters, *self.constants}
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

    def units(self, schema: Schema) -> StateUnits:
        """An observed state takes its channel's centre and spread; a hidden one its stated size, or 1."""
        centre = [0.0] * len(self.sizes)
        scale = [abs(float(size or 1.0)) for size in self.sizes.values()]
        for column, state in self.read_states(schema).items():
            channel = schema.channels[column]
            if channel.log_rate[1] or not centre[state]:
                centre[state] = float(channel.signal_at(np.array(0.0)))
                scale[state] = channel.spread if channel.log_rate[1] or channel.emphasis != 0 else channel.scale
        return StateUnits(centre, scale)


def _without_error_bars(asked: Columns) -> tuple[Any, list[str]]:
    """The `likelihood` with "gaussian" in place of "error_bars", and the channels for which it said that."""
    if isinstance(asked.likelihood, Mapping):
        names = [name for name, word in asked.likelihood.items() if word == ERROR_BARS]
        return {**asked.likelihood, **dict.fromkeys(names, "gaussian")}, names
    if asked.likelihood != ERROR_BARS:
        return asked.likelihood, []
    return "gaussian", [name for name in listed(asked.targets) if name not in listed(asked.counts)]


def _with_whole_errors(reading: Reading, schema: Schema, records: Records) -> Reading:
    """The reading whose error bars are all of its noise, once it is sure that each training reading has one."""
    name = reading.name
    column = schema.column(records, reading.name)
    if column.errors is None or not isinstance(reading, Continuous):
        raise DataError(
            f"likelihood={ERROR_BARS!r} needs the error bars of {name!r}; give errors={{{name!r}: 'COLUMN'}}, or give "
            "the likelihood by channel"
        )
    complaint = f"no positive error bar beside a reading, which likelihood={ERROR_BARS!r} needs; give one"
    records.refuse(~np.isnan(column.values) & ~(column.errors > 0), schema.roles.errors[name], complaint)
    return dataclasses.replace(reading, whole_errors=True)
