"""Arithmetic on series stored end to end, where `offsets[s]:offsets[s + 1]` are the rows of series s."""

import numpy as np

from latentdyn.compilation import compiled


def owners(offsets: np.ndarray) -> np.ndarray:
    """The series of each row."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def offsets_of(series: np.ndarray, count: int) -> np.ndarray:
    """The inverse of `owners`."""
    return np.concatenate([[0], np.cumsum(np.bincount(series, minlength=count))])


def ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """All of `range(start, stop)`, end to end."""
    sizes = stops - starts
    return np.arange(sizes.sum()) + np.repeat(starts - np.cumsum(sizes) + sizes, sizes)


def first_after(times: np.ndarray, starts: np.ndarray, stops: np.ndarray, at: np.ndarray) -> np.ndarray:
    """For each query, the first row in its `start:stop` that is later than `at`, or else `stop`."""
    rows = np.empty(len(at), np.int64)
    _search(times, starts, stops, at, rows)
    return rows


@compiled
def _search(times: np.ndarray, starts: np.ndarray, stops: np.ndarray, at: np.ndarray, rows: np.ndarray) -> None:
    for q in range(len(at)):
        low = starts[q]
        high = stops[q]
        while low < high:
            middle = (low + high) // 2
            if times[middle] <= at[q]:
                low = middle + 1
            else:
                high = middle
        rows[q] = low
