"""The one guarded call of torchdiffeq."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
import torchdiffeq
from torch import Tensor, nn

from latentdyn.errors import SolverError, TooManySteps
from latentdyn.solve import stiff
from latentdyn.solver_settings import Evaluations, Solver

Field = Callable[..., Tensor]

DENSE_OUTPUT = ("dopri5",)  # the methods whose interpolation between steps is as good as their steps
NOT_FINITE_MESSAGE = (
    "the solution became NaN or infinite: the dynamics return NaN, blow up, or are too stiff for the step. "
    "Check the dynamics at the starting state, solve over a shorter time, or use a smaller step"
)


class BoldSolver(Solver):
    """Tries each stretch in one step first. That saves most of the work on many short stretches, but may overflow."""

    _first_step: ClassVar[float | None] = 1.0


def check_budget(solver: Solver, steps: float) -> None:
    if steps > solver.max_steps:
        raise TooManySteps(
            f"the solve needs more than max_steps={solver.max_steps} steps: the time span is too long or "
            "the problem is stiff (very fast and very slow rates together). Shorten the span, loosen the "
            "tolerances, use Solver('rodas4') if it is stiff, or raise max_steps"
        )


def check_finite(solution: Tensor) -> None:
    """Fixed-step methods return NaN without complaint; this complains."""
    if not solution.isfinite().all():
        raise SolverError(NOT_FINITE_MESSAGE)


def worst_series_norm(error: Tensor) -> Tensor:
    """The largest per-series RMS, so that easy series cannot dilute a hard one.

    It is detached because step sizes are in the graph and the root has no derivative at zero.
    """
    return error.detach().reshape(len(error), -1).square().mean(1).max().sqrt()


class Integrator:
    """One solve, made of any number of stretches that share a step budget and a count."""

    def __init__(self, field: Field, solver: Solver, evaluations: Evaluations | None = None) -> None:
        self.field = field
        self.solver = solver
        self.evaluations = evaluations or Evaluations()
        self.steps = {"forward": 0, "backward": 0}
        self.attempts: list[Tensor] = []  # where each forward step of the latest stretch began, as a fraction of it

    def advance(
        self, state: Tensor, start: Tensor, span: Tensor, context: Sequence[Tensor], at: Tensor | None = None
    ) -> Tensor:
        """Carry each series from its `start` over its own `span`, both shaped (series,).

        The solver sees only the fraction of the span, so large times lose no precision. `at` holds
        rising fractions from 0 to 1; the result is (len(at), series, ...).
        """
        if at is None:
            at = torch.arange(2, dtype=torch.float64, device=state.device)
        stretch = _Stretch(self, start, span, context)
        options = self._options(span, at)
        self.attempts = []
        settings = {"method": self.solver.method, "rtol": self.solver.rtol, "atol": self.solver.atol}
        if self.solver.method == "rodas4":
            path = stiff.solve(stretch, state, at, self.solver.rtol, self.solver.atol, stretch.callback_step)
        elif self.solver.adjoint and torch.is_grad_enabled():
            backward = {**options, "norm": "seminorm"} if self.solver.adaptive else options
            settings |= {"adjoint_options": backward, "adjoint_params": stretch.bind_for_adjoint()}
            path = torchdiffeq.odeint_adjoint(stretch, state, at, options=options, **settings)
        else:
            path = torchdiffeq.odeint(stretch, state, at, options=options, **settings)
        stretch.direction = "backward"
        return path

    def _options(self, span: Tensor, at: Tensor) -> dict[str, Any]:
        if self.solver.step is None:
            stops = at[[0, -1]] if self.solver.method in DENSE_OUTPUT else at.detach()
            return {"norm": worst_series_norm, "step_t": stops, "first_step": self.solver._first_step}
        if math.isinf(self.solver.step):
            return {}
        steps_in_span = float(span.detach().abs().max()) / self.solver.step
        check_budget(self.solver, steps_in_span - 1)

        def grid(_field: Any, _state: Any, times: Tensor) -> Tensor:
            # Built on the times it is given: the adjoint asks again for each reversed interval.
            pieces = [
                torch.linspace(a, b, max(1, math.ceil(abs(b - a) * steps_in_span - 1e-4)) + 1, dtype=times.dtype)
                for a, b in itertools.pairwise(times.tolist())
            ]
            return torch.cat([*(piece[:-1].to(times.device) for piece in pieces), times[-1:]])

        return {"grid_constructor": grid}


class _Stretch:
    """The field as torchdiffeq sees it: on [0, 1], counted, and checked without `assert`."""

    def __init__(self, owner: Integrator, start: Tensor, span: Tensor, context: Sequence[Tensor]) -> None:
        self.owner = owner
        self.field = owner.field
        self.tensors = [start, span, *context]
        self.direction = "forward"

    def bind_for_adjoint(self) -> tuple[Tensor, ...]:
        """Everything to differentiate, as fresh aliases.

        The adjoint counts a gradient twice if one listed tensor was computed from another.
        Aliases are never each other's ancestors. It also fails on an empty tensor, which has no gradient anyway.
        """
        self.tensors = [tensor.view_as(tensor) for tensor in self.tensors]
        wanted = [tensor for tensor in self.tensors if tensor.requires_grad and tensor.numel()]
        module = self.field
        if not isinstance(module, nn.Module):
            return tuple(wanted)
        weights: dict[str, Tensor] = {name: p for name, p in module.named_parameters() if p.requires_grad and p.numel()}
        if wanted:
            weights = {name: p.view_as(p) for name, p in weights.items()}
            self.field = lambda *arguments: torch.func.functional_call(module, weights, arguments)
        return (*wanted, *weights.values())

    def __call__(self, fraction: Tensor, state: Tensor) -> Tensor:
        counts = self.owner.evaluations
        setattr(counts, self.direction, getattr(counts, self.direction) + 1)
        start, span, *context = self.tensors
        derivative = self.field(start + fraction.detach().clamp(0, 1).to(span.dtype) * span, state, *context)
        if not isinstance(derivative, Tensor) or derivative.shape != state.shape:
            got = tuple(derivative.shape) if isinstance(derivative, Tensor) else type(derivative).__name__
            raise ValueError(f"the dynamics must return a tensor of shape {tuple(state.shape)}, got {got}")
        return (derivative * span.to(derivative.dtype).reshape(-1, *[1] * (state.ndim - 1))).to(state.dtype)

    def callback_step(self, fraction: Tensor, state: Tensor | tuple[Tensor, ...], step: Tensor) -> None:
        self.owner.steps[self.direction] += 1
        check_budget(self.owner.solver, self.owner.steps[self.direction])
        if not self.owner.solver.adaptive:
            return
        self.owner.attempts += [fraction.detach()] * (self.direction == "forward")
        parts = state if isinstance(state, tuple) else (state,)
        if not (fraction + step != fraction and step.isfinite() and all(p.isfinite().all() for p in parts)):
            if self.direction == "backward":
                raise SolverError(
                    "the adjoint's backward solve diverged, as it does for strongly contracting dynamics; "
                    "use adjoint=False or ask for more output times"
                )
            raise SolverError(NOT_FINITE_MESSAGE)

    callback_step_adjoint = callback_step
