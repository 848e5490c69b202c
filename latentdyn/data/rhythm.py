"""How fast the readings change, and whether they repeat: read off one periodogram."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft

RHYTHM_BINS = 4096  # the most into which a series is averaged
RHYTHM_ROWS = 30_000  # the most that are read
RHYTHM_SERIES = 200  # the most that are read
WANDERING_CORRELATION = 0.6  # the correlation of successive readings from which they count as wandering


class Rhythm(NamedTuple):
    """`memory` is the lag by which correlation has halved. `share` is the variance in the `cycle`."""

    memory: float
    cycle: float
    share: float


def find_rhythm(offsets: np.ndarray, time: np.ndarray, values: np.ndarray, gap: float, span: float) -> Rhythm:
    """From the last stretch of some series, binned at the usual `gap`."""
    bins = int(np.clip(span / gap + 1.3, 4, RHYTHM_BINS))
    chosen = np.argsort(-np.diff(offsets), kind="stable")[: int(np.clip(RHYTHM_ROWS // bins, 4, RHYTHM_SERIES))]
    total, count = np.zeros((2, len(chosen), bins, values.shape[1]))
    for k, series in enumerate(chosen):
        rows = slice(offsets[series], offsets[series + 1])
        place = (time[rows][-1] - time[rows]) / gap + 0.37  # off the grid, so that rounding decides nothing
        inside = place < bins
        tamed = values[rows][inside].clip(-4, 4)
        np.add.at(total[k], place[inside].astype(int), np.nan_to_num(tamed))
        np.add.at(count[k], place[inside].astype(int), ~np.isnan(tamed))
    read = (count > 0).astype(float)
    level = total / np.maximum(count, 1)
    size = fft.next_fast_len(8 * bins)
    power = (np.abs(fft.rfft(_detrended(level, read), size, 1)) ** 2).sum(0)
    spectrum = (power / (power.sum(0) + 1e-12)).mean(1)
    frequency = fft.rfftfreq(size)
    allowed = (frequency >= (1.5 if len(chosen) > 3 else 2.5) / bins) & (frequency <= 0.35)
    # In wandering readings the low frequencies are strong by chance, so they count for less. In white noise none is.
    redness = np.clip(spectrum @ np.cos(2 * np.pi * frequency) / WANDERING_CORRELATION, 0, 1) ** 2
    peak = frequency[np.argmax(spectrum * frequency ** (redness / 2) * allowed)] or 0.25
    share = spectrum[np.abs(frequency - peak) < max(0.1 * peak, 0.7 / bins)].sum()
    return Rhythm(gap * _memory(level, read), float(gap / peak), float(share))


def _detrended(level: np.ndarray, read: np.ndarray) -> np.ndarray:
    def centred(values: np.ndarray) -> np.ndarray:
        return read * (values - (read * values).sum(1, keepdims=True) / np.maximum(read.sum(1, keepdims=True), 1))

    level, ramp = centred(level), centred(np.arange(level.shape[1])[:, None])
    return level - ramp * (level * ramp).sum(1, keepdims=True) / ((ramp**2).sum(1, keepdims=True) + 1e-9)


def _memory(level: np.ndarray, read: np.ndarray) -> float:
    """In bins: where the variogram is halfway from its start to its top, in the quicker channels."""
    bins = level.shape[1]
    values, squares, mask = (fft.rfft(part, 2 * bins, 1) for part in (level, level**2, read))
    parts = 2 * (squares * mask.conj()).real - 2 * np.abs(values) ** 2, np.abs(mask) ** 2
    differences, pairs = (fft.irfft(part.sum(0), axis=0)[1 : bins // 2 + 1] for part in parts)
    lags = []
    for difference, count in zip(differences.T, pairs.T):
        known = np.flatnonzero(count > 4.5)
        if len(known) > 1:
            variogram = difference[known] / count[known]
            lags.append(1 + known[np.argmax(variogram >= (variogram[0] + np.quantile(variogram, 0.8)) / 2)])
    return float(np.quantile(lags, 0.25)) if lags else math.inf
