"""Write creek.dat, the invented logger file of the tutorial: python examples/creek.py"""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

HEADER = """"TOA5","Creek","CR1000","1234","CR1000.Std.32","CPU:creek.CR1","5678","Hourly"
"TIMESTAMP","RECORD","Volume","Stage_up","Water_T"
"TS","RN","m3","cm","Deg C"
"","","Tot","Avg","Avg"
"""


def wandering(rng, hours, memory):
    """A process with the variance 1 that forgets its past within `memory` hours."""
    kept = np.exp(-1 / memory)
    return lfilter([np.sqrt(1 - kept**2)], [1, -kept], rng.standard_normal(hours))


def creek(rng):
    """A creek that is fed by melting snow: the water through a weir, the stage upstream and the temperature."""
    time = pd.date_range("2024-04-01", "2024-06-20 12:00", freq="h", name="TIMESTAMP")
    day = 2 * np.pi * time.hour.to_numpy() / 24
    warmth = wandering(rng, len(time), 90)
    melt = 0.6 * warmth + 0.8 * wandering(rng, len(time), 60) + 0.9 * np.cos(day - 4.7)
    signals = {"Volume": 120 + 18 * melt, "Stage_up": 42 + 3 * melt, "Water_T": 8 + warmth + 1.5 * np.cos(day - 3.9)}
    return (pd.DataFrame(signals, time) + rng.normal(0, [2.0, 0.4, 0.1], (len(time), 3))).round(2)


if __name__ == "__main__":
    table = creek(np.random.default_rng(0))
    print(f"The true volume in May is {table.Volume['2024-05'].sum():,.0f} m3.")
    table.loc["2024-05-10":"2024-05-15", "Volume"] = np.nan  # The weir's sensor fails.
    table = table.drop(table["2024-05-24 06:00":"2024-05-25 18:00"].index)  # The battery runs flat.
    table.insert(0, "RECORD", range(len(table)))
    rows = table.to_csv(header=False, na_rep="NAN", quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    Path("creek.dat").write_text(HEADER + rows)
