"""Latent paths along legs. A `paths` module maps the states at the legs' two ends to states at the points."""

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.nn.batch import Legs, PathPoints
from latentdyn.nn.dynamics import knot_states
from latentdyn.solve import knots, odeint


def for_each_draw(legs: Legs, places: knots.Places, draws: int) -> tuple[Tensor, Tensor, knots.Places]:
    """Knots, drive and places for draws stacked along the first axis."""
    if draws == 1:
        return legs.knots, legs.drive, places
    first = len(legs.knots) * torch.arange(draws, device=places.path.device)[:, None]
    stacked = knots.Places((first + places.path).flatten(), places.step.repeat(draws), places.fraction.repeat(draws))
    return legs.knots.repeat(draws, 1), legs.drive.repeat(draws, 1, 1), stacked


def closed(inside: Tensor, reached: Tensor, end: Tensor, points: PathPoints) -> Tensor:
    """Spread what a closed leg misses its next anchor by along the leg, so that paths are continuous."""
    return torch.addcmul(inside, (end - reached).index_select(1, points.places.path), points.progress[:, None])


class ODEPaths(nn.Module):
    """Solves `field(time, state, drive)` from each anchor."""

    def __init__(self, field: nn.Module) -> None:
        super().__init__()
        self.field = field

    def forward(
        self, start: Tensor, end: Tensor, legs: Legs, points: PathPoints, rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """From states (draws, legs, size) to states (draws, points, size), and no cost (legs,) of its own.

        Where the drive never changes, an adaptive solver steps over the knots as it sees fit.
        """
        times, drive, places = for_each_draw(legs, points.places, len(start))
        state = start.flatten(0, 1)
        if legs.solver.adaptive and bool((legs.drive == legs.drive[:, :1]).all()):
            states = odeint(
                self.field,
                state,
                times,
                start=times[:, 0],
                context=[drive[:, 0]],
                solver=legs.solver,
                evaluations=legs.evaluations,
            )
        else:
            states = knot_states(self.field, state, times, drive, legs.solver, legs.evaluations)
        inside = knots.between(self.field, states, times, drive, places).unflatten(0, (len(start), -1))
        return closed(inside, states[:, -1].view_as(end), end, points), torch.zeros_like(legs.weight)
