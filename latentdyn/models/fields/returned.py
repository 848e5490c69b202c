"""Fitted equations as a mapping of Python expressions, and such a mapping as text that fits its numbers again."""

import ast
import itertools
from collections.abc import Iterator, Mapping, Sequence

from latentdyn.io.text import identifier
from latentdyn.models.fields import expression
from latentdyn.models.fields.text import MOST_CHARACTERS, Expression, Text, statements

UNNAMED_PREFIX = "_"  # begins the name of a parameter that the user did not name, such as the weight of a found term


class Rate(str):
    """A state's rate of change, with the fitted numbers in it.

    It remembers the `text` that it came from, with the names of the parameters, the starts and the readings. An edited
    one is a plain string, and has forgotten that.
    """

    state: str
    text: str


def rates_of(text: Text, keys: Sequence[str]) -> dict[str, str]:
    """The rates of a fitted text under their `keys`, with nothing in them but states, inputs, `t` and numbers."""
    meanings = {name: expression.number(value) for name, value in text.parameters.items()}
    sizes = dict.fromkeys(text.parameters, 1)

    def written_out(node: ast.expr) -> ast.expr | None:
        if isinstance(node, ast.Call) and expression.called(node) == "fixed":
            return node.args[0]
        if isinstance(node, ast.Name) and node.id not in meanings:
            return ast.Name(identifier(node.id))
        return meanings[node.id] if isinstance(node, ast.Name) else None

    for name, part in [*text.needed(text.rates.values()).items(), *text.rates.items()]:
        sizes[name] = sum(sizes.get(read, 1) for read in part.names if read not in text.rates)
        if sizes[name] > MOST_CHARACTERS:
            raise AttributeError(f"{name!r} is too long to be written out; summary() has the equations")
        if name in text.named:
            meanings[name] = expression.replaced(part.tree, written_out)
    rates = {}
    source = str(text)
    for key, (state, part) in zip(keys, text.rates.items()):
        rates[key] = rate = Rate(expression.spelled(expression.tidied(expression.replaced(part.tree, written_out))))
        rate.state = state
        rate.text = source
    return dict(rates)


def as_shown(text: Text) -> Iterator[str]:
    """The statements of a fitted text, with numbers in place of the parameters that have no name."""

    def numbered(node: ast.expr) -> ast.expr | None:
        is_unnamed = isinstance(node, ast.Name) and node.id.startswith(UNNAMED_PREFIX) and node.id in text.parameters
        return expression.number(text.parameters[node.id]) if is_unnamed else None  # type: ignore[attr-defined]

    rates = {
        name: Expression(line, expression.tidied(expression.replaced(tree, numbered)))
        for name, (line, tree) in text.rates.items()
    }
    return Text(rates, text.starts, {}, text.named, text.at_zero).equations()


def labels(text: Text) -> list[str]:
    """What users call each parameter. A weight without a name is called after its term, as in "hare: hare*lynx"."""
    unnamed = {name for name in text.parameters if name.startswith(UNNAMED_PREFIX)}
    found: dict[str, str] = {}

    def as_k(node: ast.expr) -> ast.expr | None:
        return ast.Name("k") if isinstance(node, ast.Name) and node.id in unnamed else None

    for state, rate in text.rates.items():
        for _, term in expression.terms(rate.tree):
            spelled, rest = expression.spelled(term), expression.spelled(expression.replaced(term, as_k))
            for name in (name for name in expression.names(term) if name in unnamed and name not in found):
                unweighted = rest.lstrip("-").removeprefix("k*")
                if spelled.lstrip("-").startswith(f"{name}*") or spelled == name:
                    label = f"{state}: {1 if spelled == name else unweighted}"
                else:
                    label = f"k in {unweighted}"
                while label in found.values():
                    label += "'"
                found[name] = label
    return [found.get(name, name) for name in text.parameters]


def unused_names(text_names: Sequence[str]) -> Iterator[str]:
    """Names for parameters that the user did not name, apart from those that a text has."""
    return (name for number in itertools.count(1) if (name := f"{UNNAMED_PREFIX}{number}") not in text_names)


def text_of(rates: Mapping[str, str]) -> str:
    """The text that fits a mapping of rates again.

    A `Rate` stands for the statement that it came from. In any other, each number with a decimal point is a parameter.
    """
    first = next((rate for rate in rates.values() if isinstance(rate, Rate)), None)
    origin = statements(first.text if first else "")
    lines = []
    edited = []
    for key, rate in rates.items():
        if isinstance(rate, Rate) and first and rate.text == first.text and rate.state in (key, identifier(str(key))):
            lines.append(f"d {rate.state}/dt = {expression.spelled(origin.rates[rate.state].tree)}")
        else:
            edited.append(identifier(str(key)))
            lines.append(f"d {edited[-1]}/dt = {rate}")
    found = statements("\n".join(lines))
    named = {name: part for name, part in origin.named.items() if name not in found.rates} | found.named
    new_names = unused_names(list(named))
    for state in edited:
        found.rates[state] = _with_parameters(found.rates[state], named, new_names)
    starts = {name: part for name, part in origin.starts.items() if name in found.rates} | found.starts
    at_zero = [name for name in starts if name in (found if name in found.starts else origin).at_zero]
    read = {name for part in (*found.rates.values(), *starts.values(), *named.values()) for name in part.names}
    kept = {name: part for name, part in named.items() if name in read or name in found.named or part.names}
    return str(Text(found.rates, starts, {}, kept, tuple(at_zero)))


def _with_parameters(rate: Expression, named: dict[str, Expression], new_names: Iterator[str]) -> Expression:
    """The rate with a new parameter, which is added to the `named`, for each of its weights. Powers stay fixed."""

    def as_parameter(node: ast.expr) -> ast.expr | None:
        match node:
            case ast.Call() if expression.called(node) == "fixed":
                return node
            case ast.BinOp(op=ast.Pow()):
                return ast.BinOp(expression.replaced(node.left, as_parameter), node.op, node.right)
            case ast.Constant(value=float()):
                named[name := next(new_names)] = Expression(rate.line, node)
                return ast.Name(name)
        return None

    # A term's sign goes into its weight, as it does in a law's estimates.
    terms = []
    for sign, term in expression.terms(rate.tree):
        known = len(named)
        leading = _first_factor(term)
        new = expression.replaced(term, as_parameter)
        negated = isinstance(leading, ast.UnaryOp) and isinstance(leading.op, ast.USub)
        weight = leading.operand if negated else leading  # type: ignore[attr-defined]
        if isinstance(weight, ast.Constant) and isinstance(weight.value, float):
            name = list(named)[known]
            named[name] = Expression(rate.line, ast.Constant(weight.value * sign * (-1 if negated else 1)))
            sign = 1
            new = _with_first_factor(new, ast.Name(name))
        terms.append((sign, new))
    return Expression(rate.line, expression.summed(terms))


def _first_factor(term: ast.expr) -> ast.expr:
    is_product = isinstance(term, ast.BinOp) and isinstance(term.op, ast.Mult | ast.Div)
    return _first_factor(term.left) if is_product else term  # type: ignore[attr-defined]


def _with_first_factor(term: ast.expr, factor: ast.expr) -> ast.expr:
    first = _first_factor(term)
    return expression.replaced(term, lambda node: factor if node is first else None)
