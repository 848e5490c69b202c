"""Scoring exact event times: a question about a bin becomes questions about its events and its integral."""

import numpy as np

from latentdyn.cuts.cut import Cut, Kind, Points, Truth
from latentdyn.data import ragged
from latentdyn.data.panel import Observed, Panel

NODES = 2  # per bin


def with_exact_times(cut: Cut, panel: Panel, width: float, rng: np.random.Generator) -> Cut:
    """`width` is a bin's, in model time. The nodes of ∫λ dt along the solved path are stratified and random.

    So the integral is unbiased, and a model cannot learn to dip its intensity at fixed nodes.
    """
    truth = cut.scored()
    asked = []
    for channel, events in panel.events.items():
        cell = np.flatnonzero(cut.channel == channel)
        window, anchor, kind, end = (part[cut.point[cell]] for part in cut.points)
        known_from = panel.time[cut.windows.rows[window, np.where(kind == Kind.BETWEEN, 0, anchor)]]
        start = end - truth.observed.exposure[cell] * width
        start = np.where(kind == Kind.BEHIND, start, np.maximum(start, known_from))
        low, high = (events.first_after(cut.windows.series[window], at + 1e-6) for at in (start, end))
        nodes = start[:, None] + (end - start)[:, None] * (np.arange(NODES) + rng.random((len(cell), 1))) / NODES
        weights = np.repeat((end - start) / width / NODES, NODES)
        asked.append((np.repeat(cell, NODES), nodes.ravel(), 0 * weights, weights))
        at = events.time[ragged.ranges(low, high)]
        asked.append((np.repeat(cell, high - low), at, np.ones(len(at)), np.zeros(len(at))))
    cell, time, count, quadrature = map(np.concatenate, zip(*asked))
    window, anchor, kind, _ = (part[cut.point[cell]] for part in cut.points)
    anchor = np.where(kind == Kind.BETWEEN, cut.windows.row_before(panel, window, time), anchor)
    points = Points(*map(np.append, cut.points, Points(window, anchor, kind, time)))
    others = np.flatnonzero(~np.isin(cut.channel, list(panel.events)))
    exact = Observed.blank(np.ones(len(time)))._replace(value=count, quadrature=quadrature)
    observed = Observed(*map(np.append, truth.observed.where(others), exact))
    point = np.append(cut.point[others], len(cut.points.time) + np.arange(len(time)))
    old = np.append(others, cell)
    return Cut(cut.windows, points, point, cut.channel[old], Truth(truth.row[old], observed))
