"""The tape, its interpreter and its solver, against NumPy, torch, torchdiffeq, SciPy and closed forms."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, linalg

import latentdyn as ld
from latentdyn.data.panel import Observed
from latentdyn.models.fields import expression, tape, torch_tape
from latentdyn.models.fields.interpreter import Operation
from latentdyn.models.fields.lowering import Scope
from latentdyn.models.fields.solver import integrator
from latentdyn.models.fields.solver.layout import Control, DriveTable, LegTable, Program
from latentdyn.models.fields.stated.densities import Densities
from latentdyn.models.fields.stated.moments import moments
from latentdyn.models.fields.tape import Tape
from latentdyn.models.likelihood import ChannelLikelihood
from latentdyn.readings import Continuous
from latentdyn.readings.count import Count
from support.doubts import NO_SKILL, may_warn

FORMULAS = [
    *(f"{name}(x * y)" for name in expression.ONE_ARGUMENT.split() if name not in ("fixed", "sign", "floor", "abs")),
    "abs(x - y) + sign(x - y) * y + floor(7 * x) * y",
    "x**y + x**3 - y**-2 + (3 * x) % y",
    "minimum(x, y) / maximum(x, y)",
    "where(x > y, sqrt(x - y), -x) + (x <= y) * x * y + (x != y) - (x == x)",
]


def compiled(formulas):
    x, y = tape.variables(2)
    scope = Scope({"x": x, "y": y})
    return Tape.of([scope.node(expression.parsed(1, formula)) for formula in formulas], [tape.Node(), x, y])


def test_every_operation_has_numpys_value_and_torchs_value_and_its_finite_difference(rng):
    def by_numpy(x, y):
        with np.errstate(invalid="ignore"):
            return np.stack([eval(formula, {**vars(np), "x": x, "y": y}) for formula in FORMULAS], 1)

    program, (x, y) = compiled(FORMULAS), rng.uniform(0.1, 0.9, (2, 40))
    assert set(program.code[:, 0]) == set(Operation)
    np.testing.assert_allclose(program([0.0, x, y]), by_numpy(x, y), rtol=1e-12)
    nothing = torch.zeros(40, 0).double()
    by_torch = torch_tape.rates(program, torch.zeros(40), torch.tensor(np.stack([x, y], 1)), nothing, nothing)
    np.testing.assert_allclose(by_torch, by_numpy(x, y), rtol=1e-12)
    differences = [by_numpy(x + dx, y + dy) - by_numpy(x - dx, y - dy) for dx, dy in 1e-7 * np.eye(2)]
    np.testing.assert_allclose(program.jacobians([0.0, x, y], 1, 3), np.stack(differences, -1) / 2e-7, 1e-5, 1e-6)


def test_parts_that_are_alike_are_computed_once_and_many_points_in_pieces(rng, monkeypatch):
    program, (x, y) = compiled(["exp(x / y) - 1", "2 - exp(x / y)"]), (rng.random((7, 1)), 1 + rng.random(9))
    assert len(program.code) == 4
    monkeypatch.setattr(tape, "MOST_REGISTERS", 50)
    np.testing.assert_allclose(program([0.0, x, y]), np.stack([np.exp(x / y) - 1, 2 - np.exp(x / y)], -1))


def test_the_difference_between_lanes_is_the_derivative_even_of_a_system_at_rest():
    time, x, supply = tape.variables(3)
    program = Program.of(Tape.of([supply - x, tape.as_node(0)], [time, x, supply]), 1)
    drive = DriveTable(np.array([0, 1]), np.zeros(1), np.empty((1, 0)), np.empty((1, 0)))
    legs = LegTable(np.zeros(1, int), np.zeros(1), np.zeros(1), np.array([0, 1]), np.array([2.0]))
    control = Control(1.0, 2.0, np.inf, 1e-6, np.ones(1), 1000.0)
    supplies, starts = np.array([1, 1 + 1e-6]).reshape(2, 1, 1), np.ones((2, 1, 1))
    states = integrator.solved(program, drive, legs, supplies, starts, control, 2).states
    assert np.diff(states.ravel()).item() / 1e-6 == pytest.approx(1 - np.exp(-2), abs=1e-3)


def path(text, times, columns=None, **settings):
    """The states (times, states) of equations without unknowns. Their channel `read` has a rate of 0."""
    table = pd.DataFrame({"time": np.arange(11.0), "read": 1 + np.sin(np.arange(11)) / 9, **(columns or {})})
    model = ld.LatentODE(dynamics=f"{text}; read' = 0; read(0) = 1", likelihood="gaussian", **settings).fit(table)
    return model.latent(table, np.array(times, float)).latent.values.reshape(-1, len(times)).T[:, :-1]


@pytest.mark.parametrize(
    "text",
    [
        "x' = v; v' = 3 * (1 - x**2) * v - x + cos(t); x(0) = 2; v(0) = 0",
        "x' = pump * (t > 2.5) - x**2 + dose * (4 - x); x(0) = 1",
        "x' = -sin(x) + pump + dose; y' = x - y; x(0) = 0.5; y(0) = 0",
    ],
)
@may_warn(NO_SKILL)
def test_the_compiled_solver_is_torchdiffeq_forward_and_backward(text):
    columns = {"pump": np.arange(11) // 3 % 2, "dose": np.where(np.arange(11) % 4 == 1, 1.5, np.nan)}
    times, roles = [-0.2, 0, 1, 1.001, 4.4, 10], {"inputs": "pump", "impulses": "dose"}
    theirs = path(text, times, columns, solver=ld.solve.Solver(rtol=1e-9, atol=1e-11), **roles)
    np.testing.assert_allclose(path(text, times, columns, **roles), theirs, rtol=2e-5, atol=2e-6)


@may_warn(NO_SKILL)
def test_robertsons_stiff_reactions_are_radaus_over_twelve_powers_of_ten():
    def rates(_, z):
        return [1e4 * z[1] * z[2] - 0.04 * z[0], 0.04 * z[0] - 1e4 * z[1] * z[2] - 3e7 * z[1] ** 2, 3e7 * z[1] ** 2]

    text = "a' = 1e4*b*c - 0.04*a; b' = 0.04*a - 1e4*b*c - 3e7*b^2; c' = 3e7*b^2; a(0) = 1; b(0) = 0; c(0) = 0"
    times = np.geomspace(1e-5, 1e7, 13)
    exact = integrate.solve_ivp(rates, (0, 1e7), [1, 0, 0], "Radau", times, rtol=1e-10, atol=1e-16).y.T
    np.testing.assert_allclose(path(text, times), exact, rtol=1e-4, atol=1e-12)


TIMES = np.array([0.3, 1.9, 4.45, 7.7, 10])


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("x' = 50 * (6.2 < t < 6.22); x(0) = 0", 1.0 * (TIMES > 6.22)),
        ("x' = where(t % 3 < 0.5, 1, 0); x(0) = 0", [0.3, 0.5, 1, 1.5, 2]),
        ("x' = exp(-((t - 6.2) / 0.1)^2) / (0.1 * sqrt(pi)); x(0) = 0", 1.0 * (TIMES > 6.2)),
        ("x' = where(x < 2, x, 1); x(0) = 1", np.where(np.log(2) > TIMES, np.exp(TIMES), 2 + TIMES - np.log(2))),
        ("x' = 4 * (x < 3) - x; x(0) = 0", np.minimum(4 - 4 * np.exp(-TIMES), 3)),
        ("x' = -sign(x); x(0) = 3", (3 - TIMES).clip(min=0)),
        ("x' = x > 0; x(0) = 0", 0 * TIMES),
        ("x' = x >= 0; x(0) = 0", TIMES),
    ],
    ids=["window", "daily", "pulse", "threshold", "thermostat", "dry friction", "strict", "not strict"],
)
@may_warn(NO_SKILL)
def test_switches_in_time_and_in_a_state_have_their_closed_forms(text, exact):
    np.testing.assert_allclose(path(text, TIMES)[:, 0], exact, atol=2e-5)


@may_warn(NO_SKILL)
def test_an_input_and_a_dose_act_exactly_after_their_own_dead_times():
    columns = {"u": 1.0 + (np.arange(11) >= 3), "dose": np.where(np.arange(11) == 1, 5, np.nan)}
    text = "x' = u(t - 1.25); y' = dose(t - 0.5 - 0.3) + u(t); x(0) = 0; y(0) = 0"
    exact = TIMES + (TIMES - 4.25).clip(min=0), 5 * (TIMES > 1.8) + TIMES + (TIMES - 3).clip(min=0)
    np.testing.assert_allclose(path(text, TIMES, columns, impulses="dose").T, exact, atol=1e-9)


@pytest.mark.parametrize("fast", [1.0, 1e7])
def test_draws_of_the_parameters_are_solved_as_each_would_be_alone_whether_stiff_or_not(fast, rng):
    time = np.linspace(0, 4, 9)
    table = pd.DataFrame({"time": time, "x": np.exp(-0.5 * time) + rng.normal(0, 0.1, 9)})
    text = f"x' = -k * x; y' = {fast} * (x - y); x(0) = 1; y(0) = 0; k = 1"
    model = ld.LatentODE(dynamics=text, likelihood="gaussian").fit(table)
    first, later = model.sample(table, [1.0, 30.0], n=70, noise=False).x.values.T
    assert first.std() > 0.01
    np.testing.assert_allclose(later, first**30, rtol=1e-3, atol=1e-9)


@may_warn(NO_SKILL)
def test_a_blow_up_and_a_hopeless_solve_are_refused_with_their_causes():
    with pytest.raises(ld.SolverError, match="NaN or infinite"):
        path("x' = x^2 / 20; x(0) = 1", [21])
    with pytest.raises(ld.SolverError, match=r"steps.*time_unit"):
        path("x' = v; v' = -x; x(0) = 1; v(0) = 0", [1e7])


def test_the_moments_of_a_step_are_van_loans_also_of_a_stiff_system(rng):
    jacobian, diffusion = rng.normal(size=(3, 3)) - np.diag([0, 1, 9]), np.array([0.5, 0.1, 2])
    blocks = linalg.expm(0.7 * np.block([[-jacobian, np.diag(diffusion**2)], [np.zeros((3, 3)), jacobian.T]]))
    (transition,), (noise,) = moments(jacobian[None], np.array([0.7]), diffusion)
    np.testing.assert_allclose(transition, blocks[3:, 3:].T, atol=1e-9)
    np.testing.assert_allclose(noise, blocks[3:, 3:].T @ blocks[:3, 3:], atol=1e-9)
    assert moments(np.full((1, 1, 1), -1e9), np.ones(1), np.ones(1))[1].item() == pytest.approx(0.5e-9)


def test_the_densities_in_numpy_are_those_in_torch_for_each_family(rng):
    channels = [Continuous(name=family, family=family) for family in ("gaussian", "student")]
    channels += [Count(name=family, family=family, centre=1.0, scale=0.7) for family in Count.families]
    channel, noise, location = np.arange(80) % 4, np.array([0.5, 0.8, 1, 0.4]), rng.normal(size=80)
    value = np.where(channel < 2, rng.normal(size=80), rng.poisson(4, 80))
    censoring = rng.integers(-1, 2, 80) * (channel < 2) * 1.0
    observed = Observed(value, 0.3 * rng.random(80), 1 + rng.random(80), censoring, np.zeros(80))
    ours = Densities(channels, channel, observed)(location, noise, np.full(4, np.log(5)))
    tensors = map(torch.from_numpy, (channel, location, noise[channel]))
    theirs = ChannelLikelihood(channels).double().quadratic(Observed(*map(torch.from_numpy, observed)), *tensors)
    is_approximate = (channel == 1) & (censoring != 0)  # torch has no distribution function for the Student-t.
    for own, other in zip(ours, theirs):
        np.testing.assert_allclose(own[~is_approximate], other.numpy()[~is_approximate], rtol=1e-6)
        np.testing.assert_allclose(own[is_approximate], other.numpy()[is_approximate], rtol=0.03)
