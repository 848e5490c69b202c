"""`CompiledFlow`: typed equations solved by the compiled integrator."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latentdyn.data import ragged
from latentdyn.errors import SolverError, TooManySteps
from latentdyn.models.fields.solver import integrator
from latentdyn.models.fields.solver.integrator import Outcome
from latentdyn.models.fields.solver.layout import Control, DriveTable, LegTable
from latentdyn.models.fields.stated.flow import Accuracy, Solution
from latentdyn.models.fields.stated.segments import Segments
from latentdyn.solver_settings import Evaluations

Array = np.ndarray
FIRST_BUDGET = 500  # the steps that a leg may take on the first rung
RUNG_FACTOR = 6  # how many times more each further rung allows
LANES = 64  # draws that are solved at once
EXPLICIT_BUDGET = 20_000.0  # the steps after which draws count as stiff
FEWEST_STEPS = 512  # through a record whose equations read the time, if one for each usual gap would be more
STEPS_PER_GAP = 8  # of equations that switch in time; a window shorter than one such step may be missed


@dataclass(frozen=True, eq=False)
class CompiledFlow:
    """The `Flow` of a `TapedSystem`."""

    system: Any
    segments: Segments
    counter: Evaluations

    @cached_property
    def _drive(self) -> DriveTable:
        starts, held, doses, _ = self.segments
        return DriveTable(np.array(starts.offsets), np.array(starts.time), np.array(held), np.array(doses))

    def _longest_step(self, span: float) -> float:
        """In model time. A solver at rest would take ever longer steps, and might miss a pulse altogether."""
        if not self.system.reads_time:
            return math.inf
        step = max(self.system.schema.plan.gap, span / FEWEST_STEPS)
        return step / STEPS_PER_GAP if len(self.system.program.switches) else step

    def _outcome(self, legs: LegTable, values: Array, starts: Array, control: Control, accuracy: Accuracy) -> Outcome:
        """Draws are solved many at once, unless they switch or turn out to be stiff. Each then needs its own steps."""
        program = self.system.program
        if not accuracy.are_near and len(values) > 1 and not len(program.switches):
            explicit = control._replace(are_near=False, budget=min(control.budget, EXPLICIT_BUDGET))
            outcome = integrator.solved(program, self._drive, legs, values, starts, explicit, min(len(values), LANES))
            self.counter.forward += outcome.evaluations
            if outcome.status == integrator.SOLVED:
                return outcome
        width = len(values) if accuracy.are_near else 1
        outcome = integrator.solved(program, self._drive, legs, values, starts, control, width)
        self.counter.forward += outcome.evaluations
        return outcome

    def _solved(self, legs: LegTable, longest: float, values: Array, starts: Array, accuracy: Accuracy) -> Solution:
        system = self.system
        unit = self.system.clock[1]
        budget = float(FIRST_BUDGET * RUNG_FACTOR**accuracy.last_rung)
        first_step = unit * system.schema.plan.gap
        control = Control(unit, first_step, unit * longest, float(accuracy.tolerance), system.sizes, budget)
        outcome = self._outcome(legs, values, starts, control, accuracy)
        if outcome.status == integrator.TOO_MANY_STEPS:
            raise TooManySteps(
                f"the solve needs more than {budget:,.0f} steps; check the sizes of the rates and the unit of time, "
                "which for dates is the second unless time_unit= says otherwise, or ask about nearer times"
            )
        if outcome.status == integrator.NOT_FINITE:
            raise SolverError(
                "the solution becomes NaN or infinite; check the rates at the start, and name in positive= any state "
                "whose root or logarithm is taken"
            )
        rung = math.ceil(math.log(max(outcome.hardest / FIRST_BUDGET, 1), RUNG_FACTOR))
        return Solution(outcome.states, rung)

    def at(self, series: Array, time: Array) -> Callable[[Array, Array, Accuracy], Solution]:
        """Each series has one leg for its later times, and one for those before its start."""
        first = self.segments.starts.time[self.segments.first]
        lead = time - first[series]
        sides, leg = np.unique(2 * series + (lead < 0), return_inverse=True)
        order = np.lexsort((np.abs(lead), leg))
        owners = sides // 2
        edges = ragged.offsets_of(leg, len(sides))
        legs = LegTable(owners, first[owners], self.system.own_time(first[owners]), edges, np.array(time[order], float))
        longest = self._longest_step(np.abs(lead).max(initial=0))
        back = np.argsort(order)
        low, high = self.system.state_bounds

        def solution(values: Array, starts: Array, accuracy: Accuracy) -> Solution:
            states, rung = self._solved(legs, longest, values[:, owners], starts[:, owners], accuracy)
            return Solution(np.minimum(np.maximum(states[:, back], low), high), rung)

        return solution

    def step(
        self, values: Array, states: Array, series: Array, start: Array, end: Array, accuracy: Accuracy
    ) -> tuple[Array, Array]:
        """As in `Flow`."""
        system = self.system
        middle = (start + end) / 2
        times = np.column_stack([middle, end]).ravel()
        edges = 2 * np.arange(len(series) + 1)
        legs = LegTable(np.array(series), np.array(start), system.own_time(start), edges, times)
        each = np.broadcast_to(values[:, None], (*states.shape[:2], values.shape[1]))
        path = self._solved(legs, self._longest_step(0.0), each, states * system.sizes, accuracy).states
        jacobians = system.jacobians(values[:, None], self.segments, series, middle, path[:, ::2])
        return path[:, 1::2] / system.sizes, jacobians * (system.clock[1] * system.sizes / system.sizes[:, None])
