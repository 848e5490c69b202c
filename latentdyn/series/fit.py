"""From a specification and records to a fitted model."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from latentdyn.background.process import Background
from latentdyn.data import ragged
from latentdyn.data.events import Watch
from latentdyn.data.panel import Panel
from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.nn.latent import LatentModel
from latentdyn.series import draws, finishing, sizes, trial
from latentdyn.series.calibration import Calibration
from latentdyn.series.cuts import sampling
from latentdyn.series.cuts.batches import Assembler
from latentdyn.series.design import Design
from latentdyn.series.model import Model
from latentdyn.series.neural import NeuralModel, fixed_noise
from latentdyn.series.objective import Objective
from latentdyn.series.schema import Schema
from latentdyn.series.spec import Spec
from latentdyn.series.validation import Validation
from latentdyn.solve import Evaluations, Solver
from latentdyn.training import distributed, loop, workers
from latentdyn.training.checkpoint import Checkpoint
from latentdyn.training.run import Run, Schedule

logger = logging.getLogger("latentdyn")
FURTHER_RATE = 5e-3  # for a model that is already trained
LONGEST_SIDE = 320  # of the matrices that the optimiser preconditions
PATIENCE = 3  # checks without a better validation score, after which a run cools down and ends
VALIDATION_CUTS, VALIDATION_DRAWS = 6, 4  # With a background the state matters less, and half the draws do.


class Session(NamedTuple):
    """How a fit is run, which does not change its result. `checkpoint` makes one from the arrays that it trains on."""

    progress: bool | None
    checkpoint: Callable[[Sequence[np.ndarray | None]], Checkpoint | None]


class Fitted(NamedTuple):
    """A model, whether its fit was `complete` or ended by Ctrl-C, and the `evaluations` of the dynamics in training."""

    model: Model
    complete: bool
    evaluations: Evaluations


@dataclass(frozen=True)
class Training:
    """What a fit works on: this rank's `records`, and their `panel`. `readings` counts those of all ranks."""

    spec: Spec
    schema: Schema
    habits: Mapping[str, Any]
    solver: Solver | None
    records: Records
    panel: Panel
    readings: int

    @classmethod
    def of(
        cls, spec: Spec, records: Records, habits: Mapping[str, Any], solver: Solver | None, earlier: Model | None
    ) -> "Training":
        """Fit the schema, unless an `earlier` model is to be trained further."""
        if earlier is None:
            schema = spec.variant.settled(Schema.fit(records, spec.variant.columns(spec.columns, records)))
        else:
            schema, horizon = earlier.schema, spec.columns.horizon
            if horizon is not None and (length := schema.clock.duration(horizon, "horizon")) != schema.plan.horizon:
                schema = dataclasses.replace(schema, plan=schema.plan.with_horizon(length))
        records = schema.network.joined(records)[0] if schema.network else records
        panel = schema.panel(records, Watch.of(records, spec.columns.observed))
        if not (readings := int(np.isfinite(panel.values).sum())):
            raise DataError(f"{records.source} has no readings of {schema.roles.targets}")
        return cls(spec, schema, habits, solver, records, panel, readings)

    def own_share(self) -> "Training":
        """With only this rank's series. With too few series to deal out, every rank keeps them all."""
        rows, ranks = np.bincount(self.panel.series, ~np.isnan(self.panel.values).all(1)), distributed.size()
        if ranks == 1 or (rows > 1).sum() < sampling.FOLDS * ranks:
            return self
        mine, offsets = np.sort(np.argsort(-rows, kind="stable")[distributed.rank() :: ranks]), self.records.offsets
        records = self.records.take(ragged.ranges(offsets[mine], offsets[mine + 1]))
        panel = self.schema.panel(records, Watch.of(records, self.spec.columns.observed))
        return dataclasses.replace(self, records=records, panel=panel)

    @cached_property
    def folds(self) -> np.ndarray:
        """Each row's fold. Every member is validated on a fold of its own, so together they learn from every row."""
        return sampling.folds(self.panel, self.schema.plan, self.spec.seed)

    def run(self, background: Background, design: Design, number: int, earlier: LatentModel | None = None) -> Run:
        """The training of one member, which is new or a copy of an `earlier` one."""
        spec, variant, plan = self.spec, self.spec.variant, self.schema.plan
        member = variant.member(spec, self.schema, background, design, number)
        if earlier is not None:
            member.load_state_dict(earlier.state_dict())
        solver = self.solver or variant.solver(plan, design)
        assemble = Assembler(self.schema, background, design, solver, self.panel, next(member.parameters()))
        read = ~np.isnan(self.panel.values).all(1)
        held = read & (self.folds == number * max(sampling.FOLDS // design.members, 1) % sampling.FOLDS)
        both_ways = bool(design.behind) and not design.hybrid
        backward, through = (
            both_ways * sampling.BACKWARD_LEGS,
            both_ways * variant.deterministic * sampling.THROUGH_LEGS,
        )
        cuts, rng = [], np.random.default_rng(spec.seed)
        if held.any():
            check = variant.checks(self.panel, plan, np.flatnonzero(held), backward // 2, 0, bool(design.behind))
            cuts = [check(rng) for _ in range(int(np.clip(held.sum() // 60, 2, VALIDATION_CUTS)))]
        noise = draws.balanced_noise(max(VALIDATION_DRAWS // (1 + design.hybrid), design.draws // 64), design.latent, 0)
        validation = Validation(
            assemble, [assemble(cut, with_background=True) for cut in cuts if len(cut.point)], noise
        )
        scored = np.flatnonzero(read & ~held if (read & ~held).sum() > 1 else read)
        objective = Objective(
            variant.trains(self.panel, plan, scored, backward, through, bool(design.behind)), variant.loss, validation
        )
        driven, long = bool(self.schema.drive.scale), not sampling.holds_out_series(self.panel)
        usual, rate = sizes.default_budget(self.readings, design.hybrid, driven, long)
        steps = spec.steps or variant.steps(usual) * (sizes.THOROUGH if spec.thorough else 1)
        schedule = Schedule(steps, FURTHER_RATE if earlier else rate, patience=PATIENCE, longest_side=LONGEST_SIDE)
        return Run(member, objective, schedule, (spec.seed, number))


def fit_neural(training: Training, session: Session, earlier: NeuralModel | None) -> Fitted:
    """Fit the background, choose whether to use it, train the members, and calibrate.

    Ctrl-C gives the best model so far. Before there is one, it passes on as `KeyboardInterrupt`.
    """
    if earlier is None:
        with workers.pool() as pool:
            background = Background.fit(training.panel, training.schema.plan, pool.map)
        design = sizes.default_design(training.spec, training.schema, background, training.readings)
    else:
        background, design = earlier.background, earlier.design
    training = training.own_share()
    panel = training.panel
    checkpoint = session.checkpoint([panel.offsets, panel.time, *panel.readings, panel.drive.held, panel.static])
    stored = checkpoint.stored() if checkpoint else None
    runs: list[Run] = []
    complete = False
    try:
        if stored is not None:
            design = dataclasses.replace(design, hybrid=stored[0]["choice"])
        elif earlier is None and training.spec.background is None and design.hybrid:
            bare, hybrid = (
                training.run(background, dataclasses.replace(design, hybrid=own), 0) for own in (False, True)
            )
            winner, finished = trial.choose(bare, hybrid, training.spec.variant.bare_allowance, session.progress)
            del bare, hybrid
            design, runs = trial.validation_of(winner).assemble.design, [winner]
            if not finished:
                raise KeyboardInterrupt
        logger.info("%s; %s", training.schema.plan, design)
        for number in range(len(runs), design.members):
            runs.append(training.run(background, design, number, earlier.members[number] if earlier else None))
        if checkpoint:
            checkpoint.choice = design.hybrid
        complete = loop.train(runs, session.progress, checkpoint)
    except KeyboardInterrupt:
        pass
    if not complete and not (runs := [run for run in runs if run.step]):
        raise KeyboardInterrupt
    design = dataclasses.replace(design, members=len(runs), noise=None)
    model = NeuralModel(
        spec=training.spec,
        schema=training.schema,
        habits=training.habits,
        solver=training.solver,
        history=loop.history(runs),
        validation={},
        checked=0.0,
        background=background,
        design=design,
        members=nn.ModuleList(run.best for run in runs),
        calibration=Calibration.constant(),
        noise=fixed_noise(design),
    )
    try:
        model = finishing.calibrated(model, [trial.validation_of(run) for run in runs])
        model = finishing.with_paths(model, training.records, panel)
    except KeyboardInterrupt:
        complete = False
    counts = [run.objective.evaluations for run in runs]  # type: ignore[attr-defined]
    return Fitted(model, complete, Evaluations(sum(own.forward for own in counts), sum(own.backward for own in counts)))
