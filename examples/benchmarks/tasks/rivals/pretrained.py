"""Chronos-2 without training, on readings binned to an even grid. It downloads the model's weights on first use.

All channels of a series are forecast together, with its inputs as known covariates. Where the test series are cut from
one long record, the context reaches back into that record, as a user's would.
"""

import numpy as np
import pandas as pd
import torch
from chronos import Chronos2Pipeline
from task import KEY, LEVELS, QUANTILES

from rivals.scaling import hours

MOST_STEPS = 1024
CONTEXT = 1024


def binned(rows, columns, origin, step, first, last):
    """Means in the bins first..last, counted from the origin: (columns, bins)."""
    bins = np.round((hours(rows.time) - origin) / step).astype(int)
    return rows[columns].groupby(bins).mean().reindex(range(first, last + 1)).T.to_numpy(np.float32)


def chronos2(task):
    pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu", dtype=torch.float32)
    inputs = task.meta.get("inputs", [])
    parts = []
    gaps = pd.Series(hours(task.hidden.time)).groupby(task.hidden.series.to_numpy()).diff()
    one_record = task.train.series.nunique() == 1 and task.train.time.dtype.kind == "M"
    record = pd.concat([task.train, task.given]).groupby("time", as_index=False).first()
    for name, asked in task.hidden.groupby("series"):
        given = task.given[task.given.series == name]
        read = given.dropna(subset=task.channels, how="all")
        origin = hours(read.time).max()
        lead = hours(asked.time) - origin
        step = max(gaps[gaps > 0].median(), lead.max() / MOST_STEPS)
        steps = int(np.ceil(lead.max() / step - 1e-6))
        rows = record if one_record else given
        past = rows[hours(rows.time) <= origin]
        first = -min(CONTEXT - 1, int(np.ceil((origin - hours(past.time).min()) / step)))
        item = {"target": binned(past, task.channels, origin, step, first, 0)}
        if inputs:
            drive = (
                pd.DataFrame(binned(rows, inputs, origin, step, first, steps).T).ffill().bfill().T.to_numpy(np.float32)
            )
            item["past_covariates"] = dict(zip(inputs, drive[:, : 1 - first]))
            item["future_covariates"] = dict(zip(inputs, drive[:, 1 - first :]))
        (quantiles,), _ = pipeline.predict_quantiles([item], prediction_length=steps, quantile_levels=list(LEVELS))
        for channel, curves in zip(task.channels, quantiles.numpy()):
            values = np.column_stack([np.interp(lead, step * np.arange(1, steps + 1), curve) for curve in curves.T])
            values = np.sort(values.clip(0) if channel in task.meta.get("counts", []) else values, axis=1)
            parts.append(asked[KEY].assign(channel=channel, mean=values[:, 2], **dict(zip(QUANTILES, values.T))))
    return pd.concat(parts)
