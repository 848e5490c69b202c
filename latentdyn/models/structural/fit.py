"""The structural model as a candidate."""

import dataclasses

import numpy as np

from latentdyn.data.panel import Panel
from latentdyn.models.base import Model, Predicted
from latentdyn.models.calibration import ESTIMATED, calibrated
from latentdyn.models.novelty import Novelty
from latentdyn.models.select import gain_on
from latentdyn.models.structural import dependence_fit
from latentdyn.models.structural.model import Structural
from latentdyn.models.structural.process import StructuralProcess
from latentdyn.models.training import Training
from latentdyn.models.trial_scales import NEAR_CENTRE
from latentdyn.models.weighing import AtOnce
from latentdyn.schema.schema import Schema
from latentdyn.splits.split import Reach
from latentdyn.training import distributed, workers


def fitted_structural(schema: Schema, panel: Panel, start: StructuralProcess | None) -> Structural:
    """The uncalibrated structural model of a `panel`, which goes on from a `start` if there is one."""
    with workers.pool() as pool:
        return _model(schema, StructuralProcess.fit(panel, schema.plan, pool.map, start))


def _model(schema: Schema, structural_process: StructuralProcess) -> Structural:
    return Structural(schema=schema, structural_process=structural_process, reach=Reach.of(schema.plan.window))


def _process_of(start: Model | None, training: Training) -> StructuralProcess | None:
    """That of a model to `start` from, unless its channels have been given other scales since."""
    return start.part(StructuralProcess) if start and start.schema.readings == training.schema.readings else None


def trial_structural(training: Training, start: Model | None = None) -> Structural:
    """The uncalibrated structural model of the earlier rows, on which other candidates' trial fits build.

    That of a model to `start` from stays as it is, unless fitting it further is clearly better on the held-out rows.
    """
    if "trial structural" not in training.shared:
        earlier = _process_of(start, training)
        validation = training.forward
        model = fitted_structural(training.trial_schema, training.earlier, earlier)
        if earlier is not None:
            unchanged = _model(training.schema, earlier)
            losses = [
                validation.losses(own.held_out(validation)) if validation.splits else None for own in (model, unchanged)
            ]
            gain = gain_on(*losses)
            model = model if gain.share > gain.error else unchanged
        training.shared["trial structural"] = model
    return training.shared["trial structural"]


def structural_of(training: Training, start: Model | None = None) -> Structural:
    """The uncalibrated structural model of all rows, on which other candidates build."""
    if "structural" not in training.shared:
        model = trial_structural(training, start)
        earlier = _process_of(start, training)
        if model.structural_process is not earlier and training.held_out.any():
            goes_on = training.trial_sees_most and training.trial_distance < NEAR_CENTRE
            nearby = model.structural_process if goes_on else earlier
            model = fitted_structural(training.schema, training.panel, nearby)
        training.shared["structural"] = model
    return training.shared["structural"]


class StructuralFit(AtOnce):
    """The cheapest candidate."""

    name = "the structural model"

    def fit_trial(self) -> Model:
        return trial_structural(self.training, self.start)

    def fit_all(self) -> Model:
        return structural_of(self.training, self.start)

    def calibrated(self, model: Structural) -> Structural:
        training = self.training
        tracks = []
        first = 0
        structural_process = trial_structural(training).structural_process
        judged = [self.cells] if self.cells else []
        for split in training.forward.splits:
            cells = judged[0].where(np.arange(first, first := first + len(split.point)))
            drawn = Predicted(*cells.components[:, :, None])
            tracks.append(dependence_fit.tracks_of(structural_process, training.forward, split, drawn, cells))
        return dataclasses.replace(
            model,
            dependence=dependence_fit.fit_dependence(distributed.joined_lists(tracks)),
            calibration=calibrated(training, judged, self.start, trust=ESTIMATED),
            novelty=Novelty.of(training, with_channels=False, start=self.start),
        )
