"""Random cuts for training and validation. The cost of one does not depend on the size of the data."""

from dataclasses import dataclass

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.panel import Panel, Schema
from latentdyn.latent.cuts import Cut, Kind, Windows

Array = np.ndarray
FOLDS = 8
ROWS, LEGS, POINTS = 2048, 128, 16  # per cut, per cut, and per leg


def holds_out_series(panel: Panel) -> bool:
    sizes = np.diff(panel.offsets)
    return bool(len(sizes) >= FOLDS and sizes.max() <= 0.25 * sizes.sum())


def folds(panel: Panel, schema: Schema, seed: int) -> Array:
    """Each row's fold: whole series where there are enough, else blocks, with the newest block in fold 0."""
    sizes = np.diff(panel.offsets)
    if holds_out_series(panel):
        order = np.random.default_rng(seed).permutation(len(sizes))
        order = order[np.argsort(sizes[order] < 2, kind="stable")]
        return (np.argsort(order) % (FOLDS if len(sizes) < 1000 else 2 * FOLDS)).astype(np.int8)[panel.series]
    rows = len(panel.time)
    block = max(1, min(max(2 * schema.plan.lead / schema.plan.gap, rows / 96), rows / FOLDS))
    return (np.arange(rows)[::-1] // round(block) % FOLDS).astype(np.int8)


@dataclass(frozen=True)
class AnchoredSampler:
    """Forecasts from many anchors in each window, and gaps made by hiding readings in half of the windows.

    Only the sorted panel rows `scored` are ever asked about; any row may be seen.
    """

    panel: Panel
    schema: Schema
    scored: Array

    def __call__(self, rng: np.random.Generator) -> Cut:
        count = 2 * int(np.clip(ROWS // self.schema.plan.window // 2, 8, 16))
        whole = self._windows(rng, count)
        hidden = self._hide(rng, whole, count // 2)
        windows, gaps = self._thinned(whole, hidden)
        legs = np.repeat([LEGS // 2 // count, 3 * LEGS // 2 // count], count // 2)
        return self._cut(windows, self._ahead(rng, windows, legs), gaps)

    def _is_scored(self, row: Array) -> Array:
        return self.scored[np.searchsorted(self.scored, row).clip(max=len(self.scored) - 1)] == row

    def _windows(self, rng: np.random.Generator, count: int) -> Windows:
        """Each holds a scored row. Some start late and cold, so that short histories are learned too."""
        panel, width = self.panel, self.schema.plan.window
        row = self.scored[rng.integers(len(self.scored), size=count)]
        series = panel.series[row]
        first, last = panel.offsets[series], panel.offsets[series + 1]
        start = np.maximum(first, np.minimum(row - rng.integers(1, width, size=count), last - width))
        cold = rng.random(count) < 0.2
        start = np.where(cold, np.maximum(first, row - rng.integers(1, width, size=count)), start)
        return Windows.spanning(panel, series, start, np.minimum(start + width, last), width * ~cold)

    def _hide(self, rng: np.random.Generator, windows: Windows, count: int) -> Array:
        """In the first `count` windows: scattered or in outages, and whole rows or channel by channel."""
        time = self.panel.time[windows.rows[:count]][..., None]
        hidden = np.zeros((*windows.rows.shape, len(self.schema.channels)), bool)
        for k in range(count):
            columns = hidden.shape[2] if rng.random() < 0.25 else 1
            if rng.random() < 0.5:
                hidden[k] = rng.random((hidden.shape[1], columns)) < rng.uniform(0.15, 0.5)
            else:
                outage = rng.uniform(0.2, 1.25) * self.schema.plan.lead
                hidden[k] = ((time[k] - time[k, 0]) / outage + rng.uniform(0, 2.5, columns)) % 2.5 < 1
        hidden[:, 0] = False
        return hidden

    def _thinned(self, whole: Windows, hidden: Array) -> tuple[Windows, tuple[Array, ...]]:
        """The windows without their hidden rows, and the hidden cells as questions."""
        inside = np.arange(whole.rows.shape[1]) < whole.length[:, None]
        read = ~np.isnan(self.panel.values[whole.rows]) & inside[..., None]
        asked = (read & hidden).any(2)
        visible = inside & ((read & ~hidden).any(2) | ~asked)
        length, each = visible.sum(1), np.arange(len(visible))[:, None]
        order = np.argsort(~visible, axis=1, kind="stable")[
            each, np.minimum(np.arange(length.max()), length[:, None] - 1)
        ]
        windows = whole._replace(rows=whole.rows[each, order], length=length, hidden=hidden[each, order])
        window, place = np.nonzero(asked)
        row, anchor = whole.rows[window, place], visible.cumsum(1)[window, place] - 1
        left, right = (windows.rows[window, np.minimum(anchor + k, length[window] - 1)] for k in (0, 1))
        span = self.panel.time[np.maximum(right, row)] - self.panel.time[left]
        keep = self._is_scored(row)
        keep &= span <= 1.777 * self.schema.plan.lead
        window, place, anchor, row = window[keep], place[keep], anchor[keep], row[keep]
        return windows, (window, anchor, np.full(len(row), Kind.BETWEEN), row, (read & hidden)[window, place])

    def _ahead(self, rng: np.random.Generator, windows: Windows, legs: Array) -> tuple[Array, ...]:
        """Up to `legs` anchors per window, and evenly spread scored rows within the lead of each."""
        panel, rows = self.panel, windows.rows
        reach = panel.first_after(
            np.repeat(windows.series, rows.shape[1]), panel.time[rows].ravel() + 1.0003 * self.schema.plan.lead
        )
        low = np.searchsorted(self.scored, rows + 1)
        high = np.searchsorted(self.scored, reach).reshape(rows.shape)
        usable = (high > low) & (np.arange(rows.shape[1]) < windows.length[:, None])
        rank = np.where(usable, rng.random(rows.shape), 2).argsort(1).argsort(1)
        window, anchor = np.nonzero(usable & (rank < legs[:, None]))
        low, available = low[window, anchor], (high - low)[window, anchor]
        taken = np.minimum(available, POINTS)
        leg = np.repeat(np.arange(len(low)), taken)
        nth = ragged.ranges(np.zeros_like(taken), taken)
        row = self.scored[low[leg] + ((nth + rng.random(len(low))[leg]) * (available / taken)[leg]).astype(int)]
        return window[leg], anchor[leg], np.full(len(row), Kind.AHEAD), row, ~np.isnan(panel.values[row])

    def _cut(self, windows: Windows, *questions: tuple[Array, ...]) -> Cut:
        window, anchor, kind, row, asked = map(np.concatenate, zip(*questions))
        point, channel = np.nonzero(asked)
        truth = scored_values(self.panel, self.schema, row[point], channel)
        return Cut(windows, window, anchor, kind, self.panel.time[row], point, channel, *truth, row[point])


class ReconstructionSampler(AnchoredSampler):
    """The paper's ELBO: one state at the first row of a window must explain all of the window."""

    def __call__(self, rng: np.random.Generator) -> Cut:
        windows = self._windows(rng, 64)
        window, place = np.nonzero(np.arange(windows.rows.shape[1]) < windows.length[:, None])
        row = windows.rows[window, place]
        keep = self._is_scored(row)
        keep &= self.panel.time[row] - self.panel.time[windows.rows[window, 0]] <= 100
        window, row = window[keep], row[keep]
        kind = np.full(len(row), Kind.THROUGH)
        return self._cut(windows, (window, 0 * window, kind, row, ~np.isnan(self.panel.values[row])))


class ExtrapolationSampler(AnchoredSampler):
    """Validation for the paper's ELBO: windows end at an anchor, and are solved from their first row."""

    def __call__(self, rng: np.random.Generator) -> Cut:
        windows = self._windows(rng, 64)
        window, anchor, kind, row, asked = self._ahead(rng, windows, np.ones(64, int))
        length, first = windows.length.copy(), windows.rows[:, 0]
        length[window] = anchor + 1
        windows = Windows.spanning(self.panel, windows.series, first, first + length, windows.warm_up)
        keep = self.panel.time[row] - self.panel.time[first[window]] <= 200
        return self._cut(
            windows, tuple(part[keep] for part in (window, 0 * anchor, 0 * kind + Kind.THROUGH, row, asked))
        )


def scored_values(panel: Panel, schema: Schema, row: Array, channel: Array) -> tuple[Array, Array]:
    """Cells as their likelihoods take them: counts with exposures, and other values with error bars."""
    value = panel.values[row, channel].astype(float)
    extra = np.zeros(len(row)) if panel.extras is None else panel.extras[row, channel].astype(float)
    for column, described in enumerate(schema.channels):
        if described.discrete:
            own = channel == column
            extra[own] = 1.0 if panel.extras is None else extra[own]
            value[own] = np.round(described.decode(value[own]) * extra[own]).clip(min=0)
    return value, extra
