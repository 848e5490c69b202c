"""The scales of time that a fit takes from its data."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.calendar import Calendar
from latentdyn.data.clock import DAY, YEAR, Clock
from latentdyn.data.lines import sharp_cycles
from latentdyn.data.rhythm import find_rhythm
from latentdyn.errors import DataError

SOLVER_STEP = 0.25  # the unit of model time is chosen so that the solver's step is this long
USUAL_STEPS = 24  # of the solver in a training forecast
MOST_TRAINING_STEPS = 96  # of the solver in a training forecast, which bounds the cost of a gradient
FEWEST_WINDOW_ROWS = 16  # that an encoder reads together
MOST_WINDOW_ROWS = 128  # that an encoder reads together; the structural model remembers what lies further back
SEVERAL_SERIES = 8  # from which the data are a collection, and not a few records
CYCLIC_SHARE = 0.2  # of the variance of several series, that a cycle needs to be modelled
KNOWN_PERIODS = ((DAY, 3), (7 * DAY, 6), (YEAR, 3))  # each with the cycles that a record must cover
SAME_PERIOD = 0.01  # the share by which two measurements of one period may differ
READINGS_PER_PERIOD = 2.9  # three, with room for uneven days


@dataclass(frozen=True)
class Plan:
    """Model time is (time - origin) / unit. `horizon` is in the user's time, and all else in model time.

    Attributes:
        step: The solver's step.
        gap: The usual time between readings.
        lead: How far ahead training forecasts go.
        window: Rows that the encoder reads.
        periods: Known periods, such as a day, shortest first.
        cycle: The most prominent period in the data.
        cyclic: Whether that period stands out enough to be worth modelling.
        calendar: What dated readings keep to.
    """

    origin: float
    unit: float
    horizon: float
    step: float
    gap: float
    lead: float
    window: int
    periods: list[float]
    cycle: float
    cyclic: bool
    calendar: Calendar

    def is_off_calendar(self, span: float) -> bool:
        """Whether readings over a `span` tell the `cycle` from the known periods, their harmonics, and a trend."""
        harmonics = np.arange(1, 5) / np.array(self.periods)[:, None]
        beats = span * np.abs(harmonics - 1 / self.cycle).min(initial=np.inf)
        return bool(beats > 1 and self.cycle < max(2 * self.lead, span / 4))

    def model_time(self, time: np.ndarray) -> np.ndarray:
        """From the user's time."""
        return (time - self.origin) / self.unit

    def turns(self, time: np.ndarray) -> np.ndarray:
        """The cycles (*times, periods) that each period has made. A day and a week follow the local clock."""
        turns = time[..., None] / np.array(self.periods)
        if self.calendar.zone is not None:
            seconds = self.origin + self.unit * time
            lengths = self.unit * np.array(self.periods)
            civil = np.isclose(lengths, DAY) | np.isclose(lengths, 7 * DAY)
            turns += (self.calendar.local(seconds) - seconds)[..., None] * (civil / lengths)
        return turns

    def with_horizon(self, horizon: float) -> "Plan":
        """The plan of a further fit for another horizon, in the user's time. The networks keep their step."""
        lead = float(np.clip(horizon / self.unit, min(8 * self.gap, self.lead), MOST_TRAINING_STEPS * self.step))
        return dataclasses.replace(self, horizon=horizon, lead=lead)

    def with_cycles_of(self, offsets: np.ndarray, time: np.ndarray, values: np.ndarray, declared: bool) -> "Plan":
        """The plan whose cycles are sought in other rows, with `time` in model time.

        The periods of the calendar stay, because the times alone chose them. So do `declared` ones.
        """
        spans = _gap_and_spans(offsets, time)[1]
        several = len(spans) >= SEVERAL_SERIES
        rhythm = find_rhythm(offsets, time, values, self.gap, _usual_span(spans))
        periods = self.periods
        if not declared:
            of_calendar = [length / self.unit for length, _ in KNOWN_PERIODS]
            periods = [period for period in periods if period in of_calendar]
            periods += [] if several else sharp_cycles(offsets, time, values, self.gap, periods)
        cyclic = rhythm.share > CYCLIC_SHARE or not several
        return dataclasses.replace(self, periods=sorted(periods), cycle=rhythm.cycle, cyclic=cyclic)

    def has_periods_of(self, other: "Plan") -> bool:
        """Whether two searches have found the same periods, within the error of their measurement."""
        return len(self.periods) == len(other.periods) and np.allclose(self.periods, other.periods, rtol=SAME_PERIOD)

    def phases(self, time: np.ndarray) -> np.ndarray:
        """The cosines and sines (times, 4 periods) of the first two harmonics of each known period."""
        angles = (self.turns(time) % 1)[..., None] * [2 * math.pi, 4 * math.pi]
        angles = angles.reshape(len(time), 2 * len(self.periods)).astype(np.float32)
        return np.concatenate([np.cos(angles), np.sin(angles)], 1)

    @classmethod
    def fit(
        cls,
        offsets: np.ndarray,
        time: np.ndarray,
        values: np.ndarray,
        horizon: float | None,
        periods: Sequence[float] | None,
        clock: Clock,
    ) -> "Plan":
        """From the panel's rows: `time` (rows,) as the user counts it, and `values` (rows, channels).

        The step follows how fast the readings change. A long horizon only means a long solve.
        """
        gap, spans = _gap_and_spans(offsets, time)
        several = len(spans) >= SEVERAL_SERIES
        span = _usual_span(spans)
        rhythm = find_rhythm(offsets, time, values, gap, span)
        if periods is None:
            covered = min(spans.sum(), np.ptp(time))
            known = KNOWN_PERIODS if clock.calendar else ()
            periods = [
                period
                for period, cycles in known
                if READINGS_PER_PERIOD * gap <= period
                and (period <= covered / cycles or (not several and _seasons_read(time, period) > cycles))
            ]
            periods += [] if several else sharp_cycles(offsets, time, values, gap, periods)
        if horizon is None:
            cycles = 2 * rhythm.cycle if rhythm.share > 0.3 else 0.0
            horizon = float(np.median(spans)) / 2 if several else min(max(32 * gap, cycles), span / 3)
            horizon = max(gap, min(horizon, max(256 * gap, cycles)))
        reach = span if len(spans) > 3 else span / 5
        lead = max(min(max(horizon, 8 * gap), reach), min(2 * gap, span))
        finest = min(gap / 2, lead / 8)
        step = float(np.clip(lead / USUAL_STEPS, finest, max(rhythm.memory / 2, finest)))
        rows = np.quantile(np.diff(offsets), 0.9 if several else 1, method="higher")
        unit = step / SOLVER_STEP
        window = int(np.clip(rows, FEWEST_WINDOW_ROWS, MOST_WINDOW_ROWS))
        return cls(
            origin=float(np.quantile(time, 0.5, method="lower")),
            unit=unit,
            horizon=horizon,
            step=SOLVER_STEP,
            gap=gap / unit,
            lead=min(lead, MOST_TRAINING_STEPS * step) / unit,
            window=window + window % 2,
            periods=sorted(period / unit for period in periods),
            cycle=rhythm.cycle / unit,
            cyclic=rhythm.share > CYCLIC_SHARE or not several,
            calendar=Calendar.fit(clock, time, gap),
        )


def _gap_and_spans(offsets: np.ndarray, time: np.ndarray) -> tuple[float, np.ndarray]:
    """The median gap, and each series' length with outages such as a stray date in 1970 cut short."""
    series = ragged.owners(offsets)
    gaps = np.where(np.diff(series) == 0, np.diff(time), 0)
    positive = gaps[gaps > 0]
    if not len(positive):
        raise DataError("no series has readings at two different times, so there is nothing to learn from")
    longest = 50 * np.quantile(positive, 0.9, method="lower")
    gap = max(float(np.median(positive)), float(np.minimum(positive, longest).mean()) / 4)  # bursts
    spans = np.bincount(series[1:], np.minimum(gaps, longest))
    return gap, spans[spans > 0]


def _usual_span(spans: np.ndarray) -> float:
    """The length of a long series, among these."""
    return float(np.quantile(spans, 0.9) if len(spans) >= SEVERAL_SERIES else spans.max())


def _seasons_read(time: np.ndarray, period: float) -> int:
    """The most cycles of a period that each have a good many readings in the same quarter of it."""
    quarters, counts = np.unique(time // (period / 4), return_counts=True)
    return int(np.bincount(quarters[counts >= 8].astype(int) % 4, minlength=4).max())
