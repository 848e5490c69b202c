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
from latentdyn.models.laws.fitting import Fit, Problem
from latentdyn.models.laws.forms import Form
from latentdyn.models.laws.model import Law
from latentdyn.models.laws.search import MOST_WORK, Scored, Search
from latentdyn.models.laws.setting import (
    excerpt,
    is_seasonal,
    law_of,
    obstacle,
    problem_of,
    structural_cost,
    usual_rate,
)
from latentdyn.models.laws.units import Units
from latentdyn.models.select import AtOnce
from latentdyn.models.training import Training

Array = np.ndarray
logger = logging.getLogger("latentdyn")
SEARCHED_ROWS, FITTED_ROWS = 600, 8000  # the most on which terms are chosen, and on which their weights are fitted
FEW_TERMS = 3  # per equation
FEWEST_IN_FLEET = 5  # series, from which their rates may differ
MOST_LAWS, LEAST_ODDS = 4, 0.02  # in a mixture, and against the best
FASTEST = 6.0  # a rate times the solver's longest step


class SparseLaw(AtOnce):
    """A few terms in the observed states, or in those and their rates of change."""

    name = "a sparse law"

    def fit(self) -> Model | None:
        training, insisted = self.training, self.training.spec.discover or self.start is not None
        if (reason := obstacle(training)) and insisted:
            raise DataError(f"no law can be fitted to {training.records.source}: {reason}")
        if not insisted and (reason or (is_seasonal(training) and not training.schema.roles.inputs)):
            return None
        earlier = self.start.part(Law) if self.start else None
        units = earlier.units if earlier else Units.fit(training.schema, training.panel, centred=False)
        panel = excerpt(training.panel, SEARCHED_ROWS)[0]
        problem = problem_of(training, units, panel)
        contested = not insisted and training.spec.background is None
        bar = structural_cost(training, problem, panel) if contested else math.inf
        laws = _refitted(problem, earlier) if earlier else sorted(_searched(problem, bar), key=lambda law: law.score)
        logger.info(
            "laws score %s, and the structural model %.1f", [round(float(law.score), 1) for law in laws[:4]], bar
        )
        laws = _that_last(training, problem, [law for law in laws if law.score < bar], panel)
        if not laws:
            if insisted:
                raise DataError(f"every law of {training.records.source} blows up within the horizon; shorten that")
            return None
        if len(panel.time) < len(training.panel.time):
            if contested and _is_stand_in(laws[0].fit, problem):
                return None
            problem = problem_of(training, units, excerpt(training.panel, FITTED_ROWS)[0])
            refits = [problem.with_draws(problem.fitted(law.fit, 8)) for law in laws[:3]]
            laws = _likely([Scored(score - fit.cost + refit.cost, refit) for (score, fit), refit in zip(laws, refits)])
        self.conclusive = contested and bool(laws) and problem.is_deterministic(laws[0].fit)
        # Under new inputs, terms that are only a rough stand-in may do anything.
        self.favoured = self.conclusive or (contested and not training.schema.roles.inputs)
        chances = special.softmax([-law.score for law in laws]) if laws else np.empty(0)
        return law_of(training, problem, [law.fit for law in laws], chances) if laws else None


def _is_stand_in(fit: Fit, problem: Problem) -> bool:
    """Whether a law has many terms and still needs process noise. Given more rows, a network does that work better."""
    return len(fit.form.terms) > FEW_TERMS * fit.form.channels and not problem.is_deterministic(fit)


def _searched(problem: Problem, bar: float) -> Iterator[Scored]:
    """The laws of the first order, of the second, and for a fleet those whose rates differ between series.

    A law of the second order that is too fast for the sampling is one of the first in disguise.
    """
    channels, inputs = problem.track.value.shape[1], problem.track.drive.held.shape[1]
    bases = [Form(channels, inputs), *([Form(channels, inputs, channels, second_order=True)] if channels <= 2 else [])]
    for search in (Search(problem, base) for base in bases):
        bar = min(bar, search.run(bar))
        in_fleet = len(problem.track.offsets) > FEWEST_IN_FLEET and search.ranked()
        for law in (*search.ranked(), *(_of_fleet(search, bar) if in_fleet else ())):
            if not search.base.second_order or usual_rate(law.fit, problem) * problem.step < FASTEST:
                yield law
        is_enough = channels > 1 and search.ranked() and problem.is_deterministic(search.ranked()[0].fit)
        if is_enough or problem.tally[0] > MOST_WORK:
            return


def _of_fleet(plain: Search, bar: float) -> Iterator[Scored]:
    """The laws in which each series has a pace of its own, and the best of those with an effect on each term too."""
    problem, best = plain.problem, plain.ranked()[0]
    paced = Search(problem, dataclasses.replace(plain.base, varies="pace"))
    for fit in (plain.found[()].fit, best.fit):
        paced.add(problem.moved(fit, dataclasses.replace(fit.form, varies="pace")))
    if paced.run(bar, 1) < best.score:
        paced.run(bar)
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
    for score, rough in laws[: 4 * MOST_LAWS]:
        if kept and score > min(law.score for law in kept) - math.log(LEAST_ODDS):
            break
        fit = problem.with_draws(problem.fitted(rough, 20, 0.005))
        law = law_of(training, problem, [fit], np.ones(1))
        if share := 1 - float(law.has_escaped(law.condition(panel).draws(law.fits[0], 32).states(query)).mean()):
            kept.append(Scored(score - rough.cost + fit.cost - math.log(share), fit))
    return _likely(kept)
