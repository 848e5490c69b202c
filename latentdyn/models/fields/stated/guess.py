"""Where a fit begins: the user's values, and what a first solve says of the states that no channel reads."""

import contextlib
import dataclasses
from typing import NamedTuple

import numpy as np

from latentdyn.data.panel import Panel
from latentdyn.errors import SolverError
from latentdyn.models.fields.stated.coordinates import Coordinates
from latentdyn.models.fields.stated.flow import Accuracy, Flow
from latentdyn.models.fields.stated.inference import EstimationProblem
from latentdyn.models.fields.stated.system import System

Array = np.ndarray
GUESS_ROWS = 200  # of the first solve, which shows the sizes of the states
GUESS_SERIES = 20  # likewise
GUESS_TOLERANCE = 1e-4  # of the solver
EARLY = 0.1  # the share of each series in which a start must show
ROUNDING_EFFECT = 1e-8  # of a start on the model's scale, which may be no effect at all
FAINT = 0.03  # an effect of a start that is small, on that scale
SANE = 30.0  # on the model's scale; where a channel is further off, the path says nothing of the states' sizes
HARMLESS = (1e-3, 1.0)  # A state that reaches such a size keeps the size 1, because too large a size costs little.


class Guess(NamedTuple):
    """The coordinates `x` (unknowns,) from which the unknowns of a `system` are fitted."""

    system: System
    coordinates: Coordinates
    x: Array


def first_guess(system: System, panel: Panel, flow: Flow) -> Guess:
    """An open start that no channel reads begins at the median of its first path from 0, or else at its size."""
    centre = np.array(system.units.centre)
    is_unsized = _is_unsized(system)
    starts = np.where(centre, centre, system.sizes)
    if not is_unsized.any() or not len(path := first_path(system, panel, flow, np.where(is_unsized, 0, starts))):
        return Guess(system, *system.first_guess(starts))
    is_open = np.isin(np.arange(len(starts)), system.open_starts)
    is_still = is_unsized & is_open & (np.abs(path).max(0) <= 10 * np.abs(path[0]))
    starts = np.where(is_unsized & ~is_still, np.median(path, 0), starts)
    if is_still.any():
        path[:, is_still] = _telling_sizes(system, panel, flow, starts)[is_still]
    return sized_by(system, path, starts)


def _telling_sizes(system: System, panel: Panel, flow: Flow, starts: Array) -> Array:
    """The sizes (states,) at which open starts would show in the early readings, where a size of 1 hardly does."""
    coordinates, x = system.first_guess(starts)
    problem = EstimationProblem.of(system, coordinates, panel, flow).early(EARLY)
    sizes = np.zeros(len(starts))
    with contextlib.suppress(SolverError):
        effects = (problem.first_coordinates(x) - x)[:, problem.varied]
        jacobian = problem.at(x, effects, Accuracy(GUESS_TOLERANCE, tries=2)).jacobian
        shown = np.abs(jacobian[:, len(system.parameters) : len(system.names)]).max(0, initial=0)
        is_faint = (
            (shown > ROUNDING_EFFECT)
            & (shown < FAINT)
            & ~coordinates.bounded[len(system.parameters) : len(system.names)]
        )
        sizes[np.array(system.open_starts)[is_faint]] = 1 / shown[is_faint]
    return sizes


def sized_by(system: System, path: Array, starts: Array) -> Guess:
    """The guess in which each hidden state without a stated size has the largest that it has on a `path`."""
    reached = np.abs(path).max(0)
    is_harmless = (HARMLESS[0] < reached) & (reached < HARMLESS[1])
    system = dataclasses.replace(system, reached=np.where(_is_unsized(system) & ~is_harmless, reached, 0.0))
    return Guess(system, *system.first_guess(starts))


def _is_unsized(system: System) -> Array:
    """Whether each state (states,) is hidden, and has no stated size."""
    is_unsized = np.array([size is None for size in system.equations.sizes.values()])
    is_unsized[list(system.read_states.values())] = False
    return is_unsized


def first_path(system: System, panel: Panel, flow: Flow, starts: Array) -> Array:
    """The states (rows, states) in some early rows at the user's values, as far as the channels stay sane."""
    coordinates, x = system.first_guess(starts)
    values = coordinates.values(EstimationProblem.of(system, coordinates, panel, flow).first_coordinates(x))[None]
    place = np.arange(len(panel.time)) - panel.offsets[panel.series]
    rows = np.flatnonzero((place < GUESS_ROWS) & (panel.series < GUESS_SERIES))
    series = panel.series[rows]
    time = panel.time[rows]
    try:
        first = system.first_states(panel, flow.segments, values)
        path = flow.at(series, time)(values, first, Accuracy(GUESS_TOLERANCE, tries=2)).states
        locations = system.locations(system.signals(values[:, series], flow.segments, series, time, path))
    except SolverError:
        return np.empty((0, len(starts)))
    return path[0, np.abs(locations[0]).max(1) < SANE]
