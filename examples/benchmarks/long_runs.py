"""Whether learned dynamics stay true over a long run: chaos, a limit cycle and a real laser.

python examples/benchmarks/long_runs.py [--laser FILE.csv]

The simulated systems are read at random times, with noise of 5% of each channel's standard deviation.
The laser is data set A of the Santa Fe competition, as a column `intensity` of at least 10,000 rows.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline
from sklearn.neighbors import KNeighborsRegressor

import latentdyn as ld

NOISE = 0.05
LYAPUNOV_TIME = 1 / 0.906  # of the Lorenz system
PATHS = 9


def lorenz(_, state):
    x, y, z = state
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def van_der_pol(_, state):
    x, v = state
    return v, 2 * (1 - x**2) * v - x


class Run(NamedTuple):
    """One long true run, which has settled before time 0. Its first states are read as the `channels`."""

    solution: object
    channels: list[str]

    @classmethod
    def of(cls, rates, start, channels, end):
        return cls(solve_ivp(rates, (-50, end), start, "DOP853", dense_output=True, rtol=1e-9, atol=1e-9).sol, channels)

    def at(self, times):
        """The exact channels (times, channels)."""
        return self.solution(times)[: len(self.channels)].T

    def spread(self):
        return self.at(np.linspace(0, 400, 20_000)).std(0)

    def readings(self, count, gap, end, rng):
        """Readings that are `gap` apart on average. The last is at `end`."""
        times = end - np.append(np.sort(rng.uniform(0, count * gap, count - 1))[::-1], 0)
        values = rng.normal(self.at(times), NOISE * self.spread())
        return pd.DataFrame(values, columns=self.channels).assign(time=times)


def sampled_paths(model, given, leads, channels):
    """Noise-free paths (PATHS, leads, channels) after the last reading."""
    drawn = model.sample(given, given.time.max() + leads, n=PATHS, noise=False)
    return drawn[channels].to_dataarray().transpose("sample", "time", "variable").values


def valid_time(model, run, rng):
    """The Lyapunov times for which the mean forecast stays within 0.4 of the spread, as a mean over 30 origins."""
    leads = np.linspace(0.02, 8, 400)
    limit = 0.4 * np.linalg.norm(run.spread())
    lasted = []
    for origin in 250 + 20 * np.arange(30):
        times = origin + leads * LYAPUNOV_TIME
        answer = model.predict(run.readings(200, 0.05, origin, rng), times, noise=False).sel(statistic="mean")
        errors = np.linalg.norm(answer[run.channels].to_dataarray().values.T - run.at(times), axis=1)
        lasted.append(leads[0] * np.logical_and.accumulate(errors <= limit).sum())
    return np.mean(lasted)


def attractor_distances(model, run, rng):
    """The total variation from the attractor's histogram: the median over sampled paths, and over true ones.

    A path lasts 100 Lyapunov times. A lone channel is paired with its own value seven samples before.
    """
    leads = np.linspace(0.02, 100, 5000) * LYAPUNOV_TIME
    true_paths = np.array([run.at(300 + number * leads[-1] + leads) for number in range(3 * PATHS)])
    low = true_paths.min((0, 1))
    width = np.ptp(true_paths, axis=(0, 1))

    def histogram(path):
        points = (path - low) / width
        bins = 5
        if len(run.channels) == 1:
            points = np.hstack([points[7:], points[:-7]])
            bins = 10
        edges = [-np.inf, *np.linspace(-0.05, 1.05, bins + 1), np.inf]
        return np.histogramdd(points, [edges] * points.shape[1])[0] / len(points)

    attractor = np.mean([histogram(path) for path in true_paths[PATHS:]], axis=0)

    def distance(paths):
        return np.median([np.abs(histogram(path) - attractor).sum() / 2 for path in paths])

    drawn = sampled_paths(model, run.readings(200, 0.05, 250, rng), leads, run.channels)
    return distance(drawn), distance(true_paths[:PATHS])


def chaos(channels):
    rng = np.random.default_rng(0)
    run = Run.of(lorenz, [1, 1, 25], channels, end=3300)
    model = ld.LatentODE(horizon=1.0).fit(run.readings(4000, 0.05, 200, rng))
    valid = valid_time(model, run, rng)
    ours, floor = attractor_distances(model, run, rng)
    print(f"Lorenz from {channels}: valid for {valid:.1f}; distance {ours:.2f}, of true runs {floor:.2f}", flush=True)


def limit_cycle():
    rng = np.random.default_rng(0)
    run = Run.of(van_der_pol, [2, 0], ["x", "v"], end=1100)
    model = ld.LatentODE(horizon=15.0).fit(run.readings(1500, 0.3, 450, rng))
    leads = 7.63 * np.linspace(50, 60, 4000)  # cycles 50 to 60

    def amplitude_and_period(x):
        upward = np.flatnonzero((x[:-1] < 0) & (x[1:] >= 0))
        crossings = [np.interp(0, x[row : row + 2], leads[row : row + 2]) for row in upward]
        return np.array([np.ptp(x) / 2, np.diff(crossings).mean()])

    exact = amplitude_and_period(run.at(600 + leads)[:, 0])
    paths = sampled_paths(model, run.readings(200, 0.3, 600, rng), leads, run.channels)
    amplitude, period = np.median([np.abs(amplitude_and_period(path[:, 0]) / exact - 1) for path in paths], axis=0)
    print(f"Van der Pol after 50 cycles: the amplitude is off by {amplitude:.2%}, the period by {period:.2%}")


def laser(path):
    """The first 1,000 points train. The rival continues the stretches of those that best match the last 16 points."""
    table = pd.read_csv(path).rename_axis("time").reset_index()
    model = ld.LatentODE(horizon=100).fit(table[:1000])
    intensity = table.intensity.to_numpy(float)
    # A stretch may begin between two samples, in steps of an eighth.
    fine = CubicSpline(range(1000), intensity[:1000])(np.arange(0, 999, 1 / 8))
    stretches = sliding_window_view(fine, 116 * 8)[:, ::8]
    recency = np.geomspace(0.3, 1, 16)
    analogues = KNeighborsRegressor(8, weights=lambda distances: (distances + 1e-9) ** -4)
    analogues.fit(stretches[:, :16] * recency, stretches[:, 16:])
    errors = []
    for origin in range(1500, 10_000, 500):
        truth = intensity[origin : origin + 100]
        answer = model.predict(table[origin - 1000 : origin], origin + np.arange(100), noise=False)
        ours = answer.intensity.sel(statistic="mean").values
        theirs = analogues.predict([intensity[origin - 16 : origin] * recency])[0]
        errors.append(np.mean(([ours, theirs] - truth) ** 2, axis=1) / truth.var())
    print("laser: squared error over variance {:.2f}, by analogues {:.2f}".format(*np.mean(errors, axis=0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--laser")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.laser:
        laser(arguments.laser)
    chaos(["x", "y", "z"])
    chaos(["x"])
    limit_cycle()
