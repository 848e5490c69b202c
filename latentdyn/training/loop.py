"""The training loop: rounds of steps, each followed by validation and a checkpoint."""

import itertools
import logging
import os
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from tqdm.auto import tqdm

from latentdyn.errors import ModelFileError
from latentdyn.io.atomic import PathLike
from latentdyn.training import distributed, storage, workers
from latentdyn.training.run import Run

logger = logging.getLogger("latentdyn")


@dataclass(frozen=True)
class Checkpoint:
    """Where a fit keeps its state. `fingerprint` stands for the data and the settings."""

    path: PathLike
    fingerprint: str

    def write(self, runs: Sequence[Run]) -> None:
        if distributed.rank() == 0:
            documents, tensors = zip(*(run.snapshot() for run in runs))
            flat = {f"{k}/{name}": tensor for k, part in enumerate(tensors) for name, tensor in part.items()}
            storage.write(self.path, {"checkpoint": self.fingerprint, "runs": documents}, flat)

    def resume(self, runs: Sequence[Run]) -> None:
        if not os.path.exists(self.path):
            return
        document, flat = storage.read(self.path)
        if document.get("checkpoint") != self.fingerprint:
            raise ModelFileError(
                f"{self.path} is not a checkpoint of this fit: the data or the settings differ. "
                "Delete it, or choose another checkpoint path"
            )
        for k, (run, state) in enumerate(zip(runs, document["runs"])):
            run.restore(state, {key.split("/", 1)[1]: t for key, t in flat.items() if key.startswith(f"{k}/")})
        logger.info("resumed from %s at step %d", self.path, runs[0].step)


def train(
    runs: Sequence[Run], progress: bool | None = False, checkpoint: Checkpoint | None = None, label: str = "fit"
) -> bool:
    """Train runs side by side. Returns False if Ctrl-C ended them early.

    `progress=None` shows a bar on a terminal or in a notebook only.
    """
    if checkpoint:
        checkpoint.resume(runs)
    halt = threading.Event()
    shown = (sys.stderr.isatty() or "ipykernel" in sys.modules) if progress is None else progress
    total, done = sum(run.schedule.steps for run in runs), sum(run.step for run in runs)
    bar = tqdm(
        total=total, initial=done, desc=label, unit="step", leave=False, disable=not shown or distributed.rank() > 0
    )

    def advance(run: Run, until: int) -> None:
        if run.step == 0 and not halt.is_set():
            run.score_start()
        while run.step < until and not halt.is_set():
            run.take_step()
            bar.update()
        if run.losses:
            run.check()

    with bar, workers.pool() as pool:
        try:
            for stops in itertools.zip_longest(*(run.schedule.stops() for run in runs), fillvalue=0):
                if all(run.step >= stop for run, stop in zip(runs, stops)):
                    continue
                list((map if len(runs) == 1 else pool.map)(advance, runs, stops))
                logger.debug("%s: %s", label, [run.history[-1] for run in runs])
                bar.set_postfix(loss=f"{runs[0].history[-1]['loss']:.3f}")
                if checkpoint:
                    checkpoint.write(runs)
        except KeyboardInterrupt:
            halt.set()
            pool.shutdown(cancel_futures=True)
            for run in runs:
                advance(run, 0)
            return False
        finally:
            halt.set()
    return True


def history(runs: Sequence[Run]) -> pd.DataFrame:
    rows = [{"member": member, **row} for member, run in enumerate(runs) for row in run.history]
    return pd.DataFrame(rows, columns=["member", "step", "loss", "validation"])
