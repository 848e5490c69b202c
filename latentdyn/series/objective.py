"""What one member of the ensemble is trained on."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from latentdyn.nn.latent import Decoded, LatentModel
from latentdyn.series.cuts.batches import Assembled, cell_weights
from latentdyn.series.cuts.event_times import with_exact_times
from latentdyn.series.cuts.sampling import Sampler
from latentdyn.series.validation import Validation
from latentdyn.solve import Evaluations

Loss = Callable[[LatentModel, Assembled, np.random.Generator], Tensor]


@dataclass(frozen=True)
class Objective:
    """A variant's `batch_loss` on random cuts, and the score on held-out ones. It counts the `evaluations`."""

    sample: Sampler
    batch_loss: Loss
    validation: Validation
    evaluations: Evaluations = field(default_factory=Evaluations)

    def loss(self, member: LatentModel, step: int, rng: np.random.Generator) -> Tensor:
        """The loss on a new cut."""
        cut, assemble = self.sample(rng), self.validation.assemble
        if not len(cut.point):
            return 0 * member.likelihood.log_degrees.sum()
        if width := assemble.schema.bin_width:
            cut = with_exact_times(cut, assemble.panel, width / assemble.schema.plan.unit, rng)
        assembled = assemble(cut)
        batch = assembled.batch._replace(legs=assembled.batch.legs._replace(evaluations=self.evaluations))
        return self.batch_loss(member, assembled._replace(batch=batch), rng)

    def score(self, member: LatentModel) -> float | None:
        """The validation score, if there are held-out cells."""
        return self.validation.score(member) if self.validation.batches else None


def decode(member: LatentModel, assembled: Assembled, count: int, rng: np.random.Generator) -> Decoded:
    """The member's answer for `count` new draws of each leg's state."""
    size = member.posterior.head.linear.out_features // 2
    return member(assembled.batch, assembled.tensor(rng.standard_normal((count, len(assembled.route.kind), size))), rng)


def log_probs(member: LatentModel, assembled: Assembled, decoded: Decoded) -> Tensor:
    """The log density (draws, cells) of each reading under its mixture."""
    each = member.likelihood(assembled.observed(), assembled.batch.cells.channel, decoded.location, decoded.scale)
    return (each + decoded.log_weight).logsumexp(1)


def bound(assembled: Assembled, decoded: Decoded, losses: Tensor, emphasis: Tensor | float = 1.0) -> Tensor:
    """The weighted mean of the cells' `losses`, with the KL terms: for log losses, the negative variational bound."""
    weight = assembled.tensor(cell_weights(assembled.cut)) * emphasis
    return (decoded.divergence @ assembled.batch.legs.weight + losses @ weight) / weight.sum()


@torch.no_grad()
def emphasis(member: LatentModel, assembled: Assembled, decoded: Decoded) -> Tensor:
    """Weights with mean 1 that grow with a cell's predicted spread in the user's units (Seitzer et al. 2022).

    A plain likelihood spends its effort on the cells that are already the easiest, and users feel the others.
    """
    table = np.array([[own.emphasis or 0.0, own.emphasis is not None] for own in member.likelihood.channels], float)
    stretch, weighted = assembled.tensor(table[assembled.cut.channel]).unbind(1)
    log_weight = stretch * (decoded.centre()[0].clamp(-3, 3) - stretch / 2)
    if assembled.batch.cells.baseline is not None:  # Bare dynamics are learned best where the state is well known.
        log_weight += 0.5 * (decoded.log_weight.exp() * decoded.scale)[0].sum(0).log()
    weight = log_weight.exp() * weighted
    return weight * (weighted.sum() / (weight.sum() + 1e-12)) + 1 - weighted
