"""Features of whole series: summaries of each channel, and random convolutions of its curve."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from latentdyn.data.panel import Panel

Array = np.ndarray
CURVE_POINTS = 96  # at which each series is interpolated
TAPS = 9  # of a random kernel, as in MiniRocket
DILATIONS = (1, 2, 4, 8)  # the spacings of a kernel's taps
MOST_KERNELS = 600  # for each dilation
MOST_MULTIPLICATIONS = 2e11  # for all training series, which bounds the time of a fit
CLIPPED_VALUE = 6.0  # in standard deviations; readings are clipped here


def spans(panel: Panel) -> Array:
    """The length (series,) of each series, in model time."""
    return panel.time[panel.offsets[1:] - 1] - panel.time[panel.offsets[:-1]]


def summaries(panel: Panel) -> Array:
    """For each series (series, features): covariates, length, and each channel's levels, course and readings."""
    series = panel.series
    values = pd.DataFrame(panel.values.clip(-CLIPPED_VALUE, CLIPPED_VALUE), dtype=float)
    first = panel.time[panel.offsets[:-1]]
    span = spans(panel)
    third = np.minimum(3 * (panel.time - first[series]) // np.maximum(span, 1e-9)[series], 2)
    whole = values.groupby(series)
    parts = [whole.agg(name) for name in ("first", "last", "min", "max", "mean", "std")]
    parts += [np.log1p(whole.count()), parts[1] - parts[0]]
    parts += [values[third == number].groupby(series[third == number]).mean() for number in range(3)]
    read_at = values.notna().mul((panel.time - first[series]) / np.maximum(span, 1e-9)[series], axis=0)
    parts += [whole.median(), read_at.groupby(series).max()]
    tables = (part.reindex(range(len(first))).to_numpy() for part in parts)
    return np.column_stack([*tables, panel.static, np.log1p(span)])


def curves(panel: Panel, most_readings: float) -> Array:
    """Each series (series, channels, POINTS) interpolated over its own length. A channel that it lacks is 0.

    More than `most_readings` are first averaged around each point, so that a fast signal does not pass for a slow one.
    """
    result = np.zeros((len(panel.offsets) - 1, panel.values.shape[1], CURVE_POINTS), np.float32)
    for curve, start, stop in zip(result, panel.offsets, panel.offsets[1:]):
        time = panel.time[start:stop]
        values = panel.values[start:stop].clip(-CLIPPED_VALUE, CLIPPED_VALUE)
        grid = np.linspace(time[0], time[-1], CURVE_POINTS)
        read = ~np.isnan(values)
        for channel in np.flatnonzero(read.any(0)):
            readings = time[read[:, channel]], values[read[:, channel], channel]
            if len(readings[0]) > most_readings:
                readings = _averaged(grid, *readings)
            curve[channel] = np.interp(grid, *readings)
    return result


def _averaged(grid: Array, time: Array, values: Array) -> tuple[Array, Array]:
    """The mean time and the mean value of the readings that are nearest to each point of a grid, if it has any."""
    nearest = np.unique(np.searchsorted((grid[1:] + grid[:-1]) / 2, time), return_inverse=True)[1]
    counts = np.bincount(nearest)
    return np.bincount(nearest, time) / counts, np.bincount(nearest, values) / counts


@dataclass(frozen=True)
class Kernels:
    """Random `weights` (dilations, channels x TAPS, kernels) and `biases`, as in ROCKET (Dempster et al. 2020).

    `most_readings` is as in `curves`.
    """

    weights: Array
    biases: Array
    most_readings: float = 2 * CURVE_POINTS

    @classmethod
    def drawn(cls, series: int, channels: int, rng: np.random.Generator) -> "Kernels":
        """Each reads a few channels. Half of them see only shapes, and the others levels too."""
        count = int(
            np.clip(MOST_MULTIPLICATIONS / (series * CURVE_POINTS * channels * TAPS * len(DILATIONS)), 32, MOST_KERNELS)
        )
        weights = rng.standard_normal((len(DILATIONS), channels, TAPS, count))
        weights[..., ::2] -= weights[..., ::2].mean(2, keepdims=True)
        ranks = rng.random((len(DILATIONS), channels, 1, count)).argsort(1)
        weights *= ranks < rng.integers(1, 5, count)
        flat = weights.reshape(len(DILATIONS), -1, count)
        return cls(flat.astype(np.float32), rng.uniform(-1, 1, (len(DILATIONS), count)).astype(np.float32))

    def features(self, panel: Panel) -> Array:
        """Each kernel's largest response, and the share of its responses that are positive: (series, features)."""
        whole = curves(panel, self.most_readings)
        rows = []
        for part in np.array_split(whole, -(-len(whole) // 64)):
            columns = []
            for dilation, weights, biases in zip(DILATIONS, self.weights, self.biases):
                padded = np.pad(part, ((0, 0), (0, 0), (TAPS // 2 * dilation,) * 2))
                windows = sliding_window_view(padded, (TAPS - 1) * dilation + 1, 2)[..., ::dilation]
                responses = windows.swapaxes(1, 2).reshape(len(part), CURVE_POINTS, -1) @ weights + biases
                columns += [responses.max(1), (responses > 0).mean(1, dtype=np.float32)]
            rows.append(np.hstack(columns))
        return np.vstack(rows)
