"""The search with process noise."""

import dataclasses

import numpy as np

from latentdyn.models.fields.partial.search import EARLIER, TERM_FIT_TOLERANCE, Completing, TermTrial
from latentdyn.models.fields.stated.guess import Guess
from latentdyn.models.fields.stated.innovations import InnovationFit
from latentdyn.models.fields.stated.linearised import Smoother

Array = np.ndarray
MOST_CALMING = 4.0  # the log of the factor by which a new fit's process noise may start below that without terms


class ThroughFilter(Completing):
    """With process noise the states follow the readings whatever the terms, so the search can start from none."""

    def _like(self, guess: Guess, near: TermTrial) -> InnovationFit:
        start = self.context.filtering(guess)
        point = np.append(start.point[: start.parameters], near.fit.point[near.fit.parameters :])
        return dataclasses.replace(start, point=point, path=near.fit.path)

    def fitted(self, guess: Guess, near: TermTrial | None) -> tuple[InnovationFit, Array, float]:
        start = self.context.filtering(guess) if near is None else self._like(guess, near)
        if near is not None:  # A noise that has vanished would come back only slowly.
            blank = self.found[()].fit.fit
            log_stds = start.point[start.parameters :]
            np.maximum(log_stds, blank.point[blank.parameters :] - MOST_CALMING, out=log_stds)
        fit = start.optimised(done=TERM_FIT_TOLERANCE)
        x = fit.parts(fit.point)[0]
        system = guess.system
        starts = np.median(fit.path[fit.smoother.nodes.offsets[:-1]], 0) * system.sizes
        values = np.append(guess.coordinates.values(x)[: fit.parameters], starts[system.open_starts])
        return fit, guess.coordinates.of(values), fit.history[-1]

    def form(self, guess: Guess, near: TermTrial) -> tuple[Array, Array]:
        start = self._like(guess, near)
        return start.curvature(start.point)[1:]

    def forward_cost(self, trial: TermTrial) -> float:
        whole = trial.fit
        panel = self.context.panel
        place = np.arange(len(panel.time)) - panel.offsets[panel.series]
        is_later = place >= EARLIER * np.diff(panel.offsets)[panel.series]
        readings = panel.readings._replace(values=np.where(is_later[:, None], np.nan, panel.values))
        stepper = dataclasses.replace(whole.smoother.stepper, panel=dataclasses.replace(panel, readings=readings))
        earlier = dataclasses.replace(whole, smoother=Smoother(stepper, whole.smoother.nodes)).optimised(
            done=TERM_FIT_TOLERANCE
        )
        judged = dataclasses.replace(whole, point=earlier.point).with_smoothed_path()
        return float(judged.curvature(judged.point).cost - earlier.history[-1])
