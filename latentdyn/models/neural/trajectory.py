"""`Trajectory`: one solution of the dynamics through all the readings of a tile.

The encoder's state at the tile's first row is a first guess and a prior. Gauss-Newton steps then move it to where the
solved path explains the readings best. Each tile is refined by itself, so no answer depends on another series.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from latentdyn.data.panel import Panel, Query
from latentdyn.models.base import Predicted
from latentdyn.models.neural.batches import Assembled
from latentdyn.models.neural.ensemble import Ensemble
from latentdyn.nn.latent import LatentModel
from latentdyn.splits.split import Kind, Questions, Split, Windows, scoring

Array = np.ndarray


class TrajectorySolution(NamedTuple):
    """The mean `location` (queries, channels), the `states` (queries, members x size), and `trust` (queries,).

    `trust` falls from 1 to 0 where the path misses the readings, or lies too far before them.
    """

    location: Array
    states: Array
    trust: Array


@dataclass(frozen=True)
class Trajectory:
    """A model has this part if one solution explains a window of its readings.

    Attributes:
        scatter: (channels,) the standard deviations of the readings about that solution.
        iterations: The Gauss-Newton steps, whose derivatives are differences over a `difference_step` of the state.
        trusted: A tile's mean absolute residual, in units of the scatter, up to which its path counts fully. From
            `distrusted` on it does not count at all.
        handover: The share of a tile over which the path moves to where the forecast starts.
    """

    scatter: list[float]
    iterations: int = 6
    difference_step: float = 0.02
    trusted: float = 1.5
    distrusted: float = 2.5
    handover: float = 0.2

    def recentred(self, ensemble: Ensemble, panel: Panel, series: Array, time: Array, anchored: Predicted) -> Predicted:
        """The `anchored` prediction, moved onto the path for times before the last reading of their series.

        A forecast stays as it is. Towards the last reading the path closes its small distance to the forecast's start.
        """
        inside = np.flatnonzero((time < panel.time[panel.last_rows(series)]) & ~panel.unread[series])
        if not len(inside):
            return anchored
        owners, owner = np.unique(series[inside], return_inverse=True)
        last = panel.last_rows(owners)
        ends = panel.time[last]
        first = np.maximum(last + 1 - ensemble.schema.plan.window, panel.offsets[owners])
        path = self.solved(ensemble, panel, np.append(series[inside], owners), np.append(time[inside], ends))
        miss = ensemble.predicted(panel, Query(owners, ends)).centre() - path.location[len(inside) :]
        handover = self.handover * (ends - panel.time[first])[owner] + 1e-9
        nearness = (1 - (ends[owner] - time[inside]) / handover).clip(0, 1)[:, None] ** 2
        wanted = path.location[: len(inside)] + nearness * miss[owner]
        trust = path.trust[: len(inside), None]
        centre = anchored.centre()[inside]
        offsets = anchored.location[:, inside] - centre
        kept = 1 - trust * (1 - nearness)  # The components close up, so that the median is smooth too.
        location = anchored.location.copy()
        variance = anchored.variance.copy()
        location[:, inside] = centre + trust * (wanted - centre) + kept * offsets
        variance[:, inside] += (1 - kept**2) * offsets**2
        return anchored._replace(location=location, variance=variance)

    def solved(self, ensemble: Ensemble, panel: Panel, series: Array, time: Array) -> TrajectorySolution:
        """The refined path of each member at the queries."""
        channels = len(ensemble.schema.channels)
        size = ensemble.design.latent

        @torch.no_grad()
        def job(asked: Assembled) -> Array:
            readings = ensemble.assembler(panel)(_all_readings(panel, asked.split.windows))
            leg = asked.tensor(np.argsort(readings.route.window)[asked.route.window])
            locations = []
            states = []
            misses = []
            for member in ensemble.members:
                start, miss = self._refined(member, readings)
                decoded = member.decode(asked.batch, start[leg][None], None)
                locations.append(decoded.centre().view(-1, channels))
                states.append(decoded.states[0])
                misses.append(miss[leg][asked.batch.points.places.path])
            asked.batch.legs.evaluations.forward += readings.batch.legs.evaluations.forward
            trust = ((self.distrusted - torch.stack(misses).mean(0)) / (self.distrusted - self.trusted)).clamp(0, 1)
            parts = [torch.stack(locations).mean(0), *states, (trust * asked.tensor(asked.route.trust))[:, None]]
            return torch.cat(parts, 1).nan_to_num().cpu().numpy()

        answers = ensemble.answers(panel, Query(series, time)).from_first_rows()
        kind = np.where(time[answers.query] < panel.time[answers.start], Kind.BEHIND, Kind.THROUGH)
        total = np.zeros((len(time), channels + len(ensemble.members) * size + 1))
        ensemble.gather(panel, answers._replace(anchor=answers.start, kind=kind), time, size + 1, job, total)
        return TrajectorySolution(total[:, :channels], total[:, channels:-1], total[:, -1])

    def _refined(self, member: LatentModel, readings: Assembled) -> tuple[Tensor, Tensor]:
        """Each leg's best first state (legs, size), and its mean absolute residual (legs,) over the expected one.

        A step that makes a leg worse is taken back, and the next is half as long.
        """
        batch = readings.batch
        observed = readings.observed()
        noise = readings.tensor(np.array(self.scatter)[readings.split.channel])
        guess, log_std = member.posterior(batch)[:2]
        precision = (-2 * log_std).exp()
        leg = batch.points.places.path[batch.cells.point]
        perturbations = (
            self.difference_step
            * torch.cat([torch.zeros_like(guess[:1]), torch.eye(guess.shape[1]).to(guess)])[:, None]
        )

        counted = (member.likelihood.stretch[batch.cells.channel] != 0) | (observed.censoring != 0)

        def by_leg(values: Tensor) -> Tensor:
            return values.new_zeros(len(guess), *values.shape[1:]).index_add(0, leg, values)

        best = guess
        step = torch.zeros_like(guess)
        lowest = torch.full_like(guess[:, 0], torch.inf)
        miss = torch.full_like(lowest, self.distrusted)
        for _ in range(self.iterations):
            state = best + step
            locations = member.decode(batch, state + perturbations, None).centre()
            local = member.likelihood.quadratic(observed, batch.cells.channel, locations[0], noise)
            cost = by_leg(local.misfit) + 0.5 * (precision * (state - guess) ** 2).sum(1)
            jacobian = ((locations[1:] - locations[0]) / self.difference_step).T.double()
            better = cost < lowest
            gradient = by_leg(local.derivative[:, None] * jacobian) + precision * (state - guess)
            hessian = (
                by_leg(local.curvature[:, None, None] * jacobian[:, :, None] * jacobian[:, None])
                + precision.diag_embed()
            )
            newton = -torch.linalg.solve_ex(hessian, gradient)[0].to(step).nan_to_num()
            residual = torch.where(
                counted, local.derivative * (local.curvature + 1e-9).rsqrt(), (observed.value - locations[0]) / noise
            ).abs()
            best = torch.where(better[:, None], state, best)
            lowest = torch.where(better, cost, lowest)
            miss = torch.where(better, by_leg(residual) / by_leg(torch.ones_like(residual)).clamp(min=1), miss)
            step = torch.where(better[:, None], newton, step / 2)
        return best, miss


def _all_readings(panel: Panel, windows: Windows) -> Split:
    window, place = np.nonzero(windows.inside())
    questions = Questions.about(panel, window, np.zeros_like(window), Kind.THROUGH, windows.rows[window, place])
    return scoring(panel, windows, questions)
