"""The fixed shape that a channel repeats in each known period."""

import numpy as np
from scipy import fft, ndimage, special

from latentdyn.compilation import compiled
from latentdyn.data import ragged
from latentdyn.data.lines import CLOSE
from latentdyn.data.plan import Plan

SHAPE_POINTS = 1024  # points at which a shape is stored
LOW_HARMONICS = 3  # that are always kept in a shape; higher ones must stand out
MOST_SHAPE_HARMONICS = 168  # enough for a week's shape at a resolution of half an hour
SHAPE_SIGNIFICANCE = 0.005  # a shape that noise would match more often is no shape
RESTING_DEPTH = 3.0  # in standard deviations
COMPLETIONS = 25  # rounds of expectation and maximisation for censored readings


def fit_shapes(
    offsets: np.ndarray, time: np.ndarray, values: np.ndarray, censoring: np.ndarray, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """The shapes (periods, BINS) of one channel's readings, and the values with each censored one filled in.

    A censored value is its limit. It is replaced by its expectation given the shapes, again and again. The values
    that come back are draws, so that their variance is right too. Filled values agree with the shape whatever it is, so
    how far each harmonic is kept is settled before they do.
    """
    shapes = np.zeros((len(plan.periods), SHAPE_POINTS))
    turns = plan.turns(time)
    only = np.zeros(len(time), int)
    if not len(cells := np.flatnonzero(censoring)):
        return _backfitted(shapes, offsets, time, values, plan, 2), values
    limit = values[cells]
    side = censoring[cells]
    completed = values.copy()
    sd = 1.0
    centre = np.zeros(len(time))
    kept: dict[int, np.ndarray] = {}
    for _ in range(COMPLETIONS):
        inside = (side * (centre[cells] - limit) / sd).clip(-8, 8)
        hazard = np.exp(-0.5 * inside**2 - special.log_ndtr(inside)) / np.sqrt(2 * np.pi)
        completed[cells] = centre[cells] + side * sd * hazard
        unsure = sd**2 * (1 - hazard * (hazard + inside))
        season = evaluate(_backfitted(shapes, offsets, time, completed, plan, 1, kept)[None], turns, only)
        centre = season + (completed - season).clip(-5, 5).mean()
        sd = max(np.sqrt((((completed - centre).clip(-5, 5) ** 2).sum() + unsure.sum()) / len(time)), 0.05)
    completed[cells] += np.sqrt(unsure.clip(min=0)) * np.random.default_rng(0).standard_normal(len(cells))
    if len(plan.periods):
        shapes[0] += _resting_hours(turns[:, 0], censoring, plan.periods[0] / plan.gap) * RESTING_DEPTH * sd
    return shapes, completed


def _resting_hours(turns: np.ndarray, censoring: np.ndarray, readings_per_period: float) -> np.ndarray:
    """The side (BINS,) on which all readings at a phase were censored, as sunshine is at night; else 0.

    The likeliest shape there lies infinitely far beyond the limit, which the rounds of completion never reach. A phase
    counts only if chance could hardly have censored it in every cycle.
    """
    phases = int(np.clip(readings_per_period + 0.5, 2, 96))
    phase = np.floor(turns * phases + 0.5).astype(int) % phases
    resting = np.zeros(phases)
    cycles = np.bincount(np.unique(np.floor(turns * phases + 0.5).astype(int)) % phases, minlength=phases)
    for side in (-1, 1):
        always = np.bincount(phase, censoring != side, phases) == 0
        resting[always & (phases * np.mean(censoring == side) ** cycles < 0.01)] = side
    return np.interp(np.arange(SHAPE_POINTS) / SHAPE_POINTS, np.arange(phases) / phases, resting, period=1)


def _backfitted(
    shapes: np.ndarray,
    offsets: np.ndarray,
    time: np.ndarray,
    values: np.ndarray,
    plan: Plan,
    rounds: int,
    kept: dict[int, np.ndarray] | None = None,
) -> np.ndarray:
    """Improve the `shapes` in place, each on what the others and the drift leave, and return them.

    If `kept` is given, it remembers by period the share of each harmonic that was first kept.
    """
    series = ragged.owners(offsets)
    values = values.clip(-5, 5)
    turns = plan.turns(time)
    only = np.zeros(len(time), int)
    close = len(plan.periods) > 1 and (np.diff(np.log(plan.periods)) < CLOSE).any()  # These take longer to part.
    for k in [*range(len(plan.periods))] * (rounds + 4 * close):
        period = plan.periods[k]
        rest = values - evaluate(shapes[None], turns, only)
        edges = (time + side * period for side in (-0.4999, 0.5001))
        low, high = (ragged.first_after(time, offsets[series], offsets[series + 1], edge) for edge in edges)
        total = np.concatenate([[0], np.cumsum(rest)])
        rest += evaluate(shapes[None, k : k + 1], turns[:, k : k + 1], only) - (total[high] - total[low]) / (high - low)
        harmonics = int(min(period / plan.gap / 2 + 0.2, MOST_SHAPE_HARMONICS))  # Months and quarters differ in length.
        spectrum, shares = _harmonics(turns[:, k], series, rest, harmonics)
        shapes[k] = fft.irfft(spectrum * (shares if kept is None else kept.setdefault(k, shares)), SHAPE_POINTS)
    return shapes


def _harmonics(
    turns: np.ndarray, series: np.ndarray, values: np.ndarray, harmonics: int
) -> tuple[np.ndarray, np.ndarray]:
    """The spectrum of the mean cycle, and the share of each harmonic to keep, as far as groups of cycles agree."""
    bins = 2 * max(harmonics, 1)
    cycle = np.floor(turns + 1e-6).astype(int)
    _, group = np.unique(
        np.cumsum((np.diff(cycle, prepend=0) != 0) | (np.diff(series, prepend=0) != 0)) % 11, return_inverse=True
    )
    groups = group.max() + 1
    if groups < 3:
        return np.zeros(2), np.zeros(2)
    place = group * bins + np.floor(turns * bins + 0.4999).astype(int) % bins
    total, count = (np.bincount(place, weights, groups * bins).reshape(groups, bins) for weights in (values, None))
    without = [
        _filled(total.sum(0) - group_total, count.sum(0) - group_count)
        for group_total, group_count in zip(total, count)
    ]
    spectrum = fft.rfft(_filled(total.sum(0), count.sum(0)))
    noise = (groups - 1) * fft.rfft(without).var(0)  # the jackknife
    strength = np.abs(spectrum) ** 2 / (noise + 1e-12) + 1e-12
    spectrum[0], spectrum[-1] = 0, spectrum[-1] / 2
    shares = np.clip(1 - 1.5 / strength, 0, 1) * _supported(strength)
    return spectrum * SHAPE_POINTS / bins, shares if _chance_in_noise(
        strength[1:], groups
    ) < SHAPE_SIGNIFICANCE else 0 * shares


def _chance_in_noise(strength: np.ndarray, groups: int) -> float:
    """The p-value of a shape. Without one, each harmonic's `strength` follows an F distribution.

    Fisher's method joins the first one, the low ones, and all; Bonferroni's rule allows for those three looks.
    """
    surprise = -2 * np.log(special.fdtrc(2, 2 * (groups - 1), strength) + 1e-300)
    looks = [surprise[:count] for count in (1, LOW_HARMONICS, len(surprise))]
    return len(looks) * min(special.chdtrc(2 * len(look), look.sum()) for look in looks)


def _supported(strength: np.ndarray) -> np.ndarray:
    """From 0 to 1 per harmonic. Among many, some look strong by chance, so a high one needs strong neighbours too."""
    nearby = ndimage.uniform_filter1d(strength[1:], 9, mode="reflect")
    return np.where(np.arange(len(strength)) <= LOW_HARMONICS, 1, np.append(1, np.clip(nearby - 1.5, 0, 1)))


def _filled(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    known = np.flatnonzero(count)
    return np.interp(np.arange(len(total)), known, total[known] / count[known], period=len(total))


def evaluate(shapes: np.ndarray, turns: np.ndarray, channel: np.ndarray) -> np.ndarray:
    """The sum (cells,) of each cell's own `shapes` (channels, periods, BINS) after its `turns` (cells, periods)."""
    season = np.zeros((len(channel), 1), np.float64)
    _add_shapes(np.ascontiguousarray(shapes), np.ascontiguousarray(turns), channel.astype(np.int64), season)
    return season[:, 0]


def everywhere(shapes: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """As `evaluate`, for all channels: from `turns` (..., periods) to (..., channels)."""
    season = np.zeros((*turns.shape[:-1], len(shapes)))
    rows = season.reshape(-1, len(shapes))
    _add_shapes(shapes, turns.reshape(len(rows), shapes.shape[1]), np.zeros(len(rows), np.int64), rows)
    return season


@compiled
def _add_shapes(shapes: np.ndarray, turns: np.ndarray, first: np.ndarray, out: np.ndarray) -> None:
    """Add to each row of `out` the shapes of the channels from its `first` on."""
    for q in range(len(turns)):
        for k in range(turns.shape[1]):
            place = turns[q, k] % 1 * SHAPE_POINTS
            left = int(place)
            for c in range(out.shape[1]):
                low = shapes[first[q] + c, k, left % SHAPE_POINTS]
                high = shapes[first[q] + c, k, (left + 1) % SHAPE_POINTS]
                out[q, c] += low + (place - left) * (high - low)
