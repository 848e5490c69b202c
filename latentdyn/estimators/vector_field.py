"""A model's field as a plain function of NumPy arrays in the user's units."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from latentdyn.data.panel import Schema
from latentdyn.errors import DataError


def in_user_units(field: nn.Module, schema: Schema, centre: np.ndarray, scale: np.ndarray) -> Callable[..., np.ndarray]:
    """The user's states are `centre + scale *` the field's. The function keeps its own float64 copy of the field."""
    field = copy.deepcopy(field).cpu().double()
    usual, spread = map(np.array, schema.drive_units())

    def vector_field(t: float, y: Any, inputs: Any = None) -> np.ndarray:
        states = np.asarray(y, float)
        drive = usual if inputs is None else np.atleast_1d(np.asarray(inputs, float))
        if states.shape[:1] != centre.shape or drive.shape != usual.shape:
            raise DataError(
                f"the field takes {len(centre)} states and {len(usual)} inputs, got {states.shape} and {drive.shape}"
            )
        rows = (states.reshape(len(centre), -1).T - centre) / scale
        time = schema.plan.model_time(np.full(len(rows), float(t)))
        drive = np.tile((drive - usual) / spread, (len(rows), 1))
        with torch.no_grad():
            slopes = field(*map(torch.from_numpy, (time, rows, drive))).numpy()
        return (slopes * scale / schema.plan.unit).T.reshape(states.shape)

    return vector_field
