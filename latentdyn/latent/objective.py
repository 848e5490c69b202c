"""What one member of the ensemble is trained on."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from latentdyn.latent import draws, sampling
from latentdyn.latent.batches import Assembled, Assembler
from latentdyn.latent.ensemble import Design
from latentdyn.latent.point_process import with_exact_times
from latentdyn.latent.validation import Validation
from latentdyn.nn.batch import Batch, Cells
from latentdyn.nn.latent import Decoded, LatentModel, per_cell

VALIDATION_CUTS, VALIDATION_DRAWS = 6, 4


@dataclass(frozen=True)
class VariationalObjective:
    """The variational bound on random cuts, with one draw of the state per anchor and cells weighted by spread."""

    assemble: Assembler
    sample: sampling.AnchoredSampler
    validation: Validation
    latent: int

    trains: ClassVar[type[sampling.AnchoredSampler]] = sampling.AnchoredSampler
    checks: ClassVar[type[sampling.AnchoredSampler]] = sampling.AnchoredSampler
    bare_allowance: ClassVar[float] = 0.0  # up to this ratio of losses, the background is left out

    @classmethod
    def holding_out(cls, held: np.ndarray, assemble: Assembler, design: Design, seed: int) -> "VariationalObjective":
        """Rows that are `held` may be seen in training, but only validation asks about them."""
        panel, schema = assemble.panel, assemble.schema
        read = ~np.isnan(panel.values).all(1)
        training = read & ~held if (read & ~held).sum() > 1 else read
        cuts, rng = [], np.random.default_rng(seed)
        if (read & held).any():
            sample = cls.checks(panel, schema, np.flatnonzero(read & held))
            cuts = [sample(rng) for _ in range(int(np.clip((read & held).sum() // 60, 2, VALIDATION_CUTS)))]
        batches = [assemble(cut, with_background=True) for cut in cuts if len(cut.point)]
        noise = draws.balanced_noise(max(VALIDATION_DRAWS, design.draws // 64), design.latent, 0)
        validation = Validation(assemble, batches, noise)
        return cls(assemble, cls.trains(panel, schema, np.flatnonzero(training)), validation, design.latent)

    def loss(self, model: LatentModel, step: int, rng: np.random.Generator) -> Tensor:
        cut = self.sample(rng)
        if not len(cut.point):
            return 0 * model.likelihood.log_degrees.sum()
        panel, schema = self.assemble.panel, self.assemble.schema
        if schema.bin_width:
            cut = with_exact_times(cut, panel, schema.bin_width / schema.plan.unit, rng)
        return self._loss(model, self.assemble(cut), rng)

    def _decode(self, model: LatentModel, batch: Batch, count: int, rng: np.random.Generator) -> Decoded:
        noise = rng.standard_normal((count, len(batch.legs.knots), self.latent))
        return model(batch, batch.cells.value.new_tensor(noise), rng)

    def _loss(self, model: LatentModel, made: Assembled, rng: np.random.Generator) -> Tensor:
        decoded, cells = self._decode(model, made.batch, 1, rng), made.batch.cells
        weighted = cells._replace(weight=self._weights(cells, decoded))
        return per_cell(made.batch._replace(cells=weighted), decoded, -model.log_prob(cells, decoded)[0])

    def _weights(self, cells: Cells, decoded: Decoded) -> Tensor:
        return cells.weight * _emphasis(self.assemble, cells, decoded)

    def score(self, model: LatentModel) -> float | None:
        return self.validation.score(model) if self.validation.batches else None


class ElboObjective(VariationalObjective):
    """The paper's: the plain bound, with one state at the first row of each window."""

    trains = sampling.ReconstructionSampler
    checks = sampling.ExtrapolationSampler

    def _weights(self, cells: Cells, decoded: Decoded) -> Tensor:
        return cells.weight


@torch.no_grad()
def _emphasis(assemble: Assembler, cells: Cells, decoded: Decoded) -> Tensor:
    """Weights with mean 1 that grow with a cell's predicted spread in the user's units (Seitzer et al. 2022).

    A plain likelihood spends its effort on the cells that are already the easiest, and users feel the others.
    """
    table = cells.value.new_tensor([[c.scale * (c.link == "log"), c.discrete] for c in assemble.schema.channels])
    stretch, discrete = table.index_select(0, cells.channel).unbind(1)
    log_weight = stretch * (decoded.location[0].clamp(-3, 3) - stretch / 2)
    if assemble.hybrid:  # bare dynamics are learned best from the cells where the state is well known
        log_weight += 0.5 * decoded.scale[0].log()
    weight = log_weight.exp() * (1 - discrete)
    return weight * ((1 - discrete).sum() / (weight.sum() + 1e-12)) + discrete
