"""Solving the equations for each series from its first row, with exact doses and exact changes of inputs."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from latentdyn.data import ragged
from latentdyn.data.drive import SortedTimes
from latentdyn.data.panel import Panel
from latentdyn.errors import DataError, SolverError, TooManySteps
from latentdyn.series.equations.system import System
from latentdyn.solve import Evaluations, Solver, odeint
from latentdyn.solve.solver import BoldSolver

Array = np.ndarray
# What is tried in turn, each with its budget of steps. A problem is stiff if rodas4 manages where dopri5 does not.
LADDER = (
    BoldSolver("dopri5", max_steps=300),
    Solver("dopri5", max_steps=300),
    Solver("rodas4", max_steps=600),
    Solver("dopri5", max_steps=20_000),
    Solver("rodas4", max_steps=10_000),
)
SMALLEST_STATE = 1e-3  # in typical sizes; below it the tolerance is absolute


class Accuracy(NamedTuple):
    """The relative `tolerance`, the `rung` of the `LADDER` to start from, and how many further `tries` are allowed.

    The user's `solver`, if there is one, replaces all three.
    """

    tolerance: float
    rung: int = 0
    tries: int = len(LADDER)
    solver: Solver | None = None


class Segments(NamedTuple):
    """Each series' stretches of constant input, end to end.

    `starts` is in model time. `drive` (segments, features) is what the equations are given, with zero for the impulses,
    and `doses` (segments, impulses) holds those that act at each one's start.
    """

    starts: SortedTimes
    drive: Array
    doses: Array

    @classmethod
    def of(cls, system: System, panel: Panel) -> "Segments":
        """Rows at which nothing changes start no segment."""
        own, changes, inputs = panel.drive, panel.drive.changes(), panel.drive.inputs
        keep = np.asarray(changes.any(1))
        keep[own.offsets[:-1]] = True
        series = ragged.owners(own.offsets)[keep]
        covariates = panel.given[series, : system.schema.drive_size - changes.shape[1]]
        covariates = np.where(np.isnan(covariates), system.schema.drive_units()[0][changes.shape[1] :], covariates)
        drive = np.hstack([own.held[keep, :inputs], 0 * changes[keep, inputs:], covariates])
        return cls(
            SortedTimes(ragged.offsets_of(series, len(own.offsets) - 1), own.time[keep]), drive, changes[keep, inputs:]
        )


class Solution(NamedTuple):
    """The `states` (variants, queries, states), and the `rung` that found them."""

    states: Array
    rung: int


def first_states(system: System, panel: Panel, values: Array) -> Array:
    """The states (variants, series, states) at each series' first row, given `values` (variants, series, unknowns)."""
    found, columns = np.empty((*values.shape[:2], len(system.sizes))), system.schema.roles.starts or []
    found[..., system.open_starts] = values[..., len(system.parameters) : len(system.names)]
    for k, name in enumerate(system.equations.sizes):
        if (given := (system.equations.initial or {}).get(name)) is not None:
            found[..., k] = panel.given[:, columns.index(given) - len(columns)] if isinstance(given, str) else given
    if np.isnan(found).any():
        raise DataError(f"initial= names the columns {columns}, and a series has no value there; give it one")
    return found


def solve(
    system: System, panel: Panel, values: Array, series: Array, time: Array, accuracy: Accuracy, counter: Evaluations
) -> Solution:
    """The states at the queries, for each variant of the `values` (variants, series, unknowns).

    All variants take the same steps, so differences between near ones are smooth.
    """
    if accuracy.solver is not None:
        return Solution(_solve(system, panel, values, series, time, accuracy.solver, counter), accuracy.rung)
    last = min(accuracy.rung + accuracy.tries, len(LADDER) - 1)
    for rung in range(accuracy.rung, last + 1):
        solver = dataclasses.replace(LADDER[rung], rtol=accuracy.tolerance, atol=SMALLEST_STATE * accuracy.tolerance)
        try:
            return Solution(_solve(system, panel, values, series, time, solver, counter), rung)
        except SolverError as error:
            if rung == last or not (isinstance(error, TooManySteps) or isinstance(solver, BoldSolver)):
                raise
    raise ValueError(f"there is no rung {accuracy.rung}")


@torch.no_grad()
def _solve(
    system: System, panel: Panel, values: Array, series: Array, time: Array, solver: Solver, counter: Evaluations
) -> Array:
    """All series go through their own j-th segment together. A time at a dose sees the state before it."""
    segments, plan, sizes = Segments.of(system, panel), system.schema.plan, torch.from_numpy(system.sizes)
    offsets, starts = segments.starts
    segment = segments.starts.first_after(series, np.nextafter(time, -np.inf)) - 1 - offsets[series]
    needed = np.full(len(offsets) - 1, -2)
    np.maximum.at(needed, series, segment)
    state, found = (
        torch.from_numpy(first_states(system, panel, values)) / sizes,
        np.empty((len(values), len(time), len(sizes))),
    )

    def rows(array: Array) -> Tensor:
        return torch.from_numpy(np.tile(array, (len(values),) + (1,) * (array.ndim - 1)))

    for j in range(min(segment.min(), 0), needed.max() + 1):  # Segment -1 runs backward from the first row.
        asked = np.flatnonzero(segment == j)
        live = np.flatnonzero(needed >= j) if j >= 0 else np.unique(series[asked])
        own, asked = offsets[live] + max(j, 0), asked[np.argsort(series[asked], kind="stable")]
        place = np.searchsorted(live, series[asked])
        nth = np.arange(len(asked)) - np.searchsorted(place, place)
        table = np.repeat(starts[own, None], nth.max(initial=-1) + 2, 1)
        table[place, nth] = time[asked]
        table[:, -1] = starts[own + ((needed[live] > j) & (j >= 0))]
        field = system.field(torch.from_numpy(values[:, live].reshape(-1, values.shape[2])))

        def slope(at: Tensor, scaled: Tensor, drive: Tensor, field: Callable[..., Tensor] = field) -> Tensor:
            return field(plan.origin + plan.unit * at, scaled * sizes, drive) * (plan.unit / sizes)

        now, begin, drive = state[:, live].flatten(0, 1), rows(starts[own]), rows(segments.drive[own])
        if j >= 0 and segments.doses[own].any():
            doses = np.zeros_like(segments.drive[own])
            doses[:, panel.drive.inputs :][:, : segments.doses.shape[1]] = segments.doses[own] / plan.unit
            now = _dosed(slope, begin, now, drive, rows(doses), solver)
        path = odeint(slope, now, rows(table), start=begin, context=[drive], solver=solver, evaluations=counter)
        path = path.unflatten(0, (len(values), -1))
        found[:, asked], state[:, live] = (path[:, place, nth] * sizes).numpy(), path[:, :, -1]
    return found.clip(*np.transpose([system.bounds(name) for name in system.equations.sizes]))


def _dosed(
    slope: Callable[..., Tensor], time: Tensor, state: Tensor, drive: Tensor, doses: Tensor, solver: Solver
) -> Tensor:
    """The state just after the `doses`, which are rates over one unit of model time.

    A dose is the limit of an ever shorter and stronger pulse. In that limit only the part of the slope that the pulse
    adds is left. If that part does not depend on the state, the jump is simply that part.
    """

    def added(_: Tensor, now: Tensor) -> Tensor:
        return slope(time, now, drive + doses) - slope(time, now, drive)

    jump = added(time, state)
    if torch.allclose(added(time, state + jump), jump, rtol=1e-10, atol=1e-12):
        return state + jump
    return odeint(added, state, time.new_ones(1), solver=Solver(rtol=solver.rtol, atol=solver.atol))[:, 0]
