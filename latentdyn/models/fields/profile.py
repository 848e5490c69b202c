"""Profile-likelihood intervals: the values of one unknown that the data allow, with all the others fitted again."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

from scipy import optimize, special

from latentdyn.errors import DataError, SolverError, warn

FARTHEST_PROFILE = 14.0  # in an unknown's coordinate, which is about a factor of a million; a side beyond that is open
PROFILE_TOLERANCE = 5e-3  # relative, in the distance from the estimate


@dataclass(frozen=True)
class Profile:
    """One unknown, along a coordinate that moves it by factors once it is far from the estimate.

    Attributes:
        best: The coordinate of the estimate, with its standard `error`.
        misfit: Minus the log-likelihood at a coordinate, with all else fitted again.
        value: From a coordinate to the user's units. It rises.
        bounds: Those of the value.
    """

    name: str
    best: float
    error: float
    misfit: Callable[[float], float]
    value: Callable[[float], float]
    bounds: tuple[float, float] = (-math.inf, math.inf)

    def interval(self, level: float) -> tuple[float, float]:
        """The ends of the interval. An open side gives the unknown's bound, or an infinity, and a warning."""
        if not 0 < level < 1:
            raise DataError(f"level must lie between 0 and 1, such as 0.95; got {level!r}")
        lowest = self.misfit(self.best)
        target = float(special.ndtri((1 + level) / 2))
        return self._end(-1, lowest, target), self._end(1, lowest, target)

    def _end(self, side: int, lowest: float, target: float) -> float:
        def rise(distance: float) -> float:
            return math.sqrt(2 * max(self.misfit(self.best + side * distance) - lowest, 0))

        distance = _crossing(rise, min(target * self.error, 1.0), target, FARTHEST_PROFILE + max(-side * self.best, 0))
        if distance is not None:
            return float(self.value(self.best + side * distance))
        which, bound = ("lower", self.bounds[0]) if side < 0 else ("upper", self.bounds[1])
        warn(f"the data set no {which} limit to {self.name!r}, so that side is given as {bound:g}")
        return float(bound)


def _crossing(rise: Callable[[float], float], distance: float, target: float, farthest: float) -> float | None:
    """The distance at which a `rise`, which is nearly proportional to it, reaches the target; None if it never does."""
    excess = functools.cache(lambda at: rise(at) - target if at else -target)
    inside = 0.0
    try:
        while excess(distance) < 0:
            if distance >= farthest:
                return None
            growth = min(1.1 * target / max(excess(distance) + target, 1e-9), 2.5)
            inside = distance
            distance = min(distance * growth, farthest)
        return optimize.brentq(excess, inside, distance, xtol=PROFILE_TOLERANCE * distance)
    except SolverError:
        return None
