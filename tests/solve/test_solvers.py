"""The ODE and SDE solvers, against closed forms and SciPy."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from latentdyn.nn import LinearCoreDynamics
from latentdyn.solve import Evaluations, Solver, SolverError, odeint, sdeint, stiff

TIGHT = Solver(rtol=1e-9, atol=1e-10)
FINE = Solver("rk4", step=0.02)


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


class Forced(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rate = torch.nn.Parameter(tensor(0.7))

    def forward(self, time, state, push):
        return -self.rate * state.tanh() + push * time.cos()[:, None]


@pytest.mark.parametrize("solver", [TIGHT, FINE])
def test_each_series_gets_its_own_unsorted_repeated_and_earlier_times(solver):
    times, start = tensor([[2, -1, 2, 0.3], [0.5, 1.7, 1, -0.4]]), tensor([0, 1])
    path = odeint(lambda t, y: -y, tensor([[1], [3]]), times, start=start, solver=solver)
    torch.testing.assert_close(path[..., 0], tensor([[1], [3]]) * (start[:, None] - times).exp(), rtol=1e-6, atol=0)


def test_a_nonlinear_problem_matches_scipy():
    def pendulum(t, y):
        return torch.stack([y[:, 1], -y[:, 0].sin() + 0.3 * t.cos()], 1)

    times = np.linspace(0, 8, 9)
    exact = solve_ivp(
        lambda t, y: [y[1], -np.sin(y[0]) + 0.3 * np.cos(t)], (0, 8), [2, 0], t_eval=times, rtol=1e-11, atol=1e-12
    )
    np.testing.assert_allclose(odeint(pendulum, tensor([[2, 0]]), tensor(times), solver=TIGHT)[0], exact.y.T, atol=1e-6)


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("midpoint", 2), ("rk4", 4)])
def test_fixed_steps_converge_at_their_order_also_between_knots(method, order):
    times = torch.linspace(0.013, 2, 97, dtype=torch.float64) * tensor([[1], [0.9]])
    errors = [
        (odeint(lambda t, y: -y, tensor([[1], [1]]), times, solver=Solver(method, step=h))[..., 0] - (-times).exp())
        .abs()
        .max()
        for h in (0.1, 0.05)
    ]
    assert math.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.25)


@pytest.mark.parametrize("settings", [{"rtol": 1e-9, "atol": 1e-10}, {"method": "rk4", "step": 0.05}])
def test_adjoint_backpropagation_and_finite_differences_agree(settings):
    field = Forced()
    inputs = [tensor([[0.5], [-1]]), tensor([[0.42, 1.03], [0.91, -0.33]]), tensor([[0.2], [0.6]]), field.rate]

    def total(adjoint):
        state, times, push, _ = inputs
        return odeint(field, state, times, context=[push], solver=Solver(**settings, adjoint=adjoint)).square().sum()

    for part in inputs:
        part.requires_grad_()
    backpropagated, adjoint = (torch.autograd.grad(total(choice), inputs) for choice in (False, True))
    for part, first, second in zip(inputs, backpropagated, adjoint):
        with torch.no_grad():
            part.view(-1)[0] += 1e-5
            higher = total(False)
            part.view(-1)[0] -= 2e-5
            slope = (higher - total(False)) / 2e-5
            part.view(-1)[0] += 1e-5
        assert first.flatten()[0].item() == pytest.approx(slope.item(), rel=1e-4)
        torch.testing.assert_close(second, first, rtol=1e-4, atol=1e-6)


def test_the_adjoint_counts_a_context_once_even_if_one_comes_from_another():
    base = tensor([[1.0]]).requires_grad_()
    solver = Solver(rtol=1e-8, atol=1e-9, adjoint=True)
    odeint(
        lambda t, y, a, b: a + b - y, tensor([[0]]), tensor([1]), context=[base, 2 * base], solver=solver
    ).sum().backward()
    assert base.grad.item() == pytest.approx(3 * (1 - math.exp(-1)))


def test_evaluations_are_counted_both_ways_and_the_adjoint_keeps_its_step():
    counts, state = Evaluations(), tensor([[1]]).requires_grad_()
    odeint(
        lambda t, y: -y, state, tensor([1]), solver=Solver("rk4", step=0.1, adjoint=True), evaluations=counts
    ).sum().backward()
    assert counts.backward == 40
    assert 40 <= counts.forward <= 52


def test_epoch_times_keep_their_precision_beside_a_float32_state():
    path = odeint(lambda t, y: (t - 1.7e9).cos()[:, None], torch.zeros(1, 1), tensor([1.7e9 + 1]), start=1.7e9)
    assert path.item() == pytest.approx(math.sin(1), abs=1e-4)


def test_easy_series_do_not_dilute_a_hard_one():
    def error(count):
        speed = tensor([[20.0]] + [[0.0]] * (count - 1))
        path = odeint(
            lambda t, y, w: w * y.flip(1) * tensor([1, -1]),
            tensor([[0, 1]] * count),
            tensor([2]),
            context=[speed],
            solver=Solver(rtol=1e-3, atol=1e-4),
        )
        return abs(path[0, 0, 0].item() - math.sin(40))

    assert error(1024) < 1.5 * error(1)


def test_a_series_at_rest_leaves_gradients_finite():
    state = tensor([[0], [1]]).requires_grad_()
    odeint(lambda t, y: -y, state, tensor([1])).sum().backward()
    np.testing.assert_allclose(state.grad, math.exp(-1), rtol=1e-3)


def test_the_field_is_never_called_past_the_last_time():
    seen = []
    odeint(lambda t, y: seen.append(t.item()) or -0.01 * y, tensor([[1]]), tensor([1]))
    assert max(seen) <= 1


def test_cost_does_not_grow_with_the_number_of_series(rng):
    counts = Evaluations(), Evaluations()
    for count, series in zip(counts, (2, 200)):
        odeint(lambda t, y: -y, torch.ones(series, 1), tensor(rng.uniform(0, 5, (series, 20))), evaluations=count)
    assert counts[1].forward < 2 * counts[0].forward


@pytest.mark.parametrize(
    ("field", "solver", "message"),
    [
        (lambda t, y: y * math.nan, Solver(), "NaN"),
        (lambda t, y: y * math.nan, FINE, "NaN"),
        (lambda t, y: y**2, Solver(max_steps=2000), "blow up|max_steps"),
        (lambda t, y: -1e6 * y, Solver(max_steps=200), "stiff"),
        (lambda t, y: -y, Solver("rk4", step=1e-9), "max_steps"),
    ],
)
def test_failures_raise_one_error_that_says_what_to_try(field, solver, message):
    with pytest.raises(SolverError, match=message):
        odeint(field, tensor([[1]]), torch.linspace(0, 3, 30), solver=solver)


def test_failures_are_caught_without_assertions():
    code = "import torch, latentdyn.solve as s; s.odeint(lambda t, y: y * torch.nan, torch.ones(1, 1), torch.ones(1))"
    assert (
        "SolverError"
        in subprocess.run([sys.executable, "-O", "-c", code], capture_output=True, text=True, timeout=120).stderr
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Solver("rk4"), "step="),
        (lambda: Solver("tsit5"), "unknown method"),
        (lambda: odeint(lambda t, y: y, torch.ones(1, 1, dtype=int), tensor([1])), "floating"),
        (lambda: odeint(lambda t, y: y.T, torch.ones(2, 3), tensor([1])), "shape"),
        (lambda: odeint(lambda t, y: y, torch.ones(1, 1), tensor([math.nan])), "finite"),
    ],
)
def test_misuse_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


class Reverting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rate = torch.nn.Parameter(tensor(1.0))

    def forward(self, time, state, level):
        return self.rate * (level - state)


def test_an_sde_has_the_exact_variance_at_each_series_own_large_times(rng):
    lead = tensor(np.sort(rng.uniform(0, 2, (20_000, 16)), 1))
    knots = 1e9 + torch.cat([0 * lead[:, :1], lead], 1)
    normals = tensor(rng.standard_normal((20_000, 16, 1)))
    path = sdeint(Reverting(), tensor([0.5]), 0 * normals[:, 0], knots, normals, held=[0 * normals])
    standardised = path[:, 1:, 0] / (0.125 * (1 - (-2 * lead).exp())).sqrt()
    np.testing.assert_allclose(standardised.detach().std(0), 1, atol=0.025)


def test_the_stochastic_adjoint_agrees_with_backpropagation(rng):
    drift = Reverting()
    diffusion = tensor([0.5]).requires_grad_()
    level = tensor(rng.normal(size=(4, 50, 1))).requires_grad_()
    knots = torch.linspace(0, 1, 51, dtype=torch.float64).expand(4, -1)
    normals = tensor(rng.standard_normal((4, 50, 1)))
    paths = (
        sdeint(drift, diffusion, normals[:, 0], knots, normals, held=[level], adjoint=choice)
        for choice in (False, True)
    )
    plain, adjoint = (torch.autograd.grad(path[:, -1].square().sum(), [drift.rate, diffusion, level]) for path in paths)
    torch.testing.assert_close(adjoint, plain, rtol=2e-3, atol=1e-4)


def van_der_pol(time, state):
    return torch.stack([state[:, 1], (1 - state[:, 0] ** 2) * state[:, 1] - state[:, 0] + time.sin()], 1)


def precisely(field, start, times):
    def slope(time, state):
        return field(torch.tensor([time]), torch.tensor(state[None]))[0].numpy()

    return solve_ivp(slope, (0, times[-1]), start, "Radau", times, rtol=1e-12, atol=1e-14).y.T


def test_the_stiff_method_is_of_fourth_order():
    exact, misses = precisely(van_der_pol, [2.0, 0.0], [1.0])[0], []
    for steps in (16, 32):
        state, size = torch.tensor([[2.0, 0.0]], dtype=torch.float64), torch.tensor(1 / steps, dtype=torch.float64)
        for step in range(steps):
            state = stiff.step(lambda t, y: van_der_pol(t[None], y), step * size, state, size)[0].detach()
        misses.append(np.abs(state[0].numpy() - exact).max())
    assert np.log2(misses[0] / misses[1]) == pytest.approx(4, abs=0.35)


def test_robertsons_reactions_match_scipy_in_few_steps_and_can_be_differentiated():
    def reactions(time, state, rate=0.04):
        a, b, c = state.unbind(1)
        return torch.stack([1e4 * b * c - rate * a, rate * a - 1e4 * b * c - 3e7 * b * b, 3e7 * b * b], 1)

    def solved(rate):
        settings = {"context": [rate], "solver": Solver("rodas4", 1e-6, 1e-11), "evaluations": counts}
        return odeint(reactions, torch.tensor([[1.0, 0, 0]]).double(), torch.tensor(times), **settings)[0]

    times, counts, rate = np.array([1.0, 1000.0]), Evaluations(), torch.tensor(0.04).double().requires_grad_()
    found = solved(rate)
    np.testing.assert_allclose(found.detach(), precisely(reactions, [1.0, 0, 0], times), rtol=1e-4)
    assert counts.forward < 1500
    with torch.no_grad():
        difference = (solved(rate + 1e-4) - solved(rate - 1e-4))[1, 0] / 2e-4
    assert torch.autograd.grad(found[1, 0], rate)[0].item() == pytest.approx(difference.item(), rel=1e-2)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(
    ("method", "tolerance"),
    [("dopri5", 1e-8), ("dopri8", 1e-10), ("bosh3", 1e-6), ("adaptive_heun", 1e-4), ("rodas4", 1e-7)],
)
def test_a_tolerance_holds_at_the_asked_times(method, tolerance, shared, rng):
    times, solver = torch.tensor(rng.uniform(0, 3, (1 if shared else 2, 12))), Solver(method, tolerance, tolerance)
    found = odeint(lambda t, y: t.cos()[:, None] * y, torch.ones(len(times), 1).double(), times, solver=solver)
    assert (found[..., 0] - times.sin().exp()).abs().max() < 60 * tolerance


def test_evaluations_follow_the_tolerance_and_not_the_number_of_times(rng):
    def count(tolerance, times):
        counts, at = Evaluations(), torch.tensor(np.append(rng.uniform(0, 6, (4, times)), np.full((4, 1), 6), 1))
        odeint(
            van_der_pol,
            torch.ones(4, 2).double(),
            at,
            solver=Solver("dopri5", tolerance, tolerance),
            evaluations=counts,
        )
        return counts.forward

    assert count(1e-4, 10) == count(1e-4, 500)
    assert count(1e-6, 100) > 2.5 * count(1e-2, 100)


def test_the_adjoint_takes_a_field_with_an_empty_parameter():
    field, state = LinearCoreDynamics(4), torch.randn(2, 4)
    paths = (odeint(field, state, torch.ones(1), solver=Solver(adjoint=adjoint)) for adjoint in (True, False))
    torch.testing.assert_close(*(torch.autograd.grad(own.sum(), field.rotation) for own in paths), atol=1e-3, rtol=1e-3)


def test_the_stiff_method_works_in_inference_mode():
    with torch.inference_mode():
        path = odeint(lambda t, y: -1e4 * (y - 1) - y, tensor([[0]]), tensor([1]), solver=Solver("rodas4"))
    assert path.item() == pytest.approx(1e4 / (1e4 + 1))
