"""One step, by extrapolating the linearly implicit Euler method (Deuflhard 1985).

The step is taken in 1, 2, 3, ... substeps of

    (I - h J) (x' - x) = h f(t, x) + h² ∂f/∂t

until the extrapolations to h = 0 agree. That is consistent with any matrix J, so nearby lanes share one Jacobian. They
share the steps too, which makes the differences between them smooth. Lanes that lie far apart take J = 0.
"""

import math

import numpy as np

from latentdyn.compilation import inner
from latentdyn.models.fields.interpreter import differentiate, run_lanes
from latentdyn.models.fields.solver.layout import Control, Lanes, Program, Workspace, load

Array = np.ndarray
HIGHEST_ORDER = 6  # of the extrapolation
OF_PEAK = 1e-3  # A state's error is relative to its value, but at least to this share of its peak so far,
OF_SIZE = 1e-6  # and to this share of its typical size.
BETWEEN_LANES = 1e-3  # the share of the tolerance to which the error of the difference between nearby lanes is held
LEAST_BETWEEN_LANES = 1e-9  # its floor, well above rounding errors and well below a finite difference's step


@inner
def try_step(
    program: Program, clock: float, direction: float, control: Control, lanes: Lanes, work: Workspace
) -> tuple[float, int, float]:
    """Step each lane to its `end`, into the first row of the table.

    Gives the error over the tolerance, the order that was reached, and the length of the longest lane's step.
    """
    registers = work.registers
    table = work.table
    change = work.change
    state = lanes.state
    now = lanes.now
    end = lanes.end
    size, width = state.shape
    length = _linearise(program, clock, direction, control.are_near, lanes, work)
    error = math.inf
    for order in range(1, HIGHEST_ORDER + 1):
        share = direction / order
        _factorise(work.adjoints, share * length, work.matrix, work.pivots)
        load(registers, state, clock, direction, now)
        for substep in range(order):
            if substep:
                for lane in range(width):
                    registers[0, lane] += share * (end[lane] - now[lane])
                run_lanes(program.smooth, registers)
            for i in range(size):
                drift = share * length * work.adjoints[i, 0]
                rate = program.rates[i]
                for lane in range(width):
                    derivative = registers[rate, lane] if substep else work.rates[i, lane]
                    change[i, lane] = share * (end[lane] - now[lane]) * (derivative + drift)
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
    registers = work.registers
    size, width = lanes.state.shape
    load(registers, lanes.state, clock, direction, lanes.now)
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
    size = table.shape[1]
    width = table.shape[2]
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
    worst = 0.0
    allowed_between = max(BETWEEN_LANES * tolerance, LEAST_BETWEEN_LANES)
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
