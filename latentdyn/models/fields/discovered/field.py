"""A law's field, and the Runge-Kutta steps that carry its linearisation along for the filter.

The field is a tape of terms, plus an optional network with one hidden layer. The variables of the tape are the states,
the drive, and the weights of the terms.
"""

import math
from typing import NamedTuple

import numpy as np

from latentdyn.compilation import inner, inner_vectorised, vectorised
from latentdyn.models.fields.interpreter import differentiate, run

Array = np.ndarray
BLOWN_UP = 1e30  # a scaled state that gets so far has blown up. It stays there, so that its cube is still a number.
LONGEST_TURN = 0.4  # the most that a rate times a step may be, for the Runge-Kutta method to stay accurate
FINEST = 1 / 128  # the shortest step, as a share of a usual one


class Field(NamedTuple):
    """The weights of a field are those of its terms, its factors' own parameters, its jumps, and the network's layers.

    Attributes:
        code: That of the tape, with its first `registers` and those of its `rates`.
        taped: How many of the weights are variables of the tape.
        jumps: The place of the weights (states, inputs) by which a step of an input moves the states at once, or -1.
        units: Of the network, whose layers are (units, variables + 1) and (states, units).
    """

    code: Array
    registers: Array
    rates: Array
    taped: int
    jumps: int
    units: int


class FieldWorkspace(NamedTuple):
    """What compiled code works in, as it allocates nothing.

    Attributes:
        registers: Of the tape, with their `adjoints` (states, registers).
        point: (variables,) the first of those, which hold the states and the drive.
        stages: (5, states) those of a Runge-Kutta step.
        jacobian: (states, states) in the states, and `forcing` (states, columns) in the weights.
        half_step: (states, states) the transition of half a step, and `whole_step` that of both halves.
        carried: (states, states + columns) the transition so far, and the state's Jacobian in the weights.
        disturbance: (states, states) the covariance of the process noise so far.
        tally: (1,) the steps that were tried.
    """

    registers: Array
    point: Array
    adjoints: Array
    stages: Array
    jacobian: Array
    forcing: Array
    half_step: Array
    whole_step: Array
    carried: Array
    disturbance: Array
    scratch: Array
    tally: Array

    @classmethod
    def of(cls, field: Field, states: int, inputs: int, columns: int) -> "FieldWorkspace":
        """A workspace for derivatives in so many `columns` of weights: all of them, or none."""
        square = (states, states)
        wide = (states, states + columns)
        registers = field.registers.copy()
        return cls(
            registers=registers,
            point=registers[: states + inputs],
            adjoints=np.zeros((states, len(registers))),
            stages=np.zeros((5, states)),
            jacobian=np.zeros(square),
            forcing=np.zeros((states, columns)),
            half_step=np.zeros(square),
            whole_step=np.zeros(square),
            carried=np.zeros(wide),
            disturbance=np.zeros(square),
            scratch=np.zeros(wide),
            tally=np.zeros(1),
        )


@inner_vectorised
def _load_weights(field: Field, weights: Array, point: Array, registers: Array) -> None:
    for k in range(field.taped):
        registers[len(point) + k] = weights[k]


@inner_vectorised
def _rates(field: Field, weights: Array, point: Array, registers: Array, out: Array) -> None:
    """Write the field at a point, whose `registers` have the weights."""
    size = len(out)
    width = len(point) + 1
    run(field.code, registers)
    for i in range(size):
        out[i] = registers[field.rates[i]]
    first = len(weights) - field.units * (width + size)
    for unit in range(field.units):
        total = weights[first + unit * width + width - 1]
        for j in range(width - 1):
            total += weights[first + unit * width + j] * point[j]
        active = total / math.sqrt(1 + total * total)
        for i in range(size):
            out[i] += weights[first + field.units * (width + i) + unit] * active


@inner_vectorised
def _linearise(field: Field, weights: Array, workspace: FieldWorkspace) -> None:
    """Write the field's Jacobian where it was last run: in the states, and in the weights if those are wanted."""
    point = workspace.point
    adjoints = workspace.adjoints
    jacobian = workspace.jacobian
    forcing = workspace.forcing
    size = len(jacobian)
    width = len(point) + 1
    wanted = forcing.shape[1] > 0
    differentiate(field.code, workspace.registers, field.rates, adjoints)
    for i in range(size):
        for j in range(size):
            jacobian[i, j] = adjoints[i, j]
        for k in range(field.taped if wanted else 0):
            forcing[i, k] = adjoints[i, len(point) + k]
    first = len(weights) - field.units * (width + size)
    for unit in range(field.units):
        row = first + unit * width
        total = weights[row + width - 1]
        for j in range(width - 1):
            total += weights[row + j] * point[j]
        inverse = 1 / math.sqrt(1 + total * total)
        for i in range(size):
            place = first + field.units * (width + i) + unit
            steepness = weights[place] * inverse**3
            for j in range(size):
                jacobian[i, j] += steepness * weights[row + j]
            if wanted:
                forcing[i, place] = total * inverse
                forcing[i, row + width - 1] = steepness
                for j in range(width - 1):
                    forcing[i, row + j] = steepness * point[j]


@inner
def _multiply(left: Array, right: Array, out: Array) -> None:
    """out ← left right, for the leading square of each. These are so small that vectorised loops would be slower."""
    size = len(left)
    for i in range(size):
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += left[i, k] * right[k, j]
            out[i, j] = total


@inner
def transform(matrix: Array, covariance: Array, scratch: Array) -> None:
    """covariance ← M covariance Mᵀ, where M is the leading square of the `matrix`."""
    _multiply(matrix, covariance, scratch)
    for i in range(len(matrix)):
        for j in range(i + 1):
            total = 0.0
            for k in range(len(matrix)):
                total += scratch[i, k] * matrix[j, k]
            covariance[i, j] = covariance[j, i] = total


@inner
def _exponential(jacobian: Array, length: float, out: Array, scratch: Array) -> None:
    """out ← exp(jacobian length) to the third order, by Horner's rule."""
    size = len(jacobian)
    for i in range(size):
        for j in range(size):
            out[i, j] = jacobian[i, j] * (length / 3)
        out[i, i] += 1.0
    for order in range(2, 0, -1):
        _multiply(jacobian, out, scratch)
        for i in range(size):
            for j in range(size):
                out[i, j] = scratch[i, j] * (length / order)
            out[i, i] += 1.0


@inner_vectorised
def _carry_sensitivity(workspace: FieldWorkspace, length: float) -> None:
    """S ← A S + length H forcing, for the transitions A of a step and H of its second half."""
    size = len(workspace.jacobian)
    carried = workspace.carried
    scratch = workspace.scratch
    forcing = workspace.forcing
    for i in range(size):
        for column in range(forcing.shape[1]):
            scratch[i, column] = 0.0
        for j in range(size):
            whole = workspace.whole_step[i, j]
            half = length * workspace.half_step[i, j]
            for column in range(forcing.shape[1]):
                scratch[i, column] += whole * carried[j, size + column] + half * forcing[j, column]
    for i in range(size):
        for column in range(forcing.shape[1]):
            carried[i, size + column] = scratch[i, column]


@inner
def _carry(workspace: FieldWorkspace, length: float, diffusion: Array) -> None:
    """Take the linearisation through a step, with its forcing and its noise acting in the middle."""
    half = workspace.half_step
    whole = workspace.whole_step
    scratch = workspace.scratch
    size = len(half)
    _exponential(workspace.jacobian, length / 2, half, scratch)
    _multiply(half, half, whole)
    if workspace.forcing.shape[1]:
        _carry_sensitivity(workspace, length)

    _multiply(whole, workspace.carried, scratch)
    for i in range(size):
        for j in range(size):
            workspace.carried[i, j] = scratch[i, j]

    # Q ← A Q Aᵀ + length H diag(diffusion²) Hᵀ
    _multiply(whole, workspace.disturbance, scratch)
    for i in range(size):
        for j in range(i + 1):
            total = 0.0
            for k in range(size):
                total += scratch[i, k] * whole[j, k] + length * diffusion[k] ** 2 * half[i, k] * half[j, k]
            workspace.disturbance[i, j] = workspace.disturbance[j, i] = total


@inner_vectorised
def solve(
    field: Field,
    weights: Array,
    state: Array,
    length: float,
    longest: float,
    diffusion: Array,
    workspace: FieldWorkspace,
) -> None:
    """Move the `state` on by a `length` of time under the drive in `workspace.point`, by classical Runge-Kutta steps.

    A step is halved while the field turns too much within it. If there is a `diffusion`, the workspace carries the
    linearisation along.
    """
    point = workspace.point
    stages = workspace.stages
    size = len(state)
    linearised = len(diffusion) > 0
    _load_weights(field, weights, point, workspace.registers)
    left = abs(length)
    step = left / max(math.ceil(left / longest - 1e-6), 1)
    while left > 1e-9 * longest:
        step = min(step, left)
        workspace.tally[0] += 1
        signed = math.copysign(step, length)
        change = 0.0
        turn = 0.0
        for stage in range(3):
            for i in range(size):
                point[i] = state[i] + (signed / 2 * stages[stage - 1, i] if stage else 0.0)
            _rates(field, weights, point, workspace.registers, stages[stage])
        for i in range(size):
            change = max(change, abs(stages[1, i] - stages[0, i]))
            turn = max(turn, 2 * abs(stages[2, i] - stages[1, i]))
        rate = turn / (change + 1e-7 / step)
        if linearised:
            _linearise(field, weights, workspace)
            for i in range(size):
                for j in range(size):
                    rate = max(rate, step / 3 * math.sqrt(abs(workspace.jacobian[i, j] * workspace.jacobian[j, i])))
        if rate > LONGEST_TURN and step > FINEST * longest:
            step /= 2
            continue
        for i in range(size):
            point[i] = state[i] + signed * stages[2, i]
        _rates(field, weights, point, workspace.registers, stages[3])
        escaped = False
        for i in range(size):
            moved = state[i] + signed / 6 * (stages[0, i] + 2 * (stages[1, i] + stages[2, i]) + stages[3, i])
            escaped |= not abs(moved) < BLOWN_UP
            state[i] = moved if abs(moved) < BLOWN_UP else math.copysign(BLOWN_UP, state[i])
        if escaped:
            return
        if linearised:
            _carry(workspace, signed, diffusion)
        left -= step
        if rate < LONGEST_TURN / 3:
            step = min(2 * step, longest)


@vectorised
def _rates_at_points(field: Field, weights: Array, points: Array, registers: Array, out: Array) -> None:
    point = registers[: points.shape[1]]
    _load_weights(field, weights, point, registers)
    for row in range(len(points)):
        for k in range(len(point)):
            point[k] = points[row, k]
        _rates(field, weights, point, registers, out[row])


def rates_of(field: Field, weights: Array, states: Array, drive: Array) -> Array:
    """The field (points, states) at `states` (points, states) under a `drive` (points, inputs)."""
    out = np.empty(states.shape)
    _rates_at_points(field, weights, np.ascontiguousarray(np.hstack([states, drive])), field.registers.copy(), out)
    return out
