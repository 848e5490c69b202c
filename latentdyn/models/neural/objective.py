"""The terms of a member's training loss."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.data.plan import SOLVER_STEP, USUAL_STEPS
from latentdyn.models.neural.batches import Assembled, cell_weights
from latentdyn.nn.dynamics import knot_states
from latentdyn.nn.latent import Decoded, LatentModel
from latentdyn.solve.knots import ONE_RK4_STEP

SHOOTING = 0.75  # the weight of a miss in the latent state against the loss of one reading
STEP_PROBES = 32  # states at which the error of a solver step is measured


def decode(member: LatentModel, assembled: Assembled, count: int, rng: np.random.Generator) -> Decoded:
    """The member's answer for `count` new draws of each leg's state."""
    size = member.posterior.head.linear.out_features // 2
    return member(assembled.batch, assembled.tensor(rng.standard_normal((count, len(assembled.route.kind), size))), rng)


def log_probs(member: LatentModel, assembled: Assembled, decoded: Decoded) -> Tensor:
    """The log density (draws, cells) of each reading under its mixture."""
    each = member.likelihood(assembled.observed(), assembled.batch.cells.channel, decoded.location, decoded.scale)
    return (each + decoded.log_weight).logsumexp(1)


def bound(assembled: Assembled, decoded: Decoded, losses: Tensor, emphasis: Tensor | float = 1.0) -> Tensor:
    """The weighted mean of the cells' `losses`, with the KL terms: for log losses, the negative variational bound."""
    weight = assembled.tensor(cell_weights(assembled.split)) * emphasis
    return (decoded.divergence @ assembled.batch.legs.weight + losses @ weight) / weight.sum()


@torch.no_grad()
def emphasis(member: LatentModel, assembled: Assembled, decoded: Decoded) -> Tensor:
    """Weights with mean 1 that grow with a cell's predicted spread in the user's units (Seitzer et al. 2022).

    A plain likelihood spends its effort on the cells that are already the easiest, and users feel the others.
    """
    table = np.array(
        [[channel.emphasis or 0.0, channel.emphasis is not None] for channel in member.likelihood.channels], float
    )
    stretch, weighted = assembled.tensor(table[assembled.split.channel]).unbind(1)
    log_weight = stretch * (decoded.centre()[0].clamp(-3, 3) - stretch / 2)
    if assembled.batch.cells.baseline is not None:  # Bare dynamics are learned best where the state is well known.
        log_weight += 0.5 * (decoded.log_weight.exp() * decoded.scale)[0].sum(0).log()
    weight = log_weight.exp() * weighted
    return weight * (weighted.sum() / (weight.sum() + 1e-12)) + 1 - weighted


def shooting(assembled: Assembled, decoded: Decoded) -> Tensor | float:
    """How far the solved states lie from those that the encoder infers at later readings, as in multiple shooting.

    The distance is relative to the spread of the inferred states, so it cannot be lowered by shrinking them all.
    """
    point = assembled.batch.revisits.point
    if len(point) < 2 or decoded.revisited is None:
        return 0.0
    inferred = decoded.revisited[0]
    return _relative_size(decoded.states[0].index_select(0, point) - inferred, inferred)


def step_error(member: LatentModel, assembled: Assembled, decoded: Decoded) -> Tensor | float:
    """How far a lead of solver steps strays from the field's true solution, as judged from steps of half the length.

    Without it, bare dynamics learn to lean on the solver's errors, and no other solver would find the same path.
    """
    legs = assembled.batch.legs
    places = assembled.batch.points.places
    states = decoded.states[0].detach()
    if legs.solver != ONE_RK4_STEP or assembled.batch.cells.baseline is not None or len(states) < 2:
        return 0.0
    probes = torch.arange(0, len(states), 1 + len(states) // STEP_PROBES, device=states.device).repeat(2)
    times = legs.knots.new_tensor([[0, SOLVER_STEP / 2, SOLVER_STEP], [0, SOLVER_STEP, SOLVER_STEP]]).repeat_interleave(
        len(probes) // 2, 0
    )
    drive = legs.drive[places.path[probes], places.step[probes], None].expand(-1, 2, -1)
    solved = knot_states(cast(nn.Module, member.paths.field), states[probes], times, drive, legs.solver)
    halved, whole = solved[:, -1].chunk(2)
    return _relative_size(USUAL_STEPS * (whole - halved), states)


def _relative_size(miss: Tensor, states: Tensor) -> Tensor:
    """The weighted mean length of the misses (points, size), over the spread of the `states`."""
    return SHOOTING * (miss.square().sum(1) / (states.var(0).sum() + 1e-9)).add(1e-4).sqrt().mean()
