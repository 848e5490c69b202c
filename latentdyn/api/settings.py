"""The settings that `LatentODE` and `LatentSDE` share, and how they become a fitted model."""

import contextlib
import dataclasses
import logging
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from latentdyn import compilation
from latentdyn.api import summary
from latentdyn.api.base import Estimator, check_count
from latentdyn.data.records import Records
from latentdyn.data.sources import open_source
from latentdyn.errors import DataError, warn
from latentdyn.io.table import listed
from latentdyn.models import base, fitted
from latentdyn.models.base import Model
from latentdyn.models.fitted import Fitted
from latentdyn.models.protocols import HasComponents
from latentdyn.models.training import MOST_LATENT, MOST_MEMBERS, Factory, Spec, Training
from latentdyn.schema import converting
from latentdyn.schema.columns import Columns
from latentdyn.schema.schema import Schema
from latentdyn.solver_settings import Evaluations, Solver
from latentdyn.storage import codec
from latentdyn.training.workers import is_shown

logger = logging.getLogger("latentdyn")


ENCODER_NAMES = ("ode-rnn", "rnn", "neural-ode-rnn")
COMPILING = "latentdyn: compiling its inner loops, which happens once after installing"
FOR_TRAINED = ("encoder", "members", "thorough", "steps", "checkpoint", "device", "adjoint")
FOR_NETWORKS = (*FOR_TRAINED, "calibrate")
OF_TRAINING = ("calibrate", "steps", "thorough", "seed", "device")


@dataclass(kw_only=True, repr=False, eq=False)
class SeriesSettings(Columns, Estimator):
    """The settings of the networks, and the `fit` method of `LatentODE` and `LatentSDE`.

    Args:
        background: Whether the networks correct the structural model, or stand alone; by default validation decides.
        calibrate: Whether to scale intervals so that they cover held-out readings as they claim.
        thorough: Train many times longer, for the last few percent, or for far more on a precisely measured system.
        latent_size: Size of the latent state.
        members: Models in the ensemble.
        encoder: "ode-rnn" (a linear flow between readings), "neural-ode-rnn", "rnn", or a function from
            (features, hidden) to your own encoder.
        decoder: A function from (features, outputs) to your own decoder, such as `torch.nn.Linear`.

    Attributes:
        evaluations_: How often this fit evaluated the dynamics, `forward` and `backward`.
    """

    background: bool | None = None
    calibrate: bool = True
    thorough: bool = False
    latent_size: int | None = None
    members: int | None = None
    encoder: str | Factory = "ode-rnn"
    decoder: Factory | None = None

    def fit(self, data: Any, y: Any = None) -> Self:
        """Learn from a path, a DataFrame, a Dataset or DataArray, or arrays `(times, values)`."""
        self._check_settings()
        if y is not None and isinstance(data, np.ndarray | pd.Index) and data.ndim == 1:
            raise DataError("give times and values as one pair: fit((times, values))")
        earlier = self._fitted if self._continuing else None
        known = (
            (earlier.remembered_options, earlier.model.schema)
            if earlier
            else ({"events": listed(self.events) or None}, None)
        )
        source = open_source(data, *known)
        remembered_options, start = (
            (earlier.remembered_options, earlier.model) if earlier else (source.tidy.options, None)
        )
        spec = self._further_spec() if earlier else self._spec()
        session: dict[str, Any] = {"solver": self._solver, "progress": self.progress, "checkpoint": self._checkpoint}
        records = converting.in_units_of_their_channels(
            source.records, self.errors or {}, self.below or {}, self.above or {}
        )
        with compilation.announced(self._announce_compiling):
            schema = _schema(spec, records, start)
            training = Training.of(spec, schema, records, start is not None, **session)
            del data, source, records  # So under torchrun a rank drops the series of the others.
            training = fitted.of_this_rank(training, start)
            self._fitted: Fitted = fitted.fit(training, remembered_options, start)
        self._fitted_spec, self.evaluations_ = spec, self._fitted.evaluations
        self._warn_of_unused(self._fitted.model)
        self._end_fit(self._fitted.complete, earlier is not None, "horizon")
        if logger.isEnabledFor(logging.INFO):
            logger.info("%s; %s", training.schema.describe(), self.summary())
        if self._fitted.complete:
            _warn_if_outdone(self._fitted)
        return self

    def _warn_of_unused(self, model: Model) -> None:
        """Name each setting that was given, and that this fit had no use for."""
        dynamics = getattr(self, "dynamics", None)
        is_direct = model.is_solved_directly
        unused = {
            "a direct fit of equations trains no networks": FOR_NETWORKS if is_direct else (),
            "dynamics='discover' trains no networks": (*FOR_TRAINED, "objective") if self._fitted_spec.discover else (),
            "the model that the data support has a solver of its own": ()
            if is_direct or len(self._fitted.history)
            else ("solver",),
            "your equations have their own objective": ("objective",) if dynamics else (),
            "steps= settles the length of the fit": ("thorough",) if self.steps else (),
            "it applies to events=": () if self.events else ("observed",),
        }
        defaults = type(self)().get_params()
        given = {name for name, default in defaults.items() if _differs(getattr(self, name), default)}
        for reason, options in unused.items():
            if names := [name for name in options if name in given]:
                warn(f"{', '.join(f'{name}=' for name in names)} had no effect, because {reason}")
                given.difference_update(names)

    def _announce_compiling(self) -> None:
        logger.info(COMPILING)
        if is_shown(self.progress):
            print(COMPILING, file=sys.stderr)

    def summary(self) -> str:
        """Which model is served, how it and its rivals did on held-out rows, and why other kinds were passed over.

        For equations it gives those, the estimates, the noise, the number of readings, the log-likelihood and the AIC.
        """
        return "\n".join(summary.lines(self._fit))

    def _repr_html_(self) -> str:
        """A notebook shows the summary of a fitted model, and the settings of one that is not."""
        if not self.__sklearn_is_fitted__():
            return estimator_html_repr(self)
        return summary.as_html(type(self).__name__, self._fit)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    @property
    def module_(self) -> Any:
        """The fitted dynamics as a differentiable torch module `(t, state, inputs=None)`, for `torchdiffeq.odeint`.

        It is `vector_field` for tensors, with the states along the last axis. It is one module until the next fit.
        Its weights are a copy, so training them does not change the model's answers.
        """
        return self._fit.module

    @property
    def history_(self) -> pd.DataFrame:
        """The training loss and the validation score by step. It is empty for a model without networks."""
        return self._fit.history

    @property
    def validation_(self) -> dict[str, float]:
        """The mean absolute error of held-out forecasts, in units of each channel's spread, beside its rivals'.

        After `warm_start`, and for your own equations, the fit may have seen those rows.
        """
        return dict(self._fit.validation)

    @property
    def _fit(self) -> Fitted:
        check_is_fitted(self)
        return self._fitted

    @property
    def _model(self) -> Model:
        return self._fit.model

    @property
    def _solver(self) -> Solver | None:
        solver = getattr(self, "solver", None)
        if solver is not None and not isinstance(solver, Solver):
            raise DataError(f"solver must be a latentdyn.solve.Solver, such as Solver('dopri5'); got {solver!r}")
        return solver

    def _kind_of_dynamics(self) -> dict[str, Any]:
        """The `variant`, `adjoint`, `equations`, `discover` and `time_unit` of the `Spec`."""
        raise NotImplementedError

    def _spec(self) -> Spec:
        """The present settings, frozen."""
        columns = Columns(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Columns)})
        names = ("background", "latent_size", "members", "encoder", "decoder", *OF_TRAINING)
        return Spec(
            columns, dtype=self._dtype, **self._kind_of_dynamics(), **{name: getattr(self, name) for name in names}
        )

    def _further_spec(self) -> Spec:
        """The fitted settings, with those of the present ones that further training can take up."""
        columns = dataclasses.replace(self._fitted_spec.columns, horizon=self.horizon, observed=self.observed)
        return dataclasses.replace(
            self._fitted_spec, columns=columns, **{name: getattr(self, name) for name in OF_TRAINING}
        )

    def _check_settings(self) -> None:
        super()._check_settings()
        check_count("latent_size", self.latent_size)
        check_count("members", self.members)
        if (self.members or 0) > MOST_MEMBERS or (self.latent_size or 0) > MOST_LATENT:
            raise DataError(f"members must be at most {MOST_MEMBERS}, and latent_size at most {MOST_LATENT}")
        if self.background not in (None, True, False):
            raise DataError(f"background must be True, False or None, got {self.background!r}")
        if self.encoder not in ENCODER_NAMES and not _is_factory(self.encoder):
            raise DataError(
                f"encoder must be one of {', '.join(ENCODER_NAMES)}, or a function (features, hidden) -> module"
            )
        if self.decoder is not None and not _is_factory(self.decoder):
            raise DataError("decoder must be a class or function (features, outputs) -> module, not a module itself")
        if isinstance(self.errors, str):
            raise DataError(f"errors must say whose error bars those are: errors={{'CHANNEL': {self.errors!r}}}")
        for option in ("errors", "bounds", "below", "above"):
            if not isinstance(getattr(self, option) or {}, Mapping):
                raise DataError(f"{option} must be a mapping by name, got {getattr(self, option)!r}")
        for name, pair in (self.bounds or {}).items():
            given = np.array(pair, object)
            ends = [end for end in given.ravel() if end is not None]
            if given.shape != (2,) or not ends or not all(map(_is_number, ends)) or (np.diff(ends) <= 0).any():
                raise DataError(f"the bounds of {name!r} must be (low, high), with None for an open side; got {pair!r}")

    def _saved(self) -> tuple[dict[str, Any], codec.Arrays, pd.DataFrame]:
        arrays: codec.Arrays = {}
        schema = self._model.schema
        state = codec.encode(self._fitted, arrays, "fit") | {"schema": codec.encode(schema, arrays, "schema")}
        if schema.network:
            state = schema.network.without_names(state)
            state["schema"]["network"] = codec.encode(schema.network.anonymous(), arrays, "network")
        return state, arrays, self._fitted.history

    def _restore(self, state: dict[str, Any], tensors: codec.Arrays, history: pd.DataFrame) -> None:
        self._fitted_spec = self._spec()
        self.evaluations_ = Evaluations()
        schema = codec.decode(Schema, state["schema"], tensors)
        with contextlib.suppress(DataError):  # Up to format 4, a fit without equations took any time_unit.
            schema = schema.with_time_unit(self._fitted_spec.time_unit)
        model = base.restored(state["model"], tensors, schema, self._fitted_spec)
        self._fitted = codec.decode(Fitted, state, tensors, model=model, history=history)


def fit_of(estimator: SeriesSettings) -> Fitted:
    """The immutable fit inside an estimator, for the rest of the package to work with."""
    return estimator._fit


def fitted_model(estimator: SeriesSettings) -> Model:
    """The model that an estimator serves."""
    return estimator._model


def _schema(spec: Spec, records: Records, start: Model | None) -> Schema:
    """A new schema, or that of a model to `start` from. Only one with a structural part can take new scales."""
    if start is not None:
        schema = start.schema.with_horizon(spec.columns.horizon)
        return schema.rescaled(records) if start.part(HasComponents) else schema
    fit_schema = Schema.fit if spec.equations is None else spec.equations.schema
    return fit_schema(records, spec.columns).with_time_unit(spec.time_unit)


def _differs(value: Any, default: Any) -> bool:
    return value is not None if default is None else bool(value != default)


def _is_factory(part: Any) -> bool:
    return callable(part) and (isinstance(part, type) or not hasattr(part, "state_dict"))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and not np.isnan(value)


def _warn_if_outdone(fit: Fitted) -> None:
    """The structural model is a candidate or a part of the model, so a tie with it deserves no warning."""
    bars = {name: error * (1.05 if name == "background" else 1) for name, error in fit.validation.items()}
    best = min((name for name in bars if name != "model"), key=bars.__getitem__, default=None)
    if best and fit.validation["model"] >= bars[best] > 0:
        warn(f"on validation data the model forecast no better than '{best}'; see what `backtest` says")
