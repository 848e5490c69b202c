"""The settings and the results of the user's own equations, which `LatentODE` and `LatentSDE` share."""

import copy
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from latentdyn.api.series import SeriesEstimator, as_scipy_function
from latentdyn.errors import DataError
from latentdyn.io.table import Names, listed
from latentdyn.models.fields.estimates import Estimates, HasEstimates, HasParameters, HasRemainder, way_to_estimates

DESCRIBING = ("states", "observes", "initial", "varies", "positive", "remainder", "increments")
DISCOVER = "discover"


class _FrozenParameters(dict[str, Any]):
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
        dynamics: Equations as text, such as "d x/dt = -rate * x; rate = 1", in which `...` stands for terms to be
            found; the `equations_` of a fit; or a module `(t, state)` or `(t, state, inputs)` that gives d state/dt in
            your units, and is copied. "discover" insists on a sparse law.
        states: The names of a module's states, in order; or a mapping to the typical sizes of hidden states.
        observes: From channel to state, or to a named expression or a method `(t, state)` that gives what the channel
            reads. By default channels observe the states and expressions of the same name.
        initial: The states that are known at each series' first row: each a number, a column or a parameter.
        increments: Channels whose readings are the change since the previous row.
        time_unit: The unit in which the equations count time, such as "1d"; for dates it is the second by default.
        varies: Parameters that differ between series, log-normally.
        positive: Parameters and states that cannot be negative. `bounds` takes those too.
        remainder: Let a network learn what your equations lack.
    """

    dynamics: Any = None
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
        """The fitted parameters by name. The weight of a found term is called after it. It is read-only."""
        if (model := self._model.part(HasParameters)) is None:
            raise self._lacks("named parameters")
        values = model.parameter_values()
        return _FrozenParameters(
            {name: _frozen(value) if value.ndim else value.item() for name, value in values.items()}
        )

    @property
    def equations_(self) -> dict[str, str]:
        """By state, its rate of change with the fitted numbers in it: a Python expression with NumPy's function names.

        It is in your names and units, with time as in `vector_field`. A name that Python would not take has `_` in
        place of its other signs. Give the mapping, or an edited one, as `dynamics=` to fit its numbers again.
        """
        return self._equations.equations()

    @property
    def estimates_(self) -> pd.DataFrame:
        """By parameter and open start: `value`, standard error `std`, spread `between` series, and 95% interval.

        The interval runs from `lower` to `upper`. For a positive quantity, `between` is the spread of its log.
        """
        return _frozen_table(self._estimates.table)

    @property
    def estimate_correlation_(self) -> pd.DataFrame:
        """The correlations of the errors of the `estimates_`."""
        return _frozen_table(self._estimates.correlation())

    @property
    def series_estimates_(self) -> pd.DataFrame:
        """By training series, its own values of the parameters in `varies` and of the open starts.

        A model file holds no names, so after loading the series are numbered in their order.
        """
        if (by_series := self._estimates.by_series) is None:
            raise AttributeError("a found law keeps no values by series; fit its equations_ again with varies=")
        return _frozen_table(by_series)

    @property
    def noise_(self) -> pd.DataFrame:
        """By channel, the standard deviation of a reading's noise as `value`, with its standard error `std`.

        On a log scale, and for a negative binomial, it is relative. Poisson counts have none of their own.
        """
        if (model := self._model.part(HasParameters)) is None:
            raise self._lacks("fitted noise of its own")
        return _frozen_table(model.noise_table())

    @property
    def diffusion_(self) -> pd.DataFrame:
        """By state, the g of its process noise g dW per root unit of time as `value`, with its standard error `std`."""
        if (diffusion := self._estimates.diffusion) is None:
            raise AttributeError("only a law, and a LatentSDE that was fitted with dynamics=, have diffusion_")
        return _frozen_table(diffusion)

    def profile(self, name: str, level: float = 0.95, *, data: Any = None) -> tuple[float, float]:
        """The profile-likelihood interval of a row of `estimates_`, which holds where the likelihood is skewed too.

        It fits all else again several times. A side that the data leave open is given as the parameter's bound, or as
        an infinity, with a warning. A model file holds no readings, so after `load` give the training `data` again.
        """
        model = self._equations
        panel = None if data is None else self._inquiry(data).panel
        return model.profile(name, panel, self._solver).interval(level)

    @property
    def log_likelihood_(self) -> float:
        """The log-likelihood of the training data under the fitted equations, in the data's units.

        Every reading counts, and a start that is not given is taken at its estimate.
        """
        return self._estimates.log_likelihood

    @property
    def aic_(self) -> float:
        """Akaike's criterion. Of two sets of equations for the same data, the one with the lower is the better."""
        return self._estimates.aic

    @property
    def remainder_(self) -> Callable[..., np.ndarray]:
        """What the network adds to your equations, as a function like `vector_field`."""
        if (model := self._model.part(HasRemainder)) is None or not self._fitted_with["remainder"]:
            raise AttributeError("only a model that was fitted with remainder=True has remainder_")
        return as_scipy_function(self._model, model.remainder())

    def what_if(self, **parameters: float) -> Self:
        """A copy of the fitted model in which some of `parameters_` have other values.

        The other parameters keep their uncertainty, and each series keeps what its readings say of its own start.
        Of a mixture, only the equations remain.
        """
        other = copy.copy(self)
        other._fitted = dataclasses.replace(self._fit, model=self._equations.changed(parameters), counted=None)
        return other

    def _lacks(self, what: str) -> AttributeError:
        model = self._model
        return AttributeError(
            f"the model is {model.in_words()}, which has no {what}; see describe(), or {way_to_estimates(model)}"
        )

    @property
    def _equations(self) -> HasEstimates:
        if (model := self._model.part(HasEstimates)) is None:
            raise self._lacks("equations with estimates")
        return model

    @property
    def _estimates(self) -> Estimates:
        return self._equations.estimates()

    def _settings(self) -> dict[str, Any]:
        """A mapping of rates is saved as the text that it stands for."""
        if not isinstance(self.dynamics, Mapping):
            return super()._settings()
        from latentdyn.models.fields import returned

        return super()._settings() | {"dynamics": returned.text_of(self.dynamics)}

    def _declared(self, process_noise: bool) -> dict[str, Any]:
        """The `equations`, `discover` and `time_unit` of the `Spec`."""
        if self.dynamics in (None, DISCOVER):
            return {"equations": None, "discover": self.dynamics == DISCOVER, "time_unit": self.time_unit}
        from latentdyn.models.fields import declaring  # It brings the solver, which other models do without.

        equations = declaring.equations_of(
            self.dynamics,
            sizes=dict(self.states) if isinstance(self.states, Mapping) else dict.fromkeys(self.states or ()),
            observes=self.observes,
            remainder=self.remainder,
            initial=dict(self.initial or {}),
            varies=listed(self.varies),
            positive=listed(self.positive),
            bounds=dict(self.bounds or {}),
            increments=listed(self.increments),
            time_unit=self.time_unit,
            process_noise=process_noise,
        )
        return {"equations": equations, "discover": False, "time_unit": self.time_unit}

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.dynamics == DISCOVER and (self.background or self.decoder or self.latent_size):
            raise DataError("dynamics='discover' goes with none of background=, decoder= and latent_size=")
        if self.dynamics in (None, DISCOVER):
            if given := [name for name in DESCRIBING if getattr(self, name)]:
                raise DataError(f"{', '.join(given)} describe your own equations; pass those as dynamics=")
            return
        if isinstance(self.dynamics, os.PathLike):
            from latentdyn.models.fields import declaring

            declaring.refuse_path(os.fspath(self.dynamics))
        if isinstance(self.states, str):
            raise DataError(f"states must be a list of names or a mapping to their sizes, got {self.states!r}")
        if not ((hasattr(self.dynamics, "state_dict") and self.states) or isinstance(self.dynamics, str | Mapping)):
            raise DataError("dynamics must be equations as text, or a torch module with a list of names in states=")
        if self.background:
            raise DataError("background=True does not go with dynamics=; leave it off")
        if self.decoder or self.latent_size or self.network:
            raise DataError("with dynamics=, the states settle the decoder, latent_size and network; leave those out")


def _frozen(values: np.ndarray) -> np.ndarray:
    values = np.array(values)
    values.flags.writeable = False
    return values


def _frozen_table(table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(_frozen(table.to_numpy(float)), table.index, table.columns, copy=False)
