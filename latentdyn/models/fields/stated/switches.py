"""The times at which the user's equations change abruptly, as with `t > onset`. The solver must stop at each.

A solver at rest takes long steps and may miss a feed altogether. And unless each variant of the parameters stops at
its own onset, finite differences do not see that onset.
"""

from collections.abc import Callable

import numpy as np

Array = np.ndarray
FEWEST_SCAN_CELLS = 256  # into which a stretch is split, to look for switches
MOST_SCAN_CELLS = 4096  # likewise
MOST_SWITCHES = 256  # in one stretch
ABRUPT = 20.0  # times the usual change of the derivative from one cell to the next
HALVINGS = 48  # of a cell by bisection, which place a switch to about the precision of float64


def switches(derivative: Callable[[Array, Array], Array], start: Array, end: Array, gap: float) -> tuple[Array, Array]:
    """The times (rows, switches) just before and just after each switch, in order from `start` to `end` (rows,).

    `derivative` maps row numbers and times to derivatives (points, states) at a fixed state. A row with fewer switches
    than others has its `end` in their place. A smooth pulse has one on each flank.
    """
    rows = len(start)
    cells = int(np.clip(8 * np.abs(end - start).max() / gap, FEWEST_SCAN_CELLS, MOST_SCAN_CELLS))
    grid = np.linspace(start, end, cells + 1, axis=1)
    derivatives = np.nan_to_num(derivative(np.repeat(np.arange(rows), cells + 1), grid.ravel())).reshape(
        rows, cells + 1, -1
    )
    change = np.abs(np.diff(derivatives, axis=1))
    change *= change > ABRUPT * np.median(change, 1, keepdims=True) + 1e-12 * np.abs(derivatives).max(1, keepdims=True)
    size = np.pad(change.sum(2), ((0, 0), (1, 1)))
    peaks = (size[:, 1:-1] > size[:, :-2]) & (size[:, 1:-1] >= size[:, 2:])
    row, cell = np.nonzero(peaks & (peaks.cumsum(1) <= MOST_SWITCHES))
    left = grid[row, cell]
    right = grid[row, cell + 1]
    at_left = derivatives[row, cell]
    at_right = derivatives[row, cell + 1]
    for _ in range(HALVINGS if len(row) else 0):
        at_middle = derivative(row, middle := (left + right) / 2)
        early = np.abs(at_middle - at_left).sum(1) >= np.abs(at_right - at_middle).sum(1)
        left = np.where(early, left, middle)
        at_left = np.where(early[:, None], at_left, at_middle)
        right = np.where(early, middle, right)
        at_right = np.where(early[:, None], at_middle, at_right)
    place = peaks.cumsum(1)[row, cell] - 1
    before, after = np.tile(end[:, None], (2, 1, place.max(initial=-1) + 1))
    before[row, place] = left
    after[row, place] = right
    return before, after
