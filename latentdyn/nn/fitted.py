"""`FittedField`: the dynamics of a fitted model as a module for `torchdiffeq.odeint`."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.errors import DataError


class FittedField(nn.Module):
    """d state/dt in the user's units. Each kind of model supplies the `derivatives`."""

    usual_inputs: Tensor

    def __init__(self, size: int, usual_inputs: Sequence[float]) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("usual_inputs", torch.tensor(usual_inputs, dtype=torch.float64), persistent=False)

    def derivatives(self, time: Tensor, states: Tensor, inputs: Tensor) -> Tensor:
        """The derivatives (points, states), from float64 times (points,), states and inputs (points, inputs)."""
        raise NotImplementedError

    def forward(self, t: Tensor | float, state: Tensor, inputs: Any = None) -> Tensor:
        """The derivative (..., states) at a `state` of that shape.

        `inputs` (..., inputs) are by default their means.
        """
        drive = self.usual_inputs if inputs is None else torch.atleast_1d(torch.as_tensor(inputs))
        if state.shape[-1:] != (self.size,) or drive.shape[-1:] != self.usual_inputs.shape:
            raise DataError(
                f"the field takes {self.size} states and {len(self.usual_inputs)} inputs along the last axis, "
                f"got {tuple(state.shape)} and {tuple(drive.shape)}"
            )
        rows = state.reshape(-1, self.size).double()
        time = torch.as_tensor(t, dtype=rows.dtype, device=rows.device).expand(state.shape[:-1]).reshape(-1)
        drive = drive.to(rows).expand(*state.shape[:-1], drive.shape[-1]).reshape(len(rows), drive.shape[-1])
        return self.derivatives(time, rows, drive).reshape(state.shape).to(state.dtype)

    def on_arrays(self, method: str = "derivatives") -> Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]:
        """A `method` like `derivatives`, of a float64 copy on the CPU, as a function of NumPy arrays."""
        function = torch.no_grad()(getattr(copy.deepcopy(self).cpu().double(), method))
        return lambda *arrays: function(*map(torch.tensor, arrays)).numpy()


class LinearField(FittedField):
    """The field `generator @ state`."""

    def __init__(self, generator: np.ndarray, usual_inputs: Sequence[float]) -> None:
        super().__init__(len(generator), usual_inputs)
        self.generator = nn.Parameter(torch.tensor(generator))

    def derivatives(self, time: Tensor, states: Tensor, inputs: Tensor) -> Tensor:
        return states @ self.generator.to(states).T
