"""Which column does what."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from latentdyn.data.records import Records
from latentdyn.errors import DataError, warn
from latentdyn.io.limits import SIDES
from latentdyn.io.table import listed


@dataclass(frozen=True)
class Roles:
    """`targets` are all the modelled columns, so they include `counts`, `angles` and `events`.

    `below` and `above` give a target's limit, as a number or a column. Unless `starts` is None, each series starts at
    its first row, with or without a reading, and these columns hold states of the user's equations there. The
    readings of `increments` are changes since the previous row.
    """

    targets: list[str]
    counts: list[str] = field(default_factory=list)
    angles: list[str] = field(default_factory=list)
    events: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    impulses: list[str] = field(default_factory=list)
    static: list[str] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    exposure: str | None = None
    below: dict[str, float | str] = field(default_factory=dict)
    above: dict[str, float | str] = field(default_factory=dict)
    starts: list[str] | None = None
    increments: list[str] = field(default_factory=list)

    @classmethod
    def assign(cls, records: Records, asked: Mapping[str, Any]) -> "Roles":
        """Check the roles that the user `asked` for, and find the rest."""
        named = {role: listed(asked[role]) for role in ("counts", "angles", "events", "inputs", "impulses", "static")}
        named["events"] = [kind for name in named["events"] for kind in _kinds(records, name)]
        for name, kind in asked["kinds"].items() if isinstance(asked["kinds"], Mapping) else ():
            if kind in ("count", "angle") and name not in named[f"{kind}s"]:
                named[f"{kind}s"].append(name)
        limits: dict[str, Any] = {side: dict(asked[side] or {}) for side in SIDES}
        errors = dict(asked["errors"] or {})
        exposure = asked["exposure"]
        _check_distinct(records, {**named, "errors": list(set(errors.values())), "exposure": listed(exposure)})
        others = {*named["inputs"], *named["impulses"], *named["static"], *errors.values(), exposure}
        others |= {limit for by_channel in limits.values() for limit in by_channel.values() if isinstance(limit, str)}
        chosen = [*listed(asked["targets"]), *named["counts"], *named["angles"], *named["events"]]
        if clash := [name for name in [*chosen, *errors] if name in others]:
            raise DataError(f"column {clash[0]!r} cannot be modelled and have another role too; give it one")
        for name in chosen:
            if np.isnan(records.numbers(name)).all():
                raise DataError(f"column {name!r} of {records.source} has no readings; leave it out")
        if asked["targets"] is None:
            free = [name for name in records.channels if name not in others and name not in chosen]
            varying, constant = _sort_out(records, free)
            chosen = [name for name in records.columns if name in varying or name in chosen]
            named["static"] += constant
        if not chosen:
            raise DataError(f"{records.source} has no channel with readings to model; check the column roles")
        if unknown := [name for name in errors if name not in chosen or name in named["counts"] + named["angles"]]:
            raise DataError(f"errors= names {unknown[0]!r}, which is not a modelled continuous channel")
        if exposure and not named["counts"]:
            raise DataError("exposure= applies to counts; name the count columns with counts=")
        rest: dict[str, Any] = {**named, **limits}
        return cls(list(dict.fromkeys(chosen)), errors=errors, exposure=exposure, **rest)


def _kinds(records: Records, name: str) -> list[str]:
    """The channels that the reader made from a column naming kinds of event; else the column itself."""
    return [kind for kind, attributes in records.attributes.items() if attributes.get("events") == name] or [name]


def _check_distinct(records: Records, roles: Mapping[str, list[str]]) -> None:
    seen: dict[str, str] = {}
    for role, names in roles.items():
        for name in names:
            records.column(name)
            if seen.setdefault(name, role) != role:
                raise DataError(f"column {name!r} is named under both {seen[name]} and {role}; give it one role")


def _sort_out(records: Records, names: list[str]) -> tuple[list[str], list[str]]:
    """Channels, and covariates: columns that differ between series but never change within one."""
    channels = []
    constant = []
    empty = []
    for name in names:
        values = records.numbers(name)
        read = ~np.isnan(values)
        values = values[read]
        series = records.series[read]
        changes = np.diff(values) != 0
        same = np.diff(series) == 0
        differs_between_series_only = changes.any() and not changes[same].any()
        from_start = (records.time[read] == records.time[records.offsets[series]]).sum()
        if not len(values):
            empty.append(name)
        elif differs_between_series_only and from_start >= max(3, len(records.names) / 2):
            constant.append(name)
        else:
            channels.append(name)
    if empty and channels:
        warn(f"{records.source} has no readings in {empty}, so the model leaves them out")
    return (channels, constant) if channels else (constant, [])
