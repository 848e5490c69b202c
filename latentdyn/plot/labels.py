"""The words in a picture. The user's names stay text."""

import textwrap
from collections.abc import Mapping
from typing import Any

import matplotlib.dates
import pandas as pd
from matplotlib.axes import Axes

from latentdyn import units
from latentdyn.api.runs import Runs
from latentdyn.io.text import printable
from latentdyn.io.tidy import ONLY_SERIES

MOST_CONDITIONS = 3  # in the label of a run


def as_text(text: object) -> str:
    """Escaped, so that matplotlib takes no dollar sign for mathematics."""
    return printable(text).replace("$", r"\$")


def with_unit(name: object, attributes: Mapping[Any, Any], width: int = 24) -> str:
    """The name of a column in lines of at most this `width`, with its unit if that is stated and is not in the name."""
    unit = units.unit_of(attributes)
    lines = textwrap.wrap(printable(name), width)
    return "\n".join(map(as_text, lines if unit in str(name) else [*lines, f"({unit})"]))


def of_conditions(conditions: Mapping[Any, Any]) -> str:
    """Such as "heat = 2, strain = wild"."""
    known = {name: value for name, value in conditions.items() if pd.notna(value)}
    return as_text(
        ", ".join(f"{name} = {value if isinstance(value, str) else f'{value:.4g}'}" for name, value in known.items())
    )


def of_run(name: str) -> str:
    """A run's name. A bare number would pass for a value, and matplotlib hides a label that begins with _."""
    if name == ONLY_SERIES:
        return ""
    return as_text(f"run {name}" if name.isdigit() or name.startswith("_") else name)


def of_runs(runs: Runs, separator: str = ": ") -> dict[int, str]:
    """By run, its name and the first conditions that tell it from others."""
    telling = runs.conditions.loc[:, runs.conditions.nunique() > 1].iloc[:, :MOST_CONDITIONS]
    names = {run: of_run(runs.name(run)) for run in runs.chosen}
    return {run: separator.join(filter(None, [name, of_conditions(telling.loc[run])])) for run, name in names.items()}


def left_out(shown: int, available: int, what: str) -> list[str]:
    """The part of a title that says how many are shown, if that is not all."""
    return [f"{shown} of {available} {what}"] if shown < available else []


def with_short_dates(panel: Axes) -> None:
    """Write the dates on a panel's time axis as briefly as they can be read."""
    panel.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(panel.xaxis.get_major_locator()))
