"""The background's estimate for many cells of many windows, with a description of each cell's neighbours."""

import math

import numpy as np

from latentdyn.background import kalman, seasons
from latentdyn.data.ragged import compiled

Array = np.ndarray
LOCAL = 12  # columns per cell: mean, noise-free variance, season, and those of `_describe`


@compiled
def condition(
    blocks: Array,
    nuggets: Array,
    shapes: Array,
    periods: Array,
    gap: float,
    time: Array,
    values: Array,
    noise: Array,
    length: Array,
    edges: Array,
    at: Array,
    anchor: Array,
    smooth: Array,
) -> tuple[Array, Array]:
    """Per cell the `LOCAL` columns, and per reading of the windows its standardised one-step error.

    `values` and `noise` are (windows, rows, channels). Cells come sorted, and `edges` parts them by window
    and channel. A cell uses rows up to its `anchor`, or all rows where `smooth`.
    """
    windows, rows, channels = values.shape
    size = 2 * blocks.shape[1]
    cells, surprises = np.zeros((len(at), LOCAL)), np.zeros(values.shape, np.float32)
    states = np.empty((rows, size + 2, size))
    later = np.empty((rows, size + 1, size))
    errors = np.empty((rows, 4))
    when = np.empty(rows)
    value = np.empty(rows)
    variance = np.empty(rows)
    place = np.empty(rows, np.int64)
    for w in range(windows):
        for c in range(channels):
            count, a, b = 0, edges[w * channels + c], edges[w * channels + c + 1]
            for row in range(length[w]):
                if not math.isnan(values[w, row, c]):
                    when[count], value[count], place[count] = time[w, row], values[w, row, c], row
                    variance[count] = nuggets[c] + (noise[w, row, c] if noise.size else 0.0)
                    count += 1
            rest = value[:count] - seasons.at_times(shapes[c], periods, when[:count])
            kalman.sweep(blocks[c], when[:count], rest, variance[:count], states, errors)
            for n in range(count):
                surprises[w, place[n], c] = errors[n, 0] / math.sqrt(errors[n, 1])
            if a == b:
                continue
            last, any_smooth = np.empty(b - a, np.int64), False
            for q in range(a, b):
                last[q - a] = _count_up_to(place, count, anchor[q]) - 1
                any_smooth = any_smooth or smooth[q]
            if any_smooth:
                kalman.sweep_back(blocks[c], when[:count], states, errors, later)
            kalman.estimate(blocks[c], when[:count], states, errors, later, at[a:b], last, smooth[a:b], cells[a:b])
            season = seasons.at_times(shapes[c], periods, at[a:b])
            for q in range(a, b):
                cells[q, 0], cells[q, 2] = cells[q, 0] + season[q - a], season[q - a]
            _describe(when[:count], value, errors, gap, nuggets[c], at[a:b], last, smooth[a:b], cells[a:b])
    return cells, surprises


@kalman.inline
def _count_up_to(place: Array, count: int, row: int) -> int:
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        if place[middle] <= row:
            low = middle + 1
        else:
            high = middle
    return low


@compiled
def _running(value: Array, errors: Array, count: int) -> Array:
    """After each reading: itself, a recent and an overall mean, and the recent and overall size of errors."""
    summary = np.empty((count, 5))
    recent, overall, rough, roughness = 0.0, 0.0, 0.6, 0.6
    for n in range(count):
        tame = min(max(value[n], -8.0), 8.0)
        z = min(abs(errors[n, 0]) / math.sqrt(errors[n, 1]), 4.0)
        recent += max(0.3, 1 / (n + 1)) * (tame - recent)
        overall += max(0.02, 1 / (n + 1)) * (tame - overall)
        if n:
            rough += 0.3 * (z - rough)
            roughness += max(0.03, 1 / (n + 1)) * (z - roughness)
        summary[n, 0] = value[n]
        summary[n, 1] = recent
        summary[n, 2] = overall
        summary[n, 3] = rough
        summary[n, 4] = roughness
    return summary


@compiled
def _describe(
    when: Array,
    value: Array,
    errors: Array,
    gap: float,
    nugget: float,
    at: Array,
    last: Array,
    smooth: Array,
    out: Array,
) -> None:
    """Features that are continuous in time, so that no curve jumps at a reading."""
    summary = _running(value, errors, len(when))
    for q in range(len(at)):
        left = last[q]
        right = left + 1 if smooth[q] and left + 1 < len(when) else left
        if right < 0:
            out[q, 8] = 3.0
            continue
        left = max(left, 0)
        distance, width = abs(at[q] - when[left]), when[right] - when[left]
        share = distance / width if width > 0 else 0.0
        distance, sd = distance * (1 - share), math.sqrt(out[q, 1] + nugget)
        for k in range(5):
            blend = summary[left, k] + share * (summary[right, k] - summary[left, k])
            out[q, 3 + k] = (blend - out[q, 0]) / sd if k < 3 else math.log(blend / 0.6 + 0.05)
        rise, inside = (value[right] - value[left]) / sd, 4 * share * (1 - share)
        out[q, 8] = min(0.5 * math.log1p(distance / gap), 3.0)
        out[q, 9] = inside * math.log(abs(rise) + 0.03)
        out[q, 10], out[q, 11] = inside, inside * rise * (1 - 2 * share)
