"""A law in the user's names and units: its equations as Python expressions, and its weights with their errors."""

from typing import NamedTuple

import numpy as np

from latentdyn.io.text import identifier
from latentdyn.models.fields.discovered import field as kinds
from latentdyn.models.fields.discovered.fitting import Fit
from latentdyn.models.fields.discovered.forms import Factor, Form
from latentdyn.models.fields.discovered.units import Units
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
    def of(cls, form: Form, units: Units, schema: Schema, time_unit: float) -> "Variables":
        """`time_unit` is the length of the equations' unit of time on the data's clock."""
        channels, tick, count = (
            [channel.name for channel in schema.channels],
            schema.plan.unit / time_unit,
            form.channels,
        )
        if form.second_order:
            hidden, scales = (
                [f"{identifier(name)}_rate" for name in channels],
                units.scale[:count] / (units.tempo * tick),
            )
        else:
            hidden, scales = [f"hidden_{number + 1}" for number in range(form.hidden)], np.ones(form.hidden)
        if form.is_chain and not form.second_order:
            order, channel = np.divmod(np.arange(form.hidden), count)
            scales = units.scale[channel] / (units.tempo * tick) ** (order + 1)
        centre, scale = np.insert(units.centre, count, np.zeros(form.hidden)), np.insert(units.scale, count, scales)
        return cls([*channels, *hidden, *schema.drive_names], centre, scale, tick)

    def shifted(self, variable: int) -> str:
        """The expression that is the law's variable times its scale."""
        name, centre = identifier(self.names[variable]), self.centre[variable]
        return f"({name} {'-' if centre > 0 else '+'} {abs(centre):.12g})" if centre else name

    def parameter(self, factor: Factor, weight: float) -> tuple[float, float]:
        """A factor's parameter in the user's units, and its slope in the law's own."""
        scale = self.scale[factor.variable]
        return (weight / scale, 1 / scale) if factor.kind == kinds.EXPONENTIAL else (scale * np.exp(weight),) * 2

    def spelled(self, factor: Factor, constant: str) -> tuple[str, float]:
        """A factor as text, with this `constant` for its parameter; and the multiple of the law's that it is."""
        x, name, scale = (
            self.shifted(factor.variable),
            identifier(self.names[factor.variable]),
            self.scale[factor.variable],
        )
        return {
            kinds.PLAIN: (x, scale),
            kinds.SINE: (f"sin({name})", 1.0),
            kinds.COSINE: (f"cos({name})", 1.0),
            kinds.LOG: (f"log({x})", 1.0),
            kinds.ROOT: (f"sqrt({x})", np.sqrt(scale)),
            kinds.SATURATION: (f"{x}/({constant} + {x})", 1.0),
            kinds.HILL: (f"{x}**2/({constant}**2 + {x}**2)", 1.0),
            kinds.ABSOLUTE: (f"abs({x})", scale),
            kinds.SIGN: (f"tanh({x}/{kinds.SLIP * scale:.5g})", 1.0),
            kinds.EXPONENTIAL: (f"exp({constant}*{x})", 1.0),
        }[factor.kind]

    def product(self, factors: tuple[Factor, ...], constants: dict[Factor, str]) -> tuple[str, float]:
        """As `spelled`, for the factors of a term."""
        texts, multiple = [], 1.0
        for factor in dict.fromkeys(factors):
            (text, scale), power = self.spelled(factor, constants.get(factor, "k")), factors.count(factor)
            texts.append(text if power == 1 else f"{text}**{power}")
            multiple *= scale**power
        return "*".join(texts), multiple


def equations(fit: Fit, variables: Variables) -> dict[str, str]:
    """By state, its rate of change. A series' own effects are taken as 1."""
    form, sums = fit.form, dict.fromkeys(variables.names[: fit.form.moving], "")
    parameters = zip(form.parametric, fit.weights[len(form.all_terms) :])
    constants = {factor: f"{variables.parameter(factor, weight)[0]:.5g}" for factor, weight in parameters}
    for term, weight in zip(form.all_terms, fit.weights):
        text, multiple = variables.product(term.factors, constants)
        value = weight * variables.scale[term.target] / (multiple * variables.tick)
        size = f"{abs(value):.5g}"
        sums[variables.names[term.target]] += (
            f" {'-' if value < 0 else '+'} {f'{size}*{text}'.removeprefix('1*').removesuffix('*') or size}"
        )
    return {
        name: text.replace(" - ", "-", 1) if text.startswith(" -") else text[3:] or "0" for name, text in sums.items()
    }


def weights(fit: Fit, variables: Variables) -> tuple[list[str], Array, Array]:
    """The free weights in the user's units: their names, their values, and their slopes in the law's own."""
    form, names, values, slopes = fit.form, [], [], []
    for term, weight in zip(form.terms, fit.weights):
        text, multiple = variables.product(term.factors, {})
        names.append(f"{variables.names[term.target]}: {text or 1}")
        slopes.append(variables.scale[term.target] / (multiple * variables.tick))
        values.append(weight * slopes[-1])
    for factor, weight in zip(form.parametric, fit.weights[len(form.all_terms) :]):
        value, slope = variables.parameter(factor, weight)
        names.append(f"k in {variables.spelled(factor, 'k')[0]}")
        values.append(value)
        slopes.append(slope)
    return names, np.array(values), np.array(slopes)
