"""A small vector field, and its compiled solver with sensitivities.

The field is a sum of terms, each a weight times a product of factors, plus an optional network with one hidden layer.
It is data and not code, so one compilation serves every law. Its variables are the states and then the drive.
"""

import math
from typing import NamedTuple

import numpy as np

from latentdyn.compilation import inner_vectorised, vectorised

Array = np.ndarray
ONE, PLAIN, SINE, COSINE, LOG, ROOT, SATURATION, HILL, EXPONENTIAL, ABSOLUTE, SIGN = range(11)  # the kinds of factor
BLOWN_UP = 1e30  # a scaled state that gets so far has blown up. It stays there, so that its cube is still a number.
SLIP = 0.03  # the scaled rate within which dry friction changes its sign; a sharper change would make the field stiff
TINY = 1e-6  # logs and roots are not taken of less
LONGEST_TURN, FINEST = 0.4, 1 / 128  # the most that a rate times a step may be, and the least share of a usual step


class Field(NamedTuple):
    """The weights of a field are those of its terms, its factors' own parameters, its jumps, and the network's layers.

    Attributes:
        kind: (factors,) with the `variable` of each, and the place of its `parameter` among the weights, or -1.
        stretch: (factors,) a sine's argument is `offset` plus this times the variable.
        target: (terms,) the state that each term moves, and `factors` (terms, 5) its factors; the first is `ONE`.
        jumps: The place of the weights (states, inputs) by which a step of an input moves the states at once, or -1.
        units: Of the network, whose layers are (units, variables + 1) and (states, units).
    """

    kind: Array
    variable: Array
    parameter: Array
    offset: Array
    stretch: Array
    target: Array
    factors: Array
    jumps: int
    units: int


class Room(NamedTuple):
    """What compiled code works in, as it allocates nothing.

    Attributes:
        point: (variables,) where the field is evaluated, and `basis` (3, factors) the factors with their two slopes.
        stages: (5, states) those of a Runge-Kutta step.
        jacobian: (states, states) in the states, and `forcing` (states, columns) in the weights.
        carried: (states, states + columns) the transition so far, and the state's slopes in the weights.
        disturbance: (states, states) the covariance of the process noise so far.
        tally: (1,) the steps that were tried.
    """

    point: Array
    basis: Array
    stages: Array
    jacobian: Array
    forcing: Array
    half_step: Array
    carried: Array
    disturbance: Array
    scratch: Array
    tally: Array

    @classmethod
    def of(cls, field: Field, states: int, inputs: int, columns: int) -> "Room":
        """Room for slopes in so many weights: all of them, or none."""
        square, wide = (states, states), (states, states + columns)
        shapes = [(states + inputs,), (3, len(field.kind)), (5, states), square, (states, columns)]
        return cls(*map(np.zeros, [*shapes, square, wide, square, wide, (1,)]))


@inner_vectorised
def _factors(field: Field, weights: Array, point: Array, basis: Array) -> None:
    """Write each factor, its slope in its variable, and its slope in its parameter."""
    for k in range(1, len(field.kind)):
        kind, x = field.kind[k], point[field.variable[k]]
        value, slope, by_parameter = x, 1.0, 0.0
        if kind == PLAIN:
            pass
        elif kind in (SINE, COSINE):
            angle = field.offset[k] + field.stretch[k] * x + (math.pi / 2 if kind == COSINE else 0.0)
            value, slope = math.sin(angle), field.stretch[k] * math.cos(angle)
        elif kind == LOG:
            value, slope = math.log(field.stretch[k] * max(x, TINY)), 1 / x if x > TINY else 0.0
        elif kind == ROOT:
            value = math.sqrt(max(x, TINY))
            slope = 0.5 / value if x > TINY else 0.0
        elif kind == ABSOLUTE:
            value, slope = abs(x), math.copysign(1.0, x)
        elif kind == SIGN:
            value = math.tanh(x / SLIP)
            slope = (1 - value * value) / SLIP
        elif kind == EXPONENTIAL:
            value = math.exp(min(weights[field.parameter[k]] * x, 30.0))
            slope, by_parameter = weights[field.parameter[k]] * value, x * value
        else:
            half = math.exp(weights[field.parameter[k]])
            if kind == SATURATION:
                value, slope = x / (half + abs(x)), half / (half + abs(x)) ** 2
            else:
                value, slope = x * x / (half * half + x * x), 2 * x * (half / (half * half + x * x)) ** 2
            by_parameter = -x * slope
        basis[0, k], basis[1, k], basis[2, k] = value, slope, by_parameter
    basis[0, 0] = 1.0


@inner_vectorised
def _slope(field: Field, weights: Array, point: Array, basis: Array, out: Array) -> None:
    """Write the field at a point."""
    _factors(field, weights, point, basis)
    size, width = len(out), len(point) + 1
    for i in range(size):
        out[i] = 0.0
    for term in range(len(field.target)):
        product = weights[term]
        for place in range(field.factors.shape[1]):
            product *= basis[0, field.factors[term, place]]
        out[field.target[term]] += product
    first = len(weights) - field.units * (width + size)
    for unit in range(field.units):
        total = weights[first + unit * width + width - 1]
        for j in range(width - 1):
            total += weights[first + unit * width + j] * point[j]
        active = total / math.sqrt(1 + total * total)
        for i in range(size):
            out[i] += weights[first + field.units * (width + i) + unit] * active


@inner_vectorised
def _linearise(field: Field, weights: Array, point: Array, basis: Array, jacobian: Array, forcing: Array) -> None:
    """Write the field's slopes in the states and, if there is room, in the weights. `basis` is that of the point."""
    size, width, wanted = len(jacobian), len(point) + 1, forcing.shape[1] > 0
    for i in range(size):
        for j in range(size):
            jacobian[i, j] = 0.0
        for j in range(forcing.shape[1]):
            forcing[i, j] = 0.0
    for term in range(len(field.target)):
        target, whole = field.target[term], 1.0
        for place in range(field.factors.shape[1]):
            factor = field.factors[term, place]
            whole *= basis[0, factor]
            if factor and weights[term] != 0:
                others = weights[term]
                for other in range(field.factors.shape[1]):
                    others *= basis[0, field.factors[term, other]] if other != place else 1.0
                if field.variable[factor] < size:
                    jacobian[target, field.variable[factor]] += others * basis[1, factor]
                if wanted and field.parameter[factor] >= 0:
                    forcing[target, field.parameter[factor]] += others * basis[2, factor]
        if wanted:
            forcing[target, term] = whole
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
                forcing[i, place], forcing[i, row + width - 1] = total * inverse, steepness
                for j in range(width - 1):
                    forcing[i, row + j] = steepness * point[j]


@inner_vectorised
def premultiply(matrix: Array, target: Array, scratch: Array) -> None:
    """target ← matrix target."""
    for i in range(len(matrix)):
        for column in range(target.shape[1]):
            scratch[i, column] = 0.0
        for j in range(len(matrix)):
            entry = matrix[i, j]
            for column in range(target.shape[1]):
                scratch[i, column] += entry * target[j, column]
    for i in range(len(matrix)):
        for column in range(target.shape[1]):
            target[i, column] = scratch[i, column]


@inner_vectorised
def transform(matrix: Array, covariance: Array, scratch: Array) -> None:
    """covariance ← M covariance Mᵀ, where M is the leading square of the `matrix`."""
    premultiply(matrix, covariance, scratch)
    for i in range(len(matrix)):
        for j in range(i + 1):
            total = 0.0
            for k in range(len(matrix)):
                total += scratch[i, k] * matrix[j, k]
            covariance[i, j] = covariance[j, i] = total


@inner_vectorised
def _carry(room: Room, length: float, diffusion: Array) -> None:
    """Take the linearisation through a step, with its forcing and its noise acting in the middle."""
    half, size = room.half_step, len(room.jacobian)
    for i in range(size):
        for j in range(size):
            half[i, j] = 1.0 if i == j else 0.0
    for order in range(3, 0, -1):  # exp(J length / 2), by Horner's rule
        premultiply(room.jacobian, half, room.scratch)
        for i in range(size):
            for j in range(size):
                half[i, j] = half[i, j] * length / (2 * order) + (1.0 if i == j else 0.0)
    for side in range(2):
        premultiply(half, room.carried, room.scratch)
        transform(half, room.disturbance, room.scratch)
        for i in range(0 if side else size):
            room.disturbance[i, i] += length * diffusion[i] ** 2
            for column in range(room.forcing.shape[1]):
                room.carried[i, size + column] += length * room.forcing[i, column]


@inner_vectorised
def solve(
    field: Field, weights: Array, state: Array, length: float, longest: float, diffusion: Array, room: Room
) -> None:
    """Move the `state` on by a `length` of time under the drive in `room.point`, by classical Runge-Kutta steps.

    A step is halved while the field turns too much within it. If there is a `diffusion`, the room carries the
    linearisation along.
    """
    point, stages, size, linearised = room.point, room.stages, len(state), len(diffusion) > 0
    left = abs(length)
    step = left / max(math.ceil(left / longest - 1e-6), 1)
    while left > 1e-9 * longest:
        step = min(step, left)
        room.tally[0] += 1
        signed, change, turn = math.copysign(step, length), 0.0, 0.0
        for stage in range(3):
            for i in range(size):
                point[i] = state[i] + (signed / 2 * stages[stage - 1, i] if stage else 0.0)
            _slope(field, weights, point, room.basis, stages[stage])
        for i in range(size):
            change = max(change, abs(stages[1, i] - stages[0, i]))
            turn = max(turn, 2 * abs(stages[2, i] - stages[1, i]))
        rate = turn / (change + 1e-7 / step)
        if linearised:
            _linearise(field, weights, point, room.basis, room.jacobian, room.forcing)
            for i in range(size):
                for j in range(size):
                    rate = max(rate, step / 3 * math.sqrt(abs(room.jacobian[i, j] * room.jacobian[j, i])))
        if rate > LONGEST_TURN and step > FINEST * longest:
            step /= 2
            continue
        for i in range(size):
            point[i] = state[i] + signed * stages[2, i]
        _slope(field, weights, point, room.basis, stages[3])
        escaped = False
        for i in range(size):
            moved = state[i] + signed / 6 * (stages[0, i] + 2 * (stages[1, i] + stages[2, i]) + stages[3, i])
            escaped |= not abs(moved) < BLOWN_UP
            state[i] = moved if abs(moved) < BLOWN_UP else math.copysign(BLOWN_UP, state[i])
        if escaped:
            return
        if linearised:
            _carry(room, signed, diffusion)
        left -= step
        if rate < LONGEST_TURN / 3:
            step = min(2 * step, longest)


@vectorised
def _slopes(field: Field, weights: Array, points: Array, basis: Array, out: Array) -> None:
    for row in range(len(points)):
        _slope(field, weights, points[row], basis, out[row])


def slopes(field: Field, weights: Array, states: Array, drive: Array) -> Array:
    """The field (points, states) at `states` (points, states) under a `drive` (points, inputs)."""
    out = np.empty(states.shape)
    _slopes(field, weights, np.ascontiguousarray(np.hstack([states, drive])), np.zeros((3, len(field.kind))), out)
    return out
