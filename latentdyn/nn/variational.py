"""`VariationalODE`: the paper's latent ODE as one module, for use in your own training loop."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, distributions, nn

from latentdyn.nn.decoders import MLPDecoder
from latentdyn.nn.dynamics import LinearCoreDynamics
from latentdyn.nn.encoders import ODERNNEncoder, RNNEncoder, with_mask
from latentdyn.solve import Evaluations, Solver, odeint
from latentdyn.solve.ode import on_fixed_steps

ENCODERS = {"ode-rnn": ODERNNEncoder, "rnn": RNNEncoder}
LIKELIHOODS = ("gaussian", "poisson")
FIRST_NOISE = 0.3  # of standardised readings; it is learned from there
FIRST_LOG_STD = -2.0  # A posterior that starts as wide as the prior gives the field nothing to learn from.
LEAST_STD = 1e-5  # of the posterior, so that it never underflows to 0
FLOAT32_LOG_RATES = (-30.0, 30.0)  # within which a rate is positive and finite in float32


class _Rows(NamedTuple):
    """A batch of series in the order of time.

    Attributes:
        times: (series, rows), in which a row that is not `used` has the time of the first.
        values: (series, rows, channels), NaN where unread.
        used: (series, rows) the first row of each series, and each one that has a reading.
    """

    times: Tensor
    values: Tensor
    used: Tensor

    @property
    def start(self) -> Tensor:
        """The first time (series,) of each series."""
        return self.times[:, 0]


class VariationalODE(nn.Module):
    """The latent ODE of Chen et al. (2018, section 5), which is trained as a variational autoencoder.

    An encoder reads a series backward, and gives a Gaussian q(z₀) for its state at its first time. The prior of z₀ is
    the standard normal. The state follows dz/dt = field(t, z), and a decoder turns it into the readings' distribution.

    All methods take `times` (series, rows) or (rows,), in any order, and `values` (series, rows, channels) with NaN
    for gaps. Pad a short series with NaN in both. The default parts suit standardised values, and a unit of time in
    which those change by about 1.

    Args:
        channels: The number of channels.
        latent_size: The size of the state z.
        likelihood: "gaussian", or "poisson" for counts.
        encoder: "ode-rnn", "rnn", or a module like `RNNEncoder(2 * channels, hidden)`, which reads `with_mask(values)`.
        field: A module from `t` (batch,) and `z` (batch, latent_size) to dz/dt; by default `LinearCoreDynamics`.
        decoder: A module from (..., latent_size) to each channel's mean or log rate (..., channels).
        hidden: The size of the encoder's state.
        noise: The standard deviation of a Gaussian reading; by default it is learned for each channel.
        solver: By default dopri5 at a tolerance of 1e-3. `Solver(adjoint=True)` trains by the adjoint method.

    Attributes:
        evaluations: The running count of field evaluations, forward and backward.

    Examples:
        >>> module = VariationalODE(channels=2, latent_size=4)
        >>> times, values = torch.rand(5, 10), torch.randn(5, 10, 2)
        >>> module.elbo(times, values).shape, module(times, values, torch.arange(3.0)).mean.shape
        (torch.Size([5]), torch.Size([5, 3, 2]))
    """

    def __init__(
        self,
        channels: int,
        latent_size: int = 4,
        *,
        likelihood: str = "gaussian",
        encoder: str | nn.Module = "ode-rnn",
        field: nn.Module | None = None,
        decoder: nn.Module | None = None,
        hidden: int = 32,
        noise: float | None = None,
        solver: Solver | None = None,
    ) -> None:
        super().__init__()
        _check_settings(likelihood, encoder, field, noise)
        self.channels = channels
        self.latent_size = latent_size
        self.likelihood = likelihood
        self.encoder = ENCODERS[encoder](2 * channels, hidden) if isinstance(encoder, str) else encoder
        self.posterior = nn.Linear(hidden, 2 * latent_size)
        self.field = LinearCoreDynamics(latent_size) if field is None else field
        self.decoder = MLPDecoder(latent_size, channels) if decoder is None else decoder
        if likelihood == "gaussian":
            log_noise = torch.full((channels,), math.log(noise or FIRST_NOISE))
            self.log_noise = nn.Parameter(log_noise, requires_grad=noise is None)
        self.solver = solver or Solver(rtol=1e-3, atol=1e-4)
        self.evaluations = Evaluations()

    def elbo(self, times: Tensor, values: Tensor) -> Tensor:
        """The evidence lower bound (series,), E[log p(readings | z₀)] - KL(q(z₀) ‖ p(z₀)), from one draw of z₀.

        Maximise its mean to train. The draw comes from torch's generator, as dropout's does.
        """
        rows = self._rows(times, values)
        posterior = self._posterior(rows)
        readings = self._readings(self._decoded(posterior.rsample(), rows.start, rows.times))
        log_densities = readings.log_prob(rows.values.nan_to_num(0.0)).where(~rows.values.isnan(), 0.0)
        return log_densities.sum((1, 2)) - distributions.kl_divergence(posterior, self._prior())

    def encode(self, times: Tensor, values: Tensor) -> distributions.Distribution:
        """The Gaussian q(z₀) of the state at each series' first time. A draw is (series, latent_size)."""
        return self._posterior(self._rows(times, values))

    def forward(self, times: Tensor, values: Tensor, at: Tensor, draws: int = 64) -> distributions.Distribution:
        """The distribution (series, asked, channels) of a reading at each of the times `at`, taken alone.

        `at` is (series, asked) or (asked,), and may lie before, among or after the rows. The distribution is a mixture
        over so many fixed `draws` of z₀, so it holds the doubt about the state as well as the noise.
        """
        rows = self._rows(times, values)
        posterior = self._posterior(rows)
        at = _for_each_series("at", at, rows.times)
        states = posterior.mean + posterior.stddev * self._fixed_normals(draws)[:, None]
        decoded = self._decoded(states.flatten(0, 1), rows.start.repeat(draws), at.repeat(draws, 1))
        by_draw = decoded.unflatten(0, (draws, -1)).movedim(0, -1)
        equally = distributions.Categorical(logits=torch.zeros_like(by_draw))
        return distributions.MixtureSameFamily(equally, self._readings(by_draw))

    @torch.no_grad()
    def sample(self, at: Tensor, n: int = 1) -> Tensor:
        """The readings (n, asked, channels) of `n` new series from the prior. They start at the first time `at`."""
        at = torch.as_tensor(at, device=self.posterior.weight.device)
        if at.ndim != 1 or not len(at):
            raise ValueError(f"at must hold the times (asked,) of all new series, got {tuple(at.shape)}")
        return self._readings(self._decoded(self._prior().sample((n,)), at.min(), at)).sample()

    def _rows(self, times: Tensor, values: Tensor) -> _Rows:
        values = torch.as_tensor(values).to(self.posterior.weight)
        if values.ndim != 3 or values.shape[2] != self.channels or not values.numel():
            raise ValueError(f"values must be (series, rows, {self.channels}), got {tuple(values.shape)}")
        times = _for_each_series("times", times, values)
        if times.shape != values.shape[:2]:
            raise ValueError(f"values has {values.shape[1]} rows, but times has {times.shape[1]}")
        is_read = ~values.isnan().all(2)
        if values.isinf().any() or times.isinf().any():
            raise ValueError("times and values must be finite; mark a gap with NaN")
        if (times.isnan() & is_read).any() or times.isnan().all(1).any():
            raise ValueError("each series needs a time, and so does each reading; only padding may have NaN in times")
        if self.likelihood == "poisson" and ((values < 0) | (values % 1 > 0)).any():
            raise ValueError("the Poisson likelihood takes counts, which are whole and not negative")
        times, order = times.sort(dim=1, stable=True)  # NaN comes last.
        used = is_read.gather(1, order)
        used[:, 0] = True
        return _Rows(times.where(used, times[:, :1]), values.take_along_dim(order[..., None], 1), used)

    def _posterior(self, rows: _Rows) -> distributions.Distribution:
        """The encoder reads the used rows from the last to the first. The others follow, where they change nothing."""
        place = torch.arange(rows.used.shape[1], device=rows.used.device)
        order = torch.where(rows.used, -place, 1).argsort(dim=1, stable=True)
        times = rows.times.gather(1, order)
        values = rows.values.take_along_dim(order[..., None], 1)
        gaps = -times.diff(prepend=times[:, :1]).to(values.dtype)
        summaries = self.encoder(with_mask(values.log1p() if self.likelihood == "poisson" else values), gaps)
        if summaries.shape != (*gaps.shape, self.posterior.in_features):
            raise ValueError(
                f"the encoder must give (series, rows, {self.posterior.in_features}), got {tuple(summaries.shape)}; "
                "give its size as hidden="
            )
        at_first_row = summaries.take_along_dim(rows.used.sum(1)[:, None, None] - 1, 1)[:, 0]
        mean, log_std = self.posterior(at_first_row).chunk(2, 1)
        return distributions.Independent(distributions.Normal(mean, (log_std + FIRST_LOG_STD).exp() + LEAST_STD), 1)

    def _prior(self) -> distributions.Distribution:
        zeros = self.posterior.weight.new_zeros(self.latent_size)
        return distributions.Independent(distributions.Normal(zeros, zeros + 1), 1)

    def _fixed_normals(self, draws: int) -> Tensor:
        """Normal draws (draws, latent_size) that cover the space evenly. They come in opposite pairs, or are 0."""
        if draws < 1:
            raise ValueError(f"draws must be at least 1, got {draws}")
        sobol = torch.quasirandom.SobolEngine(self.latent_size, scramble=True, seed=0)
        half = torch.special.ndtri(sobol.draw(draws, dtype=torch.float64)[: draws // 2])
        return torch.cat([half, -half, half.new_zeros(draws % 2, self.latent_size)]).to(self.posterior.weight)

    def _decoded(self, first_state: Tensor, start: Tensor, at: Tensor) -> Tensor:
        """The decoder's outputs (batch, asked, channels) along the paths from `first_state` (batch, latent_size)."""
        at = at.to(torch.promote_types(at.dtype, start.dtype))  # The solver casts the start to the type of the times.
        solve = odeint if self.solver.adaptive else on_fixed_steps
        path = solve(self.field, first_state, at, start=start, solver=self.solver, evaluations=self.evaluations)
        decoded = self.decoder(path)
        if decoded.shape != (*path.shape[:2], self.channels):
            raise ValueError(f"the decoder must give {self.channels} numbers for a state, got {tuple(decoded.shape)}")
        return decoded

    def _readings(self, decoded: Tensor) -> distributions.Distribution:
        """Their distribution, given the decoder's outputs (batch, asked, channels, ...)."""
        if self.likelihood == "poisson":
            return distributions.Poisson(decoded.clamp(*FLOAT32_LOG_RATES).exp())
        return distributions.Normal(decoded, self.log_noise.exp().view(-1, *[1] * (decoded.ndim - 3)))


def _check_settings(likelihood: str, encoder: str | nn.Module, field: nn.Module | None, noise: float | None) -> None:
    if likelihood not in LIKELIHOODS:
        raise ValueError(f"likelihood must be 'gaussian' or 'poisson', got {likelihood!r}")
    if not isinstance(encoder, nn.Module) and encoder not in ENCODERS:
        raise ValueError(f"encoder must be 'ode-rnn', 'rnn' or a module, got {encoder!r}")
    if field is not None and not isinstance(field, nn.Module):
        raise ValueError("field must be a torch module, or its weights would not be trained")
    if noise is not None and (likelihood != "gaussian" or not 0 < noise < math.inf):
        raise ValueError(f"noise is the positive standard deviation of a Gaussian reading, got {noise!r}")


def _for_each_series(name: str, times: Tensor, batch: Tensor) -> Tensor:
    """The `times` as floats (series, times) on the device of a `batch` (series, ...). They keep their precision."""
    times = torch.as_tensor(times, device=batch.device)
    if times.ndim not in (1, 2) or (times.ndim == 2 and len(times) != len(batch)):
        raise ValueError(f"{name} must be (times,) or ({len(batch)}, times), got {tuple(times.shape)}")
    return (times if times.is_floating_point() else times.double()).expand(len(batch), -1)
