"""The forward split: which rows a trial fit may not see, and the splits that ask about them.

Every candidate is judged on these rows. With many series they are whole series, and else the end of each series.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.panel import Panel
from latentdyn.data.plan import Plan
from latentdyn.splits import sampling
from latentdyn.splits.sampling import FOLDS, Sampler
from latentdyn.splits.split import Windows

Array = np.ndarray
LEAST_HELD_OUT_SHARE = 1 / FOLDS  # of the rows; it is one fold of the networks' cross-validation
MOST_HELD_OUT_SHARE = 0.3  # of the rows; more would leave a trial fit too little to learn from
ENOUGH_ROWS = 300  # held-out rows; a longer record holds out a smaller share
ENOUGH_SERIES = 12  # held-out series; a larger collection holds out a smaller share
FEWEST_LEFT = 2  # rows of a series that the trial fit keeps
FARTHEST_LEAD = 3.0  # in training leads; a longer horizon is checked only so far, because long solves are slow
LEAST_LEAD = 0.75  # the share of the longest lead that a forecast of a held-out series must have room for
LEAST_HISTORY = 0.2  # the share of a held-out series that its forecasts know at least


def held_out_rows(panel: Panel, plan: Plan, seed: int, most_share: float) -> Array:
    """Whether each row (rows,) is held out. About `most_share` of them are, or less where that is plenty."""
    sizes = np.diff(panel.offsets)
    if sampling.holds_out_series(panel):
        folds = sampling.folds(panel, plan, seed)[panel.offsets[:-1]]
        count = max(min(ENOUGH_SERIES, round(most_share * len(sizes))), np.count_nonzero(folds == 0))
        held = np.isin(panel.series, np.argsort(folds, kind="stable")[:count])
    else:
        share = np.clip(ENOUGH_ROWS / len(panel.time), LEAST_HELD_OUT_SHARE, most_share)
        counts = np.minimum(np.maximum(np.round(share * sizes), 1), sizes - FEWEST_LEFT)
        held = np.arange(len(panel.time)) >= (panel.offsets[1:] - counts)[panel.series]
    return held & ~np.isnan(panel.values).all(1)


def without(panel: Panel, held: Array) -> Panel:
    """The panel of the rows that are not `held` (rows,) out."""
    rows = np.flatnonzero(~held)
    return panel.of_rows(rows, np.unique(ragged.offsets_of(panel.series[rows], len(panel.offsets) - 1)))


def reach(plan: Plan) -> float:
    """How many training leads ahead the held-out rows are forecast: to the user's horizon, within limits."""
    return float(np.clip(plan.horizon / plan.unit / plan.lead, 1, FARTHEST_LEAD))


@dataclass(frozen=True)
class ForwardSampler(Sampler):
    """Forecasts as a user would ask for them: from where the trial's data end or later, with no history hidden."""

    cold_share: ClassVar[float] = 0.0
    leg_shares: ClassVar[tuple[float, float]] = (0.0, 2.0)

    def anchors(self, windows: Windows) -> Array:
        panel = self.panel
        rows = windows.rows
        usable = windows.inside() & (self.is_scored(rows) | self.is_scored(rows + 1))
        first = panel.offsets[windows.series, None]
        stop = panel.offsets[windows.series + 1, None]
        usable &= rows - first + 1 >= np.floor(LEAST_HISTORY * (stop - first))
        if not sampling.holds_out_series(panel):
            return usable
        # A series' last rows allow only short leads, which would count for more than they do in the user's horizon.
        end = panel.time[stop - 1]
        span = panel.time[stop - 1] - panel.time[first]
        return usable & (end - panel.time[rows] >= np.minimum(self.reach * self.plan.lead, span / 2) * LEAST_LEAD)
