"""Fit, fill and forecast irregularly sampled sensor data with latent neural ODEs.

Names load on first use, so importing the package or asking the command for help does not import torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from latentdyn._version import __version__
from latentdyn.errors import DataError, LatentdynError, LatentdynWarning, ModelFileError, SolverError

if TYPE_CHECKING:
    from latentdyn import datasets, nn, plot, solve
    from latentdyn.estimators.cnf import CNF
    from latentdyn.estimators.latent_ode import LatentODE
    from latentdyn.estimators.latent_sde import LatentSDE
    from latentdyn.estimators.loading import load
    from latentdyn.estimators.odenet import ODENetClassifier
    from latentdyn.evaluation.backtest import backtest
    from latentdyn.io.reading import read

_HOMES = {
    "CNF": "estimators.cnf",
    "LatentODE": "estimators.latent_ode",
    "LatentSDE": "estimators.latent_sde",
    "ODENetClassifier": "estimators.odenet",
    "backtest": "evaluation.backtest",
    "load": "estimators.loading",
    "read": "io.reading",
}
__all__ = [
    "CNF",
    "DataError",
    "LatentODE",
    "LatentSDE",
    "LatentdynError",
    "LatentdynWarning",
    "ModelFileError",
    "ODENetClassifier",
    "SolverError",
    "__version__",
    "backtest",
    "datasets",
    "load",
    "nn",
    "plot",
    "read",
    "solve",
]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"latentdyn.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"latentdyn.{name}")
    raise AttributeError(f"module 'latentdyn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
