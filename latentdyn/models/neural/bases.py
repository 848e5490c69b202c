"""What the networks build on: the structural model, or nothing."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from latentdyn.models.structural import neighbours
from latentdyn.models.structural.model import WIDEST_ON_LOG_SCALE
from latentdyn.models.structural.process import Local, StructuralProcess

Array = np.ndarray
WILDEST_FEATURE = 4.0  # in standard deviations; the networks' inputs are clipped here


class Inputs(NamedTuple):
    """What the networks are given of the structural model.

    Attributes:
        scores: (windows, rows, features) for the encoders.
        baseline: The fields of `nn.batch.Baseline`, or None.
    """

    scores: Array
    baseline: tuple[Array, Array, Array, Array] | None


@dataclass(frozen=True)
class OnStructural:
    """The networks correct the structural model, so they follow the readings wherever those drift.

    `widest` is the most that they may make a spread on a log scale, in units of the training data's spread. The mean
    explodes with that width.
    """

    kind: ClassVar[str] = "background"
    uses_structural: ClassVar[bool] = True
    features_per_channel: ClassVar[int] = 3
    reach: ClassVar[float] = 3.0  # in widths of the training range; readings further out get a warning
    rate: ClassVar[float] = 1e-2  # the peak learning rate
    step_cost: ClassVar[float] = 2.0  # of a training step, which also runs the filter
    long_rate: ClassVar[float] = 1e-2  # and that on a long record, along which small errors add up

    widest: float = WIDEST_ON_LOG_SCALE

    def inputs(self, local: Local | None, shape: tuple[int, int]) -> Inputs:
        """From the structural model's estimate, for windows of this `shape`."""
        if local is None:
            raise ValueError("the batch was assembled without the structural model")
        features = local.features.astype(np.float32).clip(-WILDEST_FEATURE, WILDEST_FEATURE)
        std = np.sqrt(local.variance + local.white)
        nearest = features[:, 1 + neighbours.NEAREST]
        return Inputs(local.scores, (local.mean, std, nearest, features))

    def white_share(self, structural_process: StructuralProcess, local: Any, channel: Array, noise: Array) -> Array:
        """How much (cells,) of the `noise` about a latent path is the sensor's own."""
        return local.white / (local.white + local.variance)


@dataclass(frozen=True)
class Bare:
    """The dynamics stand alone, as in the paper.

    The sensor's `noise` (channels,) is by default the structural model's estimate of its variance. It makes up no more
    than the share `most_white` of the scatter about a latent path. `widest` is as in `OnStructural`.
    """

    kind: ClassVar[str] = "bare"
    uses_structural: ClassVar[bool] = False
    features_per_channel: ClassVar[int] = 2
    reach: ClassVar[float] = 0.25
    rate: ClassVar[float] = 3e-2
    long_rate: ClassVar[float] = 1.5e-2
    step_cost: ClassVar[float] = 1.0
    noise: list[float] | None = None
    most_white: float = 0.95
    widest: float = 1.0

    def inputs(self, local: Local | None, shape: tuple[int, int]) -> Inputs:
        """Nothing."""
        return Inputs(np.empty((*shape, 0), np.float32), None)

    def white_share(self, structural_process: StructuralProcess, local: Any, channel: Array, noise: Array) -> Array:
        """As `OnStructural.white_share`."""
        sensor = structural_process.noise if self.noise is None else np.array(self.noise)
        return np.minimum(sensor[channel] / (noise + 1e-30), self.most_white)


Basis = OnStructural | Bare
