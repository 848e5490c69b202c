"""Differential equations for batches of series that each keep their own times.

This package is the only caller of torchdiffeq and torchsde.
"""

from latentdyn.errors import SolverError
from latentdyn.solve.ode import odeint
from latentdyn.solve.sde import sdeint
from latentdyn.solve.solver import Evaluations, Solver

__all__ = ["Evaluations", "Solver", "SolverError", "odeint", "sdeint"]
