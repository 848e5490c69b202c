"""A fitted law as a torch module. The compiled solver is tested against torchdiffeq on this."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from latentdyn.models.fields.discovered import field as kinds
from latentdyn.models.fields.discovered.fitting import Fit
from latentdyn.models.fields.discovered.units import Units
from latentdyn.models.fields.discovered.wording import Variables
from latentdyn.nn.fitted import FittedField


class LawField(FittedField):
    """Its one parameter holds the `weights` on the law's own scale, laid out as in `Field`."""

    def __init__(self, fit: Fit, units: Units, variables: Variables, usual_inputs: Sequence[float]) -> None:
        super().__init__(fit.form.moving, usual_inputs)
        self.form, self.field, self.variables = fit.form, fit.form.field(units), variables
        self.shift = units.shift
        self.weights = nn.Parameter(torch.tensor(fit.weights))

    def _factor(self, number: int, point: Tensor, weights: Tensor) -> Tensor:
        field = self.field
        x, parameter = point[:, field.variable[number]], weights[field.parameter[number]] if len(weights) else weights
        angle = field.offset[number] + field.stretch[number] * x
        return {
            kinds.ONE: lambda: torch.ones_like(x),
            kinds.PLAIN: lambda: x,
            kinds.SINE: angle.sin,
            kinds.COSINE: angle.cos,
            kinds.LOG: lambda: (field.stretch[number] * x.clamp(min=kinds.TINY)).log(),
            kinds.ROOT: lambda: x.clamp(min=kinds.TINY).sqrt(),
            kinds.SATURATION: lambda: x / (parameter.exp() + x.abs()),
            kinds.HILL: lambda: x**2 / ((2 * parameter).exp() + x**2),
            kinds.ABSOLUTE: x.abs,
            kinds.SIGN: (x / kinds.SLIP).tanh,
            kinds.EXPONENTIAL: lambda: (parameter * x).exp(),
        }[field.kind[number]]()

    def slopes(self, time: Tensor, states: Tensor, inputs: Tensor) -> Tensor:
        form, field, weights = self.form, self.field, self.weights.to(states)
        centre, scale = states.new_tensor(self.variables.centre), states.new_tensor(self.variables.scale)
        shift = states.new_tensor([*self.shift, *[0.0] * form.hidden])
        unlogged = torch.where(shift > 0, torch.maximum(states + shift, shift / 10), 1.0)
        scaled = (torch.cat([torch.where(shift > 0, unlogged.log(), states), inputs], 1) - centre) / scale
        effects = states.new_ones(len(states), form.size - self.size)
        point = torch.cat([scaled[:, : self.size], effects, scaled[:, self.size :]], 1)
        basis = torch.stack([self._factor(number, point, weights) for number in range(len(field.kind))], 1)
        terms = weights[: len(field.target)] * basis[:, field.factors].prod(2)
        rates = states.new_zeros(len(states), form.size).index_add(
            1, torch.as_tensor(field.target, device=states.device), terms
        )
        if form.units:
            layers = weights[field.jumps + form.size * form.inputs :]
            inner, outer = layers[: -form.units * form.size].view(form.units, -1), layers[-form.units * form.size :]
            total = point @ inner[:, :-1].T + inner[:, -1]
            rates = rates + (total * (1 + total**2).rsqrt()) @ outer.view(form.size, -1).T
        return rates[:, : self.size] * scale[: self.size] * unlogged / self.variables.tick
