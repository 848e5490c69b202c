"""Log densities as plain functions of tensors that broadcast against each other."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from latentdyn.noise_limits import LOG_RATE_RANGE


class Parameters(NamedTuple):
    """What a model says of some cells: `location` and `scale` are (..., cells), and the rest (cells,).

    `degrees` is a Student-t's. For counts the log rate is `base + stretch * location`.
    """

    location: Tensor
    scale: Tensor
    degrees: Tensor
    base: Tensor
    stretch: Tensor

    def log_rate(self) -> Tensor:
        """The log rate (..., cells) per unit of exposure."""
        return self.base + (self.stretch * self.location).clamp(*LOG_RATE_RANGE)


def gaussian(offset: Tensor, variance: Tensor) -> Tensor:
    """The log density of an `offset` from the mean."""
    return -0.5 * (offset.square() / variance + (2 * math.pi * variance).log())


def student(offset: Tensor, variance: Tensor, degrees: Tensor) -> Tensor:
    """The log density of an `offset` from the location, where `variance` is the square of the scale."""
    constant = torch.lgamma((degrees + 1) / 2) - torch.lgamma(degrees / 2) - 0.5 * (math.pi * degrees).log()
    return constant - 0.5 * (variance.log() + (degrees + 1) * torch.log1p(offset.square() / (variance * degrees)))


def student_as_normal(value: Tensor, degrees: Tensor) -> Tensor:
    """The normal score with about the same tail as a standard Student-t's `value`, by Wallace's approximation.

    torch has no distribution function for the Student-t.
    """
    ratio = value.square() / degrees + 1e-12
    return value * (torch.log1p(ratio) / ratio).sqrt() * (8 * degrees + 1) / (8 * degrees + 3)


def poisson(count: Tensor, log_mean: Tensor) -> Tensor:
    """The log chance of a `count`. Its terms nearly cancel for large counts, so it is summed in float64."""
    precise = log_mean.double()
    count = count.double()
    return (count * precise - precise.exp() - torch.lgamma(count + 1)).to(log_mean.dtype)


def negative_binomial(count: Tensor, log_mean: Tensor, variation: Tensor) -> Tensor:
    """The log chance of a Poisson `count` whose gamma-distributed mean has this coefficient of `variation`."""
    shape = 1 / (variation.square().double() + 1e-8)
    counts = torch.distributions.NegativeBinomial(shape, logits=log_mean - shape.log(), validate_args=False)
    return counts.log_prob(count.double()).to(log_mean.dtype)


def point_process(events: Tensor, log_rate: Tensor, quadrature: Tensor) -> Tensor:
    """Terms that sum to Σ log λ(tᵢ) - ∫ λ dt, over cells at the `events` and cells with a `quadrature` weight."""
    return events * log_rate - quadrature * log_rate.exp()
