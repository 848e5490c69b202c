"""Simulated events, each of which excites or inhibits the later ones as a real one would."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from latentdyn.errors import SolverError
from latentdyn.models.events.history import History
from latentdyn.models.events.process import PointProcess

Array = np.ndarray
LOOK_AHEAD_CELLS = 32  # within each of which the intensity is taken as constant
LOOK_AHEAD = 5.0  # in mean times between events
EXPLOSION = 30  # times its usual number of events, beyond which a path has exploded
SPARE_EVENTS = 2000  # that any path may have beside those


class Stride(NamedTuple):
    """One stride of some `paths` (paths,), from `start` to `end`.

    `edges` (paths, CELLS + 1) are the times of its cells, which have the `intensity` (paths, CELLS, kinds). `kind` is
    that of the event at its end, or -1 if there is none.
    """

    paths: Array
    start: Array
    end: Array
    edges: Array
    intensity: Array
    kind: Array

    def integral(self, since: float) -> Array:
        """The integral (paths, kinds) of the intensity over the part of the stride after a time."""
        widths = np.diff(np.minimum(np.maximum(self.edges, since), np.maximum(self.end, since)[:, None]))
        return (widths[..., None] * self.intensity).sum(1)


def strides(
    process: PointProcess, history: History, series: Array, start: Array, end: Array, rng: np.random.Generator
) -> Iterator[Stride]:
    """The strides of one path for each entry of `series`, from its `start` to its `end`, given the events up to then.

    Readings stay as they were at the start, but for the marks of simulated events, which are those of training events.
    """
    scales = process.scales
    rate = float(process.hawkes_process.rates.sum())
    kinds = history.counts.shape[1]
    moment = history.moment_before(series, np.nextafter(start, np.inf))
    state = scales.states(history)[moment]
    counts = history.counts[moment]
    last = np.minimum(history.moments.time[moment], start)
    now = start.copy()
    look_ahead = min(LOOK_AHEAD / rate, 4 * history.longest_piece())
    events = np.zeros(len(series))
    examples = [np.flatnonzero(scales.marks[:, 0] == kind) for kind in range(kinds)]
    while len(live := np.flatnonzero(now < end)):
        first = (now - last + scales.finest)[live, None]
        reach = np.log1p(np.minimum(look_ahead, (end - now)[live, None]) / first)
        edges = now[live, None] + first * np.expm1(reach * np.linspace(0, 1, LOOK_AHEAD_CELLS + 1))
        middles = (edges[:, 1:] + edges[:, :-1]) / 2
        context = history.context(
            series[live].repeat(LOOK_AHEAD_CELLS),
            middles.ravel(),
            np.nextafter(start[live], np.inf).repeat(LOOK_AHEAD_CELLS),
        )
        intensity = np.exp(
            process.log_intensity(scales.situation(state[live], counts[live], middles - last[live, None], context))
        )
        time, kind = _next_event(edges, intensity, rng)
        time = np.where(kind < 0, np.minimum(now[live] + look_ahead, end[live]), time)
        yield Stride(live, now[live], time, edges, intensity, kind)
        now[live], fired, kind = time, live[kind >= 0], kind[kind >= 0]
        marks = np.zeros((len(fired), len(scales.exponents)))
        for number in np.unique(kind) if scales.exponents.any() else ():
            marks[kind == number] = (
                scales.marks[rng.choice(examples[number], (kind == number).sum()), 1:] if len(examples[number]) else 0
            )
        counts[fired], events[fired] = np.eye(kinds)[kind], events[fired] + 1
        jump = scales.sizes(counts[fired], marks, np.zeros(len(fired)))[..., None] * scales.gains
        state[fired] = state[fired] * np.exp(-(now - last)[fired, None, None] * scales.decays) + jump
        last[fired] = now[fired]
        if (events > EXPLOSION * rate * (now - start) + SPARE_EVENTS).any():
            raise SolverError(
                f"the simulated events explode: one path has {events.max():.0f}, over {EXPLOSION} times as many as "
                "usual, because each triggers more than one other; simulate a shorter time, or fit a longer record"
            )


def _next_event(edges: Array, intensity: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The time and the kind (paths,) of the first event in the cells; the kind is -1 if there is none."""
    paths = np.arange(len(edges))
    total = intensity.sum(2)
    cumulative = (total * np.diff(edges)).cumsum(1)
    wanted = rng.standard_exponential(len(edges))
    cell = (cumulative < wanted[:, None]).sum(1).clip(max=LOOK_AHEAD_CELLS - 1)
    time = edges[paths, cell + 1] - (cumulative[paths, cell] - wanted) / total[paths, cell]
    kind = (intensity[paths, cell].cumsum(1) < (rng.random(len(edges)) * total[paths, cell])[:, None]).sum(1)
    return time, np.where(cumulative[:, -1] < wanted, -1, kind.clip(max=intensity.shape[2] - 1))
