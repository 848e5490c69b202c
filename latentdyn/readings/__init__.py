"""The kinds of reading. Each is one class, which owns its encoding, density, predictive distribution and sampling."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from latentdyn.readings.angle import Angle
from latentdyn.readings.base import Channel, Choice, Column, Reading
from latentdyn.readings.bounded import Bounded
from latentdyn.readings.continuous import Continuous
from latentdyn.readings.count import Count
from latentdyn.readings.events import Events
from latentdyn.readings.mostly_zero import MostlyZero
from latentdyn.readings.on_off import OnOff
from latentdyn.readings.total import Total

__all__ = ["KINDS", "Channel", "Choice", "Column", "Reading", "fit_reading", "from_json", "to_json"]

# An undeclared column gets the first kind that recognises it.
KINDS: dict[str, type[Reading]] = {
    kind.kind: kind for kind in (Angle, Count, Events, OnOff, Total, MostlyZero, Bounded, Continuous)
}


def fit_reading(column: Column, choice: Choice) -> Reading:
    """Fit the kind that the user chose for a column. A chosen link alone means a plain continuous channel."""
    if choice.kind is not None:
        return KINDS[choice.kind].fit(column, choice)
    if choice.link is not None:
        return Continuous.fit(column, choice)
    return next(kind for kind in KINDS.values() if kind.recognises(column)).fit(column, choice)


def to_json(reading: Reading) -> dict[str, Any]:
    """The reading as the model file holds it."""
    return {"kind": reading.kind, **dataclasses.asdict(reading)}


def from_json(state: Mapping[str, Any]) -> Reading:
    """The inverse of `to_json`."""
    return KINDS[state["kind"]].from_fields({name: value for name, value in state.items() if name != "kind"})
