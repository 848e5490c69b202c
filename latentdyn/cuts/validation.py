"""`Validation`: the held-out cuts on which every candidate is scored, and their score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentdyn.cuts.cut import Cut, Kind
from latentdyn.cuts.held_out import HeldOut
from latentdyn.cuts.sampling import Sampler, holds_out_series
from latentdyn.data.panel import Panel, Query
from latentdyn.data.plan import Plan
from latentdyn.readings import Channel

Array = np.ndarray
LARGE = 2.0  # times the spread of the median series
GAP_SHARE = 0.5  # the weight of the loss in gaps, beside that of forecasts
ROWS_PER_CUT, MOST_CUTS, FEWEST_BLOCKS = 60, 6, 4


class Losses(NamedTuple):
    """A score by parts (blocks,) whose errors are about independent. The `floor` is what noise alone would lose."""

    loss: Array
    floor: Array


@dataclass(frozen=True, eq=False)
class Validation:
    """The `cuts` of one fold of a `panel`. `shared` holds what several candidates compute from them alike."""

    panel: Panel
    plan: Plan
    cuts: list[Cut]
    shared: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def drawn(cls, sampler: Sampler, seed: int) -> "Validation":
        """Cuts that ask about the rows that the `sampler` scores."""
        count = int(np.clip(len(sampler.scored) // ROWS_PER_CUT, 2, MOST_CUTS)) if len(sampler.scored) else 0
        cuts = (sampler(np.random.default_rng([seed, number])) for number in range(count))
        return cls(sampler.panel, sampler.plan, [cut for cut in cuts if len(cut.point)])

    @property
    def rows(self) -> int:
        """How many distinct rows are scored."""
        return len(np.unique([row for cut in self.cuts for row in np.unique(cut.scored().row)]))

    def _weights_of_series(self, channels: Sequence[Channel]) -> Array:
        """Less than 1 (series,) for those that move far more than most, so that a few large ones do not decide."""
        if "weights" not in self.shared:
            values = np.transpose(
                [kind.decode(part) / kind.spread for kind, part in zip(channels, self.panel.values.T)]
            )
            sizes = pd.DataFrame(values).groupby(self.panel.series).std().mean(axis=1).fillna(0).to_numpy()
            self.shared["weights"] = np.minimum(LARGE * (np.median(sizes) or np.inf) / (sizes + 1e-30), 1)
        return self.shared["weights"]

    def losses(self, cells: HeldOut) -> Losses:
        """The mean loss of forecasts plus a share of that in gaps, by series or else by stretches of a lead."""
        many_series = holds_out_series(self.panel)
        # Bare dynamics are slow to fill one channel from the others, and on many series that should not rule them out.
        gaps = cells.in_gap & (cells.distance > 0) if many_series else cells.in_gap
        weight = cells.forecast / max(cells.forecast.sum(), 1) + GAP_SHARE * gaps / max(gaps.sum(), 1)
        length = min(math.ceil(self.plan.lead / self.plan.gap), math.ceil(len(np.unique(cells.row)) / FEWEST_BLOCKS))
        block = self.panel.series[cells.row] if many_series else cells.row // length
        block = np.unique(block, return_inverse=True)[1]
        if not np.isfinite(cells.components).all():
            return Losses(*np.full((2, block.max() + 1), np.nan))
        if many_series:
            weight = weight * self._weights_of_series(cells.channels)[self.panel.series[cells.row]]
        loss = weight * cells.losses()
        return Losses(np.bincount(block, loss), np.bincount(block, loss * cells.unavoidable()))


def as_queries(cut: Cut, panel: Panel) -> tuple[Panel, list[tuple[Array, Query]]]:
    """What a cut shows, with each window as a series; and its forecasts and its other cells, with their places."""
    windows, points = cut.windows, cut.points
    inside = windows.inside()
    hidden = np.zeros((*inside.shape, panel.values.shape[1]), bool) if windows.hidden is None else windows.hidden
    until = panel.time[windows.rows[:, -1]]
    np.maximum.at(until, points.window, points.time)
    shown = panel.excerpts(windows.rows[inside], np.append(0, windows.length.cumsum()), hidden[inside], until)
    query = Query(points.window, points.time, panel.time[windows.rows[points.window, points.anchor]]).where(cut.point)
    ahead = points.kind[cut.point] == Kind.AHEAD
    parts = (np.flatnonzero(ahead), query), (np.flatnonzero(~ahead), query._replace(origin=None))
    return shown, [(cells, asked.where(cells)) for cells, asked in parts if len(cells)]
