"""`LatentSDE`."""

from dataclasses import dataclass
from typing import Any

from latentdyn.api.equations import EquationEstimator


@dataclass(kw_only=True, repr=False, eq=False)
class LatentSDE(EquationEstimator):
    """A latent SDE (Li et al. 2020), for systems that are themselves noisy or that jump between regimes.

    It has the methods of `LatentODE`. Its quantiles come from simulated paths, so a forecast may have
    several modes. With `dynamics`, it fits your own equations with process noise on each state. Besides the shared
    settings it takes:

    Args:
        adjoint: Take gradients by the stochastic adjoint, which needs less memory and more time.
    """

    adjoint: bool = False

    def _kind_of_dynamics(self) -> dict[str, Any]:
        return {"variant": "sde", "adjoint": self.adjoint, **self._declared(process_noise=True)}
