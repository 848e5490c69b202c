"""The states at the starts of many segments in a row, by multiple shooting.

Solving one segment after another costs a call of the solver for each. Instead, a block of segments is solved as one
batch from guessed starts, and Newton's method moves the guesses until each segment ends where the next begins. For
linear equations one step does that. Where the steps fail, the blocks shrink, down to single segments.
"""

from collections.abc import Callable

import numpy as np

from latentdyn.compilation import compiled
from latentdyn.data import ragged
from latentdyn.errors import SolverError

Array = np.ndarray
Ends = Callable[[Array, Array], Array]
FEWEST_IN_BLOCK = 16  # segments of a series; fewer are solved one after another
SHOT_STATES = 3_000_000  # the most in one batch, which bounds the memory
SHOOTING_ITERATIONS = 8  # the most Newton steps that join the segments
SHOOTING_DIFFERENCE = 1e-5  # the step in a segment's start, for the Jacobian of its end


def chain(ends: Ends, states: Array, first: Array, needed: Array, tolerance: float) -> None:
    """Fill in `states` (variants, segments, size) for the `needed` (series,) segments after each series' `first`.

    `ends` takes segments (rows,) and the states (k variants, rows, size) at their starts to those at their ends.
    """
    variants, _, size = states.shape
    longest = max(SHOT_STATES // (variants * (size + 1) * size * max(np.count_nonzero(needed), 1)), 1)
    done = 0
    length = longest
    patience = 0
    while done < needed.max():
        live = needed > done
        count = min(length, int(needed.max()) - done)
        start = first[live] + done
        if count < FEWEST_IN_BLOCK:
            states[:, start + 1] = ends(start, states[:, start])
            done = done + 1
            patience = patience + 1
            length = 2 * FEWEST_IN_BLOCK if patience % (8 * FEWEST_IN_BLOCK) == 0 else length
        elif _converged(ends, states, start, np.minimum(needed[live] - done, count), tolerance):
            done = done + count
            length = min(2 * count, longest)
        else:
            length = count // 4


def _converged(ends: Ends, states: Array, start: Array, count: Array, tolerance: float) -> bool:
    """Try Newton's method on `count` (series,) segments from each `start`, whose state is known."""
    segment = ragged.ranges(start, start + count)
    variants, _, size = states.shape
    states[:, segment + 1] = states[:, np.repeat(start, count)]
    for _ in range(SHOOTING_ITERATIONS):
        guess = states[:, segment]
        following = states[:, segment + 1]
        perturbations = SHOOTING_DIFFERENCE * np.vstack([np.zeros(size), np.eye(size)])[:, None, None]
        try:
            reached = ends(segment, (guess + perturbations).reshape(-1, *guess.shape[1:])).reshape(
                size + 1, variants, -1, size
            )
        except SolverError:
            return False
        _update(segment, guess, reached, states)
        if not np.abs(states[:, segment + 1]).max() < 1e8:
            return False
        if (np.abs(reached[0] - following) <= 10 * tolerance * (1e-3 + np.abs(following))).all():
            return True
    return False


@compiled
def _update(segment: Array, guess: Array, reached: Array, states: Array) -> None:
    """Carry each start's correction through the linearised segments.

    `reached` holds the plain and the perturbed ends.
    """
    for variant in range(len(states)):
        for row in range(len(segment)):
            for i in range(states.shape[2]):
                end = reached[0, variant, row, i]
                for j in range(states.shape[2]):
                    derivative = (reached[1 + j, variant, row, i] - reached[0, variant, row, i]) / SHOOTING_DIFFERENCE
                    end += derivative * (states[variant, segment[row], j] - guess[variant, row, j])
                states[variant, segment[row] + 1, i] = end
