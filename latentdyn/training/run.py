"""The training of one module: optimiser, moving average, and the best state on validation data."""

import copy
import logging
import math
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from latentdyn.errors import SolverError
from latentdyn.training import distributed
from latentdyn.training.schedules import Schedule
from latentdyn.training.soap import Soap

logger = logging.getLogger("latentdyn")


PROGRESS = ("step", "best_score", "caution", "history", "cooling")  # what a checkpoint keeps of a run


class Objective(Protocol):
    def loss(self, module: Any, step: int, rng: np.random.Generator) -> Tensor:
        """The loss on one batch. All randomness comes from `step` and `rng`, so that a resumed run is exact."""

    def score(self, module: Any) -> float | None:
        """The validation score, lower is better; None without validation data, and the last state is kept."""


Goal = TypeVar("Goal", bound=Objective)


class Run(Generic[Goal]):
    """Trains a copy of `module`, which itself always holds the best state so far.

    `kept` is whatever the objective remembers between its scores. A checkpoint holds that too.
    """

    def __init__(
        self,
        module: nn.Module,
        objective: Goal,
        schedule: Schedule,
        seed: tuple[int, ...],
        kept: nn.Module | None = None,
    ) -> None:
        self.best: Any = module.eval()
        self.kept = kept or nn.Module()
        self.objective = objective
        self.schedule = schedule
        self.seed = seed
        self.live = copy.deepcopy(module).train()
        self.average = copy.deepcopy(module)
        self.weights: list[Tensor] = [p for p in self.live.parameters() if p.requires_grad]
        self.averages: list[Tensor] = [p for p in self.average.parameters() if p.requires_grad]
        self.optimizer = self._new_optimizer()
        self.step = 0
        self.best_score = math.inf
        self.caution = 1.0
        self.history: list[dict[str, float]] = []
        self.losses: list[Tensor] = []
        self.failure: SolverError | None = None
        self.first_state = copy.deepcopy(module.state_dict())
        self.cooling: list[int] | None = None  # the first and the last step of an early ending

    @property
    def finished(self) -> bool:
        """Whether the run has taken all its steps, or has ended early."""
        return self.step >= (self.cooling[1] if self.cooling else self.schedule.steps)

    @property
    def has_result(self) -> bool:
        """Whether `best` has been trained, or at least validated."""
        return self.step > 0 or math.isfinite(self.best_score)

    def next_stop(self) -> int:
        """The step after which to validate next."""
        if self.cooling:
            return self.cooling[1]
        return next((stop for stop in self.schedule.stops() if stop > self.step), self.schedule.steps)

    def _new_optimizer(self) -> Soap:
        return Soap(self.weights, self.schedule.weight_decay, self.schedule.longest_side)

    def _rate(self) -> float:
        left = 1.0 if self.cooling is None else (self.cooling[1] - self.step) / (self.cooling[1] - self.cooling[0])
        return self.caution * left * self.schedule.rate_at(self.step)

    def score_start(self) -> None:
        """Let the state before any training compete too, so that training cannot make things worse."""
        score = self._score()
        self.best_score = score if score is not None and math.isfinite(score) else math.inf

    def take_step(self) -> None:
        """One update. A step whose solve fails or whose gradient is not finite changes nothing."""
        rng = np.random.default_rng([*self.seed, distributed.rank(), self.step])
        self.live.zero_grad()
        try:
            with torch.enable_grad():
                loss = self.objective.loss(self.live, self.step, rng)
                loss.backward()
        except SolverError as error:
            self.failure, loss = error, self.weights[0].new_full((), math.nan)
        for weight in self.weights:
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        loss = loss.detach().clone()
        distributed.average([loss, *gradients])
        norm = nn.utils.clip_grad_norm_(self.weights, 1.0, foreach=True)
        diverged = ~(norm + loss).isfinite()
        if not diverged:
            self.optimizer.step(gradients, self._rate())
        self.step += 1
        with torch.no_grad():
            torch._foreach_lerp_(self.averages, self.weights, max(0.01, 10 / (self.step + 9)))
        self.losses.append(loss.masked_fill(diverged, math.nan))

    def check(self) -> None:
        """Validate the average and keep it if it is the best. Roll back if training has diverged."""
        losses = torch.stack(self.losses) if self.losses else torch.zeros(1)
        for mine, theirs in zip(self.average.buffers(), self.live.buffers()):
            mine.copy_(theirs)
        score = self._score()
        self.losses = []
        stuck = bool(losses.isnan().all())
        loss = float(losses.nanmean())
        self.history.append({"step": self.step, "loss": loss, "validation": math.nan if score is None else score})
        if not stuck and (score is None or score < self.best_score):
            self.best.load_state_dict(self.average.state_dict())
            self.best_score = self.best_score if score is None else score
        elif stuck or not math.isfinite(score or 0):
            self._roll_back(stuck)

    def scores(self) -> dict[int, float]:
        """The validation scores by step."""
        return {int(row["step"]): row["validation"] for row in self.history}

    def _score(self) -> float | None:
        try:
            with torch.no_grad():
                score = self.objective.score(self.average)
        except SolverError as error:
            self.failure = error
            score = math.nan
        scores = [other for other in distributed.gather(score) if other is not None]
        return float(np.mean(scores)) if scores else None

    def _roll_back(self, stuck: bool) -> None:
        if stuck and all(math.isnan(row["loss"]) for row in self.history):
            raise self.failure or SolverError(
                "no training step gave a finite loss; look for extreme values in the data, and check any "
                "part of your own for NaN, blow-up or stiffness"
            )
        logger.info("training diverged by step %d; back to the best state at half the rate", self.step)
        self.caution /= 2
        self.optimizer = self._new_optimizer()
        for module in (self.live, self.average):
            module.load_state_dict(self.best.state_dict())

    def _modules(self) -> nn.Module:
        return nn.ModuleDict({"best": self.best, "live": self.live, "average": self.average, "kept": self.kept})

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """All that a resumed run needs, as a document and tensors."""
        tensors = {f"optimizer.{name}": tensor for name, tensor in self.optimizer.tensors().items()}
        document = {name: getattr(self, name) for name in PROGRESS}
        return document | {"updates": self.optimizer.count}, {**self._modules().state_dict(), **tensors}

    def restore(self, document: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        """The inverse of `snapshot`."""
        vars(self).update({name: document[name] for name in PROGRESS})
        self._modules().load_state_dict({k: t for k, t in tensors.items() if not k.startswith("optimizer.")})
        self.optimizer.count = document["updates"]
        for name, tensor in self.optimizer.tensors().items():
            tensor.copy_(tensors[f"optimizer.{name}"])
