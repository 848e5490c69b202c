"""From equations with `...` in their rates to equations that have the terms that the data support.

A first search has process noise, and finds terms under which the readings follow one another. If the equations are to
have none, a second search on solved paths goes on from the best of those, and decides.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.panel import Panel
from latentdyn.errors import SolverError
from latentdyn.models.fields import returned
from latentdyn.models.fields.discovered.units import time_scale_of
from latentdyn.models.fields.partial.library import Library, taped, values_of
from latentdyn.models.fields.partial.noise import with_proportional_noise
from latentdyn.models.fields.partial.on_paths import OnPaths
from latentdyn.models.fields.partial.search import TERM_FIT_TOLERANCE, Context, TermTrial
from latentdyn.models.fields.partial.through_filter import ThroughFilter
from latentdyn.models.fields.stated import diagnostics, guess
from latentdyn.models.fields.stated.guess import Guess
from latentdyn.models.training import Training
from latentdyn.solver_settings import Evaluations

Array = np.ndarray
COMPLETION_ROWS = 600  # on which terms are chosen
COMPLETION_SERIES = 8  # the fewest among which those rows are shared
ROWS_PER_TIME_SCALE = 5  # that thinning leaves at least
WORSE = 0.1  # in nats per reading, by which the found terms may fit more rows worse
MOST_LISTED_SETS = 4  # of terms in a summary, with the best


class Completed(NamedTuple):
    """The `guess` of the completed equations, and the open rates of the `rivals` that fit about as well."""

    guess: Guess
    rivals: list[str]


def completed(training: Training, base: Guess, counter: Evaluations, on_step: Callable[[], object]) -> Completed:
    """The equations of a `base` guess with the terms that were found, at the values that the search gave them.

    A long record may do something later that the searched rows do not show. Ten times as many are then searched.
    """
    few, many = (_context(training, rows, counter, on_step) for rows in (COMPLETION_ROWS, 10 * COMPLETION_ROWS))
    found = _searched(base, few)
    if (
        len(many.panel.time) > len(few.panel.time)
        and not _misfit(found.guess, many) < _misfit(found.guess, few) + WORSE
    ):
        return _searched(base, many)
    return found


def _context(training: Training, most: int, counter: Evaluations, on_step: Callable[[], object]) -> Context:
    """About `most` rows, from the starts of the first series. Rows that lie close beside the dynamics are thinned."""
    panel = training.panel
    gap = training.schema.plan.gap
    if len(panel.time) <= most or panel.periods:
        return Context(panel, gap, training.solver, counter, on_step)
    lengths = np.diff(panel.offsets)
    share = max(most // len(lengths), most // COMPLETION_SERIES)
    densest = max(int(time_scale_of(training.schema) / gap / ROWS_PER_TIME_SCALE), 1)
    stride = min(math.ceil(np.median(lengths) / share), densest)
    sizes = np.minimum(-(-lengths // stride), share)
    sizes = sizes[np.cumsum(sizes) - sizes < most]
    rows = np.repeat(panel.offsets[: len(sizes)], sizes) + stride * ragged.ranges(0 * sizes, sizes)
    thinned = panel.of_rows(rows, np.append(0, np.cumsum(sizes)))
    return Context(thinned, stride * gap, training.solver, counter, on_step)


def _misfit(found: Guess, context: Context) -> float:
    """The cost per reading of some equations with process noise."""
    context = dataclasses.replace(context, panel=_as_continuous(context.panel))
    try:
        return (
            context.filtering(found).optimised(done=TERM_FIT_TOLERANCE).history[-1]
            / np.isfinite(context.panel.values).sum()
        )
    except (SolverError, np.linalg.LinAlgError):
        return math.inf


def _searched(base: Guess, on_paths: Context) -> Completed:
    filtered = dataclasses.replace(on_paths, panel=_as_continuous(on_paths.panel))
    base, path = _without_terms(base, filtered)
    library = Library.of(base, path, on_paths.flow(base).segments.drive)
    first = ThroughFilter(library, filtered)
    if not filtered.panel.periods:
        first.begin([])
        first.run()
    trials = [] if base.system.equations.process_noise else _on_paths(library, on_paths, first.seeds())
    if not (trials := trials or first.choice()):
        raise SolverError("the known part of the equations cannot be solved at its starting values; check those")
    best, *others = (_as_stated(library.guess(trial.chosen, trial.values), base) for trial in trials[:MOST_LISTED_SETS])
    return Completed(best, [_open_rates(other, base) for other in others])


def _as_continuous(panel: Panel) -> Panel:
    """The filter takes counts by their logs."""
    return dataclasses.replace(panel, readings=panel.readings._replace(counts=None, exposures=None))


def _without_terms(base: Guess, context: Context) -> tuple[Guess, Array]:
    """The known part, with the sizes that its hidden states need to follow the readings; and its path."""
    fit = context.filtering(base)
    with contextlib.suppress(SolverError):
        fit = fit if context.panel.periods else fit.optimised(done=TERM_FIT_TOLERANCE)
    path = fit.path * base.system.sizes
    if context.panel.periods or np.ptp(path, axis=0).min() == 0:  # The filter takes no increments.
        solved = guess.first_path(base.system, context.panel, context.flow(base), path[0])
        return base, np.vstack([path, solved])
    return guess.sized_by(base.system, path, path[0]), path


def _on_paths(library: Library, context: Context, seeds: list[TermTrial]) -> list[TermTrial]:
    """The choice of the second search; none if it has `seeds`, but no solved path follows the readings."""
    search = OnPaths(library, context)
    search.begin(seeds)
    if not seeds:
        search.run()
    if rough := search.seeds():
        panel = with_proportional_noise(context.panel, rough[0].fit)
        search = OnPaths(library, dataclasses.replace(context, panel=panel))
        search.begin(rough)
        search.run()
    trials = search.choice()
    strays = trials and diagnostics.correlations(trials[0].fit).max() > diagnostics.STRONG_CORRELATION
    return [] if seeds and strays else trials


def _open_rates(found: Guess, base: Guess) -> str:
    """The statements of the rates that had terms to be found."""
    text = taped(found).text
    open_rates = taped(base).text.open_rates
    return "; ".join(line for state, line in zip(text.rates, returned.as_shown(text)) if state in open_rates)


def _as_stated(found: Guess, base: Guess) -> Guess:
    """The same equations as if they had been typed so, with the user's parameters first."""
    system = taped(found)
    text = system.text
    values = values_of(found, found.x)
    order = [*(name for name in values_of(base, base.x) if name in text.parameters), *text.parameters]
    stated = system.with_text(dataclasses.replace(text, parameters={name: values[name] for name in order}))
    starts = np.zeros(len(system.states))
    starts[system.open_starts] = found.coordinates.values(found.x)[len(system.parameters) :]
    return Guess(stated, *stated.first_guess(starts))
