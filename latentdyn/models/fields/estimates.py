"""`Estimates`: the one report of what a fit says of named parameters; and the questions that equations answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from latentdyn.data.panel import Panel
from latentdyn.errors import DataError
from latentdyn.models.base import Model, VectorField
from latentdyn.models.fields.profile import Profile
from latentdyn.solver_settings import Solver

Array = np.ndarray
AT_START = " at start"  # ends the name of a start that was estimated
MOST_LISTED_ESTIMATES = 40  # in a summary


@dataclass(frozen=True)
class Estimates:
    """All is in the user's units.

    Attributes:
        table: By parameter: `value`, `std`, `between`, `lower` and `upper`.
        covariance: (parameters, parameters) of their errors, on any scale.
        noise: By channel, `value` and `std`. `diffusion` is the same by state, if there is process noise.
        log_likelihood: By the convention of `starts`, with `freedom` parameters in effect.
        by_series: Each training series' own values of the unknowns that differ between them, if those are kept.
    """

    table: pd.DataFrame
    covariance: Array
    noise: pd.DataFrame
    diffusion: pd.DataFrame | None
    log_likelihood: float
    freedom: float
    by_series: pd.DataFrame | None = None

    @property
    def aic(self) -> float:
        """Akaike's criterion."""
        return 2 * (self.freedom - self.log_likelihood)

    @property
    def parameters_vary(self) -> bool:
        """Whether any parameter, and not only a start, differs between series."""
        return bool(self.table.between[~self.table.index.str.endswith(AT_START)].notna().any())

    def in_words(self) -> list[str]:
        """A line for each estimate, with its standard error and its interval."""
        lines = []
        for name, value, std, between, lower, upper in self.table[:MOST_LISTED_ESTIMATES].itertuples():
            spread = f", spread between series {between:.2g}" if np.isfinite(between) else ""
            lines.append(f"{name} = {value:.5g} ± {std:.2g} (95%: {lower:.4g} to {upper:.4g}){spread}")
        if len(self.table) > MOST_LISTED_ESTIMATES:
            lines.append(f"estimates_ has {len(self.table) - MOST_LISTED_ESTIMATES} more")
        return lines

    def correlation(self) -> pd.DataFrame:
        """The correlations of the errors of the parameters."""
        spread = np.sqrt(np.diag(self.covariance))
        return pd.DataFrame(self.covariance / np.outer(spread, spread), self.table.index, self.table.index)


@runtime_checkable
class HasParameters(Protocol):
    """Dynamics whose parameters have names."""

    def parameter_values(self) -> dict[str, Array]:
        """The parameters by name."""

    def noise_table(self) -> pd.DataFrame:
        """As `Estimates.noise`."""


@runtime_checkable
class HasEstimates(HasParameters, Protocol):
    """Equations with a likelihood, whether they were found, stated or partly both."""

    def estimates(self) -> Estimates:
        """The report on the fit."""

    def equations(self) -> dict[str, str]:
        """By state, its rate of change."""

    def changed(self, values: Mapping[str, float]) -> Model:
        """The model in which some parameters have other values."""

    def profile(self, name: str, panel: Panel | None, solver: Solver | None) -> Profile:
        """The profile of a row of the estimates, on the training `panel`; by default on the one that it has kept."""


def way_to_estimates(model: Model) -> str:
    """The remedy for a refusal, where a model is no `HasEstimates`."""
    if model.part(HasParameters) is not None:  # A module with many unknowns is fitted directly only on demand.
        return "fit with initial= or positive=, which solve the equations directly"
    return "fit with dynamics='discover' or your own equations"


@runtime_checkable
class HasRemainder(Protocol):
    """Stated equations, to whose rates a network may add."""

    def remainder(self) -> VectorField:
        """What the network adds."""


def place_of(name: str, names: list[str]) -> int:
    """The place of a name among those of the fitted parameters."""
    if name not in names:
        raise DataError(f"{name!r} is not a fitted parameter; those are {names}")
    return names.index(name)


def training_panel(given: Panel | None, kept: Panel | None) -> Panel:
    """The training data for a profile."""
    if (panel := kept if given is None else given) is None:
        raise DataError("a model file holds no readings; give the training data again: profile(name, data=...)")
    return panel


def noise_by_channel(model: Model, relative_error: Array | float) -> pd.DataFrame:
    """The table of a model's `sensor_noise` in the user's units. Poisson counts have none of their own."""
    channels = model.schema.channels
    noise = model.sensor_noise() * [np.nan if channel.family == "poisson" else channel.scale for channel in channels]
    return with_errors(noise, relative_error, [channel.name for channel in channels], "channel")


def with_errors(value: Array, relative_error: Array | float, names: list[str], what: str) -> pd.DataFrame:
    """The table of some spreads and their standard errors."""
    return pd.DataFrame({"value": value, "std": value * relative_error}, pd.Index(names, name=what))
