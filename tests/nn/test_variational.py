"""`VariationalODE` against the closed forms of a linear Gaussian model, SciPy's densities, and its invariances."""

import inspect
import re

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import latentdyn as ld
from latentdyn.solve import Solver

RATE, NOISE, MEAN, STD = 0.7, 0.2, 1.5, 0.3
TIGHT = Solver(rtol=1e-9, atol=1e-10)
GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


class Decay(nn.Module):
    def __init__(self):
        super().__init__()
        self.rate = nn.Parameter(torch.tensor(RATE, dtype=torch.float64))

    def forward(self, time, state):
        return -self.rate * state


class Recorder(nn.Module):
    def forward(self, features, gaps):
        self.seen = features, gaps
        return features.cumsum(1)


def linear(**settings):
    """A decay that is read as it is, whose first state has the posterior N(MEAN, STD²) whatever was read."""
    settings = {"noise": NOISE} | settings
    module = ld.nn.VariationalODE(1, 1, field=Decay(), decoder=nn.Identity(), solver=TIGHT, **settings).double()
    with torch.no_grad():
        module.posterior.weight.zero_()
        module.posterior.bias.copy_(torch.tensor([MEAN, np.log(STD) + 2]))
    return module


def gappy(series=4, rows=7, channels=2):
    times, values = 3 * torch.rand(series, rows), torch.randn(series, rows, channels)
    return times.double(), values.double().masked_fill(torch.rand(series, rows, channels) < 0.3, torch.nan)


TIMES, VALUES = np.array([2.0, 1.0, 3.5, 1.4]), np.array([0.9, 1.4, np.nan, 1.0])
KEPT = np.exp(-RATE * (TIMES - 1.0))
DIVERGENCE = (MEAN**2 + STD**2 - 1) / 2 - np.log(STD)


def copies(array, count=20_000):
    return torch.tensor(array).expand(count, *array.shape)


def test_the_elbo_is_the_closed_form_on_average():
    expected = np.nansum(stats.norm.logpdf(VALUES, MEAN * KEPT, NOISE) - (STD * KEPT / NOISE) ** 2 / 2) - DIVERGENCE
    draws = linear().elbo(copies(TIMES), copies(VALUES[:, None])).detach().numpy()
    assert draws.mean() == pytest.approx(expected, abs=4 * draws.std() / len(draws) ** 0.5)


def test_the_elbo_of_counts_is_too():
    counts = np.array([2.0, 5.0, np.nan, 0.0])
    rates = np.exp(MEAN * KEPT + (STD * KEPT) ** 2 / 2)
    expected = np.nansum(stats.poisson.logpmf(counts, 1) + 1 + counts * MEAN * KEPT - rates) - DIVERGENCE
    draws = linear(likelihood="poisson", noise=None).elbo(copies(TIMES), copies(counts[:, None])).detach().numpy()
    assert draws.mean() == pytest.approx(expected, abs=4 * draws.std() / len(draws) ** 0.5)


def test_a_prediction_holds_the_doubt_about_the_state_on_both_sides_of_the_start():
    at = np.array([4.0, 0.5, 1.0])
    module, kept = linear(), np.exp(-RATE * (at - 1.0))
    state = torch.random.get_rng_state()
    predicted = module(torch.tensor(TIMES), torch.tensor(VALUES)[None, :, None], torch.tensor(at))
    assert torch.equal(state, torch.random.get_rng_state())
    np.testing.assert_allclose(predicted.mean.detach().ravel(), MEAN * kept, rtol=1e-6)
    np.testing.assert_allclose(predicted.stddev.detach().ravel(), np.hypot(STD * kept, NOISE), rtol=0.03)


def test_new_series_start_from_the_prior_at_the_first_time():
    drawn = linear().sample(torch.tensor([6.0, 5.0]), 40_000)[..., 0].numpy()
    kept = np.array([np.exp(-RATE), 1.0])
    np.testing.assert_allclose(np.cov(drawn.T), np.outer(kept, kept) + NOISE**2 * np.eye(2), rtol=0.03)


def test_the_encoder_reads_backward_and_its_state_is_taken_at_the_first_row():
    module = ld.nn.VariationalODE(1, 1, encoder=Recorder(), hidden=2).double()
    posterior = module.encode(torch.tensor(TIMES), torch.tensor(VALUES)[None, :, None])
    features, gaps = module.encoder.seen
    np.testing.assert_allclose(features[0, :3], [[0.9, 1], [1.0, 1], [1.4, 1]])
    np.testing.assert_allclose(gaps[0, :3], [0, 0.6, 0.4])
    assert posterior.mean.item() == pytest.approx(module.posterior(torch.tensor([3.3, 3.0]).double())[0].item())


@pytest.mark.parametrize("encoder", ["ode-rnn", "rnn"])
def test_order_padding_batch_mates_and_the_origin_of_time_change_nothing(encoder):
    module, (times, values) = ld.nn.VariationalODE(2, encoder=encoder, solver=TIGHT).double(), gappy()
    at, order = torch.tensor([0.5, 4.0]).double(), torch.randperm(9)
    padded = (torch.cat([part, torch.full_like(part[:, :2], torch.nan)], 1)[:, order] for part in (times, values))
    usual = module(times, values, at).mean
    torch.testing.assert_close(module(*padded, at).mean, usual)
    torch.testing.assert_close(module(times[1:2], values[1:2], at).mean, usual[1:2], atol=1e-6, rtol=0)
    torch.testing.assert_close(module(times + 1.7e9, values, at + 1.7e9).mean, usual, atol=1e-5, rtol=0)


def test_fixed_steps_cost_the_same_however_many_times_the_series_share():
    module, counts = linear(), []
    module.solver = Solver("rk4", step=0.25)
    for at in (torch.linspace(1, 3, 5).double(), torch.linspace(1, 3, 200).double()):
        module.evaluations.forward = 0
        mean = module(torch.ones(1), torch.ones(1, 1, 1), at).mean.detach().ravel()
        np.testing.assert_allclose(mean, MEAN * np.exp(-RATE * (at.numpy() - 1)), rtol=1e-4)
        counts.append(module.evaluations.forward)
    assert counts[0] == counts[1]


@pytest.mark.parametrize("gives_field", [False, True])
def test_the_adjoint_gives_the_gradients_of_backpropagation(gives_field):
    field = ld.nn.LinearCoreDynamics(4) if gives_field else None
    module, (times, values), gradients = ld.nn.VariationalODE(2, field=field).double(), gappy(), []
    for adjoint in (False, True):
        module.solver = Solver(rtol=1e-8, atol=1e-9, adjoint=adjoint)
        torch.manual_seed(1)
        parts = torch.autograd.grad(module.elbo(times, values).sum(), list(module.parameters()))
        gradients.append(torch.cat([part.ravel() for part in parts]))
    assert module.evaluations.backward > 0
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("likelihood", ["gaussian", "poisson"])
def test_it_follows_its_device_and_its_dtype(device, dtype, likelihood):
    module, (times, values) = ld.nn.VariationalODE(2, likelihood=likelihood), gappy()
    values, at = values.abs().round(), torch.arange(3)
    usual = module(times, values, at).mean
    moved = module.to(device, dtype)(times, values, at).mean
    torch.testing.assert_close(moved.float().cpu(), usual, atol=2e-3, rtol=2e-3)
    for result in (moved, module.elbo(times, values), module.sample(at, 2)):
        assert (result.device.type, result.dtype) == (device, dtype)
    module.elbo(times, values).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in module.parameters())


def test_training_finds_the_rate_and_the_noise():
    times = 3 * torch.rand(256, 10)
    values = torch.randn(256, 1) * (-1.2 * (times - times.amin(1, keepdim=True))).exp() + 0.1 * torch.randn(256, 10)
    module = ld.nn.VariationalODE(1, 1, field=Decay(), decoder=nn.Identity(), solver=Solver("rk4", step=0.5)).float()
    optimiser = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(200):
        optimiser.zero_grad()
        (-module.elbo(times, values[..., None]).mean()).backward()
        optimiser.step()
    assert (module.field.rate.item(), module.log_noise.exp().item()) == pytest.approx((1.2, 0.1), rel=0.1)


@pytest.mark.parametrize(
    ("settings", "spoil", "message"),
    [
        ({}, lambda t, v: (t, v[..., :1]), r"values must be \(series, rows, 2\)"),
        ({}, lambda t, v: (t[:, :3], v), "values has 7 rows, but times has 3"),
        ({}, lambda t, v: (t[:3], v), r"times must be \(times,\) or \(4, times\)"),
        ({}, lambda t, v: (t, v / 0), "must be finite"),
        ({}, lambda t, v: (t.where(t < 2, torch.nan), v), "only padding may have NaN"),
        ({"likelihood": "poisson"}, lambda t, v: (t, v), "takes counts"),
        ({"likelihood": "student"}, None, "likelihood must be"),
        ({"encoder": "gru"}, None, "encoder must be"),
        ({"field": lambda t, z: -z}, None, "field must be a torch module"),
        ({"noise": 0}, None, "noise is the positive"),
        ({"encoder": Recorder()}, lambda t, v: (t, v), "give its size as hidden="),
        ({"decoder": nn.Linear(4, 1)}, lambda t, v: (t, v), "decoder must give 2 numbers"),
    ],
)
def test_what_cannot_be_meant_is_refused(settings, spoil, message):
    with pytest.raises(ValueError, match=message):
        ld.nn.VariationalODE(2, **settings).elbo(*spoil(*gappy()))


@pytest.mark.parametrize("name", [name for name in ld.nn.__all__ if inspect.isclass(getattr(ld.nn, name))])
def test_every_module_documents_its_forward_with_shapes(name):
    assert re.search(r"\((batch|series|\.\.\.|context)[^)]*\)", getattr(ld.nn, name).forward.__doc__ or "")
