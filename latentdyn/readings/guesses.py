"""Which kind of reading serves each series, once its own readings have had their say.

A recognised kind is a guess. A series that contradicts it is served by the same reading without that guess, which
keeps the model's scale. Other series are not affected.
"""

from typing import NamedTuple

import numpy as np

from latentdyn.data.panel import Encoded
from latentdyn.readings.base import Column, Reading

Array = np.ndarray


class Overruled(NamedTuple):
    """The numbers of the `series` that contradict a `guess`, and the `reading` that serves them instead."""

    series: Array
    guess: str
    reading: Reading


def overruled(reading: Reading, column: Column) -> list[Overruled]:
    """The contradicted guesses. Where a series appears more than once, its last entry holds."""
    verdicts = list[Overruled]()
    column = column.without_gaps()
    for rows, guess, relaxed in reading.contradictions(column) if reading.guessed else ():
        series = np.setdiff1d(column.series[rows], [number for verdict in verdicts for number in verdict.series])
        if len(series):
            further = overruled(relaxed, column.take(np.isin(column.series, series)))
            verdicts += [Overruled(series, guess, relaxed), *further]
    return verdicts


def relaxed_for(reading: Reading, column: Column) -> Reading:
    """The reading without each guess that any series of the column contradicts."""
    while verdicts := overruled(reading, column):
        reading = verdicts[0].reading
    return reading


def serving(reading: Reading, column: Column, series: Array) -> list[tuple[Reading, Array]]:
    """Each reading that serves some of the `series` (queries,), with the places of those queries."""
    verdicts = overruled(reading, column)
    choice = np.zeros(len(series), int)
    for number, verdict in enumerate(verdicts, 1):
        choice[np.isin(series, verdict.series)] = number
    readings = [reading, *(verdict.reading for verdict in verdicts)]
    return [(readings[number], np.flatnonzero(choice == number)) for number in np.unique(choice)]


def encoded(reading: Reading, column: Column) -> list[Encoded]:
    """As `Reading.encoded`, with each series encoded by the reading that serves it."""
    if not overruled(reading, column):
        return list(reading.encoded(column))
    tables: dict[str, Array] = {}
    for server, rows in serving(reading, column, column.series):
        (part,) = server.encoded(column.take(rows))
        for name, values in part._asdict().items():
            if values is not None:
                tables.setdefault(name, np.zeros(len(column.values)))[rows] = values
    return [Encoded(**tables)]
