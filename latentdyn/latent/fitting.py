"""The choices of a fit that come from the data: sizes, budget, whether to use the background, calibration."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentdyn.background.process import Background
from latentdyn.data.panel import Panel, Schema
from latentdyn.latent import rivals, sampling
from latentdyn.latent.batches import Assembler
from latentdyn.latent.calibration import Calibration
from latentdyn.latent.cuts import Kind
from latentdyn.latent.ensemble import Design
from latentdyn.latent.objective import VariationalObjective
from latentdyn.latent.validation import Predicted, Validation
from latentdyn.nn.latent import LatentModel
from latentdyn.training import distributed, loop
from latentdyn.training.run import Run, Schedule

logger = logging.getLogger("latentdyn")
RATE, RACE_STEPS = 6e-3, 140
FEW_READINGS, MANY_READINGS = 3000, 100_000


def default_design(panel: Panel) -> Design:
    """Little data is quickly learned and easily overfitted, so it gets more members and fewer steps."""
    wide = panel.values.shape[1] > 12
    members = 4 if np.isfinite(panel.values).sum() < FEW_READINGS else 2
    return Design(32 if wide else 16, 96 if wide else 64, members, hybrid=True, anchored=True, draws=32)


def default_steps(panel: Panel, hybrid: bool) -> int:
    """A correction to the background is learned much sooner than whole dynamics are."""
    readings = np.isfinite(panel.values).sum()
    if readings < FEW_READINGS:
        return 150 if readings < 100 else 300 if hybrid else 500
    return 1300 if not hybrid else 800 if readings > MANY_READINGS else 400


@dataclass(frozen=True)
class Fitting:
    """One fit's data. Member k is validated on its own fold, so that together they learn from every row."""

    schema: Schema
    background: Background
    panel: Panel
    seed: int
    objective: type[VariationalObjective]

    @cached_property
    def folds(self) -> np.ndarray:
        return sampling.folds(self.panel, self.schema, self.seed)

    def run(self, model: LatentModel, design: Design, member: int, schedule: Schedule) -> Run:
        assemble = Assembler(self.schema, self.background, design.hybrid, self.panel, next(model.parameters()))
        held = self.folds == member * max(sampling.FOLDS // design.members, 1) % sampling.FOLDS
        return Run(model, self.objective.holding_out(held, assemble, design, self.seed), schedule, (self.seed, member))

    def race(
        self, design: Design, build: Callable[[Design], LatentModel], steps: int, progress: bool | None
    ) -> tuple[bool, Run, bool]:
        """Try part of the `steps` with and without the background. Gives the choice, its run, and False after Ctrl-C.

        Bare dynamics start slower and cost less, so they get twice the steps, and they win if they are close
        and already far ahead of the background alone: then it is dynamics that drive the data. Otherwise, on
        held-out series they need only about match the rival. On a long record they must beat it, because
        the background is the safer of the two when readings drift.
        """
        steps = min(RACE_STEPS, steps // 2 + 1)
        designs = [dataclasses.replace(design, hybrid=hybrid) for hybrid in (False, True)]
        schedules = [Schedule(length, 1.5 * RATE, checks=2) for length in (2 * steps, steps)]
        runs = [self.run(build(each), each, 0, schedule) for each, schedule in zip(designs, schedules)]
        complete = loop.train(runs, progress, label="choose")
        (bare, alone), (hybrid, _) = np.mean(distributed.gather([_forecast_losses(run) for run in runs]), 0)
        logger.info("validation loss: dynamics %.4f, background %.4f, both %.4f", bare, alone, hybrid)
        allowance = 1.05 if sampling.holds_out_series(self.panel) and bare < alone else 0.97
        allowance = max(allowance, self.objective.bare_allowance)
        choice = not (bare < allowance * hybrid or bare < min(1.25 * hybrid, 0.7 * alone))
        return choice, runs[choice], complete


def _validation(run: Run) -> Validation:
    return run.objective.validation  # type: ignore[attr-defined]


def _forecast_losses(run: Run) -> list[float]:
    """Of the model and of the background alone; equal if there is too little to judge by."""
    validation = _validation(run)
    if sum(len(np.unique(made.cut.row)) for made in validation.batches) < 20:
        return [1.0, 1.0]
    channels, degrees = validation.assemble.schema.channels, validation.degrees(run.best)
    both = validation.predict(run.best), validation.predict_by_background()
    return [predicted.where(~predicted.in_gap).loss(channels, degrees) for predicted in both]


def assess(runs: Sequence[Run], schema: Schema, degrees: np.ndarray) -> tuple[Calibration, dict[str, float]]:
    """From each member's held-out cuts: the calibration, and the error of the model and of its rivals."""
    pairs = [(_validation(run), run.best) for run in runs if _validation(run).batches]
    parts = [(predicted := validation.predict(model), _errors(validation, predicted)) for validation, model in pairs]
    parts = [part for of_rank in distributed.gather(parts) for part in of_rank]
    if not parts:
        return Calibration.fit(Predicted(*np.zeros((8, 0))), schema.channels, degrees), {}
    held_out, errors = zip(*parts)
    pooled = {name: np.concatenate([each[name] for each in errors]) for name in errors[0]}
    calibration = Calibration.fit(Predicted.joined(held_out), schema.channels, degrees)
    return calibration, {name: float(error.mean()) for name, error in pooled.items() if len(error)}


def _errors(validation: Validation, predicted: Predicted) -> dict[str, np.ndarray]:
    """Absolute errors of the held-out forecasts, in units of each channel's spread."""
    panel, schema, asked = validation.assemble.panel, validation.assemble.schema, []
    for cut in (made.cut for made in validation.batches):
        known = cut.windows.rows[cut.window, np.where(cut.kind == Kind.THROUGH, -1, cut.anchor)]
        asked.append([part[cut.point] for part in (panel.series[known], panel.time[known], cut.kind != Kind.BETWEEN)])
    series, origin, ahead = map(np.concatenate, zip(*asked))
    forecasts = {
        "model": predicted.location,
        **rivals.naive(panel, schema.plan, series, origin, panel.time[predicted.row], predicted.channel),
        "background": validation.predict_by_background().location,
    }
    errors = {name: np.zeros(len(ahead)) for name in forecasts}
    for column, channel in enumerate(schema.channels):
        own = predicted.channel == column
        truth = channel.decode(panel.values[predicted.row[own], column])
        for name, forecast in forecasts.items():
            guess = channel.decode(forecast[own].clip(-50, 50))
            if channel.discrete and name in ("model", "background"):  # these give log rates, not shifted logs
                guess = (guess + channel.shift) * np.exp(channel.lift)
            errors[name][own] = np.minimum(np.abs(guess - truth) / channel.spread, 10)
    return {name: error[ahead] for name, error in errors.items()}
