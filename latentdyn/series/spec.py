"""`Spec`: everything that the user settled about a fit, checked and frozen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from latentdyn.io.table import Names

if TYPE_CHECKING:
    from latentdyn.series.variants.ode import Variant

Factory = Callable[[int, int], nn.Module]
Bounds = Mapping[str, tuple[float | None, float | None]]


@dataclass(frozen=True)
class Columns:
    """The settings that shape the schema. `SeriesSettings` describes them."""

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
    """The `variant` supplies the parts of the model. The other fields are the estimator's settings of those names."""

    columns: Columns
    variant: "Variant"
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
