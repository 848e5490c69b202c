"""The fixed shape that a channel repeats in each known period."""

import numpy as np
from scipy import fft, ndimage

from latentdyn.data import ragged
from latentdyn.data.plan import Plan

BINS = 1024  # points at which a shape is stored
LOW_HARMONICS, MOST_HARMONICS = 3, 168


def fit_shapes(offsets: np.ndarray, time: np.ndarray, values: np.ndarray, plan: Plan) -> np.ndarray:
    """Shapes (periods, BINS) of one channel's readings, each fitted to what the others and the drift leave."""
    shapes, series = np.zeros((len(plan.periods), BINS)), ragged.owners(offsets)
    values = values.clip(-5, 5)
    for k in [*range(len(plan.periods))] * 2:
        period, rest = plan.periods[k], values - evaluate(shapes, plan.periods, time)
        edges = (time + side * period for side in (-0.4999, 0.5001))
        low, high = (ragged.first_after(time, offsets[series], offsets[series + 1], edge) for edge in edges)
        total = np.concatenate([[0], np.cumsum(rest)])
        rest += evaluate(shapes[k : k + 1], [period], time) - (total[high] - total[low]) / (high - low)
        shapes[k] = _shrunk_shape(time / period, series, rest, int(min(period / plan.gap / 2 + 0.01, MOST_HARMONICS)))
    return shapes


def _shrunk_shape(turns: np.ndarray, series: np.ndarray, values: np.ndarray, harmonics: int) -> np.ndarray:
    """Each harmonic is kept as far as separate groups of cycles agree on it."""
    bins = 2 * max(harmonics, 1)
    cycle = np.floor(turns + 1e-6).astype(int)
    _, group = np.unique(
        np.cumsum((np.diff(cycle, prepend=0) != 0) | (np.diff(series, prepend=0) != 0)) % 11, return_inverse=True
    )
    groups = group.max() + 1
    if groups < 3:
        return np.zeros(BINS)
    place = group * bins + np.floor(turns * bins + 0.4999).astype(int) % bins
    total, count = (np.bincount(place, weights, groups * bins).reshape(groups, bins) for weights in (values, None))
    without = [_filled(total.sum(0) - own, count.sum(0) - own_count) for own, own_count in zip(total, count)]
    spectrum = fft.rfft(_filled(total.sum(0), count.sum(0)))
    doubt = (groups - 1) * fft.rfft(without).var(0)  # the jackknife
    strength = np.abs(spectrum) ** 2 / (doubt + 1e-12) + 1e-12
    spectrum *= np.clip(1 - 1.5 / strength, 0, 1) * _supported(strength)
    spectrum[0], spectrum[-1] = 0, spectrum[-1] / 2
    return fft.irfft(spectrum, BINS) * BINS / bins


def _supported(strength: np.ndarray) -> np.ndarray:
    """From 0 to 1 per harmonic. Among many, some look strong by chance, so a high one needs strong neighbours too."""
    nearby = ndimage.uniform_filter1d(strength[1:], 9, mode="reflect")
    return np.where(np.arange(len(strength)) <= LOW_HARMONICS, 1, np.append(1, np.clip(nearby - 1.5, 0, 1)))


def _filled(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    known = np.flatnonzero(count)
    return np.interp(np.arange(len(total)), known, total[known] / count[known], period=len(total))


def evaluate(shapes: np.ndarray, periods: list[float], time: np.ndarray) -> np.ndarray:
    return at_times(np.ascontiguousarray(shapes), np.array(periods, float), np.ascontiguousarray(time))


@ragged.compiled
def at_times(shapes: np.ndarray, periods: np.ndarray, time: np.ndarray) -> np.ndarray:
    total = np.zeros(len(time))
    for k in range(len(periods)):
        for q in range(len(time)):
            place = time[q] / periods[k] % 1 * BINS
            left = int(place)
            total[q] += (left + 1 - place) * shapes[k, left % BINS] + (place - left) * shapes[k, (left + 1) % BINS]
    return total
