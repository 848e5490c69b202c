"""From the tree of an expression to the `Node`s of a tape."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from latentdyn.models.fields import expression
from latentdyn.models.fields.interpreter import Operation
from latentdyn.models.fields.tape import Node, Tape, as_node

ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Mod: lambda a, b: a - b * Node(Operation.FLOOR, a / b),
}
RAMP = 1e-6  # the width of a softened comparison, relative to what it compares
RAMP_AT_ZERO = 1e-3  # the least size that is compared, relative to the typical one


@dataclass(frozen=True, eq=False)
class Scope:
    """The meanings of the `names`, and of each call `at_a_time` by its text. What is true is 1, and what is false is 0.

    A scope may have a `typical` twin, in which the states have typical values. A comparison of the names that are
    `moving` is then softened: it passes from 0 to 1 along a very narrow ramp. Without that, a state that both sides
    push to a threshold, as a thermostat does, would make the solver switch for ever. On the ramp it slides along the
    threshold, which is Filippov's solution. At equality the result is exact.
    """

    names: dict[str, Node]
    at_a_time: Mapping[str, Node] = field(default_factory=dict)
    typical: "Scope | None" = None
    moving: set[str] = field(default_factory=set)
    _lowered: dict[ast.expr, Node] = field(default_factory=dict)
    _truths: set[Node] = field(default_factory=set)

    def define(self, name: str, tree: ast.expr) -> None:
        """Give a name to an expression."""
        self.names[name] = self.node(tree)
        if self.typical is not None:
            self.typical.define(name, tree)
            if self.moving.intersection(expression.names(tree)):
                self.moving.add(name)

    def node(self, tree: ast.expr) -> Node:
        """The value of a tree. Each part is lowered once, however many comparisons read it."""
        if tree not in self._lowered:
            self._lowered[tree] = self._new_node(tree)
        return self._lowered[tree]

    def _new_node(self, tree: ast.expr) -> Node:
        match tree:
            case ast.Constant(value=int() | float() as value):
                return as_node(value)
            case ast.Name(id=name):
                return as_node(math.pi) if name == "pi" else self.names[name]
            case ast.UnaryOp(op=ast.Not()):
                return self._as_truth(1 - self._truth(tree.operand))
            case ast.UnaryOp():
                return -self.node(tree.operand) if isinstance(tree.op, ast.USub) else self.node(tree.operand)
            case ast.BinOp():
                left = self.node(tree.left)
                right = self.node(tree.right)
                result = ARITHMETIC[type(tree.op)](left, right)
                is_both = isinstance(tree.op, ast.Mult) and {left, right} <= self._truths
                return self._as_truth(result) if is_both else result
            case ast.BoolOp():
                joined = operator.mul if isinstance(tree.op, ast.And) else lambda a, b: a + b - a * b
                return self._as_truth(functools.reduce(joined, map(self._truth, tree.values)))
            case ast.Compare():
                links = map(self._compared, tree.ops, [tree.left, *tree.comparators], tree.comparators)
                return self._as_truth(functools.reduce(operator.mul, links))
            case ast.IfExp():
                return Node(Operation.BLEND, self._truth(tree.test), self.node(tree.body), self.node(tree.orelse))
            case ast.Call() if expression.called(tree) in expression.ARGUMENTS:
                return self._function(expression.called(tree), *tree.args)
        return self.at_a_time[expression.spelled(tree)]

    def _function(self, name: str, first: ast.expr, *others: ast.expr) -> Node:
        if name == "fixed":
            return self.node(first)
        if name == "where":
            return Node(Operation.BLEND, self._truth(first), *map(self.node, others))
        if name == "sign":
            return self._exceeds(first, ast.Constant(0)) - self._exceeds(ast.Constant(0), first)
        return Node(Operation[name.upper()], self.node(first), *map(self.node, others))

    def _as_truth(self, node: Node) -> Node:
        self._truths.add(node)
        return node

    def _truth(self, tree: ast.expr) -> Node:
        """Whether a value is true, as any but 0 is."""
        node = self.node(tree)
        return node if node in self._truths else 1 - Node(Operation.IS_ZERO, node)

    def _compared(self, comparison: ast.cmpop, left: ast.expr, right: ast.expr) -> Node:
        results: dict[type, Callable[[], Node]] = {
            ast.Gt: lambda: self._exceeds(left, right),
            ast.Lt: lambda: self._exceeds(right, left),
            ast.GtE: lambda: 1 - self._exceeds(right, left),
            ast.LtE: lambda: 1 - self._exceeds(left, right),
            ast.Eq: lambda: Node(Operation.IS_ZERO, self.node(left) - self.node(right)),
            ast.NotEq: lambda: 1 - Node(Operation.IS_ZERO, self.node(left) - self.node(right)),
        }
        return results[type(comparison)]()

    def _exceeds(self, left: ast.expr, right: ast.expr) -> Node:
        """Whether the left side is the larger."""
        excess = self.node(left) - self.node(right)
        is_larger = Node(Operation.IS_POSITIVE, excess)
        if self.typical is None or not self.moving.intersection([*expression.names(left), *expression.names(right)]):
            return is_larger
        typical = abs(self.typical.node(left)) + abs(self.typical.node(right))
        typical = Node(Operation.BLEND, Node(Operation.IS_POSITIVE, typical), typical, 1.0)  # It may be 0 or NaN.
        share = excess / (RAMP * (abs(self.node(left)) + abs(self.node(right)) + RAMP_AT_ZERO * typical))
        ramp = Node(Operation.BLEND, Node(Operation.IS_POSITIVE, share - 1), 1.0, share)
        return Node(Operation.BLEND, is_larger, ramp, 0.0)


def value_of(tree: ast.expr) -> float:
    """The value of an expression that reads no name."""
    node = Scope({}).node(tree)
    return float(Tape.of([node], [])([])[0]) if node.value is None else node.value
