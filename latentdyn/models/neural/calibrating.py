"""The calibration and the dependence of an ensemble, from what its trial member missed of the held-out rows."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from latentdyn.cuts.held_out import HeldOut
from latentdyn.models import calibration
from latentdyn.models.base import Model, Predicted
from latentdyn.models.neural import solutions
from latentdyn.models.neural.batches import Assembled
from latentdyn.models.neural.ensemble import Ensemble
from latentdyn.models.neural.member import Trial
from latentdyn.models.neural.model import NeuralModel
from latentdyn.models.novelty import Novelty
from latentdyn.models.structural import dependence_fit
from latentdyn.models.training import Training
from latentdyn.training import distributed

MOST_DRAWS = 48  # of the trial member


def calibrated(
    training: Training, model: NeuralModel, trial: Trial, start: Model | None
) -> tuple[NeuralModel, HeldOut | None]:
    """The calibrated model, and the trial's held-out cells if there are any."""
    judges = _judges(model.ensemble, trial) if trial.is_judged else []
    judged = [_judged(trial, judges, batch) for batch in trial.batches] if judges else []
    cells, tracks = [part for part, _ in judged], [part for _, part in judged]
    fitted = calibration.calibrated(training, cells, start, model.ensemble.design.basis.uses_background)
    if training.spec.calibrate and model.trajectory is not None:
        alone = [dataclasses.replace(model, ensemble=judge) for judge in judges]
        by_state = [solutions.gap_cells(one, training.records, trial.validation) for one in alone]
        if gaps := distributed.joined_lists(map(trial.crossed_cells, zip(*by_state))):
            fitted = dataclasses.replace(fitted, gaps=calibration.curve(HeldOut.joined(gaps)))
    is_bare = not model.ensemble.design.basis.uses_background and training.spec.equations is None
    model = dataclasses.replace(
        model,
        ensemble=dataclasses.replace(model.ensemble, calibration=fitted, solver=None),
        dependence=dependence_fit.fit_dependence(distributed.joined_lists(tracks)),
        novelty=Novelty.of(training, with_channels=is_bare, start=start),
    )
    return model, HeldOut.joined(cells) if cells else None


def _judges(served: Ensemble, trial: Trial) -> list[Ensemble]:
    """Each of the trial's two best states as an ensemble by itself, with the draws of a `served` member."""
    half = served.noise[:1, : min(served.noise.shape[1], MOST_DRAWS) // 2]
    alone = dataclasses.replace(trial.predictor, design=served.design, noise=np.concatenate([half, -half], 1))
    return [dataclasses.replace(alone, members=[state]) for state in trial.best.states]  # type: ignore[list-item]


def _judged(trial: Trial, judges: Sequence[Ensemble], batch: Assembled) -> tuple[HeldOut, dependence_fit.Tracks]:
    """The cells of one held-out batch, and the tracks along them."""
    panel, by_state, about_draws = trial.validation.panel, [], []
    for judge in judges:
        drawn = judge.calibrated(batch, judge.mixtures(panel, batch, list(judge.noise)))
        by_state.append(judge.held_out(panel, batch, judge.pooled(batch, drawn)))
        about_draws.append(np.array(judge.per_draw(batch, drawn)))
    cells = trial.crossed_cells(by_state)
    crossed = Predicted(*trial.crossed(cells.row, about_draws))
    return cells, dependence_fit.tracks_of(trial.predictor.background, trial.validation, batch.cut, crossed, cells)
