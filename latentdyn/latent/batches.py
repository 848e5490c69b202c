"""From a cut of a panel to the tensors that a `LatentModel` takes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from latentdyn.background.process import Background
from latentdyn.data import ragged
from latentdyn.data.panel import Panel, Schema
from latentdyn.latent.cuts import Cut, Kind, Windows
from latentdyn.latent.legs import Route, route
from latentdyn.nn.batch import Batch, Cells, Legs, Points, Rows
from latentdyn.solve.knots import Places

Array = np.ndarray
KL_SHARE = 0.25  # a leg is scored on a sample of its readings, so it pays a share of its KL term
GAP_SHARE = 0.5  # of the forecast cells' weight in the loss, which the far fewer gap cells may have


class Assembled(NamedTuple):
    """A batch with what it was made from. `local` is the background's, per cell, or None if it was not run."""

    batch: Batch
    cut: Cut
    route: Route
    local: Array | None


class _Nodes(NamedTuple):
    """The rows at which a state is inferred: the start of every leg, then the end of every closed one.

    Each has a `window`, an `anchor` in it and its `owner` leg. `end` and `informed` are as in `Legs` and `Batch`.
    """

    window: Array
    anchor: Array
    owner: Array
    end: Array
    informed: Array

    @classmethod
    def of(cls, way: Route, windows: Windows) -> "_Nodes":
        legs, closed = np.arange(len(way.window)), np.flatnonzero(way.closed)
        owner, end = np.append(legs, closed), legs.copy()
        end[closed] = len(legs) + np.arange(len(closed))
        window, anchor = way.window[owner], np.append(way.anchor, way.anchor[closed] + 1)
        informed = np.flatnonzero((way.kind[owner] != Kind.AHEAD) & (anchor < windows.length[window] - 1))
        return cls(window, anchor, owner, end, informed)


def row_size(schema: Schema, hybrid: bool) -> int:
    """Features per row for the encoders."""
    return (3 if hybrid else 2) * len(schema.channels) + schema.context_size + len(schema.drive.scale)


@dataclass(frozen=True)
class Assembler:
    """`hybrid` says whether the model reads the background. Tensors are made like `like`."""

    schema: Schema
    background: Background
    hybrid: bool
    panel: Panel
    like: Tensor

    def __call__(self, cut: Cut, with_background: bool = False) -> Assembled:
        windows, way = cut.windows, route(cut, self.panel, self.schema.plan)
        values = self.panel.values[windows.rows]
        if windows.hidden is not None:
            values[windows.hidden] = np.nan
        local, surprises = self._background(cut, values) if self.hybrid or with_background else (None, values)
        nodes = _Nodes.of(way, windows)
        before, after = self._rows(windows, values, surprises if self.hybrid else values[..., :0], nodes)
        weight = _cell_weights(cut)
        legs = self._legs(windows, way, nodes, _kl_shares(cut, way, weight))
        points, cells = self._points(cut, way), self._cells(cut, way, local, weight)
        return Assembled(Batch(before, after, self._tensor(nodes.informed), legs, points, cells), cut, way, local)

    def _tensor(self, array: Array) -> Tensor:
        dtype = self.like.dtype if array.dtype.kind == "f" else torch.int64
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.like.device, dtype, non_blocking=True)

    def _warmed_up(self, windows: Windows, values: Array) -> tuple[Array, Array, Array | None, Array]:
        """Time, values, extras and length of the windows, with room in front for the longest warm-up."""
        rows, room = windows.rows, int(windows.warm_up.max())
        if room:
            before = np.arange(-room, 0)
            early = np.maximum(rows[:, :1] + before, 0)
            wanted = (before >= -windows.warm_up[:, None])[..., None]
            values = np.concatenate([np.where(wanted, self.panel.values[early], np.nan), values], 1)
            rows = np.concatenate([early, rows], 1)
        extras = None if self.panel.extras is None else self.panel.extras[rows]
        return self.panel.time[rows], values, extras, windows.length + room

    def _background(self, cut: Cut, values: Array) -> tuple[Array, Array]:
        """Its columns per cell, and its standardised one-step error per reading."""
        room = int(cut.windows.warm_up.max())
        last = cut.anchor
        if (cut.kind >= Kind.BEHIND).any():
            last = np.where(cut.kind >= Kind.BEHIND, cut.windows.row_before(self.panel, cut.window, cut.time), last)
        window, *asked = (part[cut.point] for part in (cut.window, cut.time, last + room, cut.kind != Kind.AHEAD))
        readings = self._warmed_up(cut.windows, values)
        local, surprises = self.background.condition(self.schema, readings, (window, cut.channel, *asked))
        return local, surprises[:, room:]

    def _rows(self, windows: Windows, values: Array, surprises: Array, nodes: _Nodes) -> tuple[Rows, Rows]:
        """For the encoder that reads forward, and for the one that reads the informed nodes' windows backward."""
        count, width = windows.rows.shape
        time = self.panel.time[windows.rows]
        context = self.schema.context(self.panel, np.repeat(windows.series, width), time.ravel())
        knots = np.concatenate([time[:, :1], time], 1)
        gaps = np.diff(knots)
        pushes = self.schema.drive.apply(self.panel.drive.averages(windows.series, knots)) * gaps[..., None]
        parts = [2 * np.tanh(surprises / 2), context.reshape(count, width, -1), np.arcsinh(pushes)]
        other, gaps = np.concatenate(parts, 2, dtype=np.float32), gaps.clip(max=1e4)
        features = _features(values, other, np.arange(count), windows.length, False)
        before = Rows(*map(self._tensor, (features, gaps, nodes.window * width + nodes.anchor)))

        needed, among = np.unique(nodes.window[nodes.informed], return_inverse=True)
        length = windows.length[needed]
        features = _features(values, other, needed, windows.length, True)
        flipped = gaps[needed[:, None], (length[:, None] - np.arange(width)).clip(min=0) % length[:, None]]
        wanted = among * width + length[among] - 1 - nodes.anchor[nodes.informed]
        return before, Rows(*map(self._tensor, (features, flipped, wanted)))

    def _legs(self, windows: Windows, way: Route, nodes: _Nodes, shares: Array) -> Legs:
        series = windows.series[way.window]
        drive = self.schema.drive.apply(self.panel.drive.averages(series, way.knots))
        static = np.repeat(self.panel.static[series, None], drive.shape[1], 1)
        knots = torch.as_tensor(way.knots, device=self.like.device)  # times stay float64
        return Legs(knots, *map(self._tensor, (np.concatenate([drive, static], 2), nodes.end, nodes.owner, shares)))

    def _points(self, cut: Cut, way: Route) -> Points:
        context = self.schema.context(self.panel, cut.windows.series[cut.window], cut.time)
        places = Places(*map(self._tensor, (way.leg, way.step, way.fraction)))
        return Points(places, self._tensor(way.progress), self._tensor(context))

    def _cells(self, cut: Cut, way: Route, local: Array | None, weight: Array) -> Cells:
        plan = self.schema.plan
        distance = np.minimum(way.distance, plan.lead) * (cut.kind != Kind.THROUGH)
        near = np.log1p(distance / plan.gap) / math.log1p(plan.lead / plan.gap)
        lead = np.stack([distance / plan.lead, near, 1 - np.exp(-distance / plan.gap)], 1, dtype=np.float32)
        described = np.empty((len(cut.point), 0), np.float32)
        if self.hybrid and local is not None:
            described = local.clip(-4, 4).astype(np.float32)
            described[:, 0] = local[:, 0]
            described[:, 1] = np.sqrt(local[:, 1] + self.background.nuggets[cut.channel])
        truth = cut.value.astype(float), cut.extra.astype(float)
        return Cells(*map(self._tensor, (cut.point, cut.channel, lead[cut.point], described, *truth, weight)))


def _cell_weights(cut: Cut) -> Array:
    in_gap = cut.kind[cut.point] == Kind.BETWEEN
    boost = np.clip(GAP_SHARE * (~in_gap).sum() / max(in_gap.sum(), 1), 1, 4)
    return np.where(in_gap, boost, 1.0)


def _kl_shares(cut: Cut, way: Route, weight: Array) -> Array:
    """The share of its KL term that each leg pays: legs in gaps, which have few cells, pay less."""
    load = np.bincount(way.leg[cut.point], weight, len(way.kind))
    ahead = way.kind != Kind.BETWEEN
    shares = np.where(ahead, 1.0, np.minimum(load / (load[ahead].mean() if ahead.any() else 1), 1))
    return shares * np.where(way.kind == Kind.THROUGH, 1, KL_SHARE)


@ragged.compiled
def _features(values: Array, other: Array, windows: Array, length: Array, backward: bool) -> Array:
    """Per row: each channel's latest value, softly limited to ±8, its mask, and the `other` features."""
    channels = values.shape[2]
    out = np.zeros((len(windows), values.shape[1], 2 * channels + other.shape[2]), np.float32)
    for k, w in enumerate(windows):
        for step in range(length[w]):
            row = length[w] - 1 - step if backward else step
            for c in range(channels):
                value = values[w, row, c]
                if not math.isnan(value):
                    out[k, step, c] = value / math.sqrt(1 + value * value / 64)
                    out[k, step, channels + c] = 1
                elif step:
                    out[k, step, c] = out[k, step - 1, c]
            for j in range(other.shape[2]):
                out[k, step, 2 * channels + j] = other[w, row, j]
    return out
