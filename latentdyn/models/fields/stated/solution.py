"""Solving the equations for each series from its first row, with exact doses and exact changes of inputs."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from latentdyn.data import ragged
from latentdyn.data.drive import SortedTimes
from latentdyn.data.panel import Panel
from latentdyn.errors import DataError, SolverError, TooManySteps
from latentdyn.models.fields.stated import shooting
from latentdyn.models.fields.stated.switches import switches
from latentdyn.models.fields.stated.system import System
from latentdyn.solve import Evaluations, Solver, odeint
from latentdyn.solve.solver import BoldSolver

Array = np.ndarray
Result = TypeVar("Result")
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
    and `doses` (segments, impulses) holds those that act at each one's start. `series` (segments,) owns each.
    """

    starts: SortedTimes
    drive: Array
    doses: Array
    series: Array

    @classmethod
    def of(cls, system: System, panel: Panel) -> "Segments":
        """Rows at which nothing changes start no segment."""
        drive, changes, inputs = panel.drive, panel.drive.changes(), panel.drive.inputs
        keep = np.asarray(changes.any(1))
        keep[drive.offsets[:-1]] = True
        series, doses = ragged.owners(drive.offsets)[keep], changes[keep, inputs:]
        covariates = panel.given[series, : system.schema.drive_size - changes.shape[1]]
        covariates = np.where(np.isnan(covariates), system.schema.drive_units()[0][changes.shape[1] :], covariates)
        starts = SortedTimes(ragged.offsets_of(series, len(drive.offsets) - 1), drive.time[keep])
        return cls(starts, np.hstack([drive.held[keep, :inputs], np.zeros_like(doses), covariates]), doses, series)


class Solution(NamedTuple):
    """The `states` (variants, queries, states), and the `rung` that found them."""

    states: Array
    rung: int


def first_states(system: System, panel: Panel, values: Array) -> Array:
    """The states (variants, series, states) at each series' first row, given `values` (variants, series, unknowns)."""
    states, columns = np.empty((*values.shape[:2], len(system.sizes))), system.schema.roles.starts or []
    states[..., system.open_starts] = values[..., len(system.parameters) : len(system.names)]
    stems = [name.partition("[")[0] for name in system.parameters]
    for state, name in enumerate(system.equations.sizes):
        given = (system.equations.initial or {}).get(name)
        if given in columns:
            states[..., state] = panel.given[:, columns.index(given) - len(columns)]
        elif isinstance(given, str):
            states[..., state] = (
                values[..., stems.index(given)] if given in stems else system.module.get_parameter(given).item()
            )
        elif given is not None:
            states[..., state] = given
    if np.isnan(states).any():
        raise DataError(f"initial= names the columns {columns}, and a series has no value there; give it one")
    return states


def with_ladder(accuracy: Accuracy, job: Callable[[Solver], Result]) -> tuple[Result, int]:
    """What the `job` gives with the first solver that manages it, and that solver's rung."""
    if accuracy.solver is not None:
        return job(accuracy.solver), accuracy.rung
    last = min(accuracy.rung + accuracy.tries, len(LADDER) - 1)
    for rung in range(accuracy.rung, last + 1):
        solver = dataclasses.replace(LADDER[rung], rtol=accuracy.tolerance, atol=SMALLEST_STATE * accuracy.tolerance)
        try:
            return job(solver), rung
        except SolverError as error:
            if rung == last or not (isinstance(error, TooManySteps) or isinstance(solver, BoldSolver)):
                raise
    raise ValueError(f"there is no rung {accuracy.rung}")


def solve(
    system: System, panel: Panel, values: Array, series: Array, time: Array, accuracy: Accuracy, counter: Evaluations
) -> Solution:
    """The states at the queries, for each variant of the `values` (variants, series, unknowns).

    All variants take the same steps, so differences between near ones are smooth. A time at a dose sees the state
    before it, and a time before a series' first row is reached backward.
    """
    segments = Segments.of(system, panel)
    offsets, starts = segments.starts
    segment = segments.starts.first_after(series, np.nextafter(time, -np.inf)) - 1
    early, needed = segment < offsets[series], np.zeros(len(offsets) - 1, int)
    np.maximum.at(needed, series, segment - offsets[series])

    def job(solver: Solver) -> Array:
        flow, states = Flow(system, segments, solver, counter), np.empty((len(values), len(starts), len(system.sizes)))
        states[:, offsets[:-1]] = first_states(system, panel, values) / system.sizes
        shooting.chain(
            lambda which, start: _ends(flow, values, which, start), states, offsets[:-1], needed, solver.rtol
        )
        result = np.empty((len(values), len(time), len(system.sizes)))
        for queries, dosed in ((np.flatnonzero(early), False), (np.flatnonzero(~early), True)):
            owner = np.maximum(segment, offsets[series])[queries]
            for places, which, row, column in _tables(owner):
                table = np.repeat(starts[which, None], column.max() + 1, 1)
                table[row, column] = time[queries[places]]
                path = flow.states(
                    values[:, segments.series[which]],
                    states[:, which],
                    which,
                    starts[which],
                    table,
                    np.full(len(which), dosed),
                )
                result[:, queries[places]] = path[:, row, column]
        return (result * system.sizes).clip(*np.transpose([system.bounds(name) for name in system.equations.sizes]))

    return Solution(*with_ladder(accuracy, job))


def _ends(flow: "Flow", values: Array, segment: Array, state: Array) -> Array:
    """The states at the ends of some segments, for a whole multiple of the variants of `values` at their starts."""
    starts, repeated = (
        flow.segments.starts.time,
        np.tile(values[:, flow.segments.series[segment]], (len(state) // len(values), 1, 1)),
    )
    return flow.states(
        repeated, state, segment, starts[segment], starts[segment + 1, None], np.ones(len(segment), bool)
    )[:, :, 0]


def _tables(owner: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Queries laid out in tables, with a row for each `owner` (queries,), and with rows of like length together.

    Each table gives its queries' places, its rows' owners, and the row and the column of each query.
    """
    sizes = np.bincount(owner)[owner]
    bucket = np.log2(np.maximum(sizes, 1) + 7).astype(int) // 2
    for number in np.unique(bucket):
        places = np.flatnonzero(bucket == number)
        places = places[np.argsort(owner[places], kind="stable")]
        owners, first, row = np.unique(owner[places], return_index=True, return_inverse=True)
        yield places, owners, row, np.arange(len(places)) - first[row]


class Flow(NamedTuple):
    """Solves the equations within segments, in model time and for states in units of their sizes."""

    system: System
    segments: Segments
    solver: Solver
    counter: Evaluations

    @torch.no_grad()
    def states(self, values: Array, state: Array, segment: Array, start: Array, times: Array, dosed: Array) -> Array:
        """The states (variants, rows, times, states) at `times` (rows, times).

        Each row runs in its `segment` from the `state` (variants, rows, states) at its `start`, with the unknowns
        `values` (variants, rows, unknowns). Where it is `dosed`, the segment's doses act first.
        """

        def rows(array: Array) -> Tensor:
            return torch.from_numpy(np.tile(array, (len(state),) + (1,) * (array.ndim - 1)))

        slope, doses = (
            self.system.scaled_field(values.reshape(state[..., 0].size, -1)),
            self.segments.doses[segment] * dosed[:, None],
        )
        now, begin, drive = (
            torch.tensor(state.reshape(-1, state.shape[2])),
            rows(start),
            rows(self.segments.drive[segment]),
        )
        if doses.any():
            rates, inputs = np.zeros_like(self.segments.drive[segment]), len(self.system.schema.roles.inputs)
            rates[:, inputs : inputs + doses.shape[1]] = doses / self.system.clock[1]
            now = _dosed(slope, begin, now, drive, rows(rates), self.solver)
        edges = self._edges(values.reshape(len(now), -1), begin, rows(times), drive, len(segment))
        return self._through(slope, now, edges, rows(times), drive).unflatten(0, (len(state), -1)).numpy()

    def _edges(self, values: Array, start: Tensor, times: Tensor, drive: Tensor, first_variant: int) -> Tensor:
        """The first and the last time (pieces, 2, rows) of each piece between the switches of the equations."""
        begin = start.numpy()
        end = times.gather(1, (times - start[:, None]).abs().argmax(1, keepdim=True))[:, 0].numpy()
        probe = torch.linspace(0.53, 0.87, len(self.system.sizes), dtype=torch.float64)

        def slope(row: Array, time: Array) -> Array:
            field = self.system.scaled_field(values[row])
            return field(torch.from_numpy(time), probe.expand(len(row), -1), drive[row]).numpy()

        gap, before, after = self.system.schema.plan.gap, *np.empty((2, len(begin), 0))
        if self.system.reads_time and switches(slope, begin[:first_variant], end[:first_variant], gap)[0].size:
            before, after = switches(slope, begin, end, gap)
        return torch.tensor(np.array([[begin, *after.T], [*before.T, end]])).transpose(0, 1)

    def _through(
        self, slope: Callable[..., Tensor], state: Tensor, edges: Tensor, times: Tensor, drive: Tensor
    ) -> Tensor:
        """The path (rows, times, states), piece by piece. No piece sees a time beyond its own `edges`."""
        settings: dict[str, Any] = {"solver": self.solver, "evaluations": self.counter}
        if len(edges) == 1:
            return odeint(slope, state, times, start=edges[0, 0], context=[drive], **settings)

        def within(time: Tensor, now: Tensor, held: Tensor, low: Tensor, high: Tensor) -> Tensor:
            return slope(time.clamp(low, high), now, held)

        path = state[:, None].expand(-1, times.shape[1], -1)
        for first, last in edges:
            low, high = torch.minimum(first, last), torch.maximum(first, last)
            wanted = torch.cat([times.clamp(low[:, None], high[:, None]), last[:, None]], 1)
            piece = odeint(within, state, wanted, start=first, context=[drive, low, high], **settings)
            reached = (times - edges[0, 0, :, None]).abs() >= (first - edges[0, 0]).abs()[:, None]
            path, state = torch.where(reached[..., None], piece[:, :-1], path), piece[:, -1]
        return path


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
