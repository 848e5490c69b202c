"""`Design`: the sizes and the reach of a neural model, which its file holds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latentdyn.data.plan import MOST_ROWS

MOST_MEMBERS, MOST_LATENT, MOST_DRAWS = 64, 1024, 4096
SPARSE_REACH = 100_000  # rows beyond the dense part of a margin


class Margin(NamedTuple):
    """Rows beyond one end of a window that the background also reads, because its memory is longer.

    First come `dense` rows in a run, and then `sparse` ones at ever longer strides, which reach across an outage.
    """

    dense: int
    sparse: int

    def offsets(self) -> np.ndarray:
        """How far each row lies beyond the end of the window, in rising order."""
        far = np.arange(self.sparse) + np.geomspace(2, SPARSE_REACH, self.sparse).astype(int)
        return np.append(np.arange(1, self.dense + 1), self.dense + far)


@dataclass(frozen=True)
class Design:
    """Lengths are in model time.

    Attributes:
        latent: The size of the state, and `hidden` that of the encoders'.
        hybrid: Whether the networks correct the background process, or stand alone.
        draws: The fixed latent draws behind a prediction, over all members.
        components: Of each cell's mixture.
        shared: Whether the readout is told what the other channels said.
        substeps: Solver steps from one knot to the next.
        before: The background's margin before a window, and `after` the one after it.
        behind: How far back from a reading the latent path is trusted fully. It then fades into the background.
        ahead: Likewise forward, or None if it always is.
        longest_gap: A longer gap is not bridged, and each side fades into the background.
        noise: If one solution of the dynamics explains a window of readings, each channel's scatter about it.
        normal_prior: Whether series without readings are sampled from z ~ N(0, I), and not from a fitted prior.
    """

    latent: int
    hidden: int
    members: int
    hybrid: bool
    draws: int
    components: int
    shared: bool
    before: Margin
    after: Margin
    behind: float
    ahead: float | None
    longest_gap: float
    substeps: int = 1
    noise: list[float] | None = None
    normal_prior: bool = False

    @property
    def smooth(self) -> bool:
        """Whether one solution of the dynamics explains a window of readings."""
        return self.noise is not None

    def check(self) -> None:
        """Raise `ValueError` if a file states sizes that no fit gives, before any memory is taken for them."""
        limits = [(self.members, MOST_MEMBERS), (self.draws, MOST_DRAWS), (self.components, 8), (self.substeps, 64)]
        limits += [(self.latent, MOST_LATENT), (self.hidden, MOST_LATENT)]
        limits += [(size + 1, 8 * MOST_ROWS) for size in (*self.before, *self.after)]
        if not all(0 < size <= most for size, most in limits):
            raise ValueError("it states impossible sizes")
