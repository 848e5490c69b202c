"""The fitted prior of bare dynamics: a mixture about the states from which training series really start."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.spatial import distance

Array = np.ndarray
MOST_STARTS = 256
BANDWIDTH = 0.3  # a component's standard deviation, as a share of the way to the nearest other start
ALIKE = 12  # so many starts with the most similar context get most of the weight


@dataclass(frozen=True)
class Prior:
    """`states` is (members, starts, size), and `context` (starts, features) the phases, inputs and covariates there.

    `noise_factors` (members,) stand in for the factor by which each member's encoder usually scales the noise.
    """

    states: Array
    context: Array
    noise_factors: Array

    def draw(self, member: int, context: Array, noise: Array) -> Array:
        """States (draws, legs, size) for legs with this `context` (legs, features), from normal `noise` (draws, size).

        Each component is stretched towards its nearest neighbour only, so draws stay where real states lie.
        """
        states = self.states[member]
        apart = distance.cdist(states, states) + np.diag(np.full(len(states), np.inf))
        towards = states[apart.argmin(1)] - states
        unlike = ((context[:, None] - self.context) ** 2).sum(2)
        unlike -= unlike.min(1, keepdims=True)
        width = np.sort(unlike, 1)[:, min(ALIKE, len(states) - 1), None] + 1e-9
        shares = special.softmax(-unlike / width, 1).cumsum(1)
        chosen = np.array([np.searchsorted(own, special.ndtr(noise[:, 0])) for own in shares]).T.clip(
            max=len(states) - 1
        )
        return states[chosen] + BANDWIDTH * noise[:, -1, None, None] * towards[chosen]
