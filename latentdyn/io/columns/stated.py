"""What a table states about its own readings, in its settings or in columns beside them: scales, units, statuses."""

import re
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.columns.markers import missing_for, without_missing
from latentdyn.io.limits import SIDES
from latentdyn.io.numbers import as_limits, as_numbers, is_text
from latentdyn.io.table import Table, words
from latentdyn.units import are_same

NO_READING = re.compile(r"(?i)\s*(invalid|bad|missing|erroneous|rejected|not[ _]valid|no[ _]data)\s*$")
STATUS = {*roles.FLAG, "quality", "validity"}
MEASURED_QUALITY = re.compile(r"\b(air|water|sleep) quality$")  # It may be "bad" while all readings are good.


def apply_scales(table: Table, rest: list[str], missing: Any) -> None:
    """Multiply the columns `rest`, which are no keys, by the settings' factors: one for all, or one for each."""
    for stated in table.preamble.values("scale")[-1:]:
        several = table.preamble.values("scale")
        cells = re.split(r"[\s,;]+", stated) if len(several) == 1 else several
        factors = pd.to_numeric(pd.Series(cells), errors="coerce").dropna().tolist()
        numeric = {name: values for name in rest if (values := as_numbers(table, name, report=False)) is not None}
        if not set(factors) - {1}:
            continue
        if len(factors) not in (1, len(numeric), len(table.frame.columns)):
            raise DataError(
                f"{table.source} states the scale factors {stated[:60]!r}, which do not match its {len(numeric)} "
                "columns of readings; give one for each, or remove that line"
            )
        names = table.frame.columns if len(factors) == len(table.frame.columns) else numeric
        for name, factor in zip(names, factors * len(numeric) if len(factors) == 1 else factors):
            if name in numeric and factor != 1:
                table.frame[name] = _scaled(table, name, factor, missing)
                table.notes.append(f"{name!r} is multiplied by its scale factor {factor:g}")


def _scaled(table: Table, name: str, factor: float, missing: Any) -> pd.Series:
    """A column's numbers and limits times a factor. Codes for a gap are those of the numbers as they are written."""
    values = np.asarray(as_numbers(table, name, missing_for(missing, name)))
    scaled = pd.Series(factor * without_missing(table, {name: values}, missing)[name])
    if not (limits := as_limits(table, name)):
        return scaled
    for side, limit in limits.items():
        sign = SIDES[side] if factor > 0 else "<>".replace(SIDES[side], "")
        scaled = scaled.astype(object).mask(~np.isnan(limit), [f"{sign}{value}" for value in factor * limit])
    return scaled


def blank_invalid(table: Table, rest: list[str], long: list[str]) -> None:
    """Blank the readings that a column of statuses calls invalid: those of the channel that it names, or all."""
    statuses = [name for name in rest if STATUS & set(words(name)) and is_text(table.frame[name])]
    for status in (name for name in statuses if not MEASURED_QUALITY.search(" ".join(words(name)))):
        codes, texts = pd.factorize(table.frame[status])
        invalid = np.array([*(bool(NO_READING.match(str(text))) for text in texts), False])[codes]
        stem = set(words(status)) - STATUS - {"data", "reading", "value", "code"}
        channels = [name for name in rest if name != status and not STATUS & set(words(name))]
        named = [name for name in channels if stem <= set(words(name))]
        for name in (long[1:] or named) if invalid.any() else ():
            if as_numbers(table, name, report=False) is not None:
                note = f"are left out, because {status!r} says that they are invalid"
                table.clear_cells(name, invalid, note, costly=True)


def part_by_unit(table: Table, rest: list[str], channel: str) -> None:
    """In a long table, make a channel of its own for each unit of a quantity that comes in several."""
    for name in (name for name in rest if words(name) in (["unit"], ["units"])):
        quantity = table.frame[channel].astype(object)
        unit = table.frame[name].astype(object)
        unit = unit.groupby(quantity).transform(_in_first_spellings)
        if (mixed := (unit.groupby(quantity).transform("nunique") > 1) & unit.notna()).any():
            table.frame[channel] = quantity.mask(mixed, quantity.astype(str) + " (" + unit.astype(str) + ")")
            table.lose(f"{quantity[mixed].iloc[0]!r} is given in several units, and each is a channel of its own")


def _in_first_spellings(units: pd.Series) -> pd.Series:
    """Each unit as it is spelled where it first appears."""
    spelled = {cell: text for cell in units.dropna().unique() if (text := str(cell).strip())}
    firsts = {
        cell: next(first for first in spelled.values() if are_same(text, first)) for cell, text in spelled.items()
    }
    return units.map(firsts).astype(object)
