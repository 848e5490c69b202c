"""Equations as the torch modules that a user would write."""

import torch


def equations(derivatives, **starts):
    """A module with these parameters, whose derivatives are a function of itself, the states and any inputs."""

    class Equations(torch.nn.Module):
        def forward(self, t, state, inputs=None):
            given = () if inputs is None else inputs.unbind(1)
            return torch.stack(derivatives(self, *state.unbind(1), *given), 1)

    module = Equations()
    for name, start in starts.items():
        module.register_parameter(name, torch.nn.Parameter(torch.tensor(start)))
    return module


def decay(rate=1.0):
    return equations(lambda p, x: [-p.rate * x], rate=rate)


class Decay(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rate = torch.nn.Parameter(torch.tensor(1e-5))

    def forward(self, t, state):
        return -self.rate * state
