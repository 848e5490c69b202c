"""`CNF`."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import DensityMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data
from torch import Tensor, nn

from latentdyn.api.base import check_count
from latentdyn.errors import DataError, warn
from latentdyn.nn.flows import ContinuousFlow, standard_normal_log_density
from latentdyn.nn.traces import AutogradTrace, MLPField, PlanarField
from latentdyn.paper import features
from latentdyn.paper.density import Divergence, MaximumLikelihood
from latentdyn.paper.single import ModuleEstimator
from latentdyn.solve import Solver
from latentdyn.training.run import Run
from latentdyn.training.schedules import Schedule

FIELDS = {"mlp": MLPField, "planar": PlanarField}
MOST_STAGES = 64  # that a user may ask for
MOST_SAMPLED_VALUES = 50_000_000  # in one call, which bounds the memory


@dataclass(kw_only=True, repr=False, eq=False)
class CNF(OneToOneFeatureMixin, TransformerMixin, DensityMixin, ModuleEstimator):
    """Density estimation with a continuous normalizing flow (Chen et al. 2018, section 4).

    Args:
        field: "mlp", "planar", or your own module `field(t, points[, context])` on standardised points.
            Its trace is taken by autograd, unless you wrap it in `nn.HutchinsonTrace`.
        width: Hidden units of a built-in field; by default 64, or four per feature if that is more.
        stages: Fields in a row, each with its own weights.
        kinetic: Weight of the penalty on speed, which straightens paths. It never enters a density.
        solver: By default rk4: coarse in training, and for results as fine as the fitted flow needs.
    """

    field: str | nn.Module = "mlp"
    width: int | None = None
    stages: int = 3
    kinetic: float = 0.05
    solver: Solver | None = None

    def fit(self, X: Any, y: None = None, *, context: Any = None) -> Self:
        """Fit the density of rows `X` (n, features), given `context` (n, context features) if any."""
        self._check_settings()
        X = validate_data(self, X, dtype=np.float64, ensure_min_samples=2, reset=not self._continuing)
        if (constant := np.flatnonzero(np.ptp(X, axis=0) == 0)).size:
            name = getattr(self, "feature_names_in_", range(X.shape[1]))[constant[0]]
            raise DataError(f"column {name!r} is constant, so it has no density; leave it out")
        if not self._continuing:
            joint = np.hstack([X, _context(context, len(X))])
            self._centre, self._scale = features.standardisation(joint, (0,))
            self._width = self.width or max(64, 4 * X.shape[1])
        module = self.module_ if self._continuing else self._fresh_module()
        rows = np.random.default_rng(self.seed).permutation(self._standardised(X, context))
        table = features.tensor_for(module, rows)
        held = min(len(rows) // 10, 1000)
        steps = self.steps or int(np.clip(1.5 * len(X), 300, 3000))
        referee = self.solver or Solver("rk4", step=1 / 8)
        objective = MaximumLikelihood(table[held:], table[:held], self.kinetic, 1.5 / len(X) ** 0.5, steps, referee)
        self._fit(module, objective, steps, rows)
        return self

    def fit_density(self, log_density: Callable[[Tensor], Tensor], features: int) -> Self:
        """Fit to an unnormalised density by minimising KL(flow || target).

        `log_density` maps a tensor (n, features) to (n,), and its mass should lie within about ±5.
        """
        self._check_settings()
        check_count("features", features)
        if not self._continuing:
            self.n_features_in_, self._width = features, self.width or 64
            self._centre = np.zeros(features)
            self._scale = np.ones(features)
        steps = self.steps or 1500
        module = self.module_ if self._continuing else self._fresh_module()
        self._fit(module, Divergence(log_density, self.kinetic, steps), steps, np.zeros(features))
        return self

    def _fit(
        self, module: ContinuousFlow, objective: MaximumLikelihood | Divergence, steps: int, data: np.ndarray
    ) -> None:
        module.solver = self.solver or Solver("rk4", step=1 / 4)  # a flow learns to cheat a coarser one
        self._train(Run(module, objective, Schedule(steps, rate=5e-3, checks=20), (self.seed,)), data)
        self._step = _fine_enough_step(copy.deepcopy(module).double(), len(self._centre))

    def score_samples(self, X: Any, *, context: Any = None) -> np.ndarray:
        """The log density (n,) of each row, in the data's own units."""
        base, log_determinant = self._move("to_base", self._standardised(self._checked(X), context))
        log_scale = np.log(self._scale[: self.n_features_in_]).sum()
        return standard_normal_log_density(torch.from_numpy(base)).numpy() + log_determinant - log_scale

    def score(self, X: Any, y: None = None, *, context: Any = None) -> float:
        """The mean log density of the rows."""
        return float(self.score_samples(X, context=context).mean())

    def transform(self, X: Any, *, context: Any = None) -> np.ndarray:
        """Rows to their standard normal counterparts."""
        return self._move("to_base", self._standardised(self._checked(X), context))[0]

    def fit_transform(self, X: Any, y: None = None, *, context: Any = None) -> np.ndarray:
        """`fit`, then `transform`."""
        return self.fit(X, context=context).transform(X, context=context)

    def inverse_transform(self, X: Any, *, context: Any = None) -> np.ndarray:
        """Standard normal rows to the data's own units."""
        check_is_fitted(self)
        base = check_array(X, dtype=np.float64)
        size = self.n_features_in_
        if base.shape[1] != size:
            raise DataError(f"X must have the fitted {size} columns, got {base.shape[1]}")
        rows = np.hstack([base, self._standardised(base, context)[:, size:]])
        return self._move("from_base", rows)[0] * self._scale[:size] + self._centre[:size]

    def sample(self, n: int = 1, *, context: Any = None, seed: int | None = None) -> np.ndarray:
        """`n` new rows. `context` is one row for all, or one each; `seed` defaults to the model's."""
        check_is_fitted(self)
        check_count("n", n)
        if n * len(self._centre) > MOST_SAMPLED_VALUES:
            raise DataError(
                f"{n:,} samples would hold over {MOST_SAMPLED_VALUES:,} values; draw them in parts, with other seeds"
            )
        noise = np.random.default_rng(self.seed if seed is None else seed).standard_normal((n, self.n_features_in_))
        return self.inverse_transform(noise, context=context)

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False)

    def _standardised(self, X: np.ndarray, context: Any) -> np.ndarray:
        extra = _context(context, len(X))
        wanted = len(self._centre) - self.n_features_in_
        if extra.shape[1] != wanted:
            raise DataError(f"the model was fitted with {wanted} context columns, and got {extra.shape[1]}")
        return (np.hstack([X, extra]) - self._centre) / self._scale

    def _move(self, direction: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        flow = copy.deepcopy(self.module_).double()
        size = self.n_features_in_
        flow.solver = self.solver or Solver("rk4", step=self._step)
        points = np.empty((len(rows), size))
        log_determinants = np.empty(len(rows))
        for part in features.chunks(len(rows), 2048):
            with torch.no_grad():
                given = features.tensor_for(flow, rows[part])
                moved = getattr(flow, direction)(given[:, :size], given[:, size:])
            points[part], log_determinants[part] = moved.points.cpu().numpy(), moved.log_determinant.cpu().numpy()
        return points, log_determinants

    def _check_settings(self) -> None:
        super()._check_settings()
        check_count("width", self.width)
        check_count("stages", self.stages)
        if self.stages > MOST_STAGES or self.kinetic < 0:
            raise DataError(f"stages must be at most {MOST_STAGES}, and kinetic not negative")
        if not isinstance(self.field, nn.Module) and self.field not in FIELDS:
            raise DataError(f"field must be 'mlp', 'planar' or a torch module, got {self.field!r}")

    def _build(self) -> nn.Module:
        size = self.n_features_in_
        if isinstance(self.field, str):
            fields = [FIELDS[self.field](size, self._width, len(self._centre) - size) for _ in range(self.stages)]
        else:
            traced = isinstance(self.field, AutogradTrace | MLPField | PlanarField)
            fields = [copy.deepcopy(self.field if traced else AutogradTrace(self.field)) for _ in range(self.stages)]
        return ContinuousFlow(size, fields)

    def _describe(self) -> dict[str, Any]:
        return {**features.describe_columns(self), "width": self._width, "step": self._step}

    def _adopt(self, state: dict[str, Any]) -> None:
        features.restore_columns(self, state)
        self._width = state["width"]
        self._step = state["step"]


def _context(context: Any, rows: int) -> np.ndarray:
    """One row per point. A 1-D context is a column if it has one entry per point, and otherwise a shared row."""
    if context is None:
        return np.empty((rows, 0))
    table = check_array(np.atleast_1d(context), dtype=np.float64, ensure_2d=False, input_name="context")
    table = table.reshape(rows if len(table) == rows else 1, -1) if table.ndim == 1 else table
    if len(table) not in (1, rows):
        raise DataError(f"context must have 1 or {rows} rows, got {len(table)}")
    return np.broadcast_to(table, (rows, table.shape[1]))


@torch.no_grad()
def _fine_enough_step(flow: ContinuousFlow, columns: int) -> float:
    """Halve the step until log densities move by under 1e-3. A fixed step keeps rows independent."""
    rows = features.tensor_for(flow, np.random.default_rng(0).standard_normal((256, columns)))
    previous = None
    for step in 0.5 ** np.arange(1, 8):
        flow.solver = Solver("rk4", step=float(step))
        current = flow.from_base(rows[:, : flow.features], rows[:, flow.features :]).log_determinant
        if previous is not None and (current - previous).abs().mean() < 1e-3:
            return float(step)
        previous = current
    warn("the fitted flow is too sharp to solve accurately; raise kinetic=, or add noise to discrete columns")
    return float(step)
