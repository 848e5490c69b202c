"""From the states that a user names to a whole state, for a run that was never made."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from latentdyn.data.panel import Panel
from latentdyn.errors import DataError
from latentdyn.models.base import Model
from latentdyn.models.equilibria import HeldField
from latentdyn.models.protocols import HasStates

Array = np.ndarray


def named_states(model: Model, named: Mapping[Any, Any], option: str) -> Array:
    """The states (states,) that the user's `option` names, and NaN for the others. A channel stands for its state."""
    names = list(model.state_names)
    low, high = model.state_bounds()
    read = {
        model.schema.channels[channel].name: state for channel, state in model.part(HasStates).read_states().items()
    }
    places = read | {name: place for place, name in enumerate(names)}
    states = np.full(len(names), np.nan)
    for name, value in named.items():
        if name not in places:
            raise DataError(f"{option}= names {name!r}, which is not among the states {names}")
        place = places[name]
        states[place] = as_number(value, f"{name!r} in {option}=")
        if not low[place] <= states[place] <= high[place]:
            raise DataError(
                f"{option}= gives {name!r} as {value}, outside its bounds {low[place]:g} to {high[place]:g}"
            )
    return states


def as_number(value: Any, what: str) -> float:
    """One finite number from the user."""
    try:
        number = float(np.asarray(value, float).item())
    except (TypeError, ValueError):
        number = np.nan
    if not np.isfinite(number):
        raise DataError(f"{what} must be one finite number, got {value!r}")
    return number


def with_others_at_rest(field: HeldField, states: Array, option: str, left_open: Collection[int] = ()) -> Array:
    """The `states` (states,) with each NaN at rest, apart from those at the places `left_open`."""
    wanted = np.isnan(states) & ~np.isin(np.arange(len(states)), list(left_open))
    if not wanted.any():
        return states
    states = field.at_rest(states, wanted)
    if unsettled := [field.model.state_names[place] for place in np.flatnonzero(wanted & np.isnan(states)).tolist()]:
        raise DataError(f"the states {unsettled} have no one value at rest under these inputs; give them in {option}=")
    return states


def first_state(model: Model, start: Mapping[str, Any], panel: Panel, declared: Collection[int]) -> Array:
    """The state (states,) at the first row of a panel, with NaN where a `declared` start holds.

    Without inputs or doses nothing would move a system that is at rest, so the states that are read must be named.
    """
    schema = model.schema
    states = named_states(model, start, "start")
    lacking = [place for place in np.flatnonzero(np.isnan(states)).tolist() if place not in declared]
    read = set(model.part(HasStates).read_states().values())
    needed = [place for place in lacking if place in read] or (lacking if len(lacking) == len(states) else [])
    if needed and not (schema.roles.inputs or schema.roles.impulses):
        example = ", ".join(f"{model.state_names[place]!r}: ..." for place in needed)
        raise DataError(f"a new run needs its start; give start={{{example}}}")
    no_doses = np.zeros(len(schema.roles.impulses))
    drive = np.concatenate([panel.drive.held[0, : panel.drive.inputs], no_doses, schema.covariates_by_row(panel)[0]])
    field = HeldField(model, schema.start_time + schema.time_scale * panel.time[0], drive)
    return with_others_at_rest(field, states, "start", declared)
