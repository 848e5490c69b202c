"""The race: candidates are judged on the same held-out rows, from the cheapest to the costliest.

The leader is the cheapest candidate that no costlier one has beaten by more than the standard error of their paired
difference. Another is trained further only while the score that it may yet reach would be lower than the leader's.
The winner is then mixed with one rival, if the held-out rows cannot part the two or show that they do better together.
"""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentdyn.models import stacking
from latentdyn.models.base import Model
from latentdyn.models.mixed import can_mix, mixed, pooled_cells
from latentdyn.models.training import Training
from latentdyn.solver_settings import Evaluations
from latentdyn.splits.held_out import HeldOut
from latentdyn.training import distributed

Array = np.ndarray
logger = logging.getLogger("latentdyn")
LEAST_GAIN = 0.02  # a share of the loss that is worth further training, or a second model, however unsure it is
PARTNER_LOSS = 1.5  # times the winner's; a rival that loses more is not tried as its partner
HISTORY_COLUMNS = ["member", "step", "loss", "validation"]


class Gain(NamedTuple):
    """By how much one loss is lower than another, and the standard error of that; both as shares of the other."""

    share: float
    error: float


@dataclass(frozen=True)
class Result:
    """A finished `model`.

    Attributes:
        cells: What its trial fit predicted of the held-out rows, if it had both.
        validation: The errors that a model states itself, if it was fitted to all rows without a trial.
        rivals: The held-out losses (blocks,) of each other kind of model that the same candidate tried, or mixed in.
    """

    model: Model
    cells: HeldOut | None = None
    validation: Mapping[str, float] = field(default_factory=dict)
    history: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=HISTORY_COLUMNS))
    evaluations: Evaluations = field(default_factory=Evaluations)
    rivals: Mapping[str, Array | None] = field(default_factory=dict)


class Candidate:
    """A kind of model that is being fitted, in as many stages as it likes.

    Attributes:
        name: What `summary` calls it.
        finished: Whether it has no further stage.
        spent: The work that it has done so far, in training steps.
    """

    name: str
    finished: bool = False
    spent: float = 0.0

    def __init__(self, training: Training, start: Model | None = None) -> None:
        """The fit goes on from the model `start`, if there is one."""
        self.training = training
        self.start = start

    def advance(self) -> None:
        """Take the next stage. After Ctrl-C, what it had reached must stand."""
        raise NotImplementedError

    def has_model(self) -> bool:
        """Whether it has a model to offer yet."""
        raise NotImplementedError

    def cells(self) -> HeldOut | None:
        """What it predicts of the held-out rows, which neither its weights nor its search saw; None without any."""
        return None

    def losses(self) -> Array | None:
        """The losses (blocks,) of those cells."""
        return None if (cells := self.cells()) is None else self.training.forward.losses(cells)

    def hope(self) -> float:
        """The share of its present loss that may be left after further stages."""
        return 1.0

    def leaves_only_noise(self) -> bool:
        """Whether it explains all of the held-out rows but the sensors' noise, so that no rival could gain."""
        return False

    def remarks(self) -> dict[str, str]:
        """By kind of model that it has given up, the reason."""
        return {}

    def complete(self) -> None:
        """Do the rest of the work, which only the winner does."""

    def result(self) -> Result:
        """The model as it stands."""
        raise NotImplementedError


class Choice(NamedTuple):
    """The winner's `result`, and its gain `over` each rival that was scored.

    Attributes:
        remarks: By kind of model that was given up before it could be scored, the reason.
        settled: Whether the winner left so little to explain that the costlier candidates were not tried.
        complete: False if Ctrl-C ended the race.
    """

    result: Result
    over: dict[str, Gain]
    remarks: dict[str, str]
    settled: bool
    complete: bool


def gain_on(losses: Array | None, others: Array | None) -> Gain:
    """The gain of some held-out `losses` on `others`, over all ranks."""
    pairs = [] if losses is None or others is None else [np.stack([losses, others])]
    ours, theirs = np.hstack([np.empty((2, 0)), *distributed.joined_lists(pairs)])
    if len(ours) < 2 or not theirs.sum():
        return Gain(0.0, math.inf)
    difference = theirs - ours
    error = difference.std(ddof=1) * math.sqrt(len(difference))
    return Gain(float(difference.sum() / theirs.sum()), float(error / theirs.sum()))


def _leader(entered: Sequence[Candidate]) -> Candidate | None:
    leader = None
    for candidate in (candidate for candidate in entered if candidate.has_model()):
        if leader is None or (gain := gain_on(candidate.losses(), leader.losses())).share > gain.error:
            leader = candidate
    return leader


def _may_win(candidate: Candidate, leader: Candidate, entered: Sequence[Candidate]) -> bool:
    """Whether it would beat the leader with the losses that it hopes for. A cheaper one need only draw level."""
    if candidate.finished or not candidate.has_model():
        return not candidate.finished
    gain = gain_on(candidate.losses(), leader.losses())
    hoped = 1 - candidate.hope() * (1 - gain.share)
    is_costlier = entered.index(candidate) > entered.index(leader)
    return hoped > (min(gain.error, LEAST_GAIN) if is_costlier else -gain.error)


def select(candidates: Iterable[Candidate]) -> Choice:
    """The winner of the race. Ctrl-C makes the leader the winner; before there is one, it passes on."""
    entered: list[Candidate] = []
    winner = None
    settled = False
    try:
        for candidate in candidates:
            entered.append(candidate)
            candidate.advance()
            if settled := _leader(entered) is candidate and candidate.leaves_only_noise():
                break
        while (leader := _leader(entered)) is not None:
            rivals = [other for other in entered if other is not leader and _may_win(other, leader, entered)]
            if not rivals:
                break
            racing = rivals if leader.finished else [*rivals, leader]
            min(racing, key=lambda candidate: candidate.spent).advance()
        winner = leader or entered[-1]
        partner = _partner(winner, entered)
        winner.complete()
        if partner is not None:
            partner.candidate.complete()
            # Further training has changed what each deserves.
            partner = _partner(winner, [other for other in entered if other in (winner, partner.candidate)])
        if partner is None:
            return _choice(winner.result(), winner.losses(), [winner], entered, settled, complete=True)
        result = _mixed(winner, partner)
        losses = None if result.cells is None else winner.training.forward.losses(result.cells)
        return _choice(result, losses, [winner, partner.candidate], entered, settled, complete=True)
    except KeyboardInterrupt:
        if (winner := winner or _leader(entered)) is None:
            raise
        return _choice(winner.result(), winner.losses(), [winner], entered, settled, complete=False)


class _Partner(NamedTuple):
    gain: float
    candidate: Candidate
    weight: float


def _partner(winner: Candidate, entered: Sequence[Candidate]) -> _Partner | None:
    """The rival with which the winner forecasts the held-out rows best, if there is one that deserves a part.

    One that would have won a tie stays in as far as those rows fail to rule it out. Any other must lower the loss, and
    the error of the medians too: mixing also widens intervals that are too narrow, but calibration does that for less.
    """
    partners = []
    for rival in entered:
        if (stacked := _stacked(winner, rival)) and stacked.weight >= stacking.LEAST_PARTNER_WEIGHT:
            wins_tie = entered.index(rival) < entered.index(winner)
            if wins_tie or min(stacked.in_loss, stacked.in_error) > LEAST_GAIN:
                partners.append(_Partner(stacked.in_loss, rival, stacked.weight))
    return max(partners, key=lambda partner: partner.gain, default=None)


def _stacked(winner: Candidate, rival: Candidate) -> stacking.Stacked | None:
    """The weight of a rival that can be served beside the winner. Only one of the two may need training."""
    if rival is winner or (rival.spent and winner.spent):
        return None
    cells = winner.cells()
    theirs = rival.cells()
    if cells is None or theirs is None or not can_mix(winner.training, cells, theirs):
        return None
    is_near = gain_on(rival.losses(), winner.losses()).share > 1 - PARTNER_LOSS
    return stacking.stacked(winner.training.forward, cells, theirs) if is_near else None


def _mixed(winner: Candidate, partner: _Partner) -> Result:
    """The results of both as one, in which each alone counts as a rival of their mixture."""
    candidates = [winner, partner.candidate]
    weights = [1 - partner.weight, partner.weight]
    results = [candidate.result() for candidate in candidates]
    cells = [result.cells for result in results if result.cells]
    histories = [result.history for result in results if len(result.history)]
    return Result(
        model=mixed([result.model for result in results], np.array(weights)),
        cells=pooled_cells(cells, weights) if len(cells) == len(results) else None,
        history=histories[0] if histories else results[0].history,
        evaluations=Evaluations(
            sum(result.evaluations.forward for result in results),
            sum(result.evaluations.backward for result in results),
        ),
        rivals={name: losses for one, result in zip(candidates, results) for name, losses in _alone(one, result)},
    )


def _alone(candidate: Candidate, result: Result) -> Iterator[tuple[str, Array | None]]:
    """The name and the losses of each kind of model that a candidate tried."""
    yield candidate.name, candidate.losses()
    yield from result.rivals.items()


def _choice(
    result: Result,
    losses: Array | None,
    served: Sequence[Candidate],
    entered: Sequence[Candidate],
    settled: bool,
    complete: bool,
) -> Choice:
    """The choice of a `result` with these held-out `losses`, which the `served` candidates made."""
    beaten = {other.name: other.losses() for other in entered if other not in served and other.has_model()}
    over = {name: gain_on(losses, theirs) for name, theirs in {**result.rivals, **beaten}.items()}
    over = {name: gain for name, gain in over.items() if math.isfinite(gain.error)}
    logger.info("%s wins: %s; steps %s", served[0].name, over, [candidate.spent for candidate in entered])
    remarks = {name: remark for candidate in entered for name, remark in candidate.remarks().items()}
    return Choice(result, over, remarks, settled, complete)
