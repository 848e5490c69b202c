"""The race: candidates are judged on the same held-out rows, from the cheapest to the dearest.

The leader is the cheapest candidate that no dearer one has beaten by more than the standard error of their paired
difference. Another is trained further only while the score that it may yet reach would be lower than the leader's.
The winner is then mixed with the rival that lowers its held-out loss the most, if any does so by enough.
"""

import dataclasses
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentdyn.cuts.held_out import HeldOut
from latentdyn.cuts.validation import Losses
from latentdyn.models.base import Model
from latentdyn.models.mixed import can_mix, mixed, pooled_cells
from latentdyn.models.training import Training
from latentdyn.solver_settings import Evaluations
from latentdyn.training import distributed

logger = logging.getLogger("latentdyn")
LEAST_GAIN = 0.02  # a share of the loss that is worth further training, or a second model, however unsure it is
PARTNER_WEIGHTS = (0.25, 0.5, 0.75)
PARTNER_LOSS = 1.5  # times the winner's; a rival that loses more is not tried as its partner
HISTORY = ["member", "step", "loss", "validation"]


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
        over: Its gain on each other kind of model that the same candidate tried.
    """

    model: Model
    cells: HeldOut | None = None
    validation: Mapping[str, float] = field(default_factory=dict)
    history: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=HISTORY))
    evaluations: Evaluations = field(default_factory=Evaluations)
    over: Mapping[str, Gain] = field(default_factory=dict)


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
        self.training, self.start = training, start

    def advance(self) -> None:
        """Take the next stage. After Ctrl-C, what it had reached must stand."""
        raise NotImplementedError

    def has_model(self) -> bool:
        """Whether it has a model to offer yet."""
        raise NotImplementedError

    def cells(self) -> HeldOut | None:
        """What it predicts of the held-out rows, which neither its weights nor its search saw; None without any."""
        return None

    def losses(self) -> Losses | None:
        """The losses of those cells."""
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
        settled: Whether the winner left so little to explain that the dearer candidates were not tried.
        complete: False if Ctrl-C ended the race.
    """

    result: Result
    over: dict[str, Gain]
    remarks: dict[str, str]
    settled: bool
    complete: bool


def gain_on(losses: Losses | None, others: Losses | None) -> Gain:
    """The gain of some held-out `losses` on `others`, over all ranks."""
    pairs = [] if losses is None or others is None else [np.stack([losses.loss, others.loss])]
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
    is_dearer = entered.index(candidate) > entered.index(leader)
    return hoped > (min(gain.error, LEAST_GAIN) if is_dearer else -gain.error)


def select(candidates: Iterable[Candidate]) -> Choice:
    """The winner of the race. Ctrl-C makes the leader the winner; before there is one, it passes on."""
    entered: list[Candidate] = []
    winner, settled = None, False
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
        if partner is None:
            return _choice(winner, winner.result(), entered, settled, complete=True)
        partner.candidate.complete()
        partner = _partner(winner, [partner.candidate]) or partner  # Further training may have earned it more weight.
        heavier, lighter = (partner.candidate, winner) if partner.weight > 0.5 else (winner, partner.candidate)
        result = _mixed(heavier.result(), lighter.result(), min(partner.weight, 1 - partner.weight))
        return _choice(heavier, result, entered, settled, complete=True)
    except KeyboardInterrupt:
        if (winner := winner or _leader(entered)) is None:
            raise
        return _choice(winner, winner.result(), entered, settled, complete=False)


class _Partner(NamedTuple):
    gain: float
    candidate: Candidate
    weight: float


def _partner(winner: Candidate, entered: Sequence[Candidate]) -> _Partner | None:
    """The rival with which the winner forecasts the held-out rows best, and its weight; None if none helps enough.

    The medians must gain too. Mixing also widens intervals that are too narrow, but calibration does that for less.
    """
    options, cells = [], winner.cells()
    # Only one of the two may need training, because each is trained to its end.
    for rival in (rival for rival in entered if rival is not winner and not (rival.spent and winner.spent)):
        theirs = rival.cells()
        if cells is None or theirs is None or not can_mix(winner.training, cells, theirs):
            continue
        if gain_on(rival.losses(), winner.losses()).share > 1 - PARTNER_LOSS:
            for weight in PARTNER_WEIGHTS:
                pooled = pooled_cells(cells, theirs, weight)
                in_loss = gain_on(winner.training.forward.losses(pooled), winner.losses()).share
                in_error = 1 - _forecast_error(pooled) / _forecast_error(cells)
                options.append(_Partner(min(in_loss, in_error), rival, weight))
    return max((option for option in options if option.gain > LEAST_GAIN), key=lambda option: option.gain, default=None)


def _forecast_error(cells: HeldOut) -> float:
    return float(cells.where(cells.forecast).errors().sum()) + 1e-30


def _mixed(heavier: Result, lighter: Result, weight: float) -> Result:
    """Two results as one, in which the `lighter` has this `weight`. The held-out figures stay those of the heavier."""
    histories = [result.history for result in (heavier, lighter) if len(result.history)]
    evaluations = Evaluations(
        heavier.evaluations.forward + lighter.evaluations.forward,
        heavier.evaluations.backward + lighter.evaluations.backward,
    )
    return dataclasses.replace(
        heavier,
        model=mixed([heavier.model, lighter.model], np.array([1 - weight, weight])),
        history=histories[0] if histories else heavier.history,
        evaluations=evaluations,
    )


def _choice(winner: Candidate, result: Result, entered: Sequence[Candidate], settled: bool, complete: bool) -> Choice:
    others = [other for other in entered if other is not winner and other.has_model()]
    over = {**result.over, **{other.name: gain_on(winner.losses(), other.losses()) for other in others}}
    over = {name: gain for name, gain in over.items() if math.isfinite(gain.error)}
    logger.info("%s wins: %s; steps %s", winner.name, over, [candidate.spent for candidate in entered])
    remarks = {name: remark for candidate in entered for name, remark in candidate.remarks().items()}
    return Choice(result, over, remarks, settled, complete)
