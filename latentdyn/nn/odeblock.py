"""An ODE as a layer, and the paper's networks around it."""

import torch
from torch import Tensor, nn

from latentdyn.solve import Evaluations, Solver, odeint


class ODEBlock(nn.Module):
    """Maps h(0) to h(1) along dh/dt = field(t, h).

    Args:
        field: Any module that takes `t` (batch,) and `h` (batch, features, ...) and returns dh/dt.
        solver: Kept as the attribute `solver`, which may be replaced at any time, after training too.
        augment: Zero features to append to the input (Dupont et al. 2019); the output keeps them.

    Attributes:
        evaluations: The running count of field evaluations, forward and backward.

    Examples:
        >>> block = ODEBlock(DenseField(3, 16), Solver(rtol=1e-3, atol=1e-3, adjoint=True), augment=1)
        >>> block(torch.zeros(5, 2)).shape
        torch.Size([5, 3])
    """

    def __init__(self, field: nn.Module, solver: Solver | None = None, augment: int = 0) -> None:
        super().__init__()
        self.field = field
        self.augment = augment
        self.solver = solver or Solver(rtol=1e-3, atol=1e-3)
        self.evaluations = Evaluations()

    def forward(self, state: Tensor) -> Tensor:
        """From h(0) (batch, features, ...) to h(1) (batch, features + augment, ...)."""
        if self.augment:
            state = torch.cat([state, state.new_zeros(len(state), self.augment, *state.shape[2:])], 1)
        return odeint(self.field, state, state.new_ones(1), solver=self.solver, evaluations=self.evaluations)[:, 0]


class DenseField(nn.Module):
    """A network with one hidden layer that also sees t, for states (batch, features)."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(features + 1, width), nn.SiLU(), nn.Linear(width, features))

    def forward(self, time: Tensor, state: Tensor) -> Tensor:
        """The derivative (batch, features) at `time` (batch,) and `state` (batch, features)."""
        return self.network(torch.cat([state, time[:, None].to(state.dtype)], 1))


def group_norm(channels: int) -> nn.Module:
    return nn.GroupNorm(next(groups for groups in (32, 16, 8, 4, 2, 1) if channels % groups == 0), channels)


class ConvField(nn.Module):
    """Two 3x3 convolutions that also see t, with group norm and ReLU. All images share one time."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(group_norm(channels) for _ in range(3))
        self.convolutions = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.clocks = nn.ModuleList(nn.Conv2d(1, channels, 3, padding=1, bias=False) for _ in range(2))
        with torch.no_grad():  # t is one more input channel, and starts with that much weight
            for weight in self.clocks.parameters():
                weight.div_(channels**0.5)

    def forward(self, time: Tensor, state: Tensor) -> Tensor:
        """The derivative (batch, channels, height, width) at `time` (batch,) and a `state` of that shape."""
        channel = time[0].to(state.dtype).expand(1, 1, *state.shape[2:])
        for norm, convolution, clock in zip(self.norms, self.convolutions, self.clocks):
            state = convolution(norm(state).relu_()).add_(clock(channel))
        return self.norms[2](state)


def image_network(channels: int, width: int, core: nn.Module, classes: int, halvings: int = 2) -> nn.Sequential:
    """The paper's classifier: a 3x3 convolution, 4x4 ones of stride 2, the core, pooling, a linear layer."""
    layers: list[nn.Module] = [nn.Conv2d(channels, width, 3, padding=0 if halvings == 2 else 1)]
    for _ in range(halvings):
        layers += [group_norm(width), nn.ReLU(), nn.Conv2d(width, width, 4, 2, 1)]
    head = [group_norm(width), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)]
    return nn.Sequential(nn.Sequential(*layers), core, nn.Sequential(*head))
