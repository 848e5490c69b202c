"""The candidates that are fitted at once, and the weights with which they are mixed.

Each is fitted twice. Its trial fit sees only the earlier rows, and is judged and calibrated on the held-out ones. The
model that is served is then fitted to all rows. Its weight has two parts, which see different faults. The evidence
sees a bend in the last readings, and the held-out loss sees a form that is wrong.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from latentdyn.models.base import Model
from latentdyn.models.mixed import mixed, pooled_cells
from latentdyn.models.select import Candidate, Result
from latentdyn.models.stacking import power_of_loss
from latentdyn.models.training import Training
from latentdyn.splits.held_out import HeldOut

Array = np.ndarray
EVIDENCE_SCALE = 6.0  # in nats; real noise is seldom as a model has it, so beyond this each further nat counts less
EVIDENCE_POWER = 3.0  # with which the weight falls beyond that
LEAST_MEMBER_WEIGHT = 0.03  # a lighter member would hardly move a 90% interval, and is left out


class AtOnce:
    """A kind of model that is fitted in one stage, as a `trial` and then as the `model` to be served.

    Attributes:
        name: What `summary` calls it.
        odds: Beforehand, against the structural model.
        cells: What the trial fit predicts of the held-out rows, if there are both.
        evidence: Its log evidence on all rows, less that of the structural model.
        remark: Why there is no `model`, if there is none.
    """

    name: str
    odds: float = 1.0
    trial: Model | None = None
    model: Model | None = None
    cells: HeldOut | None = None
    losses: Array | None = None
    evidence: float = 0.0
    remark: str = ""

    def __init__(self, training: Training, start: Model | None = None) -> None:
        """The fit goes on from the model `start`, if there is one."""
        self.training = training
        self.start = start

    def fit_trial(self) -> Model | None:
        """The model of the earlier rows, or None if they support none of this kind."""
        raise NotImplementedError

    def fit_all(self) -> Model | None:
        """The model of all rows, which may start from the trial fit; or None. This also sets the `evidence`."""
        raise NotImplementedError

    def calibrated(self, model: Any) -> Model:
        """Its `model`, with intervals that allow for what the trial fit missed."""
        raise NotImplementedError

    def leaves_only_noise(self) -> bool:
        """Whether the trial fit explains all of the held-out rows but the sensors' noise."""
        return False

    def fit(self) -> None:
        """Make both fits, and judge the first."""
        validation = self.training.forward
        self.trial = self.fit_trial()
        if self.trial is not None and validation.splits:
            self.cells = self.trial.held_out(validation)
            self.losses = validation.losses(self.cells)
        self.model = self.fit_all()


class Weighed(Candidate):
    """Some `options` as one candidate, which mixes them. In the race it is judged as that mixture."""

    def __init__(self, training: Training, options: Sequence[AtOnce]) -> None:
        super().__init__(training)
        self.options = options
        self.fitted = list[AtOnce]()
        self.weights = np.empty(0)
        self._cells: HeldOut | None = None

    @property
    def name(self) -> str:  # type: ignore[override]
        return (self._heaviest if self.fitted else self.options[0]).name

    @property
    def _heaviest(self) -> AtOnce:
        return self.fitted[int(self.weights.argmax())]

    def advance(self) -> None:
        for option in self.options:
            option.fit()
            if option.model is not None:
                fitted = [*self.fitted, option]
                weights = weights_of(fitted)
                self.fitted = fitted
                self.weights = weights
                self._cells = _cells_of(fitted, weights)
        self.finished = True

    def has_model(self) -> bool:
        return bool(self.fitted)

    def cells(self) -> HeldOut | None:
        return self._cells

    def leaves_only_noise(self) -> bool:
        return self._heaviest.leaves_only_noise()

    def remarks(self) -> dict[str, str]:
        return {option.name: option.remark for option in self.options if option.remark}

    def result(self) -> Result:
        kept = np.flatnonzero(self.weights)
        model = mixed([self.fitted[place].calibrated(self.fitted[place].model) for place in kept], self.weights[kept])
        rivals = {option.name: option.losses for option, weight in zip(self.fitted, self.weights) if weight < 1}
        return Result(model, self.cells() if self._heaviest.cells else None, rivals=rivals)


def _cells_of(options: Sequence[AtOnce], weights: Array) -> HeldOut | None:
    """What the mixture of the trial fits predicts of the held-out rows. If all of its own failed, another stands in."""
    judged = [(option.cells, weight) for option, weight in zip(options, weights) if option.cells]
    if not (mixture := [(cells, weight) for cells, weight in judged if weight]):
        return judged[0][0] if judged else None
    members, shares = zip(*mixture)
    return pooled_cells(members, [share / sum(shares) for share in shares])


def weights_of(options: Sequence[AtOnce]) -> Array:
    """The weight (options,) of each in the mixture.

    Let d be the nats by which its evidence trails the best, and n the independent forecasts that were held out. The
    weight is in proportion to (1 + d / 6)^(-3 / √n) / loss^(3 n - 2). So the evidence decides on a short record, and
    the held-out loss on a long one. One whose trial fit failed has the loss of the worst.
    """
    evidence = np.array([option.evidence for option in options])
    losses = np.array([np.nan if option.losses is None else option.losses.sum() for option in options])
    by_evidence = -EVIDENCE_POWER * np.log1p((evidence.max() - evidence) / EVIDENCE_SCALE)
    scores = np.log([option.odds for option in options])
    if np.isfinite(losses).any():
        validation = options[0].training.forward
        scores += by_evidence / np.sqrt(validation.stretches)
        scores -= power_of_loss(validation) * np.log(np.nan_to_num(losses, nan=np.nanmax(losses)) + 1e-12)
    else:
        scores += by_evidence
    weights = special.softmax(scores)
    weights[weights < LEAST_MEMBER_WEIGHT] = 0
    return weights / weights.sum()
