"""What a latent model is given in one step. All of it is tensors; none of it is labelled."""

from typing import NamedTuple

from torch import Tensor

from latentdyn.solve.knots import Places


class Rows(NamedTuple):
    """An encoder's input, and the flat (window, row) places whose states are wanted."""

    features: Tensor
    gaps: Tensor
    wanted: Tensor


class Legs(NamedTuple):
    """Stretches of latent path, each from its own anchor. Leg p starts at node p.

    Attributes:
        knots: (legs, steps + 1) times, padded by repeating the last.
        drive: (legs, steps, features), held during each step.
        end: The node at the reading that closes the leg; its own start if the leg is open.
        owner: (nodes,) the leg to which each node belongs.
        weight: The share of its KL term that the leg pays.
    """

    knots: Tensor
    drive: Tensor
    end: Tensor
    owner: Tensor
    weight: Tensor


class Points(NamedTuple):
    """Times on the legs. `progress` runs from 0 to 1 along a closed leg, and is 0 on an open one."""

    places: Places
    progress: Tensor
    context: Tensor


class Cells(NamedTuple):
    """One channel at one point each.

    Attributes:
        lead: (cells, 3) measures of the distance to the nearest anchor.
        local: (cells, 12) the background's mean and standard deviation, then the cell's neighbourhood.
        value: The reading to score, with its `extra` for the likelihood and its `weight` in the loss.
    """

    point: Tensor
    channel: Tensor
    lead: Tensor
    local: Tensor
    value: Tensor
    extra: Tensor
    weight: Tensor


class Batch(NamedTuple):
    """`informed` lists the nodes that also see later readings, through `after`, which runs backward."""

    before: Rows
    after: Rows
    informed: Tensor
    legs: Legs
    points: Points
    cells: Cells
