"""A model's field under inputs that are held: its Jacobian, its equilibria, and the states that are at rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

from latentdyn.models.base import Model, VectorField

Array = np.ndarray
STARTS = 64  # of the search for equilibria
FARTHEST_EQUILIBRIUM = 5.0  # in widths of the states' usual range, from its middle
SAME_EQUILIBRIUM = 1e-3  # in those widths; two equilibria that lie nearer are one
EQUILIBRIUM_DIFFERENCE = 1e-6  # in those widths; the step of the finite differences for the Jacobian
NEUTRAL = 1e-5  # the real part of an eigenvalue, relative to the usual rate, under which it neither attracts nor repels
STILL = 1e-8  # a rate, relative to the usual one, that counts as 0


class Equilibrium(NamedTuple):
    """A `state` (states,) whose rates are 0, and the `eigenvalues` of the Jacobian there, the largest first.

    It `is_isolated` if no eigenvalue is 0, so that it is no point of a line of equilibria.
    """

    state: Array
    eigenvalues: Array
    attracts: bool
    repels: bool
    is_isolated: bool
    is_near_data: bool


def derivatives(function: Callable[[Array], Array], point: Array, steps: Array, bounds: Array) -> Array:
    """The Jacobian (outputs, variables) of a function from (points, variables) to (points, outputs).

    The differences are central, and one-sided where the point lies on one of its `bounds` (2, variables).
    """
    above, below = ((point + side * np.diag(steps)).clip(*bounds) for side in (1, -1))
    return (function(above) - function(below)).T / np.diag(above - below)


@dataclass(frozen=True, eq=False)
class HeldField:
    """The field of a `model` at one `time` and under one `drive` (columns,), in the units of `Model.vector_field`."""

    model: Model
    time: float
    drive: Array

    @cached_property
    def field(self) -> VectorField:
        """The model's field."""
        return self.model.vector_field()

    @cached_property
    def width(self) -> Array:
        """That (states,) of the usual range."""
        low, high = self.model.state_range()
        return np.where(high > low, high - low, 1.0)

    def rates(self, states: Array) -> Array:
        """The rates (points, states) at some states of that shape."""
        return self.field(np.full(len(states), self.time), states, np.tile(self.drive, (len(states), 1)))

    def jacobian(self, state: Array) -> Array:
        """The derivatives (states, states) of the rates at a state."""
        return derivatives(self.rates, state, EQUILIBRIUM_DIFFERENCE * self.width, self.model.state_bounds())

    def _in_widths(self, states: Array) -> Array:
        """The rates in widths per unit of time. Where they are undefined, they are huge."""
        return np.nan_to_num(self.rates(states) / self.width, nan=1e30, posinf=1e30, neginf=-1e30)

    @cached_property
    def _cloud(self) -> Array:
        """Offsets (points, states) from the middle of the usual range, in widths, that fill it evenly."""
        return stats.qmc.Halton(len(self.width), scramble=False).random(STARTS) - 0.5

    @cached_property
    def _pace(self) -> float:
        """The usual rate, in widths per unit of time."""
        rates = np.abs(self._in_widths(self.model.state_range().mean(0) + self.width * self._cloud)).max(1)
        moving = rates[(rates > 0) & (rates < 1e30)]
        return float(np.median(moving)) if len(moving) else 0.0

    def is_still(self, state: Array) -> Array:
        """Whether each rate (states,) is 0 at a state."""
        return np.abs(self._in_widths(state[None])[0]) < STILL * self._pace

    def _root_from(self, state: Array) -> Array:
        """Where Powell's method ends, which need not be an equilibrium."""
        width = self.width
        unbounded = np.outer([-np.inf, np.inf], self.width)

        def rates(points: Array) -> Array:
            return self._in_widths(width * points)

        def jacobian(point: Array) -> Array:
            return derivatives(rates, point, np.full(len(point), EQUILIBRIUM_DIFFERENCE), unbounded)

        root = optimize.root(lambda point: rates(point[None])[0], state / width, jac=jacobian).x
        return np.where(np.abs(root) < 1e-9, 0.0, width * root).clip(*self.model.state_bounds())

    @cached_property
    def equilibria(self) -> list[Equilibrium]:
        """Those that a search from many starts finds, in order. Of a line or a plane of them, it finds some points."""
        middle = self.model.state_range().mean(0)
        cloud = self._cloud
        offsets = np.vstack([cloud, 2.5 * cloud[1 : STARTS // 2], 2 * FARTHEST_EQUILIBRIUM * cloud[1 : STARTS // 4]])
        found: list[Array] = []
        for start in (np.zeros(len(middle)), *(middle + self.width * offsets)) if self._pace else ():
            state = self._root_from(start)
            is_new = all(np.abs((state - other) / self.width).max() > SAME_EQUILIBRIUM for other in found)
            if is_new and self.is_still(state).all():
                found.append(state)
        found.sort(key=lambda state: tuple((state / self.width).round(6)))
        return [self._equilibrium(state, middle) for state in found]

    def _equilibrium(self, state: Array, middle: Array) -> Equilibrium:
        eigenvalues = np.sort(np.linalg.eigvals(np.nan_to_num(self.jacobian(state))))[::-1]
        growth = eigenvalues[0].real / self._pace
        return Equilibrium(
            state=state,
            eigenvalues=eigenvalues,
            attracts=bool(growth < -NEUTRAL),
            repels=bool(growth > NEUTRAL),
            is_isolated=bool(np.abs(eigenvalues).min() > NEUTRAL * self._pace),
            is_near_data=bool(np.abs((state - middle) / self.width).max() < FARTHEST_EQUILIBRIUM),
        )

    def stable_states(self) -> list[Array]:
        """The equilibria that attract."""
        return _nearest([point for point in self.equilibria if point.attracts])

    def at_rest(self, known: Array, wanted: Array) -> Array:
        """The `known` states (states,), with those that are `wanted` at rest; NaN where that has no one meaning.

        A state is at rest at the value that it has in every equilibrium in which the system can stay. If there is no
        such equilibrium, as for a falling body, the wanted states are at rest at 0 if that keeps the others still.
        """
        resting = np.array(self.stable_states() or _nearest([point for point in self.equilibria if not point.repels]))
        if len(resting):
            agree = np.ptp(resting, axis=0) < SAME_EQUILIBRIUM * self.width
            return np.where(wanted, np.where(agree, resting[0], np.nan), known)
        with_zeros = np.where(wanted, 0.0, known)
        is_known = ~np.isnan(known)
        is_rest = is_known.any() and self.is_still(np.nan_to_num(with_zeros))[is_known].all()
        return with_zeros if is_rest else known


def _nearest(equilibria: Sequence[Equilibrium]) -> list[Array]:
    """The states of those near the data, if there are any. Far away, a fitted field may have equilibria by chance."""
    return [point.state for point in [point for point in equilibria if point.is_near_data] or equilibria]
