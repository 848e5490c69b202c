"""The one choice: candidates race on the same held-out cuts, from the cheapest to the dearest.

The leader is the cheapest candidate that no dearer one has beaten by more than the standard error of their paired
difference. Another is trained further only while the score that it may yet reach would make it the leader.
"""

import dataclasses
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentdyn.cuts.held_out import HeldOut
from latentdyn.cuts.validation import Losses, Validation
from latentdyn.models.base import Model
from latentdyn.models.calibration import calibrated
from latentdyn.models.training import Training
from latentdyn.solver_settings import Evaluations
from latentdyn.training import distributed

Array = np.ndarray
logger = logging.getLogger("latentdyn")
MOST_FAVOUR = 0.25  # the share by which the loss of a favoured candidate may be higher
HISTORY = ["member", "step", "loss", "validation"]


@dataclass(frozen=True)
class Result:
    """A finished `model`, and its held-out `cells` beside their cuts. One that has none states its `validation`."""

    model: Model
    cells: Sequence[tuple[Validation, HeldOut]] = ()
    validation: Mapping[str, float] = field(default_factory=dict)
    history: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=HISTORY))
    evaluations: Evaluations = field(default_factory=Evaluations)


class Candidate:
    """A kind of model that is being fitted, in as many stages as it likes.

    Attributes:
        name: What `summary` calls it.
        finished: Whether it has no further stage.
        favoured: Whether more than the held-out cuts speaks for it, so that it wins unless it is plainly worse.
        conclusive: Whether it leaves nothing but the sensors' noise, so that no other is tried if it leads.
        spent: The work that it has done so far, in training steps.
    """

    name: str
    finished: bool = False
    favoured: bool = False
    conclusive: bool = False
    spent: float = 0.0

    def __init__(self, training: Training, start: Model | None = None) -> None:
        """The fit goes on from the model `start`, if there is one."""
        self.training, self.start = training, start

    def advance(self) -> None:
        """Take the next stage. After Ctrl-C, what it had reached must stand."""
        raise NotImplementedError

    def losses(self) -> Mapping[int, Losses] | None:
        """By fold, the held-out losses of its best state; None while it has no model to offer."""
        raise NotImplementedError

    def hope(self) -> float:
        """The share of its present loss that may be left after further stages."""
        return 1.0

    def complete(self) -> None:
        """Do the rest of the work, which only the winner does."""

    def result(self) -> Result:
        """The model as it stands."""
        raise NotImplementedError


class Gain(NamedTuple):
    """By how much one loss is lower than another, and the standard error of that; both as shares of the other."""

    share: float
    error: float


class Choice(NamedTuple):
    """The winner's `result`, its gain `over` each rival that was scored, and whether Ctrl-C left it `complete`."""

    result: Result
    over: dict[str, Gain]
    complete: bool


def _paired(first: Candidate, second: Candidate) -> tuple[Array, Array]:
    """The losses (blocks,) of two candidates on the folds that both have scored, over all ranks."""
    ours, theirs = first.losses() or {}, second.losses() or {}
    pairs = [np.stack([ours[fold].loss, theirs[fold].loss]) for fold in ours if fold in theirs]
    both = np.hstack([np.empty((2, 0)), *distributed.joined_lists(pairs)])
    return both[0], both[1]


def _gain(losses: Array, others: Array) -> Gain:
    if len(losses) < 2 or not others.sum():
        return Gain(0.0, math.inf)
    difference = others - losses
    return Gain(
        float(difference.sum() / others.sum()), float(difference.std(ddof=1) * len(losses) ** 0.5 / others.sum())
    )


def _bar(candidate: Candidate, gain: Gain) -> float:
    """The gain on a cheaper candidate from which this one leads."""
    return -min(2 * gain.error, MOST_FAVOUR) if candidate.favoured else gain.error


def _leader(entered: Sequence[Candidate]) -> Candidate | None:
    leader = None
    for candidate in (candidate for candidate in entered if candidate.losses() is not None):
        gain = None if leader is None else _gain(*_paired(candidate, leader))
        if gain is None or (math.isfinite(gain.error) and gain.share > _bar(candidate, gain)):
            leader = candidate
    return leader


def _may_win(candidate: Candidate, leader: Candidate, entered: Sequence[Candidate]) -> bool:
    """Whether it would lead with the losses that it hopes for. A cheaper one need only draw level."""
    if candidate.finished or candidate.losses() is None:
        return not candidate.finished
    gain = _gain(*_paired(candidate, leader))
    hoped = 1 - candidate.hope() * (1 - gain.share)
    return hoped > (_bar(candidate, gain) if entered.index(candidate) > entered.index(leader) else -gain.error)


def _leaves_room(leader: Candidate) -> bool:
    """Whether the leader loses more than the sensor's noise would, by enough for a rival to show a gain."""
    parts = distributed.joined_lists((leader.losses() or {}).values())
    loss, floor = np.hstack([np.empty((2, 0)), *parts])
    return len(loss) < 2 or (loss - floor).sum() > loss.std(ddof=1) * len(loss) ** 0.5


def select(candidates: Iterable[Candidate]) -> Choice:
    """The winner of the race. Ctrl-C makes the leader the winner; before there is one, it passes on."""
    entered: list[Candidate] = []
    winner = None
    try:
        for candidate in candidates:
            entered.append(candidate)
            candidate.advance()
            if (
                len(entered) > 1
                and _leader(entered) is candidate
                and (candidate.conclusive or not _leaves_room(candidate))
            ):
                break
        while (leader := _leader(entered)) is not None:
            rivals = [other for other in entered if other is not leader and _may_win(other, leader, entered)]
            if not rivals:
                break
            racing = rivals if leader.finished else [*rivals, leader]
            min(racing, key=lambda candidate: candidate.spent).advance()
        winner = leader or entered[-1]
        over = _gains(winner, entered)
        winner.complete()
        return Choice(winner.result(), over, True)
    except KeyboardInterrupt:
        if (winner := winner or _leader(entered)) is None:
            raise
        return Choice(winner.result(), _gains(winner, entered), False)


def _gains(winner: Candidate, entered: Sequence[Candidate]) -> dict[str, Gain]:
    others = [other for other in entered if other is not winner and other.losses() and winner.losses()]
    over = {other.name: _gain(*_paired(winner, other)) for other in others}
    logger.info("%s wins: %s; steps %s", winner.name, over, [candidate.spent for candidate in entered])
    return over


class AtOnce(Candidate):
    """A candidate that is fitted in one stage, to all rows, so it must have too few parameters to learn them by heart.

    Its model has a `calibration`, which is fitted to the held-out cells if it wins.
    """

    model: Any = None
    _losses: Mapping[int, Losses] | None = None

    def fit(self) -> Model | None:
        """The fitted model, or None if the data support none of this kind."""
        raise NotImplementedError

    def advance(self) -> None:
        self.model, self.finished = self.fit(), True
        if self.model is not None:
            folds = self.training.validations()
            self.cells = {fold: self.model.held_out(validation) for fold, validation in folds.items()}
            self._losses = {fold: folds[fold].losses(cells) for fold, cells in self.cells.items()}

    def losses(self) -> Mapping[int, Losses] | None:
        return self._losses

    def result(self) -> Result:
        model = dataclasses.replace(self.model, calibration=calibrated(self.training, self.cells.values(), self.start))
        return Result(model, [(self.training.validation(fold), cells) for fold, cells in self.cells.items()])
