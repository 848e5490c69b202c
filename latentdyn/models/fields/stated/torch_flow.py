"""`TorchFlow`: equations solved by torchdiffeq, with exact doses and exact changes of inputs."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from latentdyn.errors import SolverError, TooManySteps
from latentdyn.models.fields.stated import shooting
from latentdyn.models.fields.stated.flow import Accuracy, Solution
from latentdyn.models.fields.stated.segments import Segments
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
FIELD_DIFFERENCE = 1e-4  # the step in a state, for the Jacobian of the field
SECONDS_PER_CALL = 1e-3  # roughly, for one evaluation of a small module with the solver's own work


@dataclass(frozen=True, eq=False)
class TorchFlow:
    """A `Flow` in which all variants always share their steps. The user's `solver` replaces the `LADDER`."""

    system: System
    segments: Segments
    solver: Solver | None
    counter: Evaluations

    def _with_ladder(self, accuracy: Accuracy, job: Callable[["_Within"], Result]) -> tuple[Result, int]:
        """What the `job` gives with the first solver that manages it, and that solver's rung."""
        if self.solver is not None:
            return job(_Within(self.system, self.segments, self.solver, self.counter)), accuracy.rung
        tolerances: dict[str, Any] = {"rtol": accuracy.tolerance, "atol": SMALLEST_STATE * accuracy.tolerance}
        for rung in range(accuracy.rung, accuracy.last_rung + 1):
            solver = dataclasses.replace(LADDER[rung], **tolerances)
            try:
                return job(_Within(self.system, self.segments, solver, self.counter)), rung
            except SolverError as error:
                if rung == accuracy.last_rung or not (
                    isinstance(error, TooManySteps) or isinstance(solver, BoldSolver)
                ):
                    raise
        raise ValueError(f"there is no rung {accuracy.rung}")

    def at(self, series: Array, time: Array) -> Callable[[Array, Array, Accuracy], Solution]:
        """As in `Flow`."""

        def solution(values: Array, starts: Array, accuracy: Accuracy) -> Solution:
            job = functools.partial(self._states, series, time, values, starts / self.system.sizes)
            states, rung = self._with_ladder(accuracy, job)
            return Solution((states * self.system.sizes).clip(*self.system.state_bounds), rung)

        return solution

    def _states(self, series: Array, time: Array, values: Array, first: Array, within: "_Within") -> Array:
        """First the states at the starts of the segments, and from those the states at the queries."""
        segments = self.segments
        offsets, starts = self.segments.starts
        segment = segments.starts.first_after(series, np.nextafter(time, -np.inf)) - 1
        early = segment < offsets[series]
        needed = np.zeros(len(offsets) - 1, int)
        np.maximum.at(needed, series, segment - offsets[series])
        states = np.empty((len(values), len(starts), first.shape[2]))
        states[:, segments.first] = first
        shooting.chain(functools.partial(within.ends, values), states, segments.first, needed, within.solver.rtol)
        result = np.empty((len(values), len(time), first.shape[2]))
        for queries, dosed in ((np.flatnonzero(early), False), (np.flatnonzero(~early), True)):
            for places, which, row, column in _tables(np.maximum(segment, offsets[series])[queries]):
                table = np.repeat(starts[which, None], column.max() + 1, 1)
                table[row, column] = time[queries[places]]
                own = values[:, segments.series[which]]
                path = within.states(own, states[:, which], which, starts[which], table, np.full(len(which), dosed))
                result[:, queries[places]] = path[:, row, column]
        return result

    @torch.no_grad()
    def step(
        self, values: Array, states: Array, series: Array, start: Array, end: Array, accuracy: Accuracy
    ) -> tuple[Array, Array]:
        """As in `Flow`."""
        segment = self.segments.starts.first_after(series, start) - 1
        variants, rows, size = states.shape
        dosed, each = self.segments.starts.time[segment] == start, np.repeat(values[:, None], rows, 1)
        times = np.column_stack([(start + end) / 2, end])
        path, _ = self._with_ladder(accuracy, lambda within: within.states(each, states, segment, start, times, dosed))
        derivative = _scaled_field(self.system, each.reshape(variants * rows, -1))
        time, drive = (
            torch.from_numpy(np.concatenate([part] * variants)) for part in (times[:, 0], self.segments.drive[segment])
        )
        middle = torch.from_numpy(path[:, :, 0].reshape(-1, size))
        columns = [
            derivative(time, middle + difference_step, drive) - derivative(time, middle - difference_step, drive)
            for difference_step in FIELD_DIFFERENCE * torch.eye(size).double()
        ]
        return path[:, :, 1], (torch.stack(columns, -1) / (2 * FIELD_DIFFERENCE)).numpy().reshape(
            variants, rows, size, size
        )


def _scaled_field(system: System, values: Array) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """The rates in model time, of states in units of their sizes, for the `values` (rows, unknowns)."""
    rates = system.torch_rates(torch.from_numpy(values))
    origin, unit = system.clock
    sizes = torch.tensor(system.sizes)
    return lambda time, scaled, drive: rates(origin + unit * time, scaled * sizes, drive) * (unit / sizes)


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


class _Within(NamedTuple):
    """Solves the equations within segments, in model time and for states in units of their sizes."""

    system: System
    segments: Segments
    solver: Solver
    counter: Evaluations

    def ends(self, values: Array, segment: Array, state: Array) -> Array:
        """The states at the ends of some segments, for a whole multiple of the variants of `values` at their starts."""
        starts = self.segments.starts.time
        repeated = np.tile(values[:, self.segments.series[segment]], (len(state) // len(values), 1, 1))
        dosed = np.ones(len(segment), bool)
        return self.states(repeated, state, segment, starts[segment], starts[segment + 1, None], dosed)[:, :, 0]

    @torch.no_grad()
    def states(self, values: Array, state: Array, segment: Array, start: Array, times: Array, dosed: Array) -> Array:
        """The states (variants, rows, times, states) at `times` (rows, times).

        Each row runs in its `segment` from the `state` (variants, rows, states) at its `start`, with the unknowns
        `values` (variants, rows, unknowns). Where it is `dosed`, the segment's doses act first.
        """

        def rows(array: Array) -> Tensor:
            return torch.from_numpy(np.tile(array, (len(state),) + (1,) * (array.ndim - 1)))

        derivative = _scaled_field(self.system, values.reshape(state[..., 0].size, -1))
        now = torch.tensor(state.reshape(-1, state.shape[2]))
        begin, drive = rows(start), rows(self.segments.drive[segment])
        if (doses := self.segments.doses[segment] * dosed[:, None]).any():
            now = _dosed(derivative, begin, now, drive, rows(doses / self.system.clock[1]), self.solver)
        edges = self._edges(values.reshape(len(now), -1), begin, rows(times), drive, len(segment))
        return self._through(derivative, now, edges, rows(times), drive).unflatten(0, (len(state), -1)).numpy()

    def _edges(self, values: Array, start: Tensor, times: Tensor, drive: Tensor, first_variant: int) -> Tensor:
        """The first and the last time (pieces, 2, rows) of each piece between the switches of the equations."""
        begin = start.numpy()
        end = times.gather(1, (times - start[:, None]).abs().argmax(1, keepdim=True))[:, 0].numpy()
        probe = torch.linspace(0.53, 0.87, len(self.system.sizes), dtype=torch.float64)

        def derivative(row: Array, time: Array) -> Array:
            field = _scaled_field(self.system, values[row])
            return field(torch.from_numpy(time), probe.expand(len(row), -1), drive[row]).numpy()

        gap, before, after = self.system.schema.plan.gap, *np.empty((2, len(begin), 0))
        if self.system.reads_time and switches(derivative, begin[:first_variant], end[:first_variant], gap)[0].size:
            before, after = switches(derivative, begin, end, gap)
        return torch.tensor(np.array([[begin, *after.T], [*before.T, end]])).transpose(0, 1)

    def _through(
        self, derivative: Callable[..., Tensor], state: Tensor, edges: Tensor, times: Tensor, drive: Tensor
    ) -> Tensor:
        """The path (rows, times, states), piece by piece. No piece sees a time beyond its own `edges`."""
        settings: dict[str, Any] = {"solver": self.solver, "evaluations": self.counter}
        if len(edges) == 1:
            return odeint(derivative, state, times, start=edges[0, 0], context=[drive], **settings)

        def within(time: Tensor, now: Tensor, held: Tensor, low: Tensor, high: Tensor) -> Tensor:
            return derivative(time.clamp(low, high), now, held)

        path = state[:, None].expand(-1, times.shape[1], -1)
        for first, last in edges:
            low = torch.minimum(first, last)
            high = torch.maximum(first, last)
            wanted = torch.cat([times.clamp(low[:, None], high[:, None]), last[:, None]], 1)
            piece = odeint(within, state, wanted, start=first, context=[drive, low, high], **settings)
            reached = (times - edges[0, 0, :, None]).abs() >= (first - edges[0, 0]).abs()[:, None]
            path = torch.where(reached[..., None], piece[:, :-1], path)
            state = piece[:, -1]
        return path


def _dosed(
    derivative: Callable[..., Tensor], time: Tensor, state: Tensor, drive: Tensor, doses: Tensor, solver: Solver
) -> Tensor:
    """The state just after the `doses`, which are rates over one unit of model time.

    A dose is the limit of an ever shorter and stronger pulse. In that limit only the part of the derivative that the
    pulse adds is left. If that part does not depend on the state, the jump is simply that part.
    """

    def added(_: Tensor, now: Tensor) -> Tensor:
        return derivative(time, now, drive + doses) - derivative(time, now, drive)

    jump = added(time, state)
    if torch.allclose(added(time, state + jump), jump, rtol=1e-10, atol=1e-12):
        return state + jump
    return odeint(added, state, time.new_ones(1), solver=Solver(rtol=solver.rtol, atol=solver.atol))[:, 0]
