"""Time and memory against the size of the data: python examples/benchmarks/scale.py CASE"""

import argparse
import resource
import tempfile
import time
import timeit
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.signal import lfilter

import latentdyn as ld


def table(sizes, channels):
    rng = np.random.default_rng(0)
    series = np.repeat(np.arange(len(sizes)), sizes)
    hours = pd.Series(rng.uniform(0.5, 1.5, len(series))).groupby(series).cumsum().to_numpy().round(3)
    values = {
        f"x{k}": (np.sin(hours / 4 + series + k) + rng.normal(0, 0.1, len(series))).round(3) for k in range(channels)
    }
    return pd.DataFrame({"series": series, "time": hours, **values})


def timed(label, job):
    start = time.perf_counter()
    result = job()
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{label}: {seconds:.1f} s, peak so far {peak:.2f} GB", flush=True)
    return result


def whole_job(sizes, channels, folder):
    table(sizes, channels).to_csv(folder / "data.csv", index=False)
    ld.LatentODE().fit(table([50] * 2, 2))  # loads the kernels
    data = timed("read", lambda: ld.read(folder / "data.csv"))
    model = timed("fit", lambda: ld.LatentODE(horizon=12).fit(data))
    timed("forecast", lambda: model.forecast(data))


def latency(folder):
    data = table([100] * 10_000, 1)
    for background in (False, True):
        ld.LatentODE(horizon=24, steps=20, background=background).fit(data[:10_000]).save(folder / "model.ldm")
        model = ld.load(folder / "model.ldm")
        seconds = timeit.repeat(lambda model=model: model.forecast(data[:100]), number=1, repeat=30)
        print(f"background {background}: one series {1000 * np.median(seconds):.0f} ms")
        timed("10,000 series", lambda model=model: model.forecast(data))


def csv(folder):
    """The best of seven runs each, in turn, so that imports and the disk's cache count for neither."""
    rows = 5_000_000
    one = table([rows], 3).drop(columns="series").assign(time=pd.date_range("2020-01-01", periods=rows, freq="10s"))
    many = one.assign(station=np.repeat([f"S{k:03}" for k in range(100)], rows // 100))
    path = folder / "data.csv"
    for label, data in (("one series", one), ("100 series", many)):
        data.to_csv(path, index=False)
        readers = (lambda: pd.read_csv(path, parse_dates=["time"])), (lambda: ld.read(path))
        theirs, ours = np.min([[timeit.timeit(reader, number=1) for reader in readers] for _ in range(7)], 0)
        print(f"{label}: pandas {theirs:.2f} s, latentdyn {ours:.2f} s, ratio {ours / theirs:.2f}")


def events(_):
    """Events that come in bursts of three."""
    for count in (300, 10_000, 100_000):  # The first fit loads torch and the kernels.
        rng = np.random.default_rng(0)
        times = np.sort(rng.uniform(0, count, (count // 3, 1)) + rng.exponential(0.3, (count // 3, 3)), axis=None)
        log = pd.DataFrame({"time": times})
        model = ld.LatentODE(events="burst")
        timed(f"fit {count:,} events", partial(model.fit, log))
        timed("score them", partial(model.score, log))


class Reservoir(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.days, self.gain = (torch.nn.Parameter(torch.tensor(start)) for start in (20.0, 1.0))

    def forward(self, t, level, rain):
        return (self.gain * rain - level) / self.days


def equations(_):
    """A reservoir with process noise, under rain that changes in every row."""
    for rows in (100, 3_000, 30_000):  # The first fit loads torch and the kernels.
        rng = np.random.default_rng(0)
        kept = np.exp(-1 / 40)
        rain = rng.exponential(2, rows)
        level = lfilter([0, 1], [1, -kept], (1 - kept) * 0.5 * rain + rng.normal(0, 0.02, rows))
        record = pd.DataFrame({"time": range(rows), "rain": rain, "level": level + rng.normal(0, 0.02, rows)})
        for kind in (ld.LatentODE, ld.LatentSDE):
            model = kind(dynamics=Reservoir(), states=["level"], inputs="rain", positive=["days", "gain"])
            timed(f"{kind.__name__}, {rows:,} rows", partial(model.fit, record))


CASES = {
    "base": lambda folder: whole_job([500] * 20, 2, folder),
    "rows": lambda folder: whole_job([5_000] * 20, 2, folder),
    "series": lambda folder: whole_job([500] * 200, 2, folder),
    "channels": lambda folder: whole_job([500] * 20, 20, folder),
    "1m": lambda folder: whole_job([100] * 2_500, 4, folder),
    "10m": lambda folder: whole_job([100] * 25_000, 4, folder),
    "lopsided": lambda folder: whole_job([1_000_000] + [20] * 10_000, 1, folder),
    "wide": lambda folder: whole_job([2_000], 200, folder),
    "latency": latency,
    "csv": csv,
    "events": events,
    "equations": equations,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    warnings.simplefilter("ignore", ld.LatentdynWarning)
    with tempfile.TemporaryDirectory() as scratch:
        CASES[parser.parse_args().case](Path(scratch))
