"""Unbounded coordinates for quantities that may have bounds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

Array = np.ndarray


@dataclass(frozen=True)
class Coordinates:
    """Each field is (quantities,). `low` and `high` are infinite on an open side.

    With one bound the coordinate is the log of the distance from it, and with two a logit. Without any, the quantity
    is `size * sinh(x)`, which moves by factors far from zero and can still pass through it; or `size * x` if `linear`.
    """

    low: Array
    high: Array
    size: Array
    linear: Array

    @cached_property
    def _kinds(self) -> tuple[Array, ...]:
        """The places of those with both bounds, with only a lower or an upper one, and with a sinh."""
        has_low = np.isfinite(self.low)
        has_high = np.isfinite(self.high)
        kinds = has_low & has_high, has_low & ~has_high, ~has_low & has_high, ~self.bounded & ~self.linear
        return tuple(map(np.flatnonzero, kinds))

    def values(self, x: Array) -> Array:
        """From coordinates (..., quantities) to the user's units."""
        between, above, below, free = self._kinds
        tame = np.minimum(np.maximum(x, -300), 300)
        values = self.size * x
        if len(between):
            values[..., between] = self.low[between] + (self.high - self.low)[between] * special.expit(x[..., between])
        if len(above):
            values[..., above] = self.low[above] + np.exp(tame[..., above])
        if len(below):
            values[..., below] = self.high[below] - np.exp(-tame[..., below])
        if len(free):
            values[..., free] = self.size[free] * np.sinh(tame[..., free])
        return values

    def of(self, values: Array) -> Array:
        """The inverse of `values`. A value on or beyond a bound is taken to lie just inside it."""
        has_low = np.isfinite(self.low)
        has_high = np.isfinite(self.high)
        least = 1e-6 * self.size
        above = np.log(np.maximum(np.where(has_low, values - self.low, 1), least))
        below = np.log(np.maximum(np.where(has_high, self.high - values, 1), least))
        free = np.where(self.linear, values / self.size, np.arcsinh(values / self.size))
        return np.where(has_low | has_high, np.where(has_low, above, 0) - np.where(has_high, below, 0), free)

    def derivatives(self, x: Array) -> Array:
        """The derivative of `values`."""
        return (self.values(x + 1e-5) - self.values(x - 1e-5)) / 2e-5

    @property
    def bounded(self) -> Array:
        """Whether each quantity has a bound."""
        return np.isfinite(self.low) | np.isfinite(self.high)
