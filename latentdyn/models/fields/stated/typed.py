"""Equations that the user typed as text: which columns their names mean, and when their starts hold."""

import ast
import dataclasses
import difflib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.io.table import listed
from latentdyn.io.text import identifier
from latentdyn.models.fields import returned
from latentdyn.models.fields.expression import refusal
from latentdyn.models.fields.stated.declared import Equations
from latentdyn.models.fields.stated.taped import TapedSystem, meant_by
from latentdyn.models.fields.text import BUILT_IN, Expression, Text
from latentdyn.schema.columns import Columns
from latentdyn.schema.schema import Schema


@dataclass(frozen=True, kw_only=True, eq=False)
class TypedEquations(Equations):
    """The `text` has the starts of `initial` too."""

    how_to_fix: ClassVar[str] = "fix one, as in 'k = fixed(0.5)' or 'x(0) = 1'"

    text: Text

    @classmethod
    def of(cls, source: str, sizes: Mapping[str, float | None], **settings: Any) -> "TypedEquations":
        """From the text, which names its own states, and from the other settings."""
        text = Text.parsed(source)
        if unknown := [name for name in sizes if name not in text.rates]:
            raise DataError(f"states= names {unknown[0]!r}, which is not among {list(text.rates)}; leave it out")
        equations = cls(text=text, sizes={name: sizes.get(name) for name in text.rates}, **settings)
        starts = {name: Expression(0, equations._tree_of(start)) for name, start in equations.initial.items()}
        at_zero = tuple(name for name in text.at_zero if name not in starts)
        return dataclasses.replace(
            equations, text=dataclasses.replace(text, starts=text.starts | starts, at_zero=at_zero)
        )

    def _tree_of(self, start: float | str) -> ast.expr:
        if isinstance(start, str):
            return ast.Name(start if start in self.constants else identifier(start))
        return ast.Constant(float(start))

    @cached_property
    def parameters(self) -> list[str]:
        return returned.labels(self.text)

    @property
    def constants(self) -> list[str]:
        return [*self.text.parameters, *(name for name in self.text.named if name not in self.text.varying)]

    @property
    def functions(self) -> list[str]:
        return list(self.text.named)

    @property
    def given_starts(self) -> Collection[str]:
        return self.text.starts

    @property
    def self_named(self) -> list[str]:
        return [*self.sizes, *self.text.named]

    @property
    def has_open_terms(self) -> bool:
        return bool(self.text.open_rates)

    def system(self, schema: Schema, **fields: Any) -> TapedSystem:
        self._check_names(schema)
        return TapedSystem(equations=self, schema=schema, text=self.text, **fields)

    def start_columns(self, records: Records) -> list[str]:
        """In a start, the name of a state means its column too, as in x(start) = x."""
        super().start_columns(records)
        columns = list(records.columns)
        return [columns[place] for name in self.text.columns_of_starts for place in meant_by(name, columns)]

    def schema(self, records: Records, asked: Columns) -> Schema:
        """Each column that the rates or the readings use gets a role. By default it is an input or a covariate."""
        text = self.text
        roles = {role: listed(getattr(asked, role)) for role in ("inputs", "static")}
        for name in (*roles["inputs"], *roles["static"], *listed(asked.impulses)):
            if {name, identifier(name)} & {*text.parameters, *text.named, *BUILT_IN}:
                raise DataError(f"{name!r} is a column of the drive, but means something else in the text; rename one")
        read = self._columns_of_drive(self._observed(records.channels).values())
        for name in records.columns:
            has_role = name in (*roles["inputs"], *roles["static"], *listed(asked.impulses))
            if (name in read or identifier(name) in read) and not has_role:
                roles["static" if records.is_constant(name) else "inputs"].append(name)
        self._check_time_zero(records)
        return super().schema(records, dataclasses.replace(asked, **roles))  # type: ignore[arg-type]

    def _columns_of_drive(self, observed: Collection[str]) -> dict[str, int]:
        """The columns that all but the starts read, each with a line."""
        text = self.text
        named = [part for name, part in text.named.items() if name in observed or name not in text.named_in_starts]
        return text.columns_of([*text.rates.values(), *named])

    def _check_time_zero(self, records: Records) -> None:
        """Years, or the hours of a logger's clock, are seldom counted from the start of the experiment."""
        if not self.text.at_zero or records.clock.calendar:
            return
        first = records.time[records.offsets[:-1]]
        last = records.time[records.offsets[1:] - 1]
        for series in np.flatnonzero(first > last.max() - first.min())[:1]:
            name = self.text.at_zero[0]
            raise refusal(
                self.text.starts[name].line,
                f"{name}(0) holds at time 0, but series {str(records.names[series])!r} of {records.source} begins long "
                f"after that, at {records.spell_time(first[series])}; write {name}(start) for its first row, or add an "
                "empty row at time 0",
            )

    def _check_names(self, schema: Schema) -> None:
        """Refuse a name without a meaning, and a column where it can have none."""
        text = self.text
        roles = schema.roles
        drive = schema.drive_names
        read = [text.named[name] for name in self.observed(schema) if name in text.named]
        for name, line in self._columns_of_drive(self.observed(schema)).items():
            if len(meant_by(name, drive)) != 1:
                raise self._unknown(name, line, drive)
        for name, line in text.columns_of_starts.items():
            if len(meant_by(name, list({*(roles.starts or ()), *drive}))) == 1:
                continue
            if name in text.varying:
                remedy = f"write {name}(0) for that state's start" if name in text.rates else "a start is a constant"
                raise refusal(line, f"{name!r} changes with time, and is no column; {remedy}")
            raise self._unknown(name, line, drive)
        for name, line in text.columns_of(read).items():
            if meant_by(name, roles.impulses):
                raise refusal(line, f"a channel cannot read the dose {name!r}, which lasts no time; add it to a rate")
        for name, line in text.columns_of(lag for _, lag in text.delays.values()).items():
            if meant_by(name, roles.inputs + roles.impulses):
                raise refusal(line, f"a dead time must be constant, but reads {name!r}; name that column in static=")

    def _unknown(self, name: str, line: int, drive: Sequence[str]) -> DataError:
        if name == "e":
            return refusal(line, "'e' is no state, parameter or column; write exp(...) for the exponential function")
        near = difflib.get_close_matches(name, [*self.sizes, *self.constants, *map(identifier, drive)], 1)
        remedy = f"write {near[0]!r} if you mean that, or " if near and near[0] != name else ""
        fault = f"{name!r} is no state, parameter or single column"
        return refusal(line, f"{fault}; {remedy}add '{name} = 1' with a starting value")
