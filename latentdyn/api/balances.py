"""The fixed points of a model's field, and their stability."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import optimize, stats

from latentdyn.models.base import Model

Array = np.ndarray
STARTS, FARTHEST = 64, 5.0  # of the search, and in widths of the usual range from its middle
SAME, NUDGE = 1e-3, 1e-6  # in those widths
NEUTRAL = 1e-5  # the real part of an eigenvalue, relative to the usual rate, under which nothing is said to attract


def fixed_points(model: Model, field: Callable[[Array], Array]) -> pd.DataFrame:
    """As `LatentODE.fixed_points`, for a `field` from states (states, points) to slopes of that shape."""
    low, high = model.state_range()
    middle, width, size = (low + high) / 2, np.where(high > low, high - low, 1.0), len(low)

    def scaled(points: Array) -> Array:
        return np.nan_to_num(field((middle + width * points).T).T / width, nan=1e30, posinf=1e30, neginf=-1e30)

    def jacobian(point: Array) -> Array:
        return (scaled(point + NUDGE * np.eye(size)) - scaled(point - NUDGE * np.eye(size))).T / (2 * NUDGE)

    cloud = stats.qmc.Halton(size, scramble=False).random(STARTS) - 0.5
    starts = np.vstack([-middle / width, cloud, 2.5 * cloud[1 : STARTS // 2], 2 * FARTHEST * cloud[1 : STARTS // 4]])
    pace, found = np.median(np.abs(scaled(cloud)).max(1)), list[Array]()
    for start in starts if pace > 0 else ():
        point = optimize.root(lambda at: scaled(at[None])[0], start, jac=jacobian).x
        is_new = all(np.abs(point - other).max() > SAME for other in found)
        if is_new and np.abs(point).max() < FARTHEST and np.abs(scaled(point[None])).max() < 1e-8 * pace:
            found.append(point)
    found.sort(key=lambda point: tuple(point.round(6)))
    eigenvalues = [np.sort(np.linalg.eigvals(jacobian(point)))[::-1] for point in found]
    states = middle + width * np.reshape(found, (-1, size))
    table = pd.DataFrame(np.where(np.abs(states) < 1e-9 * width, 0.0, states), columns=list(model.state_names))
    stable = np.array([values.real.max() < -NEUTRAL * pace for values in eigenvalues], bool)
    return table.assign(stable=stable, eigenvalues=pd.Series(eigenvalues, dtype=object))
