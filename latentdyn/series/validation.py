"""Held-out cuts, and how well a member or a simple rival predicts them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from latentdyn.data.panel import Observed
from latentdyn.nn.latent import LatentModel
from latentdyn.readings import Channel
from latentdyn.readings.mixture import GAUSSIAN_DEGREES, Mixture
from latentdyn.series import draws, rivals
from latentdyn.series.cuts.batches import Assembled, Assembler
from latentdyn.series.cuts.cut import Kind

Array = np.ndarray
LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
WORST = 10.0  # in units of a channel's spread; a gross error in the truth counts as no more than this


def pinball(truth: Array, quantiles: Array, levels: Array) -> Array:
    """Twice the mean quantile loss per cell. Over the midpoints of equal shares of the levels, it is the CRPS."""
    miss = truth - quantiles
    return 2 * np.maximum(levels[:, None] * miss, (levels[:, None] - 1) * miss).mean(0)


class HeldOut(NamedTuple):
    """What was predicted of held-out cells, what was true, and how it was asked.

    `weight`, `location` and `variance` are (components, cells), and the rest is (cells,).
    """

    weight: Array
    location: Array
    variance: Array
    observed: Observed[Array]
    channel: Array
    row: Array
    distance: Array
    kind: Array

    @classmethod
    def joined(cls, parts: Sequence["HeldOut"]) -> "HeldOut":
        """The cells of all `parts`."""
        found: dict[str, Any] = {name: np.concatenate(own, -1) for name, own in zip(cls._fields, zip(*parts))}
        found["observed"] = Observed(*found["observed"])
        return cls(**found)

    def where(self, keep: Array) -> "HeldOut":
        """Some of the cells."""
        parts: list[Any] = [own.where(keep) if isinstance(own, Observed) else own[..., keep] for own in self]
        return HeldOut(*parts)

    def by_channel(
        self, channels: Sequence[Channel], degrees: Array
    ) -> Iterator[tuple[Array, Channel, Mixture, Observed[Array]]]:
        """For each channel that has cells: their places, the channel, their distribution and their readings."""
        for column in np.unique(self.channel):
            own = np.flatnonzero(self.channel == column)
            predicted = Mixture(self.weight, self.location, self.variance, degrees[column]).where(own)
            yield own, channels[column], predicted, self.observed.where(own)

    def loss(self, channels: Sequence[Channel], degrees: Array) -> float:
        """The mean pinball loss in units of each channel's spread."""
        total = 0.0
        for _, channel, predicted, observed in self.by_channel(channels, degrees):
            truth, quantiles = channel.reading(observed), channel.quantiles(predicted, observed, LEVELS[:, None])
            quantiles = np.where(observed.censoring * (quantiles - truth) > 0, truth, quantiles)
            total += np.minimum(pinball(truth, quantiles, LEVELS) / (channel.spread * observed.exposure), WORST).sum()
        return total / max(len(self.row), 1)


@dataclass(frozen=True)
class Validation:
    """One member's held-out `batches`, and the few latent draws (draws, size) with which it answers them."""

    assemble: Assembler
    batches: list[Assembled]
    noise: Array

    def _held_out(self, assembled: Assembled, found: draws.Draws) -> HeldOut:
        cut, route, truth = assembled.cut, assembled.route, assembled.cut.scored()
        weight, location, between, noise = found.pooled(draws.stretches(self.assemble.schema.channels)[cut.channel])
        kind = np.where((cut.points.kind == Kind.BETWEEN) & ~route.closed[route.leg], Kind.THROUGH, cut.points.kind)
        asked = truth.row, route.distance[cut.point], kind[cut.point]
        return HeldOut(weight, location, between + noise, truth.observed, cut.channel, *asked)

    def predict(self, member: LatentModel) -> HeldOut:
        """What the `member` says of all held-out cells."""
        found = (draws.of_posterior(member, own, self.noise, np.random.default_rng(0)) for own in self.batches)
        return HeldOut.joined(list(map(self._held_out, self.batches, found)))

    def predict_by_background(self) -> HeldOut:
        """What the background alone says of them."""
        channels = self.assemble.schema.channels
        return HeldOut.joined([self._held_out(own, draws.of_background(own, channels)) for own in self.batches])

    def forecast_loss(self, member: LatentModel | None) -> float:
        """The loss of the member's forecasts, or of the background's."""
        channels = self.assemble.schema.channels
        found = self.predict_by_background() if member is None else self.predict(member)
        degrees = np.full(len(channels), GAUSSIAN_DEGREES) if member is None else member.likelihood.degrees()
        return found.where(self._forecasts()).loss(channels, degrees)

    def gap_loss(self, member: LatentModel) -> float:
        """The loss of the member in gaps."""
        found = self.predict(member)
        return found.where(found.kind == Kind.BETWEEN).loss(self.assemble.schema.channels, member.likelihood.degrees())

    def _forecasts(self) -> Array:
        kinds = np.concatenate([own.cut.points.kind[own.cut.point] for own in self.batches])
        return (kinds == Kind.AHEAD) | (kinds == Kind.THROUGH)

    def score(self, member: LatentModel) -> float:
        """The loss in gaps plus that elsewhere."""
        found = self.predict(member)
        if not np.isfinite(found.location + found.variance).all():
            return np.nan
        channels, degrees = self.assemble.schema.channels, member.likelihood.degrees()
        return sum(found.where((found.kind == Kind.BETWEEN) == gap).loss(channels, degrees) for gap in (False, True))

    def errors(self, found: HeldOut, degrees: Array) -> dict[str, Array]:
        """By forecaster, the absolute errors of the held-out forecasts in units of each channel's spread."""
        panel, schema, keep = self.assemble.panel, self.assemble.schema, self._forecasts()
        known = [
            own.windows.rows[own.points.window, np.where(own.points.kind == Kind.THROUGH, -1, own.points.anchor)][
                own.point
            ]
            for own in (batch.cut for batch in self.batches)
        ]
        last, found = np.concatenate(known)[keep], found.where(keep)
        naive = rivals.naive(
            panel, schema.plan, panel.series[last], panel.time[last], panel.time[found.row], found.channel
        )
        errors = {name: np.zeros(len(last)) for name in ("model", *naive, "background")}
        alone = self.predict_by_background().where(keep).by_channel(schema.channels, degrees)
        for (own, channel, predicted, observed), (_, _, rival, _) in zip(
            found.by_channel(schema.channels, degrees), alone
        ):
            guesses = {name: channel.decode(values[own].clip(-50, 50)) for name, values in naive.items()}
            for name, each in (("model", predicted), ("background", rival)):
                guesses[name] = channel.signal_at(each.quantiles(np.array(0.5)).clip(-50, 50))
            for name, guess in guesses.items():
                miss = np.abs(guess - channel.reading(observed) / observed.exposure)
                errors[name][own] = np.minimum(miss / channel.spread, WORST)
        return errors
