"""`Flow`: what the fits and the answers ask of a solver of the equations."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from latentdyn.models.fields.stated.segments import Segments

Array = np.ndarray
RUNGS = 5  # ever costlier ways to solve, which are tried in turn


class Accuracy(NamedTuple):
    """How to solve.

    Attributes:
        tolerance: Relative.
        rung: The effort that such a solve has needed so far, on a ladder of `RUNGS` ever larger budgets of steps.
        tries: How many further rungs it may climb. A trial of wild parameters is thus given up soon.
        are_near: Whether the variants differ only by the steps of finite differences. They then share the solver's
            steps, which makes those differences smooth.
    """

    tolerance: float
    rung: int = 0
    tries: int = RUNGS
    are_near: bool = False

    @property
    def last_rung(self) -> int:
        """The highest that is allowed."""
        return min(self.rung + self.tries, RUNGS - 1)


class Solution(NamedTuple):
    """The `states` (variants, queries, states) in the user's units, and the `rung` that found them."""

    states: Array
    rung: int


class Flow(Protocol):
    """Solves the equations on the `segments` of a panel's drive. Times are in model time.

    A time at a dose sees the state before it. Both methods raise `SolverError` if a solve fails.
    """

    @property
    def segments(self) -> Segments:
        """The drive."""

    def at(self, series: Array, time: Array) -> Callable[[Array, Array, Accuracy], Solution]:
        """The function that solves for these queries. A time before a series' start is reached backward.

        It takes the unknowns (variants, series, unknowns) and the starts (variants, series, states).
        """

    def step(
        self, values: Array, states: Array, series: Array, start: Array, end: Array, accuracy: Accuracy
    ) -> tuple[Array, Array]:
        """Where each of the `states` (variants, rows, states) ends, and the Jacobian of the rates halfway there.

        `values` is (variants, unknowns). States are in units of their typical sizes, and the Jacobian (variants, rows,
        states, states) is per unit of model time. No step may pass the start of a segment.
        """
