"""What all estimators share: their common settings, and the model file."""

import dataclasses
import datetime
import numbers
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from latentdyn.errors import DataError, ModelFileError, warn
from latentdyn.io.atomic import PathLike, check_writable
from latentdyn.solver_settings import Solver
from latentdyn.storage import codec, container
from latentdyn.training import distributed

if TYPE_CHECKING:
    from latentdyn.training.checkpoint import Checkpoint

OF_THIS_MACHINE = ("device", "progress", "checkpoint")
# These may change on a fitted model. All other settings are part of the fit, and a file holds them as they were fitted.
FREE_TO_CHANGE = ("steps", "seed", "warm_start", "solver", "observed", "calibrate", "thorough", "kinetic", "jitter")
USER_PART = {"$": "user part"}


def check_count(name: str, value: object, least: int = 1) -> None:
    """Refuse anything but a whole number of at least `least`, or None, which leaves the choice to the data."""
    if value is not None and not (isinstance(value, numbers.Integral) and int(value) >= least):
        raise DataError(f"{name} must be a whole number of at least {least}, got {value!r}")


@dataclasses.dataclass(kw_only=True, repr=False, eq=False)
class Estimator(BaseEstimator):
    """The settings and the `save` method of all estimators.

    Args:
        steps: Training steps; by default from the size of the data.
        seed: The same seed gives the same model.
        device: Such as "cpu" or "cuda".
        dtype: "float32" or "float64".
        progress: Show a bar; by default only on a terminal or in a notebook.
        checkpoint: A file from which a killed fit resumes, to end where an unbroken one would.
        warm_start: Make `fit` train the fitted model further, on whatever data it is then given.

    Attributes:
        module_: The torch module.
        history_: A table of training loss and validation score by step.
        interrupted_: Whether Ctrl-C ended the fit early. The model is then the best so far.
    """

    steps: int | None = None
    seed: int = 0
    device: str = "cpu"
    dtype: str = "float32"
    progress: bool | None = None
    checkpoint: PathLike | None = None
    warm_start: bool = False

    def _saved(self) -> tuple[dict[str, Any], codec.Arrays, pd.DataFrame]:
        """The fitted state as JSON, its tensors, and the history."""
        raise NotImplementedError

    def _restore(self, state: dict[str, Any], tensors: codec.Arrays, history: pd.DataFrame) -> None:
        """The inverse of `_saved`, on an estimator that has the fitted settings."""
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted_with")

    @property
    def _continuing(self) -> bool:
        return bool(self.warm_start) and self.__sklearn_is_fitted__()

    @property
    def _dtype(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def _check_settings(self) -> None:
        check_count("steps", self.steps)
        check_count("seed", -1 if self.seed is None else self.seed, 0)
        if self._dtype not in ("float32", "float64"):
            raise DataError(f"dtype must be 'float32' or 'float64', got {self.dtype!r}")
        if str(self.device).startswith("mps"):
            raise DataError("device 'mps' has no float64, in which the solvers count time; use 'cpu'")
        if self.device != "cpu":
            import torch

            try:
                torch.empty(0, device=self.device)
            except (RuntimeError, AssertionError) as error:
                raise DataError(f"device {self.device!r} is not available here; use 'cpu'") from error
        if self.checkpoint is not None:
            check_writable(self.checkpoint)

    def _settings(self) -> dict[str, Any]:
        """The present settings, as JSON."""
        return {k: _encode(v) for k, v in self.get_params(deep=False).items() if k not in OF_THIS_MACHINE}

    def _end_fit(self, complete: bool, continued: bool, *taken_up: str) -> None:
        """Note the settings of the fit. A `continued` one keeps the earlier ones, apart from those `taken_up`."""
        now = self._settings()
        earlier = self._fitted_with if continued else {}
        self._fitted_with: dict[str, Any] = now | {
            k: v for k, v in earlier.items() if k not in FREE_TO_CHANGE + taken_up
        }
        self.interrupted_ = not complete
        if ignored := [name for name, value in self._fitted_with.items() if value != now[name]]:
            warn(f"a warm start keeps the fitted {', '.join(ignored)}; fit without warm_start to change that")
        if not complete:
            warn("interrupted; kept the best model so far")

    def _checkpoint(self, data: Iterable[np.ndarray | None]) -> "Checkpoint | None":
        """This fit's checkpoint, if one was asked for. The `data` tell it from another fit's."""
        if self.checkpoint is None:
            return None
        from latentdyn.training.checkpoint import Checkpoint, fingerprint

        return Checkpoint(self.checkpoint, fingerprint([type(self).__name__, self._settings()], data))

    def save(self, path: PathLike) -> None:
        """Write the fitted model as one file that `latentdyn.load` opens. The write is atomic."""
        check_is_fitted(self)
        state, tensors, history = self._saved()
        settings = self._fitted_with | {
            name: value for name, value in self._settings().items() if name in FREE_TO_CHANGE
        }
        document = {"estimator": type(self).__name__, "settings": settings, "state": state}
        if distributed.rank() == 0:
            container.write(path, document | {"history": history.to_dict("list")}, tensors)

    @classmethod
    def _from_file(cls, document: dict[str, Any], tensors: codec.Arrays, device: str, parts: Mapping[str, Any]) -> Self:
        wanted = {name for name, value in document["settings"].items() if value == USER_PART}
        if wanted != set(parts):
            names = "".join(f", {name}=..." for name in sorted(wanted))
            raise ModelFileError(
                f"the file holds no code; open it with the parts it was fitted with: load(path{names})"
            )
        model = cls(**{**{name: _decode(value) for name, value in document["settings"].items()}, **parts})
        model.device = device
        model._check_settings()
        model._restore(document["state"], tensors, pd.DataFrame(document["history"]))
        model._end_fit(complete=True, continued=False)
        return model


def _encode(value: Any) -> Any:
    if isinstance(value, Solver):
        return {"$": "solver", **dataclasses.asdict(value)}
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return {"$": "duration", "value": pd.Timedelta(value).isoformat()}
    if isinstance(value, datetime.date | np.datetime64):
        return pd.Timestamp(value).isoformat()
    if str(type(value)) == "<class 'torch.dtype'>":
        return str(value).removeprefix("torch.")
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {"$": "mapping", "items": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple | set | np.ndarray | pd.Index):
        return [_encode(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else USER_PART


def _decode(value: Any) -> Any:
    match value:
        case {"$": "solver"}:
            return Solver(**{name: item for name, item in value.items() if name != "$"})
        case {"$": "duration", "value": text}:
            return pd.Timedelta(text)
        case {"$": "mapping", "items": items}:
            return {key: _decode(item) for key, item in items}
        case list():
            return [_decode(item) for item in value]
    return value
