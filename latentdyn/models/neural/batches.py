"""From a split of a panel to the tensors that a `LatentModel` takes."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from latentdyn.compilation import compiled
from latentdyn.data.panel import Observed, Panel
from latentdyn.models.neural.design import Design
from latentdyn.models.neural.routes import Route, find_route
from latentdyn.models.structural.process import Local, StructuralProcess
from latentdyn.nn.batch import Baseline, Batch, Cells, Legs, PathPoints, Revisits, Rows
from latentdyn.schema.schema import Schema
from latentdyn.solve.knots import Places
from latentdyn.solver_settings import Evaluations, Solver
from latentdyn.splits.sampling import runs_long
from latentdyn.splits.split import Kind, Split, Windows
from latentdyn.splits.validation import GAP_SHARE

Array = np.ndarray
KL_SHARE = 0.25  # a leg is scored on a sample of its readings, so it pays a share of its KL term


class Assembled(NamedTuple):
    """A batch with what it was made from. `local` is the structural model's estimate per cell, if that was run."""

    batch: Batch
    split: Split
    route: Route
    local: Local | None

    def tensor(self, array: Array) -> Tensor:
        """An array on the batch's device, and in its dtype if it holds floats."""
        return _tensor(array, self.batch.cells.lead)

    def observed(self) -> Observed[Tensor]:
        """The readings to be scored."""
        return Observed(*map(self.tensor, self.split.scored().observed))

    def structural_estimate(self) -> Local:
        """The `local` estimate of a batch that has one."""
        if self.local is None:
            raise ValueError("the batch was assembled without the structural model")
        return self.local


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
    def of(cls, route: Route, windows: Windows) -> "_Nodes":
        legs = np.arange(len(route.window))
        closed = np.flatnonzero(route.closed)
        owner = np.append(legs, closed)
        end = legs.copy()
        end[closed] = len(legs) + np.arange(len(closed))
        window = route.window[owner]
        anchor = np.append(route.anchor, route.anchor[closed] + 1)
        informed = np.flatnonzero((route.kind[owner] != Kind.AHEAD) & (anchor < windows.length[window] - 1))
        return cls(window, anchor, owner, end, informed)


def row_size(schema: Schema, design: Design) -> int:
    """The number of features per row that the encoders get."""
    return design.basis.features_per_channel * len(schema.channels) + schema.context_size + len(schema.drive.scale)


def cell_weights(split: Split) -> Array:
    """Each cell's weight in the loss."""
    in_gap = split.points.kind[split.point] == Kind.BETWEEN
    return np.where(in_gap, np.clip(GAP_SHARE * (~in_gap).sum() / max(in_gap.sum(), 1), 1, 4), 1.0)


@dataclass(frozen=True)
class Assembler:
    """Makes batches of one panel for one design. Tensors are made like `like`."""

    schema: Schema
    structural_process: StructuralProcess
    design: Design
    solver: Solver
    panel: Panel
    like: Tensor

    def __call__(self, split: Split, local: Local | None = None) -> Assembled:
        """The structural model is run if the design or the route needs it, unless its `local` estimate is given."""
        windows = split.windows
        route = find_route(split, self.panel, self.schema.plan, self.design)
        values = self.panel.values[windows.rows]
        if windows.hidden is not None:
            values[windows.hidden] = np.nan
        if local is None and (self.design.basis.uses_structural or (route.trust < 1).any()):
            local = self.structural_process.at_split(self.panel, self.schema, split)
        scores, baseline = self.design.basis.inputs(local, windows.rows.shape)
        nodes = _Nodes.of(route, windows)
        before, after = self._rows(windows, values, scores, nodes)
        remembers = np.ones(len(nodes.anchor))
        if self.design.behind:  # A first row, and in training any row that a backward or a long leg starts from.
            first = (nodes.anchor == 0) | ((route.kind[nodes.owner] >= Kind.BEHIND) & (split.truth is not None))
            remembers[nodes.informed] = ~first[nodes.informed]
        parts = self._legs(split, route, nodes), self._points(split, route), self._cells(split, route, baseline)
        batch = Batch(
            before, after, self._tensor(nodes.informed), self._tensor(remembers), *parts, self._revisits(split)
        )
        return Assembled(batch, split, route, local)

    @cached_property
    def _shoots(self) -> bool:
        return not self.design.basis.uses_structural and runs_long(self.panel, self.schema.plan)

    def _revisits(self, split: Split) -> Revisits:
        """The scored points of forecasts that fall on a row which the encoder reads."""
        points = split.points
        windows = split.windows
        point = np.flatnonzero((points.kind == Kind.AHEAD) & (split.truth is not None and self._shoots))
        window = points.window[point]
        place = windows.row_before(self.panel, points.window[point], points.time[point])
        read = self.panel.time[windows.rows[window, place]] == points.time[point]
        return Revisits(self._tensor(point[read]), self._tensor((window * windows.rows.shape[1] + place)[read]))

    def _tensor(self, array: Array) -> Tensor:
        return _tensor(array, self.like)

    def _rows(self, windows: Windows, values: Array, scores: Array, nodes: _Nodes) -> tuple[Rows, Rows]:
        """The input of the forward encoder, and of the one that reads the informed nodes' windows backward."""
        count, width = windows.rows.shape
        time = self.panel.time[windows.rows]
        context = self.schema.context(self.panel, np.repeat(windows.series, width), time.ravel())
        knots = np.concatenate([time[:, :1], time], 1)
        gaps = np.diff(knots)
        pushes = self.schema.drive.apply(self.panel.drive.averages(windows.series, knots)) * gaps[..., None]
        parts = [2 * np.tanh(scores / 2), context.reshape(count, width, -1), np.arcsinh(pushes)]
        other = np.concatenate(parts, 2, dtype=np.float32)
        gaps = gaps.clip(max=1e4)
        features = _features(values, other, np.arange(count), windows.length, False)
        before = Rows(*map(self._tensor, (features, gaps, nodes.window * width + nodes.anchor)))

        needed, among = np.unique(nodes.window[nodes.informed], return_inverse=True)
        length = windows.length[needed]
        features = _features(values, other, needed, windows.length, True)
        flipped = gaps[needed[:, None], (length[:, None] - np.arange(width)).clip(min=0) % length[:, None]]
        wanted = among * width + length[among] - 1 - nodes.anchor[nodes.informed]
        return before, Rows(*map(self._tensor, (features, flipped, wanted)))

    def _legs(self, split: Split, route: Route, nodes: _Nodes) -> Legs:
        series = split.windows.series[route.window]
        drive = self.schema.drive.apply(self.panel.drive.averages(series, route.knots))
        static = np.repeat(self.panel.static[series, None], drive.shape[1], 1)
        return Legs(
            knots=torch.as_tensor(route.knots, device=self.like.device),  # Times stay float64.
            drive=self._tensor(np.concatenate([drive, static], 2)),
            end=self._tensor(nodes.end),
            owner=self._tensor(nodes.owner),
            weight=self._tensor(_kl_shares(split, route, self.design)),
            solver=self.solver,
            evaluations=Evaluations(),
        )

    def _points(self, split: Split, route: Route) -> PathPoints:
        context = self.schema.context(self.panel, split.windows.series[split.points.window], split.points.time)
        places = Places(*map(self._tensor, (route.leg, route.step, route.fraction)))
        return PathPoints(places, self._tensor(route.progress), self._tensor(context))

    def _cells(self, split: Split, route: Route, baseline: tuple[Array, ...] | None) -> Cells:
        plan = self.schema.plan
        distance = np.where(split.points.kind == Kind.THROUGH, 0, np.minimum(route.distance, plan.lead))
        near = np.log1p(distance / plan.gap) / math.log1p(plan.lead / plan.gap)
        lead = np.stack([distance / plan.lead, near, 1 - np.exp(-distance / plan.gap)], 1, dtype=np.float32)
        tensors = None if baseline is None else Baseline(*map(self._tensor, baseline))
        return Cells(self._tensor(split.point), self._tensor(split.channel), self._tensor(lead[split.point]), tensors)


def _tensor(array: Array, like: Tensor) -> Tensor:
    dtype = like.dtype if array.dtype.kind == "f" else torch.int64
    return torch.from_numpy(np.ascontiguousarray(array)).to(like.device, dtype, non_blocking=True)


def _kl_shares(split: Split, route: Route, design: Design) -> Array:
    """The share of its KL term that each leg pays. Legs in gaps pay less, and the paper's pay it all."""
    load = np.bincount(route.leg[split.point], cell_weights(split), len(route.kind))
    ahead = route.kind != Kind.BETWEEN
    shares = np.where(ahead, 1.0, np.minimum(load / (load[ahead].mean() if ahead.any() else 1), 1))
    return shares * np.where((route.kind == Kind.THROUGH) & (not design.behind), 1, KL_SHARE)


def _features(values: Array, other: Array, windows: Array, length: Array, backward: bool) -> Array:
    """Per row: each channel's latest value, softly limited to ±8, its mask, and the `other` features."""
    out = np.zeros((len(windows), values.shape[1], 2 * values.shape[2] + other.shape[2]), np.float32)
    _write_features(values, other, windows, length, backward, out)
    return out


@compiled
def _write_features(values: Array, other: Array, windows: Array, length: Array, backward: bool, out: Array) -> None:
    channels = values.shape[2]
    for k in range(len(windows)):
        w = windows[k]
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
