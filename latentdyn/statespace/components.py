"""A stationary Gaussian process of a few channels, as a sum of named components and white noise."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from latentdyn.statespace.gradient import Gradient
from latentdyn.statespace.model import StateSpace

Array = np.ndarray
COMPONENT_KINDS = ("rough", "smooth", "cycle")


@dataclass(frozen=True, eq=False)
class Component:
    """One term of the process. Its covariance between channels, a lag τ apart, is `covariance` times:

    - "rough": exp(-τ / time), an Ornstein-Uhlenbeck process.
    - "smooth": (1 + r) exp(-r) with r = √3 τ / time, a Matérn 3/2 process: a level whose slope is damped.
    - "cycle": exp(-τ / time) cos(2π τ / period), a wave whose size and phase drift.

    Attributes:
        covariance: (channels, channels).
        jumps: Whether a sudden jump of a channel may be put down to this component.
    """

    name: str
    kind: str
    time: float
    covariance: Array
    period: float = math.inf
    jumps: bool = False

    def decay(self) -> Array:
        """The part of the generator F that is proportional to 1 / `time`: (1, 1) if rough, and else (2, 2)."""
        if self.kind == "smooth":
            return np.array([[0, 1], [-1, -2]]) * (math.sqrt(3) / self.time)
        return -np.eye(1 if self.kind == "rough" else 2) / self.time

    def rotation(self) -> Array:
        """The part of F that is proportional to 1 / `period`."""
        return np.zeros((1, 1)) if self.kind == "rough" else np.array([[0, 1], [-1, 0]]) * (2 * math.pi / self.period)

    def correlation(self, lag: Array) -> Array:
        """The component's autocorrelation at lags that are not negative."""
        if self.kind == "smooth":
            return (1 + math.sqrt(3) * lag / self.time) * np.exp(-math.sqrt(3) * lag / self.time)
        return np.exp(-lag / self.time) * (np.cos(2 * math.pi * lag / self.period) if self.kind == "cycle" else 1)

    def unforeseen(self, lead: float) -> float:
        """The share of its variance that the component gains within a `lead`, from a known state."""
        if self.kind != "smooth":
            return -math.expm1(-2 * lead / self.time)
        return float(special.gammainc(3, 2 * math.sqrt(3) * lead / self.time))


class ComponentGradient(NamedTuple):
    """Derivatives in a component's `covariance` (channels, channels), and in the logs of its `time` and `period`."""

    covariance: Array
    time: float
    period: float


class _Place(NamedTuple):
    """A component's `block` of F, the `sides` of it that it takes, and its `states` (sides, channels)."""

    block: int
    sides: slice
    states: Array


@dataclass(frozen=True, eq=False)
class Process:
    """`noise` (channels,) holds the variances of the white noise, and `outlier` is as in `StateSpace`."""

    components: tuple[Component, ...]
    noise: Array
    outlier: float = 5.0

    def __post_init__(self) -> None:
        """The shapes are checked, because the compiled code does not check its indices."""
        size = len(self.noise)
        sound = all(part.kind in COMPONENT_KINDS and part.covariance.shape == (size, size) for part in self.components)
        if not (sound and self.noise.ndim == 1 and 0 < len(self.components) * size <= 1024):
            raise ValueError("its structural model has impossible sizes")

    @cached_property
    def _places(self) -> list[_Place]:
        """Rough components have one state per channel, so two of them share a block."""
        slots = []
        blocks = 0
        half_filled = None
        for component in self.components:
            if component.kind == "rough" and half_filled is not None:
                slots.append((half_filled, slice(1, 2)))
                half_filled = None
            else:
                slots.append((blocks, slice(0, 1 if component.kind == "rough" else 2)))
                half_filled = blocks if component.kind == "rough" else half_filled
                blocks = blocks + 1
        states = np.arange(2 * blocks * len(self.noise)).reshape(2, blocks, -1)
        return [_Place(block, sides, states[sides, block]) for block, sides in slots]

    @cached_property
    def model(self) -> StateSpace:
        """The state-space form. Row c of its loading reads channel c."""
        channels = np.arange(len(self.noise))
        blocks = 1 + max(place.block for place in self._places)
        size = 2 * blocks * len(channels)
        generators = np.zeros((blocks, 2, 2))
        prior = np.zeros((size, size))
        loading, jumping = np.zeros((2, len(channels), size))
        for component, (block, sides, states) in zip(self.components, self._places):
            generators[block, sides, sides] = component.decay() + component.rotation()
            prior[states[:, :, None], states[:, None]] = component.covariance
            loading[channels, states[0]] = 1
            jumping[channels, states[0]] = component.jumps
        return StateSpace.stationary(
            generators, prior, loading, jumping / jumping.sum(1, keepdims=True).clip(min=1), self.outlier
        )

    @cached_property
    def states(self) -> list[tuple[int, int, int]]:
        """The states that are in use, as (component, side, channel). The second side is a slope, or a wave's sine."""
        return [
            (number, side, channel)
            for number, place in enumerate(self._places)
            for side, channel in np.ndindex(place.states.shape)
        ]

    @cached_property
    def itemised(self) -> StateSpace:
        """The `model` with further rows: row channels + k reads the k-th of the `states` alone."""
        model = self.model
        states = np.concatenate([place.states.ravel() for place in self._places])
        loading = np.vstack([model.loading, np.eye(len(model.prior))[states]])
        jumping = np.vstack([model.jumping, np.zeros((len(states), len(model.prior)))])
        return StateSpace.stationary(model.generators, model.prior, loading, jumping, model.outlier)

    def generator(self) -> Array:
        """The matrix F (states, states) of the expected motion, d state/dt = F state."""
        channels = np.eye(len(self.noise))
        return linalg.block_diag(*(np.kron(part.decay() + part.rotation(), channels) for part in self.components))

    def by_component(self, gradient: Gradient) -> list[ComponentGradient]:
        """A gradient of the `model`, in terms of its components."""
        gradients = []
        for component, (block, sides, states) in zip(self.components, self._places):
            by_covariance = gradient.loaded_prior[:, states[0]]
            by_generator = gradient.generators[block, sides, sides]
            time, period = (-float((by_generator * part).sum()) for part in (component.decay(), component.rotation()))
            gradients.append(ComponentGradient((by_covariance + by_covariance.T) / 2, time, period))
        return gradients

    def variances(self) -> Array:
        """The prior variance (components, channels) of each component."""
        return np.array([np.diag(component.covariance) for component in self.components])

    def alone(self, channel: int) -> "Process":
        """The process of one channel by itself."""
        only = slice(channel, channel + 1)
        parts = (dataclasses.replace(part, covariance=part.covariance[only, only]) for part in self.components)
        return Process(tuple(parts), self.noise[only], self.outlier)
