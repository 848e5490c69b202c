"""`LatentODE`."""

from dataclasses import dataclass
from typing import Any

from latentdyn.api.equations import EquationEstimator
from latentdyn.errors import DataError
from latentdyn.solver_settings import Solver

OBJECTIVES = ("anchored", "elbo")


@dataclass(kw_only=True, repr=False, eq=False)
class LatentODE(EquationEstimator):
    """The estimator for irregularly sampled series.

    A fit serves whichever forecasts held-out rows best: a structural model, a law of a few terms, or a latent ODE (Chen
    et al. 2018, section 5). With `dynamics`, it fits your own equations instead. Besides the settings that it shares
    with `LatentSDE`, it takes:

    Args:
        objective: "anchored" infers a state at many readings and scores what follows. "elbo" is the paper's:
            one state at the first time must explain the whole series, without the structural model.
        solver: In model time; by default fixed rk4 steps, which have a compiled form, and for your own equations
            whatever they need. It may be changed after fitting.
    """

    objective: str = "anchored"
    solver: Solver | None = None

    def _kind_of_dynamics(self) -> dict[str, Any]:
        return {"variant": self.objective, "adjoint": False, **self._declared(process_noise=False)}

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.objective not in OBJECTIVES:
            raise DataError(f"objective must be 'anchored' or 'elbo', got {self.objective!r}")
        if self.background and self.objective == "elbo":
            raise DataError("background=True does not go with objective='elbo'; leave it off")
