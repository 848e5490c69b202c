"""What is fitted after the networks: the calibration, whether one path explains a window, and the prior."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.events import Watch
from latentdyn.data.panel import Panel
from latentdyn.data.records import Records
from latentdyn.series import trajectory
from latentdyn.series.calibration import Calibration
from latentdyn.series.cuts.cut import Kind
from latentdyn.series.neural import NeuralModel
from latentdyn.series.prior import MOST_STARTS, Prior
from latentdyn.series.validation import HeldOut, Validation
from latentdyn.training import distributed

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
    smooth = model.spec.variant.deterministic and _one_path_suffices(model, _windows(model, records, panel, CHECKED_WINDOWS))
    model = dataclasses.replace(model, design=dataclasses.replace(model.design, smooth=distributed.gather(smooth)[0]))
    starts = model.schema.panel(_windows(model, records, panel, MOST_STARTS))
    series = np.flatnonzero(~starts.unread)
    time = starts.time[starts.offsets[series]]
    if model.design.smooth:
        states = trajectory.through_readings(model, starts, series, time, model.members).states
    else:
        states = model.inferred_states(starts, series, time, model.members)
    by_member = states.reshape(len(series), len(model.members), -1).swapaxes(0, 1)
    return dataclasses.replace(model, prior=Prior(by_member.copy(), model.schema.context(starts, series, time)))


def _windows(model: NeuralModel, records: Records, panel: Panel, count: int) -> Records:
    """Up to `count` evenly chosen windows of the training data, each as a series of its own.

    Windows of a long series overlap. Each series' first is always among the candidates.
    """
    width = model.schema.plan.window
    rows = np.arange(len(panel.time)) - panel.offsets[panel.series]
    fits = np.arange(len(rows)) + width <= panel.offsets[panel.series + 1]
    few = len(panel.offsets) <= CHECKED_WINDOWS // 2
    start = np.flatnonzero(((rows == 0) | (few & fits & (rows % max(width // 8, 1) == 0))) & ~panel.unread[panel.series])
    start = start[np.unique(np.linspace(0, len(start) - 1, count).astype(int))]
    last = np.minimum(start + width - 1, panel.last_rows(panel.series[start]))
    first, stop = np.where(rows[start], panel.source[start], records.offsets[panel.series[start]]), panel.source[last] + 1
    return records.held(model.schema.roles).take(ragged.ranges(first, stop), np.repeat(np.arange(len(start)), stop - first))


def _one_path_suffices(model: NeuralModel, windows: Records) -> bool:
    """Whether the refined path fills hidden readings about as well as the anchors do."""
    whole = model.schema.panel(windows, Watch.of(windows, None))
    place = np.arange(len(whole.time)) - whole.offsets[whole.series]
    rows = np.flatnonzero((place % HIDDEN_EVERY == 2) & (np.arange(len(place)) < whole.last_rows(whole.series)))
    if len(rows) < 10:
        return False
    seen = model.schema.panel(windows.without(model.schema.roles.targets, np.isin(np.arange(len(windows.time)), whole.source[rows])))
    series, time = whole.series[rows], whole.time[rows]
    path = trajectory.through_readings(model, seen, series, time, model.members)
    guesses = path.location, trajectory.centre(model.anchored(seen, series, time))
    refined, anchored = (np.nanmean(np.abs(guess - whole.values[rows])) for guess in guesses)
    return bool(refined < SMOOTH_ALLOWANCE * anchored and path.trust.mean() > 0.8)
