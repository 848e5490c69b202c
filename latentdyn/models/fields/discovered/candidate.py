"""What the candidates with printed equations share: a search on the earlier rows, which then goes on with all rows."""

import dataclasses
import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import special

from latentdyn.data.panel import Panel, Query
from latentdyn.errors import DataError
from latentdyn.models.base import Model
from latentdyn.models.fields.discovered.fitting import Fit, LawProblem
from latentdyn.models.fields.discovered.model import Law
from latentdyn.models.fields.discovered.setting import (
    FITTED_ROWS,
    SEARCHED_ROWS,
    UNLIKELY,
    Setting,
    calibrated_law,
    can_fit,
    obstacle,
    with_likelihood,
)
from latentdyn.models.fields.discovered.units import LawUnits
from latentdyn.models.fields.selection import WITHIN_REACH, Scored
from latentdyn.models.structural.fit import structural_of, trial_structural
from latentdyn.models.structural.model import Structural
from latentdyn.models.training import Training
from latentdyn.models.weighing import AtOnce
from latentdyn.splits import forward
from latentdyn.splits.sampling import holds_out_series

logger = logging.getLogger("latentdyn")
MOST_LAWS = 6  # in a mixture
LEAST_ODDS = 0.02  # against the best law, under which another is left out of the mixture
MAY_TRAIL = 0.1  # in nats per reading; a law that foresees the next reading worse may still forecast better far ahead
BLOW_UP_ODDS = 1e-5  # beforehand, of a path that becomes infinite
FARTHEST_DOUBTED = 1e4  # in widths of the data's range; a path that goes further is doubted no more for that


class LawCandidate(AtOnce):
    """A search among laws. If it is `contested` by the structural model, it is given up once it trails that by far."""

    odds = 0.5  # The structural model holds the simplest laws too, and says more of them, so it wins a tie.
    trial: Law | None
    model: Law | None

    def __init__(self, training: Training, start: Model | None = None, contested: bool = True) -> None:
        super().__init__(training, start)
        self.contested = contested
        self.earlier = start.part(Law) if start else None
        self._laws: list[Scored] = []  # as the trial's search left them
        self._members: list[Scored] = []  # those of the trial's mixture, which may have been fitted to more rows
        self.trial_evidence = -math.inf

    def searched(self, problem: LawProblem, bar: float, seeds: Sequence[Fit]) -> Iterator[Scored]:
        """The laws that a search finds, starting from the `seeds` too. It may stop if it cannot reach the `bar`."""
        raise NotImplementedError

    def bar(self, readings: int) -> float:
        """The score, beside the structural model's on so many readings, from which a law is given up."""
        return WITHIN_REACH + MAY_TRAIL * readings

    def _setting(self, training: Training, panel: Panel, units: LawUnits | None = None) -> Setting:
        units = self.earlier.units if self.earlier else units or LawUnits.fit(training.schema, panel, centred=False)
        return Setting(training, panel, units, SEARCHED_ROWS)

    def _search(self, setting: Setting, rival: Structural | None, seeds: Sequence[Fit]) -> list[Scored]:
        """The likeliest laws. The scores of these are less the structural model's, if that is their `rival`."""
        problem = setting.problem
        level = setting.structural_cost(rival) if rival else 0.0
        bar = level + self.bar(int(problem.scored.sum())) if rival else math.inf
        if self.earlier:
            starts = (dataclasses.replace(fit, step=problem.step) for fit in self.earlier.fits)
            refits = zip(self.earlier.chances, (problem.fitted(start, 30) for start in starts))
            laws = [Scored(fit.cost - math.log(chance), fit) for chance, fit in refits]
        else:
            laws = list(self.searched(problem, bar, seeds))
        laws = sorted((law for law in laws if law.score < bar), key=lambda law: law.score)
        logger.info("%s scores %s, and the bar is %.1f", self.name, [round(law.score, 1) for law in laws[:4]], bar)
        missed = 0.0 if self.losses is None else float(np.nan_to_num(self.losses.sum()))
        return [Scored(law.score - level, law.fit) for law in _finished(setting, laws, missed)]

    def fit_trial(self) -> Law | None:
        training = self.training
        if reason := obstacle(training):
            raise DataError(f"no law can be fitted to {training.records.source}: {reason}")
        if not training.held_out.any() or not can_fit(training.earlier):
            return None
        setting = self._setting(training.trial, training.earlier)
        self._laws = self._search(setting, trial_structural(training) if self.contested else None, ())
        self.trial_evidence = -self._laws[0].score if self._laws else -math.inf
        self._members, law = _mixture(setting, self._laws)
        if law is None and self.contested:
            self.remark = UNLIKELY.format(rows="the earlier rows")
        return law

    def fit_all(self) -> Law | None:
        training = self.training
        if self.remark:
            return None
        is_enough = holds_out_series(training.panel) and len(training.earlier.time) > SEARCHED_ROWS
        if self.trial and is_enough:  # More series of the same kind would show no other terms.
            units = self.trial.units.covering(training.schema, training.panel)
            setting = self._setting(training, training.panel, units)
            laws = self._laws
            _, law = _mixture(setting, self._members)
        else:
            setting = self._setting(training, training.panel)
            seeds = [law.fit.in_units(self.trial.units, setting.units) for law in self._laws] if self.trial else []
            laws = self._search(setting, structural_of(training) if self.contested else None, seeds)
            _, law = _mixture(setting, laws)
        if law is None:
            if training.spec.discover or self.earlier:
                raise DataError(f"no law could be fitted to {training.records.source}; fit it without dynamics=")
            self.remark = UNLIKELY.format(rows="all rows") if self.contested else "none was found"
            return None
        self.evidence = float(special.logsumexp([-law.score for law in laws]))
        return law

    def calibrated(self, model: Any) -> Law:
        return with_likelihood(self.training, calibrated_law(self.training, model, self.trial, self.cells, self.start))

    def leaves_only_noise(self) -> bool:
        """Whether the trial law follows the held-out rows without process noise, and with errors of the usual size."""
        if self.trial is None:
            return False
        training = self.training.trial
        later = forward.without(training.panel, ~training.held_out)
        if not can_fit(later):
            return False
        return Setting(training, later, self.trial.units, SEARCHED_ROWS).problem.leaves_only_noise(self.trial.fits[0])


def _mixture(setting: Setting, laws: list[Scored]) -> tuple[list[Scored], Law | None]:
    """The laws with their weights fitted to more rows than the search read, and their mixture if any are left."""
    if len(setting.read.time) < len(setting.panel.time):
        setting = dataclasses.replace(setting, most=FITTED_ROWS)
        refits = [setting.problem.with_draws(setting.problem.fitted(law.fit, 8)) for law in laws[:3]]
        laws = _likely([Scored(law.score - law.fit.cost + fit.cost, fit) for law, fit in zip(laws, refits)])
    if not laws:
        return [], None
    return laws, setting.law([law.fit for law in laws], special.softmax([-law.score for law in laws]))


def _likely(laws: list[Scored]) -> list[Scored]:
    laws = sorted((law for law in laws if math.isfinite(law.score)), key=lambda law: law.score)
    return [law for law in laws if law.score < laws[0].score - math.log(LEAST_ODDS)][:MOST_LAWS]


def _finished(setting: Setting, laws: list[Scored], missed: float) -> list[Scored]:
    """The best laws, fitted to the end, and weighted by their `_plausibility`."""
    problem = setting.problem
    kept = list[Scored]()
    for score, rough in laws[: 3 * MOST_LAWS]:
        if kept and score > min(law.score for law in kept) - math.log(LEAST_ODDS):
            break
        fit = problem.with_draws(problem.fitted(rough, 20, 0.005))
        if math.isfinite(fit.cost):
            kept.append(Scored(score - rough.cost + fit.cost - math.log(_plausibility(setting, fit, missed)), fit))
    return _likely(kept)


def _plausibility(setting: Setting, fit: Fit, missed: float) -> float:
    """The chance that a law holds where its paths go, if its trial fit `missed` by so many of the data's spreads.

    A path that leaves the data's range by d widths of it has the chance (1 + missed d / 3)⁻³. So clean growth is
    followed far, and six noisy readings are not. Paths run for as long again as the record, and a blow-up is looked for
    in three times that. Those of a fleet run from their starts as far as the data go. The horizon plays no part.
    """
    panel = setting.panel
    series = np.arange(len(panel.offsets) - 1)[-3:]
    first = panel.time[panel.offsets[series]]
    last = panel.time[panel.last_rows(series)]
    length = np.minimum(last - first, SEARCHED_ROWS * setting.training.schema.plan.gap)
    origin, longest = (first, length) if len(series) > 1 else (last, 3 * length)
    query = Query(np.tile(series, 2), np.append(origin + length, origin + longest), np.tile(origin, 2))
    near, far = np.split(setting.law([fit], np.ones(1)).condition(panel).excursions(query), 2, 1)
    chances = (1 + missed * near.clip(max=FARTHEST_DOUBTED) / 3) ** -3
    return float(np.where(np.isinf(far), BLOW_UP_ODDS, chances).mean())
