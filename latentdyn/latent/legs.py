"""The legs of latent path that a cut needs, and the knots at which they are solved.

Knots are whole steps from the anchor, plus the drive's jumps. They never depend on what else is asked.
"""

from typing import NamedTuple

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.panel import Panel
from latentdyn.data.plan import STEP, Plan
from latentdyn.latent.cuts import Cut, Kind

Array = np.ndarray
LONGEST_GAP = 2000 * STEP  # a longer gap is not bridged: each side fades into the background


class Route(NamedTuple):
    """Per leg, longest first: `window`, `anchor`, `kind`, `closed` and `knots`. The rest is per point.

    `distance` is the time from the anchor; on a closed leg it falls to 0 again at the far end.
    `trust` falls from 1 to 0 where the latent path gives way to the background.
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


def route(cut: Cut, panel: Panel, plan: Plan) -> Route:
    # Points that share a window, an anchor and a kind share a leg.
    rows, width = cut.windows.rows, cut.windows.rows.shape[1]
    keys, leg = np.unique((cut.window * width + cut.anchor) * len(Kind) + cut.kind, return_inverse=True)
    place, kind = np.divmod(keys, len(Kind))
    window, anchor = np.divmod(place, width)
    start = panel.time[rows[window, anchor]]
    gap = (panel.time[rows[window, np.minimum(anchor + 1, width - 1)]] - start) * (kind == Kind.BETWEEN)
    closed = (gap > 0) & (gap <= LONGEST_GAP)

    # A closed leg runs to the next reading, and an open one to the first whole step past its last point.
    fades = ((kind == Kind.BEHIND) | (gap > LONGEST_GAP))[leg]
    lead = np.abs(cut.time - start[leg])
    reach = np.where(fades, np.minimum(lead, 2 * plan.lead), lead)
    trust = np.where(fades, (1 - (reach / (2 * plan.lead)) ** 2) ** 2, 1.0)
    progress = lead / np.where(closed, gap, np.inf)[leg]
    span = np.zeros(len(keys))
    np.maximum.at(span, leg, reach)
    span = np.where(closed, gap, STEP * (np.floor(span / STEP) + 1))

    # Longest first, which lets the compiled solver drop legs as they end.
    order = np.argsort(-np.ceil(span / STEP - 1e-3), kind="stable")
    window, anchor, kind, closed, start, span = (part[order] for part in (window, anchor, kind, closed, start, span))
    leg, sign = np.argsort(order)[leg], np.where(kind == Kind.BEHIND, -1.0, 1.0)
    offsets, counts = _offsets(panel, cut.windows.series[window], start, span, sign)
    knots = start[:, None] + sign[:, None] * offsets

    # The step of its leg that holds each point.
    first = leg * offsets.shape[1]
    after = ragged.first_after(offsets.ravel(), first + 1, first + counts[leg], reach)
    left, right = offsets.ravel()[after - 1], offsets.ravel()[after]
    step, fraction = after - 1 - first, (reach - left) / (right - left)
    return Route(window, anchor, kind, closed, knots, leg, step, fraction, progress, lead * (1 - progress), trust)


def _offsets(panel: Panel, series: Array, start: Array, span: Array, sign: Array) -> tuple[Array, Array]:
    """Times since the anchor (legs, steps + 1), padded by repeating the last, and each leg's steps."""
    offsets, jumps = panel.jumps
    low, high = (ragged.first_after(jumps, offsets[series], offsets[series + 1], at) for at in (start, start + span))
    high = np.where(sign > 0, high, low)
    table = np.empty((len(start), int((span / STEP + high - low).max()) + 2))
    counts = _merge(start, span, jumps, low, high, table)
    return np.ascontiguousarray(table[:, : counts.max() + 1]), counts


@ragged.compiled
def _merge(start: Array, span: Array, jumps: Array, low: Array, high: Array, table: Array) -> Array:
    counts, sliver = np.zeros(len(start), np.int64), 1e-3 * STEP
    for leg in range(len(start)):
        table[leg, 0], count, whole, jump = 0.0, 0, 1, low[leg]
        while True:
            knot = whole * STEP
            if jump < high[leg] and jumps[jump] - start[leg] < knot - sliver:
                knot, jump = jumps[jump] - start[leg], jump + 1
            else:
                whole += 1
            if knot > span[leg] - sliver / 2:
                break
            if knot > table[leg, count] + sliver:
                count += 1
                table[leg, count] = knot
        table[leg, count + 1 :], counts[leg] = span[leg], count + 1
    return counts
