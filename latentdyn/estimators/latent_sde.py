"""`LatentSDE`."""

from dataclasses import dataclass

from latentdyn.estimators.series import SeriesEstimator
from latentdyn.series.variants.ode import Variant
from latentdyn.series.variants.sde import SDE


@dataclass(kw_only=True, repr=False, eq=False)
class LatentSDE(SeriesEstimator):
    """A latent SDE (Li et al. 2020), for systems that are themselves noisy or that jump between regimes.

    It has the methods of `LatentODE`. Its quantiles come from simulated paths, so a forecast may have
    several modes. Besides the shared settings it takes:

    Args:
        adjoint: Take gradients by the stochastic adjoint, which needs less memory and more time.
    """

    adjoint: bool = False

    def _variant(self) -> Variant:
        return SDE(self.adjoint)
