"""A method of the user's module, called with other parameters in every row."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from latentdyn.errors import DataError

Shape = tuple[int, ...]


class _Method(nn.Module):
    def __init__(self, module: nn.Module, name: str) -> None:
        super().__init__()
        self.module = module
        self.name = name

    def forward(self, *arguments: Tensor) -> Tensor:
        return (self.module if self.name == "forward" else getattr(self.module, self.name))(*arguments)


@dataclass(frozen=True)
class RowFunction:
    """`vectorises` says whether `vmap` can follow the method. It cannot if that branches, or fills a new tensor."""

    method: _Method
    result: Shape
    vectorises: bool

    @classmethod
    def of(cls, module: nn.Module, name: str, arguments: Sequence[Shape], result: Shape) -> "RowFunction":
        """The method of this `name`, whose arguments and result have these shapes in each row."""
        method = _Method(module, name)
        rows = [torch.ones(2, *shape, dtype=torch.float64) for shape in arguments]
        try:
            if method(*rows).numel() != 2 * torch.Size(result).numel():
                raise ValueError(f"for a batch of 2 it returned the shape {tuple(method(*rows).shape)}")
        except (TypeError, ValueError, IndexError, RuntimeError, AttributeError) as error:
            wanted = "a rate for each state" if result else "one number"
            raise DataError(f"{name}(t, state) must give {wanted} in each row of the batch, but: {error}") from error
        free = {
            key: weight.detach().expand(2, *weight.shape)
            for key, weight in module.named_parameters()
            if weight.requires_grad
        }
        try:
            cls(method, result, True).by_row()(free, *rows)
        except RuntimeError:
            return cls(method, result, False)
        return cls(method, result, True)

    def by_row(self) -> Callable[..., Tensor]:
        """A function of parameters by name and of the arguments, which all have a row for each case."""
        method = copy.deepcopy(self.method)  # A functional call changes its module for a moment.

        def one(parameters: Mapping[str, Tensor], *arguments: Tensor) -> Tensor:
            named = {f"module.{name}": value for name, value in parameters.items()}
            result = torch.func.functional_call(method, named, tuple(part[None] for part in arguments))
            return result.reshape(self.result).to(arguments[1].dtype)

        def looped(parameters: Mapping[str, Tensor], *arguments: Tensor) -> Tensor:
            rows = range(len(arguments[0]))
            return torch.stack(
                [
                    one({name: value[n] for name, value in parameters.items()}, *(part[n] for part in arguments))
                    for n in rows
                ]
            )

        return torch.func.vmap(one) if self.vectorises else looped
