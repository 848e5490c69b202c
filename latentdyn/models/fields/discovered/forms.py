"""The form of a law, which is its terms without their weights; and the library from which terms are drawn."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latentdyn.models.fields import tape
from latentdyn.models.fields.discovered import factors as kinds
from latentdyn.models.fields.discovered.factors import PARAMETRIC, Factor
from latentdyn.models.fields.discovered.field import Field
from latentdyn.models.fields.discovered.units import LawUnits
from latentdyn.models.fields.tape import Node, Tape

Array = np.ndarray
CUBIC_VARIABLES = 4  # with more, the library stops at products of two


class Term(NamedTuple):
    """A product of `factors` in the equation of the state `target`."""

    target: int
    factors: tuple[Factor, ...]

    @property
    def rank(self) -> int:
        """The degree of a monomial. Any other function comes after the cubics."""
        plain = all(factor.kind == kinds.PLAIN for factor in self.factors)
        return len(self.factors) if plain else 4


@dataclass(frozen=True)
class Form:
    """The states are the `channels`, the `hidden` ones, and then the effects by which series differ.

    Attributes:
        second_order: Whether the hidden states are exactly the channels' rates of change, as in Newton's second law.
        varies: "pace" if each series runs at a pace of its own, "terms" if each of its weights differs too, or "".
        units: Those of a network that is added to the terms. With one, a step of an input may also make the states
            jump, which stands for whatever is faster than the sampling.
    """

    channels: int
    inputs: int
    hidden: int = 0
    second_order: bool = False
    terms: tuple[Term, ...] = ()
    varies: str = ""
    units: int = 0

    def __post_init__(self) -> None:
        """The indices are checked, because the compiled code does not check them."""
        factors = [factor for term in self.terms for factor in term.factors]
        sound = all(0 <= term.target < self.moving and len(term.factors) <= 3 for term in self.terms)
        sound &= all(0 <= factor.variable < self.moving + self.inputs for factor in factors)
        if not sound or min(self.hidden, self.units) < 0 or (self.second_order and self.hidden != self.channels):
            raise ValueError("its law has impossible sizes")

    @property
    def moving(self) -> int:
        """The number of states that have an equation."""
        return self.channels + self.hidden

    @property
    def size(self) -> int:
        """The number of states. An effect is a constant one, about 1."""
        return self.moving + bool(self.varies) + (len(self.terms) if self.varies == "terms" else 0)

    @property
    def is_chain(self) -> bool:
        """Whether each hidden state adds to the rate of the state that lies `channels` places before it."""
        return not self.units

    @cached_property
    def all_terms(self) -> tuple[Term, ...]:
        """The `terms`, and then the links of the chain, whose weights are fixed."""
        links = range(self.hidden) if self.is_chain else ()
        return *self.terms, *(Term(k, (Factor(kinds.PLAIN, self.channels + k),)) for k in links)

    @cached_property
    def parametric(self) -> list[Factor]:
        """The factors that have a parameter."""
        return sorted({factor for term in self.terms for factor in term.factors if factor.kind in PARAMETRIC})

    @property
    def weights(self) -> int:
        """How many weights the field has."""
        network = self.size * self.inputs + self.units * (2 * self.size + self.inputs + 1)
        return self.taped + (network if self.units else 0)

    @cached_property
    def free(self) -> Array:
        """The places of the weights that are fitted."""
        return np.delete(np.arange(self.weights), np.arange(len(self.terms), len(self.all_terms)))

    @property
    def taped(self) -> int:
        """How many of the weights belong to the terms."""
        return len(self.all_terms) + len(self.parametric)

    def field(self, units: LawUnits) -> Field:
        """The form as the compiled code takes it."""
        return _field(self, tuple(units.centre), tuple(units.scale))

    def rates(
        self, states: Sequence[Node], drive: Sequence[Node], weights: Sequence[Node], scales: Sequence[Sequence[float]]
    ) -> list[Node]:
        """What the terms add to the rate of each of the `states`.

        `scales` is the centres and the scales of `LawUnits`.
        """
        variables = [*states[: self.moving], *drive]
        effects = states[self.moving :]
        parameters = dict(zip(self.parametric, weights[len(self.all_terms) :]))

        @functools.cache
        def value(factor: Factor) -> Node:
            centre, scale = (part[min(factor.variable, self.channels - 1)] for part in scales)
            return factor.node(variables[factor.variable], parameters.get(factor, tape.as_node(0)), centre, scale)

        rates = [tape.as_node(0)] * self.size
        for number, (term, weight) in enumerate(zip(self.all_terms, weights)):
            own_effects = [*effects[:1], *effects[1 + number : 2 + number]] if number < len(self.terms) else []
            rates[term.target] += weight * tape.product([*map(value, term.factors), *own_effects])
        return rates

    def network(self, point: Sequence[Node], weights: Sequence[Node]) -> list[Node]:
        """What the network adds to the rates at a `point` of states and inputs. `field` has its faster twin."""
        layers = iter(weights[self.taped + self.size * self.inputs :])
        totals = [
            tape.total(next(layers) * variable for variable in (*point, tape.as_node(1))) for _ in range(self.units)
        ]
        active = [total * (total**2 + 1) ** -0.5 for total in totals]
        return [tape.total(next(layers) * unit for unit in active) for _ in range(self.size)]


@functools.lru_cache(maxsize=256)
def _field(form: Form, centre: tuple[float, ...], scale: tuple[float, ...]) -> Field:
    states, drive, weights = map(tape.variables, (form.size, form.inputs, form.taped))
    compiled = Tape.of(form.rates(states, drive, weights, (centre, scale)), [*states, *drive, *weights])
    jumps = form.taped if form.units else -1
    return Field(compiled.code, compiled.registers, compiled.outputs, form.taped, jumps, form.units)


def monomials(variables: int, degree: int) -> list[tuple[Factor, ...]]:
    """All products of up to `degree` of the variables."""
    plain = [Factor(kinds.PLAIN, variable) for variable in range(variables)]
    return [product for count in range(degree + 1) for product in itertools.combinations_with_replacement(plain, count)]


def _functions(form: Form, units: LawUnits) -> list[tuple[Factor, ...]]:
    """What else the range of each channel allows: sines, x log x, roots, saturations and exponentials."""
    products: list[tuple[Factor, ...]] = []
    waves: list[Factor] = []
    for channel in range(form.channels):
        low, high = units.centre[channel] + units.scale[channel] * units.span[:, channel]
        plain = Factor(kinds.PLAIN, channel)
        products += [(Factor(kinds.EXPONENTIAL, channel, rate),) for rate in (-5.0, -2.0, 2.0)]
        if 0.5 < high - low < 40:
            waves += [Factor(kind, channel) for kind in (kinds.SINE, kinds.COSINE)]
        if units.centre[channel] == 0 and low > -0.05 * high:
            levelling = [Factor(kind, channel, math.log(half)) for kind in PARAMETRIC[:2] for half in (0.15, 0.6)]
            products += [(plain, Factor(kinds.LOG, channel)), (Factor(kinds.ROOT, channel),), *zip(levelling)]
            others = [Factor(kinds.PLAIN, other) for other in range(form.channels) if other != channel]
            products += itertools.product(others if form.channels == 2 else (), levelling[:2])
    return [*products, *zip(waves), *itertools.combinations(waves if form.channels <= 2 else (), 2)]


def _frictions(form: Form) -> list[tuple[Factor, ...]]:
    """Quadratic and dry friction, in each rate of a law of the second order."""
    rates = range(form.channels, form.moving) if form.second_order else ()
    quadratic = [(Factor(kinds.PLAIN, rate), Factor(kinds.ABSOLUTE, rate)) for rate in rates]
    return [*quadratic, *((Factor(kinds.SIGN, rate),) for rate in rates)]


def library(form: Form, units: LawUnits) -> list[Term]:
    """The terms that a sparse law with the states of this form may have."""
    variables = form.moving + form.inputs
    products = monomials(variables, 3 if variables <= CUBIC_VARIABLES else 2)
    products += _functions(form, units) + _frictions(form)
    return [Term(target, product) for target in range(form.hidden, form.moving) for product in products]


def linear_system(channels: int, inputs: int, order: int) -> Form:
    """A linear system in companion form, in which each input may act on every state of the chain."""
    moving = order * channels
    hidden = (order - 1) * channels
    driving = [(Factor(kinds.PLAIN, moving + number),) for number in range(inputs)]
    early = [Term(target, product) for target in range(hidden) for product in driving]
    last = [Term(target, product) for target in range(hidden, moving) for product in monomials(moving + inputs, 1)]
    return Form(channels, inputs, hidden, terms=(*early, *last))


def complexity_penalties(terms: Sequence[Term]) -> Array:
    """Minus the log prior (terms,) of each term of a library: the log of how many terms are as simple."""
    ranks = np.array([term.rank for term in terms])
    return np.log((ranks[:, None] >= ranks).sum(1) / len({term.target for term in terms})).clip(min=0)


def bic_penalties(terms: Sequence[Term], readings: int) -> Array:
    """The BIC penalty (terms,) for the numbers of each term."""
    numbers = 1 + np.array([sum(factor.kind in PARAMETRIC for factor in term.factors) for term in terms])
    return 0.5 * math.log(readings) * numbers
