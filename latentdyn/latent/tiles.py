"""Cuts that answer questions about any times, in chunks of bounded size.

A series longer than the encoder's window is read in half-overlapping tiles, counted back from its last
reading. A time is answered by the two tiles around it, cross-faded, so no curve jumps between tiles.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from latentdyn.data.panel import Panel
from latentdyn.data.plan import STEP, Plan
from latentdyn.latent.cuts import Cut, Kind, Windows
from latentdyn.latent.legs import LONGEST_GAP

Array = np.ndarray
MOST_WINDOWS, MOST_CELLS = 128, 600_000  # per chunk; cells count once per draw, and so do solver steps
WARM_UP = 3  # windows


class Answers(NamedTuple):
    """Each entry answers a `query` with some `weight`, from an `anchor` row in the tile `start:stop`."""

    query: Array
    weight: Array
    start: Array
    stop: Array
    anchor: Array
    kind: Array


def from_both_sides(panel: Panel, plan: Plan, series: Array, time: Array) -> Answers:
    """Every reading of the series may be used."""
    first = panel.offsets[series]
    last = panel.offsets[series + 1]
    half = plan.window // 2
    after = panel.first_after(series, time)
    left, right = np.maximum(after - 1, first), np.minimum(after, last - 1)
    gap = panel.time[right] - panel.time[left]
    share = (time - panel.time[left]) / np.where(gap > 0, gap, np.inf)
    behind = (after == first) | ((gap > LONGEST_GAP) & (share > 0.5))
    earliest = np.ceil(np.maximum(last - first - plan.window, 0) / half)
    position = np.clip((last - half - 1 - left - share) / half, 0, earliest)
    tile = np.concatenate([np.floor(position), np.floor(position) + 1]).astype(int)
    weight = 1 - np.abs(np.tile(position, 2) - tile)
    keep = np.flatnonzero(weight > 0)
    query = keep % len(time)
    stop = last[query] - half * tile[keep]
    start = np.maximum(first[query], stop - plan.window)
    anchor = np.where(behind, right, left)[query].clip(start, stop - 1)
    kind = np.where(behind[query] | (panel.time[anchor] > time[query]), Kind.BEHIND, Kind.BETWEEN)
    return Answers(query, weight[keep], start, stop, anchor, kind)


def from_earlier_rows(panel: Panel, plan: Plan, series: Array, time: Array) -> Answers:
    """Only readings strictly before each time are used. A time with none, or none near, gets no answer."""
    first, half = panel.offsets[series], plan.window // 2
    anchor = panel.first_after(series, np.nextafter(time, -np.inf)) - 1
    query = np.flatnonzero((anchor >= first) & (time - panel.time[anchor] <= LONGEST_GAP))
    first, anchor = first[query], anchor[query]
    start = first + np.maximum((anchor - first) // half - 1, 0) * half
    stop = np.minimum(start + plan.window, panel.offsets[series[query] + 1])
    return Answers(query, np.ones(len(query)), start, stop, anchor, np.full(len(query), Kind.AHEAD))


def from_first_rows(answers: Answers) -> Answers:
    """The same questions for a model of the paper's kind, which always solves from the start of a tile."""
    stop = np.where(answers.kind == Kind.AHEAD, answers.anchor + 1, answers.stop)
    behind = answers.kind == Kind.BEHIND
    anchor = np.where(behind, answers.anchor, answers.start)
    kind = np.where(behind, Kind.BEHIND, Kind.THROUGH)
    return answers._replace(stop=stop, anchor=anchor, kind=kind)


def steps_needed(panel: Panel, plan: Plan, answers: Answers, time: Array) -> Array:
    """The solver steps that each answer takes, without those that the drive's jumps add."""
    start = panel.time[answers.anchor]
    following = panel.time[np.minimum(answers.anchor + 1, answers.stop - 1)]
    gap = (following - start) * (answers.kind == Kind.BETWEEN)
    fades = (answers.kind == Kind.BEHIND) | (gap > LONGEST_GAP)
    return 1 + np.where(fades, 2 * plan.lead, np.maximum(gap, time[answers.query] - start)) / STEP


def chunks(panel: Panel, plan: Plan, answers: Answers, time: Array, draws: int) -> Iterator[tuple[Answers, Cut]]:
    order = np.lexsort((answers.anchor, answers.stop, answers.start))
    answers = Answers(*(part[order] for part in answers))
    steps, channels = steps_needed(panel, plan, answers, time), panel.values.shape[1]
    new_tile = (np.diff(answers.start, prepend=-1) != 0) | (np.diff(answers.stop, prepend=-1) != 0)
    tile = np.cumsum(new_tile)
    leg = np.cumsum(new_tile | (np.diff(answers.anchor, prepend=-1) != 0))
    low, room = 0, max(MOST_CELLS // draws, 64)
    while low < len(tile):
        ahead = slice(low, low + max(room // (channels + 4), 1))
        padded = (leg[ahead] - leg[low] + 1) * np.maximum.accumulate(steps[ahead])
        fits = ((padded <= room) & (tile[ahead] - tile[low] < MOST_WINDOWS)) | (leg[ahead] == leg[low])
        part = Answers(*(field[low : low + fits.sum()] for field in answers))
        _, heads, window = np.unique(tile[low : low + fits.sum()], return_index=True, return_inverse=True)
        start, stop = part.start[heads], part.stop[heads]
        windows = Windows.spanning(panel, panel.series[start], start, stop, WARM_UP * plan.window)
        yield (part, Cut.asking(windows, window, part.anchor - part.start, part.kind, time[part.query], channels))
        low += len(window)
