"""Forward and backward through 50 times per series, beside the peers: python examples/benchmarks/solver.py

Latent size 16, a tanh network of 2 x 64, float32, one thread. Each way runs at ever finer settings, and
the fastest run within each error is shown. Needs the 'peers' extra.
"""

import copy
import os
import time

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", XLA_FLAGS="--xla_cpu_multi_thread_eigen=false")

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import torch
import torchdiffeq
import torchode

from latentdyn.nn import LinearCoreDynamics
from latentdyn.nn.activations import tanh
from latentdyn.nn.dynamics import knot_states
from latentdyn.solve import Solver, knots, odeint

ERRORS = (1e-2, 1e-4)
TOLERANCES = 10.0 ** -np.arange(2, 7.5, 0.5)
STEPS = (2, 3, 4, 6, 8, 10, 12, 16, 24)


def problem(batch):
    torch.manual_seed(0)
    field = LinearCoreDynamics(16, depth=2, frequencies=torch.zeros(8))
    field.layers[-1].reset_parameters()
    field.log_damping.data.fill_(-50)  # the network alone
    return field, torch.randn(batch, 16, requires_grad=True), 10 * torch.rand(batch, 50).sort(1).values


def network(field):
    first, second, last = field.layers
    return lambda _, state: last(tanh(second(tanh(first(state)))))


def by_torch(solve):
    def run():
        path = solve()
        path.square().mean().backward()
        return path.detach().numpy()

    return run


def ours(field, state, times, steps):
    """As in a fit: the compiled rk4 on knots, then Hermite interpolation at each series' own times."""
    grid = torch.linspace(0, 10, steps + 1).expand(len(state), -1)
    drive = torch.zeros(len(state), steps, 0)

    def solve():
        position = times.flatten() * (steps / 10)
        step = position.long().clamp(max=steps - 1)
        places = knots.Places(torch.arange(len(state)).repeat_interleave(50), step, position - step)
        return knots.between(field, knot_states(field, state, grid, drive, knots.ONE_RK4_STEP), grid, drive, places)

    return by_torch(solve)


def public(field, state, times, steps):
    return by_torch(lambda: odeint(network(field), state, times, solver=Solver("rk4", step=10 / steps)))


def with_torchode(field, state, times, tolerance):
    term = torchode.ODETerm(network(field))
    solver = torchode.AutoDiffAdjoint(
        torchode.Dopri5(term), torchode.IntegralController(tolerance / 10, tolerance, term=term)
    )
    task = torchode.InitialValueProblem(state, torch.zeros(len(state)), times[:, -1], times)
    return by_torch(lambda: solver.solve(task).ys)


def with_diffrax(field, state, times, tolerance):
    def slope(_, y, layers):
        for weight, bias in layers[:-1]:
            y = jnp.tanh(weight @ y + bias)
        return layers[-1][0] @ y + layers[-1][1]

    def loss(layers, states, times, tolerance):
        def one(y0, at):
            settings = {
                "saveat": diffrax.SaveAt(ts=at),
                "stepsize_controller": diffrax.PIDController(tolerance, tolerance / 10),
            }
            return diffrax.diffeqsolve(
                diffrax.ODETerm(slope), diffrax.Tsit5(), 0, at[-1], None, y0, layers, max_steps=64, **settings
            ).ys

        path = jax.vmap(one)(states, times)
        return jnp.square(path).mean(), path

    compiled = vars(with_diffrax).setdefault("compiled", jax.jit(jax.grad(loss, (0, 1), has_aux=True)))
    layers = [[jnp.array(weight.detach()) for weight in layer.parameters()] for layer in field.layers]
    arguments = layers, jnp.array(state.detach()), jnp.array(times), float(tolerance)
    return lambda: np.asarray(jax.block_until_ready(compiled(*arguments))[1])


def on_the_union(field, state, times):
    union, index = torch.unique(torch.cat([torch.zeros(1), times.flatten()]), return_inverse=True)
    own = index[1:].view_as(times), torch.arange(len(state))[:, None]
    return by_torch(lambda: torchdiffeq.odeint(network(field), state, union, rtol=1e-3, atol=1e-4)[own])


def milliseconds(run, repeats=7):
    """Processor time, so that a peer's extra threads would not hide any work."""
    spent = []
    for _ in range(repeats):
        start = time.process_time()
        run()
        spent.append(time.process_time() - start)
    return 1000 * min(spent)


if __name__ == "__main__":
    for batch in (64, 1024):
        field, state, times = problem(batch)
        with torch.no_grad():
            exact = odeint(
                copy.deepcopy(field).double(), state.double(), times.double(), solver=Solver(rtol=1e-9, atol=1e-10)
            ).numpy()
        for way, settings in ((ours, STEPS), (public, STEPS), (with_torchode, TOLERANCES), (with_diffrax, TOLERANCES)):
            wanted = list(ERRORS)
            for setting in settings:
                run = way(field, state, times, setting)
                error = np.abs(run().reshape(exact.shape) - exact).max()
                while wanted and error <= wanted[0]:
                    print(
                        f"batch {batch}, error {wanted.pop(0):.0e}, {way.__name__} at {setting:.2g}: "
                        f"{milliseconds(run):.1f} ms",
                        flush=True,
                    )
                if not wanted:
                    break
        if batch == 64:
            print(f"batch 64, union of times: {milliseconds(on_the_union(field, state, times), 1):.0f} ms", flush=True)
