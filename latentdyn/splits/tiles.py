"""Splits that answer questions about any times, in chunks of bounded size.

A series longer than the encoder's window is read in half-overlapping tiles, counted back from its last
reading. A time is answered by the two tiles around it, cross-faded, so no curve jumps between tiles.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latentdyn.data.panel import Panel, Query
from latentdyn.data.plan import Plan
from latentdyn.splits.split import Kind, Points, Reach, Split, Windows
from latentdyn.training import workers

Array = np.ndarray
WINDOWS_PER_CHUNK = 128  # bounds the memory of a prediction
CELLS_PER_CHUNK = 600_000  # likewise; a cell counts once for each draw, and so does a step of the solver


class Answers(NamedTuple):
    """Each entry answers a `query` with some `weight`, from an `anchor` row in the tile of rows `start:stop`."""

    query: Array
    weight: Array
    start: Array
    stop: Array
    anchor: Array
    kind: Array

    def where(self, keep: Array | slice) -> "Answers":
        """Some of the entries."""
        return Answers(*(part[keep] for part in self))

    def from_first_rows(self) -> "Answers":
        """The same questions, answered by one solve from the first row of each tile."""
        behind = self.kind == Kind.BEHIND
        return self._replace(
            stop=np.where(self.kind == Kind.AHEAD, self.anchor + 1, self.stop),
            anchor=np.where(behind, self.anchor, self.start),
            kind=np.where(behind, Kind.BEHIND, Kind.THROUGH),
        )


@dataclass(frozen=True)
class Tiling:
    """The tiles of a panel, for a model with this plan and reach."""

    panel: Panel
    plan: Plan
    reach: Reach

    def from_both_sides(self, series: Array, time: Array) -> Answers:
        """Every reading of the series may be used."""
        panel = self.panel
        window = self.plan.window
        half = self.plan.window // 2
        first = panel.offsets[series]
        last = panel.offsets[series + 1]
        after = panel.first_after(series, time)
        left = np.maximum(after - 1, first)
        right = np.minimum(after, last - 1)
        gap = panel.time[right] - panel.time[left]
        share = (time - panel.time[left]) / np.where(gap > 0, gap, np.inf)
        behind = (after == first) | ((gap > self.reach.longest_gap) & (share > 0.5))
        earliest = np.ceil(np.maximum(last - first - window, 0) / half)
        position = np.clip((last - half - 1 - left - share) / half, 0, earliest)
        tile = np.concatenate([np.floor(position), np.floor(position) + 1]).astype(int)
        weight = 1 - np.abs(np.tile(position, 2) - tile)
        keep = np.flatnonzero(weight > 0)
        query = keep % len(time)
        stop = last[query] - half * tile[keep]
        start = np.maximum(first[query], stop - window)
        anchor = np.where(behind, right, left)[query].clip(start, stop - 1)
        kind = np.where(behind[query] | (panel.time[anchor] > time[query]), Kind.BEHIND, Kind.BETWEEN)
        return Answers(query, weight[keep], start, stop, anchor, kind)

    def from_earlier_rows(self, series: Array, time: Array, origin: Array) -> Answers:
        """Only readings up to each `origin` are used. A time with none, or none near, gets no answer."""
        panel = self.panel
        half = self.plan.window // 2
        first = panel.offsets[series]
        anchor = panel.first_after(series, origin) - 1
        query = np.flatnonzero((anchor >= first) & (time - panel.time[anchor] <= self.reach.longest_gap))
        first = first[query]
        anchor = anchor[query]
        start = first + np.maximum((anchor - first) // half - 1, 0) * half
        stop = np.minimum(start + self.plan.window, panel.offsets[series[query] + 1])
        return Answers(query, np.ones(len(query)), start, stop, anchor, np.full(len(query), Kind.AHEAD))

    def answers(self, query: Query) -> Answers:
        """The tiles and the anchors from which the queries are answered."""
        if query.origin is None:
            return self.from_both_sides(query.series, query.time)
        return self.from_earlier_rows(query.series, query.time, query.origin)

    def chunks(self, answers: Answers, time: Array, draws: int, steps: Array) -> Iterator[tuple[Answers, Split]]:
        """The answers in parts whose batches fit in memory with so many `draws`, each with its split.

        `steps` (answers,) holds the solver steps that each takes.
        """
        order = np.lexsort((answers.anchor, answers.stop, answers.start))
        answers = answers.where(order)
        steps = steps[order]
        channels = self.panel.values.shape[1]
        new_tile = (np.diff(answers.start, prepend=-1) != 0) | (np.diff(answers.stop, prepend=-1) != 0)
        tile = np.cumsum(new_tile)
        leg = np.cumsum(new_tile | (np.diff(answers.anchor, prepend=-1) != 0))
        low = 0
        capacity = max(CELLS_PER_CHUNK // draws, 64)
        while low < len(tile):
            # Every point of a long leg costs that leg's solve again in a later chunk, so more of them are taken.
            ahead = slice(
                low, low + max(capacity // (channels + 4), min(int(steps[low]), 8 * capacity // (channels + 4)), 1)
            )
            padded = (leg[ahead] - leg[low] + 1) * np.maximum.accumulate(steps[ahead])
            fits = ((padded <= capacity) & (tile[ahead] - tile[low] < WINDOWS_PER_CHUNK)) | (leg[ahead] == leg[low])
            chunk = slice(low, low + fits.sum())
            part = answers.where(chunk)
            _, heads, window = np.unique(tile[chunk], return_index=True, return_inverse=True)
            margins = self.reach.before, self.reach.after
            windows = Windows.spanning(self.panel, part.start[heads], part.stop[heads], *margins)
            yield (
                part,
                Split.asking(windows, Points(window, part.anchor - part.start, part.kind, time[part.query]), channels),
            )
            low = chunk.stop


def gather(chunks: Iterator[tuple[Answers, Split]], job: Callable[[Split], Array], out: Array) -> Array:
    """Add the weighted results (..., cells) of a `job` on each chunk's split to `out` (..., queries, columns)."""

    def answer(chunk: tuple[Answers, Split]) -> tuple[Array, Array]:
        part, split = chunk
        return part.query, job(split).reshape(*out.shape[:-2], len(part.query), out.shape[-1]) * part.weight[:, None]

    for query, result in workers.streamed(answer, chunks):
        first = np.zeros(len(query), bool)  # A query has one answer, or two from overlapping tiles.
        first[np.unique(query, return_index=True)[1]] = True
        for once in (first, ~first):
            out[..., query[once], :] += result[..., once, :]
    return out
