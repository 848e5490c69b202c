"""SOAP (Vyas et al. 2024): Adam in the eigenvectors of the covariances of each weight matrix's gradients."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM = 0.9  # Adam's first decay rate
MEMORY = 0.99  # Adam's second decay rate
COVARIANCE_MEMORY = 0.98  # the decay rate of the gradients' covariances, whose eigenvectors rotate the steps
EPSILON = 1e-8  # keeps a step finite where the gradient has vanished
FIRST_EPSILON = 2e-5  # The first few gradients leave most eigenvectors empty, and rounding must not move those.
REFRESH = 10  # steps between two estimates of the eigenvectors


class _Side:
    """The rows (`axis` 0) or the columns of a matrix: the `covariance` of their gradients, and its eigenvectors."""

    def __init__(self, weight: Tensor, axis: int) -> None:
        self.axis = axis
        size = weight.shape[axis]
        self.covariance = weight.new_zeros(size, size)
        self.basis = torch.eye(size, dtype=weight.dtype, device=weight.device)

    def observe(self, gradient: Tensor) -> None:
        rows = gradient.T if self.axis else gradient
        self.covariance.addmm_(rows, rows.T, beta=COVARIANCE_MEMORY)

    def into(self, matrix: Tensor) -> Tensor:
        return matrix @ self.basis if self.axis else self.basis.T @ matrix

    def out_of(self, matrix: Tensor) -> Tensor:
        return matrix @ self.basis.T if self.axis else self.basis @ matrix

    def refresh(self, mean: Tensor, square: Tensor) -> None:
        """Improve the basis by one orthogonal iteration, and carry Adam's two moments over to it."""
        pushed = self.covariance @ self.basis
        strength = (pushed * self.basis).sum(0)
        order = strength.argsort(descending=True, stable=True)
        # The shift keeps the directions in which no gradient has been seen, and which rounding would otherwise choose.
        pushed = pushed / (strength.max() + 1e-30) + 1e-6 * self.basis
        basis = torch.linalg.qr(pushed[:, order].cpu()).Q.to(pushed.device)
        turn = self.basis.T @ basis
        self.basis = basis.contiguous()
        mean.copy_(mean @ turn if self.axis else turn.T @ mean)
        square.copy_(square @ turn.square() if self.axis else turn.T.square() @ square)


class Soap:
    """Updates `weights`. Those with more than one axis also decay, by the share `decay` of the rate.

    A side of a matrix that is longer than `longest_side` keeps its own axes, because the cost grows with its cube.
    So do all other weights, and for them this is AdamW.
    """

    def __init__(self, weights: Sequence[Tensor], decay: float, longest_side: int) -> None:
        self.weights = list(weights)
        self.decay = decay
        self.count = 0
        self.sides = [
            [_Side(weight, axis) for axis in (0, 1) if weight.ndim == 2 and 1 < weight.shape[axis] <= longest_side]
            for weight in self.weights
        ]
        self.mean, self.square = ([torch.zeros_like(weight) for weight in self.weights] for _ in range(2))

    def tensors(self) -> dict[str, Tensor]:
        """The state, apart from the `count` of steps. To restore it, copy into these."""
        sides = [side for of_parameter in self.sides for side in of_parameter]
        parts = {"mean": self.mean, "square": self.square}
        parts |= {"covariance": [side.covariance for side in sides], "basis": [side.basis for side in sides]}
        return {f"{name}.{index}": tensor for name, tensors in parts.items() for index, tensor in enumerate(tensors)}

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rate: float) -> None:
        """One update, from a finite gradient for each weight."""
        turned = []
        for gradient, sides, mean, square in zip(gradients, self.sides, self.mean, self.square):
            for side in sides:
                side.observe(gradient)
                if self.count % REFRESH == 0 or self.count in (1, 2, 4):
                    side.refresh(mean, square)
            for side in sides:
                gradient = side.into(gradient)
            turned.append(gradient)
        self.count += 1
        torch._foreach_lerp_(self.mean, turned, 1 - MOMENTUM)
        torch._foreach_lerp_(self.square, torch._foreach_mul(turned, turned), 1 - MEMORY)
        correction = math.sqrt(1 - MEMORY**self.count)
        for weight, sides, mean, square in zip(self.weights, self.sides, self.mean, self.square):
            epsilon = max(EPSILON, FIRST_EPSILON / self.count**2) if sides else EPSILON
            change = mean / square.sqrt().add_(epsilon * correction)
            for side in sides:
                change = side.out_of(change)
            if weight.ndim > 1:
                weight.mul_(1 - rate * self.decay)
            weight.add_(change, alpha=-rate * correction / (1 - MOMENTUM**self.count))
