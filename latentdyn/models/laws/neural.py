"""The neural field as a candidate: one member runs in the race, and the winner fits the others."""

import dataclasses
import logging
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from latentdyn.cuts.held_out import HeldOut
from latentdyn.cuts.sampling import holds_out_series
from latentdyn.cuts.validation import Losses, Validation
from latentdyn.models.base import Model
from latentdyn.models.calibration import calibrated
from latentdyn.models.laws import network
from latentdyn.models.laws.fitting import Fit, Problem
from latentdyn.models.laws.model import Law
from latentdyn.models.laws.setting import excerpt, is_seasonal, law_of, obstacle, problem_of, structural_cost
from latentdyn.models.laws.units import Units
from latentdyn.models.select import Candidate, Result
from latentdyn.models.training import Training

logger = logging.getLogger("latentdyn")
STATES, MOST_CHANNELS = 4, 3
FEWEST_ROWS, TRIAL_ROWS, MOST_ROWS = 500, 1500, 16_000
MEMBER_ROWS = 16_000  # that all members go through together, though there are at least two and at most eight
SHARES, ITERATIONS = (1.0, 0.3, 0.1, 0.03, 0.01), 40  # of the process noise in each stage, and the steps of one
SLACK, BEHIND = 0.1, 0.4  # in nats per reading: what a stage may lose, and by what a member may trail the best
HOPE = 0.8  # the share of one member's loss that may be left with the others


class Member(NamedTuple):
    """A `fit` that did not learn from the cuts of its `validation`, and what it predicts of their `cells`."""

    fit: Fit
    validation: Validation
    cells: HeldOut

    def losses(self) -> Losses:
        """Those of its held-out cells."""
        return self.validation.losses(self.cells)


def may_suit(training: Training) -> bool:
    """Whether the data are a few long records of few channels. Many series are for an encoder to tell apart."""
    channels = training.schema.channels
    small = len(channels) <= MOST_CHANNELS and all(channel.kind != "count" for channel in channels)
    only_seasonal = not training.schema.roles.inputs and is_seasonal(training)
    small &= not holds_out_series(training.panel)
    return small and len(training.panel.time) >= FEWEST_ROWS and not obstacle(training) and not only_seasonal


class NeuralField(Candidate):
    """Unless inputs drive the data, a short fit must already foresee each reading better than the structural model."""

    name = "a neural field"

    def __init__(self, training: Training, start: Model | None = None) -> None:
        super().__init__(training, start)
        self.earlier: Law | None = start.part(Law) if start else None
        self.units = self.earlier.units if self.earlier else Units.fit(training.schema, training.panel, centred=True)
        panel, self.rows = excerpt(training.panel, MOST_ROWS)
        self.problem, self.members = problem_of(training, self.units, panel), dict[int, Member]()
        usual = int(np.clip(MEMBER_ROWS * (1 + 3 * training.spec.thorough) // len(self.rows), 2, 8))
        self.count, self.tried = len(self.earlier.fits) if self.earlier else training.spec.members or usual, 0

    def _first_fit(self, number: int) -> Fit | None:
        """A member after a short fit to some of the rows; None if that leaves the first one without promise."""
        training = self.training
        if self.earlier:
            return dataclasses.replace(self.earlier.fits[number], step=self.problem.step)
        panel = excerpt(training.panel, TRIAL_ROWS)[0]
        trial, rng = problem_of(training, self.units, panel), np.random.default_rng([training.spec.seed, number])
        fit = network.first_guess(trial, STATES - len(training.schema.channels), rng)
        fit = network.refined(trial, network.loosened(trial, fit, SHARES[0]), ITERATIONS // 2)
        if number or (training.schema.roles.inputs and not is_seasonal(training)):
            return fit
        cost, bar = trial.fitted(fit, 8, 0.5).cost, structural_cost(training, trial, panel)
        logger.info("a neural field costs %.1f, and the structural model %.1f", cost, bar)
        return fit if cost + fit.form.weights < bar else None

    def _annealed(self, problem: Problem, fit: Fit) -> Fit:
        """The fit with the least process noise under which it still follows the readings."""
        best, lowest = fit, math.inf
        for share in SHARES:
            fit = network.refined(problem, network.loosened(problem, fit, share), ITERATIONS)
            if not fit.cost < lowest + SLACK * len(problem.scored):
                break
            best, lowest = fit, min(lowest, fit.cost)
        return best

    def advance(self) -> None:
        """Fit a member, judge it on the rows of its fold, and then let it learn from those too."""
        training, number = self.training, self.tried
        fold = training.fold_of(number, self.count)
        validation = training.validation(fold)
        if validation.cuts and (fit := self._first_fit(number)):
            problem = dataclasses.replace(self.problem, held_out=training.folds[self.rows] == fold)
            fit = self._annealed(problem, fit)
            judged = problem.fitted(fit, 12, 0.5)
            if math.isfinite(judged.cost):
                cells = law_of(training, problem, [judged], np.ones(1)).held_out(validation)
                weights = network.refined(self.problem, fit, ITERATIONS // 2).weights
                fit = self.problem.fitted(dataclasses.replace(judged, weights=weights), 4, 0.5)
                self.members[fold] = Member(fit if math.isfinite(fit.cost) else judged, validation, cells)
        self.tried, self.spent = number + 1, 100.0 * (number + 1)
        self.finished = self.tried == self.count or not self.members

    def losses(self) -> Mapping[int, Losses] | None:
        return {fold: member.losses() for fold, member in self.members.items()} or None

    def hope(self) -> float:
        return HOPE if self.tried == 1 else 1.0

    def complete(self) -> None:
        while not self.finished:
            self.advance()

    def result(self) -> Result:
        ranked = sorted(self.members.values(), key=lambda member: member.fit.cost)
        kept = [
            member for member in ranked if member.fit.cost <= ranked[0].fit.cost + BEHIND * len(self.problem.scored)
        ]
        fits = [dataclasses.replace(member.fit, covariance=None) for member in kept]
        law = law_of(self.training, self.problem, fits, np.full(len(fits), 1 / len(fits)))
        calibration = calibrated(self.training, [member.cells for member in kept], self.start)
        return Result(dataclasses.replace(law, calibration=calibration), [member[1:] for member in kept])
