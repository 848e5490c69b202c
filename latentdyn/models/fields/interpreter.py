"""The compiled interpreter of tapes. A tape is data and not code, so one compilation serves all equations.

`code` (instructions, 5) holds in each row an `Operation`, the registers of its three operands, and the register of its
result. An operation that takes fewer operands ignores the others.
"""

import math
from enum import IntEnum

import numpy as np

from latentdyn.compilation import compiled, inner

Array = np.ndarray


class Operation(IntEnum):
    """What an instruction does with its operands a, b and c. Most have the names of NumPy's functions."""

    MULTIPLY_ADD = 0  # a b + c
    MULTIPLY = 1
    ADD = 2
    SUBTRACT = 3
    DIVIDE = 4
    POWER = 5
    MINIMUM = 6
    MAXIMUM = 7
    BLEND = 8  # b where a is 1, c where it is 0, and on the line through those elsewhere
    EXP = 9
    LOG = 10
    LOG10 = 11
    LOG1P = 12
    SQRT = 13
    SIN = 14
    COS = 15
    TAN = 16
    SINH = 17
    COSH = 18
    TANH = 19
    ARCSIN = 20
    ARCCOS = 21
    ARCTAN = 22
    ABS = 23
    IS_ZERO = 24
    IS_POSITIVE = 25
    FLOOR = 26


SWITCHES = (Operation.IS_POSITIVE, Operation.FLOOR)  # Their results jump, so a solver must find out when.


@inner
def applied(operation: int, a: float, b: float, c: float) -> float:
    """The result of one instruction."""
    if operation == Operation.MULTIPLY_ADD:
        return a * b + c
    if operation == Operation.MULTIPLY:
        return a * b
    if operation == Operation.ADD:
        return a + b
    if operation == Operation.SUBTRACT:
        return a - b
    if operation == Operation.DIVIDE:
        return a / b
    if operation == Operation.POWER:
        return a**b
    if operation == Operation.MINIMUM:
        return a if a < b or math.isnan(a) else b
    if operation == Operation.MAXIMUM:
        return a if a > b or math.isnan(a) else b
    if operation == Operation.BLEND:
        return b if a == 1 else c if a == 0 else c + a * (b - c)
    if operation == Operation.EXP:
        return math.exp(a)
    if operation == Operation.LOG:
        return math.log(a)
    if operation == Operation.LOG10:
        return math.log10(a)
    if operation == Operation.LOG1P:
        return math.log1p(a)
    if operation == Operation.SQRT:
        return math.sqrt(a)
    if operation == Operation.SIN:
        return math.sin(a)
    if operation == Operation.COS:
        return math.cos(a)
    if operation == Operation.TAN:
        return math.tan(a)
    if operation == Operation.SINH:
        return math.sinh(a)
    if operation == Operation.COSH:
        return math.cosh(a)
    if operation == Operation.TANH:
        return math.tanh(a)
    if operation == Operation.ARCSIN:
        return math.asin(a)
    if operation == Operation.ARCCOS:
        return math.acos(a)
    if operation == Operation.ARCTAN:
        return math.atan(a)
    if operation == Operation.ABS:
        return abs(a)
    if operation == Operation.IS_ZERO:
        return 1.0 if a == 0 else 0.0
    if operation == Operation.IS_POSITIVE:
        return 1.0 if a > 0 else 0.0
    return np.floor(a)


@inner
def _derivatives(operation: int, a: float, b: float, c: float, result: float) -> tuple[float, float, float]:
    """The derivatives of an instruction's `result` in its three operands."""
    if operation == Operation.MULTIPLY_ADD:
        return b, a, 1.0
    if operation == Operation.MULTIPLY:
        return b, a, 0.0
    if operation == Operation.ADD:
        return 1.0, 1.0, 0.0
    if operation == Operation.SUBTRACT:
        return 1.0, -1.0, 0.0
    if operation == Operation.DIVIDE:
        return 1 / b, -result / b, 0.0
    if operation == Operation.POWER:
        return b * a ** (b - 1), result * math.log(a) if a > 0 else 0.0, 0.0
    if operation == Operation.MINIMUM or operation == Operation.MAXIMUM:
        return (1.0, 0.0, 0.0) if result == a else (0.0, 1.0, 0.0)
    if operation == Operation.BLEND:
        return b - c if math.isfinite(b - c) else 0.0, a, 1 - a
    return _derivative(operation, a, result), 0.0, 0.0


@inner
def _derivative(operation: int, a: float, result: float) -> float:
    """The derivative of a function of one operand. A jump has none, and gets 0."""
    if operation == Operation.EXP:
        return result
    if operation == Operation.LOG:
        return 1 / a
    if operation == Operation.LOG10:
        return 1 / (a * math.log(10))
    if operation == Operation.LOG1P:
        return 1 / (1 + a)
    if operation == Operation.SQRT:
        return 0.5 / result
    if operation == Operation.SIN:
        return math.cos(a)
    if operation == Operation.COS:
        return -math.sin(a)
    if operation == Operation.TAN:
        return 1 + result * result
    if operation == Operation.SINH:
        return math.cosh(a)
    if operation == Operation.COSH:
        return math.sinh(a)
    if operation == Operation.TANH:
        return 1 - result * result
    if operation == Operation.ARCSIN:
        return 1 / math.sqrt(1 - a * a)
    if operation == Operation.ARCCOS:
        return -1 / math.sqrt(1 - a * a)
    if operation == Operation.ARCTAN:
        return 1 / (1 + a * a)
    if operation == Operation.ABS:
        return math.copysign(1.0, a)
    return 0.0


@inner
def run(code: Array, registers: Array) -> None:
    """Run the code on the `registers` (registers,) of one point."""
    for row in range(len(code)):
        operation = code[row, 0]
        a = registers[code[row, 1]]
        b = registers[code[row, 2]]
        c = registers[code[row, 3]]
        if operation == Operation.MULTIPLY_ADD:  # Nearly all instructions are these two, which need no call.
            registers[code[row, 4]] = a * b + c
        elif operation == Operation.MULTIPLY:
            registers[code[row, 4]] = a * b
        else:
            registers[code[row, 4]] = applied(operation, a, b, c)


@compiled
def run_lanes(code: Array, registers: Array) -> None:
    """Run the code on the `registers` (registers, lanes) of many points, each instruction across all of them."""
    lanes = registers.shape[1]
    for row in range(len(code)):
        operation = code[row, 0]
        a = code[row, 1]
        b = code[row, 2]
        c = code[row, 3]
        result = code[row, 4]
        if operation == Operation.MULTIPLY_ADD:
            for lane in range(lanes):
                registers[result, lane] = registers[a, lane] * registers[b, lane] + registers[c, lane]
        elif operation == Operation.MULTIPLY:
            for lane in range(lanes):
                registers[result, lane] = registers[a, lane] * registers[b, lane]
        elif operation == Operation.ADD:
            for lane in range(lanes):
                registers[result, lane] = registers[a, lane] + registers[b, lane]
        elif operation == Operation.SUBTRACT:
            for lane in range(lanes):
                registers[result, lane] = registers[a, lane] - registers[b, lane]
        elif operation == Operation.DIVIDE:
            for lane in range(lanes):
                registers[result, lane] = registers[a, lane] / registers[b, lane]
        else:
            for lane in range(lanes):
                registers[result, lane] = applied(operation, registers[a, lane], registers[b, lane], registers[c, lane])


@inner
def differentiate(code: Array, registers: Array, outputs: Array, adjoints: Array) -> None:
    """Write the `adjoints` (outputs, registers): the derivative of each output in each register, by reverse mode.

    The code must just have run on the `registers` (registers,).
    """
    for output in range(len(outputs)):
        for register in range(adjoints.shape[1]):
            adjoints[output, register] = 0.0
        adjoints[output, outputs[output]] = 1.0
    for row in range(len(code) - 1, -1, -1):
        operation = code[row, 0]
        a = code[row, 1]
        b = code[row, 2]
        c = code[row, 3]
        result = code[row, 4]
        if operation == Operation.MULTIPLY_ADD:
            by_a = registers[b]
            by_b = registers[a]
            by_c = 1.0
        else:
            by_a, by_b, by_c = _derivatives(operation, registers[a], registers[b], registers[c], registers[result])
        for output in range(len(outputs)):
            adjoint = adjoints[output, result]
            if adjoint != 0:  # A branch that was not taken may hold NaN.
                adjoints[output, a] += adjoint * by_a
                adjoints[output, b] += adjoint * by_b
                adjoints[output, c] += adjoint * by_c


@compiled
def jacobians(code: Array, points: Array, outputs: Array, first: int, adjoints: Array, out: Array) -> None:
    """Write the derivatives `out` (points, outputs, variables) in the variables from the register `first` on.

    `points` (points, registers) holds the registers of each point. An infinite derivative counts as 0.
    """
    for point in range(len(points)):
        run(code, points[point])
        differentiate(code, points[point], outputs, adjoints)
        for output in range(len(outputs)):
            for variable in range(out.shape[2]):
                derivative = adjoints[output, first + variable]
                out[point, output, variable] = derivative if math.isfinite(derivative) else 0.0
