"""One solution of the dynamics through all the readings of a tile.

The encoder's state at the tile's first row is a first guess and a prior. Gauss-Newton steps then move it to where the
solved path explains the readings best. Each tile is refined by itself, so no answer depends on another series.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from latentdyn.data.panel import Panel
from latentdyn.nn.latent import LatentModel
from latentdyn.series.cuts.batches import Assembled
from latentdyn.series.cuts.cut import Cut, Kind, Questions, Windows, scoring
from latentdyn.series.model import Predicted

if TYPE_CHECKING:
    from latentdyn.series.neural import NeuralModel

Array = np.ndarray
ITERATIONS, NUDGE = 6, 0.02  # the second is the step of the finite differences
TRUSTED, DISTRUSTED = 1.5, 2.5  # a tile's mean absolute residual, in units of the noise
HANDOVER = 0.2  # the share of a tile over which the path moves to where the forecast starts


class Path(NamedTuple):
    """The mean `location` (queries, channels), the `states` (queries, members x size), and `trust` (queries,).

    `trust` falls from 1 to 0 where the path misses the readings, or lies too far before them.
    """

    location: Array
    states: Array
    trust: Array


def centre(predicted: Predicted) -> Array:
    """The mean location (queries, channels) of the components."""
    return (predicted.weight * predicted.location).sum(0)


def recentred(model: "NeuralModel", panel: Panel, series: Array, time: Array, anchored: Predicted) -> Predicted:
    """The `anchored` prediction, moved onto the path for times before the last reading of their series.

    A forecast stays as it is. Towards the last reading the path closes its small distance to the forecast's start.
    """
    inside = np.flatnonzero((time < panel.time[panel.last_rows(series)]) & ~panel.unread[series])
    if not len(inside):
        return anchored
    owners, owner = np.unique(series[inside], return_inverse=True)
    last = panel.last_rows(owners)
    ends, first = panel.time[last], np.maximum(last + 1 - model.schema.plan.window, panel.offsets[owners])
    path = through_readings(
        model, panel, np.append(series[inside], owners), np.append(time[inside], ends), model.members
    )
    miss = centre(model.anchored(panel, owners, ends)) - path.location[len(inside) :]
    nearness = (1 - (ends[owner] - time[inside]) / (HANDOVER * (ends - panel.time[first])[owner] + 1e-9)).clip(0, 1)
    wanted = path.location[: len(inside)] + nearness[:, None] ** 2 * miss[owner]
    trust, old = path.trust[: len(inside), None], centre(anchored)[inside]
    own = anchored.location[:, inside] - old
    together = trust * (1 - nearness[:, None] ** 2)  # The components close up, so that the median is smooth too.
    location, variance = anchored.location.copy(), anchored.variance.copy()
    location[:, inside] = old + trust * (wanted - old) + (1 - together) * own
    variance[:, inside] += (1 - (1 - together) ** 2) * own**2
    return anchored._replace(location=location, variance=variance)


def through_readings(
    model: "NeuralModel", panel: Panel, series: Array, time: Array, members: Sequence[LatentModel]
) -> Path:
    """The refined path of each of the `members` at the queries."""
    channels = len(model.schema.channels)

    @torch.no_grad()
    def job(asked: Assembled) -> Array:
        readings = model.assembler(panel)(_all_readings(panel, asked.cut.windows))
        noise = readings.tensor(np.array(model.design.noise)[readings.cut.channel])
        leg = asked.tensor(np.argsort(readings.route.window)[asked.route.window])
        locations, states, misses = [], [], []
        for member in members:
            start, miss = _refined(member, readings, noise)
            decoded = member.decode(asked.batch, start[leg][None], None)
            locations.append(decoded.centre().view(-1, channels))
            states.append(decoded.states[0])
            misses.append(miss[leg][asked.batch.points.places.path])
        asked.batch.legs.evaluations.forward += readings.batch.legs.evaluations.forward
        trust = ((DISTRUSTED - torch.stack(misses).mean(0)) / (DISTRUSTED - TRUSTED)).clamp(0, 1)
        parts = [torch.stack(locations).mean(0), *states, (trust * asked.tensor(asked.route.trust))[:, None]]
        return torch.cat(parts, 1).nan_to_num().cpu().numpy()

    answers = model.answers(panel, series, time).from_first_rows()
    answers = answers._replace(
        anchor=answers.start, kind=np.where(time[answers.query] < panel.time[answers.start], Kind.BEHIND, Kind.THROUGH)
    )
    total = np.zeros((len(time), channels + len(members) * model.design.latent + 1))
    model.gathered(panel, answers, time, model.design.latent + 1, job, total)
    return Path(total[:, :channels], total[:, channels:-1], total[:, -1])


def _all_readings(panel: Panel, windows: Windows) -> Cut:
    window, place = np.nonzero(windows.inside())
    return scoring(
        panel, windows, Questions.about(panel, window, 0 * window, Kind.THROUGH, windows.rows[window, place])
    )


def _refined(member: LatentModel, readings: Assembled, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Each leg's best first state (legs, size), and the mean absolute residual (legs,) in units of the expected one.

    A step that makes a leg worse is taken back, and the next is half as long.
    """
    batch, observed = readings.batch, readings.observed()
    guess, log_std, _ = member.posterior(batch)
    precision, leg = (-2 * log_std).exp(), batch.points.places.path[batch.cells.point]
    nudges = NUDGE * torch.cat([torch.zeros_like(guess[:1]), torch.eye(guess.shape[1]).to(guess)])[:, None]

    counted = (member.likelihood.stretch[batch.cells.channel] != 0) | (observed.censoring != 0)

    def by_leg(values: Tensor) -> Tensor:
        return values.new_zeros(len(guess), *values.shape[1:]).index_add(0, leg, values)

    best, step, lowest = guess, torch.zeros_like(guess), torch.full_like(guess[:, 0], torch.inf)
    miss = torch.full_like(lowest, DISTRUSTED)
    for _ in range(ITERATIONS):
        state = best + step
        locations = member.decode(batch, state + nudges, None).centre()
        local = member.likelihood.quadratic(observed, batch.cells.channel, locations[0], noise)
        cost = by_leg(local.misfit) + 0.5 * (precision * (state - guess) ** 2).sum(1)
        slopes, better = ((locations[1:] - locations[0]) / NUDGE).T.double(), cost < lowest
        gradient = by_leg(local.slope[:, None] * slopes) + precision * (state - guess)
        hessian = by_leg(local.curvature[:, None, None] * slopes[:, :, None] * slopes[:, None]) + precision.diag_embed()
        newton = -torch.linalg.solve_ex(hessian, gradient)[0].to(step).nan_to_num()
        residual = torch.where(
            counted, local.slope * (local.curvature + 1e-9).rsqrt(), (observed.value - locations[0]) / noise
        ).abs()
        best, lowest = torch.where(better[:, None], state, best), torch.where(better, cost, lowest)
        miss = torch.where(better, by_leg(residual) / by_leg(torch.ones_like(residual)).clamp(min=1), miss)
        step = torch.where(better[:, None], newton, step / 2)
    return best, miss
