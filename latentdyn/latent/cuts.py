"""`Cut`: which readings a model may see, and which cells it is asked about."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.panel import Panel

Array = np.ndarray


class Kind(IntEnum):
    """How a point is reached from its anchor."""

    AHEAD = 0  # forward, knowing only the readings up to the anchor
    BETWEEN = 1  # forward to the next reading, knowing the whole window
    BEHIND = 2  # backward, knowing the whole window
    THROUGH = 3  # forward past any number of readings, knowing the whole window: the paper's way


class Windows(NamedTuple):
    """Visible rows of the panel, (windows, rows), padded by repeating the last.

    `hidden` (windows, rows, channels) masks single cells. The background alone also reads the `warm_up`
    rows before each window, because its memory is longer than the encoder's.
    """

    series: Array
    rows: Array
    length: Array
    warm_up: Array
    hidden: Array | None = None

    @classmethod
    def spanning(cls, panel: Panel, series: Array, start: Array, stop: Array, warm_up: Array | int) -> "Windows":
        rows = np.minimum(start[:, None] + np.arange((stop - start).max()), stop[:, None] - 1)
        return cls(series, rows, stop - start, np.minimum(warm_up, start - panel.offsets[series]))

    def row_before(self, panel: Panel, window: Array, time: Array) -> Array:
        """The place in each `window` of its last row up to `time`, or -1."""
        first = window * self.rows.shape[1]
        return ragged.first_after(panel.time[self.rows].ravel(), first, first + self.length[window], time) - first - 1


class Cut(NamedTuple):
    """Points have a `window`, an `anchor` in it, a `kind` and a `time`. Cells have a `point` and a `channel`.

    For scoring, each cell also has the `value` and `extra` that its likelihood takes, and its panel `row`.
    """

    windows: Windows
    window: Array
    anchor: Array
    kind: Array
    time: Array
    point: Array
    channel: Array
    value: Array
    extra: Array
    row: Array

    @classmethod
    def asking(cls, windows: Windows, window: Array, anchor: Array, kind: Array, time: Array, channels: int) -> "Cut":
        """Every channel at every point, with nothing to score."""
        point, channel = np.divmod(np.arange(len(time) * channels), channels)
        return cls(windows, window, anchor, kind, time, point, channel, *np.zeros((3, len(point)), np.int8))
