"""`Dependence`: how the errors about a latent path hang together, in time and between channels.

A sampled reading is a quantile of its predicted distribution, so each time taken alone agrees with `predict`. Its
level follows a Student-t copula. The correlations are those of the structural model's own errors, given the readings.
In a forecast they are mixed with a rough and a smooth process, which stand for the errors of the networks. The copula's
scale changes slowly, so that a calm path stays calm.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from latentdyn.data.panel import Panel, Query
from latentdyn.models.base import Predicted, Sampling, white_noise
from latentdyn.models.structural.process import StructuralProcess
from latentdyn.models.structural.windows import Group, Sequences
from latentdyn.schema.schema import Schema
from latentdyn.statespace import Component, Process, Readings, draw_errors

Array = np.ndarray
NO_READINGS = Readings.of(*np.empty((4, 0)))
SCORES = np.linspace(-6, 6, 241)  # the grid on which functions of a normal score are tabulated


@dataclass(frozen=True)
class Dependence:
    """The copula of sampled paths.

    Attributes:
        rough: The share of a forecast's signal error that follows a rough process with the time scale `rough_leads`.
            Likewise `smooth` and `smooth_leads`. The rest follows the structural model's error.
        whiteness: The factor on the odds that a forecast's error is the sensor's own white noise.
        degrees: The copula's degrees of freedom. Its scale changes over `calm_leads`.
    """

    rough: float = 0.0
    smooth: float = 0.0
    whiteness: float = 1.0
    degrees: float = 12.0
    rough_leads: float = 0.25
    smooth_leads: float = 1.5
    calm_leads: float = 4.0

    def components(self, lead: float, covariance: Array) -> tuple[Component, Component]:
        """The rough and the smooth process, for channels with this correlation."""
        return (
            Component("rough", "rough", self.rough_leads * lead, self.rough * covariance),
            Component("smooth", "smooth", self.smooth_leads * lead, self.smooth * covariance),
        )

    def white(self, share: Array) -> Array:
        """The share of a forecast's error that is independent, given the `share` that is the sensor's noise."""
        return self.whiteness * share / (self.whiteness * share + (1 - share))

    def levels(
        self,
        structural_process: StructuralProcess,
        schema: Schema,
        panel: Panel,
        query: Query,
        drawn: Predicted,
        sampling: Sampling,
    ) -> Array:
        """The `Paths.levels` of the paths that were `drawn`."""
        series = query.series
        time = query.time
        count = sampling.paths
        rng = sampling.rng
        white = drawn.white_share() * sampling.noise
        lead = schema.plan.lead
        result = white_noise(query, (count, *white.shape), rng)
        correlation = structural_process.correlation(lead)
        order = np.argsort(series, kind="stable")
        calm = Process((Component("calm", "smooth", self.calm_leads * lead, np.eye(1)),), np.zeros(1))
        scale_at = _tabulated(lambda score: np.sqrt(self.degrees / special.chdtri(self.degrees, special.ndtr(score))))
        level_at = _tabulated(lambda squashed: special.stdtr(self.degrees, np.sinh(squashed)))
        for queries in np.split(order, np.flatnonzero(np.diff(series[order])) + 1):
            number = series[queries[0]]
            at = time[queries]
            sequences = _surroundings(structural_process, schema, panel, number, at)
            ahead = np.flatnonzero((at > panel.time[panel.offsets[number + 1] - 1]) & ~panel.unread[number])
            for group in structural_process.joint:
                cells = np.ix_(queries, group.channels)
                signal = _structural_errors(structural_process, group, sequences, at, count, rng)
                share = white[cells]
                if len(ahead) and self.rough + self.smooth:
                    extra = Process(
                        self.components(lead, correlation[np.ix_(group.channels, group.channels)]), group.process.noise
                    )
                    signal[:, ahead] *= math.sqrt(max(1 - self.rough - self.smooth, 0))
                    signal[:, ahead] += _errors(extra, NO_READINGS, at[ahead], count, rng)[0]
                share[ahead] = self.white(share[ahead])
                scores = np.sqrt(share) * result[:, cells[0], cells[1]] + np.sqrt(1 - share) * signal
                scale = scale_at(_errors(calm, NO_READINGS, at, count, rng)[0])
                result[:, cells[0], cells[1]] = level_at(np.arcsinh(scores * scale))
        return result


def _tabulated(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    table = function(SCORES)
    return lambda scores: np.interp(scores, SCORES, table)


def _errors(
    process: Process, readings: Readings, time: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draws (count, times, channels) of all channels' errors, and their variances (times, channels)."""
    channels = len(process.noise)
    errors, variance = draw_errors(
        process.model, readings, time.repeat(channels), np.tile(np.arange(channels), len(time)), count, rng
    )
    return errors.reshape(count, -1, channels), variance.reshape(-1, channels)


def _surroundings(
    structural_process: StructuralProcess, schema: Schema, panel: Panel, series: int, time: Array
) -> Sequences:
    """The rows of a series from a window before the first of the times to a window after the last."""
    first, last = panel.first_after(np.full(2, series), np.array([time.min(), time.max()]))
    rows = np.arange(
        max(first - schema.plan.window, panel.offsets[series]),
        min(last + schema.plan.window, panel.offsets[series + 1]),
    )
    return structural_process.sequences(panel, schema.plan, rows[None], np.zeros(1, bool))


def _structural_errors(
    structural_process: StructuralProcess,
    group: Group,
    sequences: Sequences,
    time: Array,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Draws (count, times, channels) of a group's noise-free errors, each with the variance 1."""
    channels, process = group
    readings = sequences.readings(channels, process.noise)[0]
    if structural_process.levels is not None and not len(readings.time):
        process = _within(process, structural_process.levels[channels, 1].mean())
    errors, variance = _errors(process, readings, time, count, rng)
    return errors / np.sqrt(np.maximum(variance, 1e-12 * process.variances().sum(0)))


def _within(process: Process, variance: float) -> Process:
    """The process of a series without readings, whose slow components may have no more than the data's `variance`.

    A forecaster leaves its level and its trend far more room than the data ever took. They are shrunk here, and the
    smooth ones are made quicker, so that they still change as fast.
    """
    slow = np.array([part.kind == "smooth" or part.name == "level" for part in process.components])
    sizes = process.variances().mean(1)
    if not slow.any():
        return process
    share = min(max(variance - sizes[~slow].sum(), 0.05 * variance) / sizes[slow].sum(), 1)
    parts = (
        dataclasses.replace(
            part,
            covariance=share * part.covariance,
            time=part.time * (math.sqrt(share) if part.kind == "smooth" else 1),
        )
        if is_slow
        else part
        for part, is_slow in zip(process.components, slow)
    )
    return dataclasses.replace(process, components=tuple(parts))
