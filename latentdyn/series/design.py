"""`Design`: the parts, the sizes and the reach of a neural model, which its file holds."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from latentdyn.data.plan import MOST_ROWS, Plan
from latentdyn.series.bases import BASES, Basis
from latentdyn.solve import Solver
from latentdyn.solve.knots import MAX_STEPS, ONE_RK4_STEP

MOST_MEMBERS, MOST_LATENT, MOST_DRAWS = 64, 1024, 4096


class Margin(NamedTuple):
    """Rows beyond one end of a window that the background also reads, because its memory is longer.

    First come `dense` rows in a run, and then `sparse` ones at ever longer strides, which `reach` across an outage.
    """

    dense: int
    sparse: int
    reach: int = 100_000

    def offsets(self) -> np.ndarray:
        """How far each row lies beyond the end of the window, in rising order."""
        far = np.arange(self.sparse) + np.geomspace(2, self.reach, self.sparse).astype(int)
        return np.append(np.arange(1, self.dense + 1), self.dense + far)


@dataclass(frozen=True)
class Design:
    """Lengths are in model time.

    Attributes:
        basis: What the networks build on.
        latent: The size of the state, and `hidden` that of the encoders'.
        draws: The fixed latent draws behind a prediction, over all members.
        components: Of each cell's mixture.
        before: The background's margin before a window, and `after` the one after it.
        behind: How far back from a reading the latent path is trusted fully.
        ahead: Likewise forward, or None if it always is.
        longest_gap: A longer gap is not bridged, and the path is trusted from each side as far as `behind`.
        fading: The leads over which a path that is no longer trusted gives way to the background.
        substeps: Solver steps from one knot to the next.
        pooling: How the draws become one distribution; a key of `draws.POOLINGS`.
        from_first_row: Whether every time is reached from its window's first row, and not from the nearest reading.
    """

    basis: Basis
    latent: int
    hidden: int
    members: int
    draws: int
    components: int
    before: Margin
    after: Margin
    behind: float
    ahead: float | None
    longest_gap: float
    fading: float = 2.0
    substeps: int = 1
    pooling: str = "moments"
    from_first_row: bool = False

    def solver(self, plan: Plan) -> Solver:
        """The solver to use unless the user chose one."""
        return Solver("rk4", step=plan.step / self.substeps, max_steps=MAX_STEPS) if self.substeps > 1 else ONE_RK4_STEP

    def to_json(self) -> dict[str, Any]:
        """The design as the model file holds it."""
        return dataclasses.asdict(self) | {"basis": [self.basis.name, dataclasses.asdict(self.basis)]}

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> "Design":
        """The inverse of `to_json`. It refuses sizes that no fit gives, before any memory is taken for them."""
        name, fields = state["basis"]
        margins = {side: Margin(*state[side]) for side in ("before", "after")}
        design = cls(**{**state, **margins, "basis": BASES[name](**fields)})
        limits = [(design.members, MOST_MEMBERS), (design.draws, MOST_DRAWS), (design.components, 8)]
        limits += [(design.substeps, 64), (design.latent, MOST_LATENT), (design.hidden, MOST_LATENT)]
        limits += [(size + 1, 8 * MOST_ROWS) for margin in margins.values() for size in margin[:2]]
        if not all(0 < size <= most for size, most in limits):
            raise ValueError("it states impossible sizes")
        return design
