"""Predictive distributions on the model's scale, before a kind of reading turns them into the user's units."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy
from scipy import special

from latentdyn.compilation import compiled

Array = np.ndarray
GAUSSIAN_DEGREES = 1e6  # a Student-t with this many degrees of freedom is a Gaussian
TRIMMED_TAIL = 1e-3  # moments take what lies beyond this share at each end to lie at it, or heavy tails would dominate
TABLE_POINTS = 8193  # at which a distribution function is tabulated
BRACKET_SHARE = 2.0**-18  # of the first bracket, to within which a quantile is found at least
MOST_ROOT_STEPS = 150  # for a quantile that lies far inside its bracket
PRECISION = 0.01  # of a quantile at the least, in scales of the narrowest component


class Quadrature(NamedTuple):
    """Nodes as standard normal scores, and their weights, each (nodes,)."""

    scores: Array
    weights: Array


SMOOTH = Quadrature(*np.polynomial.hermite_e.hermegauss(15))
KINKED = Quadrature(np.linspace(-4, 4, 81), np.exp(-0.5 * np.linspace(-4, 4, 81) ** 2))  # for values at a bound


@dataclass(frozen=True)
class Mixture:
    """Student-t components with the same `degrees` of freedom. Each array is (components, *cells).

    `variance` is the square of a component's scale. The weights of a cell add up to 1.
    """

    weight: Array
    location: Array
    variance: Array
    degrees: float

    @classmethod
    def single(cls, location: Array, variance: Array, degrees: float = GAUSSIAN_DEGREES) -> "Mixture":
        """One component per cell."""
        return cls(np.ones_like(location)[None], location[None], variance[None], degrees)

    def where(self, cells: Array) -> Self:
        """The same for some of the cells."""
        return dataclasses.replace(
            self, weight=self.weight[..., cells], location=self.location[..., cells], variance=self.variance[..., cells]
        )

    def with_noise(self, variance: Array) -> Self:
        """The same with `variance` added to the squared scale of every component."""
        return dataclasses.replace(self, variance=self.variance + variance)

    def widened(self, factor: float) -> Self:
        """The same, stretched about its centre."""
        centre = (self.weight * self.location).sum(0)
        location = centre + factor * (self.location - centre)
        return dataclasses.replace(self, location=location, variance=factor**2 * self.variance)

    def pooled(self) -> tuple[Array, Array, Array]:
        """Per cell: the mean location, the variance between the components, and their own mean variance."""
        centre = (self.weight * self.location).sum(0)
        return centre, (self.weight * (self.location - centre) ** 2).sum(0), (self.weight * self.variance).sum(0)

    def _standardised(self, value: Array) -> Array:
        return (value - self.location) / np.sqrt(self.variance)

    def tails(self, value: Array) -> tuple[Array, Array]:
        """The chances of lying below and above the `value`, each accurate however small it is."""
        z = self._standardised(value)
        smaller = special.stdtr(self.degrees, -np.abs(z))
        below = np.where(z < 0, smaller, 1 - smaller)
        above = np.where(z < 0, 1 - smaller, smaller)
        return (self.weight * below).sum(0), (self.weight * above).sum(0)

    def log_density(self, value: Array) -> Array:
        """The log density of each cell at its `value`."""
        each = scipy.stats.t.logpdf(self._standardised(value), self.degrees) - 0.5 * np.log(self.variance)
        return special.logsumexp(each + np.log(self.weight + 1e-300), 0)

    def quantiles(self, levels: Array) -> Array:
        """The quantiles at `levels`, which broadcast against the cells."""
        scale = np.sqrt(self.variance)
        if len(self.weight) == 1:
            return self.location[0] + scale[0] * special.stdtrit(self.degrees, levels)
        squashed, table = _cumulative_table(float(self.degrees))
        edge = np.interp(levels, table, squashed).clip(-1 + 1e-9, 1 - 1e-9)
        shape = np.broadcast_shapes(np.shape(levels), self.location.shape[1:])
        cells = self.location[0].size
        wanted = (np.array(np.broadcast_to(part, shape), float).ravel() for part in (levels, edge / (1 - np.abs(edge))))
        components = (
            np.array(np.broadcast_to(part, self.location.shape).reshape(len(part), cells).T, float, order="C")
            for part in (self.weight, self.location, scale)
        )
        quantiles = np.empty(shape)
        _solve(*components, table, *wanted, quantiles.reshape(-1))
        return quantiles

    def moments(self, decode: Callable[[Array], Array], rule: Quadrature = SMOOTH) -> tuple[Array, Array]:
        """The mean and the standard deviation of `decode` of the value."""
        nodes = special.stdtrit(self.degrees, special.ndtr(rule.scores).clip(TRIMMED_TAIL, 1 - TRIMMED_TAIL))
        middle = decode((self.weight * self.location).sum(0))
        scale = np.sqrt(self.variance)
        first, second = np.zeros((2, *middle.shape))
        for node, share in zip(nodes, rule.weights / rule.weights.sum()):
            offset = decode(self.location + scale * node) - middle
            weighted = share * self.weight * offset
            first = first + weighted.sum(0)
            second = second + (weighted * offset).sum(0)
        return middle + first, np.sqrt(np.maximum(second - first**2, 0))


class Scatter(Mixture):
    """Many equally likely components, one for each random path. Its moments and quantiles are empirical.

    Each path gets one draw of its noise, from a fixed stratum. Densities are those of one pooled Student-t.
    """

    def _points(self) -> Array:
        count = len(self.weight)
        strata = np.random.default_rng(0).permutation(count)[:, None] + 0.5
        return self.location + np.sqrt(self.variance) * special.stdtrit(self.degrees, strata / count)

    def _one_component(self) -> Mixture:
        centre, between, within = self.pooled()
        return Mixture.single(centre, between + within, self.degrees)

    def tails(self, value: Array) -> tuple[Array, Array]:
        return self._one_component().tails(value)

    def log_density(self, value: Array) -> Array:
        return self._one_component().log_density(value)

    def quantiles(self, levels: Array) -> Array:
        return np.quantile(self._points(), np.ravel(levels), axis=0)

    def moments(self, decode: Callable[[Array], Array], rule: Quadrature = SMOOTH) -> tuple[Array, Array]:
        values = decode(self._points())
        return values.mean(0), values.std(0)


@functools.lru_cache(maxsize=512)
def _cumulative_table(degrees: float) -> tuple[Array, Array]:
    """An even grid of z / (1 + |z|), and the Student-t's distribution function on it."""
    squashed = np.linspace(-1, 1, TABLE_POINTS)
    return squashed, special.stdtr(degrees, squashed / np.maximum(1 - np.abs(squashed), 1e-12))


@compiled
def _solve(weight: Array, location: Array, scale: Array, table: Array, level: Array, edge: Array, out: Array) -> None:
    """Solve for each `level`, whose quantile in a standard Student-t is `edge`. Components are (cells, components).

    The mixture's quantile lies between those of its components. Newton's method finds it, with a bisection wherever a
    step would leave that bracket or shrinks too slowly. Levels run through the cells again and again.
    """
    half = (len(table) - 1) / 2
    for q in range(len(level)):
        cell = q % len(weight)
        low = np.inf
        high = -np.inf
        for k in range(weight.shape[1]):
            component_quantile = location[cell, k] + scale[cell, k] * edge[q]
            low = min(low, component_quantile)
            high = max(high, component_quantile)
        tolerance = BRACKET_SHARE * (high - low)
        for k in range(weight.shape[1]):  # One component may be narrower than another by many orders of magnitude.
            tolerance = min(tolerance, PRECISION * scale[cell, k])
        guess = (low + high) / 2
        step = high - low
        for _ in range(MOST_ROOT_STEPS):
            if not abs(step) > tolerance:
                break
            chance = 0.0
            density = 0.0
            for k in range(weight.shape[1]):
                offset = guess - location[cell, k]
                inverse = 1 / (scale[cell, k] + abs(offset) + 1e-300)
                place = half * (1 + offset * inverse)
                left = min(max(int(place), 0), len(table) - 2)
                rise = table[left + 1] - table[left]
                chance += weight[cell, k] * (table[left] + (place - left) * rise)
                density += weight[cell, k] * rise * half * scale[cell, k] * inverse * inverse
            if chance < level[q]:
                low = guess
            else:
                high = guess
            newton_step = (level[q] - chance) / density
            converges = low <= guess + newton_step <= high and abs(newton_step) <= abs(step) / 2
            step = newton_step if converges else (low + high) / 2 - guess
            guess += step
        out[q] = guess


def scale_for_tails(degrees: Array | float, wanted: Array) -> Array:
    """The factor (channels,) on a Student-t's squared scale that keeps its 90% interval under the `wanted` degrees."""
    return (special.stdtrit(degrees, 0.95) / special.stdtrit(wanted, 0.95)) ** 2
