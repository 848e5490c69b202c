"""`odeint`: the solution of an ODE at each series' own times."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from latentdyn.solve.knots import hermite
from latentdyn.solve.solver import DENSE_OUTPUT, Evaluations, Field, Integrator, Solver, check_budget, check_finite

FEW_TIMES = 3  # per series; up to so many, stopping at each costs less than finding the steps first
SAMPLES = 5  # per step, which is what fixes the quartic by which dopri5 interpolates


def odeint(
    field: Field,
    state: Tensor,
    times: Tensor,
    *,
    start: Tensor | float = 0.0,
    context: Sequence[Tensor] = (),
    solver: Solver | None = None,
    evaluations: Evaluations | None = None,
) -> Tensor:
    """Solve dy/dt = field(t, y, *context) from y(start) = state.

    Args:
        field: Takes `t` (series,) in the dtype of `times`, `y` shaped like `state`, and the context.
            The adjoint differentiates the parameters of a module and the context, and nothing else.
        state: (series, ...), floating point.
        times: (series, time), or (time,) for all series. In any order, with repeats, on either side
            of `start`. Use float64 for large values such as epoch seconds.
        start: One time, or (series,).
        context: Tensors that the field needs and that may require gradients.
        solver: Defaults to `Solver()`: adaptive dopri5 with backpropagation.
        evaluations: A counter to add to.

    Returns:
        (series, time, ...), in the order of `times`.

    Raises:
        SolverError: On NaN, blow-up, stiffness or a spent step budget.

    Examples:
        >>> odeint(lambda t, y: -y, torch.ones(2, 1), torch.tensor([[1.0], [-1.0]])).flatten().round(decimals=3)
        tensor([0.3680, 2.7180])
    """
    times, start = _checked(state, times, start)
    solver = solver or Solver()
    offsets = times - start[:, None]
    shared = not offsets.requires_grad and bool((offsets == offsets[:1]).all())
    if shared:
        one_way = _shared_times
    elif solver.method in DENSE_OUTPUT and times.shape[1] > FEW_TIMES and not offsets.requires_grad:
        one_way = _between_steps
    elif solver.adaptive:
        one_way = _reading_to_reading
    else:
        one_way = _on_knots
    return _both_ways(one_way, Integrator(field, solver, evaluations), state, start, offsets, context)


def on_fixed_steps(
    field: Field, state: Tensor, times: Tensor, *, start: Tensor, solver: Solver, evaluations: Evaluations
) -> Tensor:
    """As `odeint` with a fixed method, but without stopping at times that all series share. Its cost is the steps'."""
    times, start = _checked(state, times, start)
    return _both_ways(_on_knots, Integrator(field, solver, evaluations), state, start, times - start[:, None], ())


def _both_ways(
    one_way: Callable[..., Tensor],
    integrator: Integrator,
    state: Tensor,
    start: Tensor,
    offsets: Tensor,
    context: Sequence[Tensor],
) -> Tensor:
    """The solution at the `offsets` (series, time) from the start, by one solve forward and one backward."""
    result = state[:, None].expand(-1, offsets.shape[1], *state.shape[1:])
    for sign, side in ((1, offsets >= 0), (-1, offsets < 0)):
        if side.any():
            path = one_way(integrator, state, start, torch.where(side, sign * offsets, 0), sign, context)
            result = torch.where(_like(side, path), path, result)
    check_finite(result)
    return result


def _checked(state: Tensor, times: Tensor, start: Tensor | float) -> tuple[Tensor, Tensor]:
    if not state.is_floating_point() or state.ndim < 1 or not len(state):
        raise ValueError(f"state must be floating point (series, ...), got {state.dtype} {tuple(state.shape)}")
    times = torch.as_tensor(times, device=state.device)
    if times.ndim not in (1, 2) or (times.ndim == 2 and len(times) != len(state)):
        raise ValueError(f"times must be (time,) or ({len(state)}, time), got {tuple(times.shape)}")
    times = times if times.is_floating_point() else times.double()
    start = torch.as_tensor(start, dtype=times.dtype, device=state.device)
    if start.shape not in ((), (1,), (len(state),)):
        raise ValueError(f"start must be one time or ({len(state)},), got {tuple(start.shape)}")
    if not (times.isfinite().all() and start.isfinite().all()):
        raise ValueError("times and start must be finite; pad ragged series by repeating a time")
    return times.expand(len(state), -1), start.expand(len(state))


def _like(leading: Tensor, path: Tensor) -> Tensor:
    return leading.reshape(*leading.shape, *[1] * (path.ndim - leading.ndim))


def _pick(path: Tensor, index: Tensor) -> Tensor:
    return path[torch.arange(len(path), device=path.device)[:, None], index]


def _shared_times(
    integrator: Integrator, state: Tensor, start: Tensor, reach: Tensor, sign: int, context: Sequence[Tensor]
) -> Tensor:
    """One pass with the solver's own dense output."""
    longest = reach[0].max()
    if longest == 0:
        return state[:, None]
    fractions = torch.cat([reach.new_zeros(1), reach[0]]).double() / longest.double()
    at, index = torch.unique(fractions, return_inverse=True)
    if integrator.solver.adaptive and integrator.solver.method not in DENSE_OUTPUT:  # These stop at every time.
        integrator.solver = dataclasses.replace(integrator.solver, max_steps=integrator.solver.max_steps + len(at))
    path = integrator.advance(state, start, (sign * longest).expand_as(start), context, at)
    return path.transpose(0, 1)[:, index[1:]]


def _between_steps(
    integrator: Integrator, state: Tensor, start: Tensor, reach: Tensor, sign: int, context: Sequence[Tensor]
) -> Tensor:
    """Each series' own times, read off the solver's own interpolant, so that the steps ignore the times.

    torchdiffeq gives that only at times which all series share. A first pass finds the steps, and a second samples
    each step often enough to recover its polynomial.
    """
    longest = reach.amax(1)
    with torch.no_grad():
        scout = Integrator(integrator.field, integrator.solver, integrator.evaluations)
        scout.advance(state, start, sign * longest, context)
    edges = torch.stack([*scout.attempts, torch.ones_like(scout.attempts[0])]).double().unique()
    nodes = torch.linspace(0, 1, SAMPLES, dtype=torch.float64, device=state.device)
    at, sample = torch.lerp(edges[:-1, None], edges[1:, None], nodes).unique(return_inverse=True)
    path = integrator.advance(state, start, sign * longest, context, at).transpose(0, 1)
    fraction = (reach / longest.where(longest > 0, 1)[:, None]).double()
    step = (torch.searchsorted(edges, fraction.contiguous(), right=True) - 1).clamp(max=len(edges) - 2)
    inside = (fraction - edges[step]) / edges.diff()[step]
    first = interpolated = _pick(path, sample[step, 0])
    for k in range(1, SAMPLES):
        others = torch.cat([nodes[:k], nodes[k + 1 :]])
        weight = ((inside[..., None] - others) / (nodes[k] - others)).prod(-1)
        interpolated = interpolated + _like(weight.to(state.dtype), path) * (_pick(path, sample[step, k]) - first)
    return interpolated


def _reading_to_reading(
    integrator: Integrator, state: Tensor, start: Tensor, reach: Tensor, sign: int, context: Sequence[Tensor]
) -> Tensor:
    """All series go from their own j-th time to their own next one together."""
    solver = integrator.solver
    integrator.solver = dataclasses.replace(solver, max_steps=solver.max_steps + 3 * reach.shape[1])
    ordered, order = reach.sort(1)
    edges = sign * torch.cat([torch.zeros_like(ordered[:, :1]), ordered], 1)
    states = [state]
    for offset, span in zip(edges.unbind(1), edges.diff(dim=1).unbind(1)):
        moves = span.requires_grad or span.any()
        states.append(integrator.advance(states[-1], start + offset, span, context)[-1] if moves else states[-1])
    return _pick(torch.stack(states[1:], 1), order.argsort(1))


def _on_knots(
    integrator: Integrator, state: Tensor, start: Tensor, reach: Tensor, sign: int, context: Sequence[Tensor]
) -> Tensor:
    """Fixed steps from each series' start, then Hermite interpolation at its own times."""
    longest = float(reach.detach().max())
    step = integrator.solver.step or math.inf
    check_budget(integrator.solver, longest / step - 1)
    step = step if math.isfinite(step) else longest or 1.0
    steps = max(1, math.ceil(longest / step - 1e-6))
    at = torch.linspace(0, 1, steps + 1, dtype=torch.float64, device=state.device)
    states = integrator.advance(state, start, torch.full_like(start, sign * step * steps), context, at)
    derivatives = [integrator.field(start + sign * step * k, y, *context) for k, y in enumerate(states)]
    integrator.evaluations.forward += len(derivatives)
    states = states.transpose(0, 1)
    rises = (torch.stack(derivatives, 1) * (sign * step)).to(state.dtype)
    index = (reach.detach() / step).long().clamp(max=steps - 1)
    fraction = _like((reach / step - index).to(state.dtype), states)
    left, right, left_rise, right_rise = (_pick(part, index + end) for part in (states, rises) for end in (0, 1))
    return hermite(left, right, left_rise, right_rise, fraction)
