"""A short fit beside statsforecast: python examples/benchmarks/short.py

The record is the last 12 years of CO2 at Mauna Loa, as monthly means. Needs the 'peers' extra.
"""

import time
import timeit

from statsforecast.models import AutoARIMA, AutoETS

import latentdyn as ld

weekly = ld.datasets.co2().to_dataframe().set_index("time").co2
record = weekly.resample("MS").mean().interpolate()[-144:]
values = record.to_numpy()
WAYS = {
    "latentdyn": lambda: ld.LatentODE(horizon="2y").fit(record).forecast(record),
    "AutoETS": lambda: AutoETS(season_length=12).forecast(values, 24, level=[90]),
    "AutoARIMA": lambda: AutoARIMA(season_length=12).forecast(values, 24, level=[90]),
}

if __name__ == "__main__":
    for name, run in WAYS.items():
        print(f"{name}: {min(timeit.repeat(run, timer=time.process_time, number=1, repeat=3)):.2f} s")
