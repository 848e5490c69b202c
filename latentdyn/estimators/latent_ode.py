"""`LatentODE`."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from latentdyn.data.panel import Panel
from latentdyn.data.plan import STEP
from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.estimators.equations import Equations, observed_states
from latentdyn.estimators.series import SeriesEstimator
from latentdyn.latent.ensemble import Design
from latentdyn.latent.objective import ElboObjective, VariationalObjective
from latentdyn.nn.paths import ODEPaths
from latentdyn.nn.physics import PhysicsPaths
from latentdyn.solve import Solver
from latentdyn.solve.knots import MAX_STEPS, ONE_RK4_STEP

EQUATION_STEPS = 600
OBJECTIVES = {"anchored": VariationalObjective, "elbo": ElboObjective}


@dataclass(kw_only=True, repr=False, eq=False)
class LatentODE(SeriesEstimator):
    """A latent ODE for irregularly sampled series (Chen et al. 2018, section 5).

    A state z is inferred from the readings, carried through time by dz/dt = f(z, inputs), and decoded to a
    distribution per channel. Besides the settings that it shares with `LatentSDE`, it takes:

    Args:
        objective: "anchored" infers a state at many readings and scores what follows. "elbo" is the paper's:
            one state at the first time must explain the whole series, without the background process.
        solver: From knot to knot, in model time; by default one rk4 step, which has a compiled form.
        dynamics: Your own equations: a module `(t, state)`, or `(t, state, inputs)`, that gives d state/dt
            in your units. It is copied, never changed.
        states: The names of its states, in order; or a mapping to their typical sizes.
        observes: From channel to state; by default channels observe the states of the same name.
        remainder: Let a network learn what your equations lack.
    """

    objective: str = "anchored"
    solver: Solver | None = None
    dynamics: nn.Module | None = None
    states: Sequence[str] | Mapping[str, float] | None = None
    observes: Mapping[str, str] | None = None
    remainder: bool = False

    @property
    def parameters_(self) -> dict[str, Any]:
        """The fitted parameters of `dynamics` by name, averaged over the ensemble."""
        if self.dynamics is None or not hasattr(self, "module_"):
            raise AttributeError("only a model that was fitted with dynamics= has parameters_")
        members = [model.paths.values() for model in self.module_]
        means = {name: torch.stack([values[name] for values in members]).mean(0) for name in members[0]}
        return {name: mean.item() if not mean.ndim else mean.detach().cpu().numpy() for name, mean in means.items()}

    @property
    def _equations(self) -> Equations | None:
        if self.dynamics is None or self.states is None:
            return None
        return Equations(self.dynamics, self.states, self.observes, self.remainder, self._schema)

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.objective not in OBJECTIVES:
            raise DataError(f"objective must be 'anchored' or 'elbo', got {self.objective!r}")
        if self.dynamics is None and (self.states or self.observes or self.remainder):
            raise DataError("states, observes and remainder describe your own equations; pass those as dynamics=")
        if self.dynamics is not None and (
            not isinstance(self.dynamics, nn.Module) or isinstance(self.states, str) or not self.states
        ):
            raise DataError("dynamics must be a torch module, with the list of its state names in states=")
        if self.background and (self.dynamics is not None or self.objective == "elbo"):
            raise DataError("the background process goes with neither dynamics= nor objective='elbo'; leave it off")
        if self.dynamics is not None and (self.decoder or self.latent_size or self.link):
            raise DataError("with dynamics=, the states settle the decoder, latent_size and link; leave those out")

    def _asked(self, records: Records) -> dict[str, Any]:
        asked = super()._asked(records)
        if self.states is None:
            return asked
        observed = list(observed_states(self.states, self.observes, records.channels))
        return asked | {"targets": self.targets or observed, "link": "identity"}

    def _choose_design(self, panel: Panel) -> Design:
        design = super()._choose_design(panel)
        if self.objective == "elbo":
            design = dataclasses.replace(design, anchored=False, hybrid=False, members=self.members or 1)
        if equations := self._equations:
            sizes: dict[str, Any] = {
                "latent": len(equations.states),
                "members": self.members or 2,
                "substeps": equations.substeps(),
            }
            design = dataclasses.replace(design, hybrid=False, **sizes)
        return design

    def _default_steps(self, panel: Panel, hybrid: bool) -> int:
        return super()._default_steps(panel, hybrid) if self.dynamics is None else EQUATION_STEPS

    def _objective(self) -> type[VariationalObjective]:
        return OBJECTIVES[self.objective]

    def _paths(self, design: Design) -> nn.Module:
        finer = Solver("rk4", step=STEP / design.substeps, max_steps=MAX_STEPS)
        solver = self.solver or (finer if design.substeps > 1 else ONE_RK4_STEP)
        equations = self._equations
        return PhysicsPaths(equations.field(), solver) if equations else ODEPaths(self._learned_field(design), solver)

    def _decoder(self, design: Design) -> nn.Module:
        return self._equations.decoder() if self._equations else super()._decoder(design)

    def _state_units(self) -> tuple[Sequence[Any], np.ndarray, np.ndarray]:
        if equations := self._equations:
            return list(equations.states), *map(np.array, equations.units())  # type: ignore[return-value]
        return super()._state_units()
