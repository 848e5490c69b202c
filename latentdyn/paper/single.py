"""The base of the estimators that train one module on rows or images."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from latentdyn.api.base import Estimator
from latentdyn.storage import codec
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
            return self._build().to(self.device, getattr(torch, self._dtype))

    def _train(self, run: Run, *data: np.ndarray) -> None:
        """Train the run's module and keep it. The `data` tell this fit's checkpoint from another's."""
        complete = True
        try:
            loop.train([run], self.progress, self._checkpoint(data))
        except KeyboardInterrupt:
            if not run.step:
                raise
            complete = False
        self.history_: pd.DataFrame = loop.history([run])
        self.module_: Any = run.best
        self._end_fit(complete, self._continuing)

    def _saved(self) -> tuple[dict[str, Any], codec.Arrays, pd.DataFrame]:
        return self._describe(), codec.weights_of(self.module_), self.history_

    def _restore(self, state: dict[str, Any], tensors: codec.Arrays, history: pd.DataFrame) -> None:
        self._adopt(state)
        users_parts = any(isinstance(value, nn.Module) for value in vars(self).values())
        with seeded(0) if users_parts else torch.device("meta"):  # On "meta", claimed sizes take no memory.
            codec.check_weights(self._build(), tensors)
        self.module_ = codec.with_weights(self._fresh_module().eval(), tensors)
        self.history_ = history
