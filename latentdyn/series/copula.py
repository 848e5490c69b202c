"""Normal scores that tie a sampled path together in time and across channels, as the background's errors are."""

import numpy as np

from latentdyn.background import kalman
from latentdyn.background.process import Background
from latentdyn.background.simulation import StateSpace, errors
from latentdyn.data.panel import Panel
from latentdyn.series.model import white_noise
from latentdyn.series.schema import Schema

Array = np.ndarray


def scores(
    background: Background,
    schema: Schema,
    panel: Panel,
    series: Array,
    time: Array,
    white: Array,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """As `Model.scores`. Channels in a group take the errors of its coupled process, and the others their own."""
    found = white_noise(series, time, (count, *white.shape), rng)
    bars = np.array([channel.usual_error for channel in schema.channels]) ** 2
    loners = sorted(set(range(len(bars))).difference(*(group.channels for group in background.groups)))
    order = np.argsort(series, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(series[order])) + 1):
        number, after, margin = series[own[0]], panel.first_after(series[own], time[own]), schema.plan.window
        rows = slice(
            max(after.min() - margin, panel.offsets[number]), min(after.max() + margin, panel.offsets[number + 1])
        )
        read = ~np.isnan(panel.values[rows])

        def draw(
            process: StateSpace, channels: Array, own: Array = own, rows: slice = rows, read: Array = read
        ) -> tuple[Array, Array]:
            used = read[:, channels].any(1)
            return errors(process, panel.time[rows][used], read[used][:, channels], time[own], count, rng)

        for k in loners:
            blocks = background.blocks[k]
            if background.levels is not None and not read[:, k].any():
                blocks = _within(blocks, background.levels[k, 1])
            signal, variance = draw(StateSpace.of_channel(blocks, background.nuggets[k] + bars[k]), np.array([k]))
            share = white[own, k]
            found[:, own, k] = (
                np.sqrt(share) * found[:, own, k] + np.sqrt((1 - share) / variance[:, 0]) * signal[..., 0]
            )
        for group in background.groups:
            signal, variance = draw(StateSpace.of_group(group, bars[group.channels]), group.channels)
            cells = np.ix_(own, group.channels)
            nuggets = group.nuggets * (white[cells] > 0)
            every = (slice(None), cells[0], cells[1])
            found[every] = (signal + np.sqrt(nuggets) * found[every]) / np.sqrt(variance + nuggets)
    return found


def _within(blocks: Array, variance: float) -> Array:
    """The process of a series without readings, whose slow parts may have no more than the data's own `variance`.

    A forecaster leaves its level and trend far more room than the data ever took. They are shrunk here, and made
    quicker, so that they still change as fast.
    """
    blocks = blocks.copy()
    slow = np.array([blocks[0, kalman.SECOND_VARIANCE], *blocks[1 : kalman.FIRST_CYCLE, kalman.VARIANCE]])
    room = variance - blocks[0, kalman.VARIANCE] - blocks[kalman.FIRST_CYCLE :, kalman.VARIANCE].sum()
    share = min(max(room, 0.05 * variance) / slow.sum(), 1)
    blocks[0, kalman.SECOND_VARIANCE] *= share
    blocks[1 : kalman.FIRST_CYCLE, : kalman.RATE] *= share
    blocks[1 : kalman.FIRST_CYCLE, kalman.RATE] /= np.sqrt(share)
    return blocks
