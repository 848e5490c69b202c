"""How long a run lasts, and at what learning rate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

WORTHWHILE_GAIN = 0.01  # the share by which the score must fall for each `dear_steps` steps


@dataclass(frozen=True)
class Schedule:
    """One cycle: the rate rises over the share `warmup` of the steps, then falls along a cosine.

    The sides of matrices up to a length of `longest_side` are preconditioned, as in `Soap`.
    """

    steps: int
    rate: float
    weight_decay: float = 0.01
    warmup: float = 0.03
    checks: int = 12
    longest_side: int = 0

    def rate_at(self, step: int) -> float:
        """The learning rate of a step."""
        done = (step + 1) / self.steps
        return self.rate * min(done / self.warmup, 0.51 + 0.49 * math.cos(math.pi * done))

    def stops(self) -> list[int]:
        """The steps after which to validate and write a checkpoint."""
        checks = max(1, min(self.checks, self.steps // 25))
        return [round(self.steps * k / checks) for k in range(1, checks + 1)]

    def last_step(self, step: int, scores: Mapping[int, float]) -> int | None:
        """The step at which to end, if the run should now cool down, given the validation `scores` by step."""
        return None


@dataclass(frozen=True)
class WhileImproving(Schedule):
    """The rate stays high for as long as validation pays for the steps, and then falls to 0 over a further `cooling`.

    It pays while the last half of the steps taken gained the share `WORTHWHILE_GAIN` for every `dear_steps` of
    them, times their `cost`, and at least `least_gain`. `steps` is only a limit.
    """

    least_gain: float = 0.0
    cost: float = 1.0
    dear_steps: int = 100
    cooling: float = 0.3
    first_check: int = 20

    @classmethod
    def with_effort(cls, effort: float, cost: float, rate: float, longest_side: int, luck: float) -> "WhileImproving":
        """The schedule for which a step is `effort` times cheaper than usual.

        A gain under the share `luck` may be chance.
        """
        steps = {"steps": round(2000 * effort), "dear_steps": round(100 * effort), "first_check": round(20 * effort)}
        return cls(rate=rate, cost=cost, longest_side=longest_side, least_gain=luck, **steps)

    def rate_at(self, step: int) -> float:
        return self.rate * min((step + 1) / 8, 1, math.sqrt(3 * self.dear_steps / (step + 1)))

    def stops(self) -> list[int]:
        stops = [self.first_check]
        while (following := round(max(stops[-1] + self.first_check, stops[-1] * 2 ** (1 / 3)))) * (
            1 + self.cooling
        ) < self.steps:
            stops.append(following)
        return stops

    def last_step(self, step: int, scores: Mapping[int, float]) -> int | None:
        finite = {at: score for at, score in scores.items() if math.isfinite(score)}
        earlier = [score for at, score in finite.items() if at <= 0.52 * step]
        wanted = max(self.least_gain, WORTHWHILE_GAIN * step * self.cost / self.dear_steps)
        if step not in self.stops() or step < 3 * self.first_check:
            return None
        if not finite:  # Without validation, a run takes the steps that are cheap.
            stalled = step >= self.dear_steps
        else:
            stalled = bool(earlier) and min(finite.values()) > (1 - wanted) * min(earlier)
        return round(step * (1 + self.cooling)) if stalled or step >= self.stops()[-1] else None
