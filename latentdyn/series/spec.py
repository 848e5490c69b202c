"""What the user settled about a fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from latentdyn.io.table import Names

Factory = Callable[[int, int], nn.Module]
Bounds = Mapping[str, tuple[float | None, float | None]]


@dataclass(kw_only=True, repr=False, eq=False)
class Columns:
    """The settings that say what the data mean. None needs to be given.

    Args:
        horizon: How far ahead forecasts should be good: "24h" for dates, else a number.
        targets: The channels to model; by default every numeric column without another role.
        counts: Channels of counts, which get a Poisson or negative binomial likelihood by their dispersion.
        angles: Channels that wrap, in degrees (or radians, if their `units` attribute says so).
        inputs: Columns that drive the system, each held until its next value.
        impulses: Columns of doses, which act at an instant; blank means none.
        static: Numeric or categorical covariates, one value per series.
        errors: For a channel, the column with its readings' standard deviations.
        exposure: The column of exposures by which counts are rates.
        events: Columns that mark events (1, or how many at once), modelled as Poisson processes.
        observed: The (start, end) between which events were watched for; by default each series' own rows.
        periods: Known cycles. By default a day, a week and a year, as far as dated records support them.
        likelihood: "student", "gaussian", "poisson" or "negative_binomial", for all channels or by name.
        link: "identity" or "log", for all channels or by name; by default log for skewed positive ones.
        kinds: "continuous", "bounded", "mostly_zero", "on_off", "total", "count" or "angle", for all channels or by
            name. By default the first five are recognised from the readings.
        bounds: By name, the (low, high) that a channel cannot pass, with None for an open side.
        below: For a channel, its lower limit of detection: a number or a column. A reading at or under it says only
            that the truth is no higher.
        above: Likewise an upper limit.
        network: Whether the series are stations of one network, which inform each other.
    """

    horizon: Any = None
    targets: Names = None
    counts: Names = None
    angles: Names = None
    inputs: Names = None
    impulses: Names = None
    static: Names = None
    errors: Mapping[str, str] | None = None
    exposure: str | None = None
    events: Names = None
    observed: tuple[Any, Any] | None = None
    periods: Sequence[Any] | None = None
    likelihood: str | Mapping[str, str] | None = None
    link: str | Mapping[str, str] | None = None
    kinds: str | Mapping[str, str] | None = None
    bounds: Bounds | None = None
    below: Mapping[str, float | str] | None = None
    above: Mapping[str, float | str] | None = None
    network: bool = False


@dataclass(frozen=True)
class Spec:
    """The estimator's settings of these names, checked and copied, so that later changes do not reach the fit."""

    columns: Columns
    background: bool | None
    latent_size: int | None
    members: int | None
    encoder: Factory
    decoder: Factory | None
    steps: int | None
    calibrate: bool
    thorough: bool
    seed: int
    device: str
    dtype: torch.dtype
