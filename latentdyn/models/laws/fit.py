"""The sparse law as a candidate. It is offered only if its evidence beats the structural model's likelihood."""

import dataclasses
import logging
import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from latentdyn.data.panel import Panel, Query
from latentdyn.errors import DataError
from latentdyn.models.base import Model
from latentdyn.models.laws.field import slopes
from latentdyn.models.laws.fitting import Fit, Problem
from latentdyn.models.laws.forms import Form
from latentdyn.models.laws.model import Followed, Law
from latentdyn.models.laws.search import Scored, Search
from latentdyn.models.laws.units import KINDS, Units
from latentdyn.models.select import AtOnce
from latentdyn.models.structural import account
from latentdyn.models.structural.fit import structural_of
from latentdyn.models.structural.fitting import stretches
from latentdyn.models.training import Training

Array = np.ndarray
logger = logging.getLogger("latentdyn")
MOST_CHANNELS, MOST_INPUTS, FEWEST_ROWS = 6, 4, 8
SEARCHED_ROWS, FITTED_ROWS = 600, 8000  # the most on which terms are chosen, and on which their weights are fitted
FEWEST_IN_FLEET = 5  # series, from which their rates may differ
MOST_LAWS, LEAST_ODDS = 4, 0.02  # in a mixture, and against the best
FAR_BEHIND = 0.15  # nats per reading; a search that trails by more after its first steps is given up
RUNAWAY = 30.0  # in widths of the data's range; a path that goes further within the horizon has blown up


def obstacle(training: Training) -> str | None:
    """Why these data cannot hold a law, in words; None if they can."""
    schema = training.schema
    if unfit := [reading.name for reading in schema.readings if reading.kind not in KINDS]:
        return f"{unfit[0]!r} is no continuous channel or count; leave it out with targets=, or declare its kind"
    if schema.roles.impulses:
        return "a law takes no impulses; write the equations, as in dynamics='d x/dt = dose - rate * x'"
    if len(schema.channels) > MOST_CHANNELS or schema.drive_size > MOST_INPUTS:
        return f"a law has at most {MOST_CHANNELS} channels, and {MOST_INPUTS} inputs and covariates; name fewer"
    if len(training.panel.time) - len(training.panel.offsets) + 1 < FEWEST_ROWS:
        return f"a law needs at least {FEWEST_ROWS} rows after the first of each series"
    return None


def is_seasonal(training: Training) -> bool:
    """Whether a channel follows the clock or the calendar, which no law of the state alone does."""
    schema, background = training.schema, structural_of(training).background
    names = {account.period_name(schema.plan, period, schema.clock.calendar) for period in schema.plan.periods}
    cycles = account.part_names(background, schema.plan, schema.clock.calendar)
    return bool(names & set(cycles)) and not schema.roles.inputs


def excerpt(panel: Panel, most: int) -> Panel:
    """About `most` rows of a panel, in whole series or in a few long stretches."""
    if len(panel.time) <= most:
        return panel
    rows, edges = stretches(panel.offsets, max(most // 3, 300), most)
    edges = np.unique(edges)
    hidden = np.zeros((len(rows), panel.values.shape[1]), bool)
    return panel.excerpts(rows, edges, hidden, panel.time[rows[edges[1:] - 1]])


def problem_of(training: Training, units: Units, panel: Panel) -> Problem:
    """The fit of a law to a `panel` of the training data."""
    return Problem(units, units.track(training.schema, panel), min(training.schema.plan.gap, units.tempo / 2) * 2)


def structural_cost(training: Training, problem: Problem, panel: Panel) -> float:
    """The `Fit.cost` of the structural model, on the panel from which the problem was made."""
    schema, (row, channel) = training.schema, problem.cells
    background, units = structural_of(training).background, problem.units
    misfits, value = background.misfits(panel, schema.plan), problem.track.value
    for k, kind in enumerate(schema.channels):
        signal = units.centre[k] + units.scale[k] * value[:, k]
        nudge = 1e-6 * units.scale[k]
        misfits[:, k] -= np.log((kind.scaled(signal + nudge) - kind.scaled(signal)) / 1e-6) * (
            problem.track.censoring[:, k] == 0
        )
    return float(misfits[row, channel][problem.scored].sum())


def with_step(fit: Fit, problem: Problem) -> Fit:
    """The fit with a step that is short beside its own rates, so that simulated process noise has the right size."""
    form, track = fit.form, problem.track
    states = np.ones((min(len(track.value), 200), form.size))
    states[:, : form.moving] = 0
    states[:, : form.channels] = np.nan_to_num(
        track.value[np.linspace(0, len(track.value) - 1, len(states)).astype(int)]
    )
    field, drive = form.field(problem.units), np.tile(track.drive.held.mean(0), (len(states), 1))
    columns = [
        slopes(field, fit.weights, states + nudge, drive) - slopes(field, fit.weights, states, drive)
        for nudge in 1e-5 * np.eye(form.size)
    ]
    rate = float(np.median(np.abs(np.linalg.eigvals(np.nan_to_num(np.stack(columns, -1)) / 1e-5)).max(1)))
    return dataclasses.replace(fit, step=float(np.clip(0.5 / (rate + 1e-12), problem.step / 8, problem.step)))


def law_of(training: Training, problem: Problem, fits: list[Fit], chances: Array) -> Law:
    """The model of some fits to a problem."""
    schema, units = training.schema, problem.units
    in_units = -fits[0].cost - float(np.log(units.scale[problem.cells[1]])[problem.scored].sum())
    time_unit = 1.0 if training.spec.time_unit is None else schema.clock.duration(training.spec.time_unit, "time_unit")
    stepped = [with_step(fit, problem) for fit in fits]
    return Law(schema=schema, units=units, fits=stepped, chances=chances, log_likelihood=in_units, time_unit=time_unit)


class SparseLaw(AtOnce):
    """A few terms in the observed states, or in those and their rates of change."""

    name = "a sparse law"
    favoured = True

    def fit(self) -> Model | None:
        training, insisted = self.training, self.training.spec.discover or self.start is not None
        if (reason := obstacle(training)) and insisted:
            raise DataError(f"no law can be fitted to {training.records.source}: {reason}")
        if not insisted and (reason or is_seasonal(training)):
            return None
        earlier = self.start.part(Law) if self.start else None
        units = earlier.units if earlier else Units.fit(training.schema, training.panel, centred=False)
        panel = excerpt(training.panel, SEARCHED_ROWS)
        problem = problem_of(training, units, panel)
        bar = math.inf if insisted else structural_cost(training, problem, panel)
        laws = _refitted(problem, earlier) if earlier else sorted(_searched(problem, bar), key=lambda law: law.score)
        logger.info("laws score %s, and the structural model %.1f", [round(law.score, 1) for law in laws[:4]], bar)
        laws = _that_last(training, problem, [law for law in laws if law.score < bar], panel)
        if not laws:
            if insisted:
                raise DataError(f"every law of {training.records.source} blows up within the horizon; shorten that")
            return None
        if len(panel.time) < len(training.panel.time):
            problem = problem_of(training, units, excerpt(training.panel, FITTED_ROWS))
            laws = [Scored(score - fit.cost + (refit := problem.fitted(fit, 8)).cost, refit) for score, fit in laws[:3]]
            laws = _likely(laws)
        chances = special.softmax([-law.score for law in laws]) if laws else np.empty(0)
        return law_of(training, problem, [law.fit for law in laws], chances) if laws else None


def _searched(problem: Problem, bar: float) -> Iterator[Scored]:
    """The laws of the first order, of the second, and for a fleet those whose rates differ between series."""
    channels, inputs = problem.track.value.shape[1], problem.track.drive.held.shape[1]
    bases = [Form(channels, inputs), *([Form(channels, inputs, channels, second_order=True)] if channels <= 2 else [])]
    searches = [Search(problem, base) for base in bases]
    scores = [search.run(2) for search in searches]
    margin = FAR_BEHIND * problem.scored.sum()
    for score, search in sorted(zip(scores, searches), key=lambda pair: pair[0]):
        if score < bar + margin:
            bar = min(bar, search.run())
        yield from search.ranked()
        if len(problem.track.offsets) > FEWEST_IN_FLEET and search.ranked():
            yield from _of_fleet(search)


def _of_fleet(plain: Search) -> Iterator[Scored]:
    """The laws in which each series has a pace of its own, and the best of those with an effect on each term too."""
    problem, best = plain.problem, plain.ranked()[0]
    paced = Search(problem, dataclasses.replace(plain.base, varies="pace"))
    for fit in (plain.found[()].fit, best.fit):
        paced.add(problem.moved(fit, dataclasses.replace(fit.form, varies="pace")))
    if paced.run(1) < best.score:
        paced.run()
    yield from paced.ranked()
    if paced.ranked() and 1 < len((fit := paced.ranked()[0].fit).form.terms) <= 4:
        yield paced.scored(problem.fitted(problem.moved(fit, dataclasses.replace(fit.form, varies="terms")), 15))


def _refitted(problem: Problem, earlier: Law) -> list[Scored]:
    """The laws of an earlier model, and their near relatives, fitted to new data."""
    laws = []
    for fit in earlier.fits:
        search, start = Search(problem, fit.form), dataclasses.replace(fit, step=problem.step)
        laws.append(search.scored(problem.fitted(start, 30)))
    return sorted(laws, key=lambda law: law.score)


def _likely(laws: list[Scored]) -> list[Scored]:
    laws = sorted((law for law in laws if math.isfinite(law.score)), key=lambda law: law.score)
    return [law for law in laws if law.score < laws[0].score - math.log(LEAST_ODDS)][:MOST_LAWS]


def _that_last(training: Training, problem: Problem, laws: list[Scored], panel: Panel) -> list[Scored]:
    """The best laws, each weighted by the share of its paths that do not blow up within the horizon.

    Series of a fleet are followed from their starts, and no further than the data go.
    """
    plan, kept = training.schema.plan, list[Scored]()
    series = np.arange(len(panel.offsets) - 1)[-3:]
    origin = panel.time[panel.offsets[series] if len(series) > 1 else panel.last_rows(series)]
    end = origin + plan.horizon / plan.unit
    query = Query(series, np.minimum(end, panel.time[panel.last_rows(series)]) if len(series) > 1 else end, origin)
    for score, fit in laws[: 4 * MOST_LAWS]:
        if kept and score > min(law.score for law in kept) - math.log(LEAST_ODDS):
            break
        fit = problem.fitted(fit, 20, 0.005)
        states = Followed(law_of(training, problem, [fit], np.ones(1)), panel).draws(fit, 32).states(query)
        away = np.abs(states[..., : fit.form.channels] - problem.units.span.mean(0)) / np.ptp(
            problem.units.span, axis=0
        ).clip(min=1e-9)
        if share := float((away.max(2) < RUNAWAY).mean()):
            kept.append(Scored(score - math.log(share), fit))
    return _likely(kept)
