"""The calibration and the dependence of an ensemble, from what its trial member missed of the held-out rows.

Those rows may be a calm stretch, so the other members' folds, which are spread over the record, are heard too. The fit
has seen something of those, and that can only flatter it. So they may widen the intervals, and never narrow them.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentdyn.data.panel import Panel
from latentdyn.models import calibration
from latentdyn.models.base import Model, Predicted
from latentdyn.models.neural import solutions
from latentdyn.models.neural.batches import Assembled
from latentdyn.models.neural.ensemble import Ensemble
from latentdyn.models.neural.member import Member, TrialMember
from latentdyn.models.neural.model import NeuralModel
from latentdyn.models.neural.trajectory import Trajectory
from latentdyn.models.novelty import Novelty
from latentdyn.models.structural.dependence_fit import Tracks, fit_dependence, tracks_of
from latentdyn.models.training import Training
from latentdyn.splits.held_out import HeldOut
from latentdyn.training import distributed

JUDGED_DRAWS = 48  # the most of a member that is being scored


class _Judged(NamedTuple):
    """The `cells` of one batch, and the `tracks` along them."""

    cells: HeldOut
    tracks: Tracks


def calibrated(
    training: Training, model: NeuralModel, trial: TrialMember, members: Sequence[Member], start: Model | None
) -> tuple[NeuralModel, HeldOut | None]:
    """The calibrated model, and the trial's held-out cells if there are any. `members` are those of the `model`."""
    judges = _judges(model.ensemble, trial) if trial.is_judged else []
    judged = [_judged(trial, judges, batch) for batch in trial.batches] if judges else []
    of_folds = list(_judged_on_folds(model.ensemble, members))
    cells = [part.cells for part in judged]
    tracks = [part.tracks for part in [*judged, *of_folds]]
    fitted = calibration.calibrated(training, cells, start, model.ensemble.design.basis.uses_structural)
    if training.spec.calibrate and any(distributed.gather(bool(of_folds))):
        pooled = HeldOut.joined(distributed.joined_lists(part.cells for part in [*judged, *of_folds]))
        fitted = fitted.at_least(calibration.Calibration.fit(pooled, fitted.by_channel, calibration.LEARNED))
    if training.spec.calibrate and model.trajectory is not None:
        trajectory = _on_trials_scale(model.trajectory, training)
        alone = [dataclasses.replace(model, schema=one.schema, ensemble=one, trajectory=trajectory) for one in judges]
        by_state = [solutions.gap_cells(one, training.records, trial.validation) for one in alone]
        if gaps := distributed.joined_lists(map(trial.crossed_cells, zip(*by_state))):
            fitted = dataclasses.replace(fitted, gaps=calibration.curve(HeldOut.joined(gaps)))
    is_bare = not model.ensemble.design.basis.uses_structural and training.spec.equations is None
    model = dataclasses.replace(
        model,
        ensemble=dataclasses.replace(model.ensemble, calibration=fitted, solver=None),
        dependence=fit_dependence(distributed.joined_lists(tracks)),
        novelty=Novelty.of(training, with_channels=is_bare, start=start),
    )
    return model, HeldOut.joined(cells) if cells else None


def _on_trials_scale(trajectory: Trajectory, training: Training) -> Trajectory:
    """The served model's `trajectory`, with its scatter in the units of the trial's channels."""
    served, trial = (pd.DataFrame(own.panel.values).std() for own in (training, training.trial))
    stretch = (trial / served).where(served > 0, 1.0).to_numpy()
    return dataclasses.replace(trajectory, scatter=(stretch * trajectory.scatter).tolist())


def _fewer_draws(served: Ensemble) -> np.ndarray:
    """Up to `JUDGED_DRAWS` of each member's latent draws (members, draws, size), in opposite pairs."""
    half = served.noise[:, : min(served.noise.shape[1], JUDGED_DRAWS) // 2]
    return np.concatenate([half, -half], 1)


def _judged_on_folds(served: Ensemble, members: Sequence[Member]) -> Iterator[_Judged]:
    """What each member but the trial predicts of its own fold."""
    served = dataclasses.replace(served, noise=_fewer_draws(served))
    for number, member in enumerate(members):
        for batch in [] if isinstance(member, TrialMember) else member.batches:
            cells, about_draws = _predictions(served.only(number), member.validation.panel, batch)
            yield _Judged(
                cells, tracks_of(served.structural_process, member.validation, batch.split, about_draws, cells)
            )


def _predictions(judge: Ensemble, panel: Panel, batch: Assembled) -> tuple[HeldOut, Predicted]:
    """The cells of a batch, and their distribution (components, draws, cells) about each latent draw."""
    drawn = judge.calibrated(batch, judge.mixtures(panel, batch, list(judge.noise)))
    return judge.held_out(panel, batch, judge.pooled(batch, drawn)), judge.per_draw(batch, drawn)


def _judges(served: Ensemble, trial: TrialMember) -> list[Ensemble]:
    """Each of the trial's two best states as an ensemble by itself, with the draws of a `served` member."""
    alone = dataclasses.replace(trial.predictor, design=served.design, noise=_fewer_draws(served)[:1])
    return [dataclasses.replace(alone, members=[state]) for state in trial.best.states]  # type: ignore[list-item]


def _judged(trial: TrialMember, judges: Sequence[Ensemble], batch: Assembled) -> _Judged:
    """What the trial predicts of one held-out batch."""
    by_state, about_draws = zip(*(_predictions(judge, trial.validation.panel, batch) for judge in judges))
    cells = trial.crossed_cells(by_state)
    crossed = Predicted(*trial.crossed(cells.row, [np.array(part) for part in about_draws]))
    return _Judged(cells, tracks_of(trial.predictor.structural_process, trial.validation, batch.split, crossed, cells))
