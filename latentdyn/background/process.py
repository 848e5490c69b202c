"""`Background`: a seasonal shape for each channel, and a joint Gaussian process for each group of channels."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from latentdyn.background import fitting, grouping, neighbours, seasons, windows
from latentdyn.background.windows import Group, Requests, Sequences
from latentdyn.data import ragged
from latentdyn.data.panel import Encoded, Panel
from latentdyn.data.plan import Plan
from latentdyn.statespace import Process

Array = np.ndarray
GROUPING_ROWS, GROUPING_CELLS = 2000, 3_000_000  # rows in a stretch, and cells in all, from which groups are found
READINGS, GROUP_READINGS, ALL_READINGS = 4000, 12_000, 72_000  # the most that are fitted: of a channel, a group and all


class Local(NamedTuple):
    """What the background says of some cells, on the model's scale. Each field is (cells,) unless stated.

    Attributes:
        mean: Includes the seasonal shapes.
        variance: Of the signal; that of a reading is larger by the `white` noise.
        features: (cells, features) for the networks: the seasonal shapes, then those of `neighbours`.
        scores: (windows, rows, channels) each reading's one-step error in standard deviations.
        distance: The time from the channel's nearest reading.
    """

    mean: Array
    variance: Array
    white: Array
    features: Array
    scores: Array
    distance: Array


@dataclass(frozen=True)
class Background:
    """The fitted process.

    Attributes:
        groups: Every channel is in one of them.
        shapes: (channels, periods, bins) the seasonal shapes.
        levels: (channels, 2) the mean and the variance of what the shapes leave, or None if they are not known. They
            stand for a channel of whose group nothing was read.
    """

    groups: tuple[Group, ...]
    shapes: Array
    levels: Array | None

    @classmethod
    def fit(cls, panel: Panel, plan: Plan, each: Callable[..., Iterable[Any]] = map) -> "Background":
        """The background of the training data. `each` maps over the channels and the groups, maybe in parallel."""
        channels = panel.values.shape[1]
        shapes, levels = map(np.array, zip(*each(lambda k: _fit_shapes(panel, plan, k), range(channels))))
        members = [np.arange(1)] if channels == 1 else grouping.find_groups(_stretches(panel, plan, shapes))

        def fit_group(group: Array) -> Group:
            budget = min(READINGS * len(group), GROUP_READINGS, ALL_READINGS * len(group) // channels)
            residuals = residuals_of(panel, plan, shapes, group)
            return Group(group, fitting.fit_process(residuals, levels[group, 1].mean(), plan, budget))

        return cls(tuple(each(fit_group, members)), shapes, levels)

    def to_json(self) -> dict[str, Any]:
        """The background as the model file holds it."""
        levels = None if self.levels is None else self.levels.tolist()
        return {"groups": groups_to_json(self.groups), "shapes": self.shapes.tolist(), "levels": levels}

    @classmethod
    def from_json(cls, state: Mapping[str, Any], channels: int, periods: int, **parts: Any) -> Self:
        """The inverse of `to_json`."""
        groups = groups_from_json(state["groups"], channels)
        if sum(len(group.channels) for group in groups) != channels:
            raise ValueError("its background process has impossible sizes")
        shapes = np.array(state["shapes"], float).reshape(channels, periods, seasons.BINS)
        return cls(groups, shapes, state["levels"] and np.array(state["levels"], float).reshape(channels, 2), **parts)

    @property
    def feature_count(self) -> int:
        """The width of `Local.features`."""
        return 1 + neighbours.FEATURES

    @cached_property
    def marginals(self) -> list[Process]:
        """Each channel's process by itself."""
        alone = {k: process.alone(member) for channels, process in self.groups for member, k in enumerate(channels)}
        return [alone[k] for k in range(len(alone))]

    @property
    def noise(self) -> Array:
        """The variance (channels,) of each channel's white noise."""
        return np.concatenate([process.noise for process in self.marginals])

    @property
    def joint(self) -> tuple[Group, ...]:
        """The groups whose processes tie the channels' errors together."""
        return self.groups

    def diffusions(self) -> Array:
        """Per channel, the standard deviation that its rough components gain per root of time."""
        rough = [[part for part in process.components if part.kind == "rough"] for process in self.marginals]
        return np.sqrt([sum(2 * part.covariance.item() / part.time for part in parts) for parts in rough])

    def correlation(self, lead: float) -> Array:
        """The correlations (channels, channels) of what the channels gain in a time `lead` that was not foreseen."""
        result = np.eye(len(self.shapes))
        for channels, process in self.joint:
            fresh = sum(part.unforeseen(lead) * part.covariance for part in process.components) + np.diag(process.noise)
            result[np.ix_(channels, channels)] = fresh / np.sqrt(np.outer(np.diag(fresh), np.diag(fresh)))
        return result

    def sequences(self, panel: Panel, plan: Plan, rows: Array, hidden: Array) -> Sequences:
        """Windows of the panel's `rows` (windows, rows), without the cells that are `hidden`."""
        time, (exact, noise, censoring) = panel.time[rows], _as_read(panel.readings, rows)
        residual = (exact - seasons.everywhere(self.shapes, plan.turns(time))).astype(np.float32)
        return Sequences(time, np.where(hidden, np.nan, panel.values[rows]), residual, censoring, noise)

    def condition(self, plan: Plan, sequences: Sequences, requests: Requests) -> Local:
        """The distribution of each requested cell, given the readings that it knows."""
        season = seasons.evaluate(self.shapes, plan.turns(requests.time), requests.channel)
        mean, variance, white, scores = windows.condition(self.groups, sequences, requests)
        features, unread = neighbours.describe(
            sequences, scores, requests, season + mean, np.sqrt(variance + white), plan.gap
        )
        if self.levels is not None:
            unknown = np.flatnonzero(unread & (mean == 0))
            mean[unknown], spread = self.levels[requests.channel[unknown]].T
            variance[unknown] = np.maximum(spread - white[unknown], 0.05 * spread)
        distance = neighbours.distance_of(features, plan.gap)
        return Local(season + mean, variance, white, np.column_stack([season, features]), scores, distance)


def groups_to_json(groups: tuple[Group, ...]) -> list[dict[str, Any]]:
    """Groups as the model file holds them."""
    return [{"channels": channels.tolist(), **process.to_json()} for channels, process in groups]


def groups_from_json(state: list[dict[str, Any]], channels: int) -> tuple[Group, ...]:
    """The inverse of `groups_to_json`."""
    groups = tuple(Group(np.array(group["channels"], int), Process.from_json(group)) for group in state)
    members = [k for group in groups for k in group.channels]
    if len(set(members) & set(range(channels))) != sum(len(process.noise) for _, process in groups) or any(
        len(channels) != len(process.noise) for channels, process in groups
    ):
        raise ValueError("its background process has impossible sizes")
    return groups


def _fit_shapes(panel: Panel, plan: Plan, channel: int) -> tuple[Array, list[float]]:
    """A channel's seasonal shapes, and the mean and the variance of what they leave."""
    rows = np.flatnonzero(~np.isnan(panel.values[:, channel]))
    offsets = ragged.offsets_of(panel.series[rows], len(panel.offsets) - 1)
    time, (value, _, censoring) = panel.time[rows], _as_read(panel.readings, (rows, channel))
    shapes, completed = seasons.fit_shapes(offsets, time, value.astype(float), censoring, plan)
    rest = (completed - seasons.everywhere(shapes[None], plan.turns(time))[:, 0]).clip(-5, 5)
    return shapes, [rest.mean(), rest.var()]


def residuals_of(panel: Panel, plan: Plan, shapes: Array, channels: Array) -> fitting.Residuals:
    """What the `shapes` of all channels leave of the readings of some."""
    rows = np.flatnonzero(~np.isnan(panel.values[:, channels]).all(1))
    cells, time = np.ix_(rows, channels), panel.time[rows]
    value, noise, censoring = _as_read(panel.readings, cells)
    residual = value - seasons.everywhere(shapes[channels], plan.turns(time))
    offsets = ragged.offsets_of(panel.series[rows], len(panel.offsets) - 1)
    return fitting.Residuals(offsets, time, residual, noise, censoring)


def _stretches(panel: Panel, plan: Plan, shapes: Array) -> Array:
    """What the shapes leave (stretches, rows, channels) in evenly chosen stretches, padded with NaN."""
    rows, edges = fitting.stretches(panel.offsets, GROUPING_ROWS, GROUPING_CELLS // len(shapes))
    length = np.diff(edges)
    place = edges[:-1, None] + np.arange(min(length.max(), 4 * int(length.mean())))
    taken = rows[np.minimum(place, edges[1:, None] - 1)]
    residual = _as_read(panel.readings, taken)[0] - seasons.everywhere(shapes, plan.turns(panel.time[taken]))
    return np.where((place < edges[1:, None])[..., None], residual, np.nan)


def _as_read(readings: Encoded, cells: Any) -> tuple[Array, Array, Array]:
    """For an index into the readings: each value or its limit, the variance of its error bar, and its censoring."""
    value = readings.values[cells]
    noise = np.zeros(value.shape, np.float32) if readings.errors is None else readings.errors[cells] ** 2
    if readings.censoring is None or readings.limits is None:
        return value, noise, np.zeros(value.shape, np.int8)
    return np.where(readings.censoring[cells], readings.limits[cells], value), noise, readings.censoring[cells]
