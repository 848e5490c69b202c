"""What a latent model is given in one step. All of it is tensors; none of it is labelled."""

from typing import NamedTuple

from torch import Tensor

from latentdyn.solve import Evaluations, Solver
from latentdyn.solve.knots import Places


class Rows(NamedTuple):
    """An encoder's `features` (windows, rows, features) and `gaps` (windows, rows).

    `wanted` holds the flat (window, row) places whose states are needed.
    """

    features: Tensor
    gaps: Tensor
    wanted: Tensor


class Legs(NamedTuple):
    """Stretches of latent path, each from its own anchor.

    A node is a row with an inferred state; leg p starts at node p.

    Attributes:
        knots: (legs, steps + 1) times, padded by repeating the last.
        drive: (legs, steps, features), held during each step.
        end: (legs,) the node at the reading that closes the leg; its own start if the leg is open.
        owner: (nodes,) the leg to which each node belongs.
        weight: (legs,) the share of its KL term that the leg pays.
        solver: How to get from knot to knot.
        evaluations: The counter to add to.
    """

    knots: Tensor
    drive: Tensor
    end: Tensor
    owner: Tensor
    weight: Tensor
    solver: Solver
    evaluations: Evaluations


class PathPoints(NamedTuple):
    """Times on the legs, with their `context` (points, features).

    `progress` (points,) runs from 0 to 1 along a closed leg, and is 0 on an open one.
    """

    places: Places
    progress: Tensor
    context: Tensor


class Baseline(NamedTuple):
    """The structural model's `mean` and `std` (cells,) of a reading, with its neighbours' `features` (cells, features).

    `offset` (cells,) is how far the nearest readings lie from the mean, in units of the `std`.
    """

    mean: Tensor
    std: Tensor
    offset: Tensor
    features: Tensor


class Cells(NamedTuple):
    """One `channel` at one `point` each.

    Attributes:
        lead: (cells, 3) the distance to the nearest anchor: as a share of the lead, on a log scale, and saturating.
        baseline: What the structural model says, if the model has one.
    """

    point: Tensor
    channel: Tensor
    lead: Tensor
    baseline: Baseline | None


class Revisits(NamedTuple):
    """The `point`s (revisits,) of forecasts that fall on a flat (window, `row`) of the forward encoder."""

    point: Tensor
    row: Tensor


class Batch(NamedTuple):
    """`informed` lists the nodes that also see later readings, through `after`, which runs backward.

    `remembers` (nodes,) is 0 for those of them that see no earlier reading, and else 1.
    """

    before: Rows
    after: Rows
    informed: Tensor
    remembers: Tensor
    legs: Legs
    points: PathPoints
    cells: Cells
    revisits: Revisits
