"""What is fitted after the networks, from each member's held-out cells: the calibration and the dependence."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from latentdyn.errors import warn
from latentdyn.series import calibration, dependence_fit, solutions
from latentdyn.series.calibration import Calibration
from latentdyn.series.ensemble import BackgroundAlone, Ensemble, Uncalibrated
from latentdyn.series.held_out import HeldOut
from latentdyn.series.neural import NeuralModel
from latentdyn.series.training import Training
from latentdyn.series.validation import Validation, held_out
from latentdyn.training import distributed

MOST_DRAWS = 48  # of a member; only an SDE has more, and all of those would take longer than its training
CALM = 0.75  # new data whose errors are under this share of what an earlier fit expects are unusually calm


def finished(
    model: NeuralModel, training: Training, validations: Sequence[Validation], earlier: NeuralModel | None
) -> NeuralModel:
    """The model with all its parts, and with the validation errors of the predictor that it serves."""
    model = solutions.with_solutions(model, training.records, training.panel)
    cells, tracks, mixtures = [], [], []
    for member, validation in _each(model.fitted, validations):
        mixtures.append([member.mixtures(validation.panel, batch, list(member.noise)) for batch in validation.batches])
        for batch, uncalibrated in zip(validation.batches, mixtures[-1]):
            drawn = member.calibrated(batch, uncalibrated)
            cells.append(held_out(member, batch, member.pooled(batch, drawn)))
            tracks.append(dependence_fit.tracks_of(member, validation.panel, batch, drawn, cells[-1]))
    cells, tracks = _of_all_ranks(cells), _of_all_ranks(tracks)
    joined = HeldOut.joined(cells) if cells else None
    if model.spec.calibrate:
        fitted = Calibration.fit(joined, by_channel=model.fitted.design.basis.uses_background)
        if model.trajectory is not None and (
            gaps := _of_all_ranks(solutions.gap_cells(model, training.records, validations))
        ):
            fitted = dataclasses.replace(fitted, gaps=calibration.curve(HeldOut.joined(gaps)))
        if earlier is not None:
            fitted = _as_rough_as_before(fitted, earlier, validations)
        model = dataclasses.replace(model, fitted=dataclasses.replace(model.fitted, calibration=fitted))
    checked = 0.0 if joined is None else float(joined.distance[~joined.in_gap].max(initial=0))
    return _judged(
        dataclasses.replace(model, dependence=dependence_fit.fit_dependence(tracks), checked=checked),
        validations,
        mixtures,
    )


def _judged(model: NeuralModel, validations: Sequence[Validation], mixtures: list[list[Uncalibrated]]) -> NeuralModel:
    """The model with its validation errors, and with what its networks gain on the background.

    `mixtures` holds what each member made of each of its batches, which calibration does not change.
    """
    errors, losses, owner = (
        [],
        [],
        np.array([number for number, (_, channels) in enumerate(model.schema.by_reading()) for _ in channels]),
    )
    for (member, validation), by_batch in zip(_each(model.fitted, validations), mixtures):
        served_cells = [
            held_out(member, batch, member.pooled(batch, member.calibrated(batch, draws)))
            for batch, draws in zip(validation.batches, by_batch)
        ]
        both = HeldOut.joined(served_cells), validation.cells(BackgroundAlone.of(member))
        errors.append(validation.errors(*both, model.schema.plan))
        losses.append([np.bincount(owner[cells.channel], cells.losses(), owner[-1] + 1) for cells in both])
    if not (errors := _of_all_ranks(errors)):
        return model
    by_name = {name: np.concatenate([part[name] for part in errors]) for name in errors[0]}
    served, alone = np.sum(_of_all_ranks(losses), 0)
    gains = (
        np.zeros(len(served))
        if isinstance(model.fitted, BackgroundAlone)
        else 1 - served / np.where(alone, alone, np.nan)
    )
    means = {name: float(error.mean()) for name, error in by_name.items() if len(error)}
    return dataclasses.replace(model, validation=means, gains=dict(zip(model.schema.roles.targets, gains.tolist())))


def _each(ensemble: Ensemble, validations: Sequence[Validation]) -> list[tuple[Ensemble, Validation]]:
    """Each member that has held-out cells, as an ensemble of its own, with those cells."""
    half = ensemble.noise[:, : min(ensemble.noise.shape[1], MOST_DRAWS) // 2]
    ensemble = dataclasses.replace(ensemble, noise=np.concatenate([half, -half], 1))
    return [(ensemble.only(number), validation) for number, validation in enumerate(validations) if validation.batches]


def _of_all_ranks(parts: list) -> list:
    return [part for of_rank in distributed.gather(parts) for part in of_rank]


def _as_rough_as_before(fitted: Calibration, earlier: NeuralModel, validations: Sequence[Validation]) -> Calibration:
    """The calibration of further training, in which unusually calm new data do not narrow the intervals."""
    cells = _of_all_ranks([validation.cells(member) for member, validation in _each(earlier.fitted, validations)])
    if not cells or (calmness := HeldOut.joined(cells).typical_score()) > CALM:
        return fitted
    warn(
        f"the new data's errors are only {calmness:.0%} of those that the earlier fit expected, so the intervals stay "
        "as wide as the earlier data need; if the calm has come to stay, fit without warm_start"
    )
    return fitted.times(1 / calmness)
