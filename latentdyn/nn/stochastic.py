"""Latent paths that follow an SDE (Li et al. 2020)."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.nn.batch import Legs, Points
from latentdyn.nn.decoders import MLPDecoder
from latentdyn.nn.paths import closed, for_each_draw
from latentdyn.solve import knots, sdeint

DIFFUSION_FLOOR = 1e-3


class _Steered(nn.Module):
    """The posterior drift: the prior's plus diffusion times a control u. The last state sums the path KL, ½|u|²."""

    def __init__(self, field: nn.Module, size: int) -> None:
        super().__init__()
        self.field, self.control = field, MLPDecoder(2 * size + 1, size, width=32)

    def forward(self, time: Tensor, state: Tensor, drive: Tensor, goal: Tensor, left: Tensor, reach: Tensor) -> Tensor:
        state = state[:, :-1]
        control = self.control(torch.cat([state, goal - state, (left + 0.1).log()], 1))
        slope = torch.addcmul(self.field(time, state, drive), reach, control)
        return torch.cat([slope, 0.5 * control.square().sum(1, keepdim=True)], 1)


class SDEPaths(nn.Module):
    """dz = field(t, z, drive) dt + diffusion dW, with a learned diagonal diffusion above a floor.

    On a leg that ends at a later reading, the posterior drift steers towards the state inferred there and
    pays the path KL. After the last reading the prior runs alone. The first state starts with the diffusion
    `roughest`, and the others with less and less.
    """

    def __init__(self, field: nn.Module, size: int, roughest: float, adjoint: bool = False) -> None:
        super().__init__()
        self.posterior, self.adjoint = _Steered(field, size), adjoint
        self.log_diffusion = nn.Parameter(math.log(roughest) / 4 + torch.linspace(0, -0.6, size))

    @property
    def field(self) -> nn.Module:
        """The prior drift."""
        return self.posterior.field

    def diffusion(self) -> Tensor:
        return DIFFUSION_FLOOR + (4 * self.log_diffusion).exp()

    def _normals(self, start: Tensor, steps: int, rng: np.random.Generator | None) -> Tensor:
        """(2, draws x legs, steps, size): for whole steps, and for the bridges inside them.

        Outside training all legs share their draws, so that a result does not depend on its batch mates.
        """
        draws, legs, size = start.shape
        shape = (steps, 2, draws, legs if self.training else 1, size)
        normals = np.zeros(shape, np.float32) if rng is None else rng.standard_normal(shape, np.float32)
        if not self.training and draws >= 16:  # shared by all series, so their sampling error would be too
            normals = (normals - normals.mean(2, keepdims=True)) * math.sqrt(draws / (draws - 1))
        return start.new_tensor(normals).expand(-1, -1, -1, legs, -1).flatten(2, 3).permute(1, 2, 0, 3)

    def _solve(
        self, drift: nn.Module, diffusion: Tensor, start: Tensor, times: Tensor, normals: Tensor, *held: Tensor
    ) -> Tensor:
        """`sdeint` in stretches of doubling length, each for the paths that have not yet ended. Most end soon."""
        pieces, low = [start[:, None]], 0
        while low < normals.shape[1]:
            steps, state = slice(low, 2 * low + 2), pieces[-1][:, -1]
            piece = state[:, None].expand_as(normals[:, steps])
            if len(live := (times[:, low] != times[:, -1]).nonzero()[:, 0]):
                given = state[live], times[live, low : steps.stop + 1], normals[live, steps]
                moved = sdeint(
                    drift, diffusion, *given, held=[part[live, steps] for part in held], adjoint=self.adjoint
                )
                piece = piece.index_copy(0, live, moved[:, 1:])
            pieces.append(piece)
            low = steps.stop
        return torch.cat(pieces, 1)

    def _steered(self, start: Tensor, end: Tensor, times: Tensor, drive: Tensor, normals: Tensor) -> Tensor:
        """The posterior's states at the knots, with the path KL so far as one more."""
        diffusion, left = self.diffusion(), (times[:, -1:] - times[:, :-1]).to(start.dtype)[..., None]
        held = drive, end[:, None].expand_as(normals), left, diffusion.expand_as(normals)
        diffusion, start, normals = (nn.functional.pad(part, (0, 1)) for part in (diffusion, start, normals))
        return self._solve(self.posterior, diffusion, start, times, normals, *held)

    def forward(
        self, start: Tensor, end: Tensor, legs: Legs, points: Points, rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """As `ODEPaths`; the cost is each leg's path KL. Without `rng` the noise is left out."""
        times, drive, places = for_each_draw(legs, points.places, len(start))
        diffusion, first = self.diffusion(), start.flatten(0, 1)
        whole, bridge = self._normals(start, drive.shape[1], rng)
        is_closed = (legs.end >= len(legs.end)).repeat(len(start))
        path = first.new_zeros(*times.shape, first.shape[1] + 1)
        if len(own := (~is_closed).nonzero()[:, 0]):
            path[own, :, :-1] = self._solve(
                self.field, diffusion, *(part[own] for part in (first, times, whole, drive))
            )
        if len(own := is_closed.nonzero()[:, 0]):
            path[own] = self._steered(*(part[own] for part in (first, end.flatten(0, 1), times, drive, whole)))
        states = path[..., :-1]
        fraction = places.fraction[:, None]
        at = (places.path, places.step)
        smooth = fraction.square() * (3 - 2 * fraction)  # the share of a step's noise that the cubic carries
        noise = (fraction - smooth) * whole[at] + (fraction * (1 - fraction)).clamp(min=0).sqrt() * bridge[at]
        root = times.diff(dim=1)[at].abs().sqrt().to(start.dtype)[:, None]
        inside = knots.between(self.field, states, times, drive, places) + diffusion * root * noise
        reached = states[:, -1].view_as(end)
        cost = path[:, -1, -1].view(len(start), -1).mean(0)
        return closed(inside.unflatten(0, (len(start), -1)), reached, end, points), cost
