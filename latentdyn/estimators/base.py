"""What the estimators share: seeding, training, saving and loading."""

import contextlib
import dataclasses
import datetime
import hashlib
import json
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from latentdyn.errors import DataError, ModelFileError, warn
from latentdyn.io.atomic import PathLike, check_writable
from latentdyn.solve import Solver
from latentdyn.training import distributed, loop, storage
from latentdyn.training.run import Run

DTYPES = {"float32": torch.float32, "float64": torch.float64}
OF_THIS_MACHINE = ("device", "progress", "checkpoint")
USER_PART = {"$": "user part"}


@contextlib.contextmanager
def seeded(*seed: int) -> Iterator[None]:
    """Seed torch's initialisers inside the block, and put its random state back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(np.random.default_rng(seed).integers(2**62)))
        yield


def check_count(name: str, value: object, least: int = 1) -> None:
    """None passes: it means 'choose from the data'."""
    if value is not None and not (isinstance(value, numbers.Integral) and int(value) >= least):
        raise DataError(f"{name} must be a whole number of at least {least}, got {value!r}")


@dataclasses.dataclass(kw_only=True, repr=False, eq=False)
class Estimator(BaseEstimator):
    """The settings and the `save` method of all four estimators.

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

    def _build(self) -> nn.Module:
        """A new `module_`, from the fitted attributes that `_describe` and `_restore` carry as JSON."""
        raise NotImplementedError

    def _describe(self) -> dict[str, Any]:
        raise NotImplementedError

    def _restore(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "module_")

    @property
    def _continuing(self) -> bool:
        return bool(self.warm_start) and hasattr(self, "module_")

    def _check_settings(self) -> None:
        check_count("steps", self.steps)
        check_count("seed", -1 if self.seed is None else self.seed, 0)
        if str(self.dtype).removeprefix("torch.") not in DTYPES:
            raise DataError(f"dtype must be 'float32' or 'float64', got {self.dtype!r}")
        try:
            torch.empty(0, device=self.device)
        except (RuntimeError, AssertionError) as error:
            raise DataError(f"device {self.device!r} is not available here; use 'cpu'") from error
        if self.checkpoint is not None:
            check_writable(self.checkpoint)

    def _placed(self, module: nn.Module) -> Any:
        return module.to(self.device, DTYPES[str(self.dtype).removeprefix("torch.")])

    def _fresh_module(self) -> Any:
        with seeded(self.seed):
            return self._placed(self._build())

    def _train(self, module: nn.Module, runs: Sequence[Run], *data: np.ndarray) -> None:
        """Train the parts of `module` and keep it. `data` tells this fit's checkpoint from another's."""
        checkpoint = None
        if self.checkpoint is not None:
            digest = hashlib.sha256(json.dumps([type(self).__name__, self._settings()]).encode())
            for array in data:
                digest.update(np.ascontiguousarray(array).tobytes())
            checkpoint = loop.Checkpoint(self.checkpoint, "".join(distributed.gather(digest.hexdigest())))
        self._finish(module, runs, loop.train(runs, self.progress, checkpoint))

    def _finish(self, module: nn.Module, runs: Sequence[Run], complete: bool) -> None:
        self.history_: pd.DataFrame = loop.history(runs)
        self.interrupted_ = not complete
        self.module_: Any = module
        if not complete:
            warn(f"interrupted after {runs[0].step} of {runs[0].schedule.steps} steps; kept the best model so far")

    def _settings(self) -> dict[str, Any]:
        return {k: _encode(v) for k, v in self.get_params(deep=False).items() if k not in OF_THIS_MACHINE}

    def save(self, path: PathLike) -> None:
        """Write the fitted model as one file that `latentdyn.load` opens. The write is atomic."""
        check_is_fitted(self)
        document = {
            "estimator": type(self).__name__,
            "settings": self._settings(),
            "state": self._describe(),
            "history": self.history_.to_dict("list"),
        }
        if distributed.rank() == 0:
            storage.write(path, document, self.module_.state_dict())

    @classmethod
    def _from_file(
        cls, document: dict[str, Any], tensors: dict[str, Tensor], device: str, parts: Mapping[str, Any]
    ) -> Self:
        wanted = {name for name, value in document["settings"].items() if value == USER_PART}
        if wanted != set(parts):
            names = "".join(f", {name}=..." for name in sorted(wanted))
            raise ModelFileError(
                f"the file holds no code; open it with the parts it was fitted with: load(path{names})"
            )
        model = cls(**{**{name: _decode(value) for name, value in document["settings"].items()}, **parts})
        model.device = device
        model._check_settings()
        model._restore(document["state"])
        with seeded(0), torch.device("cpu" if parts else "meta"):  # claimed sizes take no memory on "meta"
            shapes = {name: tensor.shape for name, tensor in model._build().state_dict().items()}
        if shapes != {name: tensor.shape for name, tensor in tensors.items()}:
            raise ModelFileError("its weights do not fit the sizes it states, or the parts that were passed")
        model.module_ = model._fresh_module().eval()
        model.module_.load_state_dict(tensors)
        model.history_, model.interrupted_ = pd.DataFrame(document["history"]), False
        return model


def _encode(value: Any) -> Any:
    if isinstance(value, Solver):
        return {"$": "solver", **dataclasses.asdict(value)}
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return {"$": "duration", "value": pd.Timedelta(value).isoformat()}
    if isinstance(value, datetime.date | np.datetime64):
        return pd.Timestamp(value).isoformat()
    if isinstance(value, torch.dtype):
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
