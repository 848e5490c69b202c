"""Formulas as graphs of `Node`s, and the `Tape` of instructions to which they compile."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from latentdyn.models.fields import interpreter
from latentdyn.models.fields.interpreter import Operation

Array = np.ndarray
MOST_REGISTERS = 1_000_000  # times the points that are evaluated at once
LARGEST_WHOLE_POWER = 8  # that is taken by multiplying, which is several times faster


class Node:
    """The result of an `operation` on `operands`; or a constant with a `value`; or, without any of those, a variable.

    Arithmetic on nodes and numbers gives new nodes.
    """

    __slots__ = ("operands", "operation", "value")
    __array_ufunc__ = None  # So a NumPy number leaves the arithmetic to the node.

    def __init__(self, operation: Operation | None = None, *operands: "Node | float", value: float | None = None):
        self.operation = operation
        self.operands = tuple(map(as_node, operands))
        self.value = value

    def __add__(self, other: "Node | float") -> "Node":
        other = as_node(other)
        for first, second in ((other, self), (self, other)):
            if second.value == 0:
                return first
        for first, second in ((other, self), (self, other)):
            if first.operation is Operation.MULTIPLY:
                return Node(Operation.MULTIPLY_ADD, *first.operands, second)
        return Node(Operation.ADD, self, other)

    def __mul__(self, other: "Node | float") -> "Node":
        other = as_node(other)
        if 1 in (self.value, other.value):
            return other if self.value == 1 else self
        return Node(Operation.MULTIPLY, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: "Node | float") -> "Node":
        return Node(Operation.SUBTRACT, self, other)

    def __rsub__(self, other: float) -> "Node":
        return Node(Operation.SUBTRACT, other, self)

    def __neg__(self) -> "Node":
        return self * -1.0 if self.value is None else as_node(-self.value)

    def __truediv__(self, other: "Node | float") -> "Node":
        return Node(Operation.DIVIDE, self, other)

    def __abs__(self) -> "Node":
        return Node(Operation.ABS, self)

    def __pow__(self, other: "Node | float") -> "Node":
        power = as_node(other).value
        if power is not None and power in range(1, LARGEST_WHOLE_POWER + 1):
            return product([self] * int(power))
        return Node(Operation.POWER, self, other)

    def clipped(self, low: float = -math.inf, high: float = math.inf) -> "Node":
        """The value, held between two bounds."""
        above = Node(Operation.MAXIMUM, self, low) if math.isfinite(low) else self
        return Node(Operation.MINIMUM, above, high) if math.isfinite(high) else above


def as_node(value: Node | float) -> Node:
    """A node as it is, or a number as a constant."""
    return value if isinstance(value, Node) else Node(value=float(value))


def variables(count: int) -> list[Node]:
    """So many new variables."""
    return [Node() for _ in range(count)]


def total(terms: Iterable[Node | float]) -> Node:
    """The sum of some terms, which is 0 if there are none."""
    return functools.reduce(operator.add, terms, as_node(0.0))


def product(factors: Iterable[Node]) -> Node:
    """The product of some factors, which is 1 if there are none."""
    return functools.reduce(operator.mul, factors, as_node(1.0))


def _in_order(outputs: Sequence[Node]) -> Iterator[Node]:
    """Each node behind the outputs once, after its operands. A deep graph would overflow a recursive walk."""
    seen: set[Node] = set()
    waiting = [(node, False) for node in reversed(outputs)]
    while waiting:
        node, is_ready = waiting.pop()
        if is_ready:
            yield node
        elif node not in seen:
            seen.add(node)
            waiting.append((node, True))
            waiting.extend((operand, False) for operand in reversed(node.operands))


@dataclass(frozen=True, eq=False)
class Tape:
    """The instructions that compute some outputs. The first registers hold the variables.

    Attributes:
        code: (instructions, 5) as the `interpreter` takes it.
        registers: (registers,) before a run: the constants, and zeros for all else.
        outputs: (outputs,) their registers.
        used: The places of the variables on which any output depends.
    """

    code: Array
    registers: Array
    outputs: Array
    used: tuple[int, ...]

    @classmethod
    def of(cls, outputs: Sequence[Node], inputs: Sequence[Node]) -> "Tape":
        """The tape of a function of the variables `inputs`. Parts that are alike are computed once."""
        places = {variable: place for place, variable in enumerate(inputs)}
        registers = [0.0] * len(inputs)
        known: dict[tuple[float, ...], int] = {}  # by instruction or constant, the register of its result
        code = []
        used = []
        for node in _in_order(outputs):
            if node.operation is None and node.value is None:
                used.append(places[node])
                continue
            operands = [places[operand] for operand in node.operands]
            instruction = (node.operation, *operands, *operands[:1] * (3 - len(operands)))
            key: tuple = instruction if node.value is None else (node.value,)
            if key not in known:
                known[key] = len(registers)
                registers.append(node.value or 0.0)
                if node.value is None:
                    code.append((*instruction, known[key]))
            places[node] = known[key]
        return cls(
            code=np.array(code, np.uint32).reshape(-1, 5),
            registers=np.array(registers),
            outputs=np.array([places[output] for output in outputs], np.uint32),
            used=tuple(sorted(used)),
        )

    def follows(self, first: int, stop: int) -> Array:
        """Whether each register (registers,) depends on the variables from `first` up to `stop`."""
        following = set(range(first, stop))
        for _, *operands, result in self.code.tolist():
            if not following.isdisjoint(operands):
                following.add(result)
        return np.isin(np.arange(len(self.registers)), list(following))

    def __call__(self, values: Sequence[Array | float]) -> Array:
        """The outputs (..., outputs), given the `values` of the variables, which broadcast against each other."""

        def outputs(registers: Array) -> Array:
            interpreter.run_lanes(self.code, registers)
            return registers[self.outputs].T

        return self._by_points(outputs, values)

    def jacobians(self, values: Sequence[Array | float], first: int, stop: int) -> Array:
        """The derivatives (..., outputs, variables) in the variables from `first` up to `stop`."""

        def derivatives(registers: Array) -> Array:
            out = np.empty((registers.shape[1], len(self.outputs), stop - first))
            adjoints = np.empty((len(self.outputs), len(self.registers)))
            interpreter.jacobians(self.code, np.ascontiguousarray(registers.T), self.outputs, first, adjoints, out)
            return out

        return self._by_points(derivatives, values)

    def _by_points(self, job: Callable[[Array], Array], values: Sequence[Array | float]) -> Array:
        """What a `job` makes (points, ...) of the registers (registers, points), in the shape of the values."""
        shape = np.broadcast_shapes(*{np.shape(value) for value in values})
        if math.prod(shape) > max(MOST_REGISTERS // max(len(self.registers), 1), 1):
            axis = int(np.argmax(shape))
            halves = zip(*(np.array_split(np.broadcast_to(value, shape), 2, axis) for value in values))
            return np.concatenate([self._by_points(job, half) for half in halves], axis)
        registers = np.empty((len(self.registers), *shape))
        registers.T[...] = self.registers
        for place in self.used:
            registers[place] = values[place]
        result = job(registers.reshape(len(registers), math.prod(shape)))
        return result.reshape(shape + result.shape[1:])


def columns(table: Array) -> list[Array]:
    """The values (...) of each variable, from a table (..., variables)."""
    return [table[..., place] for place in range(table.shape[-1])]


@dataclass(frozen=True, eq=False)
class TapeField:
    """A vector field. The variables of its `tape` are the time, the states, the drive and the `parameters`."""

    tape: Tape
    parameters: Array

    def __call__(self, time: Array, states: Array, drive: Array) -> Array:
        """The rates (points, states), from times (points,), states (points, states) and the drive (points, columns)."""
        return self.tape([time, *columns(states), *columns(drive), *self.parameters])
