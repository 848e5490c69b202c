"""The Gauss-Newton form of the cost, and its steps within a trust region.

Each series has effects of its own. They are eliminated series by series, so a step costs linear time in the series.
"""

import math
from typing import NamedTuple

import numpy as np

Array = np.ndarray


class Eliminated(NamedTuple):
    """The `covariance` of x, that of the effects given x, and how those `follow` x (series, effects, unknowns)."""

    covariance: Array
    effect_covariance: Array
    follow: Array


class TrustRegionStep(NamedTuple):
    """A `move` of x and of the `effects`, its `length` in the trust region, the fall in cost that it promises.

    `damping` is what was added to each curvature to keep it so short.
    """

    move: Array
    effects: Array
    length: float
    promise: float
    damping: float


class Normal(NamedTuple):
    """The form of the `cost` (series,), to which the prior of x adds its `penalty`.

    Attributes:
        gradient: (unknowns,) with its `hessian` (unknowns, unknowns).
        effect_gradient: (series, effects) with its `effect_hessian` (series, effects, effects).
        cross: (series, effects, unknowns).
        residual: (cells,) in standard deviations.
    """

    cost: Array
    penalty: float
    gradient: Array
    hessian: Array
    effect_gradient: Array
    effect_hessian: Array
    cross: Array
    residual: Array

    def without_effects(self) -> tuple[Array, Array, Array, Array]:
        """The gradient and the Hessian in x with the effects at their best; their covariance, and how they follow x."""
        if not self.cross.size:
            return self.gradient, self.hessian, self.effect_hessian, self.cross
        effect_covariance = inverse(self.effect_hessian)
        follow = -effect_covariance @ self.cross
        gradient = self.gradient + np.einsum("seu,se->u", follow, self.effect_gradient)
        return gradient, self.hessian + np.einsum("seu,sev->uv", self.cross, follow), effect_covariance, follow

    def eliminated(self) -> Eliminated:
        """The covariances. A direction that the data leave open gets a huge variance, and no infinite one."""
        _, hessian, effect_covariance, follow = self.without_effects()
        return Eliminated(inverse(hessian, np.sqrt(np.diag(self.hessian))), effect_covariance, follow)

    def trust_region(self, reach: Array) -> "TrustRegion":
        """For steps whose length counts each unknown in units of its `reach` (unknowns,). One of 0 holds it fixed."""
        gradient, hessian, effect_covariance, follow = self.without_effects()
        curvatures, directions = np.linalg.eigh(hessian * np.outer(reach, reach))
        curvatures = np.maximum(curvatures, 1e-15 * curvatures.max(initial=0) + 1e-12)
        directions = reach[:, None] * directions
        own = -(effect_covariance @ self.effect_gradient[..., None])[..., 0]
        return TrustRegion(curvatures, directions, gradient @ directions, follow, own, own * self.effect_gradient)


def inverse(hessians: Array, size: Array | None = None) -> Array:
    """The inverses of Hessians (..., n, n) that may be nearly singular, and whose unknowns differ widely in `size`."""
    size = np.sqrt(np.diagonal(hessians, 0, -2, -1)) if size is None else size
    sizes = size[..., :, None] * size[..., None, :]
    curvatures, directions = np.linalg.eigh(hessians / sizes)
    return (directions / np.maximum(curvatures, 1e-13)[..., None, :]) @ directions.swapaxes(-1, -2) / sizes


class TrustRegion(NamedTuple):
    """The cost along its principal `directions` (unknowns, directions), with their `curvatures` and `gradients`.

    The effects `follow` x, and take their `own` Newton step (series, effects), which changes the cost at the
    `own_derivative`.
    """

    curvatures: Array
    directions: Array
    gradients: Array
    follow: Array
    own: Array
    own_derivative: Array

    def correction(self, step: TrustRegionStep, gradient: Array) -> Array | None:
        """The move of x that answers a further `gradient` at the end of a step; None if it is too long to trust."""
        along = gradient @ self.directions / (self.curvatures + step.damping)
        return -self.directions @ along if along @ along < (step.length / 2) ** 2 else None

    def step(self, radius: float) -> TrustRegionStep:
        """The best step that is about `radius` long at most, as in Moré's form of the Levenberg-Marquardt method."""
        damping = 0.0
        for _ in range(30):  # Newton's method on 1 / length, which is nearly linear in the damping
            along = self.gradients / (self.curvatures + damping)
            length = math.sqrt(along @ along)
            if length < 1.1 * radius:
                break
            damping += (length / radius - 1) * length**2 / (along @ (along / (self.curvatures + damping)))
        move = -self.directions @ along
        promise = float(along @ (self.gradients - self.curvatures * along / 2))
        if not self.own.size:
            return TrustRegionStep(move, self.own, length, promise, damping)
        farthest = np.abs(self.own).max(1, keepdims=True)
        share = radius / np.maximum(farthest, radius)
        promise -= float((share * (1 - share / 2) * self.own_derivative).sum())
        return TrustRegionStep(
            move, self.follow @ move + share * self.own, max(length, min(farthest.max(), radius)), promise, damping
        )
