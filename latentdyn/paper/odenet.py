"""`ODENetClassifier`."""

import copy
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from latentdyn.api.base import check_count
from latentdyn.errors import DataError
from latentdyn.nn.odeblock import ConvField, DenseField, ODEBlock, image_network
from latentdyn.paper import features
from latentdyn.paper.single import ModuleEstimator
from latentdyn.solve import Solver
from latentdyn.training.run import Run
from latentdyn.training.schedules import Schedule

EXAMPLES_PER_STEP = 64  # of training
WILDEST_TRAINING_VALUE = 30.0  # in standard deviations; a training value beyond it is an entry error


@dataclass(kw_only=True, repr=False, eq=False)
class ODENetClassifier(ClassifierMixin, ModuleEstimator):
    """A classifier whose hidden layers are one ODE (Chen et al. 2018, section 3).

    `X` is rows (n, features) or images (n, channels, height, width), and `y` any labels.

    Args:
        width: Size of the ODE's state: units for rows, channels for images.
        solver: By default two rk4 steps with backpropagation. The paper's ODE-Net is
            `Solver(rtol=1e-3, atol=1e-3, adjoint=True)`. It may be changed after fitting.
        jitter: Strength of the random shifts, turns and zooms of training images. 1 is up to 7% of the
            size, 10 degrees and 10%; use 0 where position carries meaning.

    Attributes:
        classes_: The labels, in the order of `predict_proba`.
    """

    width: int = 64
    solver: Solver | None = None
    jitter: float = 1.0

    def fit(self, X: Any, y: Any) -> Self:
        """Train on features `X` and labels `y`."""
        self._check_settings()
        check_count("width", self.width)
        X, y = validate_data(self, X, y, allow_nd=True, dtype=[np.float32, np.float64], reset=not self._continuing)
        check_classification_targets(y)
        if X.ndim not in (2, 4):
            raise DataError(
                f"X must be rows (n, features) or images (n, channels, height, width), got shape {X.shape}; "
                "for grey images use X[:, None]"
            )
        if not self._continuing:
            if len(np.unique(y)) < 2:
                raise DataError("y holds only one class; a classifier needs examples of at least two")
            self.classes_ = np.unique(y)
            self._shape = X.shape[1:]
            self._centre, self._scale = (
                features.robust_standardisation(X) if X.ndim == 2 else features.standardisation(X, (0, 2, 3))
            )
        if not np.isin(y, self.classes_).all():
            raise DataError(f"y has labels outside the fitted {self.classes_.tolist()}; fit a new model")
        module = self._with_solver(self.module_ if self._continuing else self._fresh_module())
        inputs = features.tensor_for(
            module, self._standardised(X).clip(-WILDEST_TRAINING_VALUE, WILDEST_TRAINING_VALUE)
        )
        labels = torch.tensor(np.searchsorted(self.classes_, y), device=inputs.device)
        objective = _Classification(inputs, labels, self.jitter if X.ndim == 4 else 0.0, self.seed)
        steps = self.steps or max(300 if X.ndim == 2 else 600, math.ceil(12 * len(X) / EXAMPLES_PER_STEP))
        schedule = Schedule(steps, rate=4e-3, weight_decay=0.05, warmup=0.15, checks=24)
        self._train(Run(module, objective, schedule, (self.seed,)), X, labels.cpu().numpy())
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities (n, classes), in the order of `classes_`."""
        check_is_fitted(self)
        X = self._standardised(validate_data(self, X, allow_nd=True, dtype=[np.float32, np.float64], reset=False))
        module = self._with_solver(self.module_)
        if X.ndim == 2:  # rows are cheap, and in float64 a row's result does not depend on its neighbours
            module = copy.deepcopy(module).double()
        with torch.no_grad():
            logits = [module(features.tensor_for(module, X[part])) for part in features.chunks(len(X), 256)]
        return torch.cat(logits).double().softmax(1).cpu().numpy()

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each example."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def _standardised(self, X: np.ndarray) -> np.ndarray:
        if X.shape[1:] != self._shape:
            raise DataError(f"each example must have the fitted shape {self._shape}, got {X.shape[1:]}")
        return (X - self._centre) / self._scale

    def _with_solver(self, module: nn.Module) -> nn.Module:
        for block in module.modules():
            if isinstance(block, ODEBlock):
                block.solver = self.solver or Solver("rk4", step=0.5)
        return module

    def _build(self) -> nn.Module:
        width = self.width
        classes = len(self.classes_)
        if len(self._shape) == 1:
            block = ODEBlock(DenseField(width, width))
            return nn.Sequential(nn.Linear(self._shape[0], width), block, nn.Linear(width, classes))
        halvings = int(np.searchsorted([10, 20], min(self._shape[1:]), "right"))
        return image_network(self._shape[0], width, ODEBlock(ConvField(width)), classes, halvings)

    def _describe(self) -> dict[str, Any]:
        plain = self.classes_.dtype.kind in "biufUO"
        labels = self.classes_.tolist() if plain else self.classes_.astype(str).tolist()
        return {
            **features.describe_columns(self),
            "shape": self._shape,
            "classes": labels,
            "kind": self.classes_.dtype.str,
        }

    def _adopt(self, state: dict[str, Any]) -> None:
        features.restore_columns(self, state)
        kind = np.dtype(state["kind"])
        self._shape = tuple(state["shape"])
        self.classes_ = np.array(state["classes"], kind.kind if kind.kind in "US" else kind)


@dataclass(frozen=True)
class _Classification:
    inputs: Tensor
    labels: Tensor
    jitter: float
    seed: int

    def loss(self, module: nn.Module, step: int, rng: np.random.Generator) -> Tensor:
        rows = torch.as_tensor(self._rows(step), device=self.inputs.device)
        inputs = _jittered(self.inputs[rows], self.jitter, rng) if self.jitter else self.inputs[rows]
        smoothing = 0.05 if inputs.ndim == 4 else 0.0
        return nn.functional.cross_entropy(module(inputs), self.labels[rows], label_smoothing=smoothing)

    def _rows(self, step: int) -> np.ndarray:
        """Each pass visits every row once, by a stride that shares no factor with the number of rows."""
        count = len(self.labels)
        size = min(EXAMPLES_PER_STEP, count)
        strides = np.random.default_rng([self.seed, step * size // count]).integers(1, 2**20, 64)
        stride = next((int(s) for s in strides if math.gcd(s, count) == 1), 1)
        return (step * size + np.arange(size)) * stride % count

    def score(self, module: nn.Module) -> None:
        return None


def _jittered(images: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    turn, zoom_x, zoom_y, right, down = strength * rng.uniform(-1, 1, (5, len(images)))
    cos = np.cos(0.17 * turn)
    sin = np.sin(0.17 * turn)
    wide = 1 + 0.1 * zoom_x
    tall = 1 + 0.1 * zoom_y
    maps = np.array([[wide * cos, -wide * sin, 0.14 * right], [tall * sin, tall * cos, 0.14 * down]])
    grid = nn.functional.affine_grid(images.new_tensor(maps).permute(2, 0, 1), list(images.shape), False)
    return nn.functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
