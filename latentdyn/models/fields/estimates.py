"""`Estimates`: the one report of what a fit says of named parameters."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

Array = np.ndarray


@dataclass(frozen=True)
class Estimates:
    """All is in the user's units.

    Attributes:
        table: By parameter: `value`, `std`, `between`, `lower` and `upper`.
        covariance: (parameters, parameters) of their errors, on any scale.
        noise: By channel, `value` and `std`. `diffusion` is the same by state, if there is process noise.
        freedom: The number of parameters that were fitted, in effect.
    """

    table: pd.DataFrame
    covariance: Array
    noise: pd.DataFrame
    diffusion: pd.DataFrame | None
    log_likelihood: float
    freedom: float

    def correlation(self) -> pd.DataFrame:
        """The correlations of the errors of the parameters."""
        spread = np.sqrt(np.diag(self.covariance))
        return pd.DataFrame(self.covariance / np.outer(spread, spread), self.table.index, self.table.index)


@runtime_checkable
class HasEstimates(Protocol):
    """A model whose parameters have names and meanings."""

    def estimates(self) -> Estimates: ...


def with_errors(value: Array, relative_error: Array | float, names: list[str], what: str) -> pd.DataFrame:
    """The table of some spreads and their standard errors."""
    return pd.DataFrame({"value": value, "std": value * relative_error}, pd.Index(names, name=what))
