"""`Background`: a seasonal shape and a Gaussian process for each channel, and what related channels share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from latentdyn.background import coupled, fitting, grouping, kalman, seasons, windows
from latentdyn.background.coupled import Group
from latentdyn.background.windows import Cells, Sequences
from latentdyn.data import ragged
from latentdyn.data.panel import Panel
from latentdyn.data.plan import Plan

Array = np.ndarray
MOST_BLOCKS, MOST_SCALES = 8, 8
GROUPING_ROWS, GROUPING_CELLS = 2000, 3_000_000  # rows in a stretch, and cells in all, from which groups are fitted


class Local(NamedTuple):
    """What the background says of some cells, on the model's scale. Each field is (cells,) unless stated.

    Attributes:
        mean: Includes the `season`.
        variance: Of the signal; that of a reading is larger by the `white` noise.
        neighbourhood: (cells, 9) the channel's own readings nearby, as `windows` describes them.
        shared: (cells, 2) how much the other channels narrowed the estimate, and how far they moved it.
    """

    mean: Array
    variance: Array
    white: Array
    season: Array
    neighbourhood: Array
    shared: Array


@dataclass(frozen=True)
class Background:
    """The fitted process.

    Attributes:
        blocks: (channels, blocks, 4) each channel's own process, as in `kalman`.
        nuggets: (channels,) its white noise variance.
        shapes: (channels, periods, bins) its seasonal shapes.
        groups: The channels that inform each other, each group with its coupled process.
        levels: (channels, 2) the mean and the variance of what the shapes leave, or None if they are not known.
    """

    blocks: Array
    nuggets: Array
    shapes: Array
    groups: tuple[Group, ...] = ()
    levels: Array | None = None

    @classmethod
    def fit(cls, panel: Panel, plan: Plan, each: Callable[..., Iterable[Any]] = map) -> "Background":
        """`each` maps over the channels and the groups, and may do so in parallel."""

        def fit_channel(column: int) -> tuple[Array, float, Array, list[float]]:
            rows = np.flatnonzero(~np.isnan(panel.values[:, column]))
            offsets = ragged.offsets_of(panel.series[rows], len(panel.offsets) - 1)
            time, (value, noise, censoring) = panel.time[rows], _as_read(panel, (rows, column))
            shapes, completed = seasons.fit_shapes(offsets, time, value.astype(float), censoring, plan)
            season = seasons.evaluate(shapes[None], plan.turns(time), np.zeros(len(time), int))
            rest = (completed - season).clip(-5, 5)
            readings = kalman.Readings(time, value - season, noise.astype(float), censoring)
            return *fitting.fit_process(offsets, readings, float(rest.var()), plan), shapes, [rest.mean(), rest.var()]

        blocks, nuggets, shapes, levels = map(np.array, zip(*each(fit_channel, range(panel.values.shape[1]))))
        alone = cls(blocks, nuggets, shapes)
        if len(nuggets) == 1:
            return cls(blocks, nuggets, shapes, (), levels)
        rows, edges = fitting.stretches(panel.offsets, GROUPING_ROWS, GROUPING_CELLS // len(nuggets))
        length = np.diff(edges)
        place = np.minimum(edges[:-1, None] + np.arange(min(length.max(), 4 * int(length.mean()))), edges[1:, None] - 1)
        sequences = alone.sequences(panel, plan, rows[place], np.minimum(length, place.shape[1]))
        groups = each(lambda own: grouping.fit_group(own, sequences, plan.gap), grouping.find_groups(sequences))
        return cls(blocks, nuggets, shapes, tuple(groups), levels)

    def to_json(self) -> dict[str, Any]:
        """The background as the model file holds it."""
        arrays = {name: np.asarray(own).tolist() for name, own in vars(self).items() if name in _ARRAYS}
        return arrays | {"groups": [[part.tolist() for part in group] for group in self.groups]}

    @classmethod
    def from_json(cls, state: Mapping[str, Any], channels: int, periods: int) -> "Background":
        """The inverse of `to_json`. It checks all shapes, because the compiled code does not check its indices."""
        blocks, groups = np.array(state["blocks"], float).reshape(channels, -1, 4), []
        for members, rates, covariance, nuggets in state["groups"]:
            size, scales = len(members), len(rates)
            if not (
                0 < size <= grouping.ONE_GROUP and 0 < scales <= MOST_SCALES and set(members) <= {*range(channels)}
            ):
                raise ValueError("its coupled process has impossible sizes")
            arrays = (rates, [scales]), (covariance, [scales, size, size]), (nuggets, [size])
            groups.append(Group(np.array(members, int), *(np.array(own, float).reshape(to) for own, to in arrays)))
        if not blocks.size or blocks.shape[1] > MOST_BLOCKS:
            raise ValueError("its background process has an impossible size")
        shapes = np.array(state["shapes"], float).reshape(channels, periods, seasons.BINS)
        levels = state["levels"] and np.array(state["levels"], float).reshape(channels, 2)
        return cls(blocks, np.array(state["nuggets"], float).reshape(channels), shapes, tuple(groups), levels)

    def diffusions(self) -> Array:
        """Per channel, the standard deviation that its rough parts gain per root of time."""
        return np.sqrt(2 * (self.blocks[:, 0, : kalman.RATE] * self.blocks[:, 0, kalman.RATE :]).sum(1))

    def correlation(self, lead: float) -> Array:
        """The correlations (channels, channels) of what the channels gain in a time `lead` that was not foreseen."""
        found = np.eye(len(self.nuggets))
        for group in self.groups:
            fresh = np.tensordot(-np.expm1(-2 * group.rates * lead), group.covariance, 1) + np.diag(group.nuggets)
            found[np.ix_(group.channels, group.channels)] = fresh / np.sqrt(np.outer(np.diag(fresh), np.diag(fresh)))
        return found

    def sequences(self, panel: Panel, plan: Plan, rows: Array, length: Array, hidden: Array | None = None) -> Sequences:
        """Windows of the panel's `rows` (windows, rows), without the cells that are `hidden`."""
        time, value = panel.time[rows], panel.values[rows]
        exact, noise, censoring = _as_read(panel, rows)
        if hidden is not None:
            value[hidden] = np.nan
        residual = exact - seasons.everywhere(self.shapes, plan.turns(time))
        return Sequences(time, length, value, residual.astype(np.float32), censoring, noise)

    @cached_property
    def _members_alone(self) -> list[Group]:
        return [group.alone(member) for group in self.groups for member in range(len(group.channels))]

    def condition(self, plan: Plan, sequences: Sequences, cells: Cells) -> tuple[Local, Array]:
        """The estimate for each cell, and each reading's standardised one-step error (windows, rows, channels).

        A channel's own process knows its time scales best, and the coupled one knows what the others add. With all
        channels, the coupled process has the share r of the variance that it has with the channel alone. So r² of the
        disagreement between the two processes about the channel alone is carried over, and the rest is settled by
        the other channels. Where those say nothing, r is 1 and the channel's own estimate stands.
        """
        season = seasons.evaluate(self.shapes, plan.turns(cells.time), cells.channel)
        mean, variance, near, scores = windows.condition(self.blocks, self.nuggets, plan.gap, sequences, cells, season)
        white, shared = self.nuggets[cells.channel], np.zeros((len(mean), 2))
        if self.levels is not None:
            unread = np.flatnonzero(near[:, windows.DISTANCE] * (mean == season) == windows.FARTHEST)
            level, spread = self.levels[cells.channel[unread]].T
            mean[unread], variance[unread] = season[unread] + level, np.maximum(spread - white[unread], 0.05 * spread)
        if self.groups:
            together, together_variance = coupled.condition(self.groups, sequences, cells)
            alone, alone_variance = coupled.condition(self._members_alone, sequences, cells)
            share, total = (together_variance / alone_variance).clip(1e-6, 1), variance + white
            moved = season + together + share**2 * (mean - season - alone) - mean
            narrowed = share * (share + (1 - share) * alone_variance / total)
            shared = np.column_stack([-0.5 * np.log(share), moved / np.sqrt(total)])
            mean, variance, white = mean + moved, narrowed * variance, narrowed * white
        return Local(mean, variance, white, season, near, shared), scores


_ARRAYS = ("blocks", "nuggets", "shapes", "levels")


def _as_read(panel: Panel, cells: Any) -> tuple[Array, Array, Array]:
    """For an index into the panel: each value or its limit, the variance of its error bar, and its censoring."""
    own, value = panel.readings, panel.values[cells]
    noise = np.zeros(value.shape, np.float32) if own.errors is None else own.errors[cells] ** 2
    if own.censoring is None or own.limits is None:
        return value, noise, np.zeros(value.shape, np.int8)
    return np.where(own.censoring[cells], own.limits[cells], value), noise, own.censoring[cells]
