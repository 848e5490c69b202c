"""Random splits for training and validation. The cost of one does not depend on the size of the data."""

import dataclasses
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.panel import Panel
from latentdyn.data.plan import Plan
from latentdyn.splits.split import Kind, Margin, Questions, Split, Windows, scoring

Array = np.ndarray
FOLDS = 8  # of the cross-validation of an ensemble, whose members each hold out another
ROWS_PER_BATCH = 2048  # that a training step reads, which keeps its cost the same on any data
LEGS = 128  # solved in one training step
POINTS_PER_LEG = 16  # readings that each leg is scored on
BEFORE = Margin(48, 24)  # This margin and the next are shorter than in prediction, to save time.
AFTER = Margin(8, 8)
BACKWARD_LEGS = 56  # of a training step that run backward from their anchor
THROUGH_LEGS = 24  # of a training step that run through many readings, as in the paper
SHORT_STEPS = 24.01  # solver steps in the legs with which training begins
DOUBLING_STEPS = 200  # training steps in which the legs double in length
FULL_ROW = 12  # readings; where rows hold more, a split has fewer of them, so that its cost stays the same
LONG_RUN = 8  # leads
FARTHEST_AHEAD = 1.0003  # in leads; it is not round, so that on an even grid no reading falls on the edge
LONGEST_BRIDGE = 1.777  # in leads; the longest gap that is scored, and not round for the same reason


def holds_out_series(panel: Panel) -> bool:
    """Whether there are enough series, of even enough lengths, to validate on whole ones."""
    sizes = np.diff(panel.offsets)
    return bool(len(sizes) >= FOLDS and sizes.max() <= 0.25 * sizes.sum())


def runs_long(panel: Panel, plan: Plan) -> bool:
    """Whether a series lasts for many leads, so that bare dynamics can and must learn to hold for long."""
    return bool((panel.time[panel.offsets[1:] - 1] - panel.time[panel.offsets[:-1]]).max() > LONG_RUN * plan.lead)


def folds(panel: Panel, plan: Plan, seed: int) -> Array:
    """Each row's fold: whole series where there are enough, else blocks, with the newest block in fold 0."""
    sizes = np.diff(panel.offsets)
    if holds_out_series(panel):
        order = np.random.default_rng(seed).permutation(len(sizes))
        order = order[np.argsort(sizes[order] < 2, kind="stable")]
        return (np.argsort(order) % (FOLDS if len(sizes) < 1000 else 2 * FOLDS)).astype(np.int8)[panel.series]
    rows = len(panel.time)
    block = max(1, min(max(2 * plan.lead / plan.gap, rows / 96), rows / FOLDS))
    return (np.arange(rows)[::-1] // round(block) % FOLDS).astype(np.int8)


@dataclass(frozen=True)
class Sampler:
    """Forecasts from many anchors in each window, gaps hidden in half of the windows, and the past of late ones.

    Only the sorted panel rows `scored` are ever asked about; any row may be seen. For bare dynamics, so many
    more legs start from a state that has seen only later readings, and run `backward`, or `through` those readings.
    """

    cold_share: ClassVar[float] = 0.25  # of the windows, which start late and without a margin
    leg_shares: ClassVar[tuple[float, float]] = (0.5, 1.5)  # of the forecasts, in windows with gaps and without

    panel: Panel
    plan: Plan
    scored: Array
    backward: int = 0
    through: int = 0
    asks_past: bool = True
    short_legs: bool = False
    margins: tuple[Margin, Margin] = (BEFORE, AFTER)
    reach: float = 1.0

    def at_step(self, step: int) -> "Sampler":
        """The sampler for a step of training. With `short_legs`, their `reach` grows to the whole lead."""
        reach = min(self._shortest() * 2 ** (step / DOUBLING_STEPS), 1.0)
        return dataclasses.replace(self, reach=reach) if self.short_legs else self

    def _shortest(self) -> float:
        """The share of the lead over which even a quick system can be foreseen."""
        return min(SHORT_STEPS * self.plan.step / self.plan.lead, 1.0)

    def __call__(self, rng: np.random.Generator) -> Split:
        """A new split."""
        share = min(FULL_ROW / self.panel.readings_per_row, 1)
        count = 2 * max(round(share * np.clip(ROWS_PER_BATCH // self.plan.window // 2, 8, 16)), 2)
        whole, cold = self.windows(rng, count)
        looks_later = cold | (np.arange(count) < count // 2)
        whole = self._hide(rng, whole._replace(after=np.where(looks_later[:, None], whole.after, -1)), count // 2)
        windows, gaps = self._thinned(whole)
        legs = np.repeat([max(int(part * share * LEGS / count), part > 0) for part in self.leg_shares], count // 2)
        ahead = self.ahead(rng, windows, legs)  # These come first, so that every basis is validated on the same.
        late = looks_later[:, None] & (np.arange(windows.rows.shape[1]) < windows.length[:, None] - 1)
        starts = np.nonzero(cold[:, None] & (np.arange(windows.rows.shape[1]) == 0) & self.asks_past)
        behind = self._behind(rng, windows, *(self._some(rng, late, self.backward) if self.backward else starts))
        through = self._through(rng, windows, *self._some(rng, late, self.through))
        return scoring(self.panel, windows, ahead, gaps, behind, through)

    def _some(self, rng: np.random.Generator, usable: Array, count: int) -> tuple[Array, Array]:
        """The windows and the places of up to `count` of the `usable` (windows, rows) rows."""
        places = np.flatnonzero(usable)
        return np.divmod(rng.choice(places, min(count, len(places)), replace=False), usable.shape[1])

    def is_scored(self, row: Array) -> Array:
        """Whether each row may be asked about."""
        return self.scored[np.searchsorted(self.scored, row).clip(max=len(self.scored) - 1)] == row

    def windows(self, rng: np.random.Generator, count: int) -> tuple[Windows, Array]:
        """Windows that each hold a scored row, and which of them are cold, so that short histories are learned too."""
        panel = self.panel
        width = self.plan.window
        row = self.scored[rng.integers(len(self.scored), size=count)]
        first = panel.offsets[panel.series[row]]
        last = panel.offsets[panel.series[row] + 1]
        start = np.maximum(first, np.minimum(row - rng.integers(1, width, size=count), last - width))
        cold = rng.random(count) < self.cold_share
        late = np.where(rng.random(count) < 0.5, row, row - rng.integers(1, width, size=count))
        start = np.where(cold, np.maximum(first, late), start)
        windows = Windows.spanning(panel, start, np.minimum(start + width, last), *self.margins)
        return windows._replace(before=np.where(cold[:, None], -1, windows.before)), cold

    def _hide(self, rng: np.random.Generator, windows: Windows, count: int) -> Windows:
        """In the first `count` windows hide scattered readings, short outages, or a few channels for a long time."""
        time = self.panel.time[windows.rows[:count]][..., None]
        channels = self.panel.values.shape[1]
        hidden = np.zeros((*windows.rows.shape, channels), bool)
        silent = np.zeros((len(windows.rows), channels), bool)
        for k, way in enumerate(rng.random(count)):
            columns = channels if rng.random() < 0.25 else 1
            if way < 0.35 and (channels > 1 or way < 0.03):
                down = (rng.random(channels) < 0.1) | (np.arange(channels) == rng.integers(channels))
                silent[k] = down & (way < 0.06)
                start, stop = np.sort(rng.uniform(-0.3, 1.3, 2) * windows.length[k] + [-8, 8])
                during = (start <= np.arange(hidden.shape[1])) & (np.arange(hidden.shape[1]) <= stop)
                hidden[k] = (during[:, None] & down) | silent[k]
            elif rng.random() < 0.5:
                hidden[k, 1:] = rng.random((hidden.shape[1] - 1, columns)) < rng.uniform(0.15, 0.5)
            else:
                outage = rng.uniform(0.2, 1.25) * self.plan.lead
                hidden[k, 1:] = ((time[k, 1:] - time[k, 0]) / outage + rng.uniform(0, 2.5, columns)) % 2.5 < 1
        return windows._replace(hidden=hidden, silent=silent)

    def _thinned(self, whole: Windows) -> tuple[Windows, Questions]:
        """The windows without the rows that were hidden whole, and the hidden cells as questions."""
        inside = whole.inside()
        hidden = np.asarray(whole.hidden)
        read = ~np.isnan(self.panel.values[whole.rows]) & inside[..., None]
        asked = (read & hidden).any(2)
        visible = inside & ((read & ~hidden).any(2) | ~asked)
        visible[:, 0] = True
        length = visible.sum(1)
        each = np.arange(len(visible))[:, None]
        places = np.minimum(np.arange(length.max()), length[:, None] - 1)
        order = np.argsort(~visible, axis=1, kind="stable")[each, places]
        windows = whole._replace(rows=whole.rows[each, order], length=length, hidden=hidden[each, order])
        window, place = np.nonzero(asked)
        row = whole.rows[window, place]
        anchor = visible.cumsum(1)[window, place] - 1
        left, right = (windows.rows[window, np.minimum(anchor + k, length[window] - 1)] for k in (0, 1))
        span = self.panel.time[np.maximum(right, row)] - self.panel.time[left]
        gaps = Questions(window, anchor, np.full(len(row), Kind.BETWEEN), row, (read & hidden)[window, place])
        return windows, gaps.where(self.is_scored(row) & (span <= LONGEST_BRIDGE * self.plan.lead))

    def anchors(self, windows: Windows) -> Array:
        """Whether a forecast may start from each of the rows (windows, rows)."""
        return windows.inside()

    def ahead(self, rng: np.random.Generator, windows: Windows, legs: Array) -> Questions:
        """Up to `legs` (windows,) anchors in each window, and scored rows within the lead of each."""
        panel = self.panel
        rows = windows.rows
        reach = np.full(rows.size, self.reach)
        if self.short_legs and self._shortest() < self.reach:
            reach *= (self._shortest() / self.reach) ** np.minimum(1.5 * rng.random(rows.size), 1)
        until = panel.time[rows].ravel() + FARTHEST_AHEAD * self.plan.lead * reach
        low = np.searchsorted(self.scored, rows + 1)
        high = np.searchsorted(self.scored, panel.first_after(np.repeat(windows.series, rows.shape[1]), until))
        high = high.reshape(rows.shape)
        usable = (high > low) & self.anchors(windows)
        rank = np.where(usable, rng.random(rows.shape), 2).argsort(1).argsort(1)
        window, anchor = np.nonzero(usable & (rank < legs[:, None]))
        leg, row = self._spread(rng, low[window, anchor], high[window, anchor])
        return Questions.about(panel, window[leg], anchor[leg], Kind.AHEAD, row)

    def _behind(self, rng: np.random.Generator, windows: Windows, window: Array, anchor: Array) -> Questions:
        """Scored rows within a lead before each anchor."""
        row = windows.rows[window, anchor]
        since = self.panel.first_after(
            windows.series[window], self.panel.time[row] - FARTHEST_AHEAD * self.plan.lead * self.reach
        )
        leg, row = self._spread(rng, np.searchsorted(self.scored, since), np.searchsorted(self.scored, row))
        return Questions.about(self.panel, window[leg], anchor[leg], Kind.BEHIND, row)

    def _through(self, rng: np.random.Generator, windows: Windows, window: Array, anchor: Array) -> Questions:
        """Scored rows within a lead from each anchor on. Half of the anchors are moved to their window's first row."""
        anchor = np.where(rng.random(len(anchor)) < 0.5, anchor, 0)
        row = windows.rows[window, anchor]
        until = self.panel.first_after(
            windows.series[window], self.panel.time[row] + FARTHEST_AHEAD * self.plan.lead * self.reach
        )
        leg, row = self._spread(rng, np.searchsorted(self.scored, row), np.searchsorted(self.scored, until))
        return Questions.about(self.panel, window[leg], anchor[leg], Kind.THROUGH, row)

    def _spread(self, rng: np.random.Generator, low: Array, high: Array) -> tuple[Array, Array]:
        """For each leg, evenly spread rows of `scored[low:high]`. Gives the leg of each and the rows."""
        available = (high - low).clip(min=0)
        taken = np.minimum(available, POINTS_PER_LEG)
        leg = np.repeat(np.arange(len(low)), taken)
        nth = ragged.ranges(np.zeros_like(taken), taken)
        return leg, self.scored[
            low[leg] + ((nth + rng.random(len(low))[leg]) * available[leg] / taken[leg]).astype(int)
        ]
