"""Labels for series that are shorter or longer than those of the fit.

Such a series may be the opening of a usual one, any stretch of one, or a whole one at another speed. Each account
gives an `Opinion`, and counts as far as the series looks, on that account, like those that its learners saw.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.panel import Panel
from latentdyn.labels import views
from latentdyn.labels.learners import Ridge, Stack
from latentdyn.labels.spectra import Spectra

Array = np.ndarray
WINDOW_SHARES = (3 / 4, 1 / 2, 1 / 4, 1 / 8)  # the lengths of the windows, relative to the usual series
RARE_LENGTHS = 0.01  # the share of the training series, at each end, whose lengths do not count as usual
LEEWAY = 1.1  # the factor by which a series may be shorter or longer than the usual ones, or shorter than a window
WINDOWS_PER_SERIES = 50  # the most that are judged
SERIES_PER_CLASS = 500  # the most that the learners of windows are fitted to
USUAL_NOVELTY = 0.002  # about that of a new series of the training kind, after a fit to some dozens


class Opinion(NamedTuple):
    """The `chances` (series, classes) on one account, and the `novelty` (series,) of the features on that account."""

    chances: Array
    novelty: Array


@dataclass(frozen=True)
class WindowLearners:
    """The learners for windows of one `length` in model time, that open their series or else lie `anywhere` in it."""

    length: float
    anywhere: bool
    on_summaries: Ridge
    on_spectra: Ridge
    stack: Stack

    @classmethod
    def fit(cls, panel: Panel, labels: Array, spectra: Spectra, length: float, places: Array) -> "WindowLearners":
        """Each series gives one window at its place, so that leaving a window out leaves its series out."""
        windows = _windows(panel, np.arange(len(labels)), places, length)
        on_summaries, by_summaries = Ridge.fit(views.summaries(windows), labels)
        on_spectra, by_spectra = Ridge.fit(spectra.features(windows), labels)
        stack = Stack.fit(np.array([by_summaries, by_spectra]), labels)
        return cls(length, bool(places.any()), on_summaries, on_spectra, stack)

    def opinion(self, panel: Panel, series: Array, spectra: Spectra) -> Opinion:
        """That of each of the `series`' opening window, or the mean of windows that overlap by half and cover it."""
        most = WINDOWS_PER_SERIES if self.anywhere else 1
        counts = np.ceil(2 * views.spans(panel)[series] / self.length - 1).clip(1, most).astype(int)
        places = np.concatenate([np.linspace(0, 1, count) for count in counts])
        windows = _windows(panel, series.repeat(counts), places, self.length)
        learners = (self.on_summaries, views.summaries(windows)), (self.on_spectra, spectra.features(windows))
        chances = self.stack.chances(np.array([ridge.scores(features) for ridge, features in learners]))
        novelty = np.mean([ridge.novelty(features) for ridge, features in learners], 0)
        firsts = np.cumsum(counts) - counts
        return Opinion(np.add.reduceat(chances, firsts) / counts[:, None], np.add.reduceat(novelty, firsts) / counts)


@dataclass(frozen=True)
class Lengths:
    """Which lengths are usual, and how to label a series of any other.

    Attributes:
        shortest: Of the usual lengths, in model time, like the `median` and the `longest`.
        openings: The learners of windows that open a series, from the longest window to the shortest.
        stretches: Likewise those of windows anywhere in a series.
        shares: (classes,) of the training series. They are the chances of a series that is too short for any window.
    """

    shortest: float
    median: float
    longest: float
    openings: list[WindowLearners]
    stretches: list[WindowLearners]
    shares: Array

    @classmethod
    def fit(cls, panel: Panel, labels: Array, spectra: Spectra, rng: np.random.Generator) -> "Lengths":
        """From the training series."""
        spans = views.spans(panel)
        share = min(SERIES_PER_CLASS / np.bincount(labels).mean(), 1)
        median = float(np.median(spans))
        by_class = (rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels))
        chosen = np.concatenate([series[: max(round(share * len(series)), 2)] for series in by_class])
        sample = _windows(panel, chosen, np.zeros(len(chosen)), np.inf)

        def windows(places: Array) -> list[WindowLearners]:
            return [
                WindowLearners.fit(sample, labels[chosen], spectra, part * median, places) for part in WINDOW_SHARES
            ]

        return cls(
            shortest=float(np.quantile(spans, RARE_LENGTHS, method="higher")) / LEEWAY - spectra.step,
            median=median,
            longest=float(np.quantile(spans, 1 - RARE_LENGTHS, method="lower")) * LEEWAY + spectra.step,
            openings=windows(np.zeros(len(chosen))),
            stretches=windows(rng.random(len(chosen))),
            shares=np.bincount(labels) / len(labels),
        )

    def unusual(self, panel: Panel) -> Array:
        """The numbers of the series of another length."""
        spans = views.spans(panel)
        return np.flatnonzero((spans < self.shortest) | (spans > self.longest))

    def chances(self, panel: Panel, series: Array, spectra: Spectra, of_wholes: Callable[[Panel], Opinion]) -> Array:
        """Those (series, classes) of some `series`. `of_wholes` judges series of the usual length."""
        opinions = [
            self._by_windows(self.openings, panel, series, spectra),
            self._by_windows(self.stretches, panel, series, spectra),
            of_wholes(self._at_usual_speed(panel, series)),
        ]
        weights = np.array([(opinion.novelty + USUAL_NOVELTY) ** -2 for opinion in opinions])
        chances = np.array([opinion.chances for opinion in opinions])
        return (weights[..., None] * chances).sum(0) / weights.sum(0)[:, None]

    def _by_windows(self, ladder: list[WindowLearners], panel: Panel, series: Array, spectra: Spectra) -> Opinion:
        """The opinion on each of the `series` of the longest windows that fit in it."""
        chances = np.tile(self.shares, (len(series), 1))
        novelty = np.zeros(len(series))
        spans = views.spans(panel)[series]
        is_open = np.ones(len(series), bool)
        for windows in ladder:
            if (fits := is_open & (LEEWAY * spans >= windows.length)).any():
                chances[fits], novelty[fits] = windows.opinion(panel, series[fits], spectra)
                is_open &= ~fits
        return Opinion(chances, novelty)

    def _at_usual_speed(self, panel: Panel, series: Array) -> Panel:
        """The `series`, each with its time stretched to the median length."""
        wholes = _windows(panel, series, np.zeros(len(series)), np.inf)
        start = wholes.time[wholes.offsets[:-1]][wholes.series]
        span = views.spans(wholes)[wholes.series]
        return dataclasses.replace(wholes, time=start + (wholes.time - start) * self.median / np.where(span, span, 1))


def _windows(panel: Panel, series: Array, places: Array, length: float) -> Panel:
    """A window of each of the `series`, as a series of its own. At the place 0 it opens that, and at 1 it ends it."""
    start = panel.time[panel.offsets[series]] + places * (views.spans(panel)[series] - length).clip(min=0)
    first = np.minimum(panel.first_after(series, np.nextafter(start, -np.inf)), panel.last_rows(series))
    stop = panel.first_after(series, panel.time[first] + length)
    return panel.of_rows(ragged.ranges(first, stop), np.append(0, np.cumsum(stop - first)))
