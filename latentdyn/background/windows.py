"""Each channel's own process, for many cells of many windows, with a description of each cell's neighbours."""

import math
from typing import NamedTuple

import numpy as np

from latentdyn.background import kalman
from latentdyn.compilation import compiled, inner

Array = np.ndarray
# The columns that describe a cell's neighbourhood. The first three are offsets from the process's mean.
NEAREST, RECENT, OVERALL, RECENT_ERROR, OVERALL_ERROR, DISTANCE, RISE, INSIDE, TILT = range(9)
NEIGHBOURHOOD, RUNNING = 9, 5  # The first five are running statistics of the readings.
FARTHEST = 3.0  # the cap on `DISTANCE`, which is half the log of the gaps to a reading
USUAL_ERROR = 0.6  # about the median size of a standard normal


class Sequences(NamedTuple):
    """Windows of readings, of which the first `length` (windows,) rows count. `time` is (windows, rows).

    The rest is (windows, rows, channels): the `value` or NaN; the `residual` of it, or of its limit, from the seasonal
    shape; its `censoring`; and the variance of its error bar as `noise`.
    """

    time: Array
    length: Array
    value: Array
    residual: Array
    censoring: Array
    noise: Array


class Cells(NamedTuple):
    """Each field is (cells,). A cell uses the rows of its window up to `last`, or all of them where `smooth`."""

    window: Array
    channel: Array
    time: Array
    last: Array
    smooth: Array


class _Room(NamedTuple):
    """For one channel of one window: its readings' time, value, residual and noise as `columns` (4, rows), their
    `censoring`, how many come `before` each row, and their `running` statistics (rows, 5).
    """

    columns: Array
    censoring: Array
    before: Array
    running: Array


def condition(
    blocks: Array, nuggets: Array, gap: float, sequences: Sequences, cells: Cells, season: Array
) -> tuple[Array, Array, Array, Array]:
    """Per cell the mean, the noise-free variance and the neighbourhood; per reading its standardised one-step error.

    `blocks` is (channels, blocks, 4), `gap` the usual time between rows, and `season` the seasonal shape per cell.
    """
    windows, rows, channels = sequences.value.shape
    key = cells.window * channels + cells.channel
    order, back = np.argsort(key, kind="stable"), np.empty(len(key), int)
    back[order], edges = np.arange(len(key)), np.append(0, np.bincount(key, minlength=windows * channels).cumsum())
    mean, variance = np.zeros((2, len(key)))
    near, scores = np.zeros((len(key), NEIGHBOURHOOD)), np.zeros(sequences.value.shape, np.float32)
    queries = kalman.Queries(cells.time[order], cells.last[order], cells.smooth[order])
    found = kalman.Filtered.allocate(rows, blocks.shape[1])
    room = _Room(np.empty((4, rows)), np.empty(rows, np.int8), np.zeros(rows + 1, int), np.empty((rows, RUNNING)))
    given = blocks, nuggets, gap, sequences, edges, queries, season[order]
    _condition(*given, found, room, mean, variance, near, scores)
    return mean[back], variance[back], near[back], scores


@compiled
def _condition(
    blocks: Array,
    nuggets: Array,
    gap: float,
    sequences: Sequences,
    edges: Array,
    queries: kalman.Queries,
    season: Array,
    found: kalman.Filtered,
    room: _Room,
    mean: Array,
    variance: Array,
    near: Array,
    scores: Array,
) -> None:
    """`edges` parts the sorted queries by window and channel. Their `last` rows are turned into readings in place."""
    windows, _, channels = sequences.value.shape
    when, value, residual, noise = room.columns[0], room.columns[1], room.columns[2], room.columns[3]
    side, before = room.censoring, room.before
    for w in range(windows):
        for c in range(channels):
            count, a, b, any_smooth = 0, edges[w * channels + c], edges[w * channels + c + 1], False
            for row in range(sequences.length[w]):
                if not math.isnan(sequences.value[w, row, c]):
                    when[count], value[count] = sequences.time[w, row], sequences.value[w, row, c]
                    residual[count], side[count] = sequences.residual[w, row, c], sequences.censoring[w, row, c]
                    noise[count] = nuggets[c] + sequences.noise[w, row, c]
                    count += 1
                before[row + 1] = count
            readings = kalman.Readings(when[:count], residual[:count], noise[:count], side[:count])
            kalman.filter_readings(blocks[c], readings, found)
            for row in range(sequences.length[w]):
                if before[row + 1] > before[row]:
                    scores[w, row, c] = found.score[before[row]]
            if a == b:
                continue
            for q in range(a, b):
                queries.last[q], any_smooth = before[queries.last[q] + 1] - 1, any_smooth or queries.smooth[q]
            if any_smooth:
                kalman.smooth(blocks[c], readings.time, found)
            own = kalman.Queries(queries.time[a:b], queries.last[a:b], queries.smooth[a:b])
            means, variances = mean[a:b], variance[a:b]
            kalman.estimate(blocks[c], readings.time, found, own, means, variances)
            for q in range(a, b):
                mean[q] += season[q]
            _describe(
                readings.time, value, found.score, gap, nuggets[c], own, means, variances, room.running, near[a:b]
            )


@inner
def _describe(
    when: Array,
    value: Array,
    score: Array,
    gap: float,
    nugget: float,
    queries: kalman.Queries,
    mean: Array,
    variance: Array,
    running: Array,
    near: Array,
) -> None:
    """Write features that are continuous in time, so that no curve jumps at a reading."""
    recent, overall, recent_error, overall_error = 0.0, 0.0, USUAL_ERROR, USUAL_ERROR
    for n in range(len(when)):
        tame, error = min(max(value[n], -8.0), 8.0), min(abs(score[n]), 4.0)
        recent += max(0.3, 1 / (n + 1)) * (tame - recent)
        overall += max(0.02, 1 / (n + 1)) * (tame - overall)
        if n:
            recent_error += 0.3 * (error - recent_error)
            overall_error += max(0.03, 1 / (n + 1)) * (error - overall_error)
        running[n, NEAREST], running[n, RECENT], running[n, OVERALL] = value[n], recent, overall
        running[n, RECENT_ERROR], running[n, OVERALL_ERROR] = recent_error, overall_error
    for q in range(len(mean)):
        left = queries.last[q]
        right = left + 1 if queries.smooth[q] and left + 1 < len(when) else left
        if right < 0:
            near[q, DISTANCE] = FARTHEST
            continue
        left = max(left, 0)
        distance, width = abs(queries.time[q] - when[left]), when[right] - when[left]
        share = distance / width if width > 0 else 0.0
        distance, sd = distance * (1 - share), math.sqrt(variance[q] + nugget)
        for k in range(RUNNING):
            blend = running[left, k] + share * (running[right, k] - running[left, k])
            near[q, k] = (blend - mean[q]) / sd if k <= OVERALL else math.log(blend / USUAL_ERROR + 0.05)
        rise, inside = (value[right] - value[left]) / sd, 4 * share * (1 - share)
        near[q, DISTANCE] = min(0.5 * math.log1p(distance / gap), FARTHEST)
        near[q, RISE], near[q, INSIDE] = inside * math.log(abs(rise) + 0.03), inside
        near[q, TILT] = inside * rise * (1 - 2 * share)
