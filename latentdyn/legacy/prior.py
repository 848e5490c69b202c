"""The prior of format 1, which had no fitted one."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from latentdyn.series.draws import Draws

Array = np.ndarray


@dataclass(frozen=True)
class NormalPrior:
    """Series that are sampled without data start from z ~ N(0, I). The methods are those of `Prior`."""

    name: ClassVar[str] = "normal"
    serves_given_series: ClassVar[bool] = False

    def starts(self, member: int, context: Array, noise: Array) -> Array:
        return np.repeat(noise[:, None], len(context), 1)

    def with_noise(self, member: int, draws: Draws, channel: Array) -> Draws:
        return draws
