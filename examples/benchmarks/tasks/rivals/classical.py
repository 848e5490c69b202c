"""Exponential smoothing, ARIMA, Theta and MSTL from statsforecast, for one evenly spaced channel.

Each is told the `season` in the task's description. MSTL is for long seasons, and is fitted again at each origin.
"""

import numpy as np
import pandas as pd
from statsforecast.models import MSTL, AutoARIMA, AutoETS, AutoTheta
from task import KEY, QUANTILES

HALF_HOURS_IN_A_DAY = 48


def predicted(task, forecast):
    """The table of what `forecast(past, steps, level=)` says for each test series."""
    (channel,) = task.channels
    pasts = dict(list(task.given.groupby("series")[channel]))
    tables = []
    for name, asked in task.hidden.groupby("series"):
        answer = forecast(pasts[name].to_numpy(float), len(asked), level=[50, 90])
        columns = [np.asarray(answer[key]) for key in ("lo-90", "lo-50", "mean", "hi-50", "hi-90")]
        tables.append(asked[KEY].assign(channel=channel, mean=columns[2], **dict(zip(QUANTILES, columns))))
    return pd.concat(tables)


def fitted_once(kind, task):
    model = kind(season_length=task.meta["season"]).fit(task.train[task.channels[0]].to_numpy(float))
    return predicted(task, model.forward)


def ets(task):
    return fitted_once(AutoETS, task)


def arima(task):
    return fitted_once(AutoARIMA, task)


def theta(task):
    return fitted_once(AutoTheta, task)


def mstl(task):
    season = task.meta["season"]
    is_half_hourly_week = season == 7 * HALF_HOURS_IN_A_DAY
    return predicted(task, MSTL([HALF_HOURS_IN_A_DAY, season] if is_half_hourly_week else season).forecast)
