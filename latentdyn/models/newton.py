"""Damped Gauss-Newton steps: the method of Levenberg and Marquardt."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Array = np.ndarray


class Quadratic(NamedTuple):
    """A `cost` at a point, its `gradient` (free,), and the `information` (free, free) that stands for its Hessian."""

    cost: float
    gradient: Array
    information: Array

    def step(self, damping: float = 1e-10) -> Array:
        """The step to the minimum, with a `damping` that is relative to the curvature in each coordinate."""
        size = np.sqrt(np.diag(self.information))
        scaled = self.information / np.outer(size, size) + damping * np.eye(len(size))
        return -np.linalg.solve(scaled, self.gradient / size) / size

    def promise(self) -> float:
        """The fall in the cost that a full step would bring."""
        return -float(self.gradient @ self.step()) / 2

    def covariance(self) -> Array:
        """The inverse of the information."""
        size = np.sqrt(np.diag(self.information))
        return np.linalg.inv(self.information / np.outer(size, size) + 1e-13 * np.eye(len(size))) / np.outer(size, size)


def minimised(
    quadratic: Callable[[Array], Quadratic],
    start: Array,
    *,
    tolerance: float,
    iterations: int,
    longest: Array | float = math.inf,
    cost: Callable[[Array], float] | None = None,
) -> tuple[Array, Quadratic]:
    """The best point from a `start`, and the quadratic form there.

    The search ends when a step promises, or two in a row bring, a fall in the cost under the `tolerance`. No step moves
    a coordinate by more than its `longest`. `cost` gives the cost alone, if that is cheaper; where it is not finite,
    the step is taken back.
    """
    point = start
    here = quadratic(start)
    damping = 1e-4
    slow_steps = 0
    for _ in range(iterations if math.isfinite(here.cost) else 0):
        if here.promise() < tolerance or slow_steps == 2 or damping > 1e3:
            break
        tried = point + np.clip(here.step(damping), -longest, longest)
        there = quadratic(tried) if cost is None or cost(tried) < here.cost else None
        if there is None or not there.cost < here.cost:
            damping = max(10 * damping, 1e-5)
            continue
        slow_steps = slow_steps + 1 if here.cost - there.cost < tolerance else 0
        point = tried
        here = there
        damping = damping / 10
    return point, here
