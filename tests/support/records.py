"""Simulated records that several files of tests fit."""

import numpy as np
import pandas as pd

COOLING_TIMES = np.linspace(0, 10, 60)


def cups(unit=1.0, starts=(90,)):
    """A cup for each start, which cools to 20 at the rate 0.3."""
    rng = np.random.default_rng(0)
    heat = [20 + (start - 20) * np.exp(-0.3 * COOLING_TIMES) + rng.normal(0, 0.3, 60) for start in starts]
    series = np.arange(len(starts)).repeat(60)
    return pd.DataFrame(
        {"series": series, "time": np.tile(COOLING_TIMES, len(starts)), "y": unit * np.concatenate(heat)}
    )
