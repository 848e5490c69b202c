"""Scoring exact event times: a question about a bin becomes questions about its events and its integral."""

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.panel import Observed, Panel
from latentdyn.splits.split import Kind, Points, Split, Truth

BIN_QUADRATURE_NODES = 2  # for the integral of the intensity over each bin


def with_exact_times(split: Split, panel: Panel, width: float, rng: np.random.Generator) -> Split:
    """`width` is a bin's, in model time. The nodes of ∫λ dt along the solved path are stratified and random.

    So the integral is unbiased, and a model cannot learn to dip its intensity at fixed nodes.
    """
    truth = split.scored()
    asked = []
    for channel, events in panel.events.items():
        cell = np.flatnonzero(split.channel == channel)
        window, anchor, kind, end = (part[split.point[cell]] for part in split.points)
        known_from = panel.time[split.windows.rows[window, np.where(kind == Kind.BETWEEN, 0, anchor)]]
        start = end - truth.observed.exposure[cell] * width
        start = np.where(kind == Kind.BEHIND, start, np.maximum(start, known_from))
        low, high = (events.first_after(split.windows.series[window], at + 1e-6) for at in (start, end))
        nodes = (
            start[:, None]
            + (end - start)[:, None]
            * (np.arange(BIN_QUADRATURE_NODES) + rng.random((len(cell), 1)))
            / BIN_QUADRATURE_NODES
        )
        weights = np.repeat((end - start) / width / BIN_QUADRATURE_NODES, BIN_QUADRATURE_NODES)
        asked.append((np.repeat(cell, BIN_QUADRATURE_NODES), nodes.ravel(), 0 * weights, weights))
        at = events.time[ragged.ranges(low, high)]
        asked.append((np.repeat(cell, high - low), at, np.ones(len(at)), np.zeros(len(at))))
    cell, time, count, quadrature = map(np.concatenate, zip(*asked))
    window, anchor, kind, _ = (part[split.point[cell]] for part in split.points)
    anchor = np.where(kind == Kind.BETWEEN, split.windows.row_before(panel, window, time), anchor)
    points = Points(*map(np.append, split.points, Points(window, anchor, kind, time)))
    others = np.flatnonzero(~np.isin(split.channel, list(panel.events)))
    exact = Observed.blank(np.ones(len(time)))._replace(value=count, quadrature=quadrature)
    observed = Observed(*map(np.append, truth.observed.where(others), exact))
    point = np.append(split.point[others], len(split.points.time) + np.arange(len(time)))
    old = np.append(others, cell)
    return Split(split.windows, points, point, split.channel[old], Truth(truth.row[old], observed))
