"""What the compiled solver is given, and what it works in."""

from typing import NamedTuple

import numpy as np

from latentdyn.compilation import inner
from latentdyn.models.fields.interpreter import SWITCHES
from latentdyn.models.fields.tape import Tape

Array = np.ndarray


class Program(NamedTuple):
    """A tape, split for the solver.

    Its variables are the time, the states, a copy of the drive for each dead time, and the unknowns. Its outputs are
    the `rates` and the dead times, or `lags`, of which the first is 0.

    Attributes:
        fixed: The code that reads neither the time nor a state, and is run only when the drive changes.
        moving: All other code. It is parted into its `switches` and the `smooth` rest.
    """

    registers: Array
    rates: Array
    lags: Array
    fixed: Array
    moving: Array
    switches: Array
    smooth: Array

    @classmethod
    def of(cls, tape: Tape, states: int) -> "Program":
        """For so many states."""
        is_moving = tape.follows(0, 1 + states)[tape.code[:, 4]]
        moving = tape.code[is_moving]
        is_switch = np.isin(moving[:, 0], SWITCHES)
        rates = tape.outputs[:states]
        lags = tape.outputs[states:]
        return cls(tape.registers, rates, lags, tape.code[~is_moving], moving, moving[is_switch], moving[~is_switch])


class DriveTable(NamedTuple):
    """Series end to end at `offsets`. From each `time` on the drive is `held`, and at it the `doses` act.

    Both are (rows, columns), with zeros in the columns of the other kind.
    """

    offsets: Array
    time: Array
    held: Array
    doses: Array


class LegTable(NamedTuple):
    """Solves in a `series` from a `start` (legs,), which is at the time `clock` as the equations count it.

    Leg k is asked about `time[edges[k] : edges[k + 1]]`. Those run away from its start, all forward or all backward.
    """

    series: Array
    start: Array
    clock: Array
    edges: Array
    time: Array


class Control(NamedTuple):
    """How to step.

    Attributes:
        unit: The length of a unit of the times in `DriveTable` and `LegTable`, as the equations count time.
        first_step: Like the `longest_step`, as the equations count time.
        tolerance: Relative.
        sizes: (states,) typical ones.
        budget: The steps that a leg may take, beside those for its stops.
        are_near: Whether the lanes lie close together. If not, the method is explicit, and slow on stiff equations.
    """

    unit: float
    first_step: float
    longest_step: float
    tolerance: float
    sizes: Array
    budget: float
    are_near: bool = True


class Lanes(NamedTuple):
    """Where each lane stands. Times are those since the leg's start, and each field ends in an axis of lanes.

    Attributes:
        now: The time of its `state`, and `end` that at which its next step ends.
        limit: The time at which a switch ends that step, or infinity. It is passed by the `slack`.
        retries: How often in a row it has passed a switch by more than that.
        row: (lags,) the next row of the drive that each copy of it will take.
        pending: (lags * columns,) the doses that are about to act.
        guards: (switches,) their arguments at the start of the step.
    """

    state: Array
    now: Array
    end: Array
    limit: Array
    slack: Array
    retries: Array
    row: Array
    pending: Array
    guards: Array


class Workspace(NamedTuple):
    """What a step works in, because compiled code allocates nothing.

    Attributes:
        registers: (registers, lanes), of which one lane is copied to the `point` for its `adjoints`.
        rates: (states, lanes) at the start of the step, and `change` those of a substep.
        table: (orders, states, lanes) the extrapolations. The first is the best.
        matrix: (states, states) the LU factors of I - h J, with their `pivots`.
        peak: (states,) the largest size so far.
        tally: The evaluations of the rates, and the most of its budget that any leg took.
    """

    registers: Array
    point: Array
    adjoints: Array
    rates: Array
    change: Array
    table: Array
    matrix: Array
    pivots: Array
    peak: Array
    tally: Array


@inner
def load(registers: Array, state: Array, clock: float, direction: float, elapsed: Array) -> None:
    """Write the time and the states of each lane into its registers."""
    for lane in range(len(elapsed)):
        registers[0, lane] = clock + direction * elapsed[lane]
    for i in range(len(state)):
        for lane in range(len(elapsed)):
            registers[1 + i, lane] = state[i, lane]
