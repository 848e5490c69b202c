"""The networks as a candidate: a trial member runs in the race, and the winner trains the others."""

import dataclasses
import logging
import math

import numpy as np

from latentdyn.models.base import Model, antithetic_noise
from latentdyn.models.neural import calibrating, solutions
from latentdyn.models.neural.bases import Basis
from latentdyn.models.neural.design import Design
from latentdyn.models.neural.ensemble import Ensemble, fixed_noise
from latentdyn.models.neural.member import Member, TrialMember
from latentdyn.models.neural.model import NeuralModel, variant_of
from latentdyn.models.neural.variants.ode import new_member
from latentdyn.models.select import Candidate, Result
from latentdyn.models.structural.fit import structural_of, trial_structural
from latentdyn.models.structural.model import Structural
from latentdyn.models.training import Training
from latentdyn.models.trial_scales import NEAR_CENTRE, SAME_CENTRE
from latentdyn.nn.latent import LatentModel
from latentdyn.solver_settings import Evaluations
from latentdyn.splits import sampling
from latentdyn.splits.held_out import HeldOut
from latentdyn.training import distributed, loop, workers
from latentdyn.training.run import Run
from latentdyn.training.schedules import Schedule, WhileImproving

logger = logging.getLogger("latentdyn")
FURTHER_RATE = 5e-3  # for a model that is already trained
LONGEST_SIDE = 320  # of the matrices that the optimiser preconditions
VALIDATION_DRAWS = 8  # how many times fewer draws a check takes
LUCKY_ROWS = 6  # the best of many states scores better by chance, as if so many held-out rows had no error
MANY_ROWS = 25_000  # beyond which training goes on for longer, because small gains are then certain
MOST_EFFORT = 4.0  # how many times longer, at most
LONG_TRAINING = 0.3  # of the limit on steps; half of the members are enough if together they gain for so long
THOROUGH = 6  # times the steps that a run may take, and the patience that it has
SLOW_START = 100  # steps in which bare dynamics often stall, so that their gain says little of what is to come


class Networks(Candidate):
    """An ensemble of latent models on a `basis`."""

    def __init__(self, training: Training, basis: Basis, start: Model | None = None) -> None:
        super().__init__(training, start)
        self.variant = variant_of(training.spec)
        self.earlier = start and start.part(NeuralModel)
        if self.earlier:
            self.design = dataclasses.replace(self.earlier.ensemble.design, basis=basis)
        else:
            self.design = self.variant.design(Design.usual(training, basis), training.spec, training.schema)
        self.name = "networks on the structural model" if self.design.basis.uses_structural else "latent dynamics"
        self.trial: Run[TrialMember] | None = None
        self.runs: list[Run] = []  # of the members that are served
        self._losses: np.ndarray | None = None

    def _ensemble(self, members: list[LatentModel], noise: np.ndarray, design: Design, base: Structural) -> Ensemble:
        return Ensemble(
            schema=base.schema,
            structural_process=base.structural_process,
            design=design,
            members=members,
            noise=noise,
            solver=self.training.solver,
        )

    def _predictor(self, number: int, base: Structural) -> Ensemble:
        """A member, new or a copy of an earlier one, as an ensemble with few draws on the structural `base`."""
        design = self.design
        member = new_member(self.variant, self.training.spec, base.schema, base.structural_process, design, number)
        if self.earlier:
            member.load_state_dict(self.earlier.ensemble.members[number].state_dict())
        few = antithetic_noise(max(min(design.draws // VALIDATION_DRAWS, 16), 2), design.latent, 0)
        return self._ensemble([member], few[None], design, base)

    def _new_trial(self) -> Run[TrialMember]:
        predictor = self._predictor(0, trial_structural(self.training, self.start))
        trial = TrialMember(self.training.trial, self.variant, predictor)
        return Run(predictor.members[0], trial, self._schedule(trial), (self.training.spec.seed, 0), trial.best)

    def _add_runs(self, count: int) -> None:
        """Add the training of members up to so many."""
        training = self.training
        for number in range(len(self.runs), count):
            predictor = self._predictor(number, structural_of(training, self.start))
            member = Member(training, self.variant, predictor, training.fold_of(number, self.design.members))
            self.runs.append(Run(predictor.members[0], member, self._schedule(member), (training.spec.seed, number)))

    def _schedule(self, objective: Member) -> Schedule:
        spec = self.training.spec
        panel = self.training.panel
        basis = self.design.basis
        rate = basis.long_rate if sampling.runs_long(panel, self.training.schema.plan) else basis.rate
        rate = FURTHER_RATE if self.earlier else rate
        if spec.steps:
            return Schedule(spec.steps, rate, longest_side=LONGEST_SIDE)
        luck = LUCKY_ROWS / (min(distributed.gather(objective.validation.rows)) + LUCKY_ROWS)
        size = np.clip(np.sqrt(max(distributed.gather(len(panel.time))) / MANY_ROWS), 1, MOST_EFFORT)
        effort = self.variant.effort * (THOROUGH if spec.thorough else 1) * float(size)
        return WhileImproving.with_effort(
            effort, max(self.design.members, 2 * basis.step_cost), rate, LONGEST_SIDE, luck
        )

    def advance(self) -> None:
        """The first stage scores the state before any training. Each later one runs up to the next check."""
        if self.trial is None:
            trial = self._new_trial()
            with workers.one_core():
                trial.score_start()
            self.trial = trial
            self._losses = None
            return
        try:
            loop.train([self.trial], self.training.progress, label="choose", until=[self.trial.next_stop()])
        finally:
            self.finished, self.spent = self.trial.finished, self.trial.step * self.design.basis.step_cost
            self._losses = None

    def has_model(self) -> bool:
        return self.trial is not None

    def cells(self) -> HeldOut | None:
        return self.trial.objective.unseen_cells() if self.trial else None

    def losses(self) -> np.ndarray | None:
        if self._losses is None and self.trial and (cells := self.cells()):
            self._losses = self.trial.objective.validation.losses(cells)
        return self._losses

    def hope(self) -> float:
        """It may gain, in each of two more doublings of its steps, what it did in the last."""
        if (run := self.trial) is None:
            return 0.0
        earlier = [row for row in run.history if 0 < row["step"] <= run.step / 2]
        if not earlier or not math.isfinite(run.best_score):
            return 0.0
        share = min(run.best_score / min(row["validation"] for row in earlier), 1)
        hope = share ** (2 / math.log2(run.step / earlier[-1]["step"]))
        return min(hope, 0.8) if run.step < SLOW_START and not self.design.basis.uses_structural else hope

    @property
    def _trial_suits(self) -> bool:
        """Whether the trial's weights hold on the served scales. Bare dynamics are the more particular about those."""
        return self.training.trial_distance < (NEAR_CENTRE if self.design.basis.uses_structural else SAME_CENTRE)

    def complete(self) -> None:
        training = self.training
        spec = self.training.spec
        design = self.design
        logger.info("%s; %s", training.schema.plan, design)
        if checkpoint := training.checkpoint_file():
            checkpoint.choice = self.name
        self._losses = None  # The trial may train further.
        by_series = sampling.holds_out_series(training.panel)
        trials = [self.trial] if self.trial else []
        has_seen_enough = bool(checkpoint) or training.trial_sees_enough
        is_member = all(distributed.gather(has_seen_enough and self._trial_suits))
        self.runs = trials.copy() if is_member else []
        may_halve = not design.basis.uses_structural or design.members > 2
        if self.spent > 0 and may_halve and by_series and not (checkpoint or spec.members or spec.steps):
            self._add_runs(design.members // 2)
            loop.train(self.runs, training.progress)
            if sum(run.step for run in self.runs) > LONG_TRAINING * self.runs[0].schedule.steps:
                return
        self._add_runs(design.members)
        # A trial that is no member still calibrates the others, so it is trained here unless a race has done that.
        beside = trials if not is_member and (checkpoint or not self.spent) else []
        loop.train(beside + self.runs, training.progress, checkpoint)

    def _served(self, run: Run, base: Structural) -> LatentModel:
        """The best state of a run. That of the trial moves to modules for the channels of the `base`."""
        if run is not self.trial:
            return run.best
        member = new_member(self.variant, self.training.spec, base.schema, base.structural_process, self.design, 0)
        member.load_state_dict(run.best.state_dict())
        return member.eval()

    def result(self) -> Result:
        """The model with all its parts."""
        if self.trial is None:
            raise KeyboardInterrupt
        runs = [run for run in self.runs if run.has_result] or [self.trial]
        if not runs[0].has_result:
            raise KeyboardInterrupt
        if self.trial in runs and not self._trial_suits:  # Ctrl-C came before any other member.
            training = self.training.trial
            base = trial_structural(self.training, self.start)
        else:
            training = self.training
            base = structural_of(self.training, self.start)
        design = dataclasses.replace(self.design, members=len(runs))
        ensemble = self._ensemble([self._served(run, base) for run in runs], fixed_noise(design), design, base)
        model = NeuralModel(schema=training.schema, variant=self.variant, ensemble=ensemble)
        members = [run.objective for run in runs]
        with workers.one_core():
            model = solutions.with_solutions(model, training.records, training.panel)
            model, cells = calibrating.calibrated(training, model, self.trial.objective, members, self.start)
        counts = [member.evaluations for member in members]
        evaluations = Evaluations(sum(count.forward for count in counts), sum(count.backward for count in counts))
        return Result(model, cells, history=loop.history(runs), evaluations=evaluations)
