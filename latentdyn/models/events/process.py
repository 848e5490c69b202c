"""`PointProcess`: a fitted model of the next event, given the earlier ones.

The state z holds, for each source and each of several decay rates r, a sum over the past that follows dz/dt = -r z and
jumps at each event. The sources are the kinds of event, the start of the watch (which stands for what came before it),
and all events weighted by the readings in their rows.
"""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from latentdyn.compilation import compiled
from latentdyn.models.events.history import History
from latentdyn.nn.hawkes import Correction, Hawkes, Situation

Array = np.ndarray
STATE_NUMBERS_AT_ONCE = 4_000_000  # bounds the memory of an answer


class Scales(NamedTuple):
    """What turns events into a state.

    Attributes:
        decays: (rates,) per unit of model time.
        exponents: (channels,) an event counts exp(marks @ exponents) times in the last source.
        largest: () the most that the exponent of an event may be.
        gains: (sources, rates) the jump of the state per unit of each source.
        marks: (examples, 1 + channels) kinds and typical marks, for simulated events to take.
    """

    decays: Array
    exponents: Array
    largest: Array
    gains: Array
    marks: Array

    @property
    def finest(self) -> float:
        """The shortest time over which an intensity may change."""
        return 0.5 / self.decays.max()

    def sizes(self, counts: Array, marks: Array, opens: Array) -> Array:
        """What moments add (moments, sources) to each source."""
        weighted = counts.sum(1, keepdims=True) * np.exp(np.minimum(marks @ self.exponents, self.largest))[:, None]
        return np.hstack([counts, opens[:, None], weighted[:, : int(self.exponents.any())]])

    def states(self, history: History) -> Array:
        """The state (moments, sources, rates) just after each moment."""
        sizes = self.sizes(history.counts, history.marks, history.opens)
        waits = np.where(history.opens, np.inf, np.diff(history.moments.time, prepend=0))
        states = np.empty((len(sizes), *self.gains.shape), np.float32)
        _accumulate(sizes, self.gains, np.exp(-waits[:, None] * self.decays), np.zeros(self.gains.shape), states)
        return states

    def situation(self, states: Array, counts: Array, lag: Array, context: Array) -> Situation:
        """The situation at a `lag` (moments, times) after moments with these states and counts."""
        fading = np.exp(-lag[..., None] * self.decays).astype(np.float32)
        kind = np.broadcast_to(np.minimum(counts, 1)[:, None], (*lag.shape, counts.shape[1]))
        state = (states[:, None] * fading[:, :, None]).reshape(*lag.shape, -1)
        recent = np.concatenate([2 * fading - 1, kind], -1, dtype=np.float32)
        return Situation(*map(torch.from_numpy, (state, context.reshape(*lag.shape, -1), recent)))

    def situation_at(self, history: History, states: Array, moment: Array, time: Array) -> Situation:
        """The situation at times (moments, times) that follow each `moment` of a history with these `states`."""
        lag = time - history.moments.time[moment, None]
        context = history.context(history.series[moment].repeat(time.shape[1]), time.ravel())
        situation = self.situation(states[moment], history.counts[moment], lag.clip(min=0), context)
        if (early := lag <= 0).any():  # Nothing is known up to the start of the watch, not even an event right there.
            blank = np.zeros_like(history.counts[moment])
            opening = self.sizes(blank, history.marks[moment], np.ones(len(moment)))[..., None] * self.gains
            empty = self.situation(opening.astype(np.float32), blank, np.zeros_like(lag), context)
            return Situation(
                *(torch.where(torch.from_numpy(early)[..., None], *parts) for parts in zip(empty, situation))
            )
        return situation


@compiled
def _accumulate(sizes: Array, gains: Array, fading: Array, state: Array, out: Array) -> None:
    for moment in range(len(sizes)):
        for source in range(len(gains)):
            for rate in range(gains.shape[1]):
                state[source, rate] = (
                    state[source, rate] * fading[moment, rate] + sizes[moment, source] * gains[source, rate]
                )
                out[moment, source, rate] = state[source, rate]


@dataclass(frozen=True, eq=False)
class PointProcess:
    """The Hawkes `hawkes_process`, and the networks whose mean `corrections` multiply its intensity."""

    scales: Scales
    hawkes_process: Hawkes
    corrections: tuple[Correction, ...] = ()

    @torch.no_grad()
    def log_intensity(self, situation: Situation) -> Array:
        """The log (..., kinds) of the events per unit of model time."""
        hawkes = self.hawkes_process(situation)
        corrections = [network(situation, hawkes - self.hawkes_process.rates.log()) for network in self.corrections]
        return (hawkes + sum(corrections) / max(len(corrections), 1)).double().numpy()

    def after(self, history: History, moment: Array, time: Array) -> Array:
        """The intensity (moments, times, kinds) at times (moments, times) that follow each `moment`."""
        states = self.scales.states(history)
        result = np.empty((*time.shape, history.counts.shape[1]))
        size = max(STATE_NUMBERS_AT_ONCE // (time.shape[1] * self.scales.gains.size), 1)
        for part in (slice(first, first + size) for first in range(0, len(moment), size)):
            result[part] = np.exp(
                self.log_intensity(self.scales.situation_at(history, states, moment[part], time[part]))
            )
        return result

    def at(self, history: History, series: Array, time: Array) -> Array:
        """The intensity (times, kinds), from the events strictly before each time."""
        return self.after(history, history.moment_before(series, time), time[:, None])[:, 0]

    def without_networks(self) -> "PointProcess":
        """The Hawkes process alone."""
        return dataclasses.replace(self, corrections=())

    def constant(self) -> "PointProcess":
        """The process with each kind's mean rate throughout."""
        constant = Hawkes(self.scales.gains.size, *self.hawkes_process.modulation.shape).requires_grad_(False)
        constant.rates.copy_(self.hawkes_process.rates)
        return PointProcess(self.scales, constant)


def feature_count(scales: Scales, context: int, kinds: int) -> int:
    """How many numbers a `Situation` has."""
    return scales.gains.size + context + len(scales.decays) + kinds
