"""`StructuralProcess`: a seasonal shape for each channel, and a joint Gaussian process for each group of channels."""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from latentdyn.data import ragged
from latentdyn.data.panel import Encoded, Panel
from latentdyn.data.plan import Plan
from latentdyn.models.structural import fitting, grouping, neighbours, seasons, windows
from latentdyn.models.structural.windows import Group, Requests, Sequences
from latentdyn.schema.schema import Schema
from latentdyn.splits.split import Kind, Split
from latentdyn.statespace import Process, estimate

Array = np.ndarray
GROUPING_ROWS = 2000  # in a stretch from which groups are found
GROUPING_CELLS = 3_000_000  # in all such stretches
READINGS = 4000  # the most that are fitted of one channel, which bounds the time of a fit
GROUP_READINGS = 12_000  # the same for a group
ALL_READINGS = 72_000  # the same for all channels


class Local(NamedTuple):
    """What the structural model says of some cells, on the model's scale. Each field is (cells,) unless stated.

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


@dataclass(frozen=True, eq=False)
class StructuralProcess:
    """The fitted process.

    Attributes:
        groups: Every channel is in one of them.
        shapes: (channels, periods, bins) the seasonal shapes.
        levels: (channels, 2) the mean and the variance of what the shapes leave, or None if they are not known. They
            stand for a channel of whose group nothing was read.
    """

    kind: ClassVar[str] = "joint"

    groups: tuple[Group, ...]
    shapes: Array
    levels: Array | None

    @classmethod
    def fit(
        cls,
        panel: Panel,
        plan: Plan,
        each: Callable[..., Iterable[Any]] = map,
        start: "StructuralProcess | None" = None,
    ) -> "StructuralProcess":
        """The structural model of the training data. `each` maps over the channels and the groups, maybe in parallel.

        A `start` keeps its groups, and its shapes of the periods that the data do not cover. Its processes are refined.
        """
        channels = panel.values.shape[1]
        known = np.zeros((channels, len(plan.periods), seasons.SHAPE_POINTS)) if start is None else start.shapes
        shapes, levels = map(np.array, zip(*each(lambda k: _fit_shapes(panel, plan, k, known[k]), range(channels))))
        if start is not None:
            members = [group.channels for group in start.groups]
        else:
            members = [np.arange(1)] if channels == 1 else grouping.find_groups(_stretches(panel, plan, shapes))

        def fit_group(number: int) -> Group:
            group = members[number]
            earlier = start.groups[number].process if start else None
            budget = min(READINGS * len(group), GROUP_READINGS, ALL_READINGS * len(group) // channels)
            residuals = residuals_of(panel, plan, shapes, group)
            if earlier and len(residuals.time) < 2:
                return Group(group, earlier)
            return Group(group, fitting.fit_process(residuals, levels[group, 1].mean(), plan, budget, earlier))

        fitted = tuple(each(fit_group, range(len(members))))
        return (
            cls(fitted, shapes, levels)
            if start is None
            else dataclasses.replace(start, groups=fitted, shapes=shapes, levels=levels)
        )

    def __post_init__(self) -> None:
        members = sorted(k for group in self.groups for k in group.channels)
        sound = all(len(channels) == len(process.noise) for channels, process in self.groups)
        if not sound or members != list(range(len(self.shapes))) or self.shapes.shape[2:] != (seasons.SHAPE_POINTS,):
            raise ValueError("its structural model has impossible sizes")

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
        time = panel.time[rows]
        exact, noise, censoring = _as_read(panel.readings, rows)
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

    def at_split(self, panel: Panel, schema: Schema, split: Split) -> Local:
        """The estimate of the locations of a split's cells, with the one-step errors in its windows themselves."""
        local = self.condition(schema.plan, *self.laid_out(panel, schema.plan, split))
        windows = split.windows
        for number, channel in enumerate(schema.channels):
            if channel.log_rate[1]:
                own = split.channel == number
                local.mean[own], local.variance[own] = channel.location_given(local.mean[own], local.variance[own])
        inside = (windows.before >= 0).sum(1)[:, None] + np.arange(windows.rows.shape[1])
        each = np.arange(len(inside))[:, None]
        return local._replace(scores=local.scores[each, inside.clip(max=local.scores.shape[1] - 1)])

    def misfits(self, panel: Panel, plan: Plan) -> Array:
        """Minus the log density (rows, channels) of each reading given the earlier ones, or 0 where there is none."""
        result = np.zeros(panel.values.shape)
        for channels, process in self.groups:
            residuals = residuals_of(panel, plan, self.shapes, channels)
            readings = residuals.readings(np.arange(len(residuals.time)), residuals.offsets)
            run = estimate(process.model, readings._replace(noise=readings.noise + process.noise[readings.row]))
            squares = run.error**2 / run.error_variance
            censored = readings.censoring != 0
            far = process.outlier**2 * (1 + np.log(np.maximum(squares / process.outlier**2, 1)))
            exact = (np.log(2 * np.pi * run.error_variance) + np.minimum(squares, far)) / 2
            beyond = -special.log_ndtr(-readings.censoring * run.error / np.sqrt(run.error_variance))
            row, member = np.nonzero(np.isfinite(panel.values[:, channels]))
            result[row, channels[member]] = np.where(censored, beyond, exact)
        return result

    def laid_out(self, panel: Panel, plan: Plan, split: Split) -> tuple[Sequences, Requests]:
        """The windows with their margins, and the cells, as `condition` takes them."""
        windows = split.windows
        points = split.points
        each = np.arange(len(split.windows.rows))[:, None]
        rows = np.concatenate([windows.before, np.where(windows.inside(), windows.rows, -1), windows.after], 1)
        length = (rows >= 0).sum(1)
        first = (windows.before >= 0).sum(1)
        places = np.arange(length.max())
        order = np.argsort(rows < 0, axis=1, kind="stable")[each, np.minimum(places, length[:, None] - 1)]
        hidden = (places >= length[:, None])[..., None]
        if windows.hidden is not None and windows.silent is not None:
            early, late = (
                np.repeat(windows.silent[:, None], margin.shape[1], 1) for margin in (windows.before, windows.after)
            )
            hidden = hidden | np.concatenate([early, windows.hidden, late], 1)[each, order]
        sequences = self.sequences(panel, plan, rows[each, order], hidden)
        last = points.anchor
        if (points.kind >= Kind.BEHIND).any():
            last = np.where(points.kind >= Kind.BEHIND, windows.row_before(panel, points.window, points.time), last)
        window, time, last, kind = (part[split.point] for part in (points.window, points.time, last, points.kind))
        return sequences, Requests(window, split.channel, time, first[window] + last, kind != Kind.AHEAD)


def _fit_shapes(panel: Panel, plan: Plan, channel: int, known: Array) -> tuple[Array, list[float]]:
    """A channel's seasonal shapes, and the mean and the variance of what they leave.

    The `known` (periods, bins) shape of a period stays if the readings cover too little of it.
    """
    rows = np.flatnonzero(~np.isnan(panel.values[:, channel]))
    if not len(rows):
        return known, [0.0, 1.0]
    offsets = ragged.offsets_of(panel.series[rows], len(panel.offsets) - 1)
    time = panel.time[rows]
    value, _, censoring = _as_read(panel.readings, (rows, channel))
    kept = known * (np.ptp(time) < 3 * np.array(plan.periods))[:, None]
    value = value - seasons.everywhere(kept[None], plan.turns(time))[:, 0]
    shapes, completed = seasons.fit_shapes(offsets, time, value, censoring, plan)
    rest = (completed - seasons.everywhere(shapes[None], plan.turns(time))[:, 0]).clip(-5, 5)
    return kept + shapes, [rest.mean(), rest.var()]


def residuals_of(panel: Panel, plan: Plan, shapes: Array, channels: Array) -> fitting.Residuals:
    """What the `shapes` of all channels leave of the readings of some."""
    rows = np.flatnonzero(~np.isnan(panel.values[:, channels]).all(1))
    cells = np.ix_(rows, channels)
    time = panel.time[rows]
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
