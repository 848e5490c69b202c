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
    def of(cls, time: Array, clock: Clock, usual: Calendar, usual_gap: float) -> "Cadence":
        """The cadence of readings at the rising `time`. With only one, it is the `usual` one of the training data."""
        time, calendar = np.unique(time), usual
        if len(time) > 1:
            seen = Calendar.fit(dataclasses.replace(clock, zone=usual.zone), time, float(np.median(np.diff(time))))
            unseen = seen.unseen or (() if usual.is_unseen(time).any() else usual.unseen)
            business_day = seen.business_day or (usual.business_day if seen.months else 0)
            calendar = dataclasses.replace(seen, unseen=unseen, business_day=business_day)
        if calendar.months:
            place, usual_gap = np.round((time - time[-1]) / MONTH), calendar.months
        else:
            place = calendar.local(time) if calendar.days else time
        if len(time) == 1:
            return cls(calendar, time, place, np.full(2, usual_gap), 1.5)
        gaps = np.diff(place)
        steps = _steady_steps(gaps)
        if steps is None and (step := _grid_step(gaps)):
            steps = np.full(len(gaps), step)
        longest = OUTAGE if steps is None else 1.5
        if steps is None:
            steps = np.full(len(gaps), gaps[gaps <= OUTAGE * np.quantile(gaps, 0.65)].mean())
        return cls(calendar, time, place, np.concatenate([steps[:1], steps, steps[-1:]]), longest)

    @property
    def spacing(self) -> float:
        """The time between the coming readings."""
        return float(self.steps[-1]) * (MONTH if self.calendar.months else 1)

    def unread(self, start: float, end: float) -> Array:
        """The rising times from `start` to `end` at which a reading is missing or is yet to come."""
        unit, slack = (MONTH, 2) if self.calendar.months else (1, DAY if self.calendar.days else 0)
        origin = self.time[-1] if self.calendar.months else 0
        low, high = (start - origin) / unit - slack, (end - origin) / unit + slack
        before, between, after = self.steps[0], self.steps[1:-1], self.steps[-1]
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


def _steady_steps(gaps: Array) -> Array | None:
    """For each gap, the spacing of the last run of equal gaps up to it, or of the first; None without such runs.

    A logger's spacing may be changed in the middle of a record.
    """
    run = np.cumsum(np.append(False, np.abs(np.diff(gaps)) > 2 * JITTER * np.minimum(gaps[1:], gaps[:-1])))
    by_run = pd.Series(gaps).groupby(run)
    steps = by_run.transform("mean").where(by_run.transform("size") >= STEADY_RUN)
    return None if steps.isna().all() else steps.ffill().bfill().to_numpy()


def _grid_step(gaps: Array) -> float | None:
    """The step of which nearly all gaps are multiples, if there is one."""
    shortest = np.quantile(gaps, 0.05, method="lower")
    step = float(np.median(gaps[(gaps >= shortest) & (gaps < 1.5 * shortest)]))
    multiples = gaps / step
    return step if np.mean(np.abs(multiples - np.round(multiples).clip(min=1)) < JITTER) >= 0.85 else None
