"""The curvature that Gauss-Newton leaves out, as learned from the steps taken (Dennis, Gay and Welsch 1981).

Where two parameters can swap roles, as the two rates of an absorption curve do, the paths hardly depend on their
difference to first order. The cost still curves along it, and steps that do not know this zigzag without end.
"""

from typing import NamedTuple

import numpy as np

Array = np.ndarray


class Secant(NamedTuple):
    """The missing `curvature` (unknowns, unknowns), and whether it `helped` to foresee the last step's fall."""

    curvature: Array
    helped: bool = False

    def added_to(self, hessian: Array) -> Array:
        """The Hessian for the next step. It only gains curvature, so that it stays positive."""
        if not self.helped:
            return hessian
        sizes, directions = np.linalg.eigh(self.curvature)
        return hessian + (directions * np.maximum(sizes, 0)) @ directions.T

    def updated(self, move: Array, change: Array, turning: Array, shortfall: float) -> "Secant":
        """After a `move`, whose fall in cost was less than Gauss-Newton promised by the `shortfall`.

        `change` is that of the gradient, and `turning` is the part of it that comes from the change of the Jacobian.
        """
        bend = move @ self.curvature @ move
        rise = move @ change
        if not rise > 0:
            return Secant(self.curvature)
        shrunk = self.curvature * min(1, abs(move @ turning) / abs(bend)) if bend else self.curvature
        miss = turning - shrunk @ move
        direction = change / rise
        mend = np.outer(miss, direction) + np.outer(direction, miss) - (miss @ move) * np.outer(direction, direction)
        return Secant(shrunk + mend, helped=shortfall > 0 and abs(shortfall - bend / 2) < shortfall)
