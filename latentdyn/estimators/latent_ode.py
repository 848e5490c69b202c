"""`LatentODE`."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from latentdyn.errors import DataError
from latentdyn.estimators.series import SeriesEstimator, as_scipy_function
from latentdyn.io.table import Names, listed
from latentdyn.series.equations.declared import Equations
from latentdyn.series.equations.model import EquationModel
from latentdyn.series.neural import NeuralModel
from latentdyn.series.variants.anchored import AnchoredEquations
from latentdyn.series.variants.elbo import Elbo
from latentdyn.series.variants.ode import Variant
from latentdyn.solve import Solver

OBJECTIVES = {"anchored": Variant, "elbo": Elbo}


class _Parameters(dict[str, Any]):
    """A dict that refuses changes, because they would not reach the model."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("parameters_ is read-only; to try other values, use model.what_if(name=value)")

    __setitem__ = __delitem__ = __ior__ = update = pop = popitem = clear = setdefault = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


@dataclass(kw_only=True, repr=False, eq=False)
class LatentODE(SeriesEstimator):
    """A latent ODE for irregularly sampled series (Chen et al. 2018, section 5).

    A state z is inferred from the readings, carried through time by dz/dt = f(z, inputs), and decoded to a
    distribution per channel. Besides the settings that it shares with `LatentSDE`, it takes:

    Args:
        objective: "anchored" infers a state at many readings and scores what follows. "elbo" is the paper's:
            one state at the first time must explain the whole series, without the background process.
        solver: In model time; by default fixed rk4 steps, which have a compiled form. It may be changed after fitting.
        dynamics: Your own equations: a module `(t, state)`, or `(t, state, inputs)`, that gives d state/dt
            in your units. It is copied, never changed.
        states: The names of its states, in order; or a mapping to their typical sizes.
        observes: From channel to state; by default channels observe the states of the same name.
        initial: The states that are known at each series' first row, each as a number or a column.
        varies: Parameters that differ between series, log-normally.
        positive: Parameters and states that cannot be negative. `bounds` takes those too.
        remainder: Let a network learn what your equations lack.
    """

    objective: str = "anchored"
    solver: Solver | None = None
    dynamics: nn.Module | None = None
    states: Sequence[str] | Mapping[str, float] | None = None
    observes: Mapping[str, str] | None = None
    initial: Mapping[str, float | str] | None = None
    varies: Names = None
    positive: Names = None
    remainder: bool = False

    @property
    def parameters_(self) -> dict[str, Any]:
        """The fitted parameters of `dynamics` by name. It is read-only."""
        model = self._model
        if isinstance(model, EquationModel):
            found = model.system.named(model.values())
        elif isinstance(model, NeuralModel) and isinstance(model.variant, AnchoredEquations):
            members: Any = model.fitted.members
            each = [member.paths.values() for member in members]
            found = {name: torch.stack([own[name] for own in each]).mean(0).detach().cpu().numpy() for name in each[0]}
        else:
            raise AttributeError("only a model that was fitted with dynamics= has parameters_")
        return _Parameters({name: _frozen(own) if own.ndim else own.item() for name, own in found.items()})

    @property
    def estimates_(self) -> pd.DataFrame:
        """By parameter and open start: `value`, standard error `std`, spread `between` series, and 95% interval.

        The interval runs from `lower` to `upper`. For a positive quantity, `between` is the spread of its log.
        """
        return _frozen_table(self._equations.estimates())

    @property
    def estimate_correlation_(self) -> pd.DataFrame:
        """The correlations of the errors of the `estimates_`."""
        return _frozen_table(self._equations.estimate_correlation())

    @property
    def series_estimates_(self) -> pd.DataFrame:
        """By training series, its own values of the parameters in `varies` and of the open starts."""
        report = self._equations.report
        return _frozen_table(pd.DataFrame(report["individuals"], pd.Index(report["series"], name="series")))

    @property
    def log_likelihood_(self) -> float:
        """The log-likelihood of the training data under the fitted equations, in the data's units."""
        return self._equations.report["log likelihood"]

    @property
    def aic_(self) -> float:
        """Akaike's criterion. Of two sets of equations for the same data, the one with the lower is the better."""
        return 2 * (self._equations.report["freedom"] - self.log_likelihood_)

    @property
    def remainder_(self) -> Callable[..., np.ndarray]:
        """What the network adds to your equations, as a function like `vector_field`."""
        model = self._model
        if not self._fitted_with["remainder"]:
            raise AttributeError("only a model that was fitted with remainder=True has remainder_")
        return as_scipy_function(model, model.remainder())

    def what_if(self, **parameters: float) -> Self:
        """A copy of the fitted model in which some parameters of `dynamics` have other values.

        The other parameters keep their uncertainty, and each series keeps what its readings say of its own start.
        """
        other = copy.copy(self)
        other._fitted = self._equations.changed(parameters)
        return other

    @property
    def _equations(self) -> EquationModel:
        if not isinstance(model := self._model, EquationModel):
            raise AttributeError(
                "only equations that were fitted directly have this; fit with dynamics=, and for a long record "
                "ask for the direct fit with initial= or positive="
            )
        return model

    def _variant(self) -> Variant:
        return OBJECTIVES[self.objective]()

    def _declared(self) -> Equations | None:
        if self.dynamics is None:
            return None
        sizes = self.states if isinstance(self.states, Mapping) else dict.fromkeys(self.states or ())
        declared = self.initial, listed(self.varies), listed(self.positive), dict(self.bounds or {})
        return Equations(copy.deepcopy(self.dynamics), dict(sizes), self.observes, self.remainder, *declared)

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.objective not in OBJECTIVES:
            raise DataError(f"objective must be 'anchored' or 'elbo', got {self.objective!r}")
        described = self.states or self.observes or self.remainder or self.initial or self.varies or self.positive
        if self.dynamics is None and described:
            raise DataError(
                "states, observes, initial, varies, positive and remainder describe your own equations; "
                "pass those as dynamics="
            )
        if self.dynamics is not None and (
            not isinstance(self.dynamics, nn.Module) or isinstance(self.states, str) or not self.states
        ):
            raise DataError("dynamics must be a torch module, with the list of its state names in states=")
        if self.background and (self.dynamics is not None or self.objective == "elbo"):
            raise DataError("the background process goes with neither dynamics= nor objective='elbo'; leave it off")
        if self.dynamics is not None and (self.decoder or self.latent_size or self.network):
            raise DataError("with dynamics=, the states settle the decoder, latent_size and network; leave those out")


def _frozen(values: np.ndarray) -> np.ndarray:
    values = np.array(values)
    values.flags.writeable = False
    return values


def _frozen_table(table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(_frozen(table.to_numpy(float)), table.index, table.columns, copy=False)
