"""The calendar that dated readings keep: the local clock, whole months, and the times of the week with readings."""

import datetime
import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentdyn.data.clock import DAY, YEAR, Clock
from latentdyn.io.times.zones import as_zone

Array = np.ndarray
HOUR = 3600.0
MONTH = YEAR / 12
HOURS_IN_WEEK = 168
FIRST_MONDAY = 4 * DAY  # in seconds since 1970
CLOCK_CHANGE = 900  # clocks change on a multiple of this many seconds
RULED_YEARS = (-70, 230)  # since 1970; outside these, a zone's offset is held
FEWEST_CALENDAR_CYCLES = 3  # weeks or days that a record must span to show which days or hours it skips
CALENDAR_ROWS = 100_000  # from which the calendar is judged
LEAST_EXPECTED = 12  # a day or an hour without readings is unseen only if even sampling would give it this many


def utc_offsets(zone: str | None, seconds: Array) -> Array:
    """The seconds by which the local clock is ahead of UTC at each of the times."""
    if zone is None or not np.size(seconds):
        return np.zeros(np.shape(seconds))
    first, last = (np.array([np.min(seconds), np.max(seconds)]) // YEAR).clip(*RULED_YEARS).astype(int)
    starts, offsets = np.concatenate([_changes(zone, year) for year in range(first, last + 1)]).T
    return offsets[(np.searchsorted(starts, np.round(seconds, 3), "right") - 1).clip(min=0)]


@functools.cache
def _changes(zone: str, year: int) -> Array:
    """Rows of (time, offset): at the start of a mean year since 1970, and at each change of the clocks in it."""
    rules = as_zone(zone)
    epoch = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)

    def offset(second: float) -> float:
        local = (epoch + datetime.timedelta(seconds=second)).astimezone(rules)
        return (local.utcoffset() or datetime.timedelta()).total_seconds()

    changes = [(year * YEAR, offset(year * YEAR))]
    days = np.arange(year * YEAR // DAY, (year + 1) * YEAR // DAY + 1)
    for midnight in DAY * days:
        if offset(midnight + DAY) != changes[-1][1]:
            moments = midnight + np.arange(0, DAY + 1, CLOCK_CHANGE)
            changes.append(next((at, offset(at)) for at in moments if offset(at) != changes[-1][1]))
    return np.array(changes)


@dataclass(frozen=True)
class Calendar:
    """What the training times show. For undated times it is empty.

    Attributes:
        zone: The zone whose clock daily and weekly cycles follow, if any.
        months: If readings fall on one day of the month, the months between them; otherwise 0.
        business_day: For such readings, 1 if they fall on the first business day, -1 if on the last, and else 0.
        days: Otherwise, if they fall at one time of day, the days between them; or 0.
        unseen: The hours of the local week, from Monday 00:00, on days or at times of day that never had a reading.
    """

    zone: str | None = None
    months: int = 0
    days: int = 0
    unseen: tuple[int, ...] = ()
    business_day: int = 0

    @classmethod
    def fit(cls, clock: Clock, time: Array, gap: float) -> "Calendar":
        """`time` holds the readings' times and `gap` the usual time between them, in seconds."""
        if not clock.calendar:
            return cls()
        time = np.unique(time[-CALENDAR_ROWS:])
        local = time + utc_offsets(clock.zone, time)
        months = days = business_day = 0
        if gap > 0.9 * DAY and _nearly_all_alike(local % DAY):
            dates = pd.DatetimeIndex(clock.labels(local))
            on_one_date = _nearly_all_alike(dates.day.to_numpy()) or dates.is_month_end.all()
            if gap > 0.9 * MONTH and not on_one_date:
                business_day = _business_day_of(dates.to_numpy().astype("datetime64[D]"))
            monthly = gap > 0.9 * MONTH and (on_one_date or business_day)
            months, days = (round(gap / MONTH), 0) if monthly else (0, round(gap / DAY))
        return cls(clock.zone, months, days, _unseen_hours(local, gap), business_day)

    def local(self, seconds: Array) -> Array:
        """The times as the local clock shows them."""
        return seconds + utc_offsets(self.zone, seconds)

    def is_unseen(self, seconds: Array) -> Array:
        """Whether each time lies in a part of the week that never had a reading."""
        if not self.unseen:
            return np.zeros(np.shape(seconds), bool)
        return np.isin(_hour_of_week(self.local(seconds)), self.unseen)

    def after_days(self, origin: Array, days: Array) -> Array:
        """Times (origins, steps) that lie whole `days` later by the local clock."""
        return self.from_local(self.local(origin)[:, None] + DAY * days)

    def after_months(self, origin: Array, months: Array) -> Array:
        """Times (origins, steps) that lie whole `months` later. A month's last day leads to last days."""
        local = self.local(origin)[:, None]
        date = (local // DAY).astype(int).astype("datetime64[D]")
        month = date.astype("datetime64[M]")
        last_days = (month + months + 1).astype("datetime64[D]") - 1
        dates = np.minimum((month + months).astype("datetime64[D]") + (date - month), last_days)
        dates = np.where((date + 1).astype("datetime64[M]") > month, last_days, dates)
        if self.business_day:
            dates = _business_days(month + months, self.business_day)
        return self.from_local(DAY * dates.astype(int) + local % DAY)

    def from_local(self, local: Array) -> Array:
        """The inverse of `local`."""
        return local - utc_offsets(self.zone, local - utc_offsets(self.zone, local))


def _business_days(months: Array, side: int) -> Array:
    """The first (`side` 1) or the last (-1) day from Monday to Friday in each month."""
    if side > 0:
        return np.busday_offset(months.astype("datetime64[D]"), 0, "forward")
    return np.busday_offset((months + 1).astype("datetime64[D]") - 1, 0, "backward")


def _business_day_of(dates: Array) -> int:
    """The side of their months on whose business day the dates fall, but for holidays; or 0."""
    for side in (1, -1):
        away = np.abs((dates - _business_days(dates.astype("datetime64[M]"), side)).astype(int))
        if np.mean(away == 0) > 0.75 and away.max() <= 4:
            return side
    return 0


def _nearly_all_alike(values: Array) -> bool:
    return bool(np.unique(values, return_counts=True)[1].max() > 0.95 * len(values))


def _hour_of_week(local: Array) -> Array:
    return ((local - FIRST_MONDAY) // HOUR % HOURS_IN_WEEK).astype(int)


def _unseen_hours(local: Array, gap: float) -> tuple[int, ...]:
    """Weekdays without readings; and, for readings much closer than a day, long stretches of the day without."""
    read = np.bincount(_hour_of_week(local), minlength=HOURS_IN_WEEK).reshape(7, 24) > 0
    unseen = np.zeros((7, 24), bool)
    if np.ptp(local) > FEWEST_CALENDAR_CYCLES * 7 * DAY and len(local) >= 7 * LEAST_EXPECTED / 2 and gap < 4 * DAY:
        unseen |= ~read.any(1, keepdims=True)
    if np.ptp(local) > FEWEST_CALENDAR_CYCLES * DAY and len(local) >= 24 * LEAST_EXPECTED / 2 and gap < DAY / 6:
        near = range(1 - int(np.ceil(gap / HOUR)), int(np.ceil(gap / HOUR)))
        unseen |= ~np.any([np.roll(read.any(0), shift) for shift in near], 0)
    return tuple(np.flatnonzero(unseen).tolist())
