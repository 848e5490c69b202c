"""The torch parts that a user composes: encoders, dynamics, decoders and blocks."""

import copy
import math

import numpy as np
import pytest
import torch
from scipy import stats

from latentdyn import nn
from latentdyn.nn.dynamics import knot_states
from latentdyn.solve import Solver, knots, odeint


def assert_same_values_and_gradients(module, run, *inputs):
    """float32 takes the compiled kernel, and float64 the plain torch path that defines it."""
    results = []
    for dtype in (torch.float32, torch.float64):
        own = copy.deepcopy(module).to(dtype)
        first = inputs[0].detach().to(dtype).requires_grad_()
        output = run(own, first, *(part.to(dtype) for part in inputs[1:]))
        results.append([output, *torch.autograd.grad(output.sin().sum(), [first, *own.parameters()])])
    for fast, plain in zip(*results):
        torch.testing.assert_close(fast.double(), plain, rtol=1e-3, atol=1e-4 * plain.abs().max().item())


@pytest.mark.parametrize("depth", [1, 2])
def test_the_compiled_solver_equals_torchdiffeq(depth):
    spans = 0.3 * torch.rand(70, 6) * (torch.arange(6) < torch.randint(1, 7, (70, 1)))
    times = torch.nn.functional.pad(spans, (1, 0)).cumsum(1)
    assert_same_values_and_gradients(
        nn.LinearCoreDynamics(6, 2, width=10, depth=depth),
        lambda field, state, times, drive: knot_states(field, state, times, drive, knots.ONE_RK4_STEP),
        *(torch.randn(70, 6), times, torch.randn(70, 6, 2)),
    )


def test_the_compiled_encoder_equals_its_torch_twin():
    encoder = nn.ODERNNEncoder(3, 8)
    assert_same_values_and_gradients(encoder, lambda own, *rows: own(*rows), torch.randn(18, 9, 3), torch.rand(18, 9))


@pytest.mark.parametrize(
    "make", [nn.RNNEncoder, nn.ODERNNEncoder, lambda f, h: nn.ODERNNEncoder(f, h, nn.NeuralFlow(h))]
)
def test_an_encoder_state_depends_on_gaps_but_on_no_later_row(make):
    encoder, gaps = make(4, 8), torch.rand(2, 6)
    rows = nn.with_mask(torch.randn(2, 6, 2).masked_fill(torch.rand(2, 6, 2) < 0.3, math.nan))
    torch.testing.assert_close(encoder(rows, gaps)[:, :4], encoder(rows[:, :4], gaps[:, :4]))
    assert not torch.allclose(encoder(rows, gaps), encoder(rows, 2 * gaps))


def test_mixed_likelihoods_match_scipy():
    likelihood = nn.Likelihood(["gaussian", "student", "poisson", "negative_binomial"]).double()
    value, location, scale, extra = torch.tensor(
        [[0.3, -4, 3, 7], [0.1, 0.5, 1, 1.5], [0.4, 0.7, 1, 0.5], [0.3, 0, 2, 1]]
    ).double()
    expected = [
        stats.norm.logpdf(0.3, 0.1, 0.5),
        stats.t.logpdf(-4, likelihood.degrees()[1].item(), 0.5, 0.7),
        stats.poisson.logpmf(3, 2 * math.e),
        stats.nbinom.logpmf(7, 4, 4 / (4 + math.exp(1.5))),
    ]
    np.testing.assert_allclose(likelihood(value, location, scale, torch.arange(4), extra).detach(), expected, rtol=1e-6)


@pytest.mark.parametrize("decay", [0.0, 0.3])
def test_the_poisson_process_matches_its_closed_form(decay):
    class Falling(torch.nn.Module):
        def forward(self, time, state):
            return torch.full_like(state, -decay)

    events = torch.tensor([[0.5, 2.0, 3.5], [1.0, math.nan, math.nan]])
    found = nn.PoissonProcess(Falling(), torch.nn.Identity())(torch.full((2, 1), math.log(3)), events, 0, 4)
    integral = 3 * (1 - math.exp(-4 * decay)) / decay if decay else 12
    torch.testing.assert_close(found, (math.log(3) - decay * events).nansum(1) - integral, rtol=1e-4, atol=1e-4)


def test_the_parts_train_in_a_users_own_loop():
    encoder = nn.ODERNNEncoder(2, 8)
    field = nn.LinearCoreDynamics(8, width=8)
    decoder = nn.MLPDecoder(8, 1)
    optimizer = torch.optim.Adam(torch.nn.ModuleList([encoder, field, decoder]).parameters(), 0.03)
    level, times, losses = torch.randn(32, 1, 1), 2 * torch.rand(32, 5), []
    for _ in range(50):
        state = encoder(nn.with_mask(level.expand(-1, 3, -1)), torch.ones(32, 3))[:, -1]
        loss = (
            (decoder(odeint(field, state, times, solver=Solver("rk4", step=1.0))) - level * times.cos()[..., None])
            .square()
            .mean()
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.1 * losses[0]


def test_an_ode_block_augments_counts_and_takes_a_new_tolerance():
    block = nn.ODEBlock(nn.ConvField(4), augment=1)
    images = torch.randn(2, 3, 5, 5)
    used = []
    for tolerance in (1e-1, 1e-4):
        block.solver = Solver(rtol=tolerance, atol=tolerance, adjoint=True)
        block.evaluations.forward = 0
        output = block(images)
        used.append(block.evaluations.forward)
    assert output.shape == (2, 4, 5, 5)
    assert used[0] < used[1]
