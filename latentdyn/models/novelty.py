"""`Novelty`: the allowance of the networks and of the structural model for inputs and states that they never saw.

Each channel gets one more error, which keeps its sign along a path. Its variance is

    (input distance * effect)² + (state distance * spread)²

A distance is how many spreads something lies outside its training range. `effect` is what inputs of the usual spread do
over the lead: the part of the structural model's error, which knows no inputs, that the model explains. All is on the
model's scale.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from latentdyn.data.panel import Panel, Query
from latentdyn.models.base import Model, Paths, Predicted
from latentdyn.models.extent import Extent, Leads, drive_of, mean_over
from latentdyn.models.training import Training
from latentdyn.readings.mixture import GAUSSIAN_DEGREES, scale_for_tails
from latentdyn.training import distributed

Array = np.ndarray
LEAST_EFFECT = 0.3  # of the structural model's error; inputs may do so much without a fit noticing
# The most that novelty adds on a log scale, in standard deviations of the data. The mean explodes with its error.
MOST_ADDED_ON_LOG_SCALE = 1.0


@dataclass(frozen=True)
class Novelty:
    """What the training data covered.

    Attributes:
        inputs: Of `drive_of`.
        channels: On the model's scale; None for a model that follows its readings wherever they go.
    """

    inputs: Extent
    channels: Extent | None

    @classmethod
    def of(cls, training: Training, with_channels: bool, start: Model | None) -> "Novelty | None":
        """That of the training data, and of what a model to `start` from had seen. It is None if nothing can be new."""
        schema = training.schema
        panel = training.panel
        if not training.spec.calibrate or not (schema.drive_size or with_channels):
            return None
        own = cls(Extent.of(drive_of(schema, panel)), Extent.of(panel.values) if with_channels else None)
        earlier = start.part(Novelty) if start else None
        parts = [*distributed.gather(own), *([earlier] if earlier else [])]
        channels = [part.channels for part in parts if part.channels]
        return cls(Extent.joined([part.inputs for part in parts]), Extent.joined(channels) if with_channels else None)


@dataclass(frozen=True, eq=False)
class Allowance:
    """The `novelty` of a panel's series.

    `own` gives the model's predictions of them without the error, and `blind` those of the structural model.
    """

    novelty: Novelty | None
    model: Model
    panel: Panel
    own: Callable[[Query], Predicted]
    blind: Callable[[Query], Predicted]

    @cached_property
    def _input_distances(self) -> Array:
        """The largest distance (the drive's rows,) of an input, a dose or a covariate."""
        if self.novelty is None:
            return np.zeros(0)
        return self.novelty.inputs.distance(drive_of(self.model.schema, self.panel)).max(1, initial=0)

    @cached_property
    def _state_distances(self) -> Array:
        """The largest distance (rows,) of a channel's latest reading."""
        if self.novelty is None or self.novelty.channels is None:
            return np.zeros(0)
        latest = pd.DataFrame(self.panel.values).groupby(self.panel.series).ffill()
        return self.novelty.channels.distance(latest.to_numpy()).max(1)

    def _variances(self, query: Query) -> Array:
        """The variances (queries, channels) of the error."""
        panel = self.panel
        channels = self.model.schema.channels
        after = panel.first_after(query.series, query.time if query.origin is None else query.origin)
        latest = np.maximum(after - 1, panel.offsets[query.series])
        variances = np.zeros((len(after), len(channels)))
        if self._input_distances.any():
            start = np.minimum(panel.time[latest], query.time - self.model.schema.plan.gap)
            distance = mean_over(Leads(query.series, start, query.time), panel, self._input_distances)
            if (new := distance > 1e-9).any():
                own, blind = (_variance(predictions(query.where(new))) for predictions in (self.own, self.blind))
                effect_squared = np.maximum(blind - own, LEAST_EFFECT**2 * blind)
                variances[new] += distance[new, None] ** 2 * effect_squared
        if self.novelty and self.novelty.channels and self._state_distances.any():
            variances += np.outer(self._state_distances[latest], np.nan_to_num(self.novelty.channels.spread)) ** 2
        widest = [MOST_ADDED_ON_LOG_SCALE if channel.explosive else np.inf for channel in channels]
        return np.minimum(variances, np.square(widest)) * [channel.calibrated for channel in channels]

    @property
    def _is_needed(self) -> bool:
        return bool(self._input_distances.any() or self._state_distances.any())

    def marginals(self, query: Query) -> Predicted:
        """The model's predictions, with the error."""
        predicted = self.own(query)
        if not self._is_needed:
            return predicted
        added = self._variances(query) * scale_for_tails(GAUSSIAN_DEGREES, self.model.degrees())
        return predicted._replace(variance=predicted.variance + added)

    def paths(self, query: Query, paths: Paths, rng: np.random.Generator) -> Paths:
        """Some `paths`, each with a draw of the error."""
        if not self._is_needed:
            return paths
        drawn = paths.predicted
        series = np.unique(query.series, return_inverse=True)[1]
        scores = rng.standard_normal((len(paths.levels), series.max() + 1, len(self.model.schema.channels)))[:, series]
        location = drawn.location + np.sqrt(self._variances(query)) * scores
        return paths._replace(predicted=drawn._replace(location=location))


def _variance(predicted: Predicted) -> Array:
    """The variance (queries, channels) over the components."""
    return (predicted.weight * (predicted.variance + (predicted.location - predicted.centre()) ** 2)).sum(0)
