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
LOOK_AHEAD = 2.0  # a candidate stays in the race if so many more doublings of its steps, like the last, would win it

MemberRun = Run[MemberObjective]


class Outcome(NamedTuple):
    """The run to go on with, and whether the trial `finished` or was ended by Ctrl-C."""

    winner: MemberRun
    finished: bool


def choose(bare: MemberRun, corrected: MemberRun, progress: bool | None) -> Outcome:
    """Train whichever is behind for as long as it may still catch up, and give the winner.

    A tie goes to bare dynamics on held-out series. On a long record it goes to the background, because readings
    drift out of the range that held-out blocks of the same record can test.
    """
    validation = corrected.objective.validation
    if min(distributed.gather(validation.rows)) < FEWEST_ROWS:
        return Outcome(corrected, True)
    luck = 1 / (1 - bare.schedule.least_gain)
    handicap = {bare: 1 / TIE if sampling.holds_out_series(validation.panel) else TIE * luck, corrected: 1.0}
    if not corrected.has_result:
        corrected.score_start()
    while True:
        leader, trailer = sorted(handicap, key=lambda run: handicap[run] * run.best_score)
        logger.info(
            "validation: bare %.4f at step %d, corrected %.4f at %d",
            bare.best_score,
            bare.step,
            corrected.best_score,
            corrected.step,
        )
        if trailer.finished or handicap[trailer] * _hope(trailer) > handicap[leader] * leader.best_score:
            return Outcome(leader, True)
        behind = leader if not leader.finished and 0 < trailer.step > 2 * leader.step + 40 else trailer
        if not loop.train([behind], progress, label="choose", until=[behind.next_stop()]):
            return Outcome(min(handicap, key=lambda run: run.best_score), False)


def _hope(run: MemberRun) -> float:
    """The score that a run may yet reach, if it goes on gaining as it did since half of its steps."""
    earlier = [row for row in run.history if 0 < row["step"] <= run.step / 2]
    if not earlier:
        return 0.0
    gain = min(run.best_score / min(row["validation"] for row in earlier), 1) if math.isfinite(run.best_score) else 1
    return run.best_score * gain ** (LOOK_AHEAD / math.log2(run.step / earlier[-1]["step"]))
