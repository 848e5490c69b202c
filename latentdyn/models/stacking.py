"""The weight of a second model beside a first, from the held-out loss of their mixtures. That is Bayesian stacking."""

from typing import NamedTuple

import numpy as np
from scipy import special

from latentdyn.models.mixed import pooled_cells
from latentdyn.splits.held_out import HeldOut
from latentdyn.splits.validation import Validation

Array = np.ndarray
HALF_TRUSTED_ROWS = 3  # held-out rows, whose loss counts half
PARTNER_WEIGHTS = np.linspace(0, 1, 5)  # that the second model may have, all as likely beforehand
LEAST_PARTNER_WEIGHT = 0.15  # a second model with less is not worth its time in every answer


class Stacked(NamedTuple):
    """The second model's `weight`, and the shares by which it lowers the first one's held-out loss and error."""

    weight: float
    in_loss: float
    in_error: float


def power_of_loss(validation: Validation) -> float:
    """The power of its held-out loss to which a model's weight is inversely proportional: 3 n - 2 for n forecasts."""
    return (3 * validation.stretches - 2) * validation.rows / (validation.rows + HALF_TRUSTED_ROWS)


def stacked(validation: Validation, first: HeldOut, second: HeldOut, applies: Array | float = 1.0) -> Stacked:
    """The posterior mean weight. So few held-out rows give about a half, and many give the weight that is best on them.

    `applies` (cells,) is the share of its weight that the second model has at each cell.
    """

    def mixture(weight: float) -> HeldOut:
        return pooled_cells([first, second], [1 - weight * applies, weight * applies]) if weight else first

    def loss(cells: HeldOut) -> float:
        return float(validation.losses(cells).sum()) + 1e-12

    def error(cells: HeldOut) -> float:
        return float(cells.where(cells.forecast).errors().sum()) + 1e-12

    losses = np.array([loss(mixture(weight)) for weight in PARTNER_WEIGHTS])
    weight = float(special.softmax(-power_of_loss(validation) * np.log(losses)) @ PARTNER_WEIGHTS)
    cells = mixture(weight)
    return Stacked(weight, 1 - loss(cells) / losses[0], 1 - error(cells) / error(first))
