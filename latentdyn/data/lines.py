"""Sharp spectral lines: those that lie close together, as the tides' do, and strong ones beside other cycles."""

from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage, optimize

Array = np.ndarray
PERIODOGRAM_BINS = 16_384  # the most into which the readings are averaged
PERIODOGRAM_CHANNELS = 8  # the most that are searched for lines
MOST_LINES = 6  # periods that are kept; each adds states to the structural model
FEWEST_CYCLES = 6  # that a line must go through in the record
CYCLES_TO_BEAT = 12  # the same for a line that lies close to another
STRONG = 0.25  # of what a straight line leaves of a channel's variance
PERIODOGRAM_PADDING = 4  # the periodogram is this many times finer than the record resolves
PROMINENCE = 60.0  # a line's power over the median power around it; noise reaches it with a chance of 1e-18
LEAST_LINE_SHARE = 0.003  # of a channel's variance, that a line must explain
CLOSE = 0.15  # two lines whose frequencies differ by less than this share beat against each other


def sharp_cycles(offsets: Array, time: Array, values: Array, gap: float, known: Sequence[float]) -> list[float]:
    """The periods of all sharp lines in the longest series if two lie close together; else each channel's strong one.

    One line without any other period is left to the structural model's own cycle, which may wander. Harmonics of the
    `known` periods are in those periods' shapes already.
    """
    rows, place = _stretch(offsets, time, gap)
    if place[-1] < 4 * FEWEST_CYCLES:
        return []
    strong: list[float] = []
    for column in values[rows, :PERIODOGRAM_CHANNELS].T:
        read = ~np.isnan(column)
        at = place[read]
        tame = column[read].clip(-5, 5).astype(float)
        lines = _lines(at, tame) if read.sum() > 100 else np.empty(0)
        bases = [gap / period for period in known] + strong
        own = [line for line in lines if not any(_is_harmonic(line, base, place[-1]) for base in bases)]
        fundamentals = np.sort([line for line in own if line > CYCLES_TO_BEAT / place[-1]])
        if (np.diff(fundamentals) < CLOSE * fundamentals[1:]).any():
            return (gap / fundamentals).tolist()
        if own and _residual(at, tame, np.array(own[:1])).var() < (1 - STRONG) * _residual(at, tame, lines[:0]).var():
            strong.append(own[0])
    return [gap / line for line in strong] if len(strong) + len(known) > 1 else []


def _stretch(offsets: Array, time: Array, gap: float) -> tuple[Array, Array]:
    """The latest rows of the longest series, and their times in gaps from the first of them."""
    longest = np.diff(offsets).argmax()
    rows = np.arange(offsets[longest], offsets[longest + 1])
    rows = rows[time[rows] > time[rows[-1]] - (PERIODOGRAM_BINS - 1) * gap]
    return rows, (time[rows] - time[rows[0]]) / gap


def _refined(place: Array, values: Array, lines: Array, span: float) -> Array:
    """The frequencies that fit the values best, within half a cycle over the `span` of the given `lines`."""

    def residuals(moves: Array) -> Array:
        return _residual(place, values, lines + moves / span)

    return lines + optimize.least_squares(residuals, 0 * lines, bounds=(-0.5, 0.5)).x / span


def _is_harmonic(line: float, base: float, span: float) -> bool:
    """Whether a line is one of the first harmonics of `base`, or a sideband too near to tell from one."""
    return abs(line / base - round(line / base)) * base < 1 / span and round(line / base) > 0


def _residual(place: Array, values: Array, lines: Array) -> Array:
    angles = 2 * np.pi * place[:, None] * lines
    terms = np.column_stack([np.ones_like(place), place / place[-1], np.cos(angles), np.sin(angles)])
    return values - terms @ np.linalg.lstsq(terms, values, rcond=None)[0]


def _lines(place: Array, values: Array) -> Array:
    """Frequencies in cycles per gap, found one at a time in what the others leave, and then refined together."""
    bins = np.round(place).astype(int)
    lines = np.empty(0)
    size = fft.next_fast_len(PERIODOGRAM_PADDING * (bins[-1] + 1))
    span = max(place[-1] - place[0], 1)
    frequency = fft.rfftfreq(size)
    for _ in range(MOST_LINES):
        rest = _residual(place, values, lines)
        power = np.abs(fft.rfft(np.bincount(bins, rest), size)) ** 2
        floor = np.repeat(ndimage.median_filter(power[::PERIODOGRAM_PADDING], 31, mode="mirror"), PERIODOGRAM_PADDING)[
            : len(power)
        ]
        apart = np.abs(frequency[:, None] - lines).min(1, initial=1) > 0.9 / span
        strong = 2 * power / len(values) ** 2 > LEAST_LINE_SHARE * values.var()
        sharp = (power > PROMINENCE * floor) & (frequency > FEWEST_CYCLES / span) & (frequency < 0.35)
        if not (apart & strong & sharp).any():
            break
        start = np.append(lines, frequency[np.argmax(power * (apart & strong & sharp))])
        lines = _refined(place, values, start, span)
    return lines
