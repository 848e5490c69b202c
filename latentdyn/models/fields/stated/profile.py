"""Profile-likelihood intervals: the values of one unknown that the data allow, with all the others fitted again."""

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy import optimize, special

from latentdyn.data.panel import Panel
from latentdyn.errors import DataError, SolverError, warn
from latentdyn.models.fields.stated.model import EquationModel
from latentdyn.solver_settings import Solver

FARTHEST = 14.0  # in an unknown's coordinate, which is about a factor of a million; a side beyond that is open
TOLERANCE = 5e-3  # relative, in the distance from the estimate


def interval(model: EquationModel, panel: Panel, solver: Solver | None, name: str, level: float) -> tuple[float, float]:
    """The ends of the interval. An open side gives the unknown's bound, or an infinity, and a warning."""
    names = [model.system.names[place] for place in model.report.reported]
    if name not in names:
        raise DataError(f"{name!r} is not among the fitted unknowns {names}")
    if not 0 < level < 1:
        raise DataError(f"level must lie between 0 and 1, such as 0.95; got {level!r}")
    place = model.system.names.index(name)
    misfit, best, target = (
        model.misfit_with(place, panel, solver),
        float(model.x[place]),
        float(special.ndtri((1 + level) / 2)),
    )
    lowest, first, ends = misfit(best), min(target * math.sqrt(model.covariance[place, place]), 1.0), []
    for side, bound in ((-1, model.coordinates.low[place]), (1, model.coordinates.high[place])):

        def rise(distance: float, side: int = side) -> float:
            return math.sqrt(2 * max(misfit(best + side * distance) - lowest, 0))

        distance = _crossing(rise, first, target, FARTHEST + max(-side * best, 0))
        if distance is None:
            which = "lower" if side < 0 else "upper"
            warn(f"the data set no {which} limit to {name!r}, so that side is given as {bound:g}")
        moved = np.where(np.arange(len(model.x)) == place, best + side * (distance or 0), model.x)
        ends.append(float(bound if distance is None else model.coordinates.values(moved)[place]))
    return ends[0], ends[1]


def _crossing(rise: Callable[[float], float], distance: float, target: float, farthest: float) -> float | None:
    """The distance at which a `rise`, which is nearly proportional to it, reaches the target; None if it never does."""
    excess, inside = functools.cache(lambda at: rise(at) - target if at else -target), 0.0
    try:
        while excess(distance) < 0:
            if distance >= farthest:
                return None
            inside, distance = (
                distance,
                min(distance * min(1.1 * target / max(excess(distance) + target, 1e-9), 2.5), farthest),
            )
        return optimize.brentq(excess, inside, distance, xtol=TOLERANCE * distance)
    except SolverError:
        return None
