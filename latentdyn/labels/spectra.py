"""The spectrum of each series at the data's own spacing. It sees fast signals, and does not depend on the length."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, signal

from latentdyn.data.panel import Panel
from latentdyn.labels.views import CLIPPED_VALUE, spans

Array = np.ndarray
BANDS_PER_OCTAVE = 4  # over which the periodogram is averaged
FEWEST_BANDS = 4  # that make a spectrum
MOST_BANDS = 600  # of all channels together
LONGEST_PAUSE = 8  # in steps; a longer pause is shortened to this, so that bursts of readings keep their own spacing
SPECTRUM_PADDING = 4  # the factor by which zeros refine the grid of frequencies
FAINTEST = 1e-4  # the power, in units of a channel's variance over all series, below which bands are alike


@dataclass(frozen=True)
class Spectra:
    """Series are interpolated at one `step`, and their power is summed between the frequencies `edges` (bands + 1,)."""

    step: float
    edges: Array

    @classmethod
    def of(cls, panel: Panel) -> "Spectra":
        """Bands of equal ratio, from one cycle in the usual series to the fastest that its usual gap can show."""
        gaps = np.diff(panel.time)[np.diff(panel.series) == 0]
        step = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0
        fastest = 0.5 / step
        slowest = 1 / max(float(np.median(spans(panel))), 4 * step)
        wanted = min(BANDS_PER_OCTAVE * np.log2(fastest / slowest), MOST_BANDS / panel.values.shape[1])
        return cls(step, np.geomspace(slowest, fastest, max(int(wanted), FEWEST_BANDS) + 1))

    def features(self, panel: Panel) -> Array:
        """Those (series, features) of all channels. A channel that has under three readings in a series gives NaN."""
        bounds = zip(panel.offsets, panel.offsets[1:])
        return np.array([self._of_series(panel.time[a:b], panel.values[a:b]).ravel() for a, b in bounds], np.float32)

    def _of_series(self, time: Array, values: Array) -> Array:
        """The features (channels, features) of one series.

        They are the share of the power below each edge, the log of the power in each band, the logs of the peak's and
        of the mean frequency, and the skewness of the changes, which tells a rising sawtooth from a falling one.
        """
        is_read = np.isfinite(values).sum(0) >= 3
        curves = self._curves(time, values[:, is_read])
        points = curves.shape[1]
        size = fft.next_fast_len(SPECTRUM_PADDING * points)
        frequency = fft.rfftfreq(size, self.step)[1:]
        tapered = (curves - curves.mean(1, keepdims=True)) * signal.windows.cosine(points)
        power = np.abs(fft.rfft(tapered, size)[:, 1:]) ** 2 / (size * points) + 1e-30
        below = np.reshape([np.interp(self.edges, frequency, row, 0) for row in power.cumsum(1)], (-1, len(self.edges)))
        total = power.sum(1)
        changes = np.diff(curves)
        known = [
            below / total[:, None],
            np.log(np.diff(below) + FAINTEST),
            np.log(frequency[power.argmax(1)]),
            power @ np.log(frequency) / total,
            np.arcsinh((changes**3).mean(1) / ((changes**2).mean(1) ** 1.5 + 1e-30)),
        ]
        features = np.full((len(is_read), 2 * len(self.edges) + 2), np.nan)
        features[is_read] = np.column_stack(known)
        return features

    def _curves(self, time: Array, values: Array) -> Array:
        """The channels (channels, points) on an even grid."""
        time = np.append(0, np.cumsum(np.minimum(np.diff(time), LONGEST_PAUSE * self.step)))
        grid = self.step * np.arange(max(round(time[-1] / self.step), 1) + 1)
        curves = np.empty((values.shape[1], len(grid)))
        for curve, column in zip(curves, values.clip(-CLIPPED_VALUE, CLIPPED_VALUE).T):
            read = ~np.isnan(column)
            curve[:] = np.interp(grid, time[read], column[read])
        return curves
