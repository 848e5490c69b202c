"""The legs of latent path that a split needs, and the knots at which they are solved.

Knots are whole steps from the anchor, plus the drive's jumps. They never depend on what else is asked.
"""

from typing import NamedTuple

import numpy as np

from latentdyn.compilation import compiled
from latentdyn.data import ragged
from latentdyn.data.panel import Panel
from latentdyn.data.plan import Plan
from latentdyn.models.neural.design import Design
from latentdyn.splits.split import Kind, Split
from latentdyn.splits.tiles import Answers

Array = np.ndarray
SLIVER = 1e-3  # of a step; knots closer than this are one


class Route(NamedTuple):
    """The legs, longest first, and where each point lies on them.

    Attributes:
        window: (legs,) with the `anchor` in it, the `kind`, and whether the leg is `closed` by a later reading.
        knots: (legs, steps + 1) times, padded by repeating the last.
        leg: (points,) with the `step` of it and the `fraction` of that step.
        progress: (points,) from 0 to 1 along a closed leg, and 0 on an open one.
        distance: (points,) the time from the anchor; on a closed leg it falls to 0 again at the far end.
        trust: (points,) falls from 1 to 0 where the latent path gives way to the structural model.
    """

    window: Array
    anchor: Array
    kind: Array
    closed: Array
    knots: Array
    leg: Array
    step: Array
    fraction: Array
    progress: Array
    distance: Array
    trust: Array


def trusted_reach(design: Design, kind: Array, gap: Array) -> Array:
    """How far legs of each `kind` are trusted fully. `gap` is the time to the reading that would close them."""
    ahead = np.where((gap > 0) | (design.ahead is None), np.inf, design.ahead or 0.0)
    return np.where((kind == Kind.BEHIND) | (gap > design.reach.longest_gap), design.behind, ahead)


def find_route(split: Split, panel: Panel, plan: Plan, design: Design) -> Route:
    """Points that share a window, an anchor and a kind share a leg."""
    rows = split.windows.rows
    width = split.windows.rows.shape[1]
    points = split.points
    keys, leg = np.unique((points.window * width + points.anchor) * len(Kind) + points.kind, return_inverse=True)
    place, kind = np.divmod(keys, len(Kind))
    window, anchor = np.divmod(place, width)
    start = panel.time[rows[window, anchor]]
    gap = np.where(kind == Kind.BETWEEN, panel.time[rows[window, np.minimum(anchor + 1, width - 1)]] - start, 0)
    closed = (gap > 0) & (gap <= design.reach.longest_gap)

    # A closed leg runs to the next reading, and an open one to the first whole step past its last point.
    lead = np.abs(points.time - start[leg])
    trusted = trusted_reach(design, kind, gap)[leg]
    fading = design.fading * plan.lead
    reach = np.minimum(lead, trusted + fading)
    trust = (1 - ((reach - trusted).clip(min=0) / fading) ** 2) ** 2
    progress = lead / np.where(closed, gap, np.inf)[leg]
    span = np.zeros(len(keys))
    np.maximum.at(span, leg, reach)
    span = np.where(closed, gap, plan.step * (np.floor(span / plan.step) + 1))

    # Longest first, which lets the compiled solver drop legs as they end.
    order = np.argsort(-np.ceil(span / plan.step - SLIVER), kind="stable")
    window, anchor, kind, start = (part[order] for part in (window, anchor, kind, start))
    closed = closed[order]
    span = span[order]
    leg = np.argsort(order)[leg]
    sign = np.where(kind == Kind.BEHIND, -1.0, 1.0)
    offsets, counts = _offsets(panel, split.windows.series[window], start, span * sign, plan.step)
    knots = start[:, None] + sign[:, None] * offsets

    first = leg * offsets.shape[1]
    after = ragged.first_after(offsets.ravel(), first + 1, first + counts[leg], reach)
    left = offsets.ravel()[after - 1]
    right = offsets.ravel()[after]
    step = after - 1 - first
    fraction = (reach - left) / (right - left)
    return Route(window, anchor, kind, closed, knots, leg, step, fraction, progress, lead * (1 - progress), trust)


def _offsets(panel: Panel, series: Array, start: Array, span: Array, step: float) -> tuple[Array, Array]:
    """Times since the anchor (legs, steps + 1), padded by repeating the last, and each leg's steps.

    A negative `span` runs backward, and has no knots at the jumps.
    """
    low, high = (panel.jumps.first_after(series, at) for at in (start, start + span.clip(min=0)))
    table = np.empty((len(start), int((np.abs(span) / step + high - low).max()) + 2))
    counts = np.empty(len(start), np.int64)
    _merge(start, np.abs(span), step, panel.jumps.time, low, high, table, counts)
    return np.ascontiguousarray(table[:, : counts.max() + 1]), counts


@compiled
def _merge(
    start: Array, span: Array, step: float, jumps: Array, low: Array, high: Array, table: Array, counts: Array
) -> None:
    sliver = SLIVER * step
    for leg in range(len(start)):
        table[leg, 0], count, whole, jump = 0.0, 0, 1, low[leg]
        while True:
            knot = whole * step
            if jump < high[leg] and jumps[jump] - start[leg] < knot - sliver:
                knot = jumps[jump] - start[leg]
                jump = jump + 1
            else:
                whole += 1
            if knot > span[leg] - sliver / 2:
                break
            if knot > table[leg, count] + sliver:
                count += 1
                table[leg, count] = knot
        counts[leg] = count + 1
        for rest in range(count + 1, table.shape[1]):
            table[leg, rest] = span[leg]


def steps_needed(answers: Answers, time: Array, panel: Panel, plan: Plan, design: Design) -> Array:
    """The solver steps that each answer takes, without those that the drive's jumps add."""
    start = panel.time[answers.anchor]
    following = panel.time[np.minimum(answers.anchor + 1, answers.stop - 1)]
    gap = np.where(answers.kind == Kind.BETWEEN, following - start, 0)
    farthest = trusted_reach(design, answers.kind, gap) + design.fading * plan.lead
    return 1 + np.minimum(farthest, np.maximum(gap, np.abs(time[answers.query] - start))) / plan.step
