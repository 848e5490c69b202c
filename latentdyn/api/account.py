"""An account of the fit in the user's units: the components of a prediction, and a table by channel."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.api.inquiry import Inquiry
from latentdyn.errors import warn
from latentdyn.models import answers
from latentdyn.models.answers import Question
from latentdyn.models.base import Model
from latentdyn.models.fitted import Fitted
from latentdyn.models.protocols import HasComponents
from latentdyn.readings import Channel, Reading

Array = np.ndarray
MEDIAN = np.array([0.5])
COLUMNS = ["kind", "noise", "cycles", "memory", "informed_by", "network_gain"]


def components(inquiry: Inquiry, at: Any) -> xr.Dataset:
    """As `LatentODE.components`."""
    inquiry, asked = inquiry.asking(at)
    model = inquiry.model
    if (structural := model.part(HasComponents)) is None:
        warn("this model's dynamics stand alone, so it has no trend or cycles to tell apart; latent() gives its states")
        medians = {name: rows[-1:] for name, rows in inquiry.statistics(asked, MEDIAN, noise=False).items()}
        return inquiry.result(asked, medians, "component", ["dynamics"])
    names = [*structural.component_names(), "rest"]
    parts = inquiry.answered(asked, False, 2 * len(names), lambda question: _components(model, structural, question))
    return inquiry.result(asked, parts, "component", names)


def _components(model: Model, structural: HasComponents, question: Question) -> dict[str, Array]:
    """By column, the components (components, queries), which add up to the median.

    They add up on the model's scale. In the user's units, each cycle is what it adds to those before it.
    """
    schema = model.schema
    sums = structural.component_values(question.posterior.panel, question.query).cumsum(0)
    medians = answers.summarise(model, question, MEDIAN)
    result = {}
    for reading, channels in schema.by_reading():
        levels = np.array([_signal(reading, list(stage.T[channels])) for stage in sums])
        if reading.kind == "total":  # Its scale is that of a total without resets, which the trend takes up.
            predicted = question.posterior.marginals(question.query).centre()
            levels += medians[reading.name][-1] - _signal(reading, list(predicted.T[channels]))
        stages = np.vstack([levels, medians[reading.name][-1:]])
        result[reading.name] = np.vstack([stages[:1], reading.difference(stages[1:], stages[:-1])])
    return result


def _signal(reading: Reading, locations: list[Array]) -> Array:
    """The noise-free value in the user's units; for counts, the rate."""
    if isinstance(reading, Channel):
        return reading.signal_at(locations[0]) * getattr(reading, "bins_per_span", 1)
    return reading.joined(locations)


def is_led_by_components(fitted: Fitted) -> bool:
    """Whether the model, or the first member of a mixture, has a trend and cycles."""
    return fitted.model.part(HasComponents) is not None


def describe(fitted: Fitted) -> pd.DataFrame:
    """As `LatentODE.describe`."""
    model = fitted.model
    structural = fitted.model.part_of_any_member(HasComponents)
    schema = model.schema
    noise = model.sensor_noise()
    rows = {}
    owner = [reading.name for reading, channels in schema.by_reading() for _ in channels]
    for reading, (first, *_) in schema.by_reading():
        row = {"kind": reading.describe() or reading.kind, "noise": _in_units(reading, noise[first])}
        if model.has_encoder:
            row["network_gain"] = fitted.gains.get(reading.name, np.nan)
        if structural is not None:
            traits = structural.traits(first)
            row["cycles"] = {name: float(f"{_in_units(reading, size):.3g}") for name, size in traits.cycles.items()}
            length = traits.memory * schema.plan.unit
            row["memory"] = _duration(length) if schema.clock.calendar else length
            others = (owner[k] for k in traits.informants)
            row["informed_by"] = [name for name in dict.fromkeys(others) if name != reading.name]
        rows[reading.name] = row
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="channel"), COLUMNS)
    table.attrs = {"model": model.in_words(), "details": model.details()}
    return table


def _duration(seconds: float) -> pd.Timedelta:
    """The duration in whole days, hours or minutes, where it has at least ten of them."""
    unit = next((unit for unit in (86_400, 3600, 60) if seconds >= 10 * unit), 1e-6)
    return pd.Timedelta(seconds=unit * round(seconds / unit))


def _in_units(reading: Reading, size: float) -> float:
    """A swing of this `size` on the model's scale about a typical level, in the user's units."""
    if isinstance(reading, Channel):
        typical = float(reading.scaled(np.array(reading.spread))) if reading.kind == "mostly_zero" else 0.0
        return float(np.diff(_signal(reading, [typical + np.array([-size, size])]))[0] / 2)
    return float(np.arctan(size * reading.channels[0].scale) / (2 * np.pi) * getattr(reading, "turn", 360))
