"""`MemberObjective`: what one member of the ensemble is trained on and judged by."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from latentdyn.nn.latent import LatentModel
from latentdyn.series.cuts.batches import Assembled, Assembler
from latentdyn.series.cuts.event_times import with_exact_times
from latentdyn.series.cuts.sampling import Sampler
from latentdyn.series.ensemble import BackgroundAlone, Ensemble
from latentdyn.series.validation import Validation
from latentdyn.solve import Evaluations
from latentdyn.training import distributed

Loss = Callable[[LatentModel, Assembled, np.random.Generator], Tensor]


@dataclass(frozen=True)
class MemberObjective:
    """A variant's `batch_loss` on random cuts, and the score on held-out ones. It counts the `evaluations`.

    `predictor` is the ensemble of this member alone, with only a few latent draws.
    """

    predictor: Ensemble
    assemble: Assembler
    sample: Sampler
    batch_loss: Loss
    validation: Validation
    evaluations: Evaluations = field(default_factory=Evaluations)

    def loss(self, member: LatentModel, step: int, rng: np.random.Generator) -> Tensor:
        """The loss on a new cut."""
        cut, schema = self.sample.at_step(step)(rng), self.predictor.schema
        if not len(cut.point):
            return member.likelihood.log_degrees[:0].sum()
        if schema.bin_width:
            cut = with_exact_times(cut, self.assemble.panel, schema.bin_width / schema.plan.unit, rng)
        assembled = self.assemble(cut)
        batch = assembled.batch._replace(legs=assembled.batch.legs._replace(evaluations=self.evaluations))
        return self.batch_loss(member, assembled._replace(batch=batch), rng)

    def score(self, member: LatentModel) -> float | None:
        """The validation score, if there are held-out cells."""
        if not self.validation.batches:
            return None
        return self.validation.score(dataclasses.replace(self.predictor, members=[member]))

    def background_score(self) -> float:
        """The validation score of the background process alone, over all ranks; infinite without held-out cells."""
        score = self.validation.score(BackgroundAlone.of(self.predictor)) if self.validation.batches else math.inf
        return float(np.mean(distributed.gather(score)))
