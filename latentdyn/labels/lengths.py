"""Labels for series that are shorter or longer than those of the fit.

The views of a whole series stretch it to one length, so they misread such a series. It is taken as a part of a usual
one, or as several, and is judged in windows by learners that were fitted and calibrated on windows of that length.
"""

from dataclasses import dataclass

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.panel import Panel
from latentdyn.labels import views
from latentdyn.labels.learners import Ridge, Stack
from latentdyn.labels.spectra import Spectra

Array = np.ndarray
SHARES = (3 / 4, 1 / 2, 1 / 4, 1 / 8)  # the lengths of the windows, relative to the usual series
RARE = 0.01  # the share of the training series, at each end, whose lengths do not count as usual
LEEWAY = 1.1  # the factor by which a series may be shorter or longer than the usual ones, or shorter than a window
MOST_WINDOWS = 50  # of one series


@dataclass(frozen=True)
class Windows:
    """The learners for windows of one `length`, in model time."""

    length: float
    on_summaries: Ridge
    on_spectra: Ridge
    stack: Stack

    @classmethod
    def fit(cls, panel: Panel, labels: Array, spectra: Spectra, length: float, rng: np.random.Generator) -> "Windows":
        """Each series gives one window at random, so that leaving a window out leaves its series out."""
        windows = _windows(panel, np.arange(len(labels)), rng.random(len(labels)), length)
        on_summaries, by_summaries = Ridge.fit(views.summaries(windows), labels)
        on_spectra, by_spectra = Ridge.fit(spectra.features(windows), labels)
        return cls(length, on_summaries, on_spectra, Stack.fit(np.array([by_summaries, by_spectra]), labels))

    def chances(self, panel: Panel, series: Array, spectra: Spectra) -> Array:
        """The mean chances (series, classes) of windows that overlap by half, and cover each of the `series`."""
        counts = np.ceil(2 * views.spans(panel)[series] / self.length - 1).clip(1, MOST_WINDOWS).astype(int)
        places = np.concatenate([np.linspace(0, 1, count) for count in counts])
        windows = _windows(panel, series.repeat(counts), places, self.length)
        scores = [self.on_summaries.scores(views.summaries(windows)), self.on_spectra.scores(spectra.features(windows))]
        return np.add.reduceat(self.stack.chances(np.array(scores)), np.cumsum(counts) - counts) / counts[:, None]


@dataclass(frozen=True)
class Lengths:
    """Which lengths are usual, and how to label a series of any other.

    Attributes:
        shortest: Of the usual lengths, in model time, like the `longest`.
        windows: From the longest to the shortest.
        shares: (classes,) of the training series. They are the chances of a series that is too short for any window.
    """

    shortest: float
    longest: float
    windows: list[Windows]
    shares: Array

    @classmethod
    def fit(cls, panel: Panel, labels: Array, spectra: Spectra, rng: np.random.Generator) -> "Lengths":
        """From the training series."""
        spans = views.spans(panel)
        lengths = [share * float(np.median(spans)) for share in SHARES]
        return cls(
            shortest=float(np.quantile(spans, RARE, method="higher")) / LEEWAY - spectra.step,
            longest=float(np.quantile(spans, 1 - RARE, method="lower")) * LEEWAY + spectra.step,
            windows=[Windows.fit(panel, labels, spectra, length, rng) for length in lengths],
            shares=np.bincount(labels) / len(labels),
        )

    def unusual(self, panel: Panel) -> Array:
        """The numbers of the series of another length."""
        spans = views.spans(panel)
        return np.flatnonzero((spans < self.shortest) | (spans > self.longest))

    def chances(self, panel: Panel, series: Array, spectra: Spectra) -> Array:
        """Those (series, classes) of some `series`, each from the longest windows that fit in it."""
        chances, spans = np.tile(self.shares, (len(series), 1)), views.spans(panel)[series]
        is_open = np.ones(len(series), bool)
        for windows in self.windows:
            if (fits := is_open & (LEEWAY * spans >= windows.length)).any():
                chances[fits] = windows.chances(panel, series[fits], spectra)
                is_open &= ~fits
        return chances


def _windows(panel: Panel, series: Array, places: Array, length: float) -> Panel:
    """A window of each of the `series`, as a series of its own. At the place 0 it opens that, and at 1 it ends it."""
    start = panel.time[panel.offsets[series]] + places * (views.spans(panel)[series] - length).clip(min=0)
    first = np.minimum(panel.first_after(series, np.nextafter(start, -np.inf)), panel.last_rows(series))
    stop = panel.first_after(series, panel.time[first] + length)
    return panel.of_rows(ragged.ranges(first, stop), np.append(0, np.cumsum(stop - first)))
