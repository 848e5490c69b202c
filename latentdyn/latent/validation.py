"""Held-out cuts, and how well a model or a simple rival predicts them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latentdyn.data.channels import Channel
from latentdyn.latent import draws
from latentdyn.latent.batches import Assembled, Assembler
from latentdyn.latent.marginals import Marginal, marginal, pinball
from latentdyn.nn.latent import LatentModel

Array = np.ndarray
LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


class Predicted(NamedTuple):
    """Per held-out cell: what was predicted, what was true, and how it was asked."""

    location: Array
    scale: Array
    channel: Array
    value: Array
    extra: Array
    row: Array
    distance: Array
    in_gap: Array

    @classmethod
    def joined(cls, parts: Sequence["Predicted"]) -> "Predicted":
        return cls(*map(np.concatenate, zip(*parts)))

    def where(self, keep: Array) -> "Predicted":
        return Predicted(*(part[keep] for part in self))

    def by_channel(self, channels: Sequence[Channel], degrees: Array) -> Iterator[tuple[Array, Marginal]]:
        for column, channel in enumerate(channels):
            own = np.flatnonzero(self.channel == column)
            yield (own, marginal(channel, degrees[column], self.location[own], self.scale[own], self.extra[own]))

    def loss(self, channels: Sequence[Channel], degrees: Array) -> float:
        """Mean pinball loss in units of each channel's spread. Gross errors in the truth count as large ones."""
        total = 0.0
        for own, spread in self.by_channel(channels, degrees):
            losses = pinball(spread.reading(self.value[own]), spread.quantile(LEVELS[:, None]), LEVELS)
            exposure = self.extra[own] if spread.channel.discrete else 1
            total += np.minimum(losses / (spread.channel.spread * exposure), 10).sum()
        return total / max(len(self.value), 1)


@dataclass(frozen=True)
class Validation:
    assemble: Assembler
    batches: list[Assembled]
    noise: Array

    def _predicted(self, made: Assembled, location: Array, variance: Array) -> Predicted:
        cut, way = made.cut, made.route
        asked = way.distance[cut.point], way.closed[way.leg[cut.point]]
        return Predicted(location, np.sqrt(variance), cut.channel, cut.value, cut.extra, cut.row, *asked)

    def predict(self, model: LatentModel) -> Predicted:
        stretch, parts = draws.stretches(self.assemble.schema.channels), []
        for made in self.batches:
            location, spread, noise = draws.run([model], [self.noise], made, 0).pooled(stretch[made.cut.channel])
            parts.append(self._predicted(made, location, spread + noise))
        return Predicted.joined(parts)

    def predict_by_background(self) -> Predicted:
        process, channels = self.assemble.background, self.assemble.schema.channels
        return Predicted.joined(
            [self._predicted(made, *draws.background_alone(made, process, channels)) for made in self.batches]
        )

    def degrees(self, model: LatentModel) -> Array:
        return draws.degrees([model], self.assemble.schema.channels)

    def score(self, model: LatentModel) -> float:
        predicted = self.predict(model)
        if not np.isfinite(predicted.location + predicted.scale).all():
            return np.nan
        channels, degrees = self.assemble.schema.channels, self.degrees(model)
        return sum(predicted.where(predicted.in_gap == gap).loss(channels, degrees) for gap in (False, True))
