"""A real record and two simulated systems, none of which needs a download."""

from importlib import resources

import numpy as np
import pandas as pd
import xarray as xr
from scipy.integrate import solve_ivp

from latentdyn.errors import DataError
from latentdyn.io.reading import read

__all__ = ["co2", "predator_prey", "spirals"]


def co2() -> xr.Dataset:
    """Weekly CO2 at Mauna Loa, 1958 to 2001, with its outages (Keeling and Whorf, Scripps; public domain)."""
    with resources.as_file(resources.files(__name__) / "co2.csv") as path:
        data = read(path)
    data.co2.attrs["units"] = "ppm"
    return data.assign_attrs(source="the CO2 record")


def predator_prey(seed: int = 0) -> pd.DataFrame:
    """One run of the Lotka-Volterra equations: `hare` and `lynx` at 150 random times in 30 years, with 5% noise."""

    def rates(_: float, state: np.ndarray) -> np.ndarray:
        return state * [0.55 - 0.028 * state[1], 0.024 * state[0] - 0.8]

    rng = np.random.default_rng(seed)
    time = np.sort(rng.uniform(0, 30, 150))
    hare, lynx = solve_ivp(rates, (0, 30), [30, 4], t_eval=time, rtol=1e-9).y * rng.normal(1, 0.05, (2, 150))
    return pd.DataFrame({"time": time, "hare": hare, "lynx": lynx})


def spirals(
    count: int = 1000, observed: int = 30, *, noise: float = 0.1, seed: int = 0, starts: tuple[int, int] = (100, 800)
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The two-way spirals of Chen et al. 2018, section 5.1.

    Each series is 100 consecutive points, of 1,000 on θ in [0, 6π], from a random start on one of two spirals.

    Args:
        count: Series.
        observed: How many of the 100 points are kept, at random.
        noise: The standard deviation added to them.
        seed: The same seed gives the same spirals.
        starts: The first and the last of the 1,000 points at which a series may start. With (200, 700), the truth
            before and after each series lies where series with the default starts have been.

    Returns:
        The readings (series, time, x, y); and the noise-free truth with `theta` and `direction`, from 100
        points before each series to 100 after it. Time is θ since the series' start.
    """
    if not 1 <= observed <= 100:
        raise DataError(f"observed must be between 1 and 100, got {observed}")
    if not 100 <= starts[0] <= starts[1] <= 800:
        raise DataError(f"starts must be two rising numbers between 100 and 800, got {starts}")
    rng = np.random.default_rng(seed)
    step = 6 * np.pi / 999
    time = step * np.arange(-100, 200)
    theta = step * rng.integers(starts[0], starts[1] + 1, (count, 1)) + time
    clockwise = rng.random((count, 1)) < 0.5
    angle = np.where(clockwise, 6 * np.pi + 1 - theta, theta)
    points = np.where(clockwise, 15 / np.maximum(angle, 1), 0.3 * angle) * np.exp(1j * angle) + np.where(
        clockwise, -5, 5
    )
    keys = {"series": np.repeat(np.arange(count), 300), "time": np.tile(time, count)}
    truth = pd.DataFrame({**keys, "x": points.real.ravel(), "y": points.imag.ravel()})
    kept = np.sort(rng.random((count, 100)).argsort(1)[:, :observed], 1) + 100 + 300 * np.arange(count)[:, None]
    readings = truth.iloc[kept.ravel()].reset_index(drop=True)
    readings[["x", "y"]] += noise * rng.standard_normal((len(readings), 2))
    return readings, truth.assign(
        theta=theta.ravel(), direction=np.repeat(np.where(clockwise, "clockwise", "anticlockwise"), 300)
    )
