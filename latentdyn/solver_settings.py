"""How to solve, and the count of evaluations. Estimators hold these without loading torch."""

from dataclasses import dataclass
from typing import ClassVar

ADAPTIVE = ("dopri5", "dopri8", "bosh3", "fehlberg2", "adaptive_heun", "rodas4")
FIXED = ("euler", "midpoint", "heun2", "heun3", "rk4")


@dataclass(frozen=True)
class Solver:
    """How to solve, and how to differentiate the solution.

    Attributes:
        method: Adaptive (dopri5, dopri8, bosh3, fehlberg2, adaptive_heun; rodas4 for stiff problems) or fixed
            (euler, midpoint, heun2, heun3, rk4).
        rtol: Relative tolerance of an adaptive method, met by the worst series of the batch.
        atol: Absolute tolerance, likewise.
        step: Step of a fixed method, in the unit of the times. Fixed methods require it.
        adjoint: Take gradients by the adjoint method, in constant memory, not by backpropagation.
        max_steps: Budget of steps for the whole forward solve, and again for the backward one.
    """

    _first_step: ClassVar[float | None] = None  # as a share of a stretch; by default torchdiffeq's cautious guess

    method: str = "dopri5"
    rtol: float = 1e-5
    atol: float = 1e-6
    step: float | None = None
    adjoint: bool = False
    max_steps: int = 10_000

    def __post_init__(self) -> None:
        if self.method not in ADAPTIVE + FIXED:
            raise ValueError(f"unknown method {self.method!r}; choose from {', '.join(ADAPTIVE + FIXED)}")
        if self.adaptive and self.step is not None:
            raise ValueError(f"{self.method} chooses its own steps; drop step= or use method='rk4'")
        if not self.adaptive and not (self.step is not None and self.step > 0):
            raise ValueError(f"{self.method} takes fixed steps and needs a positive step=, got {self.step}")
        if self.method == "rodas4" and self.adjoint:
            raise ValueError("a stiff problem cannot be solved backward, so rodas4 has no adjoint; drop adjoint=")
        if not (self.rtol >= 0 and self.atol > 0 and self.max_steps > 0):
            raise ValueError(f"expected rtol >= 0, atol > 0 and max_steps > 0, got {self}")

    @property
    def adaptive(self) -> bool:
        return self.method in ADAPTIVE


@dataclass
class Evaluations:
    """Running count of calls of the vector field. `backward` grows only under the adjoint."""

    forward: int = 0
    backward: int = 0
