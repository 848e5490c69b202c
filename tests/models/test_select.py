"""The race, with candidates whose losses are given."""

import numpy as np
import pytest

from latentdyn.cuts.validation import Losses
from latentdyn.models.select import Candidate, Result, select

NOISE = np.tile([0.1, -0.1], 8)  # A paired difference of these has a standard error of 2.6% of a loss of 1.


class Given(Candidate):
    def __init__(self, name, *stages, noisy=False, hope=1.0, **flags):
        self.name, self.stages, self.noise, self.hoped, self.taken = name, stages, NOISE * noisy, hope, 0
        vars(self).update(flags)

    def advance(self):
        if self.stages[self.taken] == "Ctrl-C":
            raise KeyboardInterrupt
        self.taken += 1
        self.finished, self.spent = self.taken == len(self.stages), self.taken

    def losses(self):
        return {0: Losses(self.stages[self.taken - 1] + self.noise, 0 * NOISE)} if self.taken else None

    def hope(self):
        return self.hoped

    def result(self):
        return Result(self.name)


@pytest.mark.parametrize(
    ("loss", "favoured", "winner"),
    [(0.98, False, "cheap"), (0.96, False, "dear"), (1.04, True, "dear"), (1.07, True, "cheap")],
)
def test_a_dearer_candidate_must_win_by_a_standard_error_unless_evidence_favours_it(loss, favoured, winner):
    choice = select([Given("cheap", 1.0), Given("dear", loss, noisy=True, favoured=favoured)])
    assert choice.result.model == winner
    assert abs(next(iter(choice.over.values())).share) == pytest.approx(abs(1 - loss), rel=0.1)


@pytest.mark.parametrize(("hope", "stages", "winner"), [(0.4, 3, "slow"), (0.9, 1, "cheap")])
def test_a_candidate_trains_on_only_while_it_may_win(hope, stages, winner):
    slow = Given("slow", 2.0, 1.5, 0.5, hope=hope)
    assert (select([Given("cheap", 1.0), slow]).result.model, slow.taken) == (winner, stages)


def test_a_conclusive_leader_ends_the_race():
    last = Given("last", 0.1)
    assert select([Given("cheap", 1.0), Given("law", 0.5, conclusive=True), last]).result.model == "law"
    assert not last.taken


def test_ctrl_c_makes_the_leader_the_winner():
    choice = select([Given("cheap", 1.0), Given("slow", 2.0, "Ctrl-C", hope=0.1)])
    assert (choice.result.model, choice.complete) == ("cheap", False)
    with pytest.raises(KeyboardInterrupt):
        select([Given("cheap", "Ctrl-C")])
