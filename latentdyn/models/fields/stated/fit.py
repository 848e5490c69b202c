"""From the user's equations and the training data to a fitted model."""

import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from latentdyn.data.panel import Query
from latentdyn.errors import DataError
from latentdyn.models.fields.partial.completion import completed
from latentdyn.models.fields.stated.diffusion_fit import DiffusionFit
from latentdyn.models.fields.stated.guess import Guess, first_guess
from latentdyn.models.fields.stated.model import EquationModel
from latentdyn.models.fields.stated.path_fit import PathFit
from latentdyn.models.fields.stated.system import System
from latentdyn.models.select import Candidate, Result
from latentdyn.models.training import Training
from latentdyn.solver_settings import Evaluations
from latentdyn.splits import rivals
from latentdyn.splits.held_out import WORST
from latentdyn.training import workers

MOST_UNKNOWNS = 200  # Beyond so many, a direct fit would be slow.
MOST_SOLVED_PATHS = 400_000  # unknowns times series; likewise


def candidate(training: Training, start: EquationModel | None = None) -> Any:
    """The direct fit of the user's equations; None if they have too many unknowns, and so need an encoder."""
    equations = training.spec.equations
    if start is None and not equations.needs_direct_fit(training.schema):
        unknowns = System.of(equations, training.schema, 0).weights.stop
        if unknowns > MOST_UNKNOWNS or unknowns * (len(training.panel.offsets) - 1) > MOST_SOLVED_PATHS:
            return None
    return DirectFit(training, start)


class DirectFit(Candidate):
    """The user's equations have no rival, and are fitted to all rows."""

    name = "your own equations"
    start: Any

    def __init__(self, training: Training, start: EquationModel | None) -> None:
        super().__init__(training, start)
        self.counter = Evaluations()
        self.fit: Any = None
        self.rivals: list[str] = []

    def has_model(self) -> bool:
        return self.fit is not None and self.fit.best is not None

    def advance(self) -> None:
        training = self.training
        equations = self.training.spec.equations
        if equations.varies and len(training.panel.offsets) < 3:
            raise DataError(f"varies= needs several series, and {training.records.source} has one; leave it out")
        bar = tqdm(desc="fit", unit="step", leave=False, disable=not workers.is_shown(training.progress))
        with bar, np.errstate(all="ignore"):  # Wild trials overflow, and are then refused for not being finite.

            def on_step() -> None:
                if self.fit is not None and not bar.disable:
                    bar.set_postfix(start=len(self.fit.misfits) + 1, refresh=False)
                bar.update()

            guess = self._guess()
            if guess.system.equations.has_open_terms:
                guess, self.rivals = completed(training, guess, self.counter, on_step)
            route = DiffusionFit if equations.process_noise else PathFit
            self.fit = route(training, training.panel, guess, self.counter, on_step)
            self.fit.complete()
        self.finished = True

    def _guess(self) -> Guess:
        training = self.training
        if self.start is not None:
            system = dataclasses.replace(self.start.system, schema=training.schema)
            return Guess(system, self.start.coordinates, self.start.x)
        system = System.of(training.spec.equations, training.schema, training.spec.seed)
        return first_guess(system, training.panel, system.flow(training.panel, training.solver, self.counter))

    def result(self) -> Result:
        model = self.fit.model()
        losses = self.fit.history()
        if self.training.spec.equations.has_open_terms:
            model = dataclasses.replace(model, completed=str(model.system.equations.text), rivals=self.rivals)
        history = pd.DataFrame({"member": 0, "step": range(len(losses)), "loss": losses, "validation": math.nan})
        return Result(model, None, _one_step_errors(model, self.training), history, self.counter)


def _one_step_errors(model: EquationModel, training: Training) -> dict[str, float]:
    """By forecaster, the mean absolute error of each training cell's forecast from the earlier ones."""
    panel = training.panel
    row, column = np.nonzero(~np.isnan(panel.values))
    later = row > panel.offsets[panel.series[row]]
    if not later.any():
        return {}
    row = row[later]
    column = column[later]
    series = panel.series[row]
    time = panel.time[row]
    posterior = model.condition(panel, training.solver)
    predicted = posterior.marginals(Query(series, time, np.nextafter(time, -np.inf)))
    guesses = {"model": predicted.location[0, np.arange(len(row)), column]}
    guesses |= rivals.naive(panel, model.schema.plan, series, panel.time[row - 1], time, column)
    errors = np.zeros((len(guesses), len(row)))
    for k, channel in enumerate(model.schema.channels):
        cells = column == k
        truth = channel.decode(panel.values[row[cells], k])
        for error, (name, guess) in zip(errors, guesses.items()):
            value = (channel.signal_at if name == "model" else channel.decode)(guess[cells].clip(-1e6, 1e6))
            error[cells] = np.minimum(np.abs(value - truth) / channel.spread, WORST)
    return dict(zip(guesses, errors.mean(1).tolist()))
