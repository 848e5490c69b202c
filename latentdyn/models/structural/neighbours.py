"""Features of a cell's neighbourhood in its own channel, from which the networks correct the structural model.

They are continuous in time, so that no curve jumps at a reading.
"""

import math

import numpy as np

from latentdyn.compilation import compiled
from latentdyn.models.structural.windows import Requests, Sequences

Array = np.ndarray
# The columns. The first three are offsets from the structural model's mean, and the first five are running statistics.
NEAREST, RECENT, OVERALL, RECENT_ERROR, OVERALL_ERROR, DISTANCE, RISE, INSIDE, TILT = range(9)
FEATURES = 9  # the number of those columns
RUNNING = 5  # the number of running statistics among them
LARGEST_DISTANCE = 3.0  # the cap on `DISTANCE`, which is half the log of the gaps to a reading
USUAL_ERROR = 0.6  # about the median size of a standard normal


def describe(
    sequences: Sequences, scores: Array, requests: Requests, mean: Array, std: Array, gap: float
) -> tuple[Array, Array]:
    """The features (cells, FEATURES), and whether each cell knows no reading of its channel at all.

    `scores` are the one-step errors of the `sequences`, `mean` and `std` (cells,) the structural model's distribution
    of a reading, and `gap` the usual time between rows.
    """
    _, rows, channels = sequences.value.shape
    window, channel, row = np.nonzero(~np.isnan(sequences.value).swapaxes(1, 2))
    track = window * channels + channel
    asked_track = requests.window * channels + requests.channel
    edges = np.searchsorted(track, np.arange(len(sequences.time) * channels + 1))
    left = np.searchsorted(track * rows + row, asked_track * rows + requests.last_row, "right") - 1
    right = left + (requests.smoothed & (left + 1 < edges[asked_track + 1]))
    unread = right < edges[asked_track]
    left = np.where(unread, -1, np.maximum(left, edges[asked_track]))
    running = np.empty((len(row), RUNNING))
    features = np.zeros((len(left), FEATURES), np.float32)
    _run(edges, sequences.value[window, row, channel].astype(float), scores[window, row, channel], running)
    _interpolate(sequences.time[window, row], running, left, right, requests.time, mean, std, gap, features)
    return features, unread


def distance_of(features: Array, gap: float) -> Array:
    """The time (cells,) from the channel's nearest reading, as far as the capped `DISTANCE` feature tells it."""
    return gap * np.expm1(2 * features[:, DISTANCE])


@compiled
def _run(edges: Array, value: Array, score: Array, running: Array) -> None:
    """Write the running statistics after each reading."""
    for track in range(len(edges) - 1):
        recent = 0.0
        overall = 0.0
        recent_error = USUAL_ERROR
        overall_error = USUAL_ERROR
        for n in range(edges[track], edges[track + 1]):
            tame = min(max(value[n], -8.0), 8.0)
            error = min(abs(score[n]), 4.0)
            share = 1 / (n - edges[track] + 1)
            recent += max(0.3, share) * (tame - recent)
            overall += max(0.02, share) * (tame - overall)
            if n > edges[track]:
                recent_error += 0.3 * (error - recent_error)
                overall_error += max(0.03, share) * (error - overall_error)
            running[n, NEAREST] = value[n]
            running[n, RECENT] = recent
            running[n, OVERALL] = overall
            running[n, RECENT_ERROR] = recent_error
            running[n, OVERALL_ERROR] = overall_error


@compiled
def _interpolate(
    when: Array,
    running: Array,
    lefts: Array,
    rights: Array,
    time: Array,
    mean: Array,
    std: Array,
    gap: float,
    out: Array,
) -> None:
    """Write each cell's features from the readings on its left and right, which are one reading in a forecast."""
    for cell in range(len(time)):
        left = lefts[cell]
        right = rights[cell]
        if left < 0:
            out[cell, DISTANCE] = LARGEST_DISTANCE
            continue
        distance = abs(time[cell] - when[left])
        width = when[right] - when[left]
        share = distance / width if width > 0 else 0.0
        for k in range(RUNNING):
            blend = running[left, k] + share * (running[right, k] - running[left, k])
            out[cell, k] = (blend - mean[cell]) / std[cell] if k <= OVERALL else math.log(blend / USUAL_ERROR + 0.05)
        rise = (running[right, NEAREST] - running[left, NEAREST]) / std[cell]
        inside = 4 * share * (1 - share)
        out[cell, DISTANCE] = min(0.5 * math.log1p(distance * (1 - share) / gap), LARGEST_DISTANCE)
        out[cell, RISE] = inside * math.log(abs(rise) + 0.03)
        out[cell, INSIDE] = inside
        out[cell, TILT] = inside * rise * (1 - 2 * share)
