"""The paper's variant: one state at the first row of a window must explain all of it, under the plain bound."""

import dataclasses
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from latentdyn.data.panel import Panel
from latentdyn.data.plan import Plan
from latentdyn.models.neural import objective
from latentdyn.models.neural.bases import Bare
from latentdyn.models.neural.batches import Assembled
from latentdyn.models.neural.design import Design
from latentdyn.models.neural.variants.ode import Variant
from latentdyn.models.training import Spec, Training
from latentdyn.nn.latent import LatentModel
from latentdyn.schema.schema import Schema
from latentdyn.splits.sampling import BEFORE, Sampler
from latentdyn.splits.split import Kind, Margin, Questions, Split, Windows, scoring
from latentdyn.splits.validation import Validation

WINDOWS = 64  # per split
LONGEST_RECONSTRUCTION = 100.0  # in model time; readings later than this after a window's start are not reconstructed


class ReconstructionSampler(Sampler):
    """Asks about all readings of each window."""

    def __call__(self, rng: np.random.Generator) -> Split:
        windows = self.windows(rng, WINDOWS)[0]
        window, place = np.nonzero(windows.inside())
        row = windows.rows[window, place]
        near = self.panel.time[row] - self.panel.time[windows.rows[window, 0]] <= LONGEST_RECONSTRUCTION
        asked = Questions.about(self.panel, window, np.zeros_like(window), Kind.THROUGH, row)
        return scoring(self.panel, windows, asked.where(near & self.is_scored(row)))


class ExtrapolationSampler(Sampler):
    """For validation: windows end at an anchor, are solved from their first row, and are asked what follows."""

    def __call__(self, rng: np.random.Generator) -> Split:
        whole = self.windows(rng, WINDOWS)[0]
        asked = self.ahead(rng, whole, np.ones(WINDOWS, int))
        length = whole.length.copy()
        first = whole.rows[:, 0]
        length[asked.window] = asked.anchor + 1
        windows = Windows.spanning(self.panel, first, first + length, BEFORE, Margin(0, 0))
        near = self.panel.time[asked.row] - self.panel.time[first[asked.window]] <= 2 * LONGEST_RECONSTRUCTION
        asked = asked._replace(anchor=np.zeros_like(asked.anchor), kind=np.full(len(near), Kind.THROUGH))
        return scoring(self.panel, windows, asked.where(near))


class Elbo(Variant):
    """The latent ODE as Chen et al. 2018 train it."""

    deterministic: ClassVar[bool] = False  # Its path is one solution already.
    effort: ClassVar[float] = 4.0  # Whole series from one state are learned slowly.

    def design(self, usual: Design, spec: Spec, schema: Schema) -> Design:
        sizes: dict[str, Any] = {"members": spec.members or 1, "components": 1, "draws": 32}
        return dataclasses.replace(usual, basis=Bare(), behind=0.0, from_first_row=True, **sizes)

    def sampler(self, panel: Panel, plan: Plan, design: Design, scored: np.ndarray) -> Sampler:
        return ReconstructionSampler(panel, plan, scored)

    def validation(self, training: Training, fold: int) -> Validation:
        held = np.flatnonzero(training.rows_of(fold))
        return Validation.drawn(ExtrapolationSampler(training.panel, training.schema.plan, held), training.spec.seed)

    def loss(self, member: LatentModel, assembled: Assembled, rng: np.random.Generator) -> Tensor:
        decoded = objective.decode(member, assembled, 1, rng)
        return objective.bound(assembled, decoded, -objective.log_probs(member, assembled, decoded)[0])
