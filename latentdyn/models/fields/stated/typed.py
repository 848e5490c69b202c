"""`TypedModule`: equations that were typed as text, as the torch module that a user might have written."""

import ast
import copy
import dataclasses
import difflib
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from latentdyn.data.records import Records
from latentdyn.io.table import listed
from latentdyn.io.text import identifier
from latentdyn.models.fields.stated.text import Expression, Text, refusal
from latentdyn.schema.columns import Columns

OPERATIONS: dict[Any, Any] = {
    ast.Add: torch.add,
    ast.Sub: torch.sub,
    ast.Mult: torch.mul,
    ast.Div: torch.div,
    ast.Pow: torch.pow,
    ast.Mod: torch.remainder,
    ast.USub: torch.neg,
    ast.UAdd: torch.positive,
    ast.Not: torch.logical_not,
    ast.And: torch.logical_and,
    ast.BitAnd: torch.logical_and,
    ast.Or: torch.logical_or,
    ast.BitOr: torch.logical_or,
    ast.Lt: torch.lt,
    ast.LtE: torch.le,
    ast.Gt: torch.gt,
    ast.GtE: torch.ge,
    "min": torch.minimum,
    "max": torch.maximum,
    "where": lambda condition, then, otherwise: torch.where(condition != 0, then, otherwise),
}


def _value(node: Any, known: Mapping[str, Tensor]) -> Tensor:
    """The value of a checked tree. What is true is 1, and what is false is 0."""

    def applied(operation: Any, *operands: ast.expr) -> Tensor:
        function = OPERATIONS.get(operation) or getattr(torch, operation)
        return function(*(_value(operand, known) for operand in operands)).to(known["pi"].dtype)

    match node:
        case ast.Constant():
            return torch.full_like(known["pi"], float(node.value))  # type: ignore[arg-type]
        case ast.Name():
            return known[node.id]
        case ast.UnaryOp():
            return applied(type(node.op), node.operand)
        case ast.BinOp():
            return applied(type(node.op), node.left, node.right)
        case ast.BoolOp():
            truths = (_value(operand, known) for operand in node.values)
            return functools.reduce(OPERATIONS[type(node.op)], truths).to(known["pi"].dtype)
        case ast.Compare():
            links = zip(map(type, node.ops), [node.left, *node.comparators], node.comparators)
            return functools.reduce(torch.mul, (applied(*link) for link in links))
        case ast.IfExp():
            return applied("where", node.test, node.body, node.orelse)
    return applied(node.func.id, *node.args)


class TypedModule(nn.Module):
    """Each named expression is a method `(t, state)`, so that a channel can read it."""

    def __init__(self, text: Text) -> None:
        super().__init__()
        self._text, self._drive = text, list[str]()
        self._used = text.needed(text.rates.values())
        for name, value in text.parameters.items():
            self._parameters[name] = nn.Parameter(torch.tensor(value, dtype=torch.float64))
        for name, expression in text.named.items():
            if hasattr(type(self), name) or name == "training":
                raise refusal(expression.line, f"{name!r} has a meaning in torch; choose another name")
            vars(self)[name] = functools.partial(self._observed, name)

    def get_parameter(self, target: str) -> Any:
        """It may have the name of a method, such as `half`."""
        return self._parameters[target]

    def _values(
        self, expressions: Sequence[Expression], named: Mapping[str, Expression], t: Tensor, *columns: Tensor
    ) -> Tensor:
        """The `expressions` (batch, expressions), given the columns of the states and of the drive."""
        known: dict[str, Any] = dict(zip([*self._text.rates, *self._drive], columns))
        known |= {"t": t, "pi": columns[0].new_tensor(math.pi), **self._parameters}
        for name, expression in named.items():
            known[name] = _value(expression.tree, known)
        return torch.stack([_value(part.tree, known).expand_as(columns[0]) for part in expressions], -1)

    def forward(self, t: Tensor, state: Tensor, inputs: Tensor | None = None) -> Tensor:
        drive = () if inputs is None else inputs.unbind(-1)
        return self._values(list(self._text.rates.values()), self._used, t, *state.unbind(-1), *drive)

    def _observed(self, name: str, t: Tensor, state: Tensor) -> Tensor:
        wanted = [self._text.named[name]]
        return self._values(wanted, self._text.needed(wanted), t, *state.unbind(-1))[..., 0]


def with_inputs(module: TypedModule, records: Records, asked: Columns) -> Columns:
    """The settings in which each column that the text reads has a role. By default it is an input or a covariate."""
    outside, roles = module._text.outside(), {role: listed(getattr(asked, role)) for role in ("inputs", "static")}
    for name in records.columns:
        if identifier(name) in outside and name not in (*roles["inputs"], *roles["static"], *listed(asked.impulses)):
            roles["static" if records.is_constant(name) else "inputs"].append(name)
    return dataclasses.replace(asked, **roles)  # type: ignore[arg-type]


def bound(module: TypedModule, drive: Sequence[str], observed: Sequence[str]) -> TypedModule:
    """A copy that takes the columns of the `drive`, once it is sure that each name has a meaning."""
    module, text = copy.deepcopy(module), module._text
    module._drive = [identifier(name) if identifier(name) not in text.rates else "" for name in drive]
    for name, line in text.outside().items():
        if module._drive.count(name) != 1:
            near = difflib.get_close_matches(name, [*text.rates, *text.parameters, *text.named, *module._drive], 1)
            remedy = f"write {near[0]!r} if you mean that, or " if near and near[0] != name else ""
            fault = f"{name!r} is no state, parameter or single column; {remedy}add '{name} = 1' with a starting value"
            raise refusal(line, fault)
    for name, line in text.outside([text.named[name] for name in observed if name in text.named]).items():
        raise refusal(line, f"what a channel reads cannot depend on the column {name!r}; put that into a state's rate")
    return module
