"""The file from which a killed fit resumes."""

import copy
import hashlib
import json
import logging
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from latentdyn.errors import DataError, ModelFileError, SolverError, warn
from latentdyn.io.atomic import PathLike
from latentdyn.storage import container
from latentdyn.training import distributed
from latentdyn.training.run import Run

logger = logging.getLogger("latentdyn")
SAME_LOSS = 1e-4  # relative; another machine may round differently


def fingerprint(settings: Any, data: Iterable[np.ndarray | None]) -> str:
    """A digest of the settings, which must be JSON, and of the data of all ranks."""
    digest = hashlib.sha256(json.dumps(settings).encode())
    for array in data:
        digest.update(b"" if array is None else np.ascontiguousarray(array).tobytes())
    return "".join(distributed.gather(digest.hexdigest()))


@dataclass
class Checkpoint:
    """Where a fit keeps its state.

    The `fingerprint` stands for the data and the settings. The user's code, such as equations or a target density,
    cannot be digested, so the loss before the first step stands for it. `choice` is whatever was decided before the
    runs were made.
    """

    path: PathLike
    fingerprint: str
    choice: Any = None
    first_loss: float = math.nan

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]] | None:
        """The document and the tensors of an earlier try at this fit, if there was one."""
        if not os.path.exists(self.path):
            return None
        document, tensors = container.read(self.path)
        if document.get("checkpoint") != self.fingerprint:
            raise self._foreign()
        return document, tensors

    def _foreign(self) -> ModelFileError:
        return ModelFileError(
            f"{self.path} is not a checkpoint of this fit: the data, the settings or your own code differ. "
            "Delete it, or choose another checkpoint path"
        )

    def resume(self, runs: Sequence[Run]) -> None:
        """Bring the runs to where the earlier try had them."""
        self.first_loss = _first_loss(runs[-1])
        if (stored := self.stored()) is None:
            return
        document, flat = stored
        if not np.isclose(document["first_loss"], self.first_loss, rtol=SAME_LOSS, atol=1e-6, equal_nan=True):
            raise self._foreign()
        for k, (run, state) in enumerate(zip(runs, document["runs"])):
            run.restore(
                state, {key.split("/", 1)[1]: torch.from_numpy(t) for key, t in flat.items() if key.startswith(f"{k}/")}
            )
        logger.info("resumed from %s at step %d", self.path, runs[0].step)

    def write(self, runs: Sequence[Run]) -> None:
        """Keep the state of the runs. A failure costs only the chance to resume, so it is a warning."""
        if distributed.rank() == 0:
            documents, tensors = zip(*(run.snapshot() for run in runs))
            flat = {
                f"{k}/{name}": tensor.cpu().numpy() for k, part in enumerate(tensors) for name, tensor in part.items()
            }
            marks = {"checkpoint": self.fingerprint, "choice": self.choice, "first_loss": self.first_loss}
            try:
                container.write(self.path, {**marks, "runs": documents}, flat)
            except DataError as error:
                warn(f"the fit goes on without a fresh checkpoint: {error}")


def _first_loss(run: Run) -> float:
    """The loss of the untrained module on one fixed batch, averaged over the ranks."""
    module = copy.deepcopy(run.live)
    module.load_state_dict(run.first_state)
    try:
        loss = float(run.objective.loss(module, 0, np.random.default_rng(0)).detach())
    except SolverError:
        loss = math.nan
    return float(np.mean(distributed.gather(loss)))
