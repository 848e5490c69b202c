"""The training loop: rounds of steps, each followed by validation and a checkpoint."""

import logging
import math
import threading
from collections.abc import Sequence

import pandas as pd
from tqdm.auto import tqdm

from latentdyn.training import workers
from latentdyn.training.checkpoint import Checkpoint
from latentdyn.training.run import Run

logger = logging.getLogger("latentdyn")


def train(
    runs: Sequence[Run],
    progress: bool | None = False,
    checkpoint: Checkpoint | None = None,
    label: str = "fit",
    until: Sequence[int] | None = None,
) -> None:
    """Train runs side by side, to their ends or `until` some steps. Ctrl-C passes on once each has kept its best."""
    if checkpoint:
        checkpoint.resume(runs)
    halt = threading.Event()
    ends = until or [run.schedule.steps for run in runs]
    done = sum(run.step for run in runs)
    bar = tqdm(
        total=sum(ends), initial=done, desc=label, unit="step", leave=False, disable=not workers.is_shown(progress)
    )

    def advance(run: Run, end: float) -> None:
        if not (run.has_result or halt.is_set()):
            run.score_start()
        stop = min(run.next_stop(), end)
        while run.step < stop and not halt.is_set():
            run.take_step()
            bar.update()
        if run.losses:
            run.check()

    with bar, workers.pool() as pool:
        try:
            while waiting := [(run, end) for run, end in zip(runs, ends) if run.step < end and not run.finished]:
                if checkpoint and any(run.step for run in runs):
                    checkpoint.write(runs)
                rearmost = min(run.step for run, _ in waiting)
                waiting = [(run, end) for run, end in waiting if run.step == rearmost or run.cooling]
                workers.finish([pool.submit(advance, run, end) for run, end in waiting])
                _cool_if_stalled([run for run in runs if run.cooling is None and not run.finished])
                logger.debug("%s: %s", label, [run.history[-1] for run, _ in waiting])
                bar.set_postfix(loss=f"{waiting[0][0].history[-1]['loss']:.3f}")
            if checkpoint:
                checkpoint.write(runs)
        except KeyboardInterrupt:
            halt.set()
            pool.shutdown(cancel_futures=True)
            for run in runs:
                advance(run, -math.inf)
            raise
        finally:
            halt.set()


def _cool_if_stalled(runs: Sequence[Run]) -> None:
    """Start the end of runs that stand at one step, if their mean validation score has stalled.

    Each has only its own share of the held-out data, so together they are judged with less noise.
    """
    if len({run.step for run in runs}) == 1:
        each = [run.scores() for run in runs]
        scores = {
            step: sum(of_run[step] for of_run in each) / len(each)
            for step in each[0]
            if all(step in of_run for of_run in each)
        }
        if last := runs[0].schedule.last_step(runs[0].step, scores):
            for run in runs:
                run.cooling = [run.step, last]


def history(runs: Sequence[Run]) -> pd.DataFrame:
    """The training loss and the validation score by member and step."""
    rows = [{"member": member, **row} for member, run in enumerate(runs) for row in run.history]
    return pd.DataFrame(rows, columns=["member", "step", "loss", "validation"])
