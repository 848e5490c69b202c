"""The settings that `LatentODE` and `LatentSDE` share, and how they become a fitted model."""

import dataclasses
import logging
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from latentdyn import compilation
from latentdyn.data.records import Records
from latentdyn.data.sources import open_source
from latentdyn.errors import DataError, warn
from latentdyn.estimators import restoring
from latentdyn.estimators.base import Estimator, check_count
from latentdyn.io.table import listed
from latentdyn.nn.encoders import NeuralFlow, ODERNNEncoder, RNNEncoder
from latentdyn.series import links
from latentdyn.series.design import MOST_LATENT, MOST_MEMBERS
from latentdyn.series.equations.declared import Equations
from latentdyn.series.equations.diffusion import DiffusionModel
from latentdyn.series.equations.diffusion_fit import fit_diffusion
from latentdyn.series.equations.fit import fit_equations, suits_direct_fit
from latentdyn.series.equations.model import EquationModel
from latentdyn.series.events.process import PointProcess
from latentdyn.series.fit import fit_neural
from latentdyn.series.model import Model
from latentdyn.series.neural import NeuralModel
from latentdyn.series.schema import Schema
from latentdyn.series.spec import Columns, Factory, Spec
from latentdyn.series.training import Fitted, Session, Training
from latentdyn.series.variants.anchored import AnchoredEquations
from latentdyn.series.variants.ode import Variant
from latentdyn.solve import Evaluations, Solver
from latentdyn.training.loop import is_shown

logger = logging.getLogger("latentdyn")


def _neural_ode_rnn(features: int, hidden: int) -> nn.Module:
    return ODERNNEncoder(features, hidden, NeuralFlow(hidden))


ENCODERS: dict[str, Factory] = {"ode-rnn": ODERNNEncoder, "rnn": RNNEncoder, "neural-ode-rnn": _neural_ode_rnn}
COMPILING = "latentdyn: compiling its inner loops, which happens once after installing"
FOR_NETWORKS = ("encoder", "members", "thorough", "steps", "checkpoint", "calibrate", "device", "adjoint")
BACKGROUND_MARGIN = 1.05


@dataclass(kw_only=True, repr=False, eq=False)
class SeriesSettings(Columns, Estimator):
    """The settings of the networks, and the `fit` method of `LatentODE` and `LatentSDE`.

    Args:
        background: Whether to add the background process; by default validation decides.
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
        earlier: Any = self._fitted if self._continuing else None
        source = open_source(data, earlier.habits if earlier else {"events": listed(self.events) or None})
        spec, habits = self._spec(earlier), earlier.habits if earlier else source.tidy.options
        with compilation.announced(self._announce_compiling):
            training = [
                Training.of(spec, self._schema(spec, source.records, earlier), source.records, habits, self._solver)
            ]
            del data, source  # The training is handed over too, so that under torchrun a rank can drop the rest.
            fitted = self._fit(training, earlier)
        self._warn_of_unused(fitted.model)
        self._fitted: Model = fitted.model
        self.evaluations_ = fitted.evaluations
        self._end_fit(fitted.complete, earlier is not None, "horizon")
        logger.info("%s; %s", fitted.model.schema.describe(), self.summary())
        if fitted.complete:
            _warn_if_outdone(self.validation_)
        return self

    def _schema(self, spec: Spec, records: Records, earlier: Model | None) -> Schema:
        """A new schema, or that of an `earlier` model with the present horizon."""
        if earlier is None:
            equations = self._declared()
            return (
                equations.schema(records, spec.columns)
                if equations
                else links.with_likeliest_links(Schema.fit(records, spec.columns), records, spec.columns)
            )
        schema, horizon = earlier.schema, spec.columns.horizon
        if horizon is None or (length := schema.clock.duration(horizon, "horizon")) == schema.plan.horizon:
            return schema
        return dataclasses.replace(schema, plan=schema.plan.with_horizon(length))

    def _fit(self, training: list[Training], earlier: Model | None) -> Fitted:
        """Fit by the route that suits the settings. The training is taken out of its list."""
        session, equations = Session(self.progress, self._checkpoint), self._declared()
        if isinstance(earlier, NeuralModel):
            return fit_neural(training.pop(), earlier.variant, session, earlier)
        if isinstance(earlier, DiffusionModel):
            return fit_diffusion(training.pop(), earlier.system.equations, earlier)
        if isinstance(earlier, EquationModel):
            return fit_equations(training.pop(), earlier.system.equations, earlier)
        if equations and equations.process_noise:
            return fit_diffusion(training.pop(), equations, None)
        if equations and suits_direct_fit(training[0], equations):
            return fit_equations(training.pop(), equations, None)
        return fit_neural(training.pop(), AnchoredEquations(equations) if equations else self._variant(), session, None)

    def _warn_of_unused(self, model: Model) -> None:
        """Name each setting that was given, and that this fit had no use for."""
        unused = {
            "a direct fit of equations trains no networks": FOR_NETWORKS if isinstance(model, EquationModel) else (),
            "your equations have their own objective": ("objective",) if getattr(self, "dynamics", None) else (),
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
        """One line on how the model did against simple forecasts on validation data."""
        model = self._model
        if not model.validation:
            return "too few readings to validate"
        errors = ", ".join(f"{name} {error:.3f}" for name, error in model.validation.items())
        if isinstance(model, EquationModel):
            return f"error of the fitted equations one reading ahead (lower is better): {errors}"
        return f"validation error up to {model.schema.spell(model.checked)} ahead (lower is better): {errors}"

    @property
    def module_(self) -> nn.Module:
        """The torch modules."""
        return self._model.module

    @property
    def history_(self) -> pd.DataFrame:
        """The training loss and the validation score by step."""
        return self._model.history

    @property
    def validation_(self) -> dict[str, float]:
        """The mean absolute error of held-out forecasts, in units of each channel's spread, beside its rivals'."""
        return dict(self._model.validation)

    @property
    def _model(self) -> Model:
        """The fitted model with the present solver, and with a new count of evaluations."""
        check_is_fitted(self)
        return dataclasses.replace(self._fitted, solver=self._solver, evaluations=Evaluations())

    @property
    def _solver(self) -> Solver | None:
        solver = getattr(self, "solver", None)
        if solver is not None and not isinstance(solver, Solver):
            raise DataError(f"solver must be a latentdyn.solve.Solver, such as Solver('dopri5'); got {solver!r}")
        return solver

    def _variant(self) -> Variant:
        raise NotImplementedError

    def _declared(self) -> Equations | None:
        """The user's own equations, if there are any."""
        return None

    def _spec(self, earlier: Model | None = None) -> Spec:
        """The present settings, frozen. Further training of an `earlier` model takes up only those that it can."""
        columns = Columns(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Columns)})
        training: dict[str, Any] = {
            name: getattr(self, name) for name in ("calibrate", "steps", "thorough", "seed", "device")
        }
        if earlier is not None:
            columns = dataclasses.replace(earlier.spec.columns, horizon=self.horizon, observed=self.observed)
            return dataclasses.replace(earlier.spec, columns=columns, **training)
        encoder = ENCODERS[self.encoder] if isinstance(self.encoder, str) else self.encoder
        networks = self.background, self.latent_size, self.members, encoder, self.decoder
        return Spec(columns, *networks, dtype=self._dtype, **training)

    def _check_settings(self) -> None:
        super()._check_settings()
        check_count("latent_size", self.latent_size)
        check_count("members", self.members)
        if (self.members or 0) > MOST_MEMBERS or (self.latent_size or 0) > MOST_LATENT:
            raise DataError(f"members must be at most {MOST_MEMBERS}, and latent_size at most {MOST_LATENT}")
        if self.background not in (None, True, False):
            raise DataError(f"background must be True, False or None, got {self.background!r}")
        if self.encoder not in ENCODERS and not _is_factory(self.encoder):
            raise DataError(f"encoder must be one of {', '.join(ENCODERS)}, or a function (features, hidden) -> module")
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

    def _saved(self) -> tuple[dict[str, Any], dict[str, Tensor], pd.DataFrame]:
        return *self._fitted.saved(), self._fitted.history

    def _restore(self, state: dict[str, Any], tensors: dict[str, Tensor], history: pd.DataFrame) -> None:
        shared = {"schema": Schema.from_json(state["schema"]), "habits": state["reading"], "history": history}
        shared |= {"validation": state["validation"], "checked": state["checked"]}
        events = {
            name.removeprefix("events."): tensors.pop(name) for name in list(tensors) if name.startswith("events.")
        }
        shared["events"], equations = PointProcess.from_tensors(events) if events else None, self._declared()
        if equations is not None and state["model"] == "equations":
            kind = DiffusionModel if equations.process_noise else EquationModel
            self._fitted = kind.restored(self._spec(), equations, state, tensors, **shared)
        else:
            variant = AnchoredEquations(equations) if equations else self._variant()
            self._fitted = restoring.neural_model(self._spec(), variant, state, tensors, **shared)
        self.evaluations_ = Evaluations()


def fitted_model(estimator: SeriesSettings) -> Model:
    """The immutable model inside a fitted estimator, for the rest of the package to work with."""
    return estimator._model


def _differs(value: Any, default: Any) -> bool:
    return value is not None if default is None else bool(value != default)


def _is_factory(part: Any) -> bool:
    return callable(part) and not isinstance(part, nn.Module)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and not np.isnan(value)


def _warn_if_outdone(errors: Mapping[str, float]) -> None:
    """The background is a part of the model, so a tie with it only means that the network had little to add."""
    bars = {name: error * (BACKGROUND_MARGIN if name == "background" else 1) for name, error in errors.items()}
    best = min((name for name in bars if name != "model"), key=bars.__getitem__, default=None)
    if best and errors["model"] >= bars[best] > 0:
        warn(f"on validation data the model forecast no better than '{best}'; see what `backtest` says")
