"""The fit of a neural model: the background, the choice of basis, the members, and what is fitted after them."""

import dataclasses
import logging
import math
from dataclasses import dataclass

import numpy as np

from latentdyn.background.process import Background
from latentdyn.data.events import Watch
from latentdyn.nn.latent import LatentModel
from latentdyn.series import draws, finishing, sizes, trial
from latentdyn.series.bases import BASES, Bare, Basis, OnBackground
from latentdyn.series.cuts import sampling
from latentdyn.series.design import Design
from latentdyn.series.ensemble import BackgroundAlone, Ensemble, fixed_noise
from latentdyn.series.events.fitting import fit_point_process
from latentdyn.series.events.history import History
from latentdyn.series.member import MemberObjective
from latentdyn.series.neural import NeuralModel
from latentdyn.series.training import Fitted, Session, Training
from latentdyn.series.validation import Validation
from latentdyn.series.variants.ode import Variant, new_member
from latentdyn.solve import Evaluations
from latentdyn.training import distributed, loop, workers
from latentdyn.training.run import Run
from latentdyn.training.schedules import Schedule, WhileImproving

logger = logging.getLogger("latentdyn")
FURTHER_RATE = 5e-3  # for a model that is already trained
LONGEST_SIDE = 320  # of the matrices that the optimiser preconditions
PATIENCE = 3  # checks without a better validation score, after which a run of a given length cools down and ends
VALIDATION_CUTS, VALIDATION_DRAWS = 6, 8  # the second is how many times fewer draws than a prediction it takes
FEW_ROWS = 200  # with fewer held-out rows the networks often add nothing, so one member tries first
LUCKY_ROWS = 6  # the best of many states scores better by chance, as if so many held-out rows had no error
MANY_ROWS, MOST_EFFORT = 25_000, 4.0  # more rows take longer to go through, and make small gains certain
LONG_TRAINING = 0.3  # of the limit on steps; half of the members are enough if together they gain for so long
THOROUGH = 6  # times the steps that a run may take, and the patience that it has


@dataclass(frozen=True)
class Recipe:
    """How the members of one fit are made and trained."""

    training: Training
    variant: Variant
    background: Background

    def design(self, basis: Basis) -> Design:
        """The design of networks that build on the `basis`."""
        spec, schema = self.training.spec, self.training.schema
        return self.variant.design(sizes.default_design(spec, schema, basis, self.training.readings), spec, schema)

    def ensemble(self, design: Design, members: list[LatentModel], noise: np.ndarray) -> Ensemble:
        """An uncalibrated ensemble."""
        schema, solver = self.training.schema, self.training.solver
        return Ensemble(
            schema=schema, background=self.background, design=design, members=members, noise=noise, solver=solver
        )

    def run(self, design: Design, number: int, earlier: LatentModel | None = None) -> Run[MemberObjective]:
        """The training of one member, which is new or a copy of an `earlier` one."""
        spec, panel, plan = self.training.spec, self.training.panel, self.training.schema.plan
        member = new_member(self.variant, spec, self.training.schema, self.background, design, number)
        if earlier is not None:
            member.load_state_dict(earlier.state_dict())
        few = draws.balanced_noise(max(min(design.draws // VALIDATION_DRAWS, 16), 2), design.latent, 0)
        predictor = self.ensemble(design, [member], few[None])
        assemble, read = predictor.assembler(panel), ~np.isnan(panel.values).all(1)
        held = read & (self.training.folds == number * max(sampling.FOLDS // design.members, 1) % sampling.FOLDS)
        scored = read & ~held if (read & ~held).sum() > 1 else read
        trains, checks = self.variant.samplers(panel, plan, design, np.flatnonzero(scored), np.flatnonzero(held))
        count = int(np.clip(held.sum() // 60, 2, VALIDATION_CUTS)) if held.any() else 0
        cuts = [checks(np.random.default_rng([spec.seed, cut])) for cut in range(count)]
        validation = Validation(panel, [assemble(cut, with_background=True) for cut in cuts if len(cut.point)])
        objective = MemberObjective(predictor, assemble, trains, self.variant.loss, validation)
        rate = design.basis.long_rate if sampling.runs_long(panel, plan) else design.basis.rate
        rate = FURTHER_RATE if earlier else rate
        if spec.steps:
            return Run(
                member,
                objective,
                Schedule(spec.steps, rate, patience=PATIENCE, longest_side=LONGEST_SIDE),
                (spec.seed, number),
            )
        rows = min(distributed.gather(validation.rows))
        effort, luck = self.variant.effort * (THOROUGH if spec.thorough else 1), LUCKY_ROWS / (rows + LUCKY_ROWS)
        effort *= float(np.clip(np.sqrt(max(distributed.gather(len(panel.time))) / MANY_ROWS), 1, MOST_EFFORT))
        cost = max(design.members, 2 * design.basis.step_cost)
        run = Run(
            member, objective, WhileImproving.with_effort(effort, cost, rate, LONGEST_SIDE, luck), (spec.seed, number)
        )
        if 0 < rows < FEW_ROWS and design.basis.uses_background and earlier is None:
            run.require((1 - luck) * objective.background_score())
        return run


def fit_neural(training: Training, variant: Variant, session: Session, earlier: NeuralModel | None) -> Fitted:
    """The fitted model. Ctrl-C gives the best so far; before there is one, it passes on as `KeyboardInterrupt`."""
    if earlier is None:
        with workers.pool() as pool:
            background = Background.fit(training.panel, training.schema.plan, pool.map)
    else:
        background = earlier.fitted.background
    training = training.of_this_rank()
    recipe, runs = Recipe(training, variant, background), list[Run[MemberObjective]]()
    try:
        complete = _train(recipe, session, earlier, runs)
    except KeyboardInterrupt:
        complete = False
    if not (runs := [run for run in runs if complete or run.has_result]):
        raise KeyboardInterrupt
    design = dataclasses.replace(runs[0].objective.predictor.design, members=len(runs))
    ensemble = recipe.ensemble(design, [run.best for run in runs], fixed_noise(design))
    cut_short = not complete and design.basis.uses_background
    if all(run.was_futile or (cut_short and run.best_score > run.objective.background_score()) for run in runs):
        ensemble = BackgroundAlone.of(ensemble)
    model = NeuralModel(
        **training.shared_fields(),
        history=loop.history(runs),
        validation={},
        checked=0.0,
        variant=variant,
        fitted=ensemble,
    )
    try:
        model = finishing.finished(model, training, [run.objective.validation for run in runs], earlier)
        if complete and training.schema.roles.events and not design.from_first_row:
            history = History.of(
                training.schema, training.records, Watch.of(training.records, training.spec.columns.observed)
            )
            process, complete = fit_point_process(
                history, training.spec, session.progress, earlier.events if earlier else None
            )
            model = dataclasses.replace(model, events=process)
    except KeyboardInterrupt:
        complete = False
    counts = [run.objective.evaluations for run in runs]
    return Fitted(
        model, complete, Evaluations(sum(count.forward for count in counts), sum(count.backward for count in counts))
    )


def _train(recipe: Recipe, session: Session, earlier: NeuralModel | None, runs: list[Run[MemberObjective]]) -> bool:
    """Choose the basis and train the members. They are added to `runs` as they are made, so that Ctrl-C loses none."""
    panel, wanted = recipe.training.panel, recipe.training.spec.background
    checkpoint = session.checkpoint([panel.offsets, panel.time, *panel.readings, panel.drive.held, panel.static])
    stored = checkpoint.stored() if checkpoint else None
    if earlier is not None:
        design = dataclasses.replace(earlier.fitted.design, basis=type(earlier.fitted.design.basis)())
    elif stored is not None:
        design = recipe.design(BASES[stored[0]["choice"]]())
    else:
        design = recipe.design(Bare() if wanted is False else OnBackground())
        if wanted is None and design.basis.uses_background and not recipe.training.schema.roles.events:
            winner, finished = trial.choose(
                recipe.run(recipe.design(Bare()), 0), recipe.run(design, 0), session.progress
            )
            runs.append(winner)
            design = winner.objective.predictor.design
            if not finished:
                return False
    logger.info("%s; %s", recipe.training.schema.plan, design)

    def add_members(count: int) -> None:
        for number in range(len(runs), count):
            runs.append(recipe.run(design, number, earlier.fitted.members[number] if earlier else None))

    spec, learns_dynamics = recipe.training.spec, bool(runs) and not design.basis.uses_background
    if learns_dynamics and sampling.holds_out_series(panel) and not (checkpoint or spec.members or spec.steps):
        add_members(design.members // 2)
        if not loop.train(runs, session.progress):
            return False
        if sum(run.step for run in runs) > LONG_TRAINING * runs[0].schedule.steps:
            return True
    add_members(design.members)
    if checkpoint is None and math.isfinite(runs[0].required):
        if not loop.train(runs[:1], session.progress):
            return False
        if runs[0].was_futile:  # The networks add nothing, so the other members serve only to calibrate.
            return True
    if checkpoint:
        checkpoint.choice = design.basis.name
    return loop.train(runs, session.progress, checkpoint)
