"""`LatentSDE`."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from latentdyn.data.panel import Panel
from latentdyn.estimators.series import SeriesEstimator
from latentdyn.latent import mixtures
from latentdyn.latent.ensemble import Design
from latentdyn.nn.decoders import ConstantNoiseReadout
from latentdyn.nn.stochastic import SDEPaths

DRAWS, MOST_STEPS = 1024, 900


@dataclass(kw_only=True, repr=False, eq=False)
class LatentSDE(SeriesEstimator):
    """A latent SDE (Li et al. 2020), for systems that are themselves noisy or that jump between regimes.

    It has the methods of `LatentODE`. Its quantiles come from simulated paths, so a forecast may have
    several modes. Besides the shared settings it takes:

    Args:
        adjoint: Take gradients by the stochastic adjoint, which needs less memory and more time.
    """

    adjoint: bool = False

    _summarise = staticmethod(mixtures.summarise)

    def _choose_design(self, panel: Panel) -> Design:
        sizes: dict[str, Any] = {
            "latent": self.latent_size or max(8, min(2 * panel.values.shape[1], 32)),
            "members": self.members or 2,
        }
        return dataclasses.replace(super()._choose_design(panel), draws=DRAWS, **sizes)

    def _default_steps(self, panel: Panel, hybrid: bool) -> int:
        return min(super()._default_steps(panel, hybrid), MOST_STEPS)

    def _objective(self) -> type[mixtures.PathObjective]:
        return mixtures.PathObjective

    def _paths(self, design: Design) -> nn.Module:
        """The diffusion and the sensor noise are slow to learn, so they start from the background process's."""
        roughest = float(np.clip(self._process.diffusions().max(), 0.1, 2))
        return SDEPaths(self._learned_field(design), design.latent, roughest, self.adjoint)

    def _readout(self, design: Design) -> nn.Module:
        if design.hybrid:
            return super()._readout(design)
        return ConstantNoiseReadout(np.sqrt(self._process.nuggets).clip(0.05, 1).tolist())
