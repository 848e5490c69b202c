"""Objectives for flows: the likelihood of data, and the divergence from an unnormalised density."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentdyn.nn.flows import ContinuousFlow, standard_normal_log_density
from latentdyn.solve import Solver

POINTS_PER_STEP = 256  # of training


def _probe(points: Tensor, rng: np.random.Generator) -> Tensor:
    return points.new_tensor(2 * rng.integers(0, 2, tuple(points.shape)) - 1)


@dataclass(frozen=True)
class MaximumLikelihood:
    """The likelihood of rows [point, context], blurred by noise that fades over `steps`.

    Validation uses the finer `referee`, so a flow cannot score by exploiting a coarse solver's error.
    """

    train: Tensor
    held_out: Tensor
    kinetic: float
    blur: float
    steps: int
    referee: Solver

    def loss(self, flow: ContinuousFlow, step: int, rng: np.random.Generator) -> Tensor:
        rows = self.train[
            torch.as_tensor(rng.integers(len(self.train), size=POINTS_PER_STEP), device=self.train.device)
        ]
        points = rows[:, : flow.features]
        context = rows[:, flow.features :]
        noise = points.new_tensor(rng.standard_normal(tuple(points.shape)))
        moved = flow.to_base(points + self.blur * (1 - 0.7 * step / self.steps) * noise, context, _probe(points, rng))
        log_density = standard_normal_log_density(moved.points) + moved.log_determinant
        return (self.kinetic * flow.features * moved.kinetic - log_density).mean()

    def score(self, flow: ContinuousFlow) -> float | None:
        if not len(self.held_out):
            return None
        flow.solver = self.referee
        moved = flow.to_base(self.held_out[:, : flow.features], self.held_out[:, flow.features :])
        return -float((standard_normal_log_density(moved.points) + moved.log_determinant).mean())


@dataclass(frozen=True)
class Divergence:
    """KL(q || p) up to p's constant. p is tempered at first, so that q finds all of its modes."""

    log_density: Callable[[Tensor], Tensor]
    kinetic: float
    steps: int

    def _terms(self, flow: Any, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
        noise = next(flow.parameters()).new_tensor(rng.standard_normal((count, flow.features)))
        moved = flow.from_base(noise, None, _probe(noise, rng))
        target = self.log_density(moved.points)
        if not isinstance(target, Tensor) or target.shape != (count,):
            raise ValueError(f"log_density must map a tensor (n, {flow.features}) to a tensor (n,)")
        return standard_normal_log_density(noise) - moved.log_determinant, target, moved.kinetic

    def loss(self, flow: Any, step: int, rng: np.random.Generator) -> Tensor:
        log_flow, target, kinetic = self._terms(flow, POINTS_PER_STEP, rng)
        return (log_flow - min(1.0, 0.1 + 3 * step / self.steps) * target + self.kinetic * kinetic).mean()

    def score(self, flow: Any) -> float:
        log_flow, target, _ = self._terms(flow, 4096, np.random.default_rng(0))
        return float((log_flow - target).mean())
