"""From latent states to the location and scale of each cell.

A decoder is any module from (..., state + context) to (..., 3 channels). Per channel it gives a location,
a log scale, and a pull towards the neighbouring readings. A readout turns those into the final pair.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from latentdyn.nn.activations import Tanh, tanh
from latentdyn.nn.batch import Cells

LEAD, LOCAL = 3, 12  # columns of `Cells.lead` and `Cells.local`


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
        return self.linear(features) + self.network(features)


def _bounded_exp(log_scale: Tensor, limit: float) -> Tensor:
    return (limit * tanh(log_scale / limit)).exp()


class DirectReadout(nn.Module):
    """The paper's: the location is the decoder's alone. The noise may grow with the lead."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.growth = nn.Parameter(torch.zeros(channels, 1 + LEAD))

    def forward(self, decoded: Tensor, cells: Cells) -> tuple[Tensor, Tensor]:
        growth = 3 * self.growth.index_select(0, cells.channel)
        log_scale = decoded[..., 1] + growth[:, 0] + (growth[:, 1:] * cells.lead).sum(1)
        return decoded[..., 0], 0.3 * _bounded_exp(log_scale + 1, 6.0)


class ConstantNoiseReadout(nn.Module):
    """One noise level per channel, so that all growth of uncertainty must come from the latent paths."""

    def __init__(self, noise: Sequence[float]) -> None:
        super().__init__()
        self.log_scale = nn.Parameter((torch.tensor(noise) / 0.3).log() / 3)

    def forward(self, decoded: Tensor, cells: Cells) -> tuple[Tensor, Tensor]:
        scale = 0.3 * _bounded_exp(3 * self.log_scale, 6.0).index_select(0, cells.channel)
        return decoded[..., 0], scale.expand(len(decoded), -1)


class BackgroundReadout(nn.Module):
    """The decoder corrects the background process, in units of that process's own doubt.

    So the result follows the readings wherever they drift, and it starts as the background alone.
    """

    def __init__(self, channels: int, width: int = 48) -> None:
        super().__init__()
        self.channel = nn.Parameter(0.3 * torch.randn(channels, width))
        self.first, self.second = nn.Linear(LEAD + LOCAL, width), nn.Linear(width, width)
        self.last = nn.Linear(width, 3)
        for weight in self.last.parameters():
            nn.init.zeros_(weight)

    def forward(self, decoded: Tensor, cells: Cells) -> tuple[Tensor, Tensor]:
        mean, sd = cells.local[:, 0], cells.local[:, 1]
        features = [(mean[:, None] / 3).tanh(), 1 + 0.5 * sd[:, None].log(), cells.local[:, 2:], cells.lead]
        hidden = nn.functional.silu(self.first(torch.cat(features, 1)) + self.channel.index_select(0, cells.channel))
        offset, log_scale, pull = (decoded + self.last(hidden + nn.functional.silu(self.second(hidden)))).unbind(-1)
        return mean + sd * (offset + pull * cells.local[:, 3]), sd * _bounded_exp(log_scale - 0.1, 4.0)
