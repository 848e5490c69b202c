"""The scales of time that a fit takes from its data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.clock import DAY, YEAR
from latentdyn.data.rhythm import find_rhythm
from latentdyn.errors import DataError

STEP = 0.25  # the solver's step, in the model's time unit
USUAL_STEPS, MOST_STEPS = 24, 96  # in a training forecast
MOST_ROWS = 128  # in a window


@dataclass(frozen=True)
class Plan:
    """Model time is (time - origin) / unit. `horizon` is in the user's time, and all else in model time.

    Attributes:
        gap: The usual time between readings.
        lead: How far ahead training forecasts go.
        window: Rows that the encoder reads.
        periods: Known periods, such as a day, shortest first.
        cycle: The most prominent period in the data.
        cyclic: Whether that period stands out enough to be worth modelling.
    """

    origin: float
    unit: float
    horizon: float
    gap: float
    lead: float
    window: int
    periods: list[float]
    cycle: float
    cyclic: bool

    def model_time(self, time: np.ndarray) -> np.ndarray:
        return (time - self.origin) / self.unit

    def phases(self, time: np.ndarray) -> np.ndarray:
        """(times, 4 periods): the first two harmonics of each known period."""
        angles = (time[:, None] / self.periods % 1)[..., None] * [2 * math.pi, 4 * math.pi]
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
        calendar: bool,
    ) -> "Plan":
        gap, spans = _gap_and_spans(offsets, time)
        several = len(spans) >= 8
        span = float(np.quantile(spans, 0.9) if several else spans.max())
        rhythm = find_rhythm(offsets, time, values, gap, span)
        if periods is None:
            covered = min(spans.sum(), np.ptp(time))
            known = ((DAY, 3), (7 * DAY, 6), (YEAR, 3)) if calendar else ()
            periods = [period for period, cycles in known if 2.9 * gap <= period <= covered / cycles]
        if horizon is None:
            cycles = 2 * rhythm.cycle if rhythm.share > 0.3 else 0.0
            horizon = float(np.median(spans)) / 2 if several else min(max(32 * gap, cycles), span / 3)
            horizon = max(gap, min(horizon, max(256 * gap, cycles)))
        reach = span if several or len(spans) > 3 else span / 5
        lead = max(min(max(horizon, 8 * gap), reach), min(2 * gap, span))
        finest = min(gap / 2, lead / 8)
        step = float(np.clip(lead / USUAL_STEPS, finest, max(rhythm.memory / 2, finest, lead / 2000)))
        unit, lead = step / STEP, min(lead, MOST_STEPS * step)
        window = int(np.clip(np.quantile(np.diff(offsets), 0.9 if several else 1, method="higher"), 16, MOST_ROWS))
        known_periods = sorted(period / unit for period in periods)
        origin = float(np.quantile(time, 0.5, method="lower"))
        scales = gap / unit, lead / unit, window + window % 2, known_periods, rhythm.cycle / unit
        return cls(origin, unit, horizon, *scales, cyclic=rhythm.share > 0.2 or not several)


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
