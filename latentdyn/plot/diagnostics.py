"""Pictures of how a fit went, and of how well its intervals hold."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes


def _axes(given: Axes | None) -> Axes:
    return given or plt.subplots(figsize=(6, 4), layout="constrained")[1]


def training(model: Any, *, axes: Axes | None = None) -> Axes:
    """The training loss of any fitted estimator, with its validation score on a second scale."""
    axes = _axes(axes)
    history = model.history_
    second = axes.twinx() if history.validation.notna().any() else None
    for _, member in history.groupby("member"):
        axes.plot(member.step, member.loss, ".-", color="C0")
        if second:
            second.plot(member.step, member.validation, ".--", color="C1")
            second.set_ylabel("validation score", color="C1")
    axes.set_xlabel("step")
    axes.set_ylabel("training loss", color="C0")
    return axes


def calibration(scores: xr.Dataset, *, axes: Axes | None = None) -> Axes:
    """From `backtest`: how often each method's 90% interval held the reading, by lead, over all channels."""
    axes = _axes(axes)
    dated = scores.lead.dtype.kind == "m"
    coverage = scores.coverage.weighted(scores["count"]).mean("channel")
    for method in scores.forecaster.values:
        lead = scores.lead / np.timedelta64(1, "h") if dated else scores.lead
        axes.plot(lead, coverage.sel(forecaster=method), "o-", label=method, linewidth=2.5 if method == "model" else 1)
    axes.axhline(0.9, color="0.5", linestyle=":")
    axes.set(xlabel="lead" + " (hours)" * dated, ylabel="coverage of the 90% interval", ylim=(0, 1.02))
    axes.legend()
    return axes
