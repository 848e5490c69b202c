"""Scoring exact event times: a question about a bin becomes questions about its events and its integral."""

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.panel import Panel
from latentdyn.latent.cuts import Cut, Kind

NODES = 2  # per bin


def with_exact_times(cut: Cut, panel: Panel, width: float, rng: np.random.Generator) -> Cut:
    """`width` is a bin's, in model time. The nodes of ∫λ dt along the solved path are stratified and random.

    So the integral is unbiased, and a model cannot learn to dip its intensity at fixed nodes.
    """
    rows, asked = cut.windows.rows, []
    for channel, (offsets, times) in panel.events.items():
        cell = np.flatnonzero(cut.channel == channel)
        point = cut.point[cell]
        window, end = cut.window[point], cut.time[point]
        known_from = rows[window, np.where(cut.kind[point] == Kind.BETWEEN, 0, cut.anchor[point])]
        start = np.maximum(end - cut.extra[cell] * width, panel.time[known_from])
        series = cut.windows.series[window]
        low, high = (ragged.first_after(times, offsets[series], offsets[series + 1], at + 1e-6) for at in (start, end))
        nodes = start[:, None] + (end - start)[:, None] * (np.arange(NODES) + rng.random((len(cell), 1))) / NODES
        weights = np.repeat((end - start) / width / NODES, NODES)
        asked.append((np.repeat(cell, NODES), nodes.ravel(), 0 * weights, weights))
        at = times[ragged.ranges(low, high)]
        asked.append((np.repeat(cell, high - low), at, np.ones(len(at)), np.zeros(len(at))))
    cell, time, value, extra = map(np.concatenate, zip(*asked))
    window, anchor, kind = (part[cut.point[cell]] for part in (cut.window, cut.anchor, cut.kind))
    before = cut.windows.row_before(panel, window, time)
    points = window, np.where(kind == Kind.BETWEEN, before, anchor), kind, time
    cells = len(cut.time) + np.arange(len(time)), cut.channel[cell], value, extra, cut.row[cell]
    others = ~np.isin(cut.channel, list(panel.events))
    old = [*cut[1:5], *(part[others] for part in cut[5:])]
    return Cut(cut.windows, *map(np.append, old, (*points, *cells)))
