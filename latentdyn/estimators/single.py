"""The base of the estimators that train one module on rows or images."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from latentdyn.errors import ModelFileError
from latentdyn.estimators.base import Estimator
from latentdyn.training import loop
from latentdyn.training.run import Run
from latentdyn.training.seeding import seeded


class ModuleEstimator(Estimator):
    """Its `module_` is built from fitted attributes, which the model file holds as JSON."""

    def _build(self) -> nn.Module:
        """A new module."""
        raise NotImplementedError

    def _describe(self) -> dict[str, Any]:
        """The fitted attributes."""
        raise NotImplementedError

    def _adopt(self, state: dict[str, Any]) -> None:
        """The inverse of `_describe`."""
        raise NotImplementedError

    def _fresh_module(self) -> Any:
        with seeded(self.seed):
            return self._build().to(self.device, self._dtype)

    def _train(self, run: Run, *data: np.ndarray) -> None:
        """Train the run's module and keep it. The `data` tell this fit's checkpoint from another's."""
        complete = loop.train([run], self.progress, self._checkpoint(data))
        if not run.step:
            raise KeyboardInterrupt
        self.history_: pd.DataFrame = loop.history([run])
        self.module_: Any = run.best
        self._end_fit(complete, self._continuing)

    def _saved(self) -> tuple[dict[str, Any], dict[str, Tensor], pd.DataFrame]:
        return self._describe(), self.module_.state_dict(), self.history_

    def _restore(self, state: dict[str, Any], tensors: dict[str, Tensor], history: pd.DataFrame) -> None:
        self._adopt(state)
        users_parts = any(isinstance(value, nn.Module) for value in vars(self).values())
        with seeded(0) if users_parts else torch.device("meta"):  # On "meta", claimed sizes take no memory.
            shapes = {name: tensor.shape for name, tensor in self._build().state_dict().items()}
        if shapes != {name: tensor.shape for name, tensor in tensors.items()}:
            raise ModelFileError("its weights do not fit the sizes it states, or the parts that were passed")
        self.module_, self.history_ = self._fresh_module().eval(), history
        self.module_.load_state_dict(tensors)
