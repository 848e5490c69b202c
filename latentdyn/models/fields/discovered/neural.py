"""The neural field as a candidate: two trial members run in the race, and the winner fits all members to all rows."""

import dataclasses
import logging
import math
from functools import cached_property

import numpy as np

from latentdyn.models.base import Model
from latentdyn.models.fields.discovered import network, setting
from latentdyn.models.fields.discovered.fitting import Fit, LawProblem
from latentdyn.models.fields.discovered.model import Law
from latentdyn.models.fields.discovered.setting import UNLIKELY, Setting, calibrated_law
from latentdyn.models.fields.discovered.units import LawUnits
from latentdyn.models.select import Candidate, Result
from latentdyn.models.structural.fit import trial_structural
from latentdyn.models.training import Training
from latentdyn.splits.held_out import HeldOut
from latentdyn.splits.sampling import holds_out_series

logger = logging.getLogger("latentdyn")
FIELD_STATES = 4  # the channels, and hidden states to make up this number
MOST_FIELD_CHANNELS = 3  # so that one state at least is hidden
FEWEST_FIELD_ROWS = 500  # Fewer would not pin down the network's weights.
FIRST_ROWS = 1500  # of the short fit that shows whether a network has promise
MOST_FIELD_ROWS = 16_000  # that a member is fitted to, which bounds its time
MEMBER_ROWS = 16_000  # that all members go through together, though there are at least two and at most eight
NOISE_STAGES = (1.0, 0.3, 0.1, 0.03, 0.01)  # the process noise in each stage, as a share of the sensors' noise
STAGE_ITERATIONS = 40  # Levenberg-Marquardt steps in one stage
FIRST_NOISE_ITERATIONS = 8  # of Fisher scoring in the noises alone, after the short fit
NOISE_ITERATIONS = 12  # the same after the last stage
NOISE_TOLERANCE = 0.5  # in nats; they end when a step promises less
SLACK = 0.1  # in nats per reading; a stage that loses more ends the annealing
BEHIND = 0.4  # in nats per reading; a member that trails the best by more is dropped
LEAST_PROMISE = 0.05  # in nats per reading, by which a short fit must beat the structural model
TRIAL_MEMBERS = 2  # that run in the race
HOPE = 0.8  # the share of one member's loss that may be left with the others


def obstacle(training: Training) -> str | None:
    """Why the data do not suit a neural field, in words; None if they do."""
    channels = training.schema.channels
    if reason := setting.obstacle(training):
        return reason
    if holds_out_series(training.panel):
        return "it is for a few long records, and not for many series"
    if len(channels) > MOST_FIELD_CHANNELS or any(channel.kind == "count" for channel in channels):
        return f"it takes at most {MOST_FIELD_CHANNELS} channels, and no counts"
    if len(training.panel.time) < FEWEST_FIELD_ROWS or not setting.can_fit(training.earlier):
        return f"it needs {FEWEST_FIELD_ROWS} rows, with early readings of each channel"
    return None


class NeuralField(Candidate):
    """Unless inputs drive the data, a short fit must already foresee each reading better than the structural model."""

    name = "a neural field"

    def __init__(self, training: Training, start: Model | None = None) -> None:
        super().__init__(training, start)
        self.earlier: Law | None = start.part(Law) if start else None
        units = (
            self.earlier.units if self.earlier else LawUnits.fit(training.trial_schema, training.earlier, centred=True)
        )
        self.setting = Setting(training.trial, training.earlier, units, MOST_FIELD_ROWS)
        rows = min(len(training.panel.time), MOST_FIELD_ROWS)
        usual = int(np.clip(MEMBER_ROWS * (1 + 3 * training.spec.thorough) // rows, 2, 8))
        self.count = len(self.earlier.fits) if self.earlier else training.spec.members or usual
        self.annealed: list[Fit] = []
        self.trials: list[Fit] = []
        self.members: list[Fit] = []
        self._cells: HeldOut | None = None
        self._losses: np.ndarray | None = None

    def _first_fit(self, setting: Setting, number: int) -> Fit:
        """A member after a short fit to some of the rows."""
        if self.earlier:
            return dataclasses.replace(self.earlier.fits[number], step=setting.problem.step)
        problem = dataclasses.replace(setting, most=FIRST_ROWS).problem
        rng = np.random.default_rng([self.training.spec.seed, number])
        fit = network.first_guess(problem, FIELD_STATES - len(self.training.schema.channels), rng)
        return network.refined(problem, network.loosened(problem, fit, NOISE_STAGES[0]), STAGE_ITERATIONS // 2)

    def _has_promise(self, first: Fit) -> bool:
        if self.earlier or self.annealed or self.training.schema.roles.inputs:
            return True
        short = dataclasses.replace(self.setting, most=FIRST_ROWS)
        cost = short.problem.fitted(first, FIRST_NOISE_ITERATIONS, NOISE_TOLERANCE).cost
        bar = short.structural_cost(trial_structural(self.training))
        logger.info("a neural field costs %.1f, and the structural model %.1f", cost, bar)
        return bool(cost + LEAST_PROMISE * short.problem.scored.sum() < bar)

    def advance(self) -> None:
        """Fit one more trial member to the earlier rows."""
        problem = self.setting.problem
        first = self._first_fit(self.setting, len(self.annealed))
        if self._has_promise(first):
            self.annealed.append(_annealed(problem, first))
            if math.isfinite((fit := problem.fitted(self.annealed[-1], NOISE_ITERATIONS, NOISE_TOLERANCE)).cost):
                self.trials.append(fit)
                self._cells = self._losses = None
        self.spent = 100.0 * len(self.annealed)
        self.finished = len(self.annealed) == min(self.count, TRIAL_MEMBERS) or not self.trials

    def has_model(self) -> bool:
        return bool(self.trials)

    def cells(self) -> HeldOut | None:
        if self._cells is None and self.trials and self.training.forward.splits:
            self._cells = _ensemble(self.setting, self.trials).held_out(self.training.forward)
        return self._cells

    def losses(self) -> np.ndarray | None:
        if self._losses is None:
            self._losses = super().losses()
        return self._losses

    def hope(self) -> float:
        return HOPE

    def remarks(self) -> dict[str, str]:
        return {} if self.trials else {self.name: UNLIKELY.format(rows="the earlier rows")}

    @cached_property
    def _whole(self) -> Setting:
        """All rows, in the trial's units unless the two differ in which channels have a log scale."""
        training = self.training
        units = self.setting.units
        own = LawUnits.fit(training.schema, training.panel, centred=True)
        if self.earlier or np.array_equal(own.shift > 0, units.shift > 0):
            own = units.covering(training.schema, training.panel)
        return Setting(training, training.panel, own, MOST_FIELD_ROWS)

    def complete(self) -> None:
        """Fit the members to all rows. The trial ones go on from where they are, unless they have missed too much."""
        problem = self._whole.problem
        has_same_units = np.array_equal(self._whole.units.shift, self.setting.units.shift)
        goes_on = self.annealed if self.training.trial_sees_most and has_same_units else []
        for number in range(self.count):
            if number < len(goes_on):
                fit = network.refined(problem, goes_on[number], STAGE_ITERATIONS // 2)
            else:
                fit = _annealed(problem, self._first_fit(self._whole, number))
            if math.isfinite((fit := problem.fitted(fit, NOISE_ITERATIONS, NOISE_TOLERANCE)).cost):
                self.members.append(fit)

    def result(self) -> Result:
        trial = _ensemble(self.setting, self.trials)
        if self.members:
            law = _ensemble(self._whole, self.members)
        else:  # The trial's fields work in their own `LawUnits`, whatever the schema's scales.
            law = _ensemble(dataclasses.replace(self._whole, units=self.setting.units), self.trials)
        return Result(calibrated_law(self.training, law, trial, self.cells(), self.start), self.cells())


def _annealed(problem: LawProblem, fit: Fit) -> Fit:
    """The fit with the least process noise under which it still follows the readings."""
    best = fit
    lowest = math.inf
    for share in NOISE_STAGES:
        fit = network.refined(problem, network.loosened(problem, fit, share), STAGE_ITERATIONS)
        if not fit.cost < lowest + SLACK * len(problem.scored):
            break
        best = fit
        lowest = min(lowest, fit.cost)
    return best


def _ensemble(setting: Setting, fits: list[Fit]) -> Law:
    """The law that mixes those of the fits that are near the best."""
    ranked = sorted(fits, key=lambda fit: fit.cost)
    worst = ranked[0].cost + BEHIND * len(setting.problem.scored)
    kept = [dataclasses.replace(fit, covariance=None) for fit in ranked if fit.cost <= worst]
    return setting.law(kept, np.full(len(kept), 1 / len(kept)))
