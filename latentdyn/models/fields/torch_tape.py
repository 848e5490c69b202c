"""A tape run by torch, so that its results can be differentiated and solved by torchdiffeq."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from latentdyn.models.fields.interpreter import Operation
from latentdyn.models.fields.tape import Tape, TapeField
from latentdyn.nn.fitted import FittedField

# Any other operation is the function of torch that has its name, and takes one operand.
FUNCTIONS: dict[Operation, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    Operation.MULTIPLY_ADD: lambda a, b, c: a * b + c,
    Operation.MULTIPLY: lambda a, b, _: a * b,
    Operation.ADD: lambda a, b, _: a + b,
    Operation.SUBTRACT: lambda a, b, _: a - b,
    Operation.DIVIDE: lambda a, b, _: a / b,
    Operation.POWER: lambda a, b, _: a**b,
    Operation.MINIMUM: lambda a, b, _: torch.minimum(a, b),
    Operation.MAXIMUM: lambda a, b, _: torch.maximum(a, b),
    Operation.BLEND: lambda a, b, c: torch.where(a != 0, b, c),
    Operation.IS_ZERO: lambda a, _, __: (a == 0).to(a.dtype),
    Operation.IS_POSITIVE: lambda a, _, __: (a > 0).to(a.dtype),
}


def rates(tape: Tape, time: Tensor, states: Tensor, drive: Tensor, parameters: Tensor) -> Tensor:
    """The outputs (points, outputs) of the tape of a `TapeField`, for `parameters` (..., parameters)."""
    given = [time, *states.unbind(-1), *drive.unbind(-1), *parameters.unbind(-1)]
    registers = [*given, *states.new_tensor(tape.registers[len(given) :])]
    for number, a, b, c, result in tape.code.tolist():
        if (operation := Operation(number)) in FUNCTIONS:
            registers[result] = FUNCTIONS[operation](registers[a], registers[b], registers[c])
        else:
            registers[result] = getattr(torch, operation.name.lower())(registers[a])
    return torch.stack([registers[output].expand(len(states)) for output in tape.outputs.tolist()], -1)


class TapeModule(FittedField):
    """A `TapeField` as a module. Its one parameter, `unknowns`, holds all of the field's."""

    def __init__(self, field: TapeField, usual_inputs: Sequence[float]) -> None:
        super().__init__(len(field.tape.outputs), usual_inputs)
        self.tape = field.tape
        self.unknowns = nn.Parameter(torch.tensor(field.parameters))

    def derivatives(self, time: Tensor, states: Tensor, inputs: Tensor) -> Tensor:
        return rates(self.tape, time, states, inputs, self.unknowns.to(states))
