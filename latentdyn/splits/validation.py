"""`Validation`: the held-out splits on which every candidate is scored, and their score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.data import ragged
from latentdyn.data.panel import Panel, Query
from latentdyn.data.plan import Plan
from latentdyn.readings import Channel
from latentdyn.splits.held_out import HeldOut
from latentdyn.splits.sampling import Sampler, holds_out_series
from latentdyn.splits.split import Kind, Split

Array = np.ndarray
UNLIKE = 2.0  # the factor within which two series count as of one size
STEADY = 0.05  # a series that hardly moves has this share of its level as its size
GAP_SHARE = 0.5  # the weight of the loss in gaps, beside that of forecasts, while a network is trained
RACE_GAP_SHARE = 0.25  # and between candidates, where it is lower because bare dynamics refine their gaps later
RUN_UP = 32  # rows before a window, from which a filter finds the hidden states
ROWS_PER_SPLIT = 60  # scored rows for which one more split is drawn
MOST_SPLITS = 6  # in a validation, which bounds its cost
FEWEST_BLOCKS = 4  # of neighbouring rows, over which the standard error of a difference in loss is taken


@dataclass(frozen=True, eq=False)
class Validation:
    """The `splits` of one fold of a `panel`. `shared` holds what several candidates compute from them alike."""

    panel: Panel
    plan: Plan
    splits: list[Split]
    shared: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def drawn(cls, sampler: Sampler, seed: int) -> "Validation":
        """Splits that ask about the rows that the `sampler` scores."""
        count = int(np.clip(len(sampler.scored) // ROWS_PER_SPLIT, 2, MOST_SPLITS)) if len(sampler.scored) else 0
        splits = (sampler(np.random.default_rng([seed, number])) for number in range(count))
        return cls(sampler.panel, sampler.plan, [split for split in splits if len(split.point)])

    @cached_property
    def rows(self) -> int:
        """How many distinct rows are scored."""
        return len(np.unique([row for split in self.splits for row in np.unique(split.scored().row)]))

    @cached_property
    def stretches(self) -> float:
        """About how many independent forecasts the scored rows make: one for each series and longest lead."""
        rows = np.unique(np.concatenate([split.scored().row for split in self.splits]))
        lead = max(split.distances(self.panel)[0].max() for split in self.splits)
        spans = pd.Series(self.panel.time[rows]).groupby(self.panel.series[rows]).agg(np.ptp)
        return float(np.maximum(spans / max(lead, self.plan.gap), 1).sum())

    def _weights_of_series(self, channels: Sequence[Channel]) -> Array:
        """The weight (series,) that judges each by its own size, if that is far from the size of the median series."""
        if "weights" not in self.shared:
            values = np.transpose(
                [kind.decode(part) / kind.spread for kind, part in zip(channels, self.panel.values.T)]
            )
            by_series = pd.DataFrame(values).groupby(self.panel.series)
            stds = np.fmax(by_series.std(), STEADY * by_series.mean().abs().where(by_series.count() > 1))
            sizes = stds.mean(axis=1).to_numpy()
            ratios = sizes / np.median(sizes[sizes > 0]) if (sizes > 0).any() else sizes
            ratios = np.where(ratios > 0, ratios, 1)
            # A small series counts for more only on a log scale. Elsewhere it is one at rest.
            least = 1 / UNLIKE if any(getattr(channel, "link", None) == "log" for channel in channels) else 0
            self.shared["weights"] = ratios.clip(least, UNLIKE) / ratios
        return self.shared["weights"]

    def blocks(self, cells: HeldOut) -> Array:
        """The part (cells,) of each cell, counted from 0: its series, or else a stretch of about a lead.

        The errors of different parts are about independent.
        """
        length = min(math.ceil(self.plan.lead / self.plan.gap), math.ceil(len(np.unique(cells.row)) / FEWEST_BLOCKS))
        block = self.panel.series[cells.row] if self.by_series else cells.row // length
        return np.unique(block, return_inverse=True)[1]

    @property
    def by_series(self) -> bool:
        """Whether whole series are held out."""
        return holds_out_series(self.panel)

    def losses(self, cells: HeldOut, gap_share: float = RACE_GAP_SHARE) -> Array:
        """The mean loss of forecasts plus a share of that in gaps, split into the `blocks` (blocks,)."""
        # Bare dynamics are slow to fill one channel from the others, and on many series that should not rule them out.
        gaps = cells.in_gap & (cells.distance > 0) if self.by_series else cells.in_gap
        # Where inputs drive a system, a model is wanted for its response to them, which gaps hardly test.
        gap_share = 0.0 if self.panel.drive.inputs and cells.forecast.any() else gap_share
        weight = cells.forecast / max(cells.forecast.sum(), 1) + gap_share * gaps / max(gaps.sum(), 1)
        block = self.blocks(cells)
        if not np.isfinite(cells.components).all():
            return np.full(block.max() + 1, np.nan)
        if self.by_series:
            weight = weight * self._weights_of_series(cells.channels)[self.panel.series[cells.row]]
        return np.bincount(block, weight * cells.losses)

    def forecasts(self) -> tuple[Panel, Query]:
        """The series of which something is forecast, each with its whole history; and the splits' forecasts in turn."""
        panel = self.panel
        origins = []
        times = []
        for split in self.splits:
            point = split.point[split.points.kind[split.point] == Kind.AHEAD]
            origins.append(split.windows.rows[split.points.window[point], split.points.anchor[point]])
            times.append(split.points.time[point])
        origin = np.concatenate(origins)
        asked, series = np.unique(panel.series[origin], return_inverse=True)
        first = panel.offsets[asked]
        stop = panel.offsets[asked + 1]
        histories = panel.of_rows(ragged.ranges(first, stop), np.append(0, np.cumsum(stop - first)))
        return histories, Query(series, np.concatenate(times), panel.time[origin])


def gaps_of(split: Split, panel: Panel) -> tuple[Panel, Query]:
    """What a split shows, with each window as a series; and the queries for its cells that are no forecasts."""
    windows = split.windows
    points = split.points
    before = split.windows.before[:, -RUN_UP:]
    rows = np.hstack([before, windows.rows])
    inside = np.hstack([before >= 0, windows.inside()])
    hidden = np.zeros((*rows.shape, panel.values.shape[1]), bool)
    if windows.hidden is not None and windows.silent is not None:
        hidden[:, : before.shape[1]] = windows.silent[:, None]
        hidden[:, before.shape[1] :] = windows.hidden
    until = panel.time[windows.rows[:, -1]]
    np.maximum.at(until, points.window, points.time)
    shown = panel.excerpts(rows[inside], np.append(0, inside.sum(1).cumsum()), hidden[inside], until)
    return shown, Query(points.window, points.time).where(split.point[points.kind[split.point] != Kind.AHEAD])
