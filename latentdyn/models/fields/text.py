"""Equations as text: their statements, and what each defines."""

import ast
import dataclasses
import graphlib
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from latentdyn.errors import DataError
from latentdyn.models.fields import expression
from latentdyn.models.fields.expression import NO_DELAYS, refusal
from latentdyn.models.fields.lowering import value_of

MOST_CHARACTERS = 100_000  # of a text; a longer one is some other file
LONGEST_LINE = 10_000  # in characters; Python's parser recurses on a longer one
BUILT_IN = ("t", "pi")
AT_ZERO = "0"  # as in x(0)
AT_FIRST_ROW = "start"  # as in x(start)
RATE_OF_STATE = re.compile(r"d\s*(\w+)\s*/\s*dt|(\w+)\s*'")
START = re.compile(r"(\w+)\s*\(\s*(0|0\.0*|start)\s*\)")
PLAIN_NAME = re.compile(r"\w+")
RESET = re.compile(
    r"(?i:when|whenever|if|at|on|event|reset)\b.|\w+\s*\(.*\)\s*=|\w+\s*[-+*/:]=|.*(->|=>|<-).*\b\w+\s*="
)
SECOND_ORDER = re.compile(r"\w+\s*(''|\")|d\W*2")
SBML = re.compile(r"\s*<(\?xml|sbml|!--)|[^=\n]*\.(?i:xml|sbml)\s*$")
NO_RESETS = (
    "resets and events, which set a state anew, are not supported; give a sudden addition as a dose in impulses=, "
    "switch a rate with where(...), or begin a new series there"
)
NO_SBML = "SBML files are not read; give the equations themselves as text, such as 'd x/dt = -rate * x; rate = 1'"


class Expression(NamedTuple):
    """The right side of the statement on a `line`."""

    line: int
    tree: ast.expr

    @property
    def names(self) -> list[str]:
        """Those that it reads."""
        return expression.names(self.tree)


@dataclass(frozen=True, eq=False)
class Text:
    """What the statements define.

    Attributes:
        rates: By state. `open_rates` names those that have `...` for terms to be found, which is left out here.
        starts: By state. Those of the states `at_zero` hold at time 0, and the others at each series' first row.
        parameters: Their starting values.
        named: Expressions, each after those that it reads.
    """

    rates: dict[str, Expression]
    starts: dict[str, Expression]
    parameters: dict[str, float]
    named: dict[str, Expression]
    at_zero: tuple[str, ...] = ()
    open_rates: tuple[str, ...] = ()

    @classmethod
    def parsed(cls, source: str) -> "Text":
        """From the user's text, once it is sure that each statement has a meaning."""
        found = statements(source)
        if not found.rates:
            raise refusal(1, "no line is an equation; write one for each state, such as 'd x/dt = -rate * x'")
        for name, start in found.starts.items():
            if name not in found.rates:
                raise refusal(start.line, f"{name!r} has a start, but is no state; add 'd {name}/dt = ...'")
        for line, rate in found.rates.values():
            if isinstance(rate, ast.Compare) and any(map(expression.is_arithmetic, [rate.left, *rate.comparators])):
                raise refusal(line, "the whole rate is a comparison, and so 0 or 1; bracket it, as in flow*(t > 2)")
        parameters = {name: _value(part) for name, part in found.named.items() if _is_number(part.tree)}
        rates = {name: Expression(line, _known_part(tree)) for name, (line, tree) in found.rates.items()}
        named = {name: part for name, part in found.named.items() if name not in parameters}
        text = cls(
            rates={name: _without_plain_times(part, parameters) for name, part in rates.items()},
            starts={name: _with_starts_spelled(part, rates) for name, part in found.starts.items()},
            parameters=parameters,
            named=_in_order({name: _without_plain_times(part, parameters) for name, part in named.items()}),
            at_zero=tuple(found.at_zero),
            open_rates=tuple(name for name, rate in rates.items() if rate.tree is not found.rates[name].tree),
        )
        for part in (*text.rates.values(), *text.named.values(), *text.starts.values()):
            text._check_signs(part)
        for part in (*text.rates.values(), *text.named.values()):
            text._check_delays(part)
        text.starts_in_order()
        return text

    def __str__(self) -> str:
        """The text that parses to the same equations."""
        lines = [*self.equations(), *(f"{name} = {value!r}" for name, value in self.parameters.items())]
        return "\n".join(lines)

    def equations(self) -> Iterator[str]:
        """The statements, but for those of the parameters."""
        for name, rate in self.rates.items():
            yield f"d {name}/dt = {expression.spelled(rate.tree)}" + (" + ..." if name in self.open_rates else "")
        for name, part in self.named.items():
            yield f"{name} = {expression.spelled(part.tree)}"
        for name, start in self.starts.items():
            yield f"{name}({AT_ZERO if name in self.at_zero else AT_FIRST_ROW}) = {expression.spelled(start.tree)}"

    def needed(self, expressions: Iterable[Expression]) -> dict[str, Expression]:
        """The named expressions that these read, at first hand or not."""
        wanted = {name for part in expressions for name in part.names}
        for name in reversed(self.named):
            wanted.update(self.named[name].names if name in wanted else ())
        return {name: part for name, part in self.named.items() if name in wanted}

    def columns_of(self, expressions: Iterable[Expression]) -> dict[str, int]:
        """The names that these read, at first hand or not, and the text does not define; each with a line."""
        parts = list(expressions)
        own = {*self.rates, *self.parameters, *self.named, *BUILT_IN}
        parts += self.needed(parts).values()
        return {name: part.line for part in reversed(parts) for name in part.names if name not in own}

    @cached_property
    def varying(self) -> set[str]:
        """The time, the states, and the named expressions that follow those."""
        varying = {"t", *self.rates}
        for name, part in self.named.items():
            if varying.intersection(part.names) or expression.calls_at_a_time(part.tree):
                varying.add(name)
        return varying

    @cached_property
    def named_in_starts(self) -> dict[str, Expression]:
        """The named expressions that the starts read. There, a name that varies can only mean its column."""
        constant = {name: part for name, part in self.named.items() if name not in self.varying}
        return dataclasses.replace(self, named=constant).needed(self.starts.values())

    @cached_property
    def columns_of_starts(self) -> dict[str, int]:
        """The names in the starts that mean a column, each with a line."""
        found: dict[str, int] = {}
        own = {*self.parameters, *self.named_in_starts, "pi"}
        for line, tree in (*self.starts.values(), *self.named_in_starts.values()):
            bare = Counter(expression.names(tree)) - Counter(map(expression.called, expression.calls_at_a_time(tree)))
            found |= {name: line for name in bare if name not in own}
        return found

    @cached_property
    def delays(self) -> dict[str, tuple[str, Expression]]:
        """By its text, each input after a dead time: the input's name, and the dead time."""
        parts = (*self.rates.values(), *self.named.values())
        return {
            expression.spelled(call): (expression.called(call), Expression(part.line, _dead_time(part.line, call)))
            for part in parts
            for call in expression.calls_at_a_time(part.tree)
        }

    def starts_in_order(self) -> list[str]:
        """The states that have a start, each after those whose starts it reads."""
        read = {name: map(expression.called, expression.calls_at_a_time(at.tree)) for name, at in self.starts.items()}
        try:
            return [name for name in graphlib.TopologicalSorter(read).static_order() if name in self.starts]
        except graphlib.CycleError as error:
            name = error.args[1][0]
            raise refusal(self.starts[name].line, f"the start of {name!r} is defined by itself") from None

    def _check_signs(self, part: Expression) -> None:
        for node in ast.walk(part.tree):
            if _is_ellipsis(node):
                raise refusal(part.line, "'...' stands for terms of a rate; add it once, as in 'd x/dt = -k*x + ...'")
            if isinstance(node, ast.Call) and expression.called(node) == "fixed" and not _is_number(node.args[0]):
                raise refusal(part.line, "fixed takes a number, as in 'gravity = fixed(9.81)'")
            if isinstance(node, ast.Compare) and any(isinstance(sign, ast.Eq | ast.NotEq) for sign in node.ops):
                sides = [side.id for side in (node.left, *node.comparators) if isinstance(side, ast.Name)]
                if moving := [name for name in sides if name == "t" or name in self.rates]:
                    fault = f"{moving[0]!r} equals a value for an instant only, which moves no state"
                    raise refusal(part.line, f"{fault}; compare with < or >, or give a dose in impulses=")

    def _check_delays(self, part: Expression) -> None:
        for call in expression.calls_at_a_time(part.tree):
            name = expression.called(call)
            lag = Expression(part.line, _dead_time(part.line, call))
            if name in self.parameters or name in BUILT_IN:
                raise expression.cannot_call(part.line, name)
            if name in self.rates or name in self.named:
                raise refusal(part.line, NO_DELAYS)
            if self.varying.intersection(lag.names) or expression.calls_at_a_time(lag.tree):
                raise refusal(part.line, f"the dead time of {name!r} must be constant, such as a parameter")


class Statements(NamedTuple):
    """The right sides by the name on the left, and the states whose starts are `at_zero`."""

    rates: dict[str, Expression]
    starts: dict[str, Expression]
    named: dict[str, Expression]
    at_zero: list[str]


def statements(source: str) -> Statements:
    """The statements of a text, each checked by itself."""
    if SBML.match(source):
        raise DataError(NO_SBML)
    if len(source) > MOST_CHARACTERS:
        line = source[:MOST_CHARACTERS].count("\n") + 1
        raise refusal(line, f"the text passes its limit of {MOST_CHARACTERS:,} characters; shorten it")
    found = Statements({}, {}, {}, [])
    for line, content in enumerate(source.splitlines(), 1):
        for statement in filter(str.strip, expression.in_plain_signs(line, content.partition("#")[0]).split(";")):
            _add(found, line, statement.strip())
    return found


def _add(found: Statements, line: int, statement: str) -> None:
    if len(statement) > LONGEST_LINE:
        raise refusal(line, f"it passes the limit of {LONGEST_LINE:,} characters; give names to its parts")
    left, equals, right = (part.strip() for part in statement.partition("="))
    if equals and (match := RATE_OF_STATE.fullmatch(left)):
        name = match[1] or match[2]
        group = found.rates
    elif equals and (match := START.fullmatch(left)):
        name = match[1]
        group = found.starts
        found.at_zero.extend([name] if match[2] != AT_FIRST_ROW else [])
    elif equals and PLAIN_NAME.fullmatch(left):
        name = left
        group = found.named
    else:
        raise refusal(line, _why_unread(statement))
    if name in BUILT_IN + expression.LOGIC or not name.isidentifier():
        raise refusal(line, f"{name!r} cannot be defined; choose another name")
    part = Expression(line, expression.parsed(line, right))
    if name in group or (group is not found.starts and name in found.rates | found.named):
        if name in found.rates and group is found.named and name in part.names:
            raise refusal(line, NO_RESETS)
        raise refusal(line, f"{name!r} is defined twice; keep one, or give a start as {name}(0) = ...")
    group[name] = part


def _why_unread(statement: str) -> str:
    fault = f"{statement[:60]!r} is none of 'd x/dt = ...', 'x(0) = ...', 'x(start) = ...' and 'name = ...'"
    if SECOND_ORDER.match(statement):
        return f"{fault}; write a second derivative as two states: x' = v; v' = ..."
    return f"{fault}; {NO_RESETS}" if RESET.match(statement[:200]) else fault


def _is_number(tree: ast.expr) -> bool:
    """Whether an expression is arithmetic on numbers alone, and so the starting value of a parameter."""
    is_fixed = any(isinstance(node, ast.Call) and expression.called(node) == "fixed" for node in ast.walk(tree))
    return set(expression.names(tree)) <= {"pi"} and not is_fixed and not any(map(_is_ellipsis, ast.walk(tree)))


def _value(part: Expression) -> float:
    if not math.isfinite(value := value_of(part.tree)):
        raise refusal(part.line, f"{expression.spelled(part.tree)[:30]!r} is no finite number")
    return value


def _is_ellipsis(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and node.value is ...


def _known_part(rate: ast.expr) -> ast.expr:
    """A rate without its term `...`; or the very same tree, unless it has just one."""
    terms = list(expression.terms(rate))
    known = [(sign, term) for sign, term in terms if not _is_ellipsis(term)]
    return expression.summed(known) if len(known) == len(terms) - 1 else rate


def _without_plain_times(part: Expression, parameters: Mapping[str, float]) -> Expression:
    """The expression with x for x(t)."""

    def plain(node: ast.expr) -> ast.expr | None:
        if not isinstance(node, ast.Call) or expression.called(node) in {*expression.ARGUMENTS, *parameters, *BUILT_IN}:
            return None
        return node.func if expression.spelled(node.args[0]) == "t" else None

    return part._replace(tree=expression.replaced(part.tree, plain))


def _with_starts_spelled(part: Expression, states: Mapping[str, Expression]) -> Expression:
    """A start, in which that of another state is always spelled x(0)."""

    def at_start(node: ast.expr) -> ast.expr | None:
        if not isinstance(node, ast.Call) or expression.called(node) in expression.ARGUMENTS:
            return None
        if expression.called(node) not in states or not START.fullmatch(expression.spelled(node)):
            raise expression.cannot_call(part.line, expression.called(node))
        return ast.Call(node.func, [ast.Constant(0)], [])

    return part._replace(tree=expression.replaced(part.tree, at_start))


def _dead_time(line: int, call: ast.Call) -> ast.expr:
    """The lag of a call such as u(t - lag)."""
    terms = list(expression.terms(call.args[0]))
    others = [(-sign, term) for sign, term in terms if (sign, expression.spelled(term)) != (1, "t")]
    if len(others) != len(terms) - 1:
        raise expression.cannot_call(line, expression.called(call))
    return expression.summed(others)


def _in_order(named: dict[str, Expression]) -> dict[str, Expression]:
    try:
        order = list(graphlib.TopologicalSorter({name: part.names for name, part in named.items()}).static_order())
    except graphlib.CycleError as error:
        name = error.args[1][0]
        raise refusal(named[name].line, f"{name!r} is defined by itself; for a state write d {name}/dt") from None
    return {name: named[name] for name in order if name in named}
