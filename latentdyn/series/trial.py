"""The choice between bare dynamics and dynamics with the background, made by starting to train both."""

import logging
from typing import NamedTuple, cast

import numpy as np

from latentdyn.nn.latent import LatentModel
from latentdyn.series.cuts import sampling
from latentdyn.series.validation import Validation
from latentdyn.training import distributed, loop
from latentdyn.training.run import Run

logger = logging.getLogger("latentdyn")
STAGE_STEPS = 50  # Bare dynamics start slower and cost less, so they get two stages or more, and the hybrid one.
MOST_STAGES = 5
FEWEST_ROWS = 20  # to judge by
# Bare dynamics win if their forecasts' loss is under these shares of the hybrid's: on held-out series; on a long
# record, where readings drift and luck counts for more, so they must also fill gaps as well; and if they are far ahead
# of the background alone, because then it is dynamics that drive the data. They are dropped after one stage if they
# are set to stay far behind that.
ON_SERIES, ON_A_RECORD, IF_DRIVEN = 1.05, 0.97, 1.25
FAR_AHEAD, FAR_BEHIND = 0.7, 1.03


class Outcome(NamedTuple):
    """The run to go on with, and whether the trial `finished` or was ended by Ctrl-C."""

    winner: Run
    finished: bool


def validation_of(run: Run) -> Validation:
    return run.objective.validation  # type: ignore[attr-defined]


def choose(bare: Run, hybrid: Run, allowance: float, progress: bool | None) -> Outcome:
    """Train both a little. Bare dynamics always win with a loss under `allowance` times the hybrid's.

    They can start slowly, so they go on for as long as one more stage like the last would change the verdict.
    """
    validation = validation_of(hybrid)
    if min(distributed.gather(sum(len(np.unique(own.cut.scored().row)) for own in validation.batches))) < FEWEST_ROWS:
        return Outcome(hybrid, True)
    stage, alone = min(STAGE_STEPS, hybrid.schedule.steps // 2 + 1), _over_ranks(validation.forecast_loss(None))
    losses: list[float] = []

    def advance(bare_steps: int, hybrid_steps: int) -> bool:
        until = min(bare_steps, bare.schedule.steps), hybrid_steps
        finished = loop.train([bare, hybrid], progress, label="choose", until=until)
        losses.append(_forecast_loss(bare))
        return finished

    def next_loss() -> float:
        return losses[-1] * (losses[-1] / losses[-2] if losses[-1] < losses[-2] else 1)

    def wins(loss: float) -> bool:
        if loss < max(allowance, IF_DRIVEN * (loss < FAR_AHEAD * alone)) * both:
            return True
        if sampling.holds_out_series(validation.assemble.panel) and loss < alone:
            return loss < ON_SERIES * both
        return loss < ON_A_RECORD * both and _gap_loss(bare) <= _gap_loss(hybrid)

    if not (advance(max(stage // 2, 1), 0) and advance(stage, 0)):
        return Outcome(bare, False)
    if not validation.assemble.schema.drive.scale and next_loss() > max(FAR_BEHIND, 1.2 * allowance) * alone:
        logger.info("validation loss: dynamics %.4f, background %.4f", losses[-1], alone)
        return Outcome(hybrid, True)
    finished, both = advance(2 * stage, stage), _forecast_loss(hybrid)
    for stages in range(3, MOST_STAGES + 1):
        if not finished or wins(losses[-1]) or not wins(next_loss()):
            break
        finished = advance(stages * stage, stage)
    logger.info("validation loss: dynamics %.4f, background %.4f, both %.4f", losses[-1], alone, both)
    return Outcome(bare if wins(losses[-1]) else hybrid, finished)


def _forecast_loss(run: Run) -> float:
    return _over_ranks(validation_of(run).forecast_loss(cast(LatentModel, run.average)))


def _gap_loss(run: Run) -> float:
    return _over_ranks(validation_of(run).gap_loss(cast(LatentModel, run.average)))


def _over_ranks(loss: float) -> float:
    return float(np.mean(distributed.gather(loss)))
