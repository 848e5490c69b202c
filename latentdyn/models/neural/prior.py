"""The fitted prior of bare dynamics: a mixture about the states from which training series really start."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special
from scipy.spatial import distance

from latentdyn.models.neural.draws import Draws

Array = np.ndarray
KEPT_STARTS = 256  # the most latent states that the prior keeps


@dataclass(frozen=True)
class Prior:
    """Where series start that have no readings.

    Attributes:
        states: (members, starts, size).
        context: (starts, features) the phases, inputs and covariates there.
        noise_factors: (members,) the factor by which each member's encoder usually scales the noise.
        scatter: (channels,) if one solution explains the readings, their standard deviations about it; else empty.
        bandwidth: () a component's standard deviation, as a share of the way to the nearest other start.
        alike: () so many starts with the most similar context get most of the weight.
    """

    kind: ClassVar[str] = "fitted"
    serves_given_series: ClassVar[bool] = True  # and not only those that are sampled without any data

    states: Array
    context: Array
    noise_factors: Array
    scatter: Array
    bandwidth: Array | float = 0.3
    alike: Array | int = 12

    def starts(self, member: int, context: Array, noise: Array) -> Array:
        """States (draws, legs, size) for legs with this `context` (legs, features), from normal `noise` (draws, size).

        Each component is stretched towards its nearest neighbour only, so draws stay where real states lie.
        """
        states = self.states[member]
        apart = distance.cdist(states, states) + np.diag(np.full(len(states), np.inf))
        towards = states[apart.argmin(1)] - states
        unlike = ((context[:, None] - self.context) ** 2).sum(2)
        unlike -= unlike.min(1, keepdims=True)
        width = np.sort(unlike, 1)[:, min(int(self.alike), len(states) - 1), None] + 1e-9
        cumulative = special.softmax(-unlike / width, 1).cumsum(1)
        chosen = np.array([np.searchsorted(shares, special.ndtr(noise[:, 0])) for shares in cumulative]).T
        chosen = chosen.clip(max=len(states) - 1)
        return states[chosen] + self.bandwidth * noise[:, -1, None, None] * towards[chosen]

    def with_noise(self, member: int, draws: Draws, channel: Array) -> Draws:
        """The `draws` from such states, with the noise that no encoder was there to judge."""
        if not len(self.scatter):
            return draws._replace(variance=draws.variance * self.noise_factors[member] ** 2)
        return Draws(*np.broadcast_arrays(draws.weight, draws.centre()[:, None], self.scatter[channel] ** 2))


@dataclass(frozen=True)
class NormalPrior:
    """The prior of files of format 1, in which series without data start from z ~ N(0, I). No fit makes it."""

    kind: ClassVar[str] = "normal"
    serves_given_series: ClassVar[bool] = False

    def starts(self, member: int, context: Array, noise: Array) -> Array:
        return np.repeat(noise[:, None], len(context), 1)

    def with_noise(self, member: int, draws: Draws, channel: Array) -> Draws:
        return draws
