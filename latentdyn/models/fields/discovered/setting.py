"""What every kind of law needs of the training data: whether those can hold one, and the likelihood to beat."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentdyn.data.panel import Panel
from latentdyn.models.base import Model
from latentdyn.models.calibration import calibrated
from latentdyn.models.fields.discovered import likelihood
from latentdyn.models.fields.discovered.discrepancy import Discrepancy
from latentdyn.models.fields.discovered.field import rates_of
from latentdyn.models.fields.discovered.fitting import Fit, LawProblem
from latentdyn.models.fields.discovered.model import Law
from latentdyn.models.fields.discovered.units import STATE_KINDS, LawUnits
from latentdyn.models.structural.fitting import stretches
from latentdyn.models.structural.model import Structural
from latentdyn.models.training import Training
from latentdyn.splits.held_out import HeldOut

Array = np.ndarray
MOST_LAW_CHANNELS = 6  # The library of terms grows with the cube of their number.
MOST_LAW_INPUTS = 4  # with the covariates; likewise
SEARCHED_ROWS = 600  # the most on which terms are chosen
FITTED_ROWS = 8000  # the most on which their weights are fitted
FEWEST_LAW_ROWS = 3  # after the first of each series
UNLIKELY = "another kind of model was far likelier on {rows}"  # why a search is given up


def obstacle(training: Training) -> str | None:
    """Why these data cannot hold a law, in words; None if they can."""
    schema = training.schema
    if unfit := [reading.name for reading in schema.readings if reading.kind not in STATE_KINDS]:
        return f"{unfit[0]!r} is no continuous channel or count; leave it out with targets=, or declare its kind"
    if schema.roles.impulses:
        return "a law takes no impulses; write the equations, as in dynamics='d x/dt = dose - rate * x'"
    if len(schema.channels) > MOST_LAW_CHANNELS or schema.drive_size > MOST_LAW_INPUTS:
        return (
            f"a law has at most {MOST_LAW_CHANNELS} channels, and {MOST_LAW_INPUTS} inputs and covariates; name fewer"
        )
    if len(training.panel.time) - len(training.panel.offsets) + 1 < FEWEST_LAW_ROWS:
        return f"a law needs at least {FEWEST_LAW_ROWS} rows after the first of each series"
    return None


def can_fit(panel: Panel) -> bool:
    """Whether a panel has a reading of each channel, and more than one row to foresee."""
    return bool(np.isfinite(panel.values).any(0).all() and len(panel.time) > len(panel.offsets))


def excerpt(panel: Panel, most: int) -> Panel:
    """About `most` rows of a panel, in whole series or in a few long stretches."""
    if len(panel.time) <= most:
        return panel
    rows, edges = stretches(panel.offsets, max(most // 4, 300), most)
    return panel.of_rows(rows, np.unique(edges))


@dataclass(frozen=True, eq=False)
class Setting:
    """The rows of a `panel` that a law may learn from, of which it reads at `most` so many, in some `units`."""

    training: Training
    panel: Panel
    units: LawUnits
    most: int

    @cached_property
    def read(self) -> Panel:
        """The rows that are read."""
        return excerpt(self.panel, self.most)

    @cached_property
    def problem(self) -> LawProblem:
        """The fit of a law to those."""
        schema = self.training.schema
        units = self.units
        return LawProblem(units, units.track(schema, self.read), min(2 * schema.plan.gap, units.time_scale))

    def structural_cost(self, model: Structural) -> float:
        """What `Fit.cost` would be for a structural model."""
        schema = self.training.schema
        problem = self.problem
        misfits = model.structural_process.misfits(self.read, model.schema.plan)
        value = problem.track.value
        signal = self.units.values(value)[0]
        perturbed = self.units.values(value + 1e-6)[0]
        for k, kind in enumerate(schema.channels):
            derivative = (kind.scaled(perturbed[:, k]) - kind.scaled(signal[:, k])) / 1e-6
            misfits[:, k] -= np.log(derivative) * (problem.track.censoring[:, k] == 0)
        with np.errstate(divide="ignore"):  # No count has a chance above 1.
            misfits = np.maximum(misfits, np.log(problem.track.counting))
        return float(misfits[problem.cells][problem.scored].sum())

    def law(self, fits: Sequence[Fit], chances: Array) -> Law:
        """The model of some fits. Each takes steps that are short beside its rates, as simulated noise needs."""
        schema = self.training.schema
        problem = self.problem
        turns = [(1.0 if fit.form.units else 0.5) / usual_rate(fit, problem) for fit in fits]
        steps = np.clip(turns, problem.step / 8, problem.step)
        return Law(
            schema=schema,
            units=self.units,
            fits=[dataclasses.replace(problem.with_any_start(fit), step=float(step)) for fit, step in zip(fits, steps)],
            chances=chances,
            discrepancy=Discrepancy.none(schema, self.panel),
        )


def usual_rate(fit: Fit, problem: LawProblem) -> float:
    """The median, over the readings, of the largest size of an eigenvalue of the field's Jacobian."""
    form = fit.form
    track = problem.track
    states = np.ones((min(len(track.value), 200), form.size))
    states[:, : form.moving] = 0
    states[:, : form.channels] = np.nan_to_num(
        track.value[np.linspace(0, len(track.value) - 1, len(states)).astype(int)]
    )
    field = form.field(problem.units)
    drive = np.tile(track.drive.held.mean(0), (len(states), 1))
    rates = rates_of(field, fit.weights, states, drive)
    columns = [
        rates_of(field, fit.weights, states + difference_step, drive) - rates
        for difference_step in 1e-5 * np.eye(form.size)
    ]
    return float(np.median(np.abs(np.linalg.eigvals(np.nan_to_num(np.stack(columns, -1)) / 1e-5)).max(1))) + 1e-12


def calibrated_law(training: Training, law: Law, trial: Law | None, cells: HeldOut | None, start: Model | None) -> Law:
    """The `law`, with intervals that allow for what its `trial` fit missed of the held-out `cells`."""
    calibration = calibrated(training, [cells] if cells else [], start)
    discrepancy = law.discrepancy
    if training.spec.calibrate and cells and trial and trial.discrepancy and discrepancy:
        factor = np.maximum(calibration.factor(cells.distance, cells.in_gap), 1)
        rates = trial.discrepancy.likely_rates(trial.schema, training.forward, cells, factor)
        # The served law has seen a longer record than the trial fit, so it holds for longer in proportion.
        discrepancy = dataclasses.replace(discrepancy, rates=rates * (1 - training.held_out.mean()))
    return dataclasses.replace(law, calibration=calibration, discrepancy=discrepancy)


def with_likelihood(training: Training, law: Law) -> Law:
    """A sparse `law` with what it reports of the training data, and the rows that its profiles need."""
    fit = law.fits[0]
    setting = Setting(training, training.panel, law.units, FITTED_ROWS)
    reported = likelihood.of_law(fit, law.units, law.units.track(law.schema, training.panel), law.schema.plan.gap)
    wanders = not setting.problem.is_deterministic(dataclasses.replace(fit, cost=setting.problem.cost(fit)))
    return dataclasses.replace(law, **reported._asdict(), wanders=wanders, training=setting.read)
