"""`Split`: which readings a model may see, and which cells it is asked about."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.panel import Observed, Panel

Array = np.ndarray


LONGEST_GAP = 500.0  # in model time, which is 2,000 solver steps


class Margin(NamedTuple):
    """Rows beyond one end of a window that the structural model also reads, because its memory is longer.

    First come `dense` rows in a run, and then `sparse` ones at ever longer strides, which `reach` across an outage.
    """

    dense: int
    sparse: int
    reach: int = 100_000

    def offsets(self) -> np.ndarray:
        """How far each row lies beyond the end of the window, in rising order."""
        far = np.arange(self.sparse) + np.geomspace(2, self.reach, self.sparse).astype(int)
        return np.append(np.arange(1, self.dense + 1), self.dense + far)


class Reach(NamedTuple):
    """The margins that an answer reads `before` and `after` its window, and the `longest_gap` that is bridged."""

    before: Margin
    after: Margin
    longest_gap: float = LONGEST_GAP

    @classmethod
    def of(cls, window: int) -> "Reach":
        """The usual reach, for windows of so many rows."""
        return cls(Margin(3 * window, 32), Margin(window // 2, 32))

    def check(self) -> None:
        """Refuse sizes that no fit gives, before any memory is taken for them."""
        if not all(0 <= size <= 1024 for margin in (self.before, self.after) for size in margin[:2]):
            raise ValueError("it states impossible sizes")


class Kind(IntEnum):
    """How a point is reached from its anchor."""

    AHEAD = 0  # forward, knowing only the readings up to the anchor
    BETWEEN = 1  # forward to the next reading, knowing the whole window
    BEHIND = 2  # backward, knowing the whole window
    THROUGH = 3  # forward past any number of readings, knowing the whole window: the paper's way


class Windows(NamedTuple):
    """The rows of the panel that a model may see.

    Attributes:
        series: (windows,) the series of each.
        rows: (windows, rows), of which the first `length` (windows,) count and the rest repeat the last.
        before: (windows, margin) earlier rows that only the structural model reads, or -1; `after` likewise later ones.
        hidden: (windows, rows, channels) cells that may not be seen after all, if any.
        silent: (windows, channels) channels that may not be seen in the margins either, if any.
    """

    series: Array
    rows: Array
    length: Array
    before: Array
    after: Array
    hidden: Array | None = None
    silent: Array | None = None

    @classmethod
    def spanning(cls, panel: Panel, start: Array, stop: Array, before: Margin, after: Margin) -> "Windows":
        """The rows from each `start` up to its `stop`, with as much of the margins as their series has."""
        series = panel.series[start]
        rows = np.minimum(start[:, None] + np.arange((stop - start).max()), stop[:, None] - 1)
        early = start[:, None] - before.offsets()[::-1]
        late = stop[:, None] - 1 + after.offsets()
        early = np.where(early >= panel.offsets[series, None], early, -1)
        return cls(series, rows, stop - start, early, np.where(late < panel.offsets[series + 1, None], late, -1))

    def inside(self) -> Array:
        """Whether each of the `rows` counts."""
        return np.arange(self.rows.shape[1]) < self.length[:, None]

    def row_before(self, panel: Panel, window: Array, time: Array) -> Array:
        """The place in each `window` of its last row up to `time`, or -1."""
        first = window * self.rows.shape[1]
        return ragged.first_after(panel.time[self.rows].ravel(), first, first + self.length[window], time) - first - 1


class Points(NamedTuple):
    """Times that are reached, in the way of their `kind`, from an `anchor` row of a `window`. Each is (points,)."""

    window: Array
    anchor: Array
    kind: Array
    time: Array


class Truth(NamedTuple):
    """For each cell that is to be scored, its panel `row` (cells,) and what was `observed` there."""

    row: Array
    observed: Observed[Array]


class Split(NamedTuple):
    """A cell is one `channel` at one `point`; both are (cells,). `truth` is None where there is nothing to score."""

    windows: Windows
    points: Points
    point: Array
    channel: Array
    truth: Truth | None = None

    @classmethod
    def asking(cls, windows: Windows, points: Points, channels: int) -> "Split":
        """Every channel at every point."""
        return cls(windows, points, *np.divmod(np.arange(len(points.time) * channels), channels))

    def scored(self) -> Truth:
        """The truth of a split that has one."""
        if self.truth is None:
            raise ValueError("the split has nothing to score")
        return self.truth

    def distances(self, panel: Panel, longest_gap: float = LONGEST_GAP) -> tuple[Array, Array]:
        """For each cell, the time from its anchor and whether it lies in a gap, at whose far end that falls to 0."""
        rows = self.windows.rows
        points = self.points
        start = panel.time[rows[points.window, points.anchor]]
        following = panel.time[rows[points.window, np.minimum(points.anchor + 1, rows.shape[1] - 1)]]
        gap = np.where(points.kind == Kind.BETWEEN, following - start, 0)
        in_gap = (gap > 0) & (gap <= longest_gap)
        lead = np.abs(points.time - start)
        return (lead * (1 - lead / np.where(in_gap, gap, np.inf)))[self.point], in_gap[self.point]


class Questions(NamedTuple):
    """Panel rows to be scored. `asked` is (points, channels), and the rest is (points,) as in `Points`."""

    window: Array
    anchor: Array
    kind: Array
    row: Array
    asked: Array

    @classmethod
    def about(cls, panel: Panel, window: Array, anchor: Array, kind: Kind, row: Array) -> "Questions":
        """All readings of the rows."""
        return cls(window, anchor, np.full(len(row), kind), row, ~np.isnan(panel.values[row]))

    def where(self, keep: Array) -> "Questions":
        """Some of the questions."""
        return Questions(*(part[keep] for part in self))


def scoring(panel: Panel, windows: Windows, *questions: Questions) -> Split:
    """The split that asks all the `questions`."""
    window, anchor, kind, row, asked = map(np.concatenate, zip(*questions))
    point, channel = np.nonzero(asked)
    truth = Truth(row[point], panel.observed(row[point], channel))
    return Split(windows, Points(window, anchor, kind, panel.time[row]), point, channel, truth)
