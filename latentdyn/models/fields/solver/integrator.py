"""The solver's loop. No step passes a query, a change of the drive or a switch."""

import math
from typing import NamedTuple

import numpy as np

from latentdyn.compilation import compiled, inner
from latentdyn.models.fields.solver.drive import enter_drive, take_changes
from latentdyn.models.fields.solver.extrapolation import HIGHEST_ORDER, try_step
from latentdyn.models.fields.solver.layout import Control, DriveTable, Lanes, LegTable, Program, Workspace
from latentdyn.models.fields.solver.switches import passes_switch

Array = np.ndarray
SOLVED, NOT_FINITE, TOO_MANY_STEPS = range(3)
MOST_GROWTH = 4.0  # of a step, against the one before
MOST_SHRINKING = 0.1  # likewise
SAFETY = 0.85  # the share of the longest step that the error estimate allows
STEPS_PER_STOP = 30  # that a query or a change of the drive adds to the budget


class Outcome(NamedTuple):
    """The `states` (variants, queries, states), which count only if the `status` is `SOLVED`.

    `hardest` is the most of its budget that any leg took.
    """

    states: Array
    status: int
    evaluations: int
    hardest: float


def solved(
    program: Program, drive: DriveTable, legs: LegTable, unknowns: Array, starts: Array, control: Control, width: int
) -> Outcome:
    """The paths from the `starts` (variants, legs, states), given the `unknowns` (variants, legs, unknowns).

    Each `width` variants in a row are the lanes of one solve. The last lanes repeat the first variants.
    """
    size = len(program.rates)
    lags = len(program.lags)
    registers = len(program.registers)
    now, end, limit, slack, retries = np.zeros((5, width))
    row = np.zeros((lags, width), np.int64)
    pending = np.zeros((lags * drive.held.shape[1], width))
    lanes = Lanes(
        np.zeros((size, width)), now, end, limit, slack, retries, row, pending, np.zeros((len(program.switches), width))
    )
    workspace = Workspace(
        registers=np.repeat(program.registers[:, None], width, 1),
        point=np.zeros(registers),
        adjoints=np.zeros((size, registers)),
        rates=np.zeros((size, width)),
        change=np.zeros((size, width)),
        table=np.zeros((HIGHEST_ORDER, size, width)),
        matrix=np.zeros((size, size)),
        pivots=np.zeros(size, np.int64),
        peak=np.zeros(size),
        tally=np.zeros(2),
    )
    count = len(starts)
    filled = np.arange(width * math.ceil(count / width)) % count
    unknowns, starts = (np.ascontiguousarray(part[filled], float) for part in (unknowns, starts))
    states = np.empty((len(filled), len(legs.time), size))
    status = _solve(program, drive, legs, unknowns, starts, control, lanes, workspace, states)
    return Outcome(states[:count], status, int(workspace.tally[0]), workspace.tally[1])


@compiled
def _solve(
    program: Program,
    drive: DriveTable,
    legs: LegTable,
    unknowns: Array,
    starts: Array,
    control: Control,
    lanes: Lanes,
    work: Workspace,
    out: Array,
) -> int:
    size, width = lanes.state.shape
    first_unknown = 1 + size + len(lanes.pending)
    for first in range(0, len(starts), width):
        for leg in range(len(legs.series)):
            for i in range(size):
                work.peak[i] = 0.0
            for lane in range(width):
                for k in range(unknowns.shape[2]):
                    work.registers[first_unknown + k, lane] = unknowns[first + lane, leg, k]
                for i in range(size):
                    lanes.state[i, lane] = starts[first + lane, leg, i]
                lanes.now[lane] = 0.0
                lanes.limit[lane] = math.inf
                lanes.slack[lane] = 0.0
                lanes.retries[lane] = 0.0
            status = _follow(program, drive, legs, leg, control, lanes, work, out[first : first + width])
            if status != SOLVED:
                return status
    return SOLVED


@inner
def _follow(
    program: Program,
    drive: DriveTable,
    legs: LegTable,
    leg: int,
    control: Control,
    lanes: Lanes,
    work: Workspace,
    out: Array,
) -> int:
    """Solve one leg. All lanes make for one `target` time, and those that arrive wait there for the others."""
    size, width = lanes.state.shape
    now = lanes.now
    end = lanes.end
    start = legs.start[leg]
    clock = legs.clock[leg]
    series = legs.series[leg]
    first_query = legs.edges[leg]
    stop_query = legs.edges[leg + 1]
    direction = -1.0 if stop_query > first_query and legs.time[stop_query - 1] < start else 1.0
    enter_drive(program, drive, series, start, control.unit, direction, lanes.row, work.registers)
    step = control.first_step
    target = 0.0
    earliest = 0.0
    spent = 0.0
    for query in range(first_query, stop_query):
        until = abs((legs.time[query] - start) * control.unit)
        spent -= STEPS_PER_STOP
        while earliest < until:
            if earliest >= target:
                target = earliest + min(step, control.longest_step)
                target = until if target + 0.1 * (target - earliest) >= until else target
            if take_changes(program, drive, series, start, clock, control.unit, target, lanes, work):
                spent -= STEPS_PER_STOP
            spent += 1
            work.tally[1] = max(work.tally[1], spent)
            if spent > control.budget:
                return TOO_MANY_STEPS
            error, order, length = try_step(program, clock, direction, control, lanes, work)
            if not error <= 1:
                shrinking = SAFETY * error ** (-1 / order)
                step = length * (shrinking if shrinking > MOST_SHRINKING else MOST_SHRINKING)
                target = earliest + step
                if step <= 4e-16 * earliest or step < 1e-30 * control.first_step:
                    return NOT_FINITE
                continue
            if len(program.switches) and passes_switch(program, clock, direction, control.first_step, lanes, work):
                continue
            growth = min(SAFETY * error ** (-1 / order) * (1 if order == HIGHEST_ORDER else 1.5), MOST_GROWTH)
            step = growth * length if growth < 1 and length > step / 2 else max(step, growth * length)
            earliest = math.inf
            for lane in range(width):
                now[lane] = end[lane]
                earliest = min(earliest, now[lane])
                for i in range(size):
                    lanes.state[i, lane] = work.table[0, i, lane]
            for i in range(size):
                work.peak[i] = max(work.peak[i], abs(lanes.state[i, 0]))
        for lane in range(width):
            for i in range(size):
                out[lane, query, i] = lanes.state[i, lane]
    return SOLVED
