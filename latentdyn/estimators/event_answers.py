"""Expected counts and sampled events, from the intensity on a fine grid."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.data import queries, ragged
from latentdyn.data.layout import labels
from latentdyn.data.sources import Source
from latentdyn.errors import DataError

PER_BIN = 4


def midpoints(source: Source, bin_width: float | None, start: Any, end: Any) -> tuple[np.ndarray, float]:
    """Of even slices from `start` to `end`, and the slices' length."""
    if bin_width is None:
        raise DataError("the model has no events; fit it with events=")
    first, last = source.records.clock.numbers([start, end])
    if first >= last:
        raise DataError(f"end must be later than start, got {start!r} and {end!r}")
    queries.check_size(10 * PER_BIN * (last - first) / bin_width)
    count = int(np.ceil(PER_BIN * (last - first) / bin_width))
    return first + (last - first) * (np.arange(count) + 0.5) / count, (last - first) / count


def scattered(
    source: Source, means: xr.Dataset, time: np.ndarray, length: float, rng: np.random.Generator
) -> pd.DataFrame:
    """Poisson events, from each kind's expected counts (sample, *series, slice)."""
    tables = []
    for kind, mean in means.items():
        queries.check_size(10 * float(mean.sum()))
        counts = rng.poisson(mean.values.reshape(mean.sizes["sample"], -1, len(time)))
        sample, series, part = np.unravel_index(ragged.owners(np.append(0, counts.cumsum())), counts.shape)
        at = source.records.clock.labels(time[part] + length * rng.uniform(-0.5, 0.5, len(part)))
        tables.append(
            pd.DataFrame({"sample": sample, "series": labels(source.records.names)[series], "time": at, "kind": kind})
        )
    return pd.concat(tables).sort_values(["sample", "series", "time"], ignore_index=True)
