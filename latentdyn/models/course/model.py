"""`WithCourse`: a model, mixed with the course that its training series share wherever that is known."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, cast

import numpy as np
import pandas as pd
from scipy import special

from latentdyn.data.panel import Panel, Query
from latentdyn.models.base import Model, Paths, Posterior, Predicted, Sampling
from latentdyn.models.course.chart import Chart
from latentdyn.models.mixed import Mixed, MixedPosterior, joined_paths
from latentdyn.models.structural.model import Structural
from latentdyn.solver_settings import Solver

Array = np.ndarray
USUAL_SCORE = 4.0  # The course begins to fade for a series that has had such a standard score,
ALIEN_SCORE = 6.0  # and is gone at this one.


@dataclass(frozen=True, kw_only=True, eq=False)
class Course(Model):
    """The readings' scores on a `chart` follow a structural model, `departures`. It is never served alone."""

    kind: ClassVar[str] = "course"

    chart: Chart
    departures: Structural

    def __post_init__(self) -> None:
        if self.chart.mean.shape[1] != len(self.schema.channels):
            raise ValueError("its chart has impossible sizes")

    def condition(self, panel: Panel, solver: Solver | None = None) -> "Charted":
        return Charted(self, panel)


class Charted(Posterior):
    """The structural model's answers about the scores, turned back into readings."""

    model: Course

    @cached_property
    def _departures(self) -> Posterior:
        return self.model.departures.condition(self.model.chart.scores(self.panel))

    def _as_readings(self, scores: Predicted, time: Array) -> Predicted:
        chart = self.model.chart
        mean, spread = chart.at(time)
        noise = chart.noise(spread) ** 2
        variance = spread**2 * scores.variance + noise + chart.doubt(time) ** 2
        return Predicted(scores.weight, mean + spread * scores.location, variance, spread**2 * scores.white + noise)

    def marginals(self, query: Query) -> Predicted:
        return self._as_readings(self._departures.marginals(query), query.time)

    def paths(self, query: Query, sampling: Sampling) -> Paths:
        scores, levels = self._departures.paths(query, sampling)
        return Paths(self._as_readings(scores, query.time), levels)

    @cached_property
    def _farthest(self) -> Array:
        """The size (rows,) of the largest score that each row's series has had so far, or -1 if it has had none."""
        by_row = pd.Series(np.fmax.reduce(np.abs(self._departures.panel.values), 1))
        return by_row.fillna(-1).groupby(self.panel.series).cummax().to_numpy()

    def applies(self, query: Query) -> Array:
        """How far (queries,) the course holds, from 0 to 1.

        It fades within one usual gap outside the chart. It holds only for a series that has known readings on the
        chart, none of which lies far from it.
        """
        panel = self.panel
        plan = self.model.schema.plan
        farthest = self._farthest
        known_until = np.full(len(query.time), np.inf) if query.origin is None else query.origin
        last = panel.first_after(query.series, known_until) - 1
        is_read = (last >= panel.offsets[query.series]) & (farthest[last] >= 0)
        is_alike = np.interp(farthest[last], [USUAL_SCORE, ALIEN_SCORE], [1, 0])
        return is_read * is_alike * (1 - self.model.chart.beyond(query.time) / plan.gap).clip(min=0)


@dataclass(frozen=True, kw_only=True, eq=False)
class WithCourse(Mixed):
    """The first of the two `members` holds everywhere. The second is a `Course`, which has its weight where it applies.

    `gain` is the share by which it lowers the loss on the held-out series, if that is known.
    """

    kind: ClassVar[str] = "with_course"

    gain: float | None

    def condition(self, panel: Panel, solver: Solver | None = None) -> "OnCourse":
        return OnCourse(self, panel, solver)

    @property
    def course(self) -> Course:
        """The second member."""
        return cast(Course, self.members[1])

    def details(self) -> list[str]:
        first, last = self.schema.plan.origin + self.schema.plan.unit * self.course.chart.knots[[0, -1]]
        share = f"from time {first:g} to {last:g}, answers give {self.weights[1]:.0%} to the series' shared course"
        effect = "" if self.gain is None else f", which changes the held-out loss below by {-self.gain:+.1%}"
        return [*self.members[0].details(), share + effect]


class OnCourse(MixedPosterior):
    """As `MixedPosterior`, with weights that differ between the queries."""

    model: WithCourse

    def weights(self, query: Query) -> Array:
        of_course = self.model.weights[1] * cast(Charted, self.members[1]).applies(query)
        return np.array([1 - of_course, of_course])

    def paths(self, query: Query, sampling: Sampling) -> Paths:
        """A path leaves the course where that fades, and goes on as the first member's path of the same rank."""
        chance = self.weights(query)[1]
        if sampling.without_data or not chance.any():
            return self.paths_of(0, query, sampling)
        last = _last_of_series(query, chance > 0)
        members = [self.paths_of(number, query, sampling) for number in (0, 1)]
        of_first, of_course = (_rough_values(paths).argsort(0)[:, last] for paths in members)
        path = np.where(sampling.rng.random((sampling.paths, 1)) < chance, sampling.paths + of_course, of_first)
        both = joined_paths(members)
        place = np.arange(len(chance))
        return Paths(Predicted(*(field[:, path, place] for field in both.predicted)), both.levels[path, place])


def _last_of_series(query: Query, wanted: Array) -> Array:
    """For each query (queries,), the latest one of its series that is `wanted`, or any of its series if none is."""
    time = pd.Series(np.where(wanted, query.time, -np.inf))
    return time.groupby(query.series).transform("idxmax").to_numpy()


def _rough_values(paths: Paths) -> Array:
    """About the value (paths, queries) that each path has in the first channel."""
    predicted = paths.predicted
    score = special.ndtri(paths.levels.clip(1e-6, 1 - 1e-6))
    return (predicted.centre() + score * np.sqrt((predicted.weight * predicted.variance).sum(0)))[..., 0]
