"""The race, with candidates whose losses are given."""

import numpy as np
import pytest

from latentdyn.models.select import Candidate, Result, select

NOISE = np.tile([0.1, -0.1], 8)  # A paired difference of these has a standard error of 2.6% of a loss of 1.


class Given(Candidate):
    def __init__(self, name, *stages, noisy=False, hope=1.0, only_noise=False):
        self.name, self.stages, self.noise, self.hoped, self.taken = name, stages, NOISE * noisy, hope, 0
        self.only_noise = only_noise

    def has_model(self):
        return self.taken > 0

    def leaves_only_noise(self):
        return self.only_noise

    def advance(self):
        if self.stages[self.taken] == "Ctrl-C":
            raise KeyboardInterrupt
        self.taken += 1
        self.finished, self.spent = self.taken == len(self.stages), self.taken

    def losses(self):
        return self.stages[self.taken - 1] + self.noise if self.taken else None

    def hope(self):
        return self.hoped

    def result(self):
        return Result(self.name)


@pytest.mark.parametrize(("loss", "winner"), [(1.04, "cheap"), (0.98, "cheap"), (0.96, "dear")])
def test_a_dearer_candidate_must_win_by_a_standard_error(loss, winner):
    choice = select([Given("cheap", 1.0), Given("dear", loss, noisy=True)])
    assert choice.result.model == winner
    assert abs(next(iter(choice.over.values())).share) == pytest.approx(abs(1 - loss), rel=0.1)


@pytest.mark.parametrize(("hope", "stages", "winner"), [(0.4, 3, "slow"), (0.9, 1, "cheap")])
def test_a_candidate_trains_on_only_while_it_may_win(hope, stages, winner):
    slow = Given("slow", 2.0, 1.5, 0.5, hope=hope)
    assert (select([Given("cheap", 1.0), slow]).result.model, slow.taken) == (winner, stages)


def test_a_candidate_that_starts_far_behind_and_unevenly_still_gets_its_training():
    slow = Given("slow", 20.0, 0.5, hope=0.0)
    slow.losses = lambda: slow.stages[slow.taken - 1] * (1 + 9 * NOISE)
    assert select([Given("cheap", 1.0), slow]).result.model == "slow"


def test_a_leader_that_leaves_only_noise_ends_the_race():
    last = Given("last", 0.1)
    assert select([Given("cheap", 1.0), Given("law", 0.5, only_noise=True), last]).result.model == "law"
    assert not last.taken


def test_ctrl_c_makes_the_leader_the_winner():
    choice = select([Given("cheap", 1.0), Given("slow", 2.0, "Ctrl-C", hope=0.1)])
    assert (choice.result.model, choice.complete) == ("cheap", False)
    with pytest.raises(KeyboardInterrupt):
        select([Given("cheap", "Ctrl-C")])
