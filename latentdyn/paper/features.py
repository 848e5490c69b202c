"""Feature matrices for the estimators that follow scikit-learn's `X` convention."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.readings.base import centre_and_scale


def standardisation(values: np.ndarray, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Mean and standard deviation over `axes`; a constant feature gets the scale 1."""
    centre = values.mean(axes, np.float64, keepdims=True)
    scale = values.std(axes, np.float64, keepdims=True)
    return centre[0], np.where(scale > 1e-12 * np.abs(centre), scale, 1.0)[0]


def robust_standardisation(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `standardisation` over rows (n, features), with gross errors pulled in to the bulk of each column."""
    centre, scale = np.array([centre_and_scale(column.astype(float)) for column in rows.T]).T
    return centre, np.where(np.ptp(rows, axis=0) > 0, scale, 1.0)


def tensor_for(module: nn.Module, values: np.ndarray) -> Tensor:
    """`values` on the module's device and in its dtype."""
    weight = next(module.parameters())
    return torch.tensor(np.ascontiguousarray(values), dtype=weight.dtype, device=weight.device)


def chunks(rows: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, rows, size))


def describe_columns(estimator: Any) -> dict[str, Any]:
    names = getattr(estimator, "feature_names_in_", None)
    return {
        "features": estimator.n_features_in_,
        "names": None if names is None else names.tolist(),
        "centre": estimator._centre.tolist(),
        "scale": estimator._scale.tolist(),
    }


def restore_columns(estimator: Any, state: dict[str, Any]) -> None:
    estimator.n_features_in_ = state["features"]
    estimator._centre = np.array(state["centre"], float)
    estimator._scale = np.array(state["scale"], float)
    if state["names"] is not None:
        estimator.feature_names_in_ = np.array(state["names"], object)
