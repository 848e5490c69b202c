"""Equations as text. They are parsed into trees of a few allowed kinds of node, and never run as Python."""

import ast
import graphlib
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from latentdyn.errors import DataError
from latentdyn.io.text import identifier, printable

MOST_CHARACTERS, LONGEST_LINE, DEEPEST = 20_000, 2000, 120
ONE_ARGUMENT = "exp log log10 log1p sqrt sin cos tan sinh cosh tanh arcsin arccos arctan abs sign floor"
ARGUMENTS = dict.fromkeys(ONE_ARGUMENT.split(), 1) | {"minimum": 2, "maximum": 2, "min": 2, "max": 2, "where": 3}
BUILT_IN = ("t", "pi")
OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.Mod, ast.USub, ast.UAdd, ast.And, ast.Or, ast.Not)
ALLOWED = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.Name, ast.Constant, ast.Load)
COMPARISONS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.BitAnd, ast.BitOr)
LEFT_SIDES = {
    "rate": re.compile(r"d\s*(\w+)\s*/\s*dt|(\w+)\s*'"),
    "start": re.compile(r"(\w+)\s*\(\s*0\s*\)"),
    "name": re.compile(r"(\w+)"),
}


class Expression(NamedTuple):
    """The right side of the equation on a `line`."""

    line: int
    tree: ast.expr

    @property
    def names(self) -> list[str]:
        """Those that it reads."""
        functions = {node.func for node in ast.walk(self.tree) if isinstance(node, ast.Call)}
        return [node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name) and node not in functions]

    @property
    def number(self) -> float | None:
        """Its value, if it is a plain number."""
        inner = self.tree.operand if isinstance(self.tree, ast.UnaryOp) else self.tree
        signed = inner is self.tree or not isinstance(self.tree.op, ast.Not)  # type: ignore[attr-defined]
        return float(ast.literal_eval(self.tree)) if isinstance(inner, ast.Constant) and signed else None


def refusal(line: int, fault: str) -> DataError:
    """The error for a line of the equations."""
    return DataError(f"line {line} of the equations: {printable(fault)}")


@dataclass(frozen=True)
class Text:
    """By state its `rates` and its `starts`; `parameters` with their starting values; and `named` expressions.

    A named expression comes after those that it reads.
    """

    rates: dict[str, Expression]
    starts: dict[str, Expression]
    parameters: dict[str, float]
    named: dict[str, Expression]

    @classmethod
    def parsed(cls, text: str | Mapping[str, str]) -> "Text":
        """From lines, or from the rates of change by state."""
        if isinstance(text, Mapping):
            text = "\n".join(f"d {identifier(str(name))}/dt = {rate}" for name, rate in text.items())
        if len(text) > MOST_CHARACTERS:
            line = text[:MOST_CHARACTERS].count("\n") + 1
            raise refusal(line, f"the text passes its limit of {MOST_CHARACTERS:,} characters; write a torch module")
        found: dict[str, dict[str, Expression]] = {kind: {} for kind in LEFT_SIDES}
        for line, content in enumerate(unicodedata.normalize("NFKC", text).splitlines(), 1):
            for statement in filter(str.strip, content.partition("#")[0].split(";")):
                kind, name, expression = _statement(line, statement)
                if name in found[kind] or (kind != "start" and name in found["rate"] | found["name"]):
                    raise refusal(line, f"{name!r} is defined twice; keep one, or give a start as {name}(0) = ...")
                found[kind][name] = expression
        if not found["rate"]:
            raise refusal(1, "no line is an equation; write one for each state, such as 'd x/dt = -rate * x'")
        for name, start in found["start"].items():
            if name not in found["rate"] or (start.number is None and not isinstance(start.tree, ast.Name)):
                raise refusal(start.line, f"{name}(0) must give a state's start: a number, a parameter or a column")
        parameters = {name: value.number for name, value in found["name"].items() if value.number is not None}
        named = _in_order({name: value for name, value in found["name"].items() if name not in parameters})
        return cls(found["rate"], found["start"], parameters, named)

    def needed(self, expressions: Iterable[Expression]) -> dict[str, Expression]:
        """The named expressions that these read, at first hand or not."""
        wanted = {name for expression in expressions for name in expression.names}
        for name in reversed(self.named):
            wanted.update(self.named[name].names if name in wanted else ())
        return {name: expression for name, expression in self.named.items() if name in wanted}

    def outside(self, expressions: Collection[Expression] | None = None) -> dict[str, int]:
        """The names that the `expressions`, by default all, read and the text does not define; each with a line."""
        expressions = [*self.rates.values(), *self.named.values()] if expressions is None else expressions
        own = {*self.rates, *self.parameters, *self.named, *BUILT_IN}
        parts = [*expressions, *self.needed(expressions).values()]
        return {name: part.line for part in reversed(parts) for name in part.names if name not in own}


def _statement(line: int, statement: str) -> tuple[str, str, Expression]:
    """The kind of a statement, the name that it defines, and its right side."""
    if len(statement) > LONGEST_LINE:
        raise refusal(line, f"it passes the limit of {LONGEST_LINE:,} characters; give names to its parts")
    left, equals, right = (part.strip() for part in statement.partition("="))
    matches = ((kind, match) for kind, pattern in LEFT_SIDES.items() if (match := pattern.fullmatch(left)))
    kind, match = next(matches, ("", None))
    if not (match and equals):
        raise refusal(line, f"{statement.strip()[:60]!r} is none of 'd x/dt = ...', 'x(0) = ...' and 'name = ...'")
    if (name := match[match.lastindex or 1]) in BUILT_IN or identifier(name) != name:
        raise refusal(line, f"{name!r} cannot be defined; choose another name")
    try:
        tree = ast.parse(right.replace("^", "**").replace("\u2212", "-"), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        fault = getattr(error, "msg", "it is nested too deeply")
        raise refusal(line, f"cannot read {right[:60]!r} ({fault}); check its brackets, operators and names") from None
    _check(line, tree, 0)
    return kind, name, Expression(line, tree)


def _check(line: int, node: ast.AST, depth: int) -> None:
    if depth > DEEPEST:
        raise refusal(line, f"it is nested over {DEEPEST} deep; give names to its parts")
    if isinstance(node, ast.Call):
        name = node.func.id if isinstance(node.func, ast.Name) else getattr(node.func, "attr", "this")
        if name not in ARGUMENTS or not isinstance(node.func, ast.Name):
            raise refusal(line, f"cannot call {name!r}; write * to multiply, or use one of {', '.join(ARGUMENTS)}")
        if len(node.args) != ARGUMENTS[name]:
            raise refusal(line, f"{name} takes {ARGUMENTS[name]} arguments, not {len(node.args)}")
    if isinstance(node, ast.Constant) and not (isinstance(node.value, int | float) and abs(node.value) < 1e308):
        raise refusal(line, f"{str(node.value)[:30]!r} is no finite number")
    if not isinstance(node, ALLOWED + OPERATORS + COMPARISONS):
        raise refusal(line, f"it holds Python's {type(node).__name__}; use only arithmetic, comparisons and functions")
    for child in ast.iter_child_nodes(node):
        _check(line, child, depth + 1)


def _in_order(named: dict[str, Expression]) -> dict[str, Expression]:
    try:
        order = list(graphlib.TopologicalSorter({name: part.names for name, part in named.items()}).static_order())
    except graphlib.CycleError as error:
        name = error.args[1][0]
        raise refusal(named[name].line, f"{name!r} is defined by itself; for a state write d {name}/dt") from None
    return {name: named[name] for name in order if name in named}
