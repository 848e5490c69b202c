"""The structural model as a candidate."""

import dataclasses

import numpy as np

from latentdyn.cuts.cut import Reach
from latentdyn.data.panel import Panel
from latentdyn.models.base import Model, Predicted
from latentdyn.models.calibration import ESTIMATED, calibrated
from latentdyn.models.novelty import Novelty
from latentdyn.models.select import gain_on
from latentdyn.models.structural import dependence_fit
from latentdyn.models.structural.model import Structural
from latentdyn.models.structural.process import Background
from latentdyn.models.training import Training
from latentdyn.models.trial_scales import NEAR
from latentdyn.models.weighing import AtOnce
from latentdyn.schema.schema import Schema
from latentdyn.training import distributed, workers


def fitted_structural(schema: Schema, panel: Panel, start: Background | None) -> Structural:
    """The uncalibrated structural model of a `panel`, which goes on from a `start` if there is one."""
    with workers.pool() as pool:
        return _model(schema, Background.fit(panel, schema.plan, pool.map, start))


def _model(schema: Schema, background: Background) -> Structural:
    return Structural(schema=schema, background=background, reach=Reach.of(schema.plan.window))


def _background_of(start: Model | None, training: Training) -> Background | None:
    """That of a model to `start` from, unless its channels have been given other scales since."""
    return start.part(Background) if start and start.schema.readings == training.schema.readings else None


def trial_structural(training: Training, start: Model | None = None) -> Structural:
    """The uncalibrated structural model of the earlier rows, on which other candidates' trial fits build.

    That of a model to `start` from stays as it is, unless fitting it further is clearly better on the held-out rows.
    """
    if "trial structural" not in training.shared:
        earlier = _background_of(start, training)
        validation = training.forward
        model = fitted_structural(training.trial_schema, training.earlier, earlier)
        if earlier is not None:
            unchanged = _model(training.schema, earlier)
            losses = [
                validation.losses(own.held_out(validation)) if validation.cuts else None for own in (model, unchanged)
            ]
            gain = gain_on(*losses)
            model = model if gain.share > gain.error else unchanged
        training.shared["trial structural"] = model
    return training.shared["trial structural"]


def structural_of(training: Training, start: Model | None = None) -> Structural:
    """The uncalibrated structural model of all rows, on which other candidates build."""
    if "structural" not in training.shared:
        model = trial_structural(training, start)
        earlier = _background_of(start, training)
        if model.background is not earlier and training.held_out.any():
            goes_on = training.trial_sees_most and training.trial_distance < NEAR
            nearby = model.background if goes_on else earlier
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
        background = trial_structural(training).background
        judged = [self.cells] if self.cells else []
        for cut in training.forward.cuts:
            cells = judged[0].where(np.arange(first, first := first + len(cut.point)))
            drawn = Predicted(*cells.components[:, :, None])
            tracks.append(dependence_fit.tracks_of(background, training.forward, cut, drawn, cells))
        return dataclasses.replace(
            model,
            dependence=dependence_fit.fit_dependence(distributed.joined_lists(tracks)),
            calibration=calibrated(training, judged, self.start, trust=ESTIMATED),
            novelty=Novelty.of(training, with_channels=False, start=self.start),
        )
