"""The settings and the results of the user's own equations, which `LatentODE` and `LatentSDE` share."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from latentdyn.errors import DataError
from latentdyn.estimators.series import SeriesEstimator, as_scipy_function
from latentdyn.io.table import Names, listed
from latentdyn.series.equations import profile
from latentdyn.series.equations.declared import Equations
from latentdyn.series.equations.diffusion import DiffusionModel
from latentdyn.series.equations.model import EquationModel
from latentdyn.series.neural import NeuralModel
from latentdyn.series.variants.anchored import AnchoredEquations

DESCRIBING = ("states", "observes", "initial", "varies", "positive", "remainder", "increments", "time_unit")


class _Parameters(dict[str, Any]):
    """A dict that refuses changes, because they would not reach the model."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("parameters_ is read-only; to try other values, use model.what_if(name=value)")

    __setitem__ = __delitem__ = __ior__ = update = pop = popitem = clear = setdefault = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


@dataclass(kw_only=True, repr=False, eq=False)
class EquationEstimator(SeriesEstimator):
    """The settings with which either estimator fits your own equations.

    Args:
        dynamics: A module `(t, state)`, or `(t, state, inputs)`, that gives d state/dt in your units. It is copied,
            never changed.
        states: The names of its states, in order; or a mapping to their typical sizes.
        observes: From channel to state, or to a method `(t, state)` of the module that gives what the channel reads.
            By default channels observe the states of the same name.
        initial: The states that are known at each series' first row: each a number, a column or a parameter.
        increments: Channels whose readings are the change since the previous row.
        time_unit: The unit in which the equations count time, such as "1d"; for dates it is the second by default.
        varies: Parameters that differ between series, log-normally.
        positive: Parameters and states that cannot be negative. `bounds` takes those too.
        remainder: Let a network learn what your equations lack.
    """

    _process_noise: ClassVar[bool] = False

    dynamics: nn.Module | None = None
    states: Sequence[str] | Mapping[str, float] | None = None
    observes: Mapping[str, str] | None = None
    initial: Mapping[str, float | str] | None = None
    increments: Names = None
    time_unit: Any = None
    varies: Names = None
    positive: Names = None
    remainder: bool = False

    @property
    def parameters_(self) -> dict[str, Any]:
        """The fitted parameters of `dynamics` by name. It is read-only."""
        model = self._model
        if isinstance(model, EquationModel):
            values = model.system.named(model.values())
        elif isinstance(model, NeuralModel) and isinstance(model.variant, AnchoredEquations):
            members: Any = model.fitted.members
            each = [member.paths.values() for member in members]
            values = {
                name: torch.stack([member[name] for member in each]).mean(0).detach().cpu().numpy() for name in each[0]
            }
        else:
            raise AttributeError("only a model that was fitted with dynamics= has parameters_")
        return _Parameters({name: _frozen(value) if value.ndim else value.item() for name, value in values.items()})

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
    def noise_(self) -> pd.DataFrame:
        """By channel, the standard deviation of a reading's noise as `value`, with its standard error `std`.

        On a log scale, and for a negative binomial, it is relative. Poisson counts have none of their own.
        """
        model = self._model
        if not self._fitted_with.get("dynamics"):
            raise AttributeError("only a model that was fitted with dynamics= has noise_; see describe()")
        channels, report = model.schema.channels, model.report if isinstance(model, EquationModel) else {}
        value = model.sensor_noise() * [
            np.nan if channel.family == "poisson" else channel.scale for channel in channels
        ]
        names = pd.Index([channel.name for channel in channels], name="channel")
        return _frozen_table(pd.DataFrame({"value": value, "std": value * report.get("noise errors", np.nan)}, names))

    @property
    def diffusion_(self) -> pd.DataFrame:
        """By state, the g of its process noise g dW per root unit of time as `value`, with its standard error `std`."""
        if not isinstance(model := self._model, DiffusionModel):
            raise AttributeError("only a LatentSDE that was fitted with dynamics= has diffusion_")
        value = model.diffusion * model.system.sizes / np.sqrt(model.system.clock[1])
        table = {"value": value, "std": value * model.report["diffusion errors"]}
        return _frozen_table(pd.DataFrame(table, pd.Index(model.state_names, name="state")))

    def profile(self, name: str, level: float = 0.95) -> tuple[float, float]:
        """The profile-likelihood interval of a row of `estimates_`, which holds where the likelihood is skewed too.

        It fits all else again several times. A side that the data leave open is given as the parameter's bound, or as
        an infinity, with a warning.
        """
        return profile.interval(self._equations, name, level)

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
                "only equations that were fitted directly have this; fit with dynamics=, and with over 200 unknowns "
                "ask for the direct fit with initial= or positive="
            )
        return model

    def _declared(self) -> Equations | None:
        if self.dynamics is None:
            return None
        return Equations(
            module=copy.deepcopy(self.dynamics),
            sizes=dict(self.states) if isinstance(self.states, Mapping) else dict.fromkeys(self.states or ()),
            observes=self.observes,
            remainder=self.remainder,
            initial=self.initial,
            varies=listed(self.varies),
            positive=listed(self.positive),
            bounds=dict(self.bounds or {}),
            increments=listed(self.increments),
            time_unit=self.time_unit,
            process_noise=self._process_noise,
        )

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.dynamics is None:
            if given := [name for name in DESCRIBING if getattr(self, name)]:
                raise DataError(f"{', '.join(given)} describe your own equations; pass those as dynamics=")
            return
        if not isinstance(self.dynamics, nn.Module) or isinstance(self.states, str) or not self.states:
            raise DataError("dynamics must be a torch module, with the list of its state names in states=")
        if self.background:
            raise DataError("the background process does not go with dynamics=; leave it off")
        if self.decoder or self.latent_size or self.network:
            raise DataError("with dynamics=, the states settle the decoder, latent_size and network; leave those out")


def _frozen(values: np.ndarray) -> np.ndarray:
    values = np.array(values)
    values.flags.writeable = False
    return values


def _frozen_table(table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(_frozen(table.to_numpy(float)), table.index, table.columns, copy=False)
