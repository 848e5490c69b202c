"""`HeldOut`: what was predicted of cells that a model did not see, beside what was read there."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from latentdyn.data.panel import Observed, Panel
from latentdyn.readings import Channel
from latentdyn.readings.mixture import Mixture
from latentdyn.splits.split import Kind, Split

Array = np.ndarray
SCORED_QUANTILES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])  # over which the pinball loss is averaged
WORST = 10.0  # in units of a channel's spread; a gross error in the truth counts as no more than this


def pinball(truth: Array, quantiles: Array, levels: Array) -> Array:
    """Twice the mean quantile loss per cell. Over the midpoints of equal shares of the levels, it is the CRPS."""
    miss = truth - quantiles
    return 2 * np.maximum(levels[:, None] * miss, (levels[:, None] - 1) * miss).mean(0)


@dataclass(frozen=True)
class HeldOut:
    """The last axis of each array runs over the cells.

    Attributes:
        channels: With the `degrees` (channels,) of their Student-t components, and the kind of `mixture`.
        components: (4, components, cells) the weights, the locations, the squared scales and their white parts.
        observed: (5, cells) the fields of `Observed`.
        row: The cell's row in the panel, and `origin` the last row that a forecast of it knew.
        distance: In model time, from the nearest reading, and `channel_distance` from the nearest of its own channel.
        in_gap: Whether it lies between two readings, and `forecast` whether it was asked about from earlier ones.
    """

    channels: Sequence[Channel]
    degrees: list[float]
    mixture: type[Mixture]
    components: Array
    observed: Array
    channel: Array
    row: Array
    origin: Array
    distance: Array
    channel_distance: Array
    in_gap: Array
    forecast: Array

    @classmethod
    def of(
        cls,
        panel: Panel,
        split: Split,
        channels: Sequence[Channel],
        degrees: Array,
        mixture: type[Mixture],
        predicted: Any,
    ) -> "HeldOut":
        """The cells of a split, beside the components that were `predicted` for them."""
        points = split.points
        truth = split.scored()
        origin = split.windows.rows[points.window, np.where(points.kind == Kind.THROUGH, -1, points.anchor)]
        distance, in_gap = split.distances(panel)
        return cls(
            channels=channels,
            degrees=degrees.tolist(),
            mixture=mixture,
            components=np.array(predicted),
            observed=np.array(truth.observed),
            channel=split.channel,
            row=truth.row,
            origin=origin[split.point],
            distance=distance,
            channel_distance=distance,
            in_gap=in_gap,
            forecast=np.isin(points.kind, [Kind.AHEAD, Kind.THROUGH])[split.point],
        )

    def arrays(self) -> dict[str, Array]:
        """The fields that have an entry for each cell."""
        parts = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: part for name, part in parts.items() if isinstance(part, np.ndarray)}

    @staticmethod
    def joined(parts: Sequence["HeldOut"]) -> "HeldOut":
        """The cells of all `parts`, with their mean tails."""
        arrays = {name: np.concatenate([getattr(part, name) for part in parts], -1) for name in parts[0].arrays()}
        degrees = 1 / np.mean([1 / np.array(part.degrees) for part in parts], 0)
        return dataclasses.replace(parts[0], degrees=degrees.tolist(), **arrays)  # type: ignore[arg-type]

    def where(self, keep: Array) -> "HeldOut":
        """Some of the cells."""
        return dataclasses.replace(self, **{name: part[..., keep] for name, part in self.arrays().items()})  # type: ignore[arg-type]

    def by_channel(self) -> Iterator[tuple[Array, Channel, Mixture, Observed[Array]]]:
        """For each channel that has cells: their places, the channel, their distribution and their readings."""
        for column in np.unique(self.channel):
            places = np.flatnonzero(self.channel == column)
            weight, location, variance, _ = self.components[..., places]
            predicted = self.mixture(weight, location, variance, self.degrees[column])
            yield places, self.channels[column], predicted, Observed(*self.observed[:, places])

    @cached_property
    def losses(self) -> Array:
        """The pinball loss (cells,) in units of each channel's spread. The race asks for it many times."""
        losses = np.zeros(len(self.row))
        for places, channel, predicted, observed in self.by_channel():
            truth = channel.reading(observed)
            quantiles = channel.quantiles(predicted, observed, SCORED_QUANTILES[:, None])
            quantiles = np.where(observed.censoring * (quantiles - truth) > 0, truth, quantiles)
            losses[places] = pinball(truth, quantiles, SCORED_QUANTILES) / (channel.spread * observed.exposure)
        return np.minimum(losses, WORST)

    def errors(self, guesses: Array | None = None) -> Array:
        """The absolute errors (cells,) of the medians, or of `guesses` on the model's scale, over the spreads."""
        errors = np.zeros(len(self.row))
        for places, channel, predicted, observed in self.by_channel():
            if guesses is None:
                guess = channel.quantiles(predicted, observed, np.array([[0.5]]))[0] / observed.exposure
            else:
                guess = channel.decode(guesses[places].clip(-50, 50))
            errors[places] = np.abs(guess - channel.reading(observed) / observed.exposure) / channel.spread
        return np.minimum(errors, WORST)

    def levels(self) -> Array:
        """The level (cells,) of each reading in its distribution; the middle one where it covers a range of them."""
        levels = np.zeros(len(self.row))
        for places, channel, predicted, observed in self.by_channel():
            below, at, _ = channel.tails(predicted, observed)
            levels[places] = below + at / 2
        return levels.clip(1e-4, 1 - 1e-4)

    def typical_score(self) -> float:
        """The size of the errors relative to what was predicted, which is 1 if the intervals are right."""
        return float(np.abs(special.ndtri(self.levels())).mean() * np.sqrt(np.pi / 2))
