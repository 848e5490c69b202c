"""What only bare dynamics have: the prior over their solutions, and maybe one solution through each window."""

import dataclasses
import logging
import math

import numpy as np
import torch

from latentdyn.data import ragged
from latentdyn.data.panel import Panel, Query
from latentdyn.data.records import Records
from latentdyn.models.neural.bases import Bare
from latentdyn.models.neural.ensemble import Ensemble
from latentdyn.models.neural.model import NeuralModel
from latentdyn.models.neural.prior import KEPT_STARTS, Prior
from latentdyn.models.neural.trajectory import Trajectory
from latentdyn.nn.latent import noise_factor
from latentdyn.splits.held_out import HeldOut
from latentdyn.splits.split import Kind
from latentdyn.splits.validation import Validation
from latentdyn.training import distributed

Array = np.ndarray
logger = logging.getLogger("latentdyn")
CHECKED_WINDOWS = 48  # on which one path through a window is compared with the anchors
HIDDEN_EVERY = 4  # One row in so many is hidden for that comparison.
SMOOTH_ALLOWANCE = 1.02  # one path may fill hidden readings this much worse than the anchors do


def with_solutions(model: NeuralModel, records: Records, panel: Panel) -> NeuralModel:
    """A model of bare dynamics with its prior, and with its trajectory if one solution explains a window."""
    ensemble = model.ensemble
    trajectory = None
    if ensemble.design.basis.uses_structural or model.schema.roles.events:
        return model
    if model.variant.deterministic:
        trajectory = distributed.gather(_trajectory(ensemble, _windows(ensemble, records, panel, CHECKED_WINDOWS)))[0]
    if trajectory is not None:
        basis = Bare(np.square(trajectory.scatter).tolist(), most_white=0.999)
        ensemble = dataclasses.replace(ensemble, design=dataclasses.replace(ensemble.design, basis=basis))
    prior = _prior(ensemble, trajectory, ensemble.schema.panel(_windows(ensemble, records, panel, KEPT_STARTS)))
    return dataclasses.replace(model, ensemble=dataclasses.replace(ensemble, prior=prior), trajectory=trajectory)


def _prior(ensemble: Ensemble, trajectory: Trajectory | None, starts: Panel) -> Prior:
    series = np.flatnonzero(~starts.unread)
    time = starts.time[starts.offsets[series]]
    ends = starts.time[starts.last_rows(series)]
    states = (
        trajectory.solved(ensemble, starts, series, time).states
        if trajectory
        else ensemble.states(starts, Query(series, time))
    )
    by_member = states.reshape(len(series), len(ensemble.members), -1).swapaxes(0, 1).copy()
    _, split = next(ensemble.chunks(starts, ensemble.answers(starts, Query(series, ends)), ends, 1))
    batch = ensemble.assembler(starts)(split).batch
    with torch.no_grad():
        factors = [noise_factor(member.posterior(batch).log_noise).median().item() for member in ensemble.members]
    scatter = np.array(trajectory.scatter if trajectory else [])
    return Prior(by_member, ensemble.schema.context(starts, series, time), np.array(factors), scatter)


def _windows(ensemble: Ensemble, records: Records, panel: Panel, count: int) -> Records:
    """Up to `count` evenly chosen windows of the training data, each as a series of its own.

    Windows of a long series overlap. Each series' first is always among the candidates.
    """
    width = ensemble.schema.plan.window
    roles = ensemble.schema.roles
    place = np.arange(len(panel.time)) - panel.offsets[panel.series]
    fits = np.arange(len(place)) + width <= panel.offsets[panel.series + 1]
    few = len(panel.offsets) <= CHECKED_WINDOWS // 2
    start = np.flatnonzero(
        ((place == 0) | (few & fits & (place % max(width // 8, 1) == 0))) & ~panel.unread[panel.series]
    )
    start = start[np.unique(np.linspace(0, len(start) - 1, count).astype(int))]
    first = np.where(place[start], panel.source[start], records.offsets[panel.series[start]])
    stop = panel.source[np.minimum(start + width - 1, panel.last_rows(panel.series[start]))] + 1
    return records.held(roles.inputs, roles.static).take(
        ragged.ranges(first, stop), np.repeat(np.arange(len(start)), stop - first)
    )


def _trajectory(ensemble: Ensemble, windows: Records) -> Trajectory | None:
    """The trajectory, if one solution fills hidden readings about as well as the anchors do."""
    schema = ensemble.schema
    whole = schema.panel(windows)
    place = np.arange(len(whole.time)) - whole.offsets[whole.series]
    rows = np.flatnonzero((place % HIDDEN_EVERY == 2) & (np.arange(len(place)) < whole.last_rows(whole.series)))
    if len(rows) < 10:
        return None
    seen = schema.panel(
        windows.without(schema.roles.targets, np.isin(np.arange(len(windows.time)), whole.source[rows]))
    )
    series = whole.series[rows]
    time = whole.time[rows]
    anchored = np.abs(ensemble.predicted(seen, Query(series, time)).centre() - whole.values[rows])
    refined = np.abs(Trajectory(_scatter(anchored)).solved(ensemble, seen, series, time).location - whole.values[rows])
    logger.info("error at hidden readings: anchors %.4f, one path %.4f", np.nanmean(anchored), np.nanmean(refined))
    return Trajectory(_scatter(refined)) if np.nanmean(refined) < SMOOTH_ALLOWANCE * np.nanmean(anchored) else None


def _scatter(errors: Array) -> list[float]:
    """The standard deviations (channels,) of Gaussians with these absolute errors (cells, channels), or NaN."""
    count = np.isfinite(errors).sum(0)
    return np.where(count, np.nansum(errors, 0) / count.clip(min=1) * math.sqrt(math.pi / 2), 1).clip(min=1e-4).tolist()


def gap_cells(model: NeuralModel, records: Records, validation: Validation) -> list[HeldOut]:
    """The rows that each of the first splits hid in gaps, as the model predicts them along its trajectory."""
    panel = validation.panel
    parts = []
    for split in validation.splits[:2]:
        rows = np.unique(split.scored().row[split.points.kind[split.point] == Kind.BETWEEN])
        rows = rows[rows < panel.last_rows(panel.series[rows])]
        if not len(rows):
            continue
        seen = model.schema.panel(
            records.without(model.schema.roles.targets, np.isin(np.arange(len(records.time)), panel.source[rows]))
        )
        series = panel.series[rows]
        time = panel.time[rows]
        after = seen.first_after(series, time)
        left = time - seen.time[np.maximum(after - 1, seen.offsets[series])]
        right = seen.time[np.minimum(after, seen.last_rows(series))] - time
        place, channel = np.nonzero(~np.isnan(panel.values[rows]))
        predicted = np.array(model.condition(seen, model.ensemble.solver).marginals(Query(series, time)))
        everywhere = np.ones(len(place), bool)
        distance = np.abs(left * right) / (np.abs(left) + np.abs(right) + 1e-12)
        observed = np.array(panel.observed(rows[place], channel))
        kinds = model.schema.channels, model.degrees().tolist(), model.mixture
        parts.append(
            HeldOut(
                *kinds,
                components=predicted[..., place, channel],
                observed=observed,
                channel=channel,
                row=rows[place],
                origin=rows[place],
                distance=distance[place],
                channel_distance=distance[place],
                in_gap=everywhere,
                forecast=~everywhere,
            )
        )
    return parts
