"""One expression: from the user's text to a checked tree, and back. The text is never run as Python.

A tree is Python's own `ast`, with only arithmetic, comparisons, logic and calls in it.
"""

import ast
import copy
import keyword
import re
import unicodedata
from collections.abc import Callable, Iterator

from latentdyn.errors import DataError
from latentdyn.io.text import printable

DEEPEST = 120  # of a tree, so that walking it cannot overflow the stack
ONE_ARGUMENT = "exp log log10 log1p sqrt sin cos tan sinh cosh tanh arcsin arccos arctan abs sign floor fixed"
ARGUMENTS = dict.fromkeys(ONE_ARGUMENT.split(), 1) | {"minimum": 2, "maximum": 2, "where": 3}
OTHER_NAMES = {"ln": "log", "min": "minimum", "max": "maximum", "asin": "arcsin", "acos": "arccos", "atan": "arctan"}
LOGIC = ("and", "or", "not", "if", "else", "True", "False")  # Python's other keywords are ordinary names here.
# Python binds & and | more tightly than a comparison, so they are read as its words.
SIGNS = {"&&": " and ", "&": " and ", "||": " or ", "|": " or ", "^": "**", "−": "-", "×": "*", "·": "*", "⋅": "*"}
SIGNS |= {"÷": "/", "≤": "<=", "≥": ">=", "≠": "!="}
ESCAPE = "_keyword_"  # before a keyword, while Python parses it as a name
ALLOWED_NODES = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.Name, ast.Constant, ast.Load)
OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.Mod, ast.USub, ast.UAdd, ast.And, ast.Or, ast.Not)
COMPARISONS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq)
NO_DELAYS = "delayed states are not supported; use a chain of states as the delay, or delay an input, as in u(t - lag)"


def refusal(line: int, fault: str) -> DataError:
    """The error for a line of the equations."""
    return DataError(f"line {line} of the equations: {printable(fault)}")


def in_plain_signs(line: int, text: str) -> str:
    """The text with typeset signs as they are typed. Raised characters are a power, so 10⁻³ is 10**(-3)."""
    raised = "".join({sign for sign in text if unicodedata.decomposition(sign).startswith("<super>")})
    if raised:
        text = re.sub(f"[{raised}]+", lambda power: f"**({power[0]})", text)
    for word in re.findall(r"\w+", text):
        if word[0].isnumeric() and any(
            sign.isnumeric() and not sign.isdecimal() and sign not in raised for sign in word
        ):
            raise refusal(line, f"cannot read {word!r} as a number; write it with plain digits")
    text = unicodedata.normalize("NFKC", text)
    for sign, plain in SIGNS.items():
        text = text.replace(sign, plain)
    return text


def parsed(line: int, text: str) -> ast.expr:
    """The tree of an expression in plain signs, with NumPy's names for its functions."""

    def escaped(word: re.Match[str]) -> str:
        return ESCAPE + word[0] if keyword.iskeyword(word[0]) and word[0] not in LOGIC else word[0]

    try:
        tree = ast.parse(re.sub(r"\w+", escaped, text.strip()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        fault = getattr(error, "msg", "it is nested too deeply")
        raise refusal(line, f"cannot read {text[:60]!r} ({fault}); check its brackets, operators and names") from None
    _check(line, tree, 0)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = node.id.removeprefix(ESCAPE)
        elif isinstance(node, ast.Call):
            node.func = ast.Name(OTHER_NAMES.get(called(node), called(node)))
    return tree


def called(call: ast.Call) -> str:
    """The name that is called."""
    return call.func.id if isinstance(call.func, ast.Name) else getattr(call.func, "attr", "this")


def cannot_call(line: int, name: str) -> DataError:
    """The error for a name with brackets after it, which is no function."""
    return refusal(line, f"cannot call {name!r}; write * to multiply, or use one of {', '.join(ARGUMENTS)}")


def _check(line: int, node: ast.AST, depth: int) -> None:
    if depth > DEEPEST:
        raise refusal(line, f"it is nested over {DEEPEST} deep; give names to its parts")
    if isinstance(node, ast.Call):
        _check_call(line, node)
    if any(map(is_arithmetic, _conditions(node))):
        raise refusal(line, "'and', 'or', & and | take conditions, not sums or products; write k*(a > 1 & b < 2)")
    if isinstance(node, ast.Constant) and node.value is not ...:
        if not (isinstance(node.value, int | float) and abs(node.value) < 1e308):
            raise refusal(line, f"{str(node.value)[:30]!r} is no finite number")
    elif isinstance(node, ast.Tuple):
        raise refusal(line, "it has a comma outside a function; write 0.5 and 1000, and part statements with ';'")
    elif not isinstance(node, ALLOWED_NODES + OPERATORS + COMPARISONS):
        raise refusal(line, f"it holds Python's {type(node).__name__}; use only arithmetic, comparisons and functions")
    for child in ast.iter_child_nodes(node):
        _check(line, child, depth + 1)


def _conditions(node: ast.AST) -> list[ast.expr]:
    """The operands of a node of logic."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return [node.operand]
    return node.values if isinstance(node, ast.BoolOp) else []


def is_arithmetic(tree: ast.expr) -> bool:
    """Whether the last operation of an expression is one of arithmetic."""
    return isinstance(tree, ast.BinOp) or (isinstance(tree, ast.UnaryOp) and not isinstance(tree.op, ast.Not))


def _check_call(line: int, call: ast.Call) -> None:
    """Any name may be called with a time, as in x(0) or u(t - lag). The whole text says whether that makes sense."""
    name = OTHER_NAMES.get(called(call), called(call))
    if name == "delay" and len(call.args) > 1:
        raise refusal(line, NO_DELAYS)
    if not isinstance(call.func, ast.Name) or (name not in ARGUMENTS and len(call.args) != 1):
        raise cannot_call(line, name)
    if len(call.args) != ARGUMENTS.get(name, 1):
        raise refusal(line, f"{name} takes {ARGUMENTS[name]} arguments, not {len(call.args)}")


def calls_at_a_time(tree: ast.expr) -> list[ast.Call]:
    """The calls of names that are no functions."""
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call) and called(node) not in ARGUMENTS]


def names(tree: ast.expr) -> list[str]:
    """The names that an expression reads, with those that it calls at a time."""
    functions = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call) and called(node) in ARGUMENTS}
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in functions]


def terms(tree: ast.expr, sign: int = 1) -> Iterator[tuple[int, ast.expr]]:
    """The terms of a sum, each after its sign, which is 1 or -1."""
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add | ast.Sub):
        yield from terms(tree.left, sign)
        yield from terms(tree.right, -sign if isinstance(tree.op, ast.Sub) else sign)
    elif isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.UAdd | ast.USub):
        yield from terms(tree.operand, -sign if isinstance(tree.op, ast.USub) else sign)
    else:
        yield sign, tree


def summed(signed: list[tuple[int, ast.expr]]) -> ast.expr:
    """The inverse of `terms`. The sum of none is 0."""
    if not signed:
        return ast.Constant(0)
    (sign, tree), *others = signed
    tree = tree if sign > 0 else _negated(tree)
    for sign, term in others:
        tree = ast.BinOp(tree, ast.Add() if sign > 0 else ast.Sub(), term)
    return tree


def _negated(tree: ast.expr) -> ast.expr:
    """The sign goes to the first factor of a product, which then needs no brackets."""
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Mult | ast.Div):
        return ast.BinOp(_negated(tree.left), tree.op, tree.right)
    return tree.operand if _is_negative(tree) else ast.UnaryOp(ast.USub(), tree)  # type: ignore[attr-defined]


def _is_negative(tree: ast.expr) -> bool:
    """Whether it begins with a minus sign."""
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Mult | ast.Div):
        return _is_negative(tree.left)
    return isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.USub)


def tidied(tree: ast.expr) -> ast.expr:
    """The same sum, with `- 2*x` in place of `+ -2*x`."""
    return summed([(-sign, _negated(term)) if _is_negative(term) else (sign, term) for sign, term in terms(tree)])


def number(value: float) -> ast.expr:
    """The tree of a fitted number, to five digits."""
    size = ast.Constant(float(f"{abs(value):.5g}"))
    return ast.UnaryOp(ast.USub(), size) if value < 0 else size


def replaced(tree: ast.expr, replacement: Callable[[ast.expr], ast.expr | None]) -> ast.expr:
    """A copy in which each part is what `replacement` gives for it, unless that is None. Functions keep their names."""
    if (new := replacement(tree)) is not None:
        return new
    tree = copy.copy(tree)
    for name, child in ast.iter_fields(tree):
        if isinstance(child, ast.expr) and name != "func":
            setattr(tree, name, replaced(child, replacement))
        elif isinstance(child, list) and name != "ops":
            setattr(tree, name, [replaced(item, replacement) for item in child])
    return tree


def spelled(tree: ast.expr) -> str:
    """The text of a tree, with spaces about its sums but not its products."""
    return re.sub(r" (\*\*|\*|/) ", r"\1", ast.unparse(tree))
