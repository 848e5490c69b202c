"""What is fitted after the networks: the calibration, whether one path explains a window, and the prior."""

import dataclasses
import logging
import math
from collections.abc import Sequence

import numpy as np
import torch

from latentdyn.data import ragged
from latentdyn.data.events import Watch
from latentdyn.data.panel import Panel
from latentdyn.data.records import Records
from latentdyn.nn.latent import noise_factor
from latentdyn.series import trajectory
from latentdyn.series.calibration import Calibration
from latentdyn.series.cuts.cut import Kind
from latentdyn.series.cuts.tiles import Tiling
from latentdyn.series.neural import NeuralModel
from latentdyn.series.prior import MOST_STARTS, Prior
from latentdyn.series.validation import HeldOut, Validation
from latentdyn.training import distributed

logger = logging.getLogger("latentdyn")
CHECKED_WINDOWS, HIDDEN_EVERY = 48, 4
SMOOTH_ALLOWANCE = 1.02  # one path may fill hidden readings this much worse than the anchors do


def calibrated(model: NeuralModel, validations: Sequence[Validation]) -> NeuralModel:
    """With the calibration, and the errors of the model and of its rivals, from each member's held-out cuts."""
    degrees, parts = model.degrees(), []
    for validation, member in zip(validations, model.members):
        if validation.batches:
            found = validation.predict(member)
            parts.append((found, validation.errors(found, degrees)))
    parts = [part for of_rank in distributed.gather(parts) for part in of_rank]
    held_out = HeldOut.joined([found for found, _ in parts]) if parts else None
    errors = {name: np.concatenate([own[name] for _, own in parts]) for name in (parts[0][1] if parts else ())}
    channels, wanted = model.schema.channels, model.spec.calibrate
    return dataclasses.replace(
        model,
        calibration=Calibration.fit(held_out, channels, degrees) if wanted else Calibration.constant(),
        checked=0.0 if held_out is None else float(held_out.distance[held_out.kind != Kind.BETWEEN].max(initial=0)),
        validation={name: float(error.mean()) for name, error in errors.items() if len(error)},
    )


def with_paths(model: NeuralModel, records: Records, panel: Panel) -> NeuralModel:
    """For bare dynamics: with the choice between anchors and one path, and with the prior."""
    if model.design.hybrid or model.schema.roles.events:
        return model
    if model.spec.variant.deterministic:
        noise = _noise_about_one_path(model, _windows(model, records, panel, CHECKED_WINDOWS))
        model = _with_noise(model, distributed.gather(noise)[0])
    starts = model.schema.panel(_windows(model, records, panel, MOST_STARTS))
    series = np.flatnonzero(~starts.unread)
    time = starts.time[starts.offsets[series]]
    if model.design.smooth:
        states = trajectory.through_readings(model, starts, series, time, model.members).states
    else:
        states = model.inferred_states(starts, series, time, model.members)
    by_member = states.reshape(len(series), len(model.members), -1).swapaxes(0, 1)
    ends = starts.time[starts.last_rows(series)]
    _, cut = next(Tiling(starts, model.schema.plan, model.design).chunks(model.answers(starts, series, ends), ends, 1))
    with torch.no_grad():
        batch = model.assembler(starts)(cut).batch
        factors = np.array(
            [noise_factor(member.posterior(batch).log_noise).median().item() for member in model.members]
        )
    return dataclasses.replace(
        model, prior=Prior(by_member.copy(), model.schema.context(starts, series, time), factors)
    )


def _windows(model: NeuralModel, records: Records, panel: Panel, count: int) -> Records:
    """Up to `count` evenly chosen windows of the training data, each as a series of its own.

    Windows of a long series overlap. Each series' first is always among the candidates.
    """
    width = model.schema.plan.window
    rows = np.arange(len(panel.time)) - panel.offsets[panel.series]
    fits = np.arange(len(rows)) + width <= panel.offsets[panel.series + 1]
    few = len(panel.offsets) <= CHECKED_WINDOWS // 2
    start = np.flatnonzero(
        ((rows == 0) | (few & fits & (rows % max(width // 8, 1) == 0))) & ~panel.unread[panel.series]
    )
    start = start[np.unique(np.linspace(0, len(start) - 1, count).astype(int))]
    last = np.minimum(start + width - 1, panel.last_rows(panel.series[start]))
    first, stop = (
        np.where(rows[start], panel.source[start], records.offsets[panel.series[start]]),
        panel.source[last] + 1,
    )
    return records.held(model.schema.roles).take(
        ragged.ranges(first, stop), np.repeat(np.arange(len(start)), stop - first)
    )


def _with_noise(model: NeuralModel, noise: list[float] | None) -> NeuralModel:
    return dataclasses.replace(model, design=dataclasses.replace(model.design, noise=noise))


def _noise_about_one_path(model: NeuralModel, windows: Records) -> list[float] | None:
    """Each channel's scatter about the refined path, if that fills hidden readings about as well as the anchors do."""
    whole = model.schema.panel(windows, Watch.of(windows, None))
    place = np.arange(len(whole.time)) - whole.offsets[whole.series]
    rows = np.flatnonzero((place % HIDDEN_EVERY == 2) & (np.arange(len(place)) < whole.last_rows(whole.series)))
    if len(rows) < 10:
        return None
    seen = model.schema.panel(
        windows.without(model.schema.roles.targets, np.isin(np.arange(len(windows.time)), whole.source[rows]))
    )
    series, time = whole.series[rows], whole.time[rows]
    anchored = np.abs(trajectory.centre(model.anchored(seen, series, time)) - whole.values[rows])
    path = trajectory.through_readings(_with_noise(model, _scatter(anchored)), seen, series, time, model.members)
    refined = np.abs(path.location - whole.values[rows])
    logger.info("error at hidden readings: anchors %.4f, one path %.4f", np.nanmean(anchored), np.nanmean(refined))
    return _scatter(refined) if np.nanmean(refined) < SMOOTH_ALLOWANCE * np.nanmean(anchored) else None


def _scatter(errors: np.ndarray) -> list[float]:
    """The standard deviations (channels,) of Gaussians with these absolute errors (cells, channels), or NaN."""
    count = np.isfinite(errors).sum(0)
    return np.where(count, np.nansum(errors, 0) / count.clip(min=1) * math.sqrt(math.pi / 2), 1).clip(min=1e-4).tolist()
