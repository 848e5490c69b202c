"""NumPy arrays as labelled data."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.errors import DataError


def from_arrays(time: Any, values: Any, channels: int | None = None) -> xr.Dataset:
    """`values` are (time,), (time, channel) or (series, time, channel); `time` is shared, or (series, time).

    Without `time`, rows are one unit apart. Channels are named x0, x1 and so on.
    `channels` is the number that earlier arrays had, if there were any.
    """
    try:
        values = np.ma.filled(np.ma.asarray(values, float), np.nan)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"values must be a regular array of numbers ({error}); give ragged series as a list of (times, values)"
        ) from error
    time = time if time is None or isinstance(time, pd.Index) else np.asarray(time)
    own_times = time is not None and time.ndim == 2
    values = values[..., None] if values.ndim == 1 + own_times else values
    if time is None and values.ndim in (2, 3):
        _check_axes(values.shape, channels)
        time = np.arange(values.shape[-2], dtype=float)
    if values.ndim not in (2, 3) or time.shape != values.shape[-1 - time.ndim : -1]:
        raise DataError(
            "values must be (time,), (time, channel) or (series, time, channel), with times (time,) or (series, time); "
            f"got values {values.shape} and times {np.shape(time)}"
        )
    dims = ("series", "row" if own_times else "time")[3 - values.ndim :]
    variables = {f"x{channel}": (dims, values[..., channel]) for channel in range(values.shape[-1])}
    return xr.Dataset(variables, {"time": (dims, time) if own_times else time})


def _check_axes(shape: tuple[int, ...], earlier_channels: int | None) -> None:
    """Without times, nothing but the sizes shows that time runs along the last axis, as some libraries have it."""
    times, channels = shape[-2:]
    if channels != earlier_channels and (channels > times or times == earlier_channels):
        raise DataError(
            f"an array of the shape {shape} would be {channels} channels at {times} times. If time runs along its "
            "last axis, give array.swapaxes(-1, -2); otherwise give (times, array)"
        )
