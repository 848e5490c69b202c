"""The structural model as a candidate."""

import dataclasses

import numpy as np

from latentdyn.cuts.cut import Reach
from latentdyn.models.base import Model, Predicted
from latentdyn.models.select import AtOnce, Result, select
from latentdyn.models.structural import dependence_fit
from latentdyn.models.structural.model import Structural
from latentdyn.models.structural.process import Background
from latentdyn.models.training import Training
from latentdyn.training import distributed, workers


def structural_of(training: Training, start: Model | None = None) -> Structural:
    """The uncalibrated structural model of the training data, on which other candidates build.

    That of a model to `start` from stays as it is, unless fitting it further is clearly better on the new data.
    """
    if "structural" not in training.shared:
        schema = training.schema
        earlier = start.part(Background) if start and start.schema.readings == schema.readings else None
        with workers.pool() as pool:
            fitted = Background.fit(training.panel, schema.plan, pool.map, earlier)
        reach = Reach.of(schema.plan.window)
        models = [Structural(schema=schema, background=option, reach=reach) for option in (earlier, fitted) if option]
        training.shared["structural"] = (
            select(_Given(training, model) for model in models).result.model if earlier else models[0]
        )
    return training.shared["structural"]


class _Given(AtOnce):
    name = "a structural model"

    def fit(self) -> Model | None:
        return self.start

    def result(self) -> Result:
        return Result(self.model)


class StructuralFit(AtOnce):
    """The cheapest candidate."""

    name = "the structural model"

    def fit(self) -> Model:
        return structural_of(self.training, self.start)

    def result(self) -> Result:
        tracks = []
        for fold, cells in self.cells.items():
            validation, first = self.training.validation(fold), 0
            for cut in validation.cuts:
                of_cut = cells.where(np.arange(first, first := first + len(cut.point)))
                drawn = Predicted(*of_cut.components[:, :, None])
                tracks.append(dependence_fit.tracks_of(self.model.background, validation, cut, drawn, of_cut))
        dependence = dependence_fit.fit_dependence(distributed.joined_lists(tracks))
        self.model = dataclasses.replace(self.model, dependence=dependence)
        return super().result()
