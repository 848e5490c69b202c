"""The kinds of reading. Each is one class, which owns its encoding, predictive distribution and sampling."""

import dataclasses

from latentdyn.readings.angle import Angle
from latentdyn.readings.base import Channel, Column, Declared, Reading
from latentdyn.readings.bounded import Bounded
from latentdyn.readings.continuous import Continuous
from latentdyn.readings.count import Count
from latentdyn.readings.events import Events
from latentdyn.readings.mostly_zero import MostlyZero
from latentdyn.readings.on_off import OnOff
from latentdyn.readings.total import Total

__all__ = ["READING_KINDS", "Channel", "Column", "Declared", "Reading", "fit_reading"]

# An undeclared column gets the first kind that recognises it.
READING_KINDS: dict[str, type[Reading]] = {
    kind.kind: kind for kind in (Angle, Count, Events, OnOff, Total, MostlyZero, Bounded, Continuous)
}


def fit_reading(column: Column, choice: Declared) -> Reading:
    """The kind that the user chose for a column, or else the one that its readings suggest, fitted.

    A chosen link alone means a plain continuous channel. With bounds, that is a bounded one.
    """
    if choice.bounds and choice.kind in (None, Continuous.kind):
        return Bounded.fit(column, choice)
    if choice.kind is not None:
        return READING_KINDS[choice.kind].fit(column, choice)
    if choice.link is not None:
        return Continuous.fit(column, choice)
    recognised = next(kind for kind in READING_KINDS.values() if kind.recognises(column))
    return dataclasses.replace(recognised.fit(column, choice), guessed=True)
