"""Windows of a panel as the state-space engine takes them, one group of channels at a time."""

from typing import NamedTuple

import numpy as np

from latentdyn.statespace import Process, Readings, Targets, estimate

Array = np.ndarray


class Group(NamedTuple):
    """Some `channels` (members,) of the panel, and the joint `process` of what their seasonal shapes leave."""

    channels: Array
    process: Process


class Sequences(NamedTuple):
    """Windows of readings. `time` is (windows, rows), and the rest is (windows, rows, channels).

    Attributes:
        value: The reading on the model's scale, or NaN.
        residual: What the seasonal shapes leave of it, or of its limit if `censoring` is not 0.
        noise: The variance of its error bar.
    """

    time: Array
    value: Array
    residual: Array
    censoring: Array
    noise: Array

    def readings(self, channels: Array, white: Array) -> tuple[Readings, tuple[Array, Array, Array]]:
        """The readings of some channels with their `white` noise added, and the index of each in the tables."""
        window, row, member = np.nonzero(~np.isnan(self.value[..., channels]))
        cell = (window, row, channels[member])
        edges = np.searchsorted(window, np.arange(len(self.time) + 1))
        noise = self.noise[cell] + white[member]
        return Readings.of(
            self.time[window, row], member, self.residual[cell], noise, self.censoring[cell], edges
        ), cell


class Requests(NamedTuple):
    """Cells to be estimated, each field (cells,). One knows its window up to `last_row`, or whole if `smoothed`."""

    window: Array
    channel: Array
    time: Array
    last_row: Array
    smoothed: Array

    def where(self, cells: Array) -> "Requests":
        """Some of the cells."""
        return Requests(*(part[cells] for part in self))

    def targets(self, row: Array, cell: tuple[Array, Array, Array], rows: int) -> Targets:
        """The cells with their `row` of the loading, beside the readings at `cell` in windows of so many `rows`."""
        known = np.searchsorted(cell[0] * rows + cell[1], self.window * rows + self.last_row, "right")
        return Targets(self.window, self.time, row, known, self.smoothed)


class Conditioned(NamedTuple):
    """The `mean` and the `variance` (cells,) of the noise-free residuals, and the variance of the `white` noise.

    `scores` (windows, rows, channels) holds each reading's one-step error in standard deviations.
    """

    mean: Array
    variance: Array
    white: Array
    scores: Array


def by_group(groups: tuple[Group, ...], channel: Array, channels: int) -> list[tuple[Array, Array]]:
    """For each group, the places of its cells among those with this `channel` (cells,), and the member of each."""
    owner, member = np.full((2, channels), len(groups))
    for number, group in enumerate(groups):
        owner[group.channels], member[group.channels] = number, np.arange(len(group.channels))
    order = np.argsort(owner[channel].astype(np.int16), kind="stable")
    parts = np.split(order, np.bincount(owner[channel], minlength=len(groups)).cumsum())[: len(groups)]
    return [(cells, member[channel[cells]]) for cells in parts]


def condition(groups: tuple[Group, ...], sequences: Sequences, requests: Requests) -> Conditioned:
    """Each group's process given its readings. A channel in none of the groups gets a standard normal."""
    count = len(requests.time)
    _, rows, channels = sequences.value.shape
    result = Conditioned(np.zeros(count), np.ones(count), np.zeros(count), np.zeros(sequences.value.shape, np.float32))
    for (members, process), (cells, member) in zip(groups, by_group(groups, requests.channel, channels)):
        readings, read = sequences.readings(members, process.noise)
        estimates = estimate(process.model, readings, requests.where(cells).targets(member, read, rows))
        result.mean[cells], result.white[cells] = estimates.mean, process.noise[member]
        result.variance[cells] = np.maximum(estimates.variance, 1e-12 * process.variances().sum(0)[member])
        result.scores[read] = estimates.score
    return result
