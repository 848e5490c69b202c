"""The changes of the drive, each at its own time and after its own dead time; and the jumps that doses make."""

import numpy as np

from latentdyn.compilation import inner
from latentdyn.models.fields.interpreter import run_lanes
from latentdyn.models.fields.solver.layout import DriveTable, Lanes, Program, Workspace, load

Array = np.ndarray
DOSE_STEPS = 32  # of the Runge-Kutta method, through a dose whose effect depends on the state


@inner
def enter_drive(
    program: Program,
    drive: DriveTable,
    series: int,
    start: float,
    unit: float,
    direction: float,
    rows: Array,
    registers: Array,
) -> None:
    """Set each copy of the drive to what it was just before the `start`. Its first value also holds before its row."""
    first = drive.offsets[series]
    stop = drive.offsets[series + 1]
    columns = drive.held.shape[1]
    first_register = 1 + len(program.rates)
    for copy in range(len(rows)):
        for lane in range(rows.shape[1]):
            lag = registers[program.lags[copy], lane]
            low = first
            high = stop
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
def take_changes(
    program: Program,
    drive: DriveTable,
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
    stop = drive.offsets[series + 1]
    columns = drive.held.shape[1]
    first_register = 1 + len(program.rates)
    registers = work.registers
    is_changed = False
    is_dosed = False
    for lane in range(len(lanes.now)):
        now = lanes.now[lane]
        end = min(target, lanes.limit[lane])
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
    state = lanes.state
    table = work.table
    size, width = lanes.state.shape
    jump = table[0]
    probe = table[1]
    stage = table[2]
    weighted = table[3]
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
    registers = work.registers
    size, width = state.shape
    load(registers, state, clock, 1.0, lanes.now)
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
