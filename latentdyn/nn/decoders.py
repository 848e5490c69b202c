"""From latent states to the predictive distribution of each cell.

A decoder is any module from (..., state + context) to (..., outputs x channels). For each channel it gives three
numbers per component. A readout turns the first three into the main component, and `components` adds the others.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from latentdyn.nn.activations import Tanh, tanh
from latentdyn.nn.batch import Cells

LEAD = 3  # columns of `Cells.lead`
PER_COMPONENT = 3  # a location, a log scale, and an attraction to the nearest readings or the log odds of the component
USUAL_SCALE = 0.3  # of a bare model's noise before training
FIRST_LOG_ODDS = -1.5  # A further component of a mixture starts light,
FIRST_WIDENING = 0.5  # and wide.


class MLPDecoder(nn.Module):
    """A linear map plus one hidden layer, starting near zero."""

    def __init__(self, features: int, outputs: int, width: int = 64) -> None:
        super().__init__()
        self.linear = nn.Linear(features, outputs)
        self.network = nn.Sequential(nn.Linear(features, width), Tanh(), nn.Linear(width, outputs, bias=False))
        with torch.no_grad():
            for weight in (*self.linear.parameters(), *self.network[-1].parameters()):
                weight.mul_(0.1)

    def forward(self, features: Tensor) -> Tensor:
        """From (..., features) to (..., outputs)."""
        return self.linear(features) + self.network(features)


class Main(NamedTuple):
    """The main component's `location` and `scale` (draws, cells), and the `rest` (draws, cells, outputs - 3)."""

    location: Tensor
    scale: Tensor
    rest: Tensor


def _bounded_exp(log_scale: Tensor, limit: float) -> Tensor:
    return (limit * tanh(log_scale / limit)).exp()


def components(main: Main, shaped: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The log weights, locations and scales (draws, components, cells). Cells that are not `shaped` get one component.

    A further component is placed relative to the main one, in units of its own scale.
    """
    location = main.location[:, None]
    scale = main.scale[:, None]
    if not main.rest.shape[-1]:
        return torch.zeros_like(location), location, scale
    offset, log_scale, log_odds = (main.rest * shaped[:, None]).unflatten(-1, (-1, PER_COMPONENT)).permute(3, 0, 2, 1)
    wider = scale * _bounded_exp(log_scale + FIRST_WIDENING * shaped, 4.0)
    log_odds = nn.functional.pad(2 * log_odds + FIRST_LOG_ODDS, (0, 0, 1, 0))
    return log_odds.log_softmax(1), torch.cat([location, location + wider * offset], 1), torch.cat([scale, wider], 1)


class DirectReadout(nn.Module):
    """The paper's: the location is the decoder's alone. The noise may grow with the lead."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.growth = nn.Parameter(torch.zeros(channels, 1 + LEAD))

    def forward(self, decoded: Tensor, cells: Cells) -> Main:
        """From the decoder's outputs (draws, cells, outputs)."""
        growth = 3 * self.growth.index_select(0, cells.channel)
        log_scale = decoded[..., 1] + growth[:, 0] + (growth[:, 1:] * cells.lead).sum(1)
        return Main(decoded[..., 0], USUAL_SCALE * _bounded_exp(log_scale + 1, 6.0), decoded[..., PER_COMPONENT:])


class ConstantNoiseReadout(nn.Module):
    """One noise level per channel, so that all growth of uncertainty must come from the latent paths."""

    def __init__(self, noise: Sequence[float]) -> None:
        super().__init__()
        self.log_scale = nn.Parameter((torch.tensor(noise) / USUAL_SCALE).log() / 3)

    def forward(self, decoded: Tensor, cells: Cells) -> Main:
        """From the decoder's outputs (draws, cells, outputs)."""
        scale = USUAL_SCALE * _bounded_exp(3 * self.log_scale, 6.0).index_select(0, cells.channel)
        return Main(decoded[..., 0], scale.expand(len(decoded), -1), decoded[..., PER_COMPONENT:])


class StructuralReadout(nn.Module):
    """The decoder corrects the structural model, in units of that process's standard deviation.

    So the result follows the readings wherever they drift, and it starts as the structural model alone.

    Args:
        narrowing: Per channel, the log of the factor by which its distribution is wider than its scale says.
        features: The width of `Baseline.features`.
        outputs: The decoder's outputs per channel.
    """

    narrowing: Tensor

    def __init__(self, narrowing: Sequence[float], features: int, outputs: int, width: int = 48) -> None:
        super().__init__()
        self.register_buffer("narrowing", torch.tensor(narrowing))
        self.channel = nn.Parameter(0.3 * torch.randn(len(narrowing), width))
        self.first = nn.Linear(2 + features + LEAD, width)
        self.second = nn.Linear(width, width)
        self.last = nn.Linear(width, outputs)
        for weight in self.last.parameters():
            nn.init.zeros_(weight)

    def forward(self, decoded: Tensor, cells: Cells) -> Main:
        """From the decoder's outputs (draws, cells, outputs)."""
        if cells.baseline is None:
            raise ValueError("the batch was assembled without the structural model")
        mean, std, nearest, features = cells.baseline
        features = torch.cat([(mean[:, None] / 3).tanh(), 1 + 0.5 * std[:, None].log(), features, cells.lead], 1)
        hidden = nn.functional.silu(self.first(features) + self.channel.index_select(0, cells.channel))
        decoded = decoded + self.last(hidden + nn.functional.silu(self.second(hidden)))
        offset, log_scale, attraction = decoded[..., :PER_COMPONENT].unbind(-1)
        scale = std * _bounded_exp(log_scale - self.narrowing.index_select(0, cells.channel), 4.0)
        return Main(mean + std * (offset + attraction * nearest), scale, decoded[..., PER_COMPONENT:])
