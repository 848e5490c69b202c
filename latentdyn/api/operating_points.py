"""A model's field under held inputs: its fixed points, and its linearisation about an operating point."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from latentdyn.errors import DataError, warn
from latentdyn.models import starting
from latentdyn.models.base import Model, VectorField
from latentdyn.models.equilibria import EQUILIBRIUM_DIFFERENCE, HeldField, derivatives
from latentdyn.models.fields.estimates import way_to_estimates
from latentdyn.models.protocols import HasStates
from latentdyn.schema.schema import Schema

if TYPE_CHECKING:
    from scipy import signal

Array = np.ndarray
NOT_STATES = ("stable", "eigenvalues")  # the other columns of `fixed_points`


def drive_of(schema: Schema, inputs: Any) -> Array:
    """The drive (columns,) from numbers in its order, or from a mapping by name. What is not named is at its mean."""
    names = schema.drive_names
    drive = np.array(schema.drive_units()[0], float)
    if inputs is None:
        return drive
    if not (isinstance(inputs, Mapping) or (isinstance(inputs, pd.Series) and inputs.index.inferred_type == "string")):
        given = [starting.as_number(value, "each of the inputs") for value in np.atleast_1d(inputs)]
        if len(given) != len(names):
            raise DataError(f"the field takes the {len(names)} inputs {names}, got {len(given)}")
        return np.array(given, float)
    categories = {covariate.name: covariate.categories for covariate in schema.covariates if covariate.categories}
    for name, value in inputs.items():
        if name in names:
            drive[names.index(name)] = starting.as_number(value, f"{name!r} in inputs=")
        elif name not in categories:
            raise DataError(
                f"inputs= names {name!r}, which is not among the inputs and covariates of the field, {names}"
            )
        elif str(value) in categories[name]:
            for category in categories[name]:
                drive[names.index(f"{name}_{category}")] = category == str(value)
        else:
            raise DataError(
                f"inputs= gives {name!r} as {value!r}, which is not among its categories {categories[name]}"
            )
    return drive


def held_field(model: Model, inputs: Any) -> HeldField:
    """The field under the user's `inputs`, at the start of the training data."""
    return HeldField(model, model.schema.start_time, drive_of(model.schema, inputs))


def fixed_points(field: HeldField) -> pd.DataFrame:
    """As `LatentODE.fixed_points`."""
    names = list(field.model.state_names)
    points = [point for point in field.equilibria if point.is_near_data]
    table = pd.DataFrame(np.reshape([point.state for point in points], (-1, len(names))), columns=names)
    return table.assign(
        stable=np.array([point.attracts for point in points], bool),
        eigenvalues=pd.Series([point.eigenvalues for point in points], dtype=object),
    )


def linearize(field: HeldField, state: Any) -> "signal.StateSpace":
    """As `LatentODE.linearize`.

    If a step of the inputs moves the states at once by J, the system is in the states x - J u, which do not jump.
    """
    from scipy import signal

    model = field.model
    if (equations := model.part(HasStates)) is None:
        raise DataError(
            f"the model is {model.in_words()}, whose channels are no function of its states and inputs alone; to "
            f"linearize, {way_to_estimates(model)}"
        )
    point = _stable_state(field) if state is None else _given_state(field, state)
    a, b = _jacobians(field.field, field, point)
    c, d = _jacobians(equations.outputs(), field, point)
    if not all(np.isfinite(matrix).all() for matrix in (a, b, c, d)):
        raise DataError(
            f"the equations have no derivative at {_in_words(model, point)}; give another state= or inputs="
        )
    if delayed := equations.delayed_inputs():
        warn(f"a StateSpace holds no dead time, so its response to {', '.join(delayed)} comes that much too early")
    jumps = equations.jumps(point)
    return signal.StateSpace(a, b + a @ jumps, c, d + c @ jumps)


def _stable_state(field: HeldField) -> Array:
    stable = field.stable_states()
    if not stable:
        raise DataError("the field has no stable equilibrium under these inputs; give a state= to linearize about")
    if len(stable) > 1:
        choices = " and ".join(_in_words(field.model, state) for state in stable[:2])
        raise DataError(f"the field has {len(stable)} stable equilibria, such as {choices}; choose one with state=")
    return stable[0]


def _given_state(field: HeldField, state: Any) -> Array:
    """From a mapping, a row of `fixed_points`, or numbers in the order of the states."""
    names = list(field.model.state_names)
    if isinstance(state, Mapping | pd.Series):
        named = {name: value for name, value in state.items() if name in names or name not in NOT_STATES}
    elif np.size(state) == len(names):
        named = dict(zip(names, np.ravel(state)))
    else:
        raise DataError(f"state= must be a mapping by name, or a number for each of {names}; got {state!r}")
    return starting.with_others_at_rest(field, starting.named_states(field.model, named, "state"), "state")


def _jacobians(function: VectorField, field: HeldField, state: Array) -> list[Array]:
    """The derivatives of a `function` in the states and in the drive."""
    size = len(state)
    spread = np.array(field.model.schema.drive_units()[1], float)
    bounds = np.hstack([field.model.state_bounds(), np.outer([-np.inf, np.inf], np.ones(len(spread)))])

    def at(points: Array) -> Array:
        return function(np.full(len(points), field.time), points[:, :size], points[:, size:])

    jacobian = derivatives(
        at, np.append(state, field.drive), EQUILIBRIUM_DIFFERENCE * np.append(field.width, spread), bounds
    )
    return np.hsplit(jacobian, [size])


def _in_words(model: Model, state: Array) -> str:
    return str({name: float(f"{value:.4g}") for name, value in zip(model.state_names, state)})
