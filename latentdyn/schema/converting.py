"""The one place in which data are brought to the units of a model: channels, inputs, covariates and time."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from latentdyn import units
from latentdyn.data.clock import Clock
from latentdyn.data.network import Network, given_name
from latentdyn.data.records import Records
from latentdyn.data.roles import Roles
from latentdyn.errors import DataError, warn
from latentdyn.io.limits import limits_of


def stated_units(records: Records, roles: Roles, network: Network | None) -> dict[str, str]:
    """By the user's name of each column with a role, the unit that the training `records` state, if they do."""
    names = [*roles.targets, *roles.inputs, *roles.impulses, *roles.static, *(roles.starts or ())]
    names += [roles.exposure] if roles.exposure else []
    stated = {given_name(name, network): units.unit_of(records.attributes[name]) for name in names}
    return {name: unit for name, unit in stated.items() if unit}


def in_fitted_units(records: Records, wanted: Mapping[str, str], roles: Roles, network: Network | None) -> Records:
    """The user's records with each column in the unit that is `wanted` for it. One that states none stays as it is."""
    errors, below, above = (_as_given(role, network) for role in (roles.errors, roles.below, roles.above))
    records = in_units_of_their_channels(records, errors, below, above)
    changes = {given_name(name, network) for name in (*roles.impulses, *roles.increments)} | set(errors.values())
    plan: dict[str, tuple[str, str]] = {}
    for name, fitted in wanted.items():
        given = units.unit_of(records.attributes.get(name, {}))
        if not given or given == fitted:
            continue
        if units.conversion(given, fitted) is None:
            raise DataError(
                f"{name!r} of {records.source} is in {given!r}, but the model was fitted in {fitted!r}; convert it, "
                "or if those are the same unit, spell it as in training"
            )
        if not units.are_same(given, fitted):
            warn(f"{name!r} is converted from {given!r} to the model's {fitted!r}, in which any results for it are")
        beside = [role[name] for role in (errors, below, above) if name in role]
        plan |= dict.fromkeys([name, *limits_of(name, records.attributes).values(), *beside], (given, fitted))
    return _converted(records, plan, changes)


def in_units_of_their_channels(
    records: Records, errors: Mapping[str, Any], below: Mapping[str, Any], above: Mapping[str, Any]
) -> Records:
    """The records with each column of error bars or of limits in the unit of its channel."""
    plan = {}
    for channel, column in (*errors.items(), *below.items(), *above.items()):
        given, wanted = (units.unit_of(records.attributes.get(name, {})) for name in (column, channel))
        if not given or not wanted or given == wanted:
            continue
        if units.conversion(given, wanted) is None:
            raise DataError(
                f"{column!r} of {records.source} is in {given!r}, but its channel {channel!r} is in {wanted!r}; "
                "give both in one unit"
            )
        plan[column] = given, wanted
    return _converted(records, plan, set(errors.values()))


def on_fitted_clock(records: Records, fitted: Clock) -> Records:
    """The records with numeric times counted as in training. Their clock goes on speaking in the data's own unit."""
    own = records.clock
    scale = 1.0 if own.calendar or fitted.calendar else fitted.factor_from(own.unit, f"the time of {records.source}")
    tick = own.tick or (fitted.tick * scale if fitted.tick else None)
    clock = dataclasses.replace(own, tick=tick, unit=own.unit or fitted.unit, scale=scale)
    return dataclasses.replace(records, time=clock.scaled(records.time), clock=clock)


def _converted(records: Records, plan: Mapping[str, tuple[str, str]], changes: Collection[str]) -> Records:
    """With each column of the `plan` taken from its first unit to its second.

    The columns in `changes` hold differences, which have no offset: a rise of 1 °C is one of 1 K.
    """
    columns = dict(records.columns)
    attributes = dict(records.attributes)
    for name, (given, wanted) in plan.items():
        if name not in columns:
            continue
        factor, offset = units.conversion(given, wanted) or units.NO_CONVERSION
        if (factor, offset) != units.NO_CONVERSION:
            columns[name] = factor * records.numbers(name) + (0 if name in changes else offset)
        attributes[name] = attributes[name] | {"units": wanted}
    return dataclasses.replace(records, columns=columns, attributes=attributes)


def _as_given(role: Mapping[str, Any], network: Network | None) -> dict[str, str]:
    """The pairs of a channel and a column in a role, by the user's names."""
    pairs = ((channel, column) for channel, column in role.items() if isinstance(column, str))
    return {given_name(channel, network): given_name(column, network) for channel, column in pairs}
