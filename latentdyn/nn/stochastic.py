"""Latent paths that follow an SDE (Li et al. 2020)."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.nn.batch import Legs, PathPoints
from latentdyn.nn.decoders import MLPDecoder
from latentdyn.nn.paths import closed, for_each_draw
from latentdyn.solve import knots, sdeint

DIFFUSION_FLOOR = 1e-3  # keeps the path KL finite


class _Steered(nn.Module):
    """The posterior drift: the prior's plus diffusion times a control u. The last state sums the path KL, ½|u|².

    `reach` is the diffusion on a path that has a `goal` to reach, and else 0. `left` is the log of the time left.
    """

    def __init__(self, field: nn.Module, size: int) -> None:
        super().__init__()
        self.field = field
        self.control = MLPDecoder(2 * size + 1, size, width=32)

    def forward(self, time: Tensor, state: Tensor, drive: Tensor, goal: Tensor, left: Tensor, reach: Tensor) -> Tensor:
        """The derivative (paths, size + 1). `goal` and `reach` are (paths, size), and `left` is (paths, 1)."""
        state = state[:, :-1]
        control = self.control(torch.cat([state, goal - state, left], 1))
        derivative = torch.addcmul(self.field(time, state, drive), reach, control)
        return torch.cat([derivative, 0.5 * control.square().sum(1, keepdim=True)], 1)


class SDEPaths(nn.Module):
    """dz = field(t, z, drive) dt + diffusion dW, with a learned diagonal diffusion above a floor.

    On a leg that ends at a later reading, the posterior drift steers towards the state inferred there and
    pays the path KL. After the last reading the prior runs alone. The first state starts with the diffusion
    `roughest`, and the others with less and less.
    """

    def __init__(self, field: nn.Module, size: int, roughest: float, adjoint: bool = False) -> None:
        super().__init__()
        self.posterior = _Steered(field, size)
        self.adjoint = adjoint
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
        pieces = [start[:, None]]
        low = 0
        while low < normals.shape[1]:
            steps = slice(low, 2 * low + 2)
            state = pieces[-1][:, -1]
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

    def _knots(
        self, start: Tensor, end: Tensor, steered: Tensor, times: Tensor, drive: Tensor, normals: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The states at the knots and each path's KL. All go in one solve, whose cost is mostly per step."""
        diffusion = self.diffusion()
        if not steered.any():
            return self._solve(self.field, diffusion, start, times, normals, drive), start.new_zeros(len(start))
        left = ((times[:, -1:] - times[:, :-1]).abs() + 0.1).log().to(start.dtype)[..., None]
        goal, reach = (part[:, None].expand_as(normals) for part in (end, steered[:, None] * diffusion))
        diffusion, start, normals = (nn.functional.pad(part, (0, 1)) for part in (diffusion, start, normals))
        path = self._solve(self.posterior, diffusion, start, times, normals, drive, goal, left, reach)
        return path[..., :-1], steered * path[:, -1, -1]

    def forward(
        self, start: Tensor, end: Tensor, legs: Legs, points: PathPoints, rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """As `ODEPaths`; the cost (legs,) is each leg's path KL. Without `rng` the noise is left out."""
        times, drive, places = for_each_draw(legs, points.places, len(start))
        whole, bridge = self._normals(start, drive.shape[1], rng)
        legs.evaluations.forward += 2 * drive.shape[1]
        steered = (legs.end >= len(legs.end)).repeat(len(start))
        states, cost = self._knots(start.flatten(0, 1), end.flatten(0, 1), steered, times, drive, whole)
        fraction = places.fraction[:, None]
        at = (places.path, places.step)
        smooth = fraction.square() * (3 - 2 * fraction)  # the share of a step's noise that the cubic carries
        noise = (fraction - smooth) * whole[at] + (fraction * (1 - fraction)).clamp(min=0).sqrt() * bridge[at]
        root = times.diff(dim=1)[at].abs().sqrt().to(start.dtype)[:, None]
        inside = knots.between(self.field, states, times, drive, places) + self.diffusion() * root * noise
        inside = closed(inside.unflatten(0, (len(start), -1)), states[:, -1].view_as(end), end, points)
        return inside, cost.view(len(start), -1).mean(0)
