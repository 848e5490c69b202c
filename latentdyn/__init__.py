"""Fit, fill and forecast irregularly sampled sensor data with latent neural ODEs.

Names load on first use, so importing the package or asking the command for help does not import torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from latentdyn._version import __version__
from latentdyn.errors import DataError, LatentdynError, LatentdynWarning, ModelFileError, SolverError

if TYPE_CHECKING:
    from latentdyn import datasets, nn, plot, solve
    from latentdyn.api.classifier import SeriesClassifier
    from latentdyn.api.latent_ode import LatentODE
    from latentdyn.api.latent_sde import LatentSDE
    from latentdyn.api.loading import load
    from latentdyn.evaluation.backtest import backtest
    from latentdyn.evaluation.comparison import compare
    from latentdyn.io.reading import read
    from latentdyn.paper.cnf import CNF
    from latentdyn.paper.odenet import ODENetClassifier

_HOMES = {
    "CNF": "paper.cnf",
    "LatentODE": "api.latent_ode",
    "LatentSDE": "api.latent_sde",
    "ODENetClassifier": "paper.odenet",
    "SeriesClassifier": "api.classifier",
    "backtest": "evaluation.backtest",
    "compare": "evaluation.comparison",
    "load": "api.loading",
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
    "SeriesClassifier",
    "SolverError",
    "__version__",
    "backtest",
    "compare",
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
