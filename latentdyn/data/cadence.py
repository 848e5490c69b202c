"""`Cadence`: when one channel of one series is read, and so when its missing and coming readings fall."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentdyn.data import ragged
from latentdyn.data.calendar import MONTH, Calendar
from latentdyn.data.clock import DAY, Clock

Array = np.ndarray
JITTER = 0.15  # of a step, by which a reading may miss its place on a grid
STEADY_RUN = 8  # so many equal gaps in a row show the spacing of their part of a record
STEADY_SHARE = 0.25  # of the gaps; fewer lie in such runs by chance
OUTAGE = 8.0  # in mean gaps; readings at random times leave a gap this long once in 3,000


@dataclass(frozen=True)
class Cadence:
    """Readings are counted on an even scale: months, the local clock for whole days, and else plain time.

    Attributes:
        time: (readings,) the distinct times that were read, as the user's clock counts them.
        place: (readings,) the same on the even scale.
        steps: (readings + 1,) the spacing on that scale before, between and after the readings.
        longest: The longest gap, in steps, in which nothing is missing.
    """

    calendar: Calendar
    time: Array
    place: Array
    steps: Array
    longest: float

    @classmethod
    def of(cls, time: Array, rows: Array, clock: Clock, usual: Calendar, usual_gap: float) -> "Cadence":
        """That of readings at the rising `time`, in a table with `rows`. With only one, it is the `usual` one."""
        time = np.unique(time)
        calendar = usual
        if len(time) > 1:
            seen = Calendar.fit(dataclasses.replace(clock, zone=usual.zone), time, float(np.median(np.diff(time))))
            unseen = seen.unseen or (() if usual.is_unseen(time).any() else usual.unseen)
            business_day = seen.business_day or (usual.business_day if seen.months else 0)
            calendar = dataclasses.replace(seen, unseen=unseen, business_day=business_day)
        if calendar.months:
            place = np.round((time - time[-1]) / MONTH)
            usual_gap = calendar.months
        else:
            place = calendar.local(time) if calendar.days else time
        if len(time) == 1:
            return cls(calendar, time, place, np.full(2, usual_gap), 1.5)
        gaps = np.diff(place)
        steps = _steady_steps(gaps, np.diff(np.searchsorted(np.unique(rows), time)))
        if steps is None and (step := _grid_step(gaps)):
            steps = np.full(len(gaps), step)
        longest, steps = (OUTAGE, None) if steps is None else (1.5, _without_jitter(steps, gaps))
        if steps is None:
            steps = np.full(len(gaps), gaps[gaps <= OUTAGE * np.quantile(gaps, 0.65)].mean())
        return cls(calendar, time, place, np.concatenate([steps[:1], steps, steps[-1:]]), longest)

    @property
    def spacing(self) -> float:
        """The time between the coming readings."""
        return float(self.steps[-1]) * (MONTH if self.calendar.months else 1)

    def shares(self, time: Array) -> Array:
        """The share of a usual reading for which each of those at the rising `time` stands: less than 1 in a burst."""
        if self.longest == OUTAGE or self.calendar.months or len(time) < 2:
            return np.ones(len(time))
        steps = np.diff(time) / self.steps[np.searchsorted(self.time, time[:-1], "right")]
        sides = steps.clip(max=1)
        crowded = np.append(False, steps < 0.5) | np.append(steps < 0.5, False)
        return np.where(crowded, (np.append(1, sides) + np.append(sides, 1)) / 2, 1)

    def unread(self, start: float, end: float) -> Array:
        """The rising times from `start` to `end` at which a reading is missing or is yet to come."""
        unit, slack = (MONTH, 2) if self.calendar.months else (1, DAY if self.calendar.days else 0)
        origin = self.time[-1] if self.calendar.months else 0
        low = (start - origin) / unit - slack
        high = (end - origin) / unit + slack
        before = self.steps[0]
        between = self.steps[1:-1]
        after = self.steps[-1]
        earlier = np.arange(
            math.ceil((self.place[0] - low) / before), max(int((self.place[0] - high) / before), 1) - 1, -1
        )
        later = np.arange(max(int((low - self.place[-1]) / after), 1), math.ceil((high - self.place[-1]) / after) + 1)
        gaps = np.diff(self.place)
        holes = np.flatnonzero((gaps > self.longest * between) & (self.place[1:] > low) & (self.place[:-1] < high))
        parts = np.round(gaps[holes] / between[holes]).astype(int)
        width = gaps[holes] / parts
        first = np.maximum((low - self.place[holes]) // width, 1).astype(int)
        stop = np.clip((high - self.place[holes]) // width + 2, first, parts).astype(int)
        inside = np.repeat(self.place[holes], stop - first) + ragged.ranges(first, stop) * np.repeat(
            width, stop - first
        )
        time = self._time_at(np.concatenate([self.place[0] - before * earlier, inside, self.place[-1] + after * later]))
        slop = 1e-6 * self.spacing
        return time[(start - slop <= time) & (time <= end + slop) & ~self._is_idle(time)]

    def _time_at(self, place: Array) -> Array:
        if self.calendar.months:
            return self.calendar.after_months(self.time[-1:], np.round(place).astype(int))[0]
        return self.calendar.from_local(place) if self.calendar.days else place

    def _is_idle(self, time: Array) -> Array:
        """Whether each time lies in a part of the week in which the sensor is never read."""
        return np.zeros(len(time), bool) if self.calendar.months else self.calendar.is_unseen(time)


def _steady_steps(gaps: Array, rows: Array) -> Array | None:
    """For each gap, the spacing of the last lasting run of equal gaps up to it, or of the first; None without runs.

    A logger's spacing may be changed in the middle of a record. A burst does not last, and a coarser run has only lost
    readings if the earlier spacing comes back, or goes on in the table's `rows` (gaps,) within each gap.
    """
    run = np.cumsum(np.append(False, np.abs(np.diff(gaps)) > 2 * JITTER * np.minimum(gaps[1:], gaps[:-1])))
    by_run = pd.DataFrame({"gap": gaps, "rows": rows}).groupby(run)
    runs = by_run.agg(step=("gap", "mean"), size=("gap", "size"), spread=("gap", "std"), rows=("rows", "mean"))
    runs = runs[(runs["size"] >= STEADY_RUN) & (runs.spread < JITTER * runs.step)]
    if runs["size"].sum() < STEADY_SHARE * len(gaps):
        return None
    length = runs["size"] * runs.step
    usual = runs.step.sort_values()[length[runs.step.sort_values().index].cumsum() >= length.sum() / 2].iloc[0]
    runs = runs[length >= STEADY_RUN * usual * (1 - JITTER)]
    before = runs.step.shift()
    last = np.searchsorted(run, runs.index, "right")
    after = np.append(gaps, np.nan)[last]
    goes_on = (np.abs(after / before - 1) < JITTER) | (np.abs(runs.step / runs.rows / before - 1) < JITTER)
    steps = runs.step[~(goes_on & (runs.step > 1.5 * before))]
    return steps.reindex(range(run[-1] + 1)).ffill().bfill().to_numpy()[run]


def _without_jitter(steps: Array, gaps: Array) -> Array:
    """The `steps` made exact in each stretch of one spacing: its usual gap if most are equal, or its mean step."""
    stretch = np.cumsum(np.append(False, np.abs(np.diff(np.log(steps))) > 2 * JITTER))
    exact = np.empty(len(steps))
    for part in np.split(np.arange(len(steps)), np.flatnonzero(np.diff(stretch)) + 1):
        rough = np.median(steps[part])
        counts = np.round(gaps[part] / rough)
        usual = np.median(gaps[part][counts == 1]) if (counts == 1).any() else rough
        is_even = np.isclose(gaps[part], usual * counts, rtol=1e-6).mean() > 0.5 or not counts.any()
        exact[part] = usual if is_even else gaps[part].sum() / counts.sum()
    return exact


def _grid_step(gaps: Array) -> float | None:
    """The step of which nearly all gaps are multiples, if there is one."""
    gaps = gaps[gaps > np.median(gaps) / 8]  # Bursts are off any grid.
    shortest = np.quantile(gaps, 0.05, method="lower")
    step = float(np.median(gaps[(gaps >= shortest) & (gaps < 1.5 * shortest)]))
    multiples = gaps / step
    return step if np.mean(np.abs(multiples - np.round(multiples).clip(min=1)) < JITTER) >= 0.85 else None


def is_logged_on_change(time: Array, values: Array) -> bool:
    """Whether coarse readings at uneven times never repeat, so that each holds until the next."""
    gaps = np.diff(time)
    is_coarse = len(values) >= max(30, 5 * len(np.unique(values)))
    return bool(is_coarse and np.mean(np.diff(values) == 0) < 0.01 and gaps.std() > 0.8 * gaps.mean())
