"""A linear system with a few hidden states as a candidate, because most driven plants are near one.

It is in companion form: each hidden state adds to the rate of the one before it, and the last ones have all linear
terms. Unlike a full matrix, that has no more weights than the readings can settle.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from latentdyn.models.fields.discovered import forms
from latentdyn.models.fields.discovered.candidate import LawCandidate
from latentdyn.models.fields.discovered.factors import PLAIN
from latentdyn.models.fields.discovered.fitting import Fit, LawProblem
from latentdyn.models.fields.discovered.forms import Factor, Form, Term
from latentdyn.models.fields.discovered.search import MOST_SEARCH_WORK, bic_penalty
from latentdyn.models.fields.selection import Scored

HIGHEST_SYSTEM_ORDER = 3  # Most driven plants are near a linear system of two or three states.
MOST_LINEAR_STATES = 6  # of all channels together
LINEAR_ITERATIONS = 25  # of Fisher scoring, for each order


class LinearSystem(LawCandidate):
    """The order rises for as long as the evidence does. No term is dropped, so an unsure gain widens the intervals."""

    name = "a linear system"

    def bar(self, readings: int) -> float:
        """It is never given up, because inputs may tell little of the next reading and much of those far ahead."""
        return math.inf

    def searched(self, problem: LawProblem, bar: float, seeds: Sequence[Fit]) -> Iterator[Scored]:
        channels = problem.track.value.shape[1]
        inputs = problem.track.drive.held.shape[1]
        lowest = math.inf
        for order in range(1, min(HIGHEST_SYSTEM_ORDER, MOST_LINEAR_STATES // channels) + 1):
            form = forms.linear_system(channels, inputs, order)
            if math.isinf(penalty := bic_penalty(form, problem)):
                return
            starts = [seed for seed in seeds if seed.form == form]
            starts += [_with_rates(problem, form, rates) for rates in itertools.combinations(_rates(problem), order)]
            fit = min((problem.fitted(start, LINEAR_ITERATIONS) for start in starts), key=lambda fit: fit.cost)
            yield Scored(fit.cost + penalty, fit)
            if not fit.cost + penalty < lowest or problem.tally[0] > MOST_SEARCH_WORK:
                return
            lowest = fit.cost + penalty


def _rates(problem: LawProblem) -> np.ndarray:
    """A slow, a middling and a fast rate of decay: from a few in a series, to one in a few readings."""
    track = problem.track
    longest = (track.time[track.offsets[1:] - 1] - track.time[track.offsets[:-1]]).max()
    return np.geomspace(3 / longest, 1 / problem.step, HIGHEST_SYSTEM_ORDER)


def _with_rates(problem: LawProblem, form: Form, rates: Sequence[float]) -> Fit:
    """The stable system in which each channel decays to its mean at these rates, and no input acts yet."""
    fit = problem.blank(form)
    time_scale = problem.units.time_scale
    order = len(rates)
    coefficients = np.poly(-np.array(rates))[:0:-1] * time_scale ** np.arange(order - 1, -1, -1)
    for channel, mean in enumerate(np.nanmean(problem.track.value, 0)):
        last = form.hidden + channel
        fit.weights[form.terms.index(Term(last, ()))] = coefficients[0] * mean
        for level, coefficient in enumerate(coefficients):
            state = Factor(PLAIN, level * form.channels + channel)
            fit.weights[form.terms.index(Term(last, (state,)))] = -coefficient
    return fit
