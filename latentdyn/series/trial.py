"""The choice between bare dynamics and networks on the background, made by a race of one member of each."""

import logging
import math
from typing import NamedTuple

from latentdyn.series.cuts import sampling
from latentdyn.series.member import MemberObjective
from latentdyn.training import distributed, loop
from latentdyn.training.run import Run

logger = logging.getLogger("latentdyn")
FEWEST_ROWS = 20  # to judge by
TIE = 1.04  # scores within this ratio are too close to tell apart
SHARE = 2 / 3  # of what the corrected background gains on the background alone, which bare dynamics must gain to win
LOOK_AHEAD = 2.0  # they stay in the race if so many more doublings of their steps, like the last, would win it
SLOW_START, NEAR = 100, 1.25  # their first steps often stall, so for so many they stay in if within this ratio
MemberRun = Run[MemberObjective]


class Outcome(NamedTuple):
    """The run to go on with, and whether the trial `finished` or was ended by Ctrl-C."""

    winner: MemberRun
    finished: bool


def choose(bare: MemberRun, corrected: MemberRun, progress: bool | None) -> Outcome:
    """The run to go on with. Bare dynamics win if they explain most of what networks can add to the background.

    They are then the better model, because they also hold over many leads. They learn more slowly, so their rival is
    given half of their steps, and only once they have beaten it as it stands.

    A tie goes to bare dynamics on held-out series. On a long record it goes to the background, because readings
    drift out of the range that held-out blocks of the same record can test.
    """
    validation = corrected.objective.validation
    if min(distributed.gather(validation.rows)) < FEWEST_ROWS:
        return Outcome(corrected, True)
    if not corrected.has_result:
        corrected.score_start()
    alone = corrected.best_score
    allowance = TIE if sampling.holds_out_series(validation.panel) else (1 - bare.schedule.least_gain) / TIE
    while True:
        bar = allowance * alone ** (1 - SHARE) * corrected.best_score**SHARE
        logger.info("validation: bare %.4f at step %d, to beat %.4f", bare.best_score, bare.step, bar)
        ahead = bare.best_score < bar
        if ahead and (corrected.finished or 2 * corrected.step >= bare.step):
            return Outcome(bare, True)
        starting = bare.step < SLOW_START and bare.best_score < NEAR * bar
        if not ahead and (bare.finished or (_hope(bare) > bar and not starting)):
            return Outcome(corrected, True)
        run = corrected if ahead else bare
        if not loop.train([run], progress, label="choose", until=[run.next_stop()]):
            best = min(corrected.best_score, corrected.objective.background_score())
            return Outcome(bare if bare.best_score < best else corrected, False)


def _hope(run: MemberRun) -> float:
    """The score that a run may yet reach, if it goes on gaining as it did since half of its steps."""
    earlier = [row for row in run.history if 0 < row["step"] <= run.step / 2]
    if not earlier:
        return 0.0
    gain = min(run.best_score / min(row["validation"] for row in earlier), 1) if math.isfinite(run.best_score) else 1
    return run.best_score * gain ** (LOOK_AHEAD / math.log2(run.step / earlier[-1]["step"]))
