"""The compiled solver of a tape, for stiff and other equations alike.

A step extrapolates the linearly implicit Euler method (Deuflhard 1985; Hairer and Wanner 1996, section IV.9). It is
taken in 1, 2, 3, ... substeps of

    (I - h J) (x' - x) = h f(t, x) + h² ∂f/∂t

until the extrapolations to h = 0 agree. That is consistent with any matrix J, so nearby lanes share one Jacobian. They
share the steps too, which makes the differences between them smooth. Lanes that lie far apart take J = 0.

No step passes a query or a change of the drive. Nor does it pass a switch, such as `t > onset` or `x < level`. Within a
step each switch keeps its result, and a lane in which one would have changed takes the step again, up to that moment.
"""

import math
from typing import NamedTuple

import numpy as np

from latentdyn.compilation import compiled, inner
from latentdyn.models.fields.interpreter import SWITCHES, Operation, applied, differentiate, run_lanes
from latentdyn.models.fields.tape import Tape

Array = np.ndarray
SOLVED, NOT_FINITE, TOO_MANY_STEPS = range(3)
HIGHEST_ORDER = 6
MOST_GROWTH, MOST_SHRINKING, SAFETY = 4.0, 0.1, 0.85  # of a step, against the one before
# A state's error is relative to its value, but at least to these shares of its peak so far and of its typical size.
OF_PEAK, OF_SIZE = 1e-3, 1e-6
# The error of the difference between nearby lanes is held to this share of the tolerance, though not under a floor
# that lies well above the rounding errors, and well below the step of a finite difference.
BETWEEN_LANES, LEAST_BETWEEN = 1e-3, 1e-9
OVERSHOOT = 1e-10  # in first steps, by which a lane passes a switch
ARRIVED = -1.0  # in place of a lane's retries, once its step ends just past a switch
STEPS_PER_STOP = 30  # that a query or a change of the drive adds to the budget
DOSE_STEPS = 32  # of the Runge-Kutta method, through a dose whose effect depends on the state


class Program(NamedTuple):
    """A tape, split for the solver.

    Its variables are the time, the states, a copy of the drive for each dead time, and the unknowns. Its outputs are
    the `rates` and the dead times, or `lags`, of which the first is 0.

    Attributes:
        fixed: The code that reads neither the time nor a state, and is run only when the drive changes.
        moving: All other code. It is parted into its `switches` and the `smooth` rest.
    """

    registers: Array
    rates: Array
    lags: Array
    fixed: Array
    moving: Array
    switches: Array
    smooth: Array

    @classmethod
    def of(cls, tape: Tape, states: int) -> "Program":
        """For so many states."""
        is_moving = tape.follows(0, 1 + states)[tape.code[:, 4]]
        moving = tape.code[is_moving]
        is_switch = np.isin(moving[:, 0], SWITCHES)
        rates, lags = tape.outputs[:states], tape.outputs[states:]
        return cls(tape.registers, rates, lags, tape.code[~is_moving], moving, moving[is_switch], moving[~is_switch])


class Drive(NamedTuple):
    """Series end to end at `offsets`. From each `time` on the drive is `held`, and at it the `doses` act.

    Both are (rows, columns), with zeros in the columns of the other kind.
    """

    offsets: Array
    time: Array
    held: Array
    doses: Array


class Legs(NamedTuple):
    """Solves in a `series` from a `start` (legs,), which is at the time `clock` as the equations count it.

    Leg k is asked about `time[edges[k] : edges[k + 1]]`. Those run away from its start, all forward or all backward.
    """

    series: Array
    start: Array
    clock: Array
    edges: Array
    time: Array


class Control(NamedTuple):
    """How to step.

    Attributes:
        unit: The length of a unit of the times in `Drive` and `Legs`, as the equations count time.
        first_step: Like the `longest_step`, as the equations count time.
        tolerance: Relative.
        sizes: (states,) typical ones.
        budget: The steps that a leg may take, beside those for its stops.
        are_near: Whether the lanes lie close together. If not, the method is explicit, and slow on stiff equations.
    """

    unit: float
    first_step: float
    longest_step: float
    tolerance: float
    sizes: Array
    budget: float
    are_near: bool = True


class Outcome(NamedTuple):
    """The `states` (variants, queries, states), which count only if the `status` is `SOLVED`.

    `hardest` is the most of its budget that any leg took.
    """

    states: Array
    status: int
    evaluations: int
    hardest: float


class Lanes(NamedTuple):
    """Where each lane stands. Times are those since the leg's start, and each field ends in an axis of lanes.

    Attributes:
        now: The time of its `state`, and `end` that at which its next step ends.
        limit: The time at which a switch ends that step, or infinity. It is passed by the `slack`.
        retries: How often in a row it has passed a switch by more than that; or `ARRIVED`.
        row: (lags,) the next row of the drive that each copy of it will take.
        pending: (lags * columns,) the doses that are about to act.
        guards: (switches,) their arguments at the start of the step.
    """

    state: Array
    now: Array
    end: Array
    limit: Array
    slack: Array
    retries: Array
    row: Array
    pending: Array
    guards: Array


class Workspace(NamedTuple):
    """What a step works in, because compiled code allocates nothing.

    Attributes:
        registers: (registers, lanes), of which one lane is copied to the `point` for its `adjoints`.
        rates: (states, lanes) at the start of the step, and `change` those of a substep.
        table: (orders, states, lanes) the extrapolations. The first is the best.
        matrix: (states, states) the LU factors of I - h J, with their `pivots`.
        peak: (states,) the largest size so far.
        tally: The evaluations of the rates, and the `Outcome.hardest`.
    """

    registers: Array
    point: Array
    adjoints: Array
    rates: Array
    change: Array
    table: Array
    matrix: Array
    pivots: Array
    peak: Array
    tally: Array


def solved(
    program: Program, drive: Drive, legs: Legs, unknowns: Array, starts: Array, control: Control, width: int
) -> Outcome:
    """The paths from the `starts` (variants, legs, states), given the `unknowns` (variants, legs, unknowns).

    Each `width` variants in a row are the lanes of one solve. The last lanes repeat the first variants.
    """
    size, lags, registers = len(program.rates), len(program.lags), len(program.registers)
    now, end, limit, slack, retries = np.zeros((5, width))
    row, pending = np.zeros((lags, width), np.int64), np.zeros((lags * drive.held.shape[1], width))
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
    drive: Drive,
    legs: Legs,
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
                lanes.now[lane], lanes.limit[lane], lanes.slack[lane], lanes.retries[lane] = 0.0, math.inf, 0.0, 0.0
            status = _follow(program, drive, legs, leg, control, lanes, work, out[first : first + width])
            if status != SOLVED:
                return status
    return SOLVED


@inner
def _follow(
    program: Program, drive: Drive, legs: Legs, leg: int, control: Control, lanes: Lanes, work: Workspace, out: Array
) -> int:
    """Solve one leg. All lanes make for one `target` time, and those that arrive wait there for the others."""
    (size, width), now, end = lanes.state.shape, lanes.now, lanes.end
    start, clock, series = legs.start[leg], legs.clock[leg], legs.series[leg]
    first_query, stop_query = legs.edges[leg], legs.edges[leg + 1]
    direction = -1.0 if stop_query > first_query and legs.time[stop_query - 1] < start else 1.0
    _enter_drive(program, drive, series, start, control.unit, direction, lanes.row, work.registers)
    step, target, earliest, spent = control.first_step, 0.0, 0.0, 0.0
    for query in range(first_query, stop_query):
        until = abs((legs.time[query] - start) * control.unit)
        spent -= STEPS_PER_STOP
        while earliest < until:
            if earliest >= target:
                target = earliest + min(step, control.longest_step)
                target = until if target + 0.1 * (target - earliest) >= until else target
            if _take_changes(program, drive, series, start, clock, control.unit, target, lanes, work):
                spent -= STEPS_PER_STOP
            spent += 1
            work.tally[1] = max(work.tally[1], spent)
            if spent > control.budget:
                return TOO_MANY_STEPS
            error, order, length = _try_step(program, clock, direction, control, lanes, work)
            if not error <= 1:
                shrinking = SAFETY * error ** (-1 / order)
                step = length * (shrinking if shrinking > MOST_SHRINKING else MOST_SHRINKING)
                target = earliest + step
                if step <= 4e-16 * earliest or step < 1e-30 * control.first_step:
                    return NOT_FINITE
                continue
            if len(program.switches) and _passes_switch(program, clock, direction, control.first_step, lanes, work):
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


@inner
def _enter_drive(
    program: Program,
    drive: Drive,
    series: int,
    start: float,
    unit: float,
    direction: float,
    rows: Array,
    registers: Array,
) -> None:
    """Set each copy of the drive to what it was just before the `start`. Its first value also holds before its row."""
    first, stop = drive.offsets[series], drive.offsets[series + 1]
    columns, first_register = drive.held.shape[1], 1 + len(program.rates)
    for copy in range(len(rows)):
        for lane in range(rows.shape[1]):
            lag = registers[program.lags[copy], lane]
            low, high = first, stop
            while low < high:
                middle = (low + high) // 2
                is_past = (drive.time[middle] - start) * unit + lag < 0
                low, high = (middle + 1, high) if is_past else (low, middle)
            rows[copy, lane] = low if direction > 0 else stop
            for column in range(columns):
                registers[first_register + copy * columns + column, lane] = drive.held[max(low - 1, first), column]
        if copy in (0, len(rows) - 1):  # The other lags may read the covariates of the first copy.
            run_lanes(program.fixed, registers)


@inner
def _take_changes(
    program: Program,
    drive: Drive,
    series: int,
    start: float,
    clock: float,
    unit: float,
    target: float,
    lanes: Lanes,
    work: Workspace,
) -> bool:
    """Give each lane the changes of the drive that are due, and the `end` of its next step. Says if there were any.

    A lane that waits at the `target` takes none, so a query at the time of a dose sees the state before it.
    """
    stop, columns, first_register = drive.offsets[series + 1], drive.held.shape[1], 1 + len(program.rates)
    registers, is_changed, is_dosed = work.registers, False, False
    for lane in range(len(lanes.now)):
        now, end = lanes.now[lane], min(target, lanes.limit[lane])
        for copy in range(len(lanes.row) if now < target else 0):
            for row in range(lanes.row[copy, lane], stop):
                due = (drive.time[row] - start) * unit + registers[program.lags[copy], lane]
                if due > now:
                    end = min(end, due)
                    break
                for column in range(columns):
                    registers[first_register + copy * columns + column, lane] = drive.held[row, column]
                    lanes.pending[copy * columns + column, lane] += drive.doses[row, column]
                    is_dosed |= drive.doses[row, column] != 0
                lanes.row[copy, lane] += 1
                is_changed = True
        lanes.end[lane] = max(now, end)
    if is_dosed:
        _dose(program, clock, unit, lanes, work)
    if is_changed:
        run_lanes(program.fixed, registers)
    return is_changed


@inner
def _dose(program: Program, clock: float, unit: float, lanes: Lanes, work: Workspace) -> None:
    """Let the pending doses act.

    A dose is the limit of an ever shorter and stronger pulse. In that limit only the part of the rates that the pulse
    adds is left. If that part does not depend on the state, the jump is simply that part.
    """
    state, table, (size, width) = lanes.state, work.table, lanes.state.shape
    jump, probe, stage, weighted = table[0], table[1], table[2], table[3]
    _added_by_doses(program, clock, unit, state, lanes, work, jump)
    for i in range(size):
        for lane in range(width):
            probe[i, lane] = state[i, lane] + jump[i, lane]
    _added_by_doses(program, clock, unit, probe, lanes, work, stage)
    is_plain = True
    for i in range(size):
        for lane in range(width):
            is_plain &= abs(stage[i, lane] - jump[i, lane]) <= 1e-10 * (abs(jump[i, lane]) + abs(state[i, lane]))
    for i in range(size if is_plain else 0):
        for lane in range(width):
            state[i, lane] = probe[i, lane]
    for _ in range(0 if is_plain else DOSE_STEPS):
        for number, (weight, reach) in enumerate(((1 / 6, 0.5), (1 / 3, 0.5), (1 / 3, 1.0), (1 / 6, 0.0))):
            _added_by_doses(program, clock, unit, probe if number else state, lanes, work, stage)
            for i in range(size):
                for lane in range(width):
                    weighted[i, lane] = weight * stage[i, lane] + (weighted[i, lane] if number else 0.0)
                    probe[i, lane] = state[i, lane] + reach * stage[i, lane] / DOSE_STEPS
                    state[i, lane] += weighted[i, lane] / DOSE_STEPS if number == 3 else 0.0
    for k in range(len(lanes.pending)):
        for lane in range(width):
            lanes.pending[k, lane] = 0.0


@inner
def _added_by_doses(
    program: Program, clock: float, unit: float, state: Array, lanes: Lanes, work: Workspace, out: Array
) -> None:
    """Write what the pending doses add to the `state`, as rates over one `unit` of time."""
    registers, (size, width) = work.registers, state.shape
    _load(registers, state, clock, 1.0, lanes.now)
    for sign in (1.0, -1.0):  # with the doses, and then without
        for k in range(len(lanes.pending)):
            for lane in range(width):
                registers[1 + size + k, lane] += sign * lanes.pending[k, lane] / unit
        run_lanes(program.fixed, registers)
        run_lanes(program.moving, registers)
        for i in range(size):
            for lane in range(width):
                rate = registers[program.rates[i], lane]
                out[i, lane] = rate if sign > 0 else (out[i, lane] - rate) * unit
    work.tally[0] += 2


@inner
def _load(registers: Array, state: Array, clock: float, direction: float, elapsed: Array) -> None:
    """Write the time and the states of each lane into its registers."""
    for lane in range(len(elapsed)):
        registers[0, lane] = clock + direction * elapsed[lane]
    for i in range(len(state)):
        for lane in range(len(elapsed)):
            registers[1 + i, lane] = state[i, lane]


@inner
def _try_step(
    program: Program, clock: float, direction: float, control: Control, lanes: Lanes, work: Workspace
) -> tuple[float, int, float]:
    """Step each lane to its `end`, into the first row of the table.

    Gives the error over the tolerance, the order that was reached, and the length of the longest lane's step.
    """
    registers, table, change, state, now, end = (
        work.registers,
        work.table,
        work.change,
        lanes.state,
        lanes.now,
        lanes.end,
    )
    size, width = state.shape
    length = _linearise(program, clock, direction, control.are_near, lanes, work)
    error = math.inf
    for order in range(1, HIGHEST_ORDER + 1):
        share = direction / order
        _factorise(work.adjoints, share * length, work.matrix, work.pivots)
        _load(registers, state, clock, direction, now)
        for substep in range(order):
            if substep:
                for lane in range(width):
                    registers[0, lane] += share * (end[lane] - now[lane])
                run_lanes(program.smooth, registers)
            for i in range(size):
                drift, rate = share * length * work.adjoints[i, 0], program.rates[i]
                for lane in range(width):
                    slope = registers[rate, lane] if substep else work.rates[i, lane]
                    change[i, lane] = share * (end[lane] - now[lane]) * (slope + drift)
            _substitute(work.matrix, work.pivots, change)
            for i in range(size):
                for lane in range(width):
                    registers[1 + i, lane] += change[i, lane]
        work.tally[0] += order - 1
        _extrapolate(registers, order, table)
        if order > 1:
            if control.are_near:
                error = _error_of_near_lanes(table, state, work.peak, control.sizes, control.tolerance)
            else:
                error = _error(table, state, work.peak, control.sizes, control.tolerance)
            if error <= 1 or not error < 30.0 ** (HIGHEST_ORDER - order + 1):  # No higher order would save it.
                return error, order, length
    return error, HIGHEST_ORDER, length


@inner
def _linearise(
    program: Program, clock: float, direction: float, with_jacobian: bool, lanes: Lanes, work: Workspace
) -> float:
    """Set the switches, and write the rates and the Jacobian at the start of a step. Gives the longest lane's step."""
    registers, (size, width) = work.registers, lanes.state.shape
    _load(registers, lanes.state, clock, direction, lanes.now)
    run_lanes(program.moving, registers)
    work.tally[0] += 1
    longest = 0
    for lane in range(width):
        for i in range(size):
            work.rates[i, lane] = registers[program.rates[i], lane]
        for switch in range(len(program.switches)):
            lanes.guards[switch, lane] = registers[program.switches[switch, 1], lane]
        if lanes.end[lane] - lanes.now[lane] > lanes.end[longest] - lanes.now[longest]:
            longest = lane
    if not with_jacobian:
        return lanes.end[longest] - lanes.now[longest]
    for register in range(len(registers)):
        work.point[register] = registers[register, longest]
    differentiate(program.smooth, work.point, program.rates, work.adjoints)
    for i in range(size):
        for j in range(1 + size):
            if not math.isfinite(work.adjoints[i, j]):  # as that of a root at 0
                work.adjoints[i, j] = 0.0
    return lanes.end[longest] - lanes.now[longest]


@inner
def _factorise(adjoints: Array, step: float, matrix: Array, pivots: Array) -> None:
    """Write the LU factors of I - step J, with the reciprocals on the diagonal. J is `adjoints[:, 1 : 1 + states]`."""
    size = len(matrix)
    for i in range(size):
        for j in range(size):
            matrix[i, j] = -step * adjoints[i, 1 + j]
        matrix[i, i] += 1.0
    for k in range(size):
        pivot = k
        for i in range(k + 1, size):
            if abs(matrix[i, k]) > abs(matrix[pivot, k]):
                pivot = i
        pivots[k] = pivot
        for j in range(size if pivot != k else 0):
            matrix[k, j], matrix[pivot, j] = matrix[pivot, j], matrix[k, j]
        matrix[k, k] = 1 / matrix[k, k]
        for i in range(k + 1, size):
            if matrix[i, k] != 0:
                matrix[i, k] *= matrix[k, k]
                for j in range(k + 1, size):
                    matrix[i, j] -= matrix[i, k] * matrix[k, j]


@inner
def _substitute(matrix: Array, pivots: Array, sides: Array) -> None:
    """Solve with the LU factors for the right `sides` (states, lanes), in place. Most of the factors are zeros."""
    size, width = sides.shape
    for k in range(size):
        pivot = pivots[k]
        for lane in range(width if pivot != k else 0):
            sides[k, lane], sides[pivot, lane] = sides[pivot, lane], sides[k, lane]
    for i in range(size):
        for j in range(i):
            factor = matrix[i, j]
            if factor != 0:
                for lane in range(width):
                    sides[i, lane] -= factor * sides[j, lane]
    for back in range(size):
        i = size - 1 - back
        for j in range(i + 1, size):
            factor = matrix[i, j]
            if factor != 0:
                for lane in range(width):
                    sides[i, lane] -= factor * sides[j, lane]
        factor = matrix[i, i]
        for lane in range(width):
            sides[i, lane] *= factor


@inner
def _extrapolate(registers: Array, order: int, table: Array) -> None:
    """Add the states in the `registers`, which took `order` substeps, to the table of Aitken and Neville."""
    size, width = table.shape[1], table.shape[2]
    for i in range(size):
        for lane in range(width):
            table[order - 1, i, lane] = registers[1 + i, lane]
    for row in range(order - 1, 0, -1):
        weight = row / (order - row)
        for i in range(size):
            for lane in range(width):
                table[row - 1, i, lane] = table[row, i, lane] + weight * (table[row, i, lane] - table[row - 1, i, lane])


@inner
def _error(table: Array, state: Array, peak: Array, sizes: Array, tolerance: float) -> float:
    """The largest difference between the two best extrapolations in any lane, over what is allowed."""
    worst = 0.0
    for i in range(len(state)):
        floor = OF_PEAK * peak[i] + OF_SIZE * sizes[i]
        for lane in range(state.shape[1]):
            scale = max(abs(state[i, lane]), abs(table[0, i, lane])) + floor
            error = abs(table[0, i, lane] - table[1, i, lane]) / scale
            if not error < math.inf:
                return math.inf
            worst = max(worst, error)
    return worst / tolerance


@inner
def _error_of_near_lanes(table: Array, state: Array, peak: Array, sizes: Array, tolerance: float) -> float:
    """As `_error`, with the first lane standing for all.

    The differences between lanes are held to a tolerance of their own, because a lane at rest has no error at all.
    """
    worst, allowed_between = 0.0, max(BETWEEN_LANES * tolerance, LEAST_BETWEEN)
    for i in range(len(state)):
        scale = max(abs(state[i, 0]), abs(table[0, i, 0])) + OF_PEAK * peak[i] + OF_SIZE * sizes[i]
        first = table[0, i, 0] - table[1, i, 0]
        between = 0.0
        for lane in range(state.shape[1]):
            difference = abs(table[0, i, lane] - table[1, i, lane] - first)
            if not difference < math.inf:
                return math.inf
            between = max(between, difference)
        worst = max(worst, abs(first) / (tolerance * scale), between / (allowed_between * scale))
    return worst


@inner
def _passes_switch(
    program: Program, clock: float, direction: float, first_step: float, lanes: Lanes, work: Workspace
) -> bool:
    """Whether a lane has stepped well past a switch. Each that has gets a `limit`, by the rule of false position."""
    registers, switches, is_passed = work.registers, program.switches, False
    _load(registers, work.table[0], clock, direction, lanes.end)
    run_lanes(program.smooth, registers)
    work.tally[0] += 1
    for lane in range(len(lanes.now)):
        now, end, share = lanes.now[lane], lanes.end[lane], math.inf
        for switch in range(len(switches)):
            before, after = lanes.guards[switch, lane], registers[switches[switch, 1], lane]
            kept, result = registers[switches[switch, 4], lane], applied(switches[switch, 0], after, after, after)
            if result != kept:
                edge = kept + (1.0 if result > kept else 0.0) if switches[switch, 0] == Operation.FLOOR else 0.0
                crossing = (edge - before) / (after - before)
                share = min(share, crossing if 0 <= crossing <= 1 else 0.5)
        slack = max(lanes.slack[lane], OVERSHOOT * first_step, 1e-15 * (abs(clock) + end))
        if share < 1 and (1 - share) * (end - now) > 3 * slack:
            # As in the Illinois method, a lane that goes on passing the switch draws back further each time.
            share = max(1 - (1 - share) * 2 ** max(lanes.retries[lane] - 2, 0), share / 2)
            lanes.limit[lane] = now + share * (end - now) + slack
            lanes.retries[lane] += 1
            is_passed = True
        elif share <= 1:
            lanes.retries[lane] = ARRIVED
    for lane in range(0 if is_passed else len(lanes.now)):
        if lanes.retries[lane] == ARRIVED:
            lanes.slack[lane] = 0.0
        elif lanes.end[lane] == lanes.limit[lane]:  # It fell short of the switch, and must not do so for ever.
            lanes.slack[lane] = 1.5 * max(lanes.slack[lane], OVERSHOOT * first_step)
        lanes.limit[lane], lanes.retries[lane] = math.inf, 0.0
    return is_passed
