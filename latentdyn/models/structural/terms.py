"""The components that a group's process may have, with the range of each one's size and time scale."""

import math
from typing import NamedTuple

from latentdyn.data.plan import Plan

CYCLE = "cycle"  # the name of a cycle that was found in the data
LEVEL = "level"  # the name of a component so slow that it is a random walk
SEASON = "season"  # with the number of a known period, the name of its drifting harmonics
PERIOD_RANGE = 1.35  # the factor by which the period of a cycle that was found in the data may move
MOST_SEASONAL_STATES = 32  # for all harmonics of a group together, beyond the two that each channel always gets
MOST_DRIFTING_HARMONICS = 12  # of one period


class Range(NamedTuple):
    """Where a positive parameter starts, which is also its prior's centre, and its bounds."""

    start: float
    low: float
    high: float


class CandidateComponent(NamedTuple):
    """A candidate component. Terms of one `name` share their time scale, and their period times the `harmonic`.

    One that is `optional` is dropped unless the data show it.
    """

    name: str
    kind: str
    variance: Range
    time: Range
    period: Range = Range(math.inf, math.inf, math.inf)
    harmonic: int = 1
    jumps: bool = False
    optional: bool = True


def candidates(plan: Plan, gap: float, span: float, variance: float, channels: int) -> list[CandidateComponent]:
    """The terms for readings `gap` apart in stretches of the length `span`, whose residuals have this `variance`."""
    terms = [
        CandidateComponent(
            "rough",
            "rough",
            Range(0.1 * variance, 1e-9, 10),
            Range(3 * gap, gap / 2, 10 * span),
            jumps=True,
            optional=False,
        ),
        CandidateComponent(
            LEVEL, "rough", Range(0.3, 0.02, 100), Range(*[1000 * span] * 3), jumps=True, optional=False
        ),
        CandidateComponent(
            "smooth", "smooth", Range(0.3 * variance, 1e-9, 100), Range(math.sqrt(3 * gap * span), gap, 2 * span)
        ),
        CandidateComponent("trend", "smooth", Range(0.3, 1e-6, 1e4), Range(span, span / 8, 30 * span)),
    ]
    if channels > 1:  # The channels share their time scales, so they need more of them to choose from.
        terms.append(
            CandidateComponent("quick", "rough", Range(0.05 * variance, 1e-9, 10), Range(gap / 2, gap / 20, 2 * gap))
        )
        terms.append(
            CandidateComponent(
                "slow", "rough", Range(0.2 * variance, 1e-9, 10), Range(30 * gap, 3 * gap, 30 * gap + 10 * span)
            )
        )
    periods = [period for period in plan.periods if period < 100 * plan.lead]
    capacity = max(MOST_SEASONAL_STATES // (2 * channels), 2)
    for number, period in enumerate(periods):
        shortest = periods[number - 1] * 1.001 if number else 0.0
        count = min(int(period / max(1.95 * gap, shortest)), MOST_DRIFTING_HARMONICS, capacity)
        terms += _cycle(f"{SEASON} {number}", Range(period, period, period), count, variance, span)
        capacity -= count
    if plan.cyclic and (not periods or plan.is_off_calendar(span)):
        terms += _cycle(
            CYCLE, Range(plan.cycle, plan.cycle / PERIOD_RANGE, plan.cycle * PERIOD_RANGE), 2, variance, span
        )
    return terms


def _cycle(name: str, period: Range, harmonics: int, variance: float, span: float) -> list[CandidateComponent]:
    coherence = Range(min(5 * period.start, 10 * span), min(period.start / 2, span), 1000 * span + period.start)
    return [
        CandidateComponent(name, "cycle", Range(0.2 * variance / harmonic**3, 1e-9, 10), coherence, period, harmonic)
        for harmonic in range(1, harmonics + 1)
    ]
