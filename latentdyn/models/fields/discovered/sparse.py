"""The sparse law as a candidate."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

from latentdyn.models.base import Model
from latentdyn.models.fields.discovered.candidate import LawCandidate
from latentdyn.models.fields.discovered.fitting import Fit, LawProblem
from latentdyn.models.fields.discovered.forms import Form
from latentdyn.models.fields.discovered.model import Law
from latentdyn.models.fields.discovered.search import MOST_SEARCH_WORK, Search
from latentdyn.models.fields.discovered.setting import usual_rate
from latentdyn.models.fields.selection import WITHIN_REACH, Scored
from latentdyn.models.select import gain_on
from latentdyn.models.training import Training

FEWEST_IN_FLEET = 5  # series, from which their rates may differ
FASTEST = 6.0  # a rate times the solver's longest step


class SparseLaw(LawCandidate):
    """A few terms in the observed states, or in those and their rates of change.

    Under new inputs, terms that only stand in for a hidden state may do anything. So where a `linear` system was
    fitted first, the law must forecast the held-out rows better than that one does.
    """

    name = "a sparse law"

    def __init__(
        self, training: Training, start: Model | None = None, contested: bool = True, linear: LawCandidate | None = None
    ) -> None:
        super().__init__(training, start, contested)
        self.linear = linear

    def bar(self, readings: int) -> float:
        """Beside a linear system, a law must come near the evidence of that one too."""
        return min(super().bar(readings), WITHIN_REACH - self.linear.trial_evidence if self.linear else math.inf)

    def fit_all(self) -> Law | None:
        if self.linear and self.linear.model and self.linear.losses is not None and not self.remark:
            gain = gain_on(self.losses, self.linear.losses)
            if not gain.share > gain.error:
                self.remark = "it forecast the held-out rows no better than a linear system"
        return super().fit_all()

    def searched(self, problem: LawProblem, bar: float, seeds: Sequence[Fit]) -> Iterator[Scored]:
        """The laws of the first order, of the second, and for a fleet those whose rates differ between series.

        A law of the second order that is too fast for the sampling is one of the first in disguise.
        """
        channels = problem.track.value.shape[1]
        inputs = problem.track.drive.held.shape[1]
        bases = [Form(channels, inputs)]
        if channels <= 2:
            bases.append(Form(channels, inputs, channels, second_order=True))
        for base in bases:
            search = Search(problem, base, seeds)
            bar = min(bar, search.run(bar))
            in_fleet = len(problem.track.offsets) > FEWEST_IN_FLEET and search.ranked()
            for law in (*search.ranked(), *(_of_fleet(search, bar, seeds) if in_fleet else ())):
                if not base.second_order or usual_rate(law.fit, problem) * problem.step < FASTEST:
                    yield law
            is_enough = channels > 1 and search.ranked() and problem.is_deterministic(search.ranked()[0].fit)
            if is_enough or problem.tally[0] > MOST_SEARCH_WORK:
                return


def _of_fleet(plain: Search, bar: float, seeds: Sequence[Fit]) -> Iterator[Scored]:
    """The laws in which each series has a pace of its own, and the best of those with an effect on each term too."""
    problem = plain.problem
    best = plain.ranked()[0]
    paced = Search(problem, dataclasses.replace(plain.base, varies="pace"), seeds)
    for fit in (plain.found[()].fit, best.fit):
        paced.add(problem.moved(fit, dataclasses.replace(fit.form, varies="pace")))
    if paced.run(bar, 1) < best.score:
        paced.run(bar)
    yield from paced.ranked()
    if paced.ranked() and 1 < len((fit := paced.ranked()[0].fit).form.terms) <= 4:
        yield paced.scored(problem.fitted(problem.moved(fit, dataclasses.replace(fit.form, varies="terms")), 15))
