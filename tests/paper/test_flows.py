import numpy as np
import pytest
import torch
from scipy import linalg, stats

import latentdyn as ld
from latentdyn import nn
from latentdyn.solve import Solver

TIGHT = Solver(rtol=1e-8, atol=1e-9)


class Linear(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.matrix = torch.nn.Parameter(torch.tensor([[0.3, -0.8], [0.5, -0.6]]))

    def forward(self, time, points):
        return points @ self.matrix.T


def stirred(module):
    for weight in module.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return module.double().eval()


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.ContinuousFlow(3, [nn.MLPField(3, 8), nn.PlanarField(3, 4)], TIGHT),
        lambda: nn.ContinuousFlow(3, [nn.AutogradTrace(nn.DenseField(3, 8))], TIGHT),
        lambda: nn.PlanarFlow(3, 4),
    ],
)
def test_log_determinants_match_the_jacobian(make):
    flow, point = stirred(make()), torch.randn(1, 3, dtype=torch.float64)
    jacobian = torch.autograd.functional.jacobian(lambda x: flow.from_base(x).points, point)[0, :, 0]
    assert flow.from_base(point).log_determinant.item() == pytest.approx(jacobian.logdet().item(), abs=1e-5)


def test_a_linear_field_gives_its_closed_form_gaussian():
    flow = nn.ContinuousFlow(2, [nn.AutogradTrace(Linear())], TIGHT).double()
    points = torch.randn(5, 2).double()
    back = linalg.expm(-Linear().matrix.detach().double().numpy())
    np.testing.assert_allclose(
        flow().log_prob(points).detach(), stats.multivariate_normal(cov=back @ back.T).logpdf(points), atol=1e-6
    )
    np.testing.assert_allclose(flow().sample((20_000,)).T.cov(), back @ back.T, atol=0.1)


def test_hutchinsons_estimate_is_unbiased_in_training_and_exact_afterwards():
    flow = nn.ContinuousFlow(2, [nn.HutchinsonTrace(Linear())])
    points = torch.zeros(4000, 2)
    noisy = flow.to_base(points).log_determinant
    assert noisy.std() > 0.1
    assert noisy.mean().item() == pytest.approx(-0.3, abs=0.02)
    torch.testing.assert_close(flow.eval().to_base(points).log_determinant, torch.full((4000,), -0.3))


def test_a_flow_has_gradients_in_evaluation_mode_and_by_the_adjoint():
    flow = stirred(nn.ContinuousFlow(2, [nn.MLPField(2, 4)]))
    points = torch.randn(3, 2).double()
    gradients = []
    for adjoint in (False, True):
        flow.solver = Solver(rtol=1e-8, atol=1e-9, adjoint=adjoint)
        gradients.append(torch.autograd.grad(flow().log_prob(points).sum(), list(flow.parameters())))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-6)


@pytest.fixture(scope="module")
def banana():
    x = np.random.default_rng(0).standard_normal((600, 2))
    points = np.column_stack([100 + 10 * x[:, 0], x[:, 0] ** 2 + 0.5 * x[:, 1]])
    return points, ld.CNF(steps=120, stages=1, width=32).fit(points)


def test_a_fitted_density_integrates_to_one_in_the_datas_units_and_beats_a_gaussian(banana):
    points, model = banana
    x, y = np.meshgrid(np.linspace(40, 160, 90), np.linspace(-6, 18, 90))
    mass = np.exp(model.score_samples(np.c_[x.ravel(), y.ravel()])).sum() * (120 / 89) * (24 / 89)
    assert mass == pytest.approx(1, abs=0.01)
    assert model.score(points) > stats.multivariate_normal(points.mean(0), np.cov(points.T)).logpdf(points).mean() + 0.4


def test_scores_repeat_and_the_transform_inverts(banana):
    points, model = banana
    np.testing.assert_array_equal(model.score_samples(points), model.score_samples(points))
    np.testing.assert_allclose(model.inverse_transform(model.transform(points)), points, atol=1e-2)
    assert model.sample(2000).mean(0) == pytest.approx(points.mean(0), abs=1.5)


def test_a_context_moves_the_density(rng):
    context = rng.choice([-1.0, 1.0], 400)
    model = ld.CNF(steps=80, stages=1, width=16).fit((3 * context + rng.standard_normal(400))[:, None], context=context)
    assert model.sample(300, context=[1.0]).mean() == pytest.approx(3, abs=0.6)
    with pytest.raises(ld.DataError, match="context"):
        model.sample(1)


def test_fitting_an_unnormalised_target_finds_it():
    model = ld.CNF(field="planar", width=8, stages=1, steps=250, kinetic=0).fit_density(
        lambda z: 7 - 2 * (z - 1).square().sum(1), 2
    )
    samples = model.sample(2000)
    np.testing.assert_allclose([samples.mean(0), samples.std(0)], [[1, 1], [0.5, 0.5]], atol=0.15)


def test_a_constant_column_is_named(rng):
    with pytest.raises(ld.DataError, match="column 1 is constant"):
        ld.CNF().fit(np.column_stack([rng.random(20), np.ones(20)]))
