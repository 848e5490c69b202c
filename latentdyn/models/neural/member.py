"""What a member of the ensemble is trained on and scored by. The trial member is judged too."""

import copy
import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.models.neural.ensemble import Ensemble
from latentdyn.models.neural.event_times import with_exact_times
from latentdyn.models.neural.variants.ode import Variant
from latentdyn.models.structural.model import estimates_of
from latentdyn.models.training import FORWARD, Training
from latentdyn.nn.latent import LatentModel
from latentdyn.solver_settings import Evaluations
from latentdyn.splits.held_out import HeldOut
from latentdyn.splits.validation import GAP_SHARE

Array = np.ndarray


class Member:
    """The objective of one member: its variant's loss on random splits, and its score on the splits of its fold.

    `predictor` is the ensemble of this member alone, with only a few latent draws.
    """

    def __init__(self, training: Training, variant: Variant, predictor: Ensemble, fold: int) -> None:
        panel = training.panel
        read = ~np.isnan(training.panel.values).all(1)
        unheld = read & ~training.rows_of(fold)
        scored = np.flatnonzero(unheld if unheld.sum() > 1 else read)
        self.variant = variant
        self.predictor = predictor
        self.sampler = variant.sampler(panel, training.schema.plan, predictor.design, scored)
        self.assemble = predictor.assembler(panel)
        self.validation = variant.validation(training, fold)
        estimates = estimates_of(predictor.structural_process, predictor.schema, self.validation)
        self.batches = list(map(self.assemble, self.validation.splits, estimates))
        self.evaluations = Evaluations()

    def loss(self, member: LatentModel, step: int, rng: np.random.Generator) -> Tensor:
        """The loss on a new split."""
        split = self.sampler.at_step(step)(rng)
        schema = self.predictor.schema
        if not len(split.point):
            return member.likelihood.log_degrees[:0].sum()
        if schema.bin_width:
            split = with_exact_times(split, self.assemble.panel, schema.bin_width / schema.plan.unit, rng)
        assembled = self.assemble(split)
        batch = assembled.batch._replace(legs=assembled.batch.legs._replace(evaluations=self.evaluations))
        return self.variant.loss(member, assembled._replace(batch=batch), rng)

    def score(self, member: LatentModel) -> float | None:
        """The validation score, if the fold has cells."""
        return float(self.validation.losses(self.cells_of(member), GAP_SHARE).sum()) if self.batches else None

    def cells_of(self, member: LatentModel) -> HeldOut:
        """What a state of the member predicts of its fold."""
        predictor = dataclasses.replace(self.predictor, members=[member])
        return HeldOut.joined([predictor.held_out(self.validation.panel, batch) for batch in self.batches])


class BestByHalf(nn.Module):
    """For each half of the held-out rows, the state that scored best on it, and that `lowest` score (2,)."""

    lowest: Tensor

    def __init__(self, member: LatentModel) -> None:
        super().__init__()
        self.states = nn.ModuleList(copy.deepcopy(member).eval() for _ in range(2))
        self.register_buffer("lowest", torch.full((2,), math.inf, dtype=torch.float64))


class TrialMember(Member):
    """The member whose fold is the held-out rows.

    Its best state is chosen by its score on those, which flatters it. So the rows are dealt into two halves, and each
    half is judged by the state that was best on the other. That is two-fold cross-fitting.
    """

    def __init__(self, training: Training, variant: Variant, predictor: Ensemble) -> None:
        super().__init__(training, variant, predictor, FORWARD)
        self.best = BestByHalf(predictor.members[0])
        self._half = np.zeros(len(training.panel.time), int)  # of each row
        self._cells: dict[int, HeldOut] = {}

    def score(self, member: LatentModel) -> float | None:
        if not self.batches:
            return None
        cells = self.cells_of(member)
        by_block = self.validation.losses(cells, GAP_SHARE)
        self._half[cells.row] = self.validation.blocks(cells) % 2
        for half, state in enumerate(self.best.states):
            if (loss := float(by_block[half::2].sum())) <= self.best.lowest[half]:
                self.best.lowest[half] = loss
                self._cells[half] = cells
                state.load_state_dict(member.state_dict())
        return float(by_block.sum())

    @property
    def is_judged(self) -> bool:
        """Whether each half has a best state."""
        return bool(self.best.lowest.isfinite().all())

    def crossed(self, row: Array, by_state: Sequence[Array]) -> Array:
        """Of what the two best states give (..., cells) for cells in some `row`, that which the cell did not choose."""
        return np.where(self._half[row] == 0, by_state[1], by_state[0])

    def crossed_cells(self, by_state: Sequence[HeldOut]) -> HeldOut:
        """As `crossed`, for what the two states predict of the same cells."""
        components = self.crossed(by_state[0].row, [cells.components for cells in by_state])
        return dataclasses.replace(by_state[0], components=components)

    def unseen_cells(self) -> HeldOut | None:
        """The held-out cells as they were scored in training, with few draws."""
        return self.crossed_cells([self._cells[0], self._cells[1]]) if len(self._cells) == 2 else None
