"""The networks as a candidate: a trial member runs in the race, and the winner trains the others."""

import dataclasses
import logging
import math

import numpy as np
import torch
from torch import Tensor

from latentdyn.cuts import sampling
from latentdyn.cuts.held_out import HeldOut
from latentdyn.cuts.validation import GAP_SHARE, Losses
from latentdyn.models import calibration
from latentdyn.models.base import Model, balanced_noise
from latentdyn.models.neural import solutions
from latentdyn.models.neural.bases import Basis
from latentdyn.models.neural.design import Design
from latentdyn.models.neural.ensemble import Ensemble, fixed_noise
from latentdyn.models.neural.event_times import with_exact_times
from latentdyn.models.neural.model import NeuralModel, variant_of
from latentdyn.models.neural.variants.ode import Variant, new_member
from latentdyn.models.select import Candidate, Result
from latentdyn.models.structural import dependence_fit
from latentdyn.models.structural.fit import structural_of, trial_structural
from latentdyn.models.structural.model import estimates_of
from latentdyn.models.training import FORWARD, Training
from latentdyn.nn.latent import LatentModel
from latentdyn.solver_settings import Evaluations
from latentdyn.training import distributed, loop
from latentdyn.training.run import Run
from latentdyn.training.schedules import Schedule, WhileImproving

logger = logging.getLogger("latentdyn")
FURTHER_RATE = 5e-3  # for a model that is already trained
LONGEST_SIDE = 320  # of the matrices that the optimiser preconditions
VALIDATION_DRAWS, FINAL_DRAWS = 8, 48  # how many times fewer draws a check takes; the most of a member afterwards
LUCKY_ROWS = 6  # the best of many states scores better by chance, as if so many held-out rows had no error
MANY_ROWS, MOST_EFFORT = 25_000, 4.0  # more rows take longer to go through, and make small gains certain
LONG_TRAINING = 0.3  # of the limit on steps; half of the members are enough if together they gain for so long
THOROUGH = 6  # times the steps that a run may take, and the patience that it has
SLOW_START = 100  # steps in which bare dynamics often stall, so that their gain says little of what is to come


class Member:
    """The objective of one member: its variant's loss on random cuts, and its score on the cuts of its fold.

    `predictor` is the ensemble of this member alone, with only a few latent draws.

    The best state was chosen by its score, which flatters it. So the cells are dealt into two halves, and each half
    keeps what was predicted of it by the state that was best on the other. Those are the `unseen_cells`.
    """

    def __init__(self, training: Training, variant: Variant, predictor: Ensemble, fold: int) -> None:
        panel, read = training.panel, ~np.isnan(training.panel.values).all(1)
        unheld = read & ~training.rows_of(fold)
        scored = np.flatnonzero(unheld if unheld.sum() > 1 else read)
        self.variant, self.predictor, self.fold = variant, predictor, fold
        self.sampler = variant.sampler(panel, training.schema.plan, predictor.design, scored)
        self.assemble, self.validation = predictor.assembler(panel), variant.validation(training, fold)
        estimates = estimates_of(predictor.background, self.validation)
        self.batches = list(map(self.assemble, self.validation.cuts, estimates))
        self.evaluations = Evaluations()
        self._lowest = [math.inf, math.inf]
        self._best_on: dict[int, HeldOut] = {}

    def loss(self, member: LatentModel, step: int, rng: np.random.Generator) -> Tensor:
        """The loss on a new cut."""
        cut, schema = self.sampler.at_step(step)(rng), self.predictor.schema
        if not len(cut.point):
            return member.likelihood.log_degrees[:0].sum()
        if schema.bin_width:
            cut = with_exact_times(cut, self.assemble.panel, schema.bin_width / schema.plan.unit, rng)
        assembled = self.assemble(cut)
        batch = assembled.batch._replace(legs=assembled.batch.legs._replace(evaluations=self.evaluations))
        return self.variant.loss(member, assembled._replace(batch=batch), rng)

    def score(self, member: LatentModel) -> float | None:
        """The validation score, if there are held-out cells."""
        if not self.batches:
            return None
        predictor = dataclasses.replace(self.predictor, members=[member])
        cells = HeldOut.joined([predictor.held_out(self.validation.panel, batch) for batch in self.batches])
        by_block = self.validation.losses(cells, GAP_SHARE).loss
        for half in (0, 1):
            if (loss := by_block[half::2].sum()) <= self._lowest[half]:
                self._lowest[half], self._best_on[half] = loss, cells
        return float(by_block.sum())

    def unseen_cells(self) -> HeldOut | None:
        """The held-out cells, each as predicted by a state that it did not help to choose."""
        if len(self._best_on) < 2:
            return None
        first, second = self._best_on[0], self._best_on[1]
        in_first = self.validation.blocks(first) % 2 == 0
        components = np.where(in_first, second.components, first.components)
        return dataclasses.replace(first, components=components)


class Networks(Candidate):
    """An ensemble of latent models on a `basis`."""

    def __init__(self, training: Training, basis: Basis, start: Model | None = None) -> None:
        super().__init__(training, start)
        self.variant, self.earlier = variant_of(training.spec), start and start.part(NeuralModel)
        if self.earlier:
            self.design = dataclasses.replace(self.earlier.ensemble.design, basis=basis)
        else:
            self.design = self.variant.design(Design.usual(training, basis), training.spec, training.schema)
        self.name = "networks on the structural model" if self.design.basis.uses_background else "latent dynamics"
        self.trial: Run[Member] | None = None
        self.runs: list[Run[Member]] = []
        self._losses: Losses | None = None

    def _ensemble(self, members: list[LatentModel], noise: np.ndarray, design: Design, is_trial: bool) -> Ensemble:
        training = self.training
        background = (trial_structural if is_trial else structural_of)(training, self.start).background
        return Ensemble(
            schema=training.schema,
            background=background,
            design=design,
            members=members,
            noise=noise,
            solver=training.solver,
        )

    def _new_run(self, number: int, fold: int) -> Run[Member]:
        """The training of a member, new or a copy of an earlier one. The trial builds on the trial background."""
        training, spec, design = self.training, self.training.spec, self.design
        background = structural_of(training, self.start).background
        member = new_member(self.variant, spec, training.schema, background, design, number)
        if self.earlier:
            member.load_state_dict(self.earlier.ensemble.members[number].state_dict())
        few = balanced_noise(max(min(design.draws // VALIDATION_DRAWS, 16), 2), design.latent, 0)
        predictor = self._ensemble([member], few[None], design, is_trial=fold == FORWARD)
        objective = Member(training, self.variant, predictor, fold)
        return Run(member, objective, self._schedule(objective), (spec.seed, number))

    def _add_runs(self, count: int) -> None:
        """Add the training of members up to so many."""
        for number in range(len(self.runs), count):
            self.runs.append(self._new_run(number, self.training.fold_of(number, self.design.members)))

    def _schedule(self, objective: Member) -> Schedule:
        spec, panel, basis = self.training.spec, self.training.panel, self.design.basis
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
            trial = self._new_run(0, FORWARD)
            trial.score_start()
            self.trial, self.runs, self._losses = trial, [trial], None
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

    def losses(self) -> Losses | None:
        if self._losses is None and self.trial and (cells := self.cells()):
            self._losses = self.trial.objective.validation.losses(cells)
        return self._losses

    def hope(self) -> float:
        """It may gain, in each of two more doublings of its steps, what it did in the last."""
        run = self.runs[0]
        earlier = [row for row in run.history if 0 < row["step"] <= run.step / 2]
        if not earlier or not math.isfinite(run.best_score):
            return 0.0
        share = min(run.best_score / min(row["validation"] for row in earlier), 1)
        hope = share ** (2 / math.log2(run.step / earlier[-1]["step"]))
        return min(hope, 0.8) if run.step < SLOW_START and not self.design.basis.uses_background else hope

    def complete(self) -> None:
        training, spec, design = self.training, self.training.spec, self.design
        logger.info("%s; %s", training.schema.plan, design)
        if checkpoint := training.checkpoint_file():
            checkpoint.choice = self.name
        self._losses = None  # The trial may train further.
        by_series, trial = sampling.holds_out_series(training.panel), self.runs[0]
        if not all(distributed.gather(bool(by_series or checkpoint or training.trial_sees_most))):
            self.runs = []  # The trial has missed too much of the record to be a member.
        may_halve = not design.basis.uses_background or design.members > 2
        if self.spent > 0 and may_halve and by_series and not (checkpoint or spec.members or spec.steps):
            self._add_runs(design.members // 2)
            loop.train(self.runs, training.progress)
            if sum(run.step for run in self.runs) > LONG_TRAINING * self.runs[0].schedule.steps:
                return
        self._add_runs(design.members)
        loop.train(self.runs, training.progress, checkpoint)
        if checkpoint:  # A resumed run has not scored its best state in this process.
            with torch.no_grad():
                trial.objective.score(trial.best)

    def result(self) -> Result:
        """The model with all its parts. Its calibration and its dependence come from each member's held-out cells."""
        runs = [run for run in self.runs if run.has_result]
        if not (runs := runs or ([self.trial] if self.trial and self.trial.has_result else [])):
            raise KeyboardInterrupt
        training, design = self.training, dataclasses.replace(self.design, members=len(runs))
        ensemble = self._ensemble([run.best for run in runs], fixed_noise(design), design, is_trial=False)
        model = NeuralModel(schema=training.schema, variant=self.variant, ensemble=ensemble)
        model, panel = solutions.with_solutions(model, training.records, training.panel), training.panel
        cells, tracks = [], []
        for member, objective in _members(model.ensemble, runs):
            for batch in objective.batches:
                drawn = member.calibrated(batch, member.mixtures(panel, batch, list(member.noise)))
                cells.append(member.held_out(panel, batch, member.pooled(batch, drawn)))
                about_draws = member.per_draw(batch, drawn)
                tracks.append(
                    dependence_fit.tracks_of(member.background, objective.validation, batch.cut, about_draws, cells[-1])
                )
        fitted = calibration.calibrated(training, cells, self.start, design.basis.uses_background)
        if training.spec.calibrate and model.trajectory is not None:
            validations = [run.objective.validation for run in runs]
            if gaps := distributed.joined_lists(solutions.gap_cells(model, training.records, validations)):
                fitted = dataclasses.replace(fitted, gaps=calibration.curve(HeldOut.joined(gaps)))
        ensemble = dataclasses.replace(model.ensemble, calibration=fitted, solver=None)
        dependence = dependence_fit.fit_dependence(distributed.joined_lists(tracks))
        counts = [run.objective.evaluations for run in runs]
        evaluations = Evaluations(sum(count.forward for count in counts), sum(count.backward for count in counts))
        model = dataclasses.replace(model, ensemble=ensemble, dependence=dependence)
        return Result(model, self.cells(), history=loop.history(runs), evaluations=evaluations)


def _members(ensemble: Ensemble, runs: list[Run[Member]]) -> list[tuple[Ensemble, Member]]:
    """Each member that has held-out cells: itself as an ensemble, and its objective."""
    half = ensemble.noise[:, : min(ensemble.noise.shape[1], FINAL_DRAWS) // 2]
    ensemble = dataclasses.replace(ensemble, noise=np.concatenate([half, -half], 1))
    return [(ensemble.only(number), run.objective) for number, run in enumerate(runs) if run.objective.batches]
