"""A law in the user's names and units: its equations as Python expressions, and its weights with their errors."""

import ast
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from latentdyn.io.text import identifier
from latentdyn.models.fields import expression, returned
from latentdyn.models.fields.discovered import factors as kinds
from latentdyn.models.fields.discovered.fitting import Fit
from latentdyn.models.fields.discovered.forms import Factor, Form
from latentdyn.models.fields.discovered.units import LawUnits
from latentdyn.models.fields.text import Expression, Text
from latentdyn.schema.schema import Schema

Array = np.ndarray


class Variables(NamedTuple):
    """The moving states and then the inputs. In the user's units each is `centre + scale *` the law's.

    `tick` is the length of a unit of model time, as the user counts time.
    """

    names: list[str]
    centre: Array
    scale: Array
    tick: float

    @classmethod
    def of(cls, form: Form, units: LawUnits, schema: Schema) -> "Variables":
        """Those of a law of this `form`."""
        channels = [channel.name for channel in schema.channels]
        tick = schema.time_scale
        count = form.channels
        if form.second_order:
            hidden = [f"{identifier(name)}_rate" for name in channels]
            scales = units.scale[:count] / (units.time_scale * tick)
        else:
            hidden = [f"hidden_{number + 1}" for number in range(form.hidden)]
            scales = np.ones(form.hidden)
        if form.is_chain and not form.second_order:
            order, channel = np.divmod(np.arange(form.hidden), count)
            scales = units.scale[channel] / (units.time_scale * tick) ** (order + 1)
        centre = np.insert(units.centre, count, np.zeros(form.hidden))
        scale = np.insert(units.scale, count, scales)
        return cls([*channels, *hidden, *schema.drive_names], centre, scale, tick)

    def parameter(self, factor: Factor, weight: float) -> tuple[float, float]:
        """A factor's parameter in the user's units, and its derivative in the law's own."""
        scale = self.scale[factor.variable]
        return (weight / scale, 1 / scale) if factor.kind == kinds.EXPONENTIAL else (scale * np.exp(weight),) * 2

    def own_parameter(self, factor: Factor, value: float) -> float:
        """The inverse of `parameter`."""
        scale = self.scale[factor.variable]
        return value * scale if factor.kind == kinds.EXPONENTIAL else math.log(value / scale)

    def spelled(self, factor: Factor, constant: str) -> tuple[str, float]:
        """A factor as text, with this `constant` for its parameter; and the multiple of the law's that it is."""
        place = factor.variable
        return factor.spelled(identifier(self.names[place]), constant, self.centre[place], self.scale[place])

    def product(self, factors: tuple[Factor, ...], constants: Mapping[Factor, str]) -> tuple[str, float]:
        """As `spelled`, for the factors of a term."""
        texts = []
        multiple = 1.0
        for factor in dict.fromkeys(factors):
            text, scale = self.spelled(factor, constants.get(factor, "k"))
            power = factors.count(factor)
            texts.append(text if power == 1 else f"{text}**{power}")
            multiple *= scale**power
        return "*".join(texts), multiple


def text(fit: Fit, variables: Variables) -> Text:
    """The law as typed equations, whose parameters have no names. A series' own effects are taken as 1."""
    form = fit.form
    states = [identifier(name) for name in variables.names[: fit.form.moving]]
    parameters = dict(zip(returned.unused_names([]), weights(fit, variables)[1].tolist()))
    names = list(parameters)
    constants = dict(zip(form.parametric, names[len(form.terms) :]))
    terms: dict[str, list[tuple[int, ast.expr]]] = {state: [] for state in states}
    for number, term in enumerate(form.all_terms):
        # In the user's units, each link of a chain has the weight 1.
        factors = [names[number] if number < len(form.terms) else "", variables.product(term.factors, constants)[0]]
        terms[states[term.target]].append((1, ast.parse("*".join(filter(None, factors)), mode="eval").body))
    rates = {state: Expression(line, expression.summed(terms[state])) for line, state in enumerate(states, 1)}
    return Text(rates, {}, parameters, {})


def equations(fit: Fit, variables: Variables) -> dict[str, str]:
    """By state, its rate of change."""
    return returned.rates_of(text(fit, variables), variables.names[: fit.form.moving])


def weights(fit: Fit, variables: Variables) -> tuple[list[str], Array, Array]:
    """The free weights in the user's units: their names, their values, and their derivatives in the law's own."""
    form = fit.form
    names = []
    values = []
    derivatives = []
    for term, weight in zip(form.terms, fit.weights):
        text, multiple = variables.product(term.factors, {})
        names.append(f"{variables.names[term.target]}: {text or 1}")
        derivatives.append(variables.scale[term.target] / (multiple * variables.tick))
        values.append(weight * derivatives[-1])
    for factor, weight in zip(form.parametric, fit.weights[len(form.all_terms) :]):
        value, derivative = variables.parameter(factor, weight)
        names.append(f"k in {variables.spelled(factor, 'k')[0]}")
        values.append(value)
        derivatives.append(derivative)
    return names, np.array(values), np.array(derivatives)
