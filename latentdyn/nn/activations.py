"""tanh by way of the sigmoid, which torch's CPU builds compute several times faster."""

from torch import Tensor, nn


def tanh(values: Tensor) -> Tensor:
    return (values + values).sigmoid_().mul(2).sub_(1)


class Tanh(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        """From `values` (...) to the same shape."""
        return tanh(values)
