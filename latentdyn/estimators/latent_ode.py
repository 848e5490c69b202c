"""`LatentODE`."""

import dataclasses
import math
from dataclasses import dataclass

import torch
from torch import nn

from latentdyn.data.panel import Panel
from latentdyn.errors import DataError
from latentdyn.estimators.series import SeriesEstimator
from latentdyn.latent.ensemble import Design
from latentdyn.nn.dynamics import LinearCoreDynamics
from latentdyn.nn.paths import ODEPaths
from latentdyn.solve import Solver
from latentdyn.solve.knots import ONE_RK4_STEP


@dataclass(kw_only=True, repr=False, eq=False)
class LatentODE(SeriesEstimator):
    """A latent ODE for irregularly sampled series (Chen et al. 2018, section 5)."""

    objective: str = "anchored"
    solver: Solver | None = None

    def _choose_design(self, panel: Panel) -> Design:
        return super()._choose_design(panel)

    def _paths(self, design: Design) -> nn.Module:
        plan = self._schema.plan
        frequencies = torch.linspace(0, 1.5, design.latent // 2)
        if plan.cyclic and len(frequencies):
            frequencies[-2:][0] = min(2 * math.pi / plan.cycle, 5.0)
        return ODEPaths(LinearCoreDynamics(design.latent, self._schema.drive_size, frequencies=frequencies), self.solver or ONE_RK4_STEP)
